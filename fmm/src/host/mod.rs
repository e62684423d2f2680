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
use tigerlily_runtime::Stream;
use tigerlily_runtime::observe::spawn_named;
use tokio::task::JoinSet;

pub(crate) use self::layout::Layout;
use self::layout::Piece;
use self::results::Results;
use self::trip::{Trip, is_valid};
use crate::engine::{Engine, Fields, Setup};
use crate::math::{GRAVITY, RATE};
use crate::tables::ChunkTables;
use crate::{Error, Result};

/// Chunks under way at once: enough to keep the GPU, the bus and the CPU all busy.
const IN_FLIGHT: usize = 8;

pub(crate) struct Pipeline {
    layout: Layout,
    chunk_leaves: usize,
    /// For each part, once needed.
    plans: Vec<Plan>,
}

struct Plan {
    chunks: Vec<(ChunkTables, Vec<Arc<Piece>>)>,
    piece_leaves: usize,
    source: Field,
    /// For the density and for its rate, once needed.
    results: [Option<Field>; 2],
    /// Kept here so that the tasks of a cancelled solve can be stopped before the next begins.
    tasks: JoinSet<Result<bool>>,
}

impl Plan {
    async fn new(setup: &Setup, layout: Layout, chunk_leaves: usize) -> Result<Self> {
        let Setup { device, order, .. } = setup;
        let (leaves, first) = (order.leaves.len(), order.leaves.start);
        // Large enough for the bus, many enough for the threads, and several within the budget.
        let affordable = device.staging_bytes() / (4 * GRAVITY * Field::ROW_BYTES);
        let piece_leaves = (leaves / 32).next_power_of_two().clamp(8, 128).min(affordable).max(1);
        let chunks = order.chunks(chunk_leaves.min(8 * affordable));
        let chunks = chunks.into_iter().map(async |chunk| -> Result<_> {
            let (tree, leaves) =
                (order.tree.clone(), first + chunk.leaves.start..first + chunk.leaves.end);
            let cut = move || {
                let piece =
                    |start| Piece::new(layout, &tree, start..leaves.end.min(start + piece_leaves));
                leaves.clone().step_by(piece_leaves).map(piece).map(Arc::new).collect()
            };
            Ok((setup.tables(chunk).await?, device.compute(cut).await?))
        });
        let chunks = try_join_all(chunks.collect::<Vec<_>>()).await?;
        let source = Field::zeroed(device, order.stored_leaves, 1).await?;
        Ok(Self { chunks, piece_leaves, source, results: [None, None], tasks: JoinSet::new() })
    }

    async fn fields(
        &mut self,
        Setup { device, order, .. }: &Setup,
        outputs: usize,
    ) -> Result<Fields> {
        let pieces = self.chunks.iter().map(|(_, pieces)| pieces.len());
        let at_once = pieces.clone().sum::<usize>().min(IN_FLIGHT * pieces.max().unwrap_or(0));
        let result = match &mut self.results[usize::from(outputs == RATE)] {
            Some(result) => result,
            none => {
                for variables in [1, outputs] {
                    device
                        .prepare_staging(at_once, self.piece_leaves * variables * Field::ROW_BYTES)
                        .await?;
                }
                none.insert(Field::zeroed(device, order.leaves.len(), outputs).await?)
            }
        };
        Ok(Fields { source: self.source.clone(), result: result.clone() })
    }

    /// A trip for each chunk, with the chunk's tables.
    fn trips(&self, part: &Setup, field: &Field) -> impl Iterator<Item = (Trip, &ChunkTables)> {
        let stream = part.device.stream();
        self.chunks.iter().map(move |(tables, pieces)| {
            let (device, stream, field) = (part.device.clone(), stream.clone(), field.clone());
            let (first_leaf, piece_leaves) = (part.order.leaves.start, self.piece_leaves);
            (
                Trip { device, stream, field, first_leaf, pieces: pieces.clone(), piece_leaves },
                tables,
            )
        })
    }
}

impl Pipeline {
    pub(crate) fn new(layout: Layout, chunk_leaves: usize) -> Self {
        Self { layout, chunk_leaves, plans: Vec::new() }
    }

    /// Stops the tasks that a cancelled or failed solve left behind.
    pub(crate) async fn settle(&mut self) {
        for plan in &mut self.plans {
            plan.tasks.shutdown().await;
        }
    }

    pub(crate) async fn release(&mut self) {
        self.settle().await;
        self.plans.clear();
    }

