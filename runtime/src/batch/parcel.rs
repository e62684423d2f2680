//! Handing a batch's outputs to its members.
//!
//! Waking a task from outside its executor takes a lock that all the executor's workers want, and
//! often a system call. So the courier wakes one member, which wakes the rest from inside. In case
//! that one is never polled, a porter thread delivers whatever is still there a moment later.

use std::sync::{Arc, mpsc};
use std::thread::sleep;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{Result, background};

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

pub(super) struct Porter<T>(mpsc::Sender<(Instant, Parcel<T>)>);

impl<T: Send + 'static> Porter<T> {
    pub fn start() -> Result<Self> {
        let (sender, parcels) = mpsc::channel::<(Instant, Parcel<T>)>();
        background::detach(move || {
            for (sent, _parcel) in parcels {
                // It sleeps longer than it must, so that the next few parcels are due as well.
                if sent.elapsed() < GRACE {
                    sleep(GRACE);
                }
            }
        })?;
        Ok(Self(sender))
    }

    pub fn deliver(&self, mut outputs: Outputs<T>) {
        let Some((reply, output)) = outputs.pop() else { return };
        let parcel = (!outputs.is_empty()).then(|| Arc::new(Mutex::new(outputs)));
        drop(reply.send((output, parcel.clone().map(Parcel))));
        if let Some(parcel) = parcel {
            drop(self.0.send((Instant::now(), Parcel(parcel))));
        }
    }
}
