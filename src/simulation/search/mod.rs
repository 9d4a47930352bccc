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
use crate::simulation::pod_check::Check;
use crate::simulation::preemption::{Preemption, may_preempt, preemptions};
use crate::simulation::search::batch::{Batch, Kind, sort_into_kinds};
use crate::simulation::search::orders::{Run, Search, play_by_score, replay, split};
use crate::simulation::search::proof::{Proof, Prospect};
use crate::simulation::snapshot::Scene;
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
pub struct Forecast {
    pub verdict: Verdict,
    /// One way to place as many as were found a node.
    pub placed: Vec<Placed>,
    /// Those that are left then. If the verdict depends, those that another order leaves.
    pub stuck: Vec<Stuck>,
    /// Why the verdict is not a yes, or would not be, although no pod is stuck for it.
    pub doubts: BTreeSet<String>,
    pub assumptions: BTreeSet<String>,
}

impl Forecast {
    fn note_unknowns(&mut self, check: &Check<'_>) {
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

    /// Takes the pods that a run has left, with the scene as that run left it.
    fn leave(&mut self, scene: &Scene, pods: Vec<Pod>, verdict: Verdict, effort: Effort) {
        let Some(check) = pods.first().map(|pod| Check::new(scene, pod)) else { return };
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

/// The pods that the forecast places stay in the scene.
pub fn foresee(scene: &mut Scene, pods: Vec<Pod>, effort: Effort) -> Forecast {
    let (mut forecast, mut kinds) = (Forecast::default(), sort_into_kinds(scene, pods));
    place_tied(scene, &mut kinds, &mut forecast);
    for pod in kinds.iter().filter(|kind| kind.home.is_none()).flat_map(|kind| &kind.pods) {
        scene.release_room(&pod.key);
    }
    let batch = Batch::new(kinds.iter().filter(|kind| !kind.pods.is_empty()));
    let (proof, mut is_sure) = (Proof::new(scene.index(), &batch), true);
    for (position, kind) in batch.kinds.iter().enumerate() {
        let check = Check::new(scene, &kind.model);
        forecast.note_unknowns(&check);
        let prospect = if is_sure || !effort.details { proof.prospect(&check, position) } else { Prospect::Open };
        is_sure &= prospect == Prospect::Sure;
        if !effort.details && prospect == Prospect::Nowhere && is_beyond_help(scene, &batch, position) {
            forecast.leave(scene, kind.pods.clone(), Verdict::No, effort);
            return forecast;
        }
    }
    if is_sure {
        forecast.note(&if effort.details { play_by_score(scene, &batch.kinds) } else { Run::new() });
        return forecast;
    }
    let (parts, mut left) = (split(scene, &batch), effort.budget);
    for (position, part) in parts.iter().enumerate() {
        // One hard part must not use up the budget of all the others.
        let share = (left / (parts.len() - position)).max(left / 2);
        let mut budget = share;
        settle(scene, part, &mut budget, effort, &mut forecast);
        left -= share - budget;
    }
    forecast
}

/// Whether neither another pod of the batch nor an eviction could open a node for a kind of pod.
pub fn is_beyond_help(scene: &Scene, batch: &Batch<'_>, position: usize) -> bool {
    let may_evict = batch.kinds.get(position).is_some_and(|kind| may_preempt(scene, &kind.model));
    !may_evict && batch.helping(scene.index(), position).is_empty()
}

/// Places the pods that come before any other, and returns the rest.
pub fn after_tied(scene: &mut Scene, pods: Vec<Pod>) -> Vec<Pod> {
    let mut kinds = sort_into_kinds(scene, pods);
    place_tied(scene, &mut kinds, &mut Forecast::default());
    kinds.into_iter().flat_map(|kind| kind.pods).collect()
}

/// Berth holds the room of a pod that is tied to a node, so it goes first unless a pod that no hold stops may go there.
fn place_tied(scene: &mut Scene, kinds: &mut [Kind], forecast: &mut Forecast) {
    let (tied, free): (Vec<_>, Vec<_>) = kinds.iter().partition(|kind| kind.home.is_some());
    let (index, free) = (scene.index(), Batch::new(free));
    let may_be_overtaken = |Kind { model, home, .. }: &Kind| {
        let ignores_stand_ins = |other: &&Kind| !scene.volumes_of(&other.model).is_bound_by_reservations();
        let has_seat =
            |other: &&Kind| home.and_then(|home| Check::new(scene, &other.model).fit_on(home).possible()).is_some();
        let mut higher = free.kinds.iter().take_while(|other| other.model.priority > model.priority);
        let repelling = free.repelling(index, model).into_iter().filter(|(_, key)| **key != *NODE_NAME);
        higher.any(has_seat) || repelling.filter_map(|(other, _)| free.kinds.get(other)).any(ignores_stand_ins)
    };
    let tied = tied.into_iter().filter(|kind| index.policies().holds_room() && !may_be_overtaken(kind)).collect_vec();
    for check in tied.iter().map(|kind| Check::new(scene, &kind.model)) {
        forecast.note_unknowns(&check);
    }
    forecast.note(&play_by_score(scene, &tied));
    let placed = Set::from_iter(forecast.placed.iter().map(|it| &it.pod));
    for kind in kinds {
        kind.pods.retain(|pod| !placed.contains(&pod.key));
        kind.model = kind.pods.first().unwrap_or(&kind.model).clone();
    }
}

fn settle(scene: &mut Scene, part: &Batch<'_>, budget: &mut usize, effort: Effort, forecast: &mut Forecast) {
    let mut search = Search::new(part, budget);
    let verdict = search.settle(scene);
    let left_by = |run: &Run<'_>| {
        let placed = Set::from_iter(run.iter().map(|(pod, _)| &pod.key));
        let left = part
            .kinds
            .iter()
            .map(|kind| kind.pods.iter().filter(|pod| !placed.contains(&pod.key)).cloned().collect_vec());
        left.filter(|pods| !pods.is_empty()).collect_vec()
    };
    if verdict == Verdict::Unknown {
        forecast.doubt(match search.whole {
            Some(_) => {
                "Every order that was tried places all pods, but the search gave up before it had tried them all."
            }
            None => "No order that was tried places all pods, but the search gave up before it had tried them all.",
        });
    }
    if let (Some(_), Some(short)) = (&search.whole, &search.short) {
        scene.trying(|scene| {
            replay(scene, short);
            left_by(short).into_iter().for_each(|pods| forecast.leave(scene, pods, verdict, effort));
        });
    }
    let run = search.whole.or(search.short).unwrap_or_default();
    replay(scene, &run);
    forecast.note(&run);
    preempt_or_leave(scene, left_by(&run), verdict, effort, forecast);
}

/// A victim is made again by its controller, and so needs a node too.
fn preempt_or_leave(
    scene: &mut Scene,
    left: Vec<Vec<Pod>>,
    mut verdict: Verdict,
    effort: Effort,
    forecast: &mut Forecast,
) {
    let mut queue = VecDeque::from_iter(left.into_iter().map(VecDeque::from));
    while let Some(mut alike) = queue.pop_front() {
        while let Some(pod) = alike.front() {
            let mut evicts = Vec::new();
            if Check::new(scene, pod).best(&mut 0).is_no() {
                let mut ways = preemptions(scene, pod).into_iter();
                let Some(Preemption { victims, .. }) = ways.next() else { break };
                if ways.next().is_some() {
                    forecast.doubt("Pods must be evicted, and the scheduler has a choice of victims.");
                    verdict = Verdict::Unknown;
                }
                for victim in victims {
                    scene.remove(&victim.key);
                    forecast.placed.retain(|placed| placed.pod != victim.key);
                    queue.push_back([victim.successor()].into());
                    evicts.push(victim.key);
                }
            }
            let Some(booking) = Check::new(scene, pod).best(&mut 0).possible() else { break };
            forecast.placed.push(Placed { pod: pod.key.clone(), node: booking.node, evicts });
            scene.book(pod, booking);
            alike.pop_front();
        }
        forecast.leave(scene, alike.into(), verdict, effort);
    }
}
