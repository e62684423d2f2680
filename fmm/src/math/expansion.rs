//! Taylor expansions of the potential, and the downward pass that hands them on.

use tigerlily_kernels::{Real, bundle};

use super::tensor::{Linear, Rank2, Rank3, Vector, rank2_dot, rank3_dot};

bundle! {
    /// The potential and its derivatives at a cell's centre of mass.
    pub(crate) struct Expansion<R> {
        pub(super) potential: R,
        pub(super) gradient: Vector<R>,
        pub(super) second: Rank2<R>,
        pub(super) third: Rank3<R>,
        /// A uniform addition to the gradient that cancels the torque. It never enters φ.
        pub(super) correction: Vector<R>,
    }
}

impl<R: Real> Expansion<R> {
    /// This expansion moved to a child's centre, in the child's units. `origin` is this cell's
    /// centre of mass in its own units, and `centre` the child's in the child's; both are measured
    /// from the middle of this cell.
    #[inline(always)]
    pub(crate) fn inherited(self, origin: Vector<R>, centre: Vector<R>) -> Self {
        let shift = centre.scaled(0.5).minus(origin);
        let bend = rank3_dot(self.third, shift);
        let half = R::splat(0.5);
        let slope = rank2_dot(self.second.plus_times(half, bend), shift);
        let mean_slope = rank2_dot(self.second.plus_times(R::splat(1.0 / 3.0), bend), shift);
        Self {
            potential: (self.potential + self.gradient.plus_times(half, mean_slope).dot(shift))
                * 4.0,
            gradient: self.gradient.plus(slope).scaled(2.0),
            second: self.second.plus(bend),
            third: self.third.scaled(0.5),
            correction: self.correction.scaled(2.0),
        }
    }

    #[inline(always)]
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            potential: self.potential + other.potential,
            gradient: self.gradient.plus(other.gradient),
            second: self.second.plus(other.second),
            third: self.third.plus(other.third),
            correction: self.correction.plus(other.correction),
        }
    }

    /// φ and g at the centre. `correct` is 1 to correct the torque and 0 not to.
    #[inline(always)]
    pub(crate) fn gravity(self, correct: R) -> [R; 4] {
        let [x, y, z] = self.gradient.plus_times(correct, self.correction);
        [self.potential, -x, -y, -z]
    }
}

/// φ and g in the caller's units, on a level whose cells are `width` wide.
#[inline(always)]
pub(crate) fn with_units<R: Real>([potential, x, y, z]: [R; 4], width: R) -> [R; 4] {
    [potential * (width * width), x * width, y * width, z * width]
}
