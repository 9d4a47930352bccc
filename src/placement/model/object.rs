use super::capacity::{Part, Report};
use super::class::{Class, CsiDriver};
use super::labels::Labels;
use super::names::{Name, Shared, Uid};
use super::node::Node;
use super::pod::Pod;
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
    /// It could not be decoded. For a claim, `pinned` is its UID and selected node.
    Unreadable {
        pinned: Option<(Uid, Name)>,
    },
}
