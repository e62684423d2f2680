//! Compiling CUDA C++ to cubins. Unlike PTX, a cubin loads on a driver older than the compiler.

use std::ffi::{CStr, CString};
use std::ptr;
use std::sync::OnceLock;

use cudarc::nvrtc::sys::{self, nvrtcResult};

use super::probe::{OLDEST, text};
use super::{GpuInfo, Version, cache, exit};
use crate::{Error, Result};

/// Without contraction, a kernel rounds exactly as the same arithmetic does on the host.
pub(crate) const DEFAULT_OPTIONS: [&str; 2] = ["--fmad=false", "-std=c++17"];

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

/// Compiles CUDA C++ as [`Device::load`](crate::Device::load) does by default, disk cache included.
///
/// It blocks. It needs NVRTC, but neither a driver nor a GPU.
///
/// # Errors
///
/// [`Error::NoNvrtc`], or [`Error::Compile`] with the compiler's log.
pub fn compile_cubin(source: &str, compute_capability: (u32, u32)) -> Result<Vec<u8>> {
    cubin("kernel", source, &DEFAULT_OPTIONS.map(String::from), compute_capability)
}

/// `name` only labels errors.
pub(super) fn cubin(
    name: &str,
    source: &str,
    options: &[String],
    (major, minor): (u32, u32),
) -> Result<Vec<u8>> {
    let (version, arch) = (version()?.to_string(), format!("--gpu-architecture=sm_{major}{minor}"));
    let options: Vec<&str> = options.iter().chain([&arch]).map(String::as_str).collect();
    let entry = cache::Entry::new([version.as_str(), source].iter().chain(&options));
    if let Some(cubin) = entry.as_ref().and_then(cache::Entry::read) {
        return Ok(cubin);
    }
    tracing::debug!(name, "compiling");
    let cubin = compile(name, &c_string(source)?, &options)?;
    if let Some(Err(error)) = entry.map(|entry| entry.write(&cubin)) {
        tracing::debug!(name, %error, "cannot cache the compiled kernel");
    }
    Ok(cubin)
}

pub(super) fn c_string(text: &str) -> Result<CString> {
    CString::new(text)
        .map_err(|_| Error::invalid_argument("a kernel's name, source or option contains a NUL"))
}

struct Program(sys::nvrtcProgram);

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: NVRTC created the program, and this is its last use.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

fn compile(name: &str, source: &CStr, options: &[&str]) -> Result<Vec<u8>> {
    let file = c_string(&format!("{name}.cu"))?;
    let options = options.iter().map(|option| c_string(option)).collect::<Result<Vec<_>>>()?;
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    let _pass = exit::pass()?;

    let (mut raw, none) = (ptr::null_mut(), ptr::null());
    // SAFETY: the strings outlive the program, and there are no headers.
    let created =
        unsafe { sys::nvrtcCreateProgram(&mut raw, source.as_ptr(), file.as_ptr(), 0, none, none) };
    check("nvrtcCreateProgram", created)?;
    let program = Program(raw);

    // SAFETY: the program is live, and `options` holds that many C strings.
    let status =
        unsafe { sys::nvrtcCompileProgram(program.0, options.len() as i32, options.as_ptr()) };
    let mut size = 0;
    if status != nvrtcResult::NVRTC_SUCCESS {
        // SAFETY: the program is live, and the output is a local.
        check("nvrtcGetProgramLogSize", unsafe {
            sys::nvrtcGetProgramLogSize(program.0, &mut size)
        })?;
        let mut log = vec![0u8; size + 1];
        // SAFETY: there is room for the size that NVRTC announced.
        check("nvrtcGetProgramLog", unsafe {
            sys::nvrtcGetProgramLog(program.0, log.as_mut_ptr().cast())
        })?;
        let log =
            Some(text(&log)).filter(|log| !log.is_empty()).unwrap_or_else(|| format!("{status:?}"));
        return Err(Error::Compile { name: name.into(), log });
    }
    // SAFETY: the program is live, and the output is a local.
    check("nvrtcGetCUBINSize", unsafe { sys::nvrtcGetCUBINSize(program.0, &mut size) })?;
    if size == 0 {
        return Err(Error::Compile {
            name: name.into(),
            log: "these options produce no cubin".into(),
        });
    }
    let mut cubin = vec![0u8; size];
    // SAFETY: there is room for the size that NVRTC announced.
    check("nvrtcGetCUBIN", unsafe { sys::nvrtcGetCUBIN(program.0, cubin.as_mut_ptr().cast()) })?;
    Ok(cubin)
}
