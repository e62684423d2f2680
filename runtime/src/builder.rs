//! Choosing, configuring and opening a device.

use std::num::NonZero;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::backend::cuda::{Cuda, Gpu};
use crate::backend::host::Host;
use crate::backend::{ALIGN, Driver, Space};
use crate::device::Inner;
use crate::pool::Pool;
use crate::reaper::{self, Bell};
use crate::staging::Staging;
use crate::timeline::Timeline;
use crate::{Device, Error, Result};

/// Where work runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    /// The first GPU if the driver and NVRTC are usable, and otherwise the CPU.
    #[default]
    Auto,
    /// The host's cores.
    Cpu,
    /// The first GPU, or an error that says what is missing.
    Cuda,
    /// The host's cores, holding operations back and running them in a shuffled order that
    /// respects only streams and waits. For tests: a missing dependency gives a wrong result.
    Sim {
        /// Seeds the shuffle.
        seed: u64,
    },
}

/// The settings of a device, from [`Device::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct DeviceBuilder {
    backend: Backend,
    threads: Option<usize>,
    streams: usize,
    queue_depth: usize,
    staging_bytes: usize,
}

impl Default for DeviceBuilder {
    fn default() -> Self {
        Self {
            backend: Backend::Auto,
            threads: None,
            streams: 8,
            queue_depth: 128,
            staging_bytes: 256 << 20,
        }
    }
}

impl DeviceBuilder {
    /// Where work runs. The default is [`Backend::Auto`].
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Threads for host forms and [`Device::compute`], 1 to 4,096. The default is one per core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Streams, 1 to 1,024. The default is 8.
    pub fn streams(self, streams: usize) -> Self {
        Self { streams, ..self }
    }

    /// Operations that each stream holds at once, 1 to 1,024. The default is 128, which stays well
    /// short of filling the driver's own queue.
    pub fn queue_depth(self, queue_depth: usize) -> Self {
        Self { queue_depth, ..self }
    }

    /// Staging that may be reserved at once, 256 bytes to 256 GiB. The default is 256 MiB. It is
    /// allocated as it is needed.
    pub fn staging_bytes(self, staging_bytes: usize) -> Self {
        Self { staging_bytes, ..self }
    }

    /// Opens the device, on a background thread.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] for a setting out of range. With [`Backend::Cuda`], also
    /// [`Error::NoDriver`], [`Error::NoGpu`] and [`Error::NoNvrtc`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future closes whatever was opened.
    pub async fn open(self) -> Result<Device> {
        blocking::unblock(move || self.open_blocking()).await
    }

    fn open_blocking(self) -> Result<Device> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);

        let Self { backend, threads, streams, queue_depth, staging_bytes } = self;
        let threads =
            threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, NonZero::get));
        check("threads", threads, 1..=4096)?;
        check("streams", streams, 1..=1024)?;
        check("queue_depth", queue_depth, 1..=1024)?;
        check("staging_bytes", staging_bytes, 2 * ALIGN as u64..=256 << 30)?;
        let workers = workers(threads)?;

        let open_cuda = || Cuda::open(Gpu::open(0)?, streams, queue_depth);
        let (cuda, fallback_reason) = match backend {
            Backend::Cuda => (Some(open_cuda()?), None),
            Backend::Auto => {
                open_cuda().map_or_else(|why| (None, Some(why)), |cuda| (Some(cuda), None))
            }
            Backend::Cpu | Backend::Sim { .. } => (None, None),
        };
        let gpu = cuda.as_ref().map(Cuda::gpu);
        let host = |seed| Arc::new(Host::new(workers.clone(), streams, queue_depth, seed));
        let threads = format!("{threads} thread{}", if threads == 1 { "" } else { "s" });
        let (description, driver): (_, Arc<dyn Driver>) = match (cuda, backend) {
            (Some(cuda), _) => (cuda.gpu().info.name.clone(), Arc::new(cuda)),
            (None, Backend::Sim { seed }) => {
                (format!("simulated device, seed {seed}, {threads}"), host(Some(seed)))
            }
            (None, _) => (format!("CPU, {threads}"), host(None)),
        };

        let staging = Staging::new(driver.clone(), staging_bytes);
        let bell = gpu.is_some().then(Bell::default);
        let timeline =
            Timeline::new(driver.clone(), streams, queue_depth, staging.credit.clone(), bell);
        reaper::spawn(&timeline)?;
        let inner = Inner {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            description,
            fallback_reason,
            memory: Pool::new(driver.clone(), Space::Device, u64::MAX),
            driver,
            gpu,
            workers,
            timeline,
            queue_depth,
            staging,
            rotation: 0.into(),
            launches: 0.into(),
            copies: 0.into(),
        };
        Ok(Device { inner: Arc::new(inner) })
    }
}

fn check(setting: &str, value: usize, range: RangeInclusive<u64>) -> Result<()> {
    if range.contains(&(value as u64)) {
        return Ok(());
    }
    let (least, most) = range.into_inner();
    Err(Error::invalid_argument(format!("{setting} must be from {least} to {most}, not {value}")))
}

fn workers(threads: usize) -> Result<Arc<ThreadPool>> {
    let pool = ThreadPoolBuilder::new()
        .num_threads(threads)
        .thread_name(|index| format!("tigerlily-{index}"))
        // Kernels keep tiles on the stack, and work stealing nests them.
        .stack_size(16 << 20)
        .build();
    pool.map(Arc::new).map_err(|error| Error::Thread(error.to_string()))
}
