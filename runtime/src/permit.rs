//! Submission: checking operations and enqueueing them, without waiting.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;

use crate::backend::Point;
use crate::buffer::{Region, element_size};
use crate::job::Job;
use crate::param::Args;
use crate::staging::Lease;
use crate::ticket::Waiter;
use crate::track::Chain;
use crate::{Buffer, Error, Kernel, Param, Pinned, Result, Stream, Ticket};

/// What to [reserve](Stream::reserve).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// Queue slots: one per launch or copy.
    pub operations: usize,
    /// The size of the buffer that [`Permit::staging`] will return.
    pub staging_bytes: usize,
}

/// The right to enqueue a chain of operations on one stream, from [`Stream::reserve`].
///
/// Its calls enqueue at once and never block. They run in order, perhaps interleaved with those
/// of other permits on the stream. A call that returns an error has enqueued nothing.
///
/// Dropping a permit returns what it has not used, and leaves its chain to run to the end.
pub struct Permit {
    stream: Stream,
    slots: usize,
    staging: Option<Lease>,
    staging_taken: bool,
    chain: Chain,
    last: Option<Point>,
}

impl Permit {
    /// Takes over `slots` that were acquired from the stream.
    pub(crate) fn new(stream: Stream, slots: usize, staging: Option<Lease>) -> Self {
        Self { stream, slots, staging, staging_taken: false, chain: Chain::default(), last: None }
    }

    /// The stream that it is for.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Takes the reserved staging, as `staging_bytes / size_of::<T>()` elements.
    ///
    /// The memory is recycled without being cleared: its contents are initialised but unspecified.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if it has been taken already.
    pub fn staging<T: Pod>(&mut self) -> Result<Pinned<T>> {
        element_size::<T>()?;
        if std::mem::replace(&mut self.staging_taken, true) {
            return Err(Error::invalid_argument("the permit's staging has been taken already"));
        }
        Pinned::new(self.staging.take())
    }

    /// Enqueues a kernel. Its outcome arrives with the chain's later tickets.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if no slot is left, if the kernel or a buffer is another
    /// device's, or if an [`Out`](crate::Out) overlaps another argument. Any error of the kernel's
    /// shape function, or of the driver.
    #[track_caller]
    pub fn launch<P: Param>(&mut self, kernel: &Kernel<P>, args: P::Arg<'_>) -> Result<()> {
        self.enqueue(kernel.bind(&self.stream.device, &args, Args::new::<P>(&args))?)
    }

    /// Enqueues a copy that fills `to` from the start of `from`. The ticket gives `from` back.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if no slot is left, if `from` is shorter than `to`, or if either
    /// is another device's.
    pub fn copy_in<T: Pod>(
        &mut self,
        from: Pinned<T>,
        to: &mut Buffer<T>,
    ) -> Result<Ticket<Pinned<T>>> {
        self.copy(from, &to.region, Job::copy_in)
    }

    /// Enqueues a copy of all of `from` to the start of `to`. The ticket gives `to` back.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if no slot is left, if `to` is shorter than `from`, or if either
    /// is another device's.
    pub fn copy_out<T: Pod>(
        &mut self,
        from: &Buffer<T>,
        to: Pinned<T>,
    ) -> Result<Ticket<Pinned<T>>> {
        self.copy(to, &from.region, |to, from| Job::copy_out(from, to))
    }

    /// Ends the chain. The ticket resolves when all of it has run, with its first failure if any.
    ///
    /// # Errors
    ///
    /// [`Error::Fault`] if the device is already known to be lost.
    pub fn finish(mut self) -> Result<Ticket<()>> {
        let timeline = self.stream.timeline();
        timeline.health()?;
        let (mut ticket, waiter) = Ticket::bare(timeline);
        match self.last.take() {
            Some(last) => {
                ticket.stands_for(last);
                timeline.close(last, &self.chain, Some(waiter));
            }
            None => waiter.call(None),
        }
        Ok(ticket)
    }

    /// Enqueues an operation that names no host memory, and whose function is this device's.
    pub(crate) fn enqueue(&mut self, job: Arc<Job>) -> Result<()> {
        self.submit(job, None).map(drop)
    }

    fn copy<T: Pod>(
        &mut self,
        pinned: Pinned<T>,
        region: &Region,
        job: fn(usize, &Region) -> Arc<Job>,
    ) -> Result<Ticket<Pinned<T>>> {
        if !pinned.is_from(&self.stream.device.inner.staging) {
            return Err(Error::invalid_argument("the staging belongs to another device"));
        }
        if size_of_val(&*pinned) < region.len() {
            return Err(Error::invalid_argument(format!(
                "staging of {} elements is too short for a buffer of {}",
                pinned.len(),
                region.len() / size_of::<T>()
            )));
        }
        let job = job(pinned.address(), region);
        let (mut ticket, waiter) = Ticket::new(self.stream.timeline(), pinned);
        ticket.stands_for(self.submit(job, Some(waiter))?);
        Ok(ticket)
    }

    fn submit(&mut self, job: Arc<Job>, waiter: Option<Waiter>) -> Result<Point> {
        if self.slots == 0 {
            return Err(Error::invalid_argument("the permit's operations are used up"));
        }
        let chain = Some(self.chain.clone());
        // SAFETY: there is a slot. `Kernel::bind` has checked a launch's function and overlaps, and
        // `copy` has moved a copy's staging into the waiter.
        let last = *self.last.insert(unsafe { self.stream.submit(job, chain, waiter, |_| {}) }?);
        self.slots -= 1;
        if self.slots == 0 {
            // The slots must return even if the permit stays in scope.
            self.close();
        }
        Ok(last)
    }

    /// Waits for another slot if none is left, so that a chain can be longer than the queue.
    pub(crate) async fn top_up(&mut self) -> Result<()> {
        if self.slots == 0 {
            self.stream.slots(1).await?.forget();
            self.slots = 1;
        }
        Ok(())
    }

    /// Makes sure that the chain so far will retire.
    fn close(&self) {
        if let Some(last) = self.last {
            self.stream.timeline().close(last, &self.chain, None);
        }
    }
}

/// Takes launches without waiting: a [`Permit`], or a graph's [`Recorder`](crate::Recorder). Code
/// that is generic over it serves chains and graphs alike.
pub trait Enqueue {
    /// As [`Permit::launch`].
    #[track_caller]
    fn launch<P: Param>(&mut self, kernel: &Kernel<P>, args: P::Arg<'_>) -> Result<()>;

    /// The stream that the launches go to, if that is known yet.
    fn on_stream(&self) -> Option<&Stream>;
}

impl Enqueue for Permit {
    fn launch<P: Param>(&mut self, kernel: &Kernel<P>, args: P::Arg<'_>) -> Result<()> {
        self.launch(kernel, args)
    }

    fn on_stream(&self) -> Option<&Stream> {
        Some(&self.stream)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.close();
        self.stream.timeline().slots(self.stream.index).release(self.slots);
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Permit").field("stream", &self.stream.index))
            .field("operations", &self.slots)
            .finish_non_exhaustive()
    }
}
