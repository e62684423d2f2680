//! The future of a submitted operation.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::Result;
use crate::timeline::{Timeline, Waiter};

/// For this long a GPU ticket yields rather than sleeps. It is about what a sleep and a wake-up
/// cost, so tiny kernels never pay for one and long kernels lose little.
const EAGER: Duration = Duration::from_micros(30);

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
    stream: usize,
    first_poll: Option<Instant>,
}

impl<T: Send + 'static> Ticket<T> {
    /// A ticket, and the waiter that keeps `output` until it resolves the ticket.
    pub(crate) fn new(timeline: &Arc<Timeline>, stream: usize, output: T) -> (Self, Waiter) {
        let (sender, receiver) = oneshot::channel();
        let waiter = move |result: Result<()>| drop(sender.send(result.map(|()| output)));
        let timeline = timeline.clone();
        (Self { output: receiver, timeline, stream, first_poll: None }, Box::new(waiter))
    }
}

impl<T> Future for Ticket<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let this = self.get_mut();
        if this.timeline.bell.is_some() && this.output.is_empty() {
            // Work that was only just submitted is not worth a query.
            if this.first_poll.is_some() {
                this.timeline.reap(this.stream);
            }
            let first_poll = *this.first_poll.get_or_insert_with(Instant::now);
            if this.output.is_empty() && first_poll.elapsed() < EAGER {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        let output = Pin::new(&mut this.output).poll(cx);
        output.map(|output| output.unwrap_or_else(|_| Err(this.timeline.fault())))
    }
}

impl<T> fmt::Debug for Ticket<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").field("stream", &self.stream).finish_non_exhaustive()
    }
}
