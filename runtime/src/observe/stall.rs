//! Telling one kind of stall from another, and saying so.

use std::fmt::{self, Formatter};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::{DeviceState, HeldSpan, Kind, MemoryState, Operation, StreamState, Waiting};

/// The most runs of like operations that a message lists.
const LISTED: usize = 8;

/// Something that has outlived the [threshold](crate::Config::stall_threshold). It displays as
/// the warning that was logged for it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Stall {
    /// What kind of stall it is.
    pub cause: Cause,
    /// The device's [name](DeviceState::name).
    pub device: Arc<str>,
    /// `None` for a wait for memory.
    pub stream: Option<usize>,
    /// How long it has lasted.
    pub seconds: f64,
    /// The operations at the head of the stream. The device may be on any one of them.
    pub unfinished: Vec<Operation>,
    /// Those that are queued behind them.
    pub behind: Vec<Operation>,
    /// Who waits for the stream's slots, or for the memory.
    pub waiting: Option<Waiting>,
}

/// Why something has stalled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
#[non_exhaustive]
pub enum Cause {
    /// One operation is at the head of its stream, and nothing known holds it back.
    LongOperation,
    /// The event after several operations has not fired. Nothing tells which is running.
    LongChain,
    /// A graph has not finished. Nothing tells which of its [steps](super::Work::steps) is running.
    LongGraph,
    /// A [`Permit`](crate::Permit) is still open, so no event follows its operations, which may
    /// well have run.
    OpenChain,
    /// The operation at the head waits for a conflicting one on another stream.
    OtherStream {
        /// That stream.
        stream: usize,
        /// The name of what is at its head.
        head: Option<Arc<str>>,
    },
    /// The operation at the head has not started, because the CPU's threads are all busy.
    NoThread,
    /// The stream makes progress, but has more work than it does in that time.
    Backlog,
    /// A task waits for queue slots.
    FullQueue {
        /// The stream's slots.
        slots: usize,
        /// Those that are taken, but hold no operation.
        reserved: usize,
    },
    /// A task waits for staging.
    Staging {
        /// What others hold.
        bytes_in_use: u64,
        /// [`Config::staging_bytes`](crate::Config::staging_bytes).
        budget: Option<u64>,
    },
    /// A task waits for device memory.
    Memory {
        /// What others hold.
        bytes_in_use: u64,
        /// [`Config::device_bytes`](crate::Config::device_bytes).
        budget: Option<u64>,
    },
    /// A task has been woken from a wait for slots or memory, and its executor has not polled it.
    Unpolled,
    /// A thread is stuck in a call to the driver. Only warnings have this cause: a snapshot cannot
    /// tell for how long, and sets [`StreamState::is_in_driver`].
    Driver,
}

impl Cause {
    /// As it is serialised, and as the warning's `cause` field has it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::LongOperation => "long_operation",
            Self::LongChain => "long_chain",
            Self::LongGraph => "long_graph",
            Self::OpenChain => "open_chain",
            Self::OtherStream { .. } => "other_stream",
            Self::NoThread => "no_thread",
            Self::Backlog => "backlog",
            Self::FullQueue { .. } => "full_queue",
            Self::Staging { .. } => "staging",
            Self::Memory { .. } => "memory",
            Self::Unpolled => "unpolled",
            Self::Driver => "driver",
        }
    }

    /// Whether it is tasks that are stalled, and not operations.
    pub(super) fn is_admission(&self) -> bool {
        matches!(
            self,
            Self::FullQueue { .. } | Self::Staging { .. } | Self::Memory { .. } | Self::Unpolled
        )
    }
}

impl StreamState {
    /// The operations that the device may be on.
    pub(super) fn at_head(&self) -> &[Operation] {
        &self.queue[..self.before_event.unwrap_or(self.queue.len())]
    }
}

