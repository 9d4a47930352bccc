//! Wins a tied pod's room back, when another scheduler has put pods there before the hold stood. It does no I/O.
//!
//! For example, the kubelet evicts `db-0` from a full node. The cluster's scheduler hears of that when Berth does, and
//! binds `web-1` there. The new `db-0` can go nowhere else, so `web-1` is evicted. As the hold stands by then, the
//! next pod of `web` goes elsewhere, or waits.
//!
//! Berth evicts the fewest pods that give the room back, those of low priority first and then the newest. It evicts
//! only:
//!
//! - A pod that was bound after the room fell due, and while it was held without a break. Others had every right to be
//!   there. Replicas that are away from one node together share the earliest time.
//! - A pod with a controller, no local claim and no higher priority, which is no DaemonSet's.
//! - For the room that the pod had or was passed for, however much it asks for now, so a tenant gains nothing by asking
//!   for more.
//! - Once every reservation on the node has its reservation pods, as the victims' successors must not get in too.
//!   Without reservation pods, only pods of the tied pod's own scheduler are evicted.
//! - If the pod then fits by every rule, has its volumes, and is not preempting.
//! - Through the Eviction API, after a dry run if there are several victims. A pod that its budget protects is left
//!   alone for 15 s, and others are chosen if they would do.
//! - Twice in one absence, 12 s apart. What gets in a third time ignores reservations, and would come again.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::diagnostics::blocked_evictions;
use crate::placement::State;
use crate::placement::filters::{
    Facts, Intruder, ResourceReservation, intruders, reservations_against, resource_reservations,
};
use crate::placement::index::NodeId;
use crate::placement::model::{Entitlement, Name, Pod, Requests, ReservationPods, Set, Time, Uid};
use crate::simulation::{ClusterSnapshot, PodCheck};

/// The most sets of victims that are weighed, smallest first. Past this many, pods are spared one by one, as the
/// scheduler's preemption does.
const MAX_SETS_WEIGHED: usize = 20_000;
/// The most sets of victims that are checked by every filter, of those that free enough room.
const MAX_SETS_JUDGED: usize = 10;

/// The pods to evict from a node, so that `holder` can return to it.
pub struct Repair {
    pub holder: Pod,
    pub node: Name,
    /// Names the [`Entitlement`] that the evictions count against.
    pub entitled: Uid,
    pub victims: Vec<Pod>,
}

impl Repair {
    /// Whether nothing has overtaken it since the copy of the state that it was worked out on.
    pub fn is_still_due(&self, Facts { index, .. }: Facts<'_>) -> bool {
        let is_there =
            |victim: &Pod| index.pods().any(&victim.key).is_some_and(|it| it.uid == victim.uid && it.is_running());
        let holder = index.pods().find_with_uid(&self.holder.key, self.holder.uid);
        holder.is_some_and(Pod::is_queued) && self.victims.iter().all(is_there)
    }
}

/// A pod that waits, and that lacks room on a node where pods were bound while it was due some.
struct Claimant {
    pod: Pod,
    due: Entitlement,
    /// The intruders that may be evicted now, the most dispensable first.
    candidates: Vec<Pod>,
}

/// The evictions that are due. `spared` are the pods whose eviction the API server has just refused.
pub fn repairs(state: State, now: Time, spared: &Set<Uid>) -> Vec<Repair> {
    let contested = contested_nodes(state.facts(now), spared);
    // A snapshot costs far more than the rest, and a race is seldom lost.
    if contested.is_empty() {
        return Vec::new();
    }
    let mut snapshot = ClusterSnapshot::new(state, now);
    contested.into_iter().flat_map(|node| repairs_on(&mut snapshot, node, spared)).collect()
}

/// The nodes on which an eviction may be due.
pub fn contested_nodes(facts: Facts<'_>, spared: &Set<Uid>) -> Vec<NodeId> {
    let held = facts.reservations.held_nodes().map(|(node, _)| node);
    held.filter(|node| !claimants_on(facts, *node, spared).is_empty()).sorted().collect()
}

/// The evictions that are due on one node. The snapshot is left as it was.
pub fn repairs_on(snapshot: &mut ClusterSnapshot, node: NodeId, spared: &Set<Uid>) -> Vec<Repair> {
    let mut claimants = claimants_on(snapshot.facts(), node, spared);
    let holds = resource_reservations(snapshot.facts(), node);
    let waiting = holds.iter().filter(|hold| hold.is_waiting()).map(|hold| hold.pod.clone()).collect_vec();
    for pod in &waiting {
        snapshot.register_pod(pod);
    }
    snapshot.with_fork(|snapshot| {
        // Pods that have room take it before any victim has stopped.
        for pod in &waiting {
            if assume_pod(snapshot, node, pod) {
                claimants.retain(|claimant| claimant.pod.uid != pod.uid);
            }
        }
        let mut repairs = Vec::new();
        for Claimant { pod, due, candidates } in claimants {
            if assume_pod(snapshot, node, &pod) {
                continue; // An earlier claimant's victims have made room for this one too.
            }
            let Some(victims) = fewest_victims(snapshot, node, &pod, &due, &candidates) else { continue };
            for victim in &victims {
                snapshot.remove(&victim.key);
            }
            assume_pod(snapshot, node, &pod);
            repairs.push(Repair { holder: pod, node: snapshot.name_of(node), entitled: due.uid, victims });
        }
        repairs
    })
}

