//! The tables on the device that tell kernels where their sources are.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use tigerlily_kernels::{
    BLOCKS, Blocks, ChildLinks, Links, NEIGHBOURS, NeighbourLinks, ParentLinks, cell_coordinates,
    locate_block,
};
use tigerlily_mesh::{Key, Node};
use tigerlily_runtime::{Buffer, Device};

use crate::order::{Chunk, Order};
use crate::{Result, Settings};

/// Links of one kind, into the field of leaves and into the fields of refined subgrids.
pub(crate) struct ByKind<L> {
    pub(crate) leaves: L,
    pub(crate) refined: L,
}

/// The tables of a run of refined subgrids.
pub(crate) struct RefinedTables {
    pub(crate) slots: Range<usize>,
    pub(crate) parents: ParentLinks,
    pub(crate) children: ByKind<ChildLinks>,
    pub(crate) neighbours: ByKind<NeighbourLinks>,
    /// The blocks that have a leaf beneath them: all, unless the tree covers an array.
    pub(crate) occupied: Blocks,
}

/// The tables of a chunk.
pub(crate) struct ChunkTables {
    pub(crate) twigs: RefinedTables,
    pub(crate) leaves: Range<usize>,
    pub(crate) parents: ParentLinks,
    pub(crate) neighbours: ByKind<NeighbourLinks>,
    /// Links to the leaves whose pairs the convolution cannot reach. Only a root has any.
    pub(crate) distant_leaves: NeighbourLinks,
    /// The blocks that have such a partner, or a refined one.
    pub(crate) unfinished: Blocks,
    pub(crate) cell_widths: Buffer<f64>,
}

type Rows<const N: usize> = Vec<[Option<usize>; N]>;

fn rows<const N: usize>(
    order: &Order,
    keys: &[Key],
    nodes: impl Fn(Key) -> [Option<Node>; N] + Sync,
) -> ByKind<Rows<N>> {
    let slot = |node: Option<Node>, of_leaf| {
        order.slot(node.filter(|node| matches!(node, Node::Leaf(_)) == of_leaf)?)
    };
    let split =
        |nodes: [_; N]| [true, false].map(|of_leaf| nodes.map(|node| slot(node, of_leaf))).into();
    let (leaves, refined) = keys.par_iter().map(|&key| -> (_, _) { split(nodes(key)) }).unzip();
    ByKind { leaves, refined }
}

impl<const N: usize> ByKind<Rows<N>> {
    async fn upload(&self, device: &Device) -> Result<ByKind<Links<N>>> {
        let leaves = Links::new(device, &self.leaves).await?;
        Ok(ByKind { leaves, refined: Links::new(device, &self.refined).await? })
    }
}

fn parent_rows(order: &Order, keys: &[Key]) -> Vec<Option<(usize, usize)>> {
    let row = |key: &Key| Some((order.parent_slot(order.tree.find(key.parent()?)?)?, key.octant()));
    keys.iter().map(row).collect()
}

/// The union of `masks[i]` over the links of a row.
fn linked_blocks<const N: usize>(row: &[Option<usize>; N], masks: &[u64; N]) -> u64 {
    row.iter().zip(masks).filter(|(link, _)| link.is_some()).fold(0, |all, (_, mask)| all | mask)
}

impl RefinedTables {
    pub(crate) async fn new(
        device: &Device,
        order: &Arc<Order>,
        slots: Range<usize>,
    ) -> Result<Self> {
        let (order, range) = (order.clone(), slots.clone());
        let find = move || {
            let (tree, keys) = (&order.tree, &order.refined[range]);
            let children = rows(&order, keys, |key| key.children().map(|child| tree.find(child)));
            let octants = std::array::from_fn(|octant| 0xff << (8 * octant));
            let occupied = children.leaves.iter().zip(&children.refined);
            let occupied: Vec<u64> = occupied
                .map(|(a, b)| linked_blocks(a, &octants) | linked_blocks(b, &octants))
                .collect();
            let neighbours = rows(&order, keys, |key| tree.neighbours(key));
            (parent_rows(&order, keys), children, neighbours, occupied)
        };
        let (parents, children, neighbours, occupied) = device.compute(find).await?;
        Ok(Self {
            slots,
            parents: ParentLinks::to_parents(device, &parents).await?,
            children: children.upload(device).await?,
            neighbours: neighbours.upload(device).await?,
            occupied: Blocks::new(device, &occupied).await?,
        })
    }
}

impl ChunkTables {
    pub(crate) async fn new(
        device: &Device,
        order: &Arc<Order>,
        settings: Settings,
        Chunk { leaves, twigs }: Chunk,
    ) -> Result<Self> {
        let twigs = RefinedTables::new(device, order, twigs).await?;
        let (order, range) = (order.clone(), leaves.clone());
        let find = move || {
            let (tree, keys) = (&order.tree, &order.leaf_keys()[range]);
            let neighbours = rows(&order, keys, |key| tree.neighbours(key));
            let (distant, unfinished) = if keys == [Key::ROOT] {
                (neighbours.leaves.clone(), vec![u64::MAX])
            } else {
                let reaching = blocks_reaching(settings);
                let masks = neighbours.refined.iter().map(|row| linked_blocks(row, &reaching));
                (vec![[None; NEIGHBOURS]; keys.len()], masks.collect())
            };
            let widths: Vec<f64> =
                keys.iter().map(|key| tree.domain().cell_width(key.level())).collect();
            (parent_rows(&order, keys), neighbours, distant, unfinished, widths)
        };
        let (parents, neighbours, distant, unfinished, widths) = device.compute(find).await?;
        Ok(Self {
            twigs,
            leaves,
            parents: ParentLinks::to_parents(device, &parents).await?,
            neighbours: neighbours.upload(device).await?,
            distant_leaves: Links::new(device, &distant).await?,
            unfinished: Blocks::new(device, &unfinished).await?,
            cell_widths: device.stream().upload(&widths).await?,
        })
    }
}

/// For each neighbour of a subgrid, the blocks that have a partner in it.
fn blocks_reaching(settings: Settings) -> [u64; NEIGHBOURS] {
    let mut masks = [0; NEIGHBOURS];
    for offset in settings.partner_blocks() {
        for block in 0..BLOCKS {
            let own = cell_coordinates(block);
            let (slot, _) = locate_block([0, 1, 2].map(|axis| own[axis] as i32 + offset[axis]));
            masks[slot] |= 1 << block;
        }
    }
    masks
}
