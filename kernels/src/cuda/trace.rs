//! [`Real`] as a variable of the CUDA function that is being written on this thread.

use std::cell::RefCell;
use std::fmt::{self, Display, Write};
use std::ops::{Add, Div, Mul, Neg, Sub};

use crate::Real;

#[derive(Default)]
struct Trace {
    code: String,
    names: u32,
}

thread_local!(static TRACE: RefCell<Trace> = RefCell::default());

/// The statements that `body` emits, or `None` inside another recording. Statements that strayed
/// from one recording to another, as after a caught panic, would escape the checks on variables.
pub(super) fn record(body: impl FnOnce()) -> Option<String> {
    thread_local!(static RECORDING: RefCell<()> = const { RefCell::new(()) });
    RECORDING.with(|recording| {
        let _alone = recording.try_borrow_mut().ok()?;
        TRACE.take();
        body();
        Some(TRACE.take().code)
    })
}

pub(super) fn emit(statement: fmt::Arguments<'_>) {
    TRACE.with_borrow_mut(|trace| writeln!(trace.code, "    {statement}").ok());
}

/// A CUDA identifier.
#[derive(Clone, Copy)]
pub(super) struct Name(u32);

impl Name {
    pub(super) fn fresh() -> Self {
        TRACE.with_borrow_mut(|trace| {
            trace.names += 1;
            Self(trace.names)
        })
    }

    pub(super) fn declare(c_type: &str, value: fmt::Arguments<'_>) -> Self {
        let name = Self::fresh();
        emit(format_args!("{c_type} {name} = {value};"));
        name
    }
}

impl Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "v{}", self.0)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Traced(pub(super) Name);

/// Declares a `double` with the value of a formatted expression.
macro_rules! traced {
    ($($expression:tt)*) => {
        $crate::cuda::trace::Traced($crate::cuda::trace::Name::declare(
            "double",
            format_args!($($expression)*),
        ))
    };
}
pub(super) use traced;

macro_rules! operator {
    ($trait:ident, $method:ident, $symbol:literal) => {
        impl $trait for Traced {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                traced!("{} {} {}", self.0, $symbol, other.0)
            }
        }
    };
}

operator!(Add, add, '+');
operator!(Sub, sub, '-');
operator!(Mul, mul, '*');
operator!(Div, div, '/');

impl Mul<f64> for Traced {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        self * Self::splat(factor)
    }
}

impl Neg for Traced {
    type Output = Self;

    fn neg(self) -> Self {
        traced!("-{}", self.0)
    }
}

impl Real for Traced {
    type Mask = Name;

    fn splat(value: f64) -> Self {
        traced!("__longlong_as_double({:#x}ull) /* {value:?} */", value.to_bits())
    }

    fn mul_add(self, factor: Self, addend: Self) -> Self {
        traced!("fma({}, {}, {})", self.0, factor.0, addend.0)
    }

    fn less_than(self, other: Self) -> Name {
        Name::declare("bool", format_args!("{} < {}", self.0, other.0))
    }

    fn select(mask: Name, if_true: Self, if_false: Self) -> Self {
        traced!("{mask} ? {} : {}", if_true.0, if_false.0)
    }

    fn subtract_half_bits_from(self, minuend: u64) -> Self {
        traced!("subtract_half_bits({minuend:#x}ull, {})", self.0)
    }
}
