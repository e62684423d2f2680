//! Working beside other cudarc code: taking in its slices, and lending it streams and buffers.

use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Arc;

use bytemuck::Pod;
use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{
    CudaContext, CudaSlice, CudaStream, DevicePtr, DevicePtrMut, DeviceSlice, SyncOnDrop,
};

use crate::backend::cuda::Cuda;
use crate::buffer::{Memory, Region, element_size};
use crate::device::Engine;
use crate::error::catch_panic;
use crate::hazards::Access;
use crate::job::{Job, Op};
use crate::param::Args;
use crate::{Buffer, Device, Error, Param, Result, Stream, Ticket};

impl Device {
    /// A GPU's context.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if this is not a real GPU.
    pub fn context(&self) -> Result<&Arc<CudaContext>> {
        Ok(&self.cuda()?.gpu.context)
    }

    fn cuda(&self) -> Result<&Cuda> {
        match &self.inner.engine {
            Engine::Cuda(cuda) => Ok(cuda),
            Engine::Host(_) => Err(Error::invalid_argument(format!("{self} is not a CUDA GPU"))),
        }
    }
}

/// A slice that could not be [adopted](Stream::adopt), and why.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct Refused<T> {
    /// The reason.
    pub error: Error,
    /// The slice, unchanged.
    pub slice: CudaSlice<T>,
}

impl<T> From<Refused<T>> for Error {
    fn from(refused: Refused<T>) -> Self {
        refused.error
    }
}

impl Stream {
    /// Turns a cudarc slice into a buffer, without copying. Work on the buffer waits, on the
    /// device, for all that was enqueued on the slice before. [`Buffer::hand_back`] undoes it.
    ///
    /// # Errors
    ///
    /// The slice comes back if it is another context's, or if the device has faulted.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future frees the slice.
    pub async fn adopt<T: Pod + Send>(
        &self,
        mut slice: CudaSlice<T>,
    ) -> Result<Buffer<T>, Refused<T>> {
        match self.wait_for_slice(&mut slice).await {
            Ok(region) => {
                *region.allocation.memory.lock() = Memory::Adopted(Box::new(slice));
                Ok(Buffer::new(region))
            }
            Err(error) => Err(Refused { error, slice }),
        }
    }

    async fn wait_for_slice<T: Pod>(&self, slice: &mut CudaSlice<T>) -> Result<Region> {
        let cuda = self.device.cuda()?;
        element_size::<T>()?;
        if slice.context().cu_ctx() != cuda.gpu.context.cu_ctx() {
            return Err(Error::invalid_argument("the slice belongs to another context"));
        }
        let slot = self.slots(1).await?;
        let (theirs, bytes) = (slice.stream().clone(), slice.num_bytes());
        // This also makes the slice's stream wait for its uses on cudarc's other streams.
        let address = slice.device_ptr_mut(&theirs).0;
        cuda.wait_for_foreign(self.index, &theirs)?;
        let region = Region::new(&self.device, address as usize, bytes, Memory::Gone);
        let args = Args::of([(&region, Access::Update)]);
        let op = Op::Foreign { location: Location::caller() };
        // SAFETY: the slot is given up below, and the operation does nothing.
        unsafe {
            self.submit(Job::new(op, args), None, Some(Ticket::bare(self.timeline()).1), |_| {})
        }?;
        slot.forget();
        Ok(region)
    }

    /// This stream as cudarc sees it, to set up a library such as cuBLAS for [`Stream::lend`].
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the device is not a real GPU.
    ///
    /// # Safety
    ///
    /// Nothing uses the result after the last handle on the device is gone.
    pub unsafe fn cudarc(&self) -> Result<Arc<CudaStream>> {
        Ok(self.device.cuda()?.wrapped(self.index))
    }

