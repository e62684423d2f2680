//! Carrying a [`Halo`]'s messages between the devices of one process.

use std::ops::Range;

use futures::future::try_join_all;
use futures::lock::Mutex;
use tigerlily_kernels::{Field, Gather, Links};
use tigerlily_runtime::{Device, Error, Result};

use crate::{Halo, Node};

/// Makes the [`Exchange`]s between a set of devices, which share their kernels.
pub struct Post {
    devices: Vec<Device>,
    /// Loaded on a device's first message.
    gathers: Vec<Option<Gather>>,
}

/// Fills the ghosts of a field that is spread over several devices.
///
/// Each message is packed into one buffer by the sender, and copied into one run of the receiver's
/// field. Another transport would differ only in that copy.
pub struct Exchange {
    routes: Vec<Route>,
}

struct Route {
    from: usize,
    to: usize,
    sender: Device,
    receiver: Device,
    gather: Gather,
    subgrids: Links<1>,
    /// Locked from a gather until its copy has been submitted.
    packed: Mutex<Field>,
    ghosts: Range<usize>,
}

impl Post {
    /// With part `p` on `devices[p]`.
    pub fn new(devices: &[Device]) -> Self {
        Self { devices: devices.to_vec(), gathers: vec![None; devices.len()] }
    }

    /// An exchange for fields of `variables`. `slot(p, node)` is where part `p`
    /// stores a subgrid, its own or a ghost. Ghosts must lie in the order of [`Halo::ghosts`].
    ///
    /// # Cancel safety
    /// Dropping the future frees all that it has allocated.
    pub async fn exchange(
        &mut self,
        halo: &Halo,
        variables: usize,
        slot: impl Fn(usize, Node) -> Option<usize>,
    ) -> Result<Exchange> {
        let (Self { devices, gathers }, mut routes) = (self, Vec::new());
        for message in halo.messages() {
            let (from, to, len) = (message.from, message.to, message.subgrids.len());
            let misfit = || {
                Error::invalid_argument(format!(
                    "parts {from} and {to} do not store their halo as it says"
                ))
            };
            let slots = |part| {
                message.subgrids.iter().map(|&node| slot(part, node)).collect::<Option<Vec<_>>>()
            };
            let (sent, ghosts) = slots(from).zip(slots(to)).ok_or_else(misfit)?;
            let (sender, receiver) = devices.get(from).zip(devices.get(to)).ok_or_else(misfit)?;
            if !ghosts.is_sorted_by(|a, b| a.checked_add(1) == Some(*b)) {
                return Err(misfit());
            }
            let sent: Vec<_> = sent.into_iter().map(|slot| [Some(slot)]).collect();
            routes.push(Route {
                from,
                to,
                sender: sender.clone(),
                receiver: receiver.clone(),
                gather: match &mut gathers[from] {
                    Some(gather) => gather.clone(),
                    none => none.insert(Gather::load(sender).await?).clone(),
                },
                subgrids: Links::new(sender, &sent).await?,
                packed: Mutex::new(Field::zeroed(sender, len, variables).await?),
                ghosts: ghosts[0]..ghosts[0].saturating_add(len),
            });
        }
        Ok(Exchange { routes })
    }
}

impl Exchange {
    /// Whether there is nothing to send.
    pub fn is_empty(&self) -> bool {
        self.routes.is_empty()
    }

    /// Sends every message at once, from what has been submitted on `fields`, one for each part.
    ///
    /// # Cancel safety
    /// Dropping the future may leave some ghosts out of date.
    pub async fn run(&self, fields: &[Field]) -> Result<()> {
        let sends: Vec<_> = self.routes.iter().map(|route| route.send(fields)).collect();
        try_join_all(sends).await.map(drop)
    }
}

impl Route {
    async fn send(&self, fields: &[Field]) -> Result<()> {
        let too_few = || Error::invalid_argument("an exchange needs a field for each part");
        let (from, to) = fields.get(self.from).zip(fields.get(self.to)).ok_or_else(too_few)?;
        let mut packed = self.packed.lock().await;
        let mut permit = self.sender.urgent_stream().reserve_one().await?;
        self.gather.enqueue(&mut permit, from, &self.subgrids, &mut packed)?;
        drop(permit);
        let mut ghosts = to.slice(self.ghosts.clone())?.buffer();
        self.receiver.urgent_stream().copy(&packed.buffer(), &mut ghosts).await
    }
}
