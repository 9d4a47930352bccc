//! StorageClasses and CSIDrivers, reduced to the fields that placement reads.

use derive_more::Deref;

use super::labels::NodeSelector;
use super::names::Name;
use super::node::Node;
use super::profile::Profile;
use super::time::Time;

/// A StorageClass, with what Berth knows of its driver.
#[derive(Clone, Debug, PartialEq, Deref)]
pub struct Class {
    pub name: Name,
    pub provisioner: Name,
    /// `WaitForFirstConsumer`, as opposed to `Immediate`.
    pub waits_for_pod: bool,
    pub is_default: bool,
    /// `allowVolumeExpansion`.
    pub expands: bool,
    pub created: Time,
    /// `allowedTopologies`. Absent allows every node.
    pub topologies: Option<NodeSelector>,
    #[deref]
    pub profile: Profile,
}

impl Class {
    /// Whether the class has a dynamic provisioner.
    pub fn provisions(&self) -> bool {
        !matches!(&*self.provisioner, "" | "kubernetes.io/no-provisioner")
    }

    /// Whether the node is within `allowedTopologies`.
    pub fn allows(&self, node: &Node) -> bool {
        self.topologies.as_ref().is_none_or(|allowed| allowed.contains(&node.labels))
    }
}

/// A CSIDriver object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CsiDriver {
    /// `attachRequired`, as network disks have it.
    pub attaches: bool,
    /// `storageCapacity`, which turns the scheduler's own capacity check on.
    pub checks_capacity: bool,
    /// `preventPodSchedulingIfMissing`.
    pub is_required_on_node: bool,
}

/// One entry of a CSINode: a driver that has registered with that node's kubelet.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodeDriver {
    pub name: Name,
    /// `allocatable.count`: how many of the driver's volumes the node's pods may use.
    pub max_volumes: Option<u32>,
    pub topology_keys: Box<[Name]>,
}
