//! The stencil method as a sequence of launches: up each chunk, through the trunk, down each chunk.

use std::sync::Arc;

use futures::try_join;
use tigerlily_kernels::{
    CellKernel, Codegen, Compiled, Field, Gather, Launch, ParentLinks, Stencil, Weights,
};
use tigerlily_runtime::{Device, Needs, Stream, Ticket};

use crate::kernels::{
    Downward, Interact, LOCAL_VARIABLES, LeafPairs, Leaves, MULTIPOLE_VARIABLES, Upward, resized,
};
use crate::math::{GRAVITY, RATE};
use crate::order::Order;
use crate::settings::{cell_offset, offsets_within};
use crate::tables::{ChunkTables, RefinedTables};
use crate::{Result, SELF_POTENTIAL, Settings};

/// What the solves for the density and for its rate share.
pub(crate) struct Shared {
    correction: f64,
    pub(crate) multipoles: Field,
    pub(crate) locals: Field,
    /// The trunk by level, from the root down.
    levels: Vec<RefinedTables>,
    /// The trunk below the root, whose levels interact in one launch before any inherits.
    below_root: RefinedTables,
    no_parents: ParentLinks,
    stencils: Stencils,
    downward: Compiled<Downward>,
}

struct Stencils {
    /// Partners that are not near, for pairs of refined cells.
    far: Stencil,
    /// All partners, for pairs of a leaf cell and a refined one.
    all: Stencil,
    /// The root has no parents, so all its cells are partners. If it is refined, these are the
    /// pairs that are not near. If it is a leaf, they are those that the convolution leaves out.
    root: Stencil,
}

impl Stencils {
    async fn new(device: &Device, settings: Settings, root_is_leaf: bool) -> Result<Self> {
        let partners = settings.partner_blocks();
        let is_far =
            |offset, target, source| !settings.is_near(cell_offset(offset, target, source));
        let in_root = |offset, target, source| {
            if root_is_leaf { !settings.is_near(offset) } else { is_far(offset, target, source) }
        };
        Ok(Self {
            far: Stencil::new(device, &partners, is_far).await?,
            all: Stencil::new(device, &partners, |_, _, _| true).await?,
            root: Stencil::new(device, &offsets_within(3).collect::<Vec<_>>(), in_root).await?,
        })
    }
}

impl Shared {
    pub(crate) async fn new(
        device: &Device,
        order: &Arc<Order>,
        settings: Settings,
        codegen: Codegen,
    ) -> Result<Self> {
        let mut levels = Vec::new();
        for level in &order.levels {
            levels.push(RefinedTables::new(device, order, level.clone()).await?);
        }
        let below_root =
            order.levels.first().map_or(order.twigs.start, |root| root.end)..order.twigs.start;
        Ok(Self {
            correction: settings.correction_factor(),
            multipoles: Field::zeroed(device, order.stored_multipoles, MULTIPOLE_VARIABLES).await?,
            locals: Field::zeroed(device, order.refined.len(), LOCAL_VARIABLES).await?,
            levels,
            no_parents: ParentLinks::to_parents(device, &vec![None; below_root.len()]).await?,
            below_root: RefinedTables::new(device, order, below_root).await?,
            stencils: Stencils::new(device, settings, order.tree.refined().is_empty()).await?,
            downward: Compiled::load(device, codegen).await?,
        })
    }
}

/// The kernels of one of the two solves.
pub(crate) struct Kernels<const OUTPUTS: usize> {
    upward: Compiled<Upward<OUTPUTS>>,
    interact: Compiled<Interact<OUTPUTS>>,
    leaves: Compiled<Leaves<OUTPUTS>>,
    leaf_pairs: Compiled<LeafPairs<OUTPUTS>>,
    weights: Weights<OUTPUTS>,
}

impl<const OUTPUTS: usize> Kernels<OUTPUTS> {
    pub(crate) async fn load(
        device: &Device,
        settings: Settings,
        codegen: Codegen,
    ) -> Result<Self> {
        let (upward, interact, leaves, leaf_pairs, weights) = try_join!(
            Compiled::load(device, codegen),
            Compiled::load(device, codegen),
            Compiled::load(device, codegen),
            Compiled::load(device, codegen),
            leaf_weights(device, settings),
        )?;
        Ok(Self { upward, interact, leaves, leaf_pairs, weights })
    }
}

pub(crate) async fn leaf_weights<const OUTPUTS: usize>(
    device: &Device,
    settings: Settings,
) -> tigerlily_runtime::Result<Weights<OUTPUTS>> {
    let weight = |offset, target, source| resized(unit_source(cell_offset(offset, target, source)));
    Weights::new(device, &settings.partner_blocks(), weight).await
}

/// φ and g that a cell of unit density at `offset` gives.
fn unit_source(offset: [i32; 3]) -> [f64; GRAVITY] {
    if offset == [0; 3] {
        return [SELF_POTENTIAL, 0.0, 0.0, 0.0];
    }
    let [x, y, z] = offset.map(f64::from);
    let squared = x * x + y * y + z * z;
    let cubed = squared * squared.sqrt();
    [-1.0 / squared.sqrt(), x / cubed, y / cubed, z / cubed]
}

/// One part's share of a solve from `source` to `result`.
pub(crate) struct Passes<'a, const OUTPUTS: usize> {
    pub(crate) shared: &'a Shared,
    pub(crate) kernels: &'a Kernels<OUTPUTS>,
    pub(crate) source: &'a Field,
    pub(crate) result: &'a Field,
}

