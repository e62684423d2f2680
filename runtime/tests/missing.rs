//! Machines without a usable driver or NVRTC, made of stand-in libraries.
#![cfg(target_os = "linux")]

mod common;

use std::path::Path;
use std::process::Command;

use common::*;
use tigerlily_runtime::*;

/// Each function is a name, a number to store through its first argument, and a status to return.
fn build_library(folder: &Path, name: &str, functions: &[(&str, Option<i32>, i32)]) {
    let define = |(name, output, status): &(&str, Option<i32>, i32)| {
        let store = output.map_or(String::new(), |number| format!("*out = {number};"));
        format!("int {name}(int* out) {{ {store} return {status}; }}\n")
    };
    let source = folder.join("library.c");
    std::fs::write(&source, functions.iter().map(define).collect::<String>()).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", "-o"]).arg(folder.join(name)).arg(source);
    assert!(compiler.status().unwrap().success());
}

/// The error of a pool that insists on CUDA, in a process that sees this driver. `None` elsewhere.
async fn error_with(test: &str, driver: &[(&str, Option<i32>, i32)]) -> Option<Error> {
    let folder = tempfile::tempdir().unwrap();
    build_library(folder.path(), "libcuda.so", driver);
    if survey().nvrtc.is_ok() {
        // One that is installed cannot be hidden, but an old one can come first.
        build_library(folder.path(), "libnvrtc.so", &[("nvrtcVersion", Some(11), 0)]);
    }
    if !is_own_process(test, &[("LD_LIBRARY_PATH", folder.path())]) {
        return None;
    }
    // As under `panic = "abort"`, no panic can be caught.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::abort();
    }));
    let error = Pool::builder().backend(Backend::Cuda).open().await.unwrap_err();
    let auto = Pool::builder().open().await.unwrap();
    assert_eq!((auto.fallback_reason(), auto.gpus().len()), (Some(&error), 0));
    assert_eq!(auto.stream().upload(&[1u8]).await.unwrap().len(), 1);
    Some(error)
}

#[tokio::test]
async fn a_stub_driver() {
    let stub = [("cuDriverGetVersion", Some(13000), 0), ("cuInit", None, 34)];
    if let Some(error) = error_with("a_stub_driver", &stub).await {
        assert!(matches!(&error, Error::NoDriver(why) if why.contains("STUB")), "{error}");
    }
}

#[tokio::test]
async fn an_old_driver() {
    if let Some(error) =
        error_with("an_old_driver", &[("cuDriverGetVersion", Some(11040), 0)]).await
    {
        assert!(matches!(&error, Error::NoDriver(why) if why.contains("11.4")), "{error}");
    }
}

#[tokio::test]
async fn a_driver_without_nvrtc() {
    let driver = [
        ("cuDriverGetVersion", Some(13000), 0),
        ("cuInit", None, 0),
        ("cuDeviceGetCount", Some(1), 0),
        ("cuDeviceGet", None, 0),
        ("cuDeviceTotalMem_v2", None, 0),
        ("cuDeviceGetName", None, 0),
        ("cuDeviceGetAttribute", Some(9), 0),
    ];
    if let Some(error) = error_with("a_driver_without_nvrtc", &driver).await {
        assert!(matches!(error, Error::NoNvrtc(_)), "{error}");
    }
}
