//! Lays a problem on a grid.

use std::array::from_fn;

use anyhow::Result;
use rayon::prelude::*;
use tigerlily_mesh::{CELLS, Key, SIDE, Tree, cell_coordinates};

use crate::options::GridOptions;
use crate::problems::Problem;

/// The tree that the options and the problem ask for, or `None` if it has over `max_leaves` leaves.
pub fn build_tree(
    options: &GridOptions,
    problem: &dyn Problem,
    max_leaves: usize,
) -> Result<Option<Tree>> {
    let domain = options.domain()?;
    let uniform_level = match options.unigrid {
        true => options.max_level,
        false => options.min_level.unwrap_or(1),
    };
    let refine = |key: Key| {
        key.level() < options.max_level
            && (key.level() < uniform_level || problem.wants_refinement(&domain, key))
    };
    match Tree::build(domain, max_leaves, refine) {
        Err(tigerlily_mesh::Error::TooManyLeaves { .. }) => Ok(None),
        tree => Ok(Some(tree?)),
    }
}

/// The problem's density in every leaf cell.
pub fn sample_density(tree: &Tree, problem: &dyn Problem) -> Vec<f64> {
    let mut density = vec![0.0; tree.leaves().len() * CELLS];
    let leaves = density.par_chunks_mut(CELLS).zip(tree.leaves());
    leaves.for_each(|(cells, &leaf)| {
        let width = tree.domain().cell_width(leaf.level());
        for (density, centre) in cells.iter_mut().zip(cell_centres(tree, leaf)) {
            *density = problem.density(centre, width);
        }
    });
    density
}

/// The centres of a subgrid's cells, in the order in which they are stored.
pub fn cell_centres(tree: &Tree, subgrid: Key) -> impl Iterator<Item = [f64; 3]> {
    let diagonal: [_; SIDE] = from_fn(|i| tree.domain().cell_centre(subgrid, [i as i32; 3]));
    (0..CELLS)
        .map(cell_coordinates)
        .map(move |[x, y, z]| [diagonal[x][0], diagonal[y][1], diagonal[z][2]])
}
