//! What a caller chooses, and the opening criterion that follows from it.

use tigerlily_kernels::cell_coordinates;

use crate::{Error, Result};

/// How pairs of cells are found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Method {
    /// By stencils, on the solver's device.
    #[default]
    Stencil,
    /// From a plain interaction list for each cell, on the CPU and without SIMD. It is a slow
    /// reference, and agrees with the stencils to rounding.
    List,
}

/// The accuracy of a solve.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    /// Cells interact once they are 1/θ cell widths apart. From 1/3 to 1/2; 0.34 by default.
    pub theta: f64,
    /// Whether to cancel the net torque that truncated expansions leave. On by default.
    pub correct_angular_momentum: bool,
    /// How pairs of cells are found.
    pub method: Method,
}

impl Default for Settings {
    fn default() -> Self {
        Self { theta: 0.34, correct_angular_momentum: true, method: Method::Stencil }
    }
}

impl Settings {
    /// Refuses values out of range, as building a solver would.
    pub fn validate(&self) -> Result<()> {
        (1.0 / 3.0..=0.5).contains(&self.theta).then_some(()).ok_or(Error::Theta(self.theta))
    }

    /// Whether cells `offset` apart are too close to interact as multipoles.
    pub(crate) fn is_near(&self, offset: [i32; 3]) -> bool {
        let squared: i32 = offset.iter().map(|step| step * step).sum();
        // A tie is far, even where θ itself was rounded, as 1/3 is.
        f64::from(squared) * self.theta * self.theta < 1.0 - 1e-12
    }

    /// The offsets of the blocks that hold a block's partners: those whose parents are near.
    pub(crate) fn partner_blocks(&self) -> Vec<[i32; 3]> {
        offsets_within(2).filter(|&offset| self.is_near(offset)).collect()
    }

    /// The factor on the correction of the torque.
    pub(crate) fn correction_factor(&self) -> f64 {
        self.correct_angular_momentum.into()
    }
}

/// All offsets of at most `reach` along each axis, x fastest.
pub(crate) fn offsets_within(reach: i32) -> impl Iterator<Item = [i32; 3]> {
    let steps = move || -reach..=reach;
    steps().flat_map(move |z| steps().flat_map(move |y| steps().map(move |x| [x, y, z])))
}

/// The offset in cells from sibling `target` to sibling `source` of the block at `offset`.
pub(crate) fn cell_offset(offset: [i32; 3], target: usize, source: usize) -> [i32; 3] {
    let (target, source) = (cell_coordinates(target), cell_coordinates(source));
    [0, 1, 2].map(|axis| 2 * offset[axis] + source[axis] as i32 - target[axis] as i32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stencil_sizes_match_the_published_counts() {
        for (theta, blocks) in [(1.0 / 3.0, 93), (0.35, 93), (0.4, 81), (0.45, 33), (0.5, 27)] {
            assert_eq!(Settings { theta, ..Settings::default() }.partner_blocks().len(), blocks);
        }
    }
}
