//! Running a graph on the host, one step after another.

use std::{ptr, slice};

use super::execute::execute;
use crate::Result;
use crate::graph::{Loop, Program, Step, count_loops};
use crate::job::Job;

/// Every step runs, as on a stream, and the first failure is the graph's.
///
/// # Safety
///
/// The program's memory is live host memory, and no conflicting access to it is running.
pub(super) unsafe fn replay(program: &Program) -> Result<()> {
    let status = program.status.as_ref().map_or(&mut [][..], |status| {
        let start = ptr::with_exposed_provenance_mut(status.address());
        // SAFETY: it is a buffer of `u32` that no step can name.
        unsafe { slice::from_raw_parts_mut(start, status.len() / size_of::<u32>()) }
    });
    status.fill(0);
    // SAFETY: passed on from the caller.
    unsafe { run(&program.steps, status) }
}

/// # Safety
///
/// As for [`replay`]. `status` starts with that of the loops among `steps`.
unsafe fn run(steps: &[Step], mut status: &mut [u32]) -> Result<()> {
    let mut first = Ok(());
    for step in steps {
        let outcome = match step {
            // SAFETY: passed on from the caller, and the earlier steps have ended.
            Step::Job(job) => unsafe { run_job(job) },
            Step::Loop(looped) => {
                let (own, rest) =
                    status.split_at_mut(Loop::WORDS * (1 + count_loops(&looped.body)));
                status = rest;
                // SAFETY: as above.
                unsafe { repeat(looped, own) }
            }
        };
        first = first.and(outcome);
    }
    first
}

/// # Safety
///
/// As for [`replay`].
unsafe fn run_job(job: &Job) -> Result<()> {
    // SAFETY: passed on from the caller.
    unsafe { execute(job) }.failure.map_or(Ok(()), Err)
}

/// Mirrors `loops.cu`.
///
/// # Safety
///
/// As for [`run`].
unsafe fn repeat(looped: &Loop, status: &mut [u32]) -> Result<()> {
    let (own, inner) = status.split_at_mut(Loop::WORDS);
    let flag = ptr::with_exposed_provenance::<u32>(looped.flag().address());
    // SAFETY: passed on from the caller. The flag is one `u32`, which no step is using meanwhile.
    unsafe {
        run_job(&looped.clear)?;
        for pass in 1..=looped.cap {
            run(&looped.body, inner)?;
            let again = flag.read() != 0;
            run_job(&looped.clear)?;
            own[0] = pass;
            if !again {
                return Ok(());
            }
        }
    }
    own[1] = 1;
    Ok(())
}
