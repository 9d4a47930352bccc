//! Finds the fewest new nodes with which every pod would run.

use std::collections::VecDeque;

use itertools::Itertools;

use crate::placement::filters::Reason;
use crate::placement::index::NodeId;
use crate::placement::model::{Key, Pod, Set};
use crate::simulation::pod_check::PodCheck;
use crate::simulation::search::batch::{EquivalenceGroup, sort_into_groups};
use crate::simulation::search::orders::{Run, play_by_score, play_on};
use crate::simulation::search::{Effort, simulate};
use crate::simulation::snapshot::ClusterSnapshot;
use crate::simulation::verdict::Verdict;

/// How many sorts of node are tried, and how many pods are asked which sorts suit them.
const MAX_MODELS: usize = 12;
/// The search gives up rather than add more nodes than this.
const MAX_ADDED: usize = 1000;
/// How many groups of pods are tried on one new node.
const MAX_GROUPS_A_NODE: usize = 128;
/// How many more nodes are tried for an outcome that is the same in every order.
const MAX_EXTRA: usize = 2;
/// How many of the last nodes are left out in turn, to see if they are needed.
const MAX_REVIEWED: usize = 16;

/// New nodes with which there is a way to place every pod.
pub struct Addition {
    /// For each new node, the one that it is a copy of.
    pub like: Vec<NodeId>,
    /// The verdict on the pods once the nodes are added.
    pub verdict: Verdict,
}

/// The nodes that are worth copying for some of the pods, one of each sort.
pub(super) fn models_for(snapshot: &ClusterSnapshot, pods: &[&Pod], may_copy: impl Fn(NodeId) -> bool) -> Vec<NodeId> {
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
            None => matches!(reason, Reason::NodeAffinity | Reason::AllowedTopologies(_) | Reason::NodeFeature(_)),
        };
        checks.iter().any(|check| !check.reasons(*id).iter().any(would_remain))
    };
    snapshot.models().into_iter().filter(suits).take(MAX_MODELS).collect()
}

/// Adds nodes greedily, then a few more if the outcome depends on the order, and drops those that are not needed.
///
/// `None` if no copies of existing nodes would do, or none is needed. It leaves the snapshot as it was.
pub fn smallest_addition(
    snapshot: &mut ClusterSnapshot,
    pods: &[Pod],
    may_copy: impl Fn(NodeId) -> bool,
) -> Option<Addition> {
    let greedy = snapshot.with_fork(|snapshot| add_greedily(snapshot, pods, may_copy))?;
    let extra = greedy.iter().rev().cycle().take(MAX_EXTRA).copied().collect_vec();
    let tries = (0..=MAX_EXTRA).filter_map(|count| {
        let like = greedy.iter().chain(extra.iter().take(count)).copied().collect_vec();
        Some(Addition { verdict: verdict_with(snapshot, pods, &like)?, like })
    });
    let Addition { mut like, verdict } = { tries }.find_or_first(|addition| addition.verdict == Verdict::Yes)?;
    // Copies of one node are all alike, so once one is needed the others are.
    let mut needed = Set::default();
    for position in (0..like.len()).rev().take(MAX_REVIEWED) {
        let mut fewer = like.clone();
        let model = fewer.remove(position);
        if needed.contains(&model) {
            continue;
        }
        if verdict_with(snapshot, pods, &fewer).is_some_and(|other| other <= verdict) {
            like = fewer;
        } else {
            needed.insert(model);
        }
    }
    if like.is_empty() { None } else { Some(Addition { like, verdict }) }
}

/// The verdict on the pods with a copy of each node in `like`, or `None` if there is no way to place them all.
fn verdict_with(snapshot: &mut ClusterSnapshot, pods: &[Pod], like: &[NodeId]) -> Option<Verdict> {
    snapshot.with_fork(|snapshot| {
        for model in like {
            snapshot.add_copy(*model, &[]);
        }
        let simulated = simulate(snapshot, pods.to_vec(), Effort::TRIAL);
        if simulated.is_possible() { Some(simulated.verdict) } else { None }
    })
}

/// A node to copy, and how many more pods find a node with the copy.
#[derive(Clone, Copy)]
struct Gain {
    model: NodeId,
    pods: usize,
}

/// Adds the node that takes the most of the pods that are left, until none is. Returns the nodes that were copied.
fn add_greedily(
    snapshot: &mut ClusterSnapshot,
    pods: &[Pod],
    may_copy: impl Fn(NodeId) -> bool,
) -> Option<Vec<NodeId>> {
    let mut groups = VecDeque::from(sort_into_groups(snapshot, pods.to_vec()));
    let mut like = Vec::new();
    let mut models = None;
    let mut last: Option<Gain> = None;
    place_on_any_node(snapshot, &mut groups);
    while !groups.is_empty() {
        let models = models.get_or_insert_with(|| {
            models_for(snapshot, &groups.iter().filter_map(|group| group.pods.first()).collect_vec(), &may_copy)
        });
        // With many groups left, a node is full after the first of them. And it would take too long to try all nodes.
        let are_many = groups.len() > MAX_GROUPS_A_NODE;
        let next = groups.iter().take(MAX_GROUPS_A_NODE).collect_vec();
        let mut gain_of = |model: NodeId| {
            let pods = snapshot.with_fork(|snapshot| match snapshot.add_copy(model, &[]) {
                Some(copy) if are_many => play_on(snapshot, &next, copy).len(),
                Some(_) => play_by_score(snapshot, &next).len(),
                None => 0,
            });
            Gain { model, pods }
        };
        let best = match last {
            // No other sort can have become better while the last one does as well as before.
            Some(last) if gain_of(last.model).pods >= last.pods => last,
            _ => models.iter().rev().map(|model| gain_of(*model)).max_by_key(|gain| gain.pods)?,
        };
        if like.len() >= MAX_ADDED || (best.pods == 0 && !(are_many && place_on_any_node(snapshot, &mut groups))) {
            return None;
        }
        if best.pods == 0 {
            continue;
        }
        let copy = snapshot.add_copy(best.model, &[])?;
        like.push(best.model);
        last = Some(best);
        if are_many {
            let placed = keys_of(play_on(snapshot, &groups.iter().take(MAX_GROUPS_A_NODE).collect_vec(), copy));
            take_out(&mut groups, MAX_GROUPS_A_NODE, &placed);
        }
        if groups.len() <= MAX_GROUPS_A_NODE {
            place_on_any_node(snapshot, &mut groups);
        }
    }
    Some(like)
}

/// Places the pods that find a node, and returns whether there were any.
fn place_on_any_node(snapshot: &mut ClusterSnapshot, groups: &mut VecDeque<EquivalenceGroup>) -> bool {
    let placed = keys_of(play_by_score(snapshot, &groups.iter().collect_vec()));
    take_out(groups, groups.len(), &placed);
    !placed.is_empty()
}

fn keys_of(run: Run<'_>) -> Set<Key> {
    run.into_iter().map(|placement| placement.pod.key.clone()).collect()
}

/// Takes the placed pods out of the first `count` groups. Those that still have pods go to the back of the queue.
fn take_out(groups: &mut VecDeque<EquivalenceGroup>, count: usize, placed: &Set<Key>) {
    for mut group in groups.drain(..count).collect_vec() {
        group.pods.retain(|pod| !placed.contains(&pod.key));
        if !group.pods.is_empty() {
            groups.push_back(group);
        }
    }
}
