//! Whether a solve on host data is faster on the GPUs, on the CPU or on both.
//!
//! Solves start on the GPUs. Once their time is known, a background probe times the CPU on a small
//! tree. Another site is used only if those two times say that it is faster, and kept only if its
//! own times agree. After a long while all is forgotten, since the machine's load may have changed.

use std::sync::Arc;
use std::time::Instant;

use tigerlily_kernels::Field;
use tigerlily_mesh::Tree;
use tigerlily_runtime::observe::spawn_named;
use tigerlily_runtime::{Cost, Device};
use tokio::task::JoinSet;

use crate::Result;
use crate::crew::{Crew, Problem};
use crate::math::GRAVITY;

/// Sharing takes this much longer than the two speeds alone would say: ghosts, and waiting.
const SHARING_OVERHEAD: f64 = 1.2;
/// Fewer leaves than this cannot be shared out finely enough.
const FEWEST_SHARED: usize = 64;
/// The probe solves on a cube of this many cells along a side, unless the real tree is smaller.
const PROBE_SIDE: usize = 64;
/// All is forgotten after this many times the time that it took to learn.
const TRUST: f64 = 100.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Site {
    Gpus,
    Cpu,
    Both,
}

#[derive(Default)]
pub(crate) struct Timings {
    /// By [`Site`].
    costs: [Cost; 3],
    /// What the probe expects of the CPU. Infinite if it failed.
    probed: Option<f64>,
    /// Gives that, and its own length.
    probe: JoinSet<(f64, f64)>,
    learning_seconds: f64,
    settled_seconds: f64,
}

impl Timings {
    /// Starts the probe when it is due, and collects its result.
    pub(crate) fn tend_probe(&mut self, problem: &Problem, cpu: &Device) {
        if let Some(ended) = self.probe.try_join_next() {
            let (expected, took) = ended.unwrap_or((f64::INFINITY, 0.0));
            (self.probed, self.learning_seconds) = (Some(expected), self.learning_seconds + took);
        }
        let is_due =
            self.probed.is_none() && self.probe.is_empty() && self.measured(Site::Gpus).is_some();
        if is_due {
            let (probe, start) = (probe(problem.clone(), cpu.clone()), Instant::now());
            let timed = async move {
                (probe.await.unwrap_or(f64::INFINITY), start.elapsed().as_secs_f64())
            };
            // Without tokio there is no solve on host data to spill either.
            let _ = spawn_named(&mut self.probe, "fmm probe", timed);
        }
    }

    fn measured(&self, site: Site) -> Option<f64> {
        let cost = &self.costs[site as usize];
        cost.seconds().filter(|_| cost.is_settled())
    }

    /// Seconds on the GPUs alone, and on the CPU alone.
    fn alone(&self) -> Option<(f64, f64)> {
        self.measured(Site::Gpus).zip(self.measured(Site::Cpu).or(self.probed))
    }

    pub(crate) fn fastest(&self, leaves: usize) -> Site {
        let Some((gpus, cpu)) = self.alone() else { return Site::Gpus };
        let shared = if leaves < FEWEST_SHARED {
            f64::INFINITY
        } else {
            SHARING_OVERHEAD / (1.0 / gpus + 1.0 / cpu)
        };
        let both = self.measured(Site::Both).unwrap_or(shared);
        let sites = [(Site::Gpus, gpus), (Site::Cpu, cpu), (Site::Both, both)];
        sites.into_iter().min_by(|a, b| a.1.total_cmp(&b.1)).map_or(Site::Gpus, |(site, _)| site)
    }

    /// The fraction of the leaves with which the CPU would end when the GPUs do.
    pub(crate) fn cpu_share(&self) -> f64 {
        self.alone().map_or(0.0, |(gpus, cpu)| gpus / (gpus + cpu))
    }

    pub(crate) fn record(&mut self, site: Site, seconds: f64) {
        match self.measured(site) {
            None => self.learning_seconds += seconds,
            Some(_) => self.settled_seconds += seconds,
        }
        self.costs[site as usize].record(seconds);
        if self.probed.is_some() && self.settled_seconds > TRUST * self.learning_seconds {
            *self = Self::default();
        }
    }

    /// Keeps a site that could not be set up from being chosen.
    pub(crate) fn rule_out(&mut self, site: Site) {
        while self.measured(site) != Some(f64::INFINITY) {
            self.costs[site as usize].record(f64::INFINITY);
        }
    }
}

/// The seconds that a solve would take on the CPU.
async fn probe(mut problem: Problem, cpu: Device) -> Result<f64> {
    let leaves = problem.tree.leaves().len();
    if leaves > Tree::leaves_covering([PROBE_SIDE; 3]) {
        problem.tree = Arc::new(Tree::covering([PROBE_SIDE; 3], 1.0, leaves)?);
    }
    let probed = problem.tree.leaves().len();
    let Crew { parts, gravity, mut resident, .. } =
        Crew::new(&problem, vec![(cpu.clone(), 1.0)]).await?;
    let (source, result) =
        ([Field::zeroed(&cpu, probed, 1).await?], [Field::zeroed(&cpu, probed, GRAVITY).await?]);
    let mut cost = Cost::default();
    while !cost.is_settled() {
        let start = Instant::now();
        resident.solve(&parts, &gravity, &source, &result).await?;
        cost.record(start.elapsed().as_secs_f64());
    }
    Ok(cost.seconds().unwrap_or(f64::INFINITY) * leaves as f64 / probed as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sites of twelve solves, if the probe says `cpu` and each site takes `seconds`.
    fn choices(cpu: f64, seconds: [f64; 3], leaves: usize) -> String {
        let mut timings = Timings { probed: Some(cpu), ..Timings::default() };
        let solve = |_| {
            let site = timings.fastest(leaves);
            timings.record(site, seconds[site as usize]);
            ['g', 'c', 'b'][site as usize]
        };
        (0..12).map(solve).collect()
    }

    #[test]
    fn a_site_is_tried_only_if_it_should_win_and_kept_only_if_it_does() {
        assert_eq!(choices(10.0, [1.0, 10.0, 0.9], 1000), "gggggggggggg");
        assert_eq!(choices(1.0, [1.0, 1.0, 0.6], 1000), "gggbbbbbbbbb");
        assert_eq!(choices(2.0, [1.0, 2.0, 1.5], 1000), "gggbbbgggggg");
        assert_eq!(choices(0.5, [1.0, 0.5, 0.1], 8), "gggccccccccc");
        assert_eq!(choices(0.5, [1.0, 2.0, 0.1], 8), "gggcccgggggg");
    }
}
