//! Opens the device that the options ask for, and says what fits in its memory.

use std::fmt;
use std::num::NonZero;

use anyhow::{Context, Result, bail};
use tigerlily_fmm::{Method, Settings};
use tigerlily_runtime::{Backend, Device, host_free_memory};

use crate::console;
use crate::options::{DeviceChoice, MachineOptions};

/// Density, potential and acceleration, with room for the coarser copies that output makes.
const HOST_BYTES_PER_CELL: u64 = 48;

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

pub fn threads(options: &MachineOptions) -> usize {
    options.threads.unwrap_or_else(cores)
}

/// Opens a device that can solve with `settings`, and says which it is.
pub async fn open_device(options: &MachineOptions, settings: &Settings) -> Result<Device> {
    let backend = match (options.device, settings.method) {
        (DeviceChoice::Cuda, Method::List) => {
            bail!("gravity_kernel=list runs only on the CPU, so it cannot go with device=cuda")
        }
        (DeviceChoice::Cpu, _) | (DeviceChoice::Auto, Method::List) => Backend::Cpu,
        (DeviceChoice::Auto, _) => Backend::Auto,
        (DeviceChoice::Cuda, _) => Backend::Cuda,
        (DeviceChoice::Sim, _) => Backend::Sim { seed: 1 },
    };
    let mut builder = Device::builder().backend(backend).threads(threads(options));
    match options.executors_per_gpu {
        Some(0) => console::note("executors_per_gpu=0 does not turn the GPU off; device=cpu does"),
        Some(streams) => builder = builder.streams(streams),
        None => {}
    }
    let opened = builder.open().await;
    let device = opened.with_context(|| format!("cannot use device={}", options.device))?;
    match device.fallback_reason() {
        Some(reason) => console::report("device", format_args!("{device} ({reason})")),
        None => console::report("device", &device),
    }
    Ok(device)
}

/// The memory that was free when it was measured.
pub struct FreeMemory {
    host: u64,
    /// `None` if the device works in the host's memory.
    gpu: Option<u64>,
}

impl FreeMemory {
    pub async fn measure(device: &Device) -> Result<Self> {
        let gpu = match device.is_gpu() {
            true => Some(device.free_memory().await?),
            false => None,
        };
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
            Some(gpu) => write!(f, ", {:.1} GiB on the GPU", gibibytes(gpu)),
            None => Ok(()),
        }
    }
}
