//! One pod's question, prepared once and then put to each node. Every verb and every explanation goes through here.

use super::Refusal;
use super::anti_affinity::Domains;
use super::demand::{Demand, Doubt, Need, Tie};
use super::holds::{HoldBuilder, Tier};
use super::node_order::in_memory_order;
use super::offers::Hold;
use super::space::{Outlook, Space, Takes, Victims};
use super::spread::SpreadCheck;
use crate::placement::state::{PoolId, StandIn};
use crate::placement::*;

pub enum Opening<'a> {
    /// The pod has no local claim, and passes everywhere.
    NotLocal,
    Undecided(Doubt),
    Ready(Box<Inquiry<'a>>),
}

/// A placement that has not happened, for asking what would fit after it.
pub struct Supposition {
    pod: Pod,
    node: NodeId,
    holds: Vec<Hold>,
}

pub struct Inquiry<'a> {
    pub(super) state: &'a State,
    pub(super) pod: &'a Pod,
    pub(super) space: Space<'a>,
    pub(super) ties: Vec<Tie>,
    pub(super) at_home: bool,
    pub(super) spreads: Vec<SpreadCheck<'a>>,
    bars: Domains<StandIn>,
    barred: fixedbitset::FixedBitSet,
}

impl State {
    pub fn inquire<'a>(&'a self, pod: &'a Pod, now: Time) -> Opening<'a> {
        self.open_inquiry(pod, self.demand(pod, false, now), &[], now)
    }

    /// Asks as if all of the pod's local volumes had yet to be made, and the supposed placements had happened.
    pub fn inquire_afresh<'a>(&'a self, pod: &'a Pod, supposed: &[Supposition], now: Time) -> Opening<'a> {
        self.open_inquiry(pod, self.demand(pod, true, now), supposed, now)
    }

    fn open_inquiry<'a>(
        &'a self,
        pod: &'a Pod,
        demand: Result<Demand<'a>, Doubt>,
        supposed: &[Supposition],
        now: Time,
    ) -> Opening<'a> {
        let Demand { needs, ties, at_home } = match demand {
            Ok(demand) if demand.needs.is_empty() && demand.ties.is_empty() => return Opening::NotLocal,
            Ok(demand) => demand,
            Err(doubt) => return Opening::Undecided(doubt),
        };
        let mut holds = if needs.is_empty() { Default::default() } else { self.holds_against(pod, at_home, true, now) };
        for supposition in supposed {
            holds.add_all(Tier::Nomination, supposition.holds.iter().cloned(), pod);
            holds.add_stand_in(&supposition.pod, supposition.node, None);
        }
        let (bars, spreads): (Domains<_>, _) = match at_home {
            true => Default::default(),
            false => (self.bars(pod, &holds.stand_ins, now), self.spread_checks(pod, &holds.stand_ins, now)),
        };
        let barred =
            bars.labels().flat_map(|(key, value)| self.nodes_labelled(key, value)).map(|id| id as usize).collect();
        let space = Space::new(self, needs, holds);
        Opening::Ready(Box::new(Inquiry { state: self, pod, space, ties, at_home, spreads, bars, barred }))
    }

    /// A score from 0 to 10 for each node, or `None` for a pod that has no new local volume to place.
    pub fn scores(&self, pod: &Pod, nodes: &[Option<NodeId>], now: Time) -> Option<Vec<u8>> {
        /// Where the pod's rules prefer some nodes, they get this much of the scale and space gets the rest.
        const FOR_RULES: u64 = 7;
        let demand = self.demand(pod, false, now).ok().filter(|demand| !demand.needs.is_empty())?;
        let holds = self.holds_against(pod, demand.at_home, false, now);
        let mut penalties = Domains::default();
        self.add_aversions(pod, &holds.stand_ins, &mut penalties);
        self.add_crowding(pod, &holds.stand_ins, &mut penalties, now);
        let (space, mut takes) = (Space::new(self, demand.needs, holds), Takes::new());
        let mut rate = |id: NodeId| {
            let entry = self.nodes.get(id)?;
            let penalty: u64 = penalties.around(&entry.node).map(|(_, weight)| weight).sum();
            Some((space.score((id, entry), &mut takes)?, penalty))
        };
        let mut ratings = vec![None; nodes.len()];
        for (position, id) in in_memory_order(nodes) {
            *ratings.get_mut(position)? = rate(id);
        }
        let all_penalties = || ratings.iter().flatten().map(|(_, penalty)| *penalty);
        let (least, most) = (all_penalties().min().unwrap_or(0), all_penalties().max().unwrap_or(0));
        let combine = |(space, penalty): (u8, u64)| match ((most - penalty) * FOR_RULES).checked_div(most - least) {
            Some(rules) => (rules + (u64::from(space) * (10 - FOR_RULES) + 5) / 10) as u8,
            None => space,
        };
        Some(ratings.iter().map(|rating| rating.map_or(0, combine)).collect())
    }
}

