//! What a stream has done. It lives under the lane's lock, so keeping it costs no atomics.
//!
//! Timing an operation on a GPU takes half as long as launching it. So a stream times its first few
//! of each name, all of a name whose mean is long, and a random sample of the rest.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::panic::Location;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tokio::task;

use super::Kind;
use crate::backend::Timing;
use crate::job::Job;
use crate::track::Entry;

/// The finished operations that a stream remembers.
const RECENT: usize = 16;
/// Further kernels share one row.
const MOST_NAMES: usize = 1024;
/// The nth operation of a name is timed with a chance of at least this over n.
const ALWAYS_TIMED: u64 = 8;
/// Once that has worn off, there is about one timing for this much work,
const SECONDS_PER_TIMING: f64 = 4e-3;
/// or for this many operations.
const LONGEST_GAP: f64 = 1024.0;

/// How an operation was submitted.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub seq: u64,
    pub submitted: Instant,
    pub task: Option<task::Id>,
    pub timing: Timing,
    pub row: u16,
    /// If it is timed, the operations that it stands for.
    weight: u16,
}

/// All operations of one kind and name.
pub(super) struct Row {
    pub kind: Kind,
    pub name: Arc<str>,
    pub count: u64,
    pub finished: u64,
    pub bytes: u64,
    pub timed: u64,
    weight: f64,
    weighted_seconds: f64,
    /// Since the last timed one, and how many there are to be before the next.
    untimed: u16,
    gap: u16,
}

impl Row {
    fn new(kind: Kind, name: Arc<str>) -> Self {
        let (count, finished, bytes, timed, weight, weighted_seconds, untimed, gap) =
            Default::default();
        Self { kind, name, count, finished, bytes, timed, weight, weighted_seconds, untimed, gap }
    }

    pub fn mean_seconds(&self) -> f64 {
        self.weighted_seconds / self.weight.max(1.0)
    }

    fn draw_gap(&self, rng: &mut Rng) -> u16 {
        let affordable = (SECONDS_PER_TIMING / self.mean_seconds()).min(LONGEST_GAP);
        let affordable = if self.timed == 0 { 1.0 } else { affordable };
        let period = (affordable as u64).min(self.count / ALWAYS_TIMED).max(1) as u16;
        rng.u16(..2 * period - 1)
    }
}

/// A finished operation.
pub(super) struct Past {
    pub stamp: Stamp,
    pub location: Option<&'static Location<'static>>,
    pub bytes: usize,
    pub ran: Option<Duration>,
    pub retired: Instant,
}

pub(crate) struct Ledger {
    /// One for each [`Kind`], and then one for each kernel and graph.
    pub(super) rows: Vec<Row>,
    named: HashMap<(Kind, Arc<str>), u16>,
    last_named: u16,
    pub(super) recent: VecDeque<Past>,
    pub(super) peak_depth: usize,
    /// When the stream was last seen with operations that no event followed.
    pub(super) last_open: Option<Instant>,
    /// When the last timed operation ended.
    last_end: Option<Instant>,
    rng: Rng,
}

impl Ledger {
    pub fn new() -> Self {
        let name = |kind: Kind| if kind == Kind::Kernel { "other kernels" } else { kind.name() };
        Self {
            rows: Kind::ALL.map(|kind| Row::new(kind, name(kind).into())).into(),
            named: HashMap::new(),
            last_named: Kind::Kernel as u16,
            recent: VecDeque::new(),
            peak_depth: 0,
            last_open: None,
            last_end: None,
            rng: Rng::new(),
        }
    }

    #[inline]
    fn row(&mut self, job: &Job) -> u16 {
        let Some(name) = job.own_name() else { return job.kind() as u16 };
        if !Arc::ptr_eq(name, &self.rows[usize::from(self.last_named)].name) {
            self.last_named = self.find(job.kind(), name);
        }
        self.last_named
    }

    fn find(&mut self, kind: Kind, name: &Arc<str>) -> u16 {
        let key = (kind, name.clone());
        match self.named.get(&key) {
            Some(&row) => row,
            None if self.named.len() == MOST_NAMES => kind as u16,
            None => {
                self.rows.push(Row::new(kind, name.clone()));
                *self.named.entry(key).or_insert(self.rows.len() as u16 - 1)
            }
        }
    }

