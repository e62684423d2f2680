//! The types that a [`Number`](crate::Number) can stand for.

use std::fmt::Debug;

use bytemuck::Pod;

use self::private::{Arithmetic, Primitive, Wide};

/// `f32`, `f64`, `u8`, or an integer of 32 or 64 bits. Integer arithmetic wraps.
pub trait Element: Primitive + Pod + Debug + PartialOrd + Send + Sync {
    /// Zero.
    const ZERO: Self;
    /// The least value, which for a float is −∞.
    const LEAST: Self;
    /// The greatest value, which for a float is +∞.
    const GREATEST: Self;
}

/// `f32` or `f64`.
pub trait Float: Element + private::Rounded {}

pub(crate) mod private {
    #[derive(Clone, Copy)]
    pub enum Arithmetic {
        Add,
        Sub,
        Mul,
    }

    /// Holds any element exactly, on its way to another type.
    pub enum Wide {
        Signed(i64),
        Unsigned(u64),
        Float(f64),
    }

    pub trait Primitive: Copy {
        const C_TYPE: &str;
        const IS_FLOAT: bool;

        fn apply(self, operation: Arithmetic, other: Self) -> Self;
        fn widen(self) -> Wide;
        fn narrow(wide: Wide) -> Self;
    }

    pub trait Rounded: std::ops::Div<Output = Self> + std::ops::Neg<Output = Self> + Sized {
        fn fused(self, factor: Self, addend: Self) -> Self;
        fn root(self) -> Self;
    }
}

macro_rules! element {
    ($T:ty, $c_type:literal, $wide:ident, [$least:ident, $greatest:ident], [$add:path, $sub:path, $mul:path]) => {
        impl Element for $T {
            const ZERO: Self = 0 as $T;
            const LEAST: Self = Self::$least;
            const GREATEST: Self = Self::$greatest;
        }

        impl Primitive for $T {
            const C_TYPE: &str = $c_type;
            const IS_FLOAT: bool = matches!(Wide::$wide(0 as _), Wide::Float(_));

            #[inline(always)]
            fn apply(self, operation: Arithmetic, other: Self) -> Self {
                match operation {
                    Arithmetic::Add => $add(self, other),
                    Arithmetic::Sub => $sub(self, other),
                    Arithmetic::Mul => $mul(self, other),
                }
            }

            #[inline(always)]
            fn widen(self) -> Wide {
                Wide::$wide(self.into())
            }

            #[inline(always)]
            fn narrow(wide: Wide) -> Self {
                match wide {
                    Wide::Signed(value) => value as Self,
                    Wide::Unsigned(value) => value as Self,
                    Wide::Float(value) => value as Self,
                }
            }
        }
    };
}

macro_rules! integer {
    ($($T:ty, $c_type:literal, $wide:ident;)*) => {$(
        element!($T, $c_type, $wide, [MIN, MAX], [Self::wrapping_add, Self::wrapping_sub, Self::wrapping_mul]);
    )*};
}

macro_rules! float {
    ($($T:ty, $c_type:literal;)*) => {$(
        element!($T, $c_type, Float, [NEG_INFINITY, INFINITY], [std::ops::Add::add, std::ops::Sub::sub, std::ops::Mul::mul]);

        impl Float for $T {}

        impl private::Rounded for $T {
            #[inline(always)]
            fn fused(self, factor: Self, addend: Self) -> Self {
                self.mul_add(factor, addend)
            }

            #[inline(always)]
            fn root(self) -> Self {
                self.sqrt()
            }
        }
    )*};
}

integer! {
    u8, "unsigned char", Unsigned;
    i32, "int", Signed;
    u32, "unsigned", Unsigned;
    i64, "long long", Signed;
    u64, "unsigned long long", Unsigned;
}

float! {
    f32, "float";
    f64, "double";
}
