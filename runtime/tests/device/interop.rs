//! Beside other cudarc code.

use std::sync::Arc;

use tigerlily_runtime::cudarc::driver::{
    CudaContext, CudaSlice, CudaStream, LaunchConfig, PushKernelArg, sys,
};
use tigerlily_runtime::cudarc::nvrtc::compile_ptx;
use tigerlily_runtime::*;

use crate::common::*;

const SLOW: u32 = 100_000_000;

fn separate_context() -> Arc<CudaContext> {
    let mut raw = std::ptr::null_mut();
    // SAFETY: the driver has started, and the new context is given away.
    unsafe {
        sys::cuCtxCreate_v4(&mut raw, std::ptr::null_mut(), 0, 0).result().unwrap();
        CudaContext::from_raw_context(0, 0, raw).unwrap()
    }
}

async fn on_context(context: &Arc<CudaContext>) -> Result<(Pool, Kernel<Mix>)> {
    let pool = Pool::builder().open_on([context.clone()]).await?;
    assert!(Arc::ptr_eq(pool.gpus()[0].context()?, context));
    Ok((pool.clone(), pool.load(mix_def()).await?))
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn gpu_slices_come_and_go_in_order() -> Result<()> {
    for context in [CudaContext::new(0).unwrap(), separate_context()] {
        let (pool, ours) = on_context(&context).await?;
        let theirs = context
            .load_module(compile_ptx(SOURCE).unwrap())
            .unwrap()
            .load_function("mix")
            .unwrap();
        let default = context.default_stream();
        let (their_ones, mut slice) =
            (default.clone_htod(&[1u32; 4]).unwrap(), default.alloc_zeros::<u32>(4).unwrap());
        let our_ones = pool.stream().upload(&[1u32; 4]).await?;

        let mut producer = default.launch_builder(&theirs);
        producer.arg(&their_ones).arg(&mut slice).arg(&4u32).arg(&1u32).arg(&SLOW);
        // SAFETY: the arguments are the kernel's.
        unsafe { producer.launch(LaunchConfig::for_num_elems(4)) }.unwrap();
        let mut buffer = pool.stream().adopt(slice).await?;
        let mut permit = pool.stream().reserve(operations(2)).await?;
        permit.launch(&ours, (&our_ones, &mut buffer, 4, 2, 0))?;
        permit.launch(&ours, (&our_ones, &mut buffer, 4, 3, SLOW))?;
        let slice: CudaSlice<u32> = buffer.slice(1..)?.hand_back()?;
        assert_eq!(default.clone_dtoh(&slice).unwrap(), [(2 * 31 + 3) * 31 + 4; 4]);

        assert!(matches!(pool.download(&buffer).await, Err(Error::InvalidArgument(_))));
        assert!(buffer.hand_back().is_err() && our_ones.hand_back().is_err());
        assert!(context.is_event_tracking());
        let refused = pool.cpu().stream().adopt(slice).await.unwrap_err();
        assert_eq!(refused.slice.len(), 4);
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn gpu_lent_buffers_are_ordered_like_a_kernels() -> Result<()> {
    let rig = Rig::open(Backend::Cuda).await?;
    let (ones, mut from) = (rig.streams[0].upload(&[1u32; 4]).await?, rig.device.zeroed(4).await?);
    let mut to = rig.device.zeroed::<u32>(6).await?;
    rig.streams[0]
        .reserve(operations(1))
        .await?
        .launch(&rig.mix, (&ones, &mut from, 4, 1, SLOW))?;
    // SAFETY: the copy stays on the lent stream and within the buffers.
    let copy = unsafe {
        rig.streams[1].lend::<(In<u32>, Out<u32>), _, _>(
            (&from, &mut to.slice(1..5)?),
            |stream, (from, mut to)| stream.memcpy_dtod(&from, &mut to),
        )
    };
    copy.await?.unwrap();
    assert_eq!(rig.streams[2].download(&to).await?, [0, 2, 2, 2, 2, 0]);

    let give_up =
        |_: &Arc<CudaStream>, _: LentMut<u32>| std::panic::resume_unwind(Box::new("oops"));
    // SAFETY: it enqueues nothing.
    let panicked: Result<()> =
        unsafe { rig.streams[1].lend::<Out<u32>, _, _>(&mut to, give_up) }.await;
    assert!(matches!(panicked, Err(Error::Panicked { .. })));
    rig.settle().await
}

#[tokio::test]
async fn the_cpu_has_nothing_to_lend() -> Result<()> {
    let rig = Rig::open(Backend::Cpu).await?;
    // SAFETY: it enqueues nothing.
    let lent = unsafe { rig.streams[0].lend::<(), _, _>((), |_, ()| {}) }.await;
    assert!(matches!(lent, Err(Error::InvalidArgument(_))));
    assert!(rig.device.context().is_err() && rig.device.simulator().is_err());
    assert!(rig.device.zeroed::<u8>(1).await?.hand_back().is_err());
    Ok(())
}
