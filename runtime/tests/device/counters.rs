//! The counters add up.

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use tigerlily_runtime::observe::Kind;
use tigerlily_runtime::*;

use crate::common::*;

on_every_backend!(work_is_counted_by_name, batches_are_counted_by_size);

async fn work_is_counted_by_name(rig: Rig) -> Result<()> {
    let x = rig.streams[0].upload(&[1u32; 100]).await?;
    let (mut y, again) = (rig.device.zeroed(100).await?, rig.pool.load(mix_def()).await?);
    for index in 0..30 {
        let kernel = if index % 2 == 0 { &rig.mix } else { &again };
        rig.streams[index % 2].launch(kernel, (&x, &mut y, 100, 0, 0)).await?;
        rig.streams[0].download(&y).await?;
    }
    assert!(rig.streams[0].launch(&rig.mix, (&y.clone(), &mut y, 100, 0, 0)).await.is_err());

    let counters = rig.pool.counters();
    let device = &counters.devices[0];
    let mut work: Vec<_> =
        device.work.iter().map(|work| (work.kind, work.count, work.bytes)).collect();
    work.sort();
    let expected = [
        (Kind::Kernel, 30, 0),
        (Kind::CopyIn, 1, 400),
        (Kind::CopyOut, 30, 12_000),
        (Kind::Zero, 1, 400),
    ];
    assert_eq!(work, expected);
    assert!(device.work.iter().all(|work| work.timed > 0 && work.seconds < counters.seconds));
    assert_eq!(device.streams.iter().map(|stream| stream.operations).sum::<u64>(), 62);
    assert_eq!(
        (device.staging.hits, device.staging.misses, device.staging.peak_bytes),
        (30, 1, 512)
    );
    let table = counters.to_string();
    assert!(table.starts_with("30 launches") && table.contains("100% of the launches"), "{table}");
    assert!(table.lines().any(|line| line.split_whitespace().take(2).eq(["mix", "30"])), "{table}");
    Ok(())
}

async fn batches_are_counted_by_size(rig: Rig) -> Result<()> {
    let batcher = rig.batcher(4, 1)?;
    try_join_all((0..100).map(|_| batcher.run(vec![0; 4]))).await?;
    let counters = rig.pool.counters();
    let launches: u64 = counters.devices.iter().map(|device| device.kernels().0).sum();
    let batches = counters.batches;
    assert_eq!((batches.items, batches.by_size.iter().sum()), (100, launches));
    assert_eq!(batches.by_size.len() as u32, batches.largest.ilog2() + 1);
    Ok(())
}

/// Each kernel lasts at least as long as it is told to, and they run one after another.
async fn time_is_the_devices(backend: Backend) -> Result<()> {
    const WAIT: &str = r#"__global__ void wait(unsigned long long nanoseconds) {
        unsigned long long start, now;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
        do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < nanoseconds);
    }"#;
    let rig = Rig::open(backend).await?;
    let def = KernelDef::<Value<u64>>::new("wait")
        .host(|time| std::thread::sleep(Duration::from_nanos(time)));
    // SAFETY: it touches no memory.
    let wait =
        rig.pool.load(unsafe { def.cuda(Source::cuda(WAIT), |_| Shape::linear(1, 1)) }).await?;
    let start = Instant::now();
    try_join_all((0..40).map(|_| rig.streams[0].launch(&wait, 2_000_000))).await?;
    let (took, (launches, seconds)) = (start.elapsed(), rig.pool.counters().devices[0].kernels());
    assert!(
        launches == 40 && (0.079..=took.as_secs_f64()).contains(&seconds),
        "{seconds} {took:?}"
    );
    Ok(())
}

#[tokio::test]
async fn time_is_the_cpus() {
    within_deadline(time_is_the_devices(Backend::Cpu)).await;
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn gpu_time_is_the_gpus() {
    within_deadline(time_is_the_devices(Backend::Cuda)).await;
}

#[tokio::test]
async fn endless_names_share_a_row() -> Result<()> {
    let pool = Pool::builder().backend(Backend::Cpu).streams_per_gpu(1).open().await?;
    for index in 0..1100 {
        let kernel = pool.load(KernelDef::<()>::new(format!("k{index}")).host(|()| {})).await?;
        pool.launch(&kernel, ()).await?;
    }
    let counters = pool.counters();
    assert_eq!((counters.devices[0].work.len(), counters.devices[0].kernels().0), (1025, 1100));
    assert!(counters.to_string().lines().count() < 20);
    Ok(())
}

#[tokio::test]
async fn queued_work_has_no_time_yet_and_closures_have_theirs() -> Result<()> {
    let rig = Rig::open(SIM).await?;
    let (x, mut y) = (rig.device.zeroed(1).await?, rig.device.zeroed(1).await?);
    rig.start(0, &x, &mut y, 0).await?.await?;
    let ((_, seconds), _gate) = (rig.pool.counters().devices[0].kernels(), rig.streams[0].gate()?);
    drop(rig.start(0, &x, &mut y, 0).await?);
    rig.device.compute(|| std::thread::sleep(Duration::from_millis(5))).await?;
    let counters = rig.pool.counters();
    assert_eq!(counters.devices[0].kernels(), (2, seconds));
    assert!(counters.closures == 1 && counters.closure_seconds >= 0.005);
    Ok(())
}
