//! A stream that is held up holds up nothing else.

mod common;

use std::time::Duration;

use common::*;
use tigerlily_runtime::*;
use tokio::task::JoinSet;

const LAUNCHES: usize = 100_000;

/// Stream 0 is held from `hold` until `release`. There is one worker, so blocking it would hang.
async fn others_go_on(rig: Rig, hold: impl AsyncFnOnce(), release: impl FnOnce()) -> Result<()> {
    let (ones, behind) =
        (rig.streams[0].upload(&[1u32]).await?, rig.device.zeroed::<u32>(1).await?);
    let mut beside = rig.device.zeroed(1).await?;
    hold().await;
    let mut tasks = JoinSet::new();
    for _ in 0..LAUNCHES {
        tasks.spawn(rig.streams[0].launch(&rig.mix, (&ones, &mut behind.clone(), 1, 0, 0)));
    }
    until(|| rig.streams[0].load() >= LAUNCHES).await;

    let (mut expected, mut expected_behind) = ([0], [0]);
    for _ in 0..50 {
        tokio::time::sleep(Duration::from_millis(1)).await;
        rig.pool.launch(&rig.mix, (&ones, &mut beside, 1, 0, 0)).await?;
        mix(&[1], &mut expected, 0);
    }
    assert_eq!(rig.pool.download(&beside).await?, expected);
    assert!(tasks.try_join_next().is_none());

    release();
    tasks.join_all().await.into_iter().collect::<Result<()>>()?;
    (0..LAUNCHES).for_each(|_| mix(&[1], &mut expected_behind, 0));
    assert_eq!(rig.pool.download(&behind).await?, expected_behind);
    Ok(())
}

#[tokio::test]
async fn behind_a_gate() {
    within_deadline(async {
        let rig = Rig::with(Rig::config(SIM).queue_depth(256)).await?;
        let (stream, gate) = (rig.streams[0].clone(), std::cell::Cell::new(None));
        others_go_on(rig, async || gate.set(stream.gate().ok()), || gate.set(None)).await
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn gpu_behind_a_spinning_kernel() {
    within_deadline(async {
        let rig = Rig::with(Rig::config(Backend::Cuda).gpus([0]).queue_depth(256)).await?;
        let (latch, stream) = (Latch::new(&rig.device).await?, rig.streams[0].clone());
        let args = (&mut rig.device.zeroed(1).await?, latch.address());
        let hold =
            async || stream.reserve_one().await.unwrap().launch(&latch.kernel, args).unwrap();
        others_go_on(rig, hold, || latch.release()).await
    })
    .await;
}
