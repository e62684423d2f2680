//! Each kind of stall gets one warning, which says what it is.

mod common;

use std::io;
use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use common::*;
use tigerlily_runtime::observe::{Cause, Kind, Stall};
use tigerlily_runtime::*;
use tokio::time::sleep;
use tracing::{Instrument, info_span};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;

const THRESHOLD: Duration = Duration::from_millis(200);

static LOG: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Log;

impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().push(String::from_utf8_lossy(line).into());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One test's pool. Its warnings are known by the span around the test.
struct Case {
    id: String,
    rig: Rig,
    latch: Latch,
    second: Latch,
    x: Buffer<u32>,
    y: Buffer<u32>,
}

impl Case {
    fn warnings(&self, cause: &str) -> Vec<String> {
        let (span, cause) = (format!("case{{id={}}}", self.id), format!("cause=\"{cause}"));
        let is_ours = |line: &&String| line.contains(&span) && line.contains(&cause);
        LOG.lock().unwrap().iter().filter(is_ours).cloned().collect()
    }

    /// Checks that the stall is warned of once, however long it lasts, in the words given.
    async fn expect(&self, cause: &str, phrases: &[&str]) -> Stall {
        until(|| !self.warnings(cause).is_empty()).await;
        sleep(2 * THRESHOLD).await;
        let [warning] = &self.warnings(cause)[..] else { panic!("{:?}", self.warnings(cause)) };
        for phrase in phrases.iter().chain(&["WARN"]) {
            assert!(warning.contains(phrase), "no `{phrase}` in: {warning}");
        }
        let stalls = self.rig.pool.snapshot().stalls;
        let stall = stalls.into_iter().find(|stall| stall.cause.name() == cause).unwrap();
        assert!(stall.seconds >= THRESHOLD.as_secs_f64());
        stall
    }

    fn place(&self, stream: usize) -> String {
        let device = if self.rig.device.is_gpu() { "GPU 0" } else { "CPU" };
        format!("{device}, stream {}:", self.rig.streams[stream].index())
    }

    /// Holds stream 0 on `x`, and returns where that was launched.
    async fn hold(&self) -> Result<String> {
        let mut permit = self.rig.streams[0].reserve_one().await?;
        let args = (&mut self.x.clone(), self.latch.address());
        let (launched, line) = (permit.launch(&self.latch.kernel, args), line!());
        launched.map(|()| format!("`hold` from {}:{line}", file!()))
    }

    async fn mix(&self, stream: usize) -> Result<Ticket<()>> {
        self.rig.start(stream, &self.x, &mut self.y.clone(), 1).await
    }
}

impl Drop for Case {
    fn drop(&mut self) {
        self.latch.release();
        self.second.release();
    }
}

async fn run(backend: Backend, name: &str, test: impl AsyncFnOnce(&Case) -> Result<()>) {
    static SUBSCRIBER: Once = Once::new();
    SUBSCRIBER.call_once(|| tracing_subscriber::fmt().with_ansi(false).with_writer(|| Log).init());
    // Loading a kernel can wait for another test's endless one.
    static GPU: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    let _turn = if backend == Backend::Cuda { Some(GPU.lock().await) } else { None };
    within_deadline(async {
        let config = Rig::config(backend).gpus([0]).device_bytes(1 << 20);
        let rig = Rig::with(config.stall_threshold(THRESHOLD)).await?;
        let (x, y) = (rig.device.zeroed(4).await?, rig.device.zeroed(4).await?);
        let (id, latch) = (format!("{name}-{backend:?}"), Latch::new(&rig.device).await?);
        let case = Case { id, second: Latch::new(&rig.device).await?, rig, latch, x, y };
        test(&case).instrument(info_span!("case", id = %case.id)).await
    })
    .await;
}

macro_rules! on_cpu_and_gpu {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use tigerlily_runtime::Backend;

            #[tokio::test]
            async fn cpu() {
                super::run(Backend::Cpu, stringify!($test), super::$test).await;
            }

            #[tokio::test]
            #[ignore = "needs a GPU"]
            async fn gpu_cuda() {
                super::run(Backend::Cuda, stringify!($test), super::$test).await;
            }
        }
    )*};
}

