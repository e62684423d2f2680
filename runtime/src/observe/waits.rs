//! The tasks that wait for one thing.
//!
//! A wait is listed only once it has really begun, so work that never waits pays nothing.
//! tokio-console keeps every async op that it is told about, and refreshes once a second. So it is
//! told only of waits that last: the monitor wakes their tasks once, and they show themselves.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::task;
use tracing::Span;

use super::{HeldSpan, Resource, Waiting, Work};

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

/// As a waker, it notes when the task was woken, and passes that on.
struct Record {
    since: Instant,
    task: Option<task::Id>,
    span: HeldSpan,
    want: Want,
    /// The task's waker, and when it was first woken after its last poll.
    relay: Mutex<(Waker, Option<Instant>)>,
    /// It is time for the console to see this wait.
    is_due: AtomicBool,
}

impl Record {
    fn waker(&self) -> Waker {
        self.relay.lock().0.clone()
    }

    fn woken(&self) -> Option<Instant> {
        self.relay.lock().1
    }
}

impl Wake for Record {
    fn wake(self: Arc<Self>) {
        self.relay.lock().1.get_or_insert_with(Instant::now);
        self.waker().wake();
    }
}

#[derive(Default)]
struct List {
    arrivals: u64,
    records: BTreeMap<u64, Arc<Record>>,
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
    record: Arc<Record>,
    async_op: Option<HeldSpan>,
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
            if wait.is_none() || !self.is_reported {
                let poll = future.as_mut().poll(cx);
                if poll.is_ready() {
                    return poll;
                }
            }
            self.note(&mut wait, &want, cx);
            match wait.as_ref().filter(|_| self.is_reported) {
                Some(wait) => {
                    future.as_mut().poll(&mut Context::from_waker(&wait.record.clone().into()))
                }
                None => std::task::Poll::Pending,
            }
        })
        .await
    }

    /// Call on each poll that may leave a task waiting.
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
            true => (HeldSpan::new(Span::current()), want()),
            false => (HeldSpan::none(), Want::default()),
        };
        let (since, task, relay) =
            (Instant::now(), task::try_id(), Mutex::new((cx.waker().clone(), None)));
        let record = Arc::new(Record { since, task, span, want, relay, is_due: false.into() });
        let List { arrivals, records } = &mut *self.list.lock();
        *arrivals += 1;
        records.insert(*arrivals, record.clone());
        Box::new(Wait { waits: self.clone(), arrival: *arrivals, record, async_op: None })
    }

    pub(super) fn count(&self) -> usize {
        self.list.lock().records.len()
    }

    /// The first task that still waits, and the first that has been woken but not polled since.
    pub(super) fn first(&self, now: Instant) -> (Option<Waiting>, Option<Waiting>) {
        let records = &self.list.lock().records;
        let describe = |record: &Record, since: Instant| Waiting {
            tasks: records.len(),
            seconds: (now - since).as_secs_f64(),
            task: record.task.map(|task| task.to_string()),
            amount: record.want.amount,
            work: record.want.work.clone(),
            span: record.span.clone(),
        };
        let waiting = records.values().find(|record| record.woken().is_none());
        let unpolled =
            records.values().next().and_then(|record| Some(describe(record, record.woken()?)));
        (waiting.map(|record| describe(record, record.since)), unpolled)
    }

    /// Has the tasks that have waited this long show themselves to the console.
    pub(super) fn rouse(&self, after: Duration) {
        let list = self.list.lock();
        let oldest = list.records.values().take(MOST_SHOWN);
        let due = oldest.take_while(|record| record.since.elapsed() >= after);
        let new: Vec<_> =
            due.filter(|record| !record.is_due.swap(true, Relaxed)).cloned().collect();
        drop(list);
        new.into_iter().for_each(|record| record.waker().wake());
    }
}

impl Wait {
    fn renew(&mut self, want: &dyn Fn() -> Want, cx: &Context<'_>) {
        let old = std::mem::replace(&mut *self.record.relay.lock(), (cx.waker().clone(), None));
        drop(old);
        if self.async_op.is_none() && self.record.is_due.load(Relaxed) {
            self.async_op = Some(self.waits.resource.async_op(self.waits.source, &want()));
        }
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        // Our own handle keeps the record from being dropped under the lock.
        self.waits.list.lock().records.remove(&self.arrival);
    }
}
