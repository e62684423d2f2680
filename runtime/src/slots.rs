//! A stream's queue slots, and how much is asked of them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::{Semaphore, SemaphorePermit};

/// Each submission uses up one slot, and returns it on retiring.
pub(crate) struct Slots {
    free: Semaphore,
    pub depth: usize,
    /// Slots that tasks are waiting for.
    wanted: AtomicUsize,
}

struct Wanting<'a>(&'a AtomicUsize, usize);

impl Drop for Wanting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

impl Slots {
    pub fn new(depth: usize) -> Self {
        Self { free: Semaphore::new(depth), depth, wanted: AtomicUsize::new(0) }
    }

    /// Waits, first come first served, for at most `depth` slots. `None` once closed.
    pub async fn acquire(&self, count: usize) -> Option<SemaphorePermit<'_>> {
        let _wanting = (self.free.available_permits() < count).then(|| {
            self.wanted.fetch_add(count, Relaxed);
            Wanting(&self.wanted, count)
        });
        self.free.acquire_many(count as u32).await.ok()
    }

    /// One slot, unless none is free. That passes nobody, since waiters are served first.
    #[inline]
    pub fn try_acquire(&self) -> Option<SemaphorePermit<'_>> {
        self.free.try_acquire().ok()
    }

    pub fn release(&self, count: usize) {
        self.free.add_permits(count);
    }

    pub fn close(&self) {
        self.free.close();
    }

    /// Slots that are in use, reserved or waited for.
    #[inline]
    pub fn load(&self) -> usize {
        // After a fault, a slot may have been returned twice.
        self.depth.saturating_sub(self.free.available_permits()) + self.wanted.load(Relaxed)
    }
}
