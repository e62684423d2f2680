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
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;
use tokio::sync::{Notify, Semaphore};

use crate::backend::{Driver, Entered, Point};
use crate::bell::{Bell, Sleep};
use crate::buffer::Region;
use crate::fault::{Fate, InFlight};
use crate::hazards::Access;
use crate::job::{Job, Op};
use crate::lane::{Lane, Locked};
use crate::slots::Slots;
use crate::ticket::Waiter;
use crate::transfer::yield_now;
use crate::{Error, Result, Ticket};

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
        let failure = match (self.job.failure.get().map(Box::as_ref).or(fault), &self.chain) {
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
    /// These two change only under the lane's lock.
    launches: AtomicU64,
    copies: AtomicU64,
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
        let track = |_| Track {
            slots: Slots::new(depth),
            lane: Lane::new(),
            leaving: 0.into(),
            launches: 0.into(),
            copies: 0.into(),
        };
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

    #[inline]
    pub fn slots(&self, stream: usize) -> &Slots {
        &self.tracks[stream].slots
    }

    /// The least load among `streams`, and the first that has it.
    pub fn least_loaded(&self, streams: Range<usize>) -> (usize, usize) {
        let mut best = (usize::MAX, streams.start);
        for (index, Track { slots, lane, .. }) in streams.clone().zip(&self.tracks[streams]) {
            // Workers that crowd onto one stream would wait for each other inside the driver.
            match slots.load() + if lane.is_locked() { slots.depth } else { 0 } {
                0 => return (0, index),
                load if load < best.0 => best = (load, index),
                _ => {}
            }
        }
        best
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

    /// The kernels and the copies submitted so far.
    pub fn counts(&self) -> (u64, u64) {
        let counts = self.tracks.iter().map(|t| (t.launches.load(Relaxed), t.copies.load(Relaxed)));
        counts.fold((0, 0), |sum, count| (sum.0 + count.0, sum.1 + count.1))
    }

    /// Whether the task that awaits the next mark is likely to spin for it.
    pub fn expects_a_spin(&self) -> bool {
        self.bell.as_ref().is_some_and(|bell| bell.spins() > 0)
    }

    #[inline]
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
        let submit = || {
            let mut accesses = SmallVec::<[_; 8]>::new();
            job.accesses().iter().for_each(|access| accesses.push(access));
            let address = |(region, _): &&(Region, Access)| Arc::as_ptr(&region.allocation);
            accesses.sort_unstable_by_key(address);

            let mut held = SmallVec::<[_; 8]>::new();
            let mut elsewhere = SmallVec::<[_; 8]>::new();
            for accesses in accesses.chunk_by(|a, b| address(a) == address(b)) {
                let mut hazards = accesses[0].0.allocation.hazards.lock();
                hazards.check_not_revoked()?;
                hazards.forget(|at| at.seq <= self.tracks[at.stream].lane.retired());
                for (region, access) in accesses {
                    let conflicts = hazards.conflicts(&region.bytes, *access);
                    conflicts.filter(|at| at.stream != stream).for_each(|at| elsewhere.push(at));
                }
                held.push((hazards, accesses));
            }
            if !elsewhere.is_empty() {
                self.wait_for(elsewhere.into_iter(), |mark| self.driver.wait(stream, mark))?;
            }
            foreign(&job);

            let entered = self.driver.enter()?;
            let mut lane = self.tracks[stream].lane.lock();
            self.health()?;
            // SAFETY: the stream now waits for every earlier conflict, later ones will find the
            // records made below, and the entry keeps the job and the waiter until it retires.
            unsafe { self.driver.enqueue(&entered, stream, &job) }?;
            self.tracks[stream].count(&job.op);
            let awaited = waiter.is_some();
            let waiters = waiter.take().map_or_else(SmallVec::new, |waiter| [waiter].into());
            let seq = lane.push(Entry { job: job.clone(), chain, waiters, failure: None });
            let done = Point { stream, seq };
            let marked = if awaited { self.mark(&entered, &mut lane, done) } else { Ok(done) };
            drop(lane);
            for (hazards, accesses) in &mut held {
                for (region, access) in *accesses {
                    hazards.record(&region.bytes, *access, done);
                }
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
                wait(self.mark(&self.driver.enter()?, &mut lane, at)?)?;
            }
        }
        Ok(())
    }

    /// As [`Locked::mark`]. Any error is a fault, since nothing could tell when the work ends.
    fn mark(
        self: &Arc<Self>,
        entered: &Entered,
        lane: &mut Locked<Entry>,
        at: Point,
    ) -> Result<Point> {
        let seq = lane.mark(at.seq, |seq| self.driver.record(entered, Point { seq, ..at }, self));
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
            return waiter.map_or((), |waiter| waiter.call(chain.get()));
        };
        entry.waiters.extend(waiter);
        let marked = self.driver.enter().and_then(|entered| self.mark(&entered, &mut lane, last));
        drop(lane);
        if let Err(error) = marked {
            self.fate.seal(&error);
        }
    }

    /// Waits until all that is in flight now has ended, however it ends, and has let go of its memory.
    pub async fn drain(self: &Arc<Self>) {
        let close = |(stream, track): (usize, &Track)| {
            let (ticket, waiter) = Ticket::bare(self);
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
    fn count(&self, op: &Op) {
        let counter = match op {
            Op::Call { .. } | Op::Launch { .. } => &self.launches,
            Op::Zero | Op::Foreign { .. } => return,
            _ => &self.copies,
        };
        counter.store(counter.load(Relaxed) + 1, Relaxed);
    }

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
                waiter.call(failure.as_deref());
            }
        }
    }
}