on_cpu_and_gpu!(
    a_long_kernel,
    a_wait_for_another_stream,
    a_chain_gives_its_range,
    an_open_permit_is_not_blamed_on_its_kernel,
    a_hang_after_a_wait_gets_its_own_warning,
    a_hang_after_short_work_is_no_backlog,
    a_task_that_is_not_polled,
    a_graph_gives_its_range,
    a_full_queue,
    exhausted_staging,
    exhausted_memory,
    every_worker_is_blocked,
    a_snapshot_serialises,
);

async fn a_long_kernel(case: &Case) -> Result<()> {
    let site = case.hold().await?;
    let (_, last) = (case.mix(0).await?, case.mix(0).await?);
    let stall = case.expect("long_operation", &[&case.place(0), &site, "behind: 2 × `mix`"]).await;
    assert_eq!((stall.unfinished.len(), stall.behind.len()), (1, 2));

    case.latch.release();
    last.await?;
    assert!(case.rig.pool.snapshot().stalls.is_empty());
    assert_eq!(case.warnings("").len(), 1);
    Ok(())
}

async fn a_wait_for_another_stream(case: &Case) -> Result<()> {
    case.hold().await?;
    drop(case.mix(1).await?);
    let stream = case.rig.streams[0].index();
    let waiting = format!("waiting for stream {stream}");
    let stall =
        case.expect("other_stream", &[&case.place(1), "`mix`", &waiting, "behind `hold`"]).await;
    assert_eq!(stall.cause, Cause::OtherStream { stream, head: Some("hold".into()) });
    case.expect("long_operation", &[&case.place(0)]).await;
    Ok(())
}

async fn a_chain_gives_its_range(case: &Case) -> Result<()> {
    let (Case { rig, latch, x, y, .. }, mut permit) =
        (case, case.rig.streams[0].reserve(operations(3)).await?);
    rig.mix(&mut permit, x, &mut y.clone(), 1)?;
    permit.launch(&latch.kernel, (&mut x.clone(), latch.address()))?;
    rig.mix(&mut permit, x, &mut y.clone(), 1)?;
    drop(case.mix(0).await?);
    let stall = case.expect("long_chain", &["may be at any of"]).await;
    let names: Vec<_> = stall.unfinished.iter().map(|operation| &*operation.work.name).collect();
    assert_eq!((&names[..], stall.behind.len()), (&["mix", "hold", "mix"][..], 1));
    assert_eq!(case.warnings("").len(), 1);
    Ok(())
}

async fn an_open_permit_is_not_blamed_on_its_kernel(case: &Case) -> Result<()> {
    let mut permit = case.rig.streams[0].reserve(operations(2)).await?;
    case.rig.mix(&mut permit, &case.x, &mut case.y.clone(), 1)?;
    case.expect("open_chain", &["a permit has been left open", "`mix`"]).await;

    // Once it is closed, the time for which it was open is not the kernel's either.
    let open_for = case.rig.pool.snapshot().stalls[0].seconds;
    permit.launch(&case.latch.kernel, (&mut case.x.clone(), case.latch.address()))?;
    let snapshot = case.rig.pool.snapshot();
    assert!(snapshot.devices[0].streams[case.rig.streams[0].index()].head_seconds < open_for);
    Ok(())
}

async fn a_hang_after_a_wait_gets_its_own_warning(case: &Case) -> Result<()> {
    let second = &case.second;
    case.hold().await?;
    let args = (&mut case.x.clone(), second.address());
    case.rig.streams[1].reserve_one().await?.launch(&second.kernel, args)?;
    case.expect("other_stream", &[]).await;
    let released = Instant::now();
    case.latch.release();
    until(|| case.warnings("long_operation").iter().any(|line| line.contains(&case.place(1))))
        .await;
    // The wait does not count, to within the time between two looks.
    let stall = case.rig.pool.snapshot().stalls.remove(0);
    assert!(stall.seconds < (released.elapsed() + 2 * THRESHOLD).as_secs_f64(), "{stall}");
    Ok(())
}

