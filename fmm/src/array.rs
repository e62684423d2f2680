//! The solver for a plain array.

use std::sync::Arc;

use tigerlily_kernels::Codegen;
use tigerlily_mesh::Tree;
use tigerlily_runtime::Pool;

use crate::crew::Problem;
use crate::host::Layout;
use crate::solver::device_bytes;
use crate::{Gravity, Result, Settings, Solver};

/// Solves for gravity on a 3-D array of cubic cells on the host, at a cost that follows the cells
/// given: each side is rounded up to whole subgrids, but the array is not padded to a cube.
///
/// Arrays are in C order: cell (x, y, z) is at `(x * ny + y) * nz + z`.
///
/// # Cancel safety
/// As for [`Solver`].
pub struct ArraySolver(Solver);

impl ArraySolver {
    /// Builds a solver for arrays of `shape`, `[nx, ny, nz]`.
    pub async fn new(
        pool: &Pool,
        shape: [usize; 3],
        cell_width: f64,
        settings: Settings,
    ) -> Result<Self> {
        settings.validate()?;
        // No tree is built for an array whose density alone exceeds the free memory.
        let mut free = pool.cpu().free_memory().await?;
        for gpu in pool.healthy().filter(|device| device.is_gpu()) {
            free = free.saturating_add(gpu.free_memory().await?);
        }
        let max_leaves = free / device_bytes(1, 0);
        let tree =
            pool.cpu().compute(move || Tree::covering(shape, cell_width, max_leaves as usize));
        let (tree, layout) = (Arc::new(tree.await??), Layout::Array(shape));
        Solver::build(pool, Problem::new(pool, tree, settings, Codegen::default(), layout))
            .await
            .map(Self)
    }

    /// An upper estimate of the device memory that a solve takes.
    pub fn device_bytes(shape: [usize; 3]) -> u64 {
        let (mut coarser, mut refined) = (shape, 0_usize);
        while Tree::leaves_covering(coarser) > 1 {
            coarser = coarser.map(|cells| cells.div_ceil(2));
            refined = refined.saturating_add(Tree::leaves_covering(coarser));
        }
        device_bytes(Tree::leaves_covering(shape), refined)
    }

    /// As [`Solver::solve_host`].
    pub async fn solve(&mut self, density: impl Into<Arc<Vec<f64>>>) -> Result<Gravity> {
        self.0.solve_host(density).await
    }

    /// As [`Solver::solve_host_into`].
    pub async fn solve_into(
        &mut self,
        density: impl Into<Arc<Vec<f64>>>,
        recycled: Gravity,
    ) -> Result<Gravity> {
        self.0.solve_host_into(density, recycled).await
    }

    /// As [`Solver::solve_rate_host`].
    pub async fn solve_rate(&mut self, density_rate: impl Into<Arc<Vec<f64>>>) -> Result<Vec<f64>> {
        self.0.solve_rate_host(density_rate).await
    }
}
