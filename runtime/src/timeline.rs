//! The operations in flight on a device: their order, their resources and their retirement.
//!
//! Each stream has a *lane* that numbers its operations from 1 and owns everything they touch.
//! A *mark* is a recorded event. When it fires, the lane retires every operation up to it.
//!
//! # Who may touch what, and when
//!
//! - A submitter locks the hazards of all its allocations, in address order, and keeps them until
//!   its accesses are recorded. So conflicting submissions have one order, seen by everybody.
//! - Under those, it locks one lane's queue at a time. No other of these locks is taken under a
//!   queue's, and neither resources are dropped nor tasks woken under it. There is no cycle.
//! - Only the holder of a lane's `reaping` lock removes its marks, a fault aside. Nobody waits for
//!   that lock.
//! - A stream only ever waits for an event that is already recorded, so the device has no cycle
//!   either.
//!
//! # Events
//!
//! Operation `n` may use its stream's event `n % depth`. That event's previous user, `n - depth`,
//! has retired, or `n` would have had no slot. A wait is issued under the lock of the lane that it
//! waits for, while the mark is still there, and it captures the event as recorded then. A query is
//! made under `reaping`, so the mark cannot retire meanwhile. Neither sees a recycled event.
//!
//! # No lost wake-up
//!
//! A waiter joins an entry under the queue's lock, in the same critical section that makes sure of
//! a mark at or after it. Entries leave under that lock, and their waiters are then called. So a
//! waiter either finds its entry gone and resolves itself, or is called when the mark is reaped.
//! Every mark is reaped: the host's backend does so as it fires, and [`crate::reaper`] polls a GPU
//! while any mark is left. A fault is set before the lanes are emptied and checked under the
//! queue's lock, so no entry arrives unseen after it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::backend::{Driver, Job, Op, Point};
use crate::reaper::Bell;
use crate::{Error, Result};

/// Called once, when an operation retires. It owns the operation's staging, if any.
pub(crate) type Waiter = Box<dyn FnOnce(Result<()>) + Send>;

/// The first failure among the retired operations of one permit.
pub(crate) type Chain = Arc<OnceLock<Error>>;

fn outcome(failure: &OnceLock<Error>) -> Result<()> {
    failure.get().cloned().map_or(Ok(()), Err)
}

struct Entry {
    job: Arc<Job>,
    chain: Chain,
    waiters: Vec<Waiter>,
}

#[derive(Default)]
struct Queue {
    /// The number of the last operation submitted.
    tail: u64,
    /// The operations that have not retired, ending with `tail`.
    entries: VecDeque<Entry>,
    /// The operations among them that an event follows, ascending.
    marks: VecDeque<u64>,
}

impl Queue {
    fn retired(&self) -> u64 {
        self.tail - self.entries.len() as u64
    }
}

struct Lane {
    slots: Semaphore,
    queue: Mutex<Queue>,
    reaping: Mutex<()>,
    /// Copies of `queue.retired()` and `queue.marks.len()`, for readers without the lock.
    retired: AtomicU64,
    marks: AtomicUsize,
}

pub(crate) struct Timeline {
    driver: Arc<dyn Driver>,
    lanes: Box<[Lane]>,
    fault: OnceLock<Error>,
    /// Closed on a fault, to release the tasks that wait for staging.
    staging_credit: Arc<Semaphore>,
    /// Present if the backend must be polled.
    pub bell: Option<Bell>,
}

impl Timeline {
    pub fn new(
        driver: Arc<dyn Driver>,
        streams: usize,
        depth: usize,
        staging_credit: Arc<Semaphore>,
        bell: Option<Bell>,
    ) -> Arc<Self> {
        let lane = |_| Lane {
            slots: Semaphore::new(depth),
            queue: Mutex::default(),
            reaping: Mutex::default(),
            retired: AtomicU64::new(0),
            marks: AtomicUsize::new(0),
        };
        let lanes = (0..streams).map(lane).collect();
        Arc::new(Self { driver, lanes, fault: OnceLock::new(), staging_credit, bell })
    }

    pub fn streams(&self) -> usize {
        self.lanes.len()
    }

