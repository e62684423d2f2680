//! What awaiting costs: latency, throughput, and the delay and CPU use around longer kernels.
//!
//! It runs on the GPU if there is one. On the CPU, kernels sleep, so their delay includes the
//! operating system's.

use std::time::{Duration, Instant};

use tigerlily_runtime::{Device, Kernel, KernelDef, Result, Shape, Source, Value};
use tokio::task::JoinSet;

const PAUSE: &str = r#"
__device__ unsigned long long now() {
    unsigned long long time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}
extern "C" __global__ void pause(unsigned long long nanoseconds) {
    if (nanoseconds) for (auto start = now(); now() - start < nanoseconds;) {}
}"#;

type Pause = Kernel<Value<u64>>;

/// The CPU time of all this process's threads, in seconds.
fn cpu_seconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the output is a local.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + 1e-9 * time.tv_nsec as f64
}

async fn one_task(device: Device, pause: Pause, micros: u64, runs: usize) -> Result<()> {
    let stream = device.stream();
    let (start, cpu) = (Instant::now(), cpu_seconds());
    let mut delays = Vec::new();
    for run in 0..runs as u64 {
        // Uneven lengths keep the kernel's end from locking on to the polling.
        let nanoseconds = micros * (1000 + run * 37 % 100);
        let launched = Instant::now();
        stream.launch(&pause, nanoseconds).await?;
        delays.push(1e6 * launched.elapsed().as_secs_f64() - 1e-3 * nanoseconds as f64);
    }
    let load = 100.0 * (cpu_seconds() - cpu) / start.elapsed().as_secs_f64();
    delays.sort_by(f64::total_cmp);
    let (median, high) = (delays[runs / 2], delays[runs * 9 / 10]);
    println!(
        "{micros:>7} µs kernel: {median:6.1} µs more (median), {high:6.1} (90%), {load:5.1}% of a core"
    );
    Ok(())
}

async fn many_tasks(device: &Device, pause: &Pause, workers: usize) -> Result<()> {
    const TASKS: usize = 1024;
    const LAUNCHES: usize = 100;
    let (start, cpu) = (Instant::now(), cpu_seconds());
    let mut tasks = JoinSet::new();
    for _ in 0..TASKS {
        let (device, pause) = (device.clone(), pause.clone());
        tasks.spawn(async move {
            for _ in 0..LAUNCHES {
                device.stream().launch(&pause, 0).await?;
            }
            Ok(())
        });
    }
    tasks.join_all().await.into_iter().collect::<Result<()>>()?;
    let launches = (TASKS * LAUNCHES) as f64;
    let (rate, each) =
        (1e-3 * launches / start.elapsed().as_secs_f64(), 1e6 * (cpu_seconds() - cpu) / launches);
    println!(
        "{TASKS} tasks, {workers:>2} workers: {rate:.0}k launches/s, {each:.1} µs of CPU each"
    );
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let runtime =
        |workers| tokio::runtime::Builder::new_multi_thread().worker_threads(workers).build();
    let pause = KernelDef::<Value<u64>>::new("pause")
        .host(|time| std::thread::sleep(Duration::from_nanos(time)));
    // SAFETY: it touches no memory.
    let pause = unsafe { pause.cuda(Source::Cuda(PAUSE.into()), |_| Shape::linear(1, 1)) };

    let tokio = runtime(4)?;
    let device = tokio.block_on(Device::builder().open())?;
    let pause = tokio.block_on(device.load(pause))?;
    println!("{device}");
    for (micros, runs) in [(0, 20_000), (400, 500), (5_000, 100), (100_000, 15)] {
        tokio.block_on(tokio.spawn(one_task(device.clone(), pause.clone(), micros, runs)))??;
    }
    for workers in [1, 4, 14] {
        runtime(workers)?.block_on(many_tasks(&device, &pause, workers))?;
    }
    Ok(())
}
