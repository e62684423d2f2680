//! A pool's thread that reports stalls and keeps the console up to date. It needs no executor, so
//! it goes on when every worker is blocked.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use tracing::dispatcher;

use super::resource::publish;
use super::{Batches, Cause, DeviceState, HeldSpan, Stall, Subject, current_subscriber};
use crate::timeline::Timeline;
use crate::track::Track;
use crate::{Device, Error, Result};

const LONGEST_TICK: Duration = Duration::from_millis(250);

pub(crate) struct Monitor {
    threshold: Duration,
    tick: Duration,
    devices: Vec<(Subject, Memory)>,
    batches: Arc<Batches>,
}

/// A stall's stream, its cause, and the number of the operation at the head if that is to blame.
type Key = (Option<usize>, &'static str, u64);

/// What the last look at a device found, so that each stall is reported once.
#[derive(Default)]
struct Memory {
    stalls: HashSet<Key>,
    /// The last operation of each stream that has sat in a stall. Its age is no news.
    delayed: HashMap<usize, u64>,
    /// Since when each stream has been locked, and its operations by then.
    in_driver: HashMap<usize, (Instant, u64)>,
}

impl Monitor {
    /// It ends once the devices have been dropped and their work has finished.
    pub fn start(devices: &[Device], batches: Arc<Batches>, threshold: Duration) -> Result<()> {
        let devices =
            devices.iter().map(|device| (Subject::new(device), Memory::default())).collect();
        let mut monitor =
            Self { threshold, tick: LONGEST_TICK.min(threshold / 4), devices, batches };
        let subscriber = current_subscriber();
        let run = move || {
            let _theirs = subscriber.as_ref().map(dispatcher::set_default);
            while monitor.look() {
                thread::sleep(monitor.tick);
            }
        };
        let spawned = thread::Builder::new().name("tigerlily-monitor".into()).spawn(run);
        spawned.map(drop).map_err(|error| Error::Thread(error.to_string()))
    }

    /// Returns whether any device is left.
    fn look(&mut self) -> bool {
        let is_wanted =
            |track: &Track| track.awaiting.resource.is_watched() || track.slots.load() > 0;
        self.devices.retain_mut(|(subject, memory)| {
            let Some((timeline, state)) = subject.timeline.upgrade().zip(subject.state(is_wanted))
            else {
                return false;
            };
            let mut stalls = state.stalls(self.threshold);
            stalls.extend(memory.stuck_in_driver(&timeline, &state, self.threshold));
            memory.news(stalls).iter().for_each(warn);
            show(subject, &timeline, &state, self.tick);
            true
        });
        for desk in self.batches.desks() {
            desk.waits.rouse(self.tick);
            publish!(
                desk.waits.resource,
                waiting = desk.waits.count(),
                under_way = desk.under_way.load(Relaxed),
                batches = desk.batches.load(Relaxed),
                items = desk.items.load(Relaxed),
            );
        }
        !self.devices.is_empty()
    }
}

impl Memory {
    fn stuck_in_driver(
        &mut self,
        timeline: &Timeline,
        state: &DeviceState,
        threshold: Duration,
    ) -> Vec<Stall> {
        let pushed = |stream: usize| timeline.tracks[stream].lane.pushed();
        let is_locked = |stream: usize| state.streams[stream].is_in_driver;
        self.in_driver.retain(|&stream, (_, then)| is_locked(stream) && *then == pushed(stream));
        let stall = |stream| {
            let (since, _) =
                self.in_driver.entry(stream).or_insert((Instant::now(), pushed(stream)));
            let stuck = Some(since.elapsed()).filter(|&stuck| stuck >= threshold)?;
            Some(state.stall(Some(stream), Cause::Driver, stuck.as_secs_f64()))
        };
        (0..state.streams.len()).filter(|&stream| is_locked(stream)).filter_map(stall).collect()
    }

    /// The stalls that the last look did not find.
    fn news(&mut self, mut stalls: Vec<Stall>) -> Vec<Stall> {
        let known = std::mem::take(&mut self.stalls);
        // What could not be read may still be there.
        let is_hidden =
            |key: &&Key| key.0.is_some_and(|stream| self.in_driver.contains_key(&stream));
        self.stalls.extend(known.iter().filter(is_hidden));
        stalls.retain(|stall| {
            let mut key = (stall.stream, stall.cause.name(), 0);
            if let (Some(stream), Some(head), false) =
                (stall.stream, stall.unfinished.first(), stall.cause.is_admission())
            {
                let last = head.number + (stall.unfinished.len() + stall.behind.len()) as u64 - 1;
                let delayed = self.delayed.insert(stream, last).unwrap_or(0);
                if stall.cause == Cause::Backlog {
                    return head.number > delayed;
                }
                key.2 = head.number;
            }
            self.stalls.insert(key) && !known.contains(&key)
        });
        stalls
    }
}

fn warn(stall: &Stall) {
    let warn = || tracing::warn!(target: "tigerlily::stall", cause = stall.cause.name(), "{stall}");
    stall.span().unwrap_or(&HeldSpan::none()).in_whole_scope(warn);
}

/// Updates the attributes that the console shows, and has long waits show themselves.
fn show(subject: &Subject, timeline: &Timeline, state: &DeviceState, tick: Duration) {
    let device = &*state.name;
    for (index, (track, stream)) in timeline.tracks.iter().zip(&state.streams).enumerate() {
        if !track.awaiting.resource.is_watched() || stream.is_in_driver {
            continue;
        }
        track.awaiting.rouse(tick);
        track.slots.waits.rouse(tick);
        let head = match stream.at_head() {
            [] => "-".into(),
            [only] => only.work.name.escape_debug().to_string(),
            [first, .., last] => {
                format!("{}..{}", first.work.name.escape_debug(), last.work.name.escape_debug())
            }
        };
        let doing = match state.diagnose(stream) {
            None => "idle",
            Some(Cause::LongOperation | Cause::LongChain | Cause::LongGraph) => "busy",
            Some(cause) => cause.name(),
        };
        publish!(
            track.awaiting.resource,
            state = doing,
            device = device,
            stream = index,
            depth = stream.queue.len(),
            head = head.as_str(),
            age in "ms" = (1e3 * stream.head_seconds) as u64,
            waiting = track.slots.waits.count(),
        );
    }
    for ((pool, _), state) in subject.pools.iter().zip([&state.staging, &state.memory]) {
        let Some(pool) = pool.upgrade().filter(|pool| pool.waits.resource.is_watched()) else {
            continue;
        };
        pool.waits.rouse(tick);
        let resource = &pool.waits.resource;
        publish!(resource, device = device, in_use in "B" = state.bytes_in_use, waiting = pool.waits.count());
        if let Some(budget) = state.budget {
            publish!(resource, budget in "B" = budget);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Backend, Pool};

    #[tokio::test]
    async fn a_thread_that_is_stuck_in_the_driver_is_reported_once() -> Result<()> {
        let pool = Pool::builder().backend(Backend::Cpu).open().await?;
        let (subject, timeline) = (Subject::new(pool.cpu()), &pool.cpu().inner.timeline);
        let (mut memory, _stuck) = (Memory::default(), timeline.tracks[2].lane.lock());
        let mut news = Vec::new();
        // Each look waits for the lane for longer than the threshold.
        for _ in 0..4 {
            let state = subject.state(|_| true).unwrap();
            let stalls = memory.stuck_in_driver(timeline, &state, Duration::from_millis(5));
            news.extend(memory.news(stalls).into_iter().map(|stall| (stall.stream, stall.cause)));
        }
        assert_eq!(news, [(Some(2), Cause::Driver)]);
        Ok(())
    }
}
