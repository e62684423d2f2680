//! Memory stays flat under random cancellation. The heap is counted, so each test has a process.

#[cfg(all(tokio_unstable, feature = "console"))]
#[allow(dead_code, reason = "other tests use the rest")]
#[path = "common/client.rs"]
mod client;
mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use common::*;
use fastrand::Rng;
use futures::poll;
use tigerlily_runtime::*;
use tokio::task::JoinSet;

static HEAP: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.fetch_add(layout.size(), Relaxed);
        // SAFETY: passed on from the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP.fetch_sub(layout.size(), Relaxed);
        // SAFETY: passed on from the caller.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Starts random jobs, and drops most of them after a few polls.
async fn churn(rig: Rig, batcher: Batcher<u32, u32>, mut rng: Rng) -> Result<()> {
    let ones = rig.pool.stream().upload(&[1u32; 16]).await?;
    let mut sums = rig.pool.stream_for(&ones)?.device().zeroed(16).await?;
    for _ in 0..500 {
        let (kind, polls, finish) = (rng.u8(..8), rng.u8(1..4), rng.u8(..8) == 0);
        let mut job = pin!(async {
            match kind {
                0 => rig.pool.stream().upload(&[2u32; 16]).await.map(drop),
                1 => rig.pool.download(&sums).await.map(drop),
                2 => rig.pool.stream().import(&ones).await.map(drop),
                3 => batcher.run(vec![3; 16]).await.map(|output| assert_eq!(output, [4; 16])),
                _ => rig.pool.launch(&rig.mix, (&ones, &mut sums, 16, 1, 0)).await,
            }
        });
        if finish {
            job.await?;
            continue;
        }
        for _ in 0..polls {
            if poll!(&mut job)?.is_ready() {
                break;
            }
            tokio::task::yield_now().await;
        }
    }
    Ok(())
}

async fn stays_flat(backend: Backend) -> Result<()> {
    let rig = Rig::with(Rig::config(backend).queue_depth(128).staging_bytes(1 << 20)).await?;
    let (batcher, mut rng) = (rig.batcher(16, 1)?, Rng::with_seed(1));
    let stats = || rig.pool.devices().iter().map(Device::stats);
    let mut sizes = Vec::new();
    while stats().map(|stats| stats.launches + stats.copies).sum::<u64>() < 1_000_000 {
        let tasks = (0..64).map(|_| churn(rig.clone(), batcher.clone(), rng.fork()));
        JoinSet::from_iter(tasks).join_all().await.into_iter().collect::<Result<()>>()?;
        until(|| stats().all(|stats| stats.device_bytes_in_use + stats.staging_bytes_in_use == 0))
            .await;
        let idle: u64 =
            stats().map(|stats| stats.device_bytes_idle + stats.staging_bytes_idle).sum();
        sizes.push((HEAP.load(Relaxed) as u64, idle));
    }
    // A leak of two bytes for each operation would show.
    let (warm, last) = (sizes[sizes.len() / 4], sizes[sizes.len() - 1]);
    assert!(last.0 < warm.0 + (1 << 20) && last.1 < warm.1 + (1 << 20), "{sizes:?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_million_operations_alone() {
    if is_own_process("a_million_operations_alone", &[]) {
        within_deadline(stays_flat(SIM)).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
#[ignore = "needs a GPU"]
async fn gpu_a_million_operations() {
    if is_own_process("gpu_a_million_operations", &[]) {
        within_deadline(stays_flat(Backend::Cuda)).await;
    }
}

/// The console's server forgets what has ended, in time, so this also counts what it is told.
#[cfg(all(tokio_unstable, feature = "console"))]
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_million_operations_with_the_console_attached() -> Result<()> {
    use std::sync::Arc;
    use std::time::Duration;

    use tracing_subscriber::prelude::*;

    if !is_own_process("a_million_operations_with_the_console_attached", &[]) {
        return Ok(());
    }
    let (layer, address) = observe::console_layer(0)?;
    tracing_subscriber::registry().with(layer).init();
    let told = Arc::new(AtomicUsize::new(0));
    let count = told.clone();
    tokio::spawn(client::View::watch(format!("http://{address}"), move |view| {
        count.store(view.tasks.len() + view.resources.len() + view.async_ops.len(), Relaxed);
        false
    }));

    // The small queues keep tasks waiting for slots and for staging as well.
    let rig = Rig::open(Backend::Cpu).await?;
    let (batcher, mut rng, mut sizes) = (rig.batcher(16, 1)?, Rng::with_seed(1), Vec::new());
    for operations in [250_000, 1_250_000] {
        let work = |rig: Rig, batcher: Batcher<_, _>, mut rng: Rng| async move {
            while rig.device.stats().launches + rig.device.stats().copies < operations {
                churn(rig.clone(), batcher.clone(), rng.fork()).await?;
            }
            Ok(())
        };
        let tasks = (0..64).map(|_| work(rig.clone(), batcher.clone(), rng.fork()));
        JoinSet::from_iter(tasks).join_all().await.into_iter().collect::<Result<()>>()?;
        tokio::time::sleep(Duration::from_secs(5)).await;
        sizes.push(HEAP.load(Relaxed));
    }
    assert!((128..2000).contains(&told.load(Relaxed)), "{told:?}");
    assert!(sizes[1] < sizes[0] + (2 << 20), "{sizes:?}");
    Ok(())
}
