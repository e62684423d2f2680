//! The caller's result vectors, while the tasks of a solve fill different parts of them.

use std::ops::Range;

use crate::{Error, Result};

pub(super) struct Results<const N: usize> {
    /// Owned here and untouched, so that `starts` stay valid.
    vectors: [Vec<f64>; N],
    starts: [*mut f64; N],
    len: usize,
}

// SAFETY: the pointers lead into vectors that move with them.
unsafe impl<const N: usize> Send for Results<N> {}
// SAFETY: the only shared access is `write`, whose callers promise not to overlap.
unsafe impl<const N: usize> Sync for Results<N> {}

impl<const N: usize> Results<N> {
    /// Reuses each of `vectors` that has `len` numbers, and replaces the others.
    pub(super) fn new(mut vectors: [Vec<f64>; N], len: usize) -> Result<Self> {
        for vector in vectors.iter_mut().filter(|vector| vector.len() != len) {
            let too_large = |()| Error::HostMemory(N * len * size_of::<f64>());
            *vector = bytemuck::try_zeroed_vec(len).map_err(too_large)?;
            #[cfg(target_os = "linux")]
            prefer_huge_pages(vector);
        }
        Ok(Self { starts: vectors.each_mut().map(|vector| vector.as_mut_ptr()), vectors, len })
    }

    /// # Safety
    /// Nothing else may touch `cells` of this variable meanwhile.
    #[inline(always)]
    pub(super) unsafe fn write<T>(
        &self,
        variable: usize,
        cells: Range<usize>,
        write: impl FnOnce(&mut [f64]) -> T,
    ) -> T {
        assert!(cells.start <= cells.end && cells.end <= self.len);
        // SAFETY: the range lies in an initialised vector, and the caller has it to itself.
        write(unsafe {
            std::slice::from_raw_parts_mut(self.starts[variable].add(cells.start), cells.len())
        })
    }

    pub(super) fn into_vectors(self) -> [Vec<f64>; N] {
        self.vectors
    }
}

/// Faulting in and freeing small pages takes longer than a solve on a GPU.
#[cfg(target_os = "linux")]
fn prefer_huge_pages(untouched: &mut [f64]) {
    const HUGE_PAGE: usize = 2 << 20;
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(untouched);
    if let Some(aligned) = bytes.get_mut(bytes.as_ptr().align_offset(HUGE_PAGE)..) {
        let len = aligned.len() / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: the pages lie inside the vector, and this advice does not change their contents.
        unsafe { libc::madvise(aligned.as_mut_ptr().cast(), len, libc::MADV_HUGEPAGE) };
    }
}
