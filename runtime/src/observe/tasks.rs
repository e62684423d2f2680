//! Names for tasks, and taking a subscriber along to other threads.

use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Span, dispatcher, trace, trace_span};

use crate::{Error, Result};

/// Spawns a task that tokio-console shows by name. Built without `--cfg tokio_unstable`, where
/// tasks have no names, it is [`JoinSet::spawn`].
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
    #[cfg(tokio_unstable)]
    tasks.build_task().name(name).spawn_on(task, &tokio).map_err(|error| refused(&error))?;
    #[cfg(not(tokio_unstable))]
    tasks.spawn_on(task, &tokio);
    Ok(())
}

/// A task on a pool's own threads, as the console sees it.
pub(crate) struct OwnTask(pub Span);

impl OwnTask {
    /// The console keeps some 50 kB for each task, which is too much for one that a job starts.
    pub fn hidden() -> Self {
        Self(Span::none())
    }

    pub fn named(name: &'static str) -> Self {
        let this = Self(
            trace_span!(target: "tigerlily", parent: None, "runtime.spawn", kind = "pool", task.name = name),
        );
        // With no waker to count, the console would call the task lost.
        this.tell("waker.clone");
        this
    }

    pub fn woken(&self) {
        self.tell("waker.wake_by_ref");
    }

    fn tell(&self, op: &'static str) {
        if let Some(id) = self.0.id() {
            with_subscriber_of(
                &self.0,
                || trace!(target: "runtime::waker", op, task.id = id.into_u64()),
            );
        }
    }
}

/// Runs `work` under the subscriber that `span` belongs to, or else under this thread's.
pub(crate) fn with_subscriber_of<T>(span: &Span, work: impl FnOnce() -> T) -> T {
    let _theirs = span.with_subscriber(|(_, subscriber)| dispatcher::set_default(subscriber));
    work()
}

/// `None` if there is none yet, so that another thread is left to find a later, global one.
pub(crate) fn current_subscriber() -> Option<Dispatch> {
    dispatcher::get_default(|current| (!current.is::<NoSubscriber>()).then(|| current.clone()))
}
