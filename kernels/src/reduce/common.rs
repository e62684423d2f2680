//! The usual reductions.

use std::marker::PhantomData;

use super::{Numbers, Reduction};
use crate::{Element, Machine, Number};

macro_rules! reduction {
    ($(#[$doc:meta])* $name:ident $kernel:literal: $Inputs:ty => $Output:ty, from $identity:expr,
     |$inputs:pat_param, $index:pat_param| $map:expr, |$a:pat_param, $b:pat_param| $combine:expr) => {
        $(#[$doc])*
        pub struct $name<T>(PhantomData<T>);

        impl<T: Element> Reduction for $name<T> {
            const NAME: &str = $kernel;
            type Inputs = $Inputs;
            type Output = $Output;
            const IDENTITY: $Output = $identity;

            #[inline(always)]
            fn map<M: Machine>($inputs: Numbers<M, $Inputs>, $index: Number<M, u64>) -> Numbers<M, $Output> {
                $map
            }

            #[inline(always)]
            fn combine<M: Machine>($a: Numbers<M, $Output>, $b: Numbers<M, $Output>) -> Numbers<M, $Output> {
                $combine
            }
        }
    };
}

reduction! {
    /// The sum, which wraps for integers.
    Sum "reduce_sum": T => T, from T::ZERO, |x, _| x, |a, b| a + b
}

reduction! {
    /// The sum of the products of two buffers' elements.
    Dot "reduce_dot": (T, T) => T, from T::ZERO, |(x, y), _| x * y, |a, b| a + b
}

reduction! {
    /// The least element: NaN if there is one, and [`Element::GREATEST`] if there are none.
    Min "reduce_min": T => T, from T::GREATEST, |x, _| x, |a, b| a.min(b)
}

reduction! {
    /// The greatest element: NaN if there is one, and [`Element::LEAST`] if there are none.
    Max "reduce_max": T => T, from T::LEAST, |x, _| x, |a, b| a.max(b)
}

reduction! {
    /// As [`Min`], with the first index that has it, or `u64::MAX` if there are no elements.
    ArgMin "reduce_arg_min": T => (T, u64), from (T::GREATEST, u64::MAX),
    |x, index| (x, index),
    |(a, i), (b, j)| {
        let is_tie = a.equals(b) | (a.is_nan() & b.is_nan());
        let takes_b = b.less_than(a) | (b.is_nan() & !a.is_nan()) | (is_tie & j.less_than(i));
        (takes_b.select(b, a), takes_b.select(j, i))
    }
}
