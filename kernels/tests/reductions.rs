//! Reductions against plain loops, and against each other on every device.

use std::fmt::Debug;

use futures::future::try_join_all;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tigerlily_kernels::{
    ArgMin, Codegen, Dot, Element, Isa, Machine, Max, Min, Number, Numbers, Real, Reducer,
    Reduction, Sum,
};
use tigerlily_runtime::{Backend, Device, KernelDef, Out, Pool, Result, Source};

/// Around one row, one tile and the hand-over's first row, and with more rows in a tile.
const LENGTHS: [usize; 10] =
    [0, 1, 255, 257, 2048, 2049, 100_003, 256 * 4096 + 1, 9 << 20, (1 << 24) + 77];

async fn open(backend: Backend) -> Result<Device> {
    Ok(Pool::builder().backend(backend).open().await?.devices()[0].clone())
}

async fn load<R: Reduction>(device: &Device) -> Result<Reducer<R>> {
    Reducer::load(device, Codegen::default()).await
}

/// `exact` rounds or wraps an integer as the type does. The numbers are so small that no partial
/// sum of floats is rounded.
async fn match_plain_loops<T: Element>(
    device: &Device,
    exact: fn(i64) -> T,
    scale: i64,
) -> Result<()> {
    let (sum, dot) = (load::<Sum<T>>(device).await?, load::<Dot<T>>(device).await?);
    let (min, max, arg_min) = (
        load::<Min<T>>(device).await?,
        load::<Max<T>>(device).await?,
        load::<ArgMin<T>>(device).await?,
    );
    let (stream, mut rng) = (device.stream(), StdRng::seed_from_u64(1));
    for len in LENGTHS.into_iter().filter(|&len| len < 2 << 20 || size_of::<T>() == 1) {
        let [x, y] =
            [(); 2].map(|()| Vec::from_iter((0..len).map(|_| rng.random_range(-9..10) * scale)));
        let [a, b] =
            [&x, &y].map(|values| Vec::from_iter(values.iter().map(|&value| exact(value))));
        let (on_a, on_b) = (stream.upload(&a).await?, stream.upload(&b).await?);
        let products = x.iter().zip(&y).map(|(x, y)| x.wrapping_mul(*y));
        assert_eq!(
            sum.run(&stream, &on_a).await?,
            exact(x.iter().copied().fold(0, i64::wrapping_add)),
            "{len}"
        );
        assert_eq!(
            dot.run(&stream, (&on_a, &on_b)).await?,
            exact(products.fold(0, i64::wrapping_add)),
            "{len}"
        );
        let least = a.iter().fold(T::GREATEST, |least, &x| if x < least { x } else { least });
        let most = a.iter().fold(T::LEAST, |most, &x| if x > most { x } else { most });
        let first = a.iter().position(|&x| x == least).map_or(u64::MAX, |index| index as u64);
        assert_eq!((min.run(&stream, &on_a).await?, max.run(&stream, &on_a).await?), (least, most));
        assert_eq!(arg_min.run(&stream, &on_a).await?, (least, first), "{len}");
    }
    Ok(())
}

async fn every_type_matches_plain_loops(backend: Backend) -> Result<()> {
    let device = &open(backend).await?;
    match_plain_loops(device, |x| x as f32, 1).await?;
    match_plain_loops(device, |x| x as f64, 1).await?;
    match_plain_loops(device, |x| x as u8, 13).await?;
    match_plain_loops(device, |x| x as i32, 200_000_011).await?;
    match_plain_loops(device, |x| x as u32, 200_000_011).await?;
    match_plain_loops(device, |x| x, (1 << 59) + 3).await?;
    match_plain_loops(device, |x| x as u64, (1 << 59) + 3).await
}

async fn a_nan_wins(backend: Backend) -> Result<()> {
    let (device, mut values) = (&open(backend).await?, vec![1.0f32; 20_000]);
    (values[3], values[9000], values[17_000]) = (-1.0, f32::NAN, f32::NAN);
    let stream = device.stream();
    let x = stream.upload(&values).await?;
    assert!(load::<Min<f32>>(device).await?.run(&stream, &x).await?.is_nan());
    assert!(load::<Max<f32>>(device).await?.run(&stream, &x).await?.is_nan());
    assert_eq!(load::<ArgMin<f32>>(device).await?.run(&stream, &x).await?.1, 9000);
    Ok(())
}

/// The sum of some bytes, widened, and the last index of one that is not zero.
struct Census;

impl Reduction for Census {
    // A word that CUDA has a meaning for.
    const NAME: &str = "norm";
    type Inputs = u8;
    type Output = (u64, u64);
    const IDENTITY: (u64, u64) = (0, 0);

