//! Choosing between the GPUs and the CPU, job by job.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::gauge::Gauge;
use crate::observe::OwnTask;
use crate::{Device, Error, Pool, Result, Spill};

/// The rest after a trial, in multiples of its length.
const REST: u32 = 50;
/// A side that is at most this many times slower may only have had a cold start.
const COLD: f64 = 30.0;

/// Runs one kind of job on whichever device the pool's [`Spill`] policy picks, and learns its
/// costs. It comes from [`Pool::scheduler`]. Clones share what they learn.
///
/// Under [`Spill::Faster`], no caller waits for a measurement. Now and then a job runs a second
/// time in the background, on the side that was not picked, for about 2% of the time.
///
/// ```
/// # use tigerlily_runtime::*;
/// # #[tokio::main] async fn main() -> Result<()> {
/// # let pool = Pool::builder().open().await?;
/// # let code = Source::cuda("__global__ void twice(float* x) { x[blockIdx.x] *= 2; }");
/// # let twice = KernelDef::<Out<f32>>::new("twice").host(|x| x.iter_mut().for_each(|x| *x *= 2.0));
/// # let twice = pool.load(unsafe { twice.cuda(code, |x| Shape::linear(x.len(), 1)) }).await?;
/// let scheduler = pool.scheduler();
/// let job = scheduler.run(3, move |device| {
///     let (stream, twice) = (device.stream(), twice.clone());
///     async move {
///         let mut x = stream.upload(&[1.0, 2.0, 3.0]).await?;
///         stream.launch(&twice, &mut x).await?;
///         stream.download(&x).await
///     }
/// });
/// assert_eq!(job.await?, [2.0, 4.0, 6.0]);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Scheduler {
    pub(crate) pool: Pool,
    /// So many jobs fill a stream.
    depth: usize,
    shared: Arc<Shared>,
}

struct Shared {
    state: Mutex<State>,
    /// Jobs that wait for a first measurement, in order of arrival.
    line: asyncband::mutex::Mutex<()>,
    left: Notify,
}

struct State {
    /// By [`Device::index`], as is `done`.
    gauges: Vec<Gauge>,
    done: Vec<u64>,
    /// When the next trial may start. `None` while one is running.
    next_trial: Option<Instant>,
    /// A kernel of the job has turned out to have no host form.
    gpu_only: bool,
}

/// A job's place on a device's gauge.
struct Placed {
    shared: Arc<Shared>,
    device: Device,
    size: u64,
    start: Instant,
    is_alone: bool,
    is_trial: bool,
}

impl Pool {
    /// A scheduler for a new kind of job.
    pub fn scheduler(&self) -> Scheduler {
        self.scheduler_with_depth(self.cpu().queue_depth())
    }

    pub(crate) fn scheduler_with_depth(&self, depth: usize) -> Scheduler {
        let gauges = self.all_devices().iter().map(|_| Gauge::new()).collect();
        let done = vec![0; self.all_devices().len()];
        let state =
            Mutex::new(State { gauges, done, next_trial: Some(Instant::now()), gpu_only: false });
        let (line, left) = Default::default();
        Scheduler { pool: self.clone(), depth, shared: Arc::new(Shared { state, line, left }) }
    }
}

