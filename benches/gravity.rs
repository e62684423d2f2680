//! Whole gravity solves through the public API. `cargo bench --bench gravity -- WORD...` runs the
//! cases whose names hold every word; cases for a GPU are skipped where there is none.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tigerlily_fmm::{ArraySolver, Gravity, Settings, Solver};
use tigerlily_kernels::Field;
use tigerlily_runtime::{Backend, Device};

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
    Sphere(7),
    Rate(6),
    Reused([256; 3]),
    Fresh([256; 3]),
    Reused([257; 3]),
    Reused([100, 700, 45]),
    Reused([1024, 8, 8]),
];
const CPU_CASES: &[Case] =
    &[Sphere(4), Sphere(2), Uniform(4), Rate(4), Reused([256; 3]), Reused([1024, 8, 8])];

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

    async fn measure(self, device: &Device, settings: Settings) -> Result<Measured> {
        match self {
            Sphere(level) | Rate(level) | Uniform(level) => {
                self.resident(device, settings, level).await
            }
            Reused(shape) | Fresh(shape) => self.on_host(device, settings, shape).await,
        }
    }

    async fn resident(self, device: &Device, settings: Settings, level: u8) -> Result<Measured> {
        let (tree, density) = tigerlily::initial_state([
            "--problem=solid_sphere".to_owned(),
            "--hydro=off".to_owned(),
            format!("--max_level={level}"),
            format!("--unigrid={}", matches!(self, Uniform(_))),
        ])?;
        let (cells, leaves) = (density.len(), tree.leaves().len());
        let mut solver = Solver::new(device, Arc::new(tree), settings).await?;
        let density = Field::upload(device, 1, &density).await?;
        let mut gravity = Field::zeroed(device, leaves, 4).await?;
        let time = if let Rate(_) = self {
            solver.solve(&density, &mut gravity).await?;
            let mut rate = Field::zeroed(device, leaves, 1).await?;
            median(async || Ok(solver.solve_rate(&density, &mut rate).await?)).await?
        } else {
            median(async || Ok(solver.solve(&density, &mut gravity).await?)).await?
        };
        Ok(Measured { cells, time, device_bytes: device.stats().device_bytes_in_use })
    }

    async fn on_host(
        self,
        device: &Device,
        settings: Settings,
        shape: [usize; 3],
    ) -> Result<Measured> {
        let cells = shape.iter().product();
        let density = Arc::new((0..cells).map(|i| (i as f64).sin() + 1.5).collect::<Vec<_>>());
        let mut solver = ArraySolver::new(device, shape, 0.01, settings).await?;
        let mut last = Gravity::default();
        let time = median(async || {
            // Fresh vectors pay for freeing the last ones too, as they would in a loop.
            let recycled = Some(std::mem::take(&mut last)).filter(|_| matches!(self, Reused(_)));
            last = solver.solve_into(density.clone(), recycled.unwrap_or_default()).await?;
            Ok(())
        });
        let time = time.await?;
        Ok(Measured { cells, time, device_bytes: device.stats().device_bytes_in_use })
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with("--")).collect();
    for (label, backend, cases) in
        [("gpu", Backend::Cuda, GPU_CASES), ("cpu", Backend::Cpu, CPU_CASES)]
    {
        let device = match Device::builder().backend(backend).open().await {
            Ok(device) => device,
            Err(error) => {
                println!("{label}: skipped: {error}");
                continue;
            }
        };
        println!("{label}: {device}");
        for (case, theta) in cases.iter().flat_map(|case| [(case, 0.5), (case, 0.34)]) {
            let name = format!("{label} {} theta-{theta}", case.name());
            if words.iter().all(|word| name.contains(word)) {
                let settings = Settings { theta, ..Settings::default() };
                let Measured { cells, time, device_bytes } =
                    case.measure(&device, settings).await?;
                println!(
                    "{name:46}{cells:>11} cells {:>9.3} ms {:>7.1} M cells/s {:>4} B/cell",
                    time.as_secs_f64() * 1e3,
                    cells as f64 / time.as_secs_f64() / 1e6,
                    device_bytes / cells as u64,
                );
            }
        }
    }
    Ok(())
}