    /// A stream's free queue slots. Each submission uses up one, and returns it on retiring.
    pub fn slots(&self, stream: usize) -> &Semaphore {
        &self.lanes[stream].slots
    }

    pub fn has_marks(&self) -> bool {
        self.lanes.iter().any(|lane| lane.marks.load(Ordering::SeqCst) > 0)
    }

    pub fn health(&self) -> Result<()> {
        outcome(&self.fault)
    }

    /// The reason why a semaphore was closed.
    pub fn fault(&self) -> Error {
        self.health().err().unwrap_or_else(|| Error::Fault("the device was closed".into()))
    }

    /// Enqueues `op` behind whatever conflicts with it. With a waiter it also gets an event.
    ///
    /// # Safety
    ///
    /// The caller gives up one of the stream's slots if this succeeds. The operation's buffers and
    /// function belong to this device, none of its ranges overlaps another that it writes, and
    /// `waiter` owns any host memory that it names.
    pub unsafe fn submit(
        self: &Arc<Self>,
        stream: usize,
        op: Op,
        chain: &Chain,
        mut waiter: Option<Waiter>,
    ) -> Result<Point> {
        let job = Arc::new(Job { op, failure: OnceLock::new() });
        let mut allocations: Vec<_> = job.op.accesses().map(|(r, _)| &r.allocation).collect();
        allocations.sort_unstable_by_key(|allocation| Arc::as_ptr(allocation));
        allocations.dedup_by_key(|allocation| Arc::as_ptr(allocation));
        let index_of = |allocation| {
            allocations.partition_point(|other| Arc::as_ptr(other) < Arc::as_ptr(allocation))
        };

        let mut submit = || {
            let mut hazards: Vec<_> = allocations.iter().map(|a| a.hazards.lock()).collect();
            for hazards in &mut hazards {
                hazards
                    .forget(|at| at.seq <= self.lanes[at.stream].retired.load(Ordering::Acquire));
            }
            let conflicts = job.op.accesses().flat_map(|(region, access)| {
                hazards[index_of(&region.allocation)].conflicts(&region.bytes, access)
            });
            self.order_after(stream, conflicts)?;

            let mut queue = self.lanes[stream].queue.lock();
            self.health()?;
            // SAFETY: the stream now waits for every earlier conflict, later ones will find the
            // records made below, and the entry keeps the job and the waiter until it retires.
            unsafe { self.driver.enqueue(stream, &job) }?;
            let awaited = waiter.is_some();
            let waiters = waiter.take().into_iter().collect();
            queue.entries.push_back(Entry { job: job.clone(), chain: chain.clone(), waiters });
            queue.tail += 1;
            let done = Point { stream, seq: queue.tail };
            let marked = if awaited { self.mark(&mut queue, done) } else { Ok(done) };
            for (region, access) in job.op.accesses() {
                hazards[index_of(&region.allocation)].record(&region.bytes, access, done);
            }
            marked
        };
        submit().inspect_err(|error| {
            if matches!(error, Error::Fault(_)) {
                self.fail(error);
            }
        })
    }

    /// Makes `stream` wait for the latest of `conflicts` on each other stream.
    fn order_after(
        self: &Arc<Self>,
        stream: usize,
        conflicts: impl Iterator<Item = Point>,
    ) -> Result<()> {
        let mut latest: Vec<_> = conflicts.filter(|at| at.stream != stream).collect();
        latest.sort_unstable_by_key(|at| (at.stream, std::cmp::Reverse(at.seq)));
        latest.dedup_by_key(|at| at.stream);
        for at in latest {
            let mut queue = self.lanes[at.stream].queue.lock();
            if at.seq > queue.retired() {
                let mark = self.mark(&mut queue, at)?;
                self.driver.wait(stream, mark)?;
            }
        }
        Ok(())
    }

