//! How far a move of `berth evacuate` has come. All of it is read from the cluster, so any run can finish it.

use std::collections::BTreeMap;

use super::copies::is_serving;
use super::workloads::{WorkloadId, replica_of};
use crate::placement::index::Index;
use crate::placement::model::{Claim, Key, Name, Pod, ReleaseNote, UnfinishedMove, Volume};

/// The notes on the old volumes of one replica.
#[derive(Clone)]
pub struct NotedMove {
    pub pod: Key,
    pub node: Name,
    pub unfinished: UnfinishedMove,
    /// By the name of the PV.
    pub notes: BTreeMap<Name, ReleaseNote>,
}

/// The moves in a namespace that cannot be taken back, as one of their claims has been deleted.
pub fn begun_moves(index: &Index, namespace: &Name) -> Vec<NotedMove> {
    let mut moves = BTreeMap::new();
    for volume @ Volume { name, .. } in index.volumes().being_evacuated(namespace) {
        let Some((note, unfinished)) = volume.unfinished_move() else { continue };
        let noted = moves.entry((&unfinished.pod, &note.node)).or_insert_with(|| NotedMove {
            pod: Key::new(namespace.clone(), unfinished.pod.clone()),
            node: note.node.clone(),
            unfinished: unfinished.clone(),
            notes: BTreeMap::new(),
        });
        noted.notes.insert(name.clone(), note.clone());
    }
    let is_begun = |it: &NotedMove| it.old_claims(index).filter(|claim| !claim.terminating).count() < it.notes.len();
    moves.into_values().filter(|it| is_begun(it) && !it.is_scaled_away(index)).collect()
}

impl NotedMove {
    pub fn workload(&self) -> WorkloadId {
        WorkloadId { namespace: self.pod.namespace.clone(), controller: self.unfinished.controller.clone() }
    }

    /// Whether its StatefulSet no longer wants the replica, so that no successor will come.
    fn is_scaled_away(&self, index: &Index) -> bool {
        let mut replicas = self.notes.values().filter_map(|note| replica_of(index, &note.claim_key()));
        replicas.any(|(set, ordinal)| !set.ordinals.contains(&ordinal))
    }

    /// Those of the replica's old claims that still exist.
    pub fn old_claims<'a>(&self, index: &'a Index) -> impl Iterator<Item = &'a Claim> {
        self.notes.values().filter_map(|note| {
            let claim = &index.claims().find(&note.claim_key())?.claim;
            if claim.uid == note.claim_uid { Some(claim) } else { None }
        })
    }

    pub fn old_pod<'a>(&self, index: &'a Index) -> Option<&'a Pod> {
        index.pods().find_with_uid(&self.pod, self.unfinished.pod_uid?)
    }

    /// The node on which the successor is Ready, or else what it is still waiting for.
    pub fn outcome<'a>(&self, index: &'a Index) -> Result<&'a Name, String> {
        if self.old_pod(index).is_some() {
            return Err(format!("pod {} has not stopped", self.pod));
        }
        if let Some(claim) = self.old_claims(index).next() {
            return Err(format!("the old claim {} has not gone", claim.key));
        }
        let Some(successor) = self.successor(index) else {
            return Err(format!("{} has made no successor of pod {}", self.workload(), self.pod.name));
        };
        let key = &successor.key;
        match (&successor.node, successor.failure()) {
            (Some(node), _) if is_serving(index, successor) => Ok(node),
            (Some(node), _) => Err(format!("pod {key} is not Ready on {node}")),
            (None, Some(message)) => Err(format!("pod {key} has no node: {}", message.trim_end_matches('.'))),
            (None, None) => Err(format!("pod {key} has no node")),
        }
    }

    fn successor<'a>(&self, index: &'a Index) -> Option<&'a Pod> {
        let of_same_name = index.pods().find(&self.pod);
        if of_same_name.is_some() || !self.workload().is_operators() {
            return of_same_name;
        }
        index.pods().values().find(|pod| {
            pod.key.namespace == self.pod.namespace
                && pod.controller_ref.as_ref() == Some(&self.unfinished.controller)
                && super::peers::is_replica(index, pod)
                && !self.unfinished.peers.contains(&pod.key.name)
        })
    }
}
