//! How well a pod would sit on each node.

use itertools::Itertools;

use super::node_order::in_memory_order;
use crate::placement::filters::{
    Facts, InFlight, LocalCapacity, ReservedPods, ReservedStorage, Takes, VolumeRequirements, add_spread_penalties,
    preference_penalties,
};
use crate::placement::index::NodeId;
use crate::placement::model::{Pod, Strategy};

/// Where the pod's rules prefer some nodes, they get this much of the scale and space gets the rest.
const FOR_RULES: u64 = 7;
/// The best fit differs little from the next, so it gets a lead that the scheduler's small preferences do not undo.
const RUNNER_UP: f64 = 7.0;

/// From 0 to 10 for each node, or `None` for a pod that has no new local volume to place.
pub fn scores(facts: Facts<'_>, pod: &Pod, nodes: &[Option<NodeId>]) -> Option<Vec<u8>> {
    let volumes = VolumeRequirements::decided(facts, pod).ok()?;
    let needs = volumes.needs();
    if needs.is_empty() {
        return None;
    }
    let InFlight { holds, settled } = InFlight::against(facts, pod, volumes.has_local_volume(), false);
    let pods = ReservedPods { facts, settled: &settled };
    let mut penalties = preference_penalties(pods, pod);
    add_spread_penalties(pods, pod, &mut penalties);
    let space = LocalCapacity::new(facts, needs, ReservedStorage::new(holds));
    let mut takes = Takes::new();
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
