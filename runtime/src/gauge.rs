//! What one kind of job has cost on one device, and how much of it is waiting there.

use std::time::Instant;

/// Seconds that something takes: the least of its last three times, so that neither a cold start
/// nor a hiccup counts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost([Option<f64>; 3]);

impl Cost {
    /// Adds a measurement.
    pub fn record(&mut self, seconds: f64) {
        self.0.rotate_right(1);
        self.0[0] = Some(seconds);
    }

    /// `None` until it has been measured.
    pub fn seconds(&self) -> Option<f64> {
        self.0.iter().flatten().copied().reduce(f64::min)
    }

    /// Whether it has been measured often enough to have seen a warm run.
    pub fn is_settled(&self) -> bool {
        self.0.iter().all(Option::is_some)
    }
}

/// How much of the measured pace each new job leaves in place.
const MEMORY: f64 = 0.97;

pub(crate) struct Gauge {
    /// A job alone on the device, per unit of size, for each power of two of size.
    alone: [Cost; 64],
    /// Fading sums of the time between jobs' ends while several were running, and of their sizes.
    busy_seconds: f64,
    busy_size: f64,
    /// The last start on an idle device, or the last end.
    since: Instant,
    pub jobs: usize,
    pub backlog: f64,
}

impl Gauge {
    pub fn new() -> Self {
        let (alone, since) = ([Cost::default(); 64], Instant::now());
        Self { alone, busy_seconds: 0.0, busy_size: 0.0, since, jobs: 0, backlog: 0.0 }
    }

    pub fn alone(&self, size: u64) -> &Cost {
        &self.alone[size.ilog2() as usize]
    }

    /// In how many seconds a job would end if it started now.
    pub fn forecast(&self, size: u64) -> Option<f64> {
        let pace = (self.busy_size > 0.0).then(|| self.busy_seconds / self.busy_size);
        let alone = self.alone(size).seconds();
        // An idle device is judged only by jobs of this size, since small ones cost more for theirs.
        let own = alone.or(pace.filter(|_| self.jobs > 0))?;
        Some(own * size as f64 + pace.unwrap_or(own) * self.backlog)
    }

    /// Returns whether the job has the device to itself.
    pub fn start(&mut self, size: u64, now: Instant) -> bool {
        if self.jobs == 0 {
            (self.since, self.backlog) = (now, 0.0);
        }
        self.jobs += 1;
        self.backlog += size as f64;
        self.jobs == 1
    }

    /// Measures a job that succeeded, before it [leaves](Self::leave).
    pub fn measure(&mut self, size: u64, alone_since: Option<Instant>, now: Instant) {
        if let Some(start) = alone_since {
            self.alone[size.ilog2() as usize].record((now - start).as_secs_f64() / size as f64);
        }
        if alone_since.is_none() || self.jobs > 1 {
            self.busy_seconds = MEMORY * self.busy_seconds + (now - self.since).as_secs_f64();
            self.busy_size = MEMORY * self.busy_size + size as f64;
        }
        self.since = now;
    }

    pub fn leave(&mut self, size: u64) {
        self.jobs -= 1;
        self.backlog -= size as f64;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_cost_forgets_a_cold_start_and_follows_a_lasting_change() {
        let mut cost = Cost::default();
        let seen = [9.0, 1.0, 5.0, 5.0, 5.0].map(|seconds| {
            cost.record(seconds);
            cost.seconds().unwrap()
        });
        assert_eq!(seen, [9.0, 1.0, 1.0, 1.0, 5.0]);
    }

    #[test]
    fn a_forecast_is_the_time_alone_plus_the_backlog_at_the_measured_pace() {
        let (mut gauge, zero) = (Gauge::new(), Instant::now());
        let at = |seconds| zero + Duration::from_secs(seconds);
        assert_eq!(gauge.forecast(4), None);
        assert!(gauge.start(4, at(0)));
        gauge.measure(4, Some(at(0)), at(8));
        gauge.leave(4);
        assert_eq!((gauge.forecast(4), gauge.forecast(64)), (Some(8.0), None));

        let alone: Vec<_> = (0..4).map(|_| gauge.start(4, at(10))).collect();
        assert_eq!(alone, [true, false, false, false]);
        gauge.measure(4, None, at(12));
        gauge.leave(4);
        assert_eq!(gauge.forecast(4), Some(8.0 + 3.0 * 2.0));
    }
}
