//! The spans around an operation: its caller's, and its own, from which a trace is made.

use std::cell::Cell;
use std::ops::Range;
use std::sync::LazyLock;
use std::time::Instant;

use tracing::field::Empty;
use tracing::span::EnteredSpan;
use tracing::{Span, trace_span};

use super::HeldSpan;
use crate::backend::Point;
use crate::job::Job;
use crate::timeline::Timeline;

pub(crate) const TRACE_TARGET: &str = "tigerlily::trace";

/// The zero of every time in a trace.
pub(super) static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

pub(super) fn nanoseconds(at: Instant) -> u64 {
    at.saturating_duration_since(*EPOCH).as_nanos() as u64
}

/// A wait that an operation has put on its stream.
#[derive(Clone, Copy)]
pub(crate) struct Dependency {
    pub on: Point,
    /// The first operation that it may hold. Another thread's can slip in before its own.
    pub holds_from: u64,
}

/// What only some operations have. Dropping it closes the operation's span.
pub(crate) struct Context {
    pub caller: HeldSpan,
    own: HeldSpan,
    pub after: Vec<Dependency>,
    /// When one of those was last seen to hold it.
    pub last_held: Cell<Option<Instant>>,
    pub ran: Option<Range<Instant>>,
}

impl Drop for Context {
    fn drop(&mut self) {
        if let Some(ran) = &self.ran {
            self.own.record("start_ns", nanoseconds(ran.start));
            self.own.record("end_ns", nanoseconds(ran.end));
        }
    }
}

/// Lasts while a thread submits one operation.
pub(crate) struct Submitting {
    caller: Span,
    own: EnteredSpan,
    #[cfg(feature = "nvtx")]
    _range: Option<nvtx::LocalRange>,
}

impl Submitting {
    #[inline]
    pub fn start(timeline: &Timeline, stream: usize, job: &Job) -> Self {
        let caller = Span::current();
        let own = trace_span!(
            target: TRACE_TARGET,
            "operation",
            name = job.name(),
            kind = job.kind().name(),
            device = &*timeline.name,
            device_id = timeline.id,
            stream,
            launched_at = job.location().map(tracing::field::display),
            bytes = job.transfer().map(|transfer| transfer.bytes),
            start_ns = Empty,
            end_ns = Empty,
        );
        Self {
            caller,
            own: own.entered(),
            #[cfg(feature = "nvtx")]
            _range: std::ffi::CString::new(job.name()).ok().map(nvtx::LocalRange::new),
        }
    }

    /// Whether a subscriber wants to know when the operation runs.
    #[inline]
    pub fn is_traced(&self) -> bool {
        !self.own.is_disabled()
    }

    #[inline]
    pub fn context(&self, after: Vec<Dependency>) -> Option<Box<Context>> {
        let is_needed = self.is_traced() || !self.caller.is_disabled() || !after.is_empty();
        is_needed.then(|| {
            let (caller, own) =
                (HeldSpan::new(self.caller.clone()), HeldSpan::new(self.own.clone()));
            Box::new(Context { caller, own, after, last_held: Cell::new(None), ran: None })
        })
    }
}

/// For CPU work in a closure of type `F`, named after the function that holds it.
pub(crate) fn compute_span<F>() -> HeldSpan {
    let path = std::any::type_name::<F>();
    HeldSpan::new(trace_span!(target: TRACE_TARGET, "compute", name = function_name(path)))
}

fn function_name(path: &str) -> &str {
    let (mut depth, mut outside) = (0, path.trim_end_matches("::{{closure}}"));
    if outside.ends_with('>') {
        let opens = |letter| {
            depth += i32::from(letter == '>') - i32::from(letter == '<');
            depth == 0
        };
        outside = &outside[..outside.rfind(opens).unwrap_or(outside.len())];
    }
    outside.rsplit("::").next().unwrap_or(outside)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_closure_is_named_after_its_function() {
        let paths = [
            "a::pack::{{closure}}::{{closure}}",
            "a::Trip<b::C>::pack<4, d::E<f::G>>::{{closure}}",
            "<a::B as c::D>::pack",
        ];
        assert_eq!(paths.map(super::function_name), ["pack"; 3]);
    }
}
