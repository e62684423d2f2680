//! GPU kernel launches and copies as futures.
//!
//! A [`Device`] is a CUDA GPU or the host's cores, behind one API. Work goes to its [`Stream`]s,
//! and a task that awaits it leaves its worker free for others. The futures need no particular
//! executor.
//!
//! ```
//! use tigerlily_runtime::{Device, KernelDef, Out, Shape, Source, Value};
//!
//! const SCALE: &str = r#"extern "C" __global__ void scale(double* x, double a) {
//!     x[blockIdx.x] *= a;
//! }"#;
//!
//! # #[tokio::main] async fn main() -> tigerlily_runtime::Result<()> {
//! let scale = KernelDef::<(Out<f64>, Value<f64>)>::new("scale")
//!     .host(|(x, a)| x.iter_mut().for_each(|x| *x *= a));
//! // SAFETY: there is one thread per element, and it touches only that element.
//! let scale = unsafe { scale.cuda(Source::Cuda(SCALE.into()), |(x, _)| Shape::linear(x.len(), 1)) };
//!
//! let device = Device::builder().open().await?;
//! let scale = device.load(scale).await?;
//! let stream = device.stream();
//! let mut x = stream.upload(&[1.0, 2.0, 3.0]).await?;
//! stream.launch(&scale, (&mut x, 10.0)).await?;
//! assert_eq!(stream.download(&x).await?, [10.0, 20.0, 30.0]);
//! # Ok(()) }
//! ```
//!
//! Three rules hold throughout:
//!
//! - **Admission is async; submission is not.** [`Stream::reserve`] waits for room, and calls on
//!   the [`Permit`] enqueue at once.
//! - **The stream owns the work; a [`Ticket`] only observes it.** Dropping or forgetting any
//!   handle neither blocks nor frees memory that the device still uses.
//! - **Conflicting accesses to a [`Buffer`] run in submission order,** on whichever streams.

mod backend;
mod buffer;
mod builder;
mod device;
mod error;
mod hazards;
mod kernel;
mod param;
mod permit;
mod pool;
mod reaper;
mod staging;
mod stream;
mod ticket;
mod timeline;
mod transfer;

pub use backend::cuda::{GpuInfo, Survey, Version, compile_cubin, survey};
pub use backend::host::host_free_memory;
pub use buffer::Buffer;
pub use builder::{Backend, DeviceBuilder};
pub use bytemuck::Pod;
pub use device::{Device, Stats};
pub use error::{Error, Result};
pub use kernel::{Kernel, KernelDef, Shape, Source};
pub use param::{In, Out, Param, Value};
pub use permit::{Needs, Permit};
pub use staging::Pinned;
pub use stream::Stream;
pub use ticket::Ticket;
