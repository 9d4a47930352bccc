//! Marks against scale-down. Either autoscaler removes a node that seems empty, and its disks with it.

use crate::diagnostics::{Locator, is_lasting};
use crate::placement::filters::Facts;
use crate::placement::index::{ClaimEntry, Index, Locality, NodeId};
use crate::placement::model::{Autoscaler, Autoscalers, Name, Set};

/// A change to one node.
#[derive(Debug, PartialEq)]
pub struct Marking {
    pub node: Name,
    /// Berth's own marks that are to go.
    pub remove: Autoscalers,
    pub set: Autoscalers,
    /// All that are Berth's own afterwards.
    pub own: Autoscalers,
}

/// A claim counts from its pin until it has gone, unless it goes with its pod. So does a volume that `release` has kept.
pub fn nodes_with_data(facts: Facts<'_>) -> Set<NodeId> {
    let index = facts.index;
    let locator = Locator::new(facts);
    let mut nodes = Set::default();
    for entry in index.claims().values().filter(|entry| is_lasting(&entry.claim)) {
        match entry.home() {
            Some(node) if entry.claim.volume.is_some() || will_be_local(index, entry) => _ = nodes.insert(node),
            _ => nodes.extend(locator.locate(entry).iter().flat_map(|location| location.nodes())),
        }
    }
    let kept =
        index.volumes().values().filter(|it| it.volume.kept_by_release().is_some() && !it.volume.is_written_off());
    nodes.extend(kept.filter_map(|entry| entry.home()));
    nodes
}

fn will_be_local(index: &Index, entry: &ClaimEntry) -> bool {
    index.class_of(&entry.claim).is_some_and(|class| index.locality_of(class) >= Locality::Tied)
}

/// Those that protect a node come first. `awaited` are new nodes that waiting pods are about to take.
pub(super) fn due(facts: Facts<'_>, awaited: &[Name]) -> Vec<Marking> {
    let policies = facts.index.policies();
    let with_data = if policies.node_marks.is_empty() { Set::default() } else { nodes_with_data(facts) };
    // A driver that cannot be read may have replicas on any node.
    let may_remove = policies.removes_node_marks && facts.index.unready(facts.now).is_empty();
    let mut markings = Vec::new();
    for (id, entry) in facts.index.nodes().iter() {
        let (name, marks) = (&entry.node.name, entry.node.marks);
        // Karpenter removes an empty node at once, and the ask that bought it has been withdrawn.
        let is_awaited_from =
            |it| it == Autoscaler::Karpenter && policies.autoscaler == Some(it) && awaited.contains(name);
        let is_wanted = |it| policies.node_marks.contains(it) && (with_data.contains(&id) || is_awaited_from(it));
        let set = Autoscalers::matching(|it| is_wanted(it) && !marks.present.contains(it));
        let remove = Autoscalers::matching(|it| may_remove && marks.own.contains(it) && !is_wanted(it));
        if !set.is_empty() || !remove.is_empty() {
            let own = Autoscalers::matching(|it| set.contains(it) || (marks.own.contains(it) && !remove.contains(it)));
            markings.push(Marking { node: name.clone(), remove, set, own });
        }
    }
    markings.sort_by_key(|marking| marking.set.is_empty());
    markings
}
