//! Plans `berth evacuate`: which replicas leave some nodes, in which order and for where, and what stays.
//!
//! The moves are played one after another, because the replicas that have yet to move still keep their siblings away.

mod obstacles;
mod operators;
mod remedy;
mod replica;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use itertools::Itertools;
pub use operators::is_ready_before_it_has_the_data;
pub(super) use remedy::smallest_move_that;
pub use remedy::{SuggestedMove, smallest_move};
pub use replica::{LocalData, Replica, why_not_made_again};

use super::{ClusterSnapshot, Effort, Obstacle, Verdict, doubts_of_successors, simulate, stranded_without_berth};
use crate::diagnostics::{NotedMove, Peers, Replicated, WorkloadId, begun_moves};
use crate::placement::index::{ClaimEntry, Index, NodeId};
use crate::placement::model::{Key, Name, Set, Unknown};

/// What is to be evacuated.
pub struct Scope<'a> {
    pub nodes: Vec<NodeId>,
    /// Only this pod's replica is moved, and its node is not cordoned.
    pub pod: Option<&'a Key>,
    pub replicated: &'a Replicated,
    /// The workloads of which this run has moved a replica already.
    pub moved: &'a [WorkloadId],
}

#[derive(Default)]
pub struct EvacuationPlan {
    /// In the order in which they are made.
    pub moves: Vec<Move>,
    pub left: Vec<Left>,
    /// Every move finds a node in the plan, but a later one may not if the scheduler chooses otherwise.
    pub depends_on_choices: bool,
    pub unknowns: BTreeSet<Unknown>,
    pub assumptions: BTreeSet<String>,
}

pub struct Move {
    pub replica: Replica,
    /// Present if one of its claims has been deleted already.
    pub begun: Option<NotedMove>,
    /// Its operator must first make another replica the primary, which it does once the node is cordoned.
    pub is_primary: bool,
    pub to: Option<NodeId>,
    /// Why no node would take its successor.
    pub no_room: Option<Vec<Obstacle>>,
    /// What else rules the move out.
    pub refusal: Option<String>,
    /// A peer that is not Ready, and that no earlier move mends.
    pub waits_for: Option<String>,
}

/// Data that stays on its node.
pub struct Left {
    pub data: LocalData,
    pub reason: String,
}

/// Leaves the snapshot as it was.
pub fn plan_evacuation(snapshot: &mut ClusterSnapshot, scope: &Scope<'_>) -> EvacuationPlan {
    let mut plan = EvacuationPlan::default();
    let candidates = plan.find_replicas(snapshot.index(), scope);
    plan.add_those_with_a_copy(snapshot, scope, candidates);
    if scope.pod.is_none() {
        plan.add_drivers_last_copies(snapshot, &scope.nodes);
    }
    obstacles::refuse(snapshot, scope, &mut plan);
    snapshot.evacuating(&scope.nodes, |snapshot| plan.find_nodes(snapshot));
    plan
}

impl Move {
    fn new(replica: Replica, begun: Option<NotedMove>) -> Self {
        let is_primary = begun.is_none() && operators::is_primary(&replica.pod);
        Self { replica, begun, is_primary, to: None, no_room: None, refusal: None, waits_for: None }
    }
}

impl EvacuationPlan {
    /// The moves that have begun, and the replicas that their owners allow to be moved, in order. The rest is left.
    fn find_replicas(&mut self, index: &Index, scope: &Scope<'_>) -> Vec<Move> {
        let nodes = Set::from_iter(scope.nodes.iter().copied());
        let is_in_scope = |pod: Option<&Key>| scope.pod.is_none_or(|wanted| Some(wanted) == pod);
        let mut moves = Vec::new();
        for begun in all_begun_moves(index).into_iter().filter(|begun| is_in_scope(Some(&begun.pod))) {
            if let Some(replica) = Replica::of_begun(index, &begun).filter(|replica| nodes.contains(&replica.node)) {
                moves.push(Move::new(replica, Some(begun)));
            }
        }
        let taken = Set::from_iter(moves.iter().flat_map(|it| it.replica.claims.clone()));
        let is_here = |entry: &&ClaimEntry| {
            entry.home().is_some_and(|node| nodes.contains(&node)) && !taken.contains(&entry.claim.key)
        };
        for data in LocalData::of(index, index.claims().values().filter(is_here)) {
            if is_in_scope(data.pod.as_ref().map(|pod| &pod.key)) {
                match data.as_replica(index, scope.replicated) {
                    Ok(replica) => moves.push(Move::new(replica, None)),
                    Err(reason) => self.left.push(Left { data, reason }),
                }
            }
        }
        // A replica that is down goes before its peers, which would wait for it. The largest are the hardest to place.
        moves.sort_by_cached_key(|Move { replica, begun, is_primary, .. }| {
            (begun.is_none(), replica.pod.is_healthy(), *is_primary, Reverse(replica.bytes(index)))
        });
        moves
    }

