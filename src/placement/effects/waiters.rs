//! Reviews the pods that Berth has refused, and wakes those that would now pass.
//!
//! The scheduler retries a refused pod only after a change that it cares about, or after five minutes.
//!
//! Berth takes these steps, 3 s apart, until the pod is filtered again:
//!
//! 1. It annotates one claim, at most once a second, and never one that the PV controller is about to update. That
//!    wakes all pods with claims that filter refused.
//! 2. It annotates the pod, through its status, for a pod that waits for the scheduler's own plugins. After a refusal
//!    by preempt it also nominates the pod to a node that does not exist, unless the pod has been nominated since.
//! 3. After such a nomination it makes and deletes a pod on that node, as 1.32 heeds only the deletion of a pod that
//!    has a node.
//!
//! A step that is denied is skipped. Any Berth that sees the annotation or that nomination on a pod takes it off, so
//! neither outlasts a crash.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::effect::{Effect, Outcome, Wake};
use super::steering::Steering;
use crate::placement::filters::{Facts, PreFilterResult, PreFilterState, Reason};
use crate::placement::index::{ClaimEntry, ClassEntry, Event, Index, NodeId, NodeSet};
use crate::placement::model::durations::{
    BETWEEN_CLAIM_WAKES, BETWEEN_POD_WAKES, BETWEEN_REVIEWS, BLIND_WAKE, CLAIM_WAKE_DELAY, POD_WAKE_DELAY, UNSEEN_POD,
    UNTIL_STEERED,
};
use crate::placement::model::{Key, Pod, Rules, Shared, Time};
use crate::placement::verbs::{Filtered, Outside, VictimUids, is_sample};

/// With this many refused pods, further ones are left to the scheduler's own retry.
const MAX_WAITERS: usize = 20_000;

/// How far the waking of a refused pod has come. Each time is when that step was reached.
#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Refused,
    /// A review has found that the pod would pass.
    Freed(Time),
    /// A write to a claim is under way.
    Waking,
    /// The write to a claim is over, or there is no claim. A write to the pod is next.
    Woken(Time),
    /// The pod has been nominated to a node that does not exist. A nudge is next.
    Renominated(Time),
    /// Nothing is left to try.
    Done,
}

/// A refused pod, and what its review needs.
struct Waiter {
    pod: Pod,
    /// Present if the pod's rules are too intricate to be reviewed. It is then tried again at this time, whatever has
    /// changed.
    blind_wake: Option<Time>,
    since: Time,
    progress: Progress,
    reviewed: Time,
    /// The refused nodes that a review filters again.
    nodes: NodeSet,
    /// Those are only the scheduler's sample, so a node outside it may free the pod too.
    is_sample: bool,
    /// Some refused nodes were unknown, so any new node may be one of them.
    has_unknown_nodes: bool,
    /// The nodes refused only provisionally by a filter that no preempt has followed yet.
    provisional: Option<NodeSet>,
    /// Its reasons, or its chance to preempt, change once nothing is provisional.
    awaits_certainty: bool,
    /// The nodes that preempt refused, each with its victims.
    candidates: Vec<(NodeId, VictimUids)>,
    /// Berth is known to have refused it, so a write to the pod itself is warranted.
    was_refused: bool,
    refused_by_preempt: bool,
}

impl Waiter {
    fn new(pod: &Pod, nodes: NodeSet, now: Time) -> Self {
        let mut pod = pod.clone();
        let is_intricate = pod.rules.has_many_terms();
        if is_intricate {
            pod.rules = Shared::new(Rules {
                anti_affinity: Shared::default(),
                spread: Shared::default(),
                ..Rules::clone(&pod.rules)
            });
        }
        Self {
            pod,
            blind_wake: is_intricate.then(|| now + BLIND_WAKE),
            since: now,
            progress: Progress::Refused,
            reviewed: now,
            nodes,
            is_sample: false,
            has_unknown_nodes: false,
            provisional: None,
            awaits_certainty: false,
            candidates: Vec::new(),
            was_refused: true,
            refused_by_preempt: false,
        }
    }

