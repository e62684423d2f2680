//! CUDA's stream and event semantics, as plain data.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::backend::{Point, Streams};
use crate::job::Job;
use crate::timeline::Timeline;

/// What a stream does next.
pub(super) enum Step {
    Run(Arc<Job>),
    /// An event has fired. Holding the timeline until now has kept alive all that the operations
    /// before it use.
    Reap(Arc<Timeline>),
}

enum Item {
    Run(Arc<Job>),
    Record(u64, Arc<Timeline>),
    Wait(Point),
}

struct Stream {
    items: VecDeque<Item>,
    /// Where each event was last recorded. As in CUDA, a wait or a query gets that, not the point
    /// that it meant, so reusing an event too early goes wrong here too.
    events: Box<[u64]>,
    /// The latest point whose event has fired.
    fired: u64,
}

pub(super) struct Queues(Box<[Stream]>);

impl Queues {
    pub fn new(streams: Streams) -> Self {
        let stream =
            |_| Stream { items: VecDeque::new(), events: vec![0; streams.depth].into(), fired: 0 };
        Self((0..streams.all()).map(stream).collect())
    }

    pub fn enqueue(&mut self, stream: usize, job: Arc<Job>) {
        self.0[stream].items.push_back(Item::Run(job));
    }

    pub fn record(&mut self, at: Point, timeline: Arc<Timeline>) {
        let stream = &mut self.0[at.stream];
        stream.events[at.event(stream.events.len())] = at.seq;
        stream.items.push_back(Item::Record(at.seq, timeline));
    }

    pub fn wait(&mut self, stream: usize, on: Point) {
        let on = self.as_recorded(on);
        self.0[stream].items.push_back(Item::Wait(on));
    }

    pub fn has_fired(&self, at: Point) -> bool {
        self.as_recorded(at).seq <= self.0[at.stream].fired
    }

    fn as_recorded(&self, at: Point) -> Point {
        let events = &self.0[at.stream].events;
        Point { seq: events[at.event(events.len())], ..at }
    }

    /// Whether the stream has a step to take, once it has shed the waits that are over.
    pub fn is_ready(&mut self, stream: usize) -> bool {
        while let Some(&Item::Wait(on)) = self.0[stream].items.front() {
            if self.0[on.stream].fired < on.seq {
                return false;
            }
            self.0[stream].items.pop_front();
        }
        !self.0[stream].items.is_empty()
    }

    pub fn runs_next(&self, stream: usize) -> bool {
        matches!(self.0[stream].items.front(), Some(Item::Run(_)))
    }

    /// Takes a stream's next step. The caller has finished its previous one.
    pub fn next(&mut self, stream: usize) -> Option<Step> {
        if !self.is_ready(stream) {
            return None;
        }
        match self.0[stream].items.pop_front()? {
            Item::Run(job) => Some(Step::Run(job)),
            Item::Record(seq, timeline) => {
                self.0[stream].fired = seq;
                Some(Step::Reap(timeline))
            }
            Item::Wait(_) => unreachable!("a ready stream does not start with a wait"),
        }
    }
}
