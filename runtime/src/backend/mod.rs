//! The thin, unchecked layer under the core: CUDA's streams and events, real or emulated.
//!
//! A backend validates nothing and owns no policy. Admission, hazard tracking and retirement live
//! above it, so the simulated device exercises the very code that drives a GPU.

pub(crate) mod cuda;
pub(crate) mod host;

use std::panic::Location;
use std::sync::{Arc, OnceLock};

use crate::buffer::Region;
use crate::fault::{Fate, InFlight};
use crate::hazards::Access;
use crate::param::Args;
use crate::timeline::Timeline;
use crate::{Error, Result, Shape};

/// The least alignment of every allocation.
pub(crate) const ALIGN: usize = 128;

/// Where an allocation lives.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Space {
    Device,
    Staging,
}

/// The moment when a stream has finished its first `seq` operations.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Point {
    pub stream: usize,
    pub seq: u64,
}

impl Point {
    /// Which of its stream's `depth` events stands for this point.
    pub fn event(self, depth: usize) -> usize {
        (self.seq % depth as u64) as usize
    }
}

/// The streams of a device: the ordinary ones, and then the urgent.
#[derive(Clone, Copy)]
pub(crate) struct Streams {
    pub ordinary: usize,
    pub urgent: usize,
    pub depth: usize,
}

impl Streams {
    pub fn all(self) -> usize {
        self.ordinary + self.urgent
    }

    pub fn is_urgent(self, stream: usize) -> bool {
        stream >= self.ordinary
    }
}

type Caller = &'static Location<'static>;

/// Something for a stream to do. Host memory is given by address.
pub(crate) enum Op {
    Zero(Region),
    CopyIn {
        from: usize,
        to: Region,
    },
    CopyOut {
        from: Region,
        to: usize,
    },
    Copy {
        from: Region,
        to: Region,
    },
    /// A copy into memory that nothing else can name yet, on any device of the same kind.
    Export {
        from: Region,
        to: Region,
    },
    Call {
        function: Arc<host::Function>,
        args: Args,
        location: Caller,
    },
    Launch {
        function: Arc<cuda::Function>,
        args: Args,
        shape: Shape,
        location: Caller,
    },
    /// Stands for work that other code has just put on the stream.
    Foreign {
        args: Args,
        location: Caller,
    },
}

impl Op {
    /// Every range of this device's memory that the operation touches and others could.
    pub fn accesses(&self) -> impl Iterator<Item = (&Region, Access)> {
        let (read, written, args) = match self {
            Op::Zero(to) | Op::CopyIn { to, .. } => (None, Some(to), None),
            Op::CopyOut { from, .. } | Op::Export { from, .. } => (Some(from), None, None),
            Op::Copy { from, to } => (Some(from), Some(to), None),
            Op::Call { args, .. } | Op::Launch { args, .. } | Op::Foreign { args, .. } => {
                (None, None, Some(args))
            }
        };
        (read.map(|region| (region, Access::Read)).into_iter())
            .chain(written.map(|region| (region, Access::Overwrite)))
            .chain(args.into_iter().flat_map(Args::buffers))
    }
}

/// A submitted operation.
pub(crate) struct Job {
    pub op: Op,
    /// Set by the backend, before any later event fires, if this operation alone failed.
    pub failure: OnceLock<Error>,
}

impl Job {
    #[inline]
    pub fn new(op: Op) -> Arc<Self> {
        Arc::new(Self { op, failure: OnceLock::new() })
    }

    /// Which code it runs, unless it is only a copy.
    pub fn launch(&self) -> Option<InFlight> {
        let (kernel, location) = match &self.op {
            Op::Call { function, location, .. } => (function.name.clone(), *location),
            Op::Launch { function, location, .. } => (function.name.clone(), *location),
            Op::Foreign { location, .. } => ("foreign work".into(), *location),
            _ => return None,
        };
        Some(InFlight { kernel, location })
    }
}

/// A device's memory, and a fixed number of streams with one event per queue slot.
pub(crate) trait Driver: Send + Sync {
    /// Whether events fire unannounced.
    fn is_polled(&self) -> bool;

    fn fate(&self) -> Arc<Fate>;

    /// Allocates `bytes > 0`, aligned to [`ALIGN`]. Whatever the host can address is initialised.
    /// May block.
    fn allocate(&self, space: Space, bytes: usize) -> Result<usize>;

    /// May block.
    ///
    /// # Safety
    ///
    /// The arguments describe one live result of [`Driver::allocate`], which nothing uses.
    unsafe fn free(&self, space: Space, address: usize, bytes: usize);

    /// The bytes that [`Space::Device`] has left. May block.
    fn free_memory(&self) -> Result<u64>;

    /// Appends a job to a stream.
    ///
    /// # Safety
    ///
    /// The job's memory and function come from this driver and stay alive until it has finished.
    /// Every conflicting access to that memory is ordered before or after it.
    unsafe fn enqueue(&self, stream: usize, job: &Arc<Job>) -> Result<()>;

    /// Records the event of `at`, which is the end of its stream's queue. A backend that is not
    /// polled calls [`Timeline::reap`] when the event fires, from another thread.
    fn record(&self, at: Point, timeline: &Arc<Timeline>) -> Result<()>;

    /// Holds back later work on `stream` until the event of `on`, as recorded now, has fired.
    fn wait(&self, stream: usize, on: Point) -> Result<()>;

    /// Whether the event of `at` has fired.
    fn query(&self, at: Point) -> Result<bool>;
}