    /// Whether the scheduler should try the pod again: a node would pass it, or preemption is worth another try.
    fn is_freed(&self, facts: Facts<'_>, steering: &Steering) -> bool {
        if self.blind_wake.is_some_and(|at| facts.now >= at) {
            return true;
        }
        let filters = match PreFilterState::for_extender(facts, &self.pod) {
            PreFilterResult::Ready(filters) => filters,
            PreFilterResult::Skip => return true,
            PreFilterResult::Undecided(_) => return false,
        };
        let mut provisional = false;
        let mut passes = |verdict: Result<(), Reason>| {
            provisional |= verdict.is_err_and(Reason::is_provisional);
            verdict.is_ok()
        };
        let nodes = facts.index.nodes();
        if nodes.members(&self.nodes).any(|node| passes(filters.filter(node))) {
            return true;
        }
        if self.has_unknown_nodes {
            let mut new_nodes = nodes.iter().map(|(id, _)| id).filter(|id| self.nodes.predates(*id));
            if new_nodes.any(|node| passes(filters.filter(node))) {
                return true;
            }
        }
        if self.is_sample
            && self.blind_wake.is_none()
            && let Some(may_steer) = steering.allowance(&self.pod, facts.now)
            && (Outside { filters: &filters, shown: &self.nodes, may_steer: &may_steer }).any_node().is_some()
        {
            return true;
        }
        // Every candidate is checked, as a provisional refusal of any one holds the pod back.
        let mut has_useful_candidate = false;
        for (node, victims) in &self.candidates {
            has_useful_candidate |= passes(filters.filter_evicting(*node, victims));
        }
        !provisional && (has_useful_candidate || self.awaits_certainty)
    }
}

/// Every refused pod, and the pace of the writes that wake them.
#[derive(Default)]
pub struct Waiters {
    all: BTreeMap<Key, Waiter>,
    /// The pod that was reviewed last.
    cursor: Option<Key>,
    next_claim_wake: Time,
    next_pod_wake: Time,
    /// How many writes to claims have failed in a row.
    failed_wakes: u32,
}

impl Waiters {
    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// Takes filter's answer about `nodes`, and keeps the pod if none of them passed.
    pub fn filtered(
        &mut self,
        index: &Index,
        pod: &Pod,
        nodes: &[Option<NodeId>],
        filtered @ Filtered { refusals, .. }: &Filtered,
        now: Time,
    ) {
        self.all.remove(&pod.key);
        if filtered.passes_some() {
            return;
        }
        let is_provisional = |refusal: &Option<Reason>| refusal.is_some_and(Reason::is_provisional);
        let provisional = nodes.iter().zip(refusals).filter(|(_, refusal)| is_provisional(refusal));
        // A review leaves intricate rules out, so it would wrongly pass the nodes that those refused.
        let is_for_rules = |at| matches!(refusals.get(at), Some(Some(Reason::AntiAffinity(_) | Reason::Spread(_))));
        let reviewed = nodes.iter().enumerate().filter(|(at, _)| !(pod.rules.has_many_terms() && is_for_rules(*at)));
        self.insert(Waiter {
            is_sample: is_sample(index, nodes.len()),
            // A pod that is steered needs no other wake, unless that write fails.
            reviewed: if filtered.target.is_some() { now + UNTIL_STEERED } else { now },
            has_unknown_nodes: nodes.contains(&None),
            provisional: Some(index.nodes().set_of(provisional.filter_map(|(node, _)| *node))),
            awaits_certainty: refusals.iter().any(is_provisional),
            ..Waiter::new(pod, index.nodes().set_of(reviewed.filter_map(|(_, node)| *node)), now)
        });
    }

