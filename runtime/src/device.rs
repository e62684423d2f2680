//! The handle onto an open device.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use asyncband::oneshot;
use bytemuck::Pod;
use crossbeam_utils::CachePadded;
use rayon::ThreadPool;

use crate::allocator::Allocator;
use crate::backend::cuda::Cuda;
use crate::backend::host::Host;
use crate::backend::{Driver, Streams};
use crate::buffer::{Region, element_size};
use crate::error::catch_panic;
use crate::job::Job;
use crate::observe::{Computed, compute_span};
use crate::staging::Staging;
use crate::timeline::Timeline;
use crate::{Buffer, GpuInfo, Kernel, KernelDef, Param, Result, Stream, background};

/// A GPU or the host's cores, with its streams and pools. Clones are the same device.
///
/// Dropping the last handle never blocks. Work in flight finishes and resolves its tickets, and
/// memory is freed in the background after that.
#[derive(Clone)]
pub struct Device {
    pub(crate) inner: Arc<Inner>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Gpu,
    Simulated,
    Cpu,
}

/// A device's driver, for what only one backend offers.
pub(crate) enum Engine {
    Cuda(Arc<Cuda>),
    Host(Arc<Host>),
}

pub(crate) struct Inner {
    pub index: usize,
    pub kind: Kind,
    pub engine: Engine,
    pub driver: Arc<dyn Driver>,
    pub workers: Arc<ThreadPool>,
    pub timeline: Arc<Timeline>,
    pub streams: Streams,
    pub memory: Arc<Allocator>,
    pub staging: Staging,
    pub computed: Arc<Computed>,
    // Every worker writes this, so it keeps clear of the fields that every worker reads.
    pub rotation: CachePadded<AtomicUsize>,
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
    /// Kernels and graphs submitted.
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
    /// Its place in [`Pool::all_devices`](crate::Pool::all_devices), for data kept by device.
    pub fn index(&self) -> usize {
        self.inner.index
    }

    /// Whether it is a real GPU, on which kernels run their CUDA form.
    pub fn is_gpu(&self) -> bool {
        self.inner.kind == Kind::Gpu
    }

    /// What the driver says of it, if it is a real GPU.
    pub fn gpu_info(&self) -> Option<&GpuInfo> {
        if let Engine::Cuda(cuda) = &self.inner.engine { Some(&cuda.gpu.info) } else { None }
    }

    /// Whether the device can still run work.
    ///
    /// # Errors
    ///
    /// [`Error::Fault`](crate::Error::Fault) once a fault has been noticed.
    pub fn health(&self) -> Result<()> {
        self.inner.timeline.health()
    }

    pub(crate) fn is_healthy(&self) -> bool {
        self.inner.timeline.fate.fault().is_none()
    }

    /// The number of threads that run host forms and [`Device::compute`].
    pub fn threads(&self) -> usize {
        self.inner.workers.current_num_threads()
    }

    /// The number of ordinary streams.
    pub fn streams(&self) -> usize {
        self.inner.streams.ordinary
    }

    /// The most operations that one stream holds at once.
    pub fn queue_depth(&self) -> usize {
        self.inner.streams.depth
    }

    /// The most staging that may be reserved at once, over all streams.
    pub fn staging_bytes(&self) -> usize {
        self.inner.staging.budget
    }

    /// The counters as they stand.
    pub fn stats(&self) -> Stats {
        let (memory, staging) = (self.inner.memory.usage(), self.inner.staging.pool.usage());
        let streams_and_events = (self.inner.streams.all() * (1 + 3 * self.queue_depth())) as u64;
        let (launches, copies) = self.inner.timeline.counts();
        Stats {
            driver_allocations: streams_and_events + memory.allocations + staging.allocations,
            launches,
            copies,
            device_bytes_in_use: memory.in_use,
            peak_device_bytes: memory.peak,
            device_bytes_idle: memory.idle,
            staging_bytes_in_use: staging.in_use,
            peak_staging_bytes: staging.peak,
            staging_bytes_idle: staging.idle,
        }
    }

    /// The ordinary stream with the least [load](Stream::load). Ties take turns.
    pub fn stream(&self) -> Stream {
        self.next_in_turn(0..self.streams())
    }

    /// The least loaded stream of high priority, or an ordinary one if there is none. A GPU starts
    /// its blocks ahead of others that are waiting, but interrupts none.
    pub fn urgent_stream(&self) -> Stream {
        match self.inner.streams.urgent {
            0 => self.stream(),
            urgent => self.next_in_turn(self.streams()..self.streams() + urgent),
        }
    }

    fn next_in_turn(&self, streams: Range<usize>) -> Stream {
        let first = streams.start + self.inner.rotation.fetch_add(1, Relaxed) % streams.len();
        let [later, earlier] = [first..streams.end, streams.start..first]
            .map(|part| self.inner.timeline.least_loaded(part));
        let (_, index) = if earlier.0 < later.0 { earlier } else { later };
        Stream { device: self.clone(), index }
    }

    /// For work that is submitted at once, so that ties need not take turns. A lone task then
    /// keeps to one stream, which the driver serves a little faster.
    pub(crate) fn into_stream(self) -> Stream {
        Stream { index: self.inner.timeline.least_loaded(0..self.streams()).1, device: self }
    }

