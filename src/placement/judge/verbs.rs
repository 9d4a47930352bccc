//! The answers to filter and preempt, with the offer that each must make in the same step.

use std::collections::BTreeMap;
use std::time::Duration;

use smallvec::SmallVec;

use super::anti_affinity::repelling_keys;
use super::demand::Doubt;
use super::facts::Facts;
use super::gang::node_for_member;
use super::inquiry::{Inquiry, Opening};
use super::node_order::in_memory_order;
use super::refusal::Refusal;
use super::room::scheduler_is_ahead;
use super::space::Takes;
use super::spread::spread_counts;
use crate::placement::index::NodeId;
use crate::placement::model::durations::{LATE_PIN, MAX_WAIT, MAX_WAIT_FOR_WATCH, SCHEDULER_MEMORY, YOUNG_OFFER};
use crate::placement::model::{Pod, Time, Uid};
use crate::placement::reservations::{Offer, Phase, ReservationId};

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub pod: &'a Pod,
    pub arrived: Time,
    /// Changes nothing, and waits for nothing.
    pub dry_run: bool,
}

impl Request<'_> {
    fn may_wait(&self, patience: Duration, now: Time) -> bool {
        !self.dry_run && now < self.arrived + patience
    }

    fn awaits_news(&self, doubt: &Doubt, now: Time) -> bool {
        !matches!(doubt, Doubt::Stale(_) | Doubt::GangDisplaced) && self.may_wait(MAX_WAIT_FOR_WATCH, now)
    }
}

#[derive(Debug, Default)]
pub struct Filtered {
    /// In the order of the request. Empty if the pod is none of Berth's business.
    pub refusals: Vec<Option<Refusal>>,
    pub reasons: BTreeMap<Refusal, String>,
}

impl Filtered {
    pub fn passes(&self, position: usize) -> bool {
        self.refusals.get(position).is_none_or(Option::is_none)
    }

    pub fn passes_some(&self) -> bool {
        self.refusals.is_empty() || self.refusals.contains(&None)
    }
}

pub type VictimUids = SmallVec<[Uid; 2]>;

/// A node on which the scheduler could make room by evicting these pods.
pub struct Candidate<'a> {
    pub node: &'a str,
    pub victims: VictimUids,
}

/// The answer may soon be better, and sooner if the claims of these offers are read.
#[derive(Default)]
pub struct Wait(pub Vec<ReservationId>);

pub fn filter<'a>(
    facts: Facts<'_>,
    request: Request<'_>,
    nodes: impl Fn() -> &'a [Option<NodeId>],
) -> Result<(Filtered, Option<Box<Offer>>), Wait> {
    let holds_room = facts.index.policies().holds_room();
    if holds_room && request.may_wait(MAX_WAIT_FOR_WATCH, facts.now) && scheduler_is_ahead(facts, request.pod, nodes())
    {
        return Err(Wait::default());
    }
    let doubt = match Inquiry::open(facts, request.pod) {
        Opening::NotLocal => return Ok(Default::default()),
        Opening::Ready(inquiry) if facts.reservations.is_full() && !inquiry.space.needs.is_empty() => {
            Doubt::TooManyOffers
        }
        Opening::Ready(inquiry) => return inquiry.filter(request, nodes()),
        Opening::Undecided(doubt) => doubt,
    };
    if request.awaits_news(&doubt, facts.now) {
        return Err(Wait::default());
    }
    let reasons = BTreeMap::from([(Refusal::Undecided, doubt.to_string())]);
    Ok((Filtered { refusals: vec![Some(Refusal::Undecided); nodes().len()], reasons }, None))
}

pub struct Preempted {
    /// For each candidate, whether evicting its victims would let the pod in.
    pub useful: Vec<bool>,
    /// None is, because a provisional refusal may yet make every eviction needless.
    pub deferred: bool,
    pub offer: Option<Box<Offer>>,
}

