//! A reduction on the CPU. It mirrors `reduce.cu`, and leaves vectors to the compiler, which has
//! whole rows of independent lanes to work on.

use std::marker::PhantomData;
use std::ops::Range;

use rayon::prelude::*;
use tigerlily_runtime::Param;

use super::elements::MOST_MEMBERS;
use super::elements::private::{Members, Sink, Source};
use super::{Elements, LANES, Numbers, Reduction, Signature};
use crate::host::{Direct, Dispatch, Vector, Vectorised};
use crate::{Element, Isa, Number};

/// Fewer elements are not worth handing to another thread.
const GRAIN: usize = 1 << 15;

pub(super) fn run<R: Reduction>(
    isa: Isa,
    (inputs, outputs, _, tiling): <Signature as Param>::Host<'_>,
) {
    let (len, tile) = (tiling.len as usize, tiling.tile as usize);
    let reduce_tile = |index: usize| {
        let (elements, mut result) = (index * tile..len.min((index + 1) * tile), R::IDENTITY);
        isa.dispatch(Tile::<R> {
            inputs: &inputs,
            elements,
            result: &mut result,
            reduction: PhantomData,
        });
        result
    };
    let tiles = (0..tiling.tiles()).into_par_iter().with_min_len(GRAIN.div_ceil(tile));
    let result = match tiles.map(reduce_tile).collect::<Vec<_>>()[..] {
        [only] => only,
        ref partials => fold::<R>(0..partials.len(), |index| partials[index].constants::<Direct>()),
    };
    R::Output::write::<Direct>(result.constants(), &mut Results(outputs));
}

/// The value whose members each start a word of `bytes`.
pub(super) fn from_words<E: Elements>(bytes: &[u8]) -> E {
    E::values(E::read(&Words(bytes)))
}

#[inline(always)]
fn fold<R: Reduction>(
    elements: Range<usize>,
    element: impl Fn(usize) -> Numbers<Direct, R::Output>,
) -> R::Output {
    let mut lanes = [R::IDENTITY.constants::<Direct>(); LANES];
    for row in elements.clone().step_by(LANES) {
        for (lane, sum) in lanes[..LANES.min(elements.end - row)].iter_mut().enumerate() {
            *sum = R::combine::<Direct>(*sum, element(row + lane));
        }
    }
    for level in (0..LANES.ilog2()).rev() {
        let (lower, upper) = lanes.split_at_mut(1 << level);
        for (lower, upper) in lower.iter_mut().zip(upper) {
            *lower = R::combine::<Direct>(*lower, *upper);
        }
    }
    R::Output::values(lanes[0])
}

struct Tile<'a, R: Reduction> {
    inputs: &'a [&'a [u8]],
    elements: Range<usize>,
    result: &'a mut R::Output,
    reduction: PhantomData<R>,
}

impl<R: Reduction> Vectorised for Tile<'_, R> {
    #[inline(always)]
    fn run<V: Vector>(self) {
        let mut starts = [std::ptr::null(); MOST_MEMBERS];
        for (member, (_, size)) in R::Inputs::TYPES.iter().enumerate() {
            starts[member] = self.inputs[member][..self.elements.end * size].as_ptr();
        }
        let element = inlined!(|index: usize| {
            let inputs = R::Inputs::read(&Place { starts, index });
            R::map::<Direct>(inputs, Number::new(index as u64))
        });
        *self.result = fold::<R>(self.elements, element);
    }
}

/// One index of the inputs, which each have an element there.
struct Place {
    starts: [*const u8; MOST_MEMBERS],
    index: usize,
}

impl Source<Direct> for Place {
    #[inline(always)]
    fn get<T: Element>(&self, member: usize) -> Number<Direct, T> {
        // SAFETY: `Members` asks for the types that it lists, and `Tile::run` has checked that each
        // input reaches the end of the tile. A check here would keep the loop from being vectorised.
        Number::new(unsafe { self.starts[member].cast::<T>().add(self.index).read_unaligned() })
    }
}

struct Words<'a>(&'a [u8]);

impl Source<Direct> for Words<'_> {
    fn get<T: Element>(&self, member: usize) -> Number<Direct, T> {
        Number::new(bytemuck::pod_read_unaligned(
            &self.0[member * size_of::<u64>()..][..size_of::<T>()],
        ))
    }
}

struct Results<'a>(Vec<&'a mut [u8]>);

impl Sink<Direct> for Results<'_> {
    fn put<T: Element>(&mut self, member: usize, number: Number<Direct, T>) {
        self.0[member].copy_from_slice(bytemuck::bytes_of::<T>(&number.0));
    }
}
