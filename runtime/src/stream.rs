//! Admission: waiting for room on a stream.

use std::fmt;
use std::sync::Arc;

use asyncband::semaphore::SemaphorePermit;

use crate::backend::Point;
use crate::job::Job;
use crate::param::Args;
use crate::ticket::{Pending, Waiter};
use crate::timeline::{Submission, Timeline};
use crate::track::Chain;
use crate::{Device, Error, Kernel, Needs, Param, Permit, Result};

/// An ordered queue of work on a device, from [`Device::stream`].
///
/// Streams are shared: clones, and other results of `Device::stream`, may be the same queue.
#[derive(Clone, PartialEq, Eq)]
pub struct Stream {
    pub(crate) device: Device,
    pub(crate) index: usize,
}

impl Stream {
    /// The device that this stream runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Its number on its device, as reports and traces give it.
    pub fn index(&self) -> usize {
        self.index
    }

    /// The operations that it holds, that permits have reserved, or that tasks wait to reserve.
    pub fn load(&self) -> usize {
        self.timeline().slots(self.index).load()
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
        let limit = self.device.queue_depth();
        if needs.operations > limit {
            let requested = needs.operations;
            return Err(Error::OverBudget { resource: "operations", requested, limit });
        }
        // Staging comes first. A task that waits for it then holds no slots, which those who have
        // staging need in order to finish with it.
        let staging = &self.device.inner.staging;
        let staging = match needs.staging_bytes {
            0 => None,
            bytes => Some(staging.lease_one(&staging.credit, bytes, self.timeline()).await?),
        };
        self.slots(needs.operations).await?.forget();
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
    #[track_caller]
    pub fn launch<P: Param>(
        &self,
        kernel: &Kernel<P>,
        args: P::Arg<'_>,
    ) -> impl Future<Output = Result<()>> + Send + use<P> {
        // Bound here, because a future that held `P::Arg` could not be shown to be `Send`.
        let job = kernel.bind(&self.device, &args, Args::new::<P>(&args));
        let stream = self.clone();
        async move { stream.run(job?).await }
    }

    pub(crate) async fn slots(&self, count: usize) -> Result<SemaphorePermit<'_>> {
        // A task that only ever submits must still let its worker's others run.
        tokio::task::coop::consume_budget().await;
        self.slots_for(count, None).await
    }

    async fn slots_for(&self, count: usize, job: Option<&Job>) -> Result<SemaphorePermit<'_>> {
        let slots = self.timeline().slots(self.index).acquire(count, job).await;
        self.timeline().health().map(|()| slots)
    }

    /// [`Stream::reserve`], for one operation and no staging.
    ///
    /// # Errors and cancel safety
    ///
    /// As for [`Stream::reserve`].
    pub async fn reserve_one(&self) -> Result<Permit> {
        self.reserve(Needs { operations: 1, staging_bytes: 0 }).await
    }

    /// Runs an operation that names no host memory, whose function is this device's, and none of
    /// whose ranges overlaps another that it writes.
    pub(crate) async fn run(&self, job: Arc<Job>) -> Result<()> {
        let slot = match self.timeline().slots(self.index).try_acquire() {
            Some(slot) => slot,
            // Boxed to keep every launch's future small.
            None => Box::pin(self.slots_for(1, Some(&job))).await?,
        };
        let (mut pending, waiter) = Pending::bare(&**self.timeline());
        // SAFETY: the slot is given up below, and the caller vouches for the rest.
        let refusal = match unsafe { self.submit(job, None, Some(waiter), |_| {}) } {
            Ok(point) => {
                pending.point = Some(point);
                slot.forget();
                None
            }
            Err(error) => {
                drop(slot);
                Some(Box::new(error))
            }
        };
        let Some(error) = refusal else { return pending.await };
        // A task that retries for ever must still let its worker's others run.
        tokio::task::coop::consume_budget().await;
        Err(*error)
    }

    /// # Safety
    ///
    /// As for [`Timeline::submit`], except that this checks whose the buffers are.
    pub(crate) unsafe fn submit(
        &self,
        job: Arc<Job>,
        chain: Option<Chain>,
        waiter: Option<Waiter>,
        foreign: impl FnOnce(&Job),
    ) -> Result<Point> {
        job.check_is_on(&self.device)?;
        let submission = Submission { stream: self.index, job, chain, waiter };
        // SAFETY: the buffers are this device's, and the caller vouches for the rest.
        unsafe { self.timeline().submit(submission, foreign) }
    }

    pub(crate) fn timeline(&self) -> &Arc<Timeline> {
        &self.device.inner.timeline
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("device", &self.device).field("index", &self.index).finish()
    }
}
