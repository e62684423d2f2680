//! What a pool has done since it opened.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use serde::Serialize;

use super::inspect::lock_patiently;
use super::{Kind, Resource, Waits};
use crate::allocator::Allocator;
use crate::{Device, Pool};

/// A pool's totals, from [`Pool::counters`]. It displays as a short table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Counters {
    /// Since the pool opened.
    pub seconds: f64,
    /// The GPUs, and then the CPU.
    pub devices: Vec<DeviceCounters>,
    /// How many closures of [`Device::compute`] have run, on any device,
    pub closures: u64,
    /// and their time.
    pub closure_seconds: f64,
    /// Over all its batchers.
    pub batches: BatchCounters,
}

/// One device of [`Counters`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeviceCounters {
    /// Such as `GPU 0` or `CPU`.
    pub name: Arc<str>,
    /// Each kernel and each kind of copy, the longest first.
    pub work: Vec<WorkCounters>,
    /// The ordinary streams, and then the urgent.
    pub streams: Vec<StreamCounters>,
    /// Its own memory.
    pub memory: PoolCounters,
    /// Its pinned memory.
    pub staging: PoolCounters,
}

/// All operations of one name on one device.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct WorkCounters {
    /// Whether they are kernels, copies or something else.
    pub kind: Kind,
    /// The kernel's name, or the kind's.
    pub name: Arc<str>,
    /// How many were submitted.
    pub count: u64,
    /// How many of them have finished.
    pub finished: u64,
    /// How much they moved, if they are copies.
    pub bytes: u64,
    /// How many were timed. A GPU times only a sample of short operations, unless they are traced.
    pub timed: u64,
    /// The time of those that have finished: an estimate, unless all were timed.
    pub seconds: f64,
}

/// One stream of [`Counters`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct StreamCounters {
    /// How many it was given.
    pub operations: u64,
    /// Their time on the device, as in [`WorkCounters::seconds`].
    pub seconds: f64,
    /// The most that it has held at once.
    pub peak_depth: usize,
}

/// One memory pool of [`Counters`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PoolCounters {
    /// Blocks that it had ready.
    pub hits: u64,
    /// Blocks that it had to allocate.
    pub misses: u64,
    /// The most that has been in use.
    pub peak_bytes: u64,
}

/// The batches of [`Counters`].
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct BatchCounters {
    /// How many items they held in all.
    pub items: u64,
    /// The most in one.
    pub largest: usize,
    /// Element `k` counts the batches of 2ᵏ to 2ᵏ⁺¹ − 1 items.
    pub by_size: Vec<u64>,
}

impl DeviceCounters {
    /// How many kernels and graphs it was given, and their time.
    pub fn kernels(&self) -> (u64, f64) {
        let kernels =
            self.work.iter().filter(|work| matches!(work.kind, Kind::Kernel | Kind::Graph));
        kernels
            .fold((0, 0.0), |(count, seconds), work| (count + work.count, seconds + work.seconds))
    }

    fn of(device: &Device) -> Self {
        let (mut sums, mut streams) = (BTreeMap::new(), Vec::new());
        let mut deadline = None;
        for track in &device.inner.timeline.tracks {
            let Some(mut lane) = lock_patiently(track, &mut deadline) else {
                streams.push(StreamCounters {
                    operations: track.lane.pushed(),
                    seconds: 0.0,
                    peak_depth: 0,
                });
                continue;
            };
            let (operations, ledger, mut on_stream) = (lane.tail(), lane.books(), 0.0);
            for row in ledger.rows.iter().filter(|row| row.count > 0) {
                let (kind, name, seconds) =
                    (row.kind, &row.name, row.mean_seconds() * row.finished as f64);
                let none = || WorkCounters {
                    kind,
                    name: name.clone(),
                    count: 0,
                    finished: 0,
                    bytes: 0,
                    timed: 0,
                    seconds: 0.0,
                };
                let sum = sums.entry((kind, name.clone())).or_insert_with(none);
                sum.count += row.count;
                sum.finished += row.finished;
                sum.bytes += row.bytes;
                sum.timed += row.timed;
                sum.seconds += seconds;
                on_stream += seconds;
            }
            streams.push(StreamCounters {
                operations,
                seconds: on_stream,
                peak_depth: ledger.peak_depth,
            });
        }
        let mut work: Vec<_> = sums.into_values().collect();
        work.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        let [memory, staging] =
            [&device.inner.memory, &device.inner.staging.pool].map(|pool| PoolCounters::of(pool));
        Self { name: device.inner.timeline.name.clone(), work, streams, memory, staging }
    }
}

impl PoolCounters {
    fn of(pool: &Allocator) -> Self {
        let usage = pool.usage();
        Self { hits: usage.reuses, misses: usage.allocations, peak_bytes: usage.peak }
    }
}

impl Pool {
    /// Launches and time for each kernel, and the use of each device, stream and memory pool.
    /// A stream that is stuck [in the driver](super::Cause::Driver) is left out.
    pub fn counters(&self) -> Counters {
        let computed = self.all_devices().iter().map(|device| &device.inner.computed);
        Counters {
            closures: computed.clone().map(|computed| computed.closures.load(Relaxed)).sum(),
            closure_seconds: computed
                .map(|computed| computed.nanoseconds.load(Relaxed) as f64 / 1e9)
                .sum(),
            seconds: self.age().as_secs_f64(),
            devices: self.all_devices().iter().map(DeviceCounters::of).collect(),
            batches: self.batches().sizes.lock().clone(),
        }
    }
}

/// The closures that a device has computed.
#[derive(Default)]
pub(crate) struct Computed {
    closures: AtomicU64,
    nanoseconds: AtomicU64,
}

impl Computed {
    pub fn count<T>(&self, closure: impl FnOnce() -> T) -> T {
        let (start, output) = (Instant::now(), closure());
        self.closures.fetch_add(1, Relaxed);
        self.nanoseconds.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
        output
    }
}

/// What a pool knows of its batchers.
#[derive(Default)]
pub(crate) struct Batches {
    sizes: Mutex<BatchCounters>,
    /// Those that the console shows.
    desks: Mutex<Vec<Weak<Desk>>>,
}

/// What can be seen of one batcher.
pub(crate) struct Desk {
    pub waits: Arc<Waits>,
    pub under_way: AtomicUsize,
    pub(super) batches: AtomicU64,
    pub(super) items: AtomicU64,
}

impl Batches {
    pub fn open_desk(&self) -> Arc<Desk> {
        let (waits, (under_way, batches, items)) =
            (Waits::shown(Resource::new("Batcher"), "batch"), Default::default());
        let desk = Arc::new(Desk { waits, under_way, batches, items });
        if desk.waits.resource.is_watched() {
            self.desks.lock().push(Arc::downgrade(&desk));
        }
        desk
    }

    pub(super) fn desks(&self) -> Vec<Arc<Desk>> {
        let mut desks = self.desks.lock();
        desks.retain(|desk| desk.strong_count() > 0);
        desks.iter().filter_map(Weak::upgrade).collect()
    }

    /// Counts a batch of one or more items.
    pub fn count(&self, desk: &Desk, items: usize) {
        desk.batches.fetch_add(1, Relaxed);
        desk.items.fetch_add(items as u64, Relaxed);
        let (sizes, class) = (&mut *self.sizes.lock(), items.max(1).ilog2() as usize);
        sizes.items += items as u64;
        sizes.largest = sizes.largest.max(items);
        sizes.by_size.resize(sizes.by_size.len().max(class + 1), 0);
        sizes.by_size[class] += 1;
    }
}
