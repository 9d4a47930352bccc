//! The holds that concern a pod: its own, and those that keep it out.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::answers::nodes_by_name;
use crate::placement::index::{NodeEntry, NodeId};
use crate::placement::judge::{Facts, HolderState, Inquiry, Refusal, RoomHold, holds_against};
use crate::placement::model::{Key, Pod};
use crate::survey::{all_holds, shortfall};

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
    /// When it ends unless the pod returns. Absent while the pod waits or is stopping.
    pub held_until: Option<String>,
    /// True if it is in the way of the pod that was asked about, and false if it is that pod's own.
    pub keeps_out: bool,
    /// What could not be held against other schedulers, and why.
    pub shortfall: Option<String>,
}

impl HeldRoom {
    fn new(facts: Facts<'_>, node: NodeId, hold: &RoomHold<'_>, keeps_out: bool) -> Option<Self> {
        Some(Self {
            node: facts.index.nodes().get(node)?.node.name.to_string(),
            pod: hold.pod.key.to_string(),
            pod_state: hold.state(),
            requests: hold.pod.requests.to_string(),
            held_until: hold.until().map(|until| until.to_string()),
            keeps_out,
            shortfall: shortfall(facts, node, hold),
        })
    }

    /// Completes "held until".
    pub fn end(&self) -> &str {
        let open = if self.pod_state == HolderState::Waiting { "the pod is bound" } else { "its successor is bound" };
        self.held_until.as_deref().unwrap_or(open)
    }
}

pub fn held_for(facts: Facts<'_>, pod: &Key) -> Vec<HeldRoom> {
    let own = all_holds(facts).filter(|(_, hold)| hold.pod.key == *pod);
    own.filter_map(|(node, hold)| HeldRoom::new(facts, node, &hold, false)).collect()
}

/// Leaves out the nodes that are too full for the pod anyway.
pub fn held_against(facts: Facts<'_>, pod: &Pod, inquiry: &Inquiry<'_>) -> Vec<HeldRoom> {
    let is_kept_off = |(id, NodeEntry { node, load, .. }): &(NodeId, &NodeEntry)| {
        inquiry.room.judge(*id, &[]) == Err(Refusal::RoomHeld) && pod.requests.fit_beside(load, &node.allocatable)
    };
    let holds_on = |(id, _)| holds_against(facts, pod, id).into_iter().map(move |(hold, _)| (id, hold));
    let holds = nodes_by_name(facts.index).into_iter().filter(is_kept_off).flat_map(holds_on);
    holds.filter_map(|(node, hold)| HeldRoom::new(facts, node, &hold, true)).collect()
}
