//! The solver against a direct sum over cells. `--nocapture` prints the errors.

mod common;

use common::{Cells, Mesh, acceleration, at_theta, minus, norm, open, random};
use tigerlily_fmm::{ArraySolver, Method, SELF_POTENTIAL, Settings};
use tigerlily_runtime::Backend;

const THETAS: [f64; 4] = [0.34, 0.4, 0.45, 0.5];

/// Checks the mass-weighted error of g against a limit for each of [`THETAS`].
async fn check_weighted(name: &str, mesh: &Mesh, density: &[f64], step: usize, limits: [f64; 4]) {
    for (theta, limit) in THETAS.into_iter().zip(limits) {
        let gravity = mesh.solve(at_theta(theta), density).await;
        let (potential, pull) = mesh.cells.weighted_errors(density, &gravity, step);
        println!("{name}, θ {theta}: φ {potential:.1e}, g {pull:.2e}");
        assert!(pull <= limit && potential <= limit / 10.0, "{name}, θ {theta}");
    }
}

#[tokio::test]
async fn sphere() {
    // Refined where a cell, or a ghost two cells past a face, is within √⅓ of the origin.
    let mesh = Mesh::new(|key| {
        let half = 4 << key.level();
        let gap = |axis: usize, ghosts: i32| {
            let first = 8 * key.position()[axis] as i32 - half;
            let nearest = 0.clamp(first - ghosts, first + 7 + ghosts);
            (f64::from(nearest) + 0.5) / f64::from(half)
        };
        let distance =
            |face: usize| norm([0, 1, 2].map(|axis| gap(axis, 2 * i32::from(axis == face))));
        key.level() < 3 && (0..3).any(|face| distance(face).powi(2) < 1.0 / 3.0)
    });
    assert_eq!(mesh.tree.leaves().len(), 288);
    let fraction_inside = |at, width: f64| {
        let from_centre = minus(at, [0.25, 0.0, 0.0]);
        if norm(from_centre) > 1.0 / 3.0 + width {
            return 0.0;
        }
        let sample =
            |i: u32| [i % 25, i / 25 % 25, i / 625].map(|c| (f64::from(c) - 12.0) / 25.0 * width);
        (0..15625).filter(|&i| norm(minus(from_centre, sample(i))) < 1.0 / 3.0).count() as f64
            / 15625.0
    };
    let density = mesh.cells.sample(|at| fraction_inside(at, 1.0 / 32.0));
    check_weighted("sphere", &mesh, &density, 1, [6e-4, 7e-4, 2e-3, 3.3e-3]).await;
}

#[tokio::test]
async fn lopsided_on_a_uniform_tree() {
    let mesh = Mesh::uniform(2);
    check_weighted("lopsided", &mesh, &mesh.lopsided(), 7, [5e-4, 6e-4, 1.6e-3, 3.3e-3]).await;
}

#[tokio::test]
async fn lopsided_across_refinement_boundaries() {
    let mesh = Mesh::adaptive(4);
    check_weighted("adaptive", &mesh, &mesh.lopsided(), 17, [8e-4, 8e-4, 1.8e-3, 3.6e-3]).await;
}

