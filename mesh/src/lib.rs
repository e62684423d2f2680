//! An adaptive octree of 8x8x8 subgrids.
