//! The reservations of requests that concern a pod: its own, and those that keep it off a node.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::answers::nodes_by_name;
use crate::diagnostics::{all_resource_reservations, blocked_evictions, shortfall};
use crate::placement::filters::{
    Facts, HolderState, Intruder, PreFilterState, Reason, ResourceReservation, intruders, reservations_against,
    resource_reservations,
};
use crate::placement::index::{NodeEntry, NodeId};
use crate::placement::model::{Key, Pod, Set};
use crate::repair::repairs_on;
use crate::simulation::ClusterSnapshot;

/// CPU, memory and ports that are kept for a pod on the node with its volume.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HeldRoom {
    pub node: String,
    /// For whom.
    pub pod: String,
    pub pod_state: HolderState,
    /// Such as `cpu 3, memory 8Gi, pods 1`.
    pub requests: String,
    /// When it ends unless the pod returns. Absent while the pod is stopping, or waits and can use it.
    pub held_until: Option<String>,
    /// True if it is in the way of the pod that was asked about, and false if it is that pod's own.
    pub keeps_out: bool,
    /// What could not be held against other schedulers, and why.
    pub shortfall: Option<String>,
}

/// A pod that was bound into room that was due to a tied pod, which now lacks it.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Intrusion {
    pub pod: String,
    pub node: String,
    /// The tied pod.
    pub room_of: String,
    /// Whether Berth evicts it, or it is stopping already.
    pub leaves: bool,
    /// Such as `is being evicted`, or `stays, as its priority is higher`.
    pub outcome: String,
}

impl HeldRoom {
    fn new(facts: Facts<'_>, node: NodeId, reservation: &ResourceReservation<'_>, keeps_out: bool) -> Option<Self> {
        Some(Self {
            node: facts.index.nodes().get(node)?.node.name.to_string(),
            pod: reservation.pod.key.to_string(),
            pod_state: reservation.state(),
            requests: reservation.pod.requests.to_string(),
            held_until: reservation.until().map(|until| until.to_string()),
            keeps_out,
            shortfall: shortfall(facts, node, reservation),
        })
    }

    /// When the reservation ends, as words that complete "held until".
    pub fn end(&self) -> &str {
        let open = if self.pod_state == HolderState::Waiting { "the pod is bound" } else { "its successor is bound" };
        self.held_until.as_deref().unwrap_or(open)
    }
}

/// The pod's own reservations.
pub fn held_for(facts: Facts<'_>, pod: &Key) -> Vec<HeldRoom> {
    let own = all_resource_reservations(facts).filter(|(_, reservation)| reservation.pod.key == *pod);
    own.filter_map(|(node, reservation)| HeldRoom::new(facts, node, &reservation, false)).collect()
}

/// Other pods' reservations that keep the pod off a node. Leaves out the nodes that are too full for it anyway.
pub fn held_against(facts: Facts<'_>, pod: &Pod, filters: &PreFilterState<'_>) -> Vec<HeldRoom> {
    let is_kept_off = |(id, NodeEntry { node, load, .. }): &(NodeId, &NodeEntry)| {
        filters.reserved.check(*id, &[]) == Err(Reason::ResourcesReserved)
            && pod.requests.fit_beside(load, &node.allocatable)
    };
    let reservations_on =
        |(id, _)| reservations_against(facts, pod, id).into_iter().map(move |(reservation, _)| (id, reservation));
    let in_the_way = nodes_by_name(facts.index).into_iter().filter(is_kept_off).flat_map(reservations_on);
    in_the_way.filter_map(|(node, reservation)| HeldRoom::new(facts, node, &reservation, true)).collect()
}

/// The pods that were bound into this pod's reservation, or this pod if it was bound into another's.
pub fn intrusions(snapshot: &mut ClusterSnapshot, pod: &Pod) -> Vec<Intrusion> {
    let index = snapshot.index();
    let home = index.claims_of(pod).find_map(|entry| entry.home());
    let Some(id) = index.node_of(pod).or(home) else { return Vec::new() };
    let repairs = repairs_on(snapshot, id, &Set::default());
    let facts = snapshot.facts();
    let Some(NodeEntry { node, load, .. }) = facts.index.nodes().get(id) else { return Vec::new() };

    let mut found = Vec::new();
    for reservation in resource_reservations(facts, id) {
        let lacks_room = reservation.is_waiting() && !reservation.pod.requests.fit_beside(load, &node.allocatable);
        if !lacks_room {
            continue;
        }
        let Some(due) = reservation.entitlement else { continue };
        for Intruder { pod: intruder, immunity } in intruders(facts, &node.name, reservation.pod, due) {
            if pod.uid != reservation.pod.uid && pod.uid != intruder.uid {
                continue;
            }
            let is_victim = repairs.iter().flat_map(|it| &it.victims).any(|victim| victim.uid == intruder.uid);
            let budget = blocked_evictions(facts.index, &[&intruder], |_| false).pop().map(|it| it.budget);
            let outcome = match (immunity, budget) {
                _ if intruder.terminating => "is stopping".into(),
                _ if is_victim => "is being evicted".into(),
                (Some(immunity), _) => format!("stays, as {immunity}"),
                (None, Some(budget)) => format!("stays, as budget {budget} allows no eviction"),
                (None, None) => "stays, as its eviction is not needed, or would not help yet".into(),
            };
            found.push(Intrusion {
                pod: intruder.key.to_string(),
                node: node.name.to_string(),
                room_of: reservation.pod.key.to_string(),
                leaves: intruder.terminating || is_victim,
                outcome,
            });
        }
    }
    found.sort_by(|a, b| (&a.room_of, &a.pod).cmp(&(&b.room_of, &b.pod)));
    found
}
