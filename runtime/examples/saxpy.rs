//! Computes y = a·x + y in eight tasks, on the GPUs if there are any and on the CPU if not.

use tigerlily_runtime::{Error, In, KernelDef, Out, Pool, Result, Shape, Source, Value};
use tokio::task::JoinSet;

const LEN: usize = 1 << 20;

const SAXPY: &str = r#"
extern "C" __global__ void saxpy(size_t n, float a, const float* x, float* y) {
    size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] += a * x[i];
}"#;

#[tokio::main]
async fn main() -> Result<()> {
    let saxpy = KernelDef::<(Value<usize>, Value<f32>, In<f32>, Out<f32>)>::new("saxpy")
        .host(|(n, a, x, y)| (0..n).for_each(|i| y[i] += a * x[i]));
    // SAFETY: the kernel touches the first `n` elements, and we check that both buffers have them.
    let saxpy = unsafe {
        saxpy.cuda(Source::cuda(SAXPY), |(n, _, x, y)| {
            if *n > x.len().min(y.len()) {
                return Err(Error::invalid_argument("saxpy needs n elements of x and y"));
            }
            Shape::linear(*n, 256)
        })
    };

    let pool = Pool::builder().open().await?;
    println!("running on {pool}");
    let saxpy = pool.load(saxpy).await?;

    let mut tasks = JoinSet::new();
    for a in 0..8 {
        let (stream, saxpy) = (pool.stream(), saxpy.clone());
        tasks.spawn(async move {
            let x = stream.upload(&vec![2.0; LEN]).await?;
            let mut y = stream.upload(&vec![1.0; LEN]).await?;
            stream.launch(&saxpy, (LEN, a as f32, &x, &mut y)).await?;
            println!("{a} * 2 + 1 = {}", stream.download(&y).await?[LEN - 1]);
            Ok(())
        });
    }
    tasks.join_all().await.into_iter().collect()
}
