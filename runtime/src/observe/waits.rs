//! The tasks that wait for one thing.
//!
//! A wait is listed only once it has really begun, so work that never waits pays nothing.
//! tokio-console keeps every async op that it is told about, and refreshes once a second. So it is
//! told only of waits that last: the monitor wakes their tasks once, and they show themselves.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::task;
use tracing::Span;

use super::{Resource, Waiting, Work};

/// The console sees the oldest so many.
const MOST_SHOWN: usize = 256;

/// What a task waits for.
#[derive(Clone, Default)]
pub(crate) struct Want {
    /// Slots or bytes.
    pub amount: usize,
    pub work: Option<Work>,
}

impl Want {
    pub fn amount(amount: usize) -> Self {
        Self { amount, work: None }
    }
}

struct Record {
    since: Instant,
    task: Option<task::Id>,
    span: Span,
    want: Want,
    /// Kept until it is time for the console to see this wait.
    waker: Option<Waker>,
}

#[derive(Default)]
struct List {
    arrivals: u64,
    records: BTreeMap<u64, Record>,
}

pub(crate) struct Waits {
    pub resource: Resource,
    source: &'static str,
    is_reported: bool,
    list: Mutex<List>,
}

/// A place in the list, given up on drop.
pub(crate) struct Wait {
    waits: Arc<Waits>,
    arrival: u64,
    async_op: Option<Span>,
}

impl Waits {
    /// For the stall report and the console.
    pub fn reported(resource: Resource, source: &'static str) -> Arc<Self> {
        Arc::new(Self { resource, source, is_reported: true, list: Mutex::default() })
    }

    /// For the console alone.
    pub fn shown(resource: Resource, source: &'static str) -> Arc<Self> {
        Arc::new(Self { resource, source, is_reported: false, list: Mutex::default() })
    }

    /// Lists the current task for as long as `future` keeps it waiting.
    pub async fn during<F: Future>(
        self: &Arc<Self>,
        want: impl Fn() -> Want,
        future: F,
    ) -> F::Output {
        let (mut future, mut wait) = (pin!(future), None);
        poll_fn(|cx| {
            let poll = future.as_mut().poll(cx);
            if poll.is_pending() {
                self.note(&mut wait, &want, cx);
            }
            poll
        })
        .await
    }

    /// Call on each poll that leaves a task waiting.
    #[inline]
    pub fn note(
        self: &Arc<Self>,
        wait: &mut Option<Box<Wait>>,
        want: impl Fn() -> Want,
        cx: &Context<'_>,
    ) {
        if self.is_reported || self.resource.is_watched() {
            match wait {
                None => *wait = Some(self.join(&want, cx)),
                Some(wait) => wait.renew(&want, cx),
            }
        }
    }

    fn join(self: &Arc<Self>, want: &dyn Fn() -> Want, cx: &Context<'_>) -> Box<Wait> {
        let (span, want) = match self.is_reported {
            true => (Span::current(), want()),
            false => (Span::none(), Want::default()),
        };
        let waker = self.resource.is_watched().then(|| cx.waker().clone());
        let record = Record { since: Instant::now(), task: task::try_id(), span, want, waker };
        let List { arrivals, records } = &mut *self.list.lock();
        *arrivals += 1;
        records.insert(*arrivals, record);
        Box::new(Wait { waits: self.clone(), arrival: *arrivals, async_op: None })
    }

    pub(super) fn count(&self) -> usize {
        self.list.lock().records.len()
    }

    pub(super) fn oldest(&self, now: Instant) -> Option<Waiting> {
        let records = &self.list.lock().records;
        let Record { since, task, span, want, .. } = records.values().next()?;
        Some(Waiting {
            tasks: records.len(),
            seconds: (now - *since).as_secs_f64(),
            task: task.map(|task| task.to_string()),
            amount: want.amount,
            work: want.work.clone(),
            span: span.clone(),
        })
    }

    /// Has the tasks that have waited this long show themselves to the console.
    pub(super) fn rouse(&self, after: Duration) {
        let mut list = self.list.lock();
        let oldest = list.records.values_mut().take(MOST_SHOWN);
        let due = oldest.take_while(|record| record.since.elapsed() >= after);
        let wakers: Vec<_> = due.filter_map(|record| record.waker.take()).collect();
        drop(list);
        wakers.into_iter().for_each(Waker::wake);
    }
}

impl Wait {
    fn renew(&mut self, want: &dyn Fn() -> Want, cx: &Context<'_>) {
        let Waits { resource, source, list, .. } = &*self.waits;
        if !resource.is_watched() || self.async_op.is_some() {
            return;
        }
        // Wakers are cloned and dropped outside the lock, since that runs the executor's code.
        let mut waker = cx.waker().clone();
        let is_early = (list.lock().records.get_mut(&self.arrival))
            .and_then(|record| record.waker.as_mut())
            .map(|old| std::mem::swap(old, &mut waker))
            .is_some();
        if !is_early {
            self.async_op = Some(resource.async_op(source, &want()));
        }
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        let record = self.waits.list.lock().records.remove(&self.arrival);
        drop(record);
    }
}
