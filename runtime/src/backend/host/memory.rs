//! Host memory that fails with an error rather than by the out-of-memory killer.

use std::alloc::{self, Layout};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{ptr, slice};

use rayon::ThreadPool;
use rayon::prelude::*;
use sysinfo::{MemoryRefreshKind, System};

use crate::backend::ALIGN;
use crate::{Error, Result};

/// Smaller blocks are worth neither a look at free memory nor several threads.
const LARGE: usize = 4 << 20;

/// The bytes of RAM that this process can still take, within its container's limit.
///
/// It reads a few small system files. Where the system does not tell, it returns `u64::MAX / 2`.
pub fn host_free_memory() -> u64 {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    if system.total_memory() == 0 {
        return u64::MAX / 2;
    }
    // A cgroup's own free figure counts the page cache as used, though it would be evicted.
    let allowed = system.cgroup_limits().map(|group| group.total_memory.saturating_sub(group.rss));
    system.available_memory().min(allowed.unwrap_or(u64::MAX))
}

/// Allocates and touches `bytes > 0`, so that the next look at free memory counts them.
pub(super) fn allocate(bytes: usize, workers: &ThreadPool) -> Result<usize> {
    let claim = Claim::new(bytes, "host")?;
    let layout = Layout::from_size_align(bytes, ALIGN).map_err(|_| claim.refused())?;
    // SAFETY: the size is not zero.
    let start = unsafe { alloc::alloc(layout) };
    if start.is_null() {
        return Err(claim.refused());
    }
    // SAFETY: this is the fresh allocation, seen as uninitialised.
    let block = unsafe { slice::from_raw_parts_mut(start.cast::<MaybeUninit<u8>>(), bytes) };
    let clear = |part: &mut [MaybeUninit<u8>]| part.fill(MaybeUninit::new(0));
    if bytes > LARGE {
        prefer_huge_pages(block);
        workers.install(|| block.par_chunks_mut(LARGE).for_each(clear));
    } else {
        clear(block);
    }
    Ok(start.expose_provenance())
}

/// Asks Linux to back fresh `memory` with huge pages, which are quicker to fault in and to walk.
pub fn prefer_huge_pages<T>(memory: &mut [T]) {
    const HUGE_PAGE: usize = 2 << 20;
    let (start, bytes) = (memory.as_mut_ptr().cast::<u8>(), size_of_val(memory));
    let skipped = start.align_offset(HUGE_PAGE);
    let whole = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    #[cfg(target_os = "linux")]
    if whole > 0 {
        // SAFETY: the range lies in `memory`, and this advice changes none of its contents.
        unsafe { libc::madvise(start.add(skipped).cast(), whole, libc::MADV_HUGEPAGE) };
    }
}

/// # Safety
///
/// The arguments describe one live result of [`allocate`], which nothing uses.
pub(super) unsafe fn free(address: usize, bytes: usize) {
    // SAFETY: `allocate` made this block, with this layout.
    unsafe {
        let layout = Layout::from_size_align_unchecked(bytes, ALIGN);
        alloc::dealloc(ptr::with_exposed_provenance_mut(address), layout);
    }
}

/// Bytes that are being allocated, which the system may not count as used yet.
static CLAIMED: AtomicU64 = AtomicU64::new(0);

/// Keeps concurrent allocations from each counting on the same free memory.
pub(crate) struct Claim {
    bytes: u64,
    memory: &'static str,
}

impl Claim {
    pub fn new(bytes: usize, memory: &'static str) -> Result<Self> {
        let requested = bytes as u64;
        let free = if bytes < LARGE { u64::MAX } else { host_free_memory() };
        let claim = |claimed: u64| claimed.checked_add(requested).filter(|&all| all <= free);
        match CLAIMED.fetch_update(SeqCst, SeqCst, claim) {
            Ok(_) => Ok(Self { bytes: requested, memory }),
            Err(claimed) => Err(Error::OutOfMemory {
                memory,
                requested,
                available: free.saturating_sub(claimed),
            }),
        }
    }

    /// The error for when the allocator says no after all.
    pub fn refused(&self) -> Error {
        Error::OutOfMemory {
            memory: self.memory,
            requested: self.bytes,
            available: host_free_memory(),
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        CLAIMED.fetch_sub(self.bytes, SeqCst);
    }
}
