//! The future of a submitted operation.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use crate::Result;
use crate::timeline::{Timeline, Waiter};
use crate::watch::Watch;

/// Resolves when submitted work has finished.
///
/// # Cancel safety
///
/// The work runs whether or not the ticket is polled, and its queue slots return when it ends.
/// Dropping the ticket gives up only the output.
#[must_use = "the work runs regardless, but only its ticket tells when and how it ended"]
pub struct Ticket<T> {
    output: oneshot::Receiver<Result<T>>,
    timeline: Arc<Timeline>,
    watch: Watch,
}

impl<T: Send + 'static> Ticket<T> {
    /// A ticket, and the waiter that keeps `output` until it resolves the ticket.
    pub(crate) fn new(timeline: &Arc<Timeline>, output: T) -> (Self, Waiter) {
        let (sender, receiver) = oneshot::channel();
        let waiter = move |result: Result<()>| drop(sender.send(result.map(|()| output)));
        let timeline = timeline.clone();
        (Self { output: receiver, timeline, watch: Watch::Unpolled }, Box::new(waiter))
    }
}

impl<T> Future for Ticket<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let this = self.get_mut();
        let attends = this.watch.poll(&this.timeline, || !this.output.is_empty(), cx);
        // Even an attendant leaves its waker, in case its executor never comes back to it.
        let output = Pin::new(&mut this.output).poll(cx);
        if attends && output.is_ready() {
            this.watch.end(&this.timeline);
        }
        output.map(|output| output.unwrap_or_else(|_| Err(this.timeline.fault())))
    }
}

impl<T> Drop for Ticket<T> {
    fn drop(&mut self) {
        self.watch.end(&self.timeline);
    }
}

impl<T> fmt::Debug for Ticket<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").finish_non_exhaustive()
    }
}
