//! `summary.json`: a run's figures, for scripts to read.

use std::fmt;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::accuracy::Errors;
use crate::options::RunOptions;
use crate::state::State;

pub const FILE: &str = "summary.json";
const PROGRAM: &str = env!("CARGO_PKG_NAME");

#[derive(Serialize)]
pub struct Summary {
    version: &'static str,
    problem: String,
    units: &'static str,
    xscale: f64,
    theta: f64,
    steps: u32,
    time: f64,
    finest_level: u8,
    leaves: usize,
    subgrids: usize,
    cells: usize,
    pub mass: f64,
    pub errors: Option<Errors>,
    state_hash: String,
    #[serde(flatten)]
    timing: Timing,
    work: Vec<Work>,
}

#[derive(Serialize)]
pub struct Timing {
    timed_solves: u32,
    seconds: f64,
    cells_per_second: f64,
}

/// How much ran on one device.
#[derive(Serialize)]
pub struct Work {
    pub device: String,
    pub launches: u64,
}

/// A summary as it is stored. `program` tells it from any other file of that name.
#[derive(Serialize, Deserialize)]
struct Stored<S> {
    program: String,
    #[serde(flatten)]
    summary: S,
    files: Vec<PathBuf>,
}

impl Summary {
    pub fn new(options: &RunOptions, state: &State, timing: Timing, work: Vec<Work>) -> Self {
        let leaves = state.tree.leaves().len();
        Self {
            version: env!("CARGO_PKG_VERSION"),
            problem: options.problem_name(),
            units: "code units, G = 1",
            xscale: options.grid.extent.xscale,
            theta: options.solver.theta,
            steps: options.stop_step,
            time: 0.0,
            finest_level: state.tree.depth(),
            leaves,
            subgrids: leaves + state.tree.refined().len(),
            cells: state.density.len(),
            mass: state.mass(),
            errors: None,
            state_hash: format!("{:016x}", state.hash()),
            timing,
            work,
        }
    }

    /// Writes the summary into `folder`, with the list of the run's `files`.
    pub fn write(self, folder: &Path, files: &[PathBuf]) -> Result<()> {
        let stored = Stored { program: PROGRAM.into(), summary: self, files: files.into() };
        Ok(fs::write(folder.join(FILE), serde_json::to_string_pretty(&stored)? + "\n")?)
    }
}

/// The files that a run wrote to `folder`, relative to it. Empty if it has no summary of ours.
pub fn files_of_run_in(folder: &Path) -> Vec<PathBuf> {
    let stays_inside =
        |file: &PathBuf| file.components().all(|part| matches!(part, Component::Normal(_)));
    fs::read(folder.join(FILE))
        .ok()
        .and_then(|json| serde_json::from_slice::<Stored<()>>(&json).ok())
        .filter(|stored| stored.program == PROGRAM && stored.files.iter().all(stays_inside))
        .map_or(Vec::new(), |stored| stored.files)
}

impl Timing {
    pub fn new(timed_solves: u32, cells: usize, elapsed: Duration) -> Self {
        let seconds = elapsed.as_secs_f64();
        Self {
            timed_solves,
            seconds,
            cells_per_second: f64::from(timed_solves) * cells as f64 / seconds,
        }
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let milliseconds = 1e3 * self.seconds / f64::from(self.timed_solves);
        write!(f, "{milliseconds:.2} ms, {:.1} M cells/s", self.cells_per_second / 1e6)?;
        match self.timed_solves {
            1 => Ok(()),
            solves => write!(f, " (mean of {solves})"),
        }
    }
}
