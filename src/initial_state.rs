//! The start of a run, for benchmarks and for programs that drive the solver themselves.

use anyhow::{Context, Result};
use tigerlily_mesh::{CELLS, Tree};
use tigerlily_runtime::host_free_memory;

use crate::grid;
use crate::options::{self, Input};

/// The tree and the density that `tigerlily run` would solve, given these `--key=value` options.
pub fn initial_state(options: impl IntoIterator<Item = String>) -> Result<(Tree, Vec<f64>)> {
    let matches = options::run_keys().no_binary_name(true).try_get_matches_from(options)?;
    let (options, problem) = Input::gather(None, &matches)?.resolve()?;
    let max_leaves = host_free_memory() as usize / size_of::<[f64; CELLS]>();
    let tree = grid::build_tree(&options.grid, &*problem, max_leaves)?
        .context("the grid is too large for memory")?;
    let density = grid::sample_density(&tree, &*problem);
    Ok((tree, density))
}
