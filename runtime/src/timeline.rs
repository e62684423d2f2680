//! The operations in flight on a device: their order, their resources and their retirement.
//!
//! Each stream has a [`Lane`](crate::lane::Lane), which owns everything that its operations touch.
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
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use asyncband::semaphore::Semaphore;
use smallvec::SmallVec;
use tokio::sync::Notify;

use crate::alarm::Alarm;
use crate::backend::{Driver, Entered, Point, Streams, Timing};
use crate::bell::{Bell, Sleep};
use crate::buffer::Region;
use crate::fault::{Fate, InFlight};
use crate::hazards::Access;
use crate::job::Job;
use crate::lane::Locked;
use crate::observe::{Dependency, Kind, Ledger, Stamp, Submitting};
use crate::slots::{Slots, flood};
use crate::ticket::Waiter;
use crate::track::{Chain, Entry, Track};
use crate::transfer::yield_now;
use crate::{Error, Result, Ticket};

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
    /// The device's short name, and a number that no other in the process has.
    pub name: Arc<str>,
    pub id: u64,
    pub driver: Arc<dyn Driver>,
    pub tracks: Box<[Track]>,
    pub fate: Arc<Fate>,
    /// Flooded on a fault, to release the tasks that wait for staging.
    staging_credit: [Arc<Semaphore>; 2],
    /// Rung on a fault, for those that wait for device memory.
    pub memory_returned: Arc<Notify>,
    /// Present if the backend must be polled.
    pub bell: Option<Bell>,
    pub alarm: Alarm,
}

