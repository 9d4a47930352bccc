//! What a scene can suppose of a claim, and of the place and the source of its volume.

use crate::placement::index::{NodeId, PoolId, VolumeEntry, VolumeId};
use crate::placement::model::{ClaimSpec, Key, Node, Shared, Site};

/// The nodes that can use a volume.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Place {
    Node(NodeId),
    Site(Site),
}

impl Place {
    pub(super) fn of_volume(entry: &VolumeEntry) -> Option<Self> {
        entry.home().map(Self::Node).or_else(|| entry.volume.site.clone().map(Self::Site))
    }

    pub(super) fn contains(&self, id: NodeId, node: &Node) -> bool {
        match self {
            Self::Node(own) => *own == id,
            Self::Site(site) => site.contains(&node.labels),
        }
    }
}

/// What the scene says of a claim, in place of the cluster.
pub enum Supposed {
    Unmade(Shared<ClaimSpec>),
    Made(Shared<ClaimSpec>, Option<Place>),
    /// It keeps the volume that it has.
    Resized(Shared<ClaimSpec>),
}

impl Supposed {
    pub(super) fn spec(&self) -> &Shared<ClaimSpec> {
        let (Self::Unmade(spec) | Self::Made(spec, _) | Self::Resized(spec)) = self;
        spec
    }
}

/// For a claim that is made anew, and gets its data from its pod's peers.
pub(super) fn blank(spec: &ClaimSpec) -> Shared<ClaimSpec> {
    Shared::new(ClaimSpec { origin: None, populator: None, ..spec.clone() })
}

/// Where a new claim gets its volume.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Supply {
    Spare(VolumeId),
    /// It is made, and takes this much of a pool.
    Pooled(PoolId, u64),
    /// It is made on the node, without a figure.
    Local,
    Remote,
}

/// A seat that no longer borrows the scene, and so can change it.
pub struct Booking {
    pub node: NodeId,
    pub volumes: Vec<(Key, Shared<ClaimSpec>, Supply)>,
    /// What their replicas take on other nodes.
    pub replicas: Vec<(PoolId, u64)>,
}
