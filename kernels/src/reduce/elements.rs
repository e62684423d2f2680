//! One element or a tuple of them: what a reduction reads at one place, or what it gives.

use tigerlily_runtime::{Buffer, Result};

use self::private::{Members, Sink, Source};
use crate::host::Direct;
use crate::{Element, Machine, Number};

/// An [`Element`], or a tuple of two to four.
pub trait Elements: Members {}

impl<E: Members> Elements for E {}

/// `E` with each element as a [`Number`]: one, or a tuple.
pub type Numbers<M, E> = <E as Members>::Numbers<M>;
/// A `&Buffer` for each element of `E`: one, or a tuple.
pub type Buffers<'a, E> = <E as Members>::Buffers<'a>;
/// A `&mut Buffer` for each element of `E`: one, or a tuple.
pub type BuffersMut<'a, E> = <E as Members>::BuffersMut<'a>;

pub(super) const MOST_MEMBERS: usize = 4;

pub(super) mod private {
    use super::*;

    pub trait Source<M: Machine> {
        fn get<T: Element>(&self, member: usize) -> Number<M, T>;
    }

    pub trait Sink<M: Machine> {
        fn put<T: Element>(&mut self, member: usize, number: Number<M, T>);
    }

    pub trait Members: Copy + Send + Sync + 'static {
        type Numbers<M: Machine>: Copy;
        type Buffers<'a>;
        type BuffersMut<'a>;
        /// Each member's C type and size.
        const TYPES: &[(&str, usize)];

        fn read<M: Machine>(source: &impl Source<M>) -> Self::Numbers<M>;
        fn write<M: Machine>(numbers: Self::Numbers<M>, sink: &mut impl Sink<M>);
        fn constants<M: Machine>(self) -> Self::Numbers<M>;
        fn values(numbers: Self::Numbers<Direct>) -> Self;
        fn bytes(buffers: Self::Buffers<'_>) -> Result<Vec<Buffer<u8>>>;
        fn bytes_mut(buffers: Self::BuffersMut<'_>) -> Result<Vec<Buffer<u8>>>;
    }
}

macro_rules! members {
    ($($T:ident $name:ident $index:literal),+) => {
        #[allow(unused_parens, clippy::double_parens, reason = "one member is not a tuple")]
        impl<$($T: Element),+> Members for ($($T),+) {
            type Numbers<M: Machine> = ($(Number<M, $T>),+);
            type Buffers<'a> = ($(&'a Buffer<$T>),+);
            type BuffersMut<'a> = ($(&'a mut Buffer<$T>),+);
            const TYPES: &[(&str, usize)] = &[$(($T::C_TYPE, size_of::<$T>())),+];

            #[inline(always)]
            fn read<M: Machine>(source: &impl Source<M>) -> Self::Numbers<M> {
                ($(source.get::<$T>($index)),+)
            }

            #[inline(always)]
            fn write<M: Machine>(($($name),+): Self::Numbers<M>, sink: &mut impl Sink<M>) {
                $(sink.put($index, $name);)+
            }

            #[inline(always)]
            fn constants<M: Machine>(self) -> Self::Numbers<M> {
                let ($($name),+) = self;
                ($(Number::new($name)),+)
            }

            #[inline(always)]
            fn values(($($name),+): Self::Numbers<Direct>) -> Self {
                ($($name.0),+)
            }

            fn bytes(($($name),+): Self::Buffers<'_>) -> Result<Vec<Buffer<u8>>> {
                Ok(vec![$($name.cast()?),+])
            }

            fn bytes_mut(($($name),+): Self::BuffersMut<'_>) -> Result<Vec<Buffer<u8>>> {
                Self::bytes(($(&*$name),+))
            }
        }
    };
}

members!(A a 0);
members!(A a 0, B b 1);
members!(A a 0, B b 1, C c 2);
members!(A a 0, B b 1, C c 2, D d 3);
