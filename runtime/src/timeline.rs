//! The operations in flight on a device: their order, their resources and their retirement.
//!
//! Each stream has a [`Lane`], which owns everything that its operations touch.
//!
//! # Who may touch what, and when
//!
//! - A submitter locks the hazards of all its allocations, in address order, and keeps them until
//!   its accesses are recorded. So conflicting submissions have one order, seen by everybody.
//! - Under those, it locks one lane at a time. No other of these locks is taken under a lane's, and
//!   neither resources are dropped nor tasks woken under it. There is no cycle.
//! - A stream only ever waits for an event that is already recorded, so the device has no cycle
//!   either.
//! - A fault is set before the lanes are emptied and is checked under a lane's lock, so no entry
//!   arrives unseen after it.
//!
//! # Events
//!
//! Operation `n` may use its stream's event `n % depth`. That event's previous user, `n - depth`,
//! has retired, or `n` would have had no slot. A wait is issued under the lock of the lane that it
//! waits for, while the mark is still there, and it captures the event as recorded then. A query is
//! made by the one thread that may retire the mark. Neither sees a recycled event.
//!
//! Every mark is reaped: the host's backend does so as it fires, and [`crate::reaper`] polls a GPU
//! while any is left.

use std::cmp::Reverse;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;
use tokio::sync::{Notify, Semaphore};

use crate::backend::{Driver, Job, Point};
use crate::bell::{Bell, Sleep};
use crate::fault::{Fate, InFlight};
use crate::lane::{Lane, Locked};
use crate::slots::Slots;
use crate::transfer::yield_now;
use crate::{Error, Result, Ticket};

/// Called once, when an operation retires. It owns the operation's staging, if any.
pub(crate) type Waiter = Box<dyn FnOnce(Result<()>) + Send>;

/// The first failure among the retired operations of one permit.
pub(crate) type Chain = Arc<OnceLock<Error>>;

struct Entry {
    job: Arc<Job>,
    chain: Option<Chain>,
    waiters: SmallVec<[Waiter; 1]>,
    /// Set on retiring.
    failure: Option<Box<Error>>,
}

impl Entry {
    fn settle(&mut self, fault: Option<&Error>) {
        let failure = match (self.job.failure.get().or(fault), &self.chain) {
            (Some(own), Some(chain)) => Some(chain.get_or_init(|| own.clone())),
            (None, Some(chain)) => chain.get(),
            (own, None) => own,
        };
        self.failure = failure.cloned().map(Box::new);
    }
}

/// Aligned so that workers on different streams share no cache line.
#[repr(align(128))]
struct Track {
    slots: Slots,
    lane: Lane<Entry>,
    /// Entries that have left the lane, but may still hold their resources.
    leaving: AtomicUsize,
}

/// An operation on its way to a stream.
pub(crate) struct Submission {
    pub stream: usize,
    pub job: Arc<Job>,
    pub chain: Option<Chain>,
    /// With a waiter, the operation also gets an event.
    pub waiter: Option<Waiter>,
}

/// Aligned away from its reference count, which every ticket changes.
#[repr(align(128))]
pub(crate) struct Timeline {
    driver: Arc<dyn Driver>,
    tracks: Box<[Track]>,
    pub fate: Arc<Fate>,
    /// Closed on a fault, to release the tasks that wait for staging.
    staging_credit: Arc<Semaphore>,
    /// Rung on a fault, for those that wait for device memory.
    pub memory_returned: Arc<Notify>,
    /// Present if the backend must be polled.
    pub bell: Option<Bell>,
}

impl Timeline {
    pub fn new(
        driver: Arc<dyn Driver>,
        streams: usize,
        depth: usize,
        staging_credit: Arc<Semaphore>,
    ) -> Arc<Self> {
        let track = |_| Track { slots: Slots::new(depth), lane: Lane::new(), leaving: 0.into() };
        let (fate, bell) = (driver.fate(), driver.is_polled().then(Bell::new));
        let tracks = (0..streams).map(track).collect();
        let timeline = Arc::new(Self {
            driver,
            tracks,
            fate,
            staging_credit,
            memory_returned: Arc::default(),
            bell,
        });
        timeline.fate.join(&timeline);
        timeline
    }

