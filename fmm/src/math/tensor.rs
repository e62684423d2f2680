//! Vectors and symmetric traceless tensors, as arrays of their independent components.
//!
//! The derivatives of 1/r are traceless, so traces never reach the result and are never stored.

use tigerlily_kernels::{Bundle, Real, inlined};

pub(crate) type Vector<R> = [R; 3];
/// `xx, yy, xy, xz, yz`.
pub(crate) type Rank2<R> = [R; 5];
/// `xxx, xxy, xxz, xyy, xyz, yyy, yyz`.
pub(crate) type Rank3<R> = [R; 7];

/// What each component of a [`Rank2`] multiplies in `T_ab v_a v_b`:
/// `x² − z², y² − z², 2xy, 2xz, 2yz`.
pub(crate) type Quadratics<R> = [R; 5];
/// Harmonic cubics that determine the traceless part of `v_a v_b v_c`:
/// `x³ − 3xz², y(x² − z²), x²z − z³/3, x(y² − z²), 2xyz, y³ − 3yz², y²z − z³/3`.
pub(crate) type Cubics<R> = [R; 7];

pub(crate) trait Linear<R>: Sized {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, factor: R) -> Self;
    fn scaled(self, factor: f64) -> Self;
    /// `self + factor × other`.
    fn plus_times(self, factor: R, other: Self) -> Self;
    fn dot(self, other: Self) -> R;
}

impl<R: Real, const N: usize> Linear<R> for [R; N] {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self::from_fn(0, &inlined!(|i: usize| self[i] + other[i]))
    }

    #[inline(always)]
    fn minus(self, other: Self) -> Self {
        Self::from_fn(0, &inlined!(|i: usize| self[i] - other[i]))
    }

    #[inline(always)]
    fn times(self, factor: R) -> Self {
        Self::from_fn(0, &inlined!(|i: usize| self[i] * factor))
    }

    #[inline(always)]
    fn scaled(self, factor: f64) -> Self {
        self.times(R::splat(factor))
    }

    #[inline(always)]
    fn plus_times(self, factor: R, other: Self) -> Self {
        Self::from_fn(0, &inlined!(|i: usize| factor.mul_add(other[i], self[i])))
    }

    #[inline(always)]
    fn dot(self, other: Self) -> R {
        let mut sum = self[0] * other[0];
        for i in 1..N {
            sum = self[i].mul_add(other[i], sum);
        }
        sum
    }
}

#[inline(always)]
pub(crate) fn quadratics<R: Real>([x, y, z]: Vector<R>) -> Quadratics<R> {
    let (minus_zz, x2, y2) = (-(z * z), x + x, y + y);
    [x.mul_add(x, minus_zz), y.mul_add(y, minus_zz), x2 * y, x2 * z, y2 * z]
}

/// `sum` plus the [`Quadratics`] of `(u_a v_b + u_b v_a) / 2`.
#[inline(always)]
pub(crate) fn plus_mixed_quadratics<R: Real>(
    [a, b, xy, xz, yz]: Quadratics<R>,
    [ux, uy, uz]: Vector<R>,
    [vx, vy, vz]: Vector<R>,
) -> Quadratics<R> {
    [
        ux.mul_add(vx, (-uz).mul_add(vz, a)),
        uy.mul_add(vy, (-uz).mul_add(vz, b)),
        ux.mul_add(vy, uy.mul_add(vx, xy)),
        ux.mul_add(vz, uz.mul_add(vx, xz)),
        uy.mul_add(vz, uz.mul_add(vy, yz)),
    ]
}

/// `sum` plus `weight` times the [`Cubics`] of `v`, given its `quadratics`.
#[inline(always)]
pub(crate) fn plus_cubics<R: Real>(
    sum: Cubics<R>,
    weight: R,
    v: Vector<R>,
    [a, b, xy2, _, _]: Quadratics<R>,
) -> Cubics<R> {
    let ([x, y, z], zz) = (v.times(weight), v[2] * v[2]);
    let (minus_two, two_thirds) = (R::splat(-2.0), R::splat(2.0 / 3.0));
    [
        x.mul_add(zz.mul_add(minus_two, a), sum[0]),
        y.mul_add(a, sum[1]),
        z.mul_add(zz.mul_add(two_thirds, a), sum[2]),
        x.mul_add(b, sum[3]),
        z.mul_add(xy2, sum[4]),
        y.mul_add(zz.mul_add(minus_two, b), sum[5]),
        z.mul_add(zz.mul_add(two_thirds, b), sum[6]),
    ]
}

