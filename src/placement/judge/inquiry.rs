//! One pod's question, prepared once and then put to each node. Every verb and every explanation goes through here.

use super::demand::{Demand, Doubt, Tie};
use super::facts::Facts;
use super::holds::{Holds, Outlook};
use super::neighbours::{Domains, Neighbours};
use super::promises::{Promises, has_displaced_member};
use super::refusal::Refusal;
use super::room::RoomCheck;
use super::space::{Space, Takes, add_takes};
use super::spread::SpreadCheck;
use crate::placement::index::{NodeId, NodeSet};
use crate::placement::model::{Name, Node, Pod, Time, Uid};
use crate::placement::reservations::{Offer, Phase, Reservation};

pub enum Opening<'a> {
    /// The pod has no local claim, and no hold is in its way, so it passes everywhere.
    NotLocal,
    Undecided(Doubt),
    Ready(Box<Inquiry<'a>>),
}

pub struct Inquiry<'a> {
    pub space: Space<'a>,
    pub room: RoomCheck<'a>,
    pub ties: Vec<Tie>,
    pub(super) facts: Facts<'a>,
    pub(super) pod: &'a Pod,
    /// Its volumes have their node, or it has no local one, so no stand-in bars it.
    pub(super) is_past_rules: bool,
    pub(super) spreads: Vec<SpreadCheck<'a>>,
    bars: Domains<&'a Reservation>,
    barred: NodeSet,
}

impl<'a> Inquiry<'a> {
    pub fn open(facts: Facts<'a>, pod: &'a Pod) -> Opening<'a> {
        match has_displaced_member(facts, pod) {
            true => Opening::Undecided(Doubt::GangDisplaced),
            false => Self::after(facts, pod, &[]),
        }
    }

    /// Asks as if the supposed placements had happened.
    pub(super) fn after(facts: Facts<'a>, pod: &'a Pod, supposed: &'a [Reservation]) -> Opening<'a> {
        let Demand { needs, ties, at_home } = match Demand::of(facts, pod) {
            Ok(demand) => demand,
            Err(doubt) => return Opening::Undecided(doubt),
        };
        let room = RoomCheck::new(facts, pod);
        let is_local = !needs.is_empty() || !ties.is_empty();
        match facts.index.still_learning(facts.now) {
            Some(kind) if !is_local => return Opening::Undecided(Doubt::Stale(kind)),
            _ if !is_local && room.passes_everywhere() => return Opening::NotLocal,
            _ => {}
        }
        let is_past_rules = at_home || !is_local;
        let mut promises =
            if needs.is_empty() { Promises::default() } else { Promises::against(facts, pod, at_home, true) };
        let holds = supposed.iter().filter_map(Reservation::offer).flat_map(|offer| &offer.holds);
        promises.add(Outlook::WithoutNominations, holds.cloned(), pod);
        let neighbours = Neighbours { facts, settled: promises.settled.into_iter().chain(supposed).collect() };
        let (bars, spreads) =
            if is_past_rules { Default::default() } else { (neighbours.bars(pod), neighbours.spread_checks(pod)) };
        let nodes = facts.index.nodes();
        let barred = nodes.set_of(Domains::labels(&bars).flat_map(|(key, value)| nodes.labelled(key, value)));
        let space = Space::new(facts, needs, Holds::new(promises.holds));
        Opening::Ready(Box::new(Self { space, room, ties, facts, pod, is_past_rules, spreads, bars, barred }))
    }

    /// False for a pod that is judged only because room is held somewhere.
    pub fn is_local(&self) -> bool {
        !self.space.needs.is_empty() || !self.ties.is_empty()
    }

    /// Whether some node has no room for its new volumes, whatever else that node has against it.
    pub fn lacks_space_somewhere(&self) -> bool {
        let mut nodes = self.facts.index.nodes().iter();
        !self.space.needs.is_empty() && nodes.any(|node| self.space.judge(node, &[], &mut Takes::new()).is_err())
    }

    pub fn judge(&self, node: NodeId) -> Result<(), Refusal> {
        self.judge_evicting(node, &[])
    }

    pub fn judge_evicting(&self, node: NodeId, victims: &[Uid]) -> Result<(), Refusal> {
        self.judge_taking(node, victims, &mut Takes::new())
    }

    fn judge_taking(&self, id: NodeId, victims: &[Uid], takes: &mut Takes) -> Result<(), Refusal> {
        let entry = self.facts.index.nodes().get(id).ok_or(Refusal::UnknownNode)?;
        if let Some(position) = self.ties.iter().position(|tie| !tie.allows(id)) {
            return Err(Refusal::Tied(position));
        }
        if self.barred.contains(id) {
            return Err(Refusal::AntiAffinity);
        }
        if let Some(check) = self.spreads.iter().find(|check| !check.allows(&entry.node, victims)) {
            return Err(Refusal::Spread(check.position));
        }
        match (self.space.judge((id, entry), victims, takes), self.room.judge(id, victims)) {
            (Err(refusal), Err(Refusal::RoomHeld)) if refusal.is_provisional() => Err(Refusal::RoomHeld),
            (by_space, by_room) => by_space.and(by_room),
        }
    }

    /// The topology key of the rule that keeps the pod from a node, and a neighbour that is the cause.
    pub fn barred_by<'b>(&'b self, node: &'b Node) -> Option<(&'b Name, &'b Reservation)> {
        self.bars.around(node).next().map(|(key, it)| (key, *it)).or_else(|| {
            let check = self.spreads.iter().find(|check| !check.allows(node, &[]))?;
            Some((&check.constraint.topology_key, check.example_near(node)?))
        })
    }

    /// A placement that has not happened, for asking what would fit after it.
    pub(super) fn suppose(&self, node: NodeId) -> Reservation {
        Reservation::in_flight(self.pod, Phase::Chosen(node, self.offer_of(node)), Time::NEVER)
    }

    pub(super) fn empty_offer(&self) -> Box<Offer> {
        Offer::new(self.pod, self.facts.index.nodes().set_of([]), self.space.empty_holds(), self.facts.now)
    }

    /// Adds the node to the offer if it passes.
    #[inline]
    pub(super) fn offer(
        &self,
        offer: &mut Offer,
        node: NodeId,
        victims: &[Uid],
        takes: &mut Takes,
    ) -> Result<(), Refusal> {
        self.judge_taking(node, victims, takes)?;
        add_takes(&mut offer.holds, takes);
        offer.nodes.insert(node);
        Ok(())
    }

    pub(super) fn offer_of(&self, node: NodeId) -> Box<Offer> {
        let mut offer = self.empty_offer();
        let _refused = self.offer(&mut offer, node, &[], &mut Takes::new());
        offer
    }

    /// The scheduler groups reasons by their text, so this names the pod's need and never a node's own figures.
    pub fn reason(&self, refusal: Refusal) -> String {
        match refusal {
            Refusal::Tied(position) => self.ties.get(position).map(ToString::to_string).unwrap_or_default(),
            Refusal::Spread(position) => {
                let key = self.pod.rules.spread.get(position).map_or("", |spread| &spread.topology_key);
                format!("topology spread over {key}, counting pods by their volumes")
            }
            _ => refusal.reason(&self.space.needs, self.ties.iter().any(|tie| tie.by_origin)),
        }
    }
}
