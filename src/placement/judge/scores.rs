//! How well a pod would sit on each node.

use super::demand::{Demand, Need};
use super::facts::Facts;
use super::holds::{Holds, Outlook};
use super::neighbours::{Domains, Neighbours};
use super::node_order::in_memory_order;
use super::promises::Promises;
use super::space::{NodeRef, Outcome, Space, Take, Takes};
use crate::placement::index::{ClassEntry, NodeId};
use crate::placement::model::{Bytes, Pod};

/// Where the pod's rules prefer some nodes, they get this much of the scale and space gets the rest.
const FOR_RULES: u64 = 7;

/// From 0 to 10 for each node, or `None` for a pod that has no new local volume to place.
pub fn scores(facts: Facts<'_>, pod: &Pod, nodes: &[Option<NodeId>]) -> Option<Vec<u8>> {
    let demand = Demand::of(facts, pod).ok().filter(|demand| !demand.needs.is_empty())?;
    let Promises { holds, settled } = Promises::against(facts, pod, demand.at_home, false);
    let (neighbours, mut penalties) = (Neighbours { facts, settled }, Domains::default());
    neighbours.add_aversions(pod, &mut penalties);
    neighbours.add_crowding(pod, &mut penalties);
    let (space, mut takes) = (Space::new(facts, demand.needs, Holds::new(holds)), Takes::new());
    let mut ratings = vec![None; nodes.len()];
    for (position, id) in in_memory_order(nodes) {
        let entry = facts.index.nodes().get(id)?;
        let penalty: u64 = penalties.around(&entry.node).map(|(_, weight)| weight).sum();
        *ratings.get_mut(position)? = space.score((id, entry), &mut takes).map(|score| (score, penalty));
    }
    let all_penalties = || ratings.iter().flatten().map(|(_, penalty)| *penalty);
    let (least, most) = (all_penalties().min().unwrap_or(0), all_penalties().max().unwrap_or(0));
    let combine = |(space, penalty): (u8, u64)| match ((most - penalty) * FOR_RULES).checked_div(most - least) {
        Some(rules) => (rules + (u64::from(space) * (10 - FOR_RULES) + 5) / 10) as u8,
        None => space,
    };
    Some(ratings.iter().map(|rating| rating.map_or(0, combine)).collect())
}

/// The first of the nodes with the highest score.
pub(super) fn first_best(scored: impl Iterator<Item = (NodeId, u8)>) -> Option<NodeId> {
    scored.min_by_key(|(_, score)| std::cmp::Reverse(*score)).map(|(id, _)| id)
}

impl Space<'_> {
    pub fn score_of(&self, node: NodeRef<'_>) -> Option<u8> {
        self.score(node, &mut Takes::new())
    }

    /// The least share of a pool that is left afterwards, in tenths; for a class that packs, the share that is used.
    pub(super) fn score(&self, node: NodeRef<'_>, takes: &mut Takes) -> Option<u8> {
        match self.by_summary(node.1).zip(self.plain) {
            Some((Outcome { left: left @ 0.., size, .. }, (class, _))) => return Some(rate(left, size, class)),
            Some((Outcome { hopeless: true, .. }, _)) => return None,
            _ => self.fit(node, Outlook::AfterAllOffers, &[], takes).ok()?,
        }
        let paying = || self.needs.iter().zip(takes.iter());
        let score_of = |(need, take): (&Need<'_>, &Take)| {
            let taken: Bytes =
                paying().filter(|(_, other)| other.pools == take.pools).map(|(it, _)| Bytes::from(it.cost)).sum();
            let pools = self.facts.capacity.pools(&take.pools);
            let afterwards =
                pools.map(|(id, pool)| (self.available(id, need.class, Outlook::Now) - taken, pool.balance.size));
            afterwards.min_by_key(|(left, _)| need.rank(*left)).map(|(left, size)| rate(left, size, need.class))
        };
        // An existing volume costs no space, and nothing beats that.
        let without_pools = if takes.iter().any(|it| it.volume.is_some()) { 10 } else { 0 };
        Some(paying().filter_map(score_of).min().unwrap_or(without_pools))
    }
}

fn rate(left: Bytes, size: Bytes, class: &ClassEntry) -> u8 {
    let [left, size] = [left.max(0), size.max(1)].map(|bytes| i64::try_from(bytes).unwrap_or(i64::MAX) as f64);
    let tenths = (left * 10.0 / size + 0.5).min(10.0) as u8;
    if class.policy.packs { 10 - tenths } else { tenths }
}
