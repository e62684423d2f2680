//! Awaits a cuBLAS matrix product on the runtime's buffers. It needs a GPU and cuBLAS.

use std::error::Error;

use tigerlily_runtime::cudarc::cublas::sys::{cublasOperation_t::CUBLAS_OP_N, is_culib_present};
use tigerlily_runtime::cudarc::cublas::{CudaBlas, Gemm, GemmConfig};
use tigerlily_runtime::{Backend, In, Out, Pool};

const N: i32 = 512;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let pool = Pool::builder().backend(Backend::Cuda).open().await?;
    // SAFETY: this loads NVIDIA's library by its usual names.
    if !unsafe { is_culib_present() } {
        return Err("cuBLAS was not found".into());
    }
    let stream = pool.stream();
    // SAFETY: `pool` outlives `blas`.
    let lent = unsafe { stream.cudarc() }?;
    let blas = tokio::task::spawn_blocking(|| CudaBlas::new(lent)).await??;

    let len = (N * N) as usize;
    let (a, b) = (stream.upload(&vec![2.0; len]).await?, stream.upload(&vec![3.0; len]).await?);
    let mut c = stream.device().zeroed(len).await?;
    let (transa, transb) = (CUBLAS_OP_N, CUBLAS_OP_N);
    let shape = GemmConfig {
        transa,
        transb,
        m: N,
        n: N,
        k: N,
        alpha: 1.0,
        lda: N,
        ldb: N,
        beta: 0.0,
        ldc: N,
    };
    // SAFETY: `blas` works on this stream, and all three matrices have N × N elements.
    let product = unsafe {
        stream.lend::<(In<f64>, In<f64>, Out<f64>), _, _>((&a, &b, &mut c), |_, (a, b, mut c)| {
            blas.gemm(shape, &a, &b, &mut c)
        })
    };
    product.await??;

    let c = pool.download(&c).await?;
    assert!(c.iter().all(|&element| element == 6.0 * f64::from(N)));
    println!("every element of the product is {}", c[0]);
    Ok(())
}
