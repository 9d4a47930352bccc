//! The placement of one pod, as a snapshot takes it.

use crate::placement::index::{NodeId, PoolId, VolumeId};
use crate::placement::model::{ClaimSpec, Key, Shared};

/// Where an unbound claim gets its volume.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum VolumeSupply {
    /// It is bound to this Available PV.
    Available(VolumeId),
    /// It is made, and takes this much of a pool.
    Pooled(PoolId, u64),
    /// It is made on the node, whose space Berth does not know.
    Local,
    /// It is made elsewhere, as on a network.
    Remote,
}

/// An unbound claim, and where it gets its volume.
pub struct AssignedClaim {
    pub claim: Key,
    pub spec: Shared<ClaimSpec>,
    pub supply: VolumeSupply,
}

/// A pod's node and volumes. It does not borrow the snapshot, so that it can be applied to it.
pub struct Assignment {
    pub node: NodeId,
    pub volumes: Vec<AssignedClaim>,
    /// The bytes that the volumes' replicas take from pools on other nodes.
    pub replicas: Vec<(PoolId, u64)>,
}
