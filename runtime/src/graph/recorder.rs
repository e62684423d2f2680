//! Recording the steps of a graph.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use bytemuck::Pod;

use super::{Loop, Step};
use crate::job::Job;
use crate::param::Args;
use crate::peer::check_copy;
use crate::{Buffer, Device, Enqueue, Error, Kernel, Param, Result, Stream};

/// Finding the dependences among more would take too long.
const MOST_STEPS: usize = 1024;
const DEEPEST: usize = 8;

/// Takes down the steps of a [`Graph`](super::Graph), up to 1,024 of them.
///
/// They have the effect of running in order. Those that do not conflict may run at the same time.
/// Each call checks its arguments as [`Permit::launch`](crate::Permit::launch) does, and records nothing
/// if it fails.
pub struct Recorder {
    device: Device,
    steps: Vec<Step>,
    /// In the whole graph so far.
    count: usize,
    depth: usize,
}

impl Recorder {
    pub(super) fn run(
        device: &Device,
        steps: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Vec<Step>> {
        let mut recorder = Self { device: device.clone(), steps: Vec::new(), count: 0, depth: 0 };
        steps(&mut recorder)?;
        // `steps` could have swapped it for the recorder of another graph.
        recorder.check_is_for(device, 0)?;
        Ok(recorder.steps)
    }

    /// Records a kernel.
    #[track_caller]
    pub fn launch<P: Param>(&mut self, kernel: &Kernel<P>, args: P::Arg<'_>) -> Result<()> {
        self.push(kernel.bind(&self.device, &args, Args::new::<P>(&args))?)
    }

    /// Records a copy between two separate ranges of one length. To copy from or to the host, use
    /// [mapped](Device::mapped) memory on that side.
    pub fn copy<T: Pod>(&mut self, from: &Buffer<T>, to: &mut Buffer<T>) -> Result<()> {
        check_copy(from, to)?;
        self.push(Job::copy(&from.region, &to.region))
    }

    /// Records filling a buffer with zeros.
    pub fn zero<T: Pod>(&mut self, buffer: &mut Buffer<T>) -> Result<()> {
        self.push(Job::zero(&buffer.region))
    }

    /// Records a loop that the device runs by itself. Each pass starts with `flag`, of one element,
    /// at zero, and another follows if `body` leaves it at anything else.
    ///
    /// If that still holds after `cap` passes, the loop ends, the rest of the graph runs, and the
    /// replay fails with [`Error::LoopCap`]. Loops nest, up to 8 deep.
    #[track_caller]
    pub fn repeat(
        &mut self,
        flag: &mut Buffer<u32>,
        cap: u32,
        body: impl FnOnce(&mut Self, &mut Buffer<u32>) -> Result<()>,
    ) -> Result<()> {
        if flag.len() != 1 || cap == 0 || self.depth == DEEPEST {
            return Err(Error::invalid_argument(format!(
                "a loop needs a flag of one element, a cap above zero, and at most {DEEPEST} levels"
            )));
        }
        let clear = Job::zero(&flag.region);
        self.admit(&clear)?;
        let (count, depth) = (self.count + 1, self.depth + 1);
        let mut inner = Self { device: self.device.clone(), steps: Vec::new(), count, depth };
        body(&mut inner, flag)?;
        inner.check_is_for(&self.device, depth)?;
        self.count = inner.count;
        self.steps.push(Step::Loop(Loop {
            clear,
            cap,
            body: inner.steps,
            location: Location::caller(),
        }));
        Ok(())
    }

    fn check_is_for(&self, device: &Device, depth: usize) -> Result<()> {
        match self.device == *device && self.depth == depth {
            true => Ok(()),
            false => Err(Error::invalid_argument("a recorder was swapped for another")),
        }
    }

    fn admit(&self, job: &Job) -> Result<()> {
        if self.count >= MOST_STEPS {
            return Err(Error::invalid_argument(format!("a graph has at most {MOST_STEPS} steps")));
        }
        job.accesses().iter().try_for_each(|(region, _)| region.allocation.check_not_revoked())?;
        job.check_is_on(&self.device)
    }

    fn push(&mut self, job: Arc<Job>) -> Result<()> {
        self.admit(&job)?;
        self.count += 1;
        self.steps.push(Step::Job(job));
        Ok(())
    }
}

impl Enqueue for Recorder {
    #[track_caller]
    fn launch<P: Param>(&mut self, kernel: &Kernel<P>, args: P::Arg<'_>) -> Result<()> {
        self.launch(kernel, args)
    }

    fn on_stream(&self) -> Option<&Stream> {
        None
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").field("steps", &self.count).finish_non_exhaustive()
    }
}
