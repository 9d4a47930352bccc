use super::nodes::NodeId;
use super::pools::PoolId;
use super::storage::{ClaimId, VolumeId};
use crate::placement::model::{Claim, Pod, Time};
use crate::placement::store::Id;

/// What the other parts must catch up with, in this order.
#[derive(Default)]
pub struct Changes {
    pub events: Vec<Event>,
    /// Whatever follows from these must be derived afresh.
    pub claims: Vec<ClaimId>,
    pub volumes: Vec<VolumeId>,
    /// How many of them the index now places otherwise.
    pub moved: u64,
}

#[derive(Clone)]
pub enum Event {
    /// Every essential kind has been listed once.
    Started,
    /// A pool's figure may have changed.
    Pool(PoolId),
    Pod(Id<Pod>),
    /// A pod with claims has started to stop, has finished or has vanished, having had its node.
    PodLeaving(Box<Pod>),
    /// It no longer exists, or is bound and has no claims.
    PodGone(Box<Pod>),
    Pinned(ClaimId),
    /// The provisioner takes a claim's node away when the driver has no room for it after all.
    Unpinned {
        claim: ClaimId,
        node: NodeId,
        pinned_at: Option<Time>,
    },
    ClaimGone(ClaimId, Box<Claim>),
    VolumeGone(VolumeId),
}