    #[inline(always)]
    fn map<M: Machine>(x: Number<M, u8>, index: Number<M, u64>) -> Numbers<M, Self::Output> {
        (x.cast::<u64>() + 1, x.equals(Number::new(0)).select(Number::new(0), index))
    }

    #[inline(always)]
    fn combine<M: Machine>(
        a: Numbers<M, Self::Output>,
        b: Numbers<M, Self::Output>,
    ) -> Numbers<M, Self::Output> {
        (a.0 + b.0, a.1.max(b.1))
    }
}

async fn a_length_past_two_to_the_31(backend: Backend) -> Result<()> {
    let len = if backend == Backend::Cuda { (1 << 32) + 5 } else { (1 << 31) + 5 };
    let device = &open(backend).await?;
    let (stream, x) = (device.stream(), device.zeroed::<u8>(len).await?);
    stream.write(&[7, 0], &mut x.slice(len - 2..)?).await?;
    assert_eq!(
        load::<Census>(device).await?.run(&stream, &x).await?,
        (len as u64 + 7, len as u64 - 2)
    );
    Ok(())
}

/// Every reduction has another length, so a counter or a partial result that one left to another
/// would show.
async fn one_plan_serves_many_tasks_chains_and_graphs(backend: Backend) -> Result<()> {
    let device = &open(backend).await?;
    let (sum, x) = (
        load::<Sum<u64>>(device).await?,
        device.stream().upload(&Vec::from_iter(0..60_000)).await?,
    );
    let triangle = |len: usize| (len * (len - 1) / 2) as u64;
    let task = |task: usize| {
        let (sum, x, device) = (sum.clone(), x.clone(), device.clone());
        tokio::spawn(async move {
            for len in (1 + task..60_000).step_by(2999) {
                assert_eq!(sum.run(&device.stream(), &x.slice(..len)?).await?, triangle(len));
            }
            Result::<()>::Ok(())
        })
    };
    let tasks = try_join_all(Vec::from_iter((0..32).map(task)));

    let (results, stream) = (device.zeroed::<u64>(3).await?, device.stream());
    let (part, at) = (|len| x.slice(..len), |index| results.slice(index..=index));
    sum.enqueue(&mut stream.reserve_one().await?, &part(50_000)?, &mut at(0)?)?;
    let graph = device.record("sums", |graph| {
        sum.enqueue(graph, &part(9000)?, &mut at(1)?)?;
        sum.enqueue(graph, &part(30_000)?, &mut at(2)?)
    });
    stream.replay(&mut graph.await?).await?;
    assert_eq!(stream.download(&results).await?, [50_000, 9000, 30_000].map(triangle));
    tasks.await.unwrap().into_iter().collect::<Result<()>>()?;

    let allocations = device.stats().driver_allocations;
    let launches = device.stats().launches + device.stats().copies;
    sum.run(&stream, &x).await?;
    assert_eq!(
        (device.stats().driver_allocations, device.stats().launches + device.stats().copies),
        (allocations, launches + 1)
    );
    assert!(sum.enqueue(&mut stream.reserve_one().await?, &x, &mut results.clone()).is_err());
    assert!(load::<Dot<u64>>(device).await?.run(&stream, (&x, &part(5)?)).await.is_err());
    Ok(())
}

macro_rules! on_cpu_and_gpu {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use tigerlily_runtime::{Backend, Result};

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn cpu() -> Result<()> {
                super::$test(Backend::Cpu).await
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 4)]
            #[ignore = "needs a GPU"]
            async fn gpu_cuda() -> Result<()> {
                super::$test(Backend::Cuda).await
            }
        }
    )*};
}

on_cpu_and_gpu!(
    every_type_matches_plain_loops,
    a_nan_wins,
    a_length_past_two_to_the_31,
    one_plan_serves_many_tasks_chains_and_graphs
);

/// Uses every operation, on numbers whose sums round and whose conversions saturate.
struct Everything;

impl Reduction for Everything {
    const NAME: &str = "everything";
    type Inputs = (f64, f32, i32);
    type Output = (f64, f32, i64, u8);
    const IDENTITY: Self::Output = (0.0, 0.0, 0, 0);

