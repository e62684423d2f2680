//! Seeing what a pool does, and why it stalls.
//!
//! | To find out | Use |
//! |---|---|
//! | That something is stuck, and on what | Any `tracing` subscriber: each [`Stall`] is one warning |
//! | What is in flight right now | [`Pool::snapshot`](crate::Pool::snapshot) |
//! | Which task waits for what, live | tokio-console, through `console_layer` (feature `console`) |
//! | What overlapped with what | A [`TraceFile`], for Perfetto |
//! | Where the time went | [`Pool::counters`](crate::Pool::counters) |

#[cfg(feature = "console")]
mod console;
mod context;
mod counters;
mod inspect;
mod ledger;
mod monitor;
mod resource;
mod snapshot;
mod span;
mod stall;
mod table;
mod tasks;
mod trace;
mod waits;

#[cfg(feature = "console")]
pub use self::console::console_layer;
pub(crate) use self::context::{Context, Dependency, Submitting, TRACE_TARGET, compute_span};
pub use self::counters::{
    BatchCounters, Counters, DeviceCounters, PoolCounters, StreamCounters, WorkCounters,
};
pub(crate) use self::counters::{Batches, Computed, Desk};
pub(crate) use self::inspect::Subject;
pub(crate) use self::ledger::{Ledger, Stamp};
pub(crate) use self::monitor::Monitor;
pub(crate) use self::resource::Resource;
pub use self::snapshot::{
    DeviceState, Kind, MemoryState, Operation, Snapshot, StreamState, Waiting, Work,
};
pub use self::span::HeldSpan;
pub(crate) use self::span::current_subscriber;
pub use self::stall::{Cause, Stall};
pub(crate) use self::tasks::OwnTask;
pub use self::tasks::spawn_named;
pub use self::trace::TraceFile;
pub(crate) use self::waits::{Wait, Waits, Want};
