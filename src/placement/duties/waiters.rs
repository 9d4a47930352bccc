//! Refused pods. The scheduler retries one only after a change that it cares about, or after five minutes.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::time::Duration;

use fixedbitset::FixedBitSet;

use super::Duty;
use crate::placement::*;

/// Marks Berth's reasons among the scheduler's.
pub const REASON_PREFIX: &str = "berth: ";
/// What the scheduler says when the extenders have dropped all of its candidates.
const NO_CANDIDATE: &str = "no candidate node for preemption";
const REVIEW_EVERY: Duration = Duration::from_millis(400);
/// Whatever freed the pod has often woken the scheduler too, and a write in mid-attempt would fail that attempt.
const WAKE_DELAY: Duration = Duration::from_millis(500);
const BETWEEN_WAKES: Duration = Duration::from_secs(1);
const NUDGE_DELAY: Duration = Duration::from_secs(3);
const BETWEEN_NUDGES: Duration = Duration::from_millis(50);
/// The longest lag, for which a nominated pod may have to wait while its victims' volumes are erased.
const RESERVATION_LIFE: Duration = Duration::from_secs(150);
/// For a pod that the watch never shows.
const UNSEEN_LIFE: Duration = Duration::from_secs(60);
const MAX_WAITERS: usize = 20_000;

#[derive(Clone, Debug)]
pub struct Wake {
    pub claim: Key,
    pub uid: Uid,
    /// Write only at this resource version, as the claim may get its node at any moment.
    pub if_version: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct Nudge {
    pub pod: Key,
    pub uid: Uid,
    /// A pod that filter never saw waits for the scheduler's own plugins, which newer releases wake for few events.
    /// The end of a nomination is one. So set a nomination and clear it, if the pod is still at this resource version.
    pub renominate_at: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Refused,
    Freed(Time),
    Waking,
    Woken(Time),
    Done,
}

#[derive(Debug)]
struct Waiter {
    pod: Pod,
    since: Time,
    stage: Stage,
    reviewed: Time,
    nodes: FixedBitSet,
    /// Some refused nodes were unknown, so any new node may be one of them.
    has_strangers: bool,
    /// The nodes refused only provisionally by a filter that no preempt has followed yet.
    provisional: Option<FixedBitSet>,
    /// Its reasons, or its chance to preempt, change once nothing is provisional.
    awaits_certainty: bool,
    candidates: Vec<(NodeId, VictimUids)>,
    /// The scheduler drops a nomination when filter refuses the node, even while the victims' space is on its way.
    reservation: Option<(NodeId, Time)>,
    may_nudge: bool,
    refused_by_preempt: bool,
}

impl Waiter {
    fn new(pod: &Pod, now: Time) -> Self {
        Self {
            pod: pod.clone(),
            since: now,
            stage: Stage::Refused,
            reviewed: now,
            nodes: FixedBitSet::new(),
            has_strangers: false,
            provisional: None,
            awaits_certainty: false,
            candidates: Vec::new(),
            reservation: None,
            may_nudge: true,
            refused_by_preempt: false,
        }
    }
}

#[derive(Debug, Default)]
pub struct Waiters {
    all: BTreeMap<Key, Waiter>,
    cursor: Option<Key>,
    next_wake: Time,
    next_nudge: Time,
    failed_wakes: u32,
}

impl Waiters {
    pub fn filtered(
        &mut self,
        pod: &Pod,
        nominated: Option<NodeId>,
        nodes: &[Option<NodeId>],
        refusals: &[Option<Refusal>],
        now: Time,
    ) {
        let earlier = self.all.remove(&pod.key).filter(|waiter| waiter.pod.uid == pod.uid);
        if refusals.is_empty() || refusals.contains(&None) {
            return;
        }
        let (mut waiter, mut provisional) = (Waiter::new(pod, now), FixedBitSet::new());
        for (node, refusal) in nodes.iter().zip(refusals.iter().flatten()) {
            waiter.awaits_certainty |= refusal.is_provisional();
            waiter.has_strangers |= node.is_none();
            if let Some(node) = node {
                waiter.nodes.grow_and_insert(*node as usize);
                provisional.extend(refusal.is_provisional().then_some(*node as usize));
            }
        }
        let reservation =
            earlier.and_then(|it| it.reservation).or(nominated.map(|node| (node, now + RESERVATION_LIFE)));
        waiter.reservation = reservation.filter(|(node, _)| provisional.contains(*node as usize));
        waiter.provisional = Some(provisional);
        self.insert(waiter);
    }

