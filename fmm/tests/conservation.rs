//! The symmetries that keep momentum, angular momentum and energy in a simulation.

mod common;

use common::{Mesh, Point, acceleration, at_theta, norm, open, random};
use tigerlily_fmm::Settings;
use tigerlily_runtime::Backend;

/// |Σ v| / Σ |v|, with a compensated sum so that the test adds no error of its own.
fn imbalance(vectors: impl Iterator<Item = Point>) -> f64 {
    let (mut sum, mut lost, mut size) = ([0.0; 3], [0.0; 3], 0.0);
    for vector in vectors {
        for axis in 0..3 {
            let term = vector[axis] - lost[axis];
            let next = sum[axis] + term;
            (sum[axis], lost[axis]) = (next, next - sum[axis] - term);
        }
        size += norm(vector);
    }
    norm(sum) / size
}

async fn net_force_and_torque(mesh: &Mesh, density: &[f64], settings: Settings) -> (f64, f64) {
    let gravity = mesh.solve(settings, density).await;
    let masses = mesh.cells.masses(density);
    let force = |i: usize| acceleration(&gravity, i).map(|g| masses[i] * g);
    let torque = |i: usize| {
        let ([x, y, z], [fx, fy, fz]) = (mesh.cells.centres[i], force(i));
        [y * fz - z * fy, z * fx - x * fz, x * fy - y * fx]
    };
    (imbalance((0..mesh.len()).map(force)), imbalance((0..mesh.len()).map(torque)))
}

#[tokio::test]
async fn net_force_and_torque_vanish() {
    for mesh in [Mesh::uniform(0), Mesh::uniform(2), Mesh::adaptive(5)] {
        let mostly_empty = random(mesh.len(), 4, -30.0..1.0).iter().map(|d| d.max(0.0)).collect();
        for density in [mesh.lopsided(), mostly_empty] {
            for theta in [0.34, 0.4, 0.5] {
                let (force, torque) = net_force_and_torque(&mesh, &density, at_theta(theta)).await;
                assert!(force <= 1e-13 && torque <= 1e-13, "θ {theta}: {force:e}, {torque:e}");
            }
        }
    }
}

#[tokio::test]
async fn without_the_correction_a_torque_remains() {
    let mesh = Mesh::adaptive(3);
    let settings = Settings { correct_angular_momentum: false, ..Settings::default() };
    let (force, torque) = net_force_and_torque(&mesh, &mesh.lopsided(), settings).await;
    assert!(force <= 1e-13 && torque > 1e-8, "{force:e}, {torque:e}");
}

#[tokio::test]
async fn the_two_solves_are_reciprocal() {
    let pool = open(Backend::Cpu).await;
    for (mesh, theta) in
        [(Mesh::uniform(2), 0.34), (Mesh::adaptive(5), 0.34), (Mesh::adaptive(4), 0.5)]
    {
        let (density, rate) = (mesh.lopsided(), random(mesh.len(), 5, -1.0..1.0));
        let mut solver = mesh.solver(&pool, at_theta(theta)).await;
        let potential = solver.solve_host(density.clone()).await.unwrap().potential;
        let potential_rate = solver.solve_rate_host(rate.clone()).await.unwrap();

        let (masses, mass_rates) = (mesh.cells.masses(&density), mesh.cells.masses(&rate));
        let terms = |i: usize| [masses[i] * potential_rate[i], -mass_rates[i] * potential[i]];
        let missed = imbalance((0..mesh.len()).flat_map(terms).map(|term| [term, 0.0, 0.0]));
        assert!(missed <= 1e-13, "θ {theta}: {missed:e}");
    }
}