    /// Decides whether operation `seq` is timed. If it is, that will be by `timing`.
    #[inline]
    pub fn stamp(
        &mut self,
        job: &Job,
        (seq, submitted): (u64, Instant),
        must_time: bool,
        timing: Timing,
    ) -> Stamp {
        let index = self.row(job);
        let row = &self.rows[usize::from(index)];
        let is_timed = must_time || row.untimed >= row.gap;
        let timing = if is_timed { timing } else { Timing::None };
        Stamp { seq, submitted, task: task::try_id(), timing, row: index, weight: row.untimed + 1 }
    }

    /// Counts an operation that the driver has taken, and that makes the queue this deep.
    #[inline]
    pub fn count(&mut self, job: &Job, stamp: &Stamp, depth: usize) {
        let row = &mut self.rows[usize::from(stamp.row)];
        row.count += 1;
        if usize::from(stamp.row) < Kind::ALL.len() {
            row.bytes += job.bytes() as u64;
        }
        match stamp.timing {
            Timing::None => row.untimed = stamp.weight.min(row.gap),
            _ => (row.untimed, row.gap) = (0, row.draw_gap(&mut self.rng)),
        }
        self.peak_depth = self.peak_depth.max(depth);
    }

    /// `ran` tells when a timed entry ran, given the end of the last timed one.
    pub fn retire(
        &mut self,
        entries: &mut [Entry],
        ran: impl Fn(&Entry, Option<Instant>) -> Option<Range<Instant>>,
    ) {
        let (retired, forgotten) = (Instant::now(), entries.len().saturating_sub(RECENT));
        for (index, entry) in entries.iter_mut().enumerate() {
            let (stamp, before) = (entry.stamp, self.last_end);
            let times = (stamp.timing != Timing::None).then(|| ran(entry, before)).flatten();
            self.last_end = times.as_ref().map(|times| times.end).or(before);
            let ran = times.as_ref().map(|times| times.end - times.start);
            let row = &mut self.rows[usize::from(stamp.row)];
            row.finished += 1;
            if let Some(ran) = ran {
                row.timed += 1;
                row.weight += f64::from(stamp.weight);
                row.weighted_seconds += f64::from(stamp.weight) * ran.as_secs_f64();
            }
            if let Some(context) = &mut entry.context {
                context.ran = times;
            }
            if index >= forgotten {
                if self.recent.len() == RECENT {
                    self.recent.pop_front();
                }
                let (location, bytes) = (entry.job.location(), entry.job.bytes());
                self.recent.push_back(Past { stamp, location, bytes, ran, retired });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::Op;

    /// The share of operations that are timed, and the error of their estimated mean.
    fn sample(seconds: impl Fn(u64) -> f64) -> (f64, f64) {
        const COUNT: u64 = 3_000_000;
        let mut ledger = Ledger { rng: Rng::with_seed(1), ..Ledger::new() };
        let (job, start) = (Job::new(Op::Zero, Default::default()), Instant::now());
        for seq in 0..COUNT {
            let stamp = ledger.stamp(&job, (seq, start), false, Timing::Both);
            ledger.count(&job, &stamp, 1);
            let (job, (chain, waiters, context, failure)) = (job.clone(), Default::default());
            let ran = |_: &Entry, _| Some(start..start + Duration::from_secs_f64(seconds(seq)));
            ledger.retire(&mut [Entry { job, chain, waiters, stamp, context, failure }], ran);
        }
        let row = &ledger.rows[Kind::Zero as usize];
        let mean = (0..COUNT).map(seconds).sum::<f64>() / COUNT as f64;
        (row.timed as f64 / COUNT as f64, (row.mean_seconds() / mean - 1.0).abs())
    }

    #[test]
    fn sampling_is_sparse_for_tiny_work_and_blind_to_its_rhythm() {
        let (share, error) = sample(|seq| if seq % 4 == 0 { 5e-6 } else { 1e-6 });
        assert!(share < 0.0015 && error < 0.05, "{share} {error}");
    }

    #[test]
    fn long_work_is_always_timed() {
        let (share, error) = sample(|seq| 5e-3 + 1e-9 * seq as f64);
        assert!(share == 1.0 && error < 1e-6, "{share} {error}");
    }
}
