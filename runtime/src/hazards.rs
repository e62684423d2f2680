//! Which unfinished operations touch which bytes of one allocation.
//!
//! An access is forgotten once it has retired, or once a later one stands in for it. So the state
//! never outgrows the operations in flight, which admission bounds.

use std::ops::Range;

use smallvec::SmallVec;

use crate::backend::Point;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    /// Reads and writes.
    Update,
    /// Writes every byte and reads none.
    Overwrite,
}

impl Access {
    pub fn writes(self) -> bool {
        self != Access::Read
    }
}

/// Whether two ranges share a byte.
pub(crate) fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

struct Record {
    bytes: Range<usize>,
    writes: bool,
    done: Point,
}

#[derive(Default)]
pub(crate) struct Hazards {
    records: SmallVec<[Record; 1]>,
}

impl Hazards {
    #[inline]
    pub fn forget(&mut self, retired: impl Fn(Point) -> bool) {
        self.remove(|record| retired(record.done));
    }

    #[inline]
    fn remove(&mut self, is_stale: impl Fn(&Record) -> bool) {
        for index in (0..self.records.len()).rev() {
            if is_stale(&self.records[index]) {
                self.records.swap_remove(index);
            }
        }
    }

    /// The points that must pass before this access starts.
    pub fn conflicts(&self, bytes: &Range<usize>, access: Access) -> impl Iterator<Item = Point> {
        (self.records.iter())
            .filter(move |old| (old.writes || access.writes()) && overlap(&old.bytes, bytes))
            .map(|old| old.done)
    }

    /// Notes an access that has been ordered after all its conflicts, and ends at `done`.
    #[inline]
    pub fn record(&mut self, bytes: &Range<usize>, access: Access, done: Point) {
        let writes = access.writes();
        self.remove(|old| {
            let covered = bytes.start <= old.bytes.start && old.bytes.end <= bytes.end;
            let implied = writes || (!old.writes && old.done.stream == done.stream);
            covered && implied
        });
        if !bytes.is_empty() {
            self.records.push(Record { bytes: bytes.clone(), writes, done });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Access::*, *};

    fn streams(hazards: &Hazards, bytes: Range<usize>, access: Access) -> Vec<usize> {
        hazards.conflicts(&bytes, access).map(|point| point.stream).collect()
    }

    #[test]
    fn only_overlaps_with_a_write_conflict() {
        let mut hazards = Hazards::default();
        hazards.record(&(0..8), Update, Point { stream: 0, seq: 1 });
        hazards.record(&(4..12), Read, Point { stream: 1, seq: 1 });
        hazards.record(&(4..12), Read, Point { stream: 2, seq: 1 });
        assert_eq!(streams(&hazards, 0..12, Read), [0]);
        assert_eq!(streams(&hazards, 8..16, Overwrite), [1, 2]);
        assert_eq!(streams(&hazards, 12..16, Update), [0; 0]);
        assert_eq!(streams(&hazards, 6..6, Update), [0; 0]);
    }

    #[test]
    fn state_stays_bounded() {
        let mut hazards = Hazards::default();
        for seq in 1..1000 {
            hazards.record(&(0..8), Read, Point { stream: seq as usize % 4, seq });
        }
        assert_eq!(hazards.records.len(), 4);
        hazards.record(&(0..8), Update, Point { stream: 0, seq: 1000 });
        assert_eq!(hazards.records.len(), 1);
        hazards.forget(|_| true);
        assert!(hazards.records.is_empty());
    }
}
