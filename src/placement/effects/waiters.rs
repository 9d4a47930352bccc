//! Refused pods. The scheduler retries one only after a change that it cares about, or after five minutes.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::effect::{Effect, Outcome, Wake};
use crate::placement::filters::{Facts, PreFilterResult, PreFilterState, Reason};
use crate::placement::index::{ClaimEntry, ClassEntry, Event, Index, NodeId, NodeSet};
use crate::placement::model::durations::{
    BETWEEN_CLAIM_WAKES, BETWEEN_POD_WAKES, BETWEEN_REVIEWS, BLIND_WAKE, CLAIM_WAKE_DELAY, POD_WAKE_DELAY, UNSEEN_POD,
};
use crate::placement::model::{Key, Pod, Rules, Shared, Time};
use crate::placement::verbs::{Filtered, VictimUids};

const MAX_WAITERS: usize = 20_000;

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Refused,
    Freed(Time),
    Waking,
    Woken(Time),
    Renominated(Time),
    Done,
}

struct Waiter {
    pod: Pod,
    /// Present if its rules are too intricate to be reviewed. It is then tried again at this time, whatever has changed.
    blind_wake: Option<Time>,
    since: Time,
    progress: Progress,
    reviewed: Time,
    nodes: NodeSet,
    /// Some refused nodes were unknown, so any new node may be one of them.
    has_strangers: bool,
    /// The nodes refused only provisionally by a filter that no preempt has followed yet.
    provisional: Option<NodeSet>,
    /// Its reasons, or its chance to preempt, change once nothing is provisional.
    awaits_certainty: bool,
    candidates: Vec<(NodeId, VictimUids)>,
    /// Berth is known to have refused it, so a write to the pod itself is warranted.
    was_refused: bool,
    refused_by_preempt: bool,
}

impl Waiter {
    fn new(pod: &Pod, nodes: NodeSet, now: Time) -> Self {
        let mut pod = pod.clone();
        let is_intricate = pod.rules.are_intricate();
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
            has_strangers: false,
            provisional: None,
            awaits_certainty: false,
            candidates: Vec::new(),
            was_refused: true,
            refused_by_preempt: false,
        }
    }

    fn is_freed(&self, facts: Facts<'_>) -> bool {
        let filters = match PreFilterState::for_extender(facts, &self.pod) {
            _ if self.blind_wake.is_some_and(|at| facts.now >= at) => return true,
            PreFilterResult::Ready(filters) => filters,
            PreFilterResult::Skip => return true,
            PreFilterResult::Undecided(_) => return false,
        };
        let mut provisional = false;
        let mut passes =
            |verdict: Result<(), Reason>| verdict.inspect_err(|it| provisional |= it.is_provisional()).is_ok();
        let nodes = facts.index.nodes();
        let strangers =
            nodes.iter().map(|(id, _)| id).take_while(|_| self.has_strangers).filter(|id| self.nodes.predates(*id));
        if nodes.members(&self.nodes).chain(strangers).any(|node| passes(filters.filter(node))) {
            return true;
        }
        let useful =
            self.candidates.iter().filter(|(node, victims)| passes(filters.filter_evicting(*node, victims))).count();
        !provisional && (useful > 0 || self.awaits_certainty)
    }
}

#[derive(Default)]
pub struct Waiters {
    all: BTreeMap<Key, Waiter>,
    cursor: Option<Key>,
    next_claim_wake: Time,
    next_pod_wake: Time,
    failed_wakes: u32,
}

