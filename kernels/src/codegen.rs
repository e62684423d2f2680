//! Choices that affect a kernel's speed, and never its result.

use tigerlily_runtime::{Device, Error, Result};

use crate::Isa;

/// The most threads that CUDA's masks can name.
const WIDEST_WARP: u32 = u32::BITS;

/// Which instructions a kernel may use. The choice never changes a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Codegen {
    /// The CPU's instruction set; by default the widest.
    pub isa: Isa,
    /// Whether convolutions use a GPU's matrix unit, where that is known to round like a chain
    /// of fused multiply-adds (compute capability 9.0, with whole warps). On by default.
    pub matrix_unit: bool,
    /// How many of a GPU's threads may exchange registers: a power of two, up to the device's
    /// warp, which is the default.
    pub warp_width: Option<u32>,
}

impl Default for Codegen {
    fn default() -> Self {
        Self { isa: Isa::best(), matrix_unit: true, warp_width: None }
    }
}

impl Codegen {
    /// The width for `device`, or for any GPU that CUDA can describe.
    pub(crate) fn warp(self, device: Option<&Device>) -> Result<u32> {
        let gpu = device.and_then(Device::gpu_info);
        let widest = gpu.map_or(WIDEST_WARP, |gpu| gpu.warp_width.min(WIDEST_WARP));
        let width = self.warp_width.unwrap_or(widest);
        if !width.is_power_of_two() || width > widest {
            let problem = format!("warp_width must be a power of two up to {widest}, not {width}");
            return Err(Error::invalid_argument(problem));
        }
        Ok(width)
    }
}
