//! The futures work wherever futures do.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tigerlily_runtime::*;

use crate::common::*;

on_every_backend!(in_combinators, on_another_executor);

/// Adds 7, through a stream and then through a batch.
async fn job(rig: &Rig, batcher: &Batcher<u32, u32>, value: u32) -> Result<u32> {
    let stream = rig.pool.stream();
    let (input, mut out) = (stream.upload(&[value]).await?, stream.device().zeroed(1).await?);
    stream.launch(&rig.mix, (&input, &mut out, 1, 3, 100_000)).await?;
    Ok(batcher.run(stream.download(&out).await?).await?[0])
}

async fn unordered(rig: &Rig) -> Result<()> {
    let batcher = rig.batcher(1, 4)?;
    let jobs: FuturesUnordered<_> = (0..40).map(|value| job(rig, &batcher, value)).collect();
    let mut results = jobs.collect::<Vec<_>>().await.into_iter().collect::<Result<Vec<_>>>()?;
    results.sort_unstable();
    assert!(results.into_iter().eq(7..47));
    Ok(())
}

async fn in_combinators(rig: Rig) -> Result<()> {
    let batcher = rig.batcher(1, 4)?;
    let first = tokio::select! {
        one = job(&rig, &batcher, 1) => one? - 1,
        two = job(&rig, &batcher, 2) => two? - 2,
    };
    let second =
        tokio::time::timeout(Duration::from_secs(100), job(&rig, &batcher, 0)).await.unwrap()?;
    assert_eq!((first, second), (7, 7));
    unordered(&rig).await
}

async fn on_another_executor(rig: Rig) -> Result<()> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let without_tokio = async { unordered(&Rig::with(rig.config).await?).await };
    std::thread::spawn(move || sender.send(futures::executor::block_on(without_tokio)));
    receiver.await.unwrap()
}

#[tokio::test]
async fn on_another_executor_inside_tokio() -> Result<()> {
    let (rig, data) = (Rig::open(Backend::Auto).await?, vec![7u8; 4 * Rig::STAGING]);
    let round_trip = async { rig.pool.download(&rig.pool.stream().upload(&data).await?).await };
    assert_eq!(futures::executor::block_on(round_trip)?, data);
    Ok(())
}
