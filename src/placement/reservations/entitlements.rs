//! Since when each held room has been due to its pod. Only a pod that was bound later can be evicted from it.
//!
//! Room falls due when a tied pod starts to leave it, or when the scheduler finds it for a pod that is then tied there.
//! Neither depends on anything that a tenant can write.

use super::book::Reservations;
use super::offer::Pass;
use super::reservation::{Lookup, Reservation};
use crate::placement::index::{ClaimEntry, Index, NodeEntry, NodeId};
use crate::placement::model::durations::{BETWEEN_HOLD_REVIEWS, OFFER_LIFE, SCHEDULER_LAG};
use crate::placement::model::{Entitlement, Map, Name, Pod, Requests, Time, Uid};
use crate::placement::store::{Tag, Timers};

/// Every entitlement, by the name of its node.
#[derive(Clone, Default)]
pub(super) struct Entitlements {
    by_node: Map<Name, Vec<Entitlement>>,
    /// Each node that has any is looked at regularly, as no event tells that a hold has ended.
    reviews: Timers<Name>,
    /// Each pod's last pass that holds nothing any more. The watch of claims can be behind that of pods, so the node
    /// that an attempt chose may be learnt only after the attempt has failed.
    ended_passes: Map<Uid, Pass>,
    pass_expiries: Timers<Uid>,
}

impl Entitlements {
    fn on(&self, node: &Name) -> &[Entitlement] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    fn find_mut(&mut self, node: &Name, pod: Uid) -> Option<&mut Entitlement> {
        self.by_node.get_mut(node)?.iter_mut().find(|it| it.uid == pod)
    }

    /// Stores an entitlement, in place of any that the same pod has on the node.
    fn put(&mut self, node: &Name, entitlement: Entitlement, now: Time) {
        let of_node = self.by_node.entry(node.clone()).or_default();
        of_node.retain(|other| other.uid != entitlement.uid);
        of_node.push(entitlement);
        self.reviews.add(node.clone(), now + BETWEEN_HOLD_REVIEWS);
    }

    fn remember(&mut self, pass: Pass) {
        self.pass_expiries.remove(&pass.pod.uid);
        self.pass_expiries.add(pass.pod.uid, pass.made + OFFER_LIFE);
        self.ended_passes.insert(pass.pod.uid, pass);
    }

    pub(super) fn forget_old_passes(&mut self, now: Time) {
        while let Some(pod) = self.pass_expiries.pop_due(now) {
            self.ended_passes.remove(&pod);
        }
    }
}

impl Reservations {
    pub fn entitlement(&self, node: &Name, pod: Uid) -> Option<&Entitlement> {
        self.entitlements.on(node).iter().find(|it| it.uid == pod)
    }

    /// Entitles a pod that has started to leave its node to the room that it had there.
    pub(super) fn entitle_leaver(&mut self, index: &Index, pod: &Pod, now: Time) {
        let Some(node) = pod.node.as_ref().and_then(|name| index.nodes().find(name)) else { return };
        let others = index.pods().residents_of(&node.node.name).filter(|other| other.uid != pod.uid);
        let had_room = pod.requests.fit_beside(&others.map(|it| it.requests).sum(), &node.node.allocatable);
        if !had_room {
            return; // The kubelet rejects such a pod. If it had been offered the room, that entitlement stands.
        }
        // Room that fell due before the pod was bound was never its own.
        let earlier = self.due_since(index, &node.node.name, pod.uid).filter(|since| Some(*since) >= pod.bound_at);
        let since = earlier.fold(now, Time::min);
        let entitlement = Entitlement { uid: pod.uid, requests: pod.requests.clone(), since, repairs: Vec::new() };
        self.entitlements.put(&node.node.name, entitlement, now);
    }

    /// Entitles a pod that is now tied to the node, if filter has passed it there: the scheduler had then found room
    /// for it.
    pub(super) fn entitle_if_offered(&mut self, index: &Index, pod: Uid, id: NodeId, now: Time) {
        let mut passes = self.pass_of(pod).into_iter().chain(self.entitlements.ended_passes.get(&pod));
        let Some(pass) = passes.find(|pass| pass.nodes.contains(id)) else { return };
        if pass.pod.claims.is_empty() {
            return;
        }
        let Some(node) = index.nodes().get(id) else { return };
        let name = &node.node.name;
        let previous_pods = self.with_room_on(id).filter_map(Reservation::previous).filter(|it| pass.pod.succeeds(it));
        let earlier =
            [pod].into_iter().chain(previous_pods.map(|it| it.uid)).find_map(|uid| self.entitlement(name, uid));
        let offered = self.due_since(index, name, pod).fold(unseen_by_scheduler_since(index, pass, node), Time::min);
        let entitlement = Entitlement {
            uid: pod,
            requests: pass.pod.requests.clone(),
            since: earlier.map_or(offered, |earlier| earlier.since.min(offered)),
            repairs: earlier.map(|earlier| earlier.repairs.clone()).unwrap_or_default(),
        };
        self.entitlements.put(name, entitlement, now);
    }

