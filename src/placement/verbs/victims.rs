//! Narrows preemption's choice to the candidates that evict the fewest tied pods.
//!
//! A pod whose volume is on its node cannot start anywhere else, where any other can.

use itertools::Itertools;

use super::preempt::Candidate;
use crate::placement::index::{Index, NodeId};

/// What evicting one candidate's victims costs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Cost {
    tied_pods: usize,
    pdb_violations: i64,
    highest_priority: i32,
}

/// Drops each useful candidate for which another evicts fewer tied pods. That one must be no worse by the scheduler's own
/// first criteria: disruption budgets, and the victims' priority.
pub(super) fn spare_tied_pods(
    index: &Index,
    candidates: &[Candidate<'_>],
    nodes: &[Option<NodeId>],
    useful: &mut [bool],
) {
    let cost_of = |Candidate { victims, pdb_violations, .. }: &Candidate<'_>, node: NodeId| {
        let residents = index.pods().residents_of(&index.nodes().get(node)?.node.name);
        let mut cost = Cost { tied_pods: 0, pdb_violations: *pdb_violations, highest_priority: i32::MIN };
        for victim in residents.filter(|resident| victims.contains(&resident.uid)).take(victims.len()) {
            cost.tied_pods += usize::from(victim.pod.is_some_and(|pod| index.has_lasting_tie(pod)));
            cost.highest_priority = cost.highest_priority.max(victim.priority);
        }
        Some(cost)
    };
    let all = candidates.iter().zip(nodes).zip(&*useful);
    let costs =
        all.map(|((candidate, node), useful)| if *useful { cost_of(candidate, (*node)?) } else { None }).collect_vec();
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
