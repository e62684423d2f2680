//! Sequences of operations that are recorded once, and replayed as one.

mod program;
mod recorder;

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

pub(crate) use self::program::{Loop, Program, Step, count_loops, predecessors};
pub use self::recorder::Recorder;
use crate::backend::cuda::Executable;
use crate::device::Engine;
use crate::job::{Job, Op};
use crate::{Buffer, Device, Error, Result, Stream, background};

/// Launches and copies that run as one operation, from [`Device::record`]. On a GPU it is a CUDA
/// graph, which costs about as much to launch as one kernel.
///
/// It owns the buffers and kernels that it uses. Against other work on those buffers, a replay is
/// ordered as a single kernel would be.
///
/// ```
/// # use tigerlily_runtime::*;
/// # #[tokio::main] async fn main() -> Result<()> {
/// # let pool = Pool::builder().open().await?;
/// # let code = Source::cuda("__global__ void add(double* x, double a) { x[blockIdx.x] += a; }");
/// # let add = KernelDef::<(Out<f64>, Value<f64>)>::new("add").host(|(x, a)| x.iter_mut().for_each(|x| *x += a));
/// # let add = pool.load(unsafe { add.cuda(code, |(x, _)| Shape::linear(x.len(), 1)) }).await?;
/// let stream = pool.stream();
/// let x = stream.upload(&[0.0]).await?;
/// let step = |graph: &mut Recorder, dt| {
///     (0..15).try_for_each(|_| graph.launch(&add, (&mut x.clone(), dt)))
/// };
/// let mut graph = stream.device().record("step", |graph| step(graph, 1.0)).await?;
/// stream.replay(&mut graph).await?;
/// graph.update(|graph| step(graph, 2.0))?;
/// stream.replay(&mut graph).await?;
/// assert_eq!(stream.download(&x).await?, [45.0]);
/// # Ok(()) }
/// ```
pub struct Graph {
    device: Device,
    program: Arc<Program>,
    executable: Option<Arc<Executable>>,
}

impl Device {
    /// Makes a graph of what `steps` records. Nothing runs yet. `name` appears in reports.
    ///
    /// # Errors
    ///
    /// Those of `steps`, or the driver's, such as for a launch shape that the GPU cannot run.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future frees the graph.
    pub fn record<R>(
        &self,
        name: &str,
        steps: R,
    ) -> impl Future<Output = Result<Graph>> + Send + use<R>
    where
        R: FnOnce(&mut Recorder) -> Result<()>,
    {
        let (device, name, recorded) = (self.clone(), name.into(), Recorder::run(self, steps));
        async move {
            let steps = recorded?;
            let status = match count_loops(&steps) {
                0 => None,
                loops => Some(device.zeroed::<u32>(Loop::WORDS * loops).await?.region),
            };
            let program = Arc::new(Program::new(name, steps, status));
            let mut executable = None;
            if let Engine::Cuda(cuda) = &device.inner.engine {
                let (gpu, program) = (cuda.gpu.clone(), program.clone());
                let built = background::run(move || Executable::new(gpu, &program)).await;
                executable =
                    Some(Arc::new(built.map_err(|error| device.inner.timeline.escalate(error))?));
            }
            Ok(Graph { device, program, executable })
        }
    }
}

impl Graph {
    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Records the same steps again with other arguments, for later replays. Only the launches and
    /// copies that differ cost anything more.
    ///
    /// Values, such as a time step, may change freely. So may shapes and buffers, as long as the
    /// same steps depend on each other, and nothing becomes empty or stops being so.
    ///
    /// # Errors
    ///
    /// Those of `steps`. [`Error::InvalidArgument`] if the kernels, the kinds of copy, the loops or
    /// the dependences differ. The graph is then unchanged. A shape that the GPU cannot run is refused
    /// only by the next replay, and another update mends that.
    pub fn update(&mut self, steps: impl FnOnce(&mut Recorder) -> Result<()>) -> Result<()> {
        let steps = Recorder::run(&self.device, steps)?;
        self.program = Arc::new(self.program.updated(steps)?);
        Ok(())
    }
}

impl Stream {
    /// Runs a graph and waits for it. Returns the passes that each of its
    /// [loops](Recorder::repeat) made when it last ran, in the order that they begin.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the graph is another device's, the first failure among its
    /// steps, or [`Error::LoopCap`].
    ///
    /// # Cancel safety
    ///
    /// As for [`Stream::launch`].
    #[track_caller]
    pub fn replay<'a>(
        &'a self,
        graph: &'a mut Graph,
    ) -> impl Future<Output = Result<Vec<u32>>> + Send {
        let location = Location::caller();
        async move {
            let Graph { device, program, executable } = &*graph;
            if *device != self.device {
                return Err(Error::invalid_argument("the graph belongs to another device"));
            }
            let op =
                Op::Graph { program: program.clone(), executable: executable.clone(), location };
            self.run(Job::new(op, program.accesses())).await?;
            let Some(status) = &program.status else { return Ok(Vec::new()) };
            program.passes(&Box::pin(self.download(&Buffer::new(status.clone()))).await?)
        }
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("name", &self.program.name).finish_non_exhaustive()
    }
}
