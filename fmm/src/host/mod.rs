//! Solves on host data: a tokio task for each chunk on the way in, and another on the way out.
//!
//! A chunk travels in pieces. While some are packed into pinned staging, each by one CPU thread,
//! others are being copied and earlier chunks are rising. After the trunk, chunks likewise finish,
//! come back and are unpacked at different times. Kernels and copies have a stream each.

mod layout;
mod results;
mod trip;

use std::sync::Arc;

use futures::future::try_join_all;
use rayon::prelude::*;
use tigerlily_kernels::Field;
use tigerlily_runtime::Device;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

pub(crate) use self::layout::Layout;
use self::layout::Piece;
use self::results::Results;
use self::trip::{Trip, is_valid};
use crate::engine::{Engine, Fields, Setup};
use crate::math::{GRAVITY, RATE};
use crate::tables::ChunkTables;
use crate::{Error, Result};

/// Leaves in a chunk. Their twigs are one full wave of threads on an H100.
const CHUNK_LEAVES: usize = 1024;
/// Chunks under way at once: enough to keep the GPU, the bus and the CPU all busy.
const IN_FLIGHT: usize = 8;

pub(crate) struct Pipeline {
    layout: Layout,
    plan: Option<Plan>,
    /// Kept here so that the tasks of a cancelled solve can be stopped before the next begins.
    tasks: JoinSet<Result<bool>>,
}

struct Plan {
    chunks: Vec<(ChunkTables, Vec<Arc<Piece>>)>,
    piece_leaves: usize,
    source: Field,
    /// For the density and for its rate, once needed.
    results: [Option<Field>; 2],
}

impl Plan {
    async fn new(setup: &Setup, layout: Layout) -> Result<Self> {
        let Setup { device, order, .. } = setup;
        let leaves = order.tree.leaves().len();
        // Large enough for the bus, many enough for the threads, and several within the budget.
        let affordable = device.staging_bytes() / (4 * GRAVITY * Field::ROW_BYTES);
        let piece_leaves = (leaves / 32).next_power_of_two().clamp(8, 128).min(affordable).max(1);
        let chunks = order.chunks(CHUNK_LEAVES.min(8 * affordable));
        let chunks = chunks.into_iter().map(async |chunk| -> Result<_> {
            let (tree, leaves) = (order.tree.clone(), chunk.leaves.clone());
            let cut = move || {
                let piece =
                    |start| Piece::new(layout, &tree, start..leaves.end.min(start + piece_leaves));
                leaves.clone().step_by(piece_leaves).map(piece).map(Arc::new).collect()
            };
            Ok((setup.tables(chunk).await?, device.compute(cut).await?))
        });
        let chunks = try_join_all(chunks.collect::<Vec<_>>()).await?;
        let source = Field::zeroed(device, leaves, 1).await?;
        Ok(Self { chunks, piece_leaves, source, results: [None, None] })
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
        self.settle().await;
        let plan = match &mut self.plan {
            Some(plan) => plan,
            none => none.insert(Plan::new(setup, layout).await?),
        };
        let fields = plan.fields(device, OUTPUTS).await?;
        let (kernels, copies) = (device.stream(), device.stream());
        let trip = |field: &Field, pieces: &[Arc<Piece>]| Trip {
            device: device.clone(),
            stream: copies.clone(),
            field: field.clone(),
            pieces: pieces.to_vec(),
            piece_leaves: plan.piece_leaves,
        };

        let mut sends = Vec::new();
        for (tables, pieces) in &plan.chunks {
            let then = (kernels.clone(), engine.rise(&fields, tables)?);
            sends.push(trip(&fields.source, pieces).send::<OUTPUTS>(values.clone(), then));
        }
        let results = device.compute(move || Results::new(recycled, cells));
        let (valid, results) = futures::join!(run_in_turn(&mut self.tasks, sends), results);
        if !valid? {
            return Err(device.compute(move || first_invalid::<OUTPUTS>(&values, layout)).await?);
        }

        engine.middle(setup, &kernels, &fields).await?;
        let results = Arc::new(results??);
        let mut fetches = Vec::new();
        for (tables, pieces) in &plan.chunks {
            let first = (kernels.clone(), engine.finish(&fields, tables)?);
            fetches.push(trip(&fields.result, pieces).fetch(first, results.clone()));
        }
        // This may be the last handle, and freeing a large vector takes milliseconds.
        let freed = device.compute(move || drop(values));
        let (finite, freed) = futures::join!(run_in_turn(&mut self.tasks, fetches), freed);
        freed?;
        if !finite? {
            return Err(Error::Overflow);
        }
        let still_shared = || Error::Tasks("one outlived its solve".into());
        Ok(Arc::into_inner(results).ok_or_else(still_shared)?.into_vectors())
    }
}

/// Spawns `trips` in order, a few at a time. Returns whether all found their values in order.
async fn run_in_turn(
    tasks: &mut JoinSet<Result<bool>>,
    trips: Vec<impl Future<Output = Result<bool>> + Send + 'static>,
) -> Result<bool> {
    let tokio = Handle::try_current().map_err(|error| Error::Tasks(error.to_string()))?;
    let mut trips = trips.into_iter();
    loop {
        for trip in trips.by_ref().take(IN_FLIGHT - tasks.len()) {
            tasks.spawn_on(trip, &tokio);
        }
        let Some(joined) = tasks.join_next().await else { return Ok(true) };
        if !joined.map_err(|error| Error::Tasks(error.to_string()))?? {
            return Ok(false);
        }
    }
}

fn first_invalid<const OUTPUTS: usize>(values: &[f64], layout: Layout) -> Error {
    let index = values.par_iter().position_first(|&value| !is_valid::<OUTPUTS>(value)).unwrap_or(0);
    let quantity = if OUTPUTS == RATE { "rate of change" } else { "density" };
    Error::Source { quantity, cell: layout.name_cell(index), value: values[index] }
}
