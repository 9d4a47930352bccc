//! The verb filter: which of the scheduler's nodes the pod may go to.

use std::collections::BTreeMap;

use super::gang::node_for_member;
use super::node_order::in_memory_order;
use super::request::{Request, Wait};
use crate::placement::filters::{
    Facts, PreFilterResult, PreFilterState, Reason, Takes, Undecided, repelling_keys, scheduler_is_ahead, spread_counts,
};
use crate::placement::index::NodeId;
use crate::placement::model::durations::{LATE_PIN, MAX_WAIT, MAX_WAIT_FOR_WATCH, SCHEDULER_MEMORY, YOUNG_OFFER};
use crate::placement::reservations::{Offer, Phase, ReservationId};

#[derive(Debug, Default)]
pub struct Filtered {
    /// In the order of the request. Empty if the pod is none of Berth's business.
    pub refusals: Vec<Option<Reason>>,
    pub reasons: BTreeMap<Reason, String>,
}

impl Filtered {
    pub fn passes(&self, position: usize) -> bool {
        self.refusals.get(position).is_none_or(Option::is_none)
    }

    pub fn passes_some(&self) -> bool {
        self.refusals.is_empty() || self.refusals.contains(&None)
    }
}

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
    let doubt = match PreFilterState::for_extender(facts, request.pod) {
        PreFilterResult::Skip => return Ok(Default::default()),
        PreFilterResult::Ready(filters) if facts.reservations.is_full() && !filters.space.needs.is_empty() => {
            Undecided::TooManyOffers
        }
        PreFilterResult::Ready(filters) => return filter_nodes(&filters, request, nodes()),
        PreFilterResult::Undecided(doubt) => doubt,
    };
    if request.awaits_news(&doubt, facts.now) {
        return Err(Wait::default());
    }
    let reasons = BTreeMap::from([(Reason::Undecided, doubt.to_string())]);
    Ok((Filtered { refusals: vec![Some(Reason::Undecided); nodes().len()], reasons }, None))
}

fn filter_nodes(
    filters: &PreFilterState<'_>,
    request: Request<'_>,
    nodes: &[Option<NodeId>],
) -> Result<(Filtered, Option<Box<Offer>>), Wait> {
    let may_wait = request.may_wait(MAX_WAIT, filters.view.facts.now);
    let (unread, worth_waiting) = unlocated_offers(filters, request, nodes);
    if worth_waiting && may_wait {
        return Err(Wait(unread.into_iter().map(|(id, _)| id).collect()));
    }
    let (mut offer, mut takes) = (filters.empty_offer(), Takes::new());
    let mut refusals = vec![filters.volumes.is_local().then_some(Reason::UnknownNode); nodes.len()];
    for (position, id) in in_memory_order(nodes) {
        let verdict = match unread.iter().any(|(_, other)| other.nodes.contains(id)) {
            true => filters.filter(id).and(Err(Reason::Unlocated)),
            false => filters.offer(&mut offer, id, &[], &mut takes),
        };
        if verdict == Err(Reason::Offered { closing: true }) && may_wait {
            return Err(Wait::default());
        }
        if let Some(refusal) = refusals.get_mut(position) {
            *refusal = verdict.err();
        }
    }
    if filters.pod.gang().is_some() && offer.holds_something() {
        let passed = Vec::from_iter(filters.view.facts.index.nodes().members(&offer.nodes));
        let best = node_for_member(filters.view.facts, filters.pod, &passed);
        let others = refusals.iter_mut().zip(nodes).filter(|(refusal, node)| refusal.is_none() && **node != best);
        others.for_each(|(refusal, _)| *refusal = Some(Reason::NotChosen));
        offer = best.map_or_else(|| filters.empty_offer(), |best| filters.offer_of(best));
    }
    let mut reasons = BTreeMap::new();
    for refusal in refusals.iter().flatten() {
        reasons.entry(*refusal).or_insert_with(|| filters.describe(*refusal));
    }
    Ok((Filtered { refusals, reasons }, Some(offer).filter(|it| it.holds_something())))
}

/// The offers to related pods whose claims must be read to learn whether they have a node, and whether to wait.
///
/// The scheduler applies the rules to pods that it has just placed, but not after it has restarted or given up on them.
fn unlocated_offers<'a>(
    filters: &PreFilterState<'a>,
    request: Request<'_>,
    nodes: &[Option<NodeId>],
) -> (Vec<(ReservationId, &'a Offer)>, bool) {
    if !filters.volumes.is_bound_by_reservations() || request.dry_run {
        return (Vec::new(), false);
    }
    let (Facts { index, reservations, now, .. }, pod, asked) = (filters.view.facts, filters.pod, request.arrived);
    let candidates = std::cell::LazyCell::new(|| index.nodes().set_of(nodes.iter().flatten().copied()));
    let counts_differ = filters.spread.knows_more_than_scheduler(now);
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
