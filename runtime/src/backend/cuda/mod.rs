//! The CUDA backend, on cudarc's raw bindings.
//!
//! cudarc panics when a library or a symbol is missing. So nothing here calls the driver before
//! [`probe::driver`] has succeeded, or NVRTC before [`nvrtc::version`] has.

mod beacons;
mod cache;
mod context;
mod exit;
mod function;
mod graph;
mod image;
mod nvrtc;
mod probe;
mod stopwatch;

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Instant;
use std::{mem, ptr};

use cudarc::driver::CudaStream;
use cudarc::driver::sys::{self, CUresult};

use self::beacons::Beacons;
pub(crate) use self::context::{Gpu, drop_in_background, enable_peer_access};
use self::context::{Handle, check, checked};
pub(crate) use self::exit::Pass;
pub(crate) use self::function::Function;
pub(crate) use self::graph::Executable;
pub(crate) use self::image::Image;
pub(crate) use self::probe::count;
pub use self::probe::{GpuInfo, Survey, Version, survey};
use self::stopwatch::{Edge, Stopwatch};
use super::host::Claim;
use super::{Driver, Entered, Point, Space, Streams, Times, Timing};
use crate::fault::Fate;
use crate::job::{Job, Op, Transfer};
use crate::timeline::Timeline;
use crate::{Error, Result};

pub(crate) struct Cuda {
    pub gpu: Gpu,
    depth: usize,
    streams: Vec<Handle<sys::CUstream_st>>,
    /// `depth` for each stream.
    events: Vec<Handle<sys::CUevent_st>>,
    beacons: Option<Beacons>,
    stopwatch: Stopwatch,
}

impl Cuda {
    pub fn open(gpu: Gpu, streams: Streams) -> Result<Self> {
        let _bound = gpu.bind()?;
        let (beacons, depth) = (Beacons::new(&gpu, streams.all()), streams.depth);
        let stopwatch = Stopwatch::new(&gpu, streams.all() * depth)?;
        let mut cuda =
            Self { gpu, depth, streams: Vec::new(), events: Vec::new(), beacons, stopwatch };
        for index in 0..streams.all() {
            let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
            // The driver clamps this to the highest priority that it has.
            let priority = if streams.is_urgent(index) { -100 } else { 0 };
            let mut stream = ptr::null_mut();
            // SAFETY: the context is bound, and the output is a local.
            check("cuStreamCreate", unsafe {
                sys::cuStreamCreateWithPriority(&mut stream, flags, priority)
            })?;
            cuda.streams.push(Handle(stream));
        }
        for _ in 0..streams.all() * streams.depth {
            let (mut event, flags) = (ptr::null_mut(), sys::CUevent_flags::CU_EVENT_DISABLE_TIMING);
            // SAFETY: the context is bound, and the output is a local.
            check("cuEventCreate", unsafe { sys::cuEventCreate(&mut event, flags as u32) })?;
            cuda.events.push(Handle(event));
        }
        Ok(cuda)
    }

    /// One of our streams for cudarc, which must not use it after `self` is gone.
    pub fn wrapped(&self, stream: usize) -> Arc<CudaStream> {
        // SAFETY: the stream is this context's, and the callers bound the wrapper's use.
        unsafe { self.gpu.context.wrap_borrowed_stream(self.streams[stream].0) }
    }

    /// Holds back later work on our `stream` until `foreign` has finished what it has now.
    pub fn wait_for_foreign(&self, stream: usize, foreign: &CudaStream) -> Result<()> {
        let _bound = self.gpu.bind()?;
        let event = checked("cuEventRecord", foreign.record_event(None))?;
        self.wait_for_event(self.streams[stream].0, event.cu_event())
    }

    /// Holds back later work on `foreign` until the event of `on`, as recorded now, has fired.
    pub fn hold_foreign(&self, foreign: &CudaStream, on: Point) -> Result<()> {
        self.wait_for_event(foreign.cu_stream(), self.event(on))
    }

    fn wait_for_event(&self, stream: sys::CUstream, event: sys::CUevent) -> Result<()> {
        let _bound = self.gpu.bind()?;
        // SAFETY: the callers hold both handles.
        check("cuStreamWaitEvent", unsafe { sys::cuStreamWaitEvent(stream, event, 0) })
    }

    fn event(&self, at: Point) -> sys::CUevent {
        self.events[self.slot(at)].0
    }

    fn slot(&self, at: Point) -> usize {
        at.stream * self.depth + at.event(self.depth)
    }

