//! Findings about pods that cannot run, and about replicas that could not once they are made.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::pools::unused_space;
use super::{Checked, Finding, finding, some_of};
use crate::answers::in_short;
use crate::placement::index::Index;
use crate::placement::model::{Key, Name, Pod};
use crate::simulation::{ClusterSnapshot, Effort, Obstacle, PendingPods, PodCheck, Refusal, Stuck, Verdict, simulate};

const POD_CANNOT_RUN: &str = "PodCannotRun";

/// A replica that its StatefulSet has yet to create, and that could not run.
struct MissingReplica<'a> {
    name: &'a Name,
    obstacles: &'a [Obstacle],
}

/// Reports bound pods that cannot start, pending pods that fit nowhere, and StatefulSets whose missing replicas would not.
pub fn stuck(snapshot: &mut ClusterSnapshot) -> Checked {
    let mut findings = Vec::new();
    for pod in snapshot.index().pods().values() {
        let obstacles = snapshot.obstacles_to_starting(pod);
        if !obstacles.is_empty() {
            findings.push(cannot_run(&pod.key, &in_short(&obstacles)));
        }
    }

    let mut pending_pods = PendingPods::due(snapshot);
    pending_pods.admit(snapshot);
    findings.extend(pending_pods.refusals.iter().flat_map(|refusal| refused(snapshot.index(), refusal)));
    let (waiting, left_out) = pending_pods.worth_simulating(snapshot);
    let simulated = simulate(snapshot, waiting, Effort::FULL);
    let exists = |pod: &&Pod| snapshot.index().pods().any(&pod.key).is_some_and(|known| known.is_active());
    let mut missing_by_set = BTreeMap::<Key, Vec<MissingReplica<'_>>>::new();
    // Each class that lacks space, with the first pod that waits for it.
    let mut short_classes = BTreeMap::new();
    for Stuck { pods, obstacles, .. } in simulated.stuck.iter().filter(|stuck| stuck.verdict == Verdict::No) {
        let Some(first) = pods.first() else { continue };
        if obstacles.iter().any(|obstacle| obstacle.code.starts_with("no-space")) {
            for class in PodCheck::new(snapshot, first).classes() {
                short_classes.entry(class.clone()).or_insert(&first.key);
            }
        }
        let (waiting, missing): (Vec<&Pod>, Vec<&Pod>) = pods.iter().partition(exists);
        for pod in waiting {
            // Another UID means that the pod runs now, and is stuck only because the simulation has evicted it.
            if snapshot.index().pods().find(&pod.key).is_none_or(|known| known.uid != pod.uid) {
                continue;
            }
            let why = if pod.key == first.key {
                in_short(obstacles)
            } else {
                format!("As for {}, {}", first.key.name, in_short(obstacles))
            };
            findings.push(cannot_run(&pod.key, &why));
        }
        for pod in missing {
            let Some((set, ..)) = pod.membership() else { continue };
            let replica = MissingReplica { name: &pod.key.name, obstacles };
            missing_by_set.entry(pod.key.sibling(&set.into())).or_default().push(replica);
        }
    }
    findings.extend(missing_by_set.iter().map(|(set, replicas)| incomplete_set(set, replicas)));
    findings.extend(short_classes.iter().filter_map(|(class, pod)| unused_space(snapshot.facts(), class, pod)));
    findings.sort_by(|a, b| a.id.cmp(&b.id));

    findings.dedup_by(|a, b| a.id == b.id);
    let mut unchecked = simulated.unknowns.into_iter().chain(pending_pods.unknowns).map(|it| it.reason).collect_vec();
    if left_out > 0 {
        unchecked.push(format!("{left_out} of the pods that wait, as there are too many for so many nodes."));
    }
    Checked { findings, unchecked }
}

/// Reports the pods that wait for a claim that admission refuses, and the sets whose replicas it refuses.
fn refused(index: &Index, Refusal { keys, reason, .. }: &Refusal) -> Vec<Finding> {
    let (waiting, missing): (Vec<_>, Vec<_>) =
        keys.iter().partition(|key| index.pods().find(key).is_some_and(Pod::is_active));
    let mut findings = Vec::from_iter(waiting.into_iter().map(|pod| cannot_run(pod, reason)));
    let set_of = |pod: &&Key| pod.sibling(&pod.name.rsplit_once('-').map_or("", |(set, _)| set).into());
    for (set, pods) in &missing.into_iter().chunk_by(set_of) {
        let names = pods.map(|pod| &pod.name).collect_vec();
        let problem = format!("It lacks {}, which the API server refuses: {reason}.", some_of(&names));
        let fix =
            "Change the namespace's quota or limits, or the set. `kubectl describe` on the set shows the refusal.";
        findings.push(finding("SetCanNeverBeComplete", format!("statefulset {set}"), problem, fix));
    }
    findings
}

fn cannot_run(pod: &Key, why: &str) -> Finding {
    finding(
        POD_CANNOT_RUN,
        format!("pod {pod}"),
        format!("{why}."),
        "Run `berth explain` on it, to see what would help.",
    )
}

fn incomplete_set(set: &Key, replicas: &[MissingReplica<'_>]) -> Finding {
    let names = replicas.iter().map(|replica| replica.name).collect_vec();
    let why = replicas.first().map(|replica| in_short(replica.obstacles)).unwrap_or_default();
    let problem = format!("It lacks {}, which could not run: {why}.", some_of(&names));
    finding("SetCanNeverBeComplete", format!("statefulset {set}"), problem, "Run `berth plan` to see what would help.")
}