    /// `refused` is empty if some candidate was accepted.
    pub fn preempted(&mut self, pod: &Pod, refused: Vec<(NodeId, VictimUids)>, deferred: bool, now: Time) {
        // Filter is not called when the scheduler's own checks leave no node. What it said earlier is then void.
        let of_this_attempt = self.all.remove(&pod.key).filter(|it| it.pod.uid == pod.uid && it.provisional.is_some());
        if of_this_attempt.is_some() || !refused.is_empty() || deferred {
            let mut waiter = of_this_attempt.unwrap_or_else(|| Waiter::new(pod, now));
            waiter.refused_by_preempt = deferred || !refused.is_empty();
            (waiter.stage, waiter.provisional, waiter.candidates) = (Stage::Refused, None, refused);
            waiter.awaits_certainty |= deferred;
            self.insert(waiter);
        }
    }

    fn insert(&mut self, waiter: Waiter) {
        if self.all.len() < MAX_WAITERS {
            self.all.insert(waiter.pod.key.clone(), waiter);
        }
    }

    pub fn dismiss(&mut self, pod: &Key, uid: Uid) {
        if self.all.get(pod).is_some_and(|waiter| waiter.pod.uid == uid) {
            self.all.remove(pod);
        }
    }

    pub fn welcome(&mut self, node: NodeId) {
        self.all.values_mut().filter(|it| it.has_strangers).for_each(|it| it.nodes.grow_and_insert(node as usize));
    }

    pub fn refused_provisionally(&self, pod: &Pod) -> impl Iterator<Item = NodeId> {
        let waiter = self.all.get(&pod.key).filter(|waiter| waiter.pod.uid == pod.uid);
        waiter.and_then(|it| it.provisional.as_ref()).into_iter().flat_map(|nodes| nodes.ones().map(|id| id as NodeId))
    }

    pub fn reservations(&self, now: Time) -> impl Iterator<Item = (&Pod, NodeId)> {
        self.all
            .values()
            .filter_map(move |it| it.reservation.filter(|(_, until)| now < *until).map(|(node, _)| (&it.pod, node)))
    }
}

impl State {
    pub fn waiting_pods(&self) -> usize {
        self.waiters.all.len()
    }

    /// A new process does not know whom the last one refused, or where.
    pub(in crate::placement) fn adopt_waiting_pods(&mut self, now: Time) {
        let nodes: FixedBitSet = self.nodes.iter().map(|(id, _)| id as usize).collect();
        let unschedulable = self.pods.values().filter(|pod| pod.awaits_node() && pod.failure().is_some());
        let says = |pod: &Pod, text: &str| pod.failure().is_some_and(|message| message.contains(text));
        // The sources of some classes may not have been listed yet, so the scheduler's message counts too.
        let has_local_claim = |pod: &&Pod| {
            let class = |key: Key| self.class_of(&self.claims.find(&key)?.claim);
            pod.claim_keys().filter_map(class).any(|class| self.concerns_berth(class)) || says(pod, REASON_PREFIX)
        };
        let adopt = |pod: &Pod| {
            let refused_by_preempt = says(pod, NO_CANDIDATE);
            let was_refused = refused_by_preempt || says(pod, REASON_PREFIX);
            Waiter {
                nodes: nodes.clone(),
                may_nudge: was_refused,
                awaits_certainty: was_refused,
                refused_by_preempt,
                ..Waiter::new(pod, now)
            }
        };
        let adopted: Vec<_> = unschedulable
            .filter(has_local_claim)
            .filter(|it| !self.waiters.all.contains_key(&it.key))
            .map(adopt)
            .collect();
        adopted.into_iter().for_each(|waiter| self.waiters.insert(waiter));
    }

