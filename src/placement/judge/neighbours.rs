//! The pods that rules are checked against, and the topology domains that they are in.

use super::facts::Facts;
use crate::placement::model::{Map, Name, Node, Selector};
use crate::placement::reservations::Reservation;

/// A value for each topology domain, under any number of keys.
#[derive_where::derive_where(Default)]
pub(super) struct Domains<T>(Vec<(Name, Map<Name, T>)>);

impl<T> Domains<T> {
    /// The value for the node's domain. A node without the key is in none.
    pub fn entry(&mut self, key: &Name, node: &Node, first: T) -> Option<&mut T> {
        let value = node.labels.get(key)?;
        if self.0.iter().all(|(own, _)| own != key) {
            self.0.push((key.clone(), Map::default()));
        }
        Some(self.0.iter_mut().find(|(own, _)| own == key)?.1.entry(value.clone()).or_insert(first))
    }

    pub fn labels(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.0.iter().flat_map(|(key, domains)| domains.keys().map(move |value| (key, value)))
    }

    pub fn around<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = (&'a Name, &'a T)> {
        self.0.iter().filter_map(|(key, domains)| Some((key, domains.get(node.labels.get(key)?)?)))
    }
}

impl Domains<u64> {
    pub fn add(&mut self, key: &Name, node: &Node, weight: u64) {
        if let Some(sum) = self.entry(key, node, 0) {
            *sum += weight;
        }
    }
}

/// The stand-ins, and the pods whose node is settled although no claim shows it yet.
pub(super) struct Neighbours<'a> {
    pub facts: Facts<'a>,
    pub settled: Vec<&'a Reservation>,
}

impl<'a> Neighbours<'a> {
    pub fn selected_by(&self, namespace: &'a Name, selector: &'a Selector) -> impl Iterator<Item = &'a Reservation> {
        let settled =
            self.settled.iter().filter(move |it| it.claim.namespace == *namespace && selector.matches(&it.pod.labels));
        self.facts.reservations.stand_ins_selected_by(namespace, selector).chain(settled.copied())
    }

    pub fn node_of(&self, neighbour: &Reservation) -> Option<&'a Node> {
        Some(&self.facts.index.nodes().get(neighbour.node()?)?.node)
    }
}
