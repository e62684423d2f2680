//! [`Cell`] on the CPU, for as many siblings as a vector holds.
//!
//! Inputs are slices, with bounds checks. The output is shared between threads, and each cell of
//! it is touched only by the one [`HostCell`] that stands for it.

use std::marker::PhantomData;

use super::lanes::Vector;
use crate::field::PITCH;
use crate::inputs::Sizes;
use crate::links::UNLINKED;
use crate::stencil::Entry;
use crate::{
    BLOCKS, Bundle, CELLS, Cell, Children, Convolved, NEIGHBOURS, Own, Parent, Partner, Partners,
    PerSubgrid, SIBLINGS, Scalar, Site, cell_coordinates, locate_block,
};

pub(super) struct HostInput<'a> {
    field: &'a [f64],
    pub(super) weights: &'a [f64],
    links: &'a [u32],
    pub(super) stencil: &'a [Entry],
    pub(super) sizes: Sizes,
}

impl<'a> HostInput<'a> {
    pub(super) fn new((numbers, tables, sizes): &(Vec<&'a [f64]>, Vec<&'a [u32]>, Sizes)) -> Self {
        Self {
            field: numbers.first().copied().unwrap_or_default(),
            weights: numbers.get(1).copied().unwrap_or_default(),
            links: tables.first().copied().unwrap_or_default(),
            stencil: tables.get(1).map_or(&[], |words| bytemuck::cast_slice(words)),
            sizes: *sizes,
        }
    }

    #[inline(always)]
    pub(super) fn neighbours(&self, subgrid: usize) -> &'a [u32] {
        &self.links[subgrid * NEIGHBOURS..][..NEIGHBOURS]
    }

    /// All variables of the subgrid that `link` points to.
    #[inline(always)]
    pub(super) fn follow(&self, link: u32) -> Option<&'a [f64]> {
        (link != UNLINKED).then(|| self.subgrid(link as usize / 8))
    }

    #[inline(always)]
    fn subgrid(&self, subgrid: usize) -> &'a [f64] {
        let stride = self.sizes.stride as usize;
        &self.field[subgrid * stride..][..stride]
    }
}

pub(super) struct Output<'a> {
    start: *mut f64,
    len: usize,
    stride: usize,
    borrow: PhantomData<&'a mut [f64]>,
}

// SAFETY: the pointer is used only by `HostCell`s, which stand for different cells.
unsafe impl Sync for Output<'_> {}

impl<'a> Output<'a> {
    pub(super) fn new(numbers: &'a mut [f64], stride: usize) -> Self {
        Self { start: numbers.as_mut_ptr(), len: numbers.len(), stride, borrow: PhantomData }
    }
}

pub(super) struct HostCell<'a> {
    /// The first variable of the first lane.
    output: *mut f64,
    variables: usize,
    inputs: &'a [HostInput<'a>],
    sums: &'a [[f64; CELLS]],
    subgrid: usize,
    /// The first lane's cell.
    index: usize,
}

impl<'a> HostCell<'a> {
    /// # Safety
    /// `sibling` is a multiple of the width of the vectors used, and while this lives no other
    /// `HostCell` stands for the same block of `output`.
    #[inline(always)]
    pub(super) unsafe fn new(
        output: &Output<'a>,
        inputs: &'a [HostInput<'a>],
        sums: &'a [[f64; CELLS]],
        block: usize,
        sibling: usize,
    ) -> Self {
        let (subgrid, index) = (block / BLOCKS, block % BLOCKS * SIBLINGS + sibling % SIBLINGS);
        assert!((subgrid + 1) * output.stride <= output.len);
        let first = output.start.wrapping_add(subgrid * output.stride + index);
        Self { output: first, variables: output.stride / PITCH, inputs, sums, subgrid, index }
    }

    /// Runs `access` on this cell's lanes of an output variable.
    #[inline(always)]
    fn with_output<V: Vector, T>(
        &self,
        variable: usize,
        access: impl FnOnce(&mut [f64]) -> T,
    ) -> T {
        assert!(variable < self.variables);
        // SAFETY: `new` checked the subgrid and this the variable. The lanes lie in the block that
        // is ours alone, and the slice does not outlive the call.
        access(unsafe {
            std::slice::from_raw_parts_mut(self.output.add(variable * PITCH), V::WIDTH)
        })
    }
}

/// How a site's cell changes from one lane to the next.
#[derive(Clone, Copy)]
enum Spacing {
    Same = 0,
    Siblings = 1,
    Blocks = SIBLINGS as isize,
}

pub(super) struct HostSite<'a> {
    subgrid: &'a [f64],
    index: usize,
    spacing: Spacing,
}

/// [`Site::place`], by axis and sibling.
static PLACES: [[f64; SIBLINGS]; 3] = [
    [-0.5, 0.5, -0.5, 0.5, -0.5, 0.5, -0.5, 0.5],
    [-0.5, -0.5, 0.5, 0.5, -0.5, -0.5, 0.5, 0.5],
    [-0.5, -0.5, -0.5, -0.5, 0.5, 0.5, 0.5, 0.5],
];

