//! Decides whether all pods of a batch would run, in any order and whichever nodes the scheduler chooses.
//!
//! 1. Pods that no filter can tell apart become one `EquivalenceGroup`, so 100 replicas are one question.
//! 2. The tied pods are placed. Each has one node, and its room there is reserved.
//! 3. For each group, `proof.rs` bounds what all other pods could take from the nodes that suit it. If a node is left
//!    for every group whatever happens, the answer is yes without any search. Most plans end here.
//! 4. The rest is split into parts that share no node and no rule.
//! 5. Each part is searched for two runs: one that places all of its pods, and one that leaves a pod out. `orders.rs`
//!    first plays a few greedy and random orders, and then tries every next pod on every node, within a budget.
//!
//! The verdict is yes if only the first sort of run exists, and depends if both do. It is no if only the second does
//! and preemption does not help, and unknown if the budget ran out or a filter said so.

pub mod batch;
mod competing_pods;
pub mod orders;
pub mod proof;

use std::collections::{BTreeSet, VecDeque};

use itertools::Itertools;

use self::batch::{Batch, EquivalenceGroup, sort_into_groups};
use self::orders::{Placement, Run, Search, play_by_score, replay, split};
use self::proof::Proof;
use super::pod_check::assume_pod_on;
use crate::placement::index::NodeId;
use crate::placement::model::{Key, NODE_NAME, Pod, Set, Unknown};
use crate::simulation::obstacles::Obstacle;
use crate::simulation::pod_check::PodCheck;
use crate::simulation::preemption::{Preemption, may_preempt, preemptions};
use crate::simulation::snapshot::ClusterSnapshot;
use crate::simulation::verdict::Verdict;

/// How much work a simulation may do.
#[derive(Clone, Copy)]
pub struct Effort {
    /// How many nodes a search may filter before it gives up.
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

/// A pod that the simulation gave a node.
pub struct Placed {
    pub pod: Key,
    pub node: NodeId,
    /// The pods that it preempts there.
    pub evicts: Vec<Key>,
}

/// Pods of one equivalence group that found no node.
pub struct Stuck {
    pub pods: Vec<Pod>,
    /// The verdict on the part of the batch that they belong to.
    pub verdict: Verdict,
    /// What keeps the first of the pods off the nodes.
    pub obstacles: Vec<Obstacle>,
}

/// The verdict on a batch, with an example and the reasons.
#[derive(Default)]
pub struct SimulationResult {
    pub verdict: Verdict,
    /// One placement of all pods for which a node was found.
    pub placed: Vec<Placed>,
    /// The pods that `placed` leaves out. If the verdict is `Depends`, the pods that another order leaves out.
    pub stuck: Vec<Stuck>,
    /// What could not be judged, and is not ignored.
    pub unknowns: BTreeSet<Unknown>,
    /// What was taken to be in order without a check.
    pub assumptions: BTreeSet<String>,
}

impl SimulationResult {
    fn note_unknowns(&mut self, check: &PodCheck<'_>) {
        for unknown in check.unknowns() {
            self.note_unknown(check.snapshot, unknown.clone());
        }
        self.assumptions.extend(check.assumptions());
    }

    /// Whether there is a way to place every pod.
    pub fn is_possible(&self) -> bool {
        self.stuck.iter().all(|stuck| stuck.verdict == Verdict::Depends)
    }

    /// Records an unknown, which makes the verdict `Unknown` at best. Returns false if it is ignored.
    fn note_unknown(&mut self, snapshot: &ClusterSnapshot, unknown: Unknown) -> bool {
        if snapshot.ignored.covers(&unknown.id) {
            self.assumptions.insert(unknown.as_ignored());
            return false;
        }
        self.unknowns.insert(unknown);
        self.verdict = self.verdict.max(Verdict::Unknown);
        true
    }

    fn note_placed(&mut self, run: &Run<'_>) {
        self.placed.extend(run.iter().map(|Placement { pod, node }| Placed {
            pod: pod.key.clone(),
            node: *node,
            evicts: Vec::new(),
        }));
    }

