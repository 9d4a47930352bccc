//! `berth release --gone-for`: releases the replicated workloads of every node that has been gone for some time.
//!
//! A Node that has gone leaves no date. So the first run that misses it writes the time on each pod that waits for it,
//! and a later run goes by that.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use serde::Serialize;

use super::evidence::LostClaim;
use super::replica::ReplicaRelease;
use crate::answers::steps::Steps;
use crate::answers::{Unanswerable, require_fresh, require_in_dump, snapshot_of};
use crate::cluster::{Cluster, ReleaseStep};
use crate::diagnostics::{Loss, Peers, Replicated, WorkloadId, is_lasting, replica_of};
use crate::placement::index::Index;
use crate::placement::model::{Claim, Key, Name, Pod, ReleaseReason, Set, Time, kinds};
use crate::simulation::{ClusterSnapshot, why_not_made_again};

pub struct Unattended {
    pub gone_for: Duration,
    /// Nothing is released while more than this percentage of the nodes with data is gone, unless that is one node.
    pub max_gone_percent: u8,
    pub replicated: Replicated,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UnattendedRelease {
    /// Why nothing is released, if too many nodes are gone.
    pub halted: Option<String>,
    /// Whether the writes have been made.
    pub done: bool,
    pub replicas: Vec<WaitingReplica>,
    #[serde(skip)]
    pub steps: Vec<ReleaseStep>,
}

/// A pod that has claims on a node that is gone.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WaitingReplica {
    pub pod: String,
    pub node: String,
    pub claims: Vec<String>,
    /// Why it is not released in this run.
    pub stays: Option<String>,
}

/// It writes nothing.
pub fn unattended_release_of(cluster: &Cluster, options: &Unattended) -> Result<UnattendedRelease, Unanswerable> {
    require_fresh(cluster)?;
    require_in_dump(cluster, kinds::PODS)?;
    let snapshot = snapshot_of(cluster);
    let index = snapshot.index();
    let by_pod = lost_claims_by_pod(&snapshot);
    let halted = too_many_gone(index, count_gone(&snapshot), options.max_gone_percent);
    let peers = Peers::new(index);
    // Two empty replicas at once could outvote the one that has the data.
    let mut being_rebuilt = Set::default();
    for workload in by_pod.values().filter_map(|(pod, _)| WorkloadId::of_pod(index, pod)).unique() {
        if peers.all_of(&workload).any(|peer| !peer.is_healthy() && !by_pod.contains_key(&peer.key)) {
            being_rebuilt.insert(workload);
        }
    }

    let mut notes = Vec::new();
    let mut steps = Steps::default();
    let mut replicas = Vec::new();
    for (pod, claims) in by_pod.values() {
        let replica = ReplicaRelease::new(&snapshot, claims.iter().collect());
        let since = gone_since(pod).unwrap_or(snapshot.now);
        let due = since + options.gone_for;
        let stays = if let Some(reason) = why_it_needs_a_person(index, options, pod, claims, &replica) {
            Some(reason)
        } else if halted.is_some() {
            Some("too many nodes are gone".into())
        } else if snapshot.now < due {
            if gone_since(pod).is_none() {
                notes.push(note_on(pod, Some(since)));
            }
            Some(format!("it is not due before {due}"))
        } else if WorkloadId::of_pod(index, pod).is_some_and(|workload| !being_rebuilt.insert(workload)) {
            Some("another replica of its workload must be Ready first".into())
        } else {
            replica.add_to(&mut steps, &snapshot);
            None
        };
        replicas.push(WaitingReplica {
            pod: pod.key.to_string(),
            node: claims.iter().map(|lost| lost.node).unique().join(","),
            claims: claims.iter().map(|lost| lost.claim.key.to_string()).sorted().collect(),
            stays,
        });
    }
    // The clock starts again for a pod whose node has returned.
    let is_over = |pod: &&Pod| gone_since(pod).is_some() && !by_pod.contains_key(&pod.key);
    notes.extend(index.pods().values().filter(is_over).map(|pod| note_on(pod, None)));
    Ok(UnattendedRelease { halted, done: false, replicas, steps: notes.into_iter().chain(steps.finish()).collect() })
}

/// Claims without a pod are left out: nothing waits for them.
fn lost_claims_by_pod(snapshot: &ClusterSnapshot) -> BTreeMap<&Key, (&Pod, Vec<LostClaim<'_>>)> {
    let mut by_pod = BTreeMap::new();
    for Loss { claim, volume, node, reimage_sign } in snapshot.losses() {
        let users = snapshot.index().pods().users_of(&claim.key).filter(|pod| !pod.runs_once);
        if let Some(pod) = users.min_by_key(|pod| &pod.key)
            && reimage_sign.is_none()
            && is_lasting(claim)
        {
            let lost = LostClaim { claim, volume, node, reason: ReleaseReason::Gone };
            by_pod.entry(&pod.key).or_insert((pod, Vec::new())).1.push(lost);
        }
    }
    by_pod
}

/// The nodes that have gone with data that a workload wants. Its pod may not exist: a StatefulSet makes them in order.
fn count_gone(snapshot: &ClusterSnapshot) -> usize {
    let index = snapshot.index();
    let is_wanted = |claim: &Claim| {
        index.pods().users_of(&claim.key).next().is_some()
            || replica_of(index, &claim.key).is_some_and(|(set, ordinal)| set.ordinals.contains(&ordinal))
            || WorkloadId::owning(claim).is_some_and(|workload| workload.is_operators())
    };
    let losses =
        snapshot.losses().filter(|loss| loss.reimage_sign.is_none() && is_lasting(loss.claim) && is_wanted(loss.claim));
    losses.map(|loss| loss.node).unique().count()
}

/// Many nodes at once point to a fault of the network or of the provider, and their disks are likely to return.
fn too_many_gone(index: &Index, gone: usize, max_percent: u8) -> Option<String> {
    let homes = index.claims().values().filter_map(|entry| index.home_of(entry));
    let with_data = homes.unique_by(|node| Name::clone(&node.name)).collect_vec();
    let missing = gone + with_data.iter().filter(|node| node.unreachable).count();
    let all = gone + with_data.len();
    if gone == 0 || missing == 1 || missing * 100 <= all * usize::from(max_percent) {
        return None;
    }
    Some(format!("{missing} of {all} nodes with local data are gone or do not answer, which is over {max_percent}%"))
}

fn why_it_needs_a_person(
    index: &Index,
    options: &Unattended,
    pod: &Pod,
    claims: &[LostClaim<'_>],
    replica: &ReplicaRelease<'_>,
) -> Option<String> {
    let Some(workload) = WorkloadId::of_pod(index, pod).filter(|it| options.replicated.covers(index, it, pod)) else {
        return Some("it is not marked as replicated, on its pod or on a controller that can be read".into());
    };
    let keys = claims.iter().map(|lost| lost.claim.key.clone()).collect_vec();
    if replica.is_last_copy {
        Some("it is the last copy".into())
    } else if replica.users(index).iter().any(|user| user.key != pod.key && !user.finished) {
        Some("another pod uses its claims too".into())
    } else if pod.node.is_some() {
        Some("Kubernetes has yet to take its pod off the node".into())
    } else {
        why_not_made_again(index, &workload, pod, &keys)
    }
}

fn gone_since(pod: &Pod) -> Option<Time> {
    pod.pending.as_ref()?.node_gone_since
}

fn note_on(pod: &Pod, since: Option<Time>) -> ReleaseStep {
    ReleaseStep::NoteNodeGone { pod: pod.key.clone(), uid: pod.uid, since }
}
