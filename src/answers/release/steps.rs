//! The writes that release some claims, in an order that is safe to interrupt.

use itertools::Itertools;

use super::LostReplica;
use super::evidence::LostClaim;
use crate::answers::rebuilds::TiedPod;
use crate::cluster::{Precondition, ReleaseStep};
use crate::diagnostics::{Peer, is_lasting, replica_of};
use crate::placement::index::Index;
use crate::placement::model::{Claim, Key, Name, Pod, ReleaseNote, ReleaseReason};
use crate::simulation::ClusterSnapshot;

/// The lost claims of one pod, which go together or not at all.
pub(super) struct ReplicaRelease<'a> {
    claims: Vec<&'a LostClaim<'a>>,
    /// The peer that has a copy of the data, and so must still be Ready when a claim is deleted.
    copy: Option<&'a Peer>,
    pub is_last_copy: bool,
}

impl<'a> ReplicaRelease<'a> {
    pub fn new(snapshot: &'a ClusterSnapshot, claims: Vec<&'a LostClaim<'a>>) -> Self {
        let lasting = claims.iter().filter(|lost| is_lasting(lost.claim));
        let copies = lasting
            .map(|lost| snapshot.copies().copy_of(snapshot.index(), lost.claim, snapshot.outage()))
            .collect_vec();
        let is_last_copy = copies.iter().any(Option::is_none);
        Self { claims, copy: if is_last_copy { None } else { copies.first().copied().flatten() }, is_last_copy }
    }

    /// The pods that use any of the claims, each once, by name.
    fn users<'i>(&self, index: &'i Index) -> Vec<&'i Pod>
    where
        'a: 'i,
    {
        let users = self.claims.iter().flat_map(|lost| index.pods().users_of(&lost.claim.key));
        users.sorted_by_key(|pod| &pod.key).dedup_by(|a, b| a.key == b.key).collect()
    }

    pub fn describe(&self, index: &Index, tied: TiedPod, refused: bool) -> LostReplica {
        let is_made_again = |claim: &Claim| claim.owner.is_some() || replica_of(index, &claim.key).is_some();
        LostReplica {
            tied,
            pods: self.users(index).iter().map(|pod| pod.key.to_string()).collect(),
            volumes: self.claims.iter().map(|lost| lost.volume.name.to_string()).collect(),
            last_copy: self.is_last_copy,
            refused,
            made_again: self.claims.iter().all(|lost| is_made_again(lost.claim)),
        }
    }

    /// What the plan rests on, and may have changed since the cluster was read.
    fn preconditions(&self, index: &Index) -> Vec<Precondition> {
        let mut all = Vec::new();
        for LostClaim { volume, node, reason, .. } in &self.claims {
            let node = Name::clone(node);
            match reason {
                ReleaseReason::Gone => {
                    all.push(Precondition::NodeIsGone {
                        name: node.clone(),
                        node_selector: volume.node_selector.clone(),
                    });
                    all.push(Precondition::LeaseHasExpired(node));
                }
                ReleaseReason::Dead => {
                    all.push(Precondition::NodeIsUnreachable(node.clone()));
                    all.push(Precondition::LeaseHasExpired(node));
                }
                ReleaseReason::Reimaged => {
                    all.extend(self.users(index).iter().map(|pod| Precondition::PodHasNotStarted(pod.key.clone())));
                }
            }
        }
        if let Some(peer) = self.copy {
            all.push(Precondition::PeerIsReady(peer.pod.clone(), peer.uid));
        }
        all.into_iter().unique().collect()
    }
}

/// The steps of a release, in its three phases. Every volume is kept before the first delete, so that a failure to
/// keep one deletes nothing, and the run can be killed between any two steps.
#[derive(Default)]
pub(super) struct Steps {
    checks: Vec<Precondition>,
    retains: Vec<ReleaseStep>,
    deletes: Vec<ReleaseStep>,
}

impl Steps {
    pub fn add(&mut self, snapshot: &ClusterSnapshot, replica: &ReplicaRelease<'_>) {
        let preconditions = replica.preconditions(snapshot.index());
        for LostClaim { claim, volume, node, reason } in &replica.claims {
            let Key { namespace, name } = claim.key.clone();
            let note = ReleaseNote {
                version: ReleaseNote::VERSION,
                namespace,
                claim: name,
                claim_uid: claim.uid,
                node: Name::clone(node),
                reason: *reason,
                last_copy: replica.is_last_copy,
                time: snapshot.facts().now,
            };
            self.retains.push(ReleaseStep::RetainVolume { volume: volume.name.clone(), note });
            self.deletes.extend(preconditions.iter().cloned().map(ReleaseStep::Check));
            self.deletes.push(ReleaseStep::DeleteClaim { claim: claim.key.clone(), uid: claim.uid });
        }
        // Claims go first: a pod that went first would return to them. Without a kubelet, a pod is never
        // reported stopped, so its delete is forced.
        let force = replica.claims.iter().all(|lost| lost.reason != ReleaseReason::Reimaged);
        for pod in replica.users(snapshot.index()) {
            self.deletes.push(ReleaseStep::DeletePod { pod: pod.key.clone(), uid: pod.uid, force });
        }
        self.checks.extend(preconditions);
    }

    pub fn finish(self) -> Vec<ReleaseStep> {
        self.checks.into_iter().unique().map(ReleaseStep::Check).chain(self.retains).chain(self.deletes).collect()
    }
}
