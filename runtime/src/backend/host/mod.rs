//! The host as a device: streams are queues that a rayon pool works through.

mod execute;
mod memory;
mod poison;
mod queues;
mod replay;
mod schedule;
mod simulation;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use rayon::ThreadPool;

pub(crate) use self::execute::Function;
pub(crate) use self::memory::Claim;
pub use self::memory::{host_free_memory, prefer_huge_pages};
pub(crate) use self::poison::Poison;
use self::queues::Queues;
use self::schedule::Scheduler;
use self::simulation::{Controls, Simulation};
use super::{Driver, Entered, Point, Space, Streams, Times, Timing};
use crate::fault::Fate;
use crate::job::Job;
use crate::timeline::Timeline;
use crate::{Error, Result};

/// What decides when streams take their steps.
enum Stepper {
    Cpu(Arc<Scheduler>),
    Simulated(Arc<Simulation>),
}

pub(crate) struct Host {
    stepper: Stepper,
    workers: Arc<ThreadPool>,
    fate: Arc<Fate>,
    /// The size of a simulated device's memory, and how much of it is allocated.
    capacity: AtomicU64,
    allocated: AtomicU64,
}

impl Host {
    /// With a seed, this is a simulated device.
    pub fn new(workers: Arc<ThreadPool>, streams: Streams, seed: Option<u64>) -> Self {
        let fate = Arc::<Fate>::default();
        let stepper = match seed {
            None => Stepper::Cpu(Scheduler::new(workers.clone(), streams)),
            Some(seed) => {
                Stepper::Simulated(Simulation::new(workers.clone(), streams, seed, fate.clone()))
            }
        };
        Self { stepper, workers, fate, capacity: u64::MAX.into(), allocated: 0.into() }
    }

    pub fn is_simulated(&self) -> bool {
        matches!(self.stepper, Stepper::Simulated(_))
    }

    pub fn control(&self, change: impl FnOnce(&mut Controls)) {
        if let Stepper::Simulated(simulation) = &self.stepper {
            simulation.change(|_, controls| change(controls));
        }
    }

    pub fn limit_memory(&self, bytes: u64) {
        self.capacity.store(bytes, Relaxed);
    }

    fn room(&self) -> u64 {
        self.capacity.load(Relaxed).saturating_sub(self.allocated.load(Relaxed))
    }

    fn push(&self, stream: usize, push: impl FnOnce(&mut Queues)) -> Result<()> {
        match &self.stepper {
            Stepper::Cpu(scheduler) => scheduler.push(stream, push),
            Stepper::Simulated(simulation) => simulation.change(|queues, _| push(queues)),
        }
        Ok(())
    }
}

impl Driver for Host {
    fn is_polled(&self) -> bool {
        false
    }

    fn fate(&self) -> Arc<Fate> {
        self.fate.clone()
    }

    fn allocate(&self, space: Space, bytes: usize) -> Result<usize> {
        let (requested, available) = (space.on_device(bytes), self.room());
        if requested > available && self.capacity.load(Relaxed) < u64::MAX {
            return Err(Error::OutOfMemory { memory: "GPU", requested, available });
        }
        let address = memory::allocate(bytes, &self.workers)?;
        self.allocated.fetch_add(requested, Relaxed);
        Ok(address)
    }

    unsafe fn free(&self, space: Space, address: usize, bytes: usize) {
        // SAFETY: passed on from the caller.
        unsafe { memory::free(address, bytes) };
        self.allocated.fetch_sub(space.on_device(bytes), Relaxed);
    }

    fn free_memory(&self) -> Result<u64> {
        Ok(host_free_memory().min(self.room()))
    }

    fn enter(&self) -> Result<Entered> {
        Ok(Entered::default())
    }

    unsafe fn enqueue(&self, _: &Entered, at: Point, job: &Arc<Job>, _: Timing) -> Result<()> {
        self.push(at.stream, |queues| queues.enqueue(at.stream, job.clone()))
    }

    fn record(&self, _: &Entered, at: Point, timeline: &Arc<Timeline>) -> Result<()> {
        self.push(at.stream, |queues| queues.record(at, timeline.clone()))
    }

    fn wait(&self, stream: usize, on: Point) -> Result<()> {
        self.push(stream, |queues| queues.wait(stream, on))
    }

    fn is_unstarted(&self, job: &Job) -> bool {
        !self.is_simulated() && job.started.get().is_none()
    }

    fn times(&self, _: Point, job: &Job, _: Timing, _: Instant) -> Option<Times> {
        let ran = &job.outcome.get()?.ran;
        Some(Times { start: Some(ran.start), end: ran.end })
    }

    fn query(&self, at: Point) -> Result<bool> {
        Ok(match &self.stepper {
            Stepper::Cpu(scheduler) => scheduler.has_fired(at),
            Stepper::Simulated(simulation) => simulation.has_fired(at),
        })
    }
}

impl Space {
    fn on_device(self, bytes: usize) -> u64 {
        match self {
            Space::Device => bytes as u64,
            Space::Staging => 0,
        }
    }
}
