//! Whether a pod would take CPU, memory or ports that are held for another. The rest is the scheduler's own check.

use std::cmp::Ordering;

use super::facts::Facts;
use super::refusal::Refusal;
use super::room_holds::{RoomHold, room_holds};
use crate::placement::index::{NodeEntry, NodeId, NodeSet};
use crate::placement::model::{Map, Node, Pod, Requests, Set, Uid, kinds};

pub struct RoomCheck<'a> {
    facts: Facts<'a>,
    pod: &'a Pod,
    /// Where the pod would not fit if every reservation counted. Only these need a closer look.
    contested: Option<NodeSet>,
}

impl<'a> RoomCheck<'a> {
    pub(super) fn new(facts: Facts<'a>, pod: &'a Pod) -> Self {
        let (mut by_node, mut anywhere) = (Map::<NodeId, (Requests, bool)>::default(), Requests::default());
        let mut counted = Set::default();
        for (other, requests) in facts.reservations.with_room().filter(|(it, _)| it.pod.uid != pod.uid) {
            let Some(node) = other.node() else {
                anywhere.add(requests);
                continue;
            };
            let (sum, is_held) = by_node.entry(node).or_default();
            *is_held |= other.pass().is_none();
            if counted.insert((other.pod.uid, node)) {
                sum.add(requests);
            }
        }
        let is_contested = |(id, (sum, is_held)): &(NodeId, (Requests, bool))| {
            let fits = |it: &NodeEntry| {
                let ahead = nominees_ahead_of(facts, pod, &it.node).map(|other| &*other.requests);
                pod.requests
                    .fit_beside(&[&it.load, sum, &anywhere].into_iter().chain(ahead).sum(), &it.node.allocatable)
            };
            *is_held && !facts.index.nodes().get(*id).is_none_or(fits)
        };
        let mut contested = by_node.into_iter().filter(is_contested).map(|(id, _)| id).peekable();
        let contested = contested.peek().is_some().then(|| facts.index.nodes().set_of(contested));
        Self { facts, pod, contested }
    }

    pub(super) fn passes_everywhere(&self) -> bool {
        self.contested.is_none()
    }

    #[inline]
    pub fn judge(&self, node: NodeId, victims: &[Uid]) -> Result<(), Refusal> {
        if self.contested.as_ref().is_some_and(|it| it.contains(node)) { self.weigh(node, victims) } else { Ok(()) }
    }

    fn weigh(&self, id: NodeId, victims: &[Uid]) -> Result<(), Refusal> {
        let (Facts { index, reservations, .. }, held) = (self.facts, holds_against(self.facts, self.pod, id));
        let Some(NodeEntry { node, .. }) = index.nodes().get(id).filter(|_| !held.is_empty()) else { return Ok(()) };
        let holders = held.iter().flat_map(|(hold, _)| [hold.pod].into_iter().chain(hold.former.map(|it| it.0)));
        let mut counted = Set::from_iter(holders.chain([self.pod]).map(|pod| pod.uid).chain(victims.iter().copied()));
        let staying = index.pods().residents_of(&node.name).filter(|it| !counted.contains(&it.uid));
        let mut taken: Requests = staying.map(|it| it.requests).chain(held.iter().map(|(_, kept)| *kept)).sum();
        nominees_ahead_of(self.facts, self.pod, node)
            .filter(|it| counted.insert(it.uid))
            .for_each(|it| taken.add(&it.requests));
        if !self.pod.requests.fit_beside(&taken, &node.allocatable) {
            return Err(Refusal::RoomHeld);
        }
        let passes = reservations.with_room().filter_map(|(it, _)| it.pass()).filter(|pass| pass.may_lead_to(id));
        passes.filter(|pass| !counted.contains(&pass.pod.uid)).for_each(|pass| taken.add(&pass.pod.requests));
        if self.pod.requests.fit_beside(&taken, &node.allocatable) { Ok(()) } else { Err(Refusal::RoomOffered) }
    }
}

/// They may take held room. The scheduler counts them and not the holds, so only Berth can count both.
fn nominees_ahead_of<'a>(facts: Facts<'a>, pod: &'a Pod, node: &'a Node) -> impl Iterator<Item = &'a Pod> {
    facts.index.pods().nominated_to(&node.name).filter(|other| other.priority > pod.priority)
}

/// The holds that the pod must leave alone, and how much of each.
pub fn holds_against<'a>(facts: Facts<'a>, pod: &Pod, node: NodeId) -> Vec<(RoomHold<'a>, &'a Requests)> {
    let Facts { index, now, .. } = facts;
    let mut holds = room_holds(facts, node);
    let waits_in = holds.iter().position(|hold| hold.pod.uid == pod.uid);
    let returns_to = || holds.iter().position(|hold| !hold.is_waiting() && pod.succeeds(hold.pod));
    let former = waits_in.or_else(returns_to).and_then(|own| holds.remove(own).former);
    let takes_only_its_own = former.is_some_and(|(former, _)| pod.requests.are_within(&former.requests));
    let belongs_here = index.claims_of(pod).any(|it| it.home() == Some(node))
        || pod.nominated().is_some_and(|name| index.nodes().id(name) == Some(node));
    // One that cannot start anyway must not strand a replica that has only restarted.
    let is_stuck = |hold: &RoomHold<'_>| {
        let fits = |it: &NodeEntry| hold.pod.requests.fit_beside(&it.load, &it.node.allocatable);
        hold.is_waiting() && !index.nodes().get(node).is_some_and(fits)
    };
    let binding = |hold: RoomHold<'a>| match hold.pod.priority.cmp(&pod.priority) {
        Ordering::Less => None,
        Ordering::Equal if takes_only_its_own => None,
        Ordering::Greater if takes_only_its_own && is_stuck(&hold) => None,
        Ordering::Equal if belongs_here => Some((hold, hold.kept(now)?)),
        _ => Some((hold, &*hold.pod.requests)),
    };
    holds.into_iter().filter_map(binding).collect()
}

/// Whether the scheduler finds room for the pod where, as far as Berth has heard, a pod that is tied there still has
/// it. That pod may have gone without warning, and its hold begins only with the news.
pub(super) fn scheduler_is_ahead(facts: Facts<'_>, pod: &Pod, nodes: &[Option<NodeId>]) -> bool {
    let Facts { index, reservations, now, .. } = facts;
    let mut sent = Map::<NodeId, Requests>::default();
    for (pass, requests) in reservations.with_room().filter_map(|(it, requests)| Some((it.pass()?, requests))) {
        if let Some((node, entry)) = pass.node.and_then(|id| Some((id, index.nodes().get(id)?))) {
            sent.entry(node).or_insert_with(|| entry.load.clone()).add(requests);
        }
    }
    let is_surprising = |id: &NodeId| {
        index.nodes().get(*id).is_some_and(|NodeEntry { node, load, .. }| {
            !pod.requests.basics_fit_beside(sent.get(id).unwrap_or(load), &node.allocatable)
                && index.pods().residents_of(&node.name).any(|it| it.pod.is_some_and(|pod| index.is_tied(pod)))
        })
    };
    index.views().is_fresh(kinds::PODS, now) && nodes.iter().flatten().any(is_surprising)
}
