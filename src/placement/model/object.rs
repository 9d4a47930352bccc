//! The one type in which every watched object reaches the core.

use super::capacity::{Part, Report};
use super::class::{Class, CsiDriver};
use super::disruption_budget::DisruptionBudget;
use super::labels::Labels;
use super::names::{Name, Shared, Uid};
use super::node::{Node, SignOfLife};
use super::pod::Pod;
use super::scaling::KarpenterObject;
use super::storage::{Claim, Lineage, Volume};
use super::workload::StatefulSet;
use super::{DriverVolume, LimitRangeItem, NodeDriver, PriorityClass, ResourceQuota, RuntimeClass, VolumeAttachment};

/// What is kept of one object of the API.
#[derive(Clone, Debug)]
pub enum Object {
    /// A Node, and the capacity reports that it carries.
    Node(Node, Vec<Report>),
    Namespace(Labels),
    Class(Class),
    Pod(Pod),
    Claim(Claim),
    Volume(Volume),
    /// A CSIStorageCapacity, or a driver's own object that reports pools.
    Reports(Vec<Report>),
    Part(Part),
    /// The CSI drivers that a node's kubelet knows.
    Registered(Shared<Box<[NodeDriver]>>),
    DriverVolume(DriverVolume),
    VolumeAttachment(VolumeAttachment),
    ResourceQuota(ResourceQuota),
    LimitRange(Box<[LimitRangeItem]>),
    RuntimeClass(RuntimeClass),
    PriorityClass(PriorityClass),
    /// A DeviceClass, with its `extendedResourceName`.
    DeviceClass(Option<Name>),
    Lineage(Lineage),
    Driver(CsiDriver),
    StatefulSet(StatefulSet),
    DisruptionBudget(DisruptionBudget),
    Karpenter(KarpenterObject),
    /// A sign of life from the node that has the object's name.
    SignOfLife(SignOfLife),
    /// An object that has nothing in it for Berth, although others of its kind do.
    Unread,
    /// An object that could not be decoded. For a claim, `pinned` is its UID and selected node.
    Unreadable {
        pinned: Option<(Uid, Name)>,
    },
}
