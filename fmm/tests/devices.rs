//! One input gives the same bits on every device, by every path.

mod common;

use common::{Mesh, at_theta, bits, open, random, scatter};
use tigerlily_fmm::{ArraySolver, Gravity, Solver, cuda_sources};
use tigerlily_kernels::{CELLS, Codegen, Isa};
use tigerlily_runtime::{Backend, Pool, Source, Spill};

/// The bits of both solves, which must be the same for host and resident data.
async fn outcome(pool: &Pool, mesh: &Mesh, theta: f64, codegen: Codegen) -> Vec<u64> {
    let (density, rate) = (mesh.lopsided(), random(mesh.len(), 6, -1.0..1.0));
    let solver = Solver::with_codegen(pool, mesh.tree.clone(), at_theta(theta), codegen);
    let mut solver = solver.await.unwrap();
    let on_host = solver.solve_host(density.clone()).await.unwrap();
    let rate_on_host = solver.solve_rate_host(rate.clone()).await.unwrap();

    // Another density comes between, so that nothing passes by being left over.
    solver.solve_host(random(mesh.len(), 7, 0.0..1.0)).await.unwrap();
    let (nans, mut rows, mut rate_rows) = (vec![f64::NAN; 4 * mesh.len()], Vec::new(), Vec::new());
    let (mut gravity, mut potential_rate) =
        (scatter(&solver, 4, &nans).await, scatter(&solver, 1, &nans).await);
    let (density, rate) = (scatter(&solver, 1, &density).await, scatter(&solver, 1, &rate).await);
    solver.solve(&density, &mut gravity).await.unwrap();
    solver.solve_rate(&rate, &mut potential_rate).await.unwrap();
    for (part, (device, _)) in solver.homes().enumerate() {
        rows.extend(gravity[part].download(device).await.unwrap());
        rate_rows.extend(potential_rate[part].download(device).await.unwrap());
    }

    let variable = |v: usize| rows.chunks(CELLS).skip(v).step_by(4).flatten().copied().collect();
    let resident = Gravity { potential: variable(0), acceleration: [1, 2, 3].map(variable) };
    assert!(bits(&resident) == bits(&on_host) && rate_rows == rate_on_host);
    bits(&on_host).into_iter().chain(rate_on_host.into_iter().map(f64::to_bits)).collect()
}

async fn on_cpu(mesh: &Mesh, theta: f64) -> Vec<u64> {
    outcome(&open(Backend::Cpu).await, mesh, theta, Codegen::default()).await
}

#[tokio::test]
async fn every_simd_width_agrees() {
    let (mesh, pool) = (Mesh::adaptive(3), open(Backend::Cpu).await);
    let expected = on_cpu(&mesh, 0.45).await;
    for isa in Isa::available() {
        let codegen = Codegen { isa, ..Codegen::default() };
        assert!(outcome(&pool, &mesh, 0.45, codegen).await == expected, "{isa}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn thread_counts_and_tight_budgets_agree() {
    let mesh = Mesh::adaptive(4);
    let expected = on_cpu(&mesh, 0.5).await;
    for (threads, streams, depth, staging) in
        [(1, 1, 1, 140_000), (3, 2, 2, 1 << 20), (16, 32, 64, 1 << 24)]
    {
        let config =
            Pool::builder().backend(Backend::Cpu).threads(threads).streams_per_gpu(streams);
        let pool = config.queue_depth(depth).staging_bytes(staging).open().await.unwrap();
        assert!(outcome(&pool, &mesh, 0.5, Codegen::default()).await == expected, "{threads}");
    }
}

async fn any_pool_agrees(backend: impl Fn(u64) -> Backend) {
    let spills = [Spill::Faster, Spill::Busy, Spill::Never];
    for mesh in [Mesh::uniform(0), Mesh::uniform(2), Mesh::adaptive(5)] {
        let expected = on_cpu(&mesh, 0.45).await;
        for case in 0..12 {
            let config = Pool::builder().backend(backend(case as u64)).gpus(vec![0; 1 + case % 4]);
            let config = config.streams_per_gpu([1, 8, 128][case % 3]).spill(spills[case / 4]);
            // Small batches make many chunks.
            let config = config.max_batch([1, 50][case % 2]).queue_depth([128, 1, 5][case / 4]);
            let pool = config.clone().open().await.unwrap();
            assert!(
                outcome(&pool, &mesh, 0.45, Codegen::default()).await == expected,
                "{config:?}"
            );
            assert!(
                mesh.tree.depth() == 0 || pool.gpus().iter().all(|gpu| gpu.stats().launches > 0)
            );
        }
    }
    // Only some children of an array's subgrids exist, and its leaves are not in Morton order.
    let (shape, mut results) = ([70, 33, 50], Vec::new());
    for config in
        [Pool::builder().backend(Backend::Cpu), Pool::builder().backend(backend(0)).gpus([0; 3])]
    {
        let mut solver =
            ArraySolver::new(&config.open().await.unwrap(), shape, 0.1, at_theta(0.34))
                .await
                .unwrap();
        results.push(bits(&solver.solve(random(70 * 33 * 50, 2, 0.0..1.0)).await.unwrap()));
    }
    assert!(results[0] == results[1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn shuffled_pools_agree() {
    any_pool_agrees(|seed| Backend::Sim { seed }).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a GPU"]
async fn gpu_pools_agree() {
    any_pool_agrees(|_| Backend::Cuda).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a GPU"]
async fn gpu_agrees_with_the_cpu_on_trees() {
    let gpu = open(Backend::Cuda).await;
    for mesh in [Mesh::uniform(0), Mesh::uniform(1), Mesh::uniform(4), Mesh::adaptive(7)] {
        for theta in [0.34, 0.45, 0.5] {
            let expected = on_cpu(&mesh, theta).await;
            for matrix_unit in [true, false] {
                let codegen = Codegen { matrix_unit, ..Codegen::default() };
                let same = outcome(&gpu, &mesh, theta, codegen).await == expected;
                assert!(same, "depth {}, θ {theta}, {codegen:?}", mesh.tree.depth());
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a GPU"]
async fn gpu_agrees_with_the_cpu_on_arrays_with_extreme_values() {
    let pools = [open(Backend::Cuda).await, open(Backend::Cpu).await];
    for (shape, exponents) in [([70, 33, 129], -760.0..0.0), ([5, 600, 9], -760.0..-690.0)] {
        let exponents = random(shape.iter().product(), 8, exponents);
        let density: Vec<f64> = exponents.into_iter().map(f64::exp).collect();
        let mut results = Vec::new();
        for pool in &pools {
            let mut solver = ArraySolver::new(pool, shape, 0.1, at_theta(0.34)).await.unwrap();
            results.push(bits(&solver.solve(density.clone()).await.unwrap()));
        }
        assert!(results[0] == results[1], "{shape:?}");
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_every_kernel() {
    for (name, source) in cuda_sources(Codegen::default()).unwrap() {
        for capability in [(7, 5), (8, 0), (9, 0)] {
            let cubin = Source::cuda(&source)
                .compile(&format!("{name}_kernel"), capability)
                .unwrap_or_else(|e| panic!("{name}: {e}"));
            assert!(cubin.windows(name.len()).any(|bytes| bytes == name.as_bytes()));
        }
    }
}
