//! kube-scheduler's NodeResourcesFit, as of 1.34: the pod's requests must fit beside those of the node's pods.

use std::ops::ControlFlow::{self, Continue};

use super::reason::{Reason, Report};
use super::scheduler_filters::Filter;
use super::view::ClusterView;
use crate::placement::index::NodeId;
use crate::placement::model::{
    CPU, EPHEMERAL_STORAGE, IGNORED_RESOURCE_GROUPS, MEMORY, Node, POD_COUNT, Pod, quantity_of,
};

/// A node that does not list one of these has not said how much it has. Of any other resource it then has none.
const ON_EVERY_NODE: [&str; 4] = [CPU, MEMORY, POD_COUNT, EPHEMERAL_STORAGE];

struct NodeResources<'a> {
    view: ClusterView<'a>,
    pod: &'a Pod,
    asks_for_extended_resources: bool,
}

pub(super) fn prepare<'a>(view: ClusterView<'a>, pod: &'a Pod) -> Option<Box<dyn Filter + 'a>> {
    let asks_for_extended_resources = pod.requests.amounts.iter().any(|(name, _)| !ON_EVERY_NODE.contains(&name));
    Some(Box::new(NodeResources { view, pod, asks_for_extended_resources }))
}

impl NodeResources<'_> {
    /// For a resource whose allocatable is 0 or absent: whether that shows that the node has none.
    fn has_none_of(&self, resource: &str, node: &Node) -> bool {
        if ON_EVERY_NODE.contains(&resource) {
            return node.zero_allocatable.iter().any(|name| **name == *resource);
        }
        node.states_allocatable() && !self.view.facts.index.is_provided_by_devices(resource)
    }
}

impl Filter for NodeResources<'_> {
    fn check(&self, id: NodeId, node: &Node, report: &mut dyn Report) -> ControlFlow<()> {
        let Some(requested) = self.view.requested_on(id) else { return report(Reason::UnknownNode) };
        let has_all_basics = !node.zero_allocatable.iter().any(|name| ON_EVERY_NODE.contains(&&**name));
        if has_all_basics
            && !self.asks_for_extended_resources
            && self.pod.requests.fit_beside(requested, &node.allocatable)
        {
            return Continue(()); // The common case, which needs no look-up by name.
        }
        for (position, (resource, amount)) in self.pod.requests.amounts.iter().enumerate() {
            let allocatable = node.allocatable.get(resource);
            let is_short = amount.saturating_add(requested.amounts.get(resource)) > allocatable;
            if is_short && !is_ignored(resource) && (allocatable > 0 || self.has_none_of(resource, node)) {
                report(Reason::Resource(position))?;
            }
        }
        Continue(())
    }

    fn describe(&self, reason: Reason) -> Option<String> {
        Some(match reason.resource(self.pod)? {
            POD_COUNT => "the node has as many pods as it may".into(),
            resource => {
                let amount = quantity_of(resource, self.pod.requests.amounts.get(resource));
                format!("not enough {resource} for a request of {amount}")
            }
        })
    }
}

fn is_ignored(resource: &str) -> bool {
    resource.split_once('/').is_some_and(|(group, _)| IGNORED_RESOURCE_GROUPS.contains(&group))
}
