//! kube-scheduler's TaintToleration, as of 1.34: the pod must tolerate each taint that keeps pods away.

use std::ops::ControlFlow::{self, Continue};

use super::node_unschedulable::UNSCHEDULABLE;
use super::reason::{Reason, Report};
use super::scheduler_filters::Filter;
use super::view::ClusterView;
use crate::placement::index::NodeId;
use crate::placement::model::{Node, Pod};

struct TaintToleration<'a> {
    view: ClusterView<'a>,
    pod: &'a Pod,
}

pub(super) fn prepare<'a>(view: ClusterView<'a>, pod: &'a Pod) -> Option<Box<dyn Filter + 'a>> {
    Some(Box::new(TaintToleration { view, pod }))
}

impl Filter for TaintToleration<'_> {
    fn check(&self, id: NodeId, node: &Node, report: &mut dyn Report) -> ControlFlow<()> {
        for (position, taint) in (0..).zip(&node.taints) {
            // A pod that names its node meets only the kubelet, which minds only the taints that evict.
            let is_minded = self.pod.node.is_none() || &*taint.effect == "NoExecute";
            let is_reported_as_cordon = node.cordoned && taint.key == UNSCHEDULABLE.key;
            if is_minded && !is_reported_as_cordon && !self.pod.rules.tolerates(taint) {
                report(Reason::Taint(id, position))?;
            }
        }
        Continue(())
    }

    fn describe(&self, reason: Reason) -> Option<String> {
        Some(format!("the taint {}", reason.taint(self.view.facts.index)?.key))
    }
}
