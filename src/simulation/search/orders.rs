//! Looks for a way to place all of a batch, and for a way in which the scheduler would leave a pod without a node.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use itertools::Itertools;

use super::batch::{Batch, EquivalenceGroup};
use super::proof::Proof;
use crate::placement::filters::Reason;
use crate::placement::index::{NodeId, NodeSet};
use crate::placement::model::{Bytes, CPU, MEMORY, POD_COUNT, Pod, Set};
use crate::simulation::pod_check::{FeasibleNode, PodCheck, assume_pod_on};
use crate::simulation::snapshot::{Assignment, ClusterSnapshot};
use crate::simulation::verdict::Verdict;

/// Above this many groups, a batch is not split, and checks that cost a pass over the nodes for each group stop.
const MAX_GROUPS: usize = 256;
/// Above this many pods, no search could try every order.
const MAX_SEARCHED: usize = 64;
/// How many random orders are played, after the four fixed ones.
const RANDOM_PROBES: usize = 16;
/// What preparing or placing one pod takes from the budget, whose unit is one node filtered.
const COST_OF_STEP: usize = 60;

/// Pods in the order in which they got their nodes.
pub type Run<'k> = Vec<Placement<'k>>;

/// One pod of a run, and the node that it got.
#[derive(Clone, Copy)]
pub struct Placement<'k> {
    pub pod: &'k Pod,
    pub node: NodeId,
}

/// Places pods where `choose` says, group after group and then again, until none finds a node. They stay placed.
fn play<'k>(
    snapshot: &mut ClusterSnapshot,
    groups: &[&'k EquivalenceGroup],
    mut choose: impl FnMut(&PodCheck<'_>, &EquivalenceGroup) -> Option<Assignment>,
) -> Run<'k> {
    let mut run = Run::new();
    let mut queues = groups.iter().map(|group| (*group, group.pods.iter().peekable())).collect_vec();
    loop {
        let before = run.len();
        for (group, queue) in &mut queues {
            while let Some(&pod) = queue.peek() {
                let Some(assignment) = choose(&PodCheck::new(snapshot, pod), group) else { break };
                run.push(Placement { pod, node: assignment.node });
                snapshot.assume_pod(pod, assignment);
                queue.next();
            }
        }
        if run.len() == before {
            return run;
        }
    }
}

/// Places each pod on its best node, as the scheduler is likely to. The pods stay placed.
pub fn play_by_score<'k>(snapshot: &mut ClusterSnapshot, groups: &[&'k EquivalenceGroup]) -> Run<'k> {
    let mut from = 0;
    play(snapshot, groups, |check, _| check.best(&mut from).possible())
}

/// Places the pods that fit on this one node. They stay placed.
pub fn play_on<'k>(snapshot: &mut ClusterSnapshot, groups: &[&'k EquivalenceGroup], node: NodeId) -> Run<'k> {
    play(snapshot, groups, |check, _| Some(check.assignment(check.fit_on(node).possible()?)))
}

/// Places the pods of a run on their nodes again.
pub(super) fn replay(snapshot: &mut ClusterSnapshot, run: &Run<'_>) {
    for Placement { pod, node } in run {
        assume_pod_on(snapshot, pod, *node);
    }
}

/// The nodes that a group could ever go to, whatever the rest of the batch does. It stops after the `most`.
fn eligible(snapshot: &ClusterSnapshot, batch: &Batch<'_>, position: usize, most: usize) -> NodeSet {
    let nodes = snapshot.index().nodes();
    let Some(group) = batch.groups.get(position) else { return nodes.set_of([]) };
    let check = PodCheck::new(snapshot, &group.model);
    let is_hopeless = !check.volumes.faults.is_empty() && batch.helping(snapshot.index(), position).is_empty();
    if is_hopeless || check.exceeds_every_pool() {
        return nodes.set_of([]);
    }
    nodes.set_of(
        check.candidates().filter(|node| check.fit_waiving(*node, Reason::may_lift).possible().is_some()).take(most),
    )
}

