use std::sync::LazyLock;

use compact_str::CompactString;
use derive_more::Deref;
use smallvec::SmallVec;

use super::pools::{PoolId, PoolIds};
use crate::placement::model::{Labels, Map, NODE_NAME, Name, Node, NodeSelector, Requests, Shared};
use crate::placement::store::{Entry, Id, IdSet, Table, Tag};

pub static HOSTNAME: LazyLock<Name> = LazyLock::new(|| "kubernetes.io/hostname".into());

pub type NodeId = Id<NodeEntry>;
pub type NodeSet = IdSet<NodeEntry>;
/// For each class that has any on a node, the pools that a new volume may go to. They are inline, because on the heap
/// they cost a request a cache miss for each node.
pub(super) type Choices = SmallVec<[(Name, PoolIds); 4]>;

#[derive(Clone)]
pub struct NodeEntry {
    pub node: Node,
    /// What its pods take together.
    pub load: Requests,
    /// The pools whose site contains the node.
    pub pools: PoolIds,
    pub(super) choices: Choices,
    /// How many of the pools have a figure.
    pub(super) reported: usize,
    /// Absent without a CSINode.
    pub(super) drivers: Option<Shared<Box<[Name]>>>,
}

impl NodeEntry {
    /// Whether its kubelet is known not to have heard of a CSI driver.
    #[inline]
    pub fn lacks_driver(&self, name: &Name) -> bool {
        self.drivers.as_ref().is_some_and(|drivers| !drivers.contains(name))
    }

    pub fn pools_for(&self, class: &Name) -> &[PoolId] {
        self.choices.iter().find(|(own, _)| own == class).map_or(&[], |(_, pools)| pools)
    }
}

impl Entry for NodeEntry {
    type Key = ();

    fn tags(&self) -> impl Iterator<Item = Tag> {
        Tag::of_labels(None, &self.node.labels)
    }
}

/// The known nodes of a site.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    Nowhere,
    One(NodeId),
    /// Holds the first of them.
    Several(NodeId),
}

#[derive(Clone, Default, Deref)]
pub struct Nodes {
    #[deref]
    pub(super) table: Table<NodeEntry>,
    /// By text, so that the thousands of names in a request need not be interned.
    ids: Map<CompactString, NodeId>,
    /// How many names have each first part, of those that have a domain.
    hosts: Map<CompactString, usize>,
    /// By label key, how many nodes have it, and how many of those have their own name as its value.
    keys: Map<Name, (isize, isize)>,
}

impl Nodes {
    #[inline]
    pub fn id(&self, name: &str) -> Option<NodeId> {
        self.ids.get(name).copied()
    }

    pub fn ids(&self, names: &[impl AsRef<str>]) -> Vec<Option<NodeId>> {
        names.iter().map(|name| self.id(name.as_ref())).collect()
    }

    pub fn find(&self, name: &str) -> Option<&NodeEntry> {
        self.get(self.id(name)?)
    }

    pub fn within(&self, site: &NodeSelector) -> impl Iterator<Item = NodeId> {
        self.tagged_any(Tag::of_site(site)).filter(|(_, it)| site.contains(&it.node.labels)).map(|(id, _)| id)
    }

    pub fn labelled(&self, key: &Name, value: &Name) -> impl Iterator<Item = NodeId> {
        let candidates = self.tagged(Tag::of_label(None, Some((key, value))));
        candidates.filter(move |(_, it)| it.node.labels.get(key) == Some(value)).map(|(id, _)| id)
    }

    pub fn reach(&self, site: &NodeSelector) -> Reach {
        let mut nodes = self.within(site);
        match (nodes.next(), nodes.next()) {
            (None, _) => Reach::Nowhere,
            (Some(only), None) => Reach::One(only),
            (Some(first), Some(_)) => Reach::Several(first),
        }
    }

    /// A machine may have registered again with its domain, or without it.
    pub(super) fn has_one_called(&self, name: &Name) -> bool {
        [Some(&**name), host_of(name)].into_iter().flatten().any(|name| self.id(name).is_some())
            || self.hosts.contains_key(&**name)
            || self.labelled(&HOSTNAME, name).next().is_some()
    }

    pub fn have_label(&self, key: &Name) -> bool {
        self.keys.contains_key(key)
    }

    /// Whether a label names nodes. Unique values are not enough: a rack may have one node.
    pub fn is_node_key(&self, key: &Name) -> bool {
        *key == *NODE_NAME || *key == *HOSTNAME || self.keys.get(key).is_some_and(|(all, named)| all == named)
    }

    /// `None` removes the node. Returns its former labels, which are empty if it is new.
    pub(super) fn set(&mut self, name: &Name, node: Option<Node>) -> Labels {
        let previous = match (self.id(name), node) {
            (Some(id), Some(node)) => self.table.edit(id, |entry| std::mem::replace(&mut entry.node, node)),
            (None, Some(node)) => {
                let (load, pools, choices) = (Requests::default(), PoolIds::new(), Choices::new());
                let id = self.table.insert(NodeEntry { node, load, pools, choices, reported: 0, drivers: None });
                self.ids.insert((**name).into(), id);
                host_of(name).into_iter().for_each(|host| *self.hosts.entry(host.into()).or_default() += 1);
                None
            }
            (Some(id), None) => {
                self.ids.remove(&**name);
                if let Some((host, count)) = host_of(name).and_then(|host| self.hosts.remove_entry(host)) {
                    self.hosts.extend((count > 1).then_some((host, count - 1)));
                }
                self.table.remove(id).map(|entry| entry.node)
            }
            (None, None) => None,
        };
        previous.map(|node| node.labels).unwrap_or_default()
    }

    /// Takes a node's change of labels, and returns the keys that started or stopped naming nodes.
    pub(super) fn relabel(&mut self, old: &Labels, new: &Labels) -> Vec<Name> {
        let before: Vec<_> = old.iter().chain(new.iter()).map(|(key, _)| (key, self.is_node_key(key))).collect();
        for (labels, change) in [(old, -1), (new, 1)] {
            let names = [labels.get(&NODE_NAME), labels.get(&HOSTNAME)];
            for (key, value) in labels.iter() {
                let (all, named) = self.keys.entry(key.clone()).or_default();
                *all += change;
                *named += if names.contains(&Some(value)) { change } else { 0 };
                if *all == 0 {
                    self.keys.remove(key);
                }
            }
        }
        before.into_iter().filter(|(key, was)| self.is_node_key(key) != *was).map(|(key, _)| key.clone()).collect()
    }
}

pub(super) fn host_of(name: &str) -> Option<&str> {
    name.split_once('.').map(|(host, _)| host)
}
