//! The crate's error type.

use std::panic::{AssertUnwindSafe, Location, catch_unwind};

use crate::Fault;

/// The result of a call into the runtime.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What can go wrong. It is `Clone` because one failure may end many operations.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The NVIDIA driver is missing, too old or unusable.
    #[error("no usable NVIDIA driver: {0}")]
    NoDriver(String),
    /// The driver works, but shows no GPU.
    #[error("the NVIDIA driver shows no GPU")]
    NoGpu,
    /// NVRTC, the CUDA compiler library, is missing or does not suit the driver or the GPU.
    #[error("no usable NVRTC: {0}")]
    NoNvrtc(String),
    /// The call was refused, and nothing was submitted.
    #[error("invalid argument: {0}")]
    InvalidArgument(String),
    /// An allocation failed, even with the pool emptied.
    #[error("out of {memory} memory: {requested} bytes requested, {available} available")]
    OutOfMemory {
        /// Which memory ran out: `"GPU"`, `"pinned"`, `"host"`, or `"budgeted"` for
        /// [`Config::device_bytes`](crate::Config::device_bytes).
        memory: &'static str,
        /// The size of the allocation in bytes, saturated.
        requested: u64,
        /// The bytes that were free.
        available: u64,
    },
    /// A reservation that could never be granted.
    #[error("{requested} {resource} requested, but the device's limit is {limit}")]
    OverBudget {
        /// `"operations"` or `"staging bytes"`.
        resource: &'static str,
        /// How many were asked for.
        requested: usize,
        /// How many there are in all.
        limit: usize,
    },
    /// The kernel cannot run on this kind of device.
    #[error("kernel `{kernel}` has no {form} form")]
    MissingForm {
        /// The kernel's name.
        kernel: String,
        /// `"host"` or `"CUDA"`.
        form: &'static str,
    },
    /// A source cannot be read, NVRTC rejected it, or the driver rejected compiled code.
    #[error("`{name}` does not compile:\n{log}")]
    Compile {
        /// The kernel's name.
        name: String,
        /// The compiler's output.
        log: String,
    },
    /// The compiled kernel is not what its declaration says.
    #[error("kernel `{kernel}` does not match its declaration: {detail}")]
    Signature {
        /// The kernel's name.
        kernel: String,
        /// How they differ.
        detail: String,
    },
    /// A host closure panicked: in this operation, or in one that it depends on.
    #[error("`{name}` panicked: {message}")]
    Panicked {
        /// The kernel's name, or `"compute"`, `"batch"` or `"lend"`.
        name: String,
        /// The panic's message.
        message: String,
    },
    /// A [loop](crate::Recorder::repeat) was still not done after its last pass.
    #[error("the loop recorded at {location} was not done after {cap} passes")]
    LoopCap {
        /// The most passes that it was allowed.
        cap: u32,
        /// Where it was recorded.
        location: &'static Location<'static>,
    },
    /// A driver call failed. The device is still usable.
    #[error("{call} failed with {code}")]
    Driver {
        /// What was attempted.
        call: &'static str,
        /// The driver's name for the error.
        code: String,
    },
    /// The device is lost, and all work on it fails. CUDA recovers only in a new process.
    #[error("the device faulted: {0}")]
    Fault(Box<Fault>),
    /// tokio-console cannot be served.
    #[error("cannot serve tokio-console: {0}")]
    Console(String),
    /// The operating system refused to start a thread.
    #[error("cannot start a thread: {0}")]
    Thread(String),
}

impl Error {
    /// Builds an [`Error::InvalidArgument`], such as a shape function returns.
    pub fn invalid_argument(message: impl Into<String>) -> Self {
        Self::InvalidArgument(message.into())
    }

    pub(crate) fn fault(cause: impl Into<String>) -> Self {
        Self::Fault(Box::new(Fault { cause: cause.into(), in_flight: Vec::new() }))
    }

    /// For a failure that leaves us unable to tell what the device has done.
    pub(crate) fn into_fault(self) -> Self {
        match self {
            Self::Fault(_) => self,
            other => Self::fault(other.to_string()),
        }
    }
}

/// Runs the user's code, turning a panic into an error.
pub(crate) fn catch_panic<T>(name: &str, code: impl FnOnce() -> T) -> Result<T> {
    catch_unwind(AssertUnwindSafe(code)).map_err(|payload| {
        let message = (payload.downcast_ref::<&str>().copied())
            .or_else(|| payload.downcast_ref::<String>().map(String::as_str))
            .unwrap_or("no message");
        Error::Panicked { name: name.into(), message: message.into() }
    })
}