    pub(crate) async fn solve<const OUTPUTS: usize>(
        &mut self,
        parts: &[Setup],
        engine: &Engine<OUTPUTS>,
        values: Arc<Vec<f64>>,
        recycled: [Vec<f64>; OUTPUTS],
    ) -> Result<[Vec<f64>; OUTPUTS]> {
        let (device, layout) = (&parts[0].device, self.layout);
        let cells = layout.cells(&parts[0].order.tree);
        Error::check_size("source", "cells", values.len(), cells)?;
        let fields = self.prepare(parts, OUTPUTS).await?;
        let kernels: Vec<Stream> = parts.iter().map(|part| part.device.stream()).collect();

        let mut sends = Vec::new();
        for (part, plan) in self.plans.iter().enumerate() {
            let send = |(trip, tables): (Trip, _)| {
                Ok(trip.send::<OUTPUTS>(
                    values.clone(),
                    (kernels[part].clone(), engine.rise(part, &fields, tables)?),
                ))
            };
            sends.push(
                plan.trips(&parts[part], &fields[part].source).map(send).collect::<Result<_>>()?,
            );
        }
        let results = device.compute(move || Results::new(recycled, cells));
        let (valid, results) = futures::join!(self.run("fmm send", sends), results);
        if !valid? {
            return Err(device.compute(move || first_invalid::<OUTPUTS>(&values, layout)).await?);
        }

        engine.middle(&kernels, &fields).await?;
        let (results, mut fetches) = (Arc::new(results??), Vec::new());
        for (part, plan) in self.plans.iter().enumerate() {
            let fetch = |(trip, tables): (Trip, _)| {
                Ok(trip.fetch(
                    (kernels[part].clone(), engine.finish(part, &fields, tables)?),
                    results.clone(),
                ))
            };
            fetches.push(
                plan.trips(&parts[part], &fields[part].result).map(fetch).collect::<Result<_>>()?,
            );
        }
        // This may be the last handle, and freeing a large vector takes milliseconds.
        let freed = device.compute(move || drop(values));
        let (finite, freed) = futures::join!(self.run("fmm fetch", fetches), freed);
        freed?;
        if !finite? {
            return Err(Error::Overflow);
        }
        let still_shared = || Error::Tasks("one outlived its solve".into());
        Ok(Arc::into_inner(results).ok_or_else(still_shared)?.into_vectors())
    }

    /// Allocates what a solve needs, unless an earlier one has.
    async fn prepare(&mut self, parts: &[Setup], outputs: usize) -> Result<Vec<Fields>> {
        self.settle().await;
        while let Some(part) = parts.get(self.plans.len()) {
            self.plans.push(Plan::new(part, self.layout, self.chunk_leaves).await?);
        }
        let mut fields = Vec::new();
        for (plan, part) in self.plans.iter_mut().zip(parts) {
            fields.push(plan.fields(part, outputs).await?);
        }
        Ok(fields)
    }

    /// Runs each part's trips. Returns whether all found their values in order.
    async fn run(
        &mut self,
        name: &str,
        trips: Vec<Vec<impl Future<Output = Result<bool>> + Send + 'static>>,
    ) -> Result<bool> {
        let mut parts = Vec::new();
        for (plan, trips) in self.plans.iter_mut().zip(trips) {
            parts.push(run_in_turn(&mut plan.tasks, name, trips));
        }
        Ok(!try_join_all(parts).await?.contains(&false))
    }
}

/// Spawns `trips` in order, a few at a time. Returns whether all found their values in order.
async fn run_in_turn(
    tasks: &mut JoinSet<Result<bool>>,
    name: &str,
    trips: Vec<impl Future<Output = Result<bool>> + Send + 'static>,
) -> Result<bool> {
    let mut trips = trips.into_iter();
    loop {
        for trip in trips.by_ref().take(IN_FLIGHT - tasks.len()) {
            spawn_named(tasks, name, trip).map_err(|error| Error::Tasks(error.to_string()))?;
        }
        let Some(joined) = tasks.join_next().await else { return Ok(true) };
        if !joined.map_err(|error| Error::Tasks(error.to_string()))?? {
            return Ok(false);
        }
    }
}

fn first_invalid<const OUTPUTS: usize>(values: &[f64], layout: Layout) -> Error {
    let index = values.par_iter().position_first(|&value| !is_valid::<OUTPUTS>(value)).unwrap_or(0);
    let quantity = if OUTPUTS == RATE {
        "rate of change, which must be finite"
    } else {
        "density, which must be finite and not negative"
    };
    Error::Source { quantity, cell: layout.name_cell(index), value: values[index] }
}
