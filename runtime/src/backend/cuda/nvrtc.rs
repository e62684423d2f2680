//! Compiling CUDA C++ to cubins. Unlike PTX, a cubin loads on a driver older than the compiler.

use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::sync::OnceLock;

use cudarc::nvrtc::sys::{self, nvrtcResult};

use super::probe::{OLDEST, text};
use super::{GpuInfo, Image, Version, exit};
use crate::{Error, Result};

fn check(call: &'static str, status: nvrtcResult) -> Result<()> {
    match status {
        nvrtcResult::NVRTC_SUCCESS => Ok(()),
        _ => Err(Error::Driver { call, code: format!("{status:?}") }),
    }
}

/// Loads NVRTC. After this has succeeded, every symbol that we use is there.
pub(super) fn version() -> Result<Version> {
    static VERSION: OnceLock<Result<Version>> = OnceLock::new();
    VERSION.get_or_init(start).clone()
}

fn start() -> Result<Version> {
    // SAFETY: this loads NVIDIA's library by its usual names, and we trust its initialisers.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::NoNvrtc(format!(
            "libnvrtc was not found; install the CUDA toolkit ({OLDEST} or newer) or the \
             `nvidia-cuda-nvrtc` Python package, and put its lib folder on LD_LIBRARY_PATH"
        )));
    }
    let (mut major, mut minor) = (0, 0);
    // SAFETY: every NVRTC has this call, and the outputs are locals.
    check("nvrtcVersion", unsafe { sys::nvrtcVersion(&mut major, &mut minor) })?;
    exit::guard();
    let version = Version { major: major as u32, minor: minor as u32 };
    if version < OLDEST {
        return Err(Error::NoNvrtc(format!(
            "it is version {version}, and {OLDEST} or newer is needed"
        )));
    }
    Ok(version)
}

/// Checks that NVRTC makes code which this driver and GPU can run.
pub(super) fn check_suits(driver: Version, gpu: &GpuInfo) -> Result<()> {
    let version = version()?;
    if version.major > driver.major {
        return Err(Error::NoNvrtc(format!(
            "it is version {version}, but the driver supports only CUDA {driver}; install NVRTC {} or a newer driver",
            driver.major
        )));
    }
    let _pass = exit::pass()?;
    let mut count = 0;
    // SAFETY: NVRTC is loaded, and the output is a local.
    check("nvrtcGetNumSupportedArchs", unsafe { sys::nvrtcGetNumSupportedArchs(&mut count) })?;
    let mut archs = vec![0; count as usize];
    // SAFETY: there is room for as many as NVRTC announced.
    check("nvrtcGetSupportedArchs", unsafe { sys::nvrtcGetSupportedArchs(archs.as_mut_ptr()) })?;
    let (major, minor) = gpu.compute_capability;
    if !archs.contains(&((10 * major + minor) as i32)) {
        return Err(Error::NoNvrtc(format!(
            "version {version} cannot compile for the {} (compute capability {major}.{minor})",
            gpu.name
        )));
    }
    Ok(())
}

pub(super) fn c_string(text: impl Into<Vec<u8>>) -> Result<CString> {
    CString::new(text)
        .map_err(|_| Error::invalid_argument("a kernel's name, source or option contains a NUL"))
}

/// All that goes into one compilation.
pub(super) struct Unit<'a> {
    pub kernel: &'a str,
    pub file: &'a str,
    pub code: &'a [u8],
    /// Names, and their code.
    pub headers: &'a [(&'a str, &'a str)],
    pub options: &'a [String],
}

struct Program(sys::nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: NVRTC created the program, and this is its last use.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

impl Program {
    /// Reads an output, by NVRTC's pair of calls for its size and its bytes.
    fn output(
        &self,
        size_of: unsafe fn(sys::nvrtcProgram, *mut usize) -> nvrtcResult,
        read: unsafe fn(sys::nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the program is live, and the output is a local.
        check("reading NVRTC's output", unsafe { size_of(self.0, &mut size) })?;
        let mut bytes = vec![0u8; size];
        if size > 0 {
            // SAFETY: there is room for the size that NVRTC announced.
            check("reading NVRTC's output", unsafe { read(self.0, bytes.as_mut_ptr().cast()) })?;
        }
        Ok(bytes)
    }
}

fn c_strings(
    texts: impl Iterator<Item: Into<Vec<u8>>>,
) -> Result<(Vec<CString>, Vec<*const c_char>)> {
    let strings = texts.map(c_string).collect::<Result<Vec<_>>>()?;
    let pointers = strings.iter().map(|string| string.as_ptr()).collect();
    Ok((strings, pointers))
}

impl Unit<'_> {
    /// What decides the result, if no file is read.
    pub fn inputs<'a>(&'a self, version: &'a str) -> impl Iterator<Item = &'a [u8]> {
        let headers = self.headers.iter().flat_map(|&(name, code)| [name, code]);
        let texts = [version, self.kernel, self.file].into_iter().chain(headers);
        texts.chain(self.options.iter().map(String::as_str)).map(str::as_bytes).chain([self.code])
    }

    pub fn compile(&self) -> Result<Image> {
        version()?;
        let (kernel, file, code) =
            (c_string(self.kernel)?, c_string(self.file)?, c_string(self.code)?);
        let (_owned, names) = c_strings(self.headers.iter().map(|&(name, _)| name))?;
        let (_owned, headers) = c_strings(self.headers.iter().map(|&(_, code)| code))?;
        let (_owned, options) = c_strings(self.options.iter().map(String::as_str))?;
        let _pass = exit::pass()?;

        let (mut raw, count) = (ptr::null_mut(), names.len() as i32);
        // SAFETY: the strings outlive the program, and both lists hold `count` of them.
        check("nvrtcCreateProgram", unsafe {
            let (headers, names) = (headers.as_ptr(), names.as_ptr());
            sys::nvrtcCreateProgram(&mut raw, code.as_ptr(), file.as_ptr(), count, headers, names)
        })?;
        let program = Program(raw);
        // SAFETY: the program is live, and `options` holds that many C strings.
        let status = unsafe {
            check("nvrtcAddNameExpression", sys::nvrtcAddNameExpression(raw, kernel.as_ptr()))?;
            sys::nvrtcCompileProgram(raw, options.len() as i32, options.as_ptr())
        };
        let failed = |log| Error::Compile { name: self.kernel.into(), log };
        if status != nvrtcResult::NVRTC_SUCCESS {
            let log = text(&program.output(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog)?);
            let log =
                log.replace('\u{feff}', "<a byte-order mark, which NVRTC refuses in a header>");
            return Err(failed(if log.is_empty() { format!("{status:?}") } else { log }));
        }
        let code = program.output(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN)?;
        if code.is_empty() {
            return Err(failed("these options produce no cubin".into()));
        }
        let mut symbol = ptr::null();
        // SAFETY: the name was added above, and its symbol lives as long as the program.
        let symbol = unsafe {
            check(
                "nvrtcGetLoweredName",
                sys::nvrtcGetLoweredName(raw, kernel.as_ptr(), &mut symbol),
            )?;
            CStr::from_ptr(symbol).into()
        };
        Ok(Image { code, symbol })
    }
}
