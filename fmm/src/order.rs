//! The order in which the solver stores refined subgrids, and its chunks of leaves.
//!
//! A *twig* is a refined subgrid, other than the root, whose children are all leaves. About seven
//! in eight are. A twig's work belongs to the chunk that holds its leaves, so it overlaps other
//! chunks' copies. The rest, the *trunk*, come first and by level; twigs follow in the order
//! of their leaves.

use std::ops::Range;
use std::sync::Arc;

use tigerlily_mesh::{Key, Node, Tree};

pub(crate) struct Order {
    pub(crate) tree: Arc<Tree>,
    /// The refined subgrids, as stored.
    pub(crate) refined: Vec<Key>,
    /// Where each of `tree.refined()` is stored.
    slots: Vec<usize>,
    /// The trunk's part of `refined` on each level, from the root down.
    pub(crate) levels: Vec<Range<usize>>,
}

/// A run of leaves, and the twigs above them.
#[derive(Clone)]
pub(crate) struct Chunk {
    pub(crate) leaves: Range<usize>,
    pub(crate) twigs: Range<usize>,
}

impl Order {
    pub(crate) fn new(tree: Arc<Tree>, on_gpu: bool) -> Self {
        // Twigs wait for the root. Where that leaves a GPU idle for much of the solve, it is better
        // to count everything as trunk, which runs beside the root.
        let all_trunk = on_gpu && tree.refined().len() <= 512;
        let mut in_trunk = vec![all_trunk; tree.refined().len()];
        let index = |key: Option<Key>| match tree.find(key?)? {
            Node::Refined(index) => Some(index),
            Node::Leaf(_) => None,
        };
        let above_refined = tree.refined().iter().map(|key| key.parent());
        for trunk in above_refined.chain([Some(Key::ROOT)]).filter_map(index) {
            in_trunk[trunk] = true;
        }

        let mut stored: Vec<usize> = (0..in_trunk.len()).filter(|&i| in_trunk[i]).collect();
        let mut levels: Vec<Range<usize>> = Vec::new();
        for level in
            stored.chunk_by(|&a, &b| tree.refined()[a].level() == tree.refined()[b].level())
        {
            let start = levels.last().map_or(0, |above| above.end);
            levels.push(start..start + level.len());
        }
        let parents = families(&tree).filter_map(|family| index(family[0].parent()));
        stored.extend(parents.filter(|&parent| !in_trunk[parent]));

        let mut slots = vec![0; stored.len()];
        for (slot, &index) in stored.iter().enumerate() {
            slots[index] = slot;
        }
        let refined = stored.iter().map(|&index| tree.refined()[index]).collect();
        Self { tree, refined, slots, levels }
    }

    /// Where a refined node is stored.
    pub(crate) fn slot(&self, node: Option<Node>) -> Option<usize> {
        match node? {
            Node::Refined(index) => Some(self.slots[index]),
            Node::Leaf(_) => None,
        }
    }

    pub(crate) fn trunk_len(&self) -> usize {
        self.levels.last().map_or(0, |level| level.end)
    }

    /// Cuts the leaves into chunks of at most `most` (or 8) that keep siblings together.
    pub(crate) fn chunks(&self, most: usize) -> Vec<Chunk> {
        let mut chunks = Vec::new();
        let mut open = Chunk { leaves: 0..0, twigs: self.trunk_len()..self.trunk_len() };
        for family in families(&self.tree) {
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
fn families(tree: &Tree) -> impl Iterator<Item = &[Key]> {
    tree.leaves().chunk_by(|a, b| a.parent() == b.parent())
}
