//! A GPU's context, and the driver's error codes.

use std::collections::BTreeMap;
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUdevice_attribute, CUresult};
use cudarc::driver::{CudaContext, DriverError};
use parking_lot::Mutex;

use super::exit::{self, Pass};
use super::{GpuInfo, nvrtc, probe};
use crate::fault::Fate;
use crate::{Error, Result, background};

/// A pointer to one of the driver's opaque objects.
pub(super) struct Handle<T>(pub *mut T);

// SAFETY: we never dereference it, and the driver's API is thread-safe.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

#[inline]
pub(super) fn check(call: &'static str, status: CUresult) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(failure(call, status)) }
}

/// Tells errors that end the context from those that do not.
#[cold]
fn failure(call: &'static str, status: CUresult) -> Error {
    use CUresult::*;
    match status {
        CUDA_ERROR_ILLEGAL_ADDRESS
        | CUDA_ERROR_LAUNCH_TIMEOUT
        | CUDA_ERROR_ASSERT
        | CUDA_ERROR_HARDWARE_STACK_ERROR
        | CUDA_ERROR_ILLEGAL_INSTRUCTION
        | CUDA_ERROR_MISALIGNED_ADDRESS
        | CUDA_ERROR_INVALID_ADDRESS_SPACE
        | CUDA_ERROR_INVALID_PC
        | CUDA_ERROR_LAUNCH_FAILED
        | CUDA_ERROR_ECC_UNCORRECTABLE => Error::fault(format!("{status:?}")),
        _ => Error::Driver { call, code: format!("{status:?}") },
    }
}

/// As [`check`], for a call through cudarc's safe layer.
pub(super) fn checked<T>(call: &'static str, result: Result<T, DriverError>) -> Result<T> {
    result.map_err(|DriverError(status)| failure(call, status))
}

/// A GPU that we can run on and compile for.
#[derive(Clone)]
pub(crate) struct Gpu {
    pub context: Arc<CudaContext>,
    pub info: Arc<GpuInfo>,
    pub(super) fate: Arc<Fate>,
    /// The most shared memory that a block can opt in to.
    pub(super) shared_bytes: i32,
}

impl Gpu {
    /// Uses a GPU's primary context.
    pub fn open(ordinal: usize) -> Result<Self> {
        // It is kept until the process ends: starting one takes a good part of a second, and so
        // does ending it.
        static OPEN: Mutex<BTreeMap<usize, Gpu>> = Mutex::new(BTreeMap::new());

        let mut open = OPEN.lock();
        if let Some(gpu) = open.get(&ordinal) {
            return Ok(gpu.clone());
        }
        let gpu =
            Self::new(ordinal, || checked("cuDevicePrimaryCtxRetain", CudaContext::new(ordinal)))?;
        open.insert(ordinal, gpu.clone());
        Ok(gpu)
    }

    pub fn adopt(context: Arc<CudaContext>) -> Result<Self> {
        match context.is_primary() {
            true => Ok(Self { context: context.clone(), ..Self::open(context.ordinal())? }),
            false => Self::new(context.ordinal(), || Ok(context)),
        }
    }

    fn new(ordinal: usize, context: impl FnOnce() -> Result<Arc<CudaContext>>) -> Result<Self> {
        let gpus = probe::gpus()?;
        let count = gpus.len();
        let (device, info) = gpus.into_iter().nth(ordinal).ok_or_else(|| match count {
            0 => Error::NoGpu,
            _ => Error::invalid_argument(format!(
                "there is no GPU {ordinal}: the driver shows {count}, numbered from 0"
            )),
        })?;
        nvrtc::check_suits(probe::driver()?, &info)?;

        let _pass = exit::pass()?;
        let shared = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN;
        let (shared_bytes, context) = (probe::attribute(device, shared)?, context()?);
        exit::guard();
        Ok(Self { context, info: Arc::new(info), fate: Arc::default(), shared_bytes })
    }

    pub fn unless_faulted(self) -> Result<Self> {
        self.fate.fault().cloned().map_or(Ok(self), Err)
    }

    /// Makes the context current. Tasks move between threads, so every call starts with this.
    pub fn bind(&self) -> Result<Pass> {
        let pass = exit::pass()?;
        let (mut current, ours) = (ptr::null_mut(), self.context.cu_ctx());
        // SAFETY: the output is a local, and we hold the context.
        unsafe {
            check("cuCtxGetCurrent", sys::cuCtxGetCurrent(&mut current))?;
            if current != ours {
                check("cuCtxSetCurrent", sys::cuCtxSetCurrent(ours))?;
            }
        }
        Ok(pass)
    }

    /// Destroys driver objects in the background, because that can wait for the whole GPU.
    pub(super) fn clean_up(&self, destroy: impl FnOnce() + Send + 'static) {
        let gpu = self.clone();
        background::clean_up(move || {
            if let Ok(_bound) = gpu.bind() {
                destroy();
            }
        });
    }
}

/// Lets each GPU reach the others' memory. Where that fails, the driver copies through the host.
pub(crate) fn enable_peer_access(gpus: &[Gpu]) {
    for gpu in gpus {
        let Ok(_bound) = gpu.bind() else { continue };
        let from = gpu.context.ordinal();
        for peer in gpus.iter().filter(|peer| peer.context.ordinal() != from) {
            // SAFETY: we hold both contexts, and the flags must be zero.
            let status = unsafe { sys::cuCtxEnablePeerAccess(peer.context.cu_ctx(), 0) };
            tracing::debug!(from, to = peer.context.ordinal(), ?status, "peer access");
        }
    }
}

/// For one of cudarc's objects, whose destructor can wait for the GPU.
pub(crate) fn drop_in_background(object: impl Send + 'static) {
    let object = ManuallyDrop::new(object);
    background::clean_up(move || {
        if let Ok(_pass) = exit::pass() {
            drop(ManuallyDrop::into_inner(object));
        }
    });
}
