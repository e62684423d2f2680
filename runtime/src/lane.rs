//! One stream's unfinished operations, numbered from 1. It knows nothing of CUDA.
//!
//! A *mark* is a recorded event. When it fires, the lane retires every entry up to it.
//!
//! # No lost wake-up
//!
//! A waiter joins an entry under the queue's lock, in the same critical section that makes sure of
//! a mark at or after it. Entries leave under that lock, and their waiters are then called. So a
//! waiter either finds its entry gone and resolves itself, or is called when the mark is reaped.
//! Only the holder of `reaping` removes marks, a fault aside, and nobody waits for that lock.

use std::collections::VecDeque;
use std::time::Instant;

use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicU64, AtomicUsize};
use crate::sync::{Mutex, MutexGuard, lock_soon};

struct Queue<E, B> {
    /// The number of the last entry pushed.
    tail: u64,
    /// Those that have not retired, ending with `tail`.
    entries: VecDeque<E>,
    /// Those among them that an event follows, ascending.
    marks: VecDeque<u64>,
    /// Whatever else the lock should guard.
    books: B,
}

pub(crate) struct Lane<E, B> {
    queue: Mutex<Queue<E, B>>,
    reaping: Mutex<()>,
    // Copies, for readers without the lock.
    pushed: AtomicU64,
    retired: AtomicU64,
    marks: AtomicUsize,
}

/// A lane that cannot change but through this.
pub(crate) struct Locked<'a, E, B> {
    lane: &'a Lane<E, B>,
    queue: MutexGuard<'a, Queue<E, B>>,
}

impl<E, B> Lane<E, B> {
    pub fn new(books: B) -> Self {
        Self {
            queue: Mutex::new(Queue {
                tail: 0,
                entries: VecDeque::new(),
                marks: VecDeque::new(),
                books,
            }),
            reaping: Mutex::new(()),
            pushed: AtomicU64::new(0),
            retired: AtomicU64::new(0),
            marks: AtomicUsize::new(0),
        }
    }

    pub fn lock(&self) -> Locked<'_, E, B> {
        Locked { lane: self, queue: lock_soon(&self.queue) }
    }

    pub fn try_lock_until(&self, deadline: Instant) -> Option<Locked<'_, E, B>> {
        Some(Locked { lane: self, queue: self.queue.try_lock_until(deadline)? })
    }

    pub fn is_locked(&self) -> bool {
        self.queue.is_locked()
    }

    pub fn pushed(&self) -> u64 {
        self.pushed.load(Relaxed)
    }

    pub fn retired(&self) -> u64 {
        self.retired.load(Acquire)
    }

    pub fn has_marks(&self) -> bool {
        self.marks.load(Acquire) > 0
    }

    /// Removes the entries that have finished, unless another thread is doing so. `settle` sees
    /// them before anyone can find them gone.
    pub fn reap<X>(
        &self,
        mut has_fired: impl FnMut(u64) -> Result<bool, X>,
        settle: impl FnOnce(&mut [E], &mut B),
    ) -> Result<Vec<E>, X> {
        if !self.has_marks() {
            return Ok(Vec::new());
        }
        let Some(_reaping) = self.reaping.try_lock() else { return Ok(Vec::new()) };
        // Events fire in order, and asking about a fired one costs seven times as much. So this
        // gallops back from the newest, and then bisects.
        let (mut fired, mut unknown, mut stride) = (None, 0..self.marks.load(Acquire), 1);
        while !unknown.is_empty() {
            let index = match fired {
                None => unknown.end.saturating_sub(stride),
                Some(_) => unknown.start.midpoint(unknown.end),
            };
            let Some(seq) = self.lock().queue.marks.get(index).copied() else { break };
            if has_fired(seq)? {
                (fired, unknown.start) = (Some(seq), index + 1);
            } else {
                (unknown.end, stride) = (index, 2 * stride);
            }
        }
        Ok(fired.map_or_else(Vec::new, |seq| self.retire(seq, settle)))
    }

    /// Removes the entries up to and including `through`.
    pub fn retire(&self, through: u64, settle: impl FnOnce(&mut [E], &mut B)) -> Vec<E> {
        let mut locked = self.lock();
        let count = through.min(locked.tail()).saturating_sub(locked.retired()) as usize;
        let mut entries: Vec<E> = locked.queue.entries.drain(..count).collect();
        settle(&mut entries, &mut locked.queue.books);
        let passed = locked.queue.marks.partition_point(|&seq| seq <= through);
        locked.queue.marks.drain(..passed);
        self.marks.store(locked.queue.marks.len(), Release);
        self.retired.store(locked.retired(), Release);
        entries
    }
}

impl<E, B> Locked<'_, E, B> {
    pub fn tail(&self) -> u64 {
        self.queue.tail
    }

    fn retired(&self) -> u64 {
        self.queue.tail - self.queue.entries.len() as u64
    }

    pub fn books(&mut self) -> &mut B {
        &mut self.queue.books
    }

    pub fn first_mark(&self) -> Option<u64> {
        self.queue.marks.front().copied()
    }

    pub fn entries(&self) -> std::collections::vec_deque::Iter<'_, E> {
        self.queue.entries.iter()
    }

    /// Appends an entry, and returns its number.
    pub fn push(&mut self, entry: E) -> u64 {
        self.queue.entries.push_back(entry);
        self.queue.tail += 1;
        self.lane.pushed.store(self.queue.tail, Relaxed);
        self.queue.tail
    }

    /// Entry `seq`, unless it has retired.
    pub fn get(&mut self, seq: u64) -> Option<&mut E> {
        let index = seq.checked_sub(self.retired() + 1)?;
        self.queue.entries.get_mut(index as usize)
    }

    /// The first mark at or after `seq`, which has not retired. If there is none, `record` puts an
    /// event after the last entry.
    pub fn mark<X>(
        &mut self,
        seq: u64,
        record: impl FnOnce(u64) -> Result<(), X>,
    ) -> Result<u64, X> {
        let Queue { tail, marks, .. } = &mut *self.queue;
        if marks.back().is_some_and(|&last| last >= seq) {
            return Ok(marks[marks.partition_point(|&mark| mark < seq)]);
        }
        marks.push_back(*tail);
        // Counted first, since the host's backend reaps as soon as it has recorded.
        self.lane.marks.store(marks.len(), Release);
        record(*tail).map(|()| *tail)
    }
}
