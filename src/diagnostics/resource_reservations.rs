//! The reservations of pods' requests, and whether other schedulers are bound by them.

use itertools::Itertools;

use crate::placement::filters::{Facts, ResourceReservation, resource_reservations};
use crate::placement::index::NodeId;

/// Every reservation of requests with its node, in the order of node ids.
pub fn all_resource_reservations(facts: Facts<'_>) -> impl Iterator<Item = (NodeId, ResourceReservation<'_>)> {
    let held = facts.reservations.held_nodes().map(|(node, _)| node);
    held.sorted().flat_map(move |node| {
        resource_reservations(facts, node).into_iter().map(move |reservation| (node, reservation))
    })
}

/// A sentence on what a quota, a policy or a missing right has kept Berth from reserving against other schedulers.
pub fn shortfall(
    Facts { index, reservations, now, .. }: Facts<'_>,
    node: NodeId,
    reservation: &ResourceReservation<'_>,
) -> Option<String> {
    if let Some(why) = reservations.refusal_for(&reservation.pod.key, now) {
        return Some(format!("Its requests are not reserved against other schedulers, as {why}"));
    }
    let mut notes = index.pods().reserving_on(&index.nodes().get(node)?.node.name).map(|(_, note)| note);
    let without = notes.find_map(|note| {
        let shortfall = note.shortfall.as_ref()?;
        if note.holder() == reservation.pod.key { Some(shortfall) } else { None }
    })?;
    Some(format!("Its requests are reserved against other schedulers {without}"))
}
