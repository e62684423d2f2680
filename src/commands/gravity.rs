//! `tigerlily gravity`: the field of a density that the user brings.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;
use tigerlily_fmm::ArraySolver;

use crate::machine::{self, FreeMemory};
use crate::npy::{self, ArrayFile};
use crate::options::{BoxOptions, GravityOptions, MachineOptions};
use crate::output::OutputFile;
use crate::{console, state};

#[derive(Args, Debug)]
pub struct Arguments {
    /// A 3-D float32 or float64 array, indexed `[x, y, z]`. Cells are cubes, and the longest side spans
    /// the box
    #[arg(value_name = "DENSITY.npy")]
    density: PathBuf,

    /// Where to write the float64 array of shape (4, nx, ny, nz): phi, gx, gy, gz, with G = 1
    #[arg(long, short, value_name = "FIELD.npy")]
    output: PathBuf,

    #[command(flatten)]
    extent: BoxOptions,
    #[command(flatten)]
    solver: GravityOptions,
    #[command(flatten)]
    pub machine: MachineOptions,
}

pub async fn execute(arguments: Arguments) -> Result<()> {
    let input = arguments.density.display();
    let unreadable = || format!("cannot read {input}");
    let unwritable = || format!("cannot write {}", arguments.output.display());
    let file = ArrayFile::open(&arguments.density).with_context(unreadable)?;
    let output =
        OutputFile::check(&arguments.output, &arguments.density).with_context(unwritable)?;

    let settings = arguments.solver.settings();
    let pool = machine::open_pool(&arguments.machine, &settings).await?;
    let shape @ [nx, ny, nz] = file.shape();
    let memory = FreeMemory::measure(&pool).await?;
    ensure!(
        memory.holds(nx * ny * nz, ArraySolver::device_bytes(shape)),
        "the {nx} x {ny} x {nz} cells of {input} are too many for memory ({memory})"
    );
    let cell_width = 2.0 * arguments.extent.xscale / nx.max(ny).max(nz) as f64;
    console::report("grid", format_args!("{nx} x {ny} x {nz} cells of width {cell_width:.6e}"));

    let (solver, density) = tokio::join!(
        ArraySolver::new(&pool, shape, cell_width, settings),
        pool.cpu().compute(move || file.read())
    );
    let (mut solver, density) = (solver?, density?.with_context(unreadable)?);
    let start = Instant::now();
    let gravity =
        solver.solve(density).await.with_context(|| format!("cannot solve for {input}"))?;
    let seconds = start.elapsed().as_secs_f64();
    console::report("solve", format_args!("{seconds:.3} s at theta {}", settings.theta));

    let write = pool.cpu().compute(move || {
        output.write(|path| npy::write_stacked(path, &state::components(&gravity), shape))
    });
    write.await?.with_context(unwritable)?;
    console::report("wrote", arguments.output.display());
    Ok(())
}
