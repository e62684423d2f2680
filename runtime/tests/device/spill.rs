//! Which jobs the CPU takes.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Barrier};
use std::time::Duration;

use futures::future::try_join_all;
use tigerlily_runtime::*;

use crate::common::*;

const GPU: usize = 0;
const CPU: usize = 1;

async fn rig(spill: Spill) -> Result<Rig> {
    Rig::with(Rig::config(SIM).gpus([0]).spill(spill)).await
}

async fn job(rig: &Rig, scheduler: &Scheduler) -> Result<()> {
    let mix = rig.mix.clone();
    let output = scheduler.run(1, move |device| {
        let (stream, mix) = (device.stream(), mix.clone());
        async move {
            let (input, mut out) = (stream.upload(&[1u32]).await?, device.zeroed(1).await?);
            stream.launch(&mix, (&input, &mut out, 1, 1, 0)).await?;
            stream.download(&out).await
        }
    });
    output.await.map(|output| assert_eq!(output, [2]))
}

#[tokio::test]
async fn busy_spills_only_when_every_stream_is_full() -> Result<()> {
    let rig = rig(Spill::Busy).await?;
    let (scheduler, mut hogs) = (rig.pool.scheduler(), Vec::new());
    for stream in &rig.streams {
        job(&rig, &scheduler).await?;
        hogs.push(stream.reserve(operations(Rig::DEPTH)).await?);
    }
    job(&rig, &scheduler).await?;
    assert_eq!(scheduler.done(), [4, 1]);
    Ok(())
}

#[tokio::test]
async fn faster_puts_both_to_work_beside_a_slow_gpu_and_never_does_not() {
    within_deadline(async {
        for spill in [Spill::Faster, Spill::Never] {
            let rig = rig(spill).await?;
            rig.device.simulator()?.slow_down(1, Duration::from_millis(20));
            rig.pool.cpu().simulator()?.slow_down(1, Duration::from_millis(10));
            let scheduler = rig.pool.scheduler();
            let round = async || try_join_all((0..12).map(|_| job(&rig, &scheduler))).await;
            for _ in 0..3 {
                round().await?;
            }
            let before = scheduler.done();
            round().await?;
            let done = scheduler.done();
            assert!(
                done[GPU] > before[GPU] && (done[CPU] > before[CPU]) == (spill == Spill::Faster),
                "{before:?} {done:?}"
            );
        }
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn faster_never_waits_for_a_cpu_that_it_has_not_measured() {
    within_deadline(async {
        let rig = rig(Spill::Faster).await?;
        let (_stopped, scheduler) = (rig.pool.cpu().simulator()?.gate(), rig.pool.scheduler());
        for _ in 0..10 {
            try_join_all((0..20).map(|_| job(&rig, &scheduler))).await?;
        }
        assert_eq!(scheduler.done(), [200, 0]);
        Ok(())
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn gpu_keeps_a_job_that_has_no_host_form() -> Result<()> {
    let rig = Rig::with(Rig::config(Backend::Cuda).gpus([0]).spill(Spill::Busy)).await?;
    let code = Source::cuda("__global__ void nothing() {}");
    // SAFETY: it touches no memory.
    let def = unsafe { KernelDef::<()>::new("nothing").cuda(code, |()| Shape::linear(1, 1)) };
    let (nothing, scheduler) = (rig.pool.load(def).await?, rig.pool.scheduler());
    let hogs =
        try_join_all(rig.streams.iter().map(|stream| stream.reserve(operations(Rig::DEPTH))))
            .await?;
    let job = scheduler.run(1, move |device| device.stream().launch(&nothing, ()));
    tokio::join!(biased; job, async { drop(hogs) }).0?;
    assert_eq!(scheduler.done(), [1, 0]);
    Ok(())
}

/// Tokio has one thread here. The kernel ends only after a timer has fired on it.
#[tokio::test]
async fn cpu_jobs_leave_timers_running() -> Result<()> {
    let pool = Pool::builder().backend(Backend::Cpu).threads(1).open().await?;
    let barrier = Arc::new(Barrier::new(2));
    let held = barrier.clone();
    let hold = pool.load(KernelDef::<()>::new("hold").host(move |()| _ = held.wait())).await?;
    let scheduler = pool.scheduler();
    let job = scheduler.run(1, move |device| device.stream().launch(&hold, ()));
    let timer = async {
        tokio::time::sleep(Duration::from_millis(5)).await;
        barrier.wait();
    };
    tokio::join!(job, timer).0?;
    assert_eq!(scheduler.done(), [1]);
    Ok(())
}

#[tokio::test]
async fn a_first_burst_is_shared() {
    within_deadline(async {
        for spill in [Spill::Faster, Spill::Busy] {
            let rig = rig(spill).await?;
            rig.device.simulator()?.slow_down(1, Duration::from_millis(20));
            let (scheduler, batcher) = (rig.pool.scheduler(), rig.batcher(Rig::STAGING / 64, 0)?);
            try_join_all((0..100).map(|_| job(&rig, &scheduler))).await?;
            try_join_all((0..400).map(|_| batcher.run(vec![0; Rig::STAGING / 64]))).await?;
            for done in [scheduler.done(), batcher.done()] {
                assert!(done[GPU] > 0 && done[CPU] > 0, "{spill:?}: {done:?}");
            }
        }
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_trial_that_panics_harms_nobody() -> Result<()> {
    let scheduler = rig(Spill::Faster).await?.pool.scheduler();
    let tried = Arc::new(std::sync::atomic::AtomicUsize::new(0));
    while tried.load(Relaxed) < 2 {
        let tried = tried.clone();
        let job = move |device: Device| {
            if device.index() == CPU {
                tried.fetch_add(1, Relaxed);
                std::panic::resume_unwind(Box::new("oops"));
            }
            async move { device.zeroed::<u8>(1).await }
        };
        scheduler.run(1, job).await?;
    }
    assert_eq!(scheduler.done()[CPU], 0);
    Ok(())
}
