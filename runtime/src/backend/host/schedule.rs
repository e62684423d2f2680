//! Deciding when the CPU's streams take their steps.
//!
//! # Who may touch what, and when
//!
//! One lock guards all the queues, and no step runs under it. A `busy` stream is either in line, with
//! one rayon job on its way for each that is, or being stepped by the one job that took it. No
//! thread ever blocks on a wait, so one worker is enough for any program.
//!
//! The flag is cleared only under the lock. A stream becomes ready only by a push or by another
//! stream's event, and both then start it, under the lock, unless it is busy. So no ready stream is
//! left idle.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use rayon::ThreadPool;

use super::execute::execute;
use super::queues::{Queues, Step};
use crate::backend::{Point, Streams};

struct State {
    queues: Queues,
    busy: Box<[bool]>,
    line: VecDeque<usize>,
}

pub(super) struct Scheduler {
    workers: Arc<ThreadPool>,
    streams: Streams,
    state: Mutex<State>,
}

impl Scheduler {
    pub fn new(workers: Arc<ThreadPool>, streams: Streams) -> Arc<Self> {
        let busy = vec![false; streams.all()].into();
        let state = State { queues: Queues::new(streams), busy, line: VecDeque::new() };
        Arc::new(Self { workers, streams, state: Mutex::new(state) })
    }

    pub fn has_fired(&self, at: Point) -> bool {
        self.state.lock().queues.has_fired(at)
    }

    /// Lets `push` add to a stream, and sees that it is worked on.
    pub fn push(self: &Arc<Self>, stream: usize, push: impl FnOnce(&mut Queues)) {
        let state = &mut *self.state.lock();
        push(&mut state.queues);
        self.start(state, stream);
    }

    fn start(self: &Arc<Self>, state: &mut State, stream: usize) {
        if !state.busy[stream] && state.queues.is_ready(stream) {
            state.busy[stream] = true;
            match self.streams.is_urgent(stream) {
                true => state.line.push_front(stream),
                false => state.line.push_back(stream),
            }
            let this = self.clone();
            self.workers.spawn_fifo(move || this.advance());
        }
    }

    /// Runs one operation and the events around it. Running no more lets streams take turns, and
    /// soon frees a worker that stole this job while it waited inside another kernel.
    fn advance(self: Arc<Self>) {
        let Some(stream) = self.state.lock().line.pop_front() else { return };
        let mut ran = false;
        loop {
            let mut state = self.state.lock();
            if !state.queues.is_ready(stream) || (ran && state.queues.runs_next(stream)) {
                state.busy[stream] = false;
                return self.start(&mut state, stream);
            }
            match state.queues.next(stream) {
                Some(Step::Run(job)) => {
                    drop(state);
                    ran = true;
                    job.started.get_or_init(|| Box::new(Instant::now()));
                    // SAFETY: the job came through `Driver::enqueue`, and its stream has finished
                    // every earlier step and wait.
                    job.end(unsafe { execute(&job) });
                }
                Some(Step::Reap(timeline)) => {
                    (0..state.busy.len()).for_each(|other| self.start(&mut state, other));
                    drop(state);
                    timeline.reap(stream);
                }
                None => {}
            }
        }
    }
}
