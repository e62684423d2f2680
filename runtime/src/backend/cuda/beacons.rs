//! A word of host memory for each stream, in which the GPU can write how far the stream has come.
//!
//! Asking the driver about an event that has fired takes over a microsecond, and reading a beacon
//! takes none. But lighting one slows the stream down. So it is done only for a task that will
//! spin, and always beside the event, which alone can report a fault.

use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Acquire};

use cudarc::driver::sys::{self, CUdevice_attribute};

use super::context::{Gpu, Handle, check};
use crate::Result;
use crate::backend::{Entered, Point};

pub(super) struct Beacons {
    gpu: Gpu,
    start: Handle<AtomicU64>,
    streams: usize,
}

impl Beacons {
    /// `None` if the GPU cannot write them. The context is bound.
    pub fn new(gpu: &Gpu, streams: usize) -> Option<Self> {
        let can_write = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS;
        gpu.context.attribute(can_write).ok().filter(|&can| can != 0)?;
        let (mut start, bytes) = (ptr::null_mut(), streams * size_of::<u64>());
        // SAFETY: the output is a local, and then points to `bytes` that are ours.
        unsafe {
            sys::cuMemHostAlloc(&mut start, bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP).result().ok()?;
            start.cast::<u8>().write_bytes(0, bytes);
        }
        Some(Self { gpu: gpu.clone(), start: Handle(start.cast()), streams })
    }

    fn of(&self, stream: usize) -> &AtomicU64 {
        assert!(stream < self.streams);
        // SAFETY: the word is aligned and in bounds, and the GPU writes it only whole.
        unsafe { &*self.start.0.add(stream) }
    }

    /// Has `stream` show `at`, which is the end of its queue, once all its writes are visible.
    pub fn light(&self, _: &Entered, stream: &Handle<sys::CUstream_st>, at: Point) -> Result<()> {
        // Addresses are unified, so the GPU knows the word by the host's.
        let address = self.of(at.stream).as_ptr().expose_provenance() as u64;
        // SAFETY: the word outlives the stream's operations, and the caller holds the stream.
        check("cuStreamWriteValue64", unsafe {
            sys::cuStreamWriteValue64_v2(stream.0, address, at.seq, 0)
        })
    }

    pub fn has_passed(&self, at: Point) -> bool {
        self.of(at.stream).load(Acquire) >= at.seq
    }
}

impl Drop for Beacons {
    fn drop(&mut self) {
        let start = Handle(self.start.0);
        self.gpu.clean_up(move || {
            let start = start;
            // SAFETY: we allocated it, and every operation that lit a beacon has retired.
            unsafe { sys::cuMemFreeHost(start.0.cast()) };
        });
    }
}
