//! The CPU form of a kernel: rayon over blocks, and SIMD over the siblings of a block.

mod cell;
mod convolve;
mod direct;
mod emulated;
mod lanes;

use std::marker::PhantomData;
use std::ops::Range;

use rayon::prelude::*;
use tigerlily_runtime::Param;

use self::cell::{HostCell, HostInput, Output};
pub(crate) use self::direct::Direct;
pub(crate) use self::emulated::Width;
pub use self::lanes::Isa;
pub(crate) use self::lanes::{Dispatch, Vector, Vectorised};
use crate::inputs::Kind;
use crate::launch::Signature;
use crate::{BLOCKS, CellKernel, Inputs, SIBLINGS};

pub(crate) fn run<K: CellKernel>(vectors: impl Dispatch, args: <Signature as Param>::Host<'_>) {
    let (output, list, extent, inputs) = args;
    let output = Output::new(output, extent.stride as usize);
    let inputs: Vec<_> = inputs.iter().map(HostInput::new).collect();
    let list = (extent.listed != 0).then_some(list);
    let blocks = extent.blocks as usize;
    // Parts of a subgrid keep all threads busy on the few subgrids of a coarse level.
    let per_job = if Kind::convolved(K::Inputs::KINDS).is_some() { BLOCKS } else { BLOCKS / 8 };
    (0..blocks.div_ceil(per_job)).into_par_iter().with_max_len(16).for_each(|job| {
        let items = job * per_job..blocks.min((job + 1) * per_job);
        vectors.dispatch(Job::<K> {
            output: &output,
            inputs: &inputs,
            list,
            items,
            kernel: PhantomData,
        });
    });
}

struct Job<'a, K> {
    output: &'a Output<'a>,
    inputs: &'a [HostInput<'a>],
    list: Option<&'a [u32]>,
    /// Places in the list, or blocks if there is none. No two jobs share one.
    items: Range<usize>,
    kernel: PhantomData<K>,
}

impl<K: CellKernel> Vectorised for Job<'_, K> {
    #[inline(always)]
    fn run<V: Vector>(self) {
        let mut storage;
        let mut sums: &[_] = &[];
        if let Some((index, count)) = const { Kind::convolved(K::Inputs::KINDS) } {
            storage = convolve::Sums::zero();
            let input = &self.inputs[index];
            storage.add::<V>(count, input, self.items.start / BLOCKS);
            sums = &storage.0[..count];
        }
        for item in self.items {
            let block = self.list.map_or(item, |list| list[item] as usize);
            for sibling in (0..SIBLINGS).step_by(V::WIDTH) {
                // SAFETY: jobs have different items, and a list holds no block twice.
                let cell = unsafe { HostCell::new(self.output, self.inputs, sums, block, sibling) };
                K::cell::<V>(&cell, K::Inputs::tokens());
            }
        }
    }
}
