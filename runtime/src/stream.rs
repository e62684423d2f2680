//! Admission: waiting for room on a stream.

use std::fmt;
use std::sync::Arc;

use crate::backend::Op;
use crate::timeline::Timeline;
use crate::{Device, Error, Kernel, Needs, Param, Permit, Result};

/// An ordered queue of work on a device, from [`Device::stream`].
///
/// Streams are shared: clones, and other results of `Device::stream`, may be the same queue.
#[derive(Clone)]
pub struct Stream {
    pub(crate) device: Device,
    pub(crate) index: usize,
}

impl Stream {
    /// The device that this stream runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Waits, first come first served, for queue slots and staging.
    ///
    /// Ask for all the staging that a job needs at once. Tasks that wait for more while they hold
    /// a permit or a [`Pinned`](crate::Pinned) can exhaust the budget and block each other. Waiting
    /// for slots alone while holding a `Pinned` is fine.
    ///
    /// # Errors
    ///
    /// [`Error::OverBudget`], at once, if the device could never grant this much.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses its place in the queue and nothing else.
    pub async fn reserve(&self, needs: Needs) -> Result<Permit> {
        let (timeline, limit) = (self.timeline(), self.device.queue_depth());
        if needs.operations > limit {
            let requested = needs.operations;
            return Err(Error::OverBudget { resource: "operations", requested, limit });
        }
        // Staging comes first. A task that waits for it then holds no slots, which those who have
        // staging need in order to finish with it.
        let staging = match needs.staging_bytes {
            0 => None,
            bytes => self.device.inner.staging.lease(1, bytes, timeline).await?.pop(),
        };
        let slots = timeline.slots(self.index).acquire_many(needs.operations as u32).await;
        slots.map_err(|_| timeline.fault())?.forget();
        Ok(Permit::new(self.clone(), needs.operations, staging))
    }

    /// Runs a kernel and waits for it. To queue several and wait once, use a [`Permit`].
    ///
    /// # Errors
    ///
    /// Those of [`Permit::launch`], and the kernel's own failure.
    ///
    /// # Cancel safety
    ///
    /// Nothing is submitted until the future is polled and admitted. After that the kernel runs to
    /// its end, even if the future is dropped.
    pub fn launch<P: Param>(
        &self,
        kernel: &Kernel<P>,
        args: P::Arg<'_>,
    ) -> impl Future<Output = Result<()>> + Send + use<'_, P> {
        // Bound here, because a future that held `P::Arg` could not be shown to be `Send`.
        let op = kernel.bind(&self.device, &args);
        async move { self.run(op?).await }
    }

    pub(crate) async fn reserve_one(&self) -> Result<Permit> {
        self.reserve(Needs { operations: 1, staging_bytes: 0 }).await
    }

    pub(crate) async fn run(&self, op: Op) -> Result<()> {
        let mut permit = self.reserve_one().await?;
        permit.enqueue(op)?;
        permit.finish()?.await
    }

    pub(crate) fn timeline(&self) -> &Arc<Timeline> {
        &self.device.inner.timeline
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("index", &self.index).finish_non_exhaustive()
    }
}
