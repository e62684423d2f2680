//! A waiting task's turn at polling a GPU, which is quicker and cheaper than waking a thread.
//!
//! The [attendant](crate::bell) yields to its executor and reaps each time round, so a busy worker
//! reaps many operations at once. Yielding costs a microsecond or two. So a task that has found
//! itself alone with a tiny kernel spins in place through its next few, and then checks again. One
//! that is alone with a longer kernel rests, and takes a second turn when its [alarm](crate::alarm)
//! expects the end.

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

/// How long before the `expected` end an alarm goes off. Two threads have to wake, and they take
/// longer after a long sleep.
fn lead(expected: Duration) -> Duration {
    Duration::from_micros(100) + (expected / 256).min(Duration::from_micros(400))
}

#[derive(Clone, Copy)]
pub(crate) enum Watch {
    Unpolled,
    Attending(Turn),
    /// It waits alone. If it has set the alarm, this is how long it expects that to last.
    Resting(Turn, Option<Duration>),
    Over,
}

#[derive(Clone, Copy)]
pub(crate) struct Turn {
    /// Of the whole wait.
    start: Instant,
    /// When, after that, the turn is over.
    limit: Duration,
    /// The operations that the device had been given at the start, and at the last poll.
    first: u64,
    last: u64,
}

impl Watch {
    /// Call on every poll. `is_done` looks at the operation again, unless it `was_done`.
    #[inline]
    pub fn poll(
        &mut self,
        timeline: &Timeline,
        was_done: bool,
        is_done: impl FnMut(&mut Context<'_>) -> bool,
        cx: &mut Context<'_>,
    ) {
        let Some(bell) = &timeline.bell else { return };
        match self {
            Self::Over => {}
            Self::Unpolled if was_done || !bell.attend() => *self = Self::Over,
            _ => self.take_turn(timeline, bell, is_done, cx),
        }
    }

    fn take_turn(
        &mut self,
        timeline: &Timeline,
        bell: &Bell,
        mut is_done: impl FnMut(&mut Context<'_>) -> bool,
        cx: &mut Context<'_>,
    ) {
        let stays = match self {
            Self::Unpolled | Self::Over => {
                let (start, first) = (Instant::now(), timeline.submitted());
                *self = Self::Attending(Turn { start, limit: TURN, first, last: first });
                !spin(timeline, bell, start, || is_done(cx))
            }
            Self::Attending(turn) => turn.continues(timeline, bell, || is_done(cx)),
            &mut Self::Resting(turn, expected) if !is_done(cx) => {
                let is_due =
                    |expected: &Duration| turn.start.elapsed() + lead(*expected) >= *expected;
                let Some(expected) = expected.filter(is_due).filter(|_| bell.attend()) else {
                    return;
                };
                *self = Self::Attending(Turn { limit: expected + TURN, ..turn });
                true
            }
            Self::Resting(..) => false,
        };
        if stays || !self.rest(timeline, is_done(cx), cx) {
            // On tokio this waits for the other ready tasks. Elsewhere it is a plain wake-up.
            let _ = pin!(tokio::task::yield_now()).poll(cx);
        }
    }

    /// Ends a turn, or the whole wait. Returns false if the end is too near to be worth a rest.
    fn rest(&mut self, timeline: &Timeline, is_done: bool, cx: &Context<'_>) -> bool {
        let (Self::Attending(turn) | Self::Resting(turn, _)) = *self else { return true };
        let (is_alone, has_had_a_second) = (turn.last == turn.first, turn.limit > TURN);
        if is_done || !is_alone {
            if is_done && (has_had_a_second || matches!(self, Self::Resting(..))) {
                timeline.alarm.note(turn.start.elapsed());
            }
            self.end(timeline);
            return true;
        }
        let expected = timeline.alarm.forecast().filter(|_| !has_had_a_second);
        if let Some(expected) = expected {
            if expected < turn.start.elapsed() + lead(expected) + TURN {
                *self = Self::Attending(Turn { limit: expected + TURN, ..turn });
                return false;
            }
            timeline.alarm.set(turn.start + (expected - lead(expected)), cx.waker().clone());
        }
        self.end(timeline);
        *self = Self::Resting(turn, expected);
        true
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
        !is_done() && waited < self.limit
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
