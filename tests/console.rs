//! The program, seen by a client of tokio-console's server.
#![cfg(all(tokio_unstable, feature = "console"))]

#[allow(dead_code, reason = "the runtime's tests use the rest")]
#[path = "../runtime/tests/common/client.rs"]
mod client;

use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

#[tokio::test]
async fn a_run_shows_its_tasks_and_kernels() {
    let folder = tempfile::tempdir().unwrap();
    let flags = "run --problem=solid_sphere --hydro=off --max_level=2 --stop_step=1000000000";
    let mut program = Command::new(env!("CARGO_BIN_EXE_tigerlily"));
    program.args(flags.split(' ')).args(["--console", "--console_port=0"]).current_dir(&folder);
    let mut program = program.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(program.stdout.take().unwrap()).lines();
    let line = lines.next_line().await.unwrap().unwrap();
    let address = line.strip_prefix("console").unwrap().trim();
    assert!(address.starts_with("http://127.0.0.1:"), "{line}");

    let watch = client::View::watch(address.into(), |view| {
        let mut heads = view.resources.values().filter_map(|resource| resource.get("head"));
        heads.any(|head| head.starts_with("fmm_"))
            && view.tasks.values().any(|name| name == "fmm send")
    });
    tokio::time::timeout(Duration::from_secs(120), watch).await.unwrap();
}
