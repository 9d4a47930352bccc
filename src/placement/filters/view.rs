//! The cluster that the filters look at: as it is, or with the changes of a what-if.

use std::rc::Rc;

use super::facts::Facts;
use super::volume_binding::{AssumedClaim, ClaimFault, VolumesByNode};
use crate::placement::index::{NodeId, VolumeId};
use crate::placement::model::{AttachedVolume, Claim, ClaimSpec, Key, Name, Pod, Requests, Set, Shared};

/// The facts, and what a simulation assumes on top of them.
#[derive(Clone, Copy)]
pub struct ClusterView<'a> {
    pub facts: Facts<'a>,
    /// Absent for the extender, which checks the cluster as it is.
    pub what_if: Option<&'a dyn WhatIf>,
}

/// What a simulation assumes on top of the cluster's objects.
pub trait WhatIf {
    /// The nodes that are drained or lost. Their pods and volumes count as gone.
    fn nodes_out(&self) -> &Set<NodeId>;

    /// Whether the node takes no new pod, although its own pods stay.
    fn is_being_evacuated(&self, node: NodeId) -> bool;

    /// What the pods on a node request together, with the pods that the simulation has placed or removed.
    fn requested_on(&self, node: NodeId) -> Option<&Requests>;

    /// The pods that are bound to the node, or that the simulation has placed there.
    fn pods_on(&self, node: NodeId) -> Box<dyn Iterator<Item = &Pod> + '_>;

    /// The volumes that are still attached to the node, although no pod there uses them.
    fn idle_attachments_on(&self, node: NodeId) -> &[AttachedVolume];

    /// A pod besides `asking` that uses the claim.
    fn other_user_of(&self, claim: &Key, asking: &Key) -> Option<&Pod>;

    /// Whether any pod had resources reserved on the node when the simulation began.
    fn had_reservations_on(&self, node: NodeId) -> bool;

    /// Whether the pod's reservation still stands. It ends when the simulation places or removes the pod.
    fn is_still_reserved(&self, pod: &Key) -> bool;

    fn assumed_claim(&self, claim: &Key) -> Option<&AssumedClaim>;

    /// Whether all copies of the claim's volume are on nodes that are out.
    fn has_lost_volume(&self, claim: &Key) -> bool;

    /// Present if the claim's data was lost before the simulation began.
    fn fault_of_loss(&self, claim: &Claim) -> Option<ClaimFault>;

    /// The Available PVs of a class, with those of nodes that the simulation has added.
    fn available_volumes(&self, class: &Name) -> Option<Rc<VolumesByNode>>;

    /// Whether the simulation has bound a claim to this Available PV.
    fn is_taken(&self, volume: VolumeId) -> bool;

    /// The spec with the growth that the simulation assumes of every local volume.
    fn grown(&self, spec: &Shared<ClaimSpec>) -> Shared<ClaimSpec>;
}

impl<'a> ClusterView<'a> {
    pub fn live(facts: Facts<'a>) -> Self {
        Self { facts, what_if: None }
    }

    /// Whether a what-if has drained or lost the node.
    pub fn is_out(self, node: NodeId) -> bool {
        self.what_if.is_some_and(|what_if| what_if.nodes_out().contains(&node))
    }

    pub fn requested_on(self, node: NodeId) -> Option<&'a Requests> {
        match self.what_if {
            Some(what_if) => what_if.requested_on(node),
            None => Some(&self.facts.index.nodes().get(node)?.load),
        }
    }

    pub fn assumed_claim(self, claim: &Key) -> Option<&'a AssumedClaim> {
        self.what_if?.assumed_claim(claim)
    }
}
