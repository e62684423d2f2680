//! Handles onto device memory.

use std::any::Any;
use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::{Arc, OnceLock, Weak};
use std::{fmt, mem};

use bytemuck::Pod;
use parking_lot::Mutex;

use crate::allocator::Block;
use crate::backend::host::Poison;
use crate::backend::{ALIGN, cuda};
use crate::device::Inner;
use crate::hazards::{Hazards, overlap};
use crate::staging::Lease;
use crate::{Device, Error, Result};

/// What keeps an allocation's memory alive.
pub(crate) enum Memory {
    Pooled {
        _block: Block,
    },
    Mapped {
        _lease: Lease,
    },
    /// A cudarc slice.
    Adopted(Box<dyn Any + Send>),
    /// A slice that its owner has.
    Gone,
}

impl Memory {
    pub fn adopted<S: Any>(&self) -> Option<&S> {
        let Self::Adopted(slice) = self else { return None };
        slice.downcast_ref()
    }

    pub fn take_adopted<S: Any>(&mut self) -> Option<S> {
        self.adopted::<S>()?;
        let Self::Adopted(slice) = mem::replace(self, Self::Gone) else { return None };
        slice.downcast().ok().map(|slice| *slice)
    }
}

/// One block of device memory, shared by its handles and by the operations in flight on it.
pub(crate) struct Allocation {
    device: Weak<Inner>,
    address: usize,
    /// An empty one stands in for arguments that are not needed, and is not worth tracking.
    pub is_empty: bool,
    /// Why it is no longer to be used. Set under the lock of the hazards.
    pub revoked: OnceLock<&'static str>,
    pub memory: Mutex<Memory>,
    pub hazards: Mutex<Hazards>,
    pub poison: Mutex<Poison>,
}

impl Allocation {
    #[inline]
    pub fn check_not_revoked(&self) -> Result<()> {
        self.revoked.get().map_or(Ok(()), |why| Err(Error::invalid_argument(*why)))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Memory::Adopted(slice) = mem::replace(self.memory.get_mut(), Memory::Gone) {
            cuda::drop_in_background(slice);
        }
    }
}

/// An untyped range of an allocation.
#[derive(Clone)]
pub(crate) struct Region {
    pub allocation: Arc<Allocation>,
    pub bytes: Range<usize>,
}

impl Region {
    /// All of a new allocation.
    pub fn new(device: &Device, address: usize, bytes: usize, memory: Memory) -> Self {
        let (device, memory) = (Arc::downgrade(&device.inner), Mutex::new(memory));
        let (hazards, poison) = Default::default();
        let allocation = Allocation {
            device,
            address,
            is_empty: bytes == 0,
            revoked: OnceLock::new(),
            memory,
            hazards,
            poison,
        };
        Self { allocation: Arc::new(allocation), bytes: 0..bytes }
    }

    /// The first `bytes` of one of `device`'s blocks.
    pub fn pooled(device: &Device, block: Block, bytes: usize) -> Self {
        Self::new(device, block.address(), bytes, Memory::Pooled { _block: block })
    }

    #[inline]
    pub fn is_on(&self, device: &Device) -> bool {
        self.allocation.device.as_ptr() == Arc::as_ptr(&device.inner)
    }

    pub fn is_mapped(&self) -> bool {
        matches!(*self.allocation.memory.lock(), Memory::Mapped { .. })
    }

    pub fn device(&self) -> Result<Device> {
        let closed = || Error::invalid_argument("the buffer's device has been closed");
        Ok(Device { inner: self.allocation.device.upgrade().ok_or_else(closed)? })
    }

    #[inline]
    pub fn overlaps(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.allocation, &other.allocation) && overlap(&self.bytes, &other.bytes)
    }

    #[inline]
    pub fn address(&self) -> usize {
        self.allocation.address + self.bytes.start
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Narrows to `part`, which counts from this region's start and lies within it.
    pub fn part(&self, part: Range<usize>) -> Self {
        debug_assert!(part.start <= part.end && part.end <= self.len());
        let bytes = self.bytes.start + part.start..self.bytes.start + part.end;
        Self { allocation: self.allocation.clone(), bytes }
    }
}

impl PartialEq for Region {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.allocation, &other.allocation) && self.bytes == other.bytes
    }
}

/// The size of `T`, if buffers can hold it.
pub(crate) fn element_size<T>() -> Result<usize> {
    if size_of::<T>() == 0 || align_of::<T>() > ALIGN {
        return Err(Error::invalid_argument(format!(
            "elements must have a size, and an alignment of at most {ALIGN}: `{}` does not",
            std::any::type_name::<T>()
        )));
    }
    Ok(size_of::<T>())
}

/// A range of elements in a device's memory.
///
/// Clones and [slices](Self::slice) are cheap handles onto one allocation, which returns to the
/// pool once the last handle is gone and the last operation on it has finished.
///
/// Accesses are tracked by range. Two operations conflict if their ranges overlap and either
/// writes; the one submitted later then waits, on the device. Nothing else waits.
///
/// Elements are [`Pod`], since a kernel may leave any bits in them:
///
/// ```compile_fail,E0277
/// # use tigerlily_runtime::*;
/// fn allocate(device: &Device) {
///     device.zeroed::<bool>(1);
/// }
/// ```
pub struct Buffer<T> {
    pub(crate) region: Region,
    element: PhantomData<fn() -> T>,
}

impl<T: Pod> Buffer<T> {
    /// `region` holds whole, aligned elements of a type that [`element_size`] accepts.
    pub(crate) fn new(region: Region) -> Self {
        Self { region, element: PhantomData }
    }

    /// A handle onto some of these elements.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the range is reversed or out of bounds.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => self.len(),
        };
        if start > end || end > self.len() {
            return Err(Error::invalid_argument(format!(
                "{start}..{end} is not a range within a buffer of {} elements",
                self.len()
            )));
        }
        Ok(Self::new(self.region.part(start * size_of::<T>()..end * size_of::<T>())))
    }

    /// A handle onto the same bytes, as elements of another type.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] unless they are whole and aligned.
    pub fn cast<U: Pod>(&self) -> Result<Buffer<U>> {
        let Region { bytes, .. } = &self.region;
        if !bytes.len().is_multiple_of(element_size::<U>()?)
            || !self.region.address().is_multiple_of(align_of::<U>())
        {
            let name = std::any::type_name::<U>();
            return Err(Error::invalid_argument(format!(
                "bytes {bytes:?} are not whole, aligned `{name}`s"
            )));
        }
        Ok(Buffer::new(self.region.clone()))
    }
}

impl<T> Buffer<T> {
    /// Refuses every later use of the whole allocation, through any handle or graph, because of
    /// `why`. What has been submitted still runs. It is for storage that has been replaced.
    pub fn revoke(&self, why: &'static str) {
        let _hazards = self.region.allocation.hazards.lock();
        self.region.allocation.revoked.get_or_init(|| why);
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.region.len() / size_of::<T>()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<T> Clone for Buffer<T> {
    fn clone(&self) -> Self {
        Self { region: self.region.clone(), element: PhantomData }
    }
}

/// Handles are equal if they are the same range of the same allocation.
impl<T> PartialEq for Buffer<T> {
    fn eq(&self, other: &Self) -> bool {
        self.region == other.region
    }
}

impl<T> Eq for Buffer<T> {}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.len()).finish_non_exhaustive()
    }
}
