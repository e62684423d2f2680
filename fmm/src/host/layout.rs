//! Moving cells between the caller's vectors and staged copies of fields.

use std::ops::Range;

use rayon::prelude::*;
use tigerlily_kernels::Field;
use tigerlily_mesh::{CELLS, SIDE, Tree, cell_index};

use super::results::Results;

/// The order of the caller's values.
#[derive(Clone, Copy)]
pub(crate) enum Layout {
    /// Leaf by leaf.
    Leaves,
    /// A C-order array of this shape.
    Array([usize; 3]),
}

impl Layout {
    pub(super) fn cells(self, tree: &Tree) -> usize {
        match self {
            Self::Leaves => tree.leaves().len() * CELLS,
            Self::Array(shape) => shape.iter().product(),
        }
    }

    pub(super) fn name_cell(self, index: usize) -> String {
        match self {
            Self::Leaves => format!("cell {} of leaf {}", index % CELLS, index / CELLS),
            Self::Array([_, ny, nz]) => {
                format!("cell [{}, {}, {}]", index / nz / ny, index / nz % ny, index % nz)
            }
        }
    }
}

/// Leaves that follow one another along z. Moving them together uses long runs of an array.
struct Pencil {
    /// The array coordinates of its first cell.
    corner: [usize; 3],
    /// Counted from the start of the chunk.
    leaves: Vec<usize>,
}

/// Where the cells of one chunk lie among the caller's values.
pub(super) struct Placement {
    layout: Layout,
    leaves: Range<usize>,
    /// For an array; the chunk's leaves are each in one.
    pencils: Vec<Pencil>,
}

/// The most leaves in a pencil, so that a thin array still gives many threads work.
const PENCIL_LEAVES: usize = 32;

impl Placement {
    pub(super) fn new(layout: Layout, tree: &Tree, leaves: Range<usize>) -> Self {
        let mut pencils: Vec<Pencil> = Vec::new();
        if let Layout::Array(_) = layout {
            let keys = tree.leaves()[leaves.clone()].iter();
            let mut corners: Vec<_> =
                keys.map(|key| key.position().map(|p| p as usize * SIDE)).zip(0..).collect();
            corners.sort_unstable();
            let in_line = |&([x, y, z], _): &([usize; 3], usize), (next, _): &(_, _)| {
                [x, y, z + SIDE] == *next
            };
            let runs = corners.chunk_by(in_line).flat_map(|run| run.chunks(PENCIL_LEAVES));
            pencils.extend(runs.map(|run| Pencil {
                corner: run[0].0,
                leaves: run.iter().map(|&(_, leaf)| leaf).collect(),
            }));
        }
        Self { layout, leaves, pencils }
    }

    /// Fills `staged`, the chunk's part of a field of one variable. Returns whether `is_valid`
    /// held for every value.
    pub(super) fn pack(
        &self,
        values: &[f64],
        staged: &mut [f64],
        is_valid: impl Fn(f64) -> bool + Sync,
    ) -> bool {
        let all_valid =
            |row: &[f64; CELLS]| row.iter().fold(true, |all, &value| all & is_valid(value));
        let mut rows: Vec<_> = Field::rows_mut(staged).map(Some).collect();
        let Layout::Array(shape) = self.layout else {
            let leaves = &values.as_chunks().0[self.leaves.clone()];
            let copy = |(row, leaf): (Option<&mut [f64; CELLS]>, &[f64; CELLS])| {
                row.is_some_and(|row| {
                    *row = *leaf;
                    all_valid(row)
                })
            };
            return rows.into_par_iter().zip(leaves).with_min_len(16).all(copy);
        };
        let mut take_rows = |pencil: &Pencil| -> Vec<_> {
            pencil.leaves.iter().filter_map(|&leaf| rows[leaf].take()).collect()
        };
        let pencils: Vec<_> =
            self.pencils.iter().map(|pencil| (pencil, take_rows(pencil))).collect();
        pencils.into_par_iter().all(|(pencil, mut rows)| {
            if pencil.overhangs(shape) {
                rows.iter_mut().for_each(|row| row.fill(0.0));
            }
            for (first_cell, line) in pencil.lines(shape) {
                for (row, values) in rows.iter_mut().zip(values[line].chunks(SIDE)) {
                    for_line(first_cell, values.len(), |z, cell| row[cell] = values[z]);
                }
            }
            rows.iter().all(|row| all_valid(row))
        })
    }

