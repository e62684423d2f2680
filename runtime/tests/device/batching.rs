//! Many tasks' items share launches, and no member can harm another.

use futures::future::{join_all, try_join_all};
use futures::poll;
use tigerlily_runtime::*;
use tokio::task::JoinSet;

use crate::common::*;

on_every_backend!(
    each_task_gets_its_own_output,
    a_lone_item_leaves_at_once,
    abandoned_members_harm_no_other,
    a_bad_launch_fails_only_its_items
);

async fn each_task_gets_its_own_output(rig: Rig) -> Result<()> {
    let tight =
        Rig::with(rig.config.clone().queue_depth(1).device_bytes(4096).max_batch(7)).await?;
    for rig in [rig, tight] {
        let (batcher, mut tasks) = (rig.batcher(50, 1)?, JoinSet::new());
        for task in 0..200 {
            let batcher = batcher.clone();
            tasks.spawn(async move {
                let output = batcher.run((task..task + 50).collect()).await.unwrap();
                assert!(output.into_iter().eq(task + 1..task + 51));
            });
        }
        tasks.join_all().await;
        assert_eq!(batcher.done().iter().sum::<u64>(), 200);
    }
    Ok(())
}

async fn a_lone_item_leaves_at_once(rig: Rig) -> Result<()> {
    let rig = Rig::with(rig.config.gpus([0])).await?;
    let batcher = rig.batcher(2, 1)?;
    assert_eq!(batcher.run(vec![1, 2]).await?, [2, 3]);
    rig.settle().await?;
    let mut lone = Box::pin(batcher.run(vec![3, 4]));
    let _ = poll!(&mut lone);
    assert_eq!((rig.device.stats().launches, rig.device.stats().copies), (2, 4));
    Ok(())
}

async fn abandoned_members_harm_no_other(rig: Rig) -> Result<()> {
    let batcher = rig.batcher(1, 1)?;
    let (mut kept, mut never_polled_again) = (Vec::new(), Vec::new());
    for value in 0..120 {
        let mut member = Box::pin(batcher.run(vec![value]));
        match (poll!(&mut member).is_ready(), value % 4) {
            (true, _) | (_, 1) => drop(member),
            (_, 0) => never_polled_again.push(member),
            (_, 2) => std::mem::forget(member),
            _ => {
                kept.push(async move { member.await.map(|output| assert_eq!(output, [value + 1])) })
            }
        }
    }
    try_join_all(kept).await.map(drop)
}

async fn a_bad_launch_fails_only_its_items(rig: Rig) -> Result<()> {
    let batcher =
        rig.pool.batcher::<u32, u8>(1, 3, |_, _| std::panic::resume_unwind(Box::new("oops")))?;
    let outputs = join_all((0..20).map(|value| batcher.run(vec![value]))).await;
    assert!(outputs.iter().all(|output| matches!(output, Err(Error::Panicked { .. }))));
    assert!(matches!(batcher.run(vec![]).await, Err(Error::InvalidArgument(_))));
    assert!(matches!(rig.batcher(Rig::STAGING / 4, 0), Err(Error::OverBudget { .. })));
    // Outputs that a kernel leaves alone are zero, whatever the memory held.
    assert_eq!(rig.batcher(1, 9)?.run(vec![1]).await?, [10]);
    assert_eq!(rig.pool.batcher::<u32, u8>(1, 3, |_, _| Ok(()))?.run(vec![7]).await?, [0; 3]);
    rig.settle().await
}

#[tokio::test]
async fn items_that_wait_are_fused_and_a_culprit_fails_alone() {
    within_deadline(async {
        for culprit in [u32::MAX, 333] {
            let rig = Rig::with(Rig::config(SIM).gpus([0]).max_batch(100)).await?;
            let widen = KernelDef::<(In<u32>, Out<f64>)>::new("widen").host(move |(from, to)| {
                assert!(from.len() <= 100 && !from.contains(&culprit));
                to.iter_mut().zip(from).for_each(|(to, &from)| *to = from.into());
            });
            let widen = rig.pool.load(widen).await?;
            let batcher = rig.pool.batcher(1, 1, move |permit, mut batch| {
                permit.launch(&widen, (&batch.items, &mut batch.outputs))
            })?;

            let gate = rig.device.simulator()?.gate();
            let mut members: Vec<_> = (0..500)
                .map(|value| Box::pin(tokio::task::unconstrained(batcher.run(vec![value]))))
                .collect();
            for member in &mut members {
                assert!(poll!(member).is_pending());
            }
            drop(gate);
            for (value, output) in (0..).zip(join_all(members).await) {
                assert_eq!(output.ok(), (value != culprit).then(|| vec![f64::from(value)]));
            }
            // The lone one, one for each courier, and the rest in full batches.
            let Stats { launches, copies, .. } = rig.device.stats();
            assert!(
                copies == 2 * launches && (culprit == 333 || launches <= 1 + 5 + 5),
                "{launches}"
            );
        }
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_forgotten_lone_member_gives_back_all_that_it_holds() {
    within_deadline(async {
        let config = Rig::config(SIM).gpus([0]).streams_per_gpu(1).queue_depth(1);
        let batcher =
            Rig::with(config.staging_bytes(8192).device_bytes(12_000)).await?.batcher(1024, 1)?;
        for _ in 0..5 {
            let mut lone = Box::pin(batcher.run(vec![0; 1024]));
            let _ = poll!(&mut lone);
            std::mem::forget(lone);
            assert_eq!(batcher.run(vec![1; 1024]).await?, [2; 1024]);
        }
        Ok(())
    })
    .await;
}