impl DeviceState {
    pub(super) fn stalls(&self, threshold: Duration) -> Vec<Stall> {
        let threshold = threshold.as_secs_f64();
        let mut stalls = Vec::new();
        let mut waited = |stream, cause, waiting: &Option<Waiting>| {
            if let Some(first) = waiting.as_ref().filter(|first| first.seconds >= threshold) {
                stalls.push(Stall {
                    waiting: waiting.clone(),
                    ..self.stall(stream, cause, first.seconds)
                });
            }
        };
        let readable = self.streams.iter().enumerate().filter(|(_, stream)| !stream.is_in_driver);
        for (index, stream) in readable.clone() {
            let reserved = stream.slots_taken.saturating_sub(stream.queue.len());
            waited(
                Some(index),
                Cause::FullQueue { slots: stream.slots, reserved },
                &stream.waiting,
            );
            waited(Some(index), Cause::Unpolled, &stream.unpolled);
        }
        let MemoryState { bytes_in_use, budget, ref waiting, .. } = self.staging;
        waited(None, Cause::Staging { bytes_in_use, budget }, waiting);
        let MemoryState { bytes_in_use, budget, ref waiting, .. } = self.memory;
        waited(None, Cause::Memory { bytes_in_use, budget }, waiting);
        waited(None, Cause::Unpolled, &self.staging.unpolled);
        waited(None, Cause::Unpolled, &self.memory.unpolled);

        let stalled_head = |(index, stream): (usize, &StreamState)| {
            let (cause, seconds) = match stream.head_seconds >= threshold {
                true => (self.diagnose(stream)?, stream.head_seconds),
                false => (Cause::Backlog, stream.head_queued_seconds),
            };
            (seconds >= threshold).then(|| self.stall(Some(index), cause, seconds))
        };
        readable.filter_map(stalled_head).chain(stalls).collect()
    }

    /// What keeps the head of a stream, if it has one.
    pub(super) fn diagnose(&self, stream: &StreamState) -> Option<Cause> {
        let may_wait = stream.at_head().iter().any(|operation| !operation.waits_for.is_empty());
        Some(match (stream.queue.first()?.waits_for.first(), stream.before_event) {
            (Some(&stream), _) => {
                let head = self.streams[stream].queue.first().map(|head| head.work.name.clone());
                Cause::OtherStream { stream, head }
            }
            _ if stream.is_head_unstarted && !may_wait => Cause::NoThread,
            (None, None) => Cause::OpenChain,
            (None, Some(1)) if stream.queue[0].work.kind == Kind::Graph => Cause::LongGraph,
            (None, Some(1)) => Cause::LongOperation,
            (None, Some(_)) => Cause::LongChain,
        })
    }

    pub(super) fn stall(&self, stream: Option<usize>, cause: Cause, seconds: f64) -> Stall {
        let none = StreamState::default();
        let state = stream.map_or(&none, |index| &self.streams[index]);
        let at_head = match cause {
            Cause::OtherStream { .. } | Cause::NoThread => 1,
            _ => state.at_head().len(),
        };
        let (unfinished, behind) = state.queue.split_at(at_head);
        let (device, waiting) = (self.name.clone(), state.waiting.clone());
        Stall {
            cause,
            device,
            stream,
            seconds,
            unfinished: unfinished.into(),
            behind: behind.into(),
            waiting,
        }
    }
}

impl Stall {
    /// The span of the caller that is held up.
    pub fn span(&self) -> Option<&HeldSpan> {
        match self.cause.is_admission() {
            true => self.waiting.as_ref().map(|waiting| &waiting.span),
            false => self.unfinished.first().map(|operation| &operation.span),
        }
    }

