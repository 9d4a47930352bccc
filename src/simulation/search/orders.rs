//! Looks for a way to place all of a batch, and for a way in which the scheduler would leave a pod without a node.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use itertools::Itertools;

use crate::placement::filters::Reason;
use crate::placement::index::{CapacityRule, NodeId, NodeSet};
use crate::placement::model::{Bytes, CPU, MEMORY, POD_COUNT, Pod, Provisioning, Set};
use crate::simulation::pod_check::{FeasibleNode, PodCheck, assume_pod_on};
use crate::simulation::search::batch::{Batch, EquivalenceGroup};
use crate::simulation::search::proof::{Proof, ProofResult};
use crate::simulation::snapshot::Assignment;
use crate::simulation::snapshot::ClusterSnapshot;
use crate::simulation::verdict::Verdict;

/// Above this many kinds, a batch is not split into the parts that cannot meet.
const MAX_KINDS: usize = 256;
/// Above this many pods, no search could try every order.
const MAX_SEARCHED: usize = 64;
const RANDOM_PROBES: usize = 16;
/// In nodes that are judged, which is the unit of a budget.
const COST_OF_STEP: usize = 60;

/// Pods in the order in which they got their nodes.
pub type Run<'k> = Vec<(&'k Pod, NodeId)>;

/// Places pods, kind after kind and then again, until none finds a node. They stay placed.
pub fn play<'k>(
    snapshot: &mut ClusterSnapshot,
    groups: &[&'k EquivalenceGroup],
    mut choose: impl FnMut(&PodCheck<'_>, &EquivalenceGroup) -> Option<Assignment>,
) -> Run<'k> {
    let (mut run, mut queues) =
        (Run::new(), groups.iter().map(|group| (*group, group.pods.iter().peekable())).collect_vec());
    loop {
        let before = run.len();
        for (group, queue) in &mut queues {
            while let Some((pod, assignment)) =
                queue.peek().and_then(|pod| Some((*pod, choose(&PodCheck::new(snapshot, pod), group)?)))
            {
                run.push((pod, assignment.node));
                snapshot.assume_pod(pod, assignment);
                queue.next();
            }
        }
        if run.len() == before {
            return run;
        }
    }
}

/// As the scheduler is likely to.
pub fn play_by_score<'k>(snapshot: &mut ClusterSnapshot, groups: &[&'k EquivalenceGroup]) -> Run<'k> {
    let mut from = 0;
    play(snapshot, groups, |check, _| check.best(&mut from).possible())
}

pub fn replay(snapshot: &mut ClusterSnapshot, run: &Run<'_>) {
    for (pod, node) in run {
        assume_pod_on(snapshot, pod, *node);
    }
}

/// The nodes that a kind could ever go to.
fn eligible(snapshot: &ClusterSnapshot, batch: &Batch<'_>, position: usize, group: &EquivalenceGroup) -> NodeSet {
    let check = PodCheck::new(snapshot, &group.model);
    let is_hopeless = !check.volumes.faults.is_empty() && batch.helping(snapshot.index(), position).is_empty();
    let nodes = check.candidates().take_while(|_| !is_hopeless);
    snapshot
        .index()
        .nodes()
        .set_of(nodes.filter(|node| check.fit_waiving(*node, Reason::may_lift).possible().is_some()))
}

