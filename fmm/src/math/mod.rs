//! The arithmetic of the method, for any [`Real`](tigerlily_kernels::Real).
//!
//! Lengths are in cell widths of the level at hand and masses are mean densities, so nothing here
//! depends on the level or on the size of the domain. `docs/gravity.md` gives the formulae.
//!
//! `OUTPUTS` is [`GRAVITY`] or [`RATE`], and chooses the solve. A rate has either sign and is
//! expanded about the density's centres of mass, so it has dipoles; it has no torque to correct.

mod expansion;
mod interaction;
mod moments;
mod tensor;

pub(crate) use expansion::{Expansion, with_units};
pub(crate) use interaction::{Separation, Sums};
pub(crate) use moments::{Balance, Moments};
pub(crate) use tensor::{Linear, Vector};

/// The numbers that a solve for the density gives each leaf cell: φ and g.
pub(crate) const GRAVITY: usize = 4;
/// Those that a solve for its rate of change gives: ∂φ/∂t.
pub(crate) const RATE: usize = 1;
