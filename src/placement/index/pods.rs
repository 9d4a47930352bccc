use std::borrow::Cow;

use derive_more::Deref;

use super::claimless::{ClaimlessPod, Fingerprint};
use crate::placement::model::{
    Claim, Controller, HoldNote, Key, Labels, Name, Pod, Requests, Selector, Spread, Time, Uid,
};
use crate::placement::store::{Entry, Id, Table, Tag};

/// What a pod is found by, besides its labels.
#[derive(Hash)]
enum Lookup<'a> {
    Using(&'a Name, &'a Name),
    TakingRoomOn(&'a Name),
    NominatedTo(&'a Name),
    QueuedFor(&'a Name),
    InGang(&'a Name, &'a Name),
    ReservingOn(&'a Name),
    DaemonFor(&'a Name),
    Marked,
}

impl Entry for Pod {
    type Key = Key;

    fn key(&self) -> Option<&Self::Key> {
        Some(&self.key)
    }

    fn tags(&self) -> impl Iterator<Item = Tag> {
        let own = [
            self.node.as_ref().filter(|_| self.takes_room()).map(Lookup::TakingRoomOn),
            self.nominated().map(Lookup::NominatedTo),
            self.is_queued().then_some(Lookup::QueuedFor(&self.scheduler)),
            self.gang().map(|gang| Lookup::InGang(&self.key.namespace, gang)),
            self.note().map(|note| Lookup::ReservingOn(&note.node)),
            self.awaited_daemon_node().map(Lookup::DaemonFor),
            self.mark.as_ref().map(|_| Lookup::Marked),
        ];
        let claims = self.claims.iter().map(|claim| Lookup::Using(&self.key.namespace, &claim.name));
        claims.chain(own.into_iter().flatten()).map(Tag::of)
    }

    fn labels(&self) -> Option<(&Name, &Labels)> {
        self.is_running().then_some((&self.key.namespace, &self.labels))
    }
}

/// A pod that takes room on a node.
pub struct Resident<'a> {
    pub uid: Uid,
    pub requests: &'a Requests,
    pub controller: Controller,
    pub bound_at: Option<Time>,
    pub grown_at: Option<Time>,
    pub terminating: bool,
    /// Absent for most pods without claims.
    pub pod: Option<&'a Pod>,
}

impl<'a> Resident<'a> {
    fn of_pod(pod: &'a Pod) -> Self {
        let &Pod { uid, controller, bound_at, grown_at, terminating, .. } = pod;
        Self { uid, requests: &pod.requests, controller, bound_at, grown_at, terminating, pod: Some(pod) }
    }

    fn of_claimless(pod: &'a ClaimlessPod) -> Self {
        Self {
            uid: pod.uid,
            requests: &pod.likeness.requests,
            controller: pod.likeness.controller,
            bound_at: pod.bound_at,
            grown_at: pod.grown_at,
            terminating: pod.likeness.terminating,
            pod: None,
        }
    }
}

/// As a table, it has only the pods that have claims, a mark or no node.
#[derive(Clone, Default, Deref)]
pub struct Pods {
    #[deref]
    table: Table<Pod>,
    claimless: Table<ClaimlessPod>,
}

impl Pods {
    /// Any pod, with as much as is known of it.
    pub fn any(&self, key: &Key) -> Option<Cow<'_, Pod>> {
        self.find(key).map(Cow::Borrowed).or_else(|| Some(Cow::Owned(self.claimless.find(&key.into())?.as_pod())))
    }

    pub fn all(&self) -> impl Iterator<Item = Pod> {
        self.values().cloned().chain(self.claimless.values().map(ClaimlessPod::as_pod))
    }

    /// The labels of every pod that is neither terminating nor finished.
    pub fn active_labels(&self) -> impl Iterator<Item = &Labels> {
        let whole = self.values().filter(|pod| pod.is_active()).map(|pod| &pod.labels);
        whole.chain(self.claimless.values().filter_map(|pod| Some(Entry::labels(pod)?.1)))
    }

    /// For each pod that names a PriorityClass: that class, its value, and whether the pod may evict others.
    pub fn priorities(&self) -> impl Iterator<Item = (Name, (i32, bool))> {
        let whole = self.values().map(|it| (&it.priority_class, it.priority, it.may_preempt));
        let claimless = self.claimless.values().map(|it| &*it.likeness);
        let all = whole.chain(claimless.map(|it| (&it.priority_class, it.priority, it.may_preempt)));
        all.filter_map(|(class, priority, may_preempt)| Some((class.clone()?, (priority, may_preempt))))
    }

    fn by<'a>(&'a self, lookup: Lookup<'_>) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.tagged(Tag::of(lookup)).map(|(_, pod)| pod)
    }

    pub fn users_of<'a>(&'a self, claim: &'a Key) -> impl Iterator<Item = &'a Pod> {
        self.by(Lookup::Using(&claim.namespace, &claim.name)).filter(|pod| pod.uses(claim))
    }

    pub fn queued_for(&self, scheduler: &Name) -> impl Iterator<Item = &Pod> {
        self.by(Lookup::QueuedFor(scheduler)).filter(move |pod| pod.is_queued() && pod.scheduler == *scheduler)
    }

    /// The other members of its gang that have no node.
    pub fn gang_of(&self, pod: &Pod) -> impl Iterator<Item = &Pod> {
        let near = pod.gang().into_iter().flat_map(|gang| self.by(Lookup::InGang(&pod.key.namespace, gang)));
        near.filter(|other| other.is_in_gang_with(pod) && other.awaits_node())
    }

    pub fn reserving_on(&self, node: &Name) -> impl Iterator<Item = (&Pod, &HoldNote)> {
        let near = self.by(Lookup::ReservingOn(node)).filter_map(|pod| Some((pod, pod.note()?)));
        near.filter(move |(_, note)| note.node == *node)
    }

    /// Without reservation pods.
    pub fn nominated_to(&self, node: &Name) -> impl Iterator<Item = &Pod> {
        let near = self.by(Lookup::NominatedTo(node));
        near.filter(move |pod| pod.nominated() == Some(node) && pod.awaits_node() && pod.note().is_none())
    }

    pub fn marked(&self) -> impl Iterator<Item = &Pod> {
        self.by(Lookup::Marked).filter(|pod| pod.mark.is_some())
    }

    /// The DaemonSets' pods that wait for the node.
    pub fn daemons_awaiting(&self, node: &Name) -> impl Iterator<Item = &Pod> {
        self.by(Lookup::DaemonFor(node)).filter(move |pod| pod.awaited_daemon_node() == Some(node))
    }

    pub fn residents_of(&self, node: &Name) -> impl Iterator<Item = Resident<'_>> {
        self.whole_on(node).map(Resident::of_pod).chain(self.claimless_on(node).map(Resident::of_claimless))
    }

    /// The node's residents that were bound at this time or later.
    pub fn bound_since(&self, node: &Name, since: Time) -> impl Iterator<Item = Pod> {
        let whole = self.whole_on(node).filter(move |pod| pod.bound_at >= Some(since)).cloned();
        whole.chain(self.claimless_on(node).filter(move |pod| pod.bound_at >= Some(since)).map(ClaimlessPod::as_pod))
    }

    fn whole_on(&self, node: &Name) -> impl Iterator<Item = &Pod> {
        self.by(Lookup::TakingRoomOn(node)).filter(move |pod| pod.takes_room() && pod.node.as_ref() == Some(node))
    }

    fn claimless_on(&self, node: &Name) -> impl Iterator<Item = &ClaimlessPod> {
        let near = self.claimless.tagged(Tag::of(node)).map(|(_, pod)| pod);
        near.filter(move |pod| !pod.likeness.finished && pod.node == *node)
    }

    /// Sets `bound_at` and `grown_at` in a pod that has just been read. What is known of it already stands.
    pub(super) fn date(&self, pod: &mut Pod, is_watched: bool, now: Time) {
        if pod.node.is_none() {
            pod.bound_at = None;
            return;
        }
        let whole = self.find(&pod.key).filter(|old| old.node.is_some()).map(Resident::of_pod);
        let old = whole.or_else(|| self.claimless.find(&(&pod.key).into()).map(Resident::of_claimless));
        match old.filter(|old| old.uid == pod.uid) {
            Some(old) => {
                let has_grown = *old.requests != *pod.requests && !pod.requests.are_within(old.requests);
                pod.bound_at = old.bound_at;
                pod.grown_at = if has_grown { Some(now) } else { old.grown_at };
            }
            // The order of one watch's events is exact, where a condition has whole seconds of another clock.
            None if is_watched => pod.bound_at = Some(now),
            None => {}
        }
    }

    /// A superset of the pods that are nominated to the node.
    pub(super) fn near_nomination(&self, node: &Name) -> impl Iterator<Item = Id<Pod>> {
        self.tagged(Tag::of(Lookup::NominatedTo(node))).map(|(id, _)| id)
    }

    /// `None` if the claim has no owner, or that pod is gone.
    pub fn owner_is_terminating(&self, claim: &Claim) -> Option<bool> {
        let owner = claim.owner.as_ref()?;
        self.any(&claim.key.sibling(&owner.name)).filter(|pod| pod.uid == owner.uid).map(|pod| pod.terminating)
    }

    /// The UID and node of each pod that topology spread counts: bound, and neither terminating nor finished.
    pub fn running<'a>(&'a self, namespace: &Name, selector: &Selector) -> impl Iterator<Item = (Uid, &'a Name)> {
        let with_claims = self.selected_by(namespace, selector).filter_map(|pod| Some((pod.uid, pod.node.as_ref()?)));
        with_claims.chain(self.claimless.selected_by(namespace, selector).map(|pod| (pod.uid, &pod.node)))
    }

    /// Whether all that would be kept of the pod is there already.
    pub(super) fn has(&self, pod: &Pod) -> bool {
        ClaimlessPod::of(pod)
            .map_or_else(|| self.find(&pod.key) == Some(pod), |it| self.claimless.find(&it.fingerprint) == Some(&it))
    }

    /// Returns the pod's id, unless it is kept as a claimless one. One of its name must have been taken out.
    pub(super) fn insert(&mut self, pod: Pod) -> Option<Id<Pod>> {
        if let Some(claimless) = ClaimlessPod::of(&pod) {
            self.claimless.insert(claimless);
            return None;
        }
        // The rules of a pod without claims are the scheduler's business.
        let selectors = || pod.rules.required_spread().filter_map(Spread::counting).filter(|_| !pod.claims.is_empty());
        self.table.prepare_for(selectors());
        self.claimless.prepare_for(selectors());
        Some(self.table.insert(pod))
    }

    pub(super) fn take(&mut self, key: &Key) -> Option<Pod> {
        if let Some(id) = self.id(key) {
            return self.table.remove(id);
        }
        let pod = self.any(key)?.into_owned();
        self.claimless.remove(self.claimless.id(&key.into())?);
        Some(pod)
    }

    /// Removes the pods without claims that fail the test, and returns their UIDs and nodes.
    pub(super) fn retain_claimless(&mut self, test: impl Fn(Fingerprint) -> bool) -> Vec<(Uid, Name)> {
        let gone = Vec::from_iter(self.claimless.iter().filter(|(_, pod)| !test(pod.fingerprint)).map(|(id, _)| id));
        gone.into_iter().filter_map(|id| self.claimless.remove(id)).map(|pod| (pod.uid, pod.node)).collect()
    }
}
