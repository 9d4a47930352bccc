//! kube-scheduler's NodeUnschedulable, as of 1.34: a cordoned node takes only pods that tolerate that.
//!
//! A node that a what-if has lost, drained or is evacuating takes none.

use std::ops::ControlFlow::{self, Continue};

use super::reason::{Reason, Report};
use super::scheduler_filters::Filter;
use super::view::ClusterView;
use crate::placement::index::NodeId;
use crate::placement::model::{Node, Pod, Taint};

/// The taint that stands for a cordon.
pub static UNSCHEDULABLE: std::sync::LazyLock<Taint> = std::sync::LazyLock::new(|| Taint {
    key: "node.kubernetes.io/unschedulable".into(),
    value: "".into(),
    effect: "NoSchedule".into(),
});

struct NodeUnschedulable<'a> {
    view: ClusterView<'a>,
    ignores_cordon: bool,
}

pub(super) fn prepare<'a>(view: ClusterView<'a>, pod: &'a Pod) -> Option<Box<dyn Filter + 'a>> {
    // A pod that names its node meets no scheduler.
    let ignores_cordon = pod.node.is_some() || pod.rules.tolerates(&UNSCHEDULABLE);
    Some(Box::new(NodeUnschedulable { view, ignores_cordon }))
}

impl Filter for NodeUnschedulable<'_> {
    fn check(&self, id: NodeId, node: &Node, report: &mut dyn Report) -> ControlFlow<()> {
        if self.view.is_out(id) || self.view.what_if.is_some_and(|what_if| what_if.is_being_evacuated(id)) {
            report(Reason::NodeOut)
        } else if node.cordoned && !self.ignores_cordon {
            report(Reason::Unschedulable)
        } else {
            Continue(())
        }
    }

    fn describe(&self, reason: Reason) -> Option<String> {
        match reason {
            Reason::NodeOut => Some("the node is out".into()),
            Reason::Unschedulable => Some("the node is cordoned".into()),
            _ => None,
        }
    }
}