    fn explain(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (head, time) = (List(&self.unfinished), Seconds(self.seconds));
        let numbers = self.unfinished.first().zip(self.unfinished.last());
        let (first, last) = numbers.map_or((0, 0), |(first, last)| (first.number, last.number));
        match &self.cause {
            Cause::LongOperation => write!(f, "{head} has been at its head for {time}"),
            Cause::LongChain => write!(
                f,
                "a chain has not finished in {time}, and may be at any of operations {first} to \
                 {last}: {head}"
            ),
            Cause::LongGraph => {
                let steps = self.unfinished.first().map_or(&[][..], |graph| &graph.work.steps);
                write!(
                    f,
                    "{head} has not finished in {time}, and may be at any of its {} steps",
                    steps.len()
                )?;
                let ends = steps.first().zip(steps.last());
                ends.map_or(Ok(()), |(first, last)| {
                    write!(f, ", starting with {first} and ending with {last}")
                })
            }
            Cause::OpenChain => write!(
                f,
                "a permit has been left open for {time}, so nothing tells whether these have run: {head}"
            ),
            Cause::OtherStream { head: theirs, .. } => {
                write!(f, "{head} has been held for {time}")?;
                theirs
                    .as_ref()
                    .map_or(Ok(()), |name| write!(f, ", behind `{}`", name.escape_debug()))
            }
            Cause::Backlog => write!(f, "its queue is long: {head} took {time} to reach the head"),
            Cause::NoThread => write!(f, "{head} has waited {time} for one of the pool's threads"),
            Cause::FullQueue { slots, reserved } => {
                self.first_in_line(f, "of its slots")?;
                write!(
                    f,
                    ". Of {slots}, {reserved} are reserved by permits or by tasks yet to be polled"
                )?;
                if head.0.is_empty() { Ok(()) } else { write!(f, ". At the head: {head}") }
            }
            Cause::Staging { bytes_in_use, budget } | Cause::Memory { bytes_in_use, budget } => {
                let is_staging = matches!(self.cause, Cause::Staging { .. });
                self.first_in_line(
                    f,
                    if is_staging { "bytes of staging" } else { "bytes of memory" },
                )?;
                write!(f, ". {bytes_in_use} are in use")?;
                budget.map_or(Ok(()), |budget| write!(f, ", of a budget of {budget}"))
            }
            Cause::Unpolled => write!(
                f,
                "{} was woken {time} ago, and has not been polled: the workers are blocked or busy, or its future was forgotten",
                self.who()
            ),
            Cause::Driver => write!(f, "a call to the driver has blocked its thread for {time}"),
        }
    }

    fn who(&self) -> String {
        let task = self.waiting.as_ref().and_then(|waiting| waiting.task.as_ref());
        task.map_or("a task".into(), |id| format!("task {id}"))
    }

    fn first_in_line(&self, f: &mut Formatter<'_>, unit: &str) -> fmt::Result {
        let Some(Waiting { amount, work, .. }) = &self.waiting else { return Ok(()) };
        let who = self.who();
        write!(f, "{who} has waited {} for {amount} {unit}", Seconds(self.seconds))?;
        work.as_ref().map_or(Ok(()), |work| write!(f, ", to submit {work}"))
    }
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.stream {
            Some(stream) => write!(f, "{}, stream {stream}: ", self.device)?,
            None => write!(f, "{}: ", self.device)?,
        }
        self.explain(f)?;
        if !self.behind.is_empty() {
            write!(f, ". Queued behind: {}", List(&self.behind))?;
        }
        self.waiting
            .as_ref()
            .map_or(Ok(()), |waiting| write!(f, ". Tasks in line: {}", waiting.tasks))
    }
}

/// A time, to three figures.
pub(super) struct Seconds(pub f64);

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let units = [(1.0, "s"), (1e-3, "ms")];
        let (scale, unit) =
            units.into_iter().find(|(scale, _)| self.0 >= *scale).unwrap_or((1e-6, "µs"));
        let value = self.0 / scale;
        let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
        f.pad(&format!("{value:.decimals$} {unit}"))
    }
}

struct List<'a>(&'a [Operation]);

impl fmt::Display for List<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut runs = self.0.chunk_by(|a, b| a.work == b.work && a.waits_for == b.waits_for);
        for (index, run) in runs.by_ref().take(LISTED).enumerate() {
            let Operation { work, task, waits_for, waited_for, .. } = &run[0];
            f.write_str(if index > 0 { ", " } else { "" })?;
            match (run.len(), task) {
                (1, Some(task)) => write!(f, "{work} in task {task}"),
                (1, None) => write!(f, "{work}"),
                (count, _) => write!(f, "{count} × {work}"),
            }?;
            waited_for
                .iter()
                .try_for_each(|stream| write!(f, " (after a wait for stream {stream})"))?;
            waits_for.iter().try_for_each(|stream| write!(f, " (waiting for stream {stream})"))?;
        }
        match runs.map(<[_]>::len).sum::<usize>() {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}
