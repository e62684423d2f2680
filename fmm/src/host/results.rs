//! The caller's result vectors, while the tasks of a solve fill different parts of them.

use rayon::prelude::*;
use tigerlily_runtime::prefer_huge_pages;

use crate::{Error, Result};

const PAGE: usize = 4 << 10;
const HUGE_PAGE: usize = 2 << 20;
/// Results of more bytes than this would not stay in the cache, so they are written past it.
const CACHED: usize = 32 << 20;

pub(super) struct Results<const N: usize> {
    /// Owned here and untouched, so that `starts` stay valid.
    vectors: [Vec<f64>; N],
    starts: [*mut f64; N],
    len: usize,
}

// SAFETY: the pointers lead into vectors that move with them.
unsafe impl<const N: usize> Send for Results<N> {}
// SAFETY: the only shared access is through `writer`, whose callers promise not to overlap.
unsafe impl<const N: usize> Sync for Results<N> {}

impl<const N: usize> Results<N> {
    /// Reuses each of `vectors` that has `len` numbers, and replaces the others.
    pub(super) fn new(mut vectors: [Vec<f64>; N], len: usize) -> Result<Self> {
        vectors.par_iter_mut().filter(|vector| vector.len() != len).try_for_each(|vector| {
            let too_large = |()| Error::HostMemory(N * len * size_of::<f64>());
            *vector = bytemuck::try_zeroed_vec(len).map_err(too_large)?;
            fault_in(bytemuck::cast_slice_mut(vector));
            Ok::<_, Error>(())
        })?;
        Ok(Self { starts: vectors.each_mut().map(|vector| vector.as_mut_ptr()), vectors, len })
    }

    /// Lends `fill` a function that copies values to a variable, from a given cell on.
    ///
    /// # Safety
    /// Until this returns, `fill` writes no cell twice, and nothing else touches those it writes.
    pub(super) unsafe fn writer<T>(
        &self,
        fill: impl FnOnce(&dyn Fn(usize, usize, &[f64])) -> T,
    ) -> T {
        let filled = fill(&|variable, start, values| {
            assert!(start + values.len() <= self.len);
            // SAFETY: the range lies in the vector, the caller has it to itself, and the fence
            // below comes before its next use.
            unsafe {
                let to = self.starts[variable].add(start);
                if N * self.len * size_of::<f64>() > CACHED {
                    uncached::copy(values, to);
                } else {
                    to.copy_from(values.as_ptr(), values.len());
                }
            }
        });
        uncached::fence();
        filled
    }

    pub(super) fn into_vectors(self) -> [Vec<f64>; N] {
        self.vectors
    }
}

/// Maps fresh memory, a huge page to a thread. Pieces that met in an unmapped huge page would each
/// clear one, and small pages take longer to map and to free than a solve on a GPU.
fn fault_in(zeros: &mut [u8]) {
    prefer_huge_pages(zeros);
    let Some(aligned) = zeros.get_mut(zeros.as_ptr().align_offset(HUGE_PAGE)..) else { return };
    aligned.par_chunks_mut(HUGE_PAGE).for_each(|huge| {
        huge.iter_mut().step_by(PAGE).for_each(|byte| *byte = std::hint::black_box(0));
    });
}

#[cfg(target_arch = "x86_64")]
mod uncached {
    use std::arch::x86_64::{_mm_sfence, _mm_stream_si64};

    /// # Safety
    /// `to` has room for `values`, and this thread calls [`fence`] before anything uses it again.
    pub(super) unsafe fn copy(values: &[f64], to: *mut f64) {
        for (index, value) in values.iter().enumerate() {
            // SAFETY: passed on from the caller.
            unsafe { _mm_stream_si64(to.add(index).cast(), value.to_bits().cast_signed()) };
        }
    }

    pub(super) fn fence() {
        // SAFETY: every x86-64 has SSE.
        unsafe { _mm_sfence() };
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod uncached {
    /// # Safety
    /// `to` has room for `values`.
    pub(super) unsafe fn copy(values: &[f64], to: *mut f64) {
        // SAFETY: passed on from the caller.
        unsafe { to.copy_from(values.as_ptr(), values.len()) };
    }

    pub(super) fn fence() {}
}
