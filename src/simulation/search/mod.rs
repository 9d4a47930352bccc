//! Whether all of some pods would run, in whatever order they come and whichever nodes the scheduler chooses.

pub mod batch;
mod competing_pods;
pub mod orders;
pub mod proof;

use std::collections::{BTreeSet, VecDeque};

use itertools::Itertools;

use crate::placement::index::NodeId;
use crate::placement::model::{Key, NODE_NAME, Pod, Set};
use crate::simulation::obstacles::Obstacle;
use crate::simulation::pod_check::PodCheck;
use crate::simulation::preemption::{Preemption, may_preempt, preemptions};
use crate::simulation::search::batch::{Batch, EquivalenceGroup, sort_into_groups};
use crate::simulation::search::orders::{Run, Search, play_by_score, replay, split};
use crate::simulation::search::proof::{Proof, ProofResult};
use crate::simulation::snapshot::ClusterSnapshot;
use crate::simulation::verdict::Verdict;

#[derive(Clone, Copy)]
pub struct Effort {
    /// How many nodes a search may judge before it gives up.
    pub budget: usize,
    /// Without this, a yes may have no placements, and a no has one stuck pod and no obstacles.
    pub details: bool,
}

impl Effort {
    /// A search takes about a second at most.
    pub const FULL: Self = Self { budget: 8_000_000, details: true };
    /// For one of many trials.
    pub const TRIAL: Self = Self { budget: Self::FULL.budget / 20, details: false };
}

pub struct Placed {
    pub pod: Key,
    pub node: NodeId,
    pub evicts: Vec<Key>,
}

/// Pods that are alike and have no node.
pub struct Stuck {
    pub pods: Vec<Pod>,
    /// That of the part of the batch which they belong to.
    pub verdict: Verdict,
    /// Those of the first pod.
    pub obstacles: Vec<Obstacle>,
}

#[derive(Default)]
pub struct SimulationResult {
    pub verdict: Verdict,
    /// One way to place as many as were found a node.
    pub placed: Vec<Placed>,
    /// Those that are left then. If the verdict depends, those that another order leaves.
    pub stuck: Vec<Stuck>,
    /// Why the verdict is not a yes, or would not be, although no pod is stuck for it.
    pub doubts: BTreeSet<String>,
    pub assumptions: BTreeSet<String>,
}

impl SimulationResult {
    fn note_unknowns(&mut self, check: &PodCheck<'_>) {
        check.unknowns().iter().for_each(|doubt| self.doubt(doubt));
        self.assumptions.extend(check.assumptions());
    }

    /// Whether there is a way to place every pod.
    pub fn is_possible(&self) -> bool {
        self.stuck.iter().all(|stuck| stuck.verdict == Verdict::Depends)
    }

    fn doubt(&mut self, doubt: impl Into<String>) {
        self.doubts.insert(doubt.into());
        self.verdict = self.verdict.max(Verdict::Unknown);
    }

    fn note(&mut self, run: &Run<'_>) {
        self.placed.extend(run.iter().map(|(pod, node)| Placed {
            pod: pod.key.clone(),
            node: *node,
            evicts: Vec::new(),
        }));
    }

    /// Takes the pods that a run has left, with the snapshot as that run left it.
    fn leave(&mut self, snapshot: &ClusterSnapshot, pods: Vec<Pod>, verdict: Verdict, effort: Effort) {
        let Some(check) = pods.first().map(|pod| PodCheck::new(snapshot, pod)) else { return };
        let verdict = if verdict == Verdict::No && check.may_only_wait() { Verdict::Unknown } else { verdict };
        let obstacles = match check.faults() {
            faults if faults.is_empty() && effort.details => check.obstacles(),
            faults => faults,
        };
        drop(check);
        self.verdict = self.verdict.max(verdict);
        self.stuck.push(Stuck { pods, verdict, obstacles });
    }
}

/// The pods that the simulation places stay in the snapshot.
pub fn simulate(snapshot: &mut ClusterSnapshot, pods: Vec<Pod>, effort: Effort) -> SimulationResult {
    let (mut simulated, mut groups) = (SimulationResult::default(), sort_into_groups(snapshot, pods));
    place_tied(snapshot, &mut groups, &mut simulated);
    for pod in groups.iter().filter(|group| group.home.is_none()).flat_map(|group| &group.pods) {
        snapshot.release_room(&pod.key);
    }
    let batch = Batch::new(groups.iter().filter(|group| !group.pods.is_empty()));
    let (proof, mut is_sure) = (Proof::new(snapshot.index(), &batch), true);
    for (position, group) in batch.groups.iter().enumerate() {
        let check = PodCheck::new(snapshot, &group.model);
        simulated.note_unknowns(&check);
        let prospect = if is_sure || !effort.details { proof.prospect(&check, position) } else { ProofResult::Open };
        is_sure &= prospect == ProofResult::Sure;
        if !effort.details && prospect == ProofResult::Nowhere && is_beyond_help(snapshot, &batch, position) {
            simulated.leave(snapshot, group.pods.clone(), Verdict::No, effort);
            return simulated;
        }
    }
    if is_sure {
        simulated.note(&if effort.details { play_by_score(snapshot, &batch.groups) } else { Run::new() });
        return simulated;
    }
    let (parts, mut left) = (split(snapshot, &batch), effort.budget);
    for (position, part) in parts.iter().enumerate() {
        // One hard part must not use up the budget of all the others.
        let share = (left / (parts.len() - position)).max(left / 2);
        let mut budget = share;
        settle(snapshot, part, &mut budget, effort, &mut simulated);
        left -= share - budget;
    }
    simulated
}

