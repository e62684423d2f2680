//! Pinned host memory for copies, and the budget that bounds it.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::{fmt, ptr, slice};

use asyncband::semaphore::{OwnedSemaphorePermit, Semaphore};
use bytemuck::Pod;

use crate::allocator::{Allocator, Block, Limit};
use crate::backend::{ALIGN, Driver, Space};
use crate::buffer::element_size;
use crate::observe::Want;
use crate::timeline::Timeline;
use crate::{Error, Result};

/// One credit stands for [`ALIGN`] bytes.
fn credits(bytes: usize) -> usize {
    bytes.div_ceil(ALIGN)
}

pub(crate) struct Staging {
    pub pool: Arc<Allocator>,
    pub budget: usize,
    pub credit: Arc<Semaphore>,
    /// Mapped memory is held for long, so it has as much again, and copies never wait for it.
    pub mapped_credit: Arc<Semaphore>,
}

impl Staging {
    pub fn new(driver: Arc<dyn Driver>, budget: usize) -> Self {
        // Room for idle blocks of other sizes keeps a program that alternates between sizes warm.
        let pool =
            Allocator::new(driver, Space::Staging, Limit::Soft(2 * budget as u64), Arc::default());
        let [credit, mapped_credit] = [(); 2].map(|()| Arc::new(Semaphore::new(credits(budget))));
        Self { pool, budget, credit, mapped_credit }
    }

    /// The largest area of which two fit at once.
    pub fn half(&self) -> usize {
        self.budget / 2 / ALIGN * ALIGN
    }

    /// Waits, first come first served, for `count` areas of `bytes` each, all at once.
    pub async fn lease(
        &self,
        count: usize,
        bytes: usize,
        timeline: &Arc<Timeline>,
    ) -> Result<Vec<Lease>> {
        let mut granted = self.credit(&self.credit, count, bytes, timeline).await?;
        let mut leases = Vec::with_capacity(count);
        for _ in 0..count {
            let block = self.pool.take(bytes, timeline).await?;
            leases.push(Lease { block, bytes, _credit: granted.split(credits(bytes)) });
        }
        Ok(leases)
    }

    pub async fn lease_one(
        &self,
        from: &Arc<Semaphore>,
        bytes: usize,
        timeline: &Arc<Timeline>,
    ) -> Result<Lease> {
        let _credit = Some(self.credit(from, 1, bytes, timeline).await?);
        Ok(Lease { block: self.pool.take(bytes, timeline).await?, bytes, _credit })
    }

    async fn credit(
        &self,
        from: &Arc<Semaphore>,
        count: usize,
        bytes: usize,
        timeline: &Timeline,
    ) -> Result<OwnedSemaphorePermit> {
        let (requested, limit) = (count.saturating_mul(bytes), self.budget);
        if requested > limit {
            return Err(Error::OverBudget { resource: "staging bytes", requested, limit });
        }
        let granted = from.clone().acquire_owned(count * credits(bytes));
        let granted = self.pool.waits.during(|| Want::amount(requested), granted).await;
        timeline.health().map(|()| granted)
    }
}

/// Untyped staging memory.
pub(crate) struct Lease {
    // Dropped before the credit, so that whoever gets the credit finds the block in the pool.
    block: Block,
    bytes: usize,
    _credit: Option<OwnedSemaphorePermit>,
}

impl Lease {
    pub fn address(&self) -> usize {
        self.block.address()
    }
}

/// Host memory that a device copies to and from at full speed, aligned to 128 bytes.
///
/// It comes from [`Permit::staging`](crate::Permit::staging), moves into a copy and comes back in
/// that copy's output, so the host and the device never have it at once. It counts against the
/// staging budget until it is dropped.
///
/// ```compile_fail,E0382
/// # use tigerlily_runtime::*;
/// fn copy(permit: &mut Permit, mut pinned: Pinned<f32>, buffer: &mut Buffer<f32>) {
///     let ticket = permit.copy_in(pinned, buffer);
///     pinned[0] = 1.0;
/// }
/// ```
pub struct Pinned<T> {
    /// `None` when empty.
    lease: Option<Lease>,
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl<T: Pod> Pinned<T> {
    pub(crate) fn new(lease: Option<Lease>) -> Result<Self> {
        let len = lease.as_ref().map_or(0, |lease| lease.bytes) / element_size::<T>()?;
        Ok(Self { lease, len, element: PhantomData })
    }

    pub(crate) fn address(&self) -> usize {
        self.lease.as_ref().map_or(ALIGN, Lease::address)
    }

    pub(crate) fn is_from(&self, staging: &Staging) -> bool {
        self.lease.as_ref().is_none_or(|lease| lease.block.is_from(&staging.pool))
    }
}

impl<T: Pod> Deref for Pinned<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the lease is sole use of `len` aligned, initialised elements, any bits are a
        // valid `T`, and a copy in flight owns the `Pinned`, so none is running.
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(self.address()), self.len) }
    }
}

impl<T: Pod> DerefMut for Pinned<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        let start = ptr::with_exposed_provenance_mut(self.address());
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(start, self.len) }
    }
}

impl<T> fmt::Debug for Pinned<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pinned").field("len", &self.len).finish_non_exhaustive()
    }
}
