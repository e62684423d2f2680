//! One input gives the same bits on every device, by every path.

mod common;

use common::{Mesh, at_theta, bits, open, random};
use tigerlily_fmm::{ArraySolver, Gravity, Solver, cuda_sources};
use tigerlily_kernels::{CELLS, Codegen, Field, Isa};
use tigerlily_runtime::{Backend, Device, compile_cubin};

/// The bits of both solves, which must be the same for host and resident data.
async fn outcome(device: &Device, mesh: &Mesh, theta: f64, codegen: Codegen) -> Vec<u64> {
    let (density, rate) = (mesh.lopsided(), random(mesh.len(), 6, -1.0..1.0));
    let solver = Solver::with_codegen(device, mesh.tree.clone(), at_theta(theta), codegen);
    let mut solver = solver.await.unwrap();
    let on_host = solver.solve_host(density.clone()).await.unwrap();
    let rate_on_host = solver.solve_rate_host(rate.clone()).await.unwrap();

    // Another density comes between, so that nothing passes by being left over.
    solver.solve_host(random(mesh.len(), 7, 0.0..1.0)).await.unwrap();
    let poisoned = async |variables| {
        Field::upload(device, variables, &vec![f64::NAN; variables * mesh.len()]).await.unwrap()
    };
    let (mut gravity, mut potential_rate) = (poisoned(4).await, poisoned(1).await);
    solver.solve(&Field::upload(device, 1, &density).await.unwrap(), &mut gravity).await.unwrap();
    let rate = Field::upload(device, 1, &rate).await.unwrap();
    solver.solve_rate(&rate, &mut potential_rate).await.unwrap();

    let rows = gravity.download(device).await.unwrap();
    let variable = |v: usize| rows.chunks(CELLS).skip(v).step_by(4).flatten().copied().collect();
    let resident = Gravity { potential: variable(0), acceleration: [1, 2, 3].map(variable) };
    assert!(bits(&resident) == bits(&on_host));
    assert!(potential_rate.download(device).await.unwrap() == rate_on_host);
    bits(&on_host).into_iter().chain(rate_on_host.into_iter().map(f64::to_bits)).collect()
}

async fn on_cpu(mesh: &Mesh, theta: f64) -> Vec<u64> {
    outcome(&open(Backend::Cpu).await, mesh, theta, Codegen::default()).await
}

#[tokio::test]
async fn every_simd_width_agrees() {
    let (mesh, device) = (Mesh::adaptive(3), open(Backend::Cpu).await);
    let expected = on_cpu(&mesh, 0.45).await;
    for isa in Isa::available() {
        let codegen = Codegen { isa, ..Codegen::default() };
        assert!(outcome(&device, &mesh, 0.45, codegen).await == expected, "{isa}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn thread_counts_and_tight_budgets_agree() {
    let mesh = Mesh::adaptive(4);
    let expected = on_cpu(&mesh, 0.5).await;
    for (threads, streams, depth, staging) in
        [(1, 1, 1, 140_000), (3, 2, 2, 1 << 20), (16, 32, 64, 1 << 24)]
    {
        let builder = Device::builder().backend(Backend::Cpu).threads(threads).streams(streams);
        let device = builder.queue_depth(depth).staging_bytes(staging).open().await.unwrap();
        assert!(outcome(&device, &mesh, 0.5, Codegen::default()).await == expected, "{threads}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn shuffled_completions_agree() {
    let mesh = Mesh::adaptive(4);
    let expected = on_cpu(&mesh, 0.5).await;
    for seed in 0..6 {
        // Little staging makes many chunks.
        let builder = Device::builder().backend(Backend::Sim { seed }).staging_bytes(2 << 20);
        let device = builder.open().await.unwrap();
        assert!(outcome(&device, &mesh, 0.5, Codegen::default()).await == expected, "seed {seed}");
    }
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
    let devices = [open(Backend::Cuda).await, open(Backend::Cpu).await];
    for (shape, exponents) in [([70, 33, 129], -760.0..0.0), ([5, 600, 9], -760.0..-690.0)] {
        let exponents = random(shape.iter().product(), 8, exponents);
        let density: Vec<f64> = exponents.into_iter().map(f64::exp).collect();
        let mut results = Vec::new();
        for device in &devices {
            let mut solver = ArraySolver::new(device, shape, 0.1, at_theta(0.34)).await.unwrap();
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
            let cubin =
                compile_cubin(&source, capability).unwrap_or_else(|e| panic!("{name}: {e}"));
            assert!(cubin.windows(name.len()).any(|bytes| bytes == name.as_bytes()));
        }
    }
}
