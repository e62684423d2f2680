//! The thread that polls a GPU's events when no task does.
//!
//! CUDA offers no cheap, prompt notification: host functions and blocking-sync events both wake
//! slowly. So this thread naps between queries, for a small fraction of the time since anything
//! last happened. That keeps the delay small beside the work, and a long kernel nearly free.
//!
//! # No lost wake-up
//!
//! It parks without a timeout only after setting `drowsy` and then seeing no mark. A submitter
//! publishes its mark and then reads `drowsy`. All four are `SeqCst`, so at least one side sees the
//! other: either the thread does not park, or it is unparked, and an early unpark is remembered.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::timeline::Timeline;
use crate::{Error, Result};

const SHORTEST_NAP: Duration = Duration::from_micros(15);
const LONGEST_NAP: Duration = Duration::from_micros(150);
/// A nap is the quiet time so far, divided by this.
const QUIET_PER_NAP: u32 = 192;
/// How long it keeps napping with nothing in flight, which spares submitters a system call.
const LINGER: Duration = Duration::from_micros(300);

/// Wakes the reaper.
#[derive(Default)]
pub(crate) struct Bell {
    thread: OnceLock<Thread>,
    /// It is in a sleep too long for new work to wait out.
    drowsy: AtomicBool,
    closed: AtomicBool,
}

impl Bell {
    /// Call after publishing a mark.
    pub fn ring(&self) {
        if self.drowsy.load(SeqCst) && self.drowsy.swap(false, SeqCst) {
            self.unpark();
        }
    }

    /// Promises that no more work will come. The thread ends once the rest has retired.
    pub fn close(&self) {
        self.closed.store(true, SeqCst);
        self.unpark();
    }

    fn unpark(&self) {
        if let Some(thread) = self.thread.get() {
            thread.unpark();
        }
    }
}

/// Starts the reaper of a timeline that has a bell, before any work is submitted.
pub(crate) fn spawn(timeline: &Arc<Timeline>) -> Result<()> {
    let Some(bell) = &timeline.bell else { return Ok(()) };
    let timeline = timeline.clone();
    let handle = (thread::Builder::new().name("tigerlily-reaper".into()))
        .spawn(move || run(&timeline))
        .map_err(|error| Error::Thread(error.to_string()))?;
    bell.thread.get_or_init(|| handle.thread().clone());
    Ok(())
}

fn run(timeline: &Timeline) {
    let Some(bell) = &timeline.bell else { return };
    sharpen_timers();
    let (mut progress, mut last_change) = (0, Instant::now());
    loop {
        (0..timeline.streams()).for_each(|stream| timeline.reap(stream));
        if timeline.progress() != progress {
            (progress, last_change) = (timeline.progress(), Instant::now());
        }
        if bell.closed.load(SeqCst) && !timeline.has_marks() {
            return;
        }

        let quiet = last_change.elapsed();
        let nap = (quiet / QUIET_PER_NAP).clamp(SHORTEST_NAP, LONGEST_NAP);
        if nap == SHORTEST_NAP && (quiet < LINGER || timeline.has_marks()) {
            thread::sleep(nap);
            continue;
        }
        bell.drowsy.store(true, SeqCst);
        if timeline.has_marks() {
            thread::park_timeout(nap);
        } else if !bell.closed.load(SeqCst) {
            thread::park();
        }
        if !bell.drowsy.swap(false, SeqCst) {
            last_change = Instant::now();
        }
    }
}

/// By default Linux lets every sleep run 50 µs over.
fn sharpen_timers() {
    #[cfg(target_os = "linux")]
    // SAFETY: this sets the calling thread's timer slack in nanoseconds, and touches no memory.
    unsafe {
        libc::prctl(libc::PR_SET_TIMERSLACK, 1000 as libc::c_ulong);
    }
}
