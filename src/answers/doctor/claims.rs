//! Findings about claims.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Finding, finding, or_move};
use crate::answers::rebuilds::rebuild;
use crate::diagnostics::{ClaimProblem, ClaimProblemKind, Clash, claim_problems, clashes, classes_of, pool_usages};
use crate::placement::filters::Facts;
use crate::placement::index::ClaimEntry;
use crate::placement::model::{Bytes, Map, Name};
use crate::placement::reservations::Reservation;
use crate::quantity::human;
use crate::simulation::ClusterSnapshot;

/// A finding for each problem of a claim. Where its node is lost or does not answer, it adds where the pod could be rebuilt.
pub fn problems(snapshot: &mut ClusterSnapshot) -> Vec<Finding> {
    let mut all = claim_problems(snapshot.facts());
    all.extend(oversized(snapshot.facts()));
    all.sort_by(|a, b| (&a.claim, a.kind).cmp(&(&b.claim, b.kind)));
    let needs_rebuild = |problem: &&ClaimProblem| {
        problem.kind == ClaimProblemKind::NodeSilent
            || snapshot
                .index()
                .claims()
                .find(&problem.claim)
                .is_some_and(|entry| snapshot.loss_of(&entry.claim).is_some())
    };
    let affected = all.iter().filter(needs_rebuild).map(|problem| problem.claim.clone()).unique().collect_vec();
    let unreachable = snapshot.nodes().filter(|(_, entry)| entry.node.unreachable).map(|(id, _)| id).collect_vec();
    let rows = snapshot.with_fork(|snapshot| {
        for node in unreachable {
            snapshot.drain(node);
        }
        rebuild(snapshot, &affected).rows
    });
    let prospects =
        Map::from_iter(rows.iter().flat_map(|row| row.claims.iter().map(move |claim| (claim, row.prospect()))));
    let mut shortfalls = 0;
    let describe = |ClaimProblem { claim, kind, mut message, fix, shortfall, .. }| {
        let fix = or_move(snapshot, fix, shortfall, shortfalls);
        shortfalls += usize::from(shortfall.is_some());
        let is_of_node =
            matches!(kind, ClaimProblemKind::Stranded | ClaimProblemKind::Wiped | ClaimProblemKind::NodeSilent);
        if is_of_node && let Some(prospect) = prospects.get(&claim.to_string()) {
            message = format!("{message} {prospect}");
        }
        finding(kind.code(), format!("claim {claim}"), message, fix)
    };
    all.into_iter().map(describe).collect()
}

/// Claims without a node that no pool could ever hold.
fn oversized(facts @ Facts { index, .. }: Facts<'_>) -> Vec<ClaimProblem> {
    let mut largest = BTreeMap::<&Name, Bytes>::new();
    for usage in pool_usages(facts) {
        for class in classes_of(facts, usage.id) {
            let size = largest.entry(&class.class.name).or_default();
            *size = facts.capacity.pool(usage.id).map_or(0, |pool| pool.ceiling).max(usage.size).max(*size);
        }
    }
    let impossible = |ClaimEntry { claim, .. }: &ClaimEntry| {
        let class = index.class_of(claim)?;
        let has_known_sizes = !class.evidence.declared || class.policy.pool_size.is_some();
        if !class.concerns_berth() || !has_known_sizes || index.is_placed(claim) || claim.selected.is_some() {
            return None;
        }
        let size = *largest.get(&class.class.name)?;
        let cost = Bytes::from(class.cost_of(&claim.spec));
        if cost <= size {
            return None;
        }
        let message = format!(
            "It needs {}, but the largest pool of class {} holds {}.",
            human(cost),
            class.class.name,
            human(size)
        );
        Some(ClaimProblem::too_large(claim, message))
    };
    index.claims().values().filter_map(impossible).collect()
}

/// Pairs of pods that anti-affinity keeps apart, but whose volumes are in one topology domain.
pub fn shared_domains(facts: Facts<'_>) -> Vec<Finding> {
    let describe = |Clash { one, other, topology_key: key }: Clash<'_>| {
        let domain = facts.index.nodes().get(one.node()?)?.node.labels.get(key)?;
        let mut pair = [one, other];
        pair.sort_by_key(|it| &it.claim);
        let [a, b] = pair.map(Reservation::pod_key);
        let problem = format!(
            "Their claims {} and {} both have {key}={domain}, so only one of them can run.",
            pair[0].claim, pair[1].claim
        );
        let fix = "Relax the rule that keeps them apart, or copy one pod's data to a volume on another node.";
        Some(finding("ReplicasShareNode", format!("pods {a} and {b}"), problem, fix))
    };
    clashes(facts)
        .into_iter()
        .filter_map(describe)
        .sorted_by(|a, b| a.subject.cmp(&b.subject))
        .dedup_by(|a, b| a.subject == b.subject)
        .collect()
}