    /// Records pods of one group that a run left without a node. The snapshot must be as that run left it.
    fn note_stuck(&mut self, snapshot: &ClusterSnapshot, pods: Vec<Pod>, mut verdict: Verdict, effort: Effort) {
        let Some(check) = pods.first().map(|pod| PodCheck::new(snapshot, pod)) else { return };
        if verdict == Verdict::No && check.may_only_wait() {
            let pod = &check.pod.key;
            let reason = format!("Pod {pod} must wait for a reservation to end, or for space to be freed.");
            if !self.note_unknown(snapshot, Unknown::new("MustWait", pod, reason)) {
                return;
            }
            verdict = Verdict::Unknown;
        }
        let faults = check.faults();
        let obstacles = if faults.is_empty() && effort.details { check.obstacles() } else { faults };
        drop(check);
        self.verdict = self.verdict.max(verdict);
        self.stuck.push(Stuck { pods, verdict, obstacles });
    }
}

/// Gives the verdict on the pods together. Nominated and tied pods go first, then a proof is tried, and else a search.
///
/// The pods that it places stay in the snapshot.
pub fn simulate(snapshot: &mut ClusterSnapshot, pods: Vec<Pod>, effort: Effort) -> SimulationResult {
    let mut simulated = SimulationResult::default();
    let pods = place_nominated(snapshot, pods, &mut simulated);
    let mut groups = sort_into_groups(snapshot, pods);
    place_tied(snapshot, &mut groups, &mut simulated);
    for pod in groups.iter().filter(|group| group.home.is_none()).flat_map(|group| &group.pods) {
        snapshot.release_reservation(&pod.key);
    }
    let batch = Batch::new(groups.iter().filter(|group| !group.pods.is_empty()));
    let proof = Proof::new(snapshot.index(), &batch);
    let mut is_sure = true;
    for (position, group) in batch.groups.iter().enumerate() {
        let check = PodCheck::new(snapshot, &group.model);
        simulated.note_unknowns(&check);
        is_sure = is_sure && proof.prove(&check, position);
        if !is_sure && !effort.details && check.fits_nowhere() && is_beyond_help(snapshot, &batch, position) {
            simulated.note_stuck(snapshot, group.pods.clone(), Verdict::No, effort);
            return simulated;
        }
    }
    if is_sure {
        if effort.details {
            simulated.note_placed(&play_by_score(snapshot, &batch.groups));
        }
        return simulated;
    }
    let parts = split(snapshot, &batch);
    let mut left = effort.budget;
    for (position, part) in parts.iter().enumerate() {
        // One hard part must not use up the budget of all the others.
        let share = (left / (parts.len() - position)).max(left / 2);
        let mut budget = share;
        settle(snapshot, part, &mut budget, effort, &mut simulated);
        left -= share - budget;
    }
    simulated
}

/// Places each pod that is nominated to a node and fits there, and returns the rest. The scheduler tries that node
/// first, and keeps its room there from every pod that has no higher priority.
fn place_nominated(snapshot: &mut ClusterSnapshot, pods: Vec<Pod>, simulated: &mut SimulationResult) -> Vec<Pod> {
    let highest = pods.iter().map(|pod| pod.priority).max();
    let mut rest = Vec::new();
    for pod in pods {
        if Some(pod.priority) == highest
            && let Some(node) = snapshot.index().nomination_of(&pod)
        {
            snapshot.register_pod(&pod);
            simulated.note_unknowns(&PodCheck::new(snapshot, &pod));
            if assume_pod_on(snapshot, &pod, node) {
                simulated.placed.push(Placed { pod: pod.key, node, evicts: Vec::new() });
                continue;
            }
        }
        rest.push(pod);
    }
    rest
}

/// Whether neither another pod of the batch nor an eviction could open a node for the group at `position`.
pub(super) fn is_beyond_help(snapshot: &ClusterSnapshot, batch: &Batch<'_>, position: usize) -> bool {
    let may_evict = batch.groups.get(position).is_some_and(|group| may_preempt(snapshot, &group.model));
    !may_evict && batch.helping(snapshot.index(), position).is_empty()
}

/// Places the pods that come before any loss, and returns the rest. Those are the tied pods and the DaemonSets' pods.
pub fn after_tied(snapshot: &mut ClusterSnapshot, pods: Vec<Pod>) -> Vec<Pod> {
    let (daemons, others) = pods.into_iter().partition(|pod| pod.awaited_daemon_node().is_some());
    let mut groups = sort_into_groups(snapshot, others);
    place_tied(snapshot, &mut groups, &mut SimulationResult::default());
    let daemons = sort_into_groups(snapshot, daemons);
    play_by_score(snapshot, &daemons.iter().collect_vec());
    groups.into_iter().flat_map(|group| group.pods).collect()
}

/// Places the pods that are tied to a node and cannot be overtaken, and takes them out of `groups`. They go first
/// because Berth reserves their requests on that node.
fn place_tied(snapshot: &mut ClusterSnapshot, groups: &mut [EquivalenceGroup], simulated: &mut SimulationResult) {
    let (mut tied, free): (Vec<_>, Vec<_>) = groups.iter().partition(|group| group.home.is_some());
    let free = Batch::new(free);
    tied.retain(|group| snapshot.index().policies().holds_room() && !may_be_overtaken(snapshot, group, &free));
    for check in tied.iter().map(|group| PodCheck::new(snapshot, &group.model)) {
        simulated.note_unknowns(&check);
    }
    simulated.note_placed(&play_by_score(snapshot, &tied));
    let placed = Set::from_iter(simulated.placed.iter().map(|it| &it.pod));
    for group in groups {
        group.pods.retain(|pod| !placed.contains(&pod.key));
        group.model = group.pods.first().unwrap_or(&group.model).clone();
    }
}

/// Whether a pod of `free` that no reservation stops could take a tied group's place: one of higher priority that fits
/// on its node, or one that repels it from a wider domain and ignores stand-ins.
fn may_be_overtaken(snapshot: &ClusterSnapshot, tied: &EquivalenceGroup, free: &Batch<'_>) -> bool {
    let ignores_stand_ins = |other: &&EquivalenceGroup| !snapshot.volumes_of(&other.model).is_bound_by_reservations();
    let fits_on_its_node = |other: &&EquivalenceGroup| {
        tied.home.and_then(|home| PodCheck::new(snapshot, &other.model).fit_on(home).possible()).is_some()
    };
    let mut higher = free.groups.iter().take_while(|other| other.model.priority > tied.model.priority);
    let repelling = free.repelling(snapshot.index(), tied).into_iter().filter(|(_, key)| **key != *NODE_NAME);
    higher.any(fits_on_its_node) || repelling.filter_map(|(other, _)| free.groups.get(other)).any(ignores_stand_ins)
}

/// Searches one part of a batch, records the outcome, and leaves the best run that was found in the snapshot.
fn settle(
    snapshot: &mut ClusterSnapshot,
    part: &Batch<'_>,
    budget: &mut usize,
    effort: Effort,
    simulated: &mut SimulationResult,
) {
    let mut search = Search::new(part, budget);
    let mut verdict = search.settle(snapshot);
    if verdict == Verdict::Unknown {
        let (found, so_far) = if search.whole.is_some() { ("Every", Verdict::Yes) } else { ("No", Verdict::No) };
        let reason = format!(
            "{found} order that was tried places all pods, but the search gave up before it had tried them all."
        );
        if !simulated.note_unknown(snapshot, Unknown::new("Search", "gave-up", reason)) {
            verdict = so_far;
        }
    }
    if let (Some(_), Some(short)) = (&search.whole, &search.short) {
        snapshot.with_fork(|snapshot| {
            replay(snapshot, short);
            for pods in left_out(part, short) {
                simulated.note_stuck(snapshot, pods, verdict, effort);
            }
        });
    }
    let run = search.whole.or(search.short).unwrap_or_default();
    replay(snapshot, &run);
    simulated.note_placed(&run);
    preempt_or_leave(snapshot, left_out(part, &run), verdict, effort, simulated);
}

/// The pods of `part` that the run did not place, group by group.
fn left_out(part: &Batch<'_>, run: &Run<'_>) -> Vec<Vec<Pod>> {
    let placed = Set::from_iter(run.iter().map(|placement| &placement.pod.key));
    let unplaced =
        |group: &&EquivalenceGroup| group.pods.iter().filter(|pod| !placed.contains(&pod.key)).cloned().collect_vec();
    part.groups.iter().map(unplaced).filter(|pods| !pods.is_empty()).collect()
}

/// Lets the pods that are left preempt others, and records those that cannot as stuck. A victim's controller makes it
/// again, so it joins the queue.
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
                let choice = "Pods must be evicted, and the scheduler has a choice of victims.";
                if ways.next().is_some() && simulated.note_unknown(snapshot, Unknown::new("Search", "victims", choice))
                {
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
        simulated.note_stuck(snapshot, alike.into(), verdict, effort);
    }
}
