//! Names for tasks.

use std::future::poll_fn;
use std::pin::pin;

use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tracing::{debug_span, trace, trace_span};

use super::{HeldSpan, TRACE_TARGET};
use crate::{Error, Result};

/// Spawns a task within the current span, under a name that a trace shows. So does tokio-console,
/// in a build with `--cfg tokio_unstable`.
///
/// # Errors
///
/// [`Error::InvalidArgument`] outside a tokio runtime.
#[track_caller]
pub fn spawn_named<T: Send + 'static>(
    tasks: &mut JoinSet<T>,
    name: &str,
    task: impl Future<Output = T> + Send + 'static,
) -> Result<()> {
    let refused = |error: &dyn std::error::Error| {
        Error::invalid_argument(format!("cannot spawn `{name}`: {error}"))
    };
    let tokio = Handle::try_current().map_err(|error| refused(&error))?;
    let span = HeldSpan::new(debug_span!(target: TRACE_TARGET, "task", name).or_current());
    let task = async move {
        let mut task = pin!(task);
        poll_fn(|cx| span.in_scope(|| task.as_mut().poll(cx))).await
    };
    #[cfg(tokio_unstable)]
    tasks.build_task().name(name).spawn_on(task, &tokio).map_err(|error| refused(&error))?;
    #[cfg(not(tokio_unstable))]
    tasks.spawn_on(task, &tokio);
    Ok(())
}

/// A task on a pool's own threads, as the console sees it.
#[derive(Clone)]
pub(crate) struct OwnTask(pub HeldSpan);

impl OwnTask {
    /// The console keeps some 50 kB for each task, which is too much for one that a job starts.
    pub fn hidden() -> Self {
        Self(HeldSpan::none())
    }

    pub fn named(name: &'static str) -> Self {
        let span = trace_span!(target: "tigerlily", parent: None, "runtime.spawn", kind = "pool", task.name = name);
        let this = Self(HeldSpan::new(span));
        // With no waker to count, the console would call the task lost.
        this.tell("waker.clone");
        this
    }

    pub fn woken(&self) {
        self.tell("waker.wake_by_ref");
    }

    fn tell(&self, op: &'static str) {
        if let Some(id) = self.0.id() {
            let _theirs = self.0.make_default();
            trace!(target: "runtime::waker", op, task.id = id.into_u64());
        }
    }
}