    /// The load of its least loaded ordinary stream, and of all of them.
    pub(crate) fn load_rank(&self) -> (usize, usize) {
        let loads = (0..self.streams()).map(|index| self.inner.timeline.slots(index).load());
        loads.fold((usize::MAX, 0), |(least, sum), load| (least.min(load), sum + load))
    }

    pub(crate) fn is_full(&self) -> bool {
        self.load_rank().0 >= self.queue_depth()
    }

    /// The bytes that new buffers could take: free memory and idle blocks, within the budget.
    ///
    /// # Cancel safety
    ///
    /// It has no effects.
    pub async fn free_memory(&self) -> Result<u64> {
        let driver = self.inner.driver.clone();
        let free = background::run(move || driver.free_memory()).await?;
        Ok((free + self.inner.memory.usage().idle).min(self.inner.memory.headroom()))
    }

    /// Allocates `len` zeroed elements, aligned to at least 128 bytes. It takes a slot on some
    /// stream to clear them.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory) if they do not fit, on the host too, even
    /// once the work in flight has ended and idle blocks have been freed.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future returns any memory to the pool.
    pub async fn zeroed<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.clear(self.unwritten(len).await?).await
    }

    /// As [`Device::zeroed`], for a buffer that will soon be dropped. If memory is short, it waits
    /// its turn for as long as other scratch buffers could make room.
    ///
    /// Take one for all that a job needs, before any staging, and [slice](Buffer::slice) it. Tasks
    /// that wait for a second while they hold one can block each other.
    ///
    /// # Errors and cancel safety
    ///
    /// As for [`Device::zeroed`].
    pub async fn scratch<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let region = self.borrow(len.saturating_mul(element_size::<T>()?)).await?;
        self.clear(Buffer::new(region)).await
    }

    async fn clear<T>(&self, buffer: Buffer<T>) -> Result<Buffer<T>> {
        self.stream().run(Job::zero(&buffer.region)).await?;
        Ok(buffer)
    }

    /// Scratch memory, which the caller overwrites before anyone else sees it.
    pub(crate) async fn borrow(&self, bytes: usize) -> Result<Region> {
        let block = self.inner.memory.borrow(bytes, &self.inner.timeline).await?;
        Ok(Region::pooled(self, block, bytes))
    }

    /// Recycled memory, which the caller overwrites before anyone else sees it.
    pub(crate) async fn unwritten<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let bytes = len.saturating_mul(element_size::<T>()?);
        let block = self.inner.memory.take(bytes, &self.inner.timeline).await?;
        Ok(Buffer::new(Region::pooled(self, block, bytes)))
    }

    /// Allocates `count` staging areas of `bytes` each ahead of need, or as many as the budget holds.
    /// Otherwise a program allocates whenever it has more in use at once than ever before.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    ///
    /// # Cancel safety
    ///
    /// What it has allocated stays in the pool.
    pub async fn prepare_staging(&self, count: usize, bytes: usize) -> Result<()> {
        let Inner { staging, timeline, .. } = &*self.inner;
        let mut blocks = Vec::new();
        for _ in 0..count.min(staging.budget / bytes.max(1)) {
            blocks.push(staging.pool.take(bytes, timeline).await?);
        }
        Ok(())
    }

    /// Makes a kernel ready to launch on this device. Compiling happens on background threads, so
    /// several loads that are awaited together run at once.
    ///
    /// # Errors
    ///
    /// [`MissingForm`](crate::Error::MissingForm), [`Compile`](crate::Error::Compile) or
    /// [`Signature`](crate::Error::Signature).
    ///
    /// # Cancel safety
    ///
    /// A compilation that has begun still finishes, and fills the cache.
    pub async fn load<P: Param>(&self, def: KernelDef<P>) -> Result<Kernel<P>> {
        def.load(std::slice::from_ref(self), None).await
    }

    /// Runs CPU work in the device's rayon pool, which a GPU has too, and so off the executor.
    ///
    /// # Errors
    ///
    /// [`Error::Panicked`](crate::Error::Panicked) if `work` panics.
    ///
    /// # Cancel safety
    ///
    /// Once the future has been polled, `work` runs to its end regardless.
    pub async fn compute<T, F>(&self, work: F) -> Result<T>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let ((sender, receiver), span) = (oneshot::channel(), compute_span::<F>());
        let computed = self.inner.computed.clone();
        self.inner.workers.spawn(move || {
            drop(sender.send(span.in_scope(|| computed.count(|| catch_panic("compute", work)))));
        });
        receiver.await.unwrap_or_else(|_| Err(self.inner.timeline.fault()))
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.inner, &other.inner)
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.inner.engine, self.inner.kind, self.threads()) {
            (Engine::Cuda(cuda), ..) => f.write_str(&cuda.gpu.info.name),
            (_, Kind::Simulated, _) => write!(f, "simulated GPU {}", self.index()),
            (.., 1) => f.write_str("CPU, 1 thread"),
            (.., threads) => write!(f, "CPU, {threads} threads"),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({}: {self})", self.index())
    }
}
