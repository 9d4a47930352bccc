//! The writes of the first move of a plan.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;

use crate::answers::steps::Steps;
use crate::cluster::{Precondition, ReleaseStep};
use crate::diagnostics::{NotedMove, Peers};
use crate::placement::model::{Pod, ReleaseNote, ReleaseReason, UnfinishedMove};
use crate::simulation::{ClusterSnapshot, Move};

pub struct NextMove {
    /// What its old volumes say once the steps are taken.
    pub noted: NotedMove,
    /// Empty if only the wait for the successor is left.
    pub steps: Vec<ReleaseStep>,
    pub is_primary: bool,
}

impl NextMove {
    /// `timeout` is how long the successor is waited for.
    pub(super) fn new(snapshot: &ClusterSnapshot, planned: &Move, timeout: Duration) -> Self {
        let index = snapshot.index();
        let replica = &planned.replica;
        let peers = Peers::new(index).of(&replica.workload, &replica.pod.key);
        let mut noted = planned.begun.clone().unwrap_or_else(|| notes_for(snapshot, planned, &peers));
        for unfinished in noted.notes.values_mut().filter_map(|note| note.unfinished_move.as_mut()) {
            unfinished.keeps_off_until = snapshot.now + timeout;
        }

        // A pod that has finished also keeps its claim from going.
        let users = replica.claims.iter().flat_map(|claim| index.pods().users_of(claim));
        let pods = users.chain(noted.old_pod(index)).filter(|pod| !pod.terminating).unique_by(|pod| pod.uid);
        let pods = pods.collect_vec();

        let mut steps = Steps::default();
        if !pods.is_empty() || noted.old_claims(index).any(|claim| !claim.terminating) {
            let ready = peers.iter().map(|peer| Precondition::PeerIsReady(peer.key.clone(), peer.uid));
            let evictable = pods.iter().map(|pod| Precondition::PodMayBeEvicted(pod.key.clone(), pod.uid));
            let evictions = pods.iter().map(|pod| ReleaseStep::EvictPod { pod: pod.key.clone(), uid: pod.uid });
            steps.add(noted.notes.clone().into_iter().collect(), ready.chain(evictable).collect(), evictions);
        }
        Self { steps: steps.finish(), is_primary: planned.is_primary, noted }
    }

    /// The writes that keep the successor off its old node for another timeout.
    pub fn renewing_steps(&self) -> impl Iterator<Item = ReleaseStep> {
        self.noted.notes.clone().into_iter().map(|(volume, note)| ReleaseStep::RewriteNote { volume, note })
    }

    /// The writes that mark the move as finished.
    pub fn closing_steps(&self) -> impl Iterator<Item = ReleaseStep> {
        self.noted.notes.iter().map(|(volume, note)| ReleaseStep::RewriteNote {
            volume: volume.clone(),
            note: ReleaseNote { unfinished_move: None, ..note.clone() },
        })
    }
}

fn notes_for(snapshot: &ClusterSnapshot, Move { replica, .. }: &Move, peers: &[&Pod]) -> NotedMove {
    let index = snapshot.index();
    let node = snapshot.name_of(replica.node);
    let may_be_renamed = replica.workload.is_operators();
    let unfinished = UnfinishedMove {
        controller: replica.workload.controller.clone(),
        pod: replica.pod.key.name.clone(),
        pod_uid: index.pods().find(&replica.pod.key).map(|pod| pod.uid),
        peers: if may_be_renamed { peers.iter().map(|peer| peer.key.name.clone()).collect() } else { Vec::new() },
        keeps_off_until: snapshot.now,
    };
    let mut notes = BTreeMap::new();
    for claim in replica.claims.iter().filter_map(|key| index.claims().find(key)).map(|entry| &entry.claim) {
        if let Some((_, entry)) = index.volumes().of_claim(claim) {
            let note = ReleaseNote::new(claim, &node, ReleaseReason::Evacuated, snapshot.now);
            notes.insert(entry.volume.name.clone(), ReleaseNote { unfinished_move: Some(unfinished.clone()), ..note });
        }
    }
    NotedMove { pod: replica.pod.key.clone(), node, unfinished, notes }
}
