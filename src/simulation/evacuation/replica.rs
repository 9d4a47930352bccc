//! A pod's local claims on one node, and whether `berth evacuate` may move them.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::operators;
use crate::diagnostics::{NotedMove, Outage, Replicated, WorkloadId, is_lasting, replica_of};
use crate::placement::filters::{AssumedClaim, without_source};
use crate::placement::index::{ClaimEntry, Index, NodeId};
use crate::placement::model::{Bytes, ClaimSpec, Key, Pod, REPLICATED_ANNOTATION, Set, Shared};
use crate::simulation::{ClusterSnapshot, Effort, SimulationResult, simulate};

/// The lasting claims that one pod has on one node, or one claim without a pod.
pub struct LocalData {
    /// The pod that exists, or that a StatefulSet would make.
    pub pod: Option<Pod>,
    pub node: NodeId,
    /// In order of name.
    pub claims: Vec<Key>,
}

/// Local data that its workload would make again on another node.
pub struct Replica {
    pub workload: WorkloadId,
    pub pod: Pod,
    pub node: NodeId,
    pub claims: Vec<Key>,
}

impl LocalData {
    /// Groups the claims by pod. Scratch volumes are left out, and claims that are tied to no node.
    pub fn of<'a>(index: &Index, claims: impl Iterator<Item = &'a ClaimEntry>) -> Vec<Self> {
        let mut by_pod = BTreeMap::new();
        for entry in claims.filter(|entry| is_lasting(&entry.claim)) {
            let Some(node) = entry.home() else { continue };
            let key = &entry.claim.key;
            let pod = pod_of(index, key);
            if pod.is_none() && entry.claim.terminating {
                continue;
            }
            let group = (pod.as_ref().map_or(key, |pod| &pod.key).clone(), pod.is_some());
            by_pod.entry(group).or_insert(Self { pod, node, claims: Vec::new() }).claims.push(key.clone());
        }
        by_pod.into_values().update(|data| data.claims.sort()).collect()
    }

    /// The data as a replica that may be moved, or else why it stays. Its peers are not looked at.
    pub fn as_replica(&self, index: &Index, replicated: &Replicated) -> Result<Replica, String> {
        let Some(pod) = &self.pod else { return Err("no pod uses it, so nothing would copy its data".into()) };
        let Some(workload) = WorkloadId::of_pod(index, pod) else {
            return Err("its pod has no controller, so it is a last copy".into());
        };
        if !replicated.covers(index, &workload, pod) {
            return Err(format!(
                "{workload} has neither the annotation {REPLICATED_ANNOTATION}: \"true\" nor --replicated {}",
                workload.key()
            ));
        }
        if let Some(entry) = index.nodes().get(self.node).filter(|entry| entry.node.is_down()) {
            return Err(format!(
                "its node is not Ready; if it is dead, see `berth release {} --dead`",
                entry.node.name
            ));
        }
        if let Some(reason) = why_not_made_again(index, &workload, pod, &self.claims) {
            return Err(reason);
        }
        for claim in &self.claims {
            if index.claims().find(claim).and_then(|entry| index.volumes().of_claim(&entry.claim)).is_none() {
                return Err(format!("claim {} has no volume yet", claim.name));
            }
            if let Some(other) = index.pods().users_of(claim).find(|other| other.key != pod.key && !other.finished) {
                return Err(format!("pod {} uses claim {} too", other.key.name, claim.name));
            }
        }
        Ok(Replica { workload, pod: pod.clone(), node: self.node, claims: self.claims.clone() })
    }
}

/// `None` if the workload would make the pod and these claims of it again, once they have been deleted.
pub fn why_not_made_again(index: &Index, workload: &WorkloadId, pod: &Pod, claims: &[Key]) -> Option<String> {
    let is_wanted = |claim| replica_of(index, claim).is_some_and(|(set, ordinal)| set.ordinals.contains(&ordinal));
    if !workload.is_operators() {
        let unwanted = claims.iter().find(|claim| !is_wanted(claim))?;
        return Some(format!("{workload} would not make claim {} again", unwanted.name));
    }
    if !operators::needs_all_claims_gone(workload) {
        return None;
    }
    let mut own = index.claims_of(pod).map(|entry| &entry.claim);
    let staying = own.find(|claim| is_lasting(claim) && !claims.contains(&claim.key))?;
    Some(format!("its operator would not make it again beside claim {}, which is not local", staying.key.name))
}