/// `a × u + b × v`.
#[inline(always)]
fn mix<R: Real>(a: f64, u: R, b: f64, v: R) -> R {
    u.mul_add(R::splat(a), v * b)
}

/// `factor` times the traceless part of the tensor that has these [`Quadratics`].
#[inline(always)]
pub(crate) fn rank2_of<R: Real>([a, b, xy, xz, yz]: Quadratics<R>, factor: f64) -> Rank2<R> {
    let (third, half) = (factor / 3.0, factor / 2.0);
    [
        mix(2.0 * third, a, -third, b),
        mix(2.0 * third, b, -third, a),
        xy * half,
        xz * half,
        yz * half,
    ]
}

/// `factor` times the traceless part of the tensor that has these [`Cubics`].
#[inline(always)]
pub(crate) fn rank3_of<R: Real>(cubics: Cubics<R>, factor: f64) -> Rank3<R> {
    let [xxx, xxy, xxz, xyy, xyz, yyy, yyz] = cubics;
    let fifth = factor / 5.0;
    [
        mix(2.0 * fifth, xxx, -3.0 * fifth, xyy),
        mix(4.0 * fifth, xxy, -fifth, yyy),
        mix(4.0 * fifth, xxz, -fifth, yyz),
        mix(4.0 * fifth, xyy, -fifth, xxx),
        xyz * (factor / 2.0),
        mix(2.0 * fifth, yyy, -3.0 * fifth, xxy),
        mix(4.0 * fifth, yyz, -fifth, xxz),
    ]
}

/// `T_ab v_b`.
#[inline(always)]
pub(crate) fn rank2_dot<R: Real>([xx, yy, xy, xz, yz]: Rank2<R>, v: Vector<R>) -> Vector<R> {
    [[xx, xy, xz].dot(v), [xy, yy, yz].dot(v), [xz, yz, -(xx + yy)].dot(v)]
}

/// The [`Rank2`]s `T_xbc`, `T_ybc` and `T_zbc`.
#[inline(always)]
fn slices<R: Real>([xxx, xxy, xxz, xyy, xyz, yyy, yyz]: Rank3<R>) -> [Rank2<R>; 3] {
    [
        [xxx, xyy, xxy, xxz, xyz],
        [xxy, yyy, xyy, xyz, yyz],
        [xxz, yyz, xyz, -(xxx + xyy), -(xxy + yyy)],
    ]
}

/// `T_abc v_c`.
#[inline(always)]
pub(crate) fn rank3_dot<R: Real>(tensor: Rank3<R>, [x, y, z]: Vector<R>) -> Rank2<R> {
    let [along_x, along_y, along_z] = slices(tensor);
    along_x.times(x).plus_times(y, along_y).plus_times(z, along_z)
}

/// `T_abc v_b v_c`, from the [`Quadratics`] of `v`.
#[inline(always)]
pub(crate) fn rank3_dot_twice<R: Real>(tensor: Rank3<R>, quadratics: Quadratics<R>) -> Vector<R> {
    let [along_x, along_y, along_z] = slices(tensor);
    [along_x.dot(quadratics), along_y.dot(quadratics), along_z.dot(quadratics)]
}

/// The traceless part of `T_ab v_c + T_bc v_a + T_ca v_b`.
#[inline(always)]
pub(crate) fn symmetric_product<R: Real>(tensor: Rank2<R>, v: Vector<R>) -> Rank3<R> {
    let ([xx, yy, xy, xz, yz], [x, y, z]) = (tensor, v);
    let [tx, ty, tz] = rank2_dot(tensor, v).scaled(-0.4);
    let (x2, y2) = (x + x, y + y);
    [
        xx.mul_add(x, tx) * 3.0,
        xx.mul_add(y, xy.mul_add(x2, ty)),
        xx.mul_add(z, xz.mul_add(x2, tz)),
        yy.mul_add(x, xy.mul_add(y2, tx)),
        [yz, xz, xy].dot(v),
        yy.mul_add(y, ty) * 3.0,
        yy.mul_add(z, yz.mul_add(y2, tz)),
    ]
}
