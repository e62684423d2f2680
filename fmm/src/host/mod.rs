//! Solves on host data: a tokio task for each chunk on the way in, and another on the way out.
//!
//! While one chunk is packed into pinned staging, others are being copied and are rising. After
//! the trunk, chunks likewise finish, come back and are unpacked at different times.

mod layout;
mod results;

use std::sync::Arc;

use futures::future::try_join_all;
use rayon::prelude::*;
use tigerlily_kernels::{Field, Launch};
use tigerlily_runtime::{Device, Needs, Pinned};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

pub(crate) use self::layout::Layout;
use self::layout::Placement;
use self::results::Results;
use crate::engine::{Engine, Fields, Setup};
use crate::math::{GRAVITY, RATE};
use crate::passes::enqueue;
use crate::tables::ChunkTables;
use crate::{Error, Result};

/// Chunks that hold staging at once. Enough to keep the GPU, the bus and the CPU all busy.
const IN_FLIGHT: usize = 6;

pub(crate) struct Pipeline {
    layout: Layout,
    plan: Option<Plan>,
    /// Kept here so that the tasks of a cancelled solve can be stopped before the next begins.
    tasks: JoinSet<Result<bool>>,
}

struct Plan {
    chunks: Vec<(ChunkTables, Arc<Placement>)>,
    source: Field,
    /// For the density and for its rate, once needed.
    results: [Option<Field>; 2],
}

impl Plan {
    async fn new(setup: &Setup, layout: Layout) -> Result<Self> {
        let Setup { device, order, .. } = setup;
        let leaves = order.tree.leaves().len();
        let affordable = device.staging_bytes() / (IN_FLIGHT * (1 + GRAVITY) * Field::ROW_BYTES);
        let chunks = order.chunks((leaves / 8).clamp(128, 1024).min(affordable));
        let chunks = chunks.into_iter().map(async |chunk| -> Result<_> {
            let (order, leaves) = (order.clone(), chunk.leaves.clone());
            let placement =
                device.compute(move || Placement::new(layout, &order.tree, leaves)).await?;
            Ok((setup.tables(chunk).await?, Arc::new(placement)))
        });
        let source = Field::zeroed(device, leaves, 1).await?;
        Ok(Self {
            chunks: try_join_all(chunks.collect::<Vec<_>>()).await?,
            source,
            results: [None, None],
        })
    }

    async fn fields(&mut self, device: &Device, outputs: usize) -> Result<Fields> {
        let result = match &mut self.results[usize::from(outputs == RATE)] {
            Some(result) => result,
            none => none.insert(Field::zeroed(device, self.source.subgrids(), outputs).await?),
        };
        Ok(Fields { source: self.source.clone(), result: result.clone() })
    }
}

impl Pipeline {
    pub(crate) fn new(layout: Layout) -> Self {
        Self { layout, plan: None, tasks: JoinSet::new() }
    }

    /// Stops the tasks that a cancelled or failed solve left behind.
    pub(crate) async fn settle(&mut self) {
        self.tasks.shutdown().await;
    }

    pub(crate) async fn solve<const OUTPUTS: usize>(
        &mut self,
        setup: &Setup,
        engine: &Engine<OUTPUTS>,
        values: Arc<Vec<f64>>,
        recycled: [Vec<f64>; OUTPUTS],
    ) -> Result<[Vec<f64>; OUTPUTS]> {
        let (device, layout) = (&setup.device, self.layout);
        let cells = layout.cells(&setup.order.tree);
        Error::check_size("source", "cells", values.len(), cells)?;
        let tokio = Handle::try_current().map_err(|error| Error::Tasks(error.to_string()))?;
        self.settle().await;
        let plan = match &mut self.plan {
            Some(plan) => plan,
            none => none.insert(Plan::new(setup, layout).await?),
        };
        let fields = plan.fields(device, OUTPUTS).await?;
        let turns = Arc::new(Semaphore::new(IN_FLIGHT));
        let sizes = plan.chunks.iter().map(|(tables, _)| tables.leaves.len());
        let largest_chunk = sizes.max().unwrap_or(0);
        let task = |(tables, placement): &(ChunkTables, Arc<Placement>),
                    field: &Field,
                    launches| {
            let field = field.slice(tables.leaves.clone())?;
            let (device, turns, placement) = (device.clone(), turns.clone(), placement.clone());
            Ok::<_, Error>(ChunkTask { device, turns, placement, field, launches, largest_chunk })
        };

        for chunk in &plan.chunks {
            let task = task(chunk, &fields.source, engine.rise(&fields, &chunk.0)?)?;
            self.tasks.spawn_on(task.send::<OUTPUTS>(values.clone()), &tokio);
        }
        let results = Arc::new(device.compute(move || Results::new(recycled, cells)).await??);
        if !join_all(&mut self.tasks).await? {
            return Err(device.compute(move || first_invalid::<OUTPUTS>(&values, layout)).await?);
        }

        engine.middle(setup, &device.stream(), &fields).await?;

        for chunk in &plan.chunks {
            let task = task(chunk, &fields.result, engine.finish(&fields, &chunk.0)?)?;
            self.tasks.spawn_on(task.fetch(results.clone()), &tokio);
        }
        // This may be the last handle, and freeing a large vector takes milliseconds.
        device.compute(move || drop(values)).await?;
        if !join_all(&mut self.tasks).await? {
            return Err(Error::Overflow);
        }
        let still_shared = || Error::Tasks("one outlived its solve".into());
        Ok(Arc::into_inner(results).ok_or_else(still_shared)?.into_vectors())
    }
}

