//! The thin, unchecked layer under the core: CUDA's streams and events, real or emulated.
//!
//! A backend validates nothing and owns no policy. Admission, hazard tracking and retirement live
//! above it, so the simulated device exercises the very code that drives a GPU.

pub(crate) mod cuda;
pub(crate) mod host;

use std::sync::Arc;
use std::time::Instant;

use crate::Result;
use crate::fault::Fate;
use crate::job::Job;
use crate::timeline::Timeline;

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

/// Which ends of an operation the device is to time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Timing {
    None,
    /// It starts when the timed operation before it ends, or else when it is submitted.
    End,
    Both,
}

/// When an operation ran, on the host's clock.
pub(crate) struct Times {
    pub start: Option<Instant>,
    pub end: Instant,
}

/// Shows that this thread may call a driver, until it runs any other code that calls one.
#[derive(Default)]
pub(crate) struct Entered {
    _pass: Option<cuda::Pass>,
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

    /// Readies this thread for the calls that take an [`Entered`].
    fn enter(&self) -> Result<Entered>;

    /// Appends a job to a stream, to end `at`.
    ///
    /// # Safety
    ///
    /// The job's memory and function come from this driver and stay alive until it has finished.
    /// Every conflicting access to that memory is ordered before or after it.
    unsafe fn enqueue(&self, _: &Entered, at: Point, job: &Arc<Job>, timing: Timing) -> Result<()>;

    /// Records the event of `at`, which is the end of its stream's queue. A backend that is not
    /// polled calls [`Timeline::reap`] when the event fires, from another thread.
    fn record(&self, _: &Entered, at: Point, timeline: &Arc<Timeline>) -> Result<()>;

    /// Holds back later work on `stream` until the event of `on`, as recorded now, has fired.
    fn wait(&self, stream: usize, on: Point) -> Result<()>;

    /// Whether a job is known not to have started. A GPU does not tell.
    fn is_unstarted(&self, _: &Job) -> bool {
        false
    }

    /// The times of a finished job whose slot has not been used again.
    fn times(&self, at: Point, job: &Job, timing: Timing, submitted: Instant) -> Option<Times>;

    /// Whether the event of `at` has fired.
    fn query(&self, at: Point) -> Result<bool>;
}
