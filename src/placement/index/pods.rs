//! All pods, and the look-ups of pods by node, claim, scheduler, gang and selector.

use std::borrow::Cow;

use derive_more::Deref;

use super::claimless::{ClaimlessPod, Fingerprint};
use crate::placement::model::{
    Claim, Controller, Key, Labels, Name, Pod, PriorityClass, Requests, ReservationNote, Selector, Spread, Time, Uid,
};
use crate::placement::store::{Entry, Id, Table, Tag};

/// What a pod is found by, besides its labels.
#[derive(Hash)]
enum Lookup<'a> {
    /// A namespace, and the name of a PVC in it.
    Using(&'a Name, &'a Name),
    TakingRoomOn(&'a Name),
    NominatedTo(&'a Name),
    /// The name of a scheduler.
    QueuedFor(&'a Name),
    /// A namespace, and the name of a gang in it.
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
            if self.counts_against_node() { self.node.as_ref().map(Lookup::TakingRoomOn) } else { None },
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

/// A pod whose requests count against its node, whether it is kept whole or as a claimless pod.
pub struct Resident<'a> {
    pub uid: Uid,
    pub requests: &'a Requests,
    pub priority: i32,
    pub controller: Controller,
    pub bound_at: Option<Time>,
    pub grown_at: Option<Time>,
    pub terminating: bool,
    /// The whole pod. Absent for most pods without claims.
    pub pod: Option<&'a Pod>,
}

impl<'a> Resident<'a> {
    fn of_pod(pod: &'a Pod) -> Self {
        let &Pod { uid, priority, controller, bound_at, grown_at, terminating, .. } = pod;
        Self { uid, requests: &pod.requests, priority, controller, bound_at, grown_at, terminating, pod: Some(pod) }
    }

    fn of_claimless(pod: &'a ClaimlessPod) -> Self {
        Self {
            uid: pod.uid,
            requests: &pod.common.requests,
            priority: pod.common.priority,
            controller: pod.common.controller,
            bound_at: pod.bound_at,
            grown_at: pod.grown_at,
            terminating: pod.common.terminating,
            pod: None,
        }
    }
}

/// All pods. It derefs to the table of whole pods, which has only those with claims, a mark or no node.
#[derive(Clone, Default, Deref)]
pub struct Pods {
    #[deref]
    table: Table<Pod>,
    claimless: Table<ClaimlessPod>,
}

impl Pods {
    /// The whole pod of that name, unless it is another one: a StatefulSet gives a successor the same name.
    pub fn find_with_uid(&self, key: &Key, uid: Uid) -> Option<&Pod> {
        self.find(key).filter(|pod| pod.uid == uid)
    }

    /// Any pod, with as much as is known of it.
    pub fn any(&self, key: &Key) -> Option<Cow<'_, Pod>> {
        if let Some(pod) = self.find(key) {
            return Some(Cow::Borrowed(pod));
        }
        Some(Cow::Owned(self.claimless.find(&key.into())?.as_pod()))
    }

    /// A copy of every pod, claimless ones included.
    pub fn all(&self) -> impl Iterator<Item = Pod> {
        self.values().cloned().chain(self.claimless.values().map(ClaimlessPod::as_pod))
    }

    /// The labels of every pod that is neither terminating nor finished.
    pub fn active_labels(&self) -> impl Iterator<Item = &Labels> {
        let whole = self.values().filter(|pod| pod.is_active()).map(|pod| &pod.labels);
        whole.chain(self.claimless.values().filter_map(|pod| Some(Entry::labels(pod)?.1)))
    }

    /// A copy of every pod that has the label, claimless ones included.
    pub fn with_label(&self, key: &str, value: &str) -> Vec<Pod> {
        let (key, value) = (Name::from(key), Name::from(value));
        let has_label = |labels: &Labels| labels.get(&key) == Some(&value);
        let whole = self.values().filter(|pod| has_label(&pod.labels)).cloned();
        let claimless = self.claimless.values().filter(|pod| has_label(&pod.common.labels));
        whole.chain(claimless.map(ClaimlessPod::as_pod)).collect()
    }

    /// Whether there is no pod of either sort.
    pub fn has_none(&self) -> bool {
        self.values().next().is_none() && self.claimless.values().next().is_none()
    }

    /// The PriorityClass of this name, as any pod that has it shows it.
    pub fn priority_class(&self, name: &Name) -> Option<PriorityClass> {
        let whole = self.values().map(|pod| (&pod.priority_class, pod.priority, pod.may_preempt));
        let claimless = self.claimless.values().map(|pod| &*pod.common);
        let mut all = whole.chain(claimless.map(|pod| (&pod.priority_class, pod.priority, pod.may_preempt)));
        let (_, value, may_preempt) = all.find(|(class, ..)| class.as_ref() == Some(name))?;
        Some(PriorityClass { value, may_preempt, is_default: false })
    }

    /// For each pod that a scheduler has bound or tried, that scheduler's name.
    pub fn schedulers(&self) -> impl Iterator<Item = &Name> {
        let tried = self.values().filter(|pod| pod.node.is_some() || pod.failure().is_some());
        tried.map(|pod| &pod.scheduler).chain(self.claimless.values().map(|pod| &pod.common.scheduler))
    }

    /// The whole pods with this look-up's tag. Tags can collide, so the caller must test each pod.
    fn candidates<'a>(&'a self, lookup: Lookup<'_>) -> impl Iterator<Item = &'a Pod> + use<'a> {
        self.tagged(Tag::of(lookup)).map(|(_, pod)| pod)
    }

    pub fn users_of<'a>(&'a self, claim: &'a Key) -> impl Iterator<Item = &'a Pod> {
        self.candidates(Lookup::Using(&claim.namespace, &claim.name)).filter(|pod| pod.uses(claim))
    }

    pub fn queued_for(&self, scheduler: &Name) -> impl Iterator<Item = &Pod> {
        self.candidates(Lookup::QueuedFor(scheduler)).filter(move |pod| pod.is_queued() && pod.scheduler == *scheduler)
    }

    /// The other members of the pod's gang that wait for a node.
    pub fn gang_of(&self, pod: &Pod) -> impl Iterator<Item = &Pod> {
        let candidates =
            pod.gang().into_iter().flat_map(|gang| self.candidates(Lookup::InGang(&pod.key.namespace, gang)));
        candidates.filter(|other| other.is_in_gang_with(pod) && other.awaits_node())
    }

    /// The reservation pods for the node, each with its annotation.
    pub fn reserving_on(&self, node: &Name) -> impl Iterator<Item = (&Pod, &ReservationNote)> {
        let candidates = self.candidates(Lookup::ReservingOn(node)).filter_map(|pod| Some((pod, pod.note()?)));
        candidates.filter(move |(_, note)| note.node == *node)
    }

    /// The pending pods that are nominated to the node, without reservation pods.
    pub fn nominated_to(&self, node: &Name) -> impl Iterator<Item = &Pod> {
        let candidates = self.candidates(Lookup::NominatedTo(node));
        candidates.filter(move |pod| pod.nominated() == Some(node) && pod.awaits_node() && pod.note().is_none())
    }

    /// The pods that still carry what a wake wrote on them.
    pub fn marked(&self) -> impl Iterator<Item = &Pod> {
        self.candidates(Lookup::Marked).filter(|pod| pod.mark.is_some())
    }

    /// The DaemonSets' pods that wait for the node.
    pub fn daemons_awaiting(&self, node: &Name) -> impl Iterator<Item = &Pod> {
        self.candidates(Lookup::DaemonFor(node)).filter(move |pod| pod.awaited_daemon_node() == Some(node))
    }

    /// The pods whose requests count against the node.
    pub fn residents_of(&self, node: &Name) -> impl Iterator<Item = Resident<'_>> {
        self.whole_on(node).map(Resident::of_pod).chain(self.claimless_on(node).map(Resident::of_claimless))
    }

    /// The node's residents that were bound at this time or later.
    pub fn bound_since(&self, node: &Name, since: Time) -> impl Iterator<Item = Pod> {
        let whole = self.whole_on(node).filter(move |pod| pod.bound_at >= Some(since)).cloned();
        whole.chain(self.claimless_on(node).filter(move |pod| pod.bound_at >= Some(since)).map(ClaimlessPod::as_pod))
    }

    fn whole_on(&self, node: &Name) -> impl Iterator<Item = &Pod> {
        self.candidates(Lookup::TakingRoomOn(node))
            .filter(move |pod| pod.counts_against_node() && pod.node.as_ref() == Some(node))
    }

    fn claimless_on(&self, node: &Name) -> impl Iterator<Item = &ClaimlessPod> {
        let candidates = self.claimless.tagged(Tag::of(node)).map(|(_, pod)| pod);
        candidates.filter(move |pod| !pod.common.finished && pod.node == *node)
    }

    /// Sets `bound_at` and `grown_at` in a pod that has just been read, keeping the times that are already known.
    /// `is_watched` says that the pod comes from a current watch, so that its change has only just happened.
    pub(super) fn set_times(&self, pod: &mut Pod, is_watched: bool, now: Time) {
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

    /// The UID, node and labels of each pod that topology spread counts: bound, and neither terminating nor finished.
    pub fn running(&self, namespace: &Name, selector: &Selector) -> impl Iterator<Item = (Uid, &Name, &Labels)> {
        let whole =
            self.selected_by(namespace, selector).filter_map(|pod| Some((pod.uid, pod.node.as_ref()?, &pod.labels)));
        let claimless = self.claimless.selected_by(namespace, selector);
        whole.chain(claimless.map(|pod| (pod.uid, &pod.node, &pod.common.labels)))
    }

    /// Whether all that would be kept of the pod is there already.
    pub(super) fn has(&self, pod: &Pod) -> bool {
        match ClaimlessPod::of(pod) {
            Some(claimless) => self.claimless.find(&claimless.fingerprint) == Some(&claimless),
            None => self.find(&pod.key) == Some(pod),
        }
    }

    /// Returns the pod's id, unless it is kept as a claimless pod. Any pod of the same name must have been taken out.
    pub(super) fn insert(&mut self, pod: Pod) -> Option<Id<Pod>> {
        if let Some(claimless) = ClaimlessPod::of(&pod) {
            self.claimless.insert(claimless);
            return None;
        }
        // The rules of a pod without claims are the scheduler's business.
        if !pod.claims.is_empty() {
            let preferred = || pod.pending.iter().flat_map(|it| &it.preferred.pod_terms).map(|term| &term.selector);
            let selectors = || pod.rules.required_spread().filter_map(Spread::counting).chain(preferred());
            self.table.prepare_for(selectors());
            self.claimless.prepare_for(selectors());
        }
        Some(self.table.insert(pod))
    }

    /// Removes a pod from whichever table has it, and returns it.
    pub(super) fn take(&mut self, key: &Key) -> Option<Pod> {
        if let Some(id) = self.id(key) {
            return self.table.remove(id);
        }
        let pod = self.any(key)?.into_owned();
        self.claimless.remove(self.claimless.id(&key.into())?);
        Some(pod)
    }

    /// Removes the claimless pods that fail the test, and returns them.
    pub(super) fn retain_claimless(&mut self, test: impl Fn(Fingerprint) -> bool) -> Vec<ClaimlessPod> {
        let gone = Vec::from_iter(self.claimless.iter().filter(|(_, pod)| !test(pod.fingerprint)).map(|(id, _)| id));
        gone.into_iter().filter_map(|id| self.claimless.remove(id)).collect()
    }
}
