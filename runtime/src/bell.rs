//! Who watches a GPU's events: a task, or the reaper thread. It knows nothing of CUDA.
//!
//! One waiting task at a time may *attend*: it yields to its executor, and reaps each time round.
//! The reaper covers for it, so no result depends on that task being polled again.
//!
//! # No lost wake-up
//!
//! The reaper announces a sleep, and then looks for work. A submitter publishes a mark, and then
//! looks for an announcement. A `SeqCst` fence parts the two steps on each side, so one sees the
//! other: either the reaper does not sleep, or it is unparked, and an early unpark is remembered.

use std::sync::OnceLock;

use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use crate::sync::atomic::{AtomicBool, AtomicU8, fence};
use crate::sync::thread::Thread;

const AWAKE: u8 = 0;

/// How deeply the reaper sleeps.
#[derive(Clone, Copy)]
pub(crate) enum Sleep {
    /// It will wake by itself, but later than a waiting task would like.
    Nap = 1,
    /// It will not, or not soon enough for any new work.
    Park = 2,
}

pub(crate) struct Bell {
    reaper: OnceLock<Thread>,
    sleep: AtomicU8,
    attended: AtomicBool,
    /// How many more times an attendant may spin. Only a hint.
    spins: AtomicU8,
    closed: AtomicBool,
}

impl Bell {
    pub fn new() -> Self {
        Self {
            reaper: OnceLock::new(),
            sleep: AtomicU8::new(AWAKE),
            attended: AtomicBool::new(false),
            spins: AtomicU8::new(0),
            closed: AtomicBool::new(false),
        }
    }

    /// Call before any work is submitted.
    pub fn set_reaper(&self, reaper: Thread) {
        self.reaper.get_or_init(|| reaper);
    }

    /// Wakes the reaper if it sleeps at least this deeply. Call after publishing the reason.
    pub fn ring(&self, from: Sleep) {
        fence(SeqCst);
        if self.sleep.load(Relaxed) >= from as u8
            && self.sleep.swap(AWAKE, AcqRel) != AWAKE
            && let Some(reaper) = self.reaper.get()
        {
            reaper.unpark();
        }
    }

    /// Lets the reaper `park` if it then still finds that it `may`. Returns whether it was rung.
    pub fn sleep(&self, depth: Sleep, may: impl FnOnce() -> bool, park: impl FnOnce()) -> bool {
        self.sleep.swap(depth as u8, AcqRel);
        fence(SeqCst);
        if may() {
            park();
        }
        self.sleep.swap(AWAKE, AcqRel) == AWAKE
    }

    /// Takes the watch, if nobody has it.
    pub fn attend(&self) -> bool {
        !self.is_attended() && !self.attended.swap(true, Relaxed)
    }

    pub fn is_attended(&self) -> bool {
        self.attended.load(Relaxed)
    }

    /// Frees the watch, whoever has it. Two attendants at once would only waste a query.
    pub fn resign(&self) {
        self.attended.store(false, Relaxed);
    }

    pub fn spins(&self) -> u8 {
        self.spins.load(Relaxed)
    }

    pub fn set_spins(&self, spins: u8) {
        self.spins.store(spins, Relaxed);
    }

    /// Promises that no more work will come. The reaper ends once the rest has retired.
    pub fn close(&self) {
        self.closed.store(true, Release);
        self.ring(Sleep::Nap);
    }

    pub fn is_closed(&self) -> bool {
        self.closed.load(Acquire)
    }
}
