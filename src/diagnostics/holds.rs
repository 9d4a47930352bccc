//! The room that is held, and how far that holds against other schedulers.

use itertools::Itertools;

use crate::placement::filters::{Facts, ResourceReservation, resource_reservations};
use crate::placement::index::NodeId;

pub fn all_resource_reservations(facts: Facts<'_>) -> impl Iterator<Item = (NodeId, ResourceReservation<'_>)> {
    let held = facts.reservations.held_nodes().map(|(node, _)| node);
    held.sorted().flat_map(move |node| resource_reservations(facts, node).into_iter().map(move |hold| (node, hold)))
}

/// What a quota, a policy or a missing right has kept Berth from holding.
pub fn shortfall(
    Facts { index, reservations, now, .. }: Facts<'_>,
    node: NodeId,
    hold: &ResourceReservation<'_>,
) -> Option<String> {
    if let Some(why) = reservations.refusal_for(&hold.pod.key, now) {
        return Some(format!("Its room is not held against other schedulers, as {why}"));
    }
    let mut notes = index.pods().reserving_on(&index.nodes().get(node)?.node.name).map(|(_, note)| note);
    let without = notes.find_map(|note| note.shortfall.as_ref().filter(|_| note.holder() == hold.pod.key))?;
    Some(format!("Its room is held against other schedulers {without}"))
}