/// The pod whose data the claim has. A Job that mounts it, as a backup does, is not that.
fn pod_of(index: &Index, claim: &Key) -> Option<Pod> {
    if let Some((set, ordinal)) = replica_of(index, claim)
        && set.ordinals.contains(&ordinal)
    {
        return Some(index.pods().find(&set.key_of(ordinal)).cloned().unwrap_or_else(|| set.replica(ordinal)));
    }
    let users = index.pods().users_of(claim).filter(|pod| !pod.runs_once);
    users.min_by_key(|pod| (!pod.is_active(), &pod.key)).cloned()
}

impl Replica {
    /// The replica of a move that has begun, with the claims that it has left. `None` if its node has gone.
    pub fn of_begun(index: &Index, begun: &NotedMove) -> Option<Self> {
        let claims = begun.old_claims(index).map(|claim| claim.key.clone()).sorted().collect_vec();
        let pod = begun.old_pod(index).cloned().or_else(|| pod_of(index, claims.first()?));
        Some(Self {
            workload: begun.workload(),
            pod: pod.unwrap_or_else(|| Pod::new(begun.pod.clone())),
            node: index.nodes().id(&begun.node)?,
            claims,
        })
    }

    /// What its volumes hold at most.
    pub fn bytes(&self, index: &Index) -> Bytes {
        self.claims.iter().map(|claim| Bytes::from(size_of_volume(index, claim))).sum()
    }

    /// Whether a peer is Ready with volumes of its own. Its node may be next to be evacuated, as it is up until then.
    pub fn has_copy(&self, snapshot: &ClusterSnapshot) -> bool {
        let index = snapshot.index();
        let outage = Outage { nodes: &Set::default(), pods: &Set::from_iter([self.pod.key.clone()]) };
        let mut claims = self.claims.iter().filter_map(|key| index.claims().find(key));
        claims.all(|entry| snapshot.copies().copy_of(index, &entry.claim, outage).is_some())
    }

    /// Takes the replica away, and places its successor on a node that is not being evacuated.
    pub(super) fn rebuild(&self, snapshot: &mut ClusterSnapshot) -> SimulationResult {
        let successor = self.give_up(snapshot);
        simulate(snapshot, vec![successor], Effort::FULL)
    }

    /// Takes the pod away and makes its claims anew, and returns its successor. The old volumes keep their space.
    pub(super) fn give_up(&self, snapshot: &mut ClusterSnapshot) -> Pod {
        for claim in &self.claims {
            let Some(old) = snapshot.spec_of(claim) else { continue };
            // A claim that has outgrown its template will have to grow again.
            let spec = match template_of(snapshot.index(), claim) {
                Some(template) => {
                    Shared::new(ClaimSpec { bytes: template.bytes.max(old.bytes), ..(*template).clone() })
                }
                None => without_source(old),
            };
            snapshot.assume_claim(claim.clone(), AssumedClaim::Unbound(spec));
        }
        snapshot.remove(&self.pod.key);
        // A move should evict nobody.
        Pod { may_preempt: false, ..self.pod.successor() }
    }
}

/// The spec with which a StatefulSet would make the claim again.
pub(super) fn template_of(index: &Index, claim: &Key) -> Option<Shared<ClaimSpec>> {
    let (set, ordinal) = replica_of(index, claim)?;
    set.claims_of(ordinal).find(|(key, _)| key == claim).map(|(_, spec)| spec.clone())
}

/// A volume can be larger than its claim asks for, or have yet to grow to that. This is the smaller of the two.
pub(super) fn size_of_volume(index: &Index, claim: &Key) -> u64 {
    let Some(ClaimEntry { claim, .. }) = index.claims().find(claim) else { return 0 };
    index.volumes().of_claim(claim).map_or(claim.spec.bytes, |(_, entry)| entry.volume.bytes.min(claim.spec.bytes))
}
