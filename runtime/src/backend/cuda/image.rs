//! From a [`Source`] to something that the driver loads, through the disk cache.

use std::ffi::{CStr, CString};
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::cache;
use super::nvrtc::{self, Unit, c_string};
use crate::source::Code;
use crate::{Error, Result, Source};

/// Without contraction, a kernel rounds exactly as the same arithmetic does on the host.
const DEFAULT_OPTIONS: [&str; 2] = ["--fmad=false", "--std=c++17"];

/// Headers that nvcc takes from the host's compiler. NVRTC has most of their content built in.
const STANDARD_HEADERS: &str = "assert.h cassert cfloat climits cmath cstddef cstdint cstdio cuda.h \
    cuda_runtime.h device_launch_parameters.h float.h limits.h math.h stddef.h stdint.h stdio.h";

pub(crate) struct Image {
    /// PTX that ends in a NUL, a cubin or a fatbin.
    pub code: Vec<u8>,
    pub symbol: CString,
}

impl Image {
    /// It blocks.
    pub fn new(kernel: &str, source: &Source, capability: (u32, u32)) -> Result<Self> {
        let kernel = source.entry.as_deref().unwrap_or(kernel);
        let read = |path: &Path| {
            let log = |error| format!("cannot read {}: {error}", path.display());
            fs::read(path).map_err(|error| Error::Compile { name: kernel.into(), log: log(error) })
        };
        let compiled =
            |code: &[u8]| Ok(Self { code: [code, b"\0"].concat(), symbol: c_string(kernel)? });
        match &source.code {
            Code::Compiled(code) => compiled(code),
            Code::File(path) if source.is_compiled() => compiled(&read(path)?),
            Code::File(path) => {
                let file = path.to_string_lossy();
                Self::compile(kernel, &file, &read(path)?, source, capability)
            }
            Code::Cuda(code) => {
                Self::compile(kernel, "kernel.cu", code.as_bytes(), source, capability)
            }
        }
    }

    fn compile(
        kernel: &str,
        file: &str,
        code: &[u8],
        source: &Source,
        (major, minor): (u32, u32),
    ) -> Result<Self> {
        // NVRTC chokes on a byte-order mark in text that it is handed.
        let code = code.strip_prefix("\u{feff}".as_bytes()).unwrap_or(code);
        let headers = source
            .headers
            .iter()
            .map(|(name, code)| (&**name, code.trim_start_matches('\u{feff}')));
        let mut headers: Vec<_> = headers.collect();
        let folders =
            source.options.iter().filter_map(|option| option.strip_prefix("--include-path="));
        let beside =
            matches!(source.code, Code::File(_)).then(|| Path::new(file).parent()).flatten();
        let folders: Vec<_> = folders.map(Path::new).chain(beside).collect();
        for name in STANDARD_HEADERS.split_whitespace() {
            if headers.iter().all(|&(own, _)| own != name)
                && folders.iter().all(|folder| !folder.join(name).exists())
            {
                headers.push((name, include_str!("standard.h")));
            }
        }
        let key = |option: &str| option.trim_start_matches('-').split('=').next().map(String::from);
        let is_unset = |default: &&str| source.options.iter().all(|own| key(own) != key(default));
        let mut options: Vec<_> =
            DEFAULT_OPTIONS.into_iter().filter(is_unset).map(String::from).collect();
        options.extend(source.options.iter().cloned());
        options.push(format!("--gpu-architecture=sm_{major}{minor}"));

        let reads_files = includes_others(code, &headers)
            || headers.iter().any(|(_, code)| includes_others(code.as_bytes(), &headers))
            || options
                .iter()
                .any(|option| option.contains("-include") && !option.contains("-path"));
        if reads_files {
            options
                .extend(toolkit_headers().map(|path| format!("--include-path={}", path.display())));
        }
        let unit = Unit { kernel, file, code, headers: &headers, options: &options };
        // NVRTC does not tell which files it read, so nothing could tell that a cached cubin is stale.
        let entry = if reads_files {
            None
        } else {
            cache::Entry::new(unit.inputs(&nvrtc::version()?.to_string()))
        };
        if let Some(image) = entry.as_ref().and_then(|entry| Self::from_bytes(&entry.read()?)) {
            return Ok(image);
        }
        tracing::debug!(kernel, "compiling");
        let image = unit.compile()?;
        let bytes = || [image.symbol.as_bytes_with_nul(), &image.code].concat();
        if let Some(Err(error)) = entry.map(|entry| entry.write(&bytes())) {
            tracing::debug!(kernel, %error, "cannot cache the compiled kernel");
        }
        Ok(image)
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let symbol = CStr::from_bytes_until_nul(bytes).ok()?;
        Some(Self { code: bytes[symbol.count_bytes() + 1..].to_vec(), symbol: symbol.into() })
    }
}

/// Whether `code` may include anything but `headers`.
fn includes_others(code: &[u8], headers: &[(&str, &str)]) -> bool {
    String::from_utf8_lossy(code).lines().any(|line| {
        let Some((_, rest)) = line.split_once('#').and_then(|(_, rest)| rest.split_once("include"))
        else {
            return false;
        };
        let name = rest.split(['<', '>', '"']).nth(1);
        headers.iter().all(|&(header, _)| Some(header) != name)
    })
}

fn toolkit_headers() -> impl Iterator<Item = PathBuf> {
    let home = env::var_os("CUDA_HOME").or_else(|| env::var_os("CUDA_PATH"));
    let home = PathBuf::from(home.unwrap_or_else(|| "/usr/local/cuda".into()));
    ["include", "include/cccl"].into_iter().map(move |folder| home.join(folder))
}
