//! What a simulation can assume of a claim, and where a volume can be used.

use crate::placement::index::{NodeId, VolumeEntry};
use crate::placement::model::{ClaimSpec, Node, NodeSelector, Shared};

/// The nodes that can use a volume.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum VolumeReach {
    Node(NodeId),
    NodeSelector(NodeSelector),
    /// Its only node has left the cluster.
    Gone,
}

impl VolumeReach {
    /// `None` for a PV that every node can use.
    pub fn of_volume(entry: &VolumeEntry) -> Option<Self> {
        entry.home().map(Self::Node).or_else(|| entry.volume.node_selector.clone().map(Self::NodeSelector))
    }

    #[inline]
    pub(super) fn contains(&self, id: NodeId, node: &Node) -> bool {
        match self {
            Self::Node(own) => *own == id,
            Self::NodeSelector(selector) => selector.contains(&node.labels),
            Self::Gone => false,
        }
    }
}

/// What a simulation says of a claim, in place of the cluster.
pub enum AssumedClaim {
    Unbound(Shared<ClaimSpec>),
    Bound(Shared<ClaimSpec>, Option<VolumeReach>),
    /// It keeps the volume that it has.
    Resized(Shared<ClaimSpec>),
}

impl AssumedClaim {
    pub fn spec(&self) -> &Shared<ClaimSpec> {
        let (Self::Unbound(spec) | Self::Bound(spec, _) | Self::Resized(spec)) = self;
        spec
    }
}

/// The spec of a claim that is made anew after a loss. It gets its data from its pod's peers, and not from a source.
pub fn without_source(spec: &ClaimSpec) -> Shared<ClaimSpec> {
    Shared::new(ClaimSpec { origin: None, populator: None, ..spec.clone() })
}
