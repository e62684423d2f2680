//! Moving cells between the caller's vectors and staged copies of fields.

use std::ops::Range;

use tigerlily_kernels::Field;
use tigerlily_mesh::{CELLS, Key, SIDE, Tree, cell_index};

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
    /// Counted from the start of the piece.
    leaves: Vec<usize>,
}

/// A run of leaves that is staged and copied as one, and where its cells lie among the caller's.
pub(super) struct Piece {
    layout: Layout,
    pub(super) leaves: Range<usize>,
    /// For an array. Each leaf is in one.
    pencils: Vec<Pencil>,
}

impl Piece {
    pub(super) fn new(layout: Layout, tree: &Tree, leaves: Range<usize>) -> Self {
        let mut pencils = Vec::new();
        if let Layout::Array(_) = layout {
            let corner = |key: &Key| key.position().map(|p| p as usize * SIDE);
            let mut corners: Vec<_> =
                tree.leaves()[leaves.clone()].iter().map(corner).zip(0..).collect();
            corners.sort_unstable();
            for run in corners.chunk_by(|&([x, y, z], _), &(next, _)| [x, y, z + SIDE] == next) {
                let leaves = run.iter().map(|&(_, leaf)| leaf).collect();
                pencils.push(Pencil { corner: run[0].0, leaves });
            }
        }
        Self { layout, leaves, pencils }
    }

    /// Fills `staged`, the piece's part of a field of one variable. Returns whether `is_valid`
    /// held for every value.
    pub(super) fn pack(
        &self,
        values: &[f64],
        staged: &mut [f64],
        is_valid: impl Fn(f64) -> bool,
    ) -> bool {
        let mut rows: Vec<_> = Field::rows_mut(staged).take(self.leaves.len()).collect();
        match self.layout {
            Layout::Leaves => {
                let leaves = &values.as_chunks().0[self.leaves.clone()];
                rows.iter_mut().zip(leaves).for_each(|(row, leaf)| **row = *leaf);
            }
            Layout::Array(shape) => {
                for pencil in &self.pencils {
                    // Cells beyond the array are empty. This also brings the rows into the cache.
                    pencil.leaves.iter().for_each(|&leaf| rows[leaf].fill(0.0));
                    for (first_cell, line) in pencil.lines(shape) {
                        for (&leaf, values) in pencil.leaves.iter().zip(values[line].chunks(SIDE)) {
                            let row = &mut rows[leaf][first_cell..];
                            for_line(values.len(), |z, cell| row[cell] = values[z]);
                        }
                    }
                }
            }
        }
        rows.iter().all(|row| holds_for_all(row, &is_valid))
    }

    /// Passes on `staged`, the piece's part of a field of `N` variables, in runs of the caller's
    /// cells: `write(variable, first, values)`, once for each. Returns whether all are finite.
    pub(super) fn unpack<const N: usize>(
        &self,
        staged: &[f64],
        write: &dyn Fn(usize, usize, &[f64]),
    ) -> bool {
        let rows: Vec<_> = Field::rows(staged).take(self.leaves.len() * N).collect();
        let Layout::Array(shape) = self.layout else {
            return rows.iter().enumerate().all(|(index, row)| {
                let start = (self.leaves.start + index / N) * CELLS;
                write(index % N, start, *row);
                holds_for_all(row, f64::is_finite)
            });
        };
        let mut buffer = vec![0.0; self.leaves.len() * SIDE];
        for (pencil, variable) in self.pencils.iter().flat_map(|p| (0..N).map(move |v| (p, v))) {
            let rows: Vec<_> = pencil.leaves.iter().map(|leaf| rows[leaf * N + variable]).collect();
            // Reading the rows in order first brings them into the cache at full speed.
            if !rows.iter().all(|row| holds_for_all(row, f64::is_finite)) {
                return false;
            }
            for (first_cell, line) in pencil.lines(shape) {
                for (row, to) in rows.iter().zip(buffer.as_chunks_mut::<SIDE>().0) {
                    for_line(SIDE, |z, cell| to[z] = row[first_cell..][cell]);
                }
                write(variable, line.start, &buffer[..line.len()]);
            }
        }
        true
    }
}

/// Unlike `all`, this does not stop early, and so is vectorised.
#[inline(always)]
fn holds_for_all(row: &[f64; CELLS], test: impl Fn(f64) -> bool) -> bool {
    row.iter().fold(true, |all, &value| all & test(value))
}

/// Visits the first `len` cells of a line along z, with their distances in memory from the first.
#[inline(always)]
fn for_line(len: usize, mut visit: impl FnMut(usize, usize)) {
    let mut visit = |z| visit(z, cell_index([0, 0, z]));
    // A whole line has a constant length, and is unrolled.
    if len == SIDE { (0..SIDE).rev().for_each(&mut visit) } else { (0..len).for_each(&mut visit) }
}

impl Pencil {
    /// Each line of cells along z: its first cell in a leaf, and its place in the array.
    fn lines(&self, shape: [usize; 3]) -> impl Iterator<Item = (usize, Range<usize>)> + use<> {
        let extent = [SIDE, SIDE, SIDE * self.leaves.len()];
        let [nx, ny, nz] = [0, 1, 2].map(|axis| extent[axis].min(shape[axis] - self.corner[axis]));
        let [x0, y0, z0] = self.corner;
        (0..nx).flat_map(move |x| (0..ny).map(move |y| (x, y))).map(move |(x, y)| {
            let start = ((x0 + x) * shape[1] + y0 + y) * shape[2] + z0;
            (cell_index([x, y, 0]), start..start + nz)
        })
    }
}
