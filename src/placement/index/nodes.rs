//! All nodes, and the look-ups of nodes by name, label and node selector.

use std::sync::LazyLock;

use compact_str::CompactString;
use derive_more::Deref;
use smallvec::SmallVec;

use super::pools::{PoolId, PoolIds};
use crate::placement::model::{Labels, Map, NODE_NAME, Name, Node, NodeDriver, NodeSelector, Requests, Shared};
use crate::placement::store::{Entry, Id, IdSet, Table, Tag};

/// The well-known label with a node's host name.
pub static HOSTNAME: LazyLock<Name> = LazyLock::new(|| "kubernetes.io/hostname".into());

pub type NodeId = Id<NodeEntry>;
pub type NodeSet = IdSet<NodeEntry>;
/// For each class that has any on a node, the pools that a new volume may go to. They are inline, because on the heap
/// they cost a request a cache miss for each node.
pub(super) type Choices = SmallVec<[(Name, PoolIds); 4]>;

/// A node, with what the index has derived for it.
#[derive(Clone)]
pub struct NodeEntry {
    pub node: Node,
    /// The sum of its pods' requests.
    pub load: Requests,
    /// The pools that the node can use.
    pub pools: PoolIds,
    pub(super) choices: Choices,
    /// How many of the pools have a reported capacity.
    pub(super) reported: usize,
    /// The CSI drivers in its CSINode. Absent without one.
    pub drivers: Option<Shared<Box<[NodeDriver]>>>,
}

impl NodeEntry {
    /// Whether its kubelet is known not to have heard of a CSI driver.
    #[inline]
    pub fn lacks_driver(&self, name: &Name) -> bool {
        self.drivers.is_some() && self.driver(name).is_none()
    }

    /// The driver's entry in the node's CSINode.
    #[inline]
    pub fn driver(&self, name: &Name) -> Option<&NodeDriver> {
        self.drivers.as_ref()?.iter().find(|driver| driver.name == *name)
    }

    /// The pools on this node that a new volume of the class may go to.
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

/// How many of the known nodes match a node selector.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    Nowhere,
    One(NodeId),
    /// Holds the first of them.
    Several(NodeId),
}

/// All nodes. It derefs to their table.
#[derive(Clone, Default, Deref)]
pub struct Nodes {
    #[deref]
    pub(super) table: Table<NodeEntry>,
    /// By text, so that the thousands of names in a request need not be interned.
    ids: Map<CompactString, NodeId>,
    /// For each host name, how many nodes are called that plus a domain.
    hosts: Map<CompactString, usize>,
    /// Each label key that some node has.
    keys: Map<Name, LabelKeyUse>,
}

/// How the nodes use one label key.
#[derive(Clone, Default)]
struct LabelKeyUse {
    /// How many nodes have the key.
    nodes: isize,
    /// How many of those have their own name or host name as its value.
    with_own_name: isize,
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

    /// The nodes that match the selector.
    pub fn within(&self, node_selector: &NodeSelector) -> impl Iterator<Item = NodeId> {
        self.tagged_any(Tag::of_node_selector(node_selector))
            .filter(|(_, entry)| node_selector.contains(&entry.node.labels))
            .map(|(id, _)| id)
    }

    pub fn labelled(&self, key: &Name, value: &Name) -> impl Iterator<Item = NodeId> {
        let candidates = self.tagged(Tag::of_label(None, Some((key, value))));
        candidates.filter(move |(_, entry)| entry.node.labels.get(key) == Some(value)).map(|(id, _)| id)
    }

    /// Whether no node, one node or several match the selector.
    pub fn reach(&self, node_selector: &NodeSelector) -> Reach {
        let mut nodes = self.within(node_selector);
        match (nodes.next(), nodes.next()) {
            (None, _) => Reach::Nowhere,
            (Some(only), None) => Reach::One(only),
            (Some(first), Some(_)) => Reach::Several(first),
        }
    }

    /// Whether a node has this name or host name. A machine may have registered again with its domain, or without it.
    pub(super) fn has_one_called(&self, name: &Name) -> bool {
        [Some(&**name), host_of(name)].into_iter().flatten().any(|name| self.id(name).is_some())
            || self.hosts.contains_key(&**name)
            || self.labelled(&HOSTNAME, name).next().is_some()
    }

    /// Whether any node has a label with this key.
    pub fn have_label(&self, key: &Name) -> bool {
        self.keys.contains_key(key)
    }

    /// Whether a label names nodes. Unique values are not enough: a rack may have one node.
    pub fn is_node_key(&self, key: &Name) -> bool {
        *key == *NODE_NAME
            || *key == *HOSTNAME
            || self.keys.get(key).is_some_and(|used| used.nodes == used.with_own_name)
    }

    /// Adds or replaces a node, or removes it for `None`. Returns its previous labels, which are empty if it is new.
    pub(super) fn set(&mut self, name: &Name, node: Option<Node>) -> Labels {
        let previous = match (self.id(name), node) {
            (Some(id), Some(node)) => self.table.edit(id, |entry| std::mem::replace(&mut entry.node, node)),
            (None, Some(node)) => {
                self.add(name, node);
                None
            }
            (Some(id), None) => self.remove(name, id),
            (None, None) => None,
        };
        previous.map(|node| node.labels).unwrap_or_default()
    }

    fn add(&mut self, name: &Name, node: Node) {
        let id = self.table.insert(NodeEntry {
            node,
            load: Requests::default(),
            pools: PoolIds::new(),
            choices: Choices::new(),
            reported: 0,
            drivers: None,
        });
        self.ids.insert((**name).into(), id);
        if let Some(host) = host_of(name) {
            *self.hosts.entry(host.into()).or_default() += 1;
        }
    }

    fn remove(&mut self, name: &Name, id: NodeId) -> Option<Node> {
        self.ids.remove(&**name);
        if let Some(host) = host_of(name)
            && let Some((host, count)) = self.hosts.remove_entry(host)
            && count > 1
        {
            self.hosts.insert(host, count - 1);
        }
        self.table.remove(id).map(|entry| entry.node)
    }

    /// Takes a node's change of labels, and returns the keys that started or stopped naming nodes.
    pub(super) fn relabel(&mut self, old: &Labels, new: &Labels) -> Vec<Name> {
        let before: Vec<_> = old.iter().chain(new.iter()).map(|(key, _)| (key, self.is_node_key(key))).collect();
        for (labels, change) in [(old, -1), (new, 1)] {
            let names = [labels.get(&NODE_NAME), labels.get(&HOSTNAME)];
            for (key, value) in labels.iter() {
                let used = self.keys.entry(key.clone()).or_default();
                used.nodes += change;
                if names.contains(&Some(value)) {
                    used.with_own_name += change;
                }
                if used.nodes == 0 {
                    self.keys.remove(key);
                }
            }
        }
        before.into_iter().filter(|(key, was)| self.is_node_key(key) != *was).map(|(key, _)| key.clone()).collect()
    }
}

/// The part of a name before its domain. `None` if it has no domain.
pub(super) fn host_of(name: &str) -> Option<&str> {
    name.split_once('.').map(|(host, _)| host)
}
