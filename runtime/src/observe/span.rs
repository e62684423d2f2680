//! Spans that travel between threads.

use std::ops::Deref;

use serde::{Serialize, Serializer};
use tracing::dispatcher::{self, DefaultGuard};
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Span};
use tracing_subscriber::Registry;
use tracing_subscriber::registry::LookupSpan;

/// A span that any thread may drop. It serialises as its name.
///
/// A registry leaves and closes spans through the thread's default subscriber, which need not be
/// the one that they belong to. So this makes theirs the default meanwhile.
#[derive(Clone, Debug)]
pub struct HeldSpan(Span);

impl HeldSpan {
    #[inline]
    pub(crate) fn new(span: Span) -> Self {
        Self(span)
    }

    pub(crate) const fn none() -> Self {
        Self(Span::none())
    }

    pub(crate) fn make_default(&self) -> Option<DefaultGuard> {
        self.0.with_subscriber(|(_, subscriber)| dispatcher::set_default(subscriber))
    }

    /// Runs `work` in the span, under its subscriber.
    pub fn in_scope<T>(&self, work: impl FnOnce() -> T) -> T {
        let _theirs = self.make_default();
        self.0.in_scope(work)
    }

    /// As [`HeldSpan::in_scope`], in its ancestors too. A layer whose filter hides the span then
    /// still finds those that it shows.
    pub(super) fn in_whole_scope(&self, work: impl FnOnce()) {
        let _theirs = self.make_default();
        let scope = self.0.with_subscriber(|(id, subscriber)| {
            let spans = subscriber.downcast_ref::<Registry>()?.span(id)?.scope().from_root();
            // The console would take it for a poll of the task.
            let spans = spans.filter(|span| span.name() != "runtime.spawn");
            Some((spans.map(|span| span.id()).collect::<Vec<_>>(), subscriber.clone()))
        });
        let Some((ids, subscriber)) = scope.flatten() else { return self.0.in_scope(work) };
        ids.iter().for_each(|id| subscriber.enter(id));
        work();
        ids.iter().rev().for_each(|id| subscriber.exit(id));
    }
}

impl Deref for HeldSpan {
    type Target = Span;

    fn deref(&self) -> &Span {
        &self.0
    }
}

impl Drop for HeldSpan {
    #[inline]
    fn drop(&mut self) {
        if !self.0.is_disabled() {
            let _theirs = self.make_default();
            self.0 = Span::none();
        }
    }
}

impl Serialize for HeldSpan {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.metadata().map(|metadata| metadata.name()).serialize(serializer)
    }
}

/// `None` if there is none yet, so that another thread is left to find a later, global one.
pub(crate) fn current_subscriber() -> Option<Dispatch> {
    dispatcher::get_default(|current| (!current.is::<NoSubscriber>()).then(|| current.clone()))
}
