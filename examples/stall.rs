//! Makes each kind of stall on purpose, on a GPU if there is one, and ends by itself. Only a call
//! that blocks inside the driver cannot be had to order.
//!
//!     cargo run --release --example stall [SECONDS]
//!
//! With the `console` feature it also serves tokio-console. `docs/stalls.md` walks through both.

use std::pin::Pin;
use std::time::Duration;

use anyhow::{Context, ensure};
use tigerlily_runtime::observe::spawn_named;
use tigerlily_runtime::{
    Backend, Buffer, Kernel, KernelDef, Needs, Out, Pool, Result, Shape, Source, Stream, Value,
};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing::{Instrument, info_span};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

const THRESHOLD: Duration = Duration::from_secs(1);
const DEPTH: usize = 8;
const BUDGET: usize = 1 << 20;

const DAWDLE: &str = r#"
__device__ unsigned long long now() {
    unsigned long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}
__global__ void NAME(unsigned* x, unsigned long long nanoseconds) {
    for (auto start = now(); now() - start < nanoseconds;) {}
}"#;

type Dawdle = Kernel<(Out<u32>, Value<u64>)>;

/// A kernel that takes as many nanoseconds as it is told to.
async fn dawdle(pool: &Pool, name: &str) -> Result<Dawdle> {
    let def = KernelDef::<(Out<u32>, Value<u64>)>::new(name)
        .host(|(_, nanoseconds)| std::thread::sleep(Duration::from_nanos(nanoseconds)));
    let source = Source::cuda(DAWDLE.replace("NAME", name));
    // SAFETY: it touches no memory.
    pool.load(unsafe { def.cuda(source, |_| Shape::linear(1, 1)) }).await
}

/// What every scene gets: a stream and a buffer of its own, and how long to stall.
struct Stage {
    stream: Stream,
    x: Buffer<u32>,
    slow: Dawdle,
    quick: Dawdle,
    length: Duration,
}

impl Stage {
    fn nanoseconds(&self) -> u64 {
        self.length.as_nanos() as u64
    }

    /// A long kernel, with another queued behind it.
    async fn long_kernel(mut self) -> Result<()> {
        let (stream, nanoseconds) = (&self.stream, self.nanoseconds());
        let slow = stream.launch(&self.slow, (&mut self.x, nanoseconds));
        tokio::try_join!(biased; slow, stream.launch(&self.quick, (&mut self.x, 0))).map(drop)
    }

    /// A quick kernel, on a buffer that the long one is writing on another stream.
    async fn other_stream(self, mut busy: Buffer<u32>) -> Result<()> {
        sleep(THRESHOLD / 10).await;
        self.stream.launch(&self.quick, (&mut busy, 0)).await
    }

    /// A long kernel in a chain, which has one event, at its end.
    async fn long_chain(mut self) -> Result<()> {
        let mut permit = self.stream.reserve(Needs { operations: 3, staging_bytes: 0 }).await?;
        let nanoseconds = self.nanoseconds();
        permit.launch(&self.quick, (&mut self.x, 0))?;
        permit.launch(&self.slow, (&mut self.x, nanoseconds))?;
        permit.launch(&self.quick, (&mut self.x, 0))?;
        permit.finish()?.await
    }

    /// A permit for the whole queue is kept across an await, and a launch waits for a slot.
    async fn full_queue(mut self) -> Result<()> {
        let mut permit = self.stream.reserve(Needs { operations: DEPTH, staging_bytes: 0 }).await?;
        permit.launch(&self.quick, (&mut self.x, 0))?;
        let launch = self.stream.launch(&self.quick, (&mut self.x, 0));
        self.hoard(permit, launch).await
    }

    /// Kernels that are each short enough, in a queue that is not.
    async fn backlog(mut self) -> Result<()> {
        let (each, mut tickets) = (THRESHOLD.as_nanos() as u64 / 4, Vec::new());
        for _ in 0..DEPTH {
            let mut permit = self.stream.reserve_one().await?;
            permit.launch(&self.slow, (&mut self.x, each))?;
            tickets.push(permit.finish()?);
        }
        tickets.remove(DEPTH - 1).await
    }

    /// All the staging is kept, and a download waits for some.
    async fn no_staging(self) -> Result<()> {
        let all = self.stream.reserve(Needs { operations: 0, staging_bytes: BUDGET }).await?;
        self.hoard(all, self.stream.download(&self.x)).await
    }

