//! Several devices, shared by all tasks.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytemuck::Pod;
use rayon::ThreadPool;

use crate::buffer::Region;
use crate::error::catch_panic;
use crate::observe::{Batches, Monitor, OwnTask};
use crate::param::Args;
use crate::{Buffer, Config, Device, Error, Kernel, KernelDef, Param, Result, Spill, Stream, open};

/// The GPUs that a program uses, and the CPU beside them. Clones are the same pool.
///
/// With no GPU, the CPU takes their place. A device that faults gets no more work.
#[derive(Clone)]
pub struct Pool(Arc<Inner>);

struct Inner {
    /// The GPUs, and then the CPU.
    all: Vec<Device>,
    config: Config,
    fallback_reason: Option<Error>,
    opened: Instant,
    batches: Arc<Batches>,
    rotation: AtomicUsize,
    couriers: OnceLock<Result<Arc<ThreadPool>>>,
}

impl Pool {
    /// The default settings, to change and then [open](Config::open).
    pub fn builder() -> Config {
        Config::default()
    }

    pub(crate) fn new(
        all: Vec<Device>,
        config: Config,
        fallback_reason: Option<Error>,
    ) -> Result<Self> {
        let (opened, batches, (rotation, couriers)) =
            (Instant::now(), Arc::<Batches>::default(), Default::default());
        Monitor::start(&all, batches.clone(), config.stall_threshold)?;
        Ok(Self(Arc::new(Inner {
            all,
            config,
            fallback_reason,
            opened,
            batches,
            rotation,
            couriers,
        })))
    }

    pub(crate) fn config(&self) -> &Config {
        &self.0.config
    }

    pub(crate) fn age(&self) -> Duration {
        self.0.opened.elapsed()
    }

    pub(crate) fn batches(&self) -> &Batches {
        &self.0.batches
    }

    /// The GPUs, real or simulated, faulted or not. There may be none.
    pub fn gpus(&self) -> &[Device] {
        &self.0.all[..self.0.all.len() - 1]
    }

    /// The host's cores, as a device.
    pub fn cpu(&self) -> &Device {
        &self.0.all[self.gpus().len()]
    }

    /// Where work goes unless it spills: the GPUs, or the CPU if there are none. Never empty.
    pub fn devices(&self) -> &[Device] {
        &self.0.all[..self.gpus().len().max(1)]
    }

    /// The GPUs and then the CPU, by [`Device::index`].
    pub fn all_devices(&self) -> &[Device] {
        &self.0.all
    }

    /// Those of [`Pool::devices`] that have not faulted. [`Device::health`] tells about the rest.
    pub fn healthy(&self) -> impl Iterator<Item = &Device> {
        self.devices().iter().filter(|device| device.is_healthy())
    }

    /// Why [`Backend::Auto`](crate::Backend::Auto) took no GPU, if it did not.
    pub fn fallback_reason(&self) -> Option<&Error> {
        self.0.fallback_reason.as_ref()
    }

    /// When the CPU takes a GPU's jobs.
    pub fn spill(&self) -> Spill {
        self.0.config.spill
    }

    /// Whether no ordinary stream of a healthy device has a free slot.
    pub fn is_full(&self) -> bool {
        self.healthy().all(Device::is_full)
    }

    /// The least loaded stream of any healthy device. Ties take turns. If none is healthy, work on
    /// this stream fails with the fault.
    pub fn stream(&self) -> Stream {
        self.least_loaded().stream()
    }

    fn least_loaded(&self) -> &Device {
        let devices = self.devices();
        if let [only] = devices {
            return only;
        }
        let (before, after) =
            devices.split_at(self.0.rotation.fetch_add(1, Relaxed) % devices.len());
        let healthy = after.iter().chain(before).filter(|device| device.is_healthy());
        healthy.min_by_key(|device| device.load_rank()).unwrap_or(&devices[0])
    }

    /// The least loaded stream of the device that holds `buffer`.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the buffer is another pool's.
    pub fn stream_for<T>(&self, buffer: &Buffer<T>) -> Result<Stream> {
        self.home(&buffer.region).map(Device::stream)
    }

    fn home(&self, region: &Region) -> Result<&Device> {
        let home = self.0.all.iter().find(|device| region.is_on(device));
        home.ok_or_else(|| Error::invalid_argument("a buffer belongs to another pool"))
    }

    /// Makes a kernel ready to launch on every healthy GPU, and on the CPU if it has a host form.
    ///
    /// # Errors and cancel safety
    ///
    /// As for [`Device::load`].
    pub async fn load<P: Param>(&self, def: KernelDef<P>) -> Result<Kernel<P>> {
        def.load(self.devices(), self.0.all.get(self.devices().len())).await
    }

    /// [`Stream::launch`], on the least loaded stream of the device that holds the arguments.
    #[track_caller]
    pub fn launch<P: Param>(
        &self,
        kernel: &Kernel<P>,
        args: P::Arg<'_>,
    ) -> impl Future<Output = Result<()>> + Send + use<P> {
        let flat = Args::new::<P>(&args);
        let device = match flat.buffers().first() {
            Some((region, _)) => self.home(region),
            None => Ok(self.least_loaded()),
        };
        // No closure, which would hide the caller's location.
        let bound = match device {
            Ok(device) => kernel.bind(device, &args, flat).map(|job| (job, device.clone())),
            Err(error) => Err(error),
        };
        let bound = bound.map_err(Box::new);
        async move {
            let (job, device) = bound.map_err(|error| *error)?;
            device.into_stream().run(job).await
        }
    }

    /// [`Stream::download`], on the least loaded stream of the device that holds `buffer`.
    pub async fn download<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        self.stream_for(buffer)?.download(buffer).await
    }

    /// The most items that a [`Batcher`](crate::Batcher) fuses.
    pub fn max_batch(&self) -> usize {
        self.0.config.max_batch
    }

    /// Runs a task of our own, which must not depend on the user's executor. Its threads are apart
    /// from the workers, so that long CPU jobs do not hold it up.
    pub(crate) fn spawn(
        &self,
        own: OwnTask,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> Result<()> {
        let start = || open::threads("tigerlily-courier", self.cpu().threads().div_ceil(2).min(8));
        let couriers = self.0.couriers.get_or_init(start).clone()?;
        let schedule = move |task: async_task::Runnable| {
            own.woken();
            let span = own.0.clone();
            // A panic would otherwise end the process. It has dropped the task, which tells its waiters.
            couriers.spawn_fifo(move || _ = catch_panic("task", || span.in_scope(|| task.run())));
        };
        let (runnable, handle) = async_task::spawn(task, schedule);
        runnable.schedule();
        handle.detach();
        Ok(())
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.devices().iter().map(Device::to_string).collect();
        f.write_str(&names.join(" + "))
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pool").field(&self.0.all).finish()
    }
}
