//! GPU kernel launches and copies as futures.
//!
//! A [`Pool`] holds CUDA GPUs and the host's cores, each a [`Device`] behind one API. Work goes to
//! their [`Stream`]s, and a task that awaits it leaves its worker free for others. The futures need
//! no particular executor. A [`Graph`] replays many launches as one, a [`Batcher`] fuses
//! small items, a [`Scheduler`] shares jobs between GPU
//! and CPU, and a [`Simulator`] tests your code without a GPU. [`observe`] shows why it stalls.
//!
//! ```
//! use tigerlily_runtime::{KernelDef, Out, Pool, Shape, Source, Value};
//!
//! const SCALE: &str = r#"extern "C" __global__ void scale(double* x, double a) {
//!     x[blockIdx.x] *= a;
//! }"#;
//!
//! # #[tokio::main] async fn main() -> tigerlily_runtime::Result<()> {
//! let scale = KernelDef::<(Out<f64>, Value<f64>)>::new("scale")
//!     .host(|(x, a)| x.iter_mut().for_each(|x| *x *= a));
//! // SAFETY: there is one thread per element, and it touches only that element.
//! let scale = unsafe { scale.cuda(Source::cuda(SCALE), |(x, _)| Shape::linear(x.len(), 1)) };
//!
//! let pool = Pool::builder().open().await?;
//! let scale = pool.load(scale).await?;
//! let stream = pool.stream();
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

mod alarm;
mod allocator;
mod backend;
mod background;
mod batch;
mod bell;
mod buffer;
mod config;
mod device;
mod error;
mod fault;
mod gauge;
mod graph;
mod hazards;
mod interop;
mod job;
mod kernel;
mod lane;
mod mapped;
pub mod observe;
mod open;
mod param;
mod peer;
mod permit;
mod pool;
mod reaper;
mod scheduler;
mod simulator;
mod slots;
mod source;
mod staging;
mod stream;
mod sync;
mod ticket;
mod timeline;
mod track;
mod transfer;
mod watch;

pub use backend::cuda::{GpuInfo, Survey, Version, survey};
pub use backend::host::{host_free_memory, prefer_huge_pages};
pub use batch::{Batch, Batcher};
pub use buffer::Buffer;
pub use bytemuck::Pod;
pub use config::{Backend, Config, Spill};
pub use cudarc;
pub use device::{Device, Stats};
pub use error::{Error, Result};
pub use fault::{Fault, InFlight};
pub use gauge::Cost;
pub use graph::{Graph, Recorder};
pub use interop::{Lent, LentMut, Refused};
pub use kernel::{Kernel, KernelDef, Shape};
pub use mapped::Mapped;
pub use param::{In, Out, Param, Value};
pub use permit::{Enqueue, Needs, Permit};
pub use pool::Pool;
pub use scheduler::Scheduler;
pub use simulator::{Gate, Simulator};
pub use source::Source;
pub use staging::Pinned;
pub use stream::Stream;
pub use ticket::Ticket;
