//! The host as a device: streams are queues that a rayon pool works through.

mod execute;
mod memory;
mod poison;
mod queues;
mod schedule;

use std::sync::Arc;

use rayon::ThreadPool;

pub(crate) use self::execute::Function;
pub(crate) use self::memory::Claim;
pub use self::memory::host_free_memory;
pub(crate) use self::poison::Poison;
use self::schedule::Scheduler;
use super::{Driver, Job, Point, Space};
use crate::Result;
use crate::timeline::Timeline;

pub(crate) struct Host(Arc<Scheduler>);

impl Host {
    /// With a seed, this is the simulated device.
    pub fn new(workers: Arc<ThreadPool>, streams: usize, depth: usize, seed: Option<u64>) -> Self {
        Self(Scheduler::new(workers, streams, depth, seed))
    }
}

impl Driver for Host {
    fn allocate(&self, _: Space, bytes: usize) -> Result<usize> {
        memory::allocate(bytes, &self.0.workers)
    }

    unsafe fn free(&self, _: Space, address: usize, bytes: usize) {
        // SAFETY: passed on from the caller.
        unsafe { memory::free(address, bytes) }
    }

    fn free_memory(&self) -> Result<u64> {
        Ok(host_free_memory())
    }

    unsafe fn enqueue(&self, stream: usize, job: &Arc<Job>) -> Result<()> {
        self.0.push(stream, |queues| queues.enqueue(stream, job.clone()));
        Ok(())
    }

    fn record(&self, at: Point, timeline: &Arc<Timeline>) -> Result<()> {
        self.0.push(at.stream, |queues| queues.record(at, timeline.clone()));
        Ok(())
    }

    fn wait(&self, stream: usize, on: Point) -> Result<()> {
        self.0.push(stream, |queues| queues.wait(stream, on));
        Ok(())
    }

    fn query(&self, at: Point) -> Result<bool> {
        Ok(self.0.has_fired(at))
    }
}