impl<const OUTPUTS: usize> Passes<'_, OUTPUTS> {
    /// Builds the multipoles of `tables`' subgrids. For a chunk's twigs it reads only its leaves.
    pub(crate) fn upward(&self, tables: &RefinedTables) -> Result<Launch> {
        let multipoles = &self.shared.multipoles;
        let children =
            ((self.source, &tables.children.leaves), (multipoles, &tables.children.refined));
        let launch =
            self.kernels.upward.on(&mut multipoles.slice(tables.slots.clone())?, children)?;
        Ok(launch.only(&tables.occupied)?)
    }

    fn interact(
        &self,
        tables: &RefinedTables,
        far: &Stencil,
        parents: &ParentLinks,
    ) -> Result<Launch> {
        let Shared { multipoles, locals, stencils, .. } = self.shared;
        let inputs = (
            &multipoles.slice(tables.slots.clone())?,
            (multipoles, &tables.neighbours.refined, far),
            (self.source, &tables.neighbours.leaves, &stencils.all),
            (locals, parents),
        );
        let launch = self.kernels.interact.on(&mut locals.slice(tables.slots.clone())?, inputs)?;
        Ok(launch.only(&tables.occupied)?)
    }

    /// The trunk's tables on a level, if this part has any of it.
    fn level(&self, level: usize) -> Option<&RefinedTables> {
        self.shared.levels.get(level).filter(|tables| !tables.slots.is_empty())
    }

    pub(crate) fn trunk_upward(&self, level: usize) -> Result<Option<Launch>> {
        self.level(level).map(|tables| self.upward(tables)).transpose()
    }

    pub(crate) fn root_interact(&self) -> Result<Option<Launch>> {
        let stencil = &self.shared.stencils.root;
        self.level(0).map(|root| self.interact(root, stencil, &root.parents)).transpose()
    }

    /// All levels below the root, before any inherits.
    pub(crate) fn trunk_interact(&self) -> Result<Option<Launch>> {
        let Shared { below_root, stencils, no_parents, .. } = self.shared;
        (!below_root.slots.is_empty())
            .then(|| self.interact(below_root, &stencils.far, no_parents))
            .transpose()
    }

    pub(crate) fn trunk_downward(&self, level: usize) -> Result<Option<Launch>> {
        let Shared { multipoles, locals, downward, .. } = self.shared;
        let Some(tables) = self.level(level) else { return Ok(None) };
        let inputs = (&multipoles.slice(tables.slots.clone())?, (locals, &tables.parents));
        let launch = downward.on(&mut locals.slice(tables.slots.clone())?, inputs)?;
        Ok(Some(launch.only(&tables.occupied)?))
    }

    /// Finishes a chunk, after the trunk.
    pub(crate) fn downward(&self, chunk: &ChunkTables) -> Result<Vec<Launch>> {
        let Shared { multipoles, locals, stencils, correction, .. } = self.shared;
        let mut result = self.result.slice(chunk.leaves.clone())?;
        let near = (self.source, &chunk.neighbours.leaves, &self.kernels.weights);
        let inputs = (near, (locals, &chunk.parents), &chunk.cell_widths, *correction);
        let mut launches = vec![
            self.interact(&chunk.twigs, &stencils.far, &chunk.twigs.parents)?,
            self.kernels.leaves.on(&mut result, inputs)?,
        ];
        if !chunk.unfinished.is_empty() {
            let refined = (multipoles, &chunk.neighbours.refined, &stencils.all);
            let distant = (self.source, &chunk.distant_leaves, &stencils.root);
            let inputs = (refined, distant, &chunk.cell_widths, *correction);
            launches
                .push(self.kernels.leaf_pairs.on(&mut result, inputs)?.only(&chunk.unfinished)?);
        }
        Ok(launches)
    }
}

/// Enqueues `launches` in as few chains as the queue's depth allows. The ticket is the last one's.
pub(crate) async fn enqueue(stream: &Stream, launches: &[Launch]) -> Result<Option<Ticket<()>>> {
    let mut last = None;
    for chain in launches.chunks(stream.device().queue_depth()) {
        let mut permit =
            stream.reserve(Needs { operations: chain.len(), staging_bytes: 0 }).await?;
        chain.iter().try_for_each(|launch| launch.enqueue(&mut permit))?;
        last = Some(permit.finish()?);
    }
    Ok(last)
}

/// The name and the generated CUDA C of every kernel of the solver.
pub fn cuda_sources(codegen: Codegen) -> Result<Vec<(&'static str, String)>> {
    fn source<K: CellKernel>(codegen: Codegen) -> Result<(&'static str, String)> {
        Ok((K::NAME, Compiled::<K>::cuda_source(codegen)?))
    }
    let sources = [
        source::<Upward<GRAVITY>>,
        source::<Upward<RATE>>,
        source::<Interact<GRAVITY>>,
        source::<Interact<RATE>>,
        source::<Downward>,
        source::<Leaves<GRAVITY>>,
        source::<Leaves<RATE>>,
        source::<LeafPairs<GRAVITY>>,
        source::<LeafPairs<RATE>>,
    ];
    let gather = (Gather::CUDA.0, Gather::CUDA.1.into());
    sources.iter().map(|source| source(codegen)).chain([Ok(gather)]).collect()
}
