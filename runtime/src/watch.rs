//! A waiting task's turn at polling a GPU, which is quicker and cheaper than waking a thread.
//!
//! The [attendant](crate::bell) yields to its executor and reaps each time round, so a busy worker
//! reaps many operations at once. Yielding costs a microsecond or two. So a task that has found
//! itself alone with a tiny kernel spins in place through its next few, and then checks again.

use std::mem::replace;
use std::pin::pin;
use std::task::Context;
use std::time::{Duration, Instant};

use crate::bell::{Bell, Sleep};
use crate::timeline::Timeline;

/// The longest turn. It is about what a sleep and a wake-up cost.
const TURN: Duration = Duration::from_micros(40);
/// The longest spin, and how many may follow one another.
const SPIN: Duration = Duration::from_micros(25);
const SPINS: u8 = 48;
/// So many launches between two polls show that the workers have plenty to do. Reaping then waits,
/// up to a limit, because it costs the same for one operation as for a hundred.
const RUSH: u64 = 16;
const LONGEST_RUSH: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub(crate) enum Watch {
    Unpolled,
    Attending(Turn),
    Over,
}

#[derive(Clone, Copy)]
pub(crate) struct Turn {
    start: Instant,
    /// The operations that the device had been given at the start, and at the last poll.
    first: u64,
    last: u64,
}

impl Watch {
    /// Returns whether the task has arranged to come straight back.
    pub fn poll(
        &mut self,
        timeline: &Timeline,
        was_done: bool,
        mut is_done: impl FnMut(&mut Context<'_>) -> bool,
        cx: &mut Context<'_>,
    ) -> bool {
        let Some(bell) = &timeline.bell else { return false };
        let stays = match self {
            Self::Unpolled if !was_done && bell.attend() => {
                let (start, first) = (Instant::now(), timeline.submitted());
                *self = Self::Attending(Turn { start, first, last: first });
                !spin(timeline, bell, start, || is_done(cx))
            }
            Self::Attending(turn) => turn.continues(timeline, bell, || is_done(cx)),
            Self::Unpolled | Self::Over => false,
        };
        if stays {
            // On tokio this waits for the other ready tasks. Elsewhere it is a plain wake-up.
            let _ = pin!(tokio::task::yield_now()).poll(cx);
        } else {
            self.end(timeline);
        }
        stays
    }

    #[inline]
    pub fn end(&mut self, timeline: &Timeline) {
        if let (Self::Attending(turn), Some(bell)) = (replace(self, Self::Over), &timeline.bell) {
            bell.resign();
            // After a rush, another task is about to attend.
            if turn.last - turn.first < 4 * RUSH && timeline.has_marks() {
                bell.ring(Sleep::Nap);
            }
        }
    }
}

impl Turn {
    fn continues(
        &mut self,
        timeline: &Timeline,
        bell: &Bell,
        mut is_done: impl FnMut() -> bool,
    ) -> bool {
        let (waited, before) =
            (self.start.elapsed(), replace(&mut self.last, timeline.submitted()));
        if self.last >= before + RUSH && waited < LONGEST_RUSH && !is_done() {
            return true;
        }
        timeline.reap_all();
        let is_tiny_and_alone = is_done() && waited < SPIN && self.last == self.first;
        bell.set_spins(if is_tiny_and_alone { SPINS } else { 0 });
        !is_done() && waited < TURN
    }
}

/// Returns whether the wait is over.
fn spin(
    timeline: &Timeline,
    bell: &Bell,
    start: Instant,
    mut is_done: impl FnMut() -> bool,
) -> bool {
    let Some(left) = bell.spins().checked_sub(1) else { return false };
    bell.set_spins(left);
    while start.elapsed() < SPIN {
        timeline.reap_all();
        if is_done() {
            return true;
        }
    }
    false
}
