//! The thread that polls a GPU's events when no task does.
//!
//! CUDA offers no cheap, prompt notification: host functions and blocking events both wake slowly,
//! and make every launch dearer. So this thread naps between queries, for a small fraction of the
//! time since anything last happened.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::bell::{Bell, Sleep};
use crate::timeline::Timeline;
use crate::{Error, Result};

const SHORTEST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_micros(200);
const DEEPEST_NAP: Duration = Duration::from_millis(2);
/// A nap is the quiet time so far, divided by this.
const QUIET_PER_NAP: u32 = 16;
/// How long it keeps napping with nothing in flight, which spares submitters a system call.
const LINGER: Duration = Duration::from_millis(1);
/// How long it leaves finished work to tasks that are busy launching more.
const PATIENCE: Duration = Duration::from_millis(2);

/// Starts the reaper of a timeline that has a bell, before any work is submitted.
pub(crate) fn spawn(timeline: &Arc<Timeline>) -> Result<()> {
    let Some(bell) = &timeline.bell else { return Ok(()) };
    let timeline = timeline.clone();
    let handle = (thread::Builder::new().name("tigerlily-reaper".into()))
        .spawn(move || timeline.bell.iter().for_each(|bell| run(&timeline, bell)))
        .map_err(|error| Error::Thread(error.to_string()))?;
    bell.set_reaper(handle.thread().clone());
    Ok(())
}

fn run(timeline: &Timeline, bell: &Bell) {
    sharpen_timers();
    let mut rhythm = Rhythm::default();
    let (mut submitted, mut retired, mut last_change) = (0, 0, Instant::now());
    loop {
        let launching = std::mem::replace(&mut submitted, timeline.submitted()) != submitted;
        if !(launching && bell.is_attended()) || last_change.elapsed() > PATIENCE {
            timeline.reap_all();
        }
        if !launching {
            // An attendant that is still there may have been forgotten.
            bell.resign();
        }
        if std::mem::replace(&mut retired, timeline.retired()) != retired {
            rhythm.note(last_change.elapsed());
            last_change = Instant::now();
        }
        if bell.is_closed() && !timeline.has_marks() {
            return;
        }

        let quiet = last_change.elapsed();
        let is_needed = || timeline.has_marks() && !bell.is_attended();
        let alarm = timeline.alarm.check().unwrap_or(Duration::MAX);
        let rung = if is_needed() {
            match rhythm.nap(quiet).min(alarm) {
                nap if nap <= SHORTEST_NAP => {
                    thread::sleep(nap);
                    false
                }
                nap => {
                    let depth = if nap > LONGEST_NAP { Sleep::Park } else { Sleep::Nap };
                    bell.sleep(
                        depth,
                        || timeline.submitted() == submitted,
                        || thread::park_timeout(nap),
                    )
                }
            }
        } else if quiet < LINGER || timeline.has_marks() {
            bell.sleep(Sleep::Nap, || !is_needed(), || thread::park_timeout(LONGEST_NAP))
        } else {
            bell.sleep(Sleep::Park, || !timeline.has_marks() && !bell.is_closed(), thread::park)
        };
        if rung {
            last_change = Instant::now();
        }
    }
}

/// The last few long waits. Programs repeat themselves, so the next is likely to be one of them.
#[derive(Default)]
struct Rhythm([Duration; 4]);

impl Rhythm {
    fn note(&mut self, wait: Duration) {
        if wait > QUIET_PER_NAP * SHORTEST_NAP {
            self.0.rotate_right(1);
            self.0[0] = wait;
        }
    }

    fn nap(&self, quiet: Duration) -> Duration {
        let [last, before, ..] = self.0;
        let is_due = |wait: &Duration| wait.abs_diff(quiet) < (*wait / 8).min(2 * LONGEST_NAP);
        if self.0.iter().any(is_due) {
            return SHORTEST_NAP;
        }
        // Two waits of one length make it safe to sleep through most of a third.
        let is_regular = last.abs_diff(before) < last / 64;
        let deep = last.min(before).saturating_sub(quiet + LONGEST_NAP).min(DEEPEST_NAP);
        let longest = if is_regular { deep.max(LONGEST_NAP) } else { LONGEST_NAP };
        (quiet / QUIET_PER_NAP).clamp(SHORTEST_NAP, longest)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn naps_are_short_only_at_first_and_when_a_wait_is_due_to_end() {
        let (mut rhythm, ms) = (Rhythm::default(), Duration::from_millis);
        rhythm.note(ms(100));
        let naps = [0, 50, 100, 150].map(|quiet| rhythm.nap(ms(quiet)));
        assert_eq!(naps, [SHORTEST_NAP, LONGEST_NAP, SHORTEST_NAP, LONGEST_NAP]);
        rhythm.note(ms(100));
        let naps = [0, 50, 99, 100, 150].map(|quiet| rhythm.nap(ms(quiet)));
        assert_eq!(
            naps,
            [SHORTEST_NAP, DEEPEST_NAP, ms(1) - LONGEST_NAP, SHORTEST_NAP, LONGEST_NAP]
        );
    }
}
