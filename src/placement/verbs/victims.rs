//! Narrows preemption's choice among the candidates that would let the pod in.

use itertools::Itertools;

use super::preempt::Candidate;
use crate::placement::index::{Index, NodeId};
use crate::placement::model::Pod;

/// What evicting one candidate's victims costs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Cost {
    tied_pods: usize,
    pdb_violations: i64,
    highest_priority: i32,
}

/// Drops the useful candidates that the scheduler might choose although another does less harm.
pub(super) fn narrow_choice(
    index: &Index,
    pod: &Pod,
    candidates: &[Candidate<'_>],
    nodes: &[Option<NodeId>],
    useful: &mut [bool],
) {
    let all = candidates.iter().zip(nodes).zip(&*useful);
    let costs = all
        .map(|((candidate, node), useful)| if *useful { cost_of(index, candidate, (*node)?) } else { None })
        .collect_vec();
    spare_tied_pods(&costs, useful);

    // Either the scheduler or Berth may be the first to see a nomination.
    let watched = index.pods().find(&pod.key).filter(|watched| watched.uid == pod.uid);
    if let Some(nominated) = pod.nominated().or(watched.and_then(Pod::nominated))
        && let Some(position) = candidates.iter().position(|candidate| candidate.node == &**nominated)
    {
        stay_with_nominated(position, candidates, &costs, useful);
    }
}

fn cost_of(index: &Index, Candidate { victims, pdb_violations, .. }: &Candidate<'_>, node: NodeId) -> Option<Cost> {
    let residents = index.pods().residents_of(&index.nodes().get(node)?.node.name);
    let mut cost = Cost { tied_pods: 0, pdb_violations: *pdb_violations, highest_priority: i32::MIN };
    for victim in residents.filter(|resident| victims.contains(&resident.uid)).take(victims.len()) {
        cost.tied_pods += usize::from(victim.pod.is_some_and(|pod| index.has_lasting_tie(pod)));
        cost.highest_priority = cost.highest_priority.max(victim.priority);
    }
    Some(cost)
}

/// Drops each candidate for which another evicts fewer tied pods, as those cannot start anywhere else. That one must be
/// no worse by the scheduler's own first criteria: disruption budgets, and the victims' priority.
fn spare_tied_pods(costs: &[Option<Cost>], useful: &mut [bool]) {
    let distinct = costs.iter().flatten().unique().collect_vec();
    for (cost, useful) in costs.iter().zip(useful) {
        let Some(cost) = cost.filter(|cost| cost.tied_pods > 0) else { continue };
        *useful = !distinct.iter().any(|other| {
            other.tied_pods < cost.tied_pods
                && other.pdb_violations <= cost.pdb_violations
                && other.highest_priority <= cost.highest_priority
        });
    }
}

/// Keeps only the candidate at `nominated`, unless the scheduler would rank another higher.
///
/// The scheduler can try a pod again before it has seen its own victims go. Of equal candidates it may then take another,
/// and empty two nodes for one pod.
fn stay_with_nominated(nominated: usize, candidates: &[Candidate<'_>], costs: &[Option<Cost>], useful: &mut [bool]) {
    let rank_of = |position: usize| {
        let cost = (*costs.get(position)?)?;
        Some((cost.pdb_violations, cost.highest_priority, candidates.get(position)?.victims.len()))
    };
    let lowest = useful.iter().positions(|useful| *useful).filter_map(rank_of).min();
    if useful.get(nominated) == Some(&true) && rank_of(nominated).is_some_and(|rank| Some(rank) == lowest) {
        for (position, useful) in useful.iter_mut().enumerate() {
            *useful = position == nominated;
        }
    }
}
