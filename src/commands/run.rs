//! `tigerlily run`: sets up a problem, solves it and writes the results.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tigerlily_fmm::Solver;
use tigerlily_mesh::{CELLS, Tree};
use tigerlily_runtime::Pool;
use tracing::{Instrument, info_span};

use super::on_machine;
use crate::accuracy::Errors;
use crate::machine::FreeMemory;
use crate::options::{GridOptions, RunOptions};
use crate::output::{RunFolder, Summary, Timing, Work, picture, plotfile};
use crate::problems::Problem;
use crate::state::State;
use crate::{console, grid};

const PLOTFILE: &str = "plt00000";
const PICTURE: &str = "slice00000.png";

/// How far the mass on the grid may be from the exact solution's before the user is told.
const MASS_TOLERANCE: f64 = 0.02;

pub fn execute(options: RunOptions, problem: Box<dyn Problem>) -> Result<()> {
    let problem = Arc::<dyn Problem>::from(problem);
    let planned = match options.output.disable_output {
        true => vec![],
        false => vec![Path::new(PLOTFILE).join(plotfile::HEADER), PICTURE.into()],
    };
    let folder = RunFolder::check(&options.output, &options.problem_name(), &planned)?;
    if let Some(trace) = &options.machine.diagnostics.trace {
        folder.make_room_for(trace, &planned)?;
    }
    let (machine, settings) = (options.machine.clone(), options.solver.settings());
    on_machine(&machine, &settings, async |pool| run(pool, options, problem, folder).await)
}

async fn run(
    pool: &Pool,
    options: RunOptions,
    problem: Arc<dyn Problem>,
    folder: RunFolder,
) -> Result<()> {
    let tree = build_tree(pool, options.grid, problem.clone()).await?;
    let (leaves, depth) = (tree.leaves().len(), tree.depth());
    let cells = leaves * CELLS;
    console::report(
        "grid",
        format_args!("{cells} cells in {leaves} leaves, down to level {depth}"),
    );
    if depth < options.grid.max_level {
        console::note(format_args!(
            "max_level={} is not reached, since the problem refines nothing on level {depth}: \
             raise min_level, or set unigrid=on",
            options.grid.max_level
        ));
    }

    let (state, timing) = solve(pool, &options, tree, problem.clone()).await?;
    console::report("solve", format_args!("{timing}, at theta {}", options.solver.theta));

    let work = pool
        .all_devices()
        .iter()
        .map(|device| Work { device: device.to_string(), launches: device.stats().launches })
        .collect();
    let finish = pool.cpu().compute(move || -> Result<PathBuf> {
        let mut summary = Summary::new(&options, &state, timing, work);
        ensure!(
            summary.mass > 0.0,
            "the grid holds no mass, since its cells are too large for the problem"
        );
        if !options.output.disable_analytic {
            summary.errors = compare(&state, summary.mass, &*problem);
        }
        folder.write(summary, |folder| match options.output.disable_output {
            true => Ok(()),
            false => write_fields(folder, &state),
        })
    });
    console::report("wrote", finish.await??.display());
    Ok(())
}

async fn build_tree(pool: &Pool, options: GridOptions, problem: Arc<dyn Problem>) -> Result<Tree> {
    let memory = FreeMemory::measure(pool).await?;
    let fits = |leaves: usize| memory.holds(leaves * CELLS, Solver::device_bytes(leaves));
    // The largest count that fits, found bit by bit.
    let max_leaves = (0..32).rev().fold(0, |most, bit| match fits(most | 1 << bit) {
        true => most | 1 << bit,
        false => most,
    });
    let tree = pool.cpu().compute(move || grid::build_tree(&options, &*problem, max_leaves));
    tree.await??.with_context(|| {
        format!(
            "max_level={} makes a grid too large for memory: it has more than the {max_leaves} \
             leaves that fit ({memory})",
            options.max_level
        )
    })
}

/// Solves once, and then `stop_step` times more. The first solve is timed only if it is the only one,
/// since it also warms the pools.
async fn solve(
    pool: &Pool,
    options: &RunOptions,
    tree: Tree,
    problem: Arc<dyn Problem>,
) -> Result<(State, Timing)> {
    let tree = Arc::new(tree);
    let sampled = tree.clone();
    let (solver, density) = tokio::join!(
        Solver::new(pool, tree.clone(), options.solver.settings()),
        pool.cpu().compute(move || grid::sample_density(&sampled, &*problem))
    );
    let (mut solver, density) = (solver?, Arc::new(density?));

    let mut start = Instant::now();
    let mut gravity =
        solver.solve_host(density.clone()).instrument(info_span!("solve", step = 0)).await?;
    if options.stop_step > 0 {
        start = Instant::now();
    }
    for step in 1..=options.stop_step {
        let solve = solver.solve_host_into(density.clone(), gravity);
        gravity = solve.instrument(info_span!("solve", step)).await?;
    }
    let timing = Timing::new(options.stop_step.max(1), density.len(), start.elapsed());
    Ok((State { tree, density, gravity }, timing))
}

fn compare(state: &State, mass: f64, problem: &dyn Problem) -> Option<Errors> {
    let exact = problem.exact_solution()?;
    let errors = Errors::measure(state, exact);
    console::report("error", &errors);
    if (mass / exact.mass() - 1.0).abs() > MASS_TOLERANCE {
        console::note(format_args!(
            "the grid holds a mass of {mass:.3e}, but the exact solution has {:.3e}, so these errors \
             measure the set-up: check the box, the resolution and the least density",
            exact.mass()
        ));
    }
    Some(errors)
}

fn write_fields(folder: &Path, state: &State) -> Result<()> {
    let (plotfile, picture) = rayon::join(
        || plotfile::write(&folder.join(PLOTFILE), &state.tree, &state.fields()),
        || picture::write(&folder.join(PICTURE), state),
    );
    plotfile?;
    picture
}

#[cfg(test)]
mod tests {
    use tigerlily_fmm::SELF_POTENTIAL;

    use super::*;
    use crate::machine;
    use crate::options::{Input, run_keys};

    /// Octo-Tiger prints the mean of |ρφ| over the box, and its φ leaves out a cell's own mass.
    #[tokio::test(flavor = "multi_thread")]
    async fn the_sphere_has_octo_tigers_potential() -> Result<()> {
        let flags = "run --problem=solid_sphere --hydro=off --max_level=3 --theta=0.5 --device=cpu";
        let matches = run_keys().try_get_matches_from(flags.split(' '))?;
        let (options, problem) = Input::gather(None, &matches)?.resolve()?;
        let problem = Arc::<dyn Problem>::from(problem);
        let pool = machine::open_pool(&options.machine, &options.solver.settings()).await?;
        let tree = build_tree(&pool, options.grid, problem.clone()).await?;
        let (state, _) = solve(&pool, &options, tree, problem).await?;

        let [integral] = state.integrate(|leaf, first| {
            let width = state.tree.domain().cell_width(leaf.level());
            let energies = (first..first + CELLS).map(|cell| {
                let density = state.density[cell];
                let own = SELF_POTENTIAL * density * width * width;
                (density * (state.gravity.potential[cell] - own)).abs()
            });
            [energies.sum()]
        });
        let mean = integral / 8.0;
        assert!((mean / 4.470774e-01 - 1.0).abs() < 1e-6, "{mean:e}");
        Ok(())
    }
}
