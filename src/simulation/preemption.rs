//! Where a pod that fits nowhere could go by evicting pods of lower priority.

use std::cmp::Reverse;

use itertools::Itertools;

use super::pod_check::PodCheck;
use super::snapshot::ClusterSnapshot;
use crate::placement::filters::{Reason, UnboundClaim};
use crate::placement::index::NodeId;
use crate::placement::model::Pod;

/// Two nodes are enough to know that the scheduler has a choice.
const MAX_FOUND: usize = 2;
/// On how many nodes evictions are tried at most.
const MAX_TRIED: usize = 200;

/// A node, and the pods to evict from it.
pub struct Preemption {
    pub node: NodeId,
    pub victims: Vec<Pod>,
}

/// Whether the pod is allowed to preempt, and the cluster has any pod of lower priority.
pub(super) fn may_preempt(snapshot: &ClusterSnapshot, pod: &Pod) -> bool {
    pod.may_preempt && pod.node.is_none() && pod.priority > snapshot.lowest_priority
}

/// The first few nodes on which evictions would let the pod run. It leaves the snapshot as it was.
pub fn preemptions(snapshot: &mut ClusterSnapshot, pod: &Pod) -> Vec<Preemption> {
    if !may_preempt(snapshot, pod) {
        return Vec::new();
    }
    let check = PodCheck::new(snapshot, pod);
    // The scheduler picks victims by its own filters. Berth's extender then only says whether the disk would do.
    let is_blind_to_disk = !check.volumes.unbound.iter().any(UnboundClaim::needs_capacity_object);
    let is_unseen = |reason: Reason| is_blind_to_disk && reason.is_about_space();
    let is_waived = |reason: Reason| is_caused_by_a_pod(reason) || is_unseen(reason);
    let resolvable = check.candidates().filter(|node| check.fit_waiving(*node, is_waived).possible().is_some());
    let candidates = resolvable.filter_map(|node| evict_all_lower(snapshot, pod, node)).take(MAX_TRIED).collect_vec();
    drop(check);
    candidates.into_iter().filter_map(|all| reprieve(snapshot, pod, all, &is_unseen)).take(MAX_FOUND).collect()
}

fn is_caused_by_a_pod(reason: Reason) -> bool {
    matches!(
        reason,
        Reason::Resource(_)
            | Reason::HostPort(_)
            | Reason::ResourcesReserved
            | Reason::AntiAffinity(_)
            | Reason::Spread(_)
            | Reason::ClaimInUse(_)
            | Reason::DiskInUse(_)
            | Reason::AttachLimit(_)
    )
}

/// Takes every pod of lower priority on the node for a victim, the most important first. `None` if there is none, or
/// if the pod's requests would not fit even so.
fn evict_all_lower(snapshot: &ClusterSnapshot, pod: &Pod, node: NodeId) -> Option<Preemption> {
    let (lower, staying): (Vec<_>, Vec<_>) = snapshot.running_on(node).partition(|other| other.priority < pod.priority);
    let allocatable = &snapshot.index().nodes().get(node)?.node.allocatable;
    if lower.is_empty() || !pod.requests.fit_beside(&staying.iter().map(|other| &*other.requests).sum(), allocatable) {
        return None;
    }
    let victims = lower.into_iter().sorted_by_key(|victim| (Reverse(victim.priority), &victim.key)).cloned().collect();
    Some(Preemption { node, victims })
}

/// Spares the most important victims that it can, as the scheduler does, which overlooks the reasons that are
/// `is_unseen`. `None` if the pod does not pass every filter once the remaining victims are gone.
fn reprieve(
    snapshot: &mut ClusterSnapshot,
    pod: &Pod,
    Preemption { node, mut victims }: Preemption,
    is_unseen: &dyn Fn(Reason) -> bool,
) -> Option<Preemption> {
    let mut suffices = |victims: &[Pod], is_waived: &dyn Fn(Reason) -> bool| {
        snapshot.with_fork(|snapshot| {
            for victim in victims {
                snapshot.remove(&victim.key);
            }
            PodCheck::new(snapshot, pod).fit_waiving(node, is_waived).possible().is_some()
        })
    };
    if !suffices(&victims, is_unseen) {
        return None;
    }
    for spared in victims.clone() {
        let fewer = victims.iter().filter(|victim| victim.key != spared.key).cloned().collect_vec();
        if suffices(&fewer, is_unseen) {
            victims = fewer;
        }
    }
    if suffices(&victims, &|_| false) { Some(Preemption { node, victims }) } else { None }
}
