//! One stream's share of a [timeline](crate::timeline): what it holds, and how that retires.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use smallvec::SmallVec;

use crate::Error;
use crate::job::Job;
use crate::lane::Lane;
use crate::observe::{Context, Kind, Ledger, Resource, Stamp, Waits};
use crate::slots::Slots;
use crate::ticket::Waiter;

/// The first failure among the retired operations of one permit.
pub(crate) type Chain = Arc<OnceLock<Error>>;

pub(crate) struct Entry {
    pub job: Arc<Job>,
    pub chain: Option<Chain>,
    pub waiters: SmallVec<[Waiter; 1]>,
    pub stamp: Stamp,
    pub context: Option<Box<Context>>,
    /// Set on retiring.
    pub failure: Option<Box<Error>>,
}

impl Entry {
    fn settle(&mut self, fault: Option<&Error>) {
        let own = self.job.outcome.get().and_then(|outcome| outcome.failure.as_ref());
        let failure = match (own.or(fault), &self.chain) {
            (Some(own), Some(chain)) => Some(chain.get_or_init(|| own.clone())),
            (None, Some(chain)) => chain.get(),
            (own, None) => own,
        };
        self.failure = failure.cloned().map(Box::new);
    }
}

/// Aligned so that workers on different streams share no cache line.
#[repr(align(128))]
pub(crate) struct Track {
    pub slots: Slots,
    pub lane: Lane<Entry, Ledger>,
    /// The tasks that wait for one of its operations.
    pub awaiting: Arc<Waits>,
    /// Entries that have left the lane, but may still hold their resources.
    leaving: AtomicUsize,
    /// These two change only under the lane's lock, and are read without it.
    pub launches: AtomicU64,
    pub copies: AtomicU64,
}

impl Track {
    pub fn new(depth: usize) -> Self {
        let resource = Resource::new("Stream");
        Self {
            slots: Slots::new(depth, Waits::reported(resource.clone(), "queue slots")),
            lane: Lane::new(Ledger::new()),
            awaiting: Waits::shown(resource, "completion"),
            leaving: 0.into(),
            launches: 0.into(),
            copies: 0.into(),
        }
    }

    #[inline]
    pub fn count(&self, kind: Kind) {
        let counter = match kind {
            Kind::Kernel | Kind::Graph => &self.launches,
            Kind::CopyIn | Kind::CopyOut | Kind::Copy => &self.copies,
            Kind::Zero | Kind::Foreign => return,
        };
        counter.store(counter.load(Relaxed) + 1, Relaxed);
    }

    pub fn is_letting_go(&self) -> bool {
        self.leaving.load(Acquire) > 0
    }

    /// Under the lane's lock, which keeps the entries' events from being used again. `ran` tells
    /// when one ran, given the end of the last timed one.
    pub fn settle(
        &self,
        entries: &mut [Entry],
        ledger: &mut Ledger,
        fault: Option<&Error>,
        ran: impl Fn(&Entry, Option<Instant>) -> Option<Range<Instant>>,
    ) {
        self.leaving.fetch_add(entries.len(), Relaxed);
        entries.iter_mut().for_each(|entry| entry.settle(fault));
        ledger.retire(entries, ran);
    }

    /// Outside the lane's lock.
    pub fn finish(&self, entries: Vec<Entry>) {
        if entries.is_empty() {
            return;
        }
        // Resources first, so that a woken task finds its buffers and slots free.
        let ended: Vec<_> = entries.into_iter().map(|e| (e.waiters, e.failure)).collect();
        self.leaving.fetch_sub(ended.len(), Release);
        self.slots.release(ended.len());
        for (waiters, failure) in ended {
            for waiter in waiters {
                waiter.call(failure.as_deref());
            }
        }
    }
}