    /// Takes preempt's answer. `refused` is empty if some candidate was accepted. `deferred` says that none was,
    /// because the pod may yet get a node without those evictions.
    pub fn preempted(
        &mut self,
        index: &Index,
        pod: &Pod,
        refused: Vec<(NodeId, VictimUids)>,
        deferred: bool,
        now: Time,
    ) {
        // Filter is not called when the scheduler's own checks leave no node. What it said earlier is then void.
        let of_this_attempt = self.all.remove(&pod.key).filter(|it| it.pod.uid == pod.uid && it.provisional.is_some());
        let refused_by_preempt = deferred || !refused.is_empty();
        let waiter = match of_this_attempt {
            Some(waiter) => waiter,
            None if refused_by_preempt => Waiter::new(pod, index.nodes().set_of([]), now),
            None => return,
        };
        self.insert(Waiter {
            progress: Progress::Refused,
            provisional: None,
            awaits_certainty: waiter.awaits_certainty || deferred,
            candidates: if waiter.blind_wake.is_some() { Vec::new() } else { refused },
            refused_by_preempt,
            ..waiter
        });
    }

    fn insert(&mut self, waiter: Waiter) {
        if self.all.len() < MAX_WAITERS {
            self.all.entry(waiter.pod.key.clone()).or_insert(waiter);
        }
    }

    /// The nodes that filter refused only provisionally. `None` unless it refused all nodes, and no preempt has
    /// followed.
    pub fn refused_provisionally(&self, pod: &Pod) -> Option<&NodeSet> {
        self.all.get(&pod.key).filter(|waiter| waiter.pod.uid == pod.uid)?.provisional.as_ref()
    }

    /// Adopts the pending pods at the start, and forgets a pod that no longer waits for a node.
    pub fn follow(&mut self, index: &Index, event: &Event, now: Time) {
        match event {
            Event::Started => self.adopt(index, now),
            Event::Pod(id)
                if let Some(pod) = index.pods().get(*id)
                    && !pod.awaits_node() =>
            {
                self.forget(pod)
            }
            Event::PodGone(pod) => self.forget(pod),
            _ => {}
        }
    }

    fn forget(&mut self, pod: &Pod) {
        if self.all.get(&pod.key).is_some_and(|waiter| waiter.pod.uid == pod.uid) {
            self.all.remove(&pod.key);
        }
    }

    /// Keeps every unschedulable pod that Berth may have refused, for review on all nodes. A new process does not know
    /// whom the last one refused, or where.
    fn adopt(&mut self, index: &Index, now: Time) {
        let nodes = index.nodes().set_of(index.nodes().iter().map(|(id, _)| id));
        for pod in index.pods().values().filter(|pod| pod.awaits_node() && pod.failure().is_some()) {
            let refused_by_filter = pod.was_refused_by_berth();
            let refused_by_preempt = pod.pending.as_ref().is_some_and(|pending| pending.refused_by_preempt);
            // The sources of some classes may not have been listed yet, so the scheduler's message counts too.
            if refused_by_filter
                || index.claims_of(pod).filter_map(|it| index.class_of(&it.claim)).any(ClassEntry::concerns_berth)
            {
                let was_refused = refused_by_filter || refused_by_preempt;
                let waiter = Waiter::new(pod, nodes.clone(), now);
                self.insert(Waiter { was_refused, awaits_certainty: was_refused, refused_by_preempt, ..waiter });
            }
        }
    }

    /// Checks whether the next refused pod in turn has been freed. Returns false if none is up for review.
    pub fn review_next(&mut self, facts: Facts<'_>, steering: &Steering) -> bool {
        let now = facts.now;
        let after = self.cursor.as_ref().map_or(Bound::Unbounded, Bound::Excluded);
        let mut in_turn = self.all.range((after, Bound::Unbounded)).chain(&self.all);
        let next = in_turn.find(|(_, it)| now >= it.reviewed + BETWEEN_REVIEWS).map(|(key, _)| key.clone());
        let Some((key, mut waiter)) = next.and_then(|key| self.all.remove_entry(&key)) else { return false };
        waiter.reviewed = now;
        waiter.progress = match waiter.progress {
            Progress::Refused if waiter.is_freed(facts, steering) => Progress::Freed(now),
            Progress::Freed(_) if !waiter.is_freed(facts, steering) => Progress::Refused,
            Progress::Freed(_) if facts.index.claims_of(&waiter.pod).next().is_none() => {
                Progress::Woken(Time::LONG_AGO)
            }
            same => same,
        };
        let exists = facts.index.pods().find_with_uid(&key, waiter.pod.uid).is_some_and(Pod::awaits_node);
        if exists || now <= waiter.since + UNSEEN_POD {
            self.insert(waiter);
        }
        self.cursor = Some(key);
        true
    }