    pub fn slots(&self, stream: usize) -> &Slots {
        &self.tracks[stream].slots
    }

    /// Whether some thread is inside the driver for this stream.
    pub fn is_submitting(&self, stream: usize) -> bool {
        self.tracks[stream].lane.is_locked()
    }

    pub fn has_marks(&self) -> bool {
        self.tracks.iter().any(|track| track.lane.has_marks())
    }

    pub fn submitted(&self) -> u64 {
        self.tracks.iter().map(|track| track.lane.pushed()).sum()
    }

    pub fn retired(&self) -> u64 {
        self.tracks.iter().map(|track| track.lane.retired()).sum()
    }

    pub fn health(&self) -> Result<()> {
        self.fate.fault().cloned().map_or(Ok(()), Err)
    }

    /// The reason why a semaphore was closed.
    pub fn fault(&self) -> Error {
        self.health().err().unwrap_or_else(|| Error::fault("the device was closed"))
    }

    /// Enqueues an operation behind whatever conflicts with it. `foreign` runs just before that,
    /// and may put work of its own on the stream, which then counts as part of the operation.
    ///
    /// # Safety
    ///
    /// The caller gives up one of the stream's slots if this succeeds. The operation's buffers and
    /// function belong to this device, none of its ranges overlaps another that it writes, and the
    /// waiter owns any host memory that it names.
    pub unsafe fn submit(
        self: &Arc<Self>,
        Submission { stream, job, chain, mut waiter }: Submission,
        foreign: impl FnOnce(&Job),
    ) -> Result<Point> {
        let mut allocations: SmallVec<[_; 8]> =
            job.op.accesses().map(|(region, _)| &region.allocation).collect();
        allocations.sort_unstable_by_key(|allocation| Arc::as_ptr(allocation));
        allocations.dedup_by_key(|allocation| Arc::as_ptr(allocation));
        let index_of = |allocation| {
            allocations.partition_point(|other| Arc::as_ptr(other) < Arc::as_ptr(allocation))
        };

        let submit = || {
            let mut hazards: SmallVec<[_; 8]> =
                allocations.iter().map(|allocation| allocation.hazards.lock()).collect();
            for hazards in &mut hazards {
                hazards.check_not_revoked()?;
                hazards.forget(|at| at.seq <= self.tracks[at.stream].lane.retired());
            }
            let conflicts = job.op.accesses().flat_map(|(region, access)| {
                hazards[index_of(&region.allocation)].conflicts(&region.bytes, access)
            });
            let elsewhere = conflicts.filter(|at| at.stream != stream);
            self.wait_for(elsewhere, |mark| self.driver.wait(stream, mark))?;
            foreign(&job);

            let mut lane = self.tracks[stream].lane.lock();
            self.health()?;
            // SAFETY: the stream now waits for every earlier conflict, later ones will find the
            // records made below, and the entry keeps the job and the waiter until it retires.
            unsafe { self.driver.enqueue(stream, &job) }?;
            let awaited = waiter.is_some();
            let waiters = waiter.take().into_iter().collect();
            let seq = lane.push(Entry { job: job.clone(), chain, waiters, failure: None });
            let done = Point { stream, seq };
            let marked = if awaited { self.mark(&mut lane, done) } else { Ok(done) };
            drop(lane);
            for (region, access) in job.op.accesses() {
                hazards[index_of(&region.allocation)].record(&region.bytes, access, done);
            }
            marked
        };
        submit().map_err(|error| self.escalate(error))
    }

    /// Ends the device if `error` is a fault. The caller holds no lock.
    pub fn escalate(&self, error: Error) -> Error {
        if matches!(error, Error::Fault(_)) { self.fate.seal(&error) } else { error }
    }

    /// Calls `wait` on a mark after the latest unfinished one of `points` on each stream.
    pub fn wait_for(
        self: &Arc<Self>,
        points: impl Iterator<Item = Point>,
        wait: impl Fn(Point) -> Result<()>,
    ) -> Result<()> {
        let mut latest: SmallVec<[_; 8]> = points.collect();
        latest.sort_unstable_by_key(|at| (at.stream, Reverse(at.seq)));
        latest.dedup_by_key(|at| at.stream);
        for at in latest {
            let mut lane = self.tracks[at.stream].lane.lock();
            if lane.get(at.seq).is_some() {
                wait(self.mark(&mut lane, at)?)?;
            }
        }
        Ok(())
    }

