//! Looks for a way to place all of a batch, and for a way in which the scheduler would leave a pod without a node.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use itertools::Itertools;

use crate::placement::filters::Reason;
use crate::placement::index::{FigureRule, NodeId, NodeSet};
use crate::placement::model::{Bytes, CPU, MEMORY, POD_COUNT, Pod, Provisioning, Set};
use crate::simulation::pod_check::{Check, Seat, book_on};
use crate::simulation::search::batch::{Batch, Kind};
use crate::simulation::search::proof::{Proof, Prospect};
use crate::simulation::snapshot::Booking;
use crate::simulation::snapshot::Scene;
use crate::simulation::verdict::Verdict;

/// Above this many kinds, a batch is not split into the parts that cannot meet.
const MOST_KINDS: usize = 256;
/// Above this many pods, no search could try every order.
const MOST_SEARCHED: usize = 64;
const RANDOM_PROBES: usize = 16;
/// In nodes that are judged, which is the unit of a budget.
const COST_OF_STEP: usize = 60;

/// Pods in the order in which they got their nodes.
pub type Run<'k> = Vec<(&'k Pod, NodeId)>;

/// Places pods, kind after kind and then again, until none finds a node. They stay placed.
pub fn play<'k>(
    scene: &mut Scene,
    kinds: &[&'k Kind],
    mut choose: impl FnMut(&Check<'_>, &Kind) -> Option<Booking>,
) -> Run<'k> {
    let (mut run, mut queues) =
        (Run::new(), kinds.iter().map(|kind| (*kind, kind.pods.iter().peekable())).collect_vec());
    loop {
        let before = run.len();
        for (kind, queue) in &mut queues {
            while let Some((pod, booking)) =
                queue.peek().and_then(|pod| Some((*pod, choose(&Check::new(scene, pod), kind)?)))
            {
                run.push((pod, booking.node));
                scene.book(pod, booking);
                queue.next();
            }
        }
        if run.len() == before {
            return run;
        }
    }
}

/// As the scheduler is likely to.
pub fn play_by_score<'k>(scene: &mut Scene, kinds: &[&'k Kind]) -> Run<'k> {
    let mut from = 0;
    play(scene, kinds, |check, _| check.best(&mut from).possible())
}

pub fn replay(scene: &mut Scene, run: &Run<'_>) {
    for (pod, node) in run {
        book_on(scene, pod, *node);
    }
}

/// The nodes that a kind could ever go to.
fn eligible(scene: &Scene, batch: &Batch<'_>, position: usize, kind: &Kind) -> NodeSet {
    let check = Check::new(scene, &kind.model);
    let is_hopeless = !check.volumes.faults.is_empty() && batch.helping(scene.index(), position).is_empty();
    let nodes = check.candidates().take_while(|_| !is_hopeless);
    scene.index().nodes().set_of(nodes.filter(|node| check.fit_waiving(*node, Reason::may_lift).possible().is_some()))
}

