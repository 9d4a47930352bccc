//! kube-scheduler's DynamicResources, as of 1.36: a DeviceClass may provide an extended resource that a node does not
//! list. Berth reads no devices, so a pod that may get one that way is never a sure pass.

use std::ops::ControlFlow;
use std::ops::ControlFlow::Continue;

use super::reason::{Reason, Report};
use super::scheduler_filters::Filter;
use super::view::ClusterView;
use crate::placement::index::NodeId;
use crate::placement::model::{Node, Pod, Unknown};

/// The filter, with the resources that may come from devices. It refuses no node.
struct DynamicResources<'a> {
    pod: &'a Pod,
    resources: Vec<&'a str>,
}

pub(super) fn prepare<'a>(view: ClusterView<'a>, pod: &'a Pod) -> Option<Box<dyn Filter + 'a>> {
    let index = view.facts.index;
    let may_come_from_devices = |resource: &&str| {
        resource.contains('/')
            && index.is_provided_by_devices(resource)
            && index.nodes().values().any(|entry| entry.node.allocatable.get(resource) == 0)
    };
    let resources = Vec::from_iter(pod.requests.amounts.iter().map(|(name, _)| name).filter(may_come_from_devices));
    if resources.is_empty() {
        return None;
    }
    Some(Box::new(DynamicResources { pod, resources }))
}

impl Filter for DynamicResources<'_> {
    fn check(&self, _: NodeId, _: &Node, _: &mut dyn Report) -> ControlFlow<()> {
        Continue(())
    }

    fn describe(&self, _: Reason) -> Option<String> {
        None
    }

    fn unknowns(&self) -> Vec<Unknown> {
        let unknown = |resource| {
            let reason =
                format!("Pod {} asks for {resource}, whose devices only the scheduler can judge.", self.pod.key);
            Unknown::new("Devices", resource, reason)
        };
        self.resources.iter().map(unknown).collect()
    }
}