/// `nodes` has the candidates that are known and have victims. `provisional` has what filter has just refused so.
pub fn preempt(
    facts: Facts<'_>,
    request: Request<'_>,
    (candidates, nodes): (&[Candidate<'_>], &[Option<NodeId>]),
    mut provisional: impl Iterator<Item = NodeId>,
) -> Result<Preempted, Wait> {
    let deferred = || Preempted { useful: vec![false; candidates.len()], deferred: true, offer: None };
    let inquiry = match Inquiry::open(facts, request.pod) {
        Opening::Ready(inquiry) => inquiry,
        Opening::Undecided(doubt) if request.awaits_news(&doubt, facts.now) => return Err(Wait::default()),
        Opening::Undecided(_) => return Ok(deferred()),
        Opening::NotLocal => {
            let useful = candidates.iter().map(|it| !it.victims.is_empty()).collect();
            return Ok(Preempted { useful, deferred: false, offer: None });
        }
    };
    let (mut offer, mut takes) = (inquiry.empty_offer(), Takes::new());
    let mut defers = provisional.any(|id| inquiry.judge(id).err().is_none_or(Refusal::is_provisional));
    let mut useful = Vec::from_iter(candidates.iter().map(|it| !inquiry.is_local() && !it.victims.is_empty()));
    for (position, id) in in_memory_order(nodes) {
        let Some((candidate, useful)) = candidates.get(position).zip(useful.get_mut(position)) else { continue };
        let verdict = inquiry.offer(&mut offer, id, &candidate.victims, &mut takes);
        *useful = verdict.is_ok();
        match verdict {
            Ok(()) => {}
            Err(Refusal::Offered { closing: true }) if request.may_wait(MAX_WAIT, facts.now) => {
                return Err(Wait::default());
            }
            Err(refusal) => defers |= refusal.is_provisional(),
        }
    }
    let offer = Some(offer).filter(|it| it.holds_something() && !facts.reservations.is_full());
    Ok(if defers { deferred() } else { Preempted { useful, deferred: false, offer } })
}

impl Inquiry<'_> {
    fn filter(&self, request: Request<'_>, nodes: &[Option<NodeId>]) -> Result<(Filtered, Option<Box<Offer>>), Wait> {
        let may_wait = request.may_wait(MAX_WAIT, self.facts.now);
        let (unread, worth_waiting) = self.unlocated_offers(request, nodes);
        if worth_waiting && may_wait {
            return Err(Wait(unread.into_iter().map(|(id, _)| id).collect()));
        }
        let (mut offer, mut takes) = (self.empty_offer(), Takes::new());
        let mut refusals = vec![self.is_local().then_some(Refusal::UnknownNode); nodes.len()];
        for (position, id) in in_memory_order(nodes) {
            let verdict = match unread.iter().any(|(_, other)| other.nodes.contains(id)) {
                true => self.judge(id).and(Err(Refusal::Unlocated)),
                false => self.offer(&mut offer, id, &[], &mut takes),
            };
            if verdict == Err(Refusal::Offered { closing: true }) && may_wait {
                return Err(Wait::default());
            }
            if let Some(refusal) = refusals.get_mut(position) {
                *refusal = verdict.err();
            }
        }
        if self.pod.gang().is_some() && offer.holds_something() {
            let passed = Vec::from_iter(self.facts.index.nodes().members(&offer.nodes));
            let best = node_for_member(self.facts, self.pod, &passed);
            let others = refusals.iter_mut().zip(nodes).filter(|(refusal, node)| refusal.is_none() && **node != best);
            others.for_each(|(refusal, _)| *refusal = Some(Refusal::NotChosen));
            offer = best.map_or_else(|| self.empty_offer(), |best| self.offer_of(best));
        }
        let mut reasons = BTreeMap::new();
        for refusal in refusals.iter().flatten() {
            reasons.entry(*refusal).or_insert_with(|| self.reason(*refusal));
        }
        Ok((Filtered { refusals, reasons }, Some(offer).filter(|it| it.holds_something())))
    }

    /// The offers to related pods whose claims must be read to learn whether they have a node, and whether to wait.
    ///
    /// The scheduler applies the rules to pods that it has just placed, but not after it has restarted or given up on them.
    fn unlocated_offers(&self, request: Request<'_>, nodes: &[Option<NodeId>]) -> (Vec<(ReservationId, &Offer)>, bool) {
        if self.is_past_rules || request.dry_run {
            return (Vec::new(), false);
        }
        let (Facts { index, reservations, now, .. }, pod, asked) = (self.facts, self.pod, request.arrived);
        let candidates = std::cell::LazyCell::new(|| index.nodes().set_of(nodes.iter().flatten().copied()));
        let counts_differ = self.spreads.iter().any(|check| check.knows_more);
        let (mut unread, mut is_young) = (Vec::new(), false);
        for (id, other) in reservations.in_flight().filter(|(_, it)| it.pod.uid != pod.uid) {
            let Phase::Offered(offer) = &other.phase else { continue };
            let counted = spread_counts(pod, &offer.pod);
            let repelled = repelling_keys(index, pod, &offer.pod).next().is_some();
            // The scheduler's own checks would have taken one of the nodes out if they knew of the pod.
            let ignored = || repelled && offer.nodes.is_subset(&candidates);
            let remembered = asked < offer.made + SCHEDULER_MEMORY && asked + LATE_PIN < other.until && !ignored();
            let may_be_forgotten = (counted || repelled) && !remembered && offer.last_read < Some(asked);
            // Where Berth's count is its own, it is no help that the scheduler remembers the pod.
            let is_overdue = !offer.is_young(now) && offer.last_read < Some(asked.max(offer.made + YOUNG_OFFER));
            if may_be_forgotten || (counted && counts_differ && is_overdue) {
                unread.push((id, &**offer));
            }
            is_young |= counted && counts_differ && offer.is_young(now);
        }
        let worth_waiting = is_young || !unread.is_empty();
        (unread, worth_waiting)
    }
}
