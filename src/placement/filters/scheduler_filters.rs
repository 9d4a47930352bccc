//! The list of kube-scheduler's own filters that concern one pod and one node. A new one is a file, and a line here.

use std::ops::ControlFlow::{self, Break, Continue};

use super::reason::{Reason, Report};
use super::view::ClusterView;
use super::{
    dynamic_resources, node_affinity, node_declared_features, node_name, node_ports, node_resources,
    node_unschedulable, node_volume_limits, taint_toleration, unjudged_fields, volume_restrictions,
};
use crate::placement::index::NodeId;
use crate::placement::model::{Node, Pod, Unknown};

/// In the order in which their reasons are given.
const FILTERS: &[Prepare] = &[
    node_name::prepare,
    node_unschedulable::prepare,
    node_affinity::prepare,
    taint_toleration::prepare,
    node_resources::prepare,
    node_ports::prepare,
    volume_restrictions::prepare,
    node_volume_limits::prepare,
    dynamic_resources::prepare,
    node_declared_features::prepare,
    unjudged_fields::prepare,
];

/// Upstream's PreFilter. `None` skips the filter, which has nothing to say about this pod.
type Prepare = for<'a> fn(ClusterView<'a>, &'a Pod) -> Option<Box<dyn Filter + 'a>>;

/// One of the scheduler's filters, prepared for one pod.
pub(super) trait Filter {
    /// Reports each reason that the node has against the pod, until `report` says to stop.
    fn check(&self, id: NodeId, node: &Node, report: &mut dyn Report) -> ControlFlow<()>;

    /// `None` for another filter's reason. The words name the pod's need and never a node's own numbers, because equal
    /// words are counted together.
    fn describe(&self, reason: Reason) -> Option<String>;

    /// What decides whether the pod runs, and cannot be checked here. With any, no node is a sure pass.
    fn unknowns(&self) -> Vec<Unknown> {
        Vec::new()
    }
}

/// The filters that have something to say about one pod.
#[derive(Default)]
pub struct SchedulerFilters<'a>(Vec<Box<dyn Filter + 'a>>);

impl<'a> SchedulerFilters<'a> {
    pub fn new(view: ClusterView<'a>, pod: &'a Pod) -> Self {
        Self(FILTERS.iter().filter_map(|prepare| prepare(view, pod)).collect())
    }

    pub(super) fn check(&self, id: NodeId, node: &Node, report: &mut impl Report) -> ControlFlow<()> {
        self.0.iter().try_for_each(|filter| filter.check(id, node, report))
    }

    /// Whether the node has no reason against the pod, besides those that are waived.
    pub fn admit(&self, id: NodeId, node: &Node, is_waived: impl Fn(Reason) -> bool) -> bool {
        self.check(id, node, &mut |reason| if is_waived(reason) { Continue(()) } else { Break(()) }).is_continue()
    }

    pub(super) fn describe(&self, reason: Reason) -> Option<String> {
        self.0.iter().find_map(|filter| filter.describe(reason))
    }

    pub(super) fn unknowns(&self) -> impl Iterator<Item = Unknown> {
        self.0.iter().flat_map(|filter| filter.unknowns())
    }
}
