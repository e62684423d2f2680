//! The future of a submitted operation.

use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use asyncband::oneshot;

use crate::backend::Point;
use crate::observe::{Wait, Want};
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
    output: oneshot::Recv<Result<T, Box<Error>>>,
    timeline: L,
    watch: Watch,
    /// What it waits for, and that wait as the console sees it.
    pub point: Option<Point>,
    wait: Option<Box<Wait>>,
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

impl<T, L: Deref<Target = Timeline>> Pending<T, L> {
    fn new(output: oneshot::Receiver<Result<T, Box<Error>>>, timeline: L) -> Self {
        Self {
            output: output.into_future(),
            timeline,
            watch: Watch::Unpolled,
            point: None,
            wait: None,
        }
    }

    fn show_wait(&mut self, cx: &Context<'_>) {
        let Some(Point { stream, seq }) = self.point else { return };
        let track = &self.timeline.tracks[stream];
        let want =
            || Want { amount: 1, work: track.lane.lock().get(seq).map(|entry| entry.job.work()) };
        track.awaiting.note(&mut self.wait, want, cx);
    }
}

impl<L: Deref<Target = Timeline>> Pending<(), L> {
    pub fn bare(timeline: L) -> (Self, Waiter) {
        let (sender, output) = oneshot::channel();
        (Self::new(output, timeline), Waiter::Bare(sender))
    }
}

impl Ticket<()> {
    pub(crate) fn bare(timeline: &Arc<Timeline>) -> (Self, Waiter) {
        let (pending, waiter) = Pending::bare(timeline.clone());
        (Self(pending), waiter)
    }
}

impl<T: Send + 'static> Ticket<T> {
    pub(crate) fn stands_for(&mut self, point: Point) {
        self.0.point = Some(point);
    }

    /// A ticket, and the waiter that keeps `output` until it resolves the ticket.
    pub(crate) fn new(timeline: &Arc<Timeline>, output: T) -> (Self, Waiter) {
        let (sender, receiver) = oneshot::channel();
        let send = move |result: Result<(), _>| drop(sender.send(result.map(|()| output)));
        let pending = Pending::new(receiver, timeline.clone());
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
        // Even an attendant leaves its waker, in case its executor never comes back to it.
        let mut output = Pin::new(&mut this.output).poll(cx);
        let was_done = output.is_ready();
        let is_done = |cx: &mut Context<'_>| {
            if output.is_pending() {
                output = Pin::new(&mut this.output).poll(cx);
            }
            output.is_ready()
        };
        this.watch.poll(&this.timeline, was_done, is_done, cx);
        if output.is_pending() {
            this.show_wait(cx);
        } else {
            this.wait = None;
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
