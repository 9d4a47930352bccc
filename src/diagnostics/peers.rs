//! Whether the other replicas of a workload are all Ready, so that one may be taken down.

use itertools::Itertools;

use super::copies::{is_lasting, is_serving};
use super::moves::begun_moves;
use super::workloads::WorkloadId;
use crate::placement::index::Index;
use crate::placement::model::{Claim, Key, Map, Pod};

/// The replicas of every workload.
pub struct Peers<'a> {
    index: &'a Index,
    pods: Map<WorkloadId, Vec<&'a Pod>>,
    /// The claims that each operator's resource owns, and that no replica uses.
    claims_without_pod: Map<WorkloadId, Vec<&'a Claim>>,
}

/// A replica that is not in order.
pub struct PeerDown {
    /// Its pod, or its claim if it has no pod and its name is not known.
    pub key: Key,
    /// Such as `pod shop/db-1 is not Ready`.
    pub cause: String,
}

/// Whether the pod keeps running, with data that outlives it.
pub(super) fn is_replica(index: &Index, pod: &Pod) -> bool {
    let outlives_it = |claim: Key| index.claims().find(&claim).is_none_or(|entry| is_lasting(&entry.claim));
    !pod.runs_once && pod.claim_keys().any(outlives_it)
}

impl<'a> Peers<'a> {
    pub fn new(index: &'a Index) -> Self {
        let replicas = index.pods().values().filter(|pod| is_replica(index, pod));
        let pods = replicas.filter_map(|pod| Some((WorkloadId::of_pod(index, pod)?, pod)));
        let claims = index.claims().values().map(|entry| &entry.claim);
        let unused = claims.filter(|claim| index.pods().users_of(&claim.key).all(|pod| pod.runs_once));
        let owned =
            unused.filter_map(|claim| Some((WorkloadId::owning(claim).filter(WorkloadId::is_operators)?, claim)));
        Self {
            index,
            pods: pods.into_group_map().into_iter().collect(),
            claims_without_pod: owned.into_group_map().into_iter().collect(),
        }
    }

    pub fn all_of(&self, workload: &WorkloadId) -> impl Iterator<Item = &'a Pod> {
        self.pods.get(workload).into_iter().flatten().copied()
    }

    /// The workload's pods besides `own`, in order of name.
    pub fn of(&self, workload: &WorkloadId, own: &Key) -> Vec<&'a Pod> {
        self.all_of(workload).filter(|pod| pod.key != *own).sorted_by_key(|pod| &pod.key).collect()
    }

    /// The replicas besides `own` that are being moved, are missing or are not Ready. `claims` are those of `own`.
    pub fn down<'s>(
        &'s self,
        workload: &'s WorkloadId,
        own: &'s Key,
        claims: &[Key],
    ) -> impl Iterator<Item = PeerDown> + 's {
        let index = self.index;
        let moves = begun_moves(index, &workload.namespace).into_iter().filter(move |it| it.workload() == *workload);
        let being_moved = moves.filter_map(move |it| {
            let cause = format!("pod {} is being moved, and {}", it.pod, it.outcome(index).err()?);
            Some(PeerDown { key: it.pod, cause })
        });

        let wanted =
            workload.stateful_set(index).into_iter().flat_map(|set| set.ordinals.clone().map(|it| set.key_of(it)));
        let missing = wanted.filter(move |pod| index.pods().find(pod).is_none());
        let missing = missing.map(|key| PeerDown { cause: format!("pod {key} does not exist"), key });

        // An operator also owns claims that are no instance's, as for backups.
        let patterns = claims.iter().map(Key::without_ordinals).collect_vec();
        let unused = self.claims_without_pod.get(workload).into_iter().flatten();
        let of_instances = unused.filter(move |claim| patterns.contains(&claim.key.without_ordinals()));
        let own_claims = claims.to_vec();
        let without_pod = of_instances
            .filter(move |claim| !own_claims.contains(&claim.key))
            .map(|claim| PeerDown { key: claim.key.clone(), cause: format!("claim {} has no pod", claim.key) });

        let unready = self.of(workload, own).into_iter().filter_map(move |pod| {
            let cause = if index.claims_of(pod).any(|entry| entry.claim.terminating) {
                format!("pod {} has a claim that is being deleted", pod.key)
            } else if !is_serving(index, pod) {
                format!("pod {} is not Ready", pod.key)
            } else {
                return None;
            };
            Some(PeerDown { key: pod.key.clone(), cause })
        });
        being_moved.chain(missing).chain(without_pod).chain(unready).filter(move |peer| peer.key != *own)
    }
}
