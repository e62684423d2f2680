//! Size-class pools, so that a warm program never calls the driver's allocator.

use std::collections::HashMap;
use std::future::poll_fn;
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::backend::{Driver, Space};
use crate::background::{self, Serial};
use crate::observe::{Resource, Waits, Want};
use crate::timeline::Timeline;
use crate::{Error, Result};

const SMALLEST_CLASS: usize = 512;
/// Idle blocks are kept up to this many bytes, or up to the peak use if that is more.
const ALWAYS_KEPT: u64 = 256 << 20;

/// Rounds up to one of 16 sizes per doubling, which wastes under 6.25% of a large block.
fn size_class(bytes: usize) -> usize {
    let step = (1 << bytes.max(1).ilog2().saturating_sub(4)).max(SMALLEST_CLASS);
    // No allocator grants the saturated size, so the usual error follows.
    bytes.max(1).checked_next_multiple_of(step).unwrap_or(usize::MAX)
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub allocations: u64,
    pub reuses: u64,
    pub in_use: u64,
    pub peak: u64,
    pub idle: u64,
    /// The part of `in_use` that is [borrowed](Allocator::borrow).
    borrowed: u64,
}

/// How much an allocator may hold, in use and idle together.
#[derive(Clone, Copy)]
pub(crate) enum Limit {
    /// It fails rather than pass this.
    Hard(u64),
    /// It frees its idle blocks rather than pass this. Its callers bound the rest.
    Soft(u64),
}

#[derive(Default)]
struct State {
    /// Addresses of unused blocks, by size class.
    idle: HashMap<usize, Vec<usize>>,
    usage: Usage,
}

pub(crate) struct Allocator {
    driver: Arc<dyn Driver>,
    space: Space,
    limit: Limit,
    state: Mutex<State>,
    /// Makes every change to the total that it holds.
    grower: Serial,
    /// Borrowers that found no room, in order of arrival.
    borrowers: asyncband::mutex::Mutex<()>,
    /// Rung when a block comes back, and on a fault.
    returned: Arc<Notify>,
    pub waits: Arc<Waits>,
}

impl Allocator {
    pub fn new(
        driver: Arc<dyn Driver>,
        space: Space,
        limit: Limit,
        returned: Arc<Notify>,
    ) -> Arc<Self> {
        let (state, grower, borrowers) = Default::default();
        let waits = match space {
            Space::Device => Waits::reported(Resource::new("Memory"), "memory"),
            Space::Staging => Waits::reported(Resource::new("Staging"), "staging"),
        };
        Arc::new(Self { driver, space, limit, state, grower, borrowers, returned, waits })
    }

    pub fn usage(&self) -> Usage {
        self.state.lock().usage
    }

    pub fn budget(&self) -> Option<u64> {
        if let Limit::Hard(limit) = self.limit { Some(limit) } else { None }
    }

    /// What the limit leaves for new blocks.
    pub fn headroom(&self) -> u64 {
        self.budget().map_or(u64::MAX, |budget| budget.saturating_sub(self.usage().in_use))
    }

    /// Returns a block of at least `bytes`, with whatever its last user left in it.
    pub async fn take(self: &Arc<Self>, bytes: usize, timeline: &Arc<Timeline>) -> Result<Block> {
        let in_use = self.usage().in_use;
        match self.try_take(bytes, false, timeline).await {
            Err(error) if could_fit(&error, in_use) => {}
            taken => return taken,
        }
        let take = Box::pin(self.take_after_draining(bytes, false, timeline));
        self.waits.during(|| Want::amount(bytes), take).await
    }

    /// As [`Allocator::take`], but waits its turn while other borrowers' blocks could make room.
    pub async fn borrow(self: &Arc<Self>, bytes: usize, timeline: &Arc<Timeline>) -> Result<Block> {
        if self.borrowers.try_lock().is_some() {
            match self.try_take(bytes, true, timeline).await {
                Err(Error::OutOfMemory { .. }) => {}
                taken => return taken,
            }
        }
        self.waits
            .during(|| Want::amount(bytes), Box::pin(self.borrow_in_turn(bytes, timeline)))
            .await
    }

    async fn borrow_in_turn(
        self: &Arc<Self>,
        bytes: usize,
        timeline: &Arc<Timeline>,
    ) -> Result<Block> {
        let _turn = self.borrowers.lock().await;
        loop {
            let (returned, borrowed) = (self.returned.notified(), self.usage().borrowed);
            match self.try_take(bytes, true, timeline).await {
                Err(error) if could_fit(&error, borrowed.max(self.usage().borrowed)) => {
                    returned.await
                }
                Err(_) => return self.take_after_draining(bytes, true, timeline).await,
                taken => return taken,
            }
        }
    }

