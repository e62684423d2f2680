//! The peers at their best: raw driver calls on memory that is already pinned.

use std::ffi::c_void;
use std::ptr::null_mut;

use cuda_async::device_context::{global_policy, with_device};
use cuda_async::device_future::DeviceFuture;
use cuda_async::device_operation::{DeviceOp, ExecutionContext};
use cuda_async::error::DeviceError;
use tigerlily_runtime::Source;
use tigerlily_runtime::cudarc::driver::{CudaContext, result, sys};

use crate::{CODE, ITEM, TASKS, Task};

const BYTES: usize = ITEM * size_of::<f64>();

#[derive(Clone, Copy)]
pub enum Wait {
    CudaAsync,
    Blocking,
    /// Records an event and yields, but never waits: the limit of any future that rests on events.
    Never,
}

/// The driver's handles, as addresses. None is ever freed.
#[derive(Clone, Copy)]
pub struct Peer {
    wait: Wait,
    function: usize,
    /// cuda-async has its own.
    stream: usize,
    event: usize,
    pinned: usize,
    /// Room for an input and then an output.
    device: u64,
}

struct Operation {
    peer: Peer,
    copies: bool,
    nanoseconds: u64,
}

pub fn bind() {
    with_device(0, |device| device.bind_to_thread()).unwrap().unwrap();
}

pub fn tasks(wait: Wait) -> Vec<Peer> {
    let context = CudaContext::new(0).unwrap();
    let (major, minor) = context.compute_capability().unwrap();
    let cubin = Source::cuda(CODE).compile("work", (major as u32, minor as u32)).unwrap();
    bind();
    // SAFETY: the context is bound, and the cubin is whole.
    let (function, pinned, device) = unsafe {
        let module = result::module::load_data(cubin.as_ptr().cast()).unwrap();
        let function = result::module::get_function(module, c"work".into()).unwrap();
        let pinned = result::malloc_host(TASKS * BYTES, 0).unwrap();
        (function as usize, pinned as usize, result::malloc_sync(2 * TASKS * BYTES).unwrap())
    };
    let stream =
        |_| result::stream::create(result::stream::StreamKind::NonBlocking).unwrap() as usize;
    let count = if let Wait::Never = wait { 8 } else { 32 };
    let streams: Vec<_> = (0..count).map(stream).collect();
    let task = |(index, &stream)| Peer {
        wait,
        function,
        stream,
        event: result::event::create(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING).unwrap() as usize,
        pinned: pinned + index * BYTES,
        device: device + (2 * index * BYTES) as u64,
    };
    (0..TASKS).zip(streams.iter().cycle()).map(task).collect()
}

impl Operation {
    fn enqueue(&self, stream: sys::CUstream) {
        let Peer { function, pinned, device, .. } = self.peer;
        let mut values = [device, device + BYTES as u64, self.nanoseconds];
        let mut arguments = values.each_mut().map(|value| (value as *mut u64).cast::<c_void>());
        // SAFETY: the memory is this task's, and the arguments are the kernel's.
        unsafe {
            if self.copies {
                sys::cuMemcpyHtoDAsync_v2(device, pinned as _, BYTES, stream).result().unwrap();
            }
            let (threads, arguments) = (ITEM as u32, arguments.as_mut_ptr());
            let status = sys::cuLaunchKernel(
                function as _,
                1,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                arguments,
                null_mut(),
            );
            status.result().unwrap();
            if self.copies {
                sys::cuMemcpyDtoHAsync_v2(pinned as _, values[1], BYTES, stream).result().unwrap();
            }
        }
    }

    async fn run(self) {
        let stream = self.peer.stream;
        match self.peer.wait {
            Wait::CudaAsync => self.await.unwrap(),
            Wait::Never => {
                self.enqueue(stream as _);
                // SAFETY: neither is ever destroyed.
                unsafe { result::event::record(self.peer.event as _, stream as _) }.unwrap();
                tokio::task::yield_now().await;
            }
            Wait::Blocking => {
                let wait = move || {
                    self.enqueue(stream as _);
                    // SAFETY: the stream is never destroyed.
                    unsafe { result::stream::synchronize(stream as _) }
                };
                tokio::task::spawn_blocking(wait).await.unwrap().unwrap();
            }
        }
    }
}

impl DeviceOp for Operation {
    type Output = ();

    unsafe fn execute(self, context: &ExecutionContext) -> Result<(), DeviceError> {
        self.enqueue(context.get_cuda_stream().cu_stream().cast());
        Ok(())
    }
}

impl IntoFuture for Operation {
    type Output = Result<(), DeviceError>;
    type IntoFuture = DeviceFuture<(), Self>;

    fn into_future(self) -> Self::IntoFuture {
        self.schedule(&global_policy(0).unwrap()).unwrap()
    }
}

impl Task for Peer {
    fn launch(&mut self, nanoseconds: u64) -> impl Future<Output = ()> {
        Operation { peer: *self, copies: false, nanoseconds }.run()
    }

    fn round_trip(&mut self) -> impl Future<Output = ()> {
        Operation { peer: *self, copies: true, nanoseconds: 0 }.run()
    }
}
