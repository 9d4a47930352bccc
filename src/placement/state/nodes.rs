use super::label_index::{Tag, site_tags};
use super::{Keyed, NodeId, PoolIds, State};
use crate::placement::{Labels, Name, Node, Site, Time};

#[derive(Debug)]
pub struct NodeEntry {
    pub node: Node,
    /// The pools whose site contains the node, in the order of their ids.
    pub pools: PoolIds,
}

/// The known nodes of a site.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    Nowhere,
    One(NodeId),
    /// Holds the first of them.
    Several(NodeId),
}

impl Keyed for NodeEntry {
    type Key = Name;

    fn key(&self) -> &Name {
        &self.node.name
    }
}

impl State {
    pub fn node_id(&self, name: &str) -> Option<NodeId> {
        self.node_ids.get(name).copied()
    }

    pub fn node_ids(&self, names: &[impl AsRef<str>]) -> Vec<Option<NodeId>> {
        names.iter().map(|name| self.node_id(name.as_ref())).collect()
    }

    pub fn nodes_in<'a>(&'a self, site: &'a Site) -> impl Iterator<Item = (NodeId, &'a NodeEntry)> {
        let candidates = self.nodes_by_label.distinct(site_tags(site)).into_iter();
        candidates
            .filter_map(|id| Some((id, self.nodes.get(id)?)))
            .filter(|(_, entry)| site.contains(&entry.node.labels))
    }

    pub(in crate::placement) fn nodes_labelled<'a>(
        &'a self,
        key: &'a Name,
        value: &'a Name,
    ) -> impl Iterator<Item = NodeId> {
        let has_label = move |id: &NodeId| self.nodes.get(*id).is_some_and(|it| it.node.labels.get(key) == Some(value));
        self.nodes_by_label.find([Tag::of(None, Some((key, value)))]).filter(has_label)
    }

    pub(in crate::placement) fn reach(&self, site: &Site) -> Reach {
        let mut nodes = self.nodes_in(site).map(|(id, _)| id);
        match (nodes.next(), nodes.next()) {
            (None, _) => Reach::Nowhere,
            (Some(only), None) => Reach::One(only),
            (Some(first), Some(_)) => Reach::Several(first),
        }
    }

    pub(super) fn put_node(&mut self, node: Node, now: Time) {
        let labels = node.labels.clone();
        let known = self.nodes.id(&node.name).and_then(|id| Some((id, self.nodes.get_mut(id)?)));
        let (id, old_labels) = match known {
            Some((id, entry)) => (id, std::mem::replace(&mut entry.node, node).labels),
            None => {
                let name = node.name.clone();
                let id = self.nodes.insert(NodeEntry { node, pools: PoolIds::new() });
                self.node_ids.insert((*name).into(), id);
                self.waiters.welcome(id);
                (id, Labels::default())
            }
        };
        if old_labels != labels {
            self.nodes_by_label.remove(Tag::all(None, &old_labels), id);
            self.nodes_by_label.insert(Tag::all(None, &labels), id);
            self.link_pools(id);
            self.relabel(&old_labels, &labels, now);
            self.refresh_near(&[old_labels, labels], now);
        }
    }

    pub(super) fn remove_node(&mut self, name: &Name, now: Time) {
        let (Some(id), Some(entry)) = (self.nodes.id(name), self.nodes.remove(name)) else { return };
        self.node_ids.remove(&**name);
        self.nodes_by_label.remove(Tag::all(None, &entry.node.labels), id);
        self.relabel(&entry.node.labels, &Labels::default(), now);
        self.refresh_near(&[entry.node.labels], now);
    }

    /// One node's labels can change what a key says of every volume that has it.
    fn relabel(&mut self, old: &Labels, new: &Labels, now: Time) {
        let turned = self.node_keys.relabel(old, new);
        if !turned.is_empty() {
            self.refresh_volumes(
                |it| it.site.iter().flat_map(Site::requirements).any(|it| turned.contains(&it.key)),
                now,
            );
        }
    }

    /// Returns whether the node's pools changed.
    pub(super) fn link_pools(&mut self, id: NodeId) -> bool {
        let Some(entry) = self.nodes.get_mut(id) else { return false };
        let labels = &entry.node.labels;
        let serves = |pool: &u32| self.pools.get(*pool).is_some_and(|pool| pool.key.site.contains(labels));
        let pools = self.pools_by_site.distinct(Tag::all(None, labels)).into_iter().filter(serves).collect();
        std::mem::replace(&mut entry.pools, pools) != entry.pools
    }

    /// Derives afresh whatever may lie on nodes with these labels.
    pub(super) fn refresh_near(&mut self, nodes: &[Labels], now: Time) {
        if !self.started {
            return;
        }
        for id in self.volumes_by_site.distinct(nodes.iter().flat_map(|labels| Tag::all(None, labels))) {
            self.refresh_volume(id, now);
        }
        self.refresh_unsettled_claims(now);
    }
}
