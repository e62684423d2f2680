//! A [`PackKernel`] on the CPU: rayon over rows, and SIMD along each. It mirrors `pack.cu`.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use rayon::prelude::*;
use tigerlily_runtime::Param;

use super::kernel::{Layout, Signature};
use super::{Around, PackKernel};
use crate::field::PITCH;
use crate::host::{Dispatch, Vector, Vectorised};
use crate::links::UNLINKED;
use crate::{CELLS, NEIGHBOURS, SIBLINGS, SIDE, cell_coordinates, cell_index, neighbour_slot};

/// Rows in a job: a few microseconds of work.
const GRAIN: usize = 32;

/// The processor cannot foresee the jump from one row to the next.
#[inline(always)]
fn prefetch(_line: *const f64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it is only a hint, and every x86-64 has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_line.cast());
    }
}

/// A pack's memory. One field can be the output and an input at once, so it is not a slice.
#[derive(Clone, Copy)]
struct Storage<'a> {
    start: *mut f64,
    len: usize,
    layout: &'a Layout,
    /// Empty if the components are in the layout.
    table: &'a [u32],
}

// SAFETY: a row that is written belongs to one job, and no input has it.
unsafe impl Sync for Storage<'_> {}

impl Storage<'_> {
    #[inline(always)]
    fn row(self, subgrid: usize, component: usize) -> *mut f64 {
        let place = self
            .table
            .get(component)
            .map_or_else(|| self.layout.inline[component].into(), |&place| place);
        let first = subgrid * self.layout.stride as usize + place as usize * PITCH;
        assert!(first + CELLS <= self.len);
        self.start.wrapping_add(first)
    }

    /// Only for an input.
    #[inline(always)]
    fn read<'a>(self, subgrid: usize, component: usize) -> &'a [f64; CELLS] {
        // SAFETY: the row is in bounds, and nothing writes an input's components during the launch.
        unsafe { &*self.row(subgrid, component).cast() }
    }
}

pub(super) fn run<K: PackKernel<PACKS, SCALARS>, const PACKS: usize, const SCALARS: usize>(
    vectors: impl Dispatch,
    ((memory, table, layout), links, inputs, scalars): <Signature<PACKS, SCALARS> as Param>::Host<
        '_,
    >,
) {
    let output = Storage { start: memory.as_mut_ptr(), len: memory.len(), layout: &layout, table };
    let inputs = inputs.each_ref().map(|(field, table, layout)| match layout.is_output {
        0 => Storage { start: field.as_ptr().cast_mut(), len: field.len(), layout, table },
        _ => Storage { layout, table, ..output },
    });
    let count = output.len / layout.stride as usize * layout.components as usize;
    let launch = &Launch { output, inputs, links, scalars, count };
    (0..count.div_ceil(GRAIN)).into_par_iter().for_each(|job| {
        let rows = job * GRAIN..count.min((job + 1) * GRAIN);
        vectors.dispatch(Job::<K, PACKS, SCALARS> { launch, rows, kernel: PhantomData });
    });
}

struct Launch<'a, const PACKS: usize, const SCALARS: usize> {
    output: Storage<'a>,
    inputs: [Storage<'a>; PACKS],
    links: &'a [u32],
    scalars: [f64; SCALARS],
    /// Rows in all.
    count: usize,
}

struct Job<'a, K, const PACKS: usize, const SCALARS: usize> {
    launch: &'a Launch<'a, PACKS, SCALARS>,
    /// No two jobs share one.
    rows: Range<usize>,
    kernel: PhantomData<K>,
}

impl<K: PackKernel<PACKS, SCALARS>, const PACKS: usize, const SCALARS: usize> Vectorised
    for Job<'_, K, PACKS, SCALARS>
{
    #[inline(always)]
    fn run<V: Vector>(self) {
        let Launch { output, inputs, links, scalars: values, .. } = self.launch;
        let mut scalars = [V::splat(0.0); SCALARS];
        for (scalar, &value) in scalars.iter_mut().zip(values) {
            *scalar = V::splat(value);
        }
        let locate = |row| {
            (row / output.layout.components as usize, row % output.layout.components as usize)
        };
        for row in self.rows.clone() {
            let ((subgrid, component), next) =
                (locate(row), locate((row + 1).min(self.launch.count - 1)));
            let ahead = (output.row(next.0, next.1), inputs.map(|input| input.row(next.0, next.1)));
            let links = links.get(subgrid * NEIGHBOURS..).unwrap_or_default();
            let mut packs = inputs.each_ref().map(|storage| Input {
                storage,
                own: storage.read(subgrid, component),
                links,
                component,
                index: 0,
            });
            // SAFETY: the row is in bounds and this job's, a pack lists no component twice, and no
            // input has it.
            let out = unsafe { slice::from_raw_parts_mut(output.row(subgrid, component), CELLS) };
            for (index, lanes) in out.chunks_exact_mut(V::WIDTH).enumerate() {
                if (index * V::WIDTH).is_multiple_of(SIBLINGS) {
                    let line = index * V::WIDTH;
                    prefetch(ahead.0.wrapping_add(line));
                    for input in ahead.1 {
                        prefetch(input.wrapping_add(line));
                    }
                }
                for pack in &mut packs {
                    pack.index = index * V::WIDTH;
                }
                K::cell(V::load(lanes), packs, scalars).store(lanes);
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Input<'a> {
    storage: &'a Storage<'a>,
    own: &'a [f64; CELLS],
    links: &'a [u32],
    component: usize,
    /// The first lane's cell.
    index: usize,
}

impl Input<'_> {
    #[inline(always)]
    fn cell(self, at: [i32; 3]) -> f64 {
        let [x, y, z] = at;
        let step = [x >> SIDE.ilog2(), y >> SIDE.ilog2(), z >> SIDE.ilog2()];
        let index = cell_index([x as usize, y as usize, z as usize]);
        if step == [0; 3] {
            return self.own[index];
        }
        match self.links[neighbour_slot(step)] {
            UNLINKED => self.own[cell_index(at.map(|at| at.clamp(0, SIDE as i32 - 1) as usize))],
            link => self.storage.read(
                self.storage.layout.first_linked as usize + link as usize / 8,
                self.component,
            )[index],
        }
    }
}

impl<V: Vector> Around<V> for Input<'_> {
    #[inline(always)]
    fn here(self) -> V {
        V::load(&self.own[self.index..])
    }

    #[inline(always)]
    fn at(self, [dx, dy, dz]: [i8; 3]) -> V {
        let ([x, y, z], mut lanes) = (cell_coordinates(self.index), [0.0; SIBLINGS]);
        let first = [x as i32 + i32::from(dx), y as i32 + i32::from(dy), z as i32 + i32::from(dz)];
        for (lane, number) in lanes[..V::WIDTH].iter_mut().enumerate() {
            let [x, y, z] = cell_coordinates(lane);
            *number = self.cell([first[0] + x as i32, first[1] + y as i32, first[2] + z as i32]);
        }
        V::load(&lanes)
    }
}
