//! Why a pod cannot go to a node. Filter's answer, the commands' causes and the metrics all use this one list.

use std::ops::ControlFlow;

use crate::placement::index::{Index, NodeId};
use crate::placement::model::{HostPort, Pod, Taint};

/// One reason against a node. A number is a position in a list of the filter that gave the reason, which can
/// therefore put it in words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Reason {
    Undecided,
    UnknownNode,

    // The scheduler's own filters, which only the commands run.
    NodeName,
    /// The what-if has lost or drained the node, or is evacuating it.
    NodeOut,
    Unschedulable,
    NodeAffinity,
    /// The taint at this position among that node's.
    Taint(NodeId, u32),
    /// The position is among the resources that the pod requests.
    Resource(usize),
    HostPort(usize),
    /// The position is among the pod's claims.
    ClaimInUse(usize),
    /// The driver mounts the claim for one pod at a time.
    ClaimMounted(usize),
    /// The position is among the pod's inline disks.
    DiskInUse(usize),
    /// In these two, the position is among the CSI drivers of the pod's volumes.
    AttachLimit(usize),
    RequiredDriver(usize),
    /// The position is among the features that the pod needs.
    NodeFeature(usize),
    PodAffinity(usize),

    // Volume binding. In the last four, the position is among the pod's unbound claims.
    ClaimFault(usize),
    /// The position is among the volumes and sources that tie the pod to other nodes.
    Tied(usize),
    NoAvailableVolume(usize),
    AllowedTopologies(usize),
    NoCapacityObject(usize),
    /// The scheduler's own capacity check finds too little, although Berth finds enough.
    CapacityObjectTooSmall(usize),

    // Local capacity. The position is among the pod's new local volumes.
    NoDriver(usize),
    /// The driver is set up to make no volumes on the node.
    NotServed(usize),
    /// The driver reports no usable capacity for the class on the node.
    NoReportedCapacity(usize),
    TooLarge(usize),
    DriverRefused(usize),
    /// The pool takes no more volumes, whatever their size.
    NoSlots,
    NoSpace,
    NoReplicas(usize),
    /// The space is kept for a nominated pod.
    Reserved,
    /// `closing` says that the offers in the way should close within a second.
    Offered {
        closing: bool,
    },
    /// The space will be there once deleted volumes have been erased.
    Freeing,

    /// The CPU, memory or ports that the pod needs are reserved for another.
    ResourcesReserved,
    /// The pod fits beside the reservations, but not also beside the pods that filter has just passed there.
    RoomOffered,
    /// The position is among the topology keys by which other pods keep this one out.
    AntiAffinity(usize),
    /// The position is among the pod's topology spread constraints.
    Spread(usize),
    /// A pod that the rules concern has been let through, and where it went is not known yet.
    Unlocated,
    /// A gang's member is passed one node only.
    NotChosen,
    /// So is a pod with a new volume while the scheduler has a backlog.
    Backlog,
    /// The pod prefers a node outside the scheduler's sample.
    Steered,
}

/// Hears each reason that a node has, and says whether to look for more.
pub trait Report: FnMut(Reason) -> ControlFlow<()> {}

impl<T: FnMut(Reason) -> ControlFlow<()>> Report for T {}

impl Reason {
    /// As JSON and metrics spell it.
    pub fn code(self) -> &'static str {
        match self {
            Self::Undecided => "undecided",
            Self::UnknownNode => "unknown-node",
            Self::NodeName => "node-name",
            Self::NodeOut => "out",
            Self::Unschedulable => "cordoned",
            Self::NodeAffinity => "node-rules",
            Self::Taint(..) => "taint",
            Self::Resource(_) => "resources",
            Self::HostPort(_) => "host-port",
            Self::ClaimInUse(_) | Self::ClaimMounted(_) => "claim-in-use",
            Self::DiskInUse(_) => "disk-in-use",
            Self::AttachLimit(_) => "attach-limit",
            Self::NodeFeature(_) => "node-feature",
            Self::PodAffinity(_) => "affinity",
            Self::ClaimFault(_) => "claim",
            Self::Tied(_) => "volume-elsewhere",
            Self::NoAvailableVolume(_) => "no-volume",
            Self::AllowedTopologies(_) => "allowed-topologies",
            Self::NoCapacityObject(_) => "no-capacity-object",
            Self::CapacityObjectTooSmall(_) => "capacity-object",
            Self::NoDriver(_) | Self::RequiredDriver(_) => "no-driver",
            Self::NotServed(_) => "not-served",
            Self::NoReportedCapacity(_) => "no-figure",
            Self::TooLarge(_) => "volume-too-large",
            Self::DriverRefused(_) => "driver-refused",
            Self::NoSlots => "volume-limit",
            Self::NoSpace => "no-space",
            Self::NoReplicas(_) => "no-space-for-replicas",
            Self::Reserved => "reserved",
            Self::Offered { .. } | Self::RoomOffered | Self::Unlocated => "on-offer",
            Self::Freeing => "being-freed",
            Self::ResourcesReserved => "room-held",
            Self::AntiAffinity(_) => "anti-affinity",
            Self::Spread(_) => "spread",
            Self::NotChosen => "gang",
            Self::Backlog => "backlog",
            Self::Steered => "steered",
        }
    }

    pub fn taint(self, index: &Index) -> Option<&Taint> {
        let Self::Taint(node, position) = self else { return None };
        index.nodes().get(node)?.node.taints.get(position as usize)
    }

    pub fn resource(self, pod: &Pod) -> Option<&str> {
        let Self::Resource(position) = self else { return None };
        pod.requests.amounts.iter().nth(position).map(|(resource, _)| resource)
    }

    pub fn host_port(self, pod: &Pod) -> Option<&HostPort> {
        let Self::HostPort(position) = self else { return None };
        pod.requests.ports.iter().nth(position)
    }

    /// Whether it will turn into a pass or a firm refusal by itself.
    pub fn is_provisional(self) -> bool {
        matches!(self, Self::Undecided | Self::Offered { .. } | Self::Freeing | Self::RoomOffered | Self::Unlocated)
    }

    /// Whether it may end with no one's help.
    pub fn is_transient(self) -> bool {
        self == Self::ResourcesReserved || self.is_provisional()
    }

    /// Whether a reason of the scheduler's would end with the node's pods gone, and a drain or a reboot over.
    pub fn ends_on_an_idle_node(self, index: &Index) -> bool {
        matches!(
            self,
            Self::Unschedulable | Self::Resource(_) | Self::HostPort(_) | Self::AttachLimit(_) | Self::DiskInUse(_)
        ) || self.taint(index).is_some_and(Taint::is_transient)
    }

    /// Whether placing another pod could end it.
    pub fn may_lift(self) -> bool {
        matches!(self, Self::PodAffinity(_) | Self::Spread(_) | Self::ClaimFault(_)) || self.is_transient()
    }

    /// Whether it is the filter `local_capacity` that gives it.
    pub fn is_about_space(self) -> bool {
        matches!(
            self,
            Self::Undecided
                | Self::NoDriver(_)
                | Self::NotServed(_)
                | Self::NoReportedCapacity(_)
                | Self::TooLarge(_)
                | Self::DriverRefused(_)
                | Self::NoSlots
                | Self::NoSpace
                | Self::NoReplicas(_)
                | Self::Reserved
                | Self::Offered { .. }
                | Self::Freeing
        )
    }
}
