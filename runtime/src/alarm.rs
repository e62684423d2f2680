//! Waking a task just before its wait is likely to end.
//!
//! Left to the reaper, a task learns of a kernel's end a nap and a wake-up late. But programs repeat
//! themselves. So a task that waits alone may ask the reaper to wake it early, and then
//! [attends](crate::watch) through the end. This is only a hint: no result depends on it.

use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The longest cycle of waits that is recognised.
const PERIODS: usize = 4;
/// What a wait that the reaper ended may be over by.
const LATENESS: Duration = Duration::from_micros(60);

#[derive(Default)]
pub(crate) struct Alarm(Mutex<State>);

#[derive(Default)]
struct State {
    /// The latest first.
    waits: [Duration; PERIODS + 2],
    set: Option<(Instant, Waker)>,
}

impl Alarm {
    pub fn note(&self, wait: Duration) {
        let mut state = self.0.lock();
        state.waits.rotate_right(1);
        state.waits[0] = wait;
        let _outdated = state.set.take();
        drop(state);
    }

    /// The length of the next wait: that which followed the last two like the latest two.
    pub fn forecast(&self) -> Option<Duration> {
        let waits = self.0.lock().waits;
        let is_like = |a: Duration, b: Duration| !b.is_zero() && a.abs_diff(b) < LATENESS + b / 256;
        let repeats = |&period: &usize| (0..2).all(|ago| is_like(waits[ago], waits[ago + period]));
        match (1..=PERIODS).find(repeats)? {
            1 => Some(waits[0].min(waits[1])),
            period => Some(waits[period - 1]),
        }
    }

    pub fn set(&self, at: Instant, waker: Waker) {
        let _earlier = self.0.lock().set.replace((at, waker));
    }

    /// Wakes the task if it is time, and otherwise returns how long is left.
    pub fn check(&self) -> Option<Duration> {
        let (now, mut state) = (Instant::now(), self.0.lock());
        let left = state.set.as_ref()?.0.checked_duration_since(now);
        let due = state.set.take_if(|_| left.is_none());
        drop(state);
        due.into_iter().for_each(|(_, waker)| waker.wake());
        left
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cycles_are_foreseen_and_nothing_else() {
        let after = |waits: &[u64]| {
            let alarm = Alarm::default();
            waits.iter().for_each(|&wait| alarm.note(Duration::from_micros(wait)));
            alarm.forecast().map(|wait| wait.as_micros())
        };
        assert_eq!(after(&[50]), None);
        assert_eq!(after(&[520, 500, 530]), Some(500));
        assert_eq!(after(&[2010, 500, 9000, 2000, 510]), Some(9000));
        assert_eq!(after(&[500, 700, 900, 1100, 1110]), None);
    }
}