impl Timeline {
    pub fn new(
        driver: Arc<dyn Driver>,
        name: Arc<str>,
        streams: Streams,
        staging_credit: [Arc<Semaphore>; 2],
    ) -> Arc<Self> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let timeline = Arc::new(Self {
            name,
            id: OPENED.fetch_add(1, Relaxed),
            tracks: (0..streams.all()).map(|_| Track::new(streams.depth)).collect(),
            fate: driver.fate(),
            staging_credit,
            memory_returned: Arc::default(),
            bell: driver.is_polled().then(Bell::new),
            alarm: Alarm::default(),
            driver,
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

    #[inline]
    pub fn has_retired(&self, at: Point) -> bool {
        at.seq <= self.tracks[at.stream].lane.retired()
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

    /// The reason why a waiter was dropped.
    pub fn fault(&self) -> Error {
        self.health().err().unwrap_or_else(|| Error::fault("the device was closed"))
    }

    /// Enqueues an operation behind whatever conflicts with it. `foreign` runs just before that,
    /// and may put work of its own on the stream, which then counts as part of the operation.
    ///
    /// # Safety
    ///
    /// The caller gives up one of the stream's slots if this succeeds. The operation's buffers and
    /// function belong to this device, none of a kernel's ranges overlaps another that it writes, and the
    /// waiter owns any host memory that it names.
    pub unsafe fn submit(
        self: &Arc<Self>,
        Submission { stream, job, chain, mut waiter }: Submission,
        foreign: impl FnOnce(&Job),
    ) -> Result<Point> {
        let submitting = Submitting::start(self, stream, &job);
        let submit = || {
            let mut accesses = SmallVec::<[_; 8]>::new();
            for access in job.accesses() {
                match &access.0.allocation {
                    empty if empty.is_empty => empty.check_not_revoked()?,
                    _ => accesses.push(access),
                }
            }
            let address = |(region, _): &&(Region, Access)| Arc::as_ptr(&region.allocation);
            accesses.sort_unstable_by_key(address);

            let mut held = SmallVec::<[_; 8]>::new();
            let mut elsewhere = SmallVec::<[_; 8]>::new();
            for accesses in accesses.chunk_by(|a, b| address(a) == address(b)) {
                let allocation = &accesses[0].0.allocation;
                let mut hazards = allocation.hazards.lock();
                allocation.check_not_revoked()?;
                hazards.forget(|at| self.has_retired(at));
                for (region, access) in accesses {
                    let conflicts = hazards.conflicts(&region.bytes, *access);
                    conflicts.filter(|at| at.stream != stream).for_each(|at| elsewhere.push(at));
                }
                held.push((hazards, accesses));
            }
            let (track, mut after) = (&self.tracks[stream], Vec::new());
            if !elsewhere.is_empty() {
                self.wait_for(elsewhere.into_iter(), |on| {
                    after.push(Dependency { on, holds_from: track.lane.pushed() + 1 });
                    self.driver.wait(stream, on)
                })?;
            }
            let (has_waited, submitted) = (!after.is_empty(), Instant::now());
            let context = submitting.context(after);
            foreign(&job);

            let entered = self.driver.enter()?;
            let mut lane = track.lane.lock();
            self.health()?;
            let done = Point { stream, seq: lane.tail() + 1 };
            let must_time = submitting.is_traced() || self.bell.is_none();
            let timing = timing(&lane, &job, has_waited);
            let stamp = lane.books().stamp(&job, (done.seq, submitted), must_time, timing);
            // SAFETY: the stream now waits for every earlier conflict, later ones will find the
            // records made below, and the entry keeps the job and the waiter until it retires.
            unsafe { self.driver.enqueue(&entered, done, &job, stamp.timing) }?;
            let depth = lane.entries().len() + 1;
            lane.books().count(&job, &stamp, depth);
            track.count(job.kind());
            let awaited = waiter.is_some();
            let waiters = waiter.take().map_or_else(SmallVec::new, |waiter| [waiter].into());
            lane.push(Entry { job: job.clone(), chain, waiters, stamp, context, failure: None });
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
        mut wait: impl FnMut(Point) -> Result<()>,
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
        lane: &mut Locked<Entry, Ledger>,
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
            let (mut ticket, waiter) = Ticket::bare(self);
            let last = Point { stream, seq: track.lane.pushed() };
            ticket.stands_for(last);
            self.close(last, &Chain::default(), Some(waiter));
            ticket
        };
        let tickets: Vec<_> = self.tracks.iter().enumerate().map(close).collect();
        for ticket in tickets {
            let _ = ticket.await;
        }
        for track in &self.tracks {
            while track.is_letting_go() {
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
        let ran = |entry: &Entry, before| self.ran(stream, entry, before);
        match track.lane.reap(has_fired, |entries, ledger| track.settle(entries, ledger, None, ran))
        {
            Ok(entries) => track.finish(entries),
            Err(error) => drop(self.fate.seal(&error)),
        }
    }

    /// When a timed entry ran, given the end of the last one `before` it.
    fn ran(&self, stream: usize, entry: &Entry, before: Option<Instant>) -> Option<Range<Instant>> {
        let Stamp { seq, timing, submitted, .. } = entry.stamp;
        let times = self.driver.times(Point { stream, seq }, &entry.job, timing, submitted)?;
        // A correction between the clocks must not make a stream's operations overlap.
        let start = times.start.unwrap_or(submitted);
        let start = before.map_or(start, |before| before.max(start));
        Some(start..times.end.max(start))
    }

    /// The kernels that have not retired, each with its place in its stream.
    pub fn launches(&self) -> Vec<(usize, InFlight)> {
        let mut launches = Vec::new();
        for track in &self.tracks {
            let lane = track.lane.lock();
            launches.extend(lane.entries().flat_map(|entry| entry.job.launches()).enumerate());
        }
        launches
    }

    /// This device's part in [`Fate::seal`].
    pub fn abandon(&self, fault: &Error) {
        self.staging_credit.iter().for_each(|credit| flood(credit));
        self.memory_returned.notify_waiters();
        for track in &self.tracks {
            track.slots.flood();
            let settle = |entries: &mut _, ledger: &mut _| {
                track.settle(entries, ledger, Some(fault), |_, _| None)
            };
            track.finish(track.lane.retire(u64::MAX, settle));
        }
    }
}

/// The cheapest way to time a job that is about to join `lane`.
#[inline]
fn timing(lane: &Locked<Entry, Ledger>, job: &Job, has_waited: bool) -> Timing {
    let last_is_timed = lane.entries().next_back().map(|last| last.stamp.timing != Timing::None);
    match (job.kind(), last_is_timed) {
        // Foreign work is on the stream already, so it is too late to time its start.
        (Kind::Foreign, Some(false)) => Timing::None,
        (Kind::Foreign, _) => Timing::End,
        (_, Some(true)) if !has_waited => Timing::End,
        _ => Timing::Both,
    }
}
