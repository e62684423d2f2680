//! The solver's life: bad input, cancellation, and what it allocates.

mod common;

use std::sync::Arc;

use common::{Mesh, at_theta, bits, open, random, scatter};
use futures::FutureExt;
use tigerlily_fmm::{ArraySolver, Error, Gravity, Settings, Solver};
use tigerlily_kernels::Field;
use tigerlily_runtime::{Backend, Pool, Spill};

#[tokio::test]
async fn bad_sources_are_named_and_leave_the_solver_usable() {
    let pool = open(Backend::Cpu).await;
    let mut solver = ArraySolver::new(&pool, [20, 3, 11], 1.0, at_theta(0.5)).await.unwrap();
    let good = random(660, 9, 0.0..1.0);
    assert!(matches!(solver.solve_rate(good.clone()).await, Err(Error::NoDensity)));
    let expected = solver.solve(good.clone()).await.unwrap();

    for bad in [f64::NAN, -1.0, f64::INFINITY] {
        let mut density = good.clone();
        (density[(17 * 3 + 2) * 11 + 9], density[659]) = (bad, bad);
        let message = solver.solve(density).await.unwrap_err().to_string();
        assert!(
            message.contains("cell [17, 2, 9]") && message.contains(&bad.to_string()),
            "{message}"
        );
        assert!(matches!(solver.solve_rate(good.clone()).await, Err(Error::NoDensity)));
    }
    assert!(matches!(solver.solve(vec![f64::MAX; 660]).await, Err(Error::Overflow)));
    assert!(matches!(solver.solve(vec![1.0; 659]).await, Err(Error::Size { found: 659, .. })));

    let misfit = Gravity {
        potential: vec![f64::NAN; 660],
        acceleration: [vec![], vec![1.0], vec![1.0; 999]],
    };
    assert_eq!(solver.solve_into(good, misfit).await.unwrap(), expected);
    assert!(matches!(solver.solve_rate(vec![f64::NAN; 660]).await, Err(Error::Source { .. })));
}

#[tokio::test]
async fn bad_settings_and_fields_are_refused() {
    let (pool, mesh) = (open(Backend::Cpu).await, Mesh::uniform(1));
    for theta in [0.33, 0.51, f64::NAN] {
        let refused = Solver::new(&pool, mesh.tree.clone(), at_theta(theta)).await;
        assert!(matches!(refused, Err(Error::Theta(_))));
    }
    for (shape, width) in [([1 << 20; 3], 1.0), ([4, 0, 4], 1.0), ([4; 3], 0.0)] {
        assert!(ArraySolver::new(&pool, shape, width, Settings::default()).await.is_err());
    }

    let mut solver = mesh.solver(&pool, Settings::default()).await;
    let field =
        async |subgrids, variables| [Field::zeroed(pool.cpu(), subgrids, variables).await.unwrap()];
    for (density, mut gravity) in
        [(field(7, 1).await, field(8, 4).await), (field(8, 1).await, field(8, 3).await)]
    {
        assert!(matches!(solver.solve(&density, &mut gravity).await, Err(Error::Size { .. })));
    }
    assert!(matches!(solver.solve(&[], &mut []).await, Err(Error::Size { .. })));
    let mut both = field(8, 1).await;
    solver.solve(&both, &mut field(8, 4).await).await.unwrap();
    assert!(matches!(solver.solve_rate(&both.clone(), &mut both).await, Err(Error::Device(_))));
}

async fn cancelled_solves_do_not_reach_the_next(pool: Pool) {
    let mesh = Mesh::adaptive(3);
    let mut solver = mesh.solver(&pool, at_theta(0.5)).await;
    let (kept, cancelled) = (Arc::new(mesh.lopsided()), Arc::new(random(mesh.len(), 10, 0.0..1.0)));
    let expected = bits(&solver.solve_host(kept.clone()).await.unwrap());
    // Each round gives up after one more wake-up, until the solve is let finish.
    for wake_ups in 0.. {
        let mut solve = Box::pin(solver.solve_host(cancelled.clone()));
        let mut polls = 0;
        let finished = std::future::poll_fn(|context| {
            polls += 1;
            if polls > wake_ups { None.into() } else { solve.poll_unpin(context).map(Some) }
        });
        let finished = finished.await.is_some();
        drop(solve);
        assert!(bits(&solver.solve_host(kept.clone()).await.unwrap()) == expected, "{wake_ups}");
        if finished {
            break;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn cancellation_on_a_shuffled_device() {
    let builder =
        Pool::builder().gpus([0, 0]).backend(Backend::Sim { seed: 1 }).staging_bytes(4 << 20);
    // Spawning also shows that the solver's futures are `Send`.
    tokio::spawn(cancelled_solves_do_not_reach_the_next(builder.open().await.unwrap()))
        .await
        .unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a GPU"]
async fn gpu_cancellation() {
    let builder = Pool::builder().gpus([0, 0]).backend(Backend::Cuda).staging_bytes(4 << 20);
    cancelled_solves_do_not_reach_the_next(builder.open().await.unwrap()).await;
}

async fn warm_solves_allocate_nothing(pool: Pool, mesh: Mesh) {
    let leaves = mesh.tree.leaves().len();
    let density = Arc::new(mesh.lopsided());
    let mut solver = mesh.solver(&pool, at_theta(0.5)).await;
    solver.solve_host(density.clone()).await.unwrap();
    let used = pool.devices()[0].stats().device_bytes_in_use;
    assert!(used <= Solver::device_bytes(leaves) && used <= 200 * mesh.len() as u64, "{used}");

    let resident = scatter(&solver, 1, &density).await;
    let mut gravity = scatter(&solver, 4, &vec![0.0; 4 * mesh.len()]).await;
    solver.solve(&resident, &mut gravity).await.unwrap();
    let warm = pool.devices()[0].stats().driver_allocations;
    for _ in 0..5 {
        solver.solve_host(density.clone()).await.unwrap();
        solver.solve(&resident, &mut gravity).await.unwrap();
    }
    assert_eq!(pool.devices()[0].stats().driver_allocations, warm);
}

#[tokio::test(flavor = "multi_thread")]
async fn warm_solves_on_the_cpu() {
    warm_solves_allocate_nothing(open(Backend::Cpu).await, Mesh::uniform(3)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a GPU"]
async fn gpu_warm_solves() {
    // A move to another site would allocate.
    let pool = Pool::builder().backend(Backend::Cuda).gpus([0]).spill(Spill::Never).open().await;
    warm_solves_allocate_nothing(pool.unwrap(), Mesh::uniform(4)).await;
}
