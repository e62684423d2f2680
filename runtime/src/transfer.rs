//! Copies between ordinary host memory and buffers, through staging.
//!
//! A large copy alternates between two staging areas, so that the host fills or drains one while
//! the device has the other. Both are reserved at once: it never waits for staging while it holds
//! some.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::ops::Range;
use std::task::Poll;

use bytemuck::Pod;

use crate::{Buffer, Error, Pinned, Result, Stream, host_free_memory};

/// The most that one poll copies on the host: about 100 µs of work.
const PIECE: usize = 1 << 20;

impl Stream {
    /// Copies `data` into a new buffer.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`] if the device has no room.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future frees the buffer, once the pieces under way have finished.
    pub async fn upload<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.device.unwritten(data.len()).await?;
        self.write(data, &mut buffer).await?;
        Ok(buffer)
    }

    /// Overwrites `buffer` with `data`.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the lengths differ or the buffer is another device's.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future may leave only the start of the buffer written. The device never sees
    /// `data` itself.
    pub async fn write<T: Pod>(&self, data: &[T], buffer: &mut Buffer<T>) -> Result<()> {
        if data.len() != buffer.len() {
            return Err(Error::invalid_argument(format!(
                "cannot write {} elements to a buffer of {}",
                data.len(),
                buffer.len()
            )));
        }
        let data: &[u8] = bytemuck::cast_slice(data);
        let (mut spare, mut pieces) = self.plan(data.len()).await?;
        let mut in_flight = VecDeque::new();
        loop {
            while let Some(mut pinned) = spare.pop()
                && let Some(piece) = pieces.next()
            {
                if piece.start > 0 {
                    yield_now().await;
                }
                pinned[..piece.len()].copy_from_slice(&data[piece.clone()]);
                let mut to = Buffer::new(buffer.region.part(piece));
                in_flight.push_back(self.reserve_one().await?.copy_in(pinned, &mut to)?);
            }
            let Some(ticket) = in_flight.pop_front() else { return Ok(()) };
            spare.push(ticket.await?);
        }
    }

    /// Copies a buffer to the host, after every write to it that was submitted before.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the buffer is another device's, or the failure of an
    /// operation that wrote it.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future discards what was copied. The buffer is unchanged.
    pub async fn download<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        let bytes = buffer.region.len();
        let mut data = bytemuck::try_zeroed_vec(buffer.len()).map_err(|()| Error::OutOfMemory {
            memory: "host",
            requested: bytes as u64,
            available: host_free_memory(),
        })?;
        let (mut spare, mut pieces) = self.plan(bytes).await?;
        let mut in_flight = VecDeque::new();
        loop {
            while let Some(pinned) = spare.pop()
                && let Some(piece) = pieces.next()
            {
                let from = Buffer::new(buffer.region.part(piece.clone()));
                in_flight.push_back((self.reserve_one().await?.copy_out(&from, pinned)?, piece));
            }
            let Some((ticket, piece)) = in_flight.pop_front() else { return Ok(data) };
            if piece.start > 0 {
                yield_now().await;
            }
            let pinned = ticket.await?;
            let to: &mut [u8] = &mut bytemuck::cast_slice_mut(&mut data)[piece];
            to.copy_from_slice(&pinned[..to.len()]);
            spare.push(pinned);
        }
    }

    /// Cuts a copy of `bytes` into at least one piece, and reserves staging for up to two.
    async fn plan(
        &self,
        bytes: usize,
    ) -> Result<(Vec<Pinned<u8>>, impl Iterator<Item = Range<usize>> + use<>)> {
        let staging = &self.device.inner.staging;
        let most = PIECE.min(staging.half());
        // Few distinct sizes keep the pool small.
        let size = bytes.min(most).next_power_of_two().min(most);
        let count = bytes.div_ceil(size).max(1);
        let leases = staging.lease(count.min(2), size, self.timeline()).await?;
        let areas =
            leases.into_iter().map(|lease| Pinned::new(Some(lease))).collect::<Result<_>>()?;
        Ok((areas, (0..count).map(move |i| i * size..bytes.min((i + 1) * size))))
    }
}

/// Lets the executor's other tasks run, even if the device keeps up with the host. Unlike tokio's,
/// it also works for another executor that runs on one of tokio's threads.
pub(crate) async fn yield_now() {
    let mut yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