    /// The write to a freed pod's claim, if one is due. That one write brings back every pod that filter refused.
    pub fn wake_claim(&mut self, index: &Index, now: Time) -> Option<Effect> {
        if now < self.next_claim_wake {
            return None;
        }
        let is_due = |waiter: &&Waiter| matches!(waiter.progress, Progress::Freed(at) if now >= at + CLAIM_WAKE_DELAY);
        let due = self.all.values().filter(is_due);
        let claims = Vec::from_iter(
            due.filter_map(|waiter| index.claims_of(&waiter.pod).find(|entry| !entry.claim.awaits_handover())),
        );
        // Each failure moves on to the next claim, so that one which rejects writes does not hold up the others.
        let turn = (self.failed_wakes as usize).checked_rem(claims.len())?;
        let ClaimEntry { claim, .. } = claims.get(turn)?;
        self.next_claim_wake = Time::NEVER;
        for waiter in self.all.values_mut().filter(|it| matches!(it.progress, Progress::Freed(_))) {
            waiter.progress = Progress::Waking;
        }
        let if_version = (claim.volume.is_none() && !claim.handed_over).then_some(claim.version);
        Some(Effect::WakeClaim(Wake { object: claim.key.clone(), uid: claim.uid, if_version }))
    }

    /// Takes the outcome of the write to a claim. A failed one is tried again. After a refusal the claims may never be
    /// written to, so the pods get writes of their own.
    pub fn claim_woken(&mut self, outcome: &Outcome, now: Time) {
        self.failed_wakes = if matches!(outcome, Outcome::Written) { 0 } else { self.failed_wakes.saturating_add(1) };
        self.next_claim_wake = now + BETWEEN_CLAIM_WAKES * (1 << self.failed_wakes.min(3));
        for waiter in self.all.values_mut().filter(|waiter| waiter.progress == Progress::Waking) {
            waiter.progress = if matches!(outcome, Outcome::Failed) { Progress::Refused } else { Progress::Woken(now) };
        }
    }

    /// The next write for a pod that the claim's change did not bring back: first to the pod itself, then a nudge.
    pub fn wake_pod(&mut self, index: &Index, now: Time) -> Option<Effect> {
        if now < self.next_pod_wake {
            return None;
        }
        let waiter = self.all.values_mut().find(
            |it| matches!(it.progress, Progress::Woken(at) | Progress::Renominated(at) if now >= at + POD_WAKE_DELAY),
        )?;
        self.next_pod_wake = now + BETWEEN_POD_WAKES;
        if let Progress::Renominated(_) = std::mem::replace(&mut waiter.progress, Progress::Done) {
            // kube-scheduler 1.32 ignores the end of a nomination too.
            let may_create_pods = index.policies().reservation_pods.namespace().is_some();
            return may_create_pods.then(|| Effect::nudge_for(&waiter.pod));
        }
        let pending = index.pods().find(&waiter.pod.key).and_then(|pod| pod.pending.as_ref());
        // A nomination from before the refusal is dead, but a newer one must stand.
        let unnominated =
            pending.filter(|it| it.nominated.as_ref().is_none_or(|node| waiter.pod.nominated() == Some(node)));
        let if_version = if waiter.refused_by_preempt { unnominated.map(|pending| pending.version) } else { None };
        if if_version.is_some() {
            waiter.progress = Progress::Renominated(now);
        }
        let wake = Wake { object: waiter.pod.key.clone(), uid: waiter.pod.uid, if_version };
        waiter.was_refused.then_some(Effect::WakePod(wake))
    }
}
