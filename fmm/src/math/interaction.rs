//! What one cell does to another: the one formula behind all four kinds of interaction.

use tigerlily_kernels::{Real, bundle};

use super::moments::per_mass;
use super::tensor::{
    Cubics, Linear, Quadratics, Vector, plus_cubics, plus_mixed_quadratics, quadratics, rank2_dot,
    rank2_of, rank3_dot_twice, rank3_of,
};
use super::{Expansion, GRAVITY, Moments, RATE};

/// The vector from a source to a target, and the powers of its length that a pair needs.
#[derive(Clone, Copy)]
pub(crate) struct Separation<R> {
    vector: Vector<R>,
    quadratics: Quadratics<R>,
    /// 1/r, and so on.
    inverse: R,
    inverse2: R,
    inverse3: R,
    inverse5: R,
    inverse7: R,
}

impl<R: Real> Separation<R> {
    /// A pair that is not `included` is infinitely far apart.
    #[inline(always)]
    pub(crate) fn new(vector: Vector<R>, included: R::Mask) -> Self {
        let quadratics = quadratics(vector);
        let squared = (vector[2] * vector[2]).mul_add(R::splat(3.0), quadratics[0] + quadratics[1]);
        let inverse = R::select(included, squared.rsqrt(), R::splat(0.0));
        let inverse2 = inverse * inverse;
        let inverse3 = inverse2 * inverse;
        let inverse5 = inverse3 * inverse2;
        let inverse7 = inverse5 * inverse2;
        Self { vector, quadratics, inverse, inverse2, inverse3, inverse5, inverse7 }
    }
}

bundle! {
    /// A target's sums over its sources, with constant factors left for the end. A leaf needs only
    /// some of them, and compilers drop the rest.
    pub(crate) struct Sums<R> {
        /// −φ.
        depth: R,
        gradient: Vector<R>,
        /// Σ M R R / r⁵.
        second: Quadratics<R>,
        /// Σ M R R R / r⁷.
        third: Cubics<R>,
        /// Σ O R R / r⁷: the sources' share of the correction.
        source_torque: Vector<R>,
        /// Σ M R R / r⁷, which with the target's octupole gives its share.
        target_torque: Quadratics<R>,
    }
}

impl<R: Real> Sums<R> {
    /// Adds a leaf cell.
    #[inline(always)]
    pub(crate) fn plus_point<const OUTPUTS: usize>(self, mass: R, r: Separation<R>) -> Self {
        let depth = mass.mul_add(r.inverse, self.depth);
        let gradient = self.gradient.plus_times(mass * r.inverse3, r.vector);
        let second = self.second.plus_times(mass * r.inverse5, r.quadratics);
        Self { depth, gradient, second, ..self }.plus_seventh_powers::<OUTPUTS>(mass, r)
    }

    /// Adds a cell of a refined subgrid.
    #[inline(always)]
    pub(crate) fn plus_multipole<const OUTPUTS: usize>(
        mut self,
        source: Moments<R>,
        r: Separation<R>,
    ) -> Self {
        let Moments { mass, dipole, quadrupole, octupole } = source;
        let quadrupole_r = rank2_dot(quadrupole, r.vector);
        let octupole_rr = rank3_dot_twice(octupole, r.quadratics);

        // The terms of −φ by order, less their constant factors.
        let order0 = mass * r.inverse;
        let order2 = quadrupole_r.dot(r.vector) * r.inverse5;
        let order3 = octupole_rr.dot(r.vector) * r.inverse7;
        let mut depth = order3.mul_add(R::splat(2.5), order2.mul_add(R::splat(1.5), order0));
        let mut radial = order2.mul_add(R::splat(7.5), order0);
        self.gradient = self.gradient.plus_times(r.inverse5 * -3.0, quadrupole_r);

        if OUTPUTS == RATE {
            let order1 = dipole.dot(r.vector) * r.inverse3;
            depth = depth + order1;
            radial = order1.mul_add(R::splat(3.0), radial);
            self.gradient = self.gradient.plus_times(-r.inverse3, dipole);
            let along = order1.mul_add(R::splat(5.0), order0) * (r.inverse2 * r.inverse2);
            let lever = r.vector.times(along).plus_times(r.inverse5 * -2.0, dipole);
            self.second = plus_mixed_quadratics(self.second, lever, r.vector);
        } else {
            self.second = self.second.plus_times(mass * r.inverse5, r.quadratics);
            self.source_torque = self.source_torque.plus_times(r.inverse7, octupole_rr);
        }
        self.depth = self.depth + depth;
        self.gradient = self.gradient.plus_times(radial * r.inverse2, r.vector);
        self.plus_seventh_powers::<OUTPUTS>(mass, r)
    }

    #[inline(always)]
    fn plus_seventh_powers<const OUTPUTS: usize>(mut self, mass: R, r: Separation<R>) -> Self {
        let weight = mass * r.inverse7;
        self.third = plus_cubics(self.third, weight, r.vector, r.quadratics);
        if OUTPUTS == GRAVITY {
            self.target_torque = self.target_torque.plus_times(weight, r.quadratics);
        }
        self
    }

    /// The expansion about a leaf cell.
    #[inline(always)]
    pub(crate) fn about_point(self) -> Expansion<R> {
        Expansion {
            potential: -self.depth,
            gradient: self.gradient,
            second: rank2_of(self.second, -3.0),
            third: rank3_of(self.third, 15.0),
            correction: self.source_torque.scaled(-7.5),
        }
    }

    /// The expansion about a cell that has the moments `target`.
    #[inline(always)]
    pub(crate) fn about_multipole<const OUTPUTS: usize>(
        mut self,
        target: Moments<R>,
    ) -> Expansion<R> {
        if OUTPUTS == GRAVITY {
            // Dividing first keeps the product of two densities from overflowing.
            let octupole = target.octupole.times(per_mass(target.mass));
            let share = rank3_dot_twice(octupole, self.target_torque);
            self.source_torque = self.source_torque.minus(share);
        }
        self.about_point()
    }
}
