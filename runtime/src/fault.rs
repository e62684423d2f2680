//! The loss of a device, and what was running when it happened.

use std::fmt;
use std::panic::Location;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use crate::Error;
use crate::timeline::Timeline;

/// The most kernels that a fault names.
const NAMED: usize = 16;

/// Why a device was lost.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// What the driver reported.
    pub cause: String,
    /// Up to 16 different launches that were not known to have finished, those nearest the head
    /// of their streams first. CUDA does not tell which of them is to blame.
    pub in_flight: Vec<InFlight>,
}

/// A launch that had not finished.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InFlight {
    /// The kernel's name.
    pub kernel: Arc<str>,
    /// Where it was launched.
    pub location: &'static Location<'static>,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        for (index, InFlight { kernel, location }) in self.in_flight.iter().enumerate() {
            let lead = if index == 0 { "; in flight:" } else { "," };
            write!(f, "{lead} `{kernel}` from {location}")?;
        }
        Ok(())
    }
}

/// What the devices on one CUDA context share: a fault on any is a fault on all.
#[derive(Default)]
pub(crate) struct Fate {
    fault: OnceLock<Error>,
    timelines: Mutex<Vec<Weak<Timeline>>>,
}

impl Fate {
    pub fn join(&self, timeline: &Arc<Timeline>) {
        let mut timelines = self.timelines.lock();
        timelines.retain(|other| other.strong_count() > 0);
        timelines.push(Arc::downgrade(timeline));
    }

    pub fn fault(&self) -> Option<&Error> {
        self.fault.get()
    }

    /// Fails every operation and every wait for admission, now and from now on. The caller holds
    /// no lane's lock.
    pub fn seal(&self, cause: &Error) -> Error {
        let timelines: Vec<_> = self.timelines.lock().iter().filter_map(Weak::upgrade).collect();
        let error = self.fault.get_or_init(|| {
            let mut launches: Vec<_> = timelines.iter().flat_map(|t| t.launches()).collect();
            launches.sort_by_key(|&(place, _)| place);
            let mut in_flight = Vec::new();
            for (_, launch) in launches {
                if in_flight.len() < NAMED && !in_flight.contains(&launch) {
                    in_flight.push(launch);
                }
            }
            let cause = match cause {
                Error::Fault(fault) => fault.cause.clone(),
                other => other.to_string(),
            };
            let error = Error::Fault(Box::new(Fault { cause, in_flight }));
            tracing::error!(%error);
            error
        });
        timelines.iter().for_each(|timeline| timeline.abandon(error));
        error.clone()
    }
}