/// Splits a batch into parts that can neither hinder nor help each other.
pub(super) fn split<'k>(snapshot: &ClusterSnapshot, batch: &Batch<'k>) -> Vec<Batch<'k>> {
    let index = snapshot.index();
    // A batch with too many groups is not split further, so it only matters which have no node at all.
    let most = if batch.groups.len() > MAX_GROUPS { 1 } else { usize::MAX };
    let nodes = (0..batch.groups.len()).map(|position| eligible(snapshot, batch, position, most)).collect_vec();
    let (alone, rest): (Vec<_>, Vec<_>) =
        batch.groups.iter().copied().zip(nodes).partition(|(_, nodes)| nodes.count() == 0);
    let (groups, nodes): (Vec<_>, Vec<_>) = rest.into_iter().unzip();
    let rest = Batch::new(groups);
    let mut parts = alone.into_iter().map(|(group, _)| Batch::new([group])).collect_vec();
    if rest.groups.len() > MAX_GROUPS {
        parts.push(rest);
        return parts;
    }
    if batch.groups.len() > MAX_GROUPS {
        parts.extend(split(snapshot, &rest));
        return parts;
    }
    let shares_storage =
        rest.groups.iter().map(|group| PodCheck::new(snapshot, &group.model).shares_storage()).collect_vec();
    // Each group starts as a part of its own. Parts that meet are merged under the lowest of their numbers.
    let mut part_of = Vec::from_iter(0..rest.groups.len());
    for (position, (group, own_nodes)) in rest.groups.iter().zip(&nodes).enumerate() {
        let competes_for_storage = |other: &EquivalenceGroup, other_shares: bool| {
            let has_remote_replicas = group.footprint.remote_replicas > 0 || other.footprint.remote_replicas > 0;
            (other_shares && shares_storage.get(position) == Some(&true))
                || (has_remote_replicas && group.footprint.bytes.min(other.footprint.bytes) > 0)
        };
        let meeting = itertools::izip!(&rest.groups, &nodes, &shares_storage)
            .positions(|(other, its_nodes, shares)| its_nodes.meets(own_nodes) || competes_for_storage(other, *shares));
        let repelling = rest.repelling(index, group).into_iter().map(|(other, _)| other);
        let joined = meeting
            .chain(repelling)
            .chain(rest.helping(index, position))
            .filter_map(|other| part_of.get(other).copied())
            .collect::<Set<_>>();
        let lowest = joined.iter().copied().min().unwrap_or(position);
        for part in &mut part_of {
            if joined.contains(part) {
                *part = lowest;
            }
        }
    }
    let by_part = part_of.into_iter().zip(rest.groups).into_group_map().into_iter().sorted_by_key(|(part, _)| *part);
    parts.extend(by_part.map(|(_, groups)| Batch::new(groups)));
    parts
}

/// A search through the orders and placements of one part of a batch.
pub(super) struct Search<'b, 'k> {
    batch: &'b Batch<'k>,
    /// How many more nodes may be filtered.
    budget: &'b mut usize,
    /// The first run found that places every pod.
    pub whole: Option<Run<'k>>,
    /// The first run found that leaves a pod without a node.
    pub short: Option<Run<'k>>,
    /// The states that `explore` has visited.
    seen: Set<u64>,
}

/// A placement that `Search::explore` could make next.
struct Move<'k> {
    /// The position of the pod's group.
    position: usize,
    pod: &'k Pod,
    next_state: u64,
    /// `None` if `next_state` has been visited.
    assignment: Option<Assignment>,
}

impl<'b, 'k> Search<'b, 'k> {
    pub fn new(batch: &'b Batch<'k>, budget: &'b mut usize) -> Self {
        Self { batch, budget, whole: None, short: None, seen: Set::default() }
    }

