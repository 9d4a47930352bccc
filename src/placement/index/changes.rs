//! What the index tells the other parts of the core after objects have changed.

use super::nodes::NodeId;
use super::pools::PoolId;
use super::storage::{ClaimId, VolumeId};
use crate::placement::model::{Claim, Pod, Time};
use crate::placement::store::Id;

/// What the other parts must catch up with, in this order.
#[derive(Default)]
pub struct Changes {
    pub events: Vec<Event>,
    /// The claims whose allocations and reservations must be derived afresh.
    pub claims: Vec<ClaimId>,
    /// The volumes whose allocations must be derived afresh.
    pub volumes: Vec<VolumeId>,
    /// How many derived values of nodes, claims and volumes came out differently. In an audit, each is a repair.
    pub moved: u64,
}

/// Something that happened, which the objects as they are now do not show.
#[derive(Clone)]
pub enum Event {
    /// Every essential kind has been listed once.
    Started,
    /// A pool's reported capacity may have changed.
    Pool(PoolId),
    /// A pod has been added or changed, or the node that it is nominated to has.
    Pod(Id<Pod>),
    /// A pod with claims has started to stop, has finished or has vanished, having had its node.
    PodLeaving(Box<Pod>),
    /// A pod no longer exists, or has just been bound and has no claims.
    PodGone(Box<Pod>),
    /// A claim has got its selected node, and has no volume yet.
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