#[tokio::test]
async fn empty_cells_around_a_light_and_a_heavy_point() {
    let mesh = Mesh::uniform(2);
    let cell_at = |at: [i32; 3]| {
        let centre = at.map(|c| (f64::from(c) - 15.5) / 16.0);
        mesh.cells.centres.iter().position(|&other| other == centre).unwrap()
    };
    let limits = [(5e-3, 0.15), (5e-3, 0.15), (7e-3, 0.2), (7e-3, 0.2)];
    for (theta, (mean_limit, worst_limit)) in THETAS.into_iter().zip(limits) {
        for (light, heavy) in
            [([5, 9, 20], [25, 18, 7]), ([8, 8, 8], [23, 23, 23]), ([3, 16, 15], [20, 17, 12])]
        {
            let mut density = vec![0.0; mesh.len()];
            (density[cell_at(light)], density[cell_at(heavy)]) = (1.0, 1000.0);
            let gravity = mesh.solve(at_theta(theta), &density).await;
            let empty: Vec<_> = (0..mesh.len()).filter(|&i| density[i] == 0.0).collect();
            let exact = mesh.cells.direct_sum(&density, &empty);
            let error = |(&i, (_, pull))| norm(minus(acceleration(&gravity, i), pull)) / norm(pull);
            let errors: Vec<f64> = empty.iter().zip(exact).map(error).collect();
            let mean = errors.iter().sum::<f64>() / errors.len() as f64;
            let worst = errors.iter().copied().fold(0.0, f64::max);
            println!("empty cells, θ {theta}: mean {mean:.1e}, worst {worst:.3}");
            assert!(mean <= mean_limit && worst <= worst_limit, "θ {theta}");
        }
    }
}

#[tokio::test]
async fn the_faint_tail_of_a_gaussian() {
    let mesh = Mesh::uniform(2);
    let density = mesh.cells.sample(|at| (-0.5 * (norm(at) / 0.1).powi(2)).exp());
    let targets: Vec<_> = (0..mesh.len()).step_by(7).collect();
    let exact = mesh.cells.direct_sum(&density, &targets);
    for (theta, limit) in THETAS.into_iter().zip([0.1, 0.1, 0.3, 0.3]) {
        let gravity = mesh.solve(at_theta(theta), &density).await;
        let error = |(&i, &(_, pull)): (_, &(f64, _))| {
            norm(minus(acceleration(&gravity, i), pull)) / norm(pull)
        };
        let errors: Vec<f64> = targets.iter().zip(&exact).map(error).collect();
        let mean = errors.iter().sum::<f64>() / errors.len() as f64;
        let (worst, weighted) = (
            errors.iter().copied().fold(0.0, f64::max),
            mesh.cells.weighted_errors(&density, &gravity, 7).1,
        );
        println!("Gaussian, θ {theta}: weighted {weighted:.1e}, mean {mean:.3}, worst {worst:.2}");
        assert!(mean <= limit && weighted <= limit / 50.0, "θ {theta}");
    }
}

#[tokio::test]
async fn rate_with_signed_sources() {
    for mesh in [Mesh::uniform(2), Mesh::adaptive(4)] {
        let density = mesh.lopsided();
        let wave = mesh.cells.sample(|[x, y, z]| (7.0 * x + 3.0 * y).sin() + z - 0.2);
        let rate: Vec<f64> = density.iter().zip(wave).map(|(a, b)| a * b).collect();
        let mut solver = mesh.solver(&open(Backend::Cpu).await, Settings::default()).await;
        solver.solve_host(density).await.unwrap();
        let found = solver.solve_rate_host(rate.clone()).await.unwrap();

        let targets: Vec<_> = (0..mesh.len()).step_by(17).collect();
        let (mut missed, mut size) = (0.0, 0.0);
        for (&i, (exact, _)) in targets.iter().zip(mesh.cells.direct_sum(&rate, &targets)) {
            (missed, size) = (missed + (found[i] - exact).abs(), size + exact.abs());
        }
        println!("rate: {:.1e}", missed / size);
        assert!(missed <= 1e-3 * size);
    }
}

