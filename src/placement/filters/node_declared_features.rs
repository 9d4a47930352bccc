//! kube-scheduler's NodeDeclaredFeatures, as of 1.37: the node's kubelet must declare each feature that the pod needs.

use std::ops::ControlFlow;
use std::ops::ControlFlow::Continue;

use super::reason::{Reason, Report};
use super::scheduler_filters::Filter;
use super::view::ClusterView;
use crate::placement::index::NodeId;
use crate::placement::model::{Node, Pod};

/// The filter, with the features that the pod needs.
struct NodeDeclaredFeatures<'a>(&'a [&'static str]);

pub(super) fn prepare<'a>(_: ClusterView<'a>, pod: &'a Pod) -> Option<Box<dyn Filter + 'a>> {
    if pod.rules.node_features.is_empty() {
        return None;
    }
    Some(Box::new(NodeDeclaredFeatures(&pod.rules.node_features)))
}

impl Filter for NodeDeclaredFeatures<'_> {
    fn check(&self, _: NodeId, node: &Node, report: &mut dyn Report) -> ControlFlow<()> {
        for (position, needed) in self.0.iter().enumerate() {
            if !node.features.iter().any(|declared| **declared == **needed) {
                report(Reason::NodeFeature(position))?;
            }
        }
        Continue(())
    }

    fn describe(&self, reason: Reason) -> Option<String> {
        let Reason::NodeFeature(position) = reason else { return None };
        Some(format!("the node does not declare the feature {}", self.0.get(position)?))
    }
}