/// Whether neither another pod of the batch nor an eviction could open a node for a kind of pod.
pub fn is_beyond_help(snapshot: &ClusterSnapshot, batch: &Batch<'_>, position: usize) -> bool {
    let may_evict = batch.groups.get(position).is_some_and(|group| may_preempt(snapshot, &group.model));
    !may_evict && batch.helping(snapshot.index(), position).is_empty()
}

/// Places the pods that come before any other, and returns the rest.
pub fn after_tied(snapshot: &mut ClusterSnapshot, pods: Vec<Pod>) -> Vec<Pod> {
    let mut groups = sort_into_groups(snapshot, pods);
    place_tied(snapshot, &mut groups, &mut SimulationResult::default());
    groups.into_iter().flat_map(|group| group.pods).collect()
}

/// Berth holds the room of a pod that is tied to a node, so it goes first unless a pod that no hold stops may go there.
fn place_tied(snapshot: &mut ClusterSnapshot, groups: &mut [EquivalenceGroup], simulated: &mut SimulationResult) {
    let (tied, free): (Vec<_>, Vec<_>) = groups.iter().partition(|group| group.home.is_some());
    let (index, free) = (snapshot.index(), Batch::new(free));
    let may_be_overtaken = |EquivalenceGroup { model, home, .. }: &EquivalenceGroup| {
        let ignores_stand_ins =
            |other: &&EquivalenceGroup| !snapshot.volumes_of(&other.model).is_bound_by_reservations();
        let has_feasible_node = |other: &&EquivalenceGroup| {
            home.and_then(|home| PodCheck::new(snapshot, &other.model).fit_on(home).possible()).is_some()
        };
        let mut higher = free.groups.iter().take_while(|other| other.model.priority > model.priority);
        let repelling = free.repelling(index, model).into_iter().filter(|(_, key)| **key != *NODE_NAME);
        higher.any(has_feasible_node)
            || repelling.filter_map(|(other, _)| free.groups.get(other)).any(ignores_stand_ins)
    };
    let tied = tied.into_iter().filter(|group| index.policies().holds_room() && !may_be_overtaken(group)).collect_vec();
    for check in tied.iter().map(|group| PodCheck::new(snapshot, &group.model)) {
        simulated.note_unknowns(&check);
    }
    simulated.note(&play_by_score(snapshot, &tied));
    let placed = Set::from_iter(simulated.placed.iter().map(|it| &it.pod));
    for group in groups {
        group.pods.retain(|pod| !placed.contains(&pod.key));
        group.model = group.pods.first().unwrap_or(&group.model).clone();
    }
}

fn settle(
    snapshot: &mut ClusterSnapshot,
    part: &Batch<'_>,
    budget: &mut usize,
    effort: Effort,
    simulated: &mut SimulationResult,
) {
    let mut search = Search::new(part, budget);
    let verdict = search.settle(snapshot);
    let left_by = |run: &Run<'_>| {
        let placed = Set::from_iter(run.iter().map(|(pod, _)| &pod.key));
        let left = part
            .groups
            .iter()
            .map(|group| group.pods.iter().filter(|pod| !placed.contains(&pod.key)).cloned().collect_vec());
        left.filter(|pods| !pods.is_empty()).collect_vec()
    };
    if verdict == Verdict::Unknown {
        simulated.doubt(match search.whole {
            Some(_) => {
                "Every order that was tried places all pods, but the search gave up before it had tried them all."
            }
            None => "No order that was tried places all pods, but the search gave up before it had tried them all.",
        });
    }
    if let (Some(_), Some(short)) = (&search.whole, &search.short) {
        snapshot.with_fork(|snapshot| {
            replay(snapshot, short);
            left_by(short).into_iter().for_each(|pods| simulated.leave(snapshot, pods, verdict, effort));
        });
    }
    let run = search.whole.or(search.short).unwrap_or_default();
    replay(snapshot, &run);
    simulated.note(&run);
    preempt_or_leave(snapshot, left_by(&run), verdict, effort, simulated);
}

/// A victim is made again by its controller, and so needs a node too.
fn preempt_or_leave(
    snapshot: &mut ClusterSnapshot,
    left: Vec<Vec<Pod>>,
    mut verdict: Verdict,
    effort: Effort,
    simulated: &mut SimulationResult,
) {
    let mut queue = VecDeque::from_iter(left.into_iter().map(VecDeque::from));
    while let Some(mut alike) = queue.pop_front() {
        while let Some(pod) = alike.front() {
            let mut evicts = Vec::new();
            if PodCheck::new(snapshot, pod).best(&mut 0).is_no() {
                let mut ways = preemptions(snapshot, pod).into_iter();
                let Some(Preemption { victims, .. }) = ways.next() else { break };
                if ways.next().is_some() {
                    simulated.doubt("Pods must be evicted, and the scheduler has a choice of victims.");
                    verdict = Verdict::Unknown;
                }
                for victim in victims {
                    snapshot.remove(&victim.key);
                    simulated.placed.retain(|placed| placed.pod != victim.key);
                    queue.push_back([victim.successor()].into());
                    evicts.push(victim.key);
                }
            }
            let Some(assignment) = PodCheck::new(snapshot, pod).best(&mut 0).possible() else { break };
            simulated.placed.push(Placed { pod: pod.key.clone(), node: assignment.node, evicts });
            snapshot.assume_pod(pod, assignment);
            alike.pop_front();
        }
        simulated.leave(snapshot, alike.into(), verdict, effort);
    }
}
