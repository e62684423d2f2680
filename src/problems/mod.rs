//! The problems that `run` can set up. Each is one file, with its own options.

mod solid_sphere;

use anyhow::Result;
use clap::{ArgMatches, Args, Command};
use tigerlily_mesh::{Domain, Key};

pub const PROBLEMS: &[ProblemKind] =
    &[ProblemKind::of::<solid_sphere::SolidSphere>("solid_sphere")];

/// A distribution of mass, with the rule that refines the grid around it.
pub trait Problem: Send + Sync {
    /// Refuses settings that make no sense in this box.
    fn check(&self, domain: &Domain) -> Result<()>;

    /// Whether this subgrid should be split, if its level allows.
    fn wants_refinement(&self, domain: &Domain, subgrid: Key) -> bool;

    /// The mean density of the cubic cell with this centre and width.
    fn density(&self, centre: [f64; 3], width: f64) -> f64;

    fn exact_solution(&self) -> Option<&dyn ExactSolution>;
}

/// What a solve should give, were the cells infinitely small.
pub trait ExactSolution: Sync {
    fn mass(&self) -> f64;

    /// The potential and the acceleration at a point.
    fn gravity(&self, point: [f64; 3]) -> (f64, [f64; 3]);
}

/// A value of the option `problem`.
pub struct ProblemKind {
    pub name: &'static str,
    pub add_options: fn(Command) -> Command,
    pub set_up: fn(&ArgMatches, &Domain) -> Result<Box<dyn Problem>>,
}

impl ProblemKind {
    const fn of<P: Problem + Args + 'static>(name: &'static str) -> Self {
        Self {
            name,
            add_options: P::augment_args,
            set_up: |options, domain| {
                let problem = P::from_arg_matches(options)?;
                problem.check(domain)?;
                Ok(Box::new(problem))
            },
        }
    }
}
