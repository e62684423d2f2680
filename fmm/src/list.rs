//! The reference: the same arithmetic, driven by a plain interaction list for each cell.
//!
//! It follows the definitions cell by cell, and shares no table, stencil or loop with the kernels.

use rayon::prelude::*;
use tigerlily_kernels::{Bundle, neighbour_slot};
use tigerlily_mesh::{CELLS, Key, Node, SIDE, Tree, cell_coordinates, cell_index};

use crate::kernels::resized;
use crate::math::{
    Balance, Expansion, GRAVITY, Linear, Moments, Separation, Sums, Vector, with_units,
};
use crate::settings::offsets_within;
use crate::{SELF_POTENTIAL, Settings};

/// The centre of mass of each cell of `tree.refined()`, from the middle of that cell.
pub(crate) type Centres = Vec<Vector<f64>>;

struct Solve<'a, const OUTPUTS: usize> {
    tree: &'a Tree,
    settings: Settings,
    source: &'a [f64],
    centres: &'a mut Centres,
    moments: Vec<Moments<f64>>,
    expansions: Vec<Expansion<f64>>,
}

/// Returns the rows of a field of `OUTPUTS` variables. A solve for the density sets `centres`.
pub(crate) fn solve<const OUTPUTS: usize>(
    tree: &Tree,
    settings: Settings,
    source: &[f64],
    centres: &mut Centres,
) -> Vec<f64> {
    let refined_cells = tree.refined().len() * CELLS;
    centres.resize(refined_cells, [0.0; 3]);
    let (moments, expansions) = (vec![Moments::zero(); refined_cells], Vec::new());
    let mut solve = Solve::<OUTPUTS> { tree, settings, source, centres, moments, expansions };
    for cell in (0..refined_cells).rev() {
        solve.gather_children(cell);
    }
    for (index, &key) in tree.refined().iter().enumerate() {
        let expansions = solve.expansions_of(key, Node::Refined(index));
        solve.expansions.extend(expansions);
    }
    let mut result = vec![0.0; source.len() * OUTPUTS];
    result.par_chunks_mut(OUTPUTS * CELLS).enumerate().for_each(|(leaf, rows)| {
        let key = tree.leaves()[leaf];
        for (cell, expansion) in solve.expansions_of(key, Node::Leaf(leaf)).into_iter().enumerate()
        {
            let mut gravity = expansion.gravity(settings.correction_factor());
            gravity[0] += SELF_POTENTIAL * source[leaf * CELLS + cell];
            let values: [f64; OUTPUTS] =
                resized(with_units(gravity, tree.domain().cell_width(key.level())));
            values.for_each(0, &mut |variable, value| rows[variable * CELLS + cell] = value);
        }
    });
    result
}

/// The middle of a cell, from the middle of its parent.
fn place(cell: usize) -> Vector<f64> {
    cell_coordinates(cell % 8).map(|upper| upper as f64 - 0.5)
}

impl<const OUTPUTS: usize> Solve<'_, OUTPUTS> {
    fn centre(&self, node: Node, cell: usize) -> Vector<f64> {
        match node {
            Node::Leaf(_) => [0.0; 3],
            Node::Refined(index) => self.centres[index * CELLS + cell],
        }
    }

    fn moments(&self, node: Node, cell: usize) -> Moments<f64> {
        match node {
            Node::Leaf(index) => {
                Moments::zero().plus_point::<OUTPUTS>(self.source[index * CELLS + cell], [0.0; 3])
            }
            Node::Refined(index) => self.moments[index * CELLS + cell],
        }
    }

    fn gather_children(&mut self, parent: usize) {
        let key = self.tree.refined()[parent / CELLS].child(parent % CELLS / 64);
        let Some(node) = self.tree.find(key) else { return };
        let children: [_; 8] = std::array::from_fn(|sibling| {
            let cell = parent % 64 * 8 + sibling;
            (place(cell).plus(self.centre(node, cell)), self.moments(node, cell))
        });
        if OUTPUTS == GRAVITY {
            let add =
                |sum: Balance<f64>, (at, child): &(_, Moments<f64>)| sum.plus(child.mass, *at);
            self.centres[parent] = children.iter().fold(Balance::zero(), add).centre().scaled(0.5);
        }
        let origin = self.centres[parent].scaled(2.0);
        let add = |sum: Moments<f64>, (at, child): (Vector<f64>, _)| {
            sum.plus_child::<OUTPUTS>(child, at.minus(origin))
        };
        self.moments[parent] = children.into_iter().fold(Moments::zero(), add).coarsened();
    }

    /// The finished expansion of each cell of a subgrid whose parent is finished.
    fn expansions_of(&self, key: Key, node: Node) -> Vec<Expansion<f64>> {
        let neighbours = self.tree.neighbours(key);
        let parent = key.parent().and_then(|parent| self.tree.find(parent));
        let mut parent_offsets = self.settings.partner_blocks();
        if key == Key::ROOT {
            parent_offsets = offsets_within(3).collect();
        }
        let expansion = |cell: usize| {
            let centre = self.centre(node, cell);
            let mut sums = Sums::zero();
            for (other, other_cell, offset) in partners(&neighbours, &parent_offsets, cell) {
                let both_refined = matches!((node, other), (Node::Refined(_), Node::Refined(_)));
                if !(both_refined && self.settings.is_near(offset)) {
                    let vector =
                        centre.minus(self.centre(other, other_cell)).minus(offset.map(f64::from));
                    let source = self.moments(other, other_cell);
                    sums = sums.plus_multipole::<OUTPUTS>(source, Separation::new(vector, true));
                }
            }
            let own = sums.about_multipole::<OUTPUTS>(self.moments(node, cell));
            let Some(Node::Refined(parent)) = parent else { return own };
            let parent = parent * CELLS + key.octant() * 64 + cell / 8;
            own.plus(
                self.expansions[parent].inherited(self.centres[parent], place(cell).plus(centre)),
            )
        };
        (0..CELLS).into_par_iter().map(expansion).collect()
    }
}

/// The other children of the parents at `parent_offsets`: node, cell and offset from `cell`.
fn partners(
    neighbours: &[Option<Node>],
    parent_offsets: &[[i32; 3]],
    cell: usize,
) -> impl Iterator<Item = (Node, usize, [i32; 3])> {
    let own = cell_coordinates(cell).map(|c| c as i32);
    let child = move |parent: &[i32; 3], sibling| {
        let upper = cell_coordinates(sibling);
        let at = [0, 1, 2].map(|axis| 2 * (own[axis] / 2 + parent[axis]) + upper[axis] as i32);
        let node = neighbours[neighbour_slot(at.map(|c| c.div_euclid(SIDE as i32)))]?;
        let index = cell_index(at.map(|c| c.rem_euclid(SIDE as i32) as usize));
        (at != own).then(|| (node, index, [0, 1, 2].map(|axis| at[axis] - own[axis])))
    };
    parent_offsets
        .iter()
        .flat_map(move |parent| (0..8).filter_map(move |sibling| child(parent, sibling)))
}
