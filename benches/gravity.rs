//! Whole gravity solves through the public API. `cargo bench --bench gravity -- WORD...` runs the
//! cases whose names hold every word; cases for a GPU are skipped where there is none.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use tigerlily_fmm::{ArraySolver, Gravity, Settings, Solver};
use tigerlily_kernels::{CELLS, Field};
use tigerlily_runtime::observe::TraceFile;
use tigerlily_runtime::{Backend, Config, Pool, Spill};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy)]
enum Case {
    /// The sphere on a tree of this depth, resident on the device.
    Sphere(u8),
    /// The solve for the rate of change on the same tree.
    Rate(u8),
    /// The sphere on a uniform tree of this depth, resident.
    Uniform(u8),
    /// An array on the host, into the vectors of the last result.
    Reused([usize; 3]),
    /// An array on the host, into newly allocated vectors.
    Fresh([usize; 3]),
}

use Case::{Fresh, Rate, Reused, Sphere, Uniform};

const GPU_CASES: &[Case] = &[
    Uniform(5),
    Sphere(6),
    Sphere(4),
    Sphere(2),
    Sphere(1),
    Sphere(7),
    Rate(6),
    Reused([256; 3]),
    Fresh([256; 3]),
    Reused([257; 3]),
    Reused([100, 700, 45]),
    Reused([1024, 8, 8]),
];
/// For one GPU listed twice, which shows what the halo exchange costs.
const TWICE_CASES: &[Case] = &[Uniform(5), Sphere(6), Reused([256; 3])];
const CPU_CASES: &[Case] =
    &[Sphere(4), Sphere(2), Uniform(4), Rate(4), Reused([256; 3]), Reused([1024, 8, 8])];

const TRACE_CASES: &[Case] =
    &[Sphere(2), Sphere(4), Sphere(6), Reused([64; 3]), Reused([100, 700, 45]), Reused([256; 3])];

/// The median time of a warm solve.
async fn median(mut solve: impl AsyncFnMut() -> Result<()>) -> Result<Duration> {
    solve().await?;
    let (begun, mut times) = (Instant::now(), Vec::new());
    while times.len() < 5 || begun.elapsed() < Duration::from_millis(400) {
        let start = Instant::now();
        solve().await?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2])
}

fn device_bytes(pool: &Pool) -> u64 {
    pool.all_devices().iter().map(|device| device.stats().device_bytes_in_use).sum()
}

struct Measured {
    cells: usize,
    time: Duration,
    device_bytes: u64,
}

impl Case {
    fn name(self) -> String {
        match self {
            Sphere(level) => format!("resident sphere level-{level}"),
            Rate(level) => format!("resident rate level-{level}"),
            Uniform(level) => format!("resident uniform {}^3", 8 << level),
            Reused([x, y, z]) => format!("host reused {x}x{y}x{z}"),
            Fresh([x, y, z]) => format!("host fresh {x}x{y}x{z}"),
        }
    }

    async fn measure(self, pool: &Pool, settings: Settings) -> Result<Measured> {
        match self {
            Sphere(level) | Rate(level) | Uniform(level) => {
                self.resident(pool, settings, level).await
            }
            Reused(shape) | Fresh(shape) => self.on_host(pool, settings, shape).await,
        }
    }

    async fn resident(self, pool: &Pool, settings: Settings, level: u8) -> Result<Measured> {
        let (tree, density) = tigerlily::initial_state([
            "--problem=solid_sphere".to_owned(),
            "--hydro=off".to_owned(),
            format!("--max_level={level}"),
            format!("--unigrid={}", matches!(self, Uniform(_))),
        ])?;
        let cells = density.len();
        let mut solver = Solver::new(pool, Arc::new(tree), settings).await?;
        let (mut sources, mut gravity, mut rate) = (Vec::new(), Vec::new(), Vec::new());
        for (device, leaves) in solver.homes() {
            sources.push(
                Field::upload(device, 1, &density[leaves.start * CELLS..leaves.end * CELLS])
                    .await?,
            );
            gravity.push(Field::zeroed(device, leaves.len(), 4).await?);
            if let Rate(_) = self {
                rate.push(Field::zeroed(device, leaves.len(), 1).await?);
            }
        }
        let time = if let Rate(_) = self {
            solver.solve(&sources, &mut gravity).await?;
            median(async || Ok(solver.solve_rate(&sources, &mut rate).await?)).await?
        } else {
            median(async || Ok(solver.solve(&sources, &mut gravity).await?)).await?
        };
        Ok(Measured { cells, time, device_bytes: device_bytes(pool) })
    }