    /// Finds the verdict, by the cheapest means first: one run, proofs, probes, and then every order. It leaves the
    /// snapshot as it was.
    pub fn settle(&mut self, snapshot: &mut ClusterSnapshot) -> Verdict {
        let batch = self.batch;
        self.note(snapshot.with_fork(|snapshot| play_by_score(snapshot, &batch.groups)));
        let is_one_confluent_group =
            matches!(batch.groups.as_slice(), [group] if batch.is_confluent(&PodCheck::new(snapshot, &group.model), 0));
        let first_run_decides = is_one_confluent_group || self.short.as_ref().is_some_and(Run::is_empty);
        if self.whole.is_some() {
            if first_run_decides || self.is_proven(snapshot) {
                return Verdict::Yes;
            }
        } else if first_run_decides || self.some_group_fails_alone(snapshot) || self.exceeds_all_room(snapshot) {
            return Verdict::No;
        }
        self.probe(snapshot);
        let is_exhaustive = batch.size() <= MAX_SEARCHED
            && self.explore(snapshot, &mut vec![0; batch.groups.len()], &mut Run::new(), 0);
        match (&self.whole, &self.short) {
            (Some(_), Some(_)) => Verdict::Depends,
            _ if !is_exhaustive => Verdict::Unknown,
            (Some(_), None) => Verdict::Yes,
            (None, _) => Verdict::No,
        }
    }

    /// Whether a proof shows that every group finds its nodes.
    fn is_proven(&self, snapshot: &ClusterSnapshot) -> bool {
        let proof = Proof::new(snapshot.index(), self.batch);
        self.batch
            .groups
            .iter()
            .enumerate()
            .all(|(position, group)| proof.prove(&PodCheck::new(snapshot, &group.model), position))
    }

    /// Whether some group, which no other can help, leaves a pod without a node even if it has the cluster to itself.
    fn some_group_fails_alone(&self, snapshot: &mut ClusterSnapshot) -> bool {
        self.batch.groups.iter().enumerate().take(MAX_GROUPS).any(|(position, group)| {
            let one_run_decides = self.batch.is_confluent(&PodCheck::new(snapshot, &group.model), position)
                && self.batch.helping(snapshot.index(), position).is_empty();
            one_run_decides && snapshot.with_fork(|snapshot| play_by_score(snapshot, &[group]).len() < group.pods.len())
        })
    }

    /// Keeps a finished run, if it is the first whole or the first short one.
    fn note(&mut self, run: Run<'k>) {
        let slot = if run.len() == self.batch.size() { &mut self.whole } else { &mut self.short };
        slot.get_or_insert(run);
    }

    /// Takes from the budget, and says whether the search goes on.
    fn spend(&mut self, cost: usize) -> bool {
        *self.budget = self.budget.saturating_sub(cost);
        *self.budget > 0 && (self.whole.is_none() || self.short.is_none())
    }

    /// Whether the pods ask for more, together, than all nodes that any of them could go to have free.
    fn exceeds_all_room(&self, snapshot: &ClusterSnapshot) -> bool {
        let index = snapshot.index();
        let groups = || self.batch.groups.iter();
        let sets = groups()
            .enumerate()
            .take(MAX_GROUPS)
            .map(|(position, _)| eligible(snapshot, self.batch, position, usize::MAX))
            .collect_vec();
        let nodes = snapshot
            .nodes()
            .filter(|(id, _)| groups().len() > MAX_GROUPS || sets.iter().any(|set| set.contains(*id)))
            .collect_vec();
        let asked = |of: &dyn Fn(&EquivalenceGroup) -> u64| {
            groups().map(|group| Bytes::from(of(group)) * group.pods.len() as Bytes).sum::<Bytes>()
        };
        let lacks = |resource| {
            let free = nodes.iter().map(|(id, _)| snapshot.free(*id, resource).map(Bytes::from));
            free.sum::<Option<Bytes>>()
                .is_some_and(|free| free < asked(&|group| group.model.requests.amounts.get(resource)))
        };
        let mut classes = Set::default();
        let mut bytes = 0;
        // An entangled claim would be counted once for each of its pods.
        for group in groups().filter(|group| group.entangled.is_empty()) {
            let check = PodCheck::new(snapshot, &group.model);
            for unbound in &check.volumes.unbound {
                if let Some(class) = unbound.pooled_for_certain(index) {
                    classes.insert(class.class.name.clone());
                    bytes += Bytes::from(class.cost_of(&unbound.spec)) * group.pods.len() as Bytes;
                }
            }
        }
        let pools =
            nodes.iter().flat_map(|(_, entry)| classes.iter().flat_map(|class| entry.pools_for(class))).unique();
        let free_bytes: Bytes =
            snapshot.facts().capacity.pools(pools).map(|(_, pool)| pool.balance.expected.max(0)).sum();
        free_bytes < bytes || [CPU, MEMORY, POD_COUNT].into_iter().any(lacks)
    }

