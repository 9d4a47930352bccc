//! kube-scheduler's NodeVolumeLimits, as of 1.37: a CSINode may limit how many volumes of a driver the node's pods use,
//! and a CSIDriver may require that it has registered on the node.

use std::ops::ControlFlow;
use std::ops::ControlFlow::Continue;

use itertools::Itertools;

use super::reason::{Reason, Report};
use super::scheduler_filters::Filter;
use super::view::ClusterView;
use super::volume_binding::ResolvedClaim;
use crate::placement::index::NodeId;
use crate::placement::model::disks::csi_driver_of;
use crate::placement::model::{AttachedVolume, ClaimUse, Name, Node, Pod, Set, Uid};

/// The filter, prepared for one pod.
pub struct NodeVolumeLimits<'a> {
    view: ClusterView<'a>,
    pod: &'a Pod,
    /// Without repeats.
    volumes: Vec<AttachedVolume>,
    /// The drivers of `volumes`, sorted and without repeats.
    drivers: Vec<Name>,
    /// Those of `drivers` that must have registered on the node.
    required: Vec<Name>,
}

pub(super) fn prepare<'a>(view: ClusterView<'a>, pod: &'a Pod) -> Option<Box<dyn Filter + 'a>> {
    // A pod that names its node meets no scheduler.
    if pod.node.is_some() || (pod.claims.is_empty() && pod.rules.disks.is_empty()) {
        return None;
    }
    Some(Box::new(NodeVolumeLimits::new(view, pod)))
}

impl<'a> NodeVolumeLimits<'a> {
    pub fn new(view: ClusterView<'a>, pod: &'a Pod) -> Self {
        let volumes = attached_volumes(view, pod).sorted().dedup().collect_vec();
        let drivers = volumes.iter().map(|volume| volume.driver.clone()).dedup().collect_vec();
        let is_required = |driver: &&Name| view.facts.index.csi_driver(driver).is_some_and(|it| it.is_required_on_node);
        let required = drivers.iter().filter(is_required).cloned().collect();
        Self { view, pod, volumes, drivers, required }
    }

    /// The driver of each of the pod's volumes, sorted.
    pub fn into_drivers(self) -> Vec<Name> {
        self.volumes.into_iter().map(|volume| volume.driver).collect()
    }

    /// How many more volumes the node takes of the pod's most limited driver. `None` if none has a limit there.
    pub fn left_on(&self, id: NodeId) -> Option<usize> {
        let left = |driver| Some(self.limit_of(driver, id)?.saturating_sub(self.usage_of(driver, id).in_use));
        self.drivers.iter().filter_map(left).min()
    }

    fn limit_of(&self, driver: &Name, id: NodeId) -> Option<usize> {
        Some(self.view.facts.index.nodes().get(id)?.driver(driver)?.max_volumes? as usize)
    }

    fn usage_of(&self, driver: &Name, id: NodeId) -> Usage {
        let mut present = Set::default();
        let mut left_behind = 0;
        if let Some(what_if) = self.view.what_if {
            let others = what_if.pods_on(id).filter(|other| other.key != self.pod.key);
            present
                .extend(others.flat_map(|other| attached_volumes(self.view, other)).filter(|it| it.driver == *driver));
            left_behind = what_if.idle_attachments_on(id).iter().filter(|it| it.driver == *driver).count();
        }
        let new = self.volumes.iter().filter(|volume| volume.driver == *driver && !present.contains(volume)).count();
        Usage { in_use: present.len() + left_behind, new }
    }
}

/// The numbers of one driver's volumes on one node.
struct Usage {
    in_use: usize,
    /// The pod's volumes that are not among those.
    new: usize,
}

impl Filter for NodeVolumeLimits<'_> {
    fn check(&self, id: NodeId, _: &Node, report: &mut dyn Report) -> ControlFlow<()> {
        let index = self.view.facts.index;
        for (position, driver) in self.drivers.iter().enumerate() {
            if let Some(limit) = self.limit_of(driver, id) {
                let Usage { in_use, new } = self.usage_of(driver, id);
                if new > 0 && in_use + new > limit {
                    report(Reason::AttachLimit(position))?;
                }
            } else if self.required.contains(driver)
                && index.nodes().get(id).is_some_and(|entry| entry.driver(driver).is_none())
            {
                report(Reason::RequiredDriver(position))?;
            }
        }
        Continue(())
    }

    fn describe(&self, reason: Reason) -> Option<String> {
        match reason {
            Reason::AttachLimit(at) => {
                Some(format!("the node has as many volumes of {} as it may", self.drivers.get(at)?))
            }
            Reason::RequiredDriver(at) => {
                Some(format!("driver {} has not registered with the kubelet", self.drivers.get(at)?))
            }
            _ => None,
        }
    }
}

/// The pod's volumes that count against a limit. A claim without a PV counts for the provisioner of its class.
fn attached_volumes<'a>(view: ClusterView<'a>, pod: &'a Pod) -> impl Iterator<Item = AttachedVolume> {
    let index = view.facts.index;
    let of_claim = move |claim: &ClaimUse| {
        let ResolvedClaim { key, entry, state } = ResolvedClaim::new(view, pod, claim);
        if let Some((_, bound)) = entry.and_then(|entry| index.volumes().of_claim(&entry.claim)) {
            return bound.volume.attached();
        }
        let provisioner = &index.class_named(state.spec()?.class.as_ref())?.class.provisioner;
        Some(AttachedVolume { driver: csi_driver_of(provisioner), handle: Uid::derived(&key) })
    };
    pod.claims.iter().filter_map(of_claim).chain(pod.rules.disks.iter().filter_map(|disk| disk.attached.clone()))
}
