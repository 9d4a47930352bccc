//! The order in which the verbs visit a request's nodes.

use crate::placement::index::NodeId;

/// The positions of a request's known nodes, with their ids, in the order of those ids.
///
/// The scheduler lists nodes in no order. Visiting thousands of them as they lie in memory takes a third of the time.
pub(super) fn in_memory_order(nodes: &[Option<NodeId>]) -> impl Iterator<Item = (usize, NodeId)> {
    let known = || nodes.iter().enumerate().filter_map(|(position, id)| Some((position, (*id)?)));
    let mut slots = vec![None; known().map(|(_, id)| id.slot() + 1).max().unwrap_or(0)];
    // A name that is repeated gets an answer each time.
    let mut repeated = Vec::new();
    for (position, id) in known() {
        if let Some(slot) = slots.get_mut(id.slot())
            && let Some(earlier) = slot.replace((position, id))
        {
            repeated.push(earlier);
        }
    }
    slots.into_iter().flatten().chain(repeated)
}
