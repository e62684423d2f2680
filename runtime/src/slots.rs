//! A stream's queue slots, and how much is asked of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use asyncband::semaphore::{Semaphore, SemaphorePermit};

use crate::job::Job;
use crate::observe::{Waits, Want};

/// Each submission uses up one slot, and returns it on retiring.
pub(crate) struct Slots {
    free: Semaphore,
    pub depth: usize,
    /// Slots that tasks are waiting for.
    wanted: AtomicUsize,
    pub waits: Arc<Waits>,
}

struct Wanting<'a>(&'a AtomicUsize, usize);

impl Drop for Wanting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

/// Lets every waiter through, now and later, to find that the device has faulted.
pub(crate) fn flood(semaphore: &Semaphore) {
    const PLENTY: usize = 1 << 44;
    if semaphore.available_permits() < PLENTY / 2 {
        semaphore.release(PLENTY);
    }
}

impl Slots {
    pub fn new(depth: usize, waits: Arc<Waits>) -> Self {
        Self { free: Semaphore::new(depth), depth, wanted: AtomicUsize::new(0), waits }
    }

    /// Waits, first come first served, for at most `depth` slots. `job` is what they are for.
    pub async fn acquire(&self, count: usize, job: Option<&Job>) -> SemaphorePermit<'_> {
        let _wanting = (self.free.available_permits() < count).then(|| {
            self.wanted.fetch_add(count, Relaxed);
            Wanting(&self.wanted, count)
        });
        let want = || Want { amount: count, work: job.map(Job::work) };
        self.waits.during(want, self.free.acquire(count)).await
    }

    /// One slot, unless none is free. That passes nobody, since waiters are served first.
    #[inline]
    pub fn try_acquire(&self) -> Option<SemaphorePermit<'_>> {
        self.free.try_acquire(1)
    }

    pub fn release(&self, count: usize) {
        self.free.release(count);
    }

    pub fn flood(&self) {
        flood(&self.free);
    }

    /// Slots that are in use or reserved.
    #[inline]
    pub fn taken(&self) -> usize {
        self.depth.saturating_sub(self.free.available_permits())
    }

    /// Slots that are in use, reserved or waited for.
    #[inline]
    pub fn load(&self) -> usize {
        self.taken() + self.wanted.load(Relaxed)
    }
}
