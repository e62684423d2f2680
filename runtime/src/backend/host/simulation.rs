//! A simulated device: one thread that steps random streams.
//!
//! One lock guards the queues and the controls, and no step runs under it. Every change to either
//! starts the thread unless it is `running`, and it clears that flag only under the lock, on finding
//! nothing to do. That thread also raises faults, so no operation is running when one frees memory.

use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use parking_lot::Mutex;
use rayon::ThreadPool;

use super::execute::execute;
use super::queues::{Queues, Step};
use crate::backend::{Point, Streams};
use crate::fault::{Fate, InFlight};
use crate::job::Job;
use crate::{Error, background};

/// How long it lets work pile up, so that there is something to shuffle.
const HOLD: Duration = Duration::from_micros(100);

/// What a [`Simulator`](crate::Simulator) sets.
#[derive(Default)]
pub(crate) struct Controls {
    /// How many gates hold each stream.
    pub gates: Vec<usize>,
    pub slowness: (u32, Duration),
    pub fault: Option<String>,
    pub traps: Vec<String>,
}

struct State {
    queues: Queues,
    controls: Controls,
    running: bool,
    shuffle: Rng,
}

pub(super) struct Simulation {
    workers: Arc<ThreadPool>,
    streams: Streams,
    fate: Arc<Fate>,
    state: Mutex<State>,
}

impl Simulation {
    pub fn new(
        workers: Arc<ThreadPool>,
        streams: Streams,
        seed: u64,
        fate: Arc<Fate>,
    ) -> Arc<Self> {
        let state = State {
            queues: Queues::new(streams),
            controls: Controls { gates: vec![0; streams.all()], ..Controls::default() },
            running: false,
            shuffle: Rng::with_seed(seed),
        };
        Arc::new(Self { workers, streams, fate, state: Mutex::new(state) })
    }

    pub fn has_fired(&self, at: Point) -> bool {
        self.state.lock().queues.has_fired(at)
    }

    pub fn change(self: &Arc<Self>, change: impl FnOnce(&mut Queues, &mut Controls)) {
        let state = &mut *self.state.lock();
        change(&mut state.queues, &mut state.controls);
        if !std::mem::replace(&mut state.running, true) {
            let (this, rng) = (self.clone(), state.shuffle.fork());
            if let Err(error) = background::detach(move || this.run(rng)) {
                tracing::error!(%error, "the simulated device waits for its next operation");
                state.running = false;
            }
        }
    }

    fn run(&self, mut rng: Rng) {
        sleep(HOLD);
        let mut current = None;
        loop {
            let mut state = self.state.lock();
            if let Some(cause) = state.controls.fault.clone() {
                let abandoned = std::mem::replace(&mut state.queues, Queues::new(self.streams));
                state.running = false;
                drop(state);
                self.fate.seal(&Error::fault(cause));
                return drop(abandoned);
            }
            let State { queues, controls, .. } = &mut *state;
            let is_ready = |&stream: &usize| controls.gates[stream] == 0 && queues.is_ready(stream);
            let mut ready: Vec<_> = (0..self.streams.all()).filter(is_ready).collect();
            // As on a GPU, priority makes an order likely, but promises nothing.
            if ready.last().is_some_and(|&last| self.streams.is_urgent(last)) && rng.u8(..4) > 0 {
                ready.retain(|&stream| self.streams.is_urgent(stream));
            }
            // Staying with a stream for a while lets one get far ahead of another.
            let stays = |stream: &usize| ready.contains(stream) && rng.u8(..4) > 0;
            current = current.filter(stays).or_else(|| rng.choice(ready));
            match current.and_then(|stream| Some((stream, queues.next(stream)?))) {
                None => return state.running = false,
                Some((stream, Step::Reap(timeline))) => {
                    drop(state);
                    timeline.reap(stream);
                }
                Some((_, Step::Run(job))) => {
                    let traps = |launch: &InFlight| {
                        controls.traps.iter().any(|trap| **trap == *launch.kernel)
                    };
                    if job.launches().iter().any(traps) {
                        controls.fault = Some("a simulated trap".into());
                        continue;
                    }
                    let slowness = controls.slowness;
                    drop(state);
                    self.run_job(&job, slowness);
                }
            }
            if rng.u8(..16) == 0 {
                sleep(HOLD);
            }
        }
    }

    fn run_job(&self, job: &Job, (factor, latency): (u32, Duration)) {
        // SAFETY: the job came through `Driver::enqueue`, and its stream has finished every
        // earlier step and wait.
        let mut outcome = self.workers.install(|| unsafe { execute(job) });
        if job.location().is_some() {
            let took = outcome.ran.end - outcome.ran.start;
            sleep(took.saturating_mul(factor.saturating_sub(1)).saturating_add(latency));
            outcome.ran.end = Instant::now();
        }
        job.end(outcome);
    }
}
