//! kube-scheduler's NodeName, as of 1.34: a pod with `spec.nodeName` runs there or nowhere.

use std::ops::ControlFlow::{self, Continue};

use super::reason::{Reason, Report};
use super::scheduler_filters::Filter;
use super::view::ClusterView;
use crate::placement::index::NodeId;
use crate::placement::model::{Name, Node, Pod};

/// The filter, with the pod's `spec.nodeName`.
struct NodeName<'a>(&'a Name);

pub(super) fn prepare<'a>(_: ClusterView<'a>, pod: &'a Pod) -> Option<Box<dyn Filter + 'a>> {
    Some(Box::new(NodeName(pod.node.as_ref()?)))
}

impl Filter for NodeName<'_> {
    fn check(&self, _: NodeId, node: &Node, report: &mut dyn Report) -> ControlFlow<()> {
        if node.name == *self.0 { Continue(()) } else { report(Reason::NodeName) }
    }

    fn describe(&self, reason: Reason) -> Option<String> {
        (reason == Reason::NodeName).then(|| format!("its spec.nodeName is {}", self.0))
    }
}