impl<'a> Inquiry<'a> {
    pub fn judge(&self, node: NodeId) -> Result<(), Refusal> {
        self.judge_after(node, None, &mut Takes::new())
    }

    pub(in crate::placement) fn judge_evicting(&self, node: NodeId, victims: &[Uid]) -> Result<(), Refusal> {
        self.judge_after(node, Some(&|pod| victims.contains(&pod)), &mut Takes::new())
    }

    pub(super) fn judge_after(&self, id: NodeId, victims: Victims<'_>, takes: &mut Takes) -> Result<(), Refusal> {
        let entry = self.state.nodes.get(id).ok_or(Refusal::UnknownNode)?;
        if let Some(index) = self.ties.iter().position(|tie| tie.node.as_ref().is_none_or(|(home, _)| *home != id)) {
            return Err(Refusal::Tied(index));
        }
        if self.barred.contains(id as usize) {
            return Err(Refusal::AntiAffinity);
        }
        if let Some(check) = self.spreads.iter().find(|check| !check.allows(&entry.node, victims)) {
            return Err(Refusal::Spread(check.index));
        }
        self.space.judge((id, entry), victims, takes)
    }

    /// The topology key and the stand-in that keep the pod from a node.
    pub fn barred_by<'b>(&'b self, node: &'b Node) -> Option<(&'b Name, &'b StandIn)> {
        self.bars.around(node).next()
    }

    /// The topology key of a spread constraint that refuses a node, and a stand-in that it counts there.
    pub fn crowded_by(&self, node: &Node) -> Option<(&Name, &StandIn)> {
        let check = self.spreads.iter().find(|check| !check.allows(node, None))?;
        Some((&check.constraint.topology_key, check.example_near(node)?))
    }

    pub fn needs(&self) -> &[Need<'a>] {
        &self.space.needs
    }

    pub fn ties(&self) -> &[Tie] {
        &self.ties
    }

    /// What a claim of the class may take from a pool right now.
    pub fn available(&self, pool: PoolId, class: &ClassEntry) -> Bytes {
        self.state.pools.get(pool).map_or(0, |it| self.space.available(pool, it, class, Outlook::Now, None))
    }

    /// The claims of other pods that hold bytes in a pool by an offer or a nomination.
    pub fn promised(&self, pool: PoolId) -> impl Iterator<Item = (&Key, u64, bool)> {
        let here = self.space.holds.list.iter().filter(move |(_, hold)| hold.pools.contains(pool as usize));
        here.map(|(tier, hold)| (&hold.claim, hold.bytes, *tier == Tier::Nomination))
    }

    /// The passing node with the best score for space, and the first of those.
    pub fn best_for_space(&self, nodes: impl Iterator<Item = NodeId>) -> Option<NodeId> {
        let mut takes = Takes::new();
        let scored = nodes
            .filter(|id| self.judge(*id).is_ok())
            .filter_map(|id| Some((id, self.space.score((id, self.state.nodes.get(id)?), &mut takes)?)));
        scored.min_by_key(|(_, score)| std::cmp::Reverse(*score)).map(|(id, _)| id)
    }

    pub fn suppose(&self, node: NodeId) -> Supposition {
        Supposition { pod: self.pod.clone(), node, holds: self.holds_on(node) }
    }

    pub(super) fn holds_on(&self, node: NodeId) -> Vec<Hold> {
        let (mut builder, mut takes) = (HoldBuilder::new(self.needs()), Takes::new());
        if self.judge_after(node, None, &mut takes).is_ok() {
            builder.add(&takes);
        }
        builder.finish()
    }
}
