//! The numbers that kernels compute with.

use std::ops::{Add, Div, Mul, Neg, Sub};

/// An `f64` for each of the cells being computed: a scalar, a SIMD vector or a CUDA variable.
///
/// Every operation rounds as IEEE 754 says, and nothing is fused unless it is written with
/// [`mul_add`](Real::mul_add), so all implementations give the same bits. A comparison gives a
/// mask, not a `bool`: a branch on data does not compile.
pub trait Real:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + Mul<f64, Output = Self>
{
    /// A truth value for each cell.
    type Mask: Copy;

    /// The same constant for every cell.
    fn splat(value: f64) -> Self;

    /// `self * factor + addend`, rounded once.
    fn mul_add(self, factor: Self, addend: Self) -> Self;

    /// Where `self < other`. False where either is NaN.
    fn less_than(self, other: Self) -> Self::Mask;

    /// `if_true` where `mask` holds, and `if_false` elsewhere.
    fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self;

    /// The number whose bits are `minuend` less half the bits of `self`, wrapping.
    #[doc(hidden)]
    fn subtract_half_bits_from(self, minuend: u64) -> Self;

    /// `1 / √self` within one unit in the last place, for a positive normal number.
    ///
    /// Hardware estimates differ between devices, and a square root with a division costs twice
    /// as much, so this refines a guess made from the exponent bits.
    #[inline(always)]
    fn rsqrt(self) -> Self {
        // This guess is too small by a varying factor: self·guess² lies in [3/4, 27/32].
        let guess = self.subtract_half_bits_from(0x5FE4_0000_0000_0000);
        // Chebyshev's quadratic for t^(-1/2) on that interval is good to 1.7e-5.
        let t = self * guess * guess;
        let close = guess * quadratic(t, [2.102_127_060_6, -1.760_355_899_5, 0.662_793_923_5]);
        // Taylor's series for (1 − e)^(-1/2) leaves 4e-19.
        let e = (-(self * close)).mul_add(close, Self::splat(1.0));
        (close * e).mul_add(quadratic(e, [0.5, 0.375, 0.3125]), close)
    }
}

#[inline(always)]
fn quadratic<R: Real>(x: R, [c0, c1, c2]: [f64; 3]) -> R {
    x.mul_add(R::splat(c2), R::splat(c1)).mul_add(x, R::splat(c0))
}

impl Real for f64 {
    type Mask = bool;

    #[inline(always)]
    fn splat(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        f64::mul_add(self, factor, addend)
    }

    #[inline(always)]
    fn less_than(self, other: Self) -> bool {
        self < other
    }

    #[inline(always)]
    fn select(mask: bool, if_true: Self, if_false: Self) -> Self {
        if mask { if_true } else { if_false }
    }

    #[inline(always)]
    fn subtract_half_bits_from(self, minuend: u64) -> Self {
        f64::from_bits(minuend.wrapping_sub(self.to_bits() >> 1))
    }
}

#[cfg(test)]
mod tests {
    use super::Real;

    #[test]
    fn rsqrt_is_within_one_unit_in_the_last_place() {
        for scale in [1e-300, 1e-7, 1.0, 1e300] {
            for step in 0..300_000 {
                let x = scale * (1.0 + f64::from(step) * 1e-5);
                let y = x.rsqrt();
                // 1 − x·y², with the rounding error of x·y added back, is twice the error of y.
                let product = x * y;
                let residual = (-product).mul_add(y, 1.0) - x.mul_add(y, -product) * y;
                assert!((0.5 * residual * y).abs() <= y.next_up() - y, "{x:e}");
            }
        }
    }
}