    /// Lets `work` enqueue foreign calls on this stream, as one operation on `args`, and waits
    /// for them on the device. They are ordered against other uses of those buffers as a kernel
    /// would be. `work` gets each [`In`](crate::In) as a [`Lent`], and each [`Out`](crate::Out) as
    /// a [`LentMut`], which cudarc's libraries take as they do slices.
    ///
    /// `work` runs inside the poll, so it should only enqueue. It must not submit to this runtime.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] as for [`Permit::launch`](crate::Permit::launch), or if the device
    /// is not a real GPU. [`Error::Panicked`] if `work` panics.
    ///
    /// # Cancel safety
    ///
    /// As for [`Stream::launch`].
    ///
    /// # Safety
    ///
    /// `work` uses the pointers only on the stream that it is given, only within their buffers, and
    /// keeps neither them nor the stream.
    #[track_caller]
    pub unsafe fn lend<P: Param, T: Send, W>(
        &self,
        args: P::Arg<'_>,
        work: W,
    ) -> impl Future<Output = Result<T>> + Send + use<'_, P, T, W>
    where
        W: for<'a> FnOnce(&'a Arc<CudaStream>, P::Lent<'a>) -> T + Send,
    {
        let (args, location) = (Args::new::<P>(&args), Location::caller());
        async move {
            args.check_aliasing("lend")?;
            let (cuda, slot) = (self.device.cuda()?, self.slots(1).await?);
            let (mut ticket, waiter) = Ticket::bare(self.timeline());
            let mut output = None;
            let foreign = |job: &Job| {
                let stream = cuda.wrapped(self.index);
                let work = || {
                    catch_panic("lend", || work(&stream, P::lend(&mut job.args.cursor(), &stream)))
                };
                output = Some(cuda.gpu.bind().and_then(|_bound| work()));
            };
            // SAFETY: the slot is given up below, nothing overlaps, and the caller vouches for `work`.
            let point = unsafe {
                self.submit(Job::new(Op::Foreign { location }, args), None, Some(waiter), foreign)
            }?;
            slot.forget();
            ticket.stands_for(point);
            ticket.await?;
            output.unwrap_or_else(|| Err(self.timeline().fault()))
        }
    }
}

impl<T: Pod + Send> Buffer<T> {
    /// Returns the whole slice that this buffer was [adopted](Stream::adopt) from. Its stream first
    /// waits, on the device, for all that was submitted on the buffer. Later uses of any handle on
    /// the buffer are refused.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if there is no such slice or its device has been closed, or the
    /// device's fault.
    pub fn hand_back(&self) -> Result<CudaSlice<T>> {
        let (device, allocation) = (self.region.device()?, &self.region.allocation);
        let (cuda, timeline) = (device.cuda()?, &device.inner.timeline);
        timeline.health()?;
        let take = || {
            let (hazards, mut memory) = (allocation.hazards.lock(), allocation.memory.lock());
            let not_adopted = || Error::invalid_argument("the buffer holds no adopted slice");
            let theirs = memory.adopted::<CudaSlice<T>>().ok_or_else(not_adopted)?.stream().clone();
            let uses = hazards.conflicts(&(0..usize::MAX), Access::Update);
            timeline.wait_for(uses, |mark| cuda.hold_foreign(&theirs, mark))?;
            allocation.revoked.get_or_init(|| "a buffer has been handed back as a slice");
            let mut slice: CudaSlice<T> = memory.take_adopted().ok_or_else(not_adopted)?;
            // This records a write, for which cudarc's other streams will wait.
            drop(slice.device_ptr_mut(&theirs));
            Ok(slice)
        };
        take().map_err(|error| timeline.escalate(error))
    }
}

/// A buffer that foreign code may read during [`Stream::lend`].
#[derive(Debug)]
pub struct Lent<'a, T> {
    address: CUdeviceptr,
    len: usize,
    stream: &'a Arc<CudaStream>,
    element: PhantomData<fn() -> T>,
}

/// A buffer that foreign code may read and write during [`Stream::lend`].
#[derive(Debug)]
pub struct LentMut<'a, T>(pub(crate) Lent<'a, T>);

impl<'a, T> Lent<'a, T> {
    pub(crate) fn new((start, len): (*mut T, usize), stream: &'a Arc<CudaStream>) -> Self {
        Self { address: start.addr() as CUdeviceptr, len, stream, element: PhantomData }
    }

    /// The address on the device.
    pub fn address(&self) -> CUdeviceptr {
        self.address
    }
}

impl<T> LentMut<'_, T> {
    /// The address on the device.
    pub fn address(&self) -> CUdeviceptr {
        self.0.address
    }
}

/// The runtime orders these uses, so cudarc has no event to record.
const UNTRACKED: SyncOnDrop<'static> = SyncOnDrop::Record(None);

impl<T> DeviceSlice<T> for Lent<'_, T> {
    fn len(&self) -> usize {
        self.len
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.stream
    }
}

impl<T> DeviceSlice<T> for LentMut<'_, T> {
    fn len(&self) -> usize {
        self.0.len
    }

    fn stream(&self) -> &Arc<CudaStream> {
        self.0.stream
    }
}

impl<T> DevicePtr<T> for Lent<'_, T> {
    fn device_ptr<'a>(&'a self, _: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        (self.address(), UNTRACKED)
    }
}

impl<T> DevicePtr<T> for LentMut<'_, T> {
    fn device_ptr<'a>(&'a self, _: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        (self.address(), UNTRACKED)
    }
}

impl<T> DevicePtrMut<T> for LentMut<'_, T> {
    fn device_ptr_mut<'a>(&'a mut self, _: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
        (self.address(), UNTRACKED)
    }
}
