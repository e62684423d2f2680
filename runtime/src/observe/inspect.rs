//! Reading a live device into a [`Snapshot`].

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::ledger::Past;
use super::{
    Dependency, DeviceState, HeldSpan, Ledger, MemoryState, Operation, Snapshot, Stamp,
    StreamState, Work,
};
use crate::allocator::Allocator;
use crate::lane::Locked;
use crate::timeline::Timeline;
use crate::track::{Entry, Track};
use crate::{Device, Pool};

/// The longest wait for a device's lanes. A thread that holds one for longer is stuck in the driver.
const PATIENCE: Duration = Duration::from_millis(10);

impl Pool {
    /// What each stream holds and has just finished, who waits for what, and what has stalled.
    pub fn snapshot(&self) -> Snapshot {
        let subjects = self.all_devices().iter().map(Subject::new);
        let devices: Vec<_> = subjects.filter_map(|subject| subject.state(|_| true)).collect();
        let threshold = self.config().stall_threshold;
        let stalls = devices.iter().flat_map(|device| device.stalls(threshold)).collect();
        Snapshot { stalls, devices }
    }
}

/// A device, without keeping it open. Its timeline outlives it while work is in flight.
pub(crate) struct Subject {
    pub(super) timeline: Weak<Timeline>,
    /// Staging, and then the device's own memory, each with its budget.
    pub(super) pools: [(Weak<Allocator>, Option<u64>); 2],
}

impl Subject {
    pub fn new(device: &Device) -> Self {
        let inner = &device.inner;
        let staging = (Arc::downgrade(&inner.staging.pool), Some(inner.staging.budget as u64));
        let memory = (Arc::downgrade(&inner.memory), inner.memory.budget());
        Self { timeline: Arc::downgrade(&inner.timeline), pools: [staging, memory] }
    }

    /// Leaves the streams that are not `wanted` blank.
    pub(super) fn state(&self, wanted: impl Fn(&Track) -> bool) -> Option<DeviceState> {
        let (timeline, now) = (self.timeline.upgrade()?, Instant::now());
        let [staging, memory] = self.pools.each_ref().map(|(pool, budget)| {
            pool.upgrade().map_or_else(MemoryState::default, |pool| {
                let (waiting, unpolled) = pool.waits.first(now);
                MemoryState {
                    bytes_in_use: pool.usage().in_use,
                    budget: *budget,
                    waiting,
                    unpolled,
                }
            })
        });
        let mut deadline = None;
        let stream = |track| match wanted(track) {
            true => stream_state(&timeline, track, &mut deadline),
            false => StreamState::default(),
        };
        Some(DeviceState {
            name: timeline.name.clone(),
            fault: timeline.fate.fault().map(ToString::to_string),
            streams: timeline.tracks.iter().map(stream).collect(),
            staging,
            memory,
        })
    }
}

/// Waits for all of a device's lanes together for no longer than [`PATIENCE`].
pub(super) fn lock_patiently<'a>(
    track: &'a Track,
    deadline: &mut Option<Instant>,
) -> Option<Locked<'a, Entry, Ledger>> {
    let now = Instant::now();
    let patiently = || track.lane.try_lock_until(*deadline.get_or_insert(now + PATIENCE));
    track.lane.try_lock_until(now).or_else(patiently)
}

fn stream_state(timeline: &Timeline, track: &Track, deadline: &mut Option<Instant>) -> StreamState {
    let (now, slots) = (Instant::now(), &track.slots);
    let (waiting, unpolled) = slots.waits.first(now);
    let mut state = StreamState {
        slots: slots.depth,
        slots_taken: slots.taken(),
        waiting,
        unpolled,
        ..StreamState::default()
    };
    let Some(mut lane) = lock_patiently(track, deadline) else {
        return StreamState { is_in_driver: true, ..state };
    };
    let is_pending = |after: &Dependency| !timeline.has_retired(after.on);
    state.queue = lane.entries().map(|entry| queued(entry, is_pending, now)).collect();
    let is_open = !state.queue.is_empty() && lane.first_mark().is_none();
    let ledger = lane.books();
    if is_open {
        ledger.last_open = Some(now);
    }
    let closed = ledger.last_open.filter(|_| !is_open);
    state.recent = ledger.recent.iter().map(|past| finished(past, ledger, now)).collect();
    let last_retired = ledger.recent.back().map(|past| past.retired);

    let Some(Entry { stamp: head, job, .. }) = lane.entries().next() else { return state };
    state.is_head_unstarted = timeline.driver.is_unstarted(job);
    state.before_event = lane.first_mark().map(|mark| {
        // A wait that a later operation put on the stream may have landed before these.
        let may_hold = |entry: &&Entry| {
            dependencies(entry).iter().any(|after| after.holds_from <= mark && is_pending(after))
        };
        let last =
            lane.entries().filter(may_hold).map(|entry| entry.stamp.seq).fold(mark, u64::max);
        (last + 1 - head.seq) as usize
    });
    let at_head = last_retired.map_or(head.submitted, |at| at.max(head.submitted));
    let let_go = (lane.entries().zip(state.at_head()))
        .filter(|(_, operation)| operation.waits_for.is_empty())
        .filter_map(|(entry, _)| entry.context.as_ref()?.last_held.get());
    let free_since = let_go
        .chain(closed)
        .chain(job.started.get().map(|started| **started))
        .fold(at_head, Instant::max);
    state.head_queued_seconds = (at_head - head.submitted).as_secs_f64();
    state.head_seconds = (now - free_since).as_secs_f64();
    state
}

fn dependencies(entry: &Entry) -> &[Dependency] {
    entry.context.as_ref().map_or(&[], |context| &context.after)
}

fn queued(entry: &Entry, is_pending: impl Fn(&Dependency) -> bool, now: Instant) -> Operation {
    let mut operation = operation(&entry.stamp, entry.job.work(), now);
    operation.span =
        entry.context.as_ref().map_or_else(HeldSpan::none, |context| context.caller.clone());
    for after in dependencies(entry) {
        let streams =
            if is_pending(after) { &mut operation.waits_for } else { &mut operation.waited_for };
        streams.push(after.on.stream);
    }
    if let Some(context) = entry.context.as_ref().filter(|_| !operation.waits_for.is_empty()) {
        context.last_held.set(Some(now));
    }
    operation
}

fn finished(past: &Past, ledger: &Ledger, now: Instant) -> Operation {
    let row = &ledger.rows[usize::from(past.stamp.row)];
    let work = Work {
        kind: row.kind,
        name: row.name.clone(),
        location: past.location,
        bytes: past.bytes,
        steps: Vec::new(),
    };
    Operation {
        device_seconds: past.ran.map(|ran| ran.as_secs_f64()),
        ..operation(&past.stamp, work, now)
    }
}

fn operation(stamp: &Stamp, work: Work, now: Instant) -> Operation {
    Operation {
        number: stamp.seq,
        work,
        task: stamp.task.map(|task| task.to_string()),
        span: HeldSpan::none(),
        age_seconds: (now - stamp.submitted).as_secs_f64(),
        device_seconds: None,
        waits_for: Vec::new(),
        waited_for: Vec::new(),
    }
}
