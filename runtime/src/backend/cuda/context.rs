//! A GPU's context, and the driver's error codes.

use std::collections::BTreeMap;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};
use parking_lot::Mutex;

use super::exit::{self, Pass};
use super::{GpuInfo, nvrtc, probe};
use crate::{Error, Result};

/// A pointer to one of the driver's opaque objects.
pub(super) struct Handle<T>(pub *mut T);

// SAFETY: we never dereference it, and the driver's API is thread-safe.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

/// Turns a status into a result, telling errors that end the context from those that do not.
pub(super) fn check(call: &'static str, status: CUresult) -> Result<()> {
    use CUresult::*;
    match status {
        CUDA_SUCCESS => Ok(()),
        CUDA_ERROR_ILLEGAL_ADDRESS
        | CUDA_ERROR_LAUNCH_TIMEOUT
        | CUDA_ERROR_ASSERT
        | CUDA_ERROR_HARDWARE_STACK_ERROR
        | CUDA_ERROR_ILLEGAL_INSTRUCTION
        | CUDA_ERROR_MISALIGNED_ADDRESS
        | CUDA_ERROR_INVALID_ADDRESS_SPACE
        | CUDA_ERROR_INVALID_PC
        | CUDA_ERROR_LAUNCH_FAILED
        | CUDA_ERROR_ECC_UNCORRECTABLE => Err(Error::Fault(format!("{status:?}"))),
        _ => Err(Error::Driver { call, code: format!("{status:?}") }),
    }
}

/// A GPU that we can run on and compile for.
#[derive(Clone)]
pub(crate) struct Gpu {
    context: Arc<Handle<sys::CUctx_st>>,
    pub info: Arc<GpuInfo>,
    /// The most shared memory that a block can opt in to.
    pub(super) shared_bytes: i32,
}

impl Gpu {
    pub fn open(ordinal: usize) -> Result<Self> {
        // A primary context is kept until the process ends: starting one takes a good part of a
        // second, and so does ending it.
        static OPEN: Mutex<BTreeMap<usize, Gpu>> = Mutex::new(BTreeMap::new());

        let driver = probe::driver()?;
        let mut open = OPEN.lock();
        if let Some(gpu) = open.get(&ordinal) {
            return Ok(gpu.clone());
        }
        let (device, info) = probe::gpus()?.into_iter().nth(ordinal).ok_or(Error::NoGpu)?;
        nvrtc::check_suits(driver, &info)?;

        let _pass = exit::pass()?;
        let shared = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN;
        let shared_bytes = probe::attribute(device, shared)?;
        let mut context = ptr::null_mut();
        // SAFETY: the driver gave us the device, and the output is a local.
        check("cuDevicePrimaryCtxRetain", unsafe {
            sys::cuDevicePrimaryCtxRetain(&mut context, device)
        })?;
        exit::guard();
        let gpu = Self { context: Arc::new(Handle(context)), info: Arc::new(info), shared_bytes };
        open.insert(ordinal, gpu.clone());
        Ok(gpu)
    }

    /// Makes the context current. Tasks move between threads, so every call starts with this.
    pub(super) fn bind(&self) -> Result<Pass> {
        let pass = exit::pass()?;
        // SAFETY: the context is never released.
        check("cuCtxSetCurrent", unsafe { sys::cuCtxSetCurrent(self.context.0) })?;
        Ok(pass)
    }

    /// Destroys driver objects in the background, because that can wait for the whole GPU.
    pub(super) fn clean_up(&self, destroy: impl FnOnce() + Send + 'static) {
        let gpu = self.clone();
        let work = move || {
            if let Ok(_bound) = gpu.bind() {
                destroy();
            }
        };
        blocking::unblock(work).detach();
    }
}