    fn allocate_device(&self, bytes: usize) -> Result<usize> {
        let available = self.free_memory()?;
        let refused = Error::OutOfMemory { memory: "GPU", requested: bytes as u64, available };
        if bytes as u64 > available {
            return Err(refused);
        }
        let _bound = self.gpu.bind()?;
        let mut address = 0;
        // SAFETY: the context is bound, and the output is a local.
        match unsafe { sys::cuMemAlloc_v2(&mut address, bytes) } {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => Err(refused),
            status => check("cuMemAlloc", status).map(|()| address as usize),
        }
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<usize> {
        let claim = Claim::new(bytes, "pinned")?;
        let _bound = self.gpu.bind()?;
        let mut start = ptr::null_mut();
        // Not write-combined, which would make the host's reads very slow.
        // SAFETY: the context is bound, and the output is a local.
        match unsafe { sys::cuMemHostAlloc(&mut start, bytes, sys::CU_MEMHOSTALLOC_PORTABLE) } {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => return Err(claim.refused()),
            status => check("cuMemHostAlloc", status)?,
        }
        // SAFETY: this is the fresh allocation.
        unsafe { start.cast::<u8>().write_bytes(0, bytes) };
        Ok(start.expose_provenance())
    }
}

/// # Safety
///
/// As for [`Driver::enqueue`], and the context is bound.
unsafe fn transfer(op: &Op, what: Transfer, stream: sys::CUstream) -> Result<()> {
    let Transfer { from, to, bytes } = what;
    // SAFETY: passed on from the caller.
    unsafe {
        match (op, from) {
            _ if bytes == 0 => Ok(()),
            (_, None) => {
                check("cuMemsetD8Async", sys::cuMemsetD8Async(to as u64, 0, bytes, stream))
            }
            (Op::CopyIn { .. }, Some(from)) => check(
                "cuMemcpyHtoDAsync",
                sys::cuMemcpyHtoDAsync_v2(to as u64, host_pointer(from), bytes, stream),
            ),
            (Op::CopyOut { .. }, Some(from)) => check(
                "cuMemcpyDtoHAsync",
                sys::cuMemcpyDtoHAsync_v2(host_pointer(to), from as u64, bytes, stream),
            ),
            // Unified addresses tell the driver which GPU each side is on.
            (_, Some(from)) => {
                check("cuMemcpyAsync", sys::cuMemcpyAsync(to as u64, from as u64, bytes, stream))
            }
        }
    }
}

fn host_pointer(address: usize) -> *mut c_void {
    ptr::with_exposed_provenance_mut(address)
}

impl Driver for Cuda {
    fn is_polled(&self) -> bool {
        true
    }

    fn fate(&self) -> Arc<Fate> {
        self.gpu.fate.clone()
    }

    fn allocate(&self, space: Space, bytes: usize) -> Result<usize> {
        match space {
            Space::Device => self.allocate_device(bytes),
            Space::Staging => self.allocate_pinned(bytes),
        }
    }

    unsafe fn free(&self, space: Space, address: usize, _: usize) {
        // Freeing fails only with the context lost, and then the memory is lost with it.
        let Ok(_bound) = self.gpu.bind() else { return };
        // SAFETY: the caller vouches for the address.
        unsafe {
            match space {
                Space::Device => sys::cuMemFree_v2(address as u64),
                Space::Staging => sys::cuMemFreeHost(host_pointer(address)),
            };
        }
    }

    fn free_memory(&self) -> Result<u64> {
        let _bound = self.gpu.bind()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: the context is bound, and the outputs are locals.
        check("cuMemGetInfo", unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) })?;
        Ok(free as u64)
    }

    fn enter(&self) -> Result<Entered> {
        Ok(Entered { _pass: Some(self.gpu.bind()?) })
    }

    unsafe fn enqueue(&self, _: &Entered, at: Point, job: &Arc<Job>, timing: Timing) -> Result<()> {
        let stream = &self.streams[at.stream];
        if timing == Timing::Both {
            self.stopwatch.record(self.slot(at), Edge::Start, stream)?;
        }
        // SAFETY: the caller vouches for the memory and the function, and the stream is ours.
        unsafe {
            match &job.op {
                Op::Launch { function, shape, .. } => function.launch(stream.0, &job.args, shape),
                Op::Graph { program, executable: Some(graph), .. } => {
                    graph.launch(stream.0, program)
                }
                Op::Call { .. } | Op::Graph { .. } => {
                    Err(Error::invalid_argument("a GPU cannot run a host form"))
                }
                op => job.transfer().map_or(Ok(()), |what| transfer(op, what, stream.0)),
            }
        }?;
        match timing {
            Timing::None => Ok(()),
            // The job is under way, and its memory must not be used again.
            _ => self.stopwatch.record(self.slot(at), Edge::End, stream).map_err(Error::into_fault),
        }
    }

    fn record(&self, entered: &Entered, at: Point, timeline: &Arc<Timeline>) -> Result<()> {
        let stream = &self.streams[at.stream];
        if let Some(beacons) = self.beacons.as_ref().filter(|_| timeline.expects_a_spin()) {
            beacons.light(entered, stream, at)?;
        }
        // SAFETY: both handles live as long as `self`.
        check("cuEventRecord", unsafe { sys::cuEventRecord(self.event(at), stream.0) })
    }

    fn wait(&self, stream: usize, on: Point) -> Result<()> {
        self.wait_for_event(self.streams[stream].0, self.event(on))
    }

    fn times(&self, at: Point, _: &Job, timing: Timing, submitted: Instant) -> Option<Times> {
        self.stopwatch.read(self.slot(at), timing == Timing::Both, submitted)
    }

    fn query(&self, at: Point) -> Result<bool> {
        if self.beacons.as_ref().is_some_and(|beacons| beacons.has_passed(at)) {
            return Ok(true);
        }
        let _bound = self.gpu.bind()?;
        // SAFETY: the event lives as long as `self`.
        match unsafe { sys::cuEventQuery(self.event(at)) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => check("cuEventQuery", status).map(|()| true),
        }
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        let (streams, events) = (mem::take(&mut self.streams), mem::take(&mut self.events));
        self.gpu.clean_up(move || {
            for event in events {
                // SAFETY: we created it, and hold its last use.
                unsafe { sys::cuEventDestroy_v2(event.0) };
            }
            for stream in streams {
                // SAFETY: we created it, and hold its last use.
                unsafe { sys::cuStreamDestroy_v2(stream.0) };
            }
        });
    }
}
