//! The CPU beside the GPUs, and in their place.

mod common;

use std::sync::Arc;
use std::time::Duration;

use common::{Mesh, at_theta, bits, random};
use tigerlily_fmm::{Error, Solver};
use tigerlily_runtime::{Backend, Config, Needs, Pool, Spill};

fn simulated(spill: Spill) -> Config {
    Pool::builder().backend(Backend::Sim { seed: 5 }).spill(spill)
}

struct Case {
    pool: Pool,
    solver: Solver,
    density: Arc<Vec<f64>>,
    rate: Arc<Vec<f64>>,
    expected: (Vec<u64>, Vec<f64>),
}

impl Case {
    async fn new(config: Config, mesh: Mesh) -> Self {
        let (density, rate) =
            (Arc::new(mesh.lopsided()), Arc::new(random(mesh.len(), 1, -1.0..1.0)));
        let mut plain = mesh.solver(&common::open(Backend::Cpu).await, at_theta(0.5)).await;
        let gravity = bits(&plain.solve_host(density.clone()).await.unwrap());
        let expected = (gravity, plain.solve_rate_host(rate.clone()).await.unwrap());
        let pool = config.open().await.unwrap();
        Self { solver: mesh.solver(&pool, at_theta(0.5)).await, pool, density, rate, expected }
    }

    /// Checks both solves, and returns which devices took part. The probe solves for no rate.
    async fn solve(&mut self) -> Vec<bool> {
        let gravity = bits(&self.solver.solve_host(self.density.clone()).await.unwrap());
        let copies = || self.pool.all_devices().iter().map(|device| device.stats().copies);
        let before: Vec<_> = copies().collect();
        let rate = self.solver.solve_rate_host(self.rate.clone()).await.unwrap();
        assert!((gravity, rate) == self.expected);
        copies().zip(before).map(|(now, before)| now > before).collect()
    }

    /// Solves until two in a row use exactly these devices.
    async fn comes_to_use(&mut self, devices: &[bool]) {
        let mut seen = Vec::new();
        while !seen.ends_with(&[devices.to_vec(), devices.to_vec()]) {
            assert!(seen.len() < 100, "{seen:?}");
            seen.push(self.solve().await);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn faster_puts_both_to_work_beside_a_slow_gpu() {
    let mut case = Case::new(simulated(Spill::Faster), Mesh::uniform(3)).await;
    for device in case.pool.all_devices() {
        device.simulator().unwrap().slow_down(3, Duration::ZERO);
    }
    case.comes_to_use(&[true, true]).await;
    assert_eq!(case.solver.homes().count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn faster_moves_a_small_solve_off_a_gpu_with_long_launches() {
    let mut case = Case::new(simulated(Spill::Faster), Mesh::uniform(1)).await;
    case.pool.gpus()[0].simulator().unwrap().slow_down(1, Duration::from_millis(30));
    case.comes_to_use(&[false, true]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn faster_does_not_wait_for_a_cpu_that_never_finishes() {
    let mut case = Case::new(simulated(Spill::Faster), Mesh::uniform(2)).await;
    let _stopped = case.pool.cpu().simulator().unwrap().gate();
    for _ in 0..10 {
        assert!(case.solve().await[0]);
    }
    assert_eq!(case.pool.cpu().stats().launches, 0);
}

async fn busy_spills_when_every_stream_is_full(backend: Backend) {
    let config = simulated(Spill::Busy).backend(backend).gpus([0]).streams_per_gpu(1);
    let mut case = Case::new(config, Mesh::adaptive(3)).await;
    assert_eq!(case.solve().await, [true, false]);
    let all = Needs { operations: case.pool.cpu().queue_depth(), staging_bytes: 0 };
    let hog = case.pool.stream().reserve(all).await.unwrap();
    assert_eq!(case.solve().await, [false, true]);
    drop(hog);
    assert_eq!(case.solve().await, [true, false]);
}

#[tokio::test(flavor = "multi_thread")]
async fn busy_on_a_simulated_device() {
    busy_spills_when_every_stream_is_full(Backend::Sim { seed: 1 }).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a GPU"]
async fn gpu_busy() {
    busy_spills_when_every_stream_is_full(Backend::Cuda).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn solves_go_on_without_faulted_gpus() {
    for spill in [Spill::Busy, Spill::Never] {
        let mut case = Case::new(simulated(spill).gpus([0, 1]), Mesh::adaptive(3)).await;
        assert_eq!(case.solve().await, [true, true, false]);
        for (gpu, remaining) in [(1, [true, false, false]), (0, [false, false, true])] {
            case.pool.gpus()[gpu].simulator().unwrap().trap("fmm_leaves");
            let error = case.solver.solve_host(case.density.clone()).await.unwrap_err();
            assert!(error.to_string().contains("`fmm_leaves` from"), "{error}");
            if (gpu, spill) == (0, Spill::Never) {
                assert!(matches!(
                    case.solver.solve_host(case.density.clone()).await,
                    Err(Error::Device(_))
                ));
            } else {
                assert_eq!(case.solve().await, remaining);
            }
        }
    }
}
