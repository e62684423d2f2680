//! A process ends cleanly with work in flight. Each test runs itself again as that process.

mod common;

use std::env;
use std::process::Command;

use common::*;
use tigerlily_runtime::*;

async fn leave_work_in_flight(backend: Backend) -> Result<()> {
    let rig = Rig::open(backend).await?;
    let (input, mut out) = (rig.device.zeroed(1 << 20).await?, rig.device.zeroed(1 << 20).await?);
    for step in 0..Rig::DEPTH {
        drop(rig.start(step % 4, &input, &mut out, 0).await?);
    }
    // This one's teardown races with the exit.
    Rig::open(backend).await?.streams[0].upload(&[0u8; 100]).await.map(drop)
}

fn check(test: &str, backend: Backend) {
    const CHILD: &str = "TIGERLILY_EXIT_TEST_CHILD";
    if env::var_os(CHILD).is_some() {
        return futures::executor::block_on(leave_work_in_flight(backend)).unwrap();
    }
    for _ in 0..3 {
        let mut child = Command::new(env::current_exe().unwrap());
        let output =
            child.args([test, "--exact", "--include-ignored"]).env(CHILD, "1").output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn cpu_exits_cleanly() {
    check("cpu_exits_cleanly", Backend::Cpu);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_exits_cleanly() {
    check("gpu_exits_cleanly", Backend::Cuda);
}