async fn a_hang_after_short_work_is_no_backlog(case: &Case) -> Result<()> {
    let args = (&mut case.y.clone(), case.second.address());
    let start = Instant::now();
    case.rig.streams[0].reserve_one().await?.launch(&case.second.kernel, args)?;
    case.hold().await?;
    sleep(THRESHOLD / 2).await;
    case.second.release();
    until(|| case.rig.streams[0].load() == 1).await;
    if start.elapsed() < THRESHOLD {
        case.expect("long_operation", &[]).await;
        assert_eq!(case.warnings("").len(), 1);
    }
    Ok(())
}

async fn a_task_that_is_not_polled(case: &Case) -> Result<()> {
    let stream = &case.rig.streams[0];
    let all = stream.reserve(staged(0, Rig::STAGING)).await?;
    let mut download = Box::pin(stream.download(&case.x));
    assert!(futures::poll!(&mut download).is_pending());
    drop(all);
    case.expect("unpolled", &["has not been polled"]).await;
    assert_eq!(case.warnings("").len(), 1);
    download.await.map(drop)
}

async fn a_graph_gives_its_range(case: &Case) -> Result<()> {
    let Case { rig, latch, x, y, .. } = case;
    let steps = |graph: &mut Recorder| {
        graph.launch(&rig.mix, (x, &mut y.clone(), 4, 0, 0))?;
        graph.launch(&latch.kernel, (&mut y.clone(), latch.address()))?;
        graph.zero(&mut y.clone())
    };
    let mut graph = rig.device.record("step", steps).await?;
    let watch = async {
        let phrases =
            ["graph `step`", "any of its 3 steps, starting with `mix`", "ending with zero fill"];
        let stall = case.expect("long_graph", &phrases).await;
        assert_eq!(&*stall.unfinished[0].work.steps[1].name, "hold");
        latch.release();
    };
    tokio::join!(rig.streams[0].replay(&mut graph), watch).0.map(drop)
}

async fn a_full_queue(case: &Case) -> Result<()> {
    let (stream, site) = (&case.rig.streams[0], case.hold().await?);
    let _rest = stream.reserve(operations(Rig::DEPTH - 1)).await?;
    for _ in 0..20 {
        let launch = stream.launch(&case.rig.mix, (&case.x, &mut case.y.clone(), 4, 0, 0));
        tokio::spawn(launch.in_current_span());
    }
    let stall = case.expect("full_queue", &[&case.place(0), "to submit `mix`", &site]).await;
    assert_eq!(stall.cause, Cause::FullQueue { slots: Rig::DEPTH, reserved: Rig::DEPTH - 1 });
    assert_eq!(stall.waiting.unwrap().tasks, 20);
    Ok(())
}

async fn exhausted_staging(case: &Case) -> Result<()> {
    let stream = &case.rig.streams[0];
    // A second episode is news again.
    for episode in 1..=2 {
        let all = stream.reserve(staged(0, Rig::STAGING)).await?;
        let watch = async {
            if episode == 1 {
                let stall = case.expect("staging", &["for 16 bytes of staging"]).await;
                let budget = Rig::STAGING as u64;
                assert_eq!(
                    stall.cause,
                    Cause::Staging { bytes_in_use: budget, budget: Some(budget) }
                );
            }
            until(|| case.warnings("staging").len() == episode).await;
            drop(all);
        };
        tokio::join!(stream.download(&case.x), watch).0?;
    }
    Ok(())
}

async fn exhausted_memory(case: &Case) -> Result<()> {
    let most = case.rig.device.scratch::<u8>(3 << 18).await?;
    let watch = async {
        case.expect("memory", &["for 786432 bytes of memory", "budget of 1048576"]).await;
        drop(most);
    };
    tokio::join!(case.rig.device.scratch::<u8>(3 << 18), watch).0.map(drop)
}

