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

/// What is kept of one object of the API.
#[derive(Clone, Debug)]
pub enum Object {
    Node(Node, Vec<Report>),
    Namespace(Labels),
    Class(Class),
    Pod(Pod),
    Claim(Claim),
    Volume(Volume),
    Reports(Vec<Report>),
    Part(Part),
    /// The CSI drivers that a node's kubelet knows.
    Registered(Shared<Box<[Name]>>),
    Lineage(Lineage),
    Driver(CsiDriver),
    StatefulSet(StatefulSet),
    DisruptionBudget(DisruptionBudget),
    Karpenter(KarpenterObject),
    /// Of the node that has the object's name.
    SignOfLife(SignOfLife),
    /// It could not be decoded. For a claim, `pinned` is its UID and selected node.
    Unreadable {
        pinned: Option<(Uid, Name)>,
    },
}
