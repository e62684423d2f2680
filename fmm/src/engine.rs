//! The three stages of a solve, by either method: chunks rise, the middle runs, chunks finish.

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::try_join;
use tigerlily_kernels::{Codegen, Field, Launch};
use tigerlily_runtime::{Device, Stream};
use tokio::sync::Mutex;

use crate::list::{self, Centres};
use crate::math::{GRAVITY, RATE};
use crate::order::{Chunk, Order};
use crate::passes::{Kernels, Passes, Shared};
use crate::tables::ChunkTables;
use crate::{Method, Result, Settings};

/// What all solves on one tree have in common.
#[derive(Clone)]
pub(crate) struct Setup {
    pub(crate) device: Device,
    pub(crate) order: Arc<Order>,
    pub(crate) settings: Settings,
}

impl Setup {
    pub(crate) async fn tables(&self, chunk: Chunk) -> Result<ChunkTables> {
        ChunkTables::new(&self.device, &self.order, self.settings, chunk).await
    }
}

/// One of the two solves.
pub(crate) enum Engine<const OUTPUTS: usize> {
    Stencil(Arc<Shared>, Box<Kernels<OUTPUTS>>),
    List(Arc<Mutex<Centres>>),
}

type Engines = (Engine<GRAVITY>, Engine<RATE>);

/// The two solves, which share their centres of mass.
///
/// The body of an `async fn` is compiled in each crate that awaits it. The box keeps the kernels
/// in this one.
#[inline(never)]
pub(crate) fn engines(setup: &Setup, codegen: Codegen) -> BoxFuture<'_, Result<Engines>> {
    Box::pin(load_engines(setup, codegen))
}

async fn load_engines(setup: &Setup, codegen: Codegen) -> Result<Engines> {
    let Setup { device, order, settings } = setup;
    if settings.method == Method::List {
        let centres = Arc::default();
        return Ok((Engine::List(Arc::clone(&centres)), Engine::List(centres)));
    }
    let (gravity, rate, shared) = try_join!(
        Kernels::load(device, *settings, codegen),
        Kernels::load(device, *settings, codegen),
        Shared::new(device, order, *settings, codegen),
    )?;
    let shared = Arc::new(shared);
    Ok((
        Engine::Stencil(shared.clone(), Box::new(gravity)),
        Engine::Stencil(shared, Box::new(rate)),
    ))
}

/// The field that a solve reads, and the one that it writes.
pub(crate) struct Fields {
    pub(crate) source: Field,
    pub(crate) result: Field,
}

impl<const OUTPUTS: usize> Engine<OUTPUTS> {
    fn passes<'a>(&'a self, Fields { source, result }: &'a Fields) -> Option<Passes<'a, OUTPUTS>> {
        let Self::Stencil(shared, kernels) = self else { return None };
        Some(Passes { shared, kernels, source, result })
    }

    /// What can run as soon as a chunk's part of the source is there.
    pub(crate) fn rise(&self, fields: &Fields, chunk: &ChunkTables) -> Result<Vec<Launch>> {
        self.passes(fields).map(|passes| passes.upward(&chunk.twigs)).into_iter().collect()
    }

    /// Enqueues what needs all of the source.
    pub(crate) async fn middle(
        &self,
        setup: &Setup,
        stream: &Stream,
        fields: &Fields,
    ) -> Result<()> {
        let Fields { source, result } = fields;
        match self {
            Self::Stencil(shared, kernels) => {
                Passes { shared, kernels, source, result }
                    .enqueue_trunk(&setup.device, stream)
                    .await
            }
            Self::List(centres) => {
                let source = source.download(&setup.device).await?;
                let (tree, settings) = (setup.order.tree.clone(), setup.settings);
                let mut centres = centres.clone().lock_owned().await;
                let solve = move || list::solve::<OUTPUTS>(&tree, settings, &source, &mut centres);
                let values = setup.device.compute(solve).await?;
                Ok(result.clone().write(&setup.device, &values).await?)
            }
        }
    }

    /// What then completes a chunk's part of the result.
    pub(crate) fn finish(&self, fields: &Fields, chunk: &ChunkTables) -> Result<Vec<Launch>> {
        self.passes(fields).map_or(Ok(Vec::new()), |passes| passes.downward(chunk))
    }
}
