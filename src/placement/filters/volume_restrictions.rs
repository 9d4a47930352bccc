//! kube-scheduler's VolumeRestrictions, as of 1.34: one pod alone may use a ReadWriteOncePod claim.

use std::ops::ControlFlow::{self, Continue};

use super::reason::{Reason, Report};
use super::scheduler_filters::Filter;
use super::view::ClusterView;
use super::volume_binding::is_exclusive;
use crate::placement::index::NodeId;
use crate::placement::model::{Node, Pod};

/// The filter, for a pod with a ReadWriteOncePod claim that is in use. It refuses every node.
struct VolumeRestrictions<'a> {
    pod: &'a Pod,
    /// The positions of the pod's claims that another pod uses.
    in_use: Vec<usize>,
}

pub(super) fn prepare<'a>(view: ClusterView<'a>, pod: &'a Pod) -> Option<Box<dyn Filter + 'a>> {
    let what_if = view.what_if?;
    let mut in_use = Vec::new();
    for (position, claim) in pod.claims.iter().enumerate() {
        if is_exclusive(view, pod, claim) && what_if.other_user_of(&pod.key.sibling(&claim.name), &pod.key).is_some() {
            in_use.push(position);
        }
    }
    if in_use.is_empty() {
        return None;
    }
    Some(Box::new(VolumeRestrictions { pod, in_use }))
}

impl Filter for VolumeRestrictions<'_> {
    fn check(&self, _: NodeId, _: &Node, report: &mut dyn Report) -> ControlFlow<()> {
        for position in &self.in_use {
            report(Reason::ClaimInUse(*position))?;
        }
        Continue(())
    }

    fn describe(&self, reason: Reason) -> Option<String> {
        let Reason::ClaimInUse(position) = reason else { return None };
        Some(format!("claim {} is ReadWriteOncePod, and another pod uses it", self.pod.claims.get(position)?.name))
    }
}