/// Splits a batch into parts that can neither hinder nor help each other.
pub fn split<'k>(scene: &Scene, batch: &Batch<'k>) -> Vec<Batch<'k>> {
    let index = scene.index();
    let nodes =
        batch.kinds.iter().enumerate().map(|(position, kind)| eligible(scene, batch, position, kind)).collect_vec();
    let (alone, rest): (Vec<_>, Vec<_>) =
        batch.kinds.iter().copied().zip(nodes).partition(|(_, nodes)| nodes.count() == 0);
    let (kinds, nodes): (Vec<_>, Vec<_>) = rest.into_iter().unzip();
    let (rest, mut parts) = (Batch::new(kinds), alone.into_iter().map(|(kind, _)| Batch::new([kind])).collect_vec());
    if rest.kinds.len() > MOST_KINDS {
        parts.push(rest);
        return parts;
    }
    let shares = rest.kinds.iter().map(|kind| Check::new(scene, &kind.model).shares_storage()).collect_vec();
    let mut groups = Vec::from_iter(0..rest.kinds.len());
    for (one, (kind, own)) in rest.kinds.iter().zip(&nodes).enumerate() {
        let shares_with = |other: &Kind, too: bool| {
            let roams = kind.appetite.roaming > 0 || other.appetite.roaming > 0;
            (too && shares.get(one) == Some(&true)) || (roams && kind.appetite.bytes.min(other.appetite.bytes) > 0)
        };
        let meeting = itertools::izip!(&rest.kinds, &nodes, &shares)
            .positions(|(other, theirs, too)| theirs.meets(own) || shares_with(other, *too));
        let repelling = rest.repelling(index, &kind.model).into_iter().map(|(other, _)| other);
        let joined = meeting
            .chain(repelling)
            .chain(rest.helping(index, one))
            .filter_map(|other| groups.get(other).copied())
            .collect::<Set<_>>();
        let first = joined.iter().copied().min().unwrap_or(one);
        groups.iter_mut().filter(|group| joined.contains(group)).for_each(|group| *group = first);
    }
    let grouped = groups.into_iter().zip(rest.kinds).into_group_map().into_iter().sorted_by_key(|(group, _)| *group);
    parts.extend(grouped.map(|(_, kinds)| Batch::new(kinds)));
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

    /// Leaves the scene as it was.
    pub fn settle(&mut self, scene: &mut Scene) -> Verdict {
        let batch = self.batch;
        self.note(scene.trying(|scene| play_by_score(scene, &batch.kinds)));
        let is_confluent = |scene: &Scene, (position, kind): (usize, &&Kind)| {
            batch.is_confluent(&Check::new(scene, &kind.model), position)
        };
        let is_decided = batch.kinds.len() == 1 && batch.kinds.iter().enumerate().all(|kind| is_confluent(scene, kind));
        let is_decided = is_decided || self.short.as_ref().is_some_and(Run::is_empty);
        if self.whole.is_some() {
            let proof = Proof::new(scene.index(), batch);
            let is_sure = |(position, kind): (usize, &&Kind)| {
                proof.prospect(&Check::new(scene, &kind.model), position) == Prospect::Sure
            };
            if is_decided || batch.kinds.iter().enumerate().all(is_sure) {
                return Verdict::Yes;
            }
        } else {
            let mut fails_alone = |(position, kind): (usize, &&Kind)| {
                let is_telling =
                    is_confluent(scene, (position, kind)) && batch.helping(scene.index(), position).is_empty();
                is_telling && scene.trying(|scene| play_by_score(scene, &[kind]).len() < kind.pods.len())
            };
            if is_decided
                || batch.kinds.iter().enumerate().take(MOST_KINDS).any(&mut fails_alone)
                || self.exceeds_all_room(scene)
            {
                return Verdict::No;
            }
        }
        self.probe(scene);
        let is_exhaustive =
            batch.size() <= MOST_SEARCHED && self.explore(scene, &mut vec![0; batch.kinds.len()], &mut Run::new(), 0);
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
    fn exceeds_all_room(&self, scene: &Scene) -> bool {
        let (index, kinds) = (scene.index(), || self.batch.kinds.iter());
        let sets = kinds()
            .enumerate()
            .take(MOST_KINDS)
            .map(|(position, kind)| eligible(scene, self.batch, position, kind))
            .collect_vec();
        let nodes = scene
            .nodes()
            .filter(|(id, _)| kinds().len() > MOST_KINDS || sets.iter().any(|set| set.contains(*id)))
            .collect_vec();
        let asked = |of: &dyn Fn(&Kind) -> u64| {
            kinds().map(|kind| Bytes::from(of(kind)) * kind.pods.len() as Bytes).sum::<Bytes>()
        };
        let lacks = |resource| {
            let free = nodes.iter().map(|(id, _)| scene.free(*id, resource).map(Bytes::from));
            free.sum::<Option<Bytes>>()
                .is_some_and(|free| free < asked(&|kind| kind.model.requests.amounts.get(resource)))
        };
        // Only these are sure to take their bytes from a pool, and no other pod's.
        let (mut classes, mut bytes) = (Set::default(), 0);
        for kind in kinds().filter(|kind| kind.entangled.is_empty()) {
            let check = Check::new(scene, &kind.model);
            let pooled = check
                .volumes
                .unbound
                .iter()
                .filter(|it| it.available.is_none())
                .filter_map(|it| Some((it, it.metered()?)));
            for (unmade, class) in pooled.filter(|(_, class)| {
                class.allocates()
                    && index.figure_rule(class) == FigureRule::Required
                    && class.provisioning() == Provisioning::Thick
                    && class.class.replication.needs_pods_node()
            }) {
                classes.insert(class.class.name.clone());
                bytes += Bytes::from(class.cost_of(&unmade.spec)) * kind.pods.len() as Bytes;
            }
        }
        let pools =
            nodes.iter().flat_map(|(_, entry)| classes.iter().flat_map(|class| entry.pools_for(class))).unique();
        let spare: Bytes = scene.facts().capacity.pools(pools).map(|(_, pool)| pool.balance.expected.max(0)).sum();
        spare < bytes || [CPU, MEMORY, POD_COUNT].into_iter().any(lacks)
    }

    /// Tries the largest first and last, on the fullest and the emptiest nodes, and then at random.
    fn probe(&mut self, scene: &mut Scene) {
        let (mut dice, mut order) = (fastrand::Rng::with_seed(0), self.batch.kinds.clone());
        let cost = self.batch.size().saturating_mul(COST_OF_STEP + scene.nodes.len().min(400));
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
            let choose = |check: &Check<'_>, kind: &Kind| {
                let own = check.measure(&kind.appetite);
                let rate = |seat: &Seat| match round {
                    0..4 => {
                        check.room(seat, 0, 0).map_or(0.0, |room| room.capacity(&own))
                            * if round % 2 == 0 { -1.0 } else { 1.0 }
                    }
                    _ => dice.f64(),
                };
                check.pick(&mut from, rate).possible()
            };
            self.note(scene.trying(|scene| play(scene, &order, choose)));
        }
    }

    /// Tries every next pod on every node. `state` is the same for all orders of the same placements. Returns false if
    /// it stopped early.
    fn explore(&mut self, scene: &mut Scene, placed: &mut Vec<usize>, run: &mut Run<'k>, state: u64) -> bool {
        let mut moves = Vec::new();
        for (position, (kind, count)) in self.batch.kinds.iter().zip(placed.iter()).enumerate() {
            let Some(pod) = kind.pods.get(*count) else { continue };
            if !self.spend(COST_OF_STEP + scene.nodes.len()) {
                return false;
            }
            let (check, before) = (Check::new(scene, pod), moves.len());
            for seat in check.candidates().filter_map(|node| check.fit_on(node).possible()) {
                let next = state.wrapping_add(FixedState::default().hash_one((position, &seat)));
                moves.push((position, pod, next, (!self.seen.contains(&next)).then(|| check.booking(seat))));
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
        moves.into_iter().all(|(position, pod, next, booking)| {
            let Some(booking) = booking.filter(|_| self.seen.insert(next)) else { return true };
            run.push((pod, booking.node));
            placed.get_mut(position).into_iter().for_each(|count| *count += 1);
            let goes_on = self.spend(COST_OF_STEP)
                && scene.trying(|scene| {
                    scene.book(pod, booking);
                    self.explore(scene, placed, run, next)
                });
            placed.get_mut(position).into_iter().for_each(|count| *count -= 1);
            run.pop();
            goes_on
        })
    }
}
