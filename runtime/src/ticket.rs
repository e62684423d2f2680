//! The future of a submitted operation.

use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::sync::oneshot;

use crate::timeline::Timeline;
use crate::watch::Watch;
use crate::{Error, Result};

/// Resolves when submitted work has finished.
///
/// # Cancel safety
///
/// The work runs whether or not the ticket is polled, and its queue slots return when it ends.
/// Dropping the ticket gives up only the output.
#[must_use = "the work runs regardless, but only its ticket tells when and how it ended"]
pub struct Ticket<T>(Pending<T, Arc<Timeline>>);

/// A ticket that owns or borrows its timeline.
pub(crate) struct Pending<T, L: Deref<Target = Timeline>> {
    output: oneshot::Receiver<Result<T, Box<Error>>>,
    timeline: L,
    watch: Watch,
}

/// Resolves a ticket when its operation retires.
pub(crate) enum Waiter {
    Bare(oneshot::Sender<Result<(), Box<Error>>>),
    /// It owns the operation's staging until then.
    WithOutput(Box<dyn FnOnce(Result<(), Box<Error>>) + Send>),
}

impl Waiter {
    pub fn call(self, failure: Option<&Error>) {
        let result = failure.map_or(Ok(()), |failure| Err(Box::new(failure.clone())));
        match self {
            Self::Bare(sender) => drop(sender.send(result)),
            Self::WithOutput(send) => send(result),
        }
    }
}

impl<L: Deref<Target = Timeline>> Pending<(), L> {
    pub fn bare(timeline: L) -> (Self, Waiter) {
        let (sender, output) = oneshot::channel();
        (Self { output, timeline, watch: Watch::Unpolled }, Waiter::Bare(sender))
    }
}

impl Ticket<()> {
    pub(crate) fn bare(timeline: &Arc<Timeline>) -> (Self, Waiter) {
        let (pending, waiter) = Pending::bare(timeline.clone());
        (Self(pending), waiter)
    }
}

impl<T: Send + 'static> Ticket<T> {
    /// A ticket, and the waiter that keeps `output` until it resolves the ticket.
    pub(crate) fn new(timeline: &Arc<Timeline>, output: T) -> (Self, Waiter) {
        let (sender, receiver) = oneshot::channel();
        let send = move |result: Result<(), _>| drop(sender.send(result.map(|()| output)));
        let pending =
            Pending { output: receiver, timeline: timeline.clone(), watch: Watch::Unpolled };
        (Self(pending), Waiter::WithOutput(Box::new(send)))
    }
}

impl<T> Future for Ticket<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        Pin::new(&mut self.get_mut().0).poll(cx)
    }
}

impl<T, L: Deref<Target = Timeline> + Unpin> Future for Pending<T, L> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let this = self.get_mut();
        let attends = this.watch.poll(&this.timeline, || !this.output.is_empty(), cx);
        // Even an attendant leaves its waker, in case its executor never comes back to it.
        let output = Pin::new(&mut this.output).poll(cx);
        if attends && output.is_ready() {
            this.watch.end(&this.timeline);
        }
        output.map(|output| match output {
            Ok(output) => output.map_err(|error| *error),
            Err(_) => Err(this.timeline.fault()),
        })
    }
}

impl<T, L: Deref<Target = Timeline>> Drop for Pending<T, L> {
    fn drop(&mut self) {
        self.watch.end(&self.timeline);
    }
}

impl<T> fmt::Debug for Ticket<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ticket").finish_non_exhaustive()
    }
}
