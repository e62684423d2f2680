//! The near field of single subgrids.

mod common;

use std::array::from_fn;

use common::{Cells, open};
use futures::future::try_join_all;
use tigerlily_fmm::{NearField, Settings};
use tigerlily_kernels::{
    CELLS, NEIGHBOURS, cell_coordinates, cell_index, neighbour_slot, neighbour_step,
};
use tigerlily_runtime::Backend;

const WIDTH: f64 = 0.25;

/// Masses on both sides of a corner, all of them partners of the corner cell.
fn neighbourhood(item: usize) -> Vec<[f64; CELLS]> {
    let mut densities = vec![[0.0; CELLS]; NEIGHBOURS];
    for (step, cell) in [([0, 0, 0], [7, 0, 7]), ([1, 0, 0], [1, 2, 6]), ([1, -1, 1], [0, 7, 1])] {
        densities[neighbour_slot(step)][cell_index(cell)] = (1 + item + cell[1]) as f64;
    }
    densities
}

async fn solve_many(backend: Backend) -> Vec<Vec<[f64; CELLS]>> {
    let near = NearField::new(&open(backend).await, WIDTH, Settings::default()).await.unwrap();
    let solve = async |item| {
        let densities = neighbourhood(item);
        near.solve(from_fn(|slot| {
            Some(&densities[slot]).filter(|row| row.iter().any(|&rho| rho > 0.0))
        }))
        .await
    };
    try_join_all((0..150).map(solve)).await.unwrap()
}

#[tokio::test]
async fn each_subgrid_gets_its_direct_sum() {
    let centre = |i: usize| {
        from_fn(|axis| {
            (8 * neighbour_step(i / CELLS)[axis] + cell_coordinates(i % CELLS)[axis] as i32) as f64
                * WIDTH
        })
    };
    let cells = Cells {
        centres: (0..NEIGHBOURS * CELLS).map(centre).collect(),
        widths: vec![WIDTH; NEIGHBOURS * CELLS],
    };
    let corner = cell_index([7, 0, 7]);
    for (item, gravity) in solve_many(Backend::Sim { seed: 1 }).await.iter().enumerate() {
        let target = neighbour_slot([0; 3]) * CELLS + corner;
        let (potential, [x, y, z]) =
            cells.direct_sum(neighbourhood(item).as_flattened(), &[target])[0];
        for (row, exact) in gravity.iter().zip([potential, x, y, z]) {
            assert!((row[corner] - exact).abs() < 1e-13 * potential.abs(), "item {item}");
        }
    }
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn gpu_agrees_with_the_cpu() {
    assert!(solve_many(Backend::Cuda).await == solve_many(Backend::Cpu).await);
}
