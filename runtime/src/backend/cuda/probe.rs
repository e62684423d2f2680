//! Finding out what CUDA this machine has, without tripping cudarc's panics.

use std::ffi::CStr;
use std::fmt;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUdevice, CUdevice_attribute, CUresult};

use super::context::check;
use super::{exit, nvrtc};
use crate::{Error, Result};

/// The oldest CUDA that we run on.
pub(super) const OLDEST: Version = Version { major: 12, minor: 8 };

/// A version of CUDA.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    /// The 12 of 12.8.
    pub major: u32,
    /// The 8 of 12.8.
    pub minor: u32,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// A GPU, as its driver describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GpuInfo {
    /// The card's name.
    pub name: String,
    /// Its memory in all.
    pub memory_bytes: u64,
    /// Major and minor: `(9, 0)` for an H100.
    pub compute_capability: (u32, u32),
    /// The threads in a warp.
    pub warp_width: u32,
}

/// What [`survey`] found. It displays as a short report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Survey {
    /// The newest CUDA that the driver supports, or why there is no usable driver.
    pub driver: Result<Version>,
    /// NVRTC's version, or why it is not usable.
    pub nvrtc: Result<Version>,
    /// The visible GPUs.
    pub gpus: Vec<GpuInfo>,
    /// Why the first GPU cannot be used, if it cannot.
    pub obstacle: Option<Error>,
}

/// Looks for the NVIDIA driver, NVRTC and GPUs. It blocks while the driver starts.
pub fn survey() -> Survey {
    let gpus: Result<Vec<_>> = gpus().map(|gpus| gpus.into_iter().map(|(_, info)| info).collect());
    let usable = gpus
        .clone()
        .and_then(|gpus| nvrtc::check_suits(driver()?, gpus.first().ok_or(Error::NoGpu)?));
    Survey {
        driver: driver(),
        nvrtc: nvrtc::version(),
        gpus: gpus.unwrap_or_default(),
        obstacle: usable.err(),
    }
}

impl fmt::Display for Survey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (label, found) in [("NVIDIA driver", &self.driver), ("NVRTC", &self.nvrtc)] {
            match found {
                Ok(version) => writeln!(f, "{label}: CUDA {version}")?,
                Err(Error::NoDriver(why) | Error::NoNvrtc(why)) => writeln!(f, "{label}: {why}")?,
                Err(why) => writeln!(f, "{label}: {why}")?,
            }
        }
        for (index, gpu) in self.gpus.iter().enumerate() {
            let (gib, (major, minor)) =
                (gpu.memory_bytes as f64 / f64::from(1 << 30), gpu.compute_capability);
            writeln!(
                f,
                "GPU {index}: {}, {gib:.1} GiB, compute capability {major}.{minor}",
                gpu.name
            )?;
        }
        match &self.obstacle {
            None => write!(f, "GPU 0 is usable"),
            Some(why) if self.driver.as_ref().err() == Some(why) => {
                write!(f, "No usable GPU: it needs the driver")
            }
            Some(why) if self.nvrtc.as_ref().err() == Some(why) => {
                write!(f, "No usable GPU: it needs NVRTC")
            }
            Some(why) => write!(f, "No usable GPU: {why}"),
        }
    }
}

/// Starts the driver. After this has succeeded, every symbol that we use is there.
pub(super) fn driver() -> Result<Version> {
    static DRIVER: OnceLock<Result<Version>> = OnceLock::new();
    DRIVER.get_or_init(start_driver).clone()
}

fn start_driver() -> Result<Version> {
    let unusable = |error: Error| Error::NoDriver(error.to_string());
    // SAFETY: this loads NVIDIA's library by its usual names, and we trust its initialisers.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::NoDriver(format!(
            "libcuda was not found; install a driver for CUDA {OLDEST} or newer"
        )));
    }
    let mut number = 0;
    // SAFETY: every driver has this call, and the output is a local.
    check("cuDriverGetVersion", unsafe { sys::cuDriverGetVersion(&mut number) })
        .map_err(unusable)?;
    let version = Version { major: number as u32 / 1000, minor: number as u32 % 1000 / 10 };
    if version < OLDEST {
        return Err(Error::NoDriver(format!(
            "it supports CUDA {version}, and {OLDEST} or newer is needed"
        )));
    }
    // SAFETY: the flags must be zero.
    match unsafe { sys::cuInit(0) } {
        CUresult::CUDA_ERROR_NO_DEVICE => Err(Error::NoGpu),
        status => check("cuInit", status).map(|()| version).map_err(unusable),
    }
}

pub(crate) fn count() -> Result<usize> {
    gpus().map(|gpus| gpus.len())
}

pub(super) fn gpus() -> Result<Vec<(CUdevice, GpuInfo)>> {
    driver()?;
    let _pass = exit::pass()?;
    let mut count = 0;
    // SAFETY: the driver has started, and the output is a local.
    check("cuDeviceGetCount", unsafe { sys::cuDeviceGetCount(&mut count) })?;
    (0..count).map(describe).collect()
}

fn describe(ordinal: i32) -> Result<(CUdevice, GpuInfo)> {
    let (mut device, mut memory, mut name) = (0, 0, [0u8; 256]);
    // SAFETY: the driver has started, and the outputs are locals of the sizes given.
    unsafe {
        check("cuDeviceGet", sys::cuDeviceGet(&mut device, ordinal))?;
        check("cuDeviceTotalMem", sys::cuDeviceTotalMem_v2(&mut memory, device))?;
        check("cuDeviceGetName", sys::cuDeviceGetName(name.as_mut_ptr().cast(), 255, device))?;
    }
    let major =
        attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor =
        attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let info = GpuInfo {
        warp_width: attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE)? as u32,
        name: text(&name),
        memory_bytes: memory as u64,
        compute_capability: (major as u32, minor as u32),
    };
    Ok((device, info))
}

pub(super) fn attribute(device: CUdevice, attribute: CUdevice_attribute) -> Result<i32> {
    let mut value = 0;
    // SAFETY: a device comes from a started driver, and the output is a local.
    check("cuDeviceGetAttribute", unsafe {
        sys::cuDeviceGetAttribute(&mut value, attribute, device)
    })?;
    Ok(value)
}

/// The C string that a library wrote into `buffer`.
pub(super) fn text(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer).unwrap_or_default().to_string_lossy().trim_end().into()
}
