//! Where a pod that fits nowhere could go by evicting pods of lower priority.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::placement::filters::{Reason, UnboundClaim};
use crate::placement::index::NodeId;
use crate::placement::model::Pod;
use crate::simulation::pod_check::PodCheck;
use crate::simulation::snapshot::ClusterSnapshot;

/// Two are enough to know that the scheduler has a choice.
const ENOUGH: usize = 2;
const MAX_TRIED: usize = 200;

pub struct Preemption {
    pub node: NodeId,
    pub victims: Vec<Pod>,
}

pub fn may_preempt(snapshot: &ClusterSnapshot, pod: &Pod) -> bool {
    pod.may_preempt && pod.node.is_none() && pod.priority > snapshot.lowest_priority
}

/// The first few nodes on which it could. As the scheduler does, it spares the most important pods that it can.
pub fn preemptions(snapshot: &mut ClusterSnapshot, pod: &Pod) -> Vec<Preemption> {
    if !may_preempt(snapshot, pod) {
        return Vec::new();
    }
    let check = PodCheck::new(snapshot, pod);
    // The scheduler picks victims by its own filters. Berth's extender then only says whether the disk would do.
    let is_blind_to_disk = !check.volumes.unbound.iter().any(UnboundClaim::needs_capacity_object);
    let is_unseen = |reason: Reason| is_blind_to_disk && reason.is_about_space();
    let is_a_pods_doing = |reason: Reason| {
        matches!(
            reason,
            Reason::Resource(_)
                | Reason::HostPort(_)
                | Reason::RoomHeld
                | Reason::AntiAffinity(_)
                | Reason::Spread(_)
                | Reason::ClaimInUse(_)
        ) || is_unseen(reason)
    };
    let lower = |node| {
        let (lower, staying): (Vec<_>, Vec<_>) =
            snapshot.running_on(node).partition(|other| other.priority < pod.priority);
        let allocatable = &snapshot.index().nodes().get(node)?.node.allocatable;
        let is_hopeful =
            !lower.is_empty() && pod.requests.fit_beside(&staying.iter().map(|it| &*it.requests).sum(), allocatable);
        is_hopeful.then(|| {
            (node, lower.into_iter().sorted_by_key(|it| (Reverse(it.priority), &it.key)).cloned().collect_vec())
        })
    };
    let resolvable = check.candidates().filter(|node| check.fit_waiving(*node, is_a_pods_doing).possible().is_some());
    let candidates = resolvable.filter_map(lower).take(MAX_TRIED).collect_vec();
    drop(check);
    let attempt = |(node, mut victims): (NodeId, Vec<Pod>)| {
        let mut suffices = |victims: &[Pod], waived: &dyn Fn(Reason) -> bool| {
            snapshot.with_fork(|snapshot| {
                victims.iter().for_each(|victim| snapshot.remove(&victim.key));
                PodCheck::new(snapshot, pod).fit_waiving(node, waived).possible().is_some()
            })
        };
        suffices(&victims, &is_unseen).then_some(())?;
        for spared in victims.clone() {
            let fewer = victims.iter().filter(|victim| victim.key != spared.key).cloned().collect_vec();
            victims = if suffices(&fewer, &is_unseen) { fewer } else { victims };
        }
        suffices(&victims, &|_| false).then_some(Preemption { node, victims })
    };
    candidates.into_iter().filter_map(attempt).take(ENOUGH).collect()
}
