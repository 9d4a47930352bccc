//! Findings about claims.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::pools::pool_subject;
use super::{Observation, Subject, with_moves};
use crate::answers::rebuilds::rebuild;
use crate::diagnostics::{ClaimProblem, ClaimProblemKind, Clash, claim_problems, clashes, classes_of, pool_usages};
use crate::placement::filters::Facts;
use crate::placement::index::ClaimEntry;
use crate::placement::model::{Bytes, Map, NODE_LEASE_NAMESPACE, Name};
use crate::placement::reservations::Reservation;
use crate::quantity::human;
use crate::simulation::ClusterSnapshot;
use crate::text::{counted, in_shell};

/// Each problem of a claim, and a heading for each node that causes some. Where its node is lost or does not answer, it
/// adds where the pod could be rebuilt.
pub fn problems(snapshot: &mut ClusterSnapshot) -> Vec<Observation> {
    let mut all = claim_problems(snapshot.facts());
    all.extend(oversized(snapshot.facts()));
    all.sort_by(|a, b| (&a.claim, a.kind).cmp(&(&b.claim, b.kind)));
    let prospects = prospects_of(snapshot, &all);
    let of_nodes = all.iter().filter_map(|it| Some(((it.node.clone()?, it.kind), it))).into_group_map();
    let headings = of_nodes.into_iter().filter_map(|((node, _), problems)| heading(snapshot, node, &problems));
    let headings = headings.collect_vec();

    let describe = |ClaimProblem { claim, kind, mut message, fix, node, shortfall, .. }| {
        if node.is_some()
            && let Some(prospect) = prospects.get(&claim.to_string())
        {
            message = format!("{message} {prospect}");
        }
        let subject = Subject::Claim(claim);
        let mut observation =
            Observation::new(kind.code(), subject.clone(), message, fix).following(node.map(Subject::Node));
        if kind.stops_its_pod() {
            observation.explains.push(subject);
        }
        // Of the claims that wait for one pool's space, the first stands for all.
        if kind == ClaimProblemKind::BlockedGrowth
            && let Some(shortfall) = shortfall
        {
            let pool = pool_subject(snapshot.facts(), shortfall.pool);
            observation = observation.explaining(pool.clone()).following(pool);
        }
        (observation, shortfall)
    };
    let of_claims = all.into_iter().map(describe).collect();
    headings.into_iter().chain(with_moves(snapshot, of_claims)).collect()
}

/// By claim, a sentence on where its pod could be rebuilt.
fn prospects_of(snapshot: &mut ClusterSnapshot, problems: &[ClaimProblem]) -> Map<String, String> {
    let is_lost = |claim| snapshot.index().claims().find(claim).is_some_and(|it| snapshot.loss_of(&it.claim).is_some());
    let affected = problems.iter().filter(|it| it.kind == ClaimProblemKind::NodeSilent || is_lost(&it.claim));
    let affected = affected.map(|problem| problem.claim.clone()).unique().collect_vec();
    let unreachable = snapshot.nodes().filter(|(_, entry)| entry.node.unreachable).map(|(id, _)| id).collect_vec();
    let rows = snapshot.with_fork(|snapshot| {
        for node in unreachable {
            snapshot.drain(node);
        }
        rebuild(snapshot, &affected).rows
    });
    rows.iter().flat_map(|row| row.claims.iter().map(move |claim| (claim.clone(), row.prospect()))).collect()
}

/// The root cause of some problems of one kind, which are all the node's.
fn heading(snapshot: &ClusterSnapshot, node: Name, problems: &[&ClaimProblem]) -> Option<Observation> {
    let first = problems.first()?;
    let claims = counted(problems.len(), "claim");
    let is_lost = |problem: &&ClaimProblem| {
        snapshot.index().claims().find(&problem.claim).is_some_and(|entry| snapshot.loss_of(&entry.claim).is_some())
    };
    let release = format!("berth release {}", in_shell(&node));
    let rebuild = "release it: its pods then start on other nodes with empty volumes, and the old volumes are kept.";
    let heading = |problem, fix| Observation::heading(first.kind.code(), Subject::Node(node.clone()), problem, fix);
    Some(match first.kind {
        ClaimProblemKind::Stranded if problems.iter().any(is_lost) => heading(
            format!("It has left the cluster, with {claims}."),
            format!("Bring the node back. If its disks will never return, {rebuild}"),
        )
        .with_command(release),
        ClaimProblemKind::Stranded => {
            heading(format!("It has left the cluster, and was to get {claims}."), first.fix.clone())
                .with_command(Subject::Claim(first.claim.clone()).command())
        }
        ClaimProblemKind::Wiped => heading(
            format!("It may have been re-imaged, with {claims}."),
            format!("Look at the node's disks. If they were wiped, {rebuild}"),
        )
        .with_command(format!("{release} --reimaged")),
        ClaimProblemKind::NodeSilent => heading(format!("It does not answer, and has {claims}."), first.fix.clone()),
        ClaimProblemKind::Unreachable => {
            heading(format!("It runs, but has no Node object. It has {claims}."), first.fix.clone())
                .with_command(format!("kubectl -n {NODE_LEASE_NAMESPACE} get lease {} -o yaml", in_shell(&node)))
        }
        ClaimProblemKind::NeverMade => {
            heading(format!("The driver there has made no volume for {claims}."), first.fix.clone())
                .with_command(Subject::Claim(first.claim.clone()).command())
                .following([Subject::Node(node.clone()), Subject::DriverOn(node.clone())])
        }
        _ => return None,
    })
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
pub fn shared_domains(facts: Facts<'_>) -> Vec<Observation> {
    let describe = |Clash { one, other, topology_key: key }: Clash<'_>| {
        let domain = facts.index.nodes().get(one.node()?)?.node.labels.get(key)?;
        let mut pair = [one, other];
        pair.sort_by_key(|it| &it.claim);
        let [a, b] = pair.map(Reservation::pod_key);
        let problem = format!(
            "Their claims {} and {} both have {key}={domain}, so only one of them can run.",
            pair[0].claim, pair[1].claim
        );
        let fix = "Relax the rule that keeps them apart, or rebuild one of them on another node with `berth evacuate`.";
        let subject = Subject::other(format!("pods {a} and {b}"), Subject::Pod(b.clone()).command());
        Some(Observation::new("ReplicasShareNode", subject, problem, fix).explaining([a, b].map(Subject::Pod)))
    };
    clashes(facts).into_iter().filter_map(describe).collect()
}
