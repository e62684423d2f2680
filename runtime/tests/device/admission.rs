//! Slots and staging are bounded, fair and always returned.

use std::pin::pin;

use futures::poll;
use tigerlily_runtime::*;

use crate::common::*;

on_every_backend!(
    too_much_is_refused_at_once,
    a_permit_gives_only_what_was_reserved,
    waiters_are_served_in_order,
    staging_is_held_until_dropped,
    credit_returns_without_polling,
    a_used_up_permit_holds_nothing,
    the_least_loaded_stream_is_chosen,
);

async fn too_much_is_refused_at_once(rig: Rig) -> Result<()> {
    for needs in [operations(Rig::DEPTH + 1), staged(1, Rig::STAGING + 1), staged(1, usize::MAX)] {
        assert!(matches!(rig.streams[0].reserve(needs).await, Err(Error::OverBudget { .. })));
    }
    rig.settle().await
}

async fn a_permit_gives_only_what_was_reserved(rig: Rig) -> Result<()> {
    let (input, mut out) = (rig.device.zeroed(4).await?, rig.device.zeroed(4).await?);
    let mut permit = rig.streams[0].reserve(staged(1, 100)).await?;
    let pinned = permit.staging::<f64>()?;
    assert_eq!((pinned.len(), pinned.as_ptr().addr() % 128), (12, 0));
    assert!(permit.staging::<f64>().is_err());
    rig.mix(&mut permit, &input, &mut out, 1)?;
    assert!(matches!(rig.mix(&mut permit, &input, &mut out, 1), Err(Error::InvalidArgument(_))));
    permit.finish()?.await?;
    rig.streams[0].reserve(Needs::default()).await?.finish()?.await
}

async fn waiters_are_served_in_order(rig: Rig) -> Result<()> {
    let stream = &rig.streams[0];
    let held = stream.reserve(operations(1)).await?;
    let mut large = pin!(stream.reserve(operations(Rig::DEPTH)));
    let mut small = pin!(stream.reserve(operations(1)));
    assert!(poll!(&mut large).is_pending());
    assert!(poll!(&mut small).is_pending());
    drop(held);
    let large = large.await?;
    assert!(poll!(&mut small).is_pending());
    drop(large);
    small.await.map(drop)
}

async fn staging_is_held_until_dropped(rig: Rig) -> Result<()> {
    let stream = &rig.streams[0];
    let pinned = stream.reserve(staged(0, Rig::STAGING)).await?.staging::<u8>()?;
    let mut waiting = pin!(stream.reserve(staged(Rig::DEPTH, 1)));
    assert!(poll!(&mut waiting).is_pending());
    // The waiter must not sit on the slots that the holder needs in order to finish.
    let mut buffer = rig.device.zeroed(10).await?;
    stream.reserve(operations(1)).await?.copy_in(pinned, &mut buffer)?.await?;
    waiting.await.map(drop)
}

async fn credit_returns_without_polling(rig: Rig) -> Result<()> {
    let (mut input, mut out) = (rig.device.zeroed(4).await?, rig.device.zeroed(4).await?);
    let mut unpolled = Vec::new();
    for salt in 0..3 * Rig::DEPTH as u32 {
        let mut permit = rig.streams[0].reserve(staged(3, Rig::STAGING / 2)).await?;
        let pinned = permit.staging()?;
        drop(permit.copy_in(pinned, &mut input)?);
        rig.mix(&mut permit, &input, &mut out, salt)?;
        unpolled.push(permit.finish()?);
    }
    rig.settle().await
}

async fn a_used_up_permit_holds_nothing(rig: Rig) -> Result<()> {
    let (input, mut out) = (rig.device.zeroed(4).await?, rig.device.zeroed(4).await?);
    let mut permit = rig.streams[0].reserve(operations(1)).await?;
    rig.mix(&mut permit, &input, &mut out, 1)?;
    rig.settle().await?;
    permit.finish()?.await
}

async fn the_least_loaded_stream_is_chosen(rig: Rig) -> Result<()> {
    let mut held = Vec::new();
    for skipped in 0..4 {
        (0..skipped).for_each(|_| drop(rig.device.stream()));
        held.push(rig.device.stream().reserve(operations(Rig::DEPTH)).await?);
    }
    Ok(())
}
