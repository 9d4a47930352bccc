//! One new local volume that a pod needs.

use crate::placement::filters::volume_binding::AvailableVolumes;
use crate::placement::index::{CapacityRule, ClassEntry, Index};
use crate::placement::model::{Bytes, ClaimSpec, Key, Name, Node, Preference, ReplicaSharing, Shared, Uid};

/// An unbound claim, with what its class and driver make of it.
pub struct VolumeNeed<'a> {
    pub claim: Key,
    /// Absent for an ephemeral claim that has not been seen yet.
    pub uid: Option<Uid>,
    pub spec: Shared<ClaimSpec>,
    pub class: &'a ClassEntry,
    /// The bytes that the volume takes from a pool.
    pub cost: u64,
    /// The Available PVs that the claim could be bound to, in place of a new volume.
    pub available: Option<AvailableVolumes<'a>>,
    pub(super) capacity_rule: CapacityRule,
    /// The CSI driver that the node must have.
    pub(super) driver: Option<&'a Name>,
}

impl<'a> VolumeNeed<'a> {
    pub fn new(index: &Index, claim: Key, spec: Shared<ClaimSpec>, class: &'a ClassEntry) -> Self {
        let cost = class.cost_of(&spec);
        let capacity_rule = index.capacity_rule(class);
        Self { claim, uid: None, spec, class, cost, available: None, capacity_rule, driver: index.driver_of(class) }
    }

    /// Whether the driver also puts replicas of the volume on nodes of its own choosing.
    pub fn has_remote_replicas(&self) -> bool {
        self.class.is_metered() && self.remote_replicas() > 0
    }

    pub(super) fn remote_replicas(&self) -> usize {
        self.class.class.replication.remote_replicas() as usize
    }

    /// Whether one node with room may be enough for all of its remote replicas.
    pub(super) fn may_do_with_one_node(&self) -> bool {
        let rules = &self.class.class.replicas;
        rules.starts_degraded || rules.may_share != ReplicaSharing::Nothing
    }

    /// Whether nothing but its bytes in one pool matters.
    pub(super) fn is_plain(&self) -> bool {
        !self.has_remote_replicas() && self.class.one_to_a_pool().is_none()
    }

    /// Whether the driver is set up to make volumes on the node.
    pub(super) fn is_served_on(&self, node: &Node) -> bool {
        self.class.class.nodes.as_ref().is_none_or(|nodes| nodes.contains(&node.labels))
    }

    /// The sort key for the pools that could take the volume. The driver is expected to pick the lowest.
    /// `remaining` is the pool's free bytes once the volume exists, and negative if it does not fit.
    pub(super) fn pool_sort_key(&self, remaining: Bytes) -> (bool, Bytes) {
        let prefers_fullest = remaining >= 0 && self.class.preference() == Preference::Fullest;
        (remaining < 0, if prefers_fullest { remaining } else { -remaining })
    }

    /// The volume's size, as the driver rounds it.
    pub fn bytes(&self) -> u64 {
        self.class.round(self.spec.bytes, self.spec.modes.block)
    }
}
