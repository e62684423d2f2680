//! Map-reduce in one launch: a dot product, and a reduction of our own, with the same bits on every
//! device.

use tigerlily_kernels::{Dot, Machine, Number, Numbers, Reducer, Reduction};
use tigerlily_runtime::Pool;

/// The squared distance between two vectors, and their largest difference.
struct Apart;

impl Reduction for Apart {
    const NAME: &str = "apart";
    type Inputs = (f64, f64);
    type Output = (f64, f64);
    const IDENTITY: (f64, f64) = (0.0, 0.0);

    #[inline(always)]
    fn map<M: Machine>(
        (x, y): Numbers<M, Self::Inputs>,
        _: Number<M, u64>,
    ) -> Numbers<M, Self::Output> {
        ((x - y) * (x - y), (x - y).abs())
    }

    #[inline(always)]
    fn combine<M: Machine>(
        a: Numbers<M, Self::Output>,
        b: Numbers<M, Self::Output>,
    ) -> Numbers<M, Self::Output> {
        (a.0 + b.0, a.1.max(b.1))
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    const LEN: u32 = 1_000_000;
    let x: Vec<_> = (1..=LEN).map(f64::from).collect();
    let y: Vec<_> = x.iter().map(|x| 1.0 / (x * x * x)).collect();
    let mut results = Vec::new();
    for device in Pool::builder().open().await?.all_devices() {
        let stream = device.stream();
        let (x, y) = (stream.upload(&x).await?, stream.upload(&y).await?);
        let dot = Reducer::<Dot<f64>>::load(device, Default::default()).await?;
        let product = dot.run(&stream, (&x, &y)).await?;

        // This result stays on the device, where a later kernel could use it.
        let apart = Reducer::<Apart>::load(device, Default::default()).await?;
        let both = device.zeroed(2).await?;
        let result = (&mut both.slice(..1)?, &mut both.slice(1..)?);
        apart.enqueue(&mut stream.reserve_one().await?, (&x, &y), result)?;
        let both = stream.download(&both).await?;
        println!("{device}: x·y = {product}; distance {:e}, at most {}", both[0].sqrt(), both[1]);
        results.push((product, both));
    }
    // The sum of 1/n² up to N falls short of π²/6 by 1/N − 1/2N², and by less than 1/N³ more.
    let (tail, exact) = (1.0 / f64::from(LEN), std::f64::consts::PI.powi(2) / 6.0);
    anyhow::ensure!((results[0].0 + tail - tail * tail / 2.0 - exact).abs() < 1e-14, "wrong sum");
    anyhow::ensure!(results.iter().all(|result| *result == results[0]), "the devices differ");
    Ok(())
}