impl Scheduler {
    /// Runs `job` on a device, and returns its result. `size` is its work, in any one unit.
    ///
    /// `job` takes data from the host and returns data to it, using only the device that it is
    /// given. It may be called again and off your executor, so it must have no other effects and
    /// need no tokio runtime. If it lacks a host form, it runs only on GPUs. If every GPU has
    /// faulted, it runs on the CPU, unless the policy is [`Spill::Never`].
    ///
    /// # Errors
    ///
    /// The job's own.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the job's.
    pub async fn run<T, J, F>(&self, size: u64, job: J) -> Result<T>
    where
        J: Fn(Device) -> F + Clone + Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        loop {
            let (placed, trial) = self.admit(size.max(1)).await;
            if let Some(trial) = trial {
                let (this, job) = (self.clone(), job.clone());
                // Without a thread for trials, the CPU merely stays unused.
                let _ = self.pool.spawn(OwnTask::hidden(), async move {
                    let failure = job(trial.device.clone()).await.err();
                    this.finish(&trial, failure.as_ref());
                });
            }
            let result = job(placed.device.clone()).await;
            if self.finish(&placed, result.as_ref().err()) {
                return result;
            }
        }
    }

    /// The total size of the jobs that have succeeded on each device, by [`Device::index`]. Trials
    /// do not count.
    pub fn done(&self) -> Vec<u64> {
        self.shared.state.lock().done.clone()
    }

    async fn admit(&self, size: u64) -> (Placed, Option<Placed>) {
        if let Some(placed) = self.place(size) {
            return placed;
        }
        let _turn = self.shared.line.lock().await;
        loop {
            let left = self.shared.left.notified();
            match self.place(size) {
                Some(placed) => return placed,
                None => left.await,
            }
        }
    }

    /// Where a job should run, and where to try it as well. `None` if the GPUs have work enough
    /// until more is known, so that a first burst of jobs is not all placed blindly.
    fn place(&self, size: u64) -> Option<(Placed, Option<Placed>)> {
        let (pool, now, mut state) = (&self.pool, Instant::now(), self.shared.state.lock());
        let gauge = |device: &Device| &state.gauges[device.index()];
        let forecast = |device: &Device| gauge(device).forecast(size);
        // A job that has been placed may not have taken its slots yet.
        let is_full = |gpu: &Device| gpu.is_full() || gauge(gpu).jobs >= gpu.streams() * self.depth;
        // An unmeasured GPU takes its share by size, and a full one comes last.
        let measured = pool.healthy().all(|gpu| forecast(gpu).is_some());
        let wait = |gpu| forecast(gpu).filter(|_| measured).unwrap_or(gauge(gpu).backlog);
        let gpu = (pool.healthy())
            .min_by(|a, b| is_full(a).cmp(&is_full(b)).then(wait(a).total_cmp(&wait(b))))
            .unwrap_or(&pool.devices()[0]);
        let cpu = pool.cpu();

        let (device, other) = match pool.spill() {
            Spill::Never => (gpu, None),
            _ if gpu == cpu || state.gpu_only || !cpu.is_healthy() => (gpu, None),
            _ if !gpu.is_healthy() => (cpu, None),
            Spill::Busy => (if is_full(gpu) { cpu } else { gpu }, None),
            Spill::Faster => match (forecast(gpu), forecast(cpu)) {
                (Some(on_gpu), Some(on_cpu)) if on_cpu < on_gpu => (cpu, Some(gpu)),
                (Some(_), Some(_)) => (gpu, Some(cpu)),
                (on_gpu, _)
                    if gauge(gpu).jobs >= 2 * gpu.streams()
                        && (on_gpu.is_none() || state.next_trial.is_none()) =>
                {
                    return None;
                }
                // A program with a single job should not pay for a trial.
                (None, _) if gauge(gpu).jobs == 0 => (gpu, None),
                _ => (gpu, Some(cpu)),
            },
        };
        let is_due = |other: &&Device| {
            let is_close = forecast(other).zip(forecast(device)).is_some_and(|(a, b)| a < COLD * b);
            let is_new = is_close && !gauge(other).alone(size).is_settled();
            gauge(other).jobs == 0 && state.next_trial.is_some_and(|next| next <= now || is_new)
        };
        let other = other.filter(is_due);
        if other.is_some() {
            state.next_trial = None;
        }
        let mut start = |device: &Device, is_trial| {
            let is_alone = state.gauges[device.index()].start(size, now);
            Placed {
                shared: self.shared.clone(),
                device: device.clone(),
                size,
                start: now,
                is_alone,
                is_trial,
            }
        };
        Some((start(device, false), other.map(|other| start(other, true))))
    }

    /// Learns from a job's end. Returns false if it has to run again on a GPU.
    fn finish(&self, placed: &Placed, failure: Option<&Error>) -> bool {
        let (mut state, index) = (self.shared.state.lock(), placed.device.index());
        match failure {
            None => {
                let alone_since = placed.is_alone.then_some(placed.start);
                state.gauges[index].measure(placed.size, alone_since, Instant::now());
                let size = if placed.is_trial { 0 } else { placed.size };
                state.done[index] = state.done[index].saturating_add(size);
            }
            Some(Error::MissingForm { .. }) if index >= self.pool.devices().len() => {
                state.gpu_only = true;
                return false;
            }
            Some(_) => {}
        }
        true
    }
}

impl Drop for Placed {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.gauges[self.device.index()].leave(self.size);
        if self.is_trial {
            state.next_trial = Some(Instant::now() + REST * self.start.elapsed());
        }
        drop(state);
        self.shared.left.notify_waiters();
    }
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler").field("done", &self.done()).finish_non_exhaustive()
    }
}
