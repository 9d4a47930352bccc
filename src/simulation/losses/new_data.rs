//! Whether one loss could take all of the data of a workload that has none yet.
//!
//! A plan places new pods after each loss, which cannot show that.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::diagnostics::{WorkloadId, is_lasting};
use crate::placement::index::NodeId;
use crate::placement::model::{Key, Name, Pod};
use crate::simulation::pod_check::{PodCheck, assume_pod_on};
use crate::simulation::snapshot::ClusterSnapshot;

/// A new claim that would be lost with one value of a label, and all of its peers with it.
pub struct NewLastCopy {
    pub claim: Key,
    pub bytes: u64,
    /// A value whose nodes could take all of the workload's replicas. Absent if the claim has no peer.
    pub together_in: Option<Name>,
}

/// The new claims whose workload could have all of its data in one domain. `domains` are the nodes with each value of
/// a label. It leaves the snapshot as it was.
pub fn new_last_copies(
    snapshot: &mut ClusterSnapshot,
    pods: &[Pod],
    domains: &BTreeMap<Name, Vec<NodeId>>,
) -> Vec<NewLastCopy> {
    let mut groups = Vec::new();
    let mut by_workload = BTreeMap::<_, Vec<_>>::new();
    for pod in pods.iter().filter(|pod| !claims_on_one_node(snapshot, pod).is_empty()) {
        match WorkloadId::of_pod(snapshot.index(), pod) {
            Some(workload) => by_workload.entry(workload).or_default().push(pod),
            None => groups.push(vec![pod]),
        }
    }
    if !by_workload.is_empty() {
        // Where a workload has data already, the loss of that is reported as such.
        let index = snapshot.index();
        for entry in index.claims().values().filter(|entry| entry.claim.volume.is_some() && is_lasting(&entry.claim)) {
            if let Some(workload) = WorkloadId::of_claim(index, &entry.claim) {
                by_workload.remove(&workload);
            }
        }
    }
    groups.extend(by_workload.into_values());

    let mut last_copies = Vec::new();
    for replicas in groups {
        let claims = replicas.iter().map(|pod| claims_on_one_node(snapshot, pod)).collect_vec();
        // Pods that share one claim, as those of a Deployment do, are no peers.
        let peers = replicas.iter().zip(&claims).unique_by(|(_, claims)| *claims).map(|(pod, _)| *pod).collect_vec();
        let Some((value, _)) = domains.iter().find(|(_, nodes)| could_all_go_to(snapshot, &peers, nodes)) else {
            continue;
        };
        let together_in = if peers.len() > 1 { Some(value.clone()) } else { None };
        for SizedClaim { claim, bytes } in claims.iter().flatten().unique().cloned() {
            last_copies.push(NewLastCopy { claim, bytes, together_in: together_in.clone() });
        }
    }
    last_copies
}

/// A new claim, and the size that it requests.
#[derive(Clone, PartialEq, Eq, Hash)]
struct SizedClaim {
    claim: Key,
    bytes: u64,
}

/// The pod's new claims that outlive it and whose data one node would hold, each with its size.
fn claims_on_one_node(snapshot: &ClusterSnapshot, pod: &Pod) -> Vec<SizedClaim> {
    let outlives_pod = |claim: &Key| pod.claims.iter().any(|own| own.name == claim.name && own.template.is_none());
    let unbound = snapshot.volumes_of(pod).unbound.into_iter();
    let local = unbound.filter(|it| outlives_pod(&it.claim) && it.is_on_one_node(snapshot.index()));
    local.map(|unbound| SizedClaim { claim: unbound.claim, bytes: unbound.spec.bytes }).collect()
}

/// Whether the pods all fit on these nodes, if each takes the first that is feasible.
fn could_all_go_to(snapshot: &mut ClusterSnapshot, pods: &[&Pod], nodes: &[NodeId]) -> bool {
    snapshot.with_fork(|snapshot| {
        pods.iter().all(|pod| {
            snapshot.register_pod(pod);
            let check = PodCheck::new(snapshot, pod);
            let node = nodes.iter().find(|node| check.fit_on(**node).possible().is_some());
            drop(check);
            node.is_some_and(|node| assume_pod_on(snapshot, pod, *node))
        })
    })
}