/// Splits a batch into parts that can neither hinder nor help each other.
pub fn split<'k>(snapshot: &ClusterSnapshot, batch: &Batch<'k>) -> Vec<Batch<'k>> {
    let index = snapshot.index();
    let nodes = batch
        .groups
        .iter()
        .enumerate()
        .map(|(position, group)| eligible(snapshot, batch, position, group))
        .collect_vec();
    let (alone, rest): (Vec<_>, Vec<_>) =
        batch.groups.iter().copied().zip(nodes).partition(|(_, nodes)| nodes.count() == 0);
    let (groups, nodes): (Vec<_>, Vec<_>) = rest.into_iter().unzip();
    let (rest, mut parts) = (Batch::new(groups), alone.into_iter().map(|(group, _)| Batch::new([group])).collect_vec());
    if rest.groups.len() > MAX_KINDS {
        parts.push(rest);
        return parts;
    }
    let shares = rest.groups.iter().map(|group| PodCheck::new(snapshot, &group.model).shares_storage()).collect_vec();
    let mut groups = Vec::from_iter(0..rest.groups.len());
    for (one, (group, own)) in rest.groups.iter().zip(&nodes).enumerate() {
        let shares_with = |other: &EquivalenceGroup, too: bool| {
            let has_remote_replicas = group.footprint.remote_replicas > 0 || other.footprint.remote_replicas > 0;
            (too && shares.get(one) == Some(&true))
                || (has_remote_replicas && group.footprint.bytes.min(other.footprint.bytes) > 0)
        };
        let meeting = itertools::izip!(&rest.groups, &nodes, &shares)
            .positions(|(other, theirs, too)| theirs.meets(own) || shares_with(other, *too));
        let repelling = rest.repelling(index, &group.model).into_iter().map(|(other, _)| other);
        let joined = meeting
            .chain(repelling)
            .chain(rest.helping(index, one))
            .filter_map(|other| groups.get(other).copied())
            .collect::<Set<_>>();
        let first = joined.iter().copied().min().unwrap_or(one);
        groups.iter_mut().filter(|group| joined.contains(group)).for_each(|group| *group = first);
    }
    let grouped = groups.into_iter().zip(rest.groups).into_group_map().into_iter().sorted_by_key(|(group, _)| *group);
    parts.extend(grouped.map(|(_, groups)| Batch::new(groups)));
    parts
}

pub struct Search<'b, 'k> {
    batch: &'b Batch<'k>,
    budget: &'b mut usize,
    /// A run that places every pod, and one that does not.
    pub whole: Option<Run<'k>>,
    pub short: Option<Run<'k>>,
    seen: Set<u64>,
}

impl<'b, 'k> Search<'b, 'k> {
    pub fn new(batch: &'b Batch<'k>, budget: &'b mut usize) -> Self {
        Self { batch, budget, whole: None, short: None, seen: Set::default() }
    }