/// Returns whether the pod fits on its node, by every rule that can be checked. If it does, it is placed.
fn assume_pod(snapshot: &mut ClusterSnapshot, node: NodeId, pod: &Pod) -> bool {
    // A snapshot has no nominated pods, but the scheduler keeps their room.
    let taken = snapshot.load(node).into_iter().chain([&nominated_against(snapshot, node, pod)]).sum();
    if snapshot.index().nodes().get(node).is_none_or(|entry| !pod.requests.fit_beside(&taken, &entry.node.allocatable))
    {
        return false;
    }
    let Some(assignment) = PodCheck::new(snapshot, pod).best(&mut 0).certain() else { return false };
    snapshot.assume_pod(pod, assignment);
    true
}

/// The pods for which an eviction from the node may be due. There are none until every hold there stands.
fn claimants_on(facts @ Facts { index, now, .. }: Facts<'_>, id: NodeId, spared: &Set<Uid>) -> Vec<Claimant> {
    let Some(node) = index.nodes().get(id).filter(|entry| !entry.node.is_down()) else { return Vec::new() };
    let name = &node.node.name;
    let holds = resource_reservations(facts, id);
    let nominees = nominees_on(facts, id).filter(|pod| holds.iter().all(|hold| hold.pod.uid != pod.uid));
    let held: Requests = holds.iter().map(|hold| hold.pod).chain(nominees).map(|pod| &*pod.requests).sum();
    let is_overbooked = !held.fit_beside(&node.load, &node.node.allocatable);
    // The victims' successors would get in wherever a hold has a gap.
    if !is_overbooked || !holds.iter().all(|hold| stands(facts, name, hold, Strictness::Exists)) {
        return Vec::new();
    }
    let mut claimants = Vec::new();
    for hold in holds.iter().filter(|hold| lacks_only_a_node(facts, hold.pod)) {
        let Some(due) = hold.entitlement else { continue };
        if !stands(facts, name, hold, Strictness::Whole) {
            continue;
        }
        let is_candidate = |Intruder { pod, immunity }: &Intruder| {
            let has_waited = pod.bound_at.and_then(|at| due.may_evict_from(at)).is_some_and(|from| from <= now);
            immunity.is_none() && has_waited && !pod.terminating && !spared.contains(&pod.uid)
        };
        let candidates = intruders(facts, name, hold.pod, due).into_iter().filter(is_candidate).map(|it| it.pod);
        let candidates = candidates.sorted_by_key(|pod| (pod.priority, Reverse(pod.bound_at), pod.uid)).collect_vec();
        if !candidates.is_empty() {
            claimants.push(Claimant { pod: hold.pod.clone(), due: due.clone(), candidates });
        }
    }
    claimants
}

/// The pods that are nominated to the node, which the scheduler counts there. One whose claim has gone to another node
/// is about to lose its nomination.
fn nominees_on(Facts { index, .. }: Facts<'_>, id: NodeId) -> impl Iterator<Item = &Pod> {
    let nominated = index.nodes().get(id).into_iter().flat_map(|entry| index.pods().nominated_to(&entry.node.name));
    nominated.filter(move |pod| index.claims_of(pod).all(|claim| claim.home().is_none_or(|home| home == id)))
}

/// The requests of the nominated pods that go before this one, and that neither the snapshot nor a reservation counts.
fn nominated_against(snapshot: &ClusterSnapshot, node: NodeId, pod: &Pod) -> Requests {
    let holds = reservations_against(snapshot.facts(), pod, node);
    let is_counted = |uid| {
        uid == pod.uid
            || snapshot.running_on(node).any(|other| other.uid == uid)
            || holds.iter().any(|(hold, _)| hold.pod.uid == uid)
    };
    let nominees = nominees_on(snapshot.facts(), node).filter(|it| it.priority >= pod.priority && !is_counted(it.uid));
    nominees.map(|nominee| &*nominee.requests).sum()
}

/// Whether the pod's volumes exist, and its scheduler has tried it and has not begun to preempt for it.
fn lacks_only_a_node(Facts { index, .. }: Facts<'_>, pod: &Pod) -> bool {
    let has_volumes =
        index.is_tied(pod) && index.claims_of(pod).all(|it| it.home().is_none() || it.claim.volume.is_some());
    let is_preempting = pod.nominated().is_some_and(|node| index.nodes().id(node).is_some());
    pod.is_queued() && pod.failure().is_some() && has_volumes && !is_preempting
}

