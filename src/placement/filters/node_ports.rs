//! kube-scheduler's NodePorts, as of 1.34: no pod on the node may have one of the pod's host ports.

use std::ops::ControlFlow::{self, Continue};

use super::reason::{Reason, Report};
use super::scheduler_filters::Filter;
use super::view::ClusterView;
use crate::placement::index::NodeId;
use crate::placement::model::{Node, Pod};

/// The filter, for a pod with host ports.
struct NodePorts<'a> {
    view: ClusterView<'a>,
    pod: &'a Pod,
}

pub(super) fn prepare<'a>(view: ClusterView<'a>, pod: &'a Pod) -> Option<Box<dyn Filter + 'a>> {
    if pod.requests.ports.is_empty() {
        return None;
    }
    Some(Box::new(NodePorts { view, pod }))
}

impl Filter for NodePorts<'_> {
    fn check(&self, id: NodeId, _: &Node, report: &mut dyn Report) -> ControlFlow<()> {
        let Some(requested) = self.view.requested_on(id) else { return report(Reason::UnknownNode) };
        for (position, port) in self.pod.requests.ports.iter().enumerate() {
            if port.collides_with(&requested.ports) {
                report(Reason::HostPort(position))?;
            }
        }
        Continue(())
    }

    fn describe(&self, reason: Reason) -> Option<String> {
        Some(format!("host {} is taken", reason.host_port(self.pod)?))
    }
}