    /// Operations in flight may be all that still holds some blocks.
    async fn take_after_draining(
        self: &Arc<Self>,
        bytes: usize,
        borrowed: bool,
        timeline: &Arc<Timeline>,
    ) -> Result<Block> {
        let (mut drain, mut drained) = (pin!(timeline.drain()), false);
        loop {
            let (mut returned, in_use) = (pin!(self.returned.notified()), self.usage().in_use);
            match self.try_take(bytes, borrowed, timeline).await {
                Err(error) if !drained && could_fit(&error, in_use) => {}
                taken => return taken,
            }
            drained = poll_fn(|cx| match drain.as_mut().poll(cx) {
                Poll::Ready(()) => Poll::Ready(true),
                Poll::Pending => returned.as_mut().poll(cx).map(|()| false),
            })
            .await;
        }
    }

    async fn try_take(
        self: &Arc<Self>,
        bytes: usize,
        borrowed: bool,
        timeline: &Timeline,
    ) -> Result<Block> {
        let size = size_class(bytes);
        let block = match self.reuse(size, borrowed) {
            Some(block) => Ok(block),
            None => {
                let this = self.clone();
                self.grower.run(move || this.grow(size, borrowed)).await
            }
        };
        // A fault releases blocks whose events never fired. None of them may be used again.
        timeline.health()?;
        block.map_err(|error| timeline.escalate(error))
    }

    fn reuse(self: &Arc<Self>, size: usize, borrowed: bool) -> Option<Block> {
        let mut state = self.state.lock();
        let address = state.idle.get_mut(&size)?.pop()?;
        state.usage.idle -= size as u64;
        state.usage.reuses += 1;
        Some(self.lend(&mut state.usage, address, size, borrowed))
    }

    fn grow(self: &Arc<Self>, size: usize, borrowed: bool) -> Result<Block> {
        if let Some(block) = self.reuse(size, borrowed) {
            return Ok(block);
        }
        let (Limit::Hard(limit) | Limit::Soft(limit)) = self.limit;
        let (requested, Usage { in_use, idle, peak, .. }) = (size as u64, self.usage());
        if (in_use + idle).saturating_add(requested) > limit || idle > peak.max(ALWAYS_KEPT) {
            let available = limit.saturating_sub(self.trim());
            if matches!(self.limit, Limit::Hard(_)) && requested > available {
                return Err(Error::OutOfMemory { memory: "budgeted", requested, available });
            }
        }
        let address = match self.driver.allocate(self.space, size) {
            Err(Error::OutOfMemory { .. }) => {
                self.trim();
                self.driver.allocate(self.space, size)
            }
            other => other,
        }?;
        let usage = &mut self.state.lock().usage;
        usage.allocations += 1;
        Ok(self.lend(usage, address, size, borrowed))
    }

    fn lend(
        self: &Arc<Self>,
        usage: &mut Usage,
        address: usize,
        size: usize,
        borrowed: bool,
    ) -> Block {
        usage.in_use += size as u64;
        usage.borrowed += if borrowed { size as u64 } else { 0 };
        usage.peak = usage.peak.max(usage.in_use);
        Block { allocator: self.clone(), address, size, borrowed }
    }

    /// Frees the idle blocks, and returns the bytes still held. It blocks.
    fn trim(&self) -> u64 {
        let (free, held) = self.take_idle();
        free();
        held
    }

    fn take_idle(&self) -> (impl FnOnce() + Send + use<>, u64) {
        let mut state = self.state.lock();
        state.usage.idle = 0;
        let (idle, driver, space) = (mem::take(&mut state.idle), self.driver.clone(), self.space);
        let free = move || {
            for (size, addresses) in idle {
                for address in addresses {
                    // SAFETY: `grow` allocated it so, and no `Block` refers to an idle address.
                    unsafe { driver.free(space, address, size) };
                }
            }
        };
        (free, state.usage.in_use)
    }
}

/// Whether an allocation failed that `more` bytes would have let through.
fn could_fit(error: &Error, more: u64) -> bool {
    matches!(*error, Error::OutOfMemory { requested, available, .. }
        if more > 0 && requested <= available.saturating_add(more))
}

impl Drop for Allocator {
    fn drop(&mut self) {
        background::clean_up(self.take_idle().0);
    }
}

/// Sole use of a piece of memory, which goes back to its allocator on drop.
pub(crate) struct Block {
    allocator: Arc<Allocator>,
    address: usize,
    size: usize,
    borrowed: bool,
}

impl Block {
    pub fn address(&self) -> usize {
        self.address
    }

    pub fn is_from(&self, allocator: &Arc<Allocator>) -> bool {
        Arc::ptr_eq(&self.allocator, allocator)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut state = self.allocator.state.lock();
        state.idle.entry(self.size).or_default().push(self.address);
        state.usage.in_use -= self.size as u64;
        state.usage.idle += self.size as u64;
        state.usage.borrowed -= if self.borrowed { self.size as u64 } else { 0 };
        drop(state);
        self.allocator.returned.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_fit_and_waste_little() {
        for bytes in (0..40).flat_map(|shift| [(1 << shift) - 1, 1 << shift, (1 << shift) + 1]) {
            let class = size_class(bytes);
            assert!(class >= bytes && class - bytes <= (bytes / 16).max(SMALLEST_CLASS));
            assert_eq!(size_class(class), class);
        }
        assert_eq!(size_class(usize::MAX - 1), usize::MAX);
    }
}
