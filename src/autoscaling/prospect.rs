//! What a pending pod is told about a new node.

use crate::placement::model::Name;

/// How many asks may be open for each kind of node, so that a node group which cannot grow holds up no other.
pub const MAX_OPEN: usize = 10;
/// Berth stops asking for a kind of node once this many scale-ups in a row have brought only nodes that stayed empty.
pub const MAX_FAILED_SCALE_UPS: u32 = 3;

/// Whether a node is coming for a pod. It displays as a sentence for `explain` and for an event.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum Prospect {
    #[display("A node like {_0} has been asked for.")]
    Asked(Name),
    #[display("A node like {_0} is to be asked for.")]
    ToBeAsked(Name),
    #[display("No node is asked for until the new node {_0} has started, and its driver has reported.")]
    Starting(Name),
    #[display("No node is asked for yet, because {MAX_OPEN} of that kind are being asked for.")]
    Capped,
    #[display(
        "No node is asked for any more, because {MAX_FAILED_SCALE_UPS} times nodes came that could not take it. To try again, delete the pods with the label berth.scheduler/ask."
    )]
    GivenUp,
    #[display("No node is asked for, because it is tied to a node.")]
    Tied,
    #[display("No node is asked for, because more than local space keeps it off every node.")]
    NotForSpace,
    #[display("No node is asked for, because no empty node of a kind that the cluster has would take it.")]
    NoNodeWould,
    #[display("No node is asked for, because its driver gives nodes no label by which Karpenter could tell a new one.")]
    NoLabel,
    #[display("No node is asked for, because Berth may create no pods: reservation pods are turned off.")]
    NoRight,
}
