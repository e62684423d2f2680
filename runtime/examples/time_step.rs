//! A time step of 15 dependent kernels as one graph, replayed with a new time step each time.

use tigerlily_runtime::{KernelDef, Out, Pool, Recorder, Result, Shape, Source, Value};

const DECAY: &str = "__global__ void decay(double* x, double dt) { x[blockIdx.x] *= 1 - dt; }";
const STAGES: i32 = 15;

#[tokio::main]
async fn main() -> Result<()> {
    let decay = KernelDef::<(Out<f64>, Value<f64>)>::new("decay")
        .host(|(x, dt)| x.iter_mut().for_each(|x| *x *= 1.0 - dt));
    // SAFETY: there is one thread per element, and it touches only that element.
    let decay = unsafe { decay.cuda(Source::cuda(DECAY), |(x, _)| Shape::linear(x.len(), 1)) };
    let stream = Pool::builder().open().await?.stream();
    let device = stream.device();
    let (decay, x) = (device.load(decay).await?, stream.upload(&[1.0; 256]).await?);
    let probe = device.mapped(1).await?;

    let step = |graph: &mut Recorder, dt: f64| {
        for _ in 0..STAGES {
            graph.launch(&decay, (&mut x.clone(), dt))?;
        }
        graph.copy(&x.slice(..1)?, &mut probe.buffer())
    };
    let (mut graph, mut expected) = (device.record("step", |graph| step(graph, 0.0)).await?, 1.0);
    for dt in [0.01, 0.02, 0.005] {
        graph.update(|graph| step(graph, dt))?;
        stream.replay(&mut graph).await?;
        expected *= (1.0 - dt).powi(STAGES);
        let found = probe.read()?[0];
        println!("dt {dt}: x = {found} on {device}");
        assert!((found / expected - 1.0).abs() < 1e-14);
    }
    Ok(())
}
