//! The verb filter: which of the scheduler's nodes the pod may go to.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use super::backlog;
use super::gang::node_for_member;
use super::node_order::in_memory_order;
use super::preempt::VictimUids;
use super::request::{Request, Wait};
use super::steer::{Outside, Target};
use crate::placement::filters::{
    Facts, PreFilterResult, PreFilterState, Reason, Takes, Undecided, repelling_keys, scheduler_is_ahead, spread_counts,
};
use crate::placement::index::NodeId;
use crate::placement::model::durations::{LATE_PIN, MAX_WAIT, MAX_WAIT_FOR_WATCH, SCHEDULER_MEMORY, YOUNG_OFFER};
use crate::placement::reservations::{Offer, Phase, ReservationId};

/// Filter's answer.
#[derive(Debug, Default)]
pub struct Filtered {
    /// Each node's reason, if it is refused, in the order of the request. Empty if the pod passes everywhere unchecked.
    pub refusals: Vec<Option<Reason>>,
    /// The text of each reason in `refusals`.
    pub reasons: BTreeMap<Reason, String>,
    /// Present if no node passes, and the pod is to be nominated to one outside the scheduler's sample.
    pub target: Option<Target>,
}

/// What filter may do beyond passing and refusing the scheduler's nodes.
#[derive(Default)]
pub struct Leeway {
    pub steer: Option<MaySteer>,
    /// The scheduler has a backlog, so Berth may pass only the node that it finds best.
    pub choose: bool,
}

/// How far filter may look beyond the scheduler's sample.
pub struct MaySteer {
    /// The nodes that the pod was steered to in vain.
    pub tried: Vec<NodeId>,
    /// The victims that the scheduler chose on the nodes to which the pod was steered to preempt.
    pub chosen_victims: Vec<(NodeId, VictimUids)>,
    /// Also where some nodes pass. That is done only at first, so that a preference never keeps a pod waiting.
    pub for_preference: bool,
}

impl Filtered {
    pub fn passes(&self, position: usize) -> bool {
        self.refusals.get(position).is_none_or(Option::is_none)
    }

    pub fn passes_some(&self) -> bool {
        self.refusals.is_empty() || self.refusals.contains(&None)
    }
}

/// The answer, and the offer to make on the nodes that pass. `nodes` has `None` for a name that Berth does not know,
/// and is called only if the nodes are needed.
pub fn filter<'a>(
    facts: Facts<'_>,
    request: Request<'_>,
    nodes: impl Fn() -> &'a [Option<NodeId>],
    leeway: &Leeway,
) -> Result<(Filtered, Option<Box<Offer>>), Wait> {
    let holds_room = facts.index.policies().holds_room();
    if holds_room && request.may_wait(MAX_WAIT_FOR_WATCH, facts.now) && scheduler_is_ahead(facts, request.pod, nodes())
    {
        return Err(Wait::default());
    }
    let undecided = match PreFilterState::for_extender(facts, request.pod) {
        PreFilterResult::Skip => return Ok(Default::default()),
        PreFilterResult::Ready(filters) if facts.reservations.is_full() && !filters.space.needs.is_empty() => {
            Undecided::TooManyOffers
        }
        PreFilterResult::Ready(filters) => return filter_nodes(&filters, request, nodes(), leeway),
        PreFilterResult::Undecided(undecided) => undecided,
    };
    if request.awaits_news(&undecided, facts.now) {
        return Err(Wait::default());
    }
    let reasons = BTreeMap::from([(Reason::Undecided, undecided.to_string())]);
    Ok((Filtered { refusals: vec![Some(Reason::Undecided); nodes().len()], reasons, target: None }, None))
}