    /// Entitles a tied pod to the room that its scheduler is about to free for it by preemption on one of `nodes`.
    pub fn entitle_preemptor(&mut self, index: &Index, pod: &Pod, mut nodes: impl Iterator<Item = NodeId>, now: Time) {
        let Some(home) = index.claims_of(pod).find_map(ClaimEntry::home) else { return };
        if !nodes.any(|node| node == home) {
            return;
        }
        let nodes = index.nodes().set_of([home]);
        self.entitlements.remember(Pass { pod: pod.clone(), nodes, node: Some(home), made: now });
        self.entitle_if_offered(index, pod.uid, home, now);
    }

    /// Keeps the pod's pass, which may be about to end, as evidence for [`Self::entitle_if_offered`].
    pub(super) fn remember_pass(&mut self, pod: Uid) {
        if let Some(pass) = self.pass_of(pod).cloned() {
            self.entitlements.remember(pass);
        }
    }

    fn pass_of(&self, pod: Uid) -> Option<&Pass> {
        let mut passes = self.all.tagged(Tag::of(Lookup::AttemptAt(pod))).filter_map(|(_, it)| it.pass());
        passes.find(|pass| pass.pod.uid == pod)
    }

    /// Takes over from a reservation pod what an earlier Berth, or a peer, knew.
    pub(super) fn adopt_entitlement(&mut self, node: &Name, written: &Entitlement, now: Time) {
        match self.entitlements.find_mut(node, written.uid) {
            Some(own) if own.repairs.len() < written.repairs.len() => own.repairs.clone_from(&written.repairs),
            Some(_) => {}
            None => self.entitlements.put(node, written.clone(), now),
        }
    }

    /// Notes that pods have been evicted from the room that is due to `entitled`.
    pub fn note_repair(&mut self, node: &Name, entitled: Uid, now: Time) {
        if let Some(entitlement) = self.entitlements.find_mut(node, entitled) {
            entitlement.note_repair(now);
        }
    }

    /// A node whose entitlements are due for review. Answer with [`Self::keep_entitlements`].
    pub fn next_node_to_review(&mut self, now: Time) -> Option<Name> {
        self.entitlements.reviews.pop_due(now)
    }

    /// Ends the node's entitlements, except those of `pods`.
    pub fn keep_entitlements(&mut self, node: &Name, pods: &[Uid], now: Time) {
        let mut of_node = self.entitlements.by_node.remove(node).unwrap_or_default();
        of_node.retain(|entitlement| pods.contains(&entitlement.uid));
        if !of_node.is_empty() {
            self.entitlements.by_node.insert(node.clone(), of_node);
            self.entitlements.reviews.add(node.clone(), now + BETWEEN_HOLD_REVIEWS);
        }
    }

    /// Since when room has been due to each other pod that is away from the node.
    ///
    /// Such replicas return into each other's room, so the last of them is the one that finds none. Its room is
    /// therefore due from when the first one's was.
    fn due_since(&self, index: &Index, node: &Name, pod: Uid) -> impl Iterator<Item = Time> {
        let is_back = move |uid| index.pods().residents_of(node).any(|it| it.uid == uid && !it.terminating);
        self.entitlements.on(node).iter().filter(move |it| it.uid != pod && !is_back(it.uid)).map(|it| it.since)
    }
}

/// From when on pods may have been bound to the node without the scheduler knowing at the pass. It knew of those that
/// were bound before it asked, unless it found room where those leave none.
fn unseen_by_scheduler_since(index: &Index, pass: &Pass, node: &NodeEntry) -> Time {
    let residents = index.pods().residents_of(&node.node.name);
    let earlier = residents.filter(|it| it.uid != pass.pod.uid && it.bound_at < Some(pass.made));
    let taken: Requests = earlier.map(|it| it.requests).sum();
    if pass.pod.requests.fit_beside(&taken, &node.node.allocatable) { pass.made } else { pass.made - SCHEDULER_LAG }
}
