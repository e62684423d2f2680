//! Size-class pools, so that a warm program never calls the driver's allocator.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::backend::{Driver, Space};
use crate::timeline::Timeline;
use crate::{Error, Result};

const SMALLEST_CLASS: usize = 512;

/// Rounds up to one of 16 sizes per doubling, which wastes under 6.25% of a large block.
fn size_class(bytes: usize) -> usize {
    let step = (1 << bytes.max(1).ilog2().saturating_sub(4)).max(SMALLEST_CLASS);
    // No allocator grants the saturated size, so the usual error follows.
    bytes.max(1).checked_next_multiple_of(step).unwrap_or(usize::MAX)
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Usage {
    pub allocations: u64,
    pub in_use: u64,
    pub peak: u64,
    pub idle: u64,
}

/// Addresses of unused blocks, by size class.
type Idle = HashMap<usize, Vec<usize>>;

#[derive(Default)]
struct State {
    idle: Idle,
    usage: Usage,
}

pub(crate) struct Pool {
    driver: Arc<dyn Driver>,
    space: Space,
    /// Rather than grow past this many bytes, the pool first frees its idle blocks.
    high_water: u64,
    state: Mutex<State>,
}

impl Pool {
    pub fn new(driver: Arc<dyn Driver>, space: Space, high_water: u64) -> Arc<Self> {
        Arc::new(Self { driver, space, high_water, state: Mutex::default() })
    }

    pub fn usage(&self) -> Usage {
        self.state.lock().usage
    }

    /// Returns a block of at least `bytes`, with whatever its last user left in it.
    pub async fn take(self: &Arc<Self>, bytes: usize, timeline: &Timeline) -> Result<Block> {
        let size = size_class(bytes);
        let block = match self.reuse(size) {
            Some(block) => Ok(block),
            None => {
                let pool = self.clone();
                blocking::unblock(move || pool.grow(size)).await
            }
        };
        // A fault releases blocks whose events never fired. None of them may be used again.
        timeline.health()?;
        block
    }

    fn reuse(self: &Arc<Self>, size: usize) -> Option<Block> {
        let mut state = self.state.lock();
        let address = state.idle.get_mut(&size)?.pop()?;
        state.usage.idle -= size as u64;
        Some(self.lend(&mut state.usage, address, size))
    }

    fn grow(self: &Arc<Self>, size: usize) -> Result<Block> {
        let usage = self.usage();
        if (usage.in_use + usage.idle).saturating_add(size as u64) > self.high_water {
            self.trim();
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
        Ok(self.lend(usage, address, size))
    }

    fn lend(self: &Arc<Self>, usage: &mut Usage, address: usize, size: usize) -> Block {
        usage.in_use += size as u64;
        usage.peak = usage.peak.max(usage.in_use);
        Block { pool: self.clone(), address, size }
    }

    fn trim(&self) {
        self.take_idle()();
    }

    /// Empties the pool, and returns the blocking work of freeing what it held.
    fn take_idle(&self) -> impl FnOnce() + Send + use<> {
        let mut state = self.state.lock();
        state.usage.idle = 0;
        let (idle, driver, space) = (mem::take(&mut state.idle), self.driver.clone(), self.space);
        move || {
            for (size, addresses) in idle {
                for address in addresses {
                    // SAFETY: `grow` allocated it so, and no `Block` refers to an idle address.
                    unsafe { driver.free(space, address, size) };
                }
            }
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        blocking::unblock(self.take_idle()).detach();
    }
}

/// Sole use of a piece of memory, which goes back to its pool on drop.
pub(crate) struct Block {
    pool: Arc<Pool>,
    address: usize,
    size: usize,
}

impl Block {
    pub fn address(&self) -> usize {
        self.address
    }

    pub fn is_from(&self, pool: &Arc<Pool>) -> bool {
        Arc::ptr_eq(&self.pool, pool)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut state = self.pool.state.lock();
        state.idle.entry(self.size).or_default().push(self.address);
        state.usage.in_use -= self.size as u64;
        state.usage.idle += self.size as u64;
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