    /// Returns the first mark at or after `at`, which has not retired, and records one if need be.
    /// Any error is an [`Error::Fault`].
    fn mark(self: &Arc<Self>, queue: &mut Queue, at: Point) -> Result<Point> {
        if let Some(&seq) = queue.marks.get(queue.marks.partition_point(|&seq| seq < at.seq)) {
            return Ok(Point { seq, ..at });
        }
        let tail = Point { seq: queue.tail, ..at };
        self.driver.record(tail, self).map_err(Error::into_fault)?;
        queue.marks.push_back(tail.seq);
        self.lanes[at.stream].marks.store(queue.marks.len(), Ordering::SeqCst);
        if let Some(bell) = &self.bell {
            bell.ring();
        }
        Ok(tail)
    }

    /// Makes sure that the chain which ends at `last` will retire, and then calls `waiter`.
    pub fn close(self: &Arc<Self>, last: Point, chain: &Chain, waiter: Option<Waiter>) {
        let mut queue = self.lanes[last.stream].queue.lock();
        let Some(index) = last.seq.checked_sub(queue.retired() + 1) else {
            drop(queue);
            if let Some(waiter) = waiter {
                waiter(outcome(chain));
            }
            return;
        };
        queue.entries[index as usize].waiters.extend(waiter);
        let marked = self.mark(&mut queue, last);
        drop(queue);
        if let Err(error) = marked {
            self.fail(&error);
        }
    }

    /// Retires what has finished on a stream, unless another thread is doing so.
    pub fn reap(&self, stream: usize) {
        let lane = &self.lanes[stream];
        if lane.marks.load(Ordering::SeqCst) == 0 {
            return;
        }
        let Some(_reaping) = lane.reaping.try_lock() else { return };
        match self.last_fired(stream) {
            Ok(Some(seq)) => lane.retire(seq, None),
            Ok(None) => {}
            Err(error) => self.fail(&error.into_fault()),
        }
    }

    /// Events fire in order, so this asks the oldest, then the newest, and then bisects.
    fn last_fired(&self, stream: usize) -> Result<Option<u64>> {
        let lane = &self.lanes[stream];
        let (mut fired, mut unknown) = (None, 0..lane.marks.load(Ordering::SeqCst));
        let mut index = 0;
        while !unknown.is_empty() {
            let Some(seq) = lane.queue.lock().marks.get(index).copied() else { break };
            if self.driver.query(Point { stream, seq })? {
                (fired, unknown.start) = (Some(seq), index + 1);
            } else {
                unknown.end = index;
            }
            index = match index {
                0 => unknown.end.saturating_sub(1),
                _ => unknown.start.midpoint(unknown.end),
            };
        }
        Ok(fired)
    }

    /// The number of operations retired so far, on all streams.
    pub fn progress(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.retired.load(Ordering::Relaxed)).sum()
    }

    /// Fails every operation and every wait for admission, now and from now on.
    fn fail(&self, error: &Error) {
        let error = self.fault.get_or_init(|| {
            tracing::error!(%error);
            error.clone()
        });
        self.staging_credit.close();
        for lane in &self.lanes {
            lane.slots.close();
            lane.retire(u64::MAX, Some(error));
        }
    }
}

impl Lane {
    /// Retires the operations up to and including `through`.
    fn retire(&self, through: u64, fault: Option<&Error>) {
        let mut queue = self.queue.lock();
        let count = through.min(queue.tail).saturating_sub(queue.retired()) as usize;
        let mut jobs = Vec::with_capacity(count);
        let mut waiters = Vec::new();
        for entry in queue.entries.drain(..count) {
            if let Some(error) = entry.job.failure.get().or(fault) {
                entry.chain.get_or_init(|| error.clone());
            }
            waiters.extend(entry.waiters.into_iter().map(|waiter| (waiter, outcome(&entry.chain))));
            jobs.push(entry.job);
        }
        let passed = queue.marks.partition_point(|&seq| seq <= through);
        queue.marks.drain(..passed);
        self.marks.store(queue.marks.len(), Ordering::SeqCst);
        self.retired.store(queue.retired(), Ordering::Release);
        drop(queue);

        // Resources first, so that a woken task finds its buffers and slots free.
        drop(jobs);
        self.slots.add_permits(count);
        for (waiter, result) in waiters {
            waiter(result);
        }
    }
}