    /// Copies `staged`, the chunk's part of a field of `N` variables, to `results`. Returns whether
    /// every value is finite.
    ///
    /// # Safety
    /// Nothing else may touch this chunk's cells of `results` meanwhile.
    pub(super) unsafe fn unpack<const N: usize>(
        &self,
        staged: &[f64],
        results: &Results<N>,
    ) -> bool {
        let all_finite =
            |values: &[f64]| values.iter().fold(true, |all, value| all & value.is_finite());
        let rows: Vec<_> = Field::rows(staged).take(self.leaves.len() * N).collect();
        let Layout::Array(shape) = self.layout else {
            return rows.par_iter().enumerate().with_min_len(16).all(|(index, row)| {
                let start = (self.leaves.start + index / N) * CELLS;
                // SAFETY: the leaf is in this chunk, and each of its rows is visited once.
                unsafe {
                    results.write(index % N, start..start + CELLS, |to| to.copy_from_slice(*row))
                };
                all_finite(*row)
            });
        };
        (0..self.pencils.len() * N).into_par_iter().all(|job| {
            let (pencil, variable) = (&self.pencils[job / N], job % N);
            pencil.lines(shape).all(|(first_cell, line)| {
                let copy = |to: &mut [f64]| {
                    for (leaf, to) in pencil.leaves.iter().zip(to.chunks_mut(SIDE)) {
                        let row = rows[leaf * N + variable];
                        for_line(first_cell, to.len(), |z, cell| to[z] = row[cell]);
                    }
                    all_finite(to)
                };
                // SAFETY: the line lies in this pencil's leaves, which are in this chunk and in
                // no other pencil, and each variable of it is visited once.
                unsafe { results.write(variable, line, copy) }
            })
        })
    }
}

/// Visits the first `len` cells along z from `first_cell`.
#[inline(always)]
fn for_line(first_cell: usize, len: usize, mut visit: impl FnMut(usize, usize)) {
    let mut visit = |z| visit(z, (first_cell + cell_index([0, 0, z])) % CELLS);
    // A whole line has a constant length, and is unrolled.
    if len == SIDE { (0..SIDE).for_each(&mut visit) } else { (0..len).for_each(&mut visit) }
}

impl Pencil {
    fn extent(&self) -> [usize; 3] {
        [SIDE, SIDE, SIDE * self.leaves.len()]
    }

    fn overhangs(&self, shape: [usize; 3]) -> bool {
        (0..3).any(|axis| self.corner[axis] + self.extent()[axis] > shape[axis])
    }

    /// Each line of cells along z: its first cell in a leaf, and its place in the array.
    fn lines(&self, shape: [usize; 3]) -> impl Iterator<Item = (usize, Range<usize>)> + use<> {
        let [nx, ny, nz] =
            [0, 1, 2].map(|axis| self.extent()[axis].min(shape[axis] - self.corner[axis]));
        let [x0, y0, z0] = self.corner;
        // In this order the four lines that share cache lines of a leaf come together.
        let places = (0..SIDE * SIDE).map(|i| (i >> 3 & 6 | i & 1, i >> 1 & 6 | i >> 1 & 1));
        places.filter(move |&(x, y)| x < nx && y < ny).map(move |(x, y)| {
            let start = ((x0 + x) * shape[1] + y0 + y) * shape[2] + z0;
            (cell_index([x, y, 0]), start..start + nz)
        })
    }
}
