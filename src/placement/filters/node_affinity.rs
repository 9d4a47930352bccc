//! kube-scheduler's NodeAffinity, as of 1.34: the node must match the pod's node selector and required node affinity.

use std::ops::ControlFlow::{self, Continue};

use super::reason::{Reason, Report};
use super::scheduler_filters::Filter;
use super::view::ClusterView;
use crate::placement::index::NodeId;
use crate::placement::model::{Node, Pod, Rules};

/// The filter, with the pod's rules.
struct NodeAffinity<'a>(&'a Rules);

pub(super) fn prepare<'a>(_: ClusterView<'a>, pod: &'a Pod) -> Option<Box<dyn Filter + 'a>> {
    if pod.rules.node_selector.requirements().is_empty() && pod.rules.node_affinity.is_none() {
        return None;
    }
    Some(Box::new(NodeAffinity(&pod.rules)))
}

impl Filter for NodeAffinity<'_> {
    fn check(&self, _: NodeId, node: &Node, report: &mut dyn Report) -> ControlFlow<()> {
        if self.0.selects(node) { Continue(()) } else { report(Reason::NodeAffinity) }
    }

    fn describe(&self, reason: Reason) -> Option<String> {
        (reason == Reason::NodeAffinity).then(|| "the pod's node selector or affinity".into())
    }
}
