//! Opens the devices that the options ask for, and says what fits in their memory.

use std::fmt;
use std::num::NonZero;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tigerlily_fmm::{Method, Settings};
use tigerlily_runtime::{Backend, Config, Pool, Spill, host_free_memory};

use crate::console;
use crate::options::{DeviceChoice, MachineOptions, SpillChoice};

/// Density, potential and acceleration, with room for the coarser copies that output makes.
const HOST_BYTES_PER_CELL: u64 = 48;

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

pub fn threads(options: &MachineOptions) -> usize {
    options.threads.unwrap_or_else(cores)
}

/// Opens devices that can solve with `settings`, and says which they are.
pub async fn open_pool(options: &MachineOptions, settings: &Settings) -> Result<Pool> {
    let backend = match (options.device, settings.method) {
        (DeviceChoice::Cuda, Method::List) => {
            bail!("gravity_kernel=list runs only on the CPU, so it cannot go with device=cuda")
        }
        (DeviceChoice::Cpu, _) | (DeviceChoice::Auto, Method::List) => Backend::Cpu,
        (DeviceChoice::Auto, _) => Backend::Auto,
        (DeviceChoice::Cuda, _) => Backend::Cuda,
        (DeviceChoice::Sim, _) => Backend::Sim { seed: 1 },
    };
    let opened = configure(options)?.backend(backend).open().await;
    let pool = opened.with_context(|| format!("cannot use device={}", options.device))?;
    match pool.fallback_reason() {
        Some(reason) => console::report("device", format_args!("{pool} ({reason})")),
        None => console::report("device", &pool),
    }
    Ok(pool)
}

/// Octo-Tiger's files often hold its defaults, which turn GPUs and batching off.
fn configure(options: &MachineOptions) -> Result<Config> {
    let mut config = Pool::builder().threads(threads(options)).spill(match options.spill {
        SpillChoice::Faster => Spill::Faster,
        SpillChoice::Busy => Spill::Busy,
        SpillChoice::Never => Spill::Never,
    });
    config = config.stall_threshold(Duration::from_secs_f64(options.diagnostics.stall_seconds));
    match (options.number_gpus, &options.gpus) {
        (Some(count @ 1..), Some(list)) if count != list.0.len() => {
            bail!("number_gpus is {count}, but gpus lists {}", list.0.len())
        }
        (_, Some(list)) => config = config.gpus(list.0.clone()),
        (Some(0), None) => {
            console::note("number_gpus=0 does not turn the GPUs off; device=cpu does")
        }
        (Some(count), None) => config = config.gpus(0..count),
        (None, None) => {}
    }
    match options.executors_per_gpu {
        Some(0) => console::note("executors_per_gpu=0 does not turn the GPUs off; device=cpu does"),
        Some(streams) => config = config.streams_per_gpu(streams),
        None => {}
    }
    if options.executors_per_gpu == Some(1) {
        console::note("executors_per_gpu=1 keeps copies from overlapping kernels, which is slower");
    }
    if let Some(depth) = options.max_gpu_executor_queue_length {
        config = config.queue_depth(depth.min(256));
    }
    if let Some(leaves) = options.max_kernels_fused {
        if leaves < 128 {
            console::note(format_args!(
                "max_kernels_fused={leaves} makes many small launches, which is slower"
            ));
        }
        config = config.max_batch(leaves);
    }
    Ok(config)
}

/// The memory that was free when it was measured.
pub struct FreeMemory {
    host: u64,
    /// `None` if the devices work in the host's memory.
    gpu: Option<u64>,
}

impl FreeMemory {
    pub async fn measure(pool: &Pool) -> Result<Self> {
        let gpus = pool.gpus().iter().filter(|device| device.is_gpu());
        let mut free = Vec::new();
        for gpu in gpus {
            free.push(gpu.free_memory().await?);
        }
        // They get equal shares of the work.
        let gpu = free.iter().min().map(|least| least * free.len() as u64);
        let host = host_free_memory();
        Ok(Self { host, gpu })
    }

    /// Whether there is room for a solver of `solver_bytes`, and for our copy of its `cells`.
    pub fn holds(&self, cells: usize, solver_bytes: u64) -> bool {
        let ours = (cells as u64).saturating_mul(HOST_BYTES_PER_CELL);
        match self.gpu {
            Some(gpu) => solver_bytes <= gpu && ours <= self.host,
            None => solver_bytes.saturating_add(ours) <= self.host,
        }
    }
}

impl fmt::Display for FreeMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gibibytes = |bytes: u64| bytes as f64 / f64::from(1 << 30);
        write!(f, "{:.1} GiB free on the host", gibibytes(self.host))?;
        match self.gpu {
            Some(gpu) => write!(f, ", {:.1} GiB on GPUs", gibibytes(gpu)),
            None => Ok(()),
        }
    }
}