#[tokio::test]
async fn arrays_of_any_shape() {
    let pool = open(Backend::Cpu).await;
    let shapes =
        [[1, 1, 1], [8, 8, 8], [3, 7, 2], [9, 8, 8], [17, 33, 9], [300, 3, 8], [2, 1, 700]];
    for shape in shapes {
        let cells = Cells::of_array(shape, 0.3);
        let density = random(cells.centres.len(), 2, 0.0..1.0);
        let mut solver = ArraySolver::new(&pool, shape, 0.3, Settings::default()).await.unwrap();
        let gravity = solver.solve(density.clone()).await.unwrap();
        if shape == [1, 1, 1] {
            assert_eq!(gravity.potential, [SELF_POTENTIAL * density[0] * (0.3 * 0.3)]);
            continue;
        }
        let (potential, pull) = cells.weighted_errors(&density, &gravity, 1);
        println!("{shape:?}: φ {potential:.1e}, g {pull:.1e}");
        // A single subgrid is summed directly.
        let limit = if shape.iter().all(|&side| side <= 8) { 1e-14 } else { 2.5e-3 };
        assert!(pull <= limit && potential <= limit / 10.0, "{shape:?}");
    }
}

#[test]
fn self_potential_is_that_of_a_uniform_cube() {
    // Each face subtends a pyramid whose potential at the apex is −¼ ∫ dA / r over that face.
    let samples = 2000;
    let at = |i: u32| (f64::from(i) + 0.5) / f64::from(samples) - 0.5;
    let face = (0..samples * samples).map(|i| 1.0 / norm([at(i % samples), at(i / samples), 0.5]));
    let potential = -6.0 / 4.0 * face.sum::<f64>() / f64::from(samples * samples);
    assert!((potential - SELF_POTENTIAL).abs() < 1e-6);
}

#[tokio::test]
async fn stencils_agree_with_interaction_lists() {
    let pool = open(Backend::Cpu).await;
    let cases = [(Mesh::uniform(0), 0.5), (Mesh::uniform(1), 1.0 / 3.0), (Mesh::adaptive(3), 0.34)];
    for (mesh, theta) in cases.into_iter().chain([(Mesh::adaptive(4), 0.45)]) {
        let mut results = Vec::new();
        for method in [Method::Stencil, Method::List] {
            let mut solver = mesh.solver(&pool, Settings { method, ..at_theta(theta) }).await;
            let gravity = solver.solve_host(mesh.lopsided()).await.unwrap();
            let rate = solver.solve_rate_host(random(mesh.len(), 3, -1.0..1.0)).await.unwrap();
            let [x, y, z] = gravity.acceleration;
            results.push([gravity.potential, x, y, z, rate]);
        }
        for (stencil, list) in results[0].iter().zip(&results[1]) {
            let size = list.iter().fold(0.0, |size, value| value.abs().max(size));
            assert!(
                stencil.iter().zip(list).all(|(a, b)| (a - b).abs() <= 1e-13 * size),
                "θ {theta}"
            );
        }
    }
}

#[tokio::test]
async fn extreme_densities_scale_exactly_and_underflow_harmlessly() {
    let mesh = Mesh::adaptive(3);
    let density = mesh.lopsided();
    let usual = mesh.solve(Settings::default(), &density).await;
    for scale in [2.0_f64.powi(900), 2.0_f64.powi(-700)] {
        let scaled: Vec<_> = density.iter().map(|density| density * scale).collect();
        let gravity = mesh.solve(Settings::default(), &scaled).await;
        assert!(
            gravity.acceleration[0]
                .iter()
                .zip(&usual.acceleration[0])
                .all(|(a, b)| *a == b * scale)
        );
    }

    // The tail of this clump passes through the subnormal numbers to zero.
    let tail = mesh.cells.sample(|at| (-400.0 * norm(minus(at, [0.4, -0.2, 0.6])).powi(2)).exp());
    assert!(tail.iter().any(|density| density.is_subnormal()) && tail.contains(&0.0));
    let gravity = mesh.solve(Settings::default(), &tail).await;
    assert!(mesh.cells.weighted_errors(&tail, &gravity, 7).1 < 5e-3);

    let vacuum = mesh.solve(Settings::default(), &vec![0.0; mesh.len()]).await;
    assert!(
        vacuum
            .potential
            .iter()
            .chain(vacuum.acceleration.iter().flatten())
            .all(|&value| value == 0.0)
    );
}
