//! One replica's lost claims: whether they are a last copy, and the steps that release them.

use itertools::Itertools;

use super::LostReplica;
use super::evidence::LostClaim;
use crate::answers::rebuilds::TiedPod;
use crate::answers::steps::Steps;
use crate::cluster::{Precondition, ReleaseStep};
use crate::diagnostics::{Peer, is_lasting, replica_of};
use crate::placement::index::Index;
use crate::placement::model::{Claim, Name, Pod, ReleaseNote, ReleaseReason};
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
    pub fn users<'i>(&self, index: &'i Index) -> Vec<&'i Pod>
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
                ReleaseReason::Evacuated => {}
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

    pub fn add_to(&self, steps: &mut Steps, snapshot: &ClusterSnapshot) {
        let index = snapshot.index();
        let volumes = self.claims.iter().map(|LostClaim { claim, volume, node, reason }| {
            let note = ReleaseNote::new(claim, node, *reason, snapshot.now);
            (volume.name.clone(), ReleaseNote { last_copy: self.is_last_copy, ..note })
        });
        // Without a kubelet, a pod is never reported stopped, so its delete is forced.
        let force = self.claims.iter().all(|lost| lost.reason != ReleaseReason::Reimaged);
        let delete = |pod: &Pod| ReleaseStep::DeletePod { pod: pod.key.clone(), uid: pod.uid, force };
        steps.add(volumes.collect(), self.preconditions(index), self.users(index).into_iter().map(delete));
    }
}