    /// Leaves the snapshot as it was.
    pub fn settle(&mut self, snapshot: &mut ClusterSnapshot) -> Verdict {
        let batch = self.batch;
        self.note(snapshot.with_fork(|snapshot| play_by_score(snapshot, &batch.groups)));
        let is_confluent = |snapshot: &ClusterSnapshot, (position, group): (usize, &&EquivalenceGroup)| {
            batch.is_confluent(&PodCheck::new(snapshot, &group.model), position)
        };
        let is_decided =
            batch.groups.len() == 1 && batch.groups.iter().enumerate().all(|group| is_confluent(snapshot, group));
        let is_decided = is_decided || self.short.as_ref().is_some_and(Run::is_empty);
        if self.whole.is_some() {
            let proof = Proof::new(snapshot.index(), batch);
            let is_sure = |(position, group): (usize, &&EquivalenceGroup)| {
                proof.prospect(&PodCheck::new(snapshot, &group.model), position) == ProofResult::Sure
            };
            if is_decided || batch.groups.iter().enumerate().all(is_sure) {
                return Verdict::Yes;
            }
        } else {
            let mut fails_alone = |(position, group): (usize, &&EquivalenceGroup)| {
                let is_telling =
                    is_confluent(snapshot, (position, group)) && batch.helping(snapshot.index(), position).is_empty();
                is_telling && snapshot.with_fork(|snapshot| play_by_score(snapshot, &[group]).len() < group.pods.len())
            };
            if is_decided
                || batch.groups.iter().enumerate().take(MAX_KINDS).any(&mut fails_alone)
                || self.exceeds_all_room(snapshot)
            {
                return Verdict::No;
            }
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

    fn note(&mut self, run: Run<'k>) {
        (if run.len() == self.batch.size() { &mut self.whole } else { &mut self.short }).get_or_insert(run);
    }

    /// Takes from the budget, and says whether the search goes on.
    fn spend(&mut self, cost: usize) -> bool {
        *self.budget = self.budget.saturating_sub(cost);
        *self.budget > 0 && (self.whole.is_none() || self.short.is_none())
    }

    /// Whether the pods ask for more, together, than all nodes that any of them could go to have free.
    fn exceeds_all_room(&self, snapshot: &ClusterSnapshot) -> bool {
        let (index, groups) = (snapshot.index(), || self.batch.groups.iter());
        let sets = groups()
            .enumerate()
            .take(MAX_KINDS)
            .map(|(position, group)| eligible(snapshot, self.batch, position, group))
            .collect_vec();
        let nodes = snapshot
            .nodes()
            .filter(|(id, _)| groups().len() > MAX_KINDS || sets.iter().any(|set| set.contains(*id)))
            .collect_vec();
        let asked = |of: &dyn Fn(&EquivalenceGroup) -> u64| {
            groups().map(|group| Bytes::from(of(group)) * group.pods.len() as Bytes).sum::<Bytes>()
        };
        let lacks = |resource| {
            let free = nodes.iter().map(|(id, _)| snapshot.free(*id, resource).map(Bytes::from));
            free.sum::<Option<Bytes>>()
                .is_some_and(|free| free < asked(&|group| group.model.requests.amounts.get(resource)))
        };
        // Only these are sure to take their bytes from a pool, and no other pod's.
        let (mut classes, mut bytes) = (Set::default(), 0);
        for group in groups().filter(|group| group.entangled.is_empty()) {
            let check = PodCheck::new(snapshot, &group.model);
            let pooled = check
                .volumes
                .unbound
                .iter()
                .filter(|it| it.available.is_none())
                .filter_map(|it| Some((it, it.metered()?)));
            for (unbound, class) in pooled.filter(|(_, class)| {
                class.allocates()
                    && index.capacity_rule(class) == CapacityRule::Required
                    && class.provisioning() == Provisioning::Thick
                    && class.class.replication.needs_pods_node()
            }) {
                classes.insert(class.class.name.clone());
                bytes += Bytes::from(class.cost_of(&unbound.spec)) * group.pods.len() as Bytes;
            }
        }
        let pools =
            nodes.iter().flat_map(|(_, entry)| classes.iter().flat_map(|class| entry.pools_for(class))).unique();
        let spare: Bytes = snapshot.facts().capacity.pools(pools).map(|(_, pool)| pool.balance.expected.max(0)).sum();
        spare < bytes || [CPU, MEMORY, POD_COUNT].into_iter().any(lacks)
    }

    /// Tries the largest first and last, on the fullest and the emptiest nodes, and then at random.
    fn probe(&mut self, snapshot: &mut ClusterSnapshot) {
        let (mut dice, mut order) = (fastrand::Rng::with_seed(0), self.batch.groups.clone());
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
                        check.room(feasible, 0, 0).map_or(0.0, |room| room.capacity(&own))
                            * if round % 2 == 0 { -1.0 } else { 1.0 }
                    }
                    _ => dice.f64(),
                };
                check.pick(&mut from, rate).possible()
            };
            self.note(snapshot.with_fork(|snapshot| play(snapshot, &order, choose)));
        }
    }

    /// Tries every next pod on every node. `state` is the same for all orders of the same placements. Returns false if
    /// it stopped early.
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
            let (check, before) = (PodCheck::new(snapshot, pod), moves.len());
            for feasible in check.candidates().filter_map(|node| check.fit_on(node).possible()) {
                let next = state.wrapping_add(FixedState::default().hash_one((position, &feasible)));
                moves.push((position, pod, next, (!self.seen.contains(&next)).then(|| check.assignment(feasible))));
            }
            let is_lost =
                || !check.candidates().any(|node| check.fit_waiving(node, Reason::may_lift).possible().is_some());
            if moves.len() == before && self.short.is_some() && is_lost() {
                return true;
            }
        }
        if moves.is_empty() {
            self.note(run.clone());
        }
        moves.into_iter().all(|(position, pod, next, assignment)| {
            let Some(assignment) = assignment.filter(|_| self.seen.insert(next)) else { return true };
            run.push((pod, assignment.node));
            placed.get_mut(position).into_iter().for_each(|count| *count += 1);
            let goes_on = self.spend(COST_OF_STEP)
                && snapshot.with_fork(|snapshot| {
                    snapshot.assume_pod(pod, assignment);
                    self.explore(snapshot, placed, run, next)
                });
            placed.get_mut(position).into_iter().for_each(|count| *count -= 1);
            run.pop();
            goes_on
        })
    }
}