    /// Most of the memory is kept as scratch, and as much again is wanted.
    async fn no_memory(self, most: Buffer<u8>) -> Result<()> {
        let more = self.stream.device().scratch::<u8>(most.len());
        self.hoard(most, more).await
    }

    async fn hoard<T>(
        &self,
        held: impl Send,
        victim: impl Future<Output = Result<T>>,
    ) -> Result<()> {
        let hoarder = async {
            sleep(self.length).await;
            drop(held);
        };
        tokio::join!(hoarder, victim).1.map(drop)
    }
}

/// A pool's only thread is kept busy, and a kernel waits for it.
async fn no_thread(cpu: Pool, length: Duration) -> Result<()> {
    let (quick, mut x) = (dawdle(&cpu, "quick").await?, cpu.cpu().zeroed(1).await?);
    let hog = cpu.cpu().compute(move || std::thread::sleep(length));
    tokio::try_join!(biased; hog, cpu.launch(&quick, (&mut x, 0))).map(drop)
}

/// A task is given the slot that it waits for, but is busy with something else.
async fn unpolled(cpu: Pool, length: Duration) -> Result<()> {
    let stream = cpu.stream();
    let all = stream.reserve(Needs { operations: DEPTH, staging_bytes: 0 }).await?;
    let mut one = Box::pin(stream.reserve_one());
    tokio::select! { biased; _ = &mut one => {}, () = async {} => drop(all) }
    sleep(length).await;
    one.await.map(drop)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let seconds = std::env::args().nth(1).map_or(Ok(3), |text| text.parse());
    let seconds: u64 = seconds.context("the argument is a whole number of seconds")?;
    ensure!((2..=3600).contains(&seconds), "a stall lasts from 2 to 3,600 seconds here");

    let log = tracing_subscriber::fmt::layer().without_time().with_ansi(false).with_target(false);
    let subscriber = tracing_subscriber::registry().with(log.with_filter(LevelFilter::INFO));
    #[cfg(feature = "console")]
    let subscriber = subscriber.with(tigerlily_runtime::observe::console_layer(6669)?.0);
    subscriber.init();

    let config = Pool::builder().gpus([0]).streams_per_gpu(5).urgent_streams(0).threads(4);
    let config = config.queue_depth(DEPTH).staging_bytes(BUDGET).device_bytes(BUDGET as u64);
    let config = config.stall_threshold(THRESHOLD);
    let (pool, small) =
        (config.clone().open().await?, config.backend(Backend::Cpu).threads(1).streams_per_gpu(1));
    let (slow, quick) = (dawdle(&pool, "slow").await?, dawdle(&pool, "quick").await?);
    let device = &pool.devices()[0];
    let (x, most) = (device.zeroed::<u32>(7).await?, device.scratch(BUDGET / 4 * 3).await?);
    println!("Stalling {pool} for {seconds} s");

    let mut streams: Vec<_> = (0..device.streams()).map(|_| device.stream()).collect();
    streams.sort_by_key(Stream::index);
    let length = Duration::from_secs(seconds);
    let stage = |index: usize| -> Result<_> {
        let (stream, x) = (streams[index % streams.len()].clone(), x.slice(index..=index)?);
        Ok(Stage { stream, x, slow: slow.clone(), quick: quick.clone(), length })
    };
    let scenes: [(_, Pin<Box<dyn Future<Output = _> + Send>>); 9] = [
        ("long kernel", Box::pin(stage(0)?.long_kernel())),
        ("other stream", Box::pin(stage(1)?.other_stream(stage(0)?.x))),
        ("long chain", Box::pin(stage(2)?.long_chain())),
        ("full queue", Box::pin(stage(3)?.full_queue())),
        ("backlog", Box::pin(stage(4)?.backlog())),
        ("no staging", Box::pin(stage(5)?.no_staging())),
        ("no memory", Box::pin(stage(6)?.no_memory(most))),
        ("no thread", Box::pin(no_thread(small.clone().open().await?, length))),
        ("unpolled", Box::pin(unpolled(small.open().await?, length))),
    ];
    let mut tasks = JoinSet::new();
    for (name, scene) in scenes {
        spawn_named(&mut tasks, name, scene.instrument(info_span!("scene", name)))?;
    }
    tasks.join_all().await.into_iter().collect::<Result<()>>()?;
    println!("\n{}", pool.counters());
    Ok(())
}
