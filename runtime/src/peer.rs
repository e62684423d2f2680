//! Copies between buffers, on one device or across two.
//!
//! No stream ever waits for another device's. The source's device copies into a fresh buffer that
//! nobody else can name yet, so a fault or a stall on one device cannot spread to the other.

use bytemuck::Pod;

use crate::job::Job;
use crate::{Buffer, Error, Result, Stream};

impl Stream {
    /// Copies a buffer from any device into a new one on this stream's.
    ///
    /// Between GPUs it goes peer to peer if the hardware allows. Between a GPU and the CPU it goes
    /// through staging.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`], a fault of either device, or [`Error::InvalidArgument`] if the
    /// buffer's device has been closed.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future frees the new buffer, once the copy has finished.
    pub async fn import<T: Pod>(&self, from: &Buffer<T>) -> Result<Buffer<T>> {
        let home = from.region.device()?;
        let sender = if home == self.device { self.clone() } else { home.stream() };
        if home.inner.kind != self.device.inner.kind {
            return self.upload(&sender.download(from).await?).await;
        }
        let to = self.device.unwritten(from.len()).await?;
        sender.run(Job::export(&from.region, &to.region)).await?;
        Ok(to)
    }

    /// Overwrites `to`, on this stream's device, with `from`, which may be on any.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the lengths differ, if the two overlap, or if `to` is another
    /// device's. Across devices, also those of [`Stream::import`], which it starts with.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves `to` either unchanged or, in time, fully written.
    pub async fn copy<T: Pod>(&self, from: &Buffer<T>, to: &mut Buffer<T>) -> Result<()> {
        check_copy(from, to)?;
        let from = match from.region.is_on(&self.device) {
            true => from.region.clone(),
            false => self.import(from).await?.region,
        };
        self.run(Job::copy(&from, &to.region)).await
    }
}

pub(crate) fn check_copy<T>(from: &Buffer<T>, to: &Buffer<T>) -> Result<()> {
    if from.len() != to.len() || from.region.overlaps(&to.region) {
        return Err(Error::invalid_argument(format!(
            "a copy needs two separate ranges of one length; these have {} and {} elements",
            from.len(),
            to.len()
        )));
    }
    Ok(())
}
