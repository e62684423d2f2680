//! The fields on the leaves of a tree, and what can be summed from them.

use std::array::from_fn;
use std::sync::Arc;

use rayon::prelude::*;
use tigerlily_fmm::Gravity;
use tigerlily_mesh::{CELLS, Key, Tree};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

pub struct State {
    pub tree: Arc<Tree>,
    pub density: Arc<Vec<f64>>,
    pub gravity: Gravity,
}

/// One value for each leaf cell.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub name: &'static str,
    pub values: &'a [f64],
}

impl State {
    /// Every field, under the name that AMReX codes give it.
    pub fn fields(&self) -> [Field<'_>; 5] {
        let [phi, gx, gy, gz] = components(&self.gravity);
        [
            ("density", self.density.as_slice()),
            ("phi", phi),
            ("grav_x", gx),
            ("grav_y", gy),
            ("grav_z", gz),
        ]
        .map(|(name, values)| Field { name, values })
    }

    /// Integrates `N` quantities over the box. `sum_leaf` gets a leaf and the index of its first cell,
    /// and sums over its cells. The order of addition does not depend on the number of threads.
    pub fn integrate<const N: usize>(
        &self,
        sum_leaf: impl Fn(Key, usize) -> [f64; N] + Sync,
    ) -> [f64; N] {
        let leaves = self.tree.leaves().par_iter().enumerate();
        let parts: Vec<_> = leaves
            .map(|(index, &leaf)| {
                let width = self.tree.domain().cell_width(leaf.level());
                sum_leaf(leaf, index * CELLS).map(|sum| sum * (width * width * width))
            })
            .collect();
        from_fn(|quantity| parts.iter().map(|part| part[quantity]).sum())
    }

    pub fn mass(&self) -> f64 {
        let [mass] = self.integrate(|_, first| [self.density[first..][..CELLS].iter().sum()]);
        mass
    }

    /// A hash of the leaves' positions and of every bit of their data, in Morton order.
    pub fn hash(&self) -> u64 {
        let leaves = self.tree.leaves().par_iter().enumerate();
        let hashes: Vec<u64> = leaves
            .map(|(index, leaf)| {
                let mut hasher = Xxh3Default::new();
                hasher.update(&[leaf.level()]);
                hasher.update(bytemuck::bytes_of(&leaf.position()));
                for field in self.fields() {
                    hasher.update(bytemuck::cast_slice(&field.values[index * CELLS..][..CELLS]));
                }
                hasher.digest()
            })
            .collect();
        xxh3_64(bytemuck::cast_slice(&hashes))
    }
}

/// φ, gx, gy and gz.
pub fn components(gravity: &Gravity) -> [&[f64]; 4] {
    let [gx, gy, gz] = &gravity.acceleration;
    [&gravity.potential, gx, gy, gz]
}
