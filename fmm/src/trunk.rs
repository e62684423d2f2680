//! The middle of a solve: up the trunk and down again, with the exchanges between the parts.

use futures::try_join;
use tigerlily_kernels::{Field, Launch};
use tigerlily_mesh::{Exchange, Halo, Node, Post};
use tigerlily_runtime::{Device, Stream};

use crate::Result;
use crate::engine::Setup;
use crate::kernels::{LOCAL_VARIABLES, MULTIPOLE_VARIABLES};
use crate::order::Order;
use crate::passes::{Passes, enqueue};
use crate::spread::Spread;

/// One for each halo of a [`Spread`].
pub(crate) struct Exchanges {
    leaves: Exchange,
    /// For each level of the trunk, as is `locals`.
    multipoles: Vec<Exchange>,
    twigs: Exchange,
    locals: Vec<Exchange>,
}

impl Exchanges {
    pub(crate) async fn new(spread: &Spread, parts: &[Setup]) -> Result<Self> {
        let devices: Vec<Device> = parts.iter().map(|part| part.device.clone()).collect();
        let mut post = Post::new(&devices);
        let mut exchange =
            async |halo: &Halo, variables, slot: fn(&Order, Node) -> Option<usize>| {
                post.exchange(halo, variables, |part, node| slot(&parts[part].order, node)).await
            };
        let (mut multipoles, mut locals) = (Vec::new(), Vec::new());
        for (level, halo) in spread.locals.iter().enumerate() {
            multipoles
                .push(exchange(&spread.multipoles[level], MULTIPOLE_VARIABLES, Order::slot).await?);
            locals.push(exchange(halo, LOCAL_VARIABLES, Order::parent_slot).await?);
        }
        let twigs =
            exchange(&spread.multipoles[locals.len()], MULTIPOLE_VARIABLES, Order::slot).await?;
        Ok(Self {
            leaves: exchange(&spread.leaves, 1, Order::slot).await?,
            multipoles,
            twigs,
            locals,
        })
    }
}

/// Each part's launches, held back so that those with no exchange between them form one chain.
struct Chains<'a> {
    streams: &'a [Stream],
    launches: Vec<Vec<Launch>>,
}

impl Chains<'_> {
    fn add(&mut self, launches: impl Iterator<Item = Result<Option<Launch>>>) -> Result<()> {
        self.launches
            .iter_mut()
            .zip(launches)
            .try_for_each(|(chain, launch)| launch.map(|launch| chain.extend(launch)))
    }

    async fn flush(&mut self) -> Result<()> {
        for (stream, chain) in self.streams.iter().zip(&mut self.launches) {
            enqueue(stream, &std::mem::take(chain)).await?;
        }
        Ok(())
    }

    async fn exchange(&mut self, exchange: &Exchange, fields: &[Field]) -> Result<()> {
        if !exchange.is_empty() {
            self.flush().await?;
            exchange.run(fields).await?;
        }
        Ok(())
    }
}

/// Enqueues all the work of the trunk, which follows every chunk's rise. The runtime makes whatever
/// reads its results wait for them, and inherit its failures.
pub(crate) async fn enqueue_trunk<const OUTPUTS: usize>(
    parts: &[Passes<'_, OUTPUTS>],
    streams: &[Stream],
    exchanges: &Exchanges,
) -> Result<()> {
    let sources: Vec<_> = parts.iter().map(|part| part.source.clone()).collect();
    let multipoles: Vec<_> = parts.iter().map(|part| part.shared.multipoles.clone()).collect();
    let locals: Vec<_> = parts.iter().map(|part| part.shared.locals.clone()).collect();
    let mut chains = Chains { streams, launches: vec![Vec::new(); parts.len()] };

    try_join!(exchanges.leaves.run(&sources), exchanges.twigs.run(&multipoles))?;
    for (level, exchange) in exchanges.multipoles.iter().enumerate().rev() {
        chains.add(parts.iter().map(|part| part.trunk_upward(level)))?;
        chains.exchange(exchange, &multipoles).await?;
    }
    chains.flush().await?;

    // The root has few cells with many partners each, so it runs beside the other levels.
    for (part, stream) in parts.iter().zip(streams) {
        enqueue(&stream.device().urgent_stream(), part.root_interact()?.as_slice()).await?;
    }
    chains.add(parts.iter().map(Passes::trunk_interact))?;
    for (level, exchange) in exchanges.locals.iter().enumerate() {
        if level > 0 {
            chains.add(parts.iter().map(|part| part.trunk_downward(level)))?;
        }
        chains.exchange(exchange, &locals).await?;
    }
    chains.flush().await
}