    /// Plays some orders that are likely to differ. Rounds 0 and 1 place the largest pods first, and rounds 2 and 3
    /// last. Even ones prefer the fullest node, and odd ones the emptiest. All later rounds are random.
    fn probe(&mut self, snapshot: &mut ClusterSnapshot) {
        let mut dice = fastrand::Rng::with_seed(0);
        let mut order = self.batch.groups.clone();
        let cost = self.batch.size().saturating_mul(COST_OF_STEP + snapshot.nodes.len().min(400));
        for round in 0..4 + RANDOM_PROBES {
            if !self.spend(cost) {
                return;
            }
            match round {
                2 => order.reverse(),
                0..4 => {}
                _ => dice.shuffle(&mut order),
            }
            let mut from = 0;
            let choose = |check: &PodCheck<'_>, group: &EquivalenceGroup| {
                let own = check.measure(&group.footprint);
                let rate = |feasible: &FeasibleNode| match round {
                    0..4 => {
                        let capacity = check.headroom(feasible, 0, 0).map_or(0.0, |headroom| headroom.capacity(&own));
                        if round % 2 == 0 { -capacity } else { capacity }
                    }
                    _ => dice.f64(),
                };
                check.pick(&mut from, rate).possible()
            };
            self.note(snapshot.with_fork(|snapshot| play(snapshot, &order, choose)));
        }
    }

    /// Tries every next pod on every node, depth first. Returns false if it stopped early.
    ///
    /// `placed` counts the placed pods of each group. `state` is a sum of hashes, and so is the same for all orders of
    /// the same placements.
    fn explore(
        &mut self,
        snapshot: &mut ClusterSnapshot,
        placed: &mut Vec<usize>,
        run: &mut Run<'k>,
        state: u64,
    ) -> bool {
        let mut moves = Vec::new();
        for (position, (group, count)) in self.batch.groups.iter().zip(placed.iter()).enumerate() {
            let Some(pod) = group.pods.get(*count) else { continue };
            if !self.spend(COST_OF_STEP + snapshot.nodes.len()) {
                return false;
            }
            let check = PodCheck::new(snapshot, pod);
            let before = moves.len();
            for feasible in check.candidates().filter_map(|node| check.fit_on(node).possible()) {
                let next_state = state.wrapping_add(FixedState::default().hash_one((position, &feasible)));
                let assignment = if self.seen.contains(&next_state) { None } else { Some(check.assignment(feasible)) };
                moves.push(Move { position, pod, next_state, assignment });
            }
            // If this pod can never be placed, no whole run lies ahead, and one short run is enough.
            let is_lost =
                || !check.candidates().any(|node| check.fit_waiving(node, Reason::may_lift).possible().is_some());
            if moves.len() == before && self.short.is_some() && is_lost() {
                return true;
            }
        }
        if moves.is_empty() {
            self.note(run.clone());
        }
        for Move { position, pod, next_state, assignment } in moves {
            let Some(assignment) = assignment else { continue };
            if !self.seen.insert(next_state) {
                continue;
            }
            run.push(Placement { pod, node: assignment.node });
            if let Some(count) = placed.get_mut(position) {
                *count += 1;
            }
            let goes_on = self.spend(COST_OF_STEP)
                && snapshot.with_fork(|snapshot| {
                    snapshot.assume_pod(pod, assignment);
                    self.explore(snapshot, placed, run, next_state)
                });
            if let Some(count) = placed.get_mut(position) {
                *count -= 1;
            }
            run.pop();
            if !goes_on {
                return false;
            }
        }
        true
    }
}
