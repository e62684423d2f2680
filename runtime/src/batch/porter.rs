//! Chores that a member does best, and a thread that does them if the member does not.
//!
//! Waking a task from outside its executor takes a lock that all the executor's workers want, and
//! often a system call. So a courier wakes one member, which wakes the rest from inside, and a lone
//! item's own task carries it. But any member may never be polled again. The porter holds a second
//! handle on each such chore, and drops it a moment later, which completes it.

use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::Context;
use std::thread::sleep;
use std::time::{Duration, Instant};

use asyncband::oneshot;
use parking_lot::Mutex;

use crate::observe::OwnTask;
use crate::{Pool, Result, background};

const GRACE: Duration = Duration::from_millis(1);

pub(super) type Reply<T> = oneshot::Sender<(T, Option<Parcel<T>>)>;
type Outputs<T> = Vec<(Reply<T>, T)>;

/// Outputs on their way. Dropping any handle delivers them.
pub(super) struct Parcel<T>(Arc<Mutex<Outputs<T>>>);

impl<T> Drop for Parcel<T> {
    fn drop(&mut self) {
        let contents = std::mem::take(&mut *self.0.lock());
        for (reply, output) in contents {
            drop(reply.send((output, None)));
        }
    }
}

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A task that its owner polls. Dropping any handle leaves the rest of it to the pool's threads.
#[derive(Clone)]
pub(super) struct Errand(Arc<(Mutex<Option<Task>>, Pool)>);

impl Errand {
    pub fn poll(&self, cx: &mut Context<'_>) {
        self.0.0.lock().take_if(|task| task.as_mut().poll(cx).is_ready());
    }
}

impl Drop for Errand {
    fn drop(&mut self) {
        let (task, pool) = &*self.0;
        let unfinished = task.lock().take();
        // If that fails, dropping the task tells its owner.
        drop(unfinished.map(|task| pool.spawn(OwnTask::hidden(), task)));
    }
}

pub(super) struct Porter(mpsc::Sender<(Instant, Box<dyn Send>)>);

impl Porter {
    pub fn start() -> Result<Self> {
        let (sender, chores) = mpsc::channel::<(Instant, _)>();
        background::detach(move || {
            for (sent, _chore) in chores {
                // It sleeps longer than it must, so that the next few chores are due as well.
                if sent.elapsed() < GRACE {
                    sleep(GRACE);
                }
            }
        })?;
        Ok(Self(sender))
    }

    fn cover(&self, chore: impl Send + 'static) {
        drop(self.0.send((Instant::now(), Box::new(chore))));
    }

    pub fn deliver<T: Send + 'static>(&self, mut outputs: Outputs<T>) {
        let Some((reply, output)) = outputs.pop() else { return };
        let parcel = (!outputs.is_empty()).then(|| Arc::new(Mutex::new(outputs)));
        drop(reply.send((output, parcel.clone().map(Parcel))));
        if let Some(parcel) = parcel {
            self.cover(Parcel(parcel));
        }
    }

    pub fn errand(&self, pool: &Pool, task: Task) -> Errand {
        let errand = Errand(Arc::new((Mutex::new(Some(task)), pool.clone())));
        self.cover(errand.clone());
        errand
    }
}
