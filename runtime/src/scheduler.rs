//! Choosing between the GPUs and the CPU, job by job.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use crate::gauge::Gauge;
use crate::{Device, Error, Pool, Result, Spill};

/// The rest after a trial, in multiples of its length.
const REST: u32 = 50;
/// A GPU that ends a job within this many seconds is mostly paying for launches and copies.
const SHORT: f64 = 1e-3;

/// Runs one kind of job on whichever device the pool's [`Spill`] policy picks, and learns its
/// costs. It comes from [`Pool::scheduler`]. Clones share what they learn.
///
/// Under [`Spill::Faster`], no caller waits for a measurement. Now and then a job runs a second
/// time in the background, on the side that was not picked, for about 2% of the time. That
/// happens only where the CPU could win: for short jobs, or when jobs queue on the GPU.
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
    pool: Pool,
    state: Arc<Mutex<State>>,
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
    state: Arc<Mutex<State>>,
    device: Device,
    size: u64,
    alone_since: Option<Instant>,
}

impl Pool {
    /// A scheduler for a new kind of job.
    pub fn scheduler(&self) -> Scheduler {
        let gauges = self.all_devices().iter().map(|_| Gauge::new()).collect();
        let done = vec![0; self.all_devices().len()];
        let state = State { gauges, done, next_trial: Some(Instant::now()), gpu_only: false };
        Scheduler { pool: self.clone(), state: Arc::new(Mutex::new(state)) }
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
            let (placed, trial) = self.place(size.max(1));
            if let Some(trial) = trial {
                let (this, job) = (self.clone(), job.clone());
                // Without a thread for trials, the CPU merely stays unused.
                let _ = self.pool.spawn(async move {
                    let (start, work) = (Instant::now(), job(trial.device.clone()));
                    this.finish(trial, work.await.as_ref().err());
                    this.state.lock().next_trial = Some(Instant::now() + REST * start.elapsed());
                });
            }
            let index = placed.device.index();
            let result = job(placed.device.clone()).await;
            if self.finish(placed, result.as_ref().err()) {
                self.state.lock().done[index] += if result.is_ok() { size } else { 0 };
                return result;
            }
        }
    }

    /// The total size of the jobs that have succeeded on each device, by [`Device::index`]. Trials
    /// do not count.
    pub fn done(&self) -> Vec<u64> {
        self.state.lock().done.clone()
    }

    /// Where a job should run, and where to try it as well.
    fn place(&self, size: u64) -> (Placed, Option<Placed>) {
        let (pool, now, mut state) = (&self.pool, Instant::now(), self.state.lock());
        let gauge = |device: &Device| &state.gauges[device.index()];
        // An unmeasured GPU takes its share by size, and a full one comes last.
        let measured = pool.healthy().all(|gpu| gauge(gpu).forecast(size).is_some());
        let wait =
            |gpu| gauge(gpu).forecast(size).filter(|_| measured).unwrap_or(gauge(gpu).backlog);
        let gpu = (pool.healthy())
            .min_by(|a, b| a.is_full().cmp(&b.is_full()).then(wait(a).total_cmp(&wait(b))))
            .unwrap_or(&pool.devices()[0]);
        let cpu = pool.cpu();

        let (device, other) = match pool.spill() {
            Spill::Never => (gpu, None),
            _ if gpu == cpu || state.gpu_only || !cpu.is_healthy() => (gpu, None),
            _ if !gpu.is_healthy() => (cpu, None),
            Spill::Busy => (if gpu.is_full() { cpu } else { gpu }, None),
            Spill::Faster => match (gauge(gpu).forecast(size), gauge(cpu).forecast(size)) {
                (Some(on_gpu), Some(on_cpu)) if on_cpu < on_gpu => (cpu, Some(gpu)),
                (Some(on_gpu), _) if on_gpu < SHORT || gauge(gpu).jobs > 1 => (gpu, Some(cpu)),
                _ => (gpu, None),
            },
        };
        let is_due = |other: &&Device| {
            // Repeating a first trial at once keeps a cold start from deciding for long.
            let is_new = gauge(other).alone(size).seconds().is_some()
                && !gauge(other).alone(size).is_settled();
            gauge(other).jobs == 0 && state.next_trial.is_some_and(|next| next <= now || is_new)
        };
        let other = other.filter(is_due);
        if other.is_some() {
            state.next_trial = None;
        }
        let mut start = |device: &Device| Placed {
            state: self.state.clone(),
            device: device.clone(),
            size,
            alone_since: state.gauges[device.index()].start(size, now).then_some(now),
        };
        (start(device), other.map(start))
    }

    /// Learns from a job's end. Returns false if it has to run again on a GPU.
    fn finish(&self, placed: Placed, failure: Option<&Error>) -> bool {
        let (mut state, index) = (self.state.lock(), placed.device.index());
        match failure {
            None => state.gauges[index].measure(placed.size, placed.alone_since, Instant::now()),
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
        self.state.lock().gauges[self.device.index()].leave(self.size);
    }
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler").field("done", &self.done()).finish_non_exhaustive()
    }
}
