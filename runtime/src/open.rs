//! Finding the devices that a [`Config`] asks for, and opening them.

use std::sync::Arc;

use cudarc::driver::CudaContext;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::allocator::{Allocator, Limit};
use crate::backend::cuda::{self, Cuda, Gpu};
use crate::backend::host::Host;
use crate::backend::{Driver, Space, Streams};
use crate::device::{Engine, Inner, Kind};
use crate::staging::Staging;
use crate::timeline::Timeline;
use crate::{Backend, Config, Device, Error, Pool, Result, background, reaper};

impl Config {
    /// Opens the devices, on a background thread.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] for a setting out of range, or a GPU that a machine with GPUs
    /// does not have. With [`Backend::Cuda`], also [`Error::NoDriver`], [`Error::NoGpu`] and
    /// [`Error::NoNvrtc`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future closes whatever was opened.
    pub async fn open(self) -> Result<Pool> {
        background::run(move || {
            self.validate()?;
            match self.backend {
                Backend::Cpu | Backend::Sim { .. } => self.open_pool(Vec::new(), None),
                Backend::Cuda => self.open_pool(self.find_gpus()?, None),
                Backend::Auto => match self.find_gpus().and_then(|gpus| self.open_pool(gpus, None))
                {
                    Ok(pool) => Ok(pool),
                    Err(error @ Error::InvalidArgument(_)) => Err(error),
                    Err(reason) => self.open_pool(Vec::new(), Some(reason)),
                },
            }
        })
        .await
    }

    /// Opens a device on each of your own contexts, in place of `backend` and `gpus`. Their
    /// settings are left as they are, except that peer access is enabled between them.
    ///
    /// # Errors and cancel safety
    ///
    /// As for [`Config::open`] with [`Backend::Cuda`].
    pub async fn open_on(
        self,
        contexts: impl IntoIterator<Item = Arc<CudaContext>>,
    ) -> Result<Pool> {
        let contexts: Vec<_> = contexts.into_iter().collect();
        let config = self.backend(Backend::Cuda).gpus(0..contexts.len());
        background::run(move || {
            config.validate()?;
            config.open_pool(contexts.into_iter().map(Gpu::adopt).collect::<Result<_>>()?, None)
        })
        .await
    }

    fn find_gpus(&self) -> Result<Vec<Gpu>> {
        if let Some(ordinals) = &self.gpus {
            return ordinals.iter().copied().map(Gpu::open).collect();
        }
        let (mut usable, mut obstacle) = (Vec::new(), None);
        for ordinal in 0..cuda::count()? {
            match Gpu::open(ordinal).and_then(Gpu::unless_faulted) {
                Ok(gpu) => usable.push(gpu),
                Err(error) => {
                    tracing::warn!(ordinal, %error, "leaving out a GPU");
                    obstacle.get_or_insert(error);
                }
            }
        }
        if usable.is_empty() { Err(obstacle.unwrap_or(Error::NoGpu)) } else { Ok(usable) }
    }

    fn open_pool(&self, gpus: Vec<Gpu>, fallback_reason: Option<Error>) -> Result<Pool> {
        let seed = if let Backend::Sim { seed } = self.backend { Some(seed) } else { None };
        let count = seed.map_or(gpus.len(), |_| self.gpus.as_ref().map_or(1, Vec::len));
        let streams = Streams {
            ordinary: self.streams(count.max(1))?,
            urgent: self.urgent_streams,
            depth: self.queue_depth,
        };
        let workers = threads("tigerlily", self.thread_count())?;
        let host = |index: usize| {
            let seed = seed.map(|seed| seed.wrapping_add((index as u64) << 32));
            Engine::Host(Arc::new(Host::new(workers.clone(), streams, seed)))
        };

        cuda::enable_peer_access(&gpus);
        let mut engines = Vec::new();
        for gpu in gpus {
            engines.push((Kind::Gpu, Engine::Cuda(Arc::new(Cuda::open(gpu, streams)?))));
        }
        engines.extend((engines.len()..count).map(|index| (Kind::Simulated, host(index))));
        engines.push((Kind::Cpu, host(count)));
        let open =
            |(index, (kind, engine))| self.open_device(index, kind, engine, streams, &workers);
        let devices = engines.into_iter().enumerate().map(open).collect::<Result<_>>()?;
        Pool::new(devices, self.clone(), fallback_reason)
    }

    fn open_device(
        &self,
        index: usize,
        kind: Kind,
        engine: Engine,
        streams: Streams,
        workers: &Arc<ThreadPool>,
    ) -> Result<Device> {
        let driver: Arc<dyn Driver> = match &engine {
            Engine::Cuda(cuda) => cuda.clone(),
            Engine::Host(host) => host.clone(),
        };
        let staging = Staging::new(driver.clone(), self.staging_bytes);
        let name = match kind {
            Kind::Gpu => format!("GPU {index}"),
            Kind::Simulated => format!("simulated GPU {index}"),
            Kind::Cpu => "CPU".into(),
        };
        let timeline = Timeline::new(
            driver.clone(),
            name.into(),
            streams,
            [staging.credit.clone(), staging.mapped_credit.clone()],
        );
        timeline.health()?;
        reaper::spawn(&timeline)?;
        let limit = self.device_bytes.map_or(Limit::Soft(u64::MAX), Limit::Hard);
        let inner = Inner {
            index,
            kind,
            engine,
            memory: Allocator::new(
                driver.clone(),
                Space::Device,
                limit,
                timeline.memory_returned.clone(),
            ),
            driver,
            workers: workers.clone(),
            timeline,
            streams,
            staging,
            computed: Arc::default(),
            rotation: Default::default(),
        };
        Ok(Device { inner: Arc::new(inner) })
    }
}

pub(crate) fn threads(name: &'static str, count: usize) -> Result<Arc<ThreadPool>> {
    let pool = ThreadPoolBuilder::new()
        .num_threads(count)
        .thread_name(move |index| format!("{name}-{index}"))
        // Kernels keep tiles on the stack, and work stealing nests them.
        .stack_size(16 << 20)
        .build();
    pool.map(Arc::new).map_err(|error| Error::Thread(error.to_string()))
}