/// Whether every task found its values in order.
async fn join_all(tasks: &mut JoinSet<Result<bool>>) -> Result<bool> {
    while let Some(joined) = tasks.join_next().await {
        if !joined.map_err(|error| Error::Tasks(error.to_string()))?? {
            tasks.shutdown().await;
            return Ok(false);
        }
    }
    Ok(true)
}

fn is_valid<const OUTPUTS: usize>(value: f64) -> bool {
    value.is_finite() & (OUTPUTS == RATE || value >= 0.0)
}

fn first_invalid<const OUTPUTS: usize>(values: &[f64], layout: Layout) -> Error {
    let index = values.par_iter().position_first(|&value| !is_valid::<OUTPUTS>(value)).unwrap_or(0);
    let quantity = if OUTPUTS == RATE { "rate of change" } else { "density" };
    Error::Source { quantity, cell: layout.name_cell(index), value: values[index] }
}

/// One chunk's trip to the device or back.
struct ChunkTask {
    device: Device,
    turns: Arc<Semaphore>,
    placement: Arc<Placement>,
    /// The chunk's part of the source or of the result.
    field: Field,
    launches: Vec<Launch>,
    /// In leaves.
    largest_chunk: usize,
}

const ONE_COPY: Needs = Needs { operations: 1, staging_bytes: 0 };

impl ChunkTask {
    /// Staging for the largest chunk, so that all tasks draw on one size in the pool.
    async fn staging(&self) -> Result<Pinned<f64>> {
        let staging_bytes = self.largest_chunk * self.field.variables() * Field::ROW_BYTES;
        Ok(self.device.stream().reserve(Needs { operations: 0, staging_bytes }).await?.staging()?)
    }

    /// Packs, copies in and starts the launches. Returns whether the values were valid.
    async fn send<const OUTPUTS: usize>(self, values: Arc<Vec<f64>>) -> Result<bool> {
        let _turn = self.turns.acquire().await;
        let (mut staged, placement) = (self.staging().await?, self.placement);
        let pack =
            move || placement.pack(&values, &mut staged, is_valid::<OUTPUTS>).then_some(staged);
        let Some(staged) = self.device.compute(pack).await? else { return Ok(false) };
        let stream = self.device.stream();
        let copied = stream.reserve(ONE_COPY).await?.copy_in(staged, &mut self.field.buffer())?;
        enqueue(&self.device, &stream, &self.launches).await?;
        copied.await?;
        Ok(true)
    }

    /// Runs the launches, copies out and unpacks. Returns whether the results are finite.
    async fn fetch<const OUTPUTS: usize>(self, results: Arc<Results<OUTPUTS>>) -> Result<bool> {
        let _turn = self.turns.acquire().await;
        let (staged, stream) = (self.staging().await?, self.device.stream());
        enqueue(&self.device, &stream, &self.launches).await?;
        let copied = stream.reserve(ONE_COPY).await?.copy_out(&self.field.buffer(), staged)?;
        let (staged, placement) = (copied.await?, self.placement);
        // SAFETY: `results` belongs to one solve, which has one such task for each chunk, and
        // chunks have no leaf in common.
        Ok(self.device.compute(move || unsafe { placement.unpack(&staged, &results) }).await?)
    }
}