/// The test's runtime has one thread.
async fn every_worker_is_blocked(case: &Case) -> Result<()> {
    let site = case.hold().await?;
    let found = (0..60_000).find_map(|_| {
        std::thread::sleep(Duration::from_millis(1));
        case.warnings("long_operation").pop()
    });
    assert!(found.unwrap().contains(&site));
    Ok(())
}

async fn a_snapshot_serialises(case: &Case) -> Result<()> {
    for _ in 0..20 {
        case.mix(0).await?.await?;
    }
    case.hold().await?;
    case.expect("long_operation", &[]).await;
    let (snapshot, index) = (case.rig.pool.snapshot(), case.rig.streams[0].index());
    let stream = &snapshot.devices[0].streams[index];
    let numbers = stream.recent.iter().chain(&stream.queue).map(|operation| operation.number);
    assert!(numbers.eq(stream.queue[0].number - 16..=stream.queue[0].number));
    assert!(stream.recent.iter().all(|operation| operation.work.kind == Kind::Kernel));

    let json = serde_json::to_value(&snapshot).unwrap();
    assert_eq!(json["stalls"][0]["cause"]["kind"], "long_operation");
    let stream = &json["devices"][0]["streams"][index];
    assert_eq!([&stream["queue"][0]["name"], &stream["queue"][0]["span"]], ["hold", "case"]);
    assert!(stream["recent"][15]["location"].as_str().unwrap().contains("common/mod.rs:"));
    Ok(())
}

#[tokio::test]
async fn a_backlog_is_one_warning_and_blames_no_kernel() {
    run(SIM, "backlog", async |case| {
        case.rig.device.simulator()?.slow_down(1, THRESHOLD / 4);
        for _ in 0..4 * Rig::DEPTH {
            drop(case.mix(0).await?);
        }
        case.mix(0).await?.await?;
        // A busy machine may add a real stall, which the backlog then waits out.
        let stalls = case.warnings("long_operation").len();
        assert!(case.warnings("backlog").len().abs_diff(1) <= stalls, "{:?}", case.warnings(""));
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_starved_cpu_is_not_blamed_on_the_kernel() {
    run(Backend::Cpu, "starved", async |case| {
        for stream in &case.rig.streams[..case.rig.device.threads()] {
            let args = (&mut case.x.slice(..0)?, case.latch.address());
            stream.reserve_one().await?.launch(&case.latch.kernel, args)?;
        }
        until(|| case.warnings("long_operation").len() == case.rig.device.threads()).await;
        drop(case.mix(3).await?);
        case.expect("no_thread", &[&case.place(3), "`mix`", "one of the pool's threads"]).await;
        Ok(())
    })
    .await;
}

/// The spans end on one of the pool's threads, whose subscriber is the global one.
#[tokio::test]
async fn spans_of_a_scoped_subscriber_end_there() {
    run(SIM, "scoped", async |case| {
        let scoped = tracing::Dispatch::new(tracing_subscriber::registry().with(LevelFilter::INFO));
        let (gate, mut permit) =
            (case.rig.streams[0].gate()?, case.rig.streams[0].reserve_one().await?);
        let outer = tracing::dispatcher::with_default(&scoped, || {
            let (outer, _inner) = (info_span!("outer").entered(), info_span!("inner").entered());
            case.rig.mix(&mut permit, &case.x, &mut case.y.clone(), 1).map(|()| outer.id().unwrap())
        })?;
        let registry = scoped.downcast_ref::<tracing_subscriber::Registry>().unwrap();
        assert!(registry.span(&outer).is_some());
        drop(gate);
        permit.finish()?.await?;
        until(|| registry.span(&outer).is_none()).await;
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_threshold_is_checked_and_reads_from_text() {
    let config: Config = toml::from_str("stall_threshold = '1ms'").unwrap();
    assert_eq!(config, Pool::builder().stall_threshold(Duration::from_millis(1)));
    assert!(config.open().await.unwrap_err().to_string().contains("stall_threshold"));
    let never = Pool::builder().backend(SIM).stall_threshold(Duration::MAX).open().await.unwrap();
    assert!(never.snapshot().stalls.is_empty());
}
