//! Findings about pods that cannot run, and about replicas that could not once they are made.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::pools::unused_space;
use super::{Finding, finding, some_of};
use crate::answers::in_short;
use crate::placement::model::{Key, Pod};
use crate::simulation::{ClusterSnapshot, Effort, PendingPods, PodCheck, Stuck, Verdict, simulate};

const POD_CANNOT_RUN: &str = "PodCannotRun";

/// Also returns what could not be checked.
pub fn stuck(snapshot: &mut ClusterSnapshot) -> (Vec<Finding>, Vec<String>) {
    let cannot_run = |pod: &Key, why: &str| {
        finding(
            POD_CANNOT_RUN,
            format!("pod {pod}"),
            format!("{why}."),
            "Run `berth explain` on it, to see what would help.",
        )
    };
    let unstarted = snapshot.index().pods().values().map(|pod| (pod, snapshot.obstacles_to_starting(pod)));
    let unstarted = unstarted.filter(|(_, obstacles)| !obstacles.is_empty());
    let mut findings = Vec::from_iter(unstarted.map(|(pod, obstacles)| cannot_run(&pod.key, &in_short(&obstacles))));

    let pending_pods = PendingPods::due(snapshot);
    let (waiting, left_out) = pending_pods.worth_judging(snapshot);
    let of_rest =
        (left_out > 0).then(|| format!("{left_out} of the pods that wait, as there are too many for so many nodes."));
    let simulated = simulate(snapshot, waiting, Effort::FULL);
    let exists = |pod: &&Pod| snapshot.index().pods().any(&pod.key).is_some_and(|it| it.is_active());
    let (mut unbound, mut short_classes) = (Vec::new(), BTreeMap::new());
    for Stuck { pods, obstacles, .. } in simulated.stuck.iter().filter(|stuck| stuck.verdict == Verdict::No) {
        let (waiting, missing): (Vec<&Pod>, Vec<&Pod>) = pods.iter().partition(exists);
        if let Some(pod) = pods.first().filter(|_| obstacles.iter().any(|it| it.code.starts_with("no-space"))) {
            PodCheck::new(snapshot, pod)
                .classes()
                .for_each(|class| _ = short_classes.entry(class.clone()).or_insert(&pod.key));
        }
        let why = |pod: &Pod| match pods.first().filter(|first| first.key != pod.key) {
            Some(first) => format!("As for {}, {}", first.key.name, in_short(obstacles)),
            None => in_short(obstacles),
        };
        // A pod that is running now is left only because it would be evicted.
        findings.extend(
            waiting
                .into_iter()
                .filter(|pod| snapshot.index().pods().find(&pod.key).is_some_and(|it| it.uid == pod.uid))
                .map(|pod| cannot_run(&pod.key, &why(pod))),
        );
        unbound.extend(
            missing
                .into_iter()
                .filter_map(|pod| Some((pod.key.sibling(&pod.membership()?.0.into()), (pod, obstacles)))),
        );
    }
    for (set, replicas) in unbound.into_iter().into_group_map() {
        let names = replicas.iter().map(|(pod, _)| &pod.key.name).collect_vec();
        let why = replicas.first().map(|(_, obstacles)| in_short(obstacles)).unwrap_or_default();
        let problem = format!("It lacks {}, which could not run: {why}.", some_of(&names));
        findings.push(finding(
            "SetCanNeverBeComplete",
            format!("statefulset {set}"),
            problem,
            "Run `berth plan` to see what would help.",
        ));
    }
    findings.extend(short_classes.iter().filter_map(|(class, pod)| unused_space(snapshot.facts(), class, pod)));
    findings.sort_by(|a, b| a.id.cmp(&b.id));
    (findings, simulated.doubts.into_iter().chain(pending_pods.doubts).chain(of_rest).collect())
}
