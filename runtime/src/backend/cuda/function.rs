//! A kernel's CUDA form, loaded on a GPU.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUfunction_attribute, CUjit_option, CUresult};
use smallvec::SmallVec;

use super::context::{Gpu, Handle, check};
use super::image::Image;
use super::probe::text;
use crate::param::{Args, words_for};
use crate::{Error, Result, Shape, Source};

struct Module {
    gpu: Gpu,
    handle: Handle<sys::CUmod_st>,
}

impl Module {
    /// Loads an [`Image`]'s code. The context is bound.
    fn load(gpu: Gpu, name: &str, image: &[u8]) -> Result<Self> {
        let mut log = vec![0u8; 16 << 10];
        let mut keys = [
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len() - 1)];
        let mut module = ptr::null_mut();
        // SAFETY: the image is complete, and the two options describe `log`.
        let status = unsafe {
            sys::cuModuleLoadDataEx(
                &mut module,
                image.as_ptr().cast(),
                2,
                keys.as_mut_ptr(),
                values.as_mut_ptr(),
            )
        };
        match status {
            CUresult::CUDA_ERROR_INVALID_PTX
            | CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION
            | CUresult::CUDA_ERROR_INVALID_IMAGE
            | CUresult::CUDA_ERROR_INVALID_SOURCE
            | CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU => Err(Error::Compile {
                name: name.into(),
                log: format!("{status:?}\n{}", text(&log)),
            }),
            _ => check("cuModuleLoadDataEx", status).map(|()| Self { gpu, handle: Handle(module) }),
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        let handle = Handle(self.handle.0);
        self.gpu.clean_up(move || {
            let handle = handle;
            // SAFETY: launches hold the module until they retire, so none is running.
            unsafe { sys::cuModuleUnload(handle.0) };
        });
    }
}

/// Aligned away from its reference count, which every launch changes.
#[repr(align(128))]
pub(crate) struct Function {
    pub name: Arc<str>,
    pub(super) handle: Handle<sys::CUfunc_st>,
    parameter_sizes: Vec<usize>,
    _module: Module,
}

impl Function {
    /// Compiles and loads. It blocks.
    pub fn load(gpu: Gpu, name: Arc<str>, source: &Source) -> Result<Self> {
        let Image { code, symbol } = Image::new(&name, source, gpu.info.compute_capability)?;
        let _bound = gpu.bind()?;
        let module = Module::load(gpu, &name, &code)?;
        let mut function = ptr::null_mut();
        // This also overrides lazy loading, which would make the first launch block.
        // SAFETY: the module is live, the name is a C string, and the output is a local.
        match unsafe { sys::cuModuleGetFunction(&mut function, module.handle.0, symbol.as_ptr()) } {
            CUresult::CUDA_ERROR_NOT_FOUND => {
                let detail = "the source has no such entry point; is it `extern \"C\"`?".into();
                return Err(Error::Signature { kernel: name.to_string(), detail });
            }
            status => check("cuModuleGetFunction", status)?,
        }
        let handle = Handle(function);
        allow_shared_memory(&handle, module.gpu.shared_bytes)?;
        Ok(Self { name, parameter_sizes: parameter_sizes(&handle)?, handle, _module: module })
    }

    /// Checks that the kernel takes parameters of exactly these sizes.
    pub fn check(&self, given: &[usize]) -> Result<()> {
        let actual = &self.parameter_sizes;
        if given == actual {
            return Ok(());
        }
        let detail = format!("its parameters have {actual:?} bytes, not {given:?}");
        Err(Error::Signature { kernel: self.name.to_string(), detail })
    }

    /// Where each parameter lies in the `words` of its [`Args`].
    #[inline]
    pub(super) fn parameters(&self, words: &[u64]) -> SmallVec<[*mut c_void; 16]> {
        let mut parameters = SmallVec::<[*mut c_void; 16]>::new();
        let mut next = words.as_ptr();
        for &size in &self.parameter_sizes {
            parameters.push(next.cast_mut().cast());
            next = next.wrapping_add(words_for(size));
        }
        parameters
    }

    /// # Safety
    ///
    /// The context is bound, `args` passed [`Function::check`], and the kernel's declaration chose
    /// `shape` for them. Their buffers stay alive and free of conflicts until it has run.
    pub(super) unsafe fn launch(
        &self,
        stream: sys::CUstream,
        args: &Args,
        shape: &Shape,
    ) -> Result<()> {
        if shape.grid.contains(&0) {
            return Ok(());
        }
        let mut parameters = self.parameters(args.words());
        let Shape { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes } = *shape;
        let (function, parameters, extra) =
            (self.handle.0, parameters.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the caller vouches for the launch, and the driver copies the parameters now.
        let status = unsafe {
            sys::cuLaunchKernel(
                function,
                gx,
                gy,
                gz,
                bx,
                by,
                bz,
                shared_bytes,
                stream,
                parameters,
                extra,
            )
        };
        self.check_launch("cuLaunchKernel", status, shape)
    }

    #[inline]
    pub(super) fn check_launch(
        &self,
        call: &'static str,
        status: CUresult,
        shape: &Shape,
    ) -> Result<()> {
        match status {
            CUresult::CUDA_ERROR_INVALID_VALUE | CUresult::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES => {
                Err(Error::invalid_argument(format!(
                    "the GPU cannot run `{}` with {shape:?}: {status:?}",
                    self.name
                )))
            }
            _ => check(call, status),
        }
    }
}

/// Lifts the default cap of 48 KiB on a launch's shared memory to the GPU's `limit`.
fn allow_shared_memory(function: &Handle<sys::CUfunc_st>, limit: i32) -> Result<()> {
    use CUfunction_attribute::{
        CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as DYNAMIC,
        CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES as STATIC,
    };
    let mut fixed = 0;
    // SAFETY: the function is live, and the output is a local.
    unsafe {
        check("cuFuncGetAttribute", sys::cuFuncGetAttribute(&mut fixed, STATIC, function.0))?;
        check("cuFuncSetAttribute", sys::cuFuncSetAttribute(function.0, DYNAMIC, limit - fixed))
    }
}

fn parameter_sizes(function: &Handle<sys::CUfunc_st>) -> Result<Vec<usize>> {
    let mut sizes = Vec::new();
    loop {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the function is live, and the outputs are locals.
        match unsafe { sys::cuFuncGetParamInfo(function.0, sizes.len(), &mut offset, &mut size) } {
            // The driver has no count: the index past the last is an invalid value.
            CUresult::CUDA_ERROR_INVALID_VALUE => return Ok(sizes),
            status => check("cuFuncGetParamInfo", status)?,
        }
        sizes.push(size);
    }
}
