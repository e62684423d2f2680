//! Multipole moments, and the upward pass that builds them.

use tigerlily_kernels::{Bundle, Real, bundle};

use super::RATE;
use super::tensor::{
    Linear, Rank2, Rank3, Vector, plus_cubics, plus_mixed_quadratics, quadratics, rank2_of,
    rank3_of, symmetric_product,
};

/// `1 / mass`, or zero in a cell so light that its moments have lost digits to underflow.
#[inline(always)]
pub(super) fn per_mass<R: Real>(mass: R) -> R {
    R::select(R::splat(1e-300).less_than(mass), R::splat(1.0) / mass, R::splat(0.0))
}

bundle! {
    /// The sums that locate a centre of mass.
    pub(crate) struct Balance<R> {
        mass: R,
        moment: Vector<R>,
    }
}

impl<R: Real> Balance<R> {
    #[inline(always)]
    pub(crate) fn plus(self, mass: R, position: Vector<R>) -> Self {
        Self { mass: self.mass + mass, moment: self.moment.plus_times(mass, position) }
    }

    /// The centre of mass; the origin if there is no mass.
    #[inline(always)]
    pub(crate) fn centre(self) -> Vector<R> {
        self.moment.times(per_mass(self.mass))
    }
}

bundle! {
    /// A cell's moments about its centre of mass.
    pub(crate) struct Moments<R> {
        pub(crate) mass: R,
        /// Zero except in a solve for a rate.
        pub(super) dipole: Vector<R>,
        pub(super) quadrupole: Rank2<R>,
        pub(super) octupole: Rank3<R>,
    }
}

impl<R: Real> Moments<R> {
    /// Adds a point mass at `shift` from the centre.
    #[inline(always)]
    pub(crate) fn plus_point<const OUTPUTS: usize>(mut self, mass: R, shift: Vector<R>) -> Self {
        let squares = quadratics(shift);
        let cubes = plus_cubics(Bundle::zero(), R::splat(1.0), shift, squares);
        self.mass = self.mass + mass;
        if OUTPUTS == RATE {
            self.dipole = self.dipole.plus_times(mass, shift);
        }
        self.quadrupole = self.quadrupole.plus_times(mass, rank2_of(squares, 1.0));
        self.octupole = self.octupole.plus_times(mass, rank3_of(cubes, 1.0));
        self
    }

    /// Adds the moments of a child whose centre is at `shift`.
    #[inline(always)]
    pub(crate) fn plus_child<const OUTPUTS: usize>(self, child: Self, shift: Vector<R>) -> Self {
        let mut sum = self.plus_point::<OUTPUTS>(child.mass, shift);
        // The quadrupole half-way along the shift gives the octupole's two cross terms at once.
        let (mut half_way, mut shifted) = (child.quadrupole, child.quadrupole);
        if OUTPUTS == RATE {
            let cross = rank2_of(plus_mixed_quadratics(Bundle::zero(), child.dipole, shift), 1.0);
            half_way = half_way.plus(cross);
            shifted = half_way.plus(cross);
            sum.dipole = sum.dipole.plus(child.dipole);
        }
        sum.quadrupole = sum.quadrupole.plus(shifted);
        sum.octupole = sum.octupole.plus(child.octupole).plus(symmetric_product(half_way, shift));
        sum
    }

    /// The same moments in the units of the next coarser level.
    #[inline(always)]
    pub(crate) fn coarsened(self) -> Self {
        Self {
            mass: self.mass * (1.0 / 8.0),
            dipole: self.dipole.scaled(1.0 / 16.0),
            quadrupole: self.quadrupole.scaled(1.0 / 32.0),
            octupole: self.octupole.scaled(1.0 / 64.0),
        }
    }
}
