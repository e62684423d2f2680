//! A pool's state at one moment, as plain data.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::{HeldSpan, Stall};

/// What a pool is doing, from [`Pool::snapshot`](crate::Pool::snapshot). Streams are read one after
/// another, while work goes on.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// What has outlived the [threshold](crate::Config::stall_threshold).
    pub stalls: Vec<Stall>,
    /// By [`Device::index`](crate::Device::index).
    pub devices: Vec<DeviceState>,
}

/// One device of a [`Snapshot`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeviceState {
    /// Such as `GPU 0` or `CPU`.
    pub name: Arc<str>,
    /// Why it was lost, if it was.
    pub fault: Option<String>,
    /// The ordinary streams, and then the urgent.
    pub streams: Vec<StreamState>,
    /// Its pinned memory.
    pub staging: MemoryState,
    /// Its own memory.
    pub memory: MemoryState,
}

/// One stream of a [`Snapshot`].
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct StreamState {
    /// The most operations that it holds.
    pub slots: usize,
    /// Those that hold an operation or are reserved for one.
    pub slots_taken: usize,
    /// The operations that are not known to have finished, oldest first.
    pub queue: Vec<Operation>,
    /// How many of them the first event covers, or `None` if no event follows them yet.
    pub before_event: Option<usize>,
    /// For how long the first was queued before it became first.
    pub head_queued_seconds: f64,
    /// For how long it has been first, or has been free to run if it had to wait after that.
    pub head_seconds: f64,
    /// The first is known not to have started. Only the CPU can tell.
    pub is_head_unstarted: bool,
    /// Up to 16 that have finished, oldest first.
    pub recent: Vec<Operation>,
    /// Who waits for slots,
    pub waiting: Option<Waiting>,
    /// and who has been woken from that, but not polled.
    pub unpolled: Option<Waiting>,
    /// A thread has been in the driver for so long that `queue` and `recent` could not be read.
    pub is_in_driver: bool,
}

/// One memory pool of a [`Snapshot`].
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct MemoryState {
    /// Held by buffers, permits and operations, after rounding up to size classes.
    pub bytes_in_use: u64,
    /// The configured limit.
    pub budget: Option<u64>,
    /// Who waits for some,
    pub waiting: Option<Waiting>,
    /// and who has been woken from that, but not polled.
    pub unpolled: Option<Waiting>,
}

/// The tasks that wait for one thing, and the first in line.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Waiting {
    /// How many wait.
    pub tasks: usize,
    /// For how long the first has.
    pub seconds: f64,
    /// Its tokio task's id.
    pub task: Option<String>,
    /// The slots or bytes that it asks for.
    pub amount: usize,
    /// What it would submit, if it has said.
    pub work: Option<Work>,
    /// The span that it waits in.
    pub span: HeldSpan,
}

/// Something that was submitted to a stream.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Operation {
    /// Its place on the stream, from 1.
    pub number: u64,
    /// What it does.
    #[serde(flatten)]
    pub work: Work,
    /// The id of the tokio task that submitted it.
    pub task: Option<String>,
    /// The span that it was submitted in, until it finishes.
    pub span: HeldSpan,
    /// Since it was submitted.
    pub age_seconds: f64,
    /// How long it ran on the device, if it has finished and was timed.
    pub device_seconds: Option<f64>,
    /// The other streams that it still waits for,
    pub waits_for: Vec<usize>,
    /// and those that it no longer does.
    pub waited_for: Vec<usize>,
}

/// What an operation does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Work {
    /// Whether it is a kernel, a copy or something else.
    pub kind: Kind,
    /// The kernel's or the graph's name, or the kind's.
    pub name: Arc<str>,
    /// Where a kernel, a graph or foreign work was launched.
    #[serde(serialize_with = "location")]
    pub location: Option<&'static Location<'static>>,
    /// How much a copy moves.
    pub bytes: usize,
    /// Those of a graph, until it finishes.
    pub steps: Vec<Work>,
}

/// The kinds of operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// A launch of either form.
    Kernel,
    /// A replay of a [`Graph`](crate::Graph).
    Graph,
    /// From staging to the device.
    CopyIn,
    /// From the device to staging.
    CopyOut,
    /// From one buffer to another.
    Copy,
    /// Clearing a new buffer.
    Zero,
    /// What other code has put on a [lent](crate::Stream::lend) stream, or the wait for an
    /// [adopted](crate::Stream::adopt) slice.
    Foreign,
}

impl Kind {
    /// In the order of their discriminants.
    pub(crate) const ALL: [Self; 7] = [
        Self::Kernel,
        Self::Graph,
        Self::CopyIn,
        Self::CopyOut,
        Self::Copy,
        Self::Zero,
        Self::Foreign,
    ];

    pub(crate) fn name(self) -> &'static str {
        ["kernel", "graph", "copy in", "copy out", "copy", "zero fill", "foreign work"]
            [self as usize]
    }
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Kernel => write!(f, "`{}`", self.name.escape_debug())?,
            Kind::Graph => write!(f, "graph `{}`", self.name.escape_debug())?,
            Kind::Foreign => f.write_str(&self.name)?,
            _ => write!(f, "{} of {} bytes", self.name, self.bytes)?,
        }
        self.location.map_or(Ok(()), |location| write!(f, " from {location}"))
    }
}

fn location<S: Serializer>(at: &Option<&Location<'_>>, serializer: S) -> Result<S::Ok, S::Error> {
    at.map(Location::to_string).serialize(serializer)
}
