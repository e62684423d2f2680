//! What tokio-console reads: spans with the names, and events with the targets, that it expects.
//!
//! It finds a span's parents among those that the thread has entered. It also keeps each span for a
//! while after its end, so a stream is a resource and an operation is not.

use tracing::{trace, trace_span};

use super::{HeldSpan, Want};

/// A stream, a memory pool or a batcher. With no subscriber for it, it is nothing.
#[derive(Clone)]
pub(crate) struct Resource(HeldSpan);

impl Resource {
    pub fn new(concrete_type: &'static str) -> Self {
        let span = trace_span!(target: "tigerlily", parent: None, "runtime.resource", concrete_type, kind = "Device");
        Self(HeldSpan::new(span))
    }

    #[inline]
    pub fn is_watched(&self) -> bool {
        !self.0.is_disabled()
    }

    pub(super) fn in_scope<T>(&self, work: impl FnOnce() -> T) -> T {
        self.0.in_scope(work)
    }

    /// Shows that the current task waits for this, until the span is dropped.
    pub(super) fn async_op(&self, source: &'static str, want: &Want) -> HeldSpan {
        const STATE: &str = "runtime::resource::async_op::state_update";
        self.in_scope(|| {
            let op = trace_span!("runtime.resource.async_op", source, inherits_child_attrs = false);
            op.in_scope(|| {
                trace!(target: "runtime::resource::poll_op", op_name = "poll", is_ready = false);
                match &want.work {
                    Some(work) => trace!(target: STATE, work = %work),
                    None => trace!(target: STATE, amount = want.amount),
                }
            });
            HeldSpan::new(op)
        })
    }
}

/// Sets attributes of a resource, each with an optional unit.
macro_rules! publish {
    ($resource:expr, $($name:ident $(in $unit:literal)? = $value:expr),+ $(,)?) => {
        $resource.in_scope(|| {$(
            tracing::trace!(
                target: "runtime::resource::state_update",
                $name = $value,
                $($name.unit = $unit,)?
                $name.op = "override"
            );
        )+})
    };
}
pub(super) use publish;
