//! The settings of a pool.

use std::num::NonZero;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::backend::ALIGN;
use crate::{Error, Result};

/// Where work runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    /// The GPUs if the driver and NVRTC are usable, and otherwise the CPU.
    #[default]
    Auto,
    /// The host's cores.
    Cpu,
    /// The GPUs, or an error that says what is missing.
    Cuda,
    /// Simulated GPUs, for tests. They run host forms in a shuffled order that respects only
    /// streams and waits, so a missing dependency gives a wrong result. A
    /// [`Simulator`](crate::Simulator) can hold, slow or break each.
    Sim {
        /// Seeds the shuffle.
        seed: u64,
    },
}

/// When a job that could run on a GPU runs on the CPU instead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Spill {
    /// When measured costs say that it will end sooner there.
    #[default]
    Faster,
    /// When every stream is full.
    Busy,
    /// Never.
    Never,
}

/// The settings of a [`Pool`](crate::Pool): a builder, which also reads and writes with serde.
/// Each key is named as its method is, and may be left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[must_use]
pub struct Config {
    pub(crate) backend: Backend,
    pub(crate) gpus: Option<Vec<usize>>,
    streams_per_gpu: usize,
    max_streams: Option<usize>,
    pub(crate) urgent_streams: usize,
    pub(crate) queue_depth: usize,
    pub(crate) staging_bytes: usize,
    pub(crate) device_bytes: Option<u64>,
    threads: Option<usize>,
    pub(crate) spill: Spill,
    pub(crate) max_batch: usize,
    #[serde(with = "humantime_serde")]
    pub(crate) stall_threshold: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            backend: Backend::Auto,
            gpus: None,
            streams_per_gpu: 8,
            max_streams: None,
            urgent_streams: 1,
            queue_depth: 128,
            staging_bytes: 256 << 20,
            device_bytes: None,
            threads: None,
            spill: Spill::Faster,
            max_batch: 1024,
            stall_threshold: Duration::from_secs(10),
        }
    }
}

impl Config {
    /// Where work runs. The default is [`Backend::Auto`].
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Which GPUs, by CUDA's numbers: 1 to 64 of them. One that is listed twice gives two devices.
    /// The default is all that are usable, or one simulated GPU.
    pub fn gpus(self, gpus: impl IntoIterator<Item = usize>) -> Self {
        Self { gpus: Some(gpus.into_iter().take(65).collect()), ..self }
    }

    /// Ordinary streams on each device, 1 to 1,024. The default is 8.
    pub fn streams_per_gpu(self, streams_per_gpu: usize) -> Self {
        Self { streams_per_gpu, ..self }
    }

    /// The most ordinary streams over all GPUs, which get equal shares and at least one each.
    pub fn max_streams(self, max_streams: usize) -> Self {
        Self { max_streams: Some(max_streams), ..self }
    }

    /// Further streams on each device, of the highest priority, for
    /// [`Device::urgent_stream`](crate::Device::urgent_stream): 0 to 64. The default is 1.
    pub fn urgent_streams(self, urgent_streams: usize) -> Self {
        Self { urgent_streams, ..self }
    }

    /// Operations that each stream holds at once, 1 to 256, which stays short of filling the
    /// driver's own queue. The default is 128.
    pub fn queue_depth(self, queue_depth: usize) -> Self {
        Self { queue_depth, ..self }
    }

    /// Staging that may be reserved at once on each device, 256 bytes to 256 GiB. The default is
    /// 256 MiB. It is allocated as it is needed, and idle blocks may take as much again. So may
    /// [mapped](crate::Device::mapped) memory.
    pub fn staging_bytes(self, staging_bytes: usize) -> Self {
        Self { staging_bytes, ..self }
    }

    /// The most memory that each device's buffers may take, with its idle blocks. By default, all.
    pub fn device_bytes(self, device_bytes: u64) -> Self {
        Self { device_bytes: Some(device_bytes), ..self }
    }

    /// Threads for host forms and [`Device::compute`](crate::Device::compute), 1 to 4,096. The
    /// default is one per core.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// When the CPU takes a GPU's jobs. The default is [`Spill::Faster`].
    pub fn spill(self, spill: Spill) -> Self {
        Self { spill, ..self }
    }

    /// The most items that a [`Batcher`](crate::Batcher) fuses into one launch, 1 to 65,536. The
    /// default is 1,024.
    pub fn max_batch(self, max_batch: usize) -> Self {
        Self { max_batch, ..self }
    }

    /// How long an operation or a wait may last before it is reported as a
    /// [`Stall`](crate::observe::Stall): 10 ms or more. The default is 10 s. In a file, it is text
    /// such as `"500ms"`.
    pub fn stall_threshold(self, stall_threshold: Duration) -> Self {
        Self { stall_threshold, ..self }
    }

    pub(crate) fn thread_count(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        self.threads.unwrap_or_else(cores)
    }

    /// The ordinary streams on each of so many devices.
    pub(crate) fn streams(&self, devices: usize) -> Result<usize> {
        let total = self.max_streams.unwrap_or(usize::MAX);
        if total < devices {
            let problem = format!("max_streams is {total}, but {devices} devices need one each");
            return Err(Error::invalid_argument(problem));
        }
        Ok(self.streams_per_gpu.min(total / devices))
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.stall_threshold < Duration::from_millis(10) {
            let problem =
                format!("stall_threshold must be 10ms or more, not {:?}", self.stall_threshold);
            return Err(Error::invalid_argument(problem));
        }
        check("the number of gpus", self.gpus.as_ref().map_or(1, Vec::len), 1..=64)?;
        check("streams_per_gpu", self.streams_per_gpu, 1..=1024)?;
        check("urgent_streams", self.urgent_streams, 0..=64)?;
        check("queue_depth", self.queue_depth, 1..=256)?;
        check("staging_bytes", self.staging_bytes, 2 * ALIGN as u64..=256 << 30)?;
        check("threads", self.thread_count(), 1..=4096)?;
        check("max_batch", self.max_batch, 1..=1 << 16)
    }
}

fn check(setting: &str, value: usize, range: RangeInclusive<u64>) -> Result<()> {
    if range.contains(&(value as u64)) {
        return Ok(());
    }
    let (least, most) = range.into_inner();
    Err(Error::invalid_argument(format!("{setting} must be from {least} to {most}, not {value}")))
}
