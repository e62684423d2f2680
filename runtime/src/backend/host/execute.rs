//! Running one operation on the host.

use std::sync::Arc;
use std::time::Instant;
use std::{ptr, slice};

use rayon::prelude::*;

use super::replay::replay;
use crate::error::catch_panic;
use crate::hazards::Access;
use crate::job::{Job, Op, Outcome, Transfer};
use crate::observe::TRACE_TARGET;
use crate::param::Args;
use crate::{Error, Param, Result};

/// Copies and fills of more than this many bytes are shared among the workers.
const GRAIN: usize = 1 << 20;

/// A kernel's host form.
pub(crate) struct Function {
    pub name: Arc<str>,
    /// Only [`execute`] may call it.
    body: Box<dyn Fn(&Args) + Send + Sync>,
}

impl Function {
    pub fn new<P: Param>(
        name: Arc<str>,
        body: impl Fn(P::Host<'_>) + Send + Sync + 'static,
    ) -> Self {
        // SAFETY: only a `Kernel<P>` pairs this function with arguments, and it refuses those that
        // alias. The caller of `execute` vouches for the rest.
        let body = move |args: &Args| body(unsafe { P::unflatten(&mut args.cursor()) });
        Self { name, body: Box::new(body) }
    }
}

/// Runs a job, unless it would read what a failed job left.
///
/// # Safety
///
/// The job's memory is live host memory, and no conflicting access to it is running.
pub(super) unsafe fn execute(job: &Job) -> Outcome {
    let _span = tracing::trace_span!(target: TRACE_TARGET, "host", name = job.name()).entered();
    let start = Instant::now();
    if let Op::Graph { program, .. } = &job.op {
        // SAFETY: passed on from the caller, since a graph's job touches all that its steps do.
        let failure = unsafe { replay(program) }.err();
        return Outcome { ran: start..Instant::now(), failure };
    }
    let inherited = (job.accesses().iter())
        .filter(|(_, access)| *access != Access::Overwrite)
        .find_map(|(region, _)| region.allocation.poison.lock().cause(&region.bytes));
    // SAFETY: passed on from the caller.
    let failure = inherited.or_else(|| unsafe { run(job) }.err());
    for (region, _) in job.accesses().iter().filter(|(_, access)| access.writes()) {
        region.allocation.poison.lock().set(&region.bytes, failure.as_ref());
    }
    Outcome { ran: start..Instant::now(), failure }
}

/// # Safety
///
/// As for [`execute`].
unsafe fn run(job: &Job) -> Result<()> {
    if let Op::Call { function, .. } = &job.op {
        return catch_panic(&function.name, || (function.body)(&job.args));
    }
    let Some(Transfer { from, to, bytes: len }) = job.transfer() else {
        return Err(Error::invalid_argument("the host cannot run CUDA"));
    };
    // SAFETY: the job has sole use of its destination, which is initialised.
    let to: &mut [u8] =
        unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(to), len) };
    let Some(from) = from else {
        to.par_chunks_mut(GRAIN).for_each(|to| to.fill(0));
        return Ok(());
    };
    // SAFETY: the source is a separate range, initialised, and nothing writes to it.
    let from: &[u8] = unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(from), len) };
    (to.par_chunks_mut(GRAIN).zip(from.par_chunks(GRAIN)))
        .for_each(|(to, from)| to.copy_from_slice(from));
    Ok(())
}
