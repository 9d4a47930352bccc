//! kube-scheduler's DynamicResources. Berth reads no devices, so a pod that claims some is never a sure pass.

use std::ops::ControlFlow::{self, Continue};

use super::reason::{Reason, Report};
use super::scheduler_filters::Filter;
use super::view::ClusterView;
use crate::placement::index::NodeId;
use crate::placement::model::{Node, Pod};

/// The filter, for a pod that claims devices. It refuses no node.
struct DynamicResources<'a>(&'a Pod);

pub(super) fn prepare<'a>(_: ClusterView<'a>, pod: &'a Pod) -> Option<Box<dyn Filter + 'a>> {
    if !pod.rules.claims_devices {
        return None;
    }
    Some(Box::new(DynamicResources(pod)))
}

impl Filter for DynamicResources<'_> {
    fn check(&self, _: NodeId, _: &Node, _: &mut dyn Report) -> ControlFlow<()> {
        Continue(())
    }

    fn describe(&self, _: Reason) -> Option<String> {
        None
    }

    fn unknown(&self) -> Option<String> {
        Some(format!("Pod {} claims devices, which only the scheduler can judge.", self.0.key))
    }
}
