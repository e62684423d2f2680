//! Blocking work, such as allocating and compiling, kept off the executor.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};
use std::thread;

use asyncband::oneshot;
use parking_lot::Mutex;

use crate::observe::current_subscriber;
use crate::{Error, Result};

/// Starts `work` on a new thread.
pub(crate) fn detach(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let spawned = thread::Builder::new().name("tigerlily-background".into()).spawn(work);
    spawned.map(drop).map_err(|error| Error::Thread(error.to_string()))
}

/// Frees something, after all that was freed before. If no thread can be started, it leaks.
pub(crate) fn clean_up(work: impl FnOnce() + Send + 'static) {
    static CLEANER: LazyLock<Serial> = LazyLock::new(Serial::default);
    if let Err(error) = CLEANER.push(Box::new(work)) {
        tracing::warn!(%error, "cannot free the resources of a device");
    }
}

/// Runs `work` on a new thread, under the caller's `tracing` subscriber.
pub(crate) async fn run<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = oneshot::channel();
    let subscriber = current_subscriber();
    detach(move || {
        let _theirs = subscriber.as_ref().map(tracing::dispatcher::set_default);
        drop(sender.send(work()));
    })?;
    receiver.await.unwrap_or_else(|_| Err(ended()))
}

fn ended() -> Error {
    Error::Thread("it ended without a result".into())
}

type Work = Box<dyn FnOnce() + Send>;

/// Runs jobs one at a time, on a thread that lasts while there are any.
#[derive(Default)]
pub(crate) struct Serial {
    /// `None` when there is no thread.
    waiting: Arc<Mutex<Option<VecDeque<Work>>>>,
}

impl Serial {
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        self.push(Box::new(move || {
            if !sender.is_disconnected() {
                drop(sender.send(work()));
            }
        }))?;
        receiver.await.unwrap_or_else(|_| Err(ended()))
    }

    fn push(&self, work: Work) -> Result<()> {
        let mut waiting = self.waiting.lock();
        if waiting.is_none() {
            let waiting = self.waiting.clone();
            let next = move || {
                let mut waiting = waiting.lock();
                let work = waiting.as_mut()?.pop_front();
                waiting.take_if(|_| work.is_none());
                work
            };
            detach(move || std::iter::from_fn(next).for_each(|work| work()))?;
        }
        waiting.get_or_insert_default().push_back(work);
        Ok(())
    }
}
