//! A tokio task for each of 4,096 subgrids. Each awaits the FMM's near-field kernel for its subgrid,
//! and meanwhile the workers compute for the others.
//!
//!     cargo run --release --example subgrid_tasks [faster|busy|never]

use std::array::from_fn;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tigerlily_fmm::{NearField, Settings};
use tigerlily_kernels::{CELLS, SIDE, cell_coordinates, neighbour_step};
use tigerlily_runtime::{Pool, Spill};
use tokio::sync::OnceCell;
use tokio::task::JoinSet;

/// Subgrids along each side of the unit cube.
const ACROSS: i32 = 16;
const WIDTH: f64 = 1.0 / (ACROSS as f64 * SIDE as f64);

type Interval = std::ops::Range<Instant>;

struct Subgrid {
    position: [i32; 3],
    /// Computed by the first task that needs it, which notes when.
    density: OnceCell<([f64; CELLS], Interval)>,
}

impl Subgrid {
    async fn density(&self) -> &[f64; CELLS] {
        let sample = async || {
            let start = Instant::now();
            let density = from_fn(|cell| {
                let at = |axis: usize| {
                    f64::from(self.position[axis]) * SIDE as f64
                        + cell_coordinates(cell)[axis] as f64
                };
                let squared: f64 =
                    (0..3).map(|axis| ((at(axis) + 0.5) * WIDTH - 0.5).powi(2)).sum();
                (1.0 + squared / 0.01).powf(-2.5)
            });
            (density, start..Instant::now())
        };
        &self.density.get_or_init(sample).await.0
    }
}

/// Returns a subgrid's near-field energy, and when its task was waiting for the kernel.
async fn energy(grid: Arc<Vec<Subgrid>>, index: usize, near: NearField) -> Result<(f64, Interval)> {
    let mut densities = [None; 27];
    for (slot, density) in densities.iter_mut().enumerate() {
        let [x, y, z] = from_fn(|axis| grid[index].position[axis] + neighbour_step(slot)[axis]);
        if [x, y, z].iter().all(|place| (0..ACROSS).contains(place)) {
            *density = Some(grid[((x * ACROSS + y) * ACROSS + z) as usize].density().await);
        }
    }
    let start = Instant::now();
    let gravity = near.solve(densities).await?;
    let waiting = start..Instant::now();
    let products = gravity[0].iter().zip(grid[index].density().await).map(|(phi, rho)| phi * rho);
    Ok((0.5 * products.sum::<f64>() * WIDTH.powi(3), waiting))
}

#[tokio::main]
async fn main() -> Result<()> {
    let spill = match std::env::args().nth(1).as_deref() {
        None | Some("faster") => Spill::Faster,
        Some("busy") => Spill::Busy,
        Some("never") => Spill::Never,
        Some(other) => bail!("the spill policy is faster, busy or never, not `{other}`"),
    };
    let pool = Pool::builder().spill(spill).open().await?;
    let near = NearField::new(&pool, WIDTH, Settings::default()).await?;
    println!("{} subgrids on {pool}", ACROSS.pow(3));
    // The first round also fills the pools and measures the devices.
    for round in 1..=3 {
        let position = |index| [index / ACROSS / ACROSS, index / ACROSS % ACROSS, index % ACROSS];
        let subgrid = |index| Subgrid { position: position(index), density: OnceCell::new() };
        let grid = Arc::new((0..ACROSS.pow(3)).map(subgrid).collect::<Vec<_>>());
        let launches =
            || pool.all_devices().iter().map(|device| device.stats().launches).sum::<u64>();
        let (before, launched, start) = (near.done(), launches(), Instant::now());

        let tasks = (0..grid.len()).map(|index| {
            let task = energy(grid.clone(), index, near.clone());
            async move { (index, task.await) }
        });
        let mut ended = JoinSet::from_iter(tasks).join_all().await;
        let took = start.elapsed();

        ended.sort_by_key(|&(index, _)| index);
        let (energies, waits): (Vec<f64>, Vec<_>) =
            ended.into_iter().map(|(_, ended)| ended).collect::<Result<_>>()?;
        println!(
            "round {round}: {took:.1?}, {} launches, energy {:e}",
            launches() - launched,
            energies.iter().sum::<f64>()
        );
        for (device, (done, before)) in
            pool.all_devices().iter().zip(near.done().iter().zip(before))
        {
            println!("  {:4} on {device}", done - before);
        }
        report_overlap(
            grid.iter().filter_map(|subgrid| subgrid.density.get()).map(|(_, when)| when),
            &waits,
            took,
        );
    }
    Ok(())
}

fn report_overlap<'a>(
    work: impl Iterator<Item = &'a Interval>,
    waits: &[Interval],
    took: Duration,
) {
    let length = |interval: &Interval| (interval.end - interval.start).as_secs_f64();
    let (mut all, mut overlapped) = (0.0, 0.0);
    for work in work {
        all += length(work);
        if waits.iter().any(|wait| wait.start <= work.start && work.end <= wait.end) {
            overlapped += length(work);
        }
    }
    let waiting = waits.iter().map(length).sum::<f64>() / took.as_secs_f64();
    println!("  {waiting:.0} tasks awaited a kernel at once, on average");
    println!(
        "  {:.1}% of the workers' {:.0} ms of sampling ran meanwhile",
        100.0 * overlapped / all,
        1e3 * all
    );
}
