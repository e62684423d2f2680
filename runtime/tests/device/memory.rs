//! Budgets, and running out.

use std::pin::pin;

use futures::poll;
use tigerlily_runtime::*;
use tokio::task::JoinSet;

use crate::common::*;

const BUDGET: usize = 64 << 10;

on_every_backend!(
    a_budget_is_kept_by_emptying_the_pool,
    scratch_waits_for_room,
    work_in_flight_is_waited_for
);

async fn budgeted(rig: Rig) -> Result<Rig> {
    Rig::with(rig.config.device_bytes(BUDGET as u64)).await
}

async fn a_budget_is_kept_by_emptying_the_pool(rig: Rig) -> Result<()> {
    let device = budgeted(rig).await?.device;
    for bytes in [BUDGET / 2, BUDGET / 4, BUDGET, BUDGET / 8] {
        drop(device.zeroed::<u8>(bytes).await?);
        assert!(device.stats().device_bytes_idle <= BUDGET as u64);
    }
    let _kept = device.zeroed::<u8>(BUDGET / 4).await?;
    let (requested, available) = (BUDGET as u64, BUDGET as u64 * 3 / 4);
    let refused = Some(Error::OutOfMemory { memory: "budgeted", requested, available });
    assert_eq!(device.zeroed::<u8>(BUDGET).await.err(), refused);
    // No scratch buffer could make room, so waiting would be for ever.
    assert_eq!(device.scratch::<u8>(BUDGET).await.err(), refused);
    assert_eq!(device.free_memory().await?, available);
    Ok(())
}

async fn scratch_waits_for_room(rig: Rig) -> Result<()> {
    let rig = budgeted(rig).await?;
    let mut tasks = JoinSet::new();
    for task in 0..24 {
        let (rig, len) = (rig.clone(), BUDGET / 8 / (1 + task % 3));
        tasks.spawn(async move {
            let scratch = rig.device.scratch::<u32>(2 * len).await?;
            let (zeros, mut out) = (scratch.slice(..len)?, scratch.slice(len..)?);
            rig.pool.launch(&rig.mix, (&zeros, &mut out, len as u32, task as u32, 0)).await?;
            assert_eq!(rig.pool.download(&out).await?, vec![task as u32; len]);
            Ok(())
        });
    }
    tasks.join_all().await.into_iter().collect::<Result<()>>()?;
    assert_eq!(rig.device.stats().peak_device_bytes, BUDGET as u64);
    Ok(())
}

async fn work_in_flight_is_waited_for(rig: Rig) -> Result<()> {
    let rig = budgeted(rig).await?;
    for _ in 0..4 {
        let all = rig.device.zeroed::<u32>(BUDGET / 4).await?;
        drop(rig.start(0, &all.slice(..8)?, &mut all.slice(8..16)?, 3).await?);
    }
    assert_eq!(rig.device.stats().launches, 4);
    Ok(())
}

#[tokio::test]
async fn scratch_is_served_in_order() -> Result<()> {
    let device = budgeted(Rig::open(SIM).await?).await?.device;
    let half = device.scratch::<u8>(BUDGET / 2).await?;
    let (mut large, mut small) =
        (pin!(device.scratch::<u8>(BUDGET)), pin!(device.scratch::<u8>(1)));
    let moment = std::time::Duration::from_millis(200);
    assert!(tokio::time::timeout(moment, &mut large).await.is_err());
    assert!(tokio::time::timeout(moment, &mut small).await.is_err());
    drop(half);
    let large = large.await?;
    assert!(poll!(&mut small).is_pending());
    drop(large);
    small.await.map(drop)
}

#[tokio::test]
async fn a_full_device_empties_its_pool_and_then_gives_the_sizes() -> Result<()> {
    let device = Rig::open(SIM).await?.device;
    device.simulator()?.limit_memory(4096);
    drop(device.zeroed::<u8>(2048).await?);
    let _kept = device.zeroed::<u8>(3072).await?;
    let refused = Error::OutOfMemory { memory: "GPU", requested: 2048, available: 1024 };
    assert_eq!(device.zeroed::<u8>(2048).await.err(), Some(refused));
    Ok(())
}

#[tokio::test]
async fn waiting_for_memory_ends_with_room_or_a_fault_although_a_stream_is_held() {
    within_deadline(async {
        let rig = budgeted(Rig::open(SIM).await?).await?;
        let (all, moment) =
            (rig.device.scratch::<u32>(BUDGET / 8).await?, std::time::Duration::from_millis(50));
        let (other_half, _gate) =
            (rig.device.zeroed::<u8>(BUDGET / 2).await?, rig.streams[0].gate()?);
        drop(rig.start(0, &all.slice(..1)?, &mut all.slice(1..2)?, 0).await?);

        let mut upload = pin!(rig.streams[1].upload(&[1u8]));
        assert!(tokio::time::timeout(moment, &mut upload).await.is_err());
        drop(other_half);
        upload.await?;

        let mut scratch = pin!(rig.device.scratch::<u8>(BUDGET));
        assert!(tokio::time::timeout(moment, &mut scratch).await.is_err());
        rig.device.simulator()?.fault();
        assert!(matches!(scratch.await, Err(Error::Fault(_))));
        Ok(())
    })
    .await;
}
