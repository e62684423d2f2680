//! What a trace holds. Each test has a process, for its subscriber.

mod common;

use std::io::{self, Write};
use std::sync::mpsc;
use std::time::Duration;

use common::*;
use serde_json::Value;
use tigerlily_runtime::observe::TraceFile;
use tigerlily_runtime::*;
use tracing::{info_span, subscriber};
use tracing_subscriber::prelude::*;

/// The trace rounds to nanoseconds, and this reads it as `f64`.
const ROUNDING: f64 = 0.01;

struct Trace(Vec<Value>);

impl Trace {
    fn slices(&self, category: &str, name: &str) -> Vec<&Value> {
        self.0.iter().filter(|event| event["cat"] == category && event["name"] == name).collect()
    }

    /// The names of a slice's process and thread.
    fn track(&self, slice: &Value) -> [&str; 2] {
        [("process_name", "pid"), ("thread_name", "tid")].map(|(what, id)| {
            let found = self.0.iter().find(|event| event["name"] == what && event[id] == slice[id]);
            found.unwrap()["args"]["name"].as_str().unwrap()
        })
    }
}

fn start(slice: &Value) -> f64 {
    slice["ts"].as_f64().unwrap()
}

fn end(slice: &Value) -> f64 {
    start(slice) + slice["dur"].as_f64().unwrap()
}

async fn follows_the_device(backend: Backend) -> Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let trace = TraceFile::create(&file).unwrap();
    tracing_subscriber::registry().with(trace.layer()).init();
    let rig = Rig::with(Rig::config(backend).gpus([0])).await?;
    let latch = Latch::new(&rig.device).await?;
    let (mut x, mut y) = (rig.streams[0].upload(&[1u32; 64]).await?, rig.device.zeroed(64).await?);

    // The second kernel is submitted at once, but cannot run until the first is let go. Holding it
    // for over a second also makes a GPU's clock take a new origin.
    rig.streams[0].reserve_one().await?.launch(&latch.kernel, (&mut x, latch.address()))?;
    let behind = rig.start(1, &x, &mut y, 1).await?;
    tokio::time::sleep(Duration::from_millis(1200)).await;
    info_span!("release", text = "\"],\n\u{0}").in_scope(|| latch.release());
    behind.await?;
    for salt in 0..300 {
        drop(rig.start(salt as usize / 10 % 4, &x, &mut y, salt).await?);
    }
    rig.pool.download(&y).await?;
    rig.settle().await?;
    rig.device.compute(some_cpu_work).await?;
    info_span!("done").in_scope(|| ());
    assert_eq!(trace.finish().unwrap(), 0);

    let trace = Trace(serde_json::from_reader(file).unwrap());
    let ([hold], [release], [done]) = (
        &trace.slices("kernel", "hold")[..],
        &trace.slices("trace", "release")[..],
        &trace.slices("trace", "done")[..],
    ) else {
        panic!()
    };
    let device = if rig.device.is_gpu() { "GPU 0" } else { "CPU" };
    assert_eq!(trace.track(hold), [device, &format!("stream {}", rig.streams[0].index())]);
    assert_eq!(trace.track(release)[0], "Threads");
    assert_eq!(release["args"]["text"], "\"],\n\u{0}");
    // A GPU's clock is placed on the host's to within the time that a launch takes.
    assert!(start(hold) < start(release) && end(hold) > start(release) - 1e3, "{hold} {release}");

    // They all write one buffer, so they ran one after another, on whichever stream.
    let mut mixes = trace.slices("kernel", "mix");
    mixes.sort_by_key(|slice| slice["bind_id"].as_u64());
    assert_eq!(mixes.len(), 301);
    let slack = if rig.device.is_gpu() { 100.0 } else { ROUNDING };
    for pair in [hold].into_iter().chain(&mixes).collect::<Vec<_>>().windows(2) {
        let slack = if pair[0]["tid"] == pair[1]["tid"] { ROUNDING } else { slack };
        assert!(end(pair[0]) <= start(pair[1]) + slack, "{pair:?}");
    }
    for (launch, kernel) in trace.slices("launch", "launch mix").into_iter().zip(&mixes) {
        assert_eq!(
            [&launch["bind_id"], &launch["flow_out"]],
            [&kernel["bind_id"], &kernel["flow_in"]]
        );
        assert!(start(launch) <= start(kernel) && end(kernel) <= start(done), "{launch} {kernel}");
        assert!(kernel["args"]["launched_at"].as_str().unwrap().contains("common/mod.rs:"));
    }
    assert_eq!(trace.slices("launch", "launch mix").len(), 301);
    assert_eq!(trace.slices("copy out", "copy out")[0]["args"]["bytes"], 256);
    let computed = trace.slices("tigerlily::trace", "some_cpu_work");
    assert!(trace.track(computed[0])[1].starts_with("tigerlily-"));
    Ok(())
}

fn some_cpu_work() {}

#[tokio::test]
async fn a_trace_follows_the_device() {
    if is_own_process("a_trace_follows_the_device", &[]) {
        within_deadline(follows_the_device(Backend::Cpu)).await;
    }
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn gpu_a_trace_follows_the_device() {
    if is_own_process("gpu_a_trace_follows_the_device", &[]) {
        within_deadline(follows_the_device(Backend::Cuda)).await;
    }
}

/// Takes nothing until the sender is dropped.
struct StuckDisk(mpsc::Receiver<()>, std::fs::File);

impl Write for StuckDisk {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _ = self.0.recv();
        self.1.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}

#[test]
fn a_stuck_disk_costs_slices_and_not_memory() {
    const SPANS: usize = 20_000;
    let (file, (stuck, disk)) = (tempfile::NamedTempFile::new().unwrap(), mpsc::channel());
    let trace = TraceFile::new(StuckDisk(disk, file.reopen().unwrap())).unwrap();
    let text = "x".repeat(4096);
    subscriber::with_default(tracing_subscriber::registry().with(trace.layer()), || {
        (0..SPANS).for_each(|_| info_span!("big", text).in_scope(|| ()));
    });
    drop(stuck);
    let dropped = trace.finish().unwrap() as usize;
    let trace = Trace(serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap());
    let kept = trace.slices("trace", "big").len();
    assert!(kept + dropped == SPANS && (1..32 << 20).contains(&(kept * text.len())), "{kept}");
    assert!(
        trace.0.iter().any(|event| event["name"].as_str().unwrap().ends_with("slices dropped"))
    );
}

#[test]
fn a_full_disk_is_reported() {
    let trace = TraceFile::new(io::Cursor::new([0; 8])).unwrap();
    assert_eq!(trace.finish().unwrap_err().kind(), io::ErrorKind::WriteZero);
}