    /// Checks whether the next refused pod in turn has been freed. Returns false if none is up for review.
    pub fn review_next_waiter(&mut self, now: Time) -> bool {
        let all = &self.waiters.all;
        let after = self.waiters.cursor.as_ref().map_or(Bound::Unbounded, Bound::Excluded);
        let mut in_turn = all.range((after, Bound::Unbounded)).chain(all.iter());
        let Some((key, waiter)) = in_turn.find(|(_, it)| now >= it.reviewed + REVIEW_EVERY) else { return false };
        let exists = self.pods.find(key).is_some_and(|pod| pod.uid == waiter.pod.uid && pod.awaits_node());
        let expired = !exists && now > waiter.since + UNSEEN_LIFE;
        let freed = matches!(waiter.stage, Stage::Refused | Stage::Freed(_)) && self.is_freed(waiter, now);
        let key = key.clone();
        if expired {
            self.waiters.all.remove(&key);
        } else if let Some(waiter) = self.waiters.all.get_mut(&key) {
            waiter.reviewed = now;
            waiter.stage = match waiter.stage {
                Stage::Refused if freed => Stage::Freed(now),
                Stage::Freed(_) if !freed => Stage::Refused,
                stage => stage,
            };
        }
        self.waiters.cursor = Some(key);
        true
    }

    fn is_freed(&self, waiter: &Waiter, now: Time) -> bool {
        let inquiry = match self.inquire(&waiter.pod, now) {
            Opening::Ready(inquiry) => inquiry,
            Opening::NotLocal => return true,
            Opening::Undecided(_) => return false,
        };
        let mut provisional = false;
        let mut passes =
            |verdict: Result<(), Refusal>| verdict.inspect_err(|it| provisional |= it.is_provisional()).is_ok();
        if waiter.nodes.ones().any(|node| passes(inquiry.judge(node as NodeId))) {
            return true;
        }
        let useful =
            waiter.candidates.iter().filter(|(node, victims)| passes(inquiry.judge_evicting(*node, victims))).count();
        !provisional && (useful > 0 || waiter.awaits_certainty)
    }

    /// One write to a claim brings back every pod that filter refused. A pod that stays away gets a write of its own.
    pub(super) fn start_wakes(&mut self, now: Time) -> Vec<Duty> {
        let Waiters { all, next_wake, next_nudge, failed_wakes, .. } = &mut self.waiters;
        let mut duties = Vec::new();
        if now >= *next_wake {
            let ripe = all.values().filter(|it| matches!(it.stage, Stage::Freed(at) if now >= at + WAKE_DELAY));
            let writable = |key: Key| self.claims.find(&key).filter(|entry| !entry.claim.awaits_handover());
            let claims: Vec<_> = ripe.filter_map(|it| it.pod.claim_keys().find_map(writable)).collect();
            // A claim that rejects writes must not hold up the others.
            if let Some(ClaimEntry { claim, .. }) =
                (*failed_wakes as usize).checked_rem(claims.len()).and_then(|turn| claims.get(turn))
            {
                let if_version = (claim.volume.is_none() && !claim.handed_over).then_some(claim.version);
                duties.push(Duty::Wake(Wake { claim: claim.key.clone(), uid: claim.uid, if_version }));
                *next_wake = Time::NEVER;
                all.values_mut()
                    .filter(|it| matches!(it.stage, Stage::Freed(_)))
                    .for_each(|it| it.stage = Stage::Waking);
            }
        }
        if now >= *next_nudge
            && let Some(waiter) =
                all.values_mut().find(|it| matches!(it.stage, Stage::Woken(at) if now >= at + NUDGE_DELAY))
        {
            waiter.stage = Stage::Done;
            let pending = self.pods.find(&waiter.pod.key).and_then(|pod| pod.pending.as_ref());
            // A nomination from before the refusal is dead, but a newer one must stand.
            let is_new = |node: &Name| waiter.pod.nominated() != Some(node);
            let unnominated = pending.filter(|it| !it.nominated.as_ref().is_some_and(is_new));
            let renominate_at = unnominated.filter(|_| waiter.refused_by_preempt).map(|it| it.version);
            duties.extend(
                waiter
                    .may_nudge
                    .then(|| Duty::Nudge(Nudge { pod: waiter.pod.key.clone(), uid: waiter.pod.uid, renominate_at })),
            );
            *next_nudge = now + BETWEEN_NUDGES;
        }
        duties
    }

    pub fn wake_ended(&mut self, written: bool, now: Time) {
        let waiters = &mut self.waiters;
        waiters.failed_wakes = if written { 0 } else { waiters.failed_wakes.saturating_add(1) };
        waiters.next_wake = now + BETWEEN_WAKES * (1 << waiters.failed_wakes.min(3));
        for waiter in waiters.all.values_mut().filter(|waiter| waiter.stage == Stage::Waking) {
            waiter.stage = if written { Stage::Woken(now) } else { Stage::Refused };
        }
    }
}