    #[inline(always)]
    fn map<M: Machine>(
        (x, y, n): Numbers<M, Self::Inputs>,
        index: Number<M, u64>,
    ) -> Numbers<M, Self::Output> {
        let wild = x * 3e9 * n.equals(Number::new(0)).select(Number::new(f64::NAN), n.cast());
        let whole = wild.cast::<i32>().cast::<i64>()
            + wild.cast::<u32>().cast::<i64>()
            + (wild * 1e9).cast::<i64>()
            + (wild * 1e9).cast::<f32>().cast::<u64>().cast::<i64>()
            + (n * -7).abs().cast::<i64>();
        (
            (x.abs() + 0.1).rsqrt().mul_add(x, -y.cast::<f64>() / (index + 1).cast()),
            y.abs().sqrt().mul_add(y, y / (y * y + 1.0)) - whole.cast::<f32>() * 1e-19,
            whole,
            (y * 400.0).cast::<u8>() - n.cast::<u8>(),
        )
    }

    #[inline(always)]
    fn combine<M: Machine>(
        a: Numbers<M, Self::Output>,
        b: Numbers<M, Self::Output>,
    ) -> Numbers<M, Self::Output> {
        (a.0 + b.0, a.1 + b.1, a.2 + b.2, a.3 + b.3)
    }
}

async fn everything(device: &Device, codegen: Codegen) -> Result<impl PartialEq + Debug + use<>> {
    let (stream, mut rng, mut results) = (device.stream(), StdRng::seed_from_u64(2), Vec::new());
    let reducer = Reducer::<Everything>::load(device, codegen).await?;
    let len = LENGTHS[7];
    let x = stream.upload(&Vec::from_iter((0..len).map(|_| rng.random_range(-1.0..1.0)))).await?;
    let y = stream.upload(&Vec::from_iter((0..len).map(|_| rng.random_range(-1.0..1.0)))).await?;
    let n = stream.upload(&Vec::from_iter((0..len).map(|_| rng.random_range(-9..9)))).await?;
    for &len in &LENGTHS[..8] {
        let (a, b, c, d) =
            reducer.run(&stream, (&x.slice(..len)?, &y.slice(..len)?, &n.slice(..len)?)).await?;
        assert!(a.is_finite() && b.is_finite());
        results.push((a.to_bits(), b.to_bits(), c, d));
    }
    Ok(results)
}

#[tokio::test]
async fn every_instruction_set_and_thread_count_gives_the_same_bits() -> Result<()> {
    let expected = everything(&open(Backend::Sim { seed: 1 }).await?, Codegen::default()).await?;
    for (isa, threads) in Isa::available().zip(1..) {
        let pool = Pool::builder().backend(Backend::Cpu).threads(threads).open().await?;
        assert_eq!(everything(pool.cpu(), Codegen { isa, ..Codegen::default() }).await?, expected);
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn gpu_gives_the_cpus_bits_at_every_width() -> Result<()> {
    let (expected, gpu) = (
        everything(&open(Backend::Cpu).await?, Codegen::default()).await?,
        open(Backend::Cuda).await?,
    );
    for warp_width in [None, Some(1), Some(2), Some(4), Some(8)] {
        assert_eq!(everything(&gpu, Codegen { warp_width, ..Codegen::default() }).await?, expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_spoiled_input_does_not_spoil_the_plan() -> Result<()> {
    let device = &open(Backend::Sim { seed: 1 }).await?;
    let (stream, sum) = (device.stream(), load::<Sum<f64>>(device).await?);
    let boom = device.load(KernelDef::<Out<f64>>::new("boom").host(|_| panic!("no"))).await?;
    let (good, mut bad) = (stream.upload(&[1.0, 2.0]).await?, device.zeroed(2).await?);
    assert!(stream.launch(&boom, &mut bad).await.is_err() && sum.run(&stream, &bad).await.is_err());
    assert_eq!(sum.run(&stream, &good).await?, 3.0);
    Ok(())
}

#[tokio::test]
async fn a_width_that_the_device_lacks_is_refused() -> Result<()> {
    for width in [0, 3, 64] {
        let codegen = Codegen { warp_width: Some(width), ..Codegen::default() };
        let refused =
            Reducer::<Sum<f64>>::load(&open(Backend::Auto).await?, codegen).await.err().unwrap();
        assert!(refused.to_string().contains("warp_width"));
    }
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_reductions() -> Result<()> {
    fn compile<R: Reduction>(warp_width: Option<u32>) -> Result<()> {
        let source = Reducer::<R>::cuda_source(Codegen { warp_width, ..Codegen::default() })?;
        assert!(
            Source::cuda(source)
                .compile(&format!("{}_kernel", R::NAME), (9, 0))?
                .starts_with(b"\x7fELF")
        );
        Ok(())
    }
    compile::<Everything>(None)?;
    compile::<Everything>(Some(1))?;
    compile::<ArgMin<u8>>(Some(4))?;
    compile::<Census>(None)?;
    compile::<Dot<f32>>(None)
}
