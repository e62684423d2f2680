//! Host memory that a device's operations use in place.

use std::{fmt, ptr, slice};

use bytemuck::Pod;

use crate::buffer::{Memory, Region, element_size};
use crate::hazards::Access;
use crate::{Buffer, Device, Error, Result};

/// Pinned host memory that is also a [`Buffer`] of a device, from [`Device::mapped`].
///
/// A kernel that writes a small result here needs no copy after it, and a [`Graph`](crate::Graph)
/// copies to and from the host through it. Each access by a GPU crosses the bus, so it is no place
/// for working data. A device has as much of it as of [staging](crate::Config::staging_bytes),
/// and some is held for as long as any handle on it is left.
pub struct Mapped<T> {
    buffer: Buffer<T>,
    device: Device,
}

impl Device {
    /// Takes `len` zeroed elements of mapped memory, waiting its turn if others hold too much.
    ///
    /// # Errors and cancel safety
    ///
    /// As for [`Stream::reserve`](crate::Stream::reserve).
    pub async fn mapped<T: Pod>(&self, len: usize) -> Result<Mapped<T>> {
        let bytes = len.saturating_mul(element_size::<T>()?);
        let staging = &self.inner.staging;
        let lease = staging.lease_one(&staging.mapped_credit, bytes, &self.inner.timeline).await?;
        let address = lease.address();
        // SAFETY: the lease is sole use of that many bytes.
        unsafe { ptr::with_exposed_provenance_mut::<u8>(address).write_bytes(0, bytes) };
        let region = Region::new(self, address, bytes, Memory::Mapped { _lease: lease });
        Ok(Mapped { buffer: Buffer::new(region), device: self.clone() })
    }
}

impl<T: Pod> Mapped<T> {
    /// A handle for launches and copies.
    pub fn buffer(&self) -> Buffer<T> {
        self.buffer.clone()
    }

    /// A copy of the elements.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] while an operation that writes them is in flight: await it first.
    /// The failure of the one that wrote them last, or the device's fault.
    pub fn read(&self) -> Result<Vec<T>> {
        self.on_host(Access::Read, |start, len| {
            // SAFETY: they are aligned and initialised, any bits are valid, and nothing writes.
            unsafe { slice::from_raw_parts(start, len) }.to_vec()
        })
    }

    /// Overwrites the elements.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the lengths differ, or while any operation on them is in
    /// flight. The device's fault.
    pub fn write(&mut self, values: &[T]) -> Result<()> {
        if values.len() != self.buffer.len() {
            let problem =
                format!("cannot write {} elements to {}", values.len(), self.buffer.len());
            return Err(Error::invalid_argument(problem));
        }
        self.on_host(Access::Overwrite, |start, len| {
            // SAFETY: they are aligned and initialised, and nothing else touches them.
            unsafe { slice::from_raw_parts_mut(start, len) }.copy_from_slice(values);
        })
    }

    /// Holding the hazards keeps any new operation out meanwhile.
    fn on_host<R>(&self, access: Access, touch: impl FnOnce(*mut T, usize) -> R) -> Result<R> {
        let (Region { allocation, bytes }, timeline) =
            (&self.buffer.region, &self.device.inner.timeline);
        let mut hazards = allocation.hazards.lock();
        hazards.forget(|at| timeline.has_retired(at));
        // A fault retires what has not finished, so this comes second.
        timeline.health()?;
        allocation.check_not_revoked()?;
        if hazards.conflicts(bytes, access).next().is_some() {
            return Err(Error::invalid_argument("an operation on the mapped memory is in flight"));
        }
        let mut poison = allocation.poison.lock();
        match access {
            Access::Read => poison.cause(bytes).map_or(Ok(()), Err)?,
            _ => poison.set(bytes, None),
        }
        Ok(touch(ptr::with_exposed_provenance_mut(self.buffer.region.address()), self.buffer.len()))
    }
}

impl<T> fmt::Debug for Mapped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mapped").field("len", &self.buffer.len()).finish_non_exhaustive()
    }
}
