//! Trees, densities and the direct sum that the tests share.
#![allow(dead_code, reason = "each test binary uses a part")]

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;
use tigerlily_fmm::{Gravity, SELF_POTENTIAL, Settings, Solver};
use tigerlily_kernels::Field;
use tigerlily_mesh::{CELLS, Domain, Key, Tree, cell_coordinates};
use tigerlily_runtime::{Backend, Pool};

pub type Point = [f64; 3];

pub async fn open(backend: Backend) -> Pool {
    Pool::builder().backend(backend).open().await.unwrap()
}

/// A field at each of a solver's homes, from the start of `values`.
pub async fn scatter(solver: &Solver, variables: usize, values: &[f64]) -> Vec<Field> {
    let (mut fields, stride) = (Vec::new(), variables * CELLS);
    for (device, leaves) in solver.homes() {
        let values = &values[leaves.start * stride..leaves.end * stride];
        fields.push(Field::upload(device, variables, values).await.unwrap());
    }
    fields
}

pub fn at_theta(theta: f64) -> Settings {
    Settings { theta, ..Settings::default() }
}

pub fn norm(v: Point) -> f64 {
    v.iter().map(|c| c * c).sum::<f64>().sqrt()
}

pub fn minus(a: Point, b: Point) -> Point {
    [0, 1, 2].map(|axis| a[axis] - b[axis])
}

pub fn random(len: usize, seed: u64, range: std::ops::Range<f64>) -> Vec<f64> {
    let mut rng = StdRng::seed_from_u64(seed);
    (0..len).map(|_| rng.random_range(range.clone())).collect()
}

pub fn bits(gravity: &Gravity) -> Vec<u64> {
    let variables = [&gravity.potential].into_iter().chain(&gravity.acceleration);
    variables.flatten().map(|value| value.to_bits()).collect()
}

/// Cells in space, in the order of a solver's values.
pub struct Cells {
    pub centres: Vec<Point>,
    pub widths: Vec<f64>,
}

impl Cells {
    pub fn of_array([nx, ny, nz]: [usize; 3], width: f64) -> Self {
        let centre = |i: usize| [i / nz / ny, i / nz % ny, i % nz].map(|c| c as f64 * width);
        Self { centres: (0..nx * ny * nz).map(centre).collect(), widths: vec![width; nx * ny * nz] }
    }

    pub fn sample(&self, density: impl Fn(Point) -> f64) -> Vec<f64> {
        self.centres.iter().map(|&centre| density(centre)).collect()
    }

    pub fn masses(&self, density: &[f64]) -> Vec<f64> {
        density.iter().zip(&self.widths).map(|(density, width)| density * width.powi(3)).collect()
    }

    /// φ and g in each of `targets`, summed over all cells.
    pub fn direct_sum(&self, density: &[f64], targets: &[usize]) -> Vec<(f64, Point)> {
        let sources = self.centres.iter().copied().zip(self.masses(density));
        let sources: Vec<_> = sources.filter(|&(_, mass)| mass != 0.0).collect();
        let sum = |&target: &usize| {
            let mut potential = SELF_POTENTIAL * density[target] * self.widths[target].powi(2);
            let mut pull = [0.0; 3];
            for &(centre, mass) in sources.iter().filter(|source| source.0 != self.centres[target])
            {
                let towards = minus(centre, self.centres[target]);
                let inverse = 1.0 / norm(towards);
                potential -= mass * inverse;
                pull = [0, 1, 2].map(|axis| pull[axis] + mass * inverse.powi(3) * towards[axis]);
            }
            (potential, pull)
        };
        targets.par_iter().map(sum).collect()
    }

    /// The mass-weighted errors of φ and g, over every `step`th cell that has mass.
    pub fn weighted_errors(&self, density: &[f64], gravity: &Gravity, step: usize) -> (f64, f64) {
        let targets: Vec<_> =
            (0..density.len()).filter(|&i| density[i] > 0.0).step_by(step).collect();
        let masses = self.masses(density);
        let mut sums = [0.0; 4];
        for (&i, (potential, pull)) in targets.iter().zip(self.direct_sum(density, &targets)) {
            let missed = norm(minus(acceleration(gravity, i), pull));
            let terms =
                [(gravity.potential[i] - potential).abs(), potential.abs(), missed, norm(pull)];
            sums = [0, 1, 2, 3].map(|term| sums[term] + masses[i] * terms[term]);
        }
        (sums[0] / sums[1], sums[2] / sums[3])
    }
}

pub fn acceleration(gravity: &Gravity, cell: usize) -> Point {
    gravity.acceleration.each_ref().map(|component| component[cell])
}

/// A tree in [−1, 1]³, and its leaf cells.
pub struct Mesh {
    pub tree: Arc<Tree>,
    pub cells: Cells,
}

impl Mesh {
    pub fn new(refine: impl Fn(Key) -> bool) -> Self {
        let domain = Domain::centred(1.0).unwrap();
        let tree = Arc::new(Tree::build(domain, usize::MAX, refine).unwrap());
        let cells = tree.leaves().iter().flat_map(|&key| (0..CELLS).map(move |cell| (key, cell)));
        let (centres, widths) = cells
            .map(|(key, cell)| {
                let centre = domain.cell_centre(key, cell_coordinates(cell).map(|c| c as i32));
                (centre, domain.cell_width(key.level()))
            })
            .unzip();
        Self { tree, cells: Cells { centres, widths } }
    }

    pub fn uniform(depth: u8) -> Self {
        Self::new(|key| key.level() < depth)
    }

    /// Refined down to `depth` around one off-centre point, so that leaves of several levels meet.
    pub fn adaptive(depth: u8) -> Self {
        Self::new(|key| {
            let holder = [0.7, 0.4, 0.8].map(|c| (c * f64::from(1 << key.level())) as u32);
            key.level() < depth && key.position() == holder
        })
    }

    pub fn len(&self) -> usize {
        self.cells.centres.len()
    }

    pub async fn solver(&self, pool: &Pool, settings: Settings) -> Solver {
        Solver::new(pool, self.tree.clone(), settings).await.unwrap()
    }

    pub async fn solve(&self, settings: Settings, density: &[f64]) -> Gravity {
        let mut solver = self.solver(&open(Backend::Cpu).await, settings).await;
        solver.solve_host(density.to_vec()).await.unwrap()
    }

    /// Three unequal clumps, roughened cell by cell, with no symmetry at all.
    pub fn lopsided(&self) -> Vec<f64> {
        let clumps = [
            ([0.35, -0.15, 0.5], 0.25, 1.0),
            ([-0.4, 0.3, 0.1], 0.15, 3.0),
            ([0.1, -0.6, -0.5], 0.3, 0.4),
        ];
        let smooth = self.cells.sample(|at| {
            let clump = |&(centre, size, peak): &(Point, f64, f64)| {
                peak * (-(norm(minus(at, centre)) / size).powi(2)).exp()
            };
            clumps.iter().map(clump).sum()
        });
        smooth.iter().zip(random(self.len(), 1, 0.5..1.5)).map(|(a, b)| a * b).collect()
    }
}
