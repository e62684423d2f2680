//! The code of a kernel's CUDA form.

use std::path::{Path, PathBuf};

/// Where a kernel's CUDA form comes from, for [`KernelDef::cuda`](crate::KernelDef::cuda).
///
/// In CUDA C++, the kernel's name is any expression for a `__global__` function, such as `scale`
/// or `blas::axpy<float>`. In compiled code it is the symbol, so declare the kernel `extern "C"`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Source {
    pub(crate) code: Code,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) options: Vec<String>,
    pub(crate) entry: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    Cuda(String),
    Compiled(Vec<u8>),
    File(PathBuf),
}

impl Source {
    fn new(code: Code) -> Self {
        Self { code, headers: Vec::new(), options: Vec::new(), entry: None }
    }

    /// CUDA C++, for NVRTC: device code only. It may include the toolkit's headers, and the C
    /// headers for integer types and mathematics.
    pub fn cuda(code: impl Into<String>) -> Self {
        Self::new(Code::Cuda(code.into()))
    }

    /// PTX, a cubin or a fatbin, whole, as nvcc writes it.
    pub fn compiled(image: impl Into<Vec<u8>>) -> Self {
        Self::new(Code::Compiled(image.into()))
    }

    /// A file that is read when the kernel is loaded. A `.cu` file is CUDA C++, which may include
    /// the files beside it. Any other is taken as [compiled](Source::compiled).
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::new(Code::File(path.into()))
    }

    /// Adds a header that `#include` finds by `name`, such as one from [`include_str!`].
    pub fn header(mut self, name: impl Into<String>, code: impl Into<String>) -> Self {
        self.headers.push((name.into(), code.into()));
        self
    }

    /// Adds a folder that `#include` searches.
    pub fn include_dir(self, folder: impl AsRef<Path>) -> Self {
        self.option(format!("--include-path={}", folder.as_ref().display()))
    }

    /// Adds an option for NVRTC, such as `-DWIDTH=8`. It can override `--fmad=false` and
    /// `--std=c++17`, the defaults. The architecture is always the device's.
    pub fn option(mut self, option: impl Into<String>) -> Self {
        self.options.push(option.into());
        self
    }

    /// Names the entry point, where that is not the name that the kernel should have in reports.
    pub fn entry(self, name: impl Into<String>) -> Self {
        Self { entry: Some(name.into()), ..self }
    }

    pub(crate) fn is_compiled(&self) -> bool {
        match &self.code {
            Code::Cuda(_) => false,
            Code::Compiled(_) => true,
            Code::File(path) => path.extension().is_none_or(|end| end != "cu"),
        }
    }

    /// Compiles CUDA C++ as loading it on such a GPU would, disk cache included, and returns the
    /// cubin. It blocks. It needs NVRTC, but neither a driver nor a GPU, so it suits CI.
    ///
    /// # Errors
    ///
    /// [`Error::NoNvrtc`](crate::Error::NoNvrtc), or [`Error::Compile`](crate::Error::Compile)
    /// with the compiler's log.
    pub fn compile(&self, kernel: &str, compute_capability: (u32, u32)) -> crate::Result<Vec<u8>> {
        if self.is_compiled() {
            return Err(crate::Error::invalid_argument(
                "only CUDA C++, as text or a `.cu` file, can be compiled",
            ));
        }
        crate::backend::cuda::Image::new(kernel, self, compute_capability).map(|image| image.code)
    }
}
