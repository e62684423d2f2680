//! [`Counters`] as a short table.

use std::fmt::{self, Formatter};

use super::stall::Seconds;
use super::{BatchCounters, Counters, DeviceCounters, PoolCounters};

/// For each device. The rest are summed up in one more.
const ROWS: usize = 12;

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let kernels = self.devices.iter().map(DeviceCounters::kernels);
        let all = kernels.fold((0, 0.0), |sum, each| (sum.0 + each.0, sum.1 + each.1));
        write!(f, "{} launches in {}", all.0, Seconds(self.seconds))?;
        for device in self.devices.iter().filter(|device| !device.work.is_empty()) {
            let (launches, seconds) = device.kernels();
            let shares = (percent(launches as f64, all.0 as f64), percent(seconds, all.1));
            write!(
                f,
                "\n{}: {}% of the launches, {}% of their time",
                device.name, shares.0, shares.1
            )?;
            work(f, device)?;
            let used = device.streams.iter().filter(|stream| stream.operations > 0);
            let busiest = used.clone().map(|stream| stream.seconds).fold(0.0, f64::max);
            write!(
                f,
                "\n  streams  {} of {} used, the busiest for {}% of the time; deepest queue {}",
                used.clone().count(),
                device.streams.len(),
                percent(busiest, self.seconds),
                used.map(|stream| stream.peak_depth).max().unwrap_or(0),
            )?;
            pool(f, "memory ", &device.memory)?;
            pool(f, "staging", &device.staging)?;
        }
        if self.closures > 0 {
            write!(
                f,
                "\n{} closures on the CPU, for {} in all",
                self.closures,
                Seconds(self.closure_seconds)
            )?;
        }
        let BatchCounters { items, largest, by_size } = &self.batches;
        match by_size.iter().sum::<u64>() {
            0 => Ok(()),
            count => {
                let mean = *items as f64 / count as f64;
                write!(f, "\n{count} batches, of {mean:.1} items on average and {largest} at most")
            }
        }
    }
}

fn work(f: &mut Formatter<'_>, device: &DeviceCounters) -> fmt::Result {
    let (named, rest) = device.work.split_at(ROWS.min(device.work.len()));
    let mut rows: Vec<_> =
        named.chunks(1).map(|one| (one[0].name.escape_debug().to_string(), one)).collect();
    rows.extend((!rest.is_empty()).then(|| (format!("{} others", rest.len()), rest)));
    let width = rows.iter().map(|(name, _)| name.chars().count()).max().unwrap_or(0).min(48);
    write!(f, "\n  {:width$} {:>9} {:>10} {:>9}", "", "count", "time", "each")?;
    for (name, work) in rows {
        let count: u64 = work.iter().map(|work| work.count).sum();
        let finished: u64 = work.iter().map(|work| work.finished).sum();
        let seconds: f64 = work.iter().map(|work| work.seconds).sum();
        let about = if work.iter().all(|work| work.timed == work.finished) { "" } else { "~" };
        let (time, each) =
            (format!("{about}{}", Seconds(seconds)), Seconds(seconds / finished.max(1) as f64));
        write!(f, "\n  {name:width$} {count:9} {time:>10} {each:>9}")?;
    }
    Ok(())
}

fn pool(f: &mut Formatter<'_>, name: &str, pool: &PoolCounters) -> fmt::Result {
    let PoolCounters { hits, misses, peak_bytes } = *pool;
    let (requests, peak) = (hits + misses, peak_bytes as f64 / f64::from(1 << 20));
    write!(f, "\n  {name}  {hits} of {requests} blocks came from the pool; peak {peak:.1} MiB")
}

fn percent(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (100.0 * part / whole).round() } else { 0.0 }
}