    async fn on_host(self, pool: &Pool, settings: Settings, shape: [usize; 3]) -> Result<Measured> {
        let cells = shape.iter().product();
        let density = Arc::new((0..cells).map(|i| (i as f64).sin() + 1.5).collect::<Vec<_>>());
        let mut solver = ArraySolver::new(pool, shape, 0.01, settings).await?;
        let mut last = Gravity::default();
        let time = median(async || {
            // Fresh vectors pay for freeing the last ones too, as they would in a loop.
            let recycled = Some(std::mem::take(&mut last)).filter(|_| matches!(self, Reused(_)));
            last = solver.solve_into(density.clone(), recycled.unwrap_or_default()).await?;
            Ok(())
        });
        let time = time.await?;
        Ok(Measured { cells, time, device_bytes: device_bytes(pool) })
    }
}

/// Whether `spill=faster` keeps up with the better of the GPU alone and the CPU alone. They take
/// turns, so that drift in the machine's speed affects all alike.
async fn compare_spill(side: usize, pools: [Config; 3]) -> Result<()> {
    let mut contenders = Vec::new();
    for config in pools {
        contenders.push((config.open().await?, Duration::MAX));
    }
    let settings = Settings::default();
    for _ in 0..2 {
        for (pool, best) in &mut contenders {
            *best = Reused([side; 3]).measure(pool, settings).await?.time.min(*best);
        }
    }
    let [gpu, cpu, faster] = [0, 1, 2].map(|index| contenders[index].1.as_secs_f64() * 1e3);
    let ratio = faster / gpu.min(cpu);
    println!(
        "spill {side:3}^3: GPU {gpu:8.3} ms, CPU {cpu:8.3} ms, faster {faster:8.3} ms: {ratio:.2} of the better"
    );
    Ok(())
}

/// What writing a timeline to a file costs. Solves with it and without take turns.
async fn compare_trace(pool: &Pool, cases: Vec<&Case>) -> Result<()> {
    static IS_ON: AtomicBool = AtomicBool::new(false);
    let trace = TraceFile::new(tempfile::tempfile()?)?;
    tracing_subscriber::registry()
        .with(trace.layer().with_filter(filter_fn(|_| IS_ON.load(Relaxed))))
        .init();
    for case in cases {
        let mut best = [Duration::MAX; 2];
        for turn in 0..4 {
            IS_ON.store(turn % 2 == 1, Relaxed);
            tracing::callsite::rebuild_interest_cache();
            best[turn % 2] =
                case.measure(pool, Settings::default()).await?.time.min(best[turn % 2]);
        }
        let [plain, traced] = best.map(|time| time.as_secs_f64() * 1e3);
        let cost = 100.0 * (traced / plain - 1.0);
        println!("trace {:26} {plain:8.3} ms, traced {traced:8.3} ms: {cost:+.1}%", case.name());
    }
    println!("trace: {} slices dropped", trace.finish()?);
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with("--")).collect();
    let is_wanted = |name: &str| words.iter().all(|word| name.contains(word));
    let faster = Pool::builder().backend(Backend::Cuda).gpus([0]);
    let (gpu, cpu) = (faster.clone().spill(Spill::Never), Pool::builder().backend(Backend::Cpu));
    let pools = [
        ("gpu", gpu.clone(), GPU_CASES),
        ("twice", gpu.clone().gpus([0, 0]), TWICE_CASES),
        ("cpu", cpu.clone(), CPU_CASES),
    ];
    for (label, config, cases) in pools {
        let pool = match config.open().await {
            Ok(pool) => pool,
            Err(error) => {
                println!("{label}: skipped: {error}");
                continue;
            }
        };
        println!("{label}: {pool}");
        for (case, theta) in cases.iter().flat_map(|case| [(case, 0.5), (case, 0.34)]) {
            let name = format!("{label} {} theta-{theta}", case.name());
            if is_wanted(&name) {
                let settings = Settings { theta, ..Settings::default() };
                let Measured { cells, time, device_bytes } = case.measure(&pool, settings).await?;
                println!(
                    "{name:46}{cells:>11} cells {:>9.3} ms {:>7.1} M cells/s {:>4} B/cell",
                    time.as_secs_f64() * 1e3,
                    cells as f64 / time.as_secs_f64() / 1e6,
                    device_bytes / cells as u64,
                );
            }
        }
    }
    if let Ok(pool) = gpu.clone().open().await {
        for side in [8, 16, 32, 48, 64, 160]
            .into_iter()
            .filter(|side| is_wanted(&format!("spill {side}^3")))
        {
            compare_spill(side, [gpu.clone(), cpu.clone(), faster.clone()]).await?;
        }
        let traced: Vec<_> = TRACE_CASES
            .iter()
            .filter(|case| is_wanted(&format!("trace {}", case.name())))
            .collect();
        if !traced.is_empty() {
            compare_trace(&pool, traced).await?;
        }
    }
    Ok(())
}
