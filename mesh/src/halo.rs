//! Which subgrids the parts of a tree need from each other. It knows no transport.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Node, Partition};

/// All that one part sends to another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// The part that owns the subgrids.
    pub from: usize,
    /// The part that keeps copies of them, its *ghosts*.
    pub to: usize,
    /// In ascending order, so both ends agree on it without talking.
    pub subgrids: Vec<Node>,
}

/// The messages of one exchange: at most one for each ordered pair of parts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Halo {
    messages: Vec<Message>,
}

impl Halo {
    /// From each `(part, subgrid)` that is read. Repeats, and a part's own subgrids, are dropped.
    pub fn new(partition: &Partition, reads: impl IntoIterator<Item = (usize, Node)>) -> Self {
        let mut wanted = BTreeMap::<_, BTreeSet<_>>::new();
        for (to, node) in reads.into_iter().filter(|&(to, node)| partition.owner(node) != to) {
            wanted.entry((to, partition.owner(node))).or_default().insert(node);
        }
        let message =
            |((to, from), subgrids)| Message { from, to, subgrids: Vec::from_iter(subgrids) };
        Self { messages: wanted.into_iter().map(message).collect() }
    }

    /// By receiver, and then by sender.
    pub fn messages(&self) -> &[Message] {
        &self.messages
    }

    /// What `part` receives. Stored in this order, each message fills one run of a field.
    pub fn ghosts(&self, part: usize) -> impl Iterator<Item = Node> {
        let received = self.messages.iter().filter(move |message| message.to == part);
        received.flat_map(|message| message.subgrids.iter().copied())
    }
}
