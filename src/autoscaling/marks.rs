//! Marks against scale-down.

use crate::placement::index::{ClaimEntry, Index, Locality};
use crate::placement::model::{Autoscaler, Name, Node, Set};

/// A change to one node.
#[derive(Debug, PartialEq)]
pub struct Marking {
    pub node: Name,
    /// Berth's own mark, which is to go.
    pub remove: Option<Autoscaler>,
    pub set: Option<Autoscaler>,
}

/// A claim counts from its pin until it has gone, unless it goes with its pod.
pub(super) fn nodes_with_data(index: &Index) -> Set<Name> {
    let is_local = |entry: &&ClaimEntry| {
        entry.claim.volume.is_some()
            || index.class_of(&entry.claim).is_some_and(|class| index.locality_of(class) >= Locality::Tied)
    };
    let lasting = index.claims().values().filter(|entry| entry.claim.owner.is_none()).filter(is_local);
    lasting.filter_map(|entry| Some(index.home_of(entry)?.name.clone())).collect()
}

/// Those that protect a node come first.
pub(super) fn due(index: &Index, autoscaler: Autoscaler, kept: &Set<Name>) -> Vec<Marking> {
    let change = |Node { name, protection, .. }: &Node| {
        let wanted = kept.contains(name).then_some(autoscaler);
        let set = wanted.filter(|it| !protection.is_against(*it));
        let remove = protection.own.filter(|own| Some(*own) != wanted);
        (set.is_some() || remove.is_some()).then(|| Marking { node: name.clone(), remove, set })
    };
    let mut markings = Vec::from_iter(index.nodes().values().filter_map(|entry| change(&entry.node)));
    markings.sort_by_key(|it| it.set.is_none());
    markings
}
