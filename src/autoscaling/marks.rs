//! Marks against scale-down. Either autoscaler removes a node that seems empty, and its disks with it.

use crate::diagnostics::{Locator, is_lasting};
use crate::placement::filters::Facts;
use crate::placement::index::{ClaimEntry, Index, Locality, NodeId};
use crate::placement::model::{Autoscaler, Autoscalers, Name, Set};

/// A change to the marks of one node.
#[derive(Debug, PartialEq)]
pub struct Marking {
    pub node: Name,
    /// Berth's own marks that are to go.
    pub remove: Autoscalers,
    pub set: Autoscalers,
    /// The marks that are Berth's own afterwards.
    pub own: Autoscalers,
}

/// The nodes that hold local data.
///
/// A claim counts from its pin until it has gone, unless it is ephemeral. So does a PV that `berth release` has kept.
pub fn nodes_with_data(facts: Facts<'_>) -> Set<NodeId> {
    let index = facts.index;
    let locator = Locator::new(facts);
    let mut nodes = Set::default();
    for entry in index.claims().values().filter(|entry| is_lasting(&entry.claim)) {
        match entry.home() {
            Some(node) if entry.claim.volume.is_some() || will_be_local(index, entry) => {
                nodes.insert(node);
            }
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

/// The changes that the nodes' marks need, those that set a mark first. `awaited` are new nodes that waiting pods are
/// about to take.
pub(super) fn due(facts: Facts<'_>, awaited: &[Name]) -> Vec<Marking> {
    let policies = facts.index.policies();
    let with_data = if policies.node_marks.is_empty() { Set::default() } else { nodes_with_data(facts) };
    // A driver that cannot be read may have replicas on any node.
    let may_remove = policies.removes_node_marks && facts.index.unready(facts.now).is_empty();
    let mut markings = Vec::new();
    for (id, entry) in facts.index.nodes().iter() {
        let name = &entry.node.name;
        let marks = entry.node.marks;
        // Karpenter removes an empty node at once, and the ask that bought it has been withdrawn.
        let is_awaited_from = |autoscaler| {
            autoscaler == Autoscaler::Karpenter && policies.autoscaler == Some(autoscaler) && awaited.contains(name)
        };
        let is_wanted = |mark| policies.node_marks.contains(mark) && (with_data.contains(&id) || is_awaited_from(mark));
        let set = Autoscalers::matching(|mark| is_wanted(mark) && !marks.present.contains(mark));
        let remove = Autoscalers::matching(|mark| may_remove && marks.own.contains(mark) && !is_wanted(mark));
        if !set.is_empty() || !remove.is_empty() {
            let own = Autoscalers::matching(|mark| {
                set.contains(mark) || (marks.own.contains(mark) && !remove.contains(mark))
            });
            markings.push(Marking { node: name.clone(), remove, set, own });
        }
    }
    markings.sort_by_key(|marking| marking.set.is_empty());
    markings
}