    /// Leaves the last copies, and notes which peer each other move would wait for.
    fn add_those_with_a_copy(&mut self, snapshot: &ClusterSnapshot, scope: &Scope<'_>, candidates: Vec<Move>) {
        let index = snapshot.index();
        let peers = Peers::new(index);
        let namespace_of_broker = |workload: &WorkloadId| {
            if operators::is_ready_before_it_has_the_data(workload) { Some(workload.namespace.clone()) } else { None }
        };
        let begun = all_begun_moves(index);
        let with_moves = begun.iter().map(NotedMove::workload).chain(scope.moved.iter().cloned());
        let mut with_new_broker = Set::<Name>::from_iter(with_moves.filter_map(|it| namespace_of_broker(&it)));
        // By workload, the pods that will be Ready once a move that has begun or comes earlier is over.
        let unfinished = begun.iter().filter(|begun| begun.outcome(index).is_err());
        let mut recovering = unfinished.map(|begun| (begun.workload(), begun.pod.clone())).into_group_map();
        let mut earlier = Set::default();
        for mut candidate in candidates {
            let Replica { workload, pod, claims, .. } = &candidate.replica;
            let is_second_broker = namespace_of_broker(workload).is_some_and(|it| with_new_broker.contains(&it));
            let will_have_copy = recovering.get(workload).is_some_and(|pods| pods.iter().any(|peer| *peer != pod.key));
            let reason_to_stay = if candidate.begun.is_some() {
                None
            } else if !will_have_copy && !candidate.replica.has_copy(snapshot) {
                Some("it is the last copy: no peer is Ready with volumes of its own")
            } else if is_second_broker {
                Some(
                    "a Kafka broker is Ready before it has caught up; run this again once no partition is under-replicated",
                )
            } else {
                None
            };
            if let Some(reason) = reason_to_stay {
                let Replica { pod, node, claims, .. } = candidate.replica;
                self.left.push(Left { data: LocalData { pod: Some(pod), node, claims }, reason: reason.into() });
                continue;
            }
            let waits_for = peers.down(workload, &pod.key, claims).find(|peer| !earlier.contains(&peer.key));
            with_new_broker.extend(namespace_of_broker(workload));
            recovering.entry(workload.clone()).or_default().push(pod.key.clone());
            earlier.insert(pod.key.clone());
            candidate.waits_for = waits_for.map(|peer| peer.cause);
            self.moves.push(candidate);
        }
    }

    /// Adds the volumes that tie no pod to the nodes, but that their driver has nowhere else.
    fn add_drivers_last_copies(&mut self, snapshot: &mut ClusterSnapshot, nodes: &[NodeId]) {
        snapshot.with_fork(|snapshot| {
            for node in nodes {
                snapshot.drain(*node);
            }
            let index = snapshot.index();
            let mut seen = Set::default();
            for &node in nodes {
                let mut leave = |claim: Key, reason: String| {
                    if seen.insert(claim.clone()) {
                        self.left.push(Left { data: LocalData { pod: None, node, claims: vec![claim] }, reason });
                    }
                };
                for claim in snapshot.claims_lost_with(&[node]) {
                    if index.claims().find(&claim).is_some_and(|it| it.home().is_none() && !it.claim.terminating) {
                        leave(claim, "its driver has no replica on another node; have the driver move it".into());
                    }
                }
                let kept = snapshot.data_lost_with(&[node]).kept.into_iter().filter_map(|id| index.volumes().get(id));
                for (name, note) in kept.filter_map(|it| Some((&it.volume.name, it.volume.kept_by_release()?))) {
                    leave(note.claim_key(), format!("volume {name} is its last copy, which `berth release` has kept"));
                }
            }
        });
    }

    /// Plays the moves in order, and then asks whether the scheduler could choose nodes that leave a replica none.
    fn find_nodes(&mut self, snapshot: &mut ClusterSnapshot) {
        let needs_node = |it: &Move| !it.replica.claims.is_empty();
        let pods = self.moves.iter().filter(|it| needs_node(it)).map(|it| it.replica.pod.clone()).collect_vec();
        self.unknowns.extend(doubts_of_successors(snapshot.facts(), &pods));
        snapshot.with_fork(|snapshot| {
            for planned in self.moves.iter_mut().filter(|it| needs_node(it)) {
                let simulated = planned.replica.rebuild(snapshot);
                planned.to = simulated.placed.first().map(|placed| placed.node);
                if planned.to.is_none() {
                    planned.no_room = Some(simulated.stuck.into_iter().flat_map(|stuck| stuck.obstacles).collect());
                }
                self.unknowns.extend(simulated.unknowns);
                self.assumptions.extend(simulated.assumptions);
            }
        });
        self.depends_on_choices = snapshot.with_fork(|snapshot| {
            let moves = self.moves.iter().filter(|it| needs_node(it));
            let successors = moves.map(|it| it.replica.give_up(snapshot)).collect_vec();
            stranded_without_berth(snapshot, &successors).is_some()
                || simulate(snapshot, successors, Effort::TRIAL).verdict == Verdict::Depends
        });
    }
}

fn all_begun_moves(index: &Index) -> Vec<NotedMove> {
    let notes = index.volumes().values().filter_map(|entry| entry.volume.unfinished_move());
    let namespaces = BTreeSet::from_iter(notes.map(|(note, _)| &note.namespace));
    namespaces.into_iter().flat_map(|namespace| begun_moves(index, namespace)).collect()
}
