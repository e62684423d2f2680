//! Deciding when the host's streams take their steps.
//!
//! # Who may touch what, and when
//!
//! One lock guards all the queues, and no step runs under it. At most one thread steps a stream at
//! a time: on the CPU the rayon job that set its `busy` flag, and in the simulation the one thread
//! that set `busy[0]`. No thread ever blocks on a wait, so one worker is enough for any program.
//!
//! A flag is cleared only under the lock, on finding no step to take. A stream becomes ready only
//! by a push or by another stream's event, and both then start it, under the lock, unless it is
//! busy. So no ready stream is left idle.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use rayon::ThreadPool;

use super::execute::execute;
use super::queues::{Queues, Step};
use crate::backend::Point;

/// How long the simulation lets work pile up, so that there is something to shuffle.
const HOLD: Duration = Duration::from_micros(100);

struct State {
    queues: Queues,
    busy: Box<[bool]>,
    /// Present in the simulation.
    shuffle: Option<Rng>,
}

pub(super) struct Scheduler {
    pub workers: Arc<ThreadPool>,
    state: Mutex<State>,
}

impl Scheduler {
    pub fn new(
        workers: Arc<ThreadPool>,
        streams: usize,
        depth: usize,
        seed: Option<u64>,
    ) -> Arc<Self> {
        let state = State {
            queues: Queues::new(streams, depth),
            busy: vec![false; streams].into(),
            shuffle: seed.map(Rng::with_seed),
        };
        Arc::new(Self { workers, state: Mutex::new(state) })
    }

    pub fn has_fired(&self, at: Point) -> bool {
        self.state.lock().queues.has_fired(at)
    }

    /// Lets `push` add to a stream, and sees that it is worked on.
    pub fn push(self: &Arc<Self>, stream: usize, push: impl FnOnce(&mut Queues)) {
        let state = &mut *self.state.lock();
        push(&mut state.queues);
        match &mut state.shuffle {
            None => self.start(state, stream),
            Some(_) if state.busy[0] => {}
            Some(shuffle) => {
                state.busy[0] = true;
                let (this, rng) = (self.clone(), shuffle.fork());
                blocking::unblock(move || this.simulate(rng)).detach();
            }
        }
    }

    fn start(self: &Arc<Self>, state: &mut State, stream: usize) {
        if !state.busy[stream] && state.queues.is_ready(stream) {
            state.busy[stream] = true;
            let this = self.clone();
            self.workers.spawn_fifo(move || this.advance(stream));
        }
    }

    /// Runs one operation and the events around it. Running no more lets streams take turns, and
    /// soon frees a worker that stole this job while it waited inside another kernel.
    fn advance(self: Arc<Self>, stream: usize) {
        let mut ran = false;
        loop {
            let mut state = self.state.lock();
            if !state.queues.is_ready(stream) || (ran && state.queues.runs_next(stream)) {
                state.busy[stream] = false;
                return self.start(&mut state, stream);
            }
            let Some(step) = state.queues.next(stream) else { continue };
            match step {
                Step::Run(_) => ran = true,
                Step::Reap(_) => {
                    (0..state.busy.len()).for_each(|other| self.start(&mut state, other))
                }
            }
            drop(state);
            self.take(stream, step);
        }
    }

    /// Steps random streams until none is ready. It stays with a stream for a while, so that one
    /// can get far ahead of another.
    fn simulate(&self, mut rng: Rng) {
        std::thread::sleep(HOLD);
        let mut current = None;
        loop {
            let mut state = self.state.lock();
            let ready: Vec<_> =
                (0..state.busy.len()).filter(|&s| state.queues.is_ready(s)).collect();
            current = current
                .filter(|s| ready.contains(s) && rng.u8(..4) > 0)
                .or_else(|| rng.choice(ready));
            let Some((stream, step)) = current.and_then(|s| Some((s, state.queues.next(s)?)))
            else {
                state.busy[0] = false;
                return;
            };
            drop(state);
            self.take(stream, step);
            if rng.u8(..16) == 0 {
                std::thread::sleep(HOLD);
            }
        }
    }

    fn take(&self, stream: usize, step: Step) {
        match step {
            // SAFETY: the job came through `Driver::enqueue`, and its stream has finished every
            // earlier step and wait.
            Step::Run(job) => self.workers.install(|| unsafe { execute(&job) }),
            Step::Reap(timeline) => timeline.reap(stream),
        }
    }
}
