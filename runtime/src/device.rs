//! The handle onto an open device.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use bytemuck::Pod;
use rayon::ThreadPool;
use tokio::sync::oneshot;

use crate::backend::{Driver, Op, cuda};
use crate::buffer::{Region, element_size};
use crate::error::catch_panic;
use crate::pool::Pool;
use crate::staging::Staging;
use crate::timeline::Timeline;
use crate::{Buffer, DeviceBuilder, Error, Kernel, KernelDef, Param, Result, Stream};

/// A GPU or the host's cores, with its streams and pools. Clones are the same device.
///
/// Dropping the last handle never blocks. Work in flight finishes and resolves its tickets, and
/// memory is freed in the background after that.
#[derive(Clone)]
pub struct Device {
    pub(crate) inner: Arc<Inner>,
}

pub(crate) struct Inner {
    pub id: u64,
    pub description: String,
    pub fallback_reason: Option<Error>,
    pub driver: Arc<dyn Driver>,
    pub gpu: Option<cuda::Gpu>,
    pub workers: Arc<ThreadPool>,
    pub timeline: Arc<Timeline>,
    pub queue_depth: usize,
    pub memory: Arc<Pool>,
    pub staging: Staging,
    pub rotation: AtomicUsize,
    pub launches: AtomicU64,
    pub copies: AtomicU64,
}

impl Drop for Inner {
    fn drop(&mut self) {
        // Every permit holds the device, so all chains have been closed.
        if let Some(bell) = &self.timeline.bell {
            bell.close();
        }
    }
}

/// A device's counters. Sizes are after rounding up to the pools' size classes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Device blocks, staging blocks, events and streams created so far. Flat once warm.
    pub driver_allocations: u64,
    /// Kernels submitted.
    pub launches: u64,
    /// Copies submitted, counting each piece.
    pub copies: u64,
    /// Device memory held by buffers and by operations in flight.
    pub device_bytes_in_use: u64,
    /// The most that `device_bytes_in_use` has been.
    pub peak_device_bytes: u64,
    /// Device memory that waits in the pool.
    pub device_bytes_idle: u64,
    /// Staging held by permits, [`Pinned`](crate::Pinned) buffers and copies in flight.
    pub staging_bytes_in_use: u64,
    /// The most that `staging_bytes_in_use` has been.
    pub peak_staging_bytes: u64,
    /// Staging that waits in the pool.
    pub staging_bytes_idle: u64,
}

impl Device {
    /// Starts choosing and configuring a device.
    pub fn builder() -> DeviceBuilder {
        DeviceBuilder::default()
    }

    /// Whether kernels run their CUDA form.
    pub fn is_gpu(&self) -> bool {
        self.inner.gpu.is_some()
    }

    /// Why [`Backend::Auto`](crate::Backend::Auto) took the CPU, if it did.
    pub fn fallback_reason(&self) -> Option<&Error> {
        self.inner.fallback_reason.as_ref()
    }

    /// The number of threads that run host forms and [`Device::compute`].
    pub fn threads(&self) -> usize {
        self.inner.workers.current_num_threads()
    }

    /// The number of streams.
    pub fn streams(&self) -> usize {
        self.inner.timeline.streams()
    }

    /// The most operations that one stream holds at once.
    pub fn queue_depth(&self) -> usize {
        self.inner.queue_depth
    }

    /// The most staging that may be reserved at once, over all streams.
    pub fn staging_bytes(&self) -> usize {
        self.inner.staging.budget
    }

    /// The counters as they stand.
    pub fn stats(&self) -> Stats {
        let (memory, staging) = (self.inner.memory.usage(), self.inner.staging.pool.usage());
        let streams_and_events = (self.streams() * (1 + self.queue_depth())) as u64;
        Stats {
            driver_allocations: streams_and_events + memory.allocations + staging.allocations,
            launches: self.inner.launches.load(Relaxed),
            copies: self.inner.copies.load(Relaxed),
            device_bytes_in_use: memory.in_use,
            peak_device_bytes: memory.peak,
            device_bytes_idle: memory.idle,
            staging_bytes_in_use: staging.in_use,
            peak_staging_bytes: staging.peak,
            staging_bytes_idle: staging.idle,
        }
    }

    /// The stream with the most free slots. Ties take turns.
    pub fn stream(&self) -> Stream {
        let (streams, first) = (self.streams(), self.inner.rotation.fetch_add(1, Relaxed));
        let index = (0..streams)
            .map(|offset| (first % streams + offset) % streams)
            .min_by_key(|&index| {
                std::cmp::Reverse(self.inner.timeline.slots(index).available_permits())
            })
            .unwrap_or_default();
        Stream { device: self.clone(), index }
    }

    /// The bytes that new buffers could take: free memory, and what waits in the pool.
    ///
    /// # Cancel safety
    ///
    /// It has no effects.
    pub async fn free_memory(&self) -> Result<u64> {
        let driver = self.inner.driver.clone();
        let free = blocking::unblock(move || driver.free_memory()).await?;
        Ok(free + self.inner.memory.usage().idle)
    }

    /// Allocates `len` zeroed elements, aligned to at least 128 bytes. It takes a slot on some
    /// stream to clear them.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`] if they do not fit, on the host too.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future returns any memory to the pool.
    pub async fn zeroed<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let buffer = self.unwritten(len).await?;
        self.stream().run(Op::Zero(buffer.region.clone())).await?;
        Ok(buffer)
    }

    /// Recycled memory, which the caller overwrites before anyone else sees it.
    pub(crate) async fn unwritten<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let bytes = len.saturating_mul(element_size::<T>()?);
        let block = self.inner.memory.take(bytes, &self.inner.timeline).await?;
        Ok(Buffer::new(Region::new(block, bytes)))
    }

    /// Makes a kernel ready to launch. Compiling and loading happen on background threads, so
    /// several loads that are awaited together run at once.
    ///
    /// # Errors
    ///
    /// [`Error::MissingForm`], [`Error::Compile`] or [`Error::Signature`].
    ///
    /// # Cancel safety
    ///
    /// A compilation that has begun still finishes, and fills the cache.
    pub async fn load<P: Param>(&self, def: KernelDef<P>) -> Result<Kernel<P>> {
        def.load(self).await
    }

    /// Runs CPU work in the device's rayon pool, which a GPU has too, and so off the executor.
    ///
    /// # Errors
    ///
    /// [`Error::Panicked`] if `work` panics.
    ///
    /// # Cancel safety
    ///
    /// Once the future has been polled, `work` runs to its end regardless.
    pub async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        self.inner.workers.spawn(move || drop(sender.send(catch_panic("compute", work))));
        receiver.await.unwrap_or_else(|_| Err(self.inner.timeline.fault()))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.inner.description)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.inner.description).finish()
    }
}
