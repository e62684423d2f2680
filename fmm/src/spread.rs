//! How a solve is spread over parts: who has what, and what they send each other at each stage.

use std::sync::Arc;

use rayon::prelude::*;
use tigerlily_mesh::{Halo, Key, Node, Partition, Tree};

pub(crate) struct Spread {
    pub(crate) tree: Arc<Tree>,
    pub(crate) partition: Partition,
    /// The [trunk](crate::order)'s places in `tree.refined()`, by level.
    pub(crate) trunk: Vec<Vec<usize>>,
    in_trunk: Vec<bool>,
    pub(crate) leaves: Halo,
    /// For each level of the trunk, and then for the twigs.
    pub(crate) multipoles: Vec<Halo>,
    /// For each level of the trunk. Only it has children in other parts.
    pub(crate) locals: Vec<Halo>,
}

impl Spread {
    pub(crate) fn new(tree: Arc<Tree>, partition: Partition, on_gpu: bool) -> Self {
        // Twigs wait for the root. Where that leaves a GPU idle for much of the solve, it is better
        // to count everything as trunk, which runs beside the root.
        let mut in_trunk = vec![on_gpu && tree.refined().len() <= 512; tree.refined().len()];
        for key in tree.refined().iter().filter_map(|key| key.parent()).chain([Key::ROOT]) {
            if let Some(Node::Refined(index)) = tree.find(key) {
                in_trunk[index] = true;
            }
        }
        let trunk: Vec<_> = (0..in_trunk.len()).filter(|&index| in_trunk[index]).collect();
        let level = |&index: &usize| tree.refined()[index].level();
        let trunk = trunk.chunk_by(|a, b| level(a) == level(b)).map(Vec::from).collect();

        let (leaves, multipoles, locals) = Default::default();
        let mut spread = Self { tree, partition, trunk, in_trunk, leaves, multipoles, locals };
        spread.find_halos();
        spread
    }

    pub(crate) fn trunk_level(&self, node: Node) -> Option<usize> {
        let Node::Refined(index) = node else { return None };
        self.in_trunk[index].then(|| self.tree.refined()[index].level().into())
    }

    fn find_halos(&mut self) {
        let (tree, levels) = (&self.tree, self.trunk.len());
        let sources = self.foreign_reads(|key| {
            tree.neighbours(key)
                .into_iter()
                .chain(key.children().map(|child| tree.find(child)))
                .flatten()
        });
        let parents =
            self.foreign_reads(|key| key.parent().and_then(|parent| tree.find(parent)).into_iter());

        let stage = |node| {
            matches!(node, Node::Refined(_)).then(|| self.trunk_level(node).unwrap_or(levels))
        };
        let halo = |reads: &[(usize, Node)], wanted| {
            Halo::new(
                &self.partition,
                reads.iter().copied().filter(|&(_, node)| stage(node) == wanted),
            )
        };
        let multipoles = (0..=levels).map(|level| halo(&sources, Some(level))).collect();
        let locals = (0..levels).map(|level| halo(&parents, Some(level))).collect();
        (self.leaves, self.multipoles, self.locals) = (halo(&sources, None), multipoles, locals);
    }

    /// Each `(part, subgrid)` that a subgrid of that part `reads` from another.
    fn foreign_reads<I: Iterator<Item = Node>>(
        &self,
        reads: impl Fn(Key) -> I + Sync,
    ) -> Vec<(usize, Node)> {
        if self.partition.parts() == 1 {
            return Vec::new();
        }
        let leaves =
            self.tree.leaves().par_iter().enumerate().map(|(index, key)| (Node::Leaf(index), key));
        let refined = self
            .tree
            .refined()
            .par_iter()
            .enumerate()
            .map(|(index, key)| (Node::Refined(index), key));
        let foreign = |(node, &key)| {
            let part = self.partition.owner(node);
            reads(key)
                .filter(move |&read| self.partition.owner(read) != part)
                .map(move |read| (part, read))
        };
        leaves.chain(refined).flat_map_iter(foreign).collect()
    }
}
