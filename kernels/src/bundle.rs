//! Groups of numbers that are loaded, stored and carried through loops together.

use crate::Real;

/// A fixed number of [`Real`]s in a fixed order: one, an array, a pair, or a struct declared with
/// [`bundle!`](crate::bundle). In a [`Field`](crate::Field) it fills consecutive variables.
pub trait Bundle<R>: Copy {
    /// How many numbers it holds.
    const LEN: usize;

    /// Builds it from the numbers `first..first + LEN` of a sequence.
    fn from_fn(first: usize, number: &impl Fn(usize) -> R) -> Self;

    /// Visits its numbers, counting from `first`.
    fn for_each(self, first: usize, visit: &mut impl FnMut(usize, R));

    /// All zeros.
    #[inline(always)]
    fn zero() -> Self
    where
        R: Real,
    {
        let zero = R::splat(0.0);
        Self::from_fn(0, &|_| zero)
    }
}

impl<R: Real> Bundle<R> for R {
    const LEN: usize = 1;

    #[inline(always)]
    fn from_fn(first: usize, number: &impl Fn(usize) -> R) -> Self {
        number(first)
    }

    #[inline(always)]
    fn for_each(self, first: usize, visit: &mut impl FnMut(usize, R)) {
        visit(first, self);
    }
}

impl<R: Real, const N: usize> Bundle<R> for [R; N] {
    const LEN: usize = N;

    #[inline(always)]
    fn from_fn(first: usize, number: &impl Fn(usize) -> R) -> Self {
        // `array::from_fn` is not always inlined, and SIMD instructions need that.
        let mut numbers = [R::splat(0.0); N];
        for (index, slot) in numbers.iter_mut().enumerate() {
            *slot = number(first + index);
        }
        numbers
    }

    #[inline(always)]
    fn for_each(self, first: usize, visit: &mut impl FnMut(usize, R)) {
        for (index, &number) in self.iter().enumerate() {
            visit(first + index, number);
        }
    }
}

impl<R: Real, A: Bundle<R>, B: Bundle<R>> Bundle<R> for (A, B) {
    const LEN: usize = A::LEN + B::LEN;

    #[inline(always)]
    fn from_fn(first: usize, number: &impl Fn(usize) -> R) -> Self {
        (A::from_fn(first, number), B::from_fn(first + A::LEN, number))
    }

    #[inline(always)]
    fn for_each(self, first: usize, visit: &mut impl FnMut(usize, R)) {
        self.0.for_each(first, visit);
        self.1.for_each(first + A::LEN, visit);
    }
}

/// Declares a struct, generic over its number type, whose members are all [`Bundle`]s.
///
/// ```
/// tigerlily_kernels::bundle! {
///     struct Gas<R> { density: R, momentum: [R; 3] }
/// }
/// assert_eq!(<Gas<f64> as tigerlily_kernels::Bundle<f64>>::LEN, 4);
/// ```
#[macro_export]
macro_rules! bundle {
    ($(#[$doc:meta])* $vis:vis struct $name:ident<$R:ident> {
        $($(#[$member_doc:meta])* $member_vis:vis $member:ident: $type:ty),+ $(,)?
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        $vis struct $name<$R> {
            $($(#[$member_doc])* $member_vis $member: $type),+
        }

        #[allow(unused_assignments)]
        impl<$R: $crate::Real> $crate::Bundle<$R> for $name<$R> {
            const LEN: usize = 0 $(+ <$type as $crate::Bundle<$R>>::LEN)+;

            #[inline(always)]
            fn from_fn(mut first: usize, number: &impl Fn(usize) -> $R) -> Self {
                $(
                    let $member = $crate::Bundle::from_fn(first, number);
                    first += <$type as $crate::Bundle<$R>>::LEN;
                )+
                Self { $($member),+ }
            }

            #[inline(always)]
            fn for_each(self, mut first: usize, visit: &mut impl FnMut(usize, $R)) {
                $(
                    $crate::Bundle::for_each(self.$member, first, visit);
                    first += <$type as $crate::Bundle<$R>>::LEN;
                )+
            }
        }
    };
}