impl<V: Vector> Site<V> for HostSite<'_> {
    #[inline(always)]
    fn load<B: Bundle<V>>(&self, first: usize) -> B {
        // One bounds check for the whole bundle, which a loop over sites can hoist.
        let rows = &self.subgrid[first * PITCH..][..B::LEN * PITCH];
        let index = self.index % CELLS;
        B::from_fn(
            0,
            &inlined!(|variable: usize| {
                let row = &rows[variable * PITCH..][..PITCH];
                match self.spacing {
                    Spacing::Same => V::splat(row[index]),
                    Spacing::Siblings => V::load(&row[index..]),
                    Spacing::Blocks => {
                        let mut lanes = [0.0; SIBLINGS];
                        for (lane, number) in lanes[..V::WIDTH].iter_mut().enumerate() {
                            *number = row[(index + lane * SIBLINGS) % CELLS];
                        }
                        V::load(&lanes)
                    }
                }
            }),
        )
    }

    #[inline(always)]
    fn place(&self) -> [V; 3] {
        Bundle::from_fn(
            0,
            &inlined!(|axis: usize| {
                let places = &PLACES[axis][self.index % SIBLINGS..];
                match self.spacing {
                    Spacing::Siblings => V::load(places),
                    Spacing::Same | Spacing::Blocks => V::splat(places[0]),
                }
            }),
        )
    }
}

impl<'a, V: Vector> Cell<V> for HostCell<'a> {
    type Site = HostSite<'a>;

    #[inline(always)]
    fn place(&self) -> [V; 3] {
        HostSite { subgrid: &[], index: self.index, spacing: Spacing::Siblings }.place()
    }

    #[inline(always)]
    fn previous<B: Bundle<V>>(&self, first: usize) -> B {
        let load = inlined!(|variable| self.with_output::<V, _>(variable, |lanes| V::load(lanes)));
        B::from_fn(first, &load)
    }

    #[inline(always)]
    fn store<B: Bundle<V>>(&self, first: usize, values: B) {
        let mut store = inlined!(|variable, value: V| {
            self.with_output::<V, _>(variable, |lanes| value.store(lanes));
        });
        values.for_each(first, &mut store);
    }

    #[inline(always)]
    fn scalar(&self, input: Scalar) -> V {
        V::splat(self.inputs[input.0].sizes.scalar)
    }

    #[inline(always)]
    fn per_subgrid(&self, input: PerSubgrid) -> V {
        V::splat(self.inputs[input.0].field[self.subgrid])
    }

    #[inline(always)]
    fn own(&self, input: Own) -> HostSite<'a> {
        let subgrid = self.inputs[input.0].subgrid(self.subgrid);
        HostSite { subgrid, index: self.index, spacing: Spacing::Siblings }
    }

    #[inline(always)]
    fn fold_parent<B: Bundle<V>>(
        &self,
        input: Parent,
        state: B,
        step: impl Fn(B, HostSite<'a>) -> B,
    ) -> B {
        let input = &self.inputs[input.0];
        let link = input.links[self.subgrid];
        let Some(subgrid) = input.follow(link) else { return state };
        let index = link as usize % 8 * BLOCKS + self.index / SIBLINGS;
        step(state, HostSite { subgrid, index, spacing: Spacing::Same })
    }

    #[inline(always)]
    fn fold_children<B: Bundle<V>>(
        &self,
        input: Children,
        mut state: B,
        step: impl Fn(B, HostSite<'a>) -> B,
    ) -> B {
        let input = &self.inputs[input.0];
        if let Some(subgrid) = input.follow(input.links[self.subgrid * 8 + self.index / BLOCKS]) {
            for child in 0..SIBLINGS {
                let index = self.index % BLOCKS * SIBLINGS + child;
                state = step(state, HostSite { subgrid, index, spacing: Spacing::Blocks });
            }
        }
        state
    }

    #[inline(always)]
    fn fold_partners<B: Bundle<V>>(
        &self,
        input: Partners,
        mut state: B,
        step: impl Fn(B, Partner<V, HostSite<'a>>) -> B,
    ) -> B {
        let input = &self.inputs[input.0];
        let neighbours = input.neighbours(self.subgrid);
        if neighbours.iter().fold(UNLINKED, |all, link| all & link) == UNLINKED {
            return state;
        }
        let [x, y, z] = cell_coordinates(self.index / SIBLINGS);
        for entry in input.stencil {
            let [dx, dy, dz] = entry.offset();
            let (slot, block) = locate_block([x as i32 + dx, y as i32 + dy, z as i32 + dz]);
            let Some(subgrid) = input.follow(neighbours[slot]) else { continue };
            let block_offset =
                [V::splat((2 * dx).into()), V::splat((2 * dy).into()), V::splat((2 * dz).into())];
            for (source, &targets) in entry.pairs.iter().enumerate() {
                let index = block * SIBLINGS + source;
                let site = HostSite { subgrid, index, spacing: Spacing::Same };
                let included = V::mask(targets >> (self.index % SIBLINGS));
                state = step(state, Partner { site, block_offset, included });
            }
        }
        state
    }

    #[inline(always)]
    fn convolved<const N: usize>(&self, _: Convolved<N>) -> [V; N] {
        Bundle::from_fn(0, &inlined!(|sum: usize| V::load(&self.sums[sum][self.index..])))
    }
}
