//! The order of cells in a subgrid.
//!
//! Cells are in Z-order, x in the lowest bit. So each aligned run of 8 cells is a *block* of 2³
//! siblings, which fills one cache line and one AVX-512 vector, and each aligned run of 64 is an
//! octant of the subgrid.

/// Cells along one edge of a subgrid.
pub const SIDE: usize = 8;
/// Cells in a subgrid.
pub const CELLS: usize = SIDE * SIDE * SIDE;
/// Cells in a block.
pub const SIBLINGS: usize = 8;
/// Blocks in a subgrid.
pub const BLOCKS: usize = CELLS / SIBLINGS;

/// The index of the cell at `[x, y, z]`, each taken modulo [`SIDE`]. Blocks within a subgrid and
/// siblings within a block are numbered the same way.
#[inline(always)]
pub const fn cell_index([x, y, z]: [usize; 3]) -> usize {
    const SPREAD: [usize; SIDE] = [0, 1, 8, 9, 64, 65, 72, 73];
    SPREAD[x % SIDE] | SPREAD[y % SIDE] << 1 | SPREAD[z % SIDE] << 2
}

/// The inverse of [`cell_index`].
#[inline(always)]
pub const fn cell_coordinates(index: usize) -> [usize; 3] {
    #[inline(always)]
    const fn gather(bits: usize) -> usize {
        bits & 1 | bits >> 2 & 2 | bits >> 4 & 4
    }
    [gather(index), gather(index >> 1), gather(index >> 2)]
}

/// How many subgrids touch a subgrid, itself included.
pub const NEIGHBOURS: usize = 27;

/// The place, in a row of neighbours, of the subgrid `step` (−1, 0 or 1 on each axis) away.
#[inline(always)]
pub const fn neighbour_slot([x, y, z]: [i32; 3]) -> usize {
    (13 + x + 3 * y + 9 * z) as usize
}

/// The inverse of [`neighbour_slot`].
pub const fn neighbour_step(slot: usize) -> [i32; 3] {
    let slot = slot as i32;
    [slot % 3 - 1, slot / 3 % 3 - 1, slot / 9 - 1]
}

/// Finds the block at `[x, y, z]`, each from −4 to 7 blocks from a subgrid's corner: the slot of
/// the neighbour that holds it, and its index there.
#[inline(always)]
pub const fn locate_block([x, y, z]: [i32; 3]) -> (usize, usize) {
    let within = [(x & 3) as usize, (y & 3) as usize, (z & 3) as usize];
    (neighbour_slot([x >> 2, y >> 2, z >> 2]), cell_index(within))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numberings_invert() {
        assert!((0..CELLS).all(|index| cell_index(cell_coordinates(index)) == index));
        assert!((0..NEIGHBOURS).all(|slot| neighbour_slot(neighbour_step(slot)) == slot));
        assert_eq!(cell_coordinates(0b100_010_001), [1, 2, 4]);
    }
}