impl Waiters {
    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn filtered(
        &mut self,
        index: &Index,
        pod: &Pod,
        nodes: &[Option<NodeId>],
        filtered @ Filtered { refusals, .. }: &Filtered,
        now: Time,
    ) {
        self.all.remove(&pod.key);
        if !filtered.passes_some() {
            let is_provisional = |refusal: &Option<Reason>| refusal.is_some_and(Reason::is_provisional);
            let provisional = nodes.iter().zip(refusals).filter_map(|(node, it)| node.filter(|_| is_provisional(it)));
            let is_for_rules = |at| matches!(refusals.get(at), Some(Some(Reason::AntiAffinity(_) | Reason::Spread(_))));
            let reviewed = nodes.iter().enumerate().filter(|(at, _)| !(pod.rules.are_intricate() && is_for_rules(*at)));
            self.insert(Waiter {
                has_strangers: nodes.contains(&None),
                provisional: Some(index.nodes().set_of(provisional)),
                awaits_certainty: refusals.iter().any(is_provisional),
                ..Waiter::new(pod, index.nodes().set_of(reviewed.filter_map(|(_, node)| *node)), now)
            });
        }
    }

    /// `refused` is empty if some candidate was accepted.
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
        if let Some(waiter) =
            of_this_attempt.or_else(|| refused_by_preempt.then(|| Waiter::new(pod, index.nodes().set_of([]), now)))
        {
            let (progress, awaits_certainty) = (Progress::Refused, waiter.awaits_certainty || deferred);
            self.insert(Waiter {
                progress,
                provisional: None,
                awaits_certainty,
                candidates: if waiter.blind_wake.is_some() { Vec::new() } else { refused },
                refused_by_preempt,
                ..waiter
            });
        }
    }

    fn insert(&mut self, waiter: Waiter) {
        if self.all.len() < MAX_WAITERS {
            self.all.entry(waiter.pod.key.clone()).or_insert(waiter);
        }
    }

    pub fn refused_provisionally(&self, pod: &Pod) -> Option<&NodeSet> {
        self.all.get(&pod.key).filter(|waiter| waiter.pod.uid == pod.uid)?.provisional.as_ref()
    }

    pub fn follow(&mut self, index: &Index, event: &Event, now: Time) {
        let done = match event {
            Event::Started => return self.adopt(index, now),
            Event::Pod(id) => index.pods().get(*id).filter(|pod| !pod.awaits_node()).map(|pod| (&pod.key, pod.uid)),
            Event::PodGone(pod) => Some((&pod.key, pod.uid)),
            _ => None,
        };
        if let Some((key, _)) = done.filter(|(key, uid)| self.all.get(key).is_some_and(|it| it.pod.uid == *uid)) {
            self.all.remove(key);
        }
    }

    /// A new process does not know whom the last one refused, or where.
    fn adopt(&mut self, index: &Index, now: Time) {
        let nodes = index.nodes().set_of(index.nodes().iter().map(|(id, _)| id));
        for pod in index.pods().values().filter(|pod| pod.awaits_node() && pod.failure().is_some()) {
            let refused_by_filter = pod.was_refused_by_berth();
            let refused_by_preempt = pod.pending.as_ref().is_some_and(|pending| pending.refused_by_preempt);
            // The sources of some classes may not have been listed yet, so the scheduler's message counts too.
            if refused_by_filter
                || index.claims_of(pod).filter_map(|it| index.class_of(&it.claim)).any(ClassEntry::concerns_berth)
            {
                let (was_refused, waiter) =
                    (refused_by_filter || refused_by_preempt, Waiter::new(pod, nodes.clone(), now));
                self.insert(Waiter { was_refused, awaits_certainty: was_refused, refused_by_preempt, ..waiter });
            }
        }
    }

    /// Checks whether the next refused pod in turn has been freed. Returns false if none is up for review.
    pub fn review_next(&mut self, facts: Facts<'_>) -> bool {
        let (now, after) = (facts.now, self.cursor.as_ref().map_or(Bound::Unbounded, Bound::Excluded));
        let mut in_turn = self.all.range((after, Bound::Unbounded)).chain(&self.all);
        let next = in_turn.find(|(_, it)| now >= it.reviewed + BETWEEN_REVIEWS).map(|(key, _)| key.clone());
        let Some((key, mut waiter)) = next.and_then(|key| self.all.remove_entry(&key)) else { return false };
        waiter.reviewed = now;
        waiter.progress = match waiter.progress {
            Progress::Refused if waiter.is_freed(facts) => Progress::Freed(now),
            Progress::Freed(_) if !waiter.is_freed(facts) => Progress::Refused,
            Progress::Freed(_) if facts.index.claims_of(&waiter.pod).next().is_none() => {
                Progress::Woken(Time::LONG_AGO)
            }
            same => same,
        };
        let exists = facts.index.pods().find(&key).is_some_and(|pod| pod.uid == waiter.pod.uid && pod.awaits_node());
        if exists || now <= waiter.since + UNSEEN_POD {
            self.insert(waiter);
        }
        self.cursor = Some(key);
        true
    }

    /// One write to a claim brings back every pod that filter refused.
    pub fn wake_claim(&mut self, index: &Index, now: Time) -> Option<Effect> {
        let waiters = self.all.values().take_while(|_| now >= self.next_claim_wake);
        let due = waiters.filter(|it| matches!(it.progress, Progress::Freed(at) if now >= at + CLAIM_WAKE_DELAY));
        let claims =
            Vec::from_iter(due.filter_map(|it| index.claims_of(&it.pod).find(|it| !it.claim.awaits_handover())));
        // A claim that rejects writes must not hold up the others.
        let ClaimEntry { claim, .. } = claims.get((self.failed_wakes as usize).checked_rem(claims.len())?)?;
        self.next_claim_wake = Time::NEVER;
        for waiter in self.all.values_mut().filter(|it| matches!(it.progress, Progress::Freed(_))) {
            waiter.progress = Progress::Waking;
        }
        let if_version = (claim.volume.is_none() && !claim.handed_over).then_some(claim.version);
        Some(Effect::WakeClaim(Wake { object: claim.key.clone(), uid: claim.uid, if_version }))
    }

    /// After a refusal the claims may never be written to, so the pods get writes of their own.
    pub fn claim_woken(&mut self, outcome: &Outcome, now: Time) {
        self.failed_wakes = if matches!(outcome, Outcome::Written) { 0 } else { self.failed_wakes.saturating_add(1) };
        self.next_claim_wake = now + BETWEEN_CLAIM_WAKES * (1 << self.failed_wakes.min(3));
        for waiter in self.all.values_mut().filter(|waiter| waiter.progress == Progress::Waking) {
            waiter.progress = if matches!(outcome, Outcome::Failed) { Progress::Refused } else { Progress::Woken(now) };
        }
    }

    /// A pod that stays away gets a write of its own.
    pub fn wake_pod(&mut self, index: &Index, now: Time) -> Option<Effect> {
        let mut waiters = self.all.values_mut().take_while(|_| now >= self.next_pod_wake);
        let waiter = waiters.find(
            |it| matches!(it.progress, Progress::Woken(at) | Progress::Renominated(at) if now >= at + POD_WAKE_DELAY),
        )?;
        self.next_pod_wake = now + BETWEEN_POD_WAKES;
        if let Progress::Renominated(_) = std::mem::replace(&mut waiter.progress, Progress::Done) {
            // 1.32 ignores the end of a nomination too.
            return index.policies().reservation_pods.namespace().map(|_| Effect::nudge_for(&waiter.pod));
        }
        let pending = index.pods().find(&waiter.pod.key).and_then(|pod| pod.pending.as_ref());
        // A nomination from before the refusal is dead, but a newer one must stand.
        let unnominated =
            pending.filter(|it| it.nominated.as_ref().is_none_or(|node| waiter.pod.nominated() == Some(node)));
        let if_version = unnominated.filter(|_| waiter.refused_by_preempt).map(|it| it.version);
        if if_version.is_some() {
            waiter.progress = Progress::Renominated(now);
        }
        let wake = Wake { object: waiter.pod.key.clone(), uid: waiter.pod.uid, if_version };
        waiter.was_refused.then_some(Effect::WakePod(wake))
    }
}
