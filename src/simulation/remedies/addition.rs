//! The fewest new nodes that would give every pod a place.

use itertools::Itertools;

use crate::placement::filters::Reason;
use crate::placement::index::NodeId;
use crate::placement::model::{Pod, Set};
use crate::simulation::pod_check::PodCheck;
use crate::simulation::search::batch::sort_into_groups;
use crate::simulation::search::orders::play_by_score;
use crate::simulation::search::{Effort, simulate};
use crate::simulation::snapshot::ClusterSnapshot;
use crate::simulation::verdict::Verdict;

/// Of the sorts of node that are tried.
const MAX_MODELS: usize = 12;
const MAX_ADDED: usize = 1000;
/// How many more nodes are tried for an outcome that is the same in every order.
const MAX_SPARE: usize = 2;
/// Up to this many, each node is left out in turn to see if it is needed.
const MAX_REVIEWED: usize = 16;

pub struct Addition {
    /// For each new node, the one that it is a copy of.
    pub like: Vec<NodeId>,
    /// What the simulation is with them. There is a way to place every pod.
    pub verdict: Verdict,
}

/// The nodes that are worth copying for some of the pods, one of each sort.
pub fn models_for(snapshot: &ClusterSnapshot, pods: &[&Pod], may_copy: impl Fn(NodeId) -> bool) -> Vec<NodeId> {
    let checks = pods
        .iter()
        .take(MAX_MODELS)
        .map(|pod| PodCheck::new(snapshot, pod))
        .filter(|check| check.home().is_none())
        .collect_vec();
    let suits = |id: &NodeId| {
        if !may_copy(*id) {
            return false;
        }
        let would_remain = |reason: &Reason| match reason.taint(snapshot.index()) {
            Some(taint) => !taint.is_transient(),
            None => matches!(reason, Reason::NodeAffinity | Reason::AllowedTopologies(_)),
        };
        checks.iter().any(|check| !check.reasons(*id).iter().any(would_remain))
    };
    snapshot.models().into_iter().filter(suits).take(MAX_MODELS).collect()
}

/// `None` if no copies of the nodes there are would do. It leaves the snapshot as it was.
pub fn smallest_addition(
    snapshot: &mut ClusterSnapshot,
    pods: &[Pod],
    may_copy: impl Fn(NodeId) -> bool,
) -> Option<Addition> {
    let mut like = snapshot.with_fork(|snapshot| enough(snapshot, pods, may_copy))?;
    let mut verdict_with = |like: &[NodeId]| {
        snapshot.with_fork(|snapshot| {
            like.iter().for_each(|model| _ = snapshot.add_copy(*model, &[]));
            let simulated = simulate(snapshot, pods.to_vec(), Effort::TRIAL);
            simulated.is_possible().then_some(simulated.verdict)
        })
    };
    let spare = like.iter().rev().cycle().take(MAX_SPARE).copied().collect_vec();
    let tries = (0..=MAX_SPARE).filter_map(|count| {
        let more = like.iter().chain(spare.iter().take(count)).copied().collect_vec();
        Some((verdict_with(&more)?, more))
    });
    let verdict;
    (verdict, like) = { tries }.find_or_first(|(verdict, _)| *verdict == Verdict::Yes)?;
    // Copies of one node are all alike, so once one is needed the others are.
    let mut needed = Set::default();
    for position in (0..like.len()).rev().take(MAX_REVIEWED) {
        let mut fewer = like.clone();
        match fewer.remove(position) {
            model if needed.contains(&model) => {}
            _ if verdict_with(&fewer).is_some_and(|other| other <= verdict) => like = fewer,
            model => _ = needed.insert(model),
        }
    }
    Some(Addition { like, verdict }).filter(|addition| !addition.like.is_empty())
}

/// Adds the node that takes the most of the pods that are left, until none is.
fn enough(snapshot: &mut ClusterSnapshot, pods: &[Pod], may_copy: impl Fn(NodeId) -> bool) -> Option<Vec<NodeId>> {
    let mut kinds = sort_into_groups(snapshot, pods.to_vec());
    let (mut like, mut models, mut last) = (Vec::new(), None, None);
    loop {
        let placed = Set::from_iter(
            play_by_score(snapshot, &kinds.iter().collect_vec()).into_iter().map(|(pod, _)| pod.key.clone()),
        );
        kinds.retain_mut(|kind| {
            kind.pods.retain(|pod| !placed.contains(&pod.key));
            !kind.pods.is_empty()
        });
        if kinds.is_empty() {
            return Some(like);
        }
        let left = kinds.iter().collect_vec();
        let models = models.get_or_insert_with(|| {
            models_for(snapshot, &left.iter().filter_map(|kind| kind.pods.first()).collect_vec(), &may_copy)
        });
        let mut gain = |model: NodeId| {
            snapshot
                .with_fork(|snapshot| snapshot.add_copy(model, &[]).map_or(0, |_| play_by_score(snapshot, &left).len()))
        };
        // No other sort can have become better while the last one does as well as before.
        let again = last.filter(|(model, before)| gain(*model) >= *before);
        last = again.or_else(|| models.iter().rev().map(|model| (*model, gain(*model))).max_by_key(|(_, gain)| *gain));
        let (model, _) = last.filter(|(_, gain)| *gain > 0 && like.len() < MAX_ADDED)?;
        snapshot.add_copy(model, &[]);
        like.push(model);
    }
}
