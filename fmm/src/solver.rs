//! The solver for a tree.

use std::sync::Arc;

use tigerlily_kernels::{Codegen, Field};
use tigerlily_mesh::Tree;
use tigerlily_runtime::Device;

use crate::engine::{Engine, Fields, Setup, engines};
use crate::host::{Layout, Pipeline};
use crate::kernels::{LOCAL_VARIABLES, MULTIPOLE_VARIABLES};
use crate::math::{GRAVITY, RATE};
use crate::order::{Chunk, Order};
use crate::passes::enqueue;
use crate::tables::ChunkTables;
use crate::{Error, Gravity, Result, Settings};

/// Solves for gravity on the leaves of one [`Tree`], on one device.
///
/// Values go leaf by leaf in the order of [`Tree::leaves`], and within a leaf in the order of
/// [`cell_index`](tigerlily_mesh::cell_index). The first solve of each kind sets up its tables;
/// later ones allocate nothing on the device.
///
/// # Cancel safety
/// Dropping the future of any solve leaves the solver usable. Work already started runs on, a
/// resident result is unspecified, and a solve for a rate needs a new solve for the density.
pub struct Solver {
    setup: Setup,
    gravity: Engine<GRAVITY>,
    rate: Engine<RATE>,
    /// Whether the last solve for the density finished, and so left its centres of mass.
    has_centres: bool,
    /// All leaves as one chunk, for resident data.
    whole: Option<ChunkTables>,
    host: Pipeline,
}

impl Solver {
    /// Loads the kernels and allocates the multipoles and expansions.
    ///
    /// # Cancel safety
    /// Dropping the future frees all that it has allocated.
    pub async fn new(device: &Device, tree: Arc<Tree>, settings: Settings) -> Result<Self> {
        Self::with_codegen(device, tree, settings, Codegen::default()).await
    }

    /// As [`Solver::new`], with a choice of instructions. That never changes the result.
    pub async fn with_codegen(
        device: &Device,
        tree: Arc<Tree>,
        settings: Settings,
        codegen: Codegen,
    ) -> Result<Self> {
        Self::build(device, tree, settings, codegen, Layout::Leaves).await
    }

    pub(crate) async fn build(
        device: &Device,
        tree: Arc<Tree>,
        settings: Settings,
        codegen: Codegen,
        layout: Layout,
    ) -> Result<Self> {
        settings.validate()?;
        let on_gpu = device.is_gpu();
        let order = Arc::new(device.compute(move || Order::new(tree, on_gpu)).await?);
        let setup = Setup { device: device.clone(), order, settings };
        let (gravity, rate) = engines(&setup, codegen).await?;
        let host = Pipeline::new(layout);
        Ok(Self { setup, gravity, rate, has_centres: false, whole: None, host })
    }

    /// An upper estimate of the device memory that a solve takes on a tree built by
    /// [`Tree::build`], with its density and result.
    pub fn device_bytes(leaves: usize) -> u64 {
        device_bytes(leaves, leaves / 7)
    }

    /// Solves for data on the device. `density` has one variable, and `gravity` four: φ and g.
    ///
    /// The density is not checked: one that is negative or not finite spoils the whole result.
    pub async fn solve(&mut self, density: &Field, gravity: &mut Field) -> Result<()> {
        let fields = self.resident_fields(density, gravity, GRAVITY).await?;
        self.has_centres = false;
        solve_resident(&self.setup, &self.gravity, &mut self.whole, &fields).await?;
        self.has_centres = true;
        Ok(())
    }

    /// Solves for ∂φ/∂t from ∂ρ/∂t on the device; both fields have one variable. It expands about
    /// the centres of mass of the last density, which makes Σ ρ ∂φ/∂t = Σ φ ∂ρ/∂t to rounding.
    pub async fn solve_rate(
        &mut self,
        density_rate: &Field,
        potential_rate: &mut Field,
    ) -> Result<()> {
        self.has_centres.then_some(()).ok_or(Error::NoDensity)?;
        let fields = self.resident_fields(density_rate, potential_rate, RATE).await?;
        solve_resident(&self.setup, &self.rate, &mut self.whole, &fields).await
    }

    /// Solves for data on the host, with a tokio task for each chunk of leaves, so that packing,
    /// copies and kernels overlap. Pass an `Arc` to keep the density.
    pub async fn solve_host(&mut self, density: impl Into<Arc<Vec<f64>>>) -> Result<Gravity> {
        self.solve_host_into(density, Gravity::default()).await
    }

    /// As [`Solver::solve_host`], but reuses the vectors of an earlier result. That saves the
    /// page faults of fresh memory, which on a GPU cost more than the solve.
    pub async fn solve_host_into(
        &mut self,
        density: impl Into<Arc<Vec<f64>>>,
        recycled: Gravity,
    ) -> Result<Gravity> {
        let Gravity { potential, acceleration: [x, y, z] } = recycled;
        self.has_centres = false;
        let solve =
            self.host.solve(&self.setup, &self.gravity, density.into(), [potential, x, y, z]);
        let [potential, x, y, z] = solve.await?;
        self.has_centres = true;
        Ok(Gravity { potential, acceleration: [x, y, z] })
    }

    /// [`Solver::solve_rate`] for data on the host.
    pub async fn solve_rate_host(
        &mut self,
        density_rate: impl Into<Arc<Vec<f64>>>,
    ) -> Result<Vec<f64>> {
        self.has_centres.then_some(()).ok_or(Error::NoDensity)?;
        let solve = self.host.solve(&self.setup, &self.rate, density_rate.into(), [Vec::new()]);
        solve.await.map(|[potential_rate]| potential_rate)
    }

    async fn resident_fields(
        &mut self,
        source: &Field,
        result: &Field,
        outputs: usize,
    ) -> Result<Fields> {
        for (name, field, variables) in [("source", source, 1), ("result", result, outputs)] {
            Error::check_size(
                name,
                "subgrids",
                field.subgrids(),
                self.setup.order.tree.leaves().len(),
            )?;
            Error::check_size(name, "variables", field.variables(), variables)?;
        }
        self.host.settle().await;
        Ok(Fields { source: source.clone(), result: result.clone() })
    }
}

async fn solve_resident<const OUTPUTS: usize>(
    setup: &Setup,
    engine: &Engine<OUTPUTS>,
    whole: &mut Option<ChunkTables>,
    fields: &Fields,
) -> Result<()> {
    let Setup { device, order, .. } = setup;
    let whole = match whole {
        Some(whole) => whole,
        None => {
            let twigs = order.trunk_len()..order.refined.len();
            whole.insert(setup.tables(Chunk { leaves: 0..order.tree.leaves().len(), twigs }).await?)
        }
    };
    let stream = device.stream();
    enqueue(device, &stream, &engine.rise(fields, whole)?).await?;
    engine.middle(setup, &stream, fields).await?;
    if let Some(last) = enqueue(device, &stream, &engine.finish(fields, whole)?).await? {
        last.await?;
    }
    Ok(())
}

pub(crate) fn device_bytes(leaves: usize, refined: usize) -> u64 {
    let rows = leaves as f64 * (1 + GRAVITY) as f64
        + refined as f64 * (MULTIPOLE_VARIABLES + LOCAL_VARIABLES) as f64;
    // A tenth covers the tables, and the pool's rounding of sizes.
    (1.1 * rows * Field::ROW_BYTES as f64) as u64
}
