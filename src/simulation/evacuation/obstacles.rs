//! What rules a move out although a node would take its successor.

use itertools::Itertools;

use super::replica::{size_of_volume, template_of};
use super::{EvacuationPlan, Move, Replica, Scope};
use crate::diagnostics::blocked_evictions;
use crate::placement::filters::UNSCHEDULABLE;
use crate::placement::index::Index;
use crate::placement::model::{Key, Map, Set, Unknown};
use crate::quantity::human;
use crate::simulation::{ClusterSnapshot, PodCheck};

/// Gives each move that is ruled out its `refusal`, and the plan its doubts. A move that has begun can only go on.
pub fn refuse(snapshot: &mut ClusterSnapshot, scope: &Scope<'_>, plan: &mut EvacuationPlan) {
    let mut by_budget = refusals_by_budget(snapshot.index(), &plan.moves);
    for planned in plan.moves.iter_mut().filter(|planned| planned.begun.is_none()) {
        let Move { replica, is_primary, .. } = planned;
        plan.unknowns.extend(replica.claims.iter().filter_map(|claim| doubt_of_template(snapshot.index(), claim)));
        planned.refusal = if *is_primary && scope.pod.is_some() {
            Some("it is the primary; promote another instance first".into())
        } else {
            why_it_could_return(snapshot, scope, replica).or(by_budget.remove(&replica.pod.key))
        };
    }
}

/// By pod, the budget that would never let it be evicted. One that only waits for a pod to return is not that.
fn refusals_by_budget(index: &Index, moves: &[Move]) -> Map<Key, String> {
    let is_down = |it: &&Move| it.waits_for.is_some() || it.begun.is_some() || !it.replica.pod.is_healthy();
    let unsettled = Set::from_iter(moves.iter().filter(is_down).map(|it| &it.replica.workload));
    let of_unsettled = moves.iter().filter(|it| unsettled.contains(&it.replica.workload));
    let of_unsettled = Set::from_iter(of_unsettled.map(|it| &it.replica.pod.key));

    let pods = moves.iter().filter(|it| !it.is_primary).map(|it| &it.replica.pod).collect_vec();
    let mut refusals = Map::default();
    for blocked in blocked_evictions(index, &pods, |_| true) {
        if blocked.is_outdated || blocked.pods.iter().any(|pod| of_unsettled.contains(pod)) {
            continue;
        }
        for pod in blocked.pods {
            refusals.insert(pod.clone(), format!("disruption budget {}: {}", blocked.budget, blocked.reason));
        }
    }
    refusals
}

/// Present if nothing would keep the successor off the nodes that are evacuated.
fn why_it_could_return(snapshot: &mut ClusterSnapshot, scope: &Scope<'_>, replica: &Replica) -> Option<String> {
    let ignores_cordon = scope.pod.is_some() || replica.pod.rules.tolerates(&UNSCHEDULABLE);
    if !ignores_cordon {
        return None;
    }
    // Berth's own filter keeps it off its old node, but off no other.
    let bypasses_berth = snapshot.schedulers().bypasses_berth(&replica.pod.scheduler);
    let open = scope.nodes.iter().filter(|node| bypasses_berth || **node != replica.node);
    let node = snapshot.with_fork(|snapshot| {
        let successor = replica.give_up(snapshot);
        snapshot.register_pod(&successor);
        let check = PodCheck::new(snapshot, &successor);
        open.copied().find(|node| !check.fit_on(*node).is_no())
    })?;
    let why = match scope.pod {
        Some(_) => format!("scheduler {} does not call Berth", replica.pod.scheduler),
        None => "it tolerates a cordon".into(),
    };
    Some(format!("its successor could get {}, as {why}", snapshot.name_of(node)))
}

/// A claim that was expanded is made again at its template's size, which may be too small for the data.
fn doubt_of_template(index: &Index, claim: &Key) -> Option<Unknown> {
    let new = template_of(index, claim)?.bytes;
    let old = size_of_volume(index, claim);
    if new >= old {
        return None;
    }
    let reason = format!(
        "Claim {claim} has {}, but its StatefulSet would make it again with {}, which may not hold the data.",
        human(old.into()),
        human(new.into())
    );
    Some(Unknown::new("SmallerTemplate", claim, reason))
}
