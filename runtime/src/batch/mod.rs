//! Fusing many tasks' small items into few launches.
//!
//! Items wait in a bounded queue. One *courier* for each stream takes all that are there, up to a
//! full batch, and comes back when it has delivered their results. Couriers run on the pool's own
//! threads, so no member depends on another being polled. An item that finds nothing under way
//! skips the queue, and its own task carries it.

mod porter;
mod trip;

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use asyncband::mutex::Mutex;
use asyncband::oneshot;
use asyncband::semaphore::Semaphore;
use bytemuck::Pod;
use tokio::sync::mpsc;

use self::porter::{Porter, Reply};
use self::trip::Route;
use crate::buffer::element_size;
use crate::observe::{Desk, OwnTask, Want};
use crate::{Buffer, Error, Permit, Pool, Result, Scheduler};

/// Beyond this many bytes, a larger batch only adds latency.
const BATCH_BYTES: usize = 4 << 20;
const MOST_COURIERS: usize = 32;

/// The items of one launch, on the device of its permit.
#[derive(Debug)]
#[non_exhaustive]
pub struct Batch<I, O> {
    /// How many there are: at least one.
    pub len: usize,
    /// The items, end to end.
    pub items: Buffer<I>,
    /// Room for their outputs, end to end and zeroed.
    pub outputs: Buffer<O>,
}

/// Runs items in batches, each one copy in, one launch and one copy out. It comes from
/// [`Pool::batcher`]. Clones feed the same batches.
///
/// A batch leaves as soon as a stream is free for it, so batches grow only under load. The pool's
/// [`Spill`](crate::Spill) policy may send one to the CPU.
pub struct Batcher<I, O> {
    queue: mpsc::UnboundedSender<Member<I, O>>,
    shared: Arc<Shared<I, O>>,
}

struct Member<I, O> {
    item: Vec<I>,
    reply: Reply<Result<Vec<O>>>,
}

struct Shared<I, O> {
    route: Arc<Route<I, O>>,
    scheduler: Scheduler,
    porter: Porter,
    /// The places in the queue that are free, and all that it has.
    room: Semaphore,
    places: usize,
    desk: Arc<Desk>,
}

