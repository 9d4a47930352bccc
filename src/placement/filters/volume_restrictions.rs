//! kube-scheduler's VolumeRestrictions, as of 1.37: one pod alone may use a ReadWriteOncePod claim, and two pods on a
//! node may not write to the same inline disk.
//!
//! Some drivers mount every volume for one pod only. The scheduler binds a second pod, which then never starts.

use std::ops::ControlFlow;
use std::ops::ControlFlow::Continue;

use super::reason::{Reason, Report};
use super::scheduler_filters::Filter;
use super::view::{ClusterView, WhatIf};
use super::volume_binding::{Exclusivity, ResolvedClaim};
use crate::placement::index::NodeId;
use crate::placement::model::{Node, Pod};

/// The filter, for a pod with inline disks or with a claim that is in use.
struct VolumeRestrictions<'a> {
    what_if: &'a dyn WhatIf,
    pod: &'a Pod,
    /// The reasons that keep the pod from every node.
    claims_in_use: Vec<Reason>,
}

pub(super) fn prepare<'a>(view: ClusterView<'a>, pod: &'a Pod) -> Option<Box<dyn Filter + 'a>> {
    let what_if = view.what_if?;
    let mut claims_in_use = Vec::new();
    for (position, claim) in pod.claims.iter().enumerate() {
        let resolved = ResolvedClaim::new(view, pod, claim);
        let reason = match resolved.exclusivity(view.facts.index) {
            Some(Exclusivity::ByAccessMode) => Reason::ClaimInUse(position),
            Some(Exclusivity::ByDriver) => Reason::ClaimMounted(position),
            None => continue,
        };
        if what_if.other_user_of(&resolved.key, &pod.key).is_some() {
            claims_in_use.push(reason);
        }
    }
    if claims_in_use.is_empty() && pod.rules.disks.is_empty() {
        return None;
    }
    Some(Box::new(VolumeRestrictions { what_if, pod, claims_in_use }))
}

impl Filter for VolumeRestrictions<'_> {
    fn check(&self, id: NodeId, _: &Node, report: &mut dyn Report) -> ControlFlow<()> {
        for reason in &self.claims_in_use {
            report(*reason)?;
        }
        for (position, disk) in self.pod.rules.disks.iter().enumerate() {
            let others = self.what_if.pods_on(id).filter(|other| other.key != self.pod.key);
            if others.flat_map(|other| &other.rules.disks).any(|other| disk.conflicts_with(other)) {
                report(Reason::DiskInUse(position))?;
            }
        }
        Continue(())
    }

    fn describe(&self, reason: Reason) -> Option<String> {
        let claim = |position: usize| Some(&self.pod.claims.get(position)?.name);
        Some(match reason {
            Reason::ClaimInUse(at) => format!("claim {} is ReadWriteOncePod, and another pod uses it", claim(at)?),
            Reason::ClaimMounted(at) => {
                format!("another pod uses claim {}, whose class does not say that it may be shared", claim(at)?)
            }
            Reason::DiskInUse(at) => format!("another pod uses {}", self.pod.rules.disks.get(at)?.name),
            _ => return None,
        })
    }
}