fn filter_nodes(
    filters: &PreFilterState<'_>,
    request: Request<'_>,
    nodes: &[Option<NodeId>],
    leeway: &Leeway,
) -> Result<(Filtered, Option<Box<Offer>>), Wait> {
    let may_wait = request.may_wait(MAX_WAIT, filters.view.facts.now);
    let UnlocatedOffers { unread, has_young } = unlocated_offers(filters, request, nodes);
    if may_wait && (has_young || !unread.is_empty()) {
        return Err(Wait(unread.into_iter().map(|(id, _)| id).collect()));
    }
    let mut offer = filters.empty_offer();
    let mut takes = Takes::new();
    // The loop visits only known nodes. The others keep this value, which refuses only a pod with a local claim.
    let if_unknown = if filters.volumes.is_local() { Some(Reason::UnknownNode) } else { None };
    let mut refusals = vec![if_unknown; nodes.len()];
    for (position, id) in in_memory_order(nodes) {
        let may_get_related_pod = unread.iter().any(|(_, other)| other.nodes.contains(id));
        let verdict = if may_get_related_pod {
            filters.filter(id).and(Err(Reason::Unlocated))
        } else {
            filters.offer(&mut offer, id, &[], &mut takes)
        };
        if verdict == Err(Reason::Offered { closing: true }) && may_wait {
            return Err(Wait::default());
        }
        if let Some(refusal) = refusals.get_mut(position) {
            *refusal = verdict.err();
        }
    }
    let target = leeway.steer.as_ref().and_then(|may_steer| target_outside(filters, nodes, &refusals, may_steer));
    if let Some(Target { node, .. }) = target {
        refusals.iter_mut().for_each(|refusal| *refusal = refusal.or(Some(Reason::Steered)));
        offer = filters.offer_of(node);
    } else if let Some((node, reason)) = choice_among(filters, &offer, leeway) {
        for (refusal, other) in refusals.iter_mut().zip(nodes) {
            *refusal = refusal.or((*other != Some(node)).then_some(reason));
        }
        offer = filters.offer_of(node);
    }
    let mut reasons = BTreeMap::new();
    for refusal in refusals.iter().flatten() {
        reasons.entry(*refusal).or_insert_with(|| filters.describe(*refusal));
    }
    let offer = if offer.holds_something() { Some(offer) } else { None };
    Ok((Filtered { refusals, reasons, target }, offer))
}

/// The node to steer the pod to, if the sample has none that passes. A pod that gets its first local volume is also
/// steered to a node that it prefers, as it will stay there for good.
fn target_outside(
    filters: &PreFilterState<'_>,
    nodes: &[Option<NodeId>],
    refusals: &[Option<Reason>],
    may_steer: &MaySteer,
) -> Option<Target> {
    let all = filters.view.facts.index.nodes();
    let outside = Outside { filters, shown: &all.set_of(nodes.iter().flatten().copied()), may_steer };
    if !refusals.contains(&None) {
        return outside.any_node();
    }
    if !may_steer.for_preference || !filters.volumes.is_bound_by_reservations() || filters.pod.gang().is_some() {
        return None;
    }
    let passed = nodes.iter().zip(refusals).filter(|(_, refusal)| refusal.is_none()).filter_map(|(node, _)| *node);
    outside.preferred_node(&all.set_of(passed))
}

/// The one node of the offer that is to pass, if Berth chooses, and the reason that the others get.
fn choice_among(filters: &PreFilterState<'_>, offer: &Offer, leeway: &Leeway) -> Option<(NodeId, Reason)> {
    let PreFilterState { view, pod, .. } = filters;
    let passed = || Vec::from_iter(view.facts.index.nodes().members(&offer.nodes));
    if !offer.holds_something() {
        None
    } else if pod.gang().is_some() {
        Some((node_for_member(view.facts, pod, &passed())?, Reason::NotChosen))
    } else if leeway.choose {
        Some((backlog::choose(view.facts, pod, &passed())?, Reason::Backlog))
    } else {
        None
    }
}

/// The open offers to pods that anti-affinity or topology spread relates to the pod, and whose node is not known.
#[derive(Default)]
struct UnlocatedOffers<'a> {
    /// The offers whose claims must be read to learn whether they have a node.
    unread: Vec<(ReservationId, &'a Offer)>,
    /// Some offer is so young that it should close by itself, and is worth waiting for.
    has_young: bool,
}

/// Finds the related pods that the scheduler's own filters may not have accounted for.
///
/// The scheduler applies the rules to pods that it has just placed, but not after it has restarted or given up on them.
fn unlocated_offers<'a>(
    filters: &PreFilterState<'a>,
    request: Request<'_>,
    nodes: &[Option<NodeId>],
) -> UnlocatedOffers<'a> {
    let mut unlocated = UnlocatedOffers::default();
    if !filters.volumes.is_bound_by_reservations() || request.dry_run {
        return unlocated;
    }
    let Facts { index, reservations, now, .. } = filters.view.facts;
    let pod = filters.pod;
    let asked = request.arrived;
    let candidates = LazyCell::new(|| index.nodes().set_of(nodes.iter().flatten().copied()));
    let counts_differ = filters.spread.knows_more_than_scheduler(now);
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
            unlocated.unread.push((id, &**offer));
        }
        unlocated.has_young |= counted && counts_differ && offer.is_young(now);
    }
    unlocated
}