    /// As [`Locked::mark`]. Any error is a fault, since nothing could tell when the work ends.
    fn mark(self: &Arc<Self>, lane: &mut Locked<Entry>, at: Point) -> Result<Point> {
        let seq = lane.mark(at.seq, |seq| self.driver.record(Point { seq, ..at }, self));
        if let Some(bell) = &self.bell {
            bell.ring(Sleep::Park);
        }
        seq.map(|seq| Point { seq, ..at }).map_err(Error::into_fault)
    }

    /// Makes sure that the operations up to `last` will retire, and then calls `waiter`.
    pub fn close(self: &Arc<Self>, last: Point, chain: &Chain, waiter: Option<Waiter>) {
        let mut lane = self.tracks[last.stream].lane.lock();
        let Some(entry) = lane.get(last.seq) else {
            drop(lane);
            return waiter.map_or((), |waiter| waiter(chain.get().cloned().map_or(Ok(()), Err)));
        };
        entry.waiters.extend(waiter);
        let marked = self.mark(&mut lane, last);
        drop(lane);
        if let Err(error) = marked {
            self.fate.seal(&error);
        }
    }

    /// Waits until all that is in flight now has ended, however it ends, and has let go of its memory.
    pub async fn drain(self: &Arc<Self>) {
        let close = |(stream, track): (usize, &Track)| {
            let (ticket, waiter) = Ticket::new(self, ());
            let last = Point { stream, seq: track.lane.pushed() };
            self.close(last, &Chain::default(), Some(waiter));
            ticket
        };
        let tickets: Vec<_> = self.tracks.iter().enumerate().map(close).collect();
        for ticket in tickets {
            let _ = ticket.await;
        }
        for track in &self.tracks {
            while track.leaving.load(Acquire) > 0 {
                yield_now().await;
            }
        }
    }

    pub fn reap_all(&self) {
        (0..self.tracks.len()).for_each(|stream| self.reap(stream));
    }

    /// Retires what has finished on a stream, unless another thread is doing so.
    pub fn reap(&self, stream: usize) {
        let track = &self.tracks[stream];
        let has_fired = |seq| self.driver.query(Point { stream, seq });
        match track.lane.reap(has_fired, |entries| track.settle(entries, None)) {
            Ok(entries) => track.finish(entries),
            Err(error) => drop(self.fate.seal(&error)),
        }
    }

    /// The kernels that have not retired, each with its place in its stream.
    pub fn launches(&self) -> Vec<(usize, InFlight)> {
        let mut launches = Vec::new();
        for track in &self.tracks {
            let lane = track.lane.lock();
            launches.extend(lane.entries().filter_map(|entry| entry.job.launch()).enumerate());
        }
        launches
    }

    /// This device's part in [`Fate::seal`].
    pub fn abandon(&self, fault: &Error) {
        self.staging_credit.close();
        self.memory_returned.notify_waiters();
        for track in &self.tracks {
            track.slots.close();
            track.finish(track.lane.retire(u64::MAX, |entries| track.settle(entries, Some(fault))));
        }
    }
}

impl Track {
    fn settle(&self, entries: &mut [Entry], fault: Option<&Error>) {
        self.leaving.fetch_add(entries.len(), Relaxed);
        entries.iter_mut().for_each(|entry| entry.settle(fault));
    }

    fn finish(&self, entries: Vec<Entry>) {
        if entries.is_empty() {
            return;
        }
        // Resources first, so that a woken task finds its buffers and slots free.
        let ended: Vec<_> = entries.into_iter().map(|e| (e.waiters, e.failure)).collect();
        self.leaving.fetch_sub(ended.len(), Release);
        self.slots.release(ended.len());
        for (waiters, failure) in ended {
            for waiter in waiters {
                waiter(failure.as_deref().cloned().map_or(Ok(()), Err));
            }
        }
    }
}
