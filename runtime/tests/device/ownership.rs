//! Memory lives as long as the device uses it, and is recycled after.

use std::mem::forget;
use std::pin::pin;

use futures::poll;
use tigerlily_runtime::*;

use crate::common::*;

on_every_backend!(
    dropped_buffers_are_not_recycled_early,
    recycled_memory_is_cleared,
    forgetting_frees_nothing,
    cancelling_at_any_poll_leaks_nothing,
    work_outlives_the_device,
    warm_pools_stay_flat,
);

async fn dropped_buffers_are_not_recycled_early(rig: Rig) -> Result<()> {
    let mut out = rig.device.zeroed(256).await?;
    let mut expected = [0; 256];
    for round in 0..12 {
        let input = rig.streams[round % 4].upload(&[round as u32; 256]).await?;
        drop(rig.start((round + 2) % 4, &input, &mut out, 3).await?);
        mix(&[round as u32; 256], &mut expected, 3);
    }
    assert_eq!(rig.streams[0].download(&out).await?, expected);
    Ok(())
}

async fn recycled_memory_is_cleared(rig: Rig) -> Result<()> {
    drop(rig.streams[0].upload(&[u32::MAX; 1000]).await?);
    let allocations = rig.device.stats().driver_allocations;
    let recycled = rig.device.zeroed::<u32>(999).await?;
    assert_eq!(rig.device.stats().driver_allocations, allocations);
    assert_eq!(rig.streams[1].download(&recycled).await?, [0; 999]);
    Ok(())
}

async fn forgetting_frees_nothing(rig: Rig) -> Result<()> {
    let (mut input, mut out) = (rig.device.zeroed(16).await?, rig.device.zeroed(16).await?);
    let mut permit = rig.streams[0].reserve(staged(2, 64)).await?;
    let mut pinned = permit.staging::<u32>()?;
    pinned.fill(4);
    forget(permit.copy_in(pinned, &mut input)?);
    rig.mix(&mut permit, &input, &mut out, 3)?;
    forget(permit);
    drop(input);
    rig.streams[1].upload(&[99u32; 16]).await?;
    assert_eq!(rig.streams[1].download(&out).await?, [7; 16]);
    Ok(())
}

async fn cancelling_at_any_poll_leaks_nothing(rig: Rig) -> Result<()> {
    let data = vec![1u32; Rig::STAGING / 2];
    for polls in 0..24 {
        let mut job = pin!(async {
            let (stream, len) = (rig.device.stream(), data.len());
            let (input, mut out) = (stream.upload(&data).await?, rig.device.zeroed(len).await?);
            stream.launch(&rig.mix, (&input, &mut out, len as u32, 0, 0)).await?;
            stream.download(&out).await
        });
        for _ in 0..polls {
            if let std::task::Poll::Ready(out) = poll!(&mut job) {
                assert_eq!(out?, data);
                break;
            }
            std::thread::sleep(std::time::Duration::from_micros(50));
        }
    }
    rig.settle().await?;
    // An allocation that was under way ends in the background.
    while rig.device.stats().device_bytes_in_use + rig.device.stats().staging_bytes_in_use > 0 {
        tokio::task::yield_now().await;
    }
    Ok(())
}

async fn work_outlives_the_device(rig: Rig) -> Result<()> {
    let (ones, mut out) = (rig.streams[0].upload(&[1u32; 8]).await?, rig.device.zeroed(8).await?);
    let mut permit = rig.streams[0].reserve(staged(2, 32)).await?;
    rig.mix(&mut permit, &ones, &mut out, 3)?;
    let pinned = permit.staging()?;
    let ticket = permit.copy_out(&out, pinned)?;
    drop((permit, ones, out, rig));
    assert_eq!(*ticket.await?, [4; 8]);
    Ok(())
}

async fn warm_pools_stay_flat(rig: Rig) -> Result<()> {
    let round = async || {
        let stream = rig.device.stream();
        let (input, mut out) =
            (stream.upload(&[1u32; 9000]).await?, rig.device.zeroed(9000).await?);
        stream.launch(&rig.mix, (&input, &mut out, 9000, 0, 0)).await?;
        stream.download(&out).await
    };
    round().await?;
    let warm = rig.device.stats();
    for _ in 0..20 {
        round().await?;
    }
    let stats = rig.device.stats();
    assert_eq!(stats.driver_allocations, warm.driver_allocations);
    assert_eq!(stats.peak_device_bytes, warm.peak_device_bytes);
    assert_eq!((stats.launches, stats.device_bytes_in_use, stats.staging_bytes_in_use), (21, 0, 0));
    Ok(())
}