/// How complete a hold must be to count as standing.
#[derive(Clone, Copy, PartialEq)]
enum Strictness {
    /// Each reservation pod that the hold can have is nominated.
    Exists,
    /// It also has one for every scheduler, and no quota or policy has cut any of them down.
    Whole,
}

/// Whether the hold binds the schedulers that do not call Berth.
fn stands(Facts { index, .. }: Facts<'_>, node: &Name, hold: &ResourceReservation<'_>, strictness: Strictness) -> bool {
    let ReservationPods::Kept { schedulers, .. } = &index.policies().reservation_pods else { return true };
    schedulers.iter().all(|scheduler| {
        if *scheduler == hold.pod.scheduler {
            return strictness == Strictness::Exists;
        }
        index.pods().reserving_on(node).any(|(pod, note)| {
            let is_its = note.holder() == hold.pod.key && pod.scheduler == *scheduler;
            let is_enough = strictness == Strictness::Exists || note.shortfall.is_none();
            is_its && is_enough && pod.awaits_node() && pod.nominated() == Some(node)
        })
    })
}

/// Victims are counted for the room that the pod is due, however much it asks for now. All of it must then fit.
fn fewest_victims(
    snapshot: &mut ClusterSnapshot,
    node: NodeId,
    pod: &Pod,
    due: &Entitlement,
    candidates: &[Pod],
) -> Option<Vec<Pod>> {
    let entry = snapshot.index().nodes().get(node)?;
    let present = snapshot.running_on(node).collect_vec();
    let is_present = |uid| present.iter().any(|other| other.uid == uid);
    let candidates = candidates.iter().filter(|candidate| is_present(candidate.uid)).collect_vec();

    let holds = reservations_against(snapshot.facts(), pod, node);
    let nominated = nominated_against(snapshot, node, pod);
    let kept = holds.iter().filter(|(hold, _)| !is_present(hold.pod.uid)).map(|(_, kept)| *kept);
    let reserved: Requests = kept.chain([&nominated]).sum();

    let fits_without = |asked: &Requests, beside: &[&Pod], victims: &[&Pod]| {
        let staying = beside.iter().filter(|other| victims.iter().all(|victim| victim.uid != other.uid));
        let taken = staying.map(|other| &*other.requests).chain([&reserved]).sum();
        asked.fit_beside(&taken, &entry.node.allocatable)
    };
    let owed = pod.requests.capped_by(&due.requests);
    // Nobody pays for room that a pod has taken by being resized, unless that pod may be evicted itself.
    let is_candidate = |uid| candidates.iter().any(|candidate| candidate.uid == uid);
    let unresized = present.iter().copied().filter(|it| it.grown_at < Some(due.since) || is_candidate(it.uid));
    let unresized = unresized.collect_vec();
    let frees_what_is_owed = |victims: &[&Pod]| fits_without(&owed, &unresized, victims);
    if frees_what_is_owed(&[]) || !frees_what_is_owed(&candidates) {
        return None;
    }
    let is_allowed = |victims: &[&Pod]| blocked_evictions(snapshot.index(), victims, |_| false).is_empty();
    let candidates = candidates.into_iter().filter(|candidate| is_allowed(&[candidate])).collect_vec();
    let sets = smallest_sets(&candidates, |victims| frees_what_is_owed(victims) && is_allowed(victims));
    let sets = sets.into_iter().filter(|victims| fits_without(&pod.requests, &present, victims));
    let sets = sets.map(|victims| victims.into_iter().cloned().collect_vec()).collect_vec();
    sets.into_iter().find(|victims| {
        snapshot.with_fork(|snapshot| {
            for victim in victims {
                snapshot.remove(&victim.key);
            }
            assume_pod(snapshot, node, pod)
        })
    })
}

/// A few sets that suffice, all of the least size, with those of the earliest candidates first.
fn smallest_sets<'a>(candidates: &[&'a Pod], suffices: impl Fn(&[&Pod]) -> bool) -> Vec<Vec<&'a Pod>> {
    let mut budget = MAX_SETS_WEIGHED;
    for size in 1..=candidates.len() {
        let weighed = candidates.iter().copied().combinations(size).take(budget).inspect(|_| budget -= 1);
        let found = weighed.filter(|victims| suffices(victims)).take(MAX_SETS_JUDGED).collect_vec();
        if !found.is_empty() {
            return found;
        }
    }
    let mut victims = candidates.to_vec();
    for spared in candidates.iter().rev() {
        let fewer = victims.iter().copied().filter(|victim| victim.uid != spared.uid).collect_vec();
        if suffices(&fewer) {
            victims = fewer;
        }
    }
    if suffices(&victims) { vec![victims] } else { Vec::new() }
}
