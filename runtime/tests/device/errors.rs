//! Misuse gives an error and leaves the device usable.

use tigerlily_runtime::*;

use crate::common::*;

on_every_backend!(
    bad_arguments_are_refused,
    another_devices_things_are_refused,
    huge_buffers_are_refused
);

#[track_caller]
fn assert_invalid<T: std::fmt::Debug>(result: Result<T>) {
    assert!(matches!(result, Err(Error::InvalidArgument(_))), "{result:?}");
}

async fn bad_arguments_are_refused(rig: Rig) -> Result<()> {
    let stream = &rig.streams[0];
    let mut buffer = rig.device.zeroed::<u32>(8).await?;
    assert_invalid(buffer.slice(..9));
    assert_invalid(buffer.slice(9..));
    assert_invalid(buffer.slice(..=usize::MAX));
    assert_invalid(rig.device.zeroed::<()>(1).await);
    assert_invalid(stream.write(&[0; 7], &mut buffer).await);
    assert_invalid(rig.start(0, &buffer.slice(..4)?, &mut buffer.slice(3..7)?, 0).await);
    let mut permit = stream.reserve(staged(1, 28)).await?;
    let short = permit.staging()?;
    assert_invalid(permit.copy_out(&buffer, short));
    drop(permit);
    let formless = rig.device.load(KernelDef::<()>::new("formless")).await;
    assert!(matches!(formless, Err(Error::MissingForm { .. })));

    rig.start(0, &buffer.slice(..4)?, &mut buffer.slice(4..)?, 1).await?.await?;
    rig.start(0, &buffer.slice(8..)?, &mut buffer.slice(8..)?, 1).await?.await?;
    assert_eq!(stream.download(&buffer).await?, [0, 0, 0, 0, 1, 1, 1, 1]);
    rig.settle().await
}

async fn another_devices_things_are_refused(rig: Rig) -> Result<()> {
    let other = Rig::open(Backend::Cpu).await?;
    let (ours, mut out) = (rig.device.zeroed::<u32>(4).await?, rig.device.zeroed(4).await?);
    let theirs = other.device.zeroed::<u32>(4).await?;
    assert_invalid(rig.streams[0].download(&theirs).await);
    assert_invalid(rig.start(0, &theirs, &mut out, 0).await);
    assert_invalid(rig.streams[0].launch(&other.mix, (&ours, &mut out, 4, 0, 0)).await);
    let pinned = other.streams[0].reserve(staged(0, 16)).await?.staging()?;
    assert_invalid(rig.streams[0].reserve(operations(1)).await?.copy_in(pinned, &mut out));
    rig.settle().await
}

async fn huge_buffers_are_refused(rig: Rig) -> Result<()> {
    let free = rig.device.free_memory().await? as usize;
    for len in [free, 1 << 50, usize::MAX] {
        let _other = rig.device.scratch::<u8>(1).await?;
        for result in [rig.device.zeroed::<f64>(len).await, rig.device.scratch(len).await] {
            assert!(matches!(result, Err(Error::OutOfMemory { .. })), "{result:?}");
        }
    }
    rig.device.zeroed::<f64>(1).await.map(drop)
}

#[tokio::test]
async fn settings_are_checked() {
    let cpu = || Pool::builder().backend(Backend::Cpu);
    for builder in [
        cpu().threads(0),
        cpu().streams_per_gpu(0),
        cpu().gpus([]),
        cpu().gpus(0..),
        cpu().max_streams(0),
        cpu().max_batch(0),
        cpu().queue_depth(0),
        cpu().staging_bytes(usize::MAX),
    ] {
        assert_invalid(builder.open().await);
    }
}

#[tokio::test]
async fn auto_and_cuda_agree_with_the_survey() -> Result<()> {
    let obstacle = survey().obstacle;
    let auto = Pool::builder().open().await?;
    assert_eq!(
        (auto.devices()[0].is_gpu(), auto.fallback_reason()),
        (obstacle.is_none(), obstacle.as_ref())
    );
    assert_eq!(Pool::builder().backend(Backend::Cuda).open().await.err(), obstacle);
    Ok(())
}
