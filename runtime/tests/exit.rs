//! A process ends cleanly with work in flight.

mod common;

use common::*;
use tigerlily_runtime::*;

async fn leave_work_in_flight(backend: Backend) -> Result<()> {
    let rig = Rig::open(backend).await?;
    let (input, mut out) = (rig.device.zeroed(1 << 20).await?, rig.device.zeroed(1 << 20).await?);
    let batcher = rig.batcher(4, 0)?;
    if let Ok(simulator) = rig.device.simulator() {
        std::mem::forget(simulator.gate());
    }
    for step in 0..Rig::DEPTH {
        drop(rig.start(step % 4, &input, &mut out, 0).await?);
    }
    for _ in 0..100 {
        let batcher = batcher.clone();
        tokio::spawn(async move { batcher.run(vec![0; 4]).await });
    }
    // This one's teardown races with the exit.
    Rig::open(backend).await?.streams[0].upload(&[0u8; 100]).await.map(drop)
}

async fn check(test: &str, backend: Backend) {
    if (0..3).any(|_| is_own_process(test, &[])) {
        within_deadline(leave_work_in_flight(backend)).await;
    }
}

#[tokio::test]
async fn cpu_exits_cleanly() {
    check("cpu_exits_cleanly", Backend::Cpu).await;
}

#[tokio::test]
async fn a_held_device_exits_cleanly() {
    check("a_held_device_exits_cleanly", SIM).await;
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn gpu_exits_cleanly() {
    check("gpu_exits_cleanly", Backend::Cuda).await;
}
