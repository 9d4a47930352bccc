//! How well a pod would sit on each node.

use itertools::Itertools;

use super::demand::{Demand, Need};
use super::facts::Facts;
use super::holds::{Holds, Outlook};
use super::neighbours::{Domains, Neighbours};
use super::node_order::in_memory_order;
use super::promises::Promises;
use super::space::{Leftover, NodeRef, Space, Take, Takes};
use super::supply::{Supply, real, supply_of};
use crate::placement::index::{NodeId, PoolId};
use crate::placement::model::{Bytes, Pod, Strategy};

/// Where the pod's rules prefer some nodes, they get this much of the scale and space gets the rest.
const FOR_RULES: u64 = 7;
/// Under `auto`, a volume should be able to grow by one part in this many.
const GROWTH: Bytes = 4;
/// The best fit differs little from the next, so it gets a lead that the scheduler's small preferences do not undo.
const RUNNER_UP: f64 = 7.0;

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
    let is_ranked = space.needs.iter().any(|need| need.class.policy.strategy == Strategy::Auto);
    let merits = ratings.iter().flatten().map(|(merit, _)| *merit).take_while(|_| is_ranked);
    let range = merits.minmax().into_option();
    let points = |merit: f64| match range {
        Some((_, best)) if merit == best => 10,
        Some((worst, best)) => (RUNNER_UP * (merit - worst) / (best - worst)).round() as u8,
        None => merit as u8,
    };
    let combine = |(merit, penalty): (f64, u64)| match ((most - penalty) * FOR_RULES).checked_div(most - least) {
        Some(rules) => (rules + (u64::from(points(merit)) * (10 - FOR_RULES) + 5) / 10) as u8,
        None => points(merit),
    };
    Some(ratings.iter().map(|rating| rating.map_or(0, combine)).collect())
}

/// The first of the nodes with the highest score.
pub(super) fn first_best(scored: impl Iterator<Item = (NodeId, u8)>) -> Option<NodeId> {
    scored.min_by_key(|(_, score)| std::cmp::Reverse(*score)).map(|(id, _)| id)
}

impl Space<'_> {
    pub fn score_of(&self, node: NodeRef<'_>) -> Option<f64> {
        self.score(node, &mut Takes::new())
    }

    /// From 0 to 10, by the pool that does worst.
    pub(super) fn score(&self, node: NodeRef<'_>, takes: &mut Takes) -> Option<f64> {
        match self.by_summary(node.1) {
            Some(Leftover { pool, left: left @ 0.., size, .. }) => return Some(self.rate(0, pool, left, size)),
            Some(Leftover { hopeless: true, .. }) => return None,
            _ => self.fit(node, Outlook::AfterAllOffers, &[], takes).ok()?,
        }
        let paying = || self.needs.iter().zip(takes.iter());
        let score_of = |(position, (need, take)): (usize, (&Need<'_>, &Take))| {
            let taken: Bytes =
                paying().filter(|(_, other)| other.pools == take.pools).map(|(it, _)| Bytes::from(it.cost)).sum();
            let pools = self.facts.capacity.pools(&take.pools);
            let afterwards =
                pools.map(|(id, pool)| (id, self.available(id, need.class, Outlook::Now) - taken, pool.balance.size));
            afterwards
                .min_by_key(|(_, left, _)| need.rank(*left))
                .map(|(pool, left, size)| self.rate(position, pool, left, size))
        };
        // An existing volume costs no space, and nothing beats that.
        let without_pools = if takes.iter().any(|it| it.volume.is_some()) { 10.0 } else { 0.0 };
        Some(paying().enumerate().filter_map(score_of).reduce(f64::min).unwrap_or(without_pools))
    }

    /// For the need at a position, which would leave so much of a pool.
    fn rate(&self, position: usize, pool: PoolId, left: Bytes, size: Bytes) -> f64 {
        let Some(need) = self.needs.get(position) else { return 0.0 };
        let tenths = || f64::from((real(left) * 10.0 / real(size.max(1)) + 0.5).min(10.0) as u8);
        match need.class.policy.strategy {
            Strategy::Spread => tenths(),
            Strategy::Pack => 10.0 - tenths(),
            Strategy::Auto => {
                let supplies = self
                    .supplies
                    .get_or_init(|| self.needs.iter().map(|need| supply_of(self.facts, need.class)).collect());
                supplies.get(position).map_or(0.0, |supply| self.closeness_of_fit(*supply, pool, left))
            }
        }
    }

    /// Above 5 if the pool's largest volume could still grow, and the higher the less is left. Otherwise the reverse.
    fn closeness_of_fit(&self, Supply { has_plenty, largest_pool }: Supply, pool: PoolId, left: Bytes) -> f64 {
        let stores = self.facts.capacity.same_store(pool).take_while(|_| has_plenty);
        let volumes = stores.flat_map(|(_, pool)| &pool.allocations).filter(|it| it.end().is_none()).map(|it| it.bytes);
        let largest = volumes.chain(self.needs.iter().map(|need| need.cost)).max().unwrap_or(0);
        match if has_plenty { Bytes::from(largest) / GROWTH } else { 0 } {
            reserve if left < reserve => 5.0 * real(left) / real(reserve.max(1)),
            _ => 10.0 - 5.0 * (real(left) / largest_pool).min(1.0),
        }
    }
}