struct UnderWay<'a>(&'a AtomicUsize);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Pool {
    /// A batcher whose items have `item_len` elements, and whose outputs have `output_len`.
    ///
    /// `launch` enqueues one kernel for a batch. It must treat each item alike and by itself, and
    /// have no other effects: if it or a host form fails, the items run again one by one, so that
    /// only the culprit fails.
    ///
    /// ```
    /// # use tigerlily_runtime::*;
    /// # #[tokio::main] async fn main() -> Result<()> {
    /// # let pool = Pool::builder().open().await?;
    /// # let code = Source::cuda("__global__ void sum(const float* x, float* y) { int i = blockIdx.x; y[i] = x[2*i] + x[2*i+1]; }");
    /// # let sum = KernelDef::<(In<f32>, Out<f32>)>::new("sum").host(|(x, y)| (0..y.len()).for_each(|i| y[i] = x[2*i] + x[2*i+1]));
    /// # let sum = pool.load(unsafe { sum.cuda(code, |(x, y)| Shape::linear(y.len().min(x.len() / 2), 1)) }).await?;
    /// let sums = pool.batcher(2, 1, move |permit, mut batch| {
    ///     permit.launch(&sum, (&batch.items, &mut batch.outputs))
    /// })?;
    /// assert_eq!(sums.run(vec![1.0, 2.0]).await?, [3.0]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::OverBudget`] if an item or an output takes more than half of the staging.
    pub fn batcher<I: Pod + Send + Sync, O: Pod + Send + Sync>(
        &self,
        item_len: usize,
        output_len: usize,
        launch: impl Fn(&mut Permit, Batch<I, O>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<Batcher<I, O>> {
        let item_bytes = item_len.saturating_mul(element_size::<I>()?);
        let bytes = item_bytes.max(output_len.saturating_mul(element_size::<O>()?)).max(1);
        let staging = &self.cpu().inner.staging;
        if bytes > staging.half() {
            let (requested, limit) = (bytes.saturating_mul(2), staging.budget);
            return Err(Error::OverBudget { resource: "staging bytes", requested, limit });
        }
        let max_items = (staging.half().min(BATCH_BYTES) / bytes).clamp(1, self.max_batch());
        let route = Arc::new(Route { item_len, output_len, max_items, launch: Box::new(launch) });

        // One more than the streams, so that a courier is left to find them all full.
        let couriers = self.devices().iter().map(|device| device.streams()).sum::<usize>();
        let couriers = couriers.min(MOST_COURIERS) + 1;
        let shared = Arc::new(Shared {
            route,
            scheduler: self.scheduler_with_depth(1),
            porter: Porter::start()?,
            room: Semaphore::new(couriers * max_items),
            places: couriers * max_items,
            desk: self.batches().open_desk(),
        });
        let (queue, members) = mpsc::unbounded_channel();
        let members = Arc::new(Mutex::new(members));
        for _ in 0..couriers {
            self.spawn(
                OwnTask::named("tigerlily courier"),
                shared.clone().courier(members.clone()),
            )?;
        }
        Ok(Batcher { queue, shared })
    }
}

impl<I: Pod + Send + Sync, O: Pod + Send + Sync> Batcher<I, O> {
    /// Runs one item, and returns its output. That reuses the item's memory if it can.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the item has the wrong length, or the failure of its launch.
    ///
    /// # Cancel safety
    ///
    /// Dropping or forgetting the future affects no other item. This one may still run.
    pub async fn run(&self, item: Vec<I>) -> Result<Vec<O>> {
        self.shared.desk.waits.during(|| Want::amount(1), self.hand_in(item)).await
    }

    async fn hand_in(&self, item: Vec<I>) -> Result<Vec<O>> {
        let Shared { route, porter, scheduler, room, places, desk } = &*self.shared;
        if item.len() != route.item_len {
            let problem = format!("an item has {} elements, not {}", route.item_len, item.len());
            return Err(Error::invalid_argument(problem));
        }
        let gone = || Error::fault("the batcher's courier has stopped");
        let (reply, output) = oneshot::channel();
        let mut output = output.into_future();
        let output = if desk.under_way.load(Relaxed) == 0 && room.available_permits() == *places {
            let carry = self.shared.clone().carry(vec![Member { item, reply }]);
            let errand = porter.errand(&scheduler.pool, Box::pin(carry));
            poll_fn(|cx| {
                errand.poll(cx);
                Pin::new(&mut output).poll(cx)
            })
            .await
        } else {
            room.acquire(1).await.forget();
            self.queue.send(Member { item, reply }).map_err(|_| gone())?;
            output.await
        };
        output.map_err(|_| gone())?.0
    }
}

impl<I, O> Batcher<I, O> {
    /// The items that have run on each device, by [`Device::index`](crate::Device::index).
    pub fn done(&self) -> Vec<u64> {
        self.shared.scheduler.done()
    }
}

impl<I: Pod + Send + Sync, O: Pod + Send + Sync> Shared<I, O> {
    async fn courier(self: Arc<Self>, queue: Arc<Mutex<mpsc::UnboundedReceiver<Member<I, O>>>>) {
        loop {
            let mut members = Vec::new();
            if queue.lock().await.recv_many(&mut members, self.route.max_items).await == 0 {
                return;
            }
            self.room.release(members.len());
            self.clone().carry(members).await;
        }
    }

    async fn carry(self: Arc<Self>, members: Vec<Member<I, O>>) {
        let (items, replies): (_, Vec<_>) = members.into_iter().map(|m| (m.item, m.reply)).unzip();
        let outputs = self.run_all(items).await;
        self.porter.deliver(replies.into_iter().zip(outputs).collect());
    }

    /// A result for each item.
    async fn run_all(&self, items: Vec<Vec<I>>) -> Vec<Result<Vec<O>>> {
        self.scheduler.pool.batches().count(&self.desk, items.len());
        self.desk.under_way.fetch_add(1, Relaxed);
        let _under_way = UnderWay(&self.desk.under_way);
        let items = Arc::new(items);
        match self.run_together(items.clone()).await {
            Ok(staged) => self.route.unpack(Arc::try_unwrap(items), &staged).map(Ok).collect(),
            // Running again would only take down the next GPU.
            Err(error) if items.len() == 1 || matches!(error, Error::Fault(_)) => {
                vec![Err(error); items.len()]
            }
            Err(_) => {
                let mut outputs = Vec::new();
                for item in items.iter() {
                    let staged = self.run_together(Arc::new(vec![item.clone()])).await;
                    outputs.push(staged.map(|staged| staged[..self.route.output_len].to_vec()));
                }
                outputs
            }
        }
    }

    async fn run_together(&self, items: Arc<Vec<Vec<I>>>) -> Result<crate::Pinned<O>> {
        let (route, size) = (self.route.clone(), items.len() as u64);
        self.scheduler.run(size, move |device| route.clone().trip(device, items.clone())).await
    }
}

impl<I, O> Clone for Batcher<I, O> {
    fn clone(&self) -> Self {
        Self { queue: self.queue.clone(), shared: self.shared.clone() }
    }
}

impl<I, O> fmt::Debug for Batcher<I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batcher").field("done", &self.done()).finish_non_exhaustive()
    }
}
