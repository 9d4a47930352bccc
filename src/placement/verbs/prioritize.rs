//! The verb prioritize: how well a pod would sit on each node.

use itertools::Itertools;

use super::node_order::in_memory_order;
use crate::placement::filters::{
    AsItIs, Facts, InFlight, LocalCapacity, ReservedPods, ReservedStorage, Takes, VolumeRequirements,
    add_spread_penalties, preference_penalties,
};
use crate::placement::index::{Index, NodeId};
use crate::placement::model::{Pod, Strategy};

/// Where anti-affinity or spread prefers some nodes, it decides this many of the 10 points, and space decides the rest.
const POINTS_FOR_RULES: u64 = 7;
/// Under the strategy `auto`, the most that a node other than the best gets. The best fit differs little from the next,
/// so it needs a lead that the scheduler's small preferences do not undo.
const MAX_RUNNER_UP_POINTS: f64 = 7.0;

/// A node on which the pod fits, before it is compared with the others.
#[derive(Clone, Copy)]
struct Rating {
    /// From 0 to 10 by the classes' strategies, and up to 10 more for Available PVs.
    space: f64,
    /// The weight of the pod's preferences that the node goes against.
    penalty: u64,
}

/// From 0 to 10 for each node, or `None` for a pod that has no new local volume to place.
pub fn scores(facts: Facts<'_>, pod: &Pod, nodes: &[Option<NodeId>]) -> Option<Vec<u8>> {
    let volumes = VolumeRequirements::decided(facts, pod).ok()?;
    let needs = volumes.needs();
    let cluster = AsItIs::new(facts);
    let static_volumes = has_static_volumes(facts.index, pod).then(|| cluster.volumes_of(pod));
    if needs.is_empty() && static_volumes.is_none() {
        return None;
    }
    let InFlight { storage, settled } = InFlight::for_scores(facts, pod, volumes.has_local_volume());
    let pods = ReservedPods { facts, settled: &settled };
    let mut penalties = preference_penalties(pods, pod);
    add_spread_penalties(pods, pod, &mut penalties);
    let space = LocalCapacity::new(facts, needs, ReservedStorage::new(storage));
    let mut takes = Takes::new();
    let mut ratings = vec![None; nodes.len()];
    for (position, id) in in_memory_order(nodes) {
        let entry = facts.index.nodes().get(id)?;
        let penalty: u64 = penalties.around(&entry.node).map(|(_, weight)| weight).sum();
        let of_static = static_volumes.as_ref().map_or(0.0, |volumes| volumes.closeness_of_matches(id, &entry.node));
        let score = space.score((id, entry), &mut takes);
        *ratings.get_mut(position)? = score.map(|space| Rating { space: space + of_static, penalty });
    }
    let is_ranked =
        static_volumes.is_some() || space.needs.iter().any(|need| need.class.policy.strategy == Strategy::Auto);
    Some(normalize(&ratings, is_ranked))
}

/// Whether one of the pod's claims has yet to be bound, in a class with Available PVs.
fn has_static_volumes(index: &Index, pod: &Pod) -> bool {
    let unbound = index.claims_of(pod).filter(|entry| !index.is_placed(&entry.claim));
    let mut classes = unbound.filter_map(|entry| index.class_of(&entry.claim)).filter(|class| class.is_managed());
    classes.any(|entry| index.volumes().available_in(&entry.class.name).any(|(_, volume)| volume.is_tied()))
}

/// Turns ratings into points from 0 to 10. With `is_ranked`, space counts by how a node compares with the others.
fn normalize(ratings: &[Option<Rating>], is_ranked: bool) -> Vec<u8> {
    let fitting = || ratings.iter().flatten();
    let least_penalty = fitting().map(|rating| rating.penalty).min().unwrap_or(0);
    let most_penalty = fitting().map(|rating| rating.penalty).max().unwrap_or(0);
    let space_range = if is_ranked { fitting().map(|rating| rating.space).minmax().into_option() } else { None };
    let points = |Rating { space, penalty }| {
        let for_space = match space_range {
            Some((_, best)) if space == best => 10,
            Some((worst, best)) => (MAX_RUNNER_UP_POINTS * (space - worst) / (best - worst)).round() as u8,
            None => space as u8,
        };
        if most_penalty == least_penalty {
            return for_space;
        }
        let for_rules = (most_penalty - penalty) * POINTS_FOR_RULES / (most_penalty - least_penalty);
        let for_space_scaled = (u64::from(for_space) * (10 - POINTS_FOR_RULES) + 5) / 10; // Rounds to the nearest.
        (for_rules + for_space_scaled) as u8
    };
    ratings.iter().map(|rating| rating.map_or(0, points)).collect()
}

/// The first of the nodes with the highest score.
pub(super) fn first_best(scored: impl Iterator<Item = (NodeId, u8)>) -> Option<NodeId> {
    scored.min_by_key(|(_, score)| std::cmp::Reverse(*score)).map(|(id, _)| id)
}
