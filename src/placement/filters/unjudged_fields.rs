//! Stands for the filters that Berth lacks. A pod with a field that only those would read is never a sure pass.

use std::ops::ControlFlow;
use std::ops::ControlFlow::Continue;

use super::reason::{Reason, Report};
use super::scheduler_filters::Filter;
use super::view::ClusterView;
use crate::placement::index::NodeId;
use crate::placement::model::{Node, Pod, Unknown};

/// The filter, for a pod with such a field. It refuses no node.
struct UnjudgedFields<'a>(&'a Pod);

pub(super) fn prepare<'a>(_: ClusterView<'a>, pod: &'a Pod) -> Option<Box<dyn Filter + 'a>> {
    if pod.rules.unjudged.is_empty() {
        return None;
    }
    Some(Box::new(UnjudgedFields(pod)))
}

impl Filter for UnjudgedFields<'_> {
    fn check(&self, _: NodeId, _: &Node, _: &mut dyn Report) -> ControlFlow<()> {
        Continue(())
    }

    fn describe(&self, _: Reason) -> Option<String> {
        None
    }

    fn unknowns(&self) -> Vec<Unknown> {
        self.0.rules.unjudged.iter().map(|field| Unknown::of_field("Pod", &self.0.key, field)).collect()
    }
}
