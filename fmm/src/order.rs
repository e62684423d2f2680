//! The order in which one part of a tree stores its subgrids, and its chunks of leaves.
//!
//! A *twig* is a refined subgrid, other than the root, whose children are all leaves. About seven
//! in eight are. A twig's work belongs to the chunk that holds its leaves, so it overlaps other
//! chunks' copies. The rest are the *trunk*.
//!
//! Refined subgrids lie in this order: ghost parents, the trunk by level, twigs in the order of
//! their leaves, and ghost multipoles. So all parents lie before a run of them, and all children
//! after it. Ghost leaves follow a part's own.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use tigerlily_mesh::{Key, Node, Tree};

use crate::spread::Spread;

pub(crate) struct Order {
    pub(crate) tree: Arc<Tree>,
    /// This part's share of the tree's.
    pub(crate) leaves: Range<usize>,
    /// The refined subgrids up to the last twig, as stored.
    pub(crate) refined: Vec<Key>,
    /// This part's share of each level of the trunk, from the root down.
    pub(crate) levels: Vec<Range<usize>>,
    pub(crate) twigs: Range<usize>,
    /// With the ghosts.
    pub(crate) stored_leaves: usize,
    pub(crate) stored_multipoles: usize,
    /// Where each of `tree.refined()` is stored, if it is this part's.
    own: Vec<Option<usize>>,
    ghosts: HashMap<Node, usize>,
    ghost_parents: HashMap<Node, usize>,
}

/// A run of a part's leaves, and the twigs above them.
#[derive(Clone)]
pub(crate) struct Chunk {
    pub(crate) leaves: Range<usize>,
    pub(crate) twigs: Range<usize>,
}

impl Order {
    pub(crate) fn new(spread: &Spread, part: usize) -> Self {
        let Spread { tree, partition, trunk, .. } = spread;
        let leaves = partition.leaves(part);
        let parents: Vec<_> = spread.locals.iter().flat_map(|halo| halo.ghosts(part)).collect();
        let index = |node| if let Node::Refined(index) = node { Some(index) } else { None };
        let mut stored: Vec<usize> = parents.iter().copied().filter_map(index).collect();

        let is_own = |&index: &usize| partition.owner(Node::Refined(index)) == part;
        let mut append = |indices: &mut dyn Iterator<Item = usize>| {
            let start = stored.len();
            stored.extend(indices);
            start..stored.len()
        };
        let levels =
            trunk.iter().map(|level| append(&mut level.iter().copied().filter(is_own))).collect();
        let above = families(&tree.leaves()[leaves.clone()])
            .filter_map(|family| tree.find(family[0].parent()?));
        let twigs =
            append(&mut above.filter(|&node| spread.trunk_level(node).is_none()).filter_map(index));

        let mut own = vec![None; tree.refined().len()];
        for (slot, &index) in stored.iter().enumerate().skip(parents.len()) {
            own[index] = Some(slot);
        }
        let mut ghosts: HashMap<_, _> = spread.leaves.ghosts(part).zip(leaves.len()..).collect();
        let ghost_leaves = ghosts.len();
        ghosts.extend(
            spread.multipoles.iter().flat_map(|halo| halo.ghosts(part)).zip(stored.len()..),
        );
        Self {
            tree: tree.clone(),
            refined: stored.iter().map(|&index| tree.refined()[index]).collect(),
            levels,
            twigs,
            stored_leaves: leaves.len() + ghost_leaves,
            stored_multipoles: stored.len() + ghosts.len() - ghost_leaves,
            leaves,
            own,
            ghosts,
            ghost_parents: parents.into_iter().zip(0..).collect(),
        }
    }

    pub(crate) fn leaf_keys(&self) -> &[Key] {
        &self.tree.leaves()[self.leaves.clone()]
    }

    fn own_slot(&self, node: Node) -> Option<usize> {
        match node {
            Node::Leaf(index) => self.leaves.contains(&index).then(|| index - self.leaves.start),
            Node::Refined(index) => self.own[index],
        }
    }

    /// Where a leaf's source is stored, or a refined subgrid's multipoles.
    pub(crate) fn slot(&self, node: Node) -> Option<usize> {
        self.own_slot(node).or_else(|| self.ghosts.get(&node).copied())
    }

    /// Where a refined subgrid's locals are stored.
    pub(crate) fn parent_slot(&self, node: Node) -> Option<usize> {
        self.own_slot(node).or_else(|| self.ghost_parents.get(&node).copied())
    }

    /// Cuts the leaves into chunks of at most `most` (or 8) that keep siblings together.
    pub(crate) fn chunks(&self, most: usize) -> Vec<Chunk> {
        let mut chunks = Vec::new();
        let mut open = Chunk { leaves: 0..0, twigs: self.twigs.start..self.twigs.start };
        for family in families(self.leaf_keys()) {
            if !open.leaves.is_empty() && open.leaves.len() + family.len() > most {
                chunks.push(open.clone());
                (open.leaves.start, open.twigs.start) = (open.leaves.end, open.twigs.end);
            }
            open.leaves.end += family.len();
            if self
                .refined
                .get(open.twigs.end)
                .is_some_and(|&twig| Some(twig) == family[0].parent())
            {
                open.twigs.end += 1;
            }
        }
        chunks.push(open);
        chunks
    }
}

/// The runs of leaves that share a parent.
fn families(leaves: &[Key]) -> impl Iterator<Item = &[Key]> {
    leaves.chunk_by(|a, b| a.parent() == b.parent())
}
