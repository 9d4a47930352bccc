//! Whether a scheduler that does not call Berth could send a pod to a node where its volumes do not fit.
//!
//! The driver then refuses a volume. If it has made another of the pod's already, that ties the pod to the full node.

use itertools::Itertools;

use super::pod_check::assume_pod_on;
use super::{ClusterSnapshot, Obstacle, PodCheck, Stuck, Verdict};
use crate::placement::filters::{Reason, VolumeNeed};
use crate::placement::index::NodeId;
use crate::placement::model::{Bytes, Pod};

/// The code of the obstacle.
pub const BYPASSES_BERTH: &str = "bypasses-berth";
/// On how many of the fullest nodes the pods are piled up.
const MAX_NODES: usize = 8;
/// How many pods are piled up on each.
const MAX_PODS: usize = 500;

/// A pod among these that could be stranded, if there is one. It leaves the snapshot as it was.
pub fn stranded_without_berth(snapshot: &mut ClusterSnapshot, pods: &[Pod]) -> Option<Stuck> {
    let needs_space = |pod: &Pod| snapshot.volumes_of(pod).unbound.iter().any(|claim| claim.metered().is_some());
    let is_exposed = |pod: &&Pod| needs_space(pod) && snapshot.schedulers().bypasses_berth(&pod.scheduler);
    let exposed = pods.iter().filter(is_exposed).cloned().collect_vec();
    let groups = super::search::batch::sort_into_groups(snapshot, exposed.clone());
    let mut fullest = Vec::new();
    for group in &groups {
        let check = PodCheck::new(snapshot, &group.model);
        if let Some(stuck) = check.candidates().find_map(|node| stranded_on(&check, node)) {
            return Some(stuck);
        }
        let feasible = check.candidates().filter(|node| !check.fit_on(*node).is_no());
        fullest.extend(feasible.k_smallest_by_key(MAX_NODES, |node| least_available(&check, *node)));
    }
    // Each fits alone wherever the scheduler may send it, but the scheduler may send several to one node.
    fullest.into_iter().unique().take(MAX_PODS / MAX_NODES).find_map(|node| {
        snapshot.with_fork(|snapshot| {
            exposed.iter().take(MAX_PODS).find_map(|pod| {
                if assume_pod_on(snapshot, pod, node) { None } else { stranded_on(&PodCheck::new(snapshot, pod), node) }
            })
        })
    })
}

/// Present if the scheduler's own filters pass the node, and only Berth knows that the volumes do not fit.
fn stranded_on(check: &PodCheck<'_>, node: NodeId) -> Option<Stuck> {
    let snapshot = check.snapshot;
    let reasons = check.reasons(node);
    let lack = *reasons.iter().find(|reason| reason.is_about_space())?;
    let is_only_berths = |reason: &Reason| reason.is_about_space() || *reason == Reason::ResourcesReserved;
    let entry = snapshot.index().nodes().get(node)?;
    if !reasons.iter().all(is_only_berths) || check.volumes.refusal_by_capacity_object(node, entry).is_some() {
        return None;
    }
    let reason = format!(
        "scheduler {} does not call Berth, so it may choose this node: {}; set schedulerName: {}",
        check.pod.scheduler,
        check.describe(lack),
        snapshot.schedulers().one_that_calls_berth(),
    );
    let obstacles = vec![Obstacle::on(snapshot, BYPASSES_BERTH, reason, &[node])];
    Some(Stuck { pods: vec![check.pod.clone()], verdict: Verdict::Depends, obstacles })
}

/// The least that any of the pod's classes has available in its roomiest pool on the node.
fn least_available(check: &PodCheck<'_>, node: NodeId) -> Option<Bytes> {
    let entry = check.snapshot.index().nodes().get(node)?;
    let of_need = |need: &VolumeNeed<'_>| {
        entry.pools_for(&need.class.class.name).iter().map(|pool| check.available(*pool, need.class)).max()
    };
    check.space.needs.iter().filter_map(of_need).min()
}
