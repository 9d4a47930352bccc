//! Findings about pods that cannot run, and about replicas that could not once they are made.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::pools::unused_space;
use super::{Checked, Observation, Subject, some_of};
use crate::answers::in_short;
use crate::placement::filters::Reason;
use crate::placement::index::Index;
use crate::placement::model::{Key, Name, Pod};
use crate::simulation::{
    ClusterSnapshot, Effort, Obstacle, PendingPods, PodCheck, Refusal, Stuck, Verdict, remedies, simulate,
};

/// For how many groups of stuck pods remedies are tried.
const MAX_ADVISED: usize = 10;
/// The codes of the obstacles that a class's driver causes when it does not work.
const OF_DRIVER: [&str; 3] = ["no-driver", "no-figure", "no-capacity-object"];

/// Reports bound pods that cannot start, pending pods that fit nowhere, and StatefulSets whose missing replicas would not.
pub fn stuck(snapshot: &mut ClusterSnapshot) -> Checked {
    let mut observations = Vec::new();
    for pod in snapshot.index().pods().values() {
        let obstacles = snapshot.obstacles_to_starting(pod);
        if !obstacles.is_empty() {
            let problem = format!("It cannot start: {}.", in_short(&obstacles));
            let fix = "Mend that, and the kubelet starts it.";
            observations.push(cannot_run(&pod.key, problem, fix).following(causes_of(snapshot, pod, &obstacles)));
        }
    }

    let mut pending_pods = PendingPods::due(snapshot);
    pending_pods.admit(snapshot);
    observations.extend(pending_pods.refusals.iter().flat_map(|refusal| refused(snapshot.index(), refusal)));
    let (waiting, left_out) = pending_pods.worth_simulating(snapshot);
    let simulated = simulate(snapshot, waiting, Effort::FULL);
    // Each class that lacks space, with the first pod that waits for it.
    let mut short_classes = BTreeMap::new();
    // Those that only wait for a lost or faulty claim come last, as another finding has their remedy.
    let stuck = simulated.stuck.iter().filter(|stuck| stuck.verdict == Verdict::No);
    let stuck = stuck.sorted_by_key(|stuck| stuck.obstacles.iter().all(|obstacle| obstacle.nodes == 0));
    for (position, group) in stuck.enumerate() {
        let Some(first) = group.pods.first() else { continue };
        if group.obstacles.iter().any(|obstacle| obstacle.code.starts_with("no-space")) {
            for class in PodCheck::new(snapshot, first).classes() {
                short_classes.entry(class.clone()).or_insert(&first.key);
            }
        }
        let advice = if position < MAX_ADVISED { remedies(snapshot, first) } else { Vec::new() };
        observations.extend(of_group(snapshot, group, &advice));
    }
    observations.extend(short_classes.iter().filter_map(|(class, pod)| unused_space(snapshot.facts(), class, pod)));

    let mut unchecked = simulated.unknowns.into_iter().chain(pending_pods.unknowns).map(|it| it.reason).collect_vec();
    if left_out > 0 {
        unchecked.push(format!("{left_out} of the pods that wait, as there are too many for so many nodes."));
    }
    Checked { observations, unchecked }
}

/// The first of some pods that are alike has the cause and the remedies, and the others follow from it.
fn of_group(snapshot: &ClusterSnapshot, Stuck { pods, obstacles, .. }: &Stuck, advice: &[String]) -> Vec<Observation> {
    let index = snapshot.index();
    let why = in_short(obstacles);
    let fix = if advice.is_empty() { "Mend one of those causes.".into() } else { advice.join(" Or else: ") };
    let exists = |pod: &&Pod| index.pods().any(&pod.key).is_some_and(|known| known.is_active());
    let (existing, missing): (Vec<&Pod>, Vec<&Pod>) = pods.iter().partition(exists);
    // Another UID means that the pod runs now, and is stuck only because the simulation has evicted it.
    let waiting = existing.into_iter().filter(|pod| index.pods().find_with_uid(&pod.key, pod.uid).is_some());

    let mut observations = Vec::new();
    let mut leader = None;
    for pod in waiting {
        let observation = cannot_run(&pod.key, format!("It finds no node: {why}."), &fix);
        let observation = observation.following(causes_of(snapshot, pod, obstacles)).following(leader.clone());
        // Of the pods that a class has no space for, the first stands for all. One whose claim can never fit is apart.
        let lacks_space =
            is_mostly(obstacles, &[Reason::NoSpace.code()]) && !PodCheck::new(snapshot, pod).exceeds_every_pool();
        let space = if lacks_space { classes_of(index, pod).map(Subject::SpaceOf).collect() } else { Vec::new() };
        let observation = observation.explaining(space.clone()).following(space);
        let subject = Subject::Pod(pod.key.clone());
        observations.push(if leader.is_none() { observation.explaining([subject.clone()]) } else { observation });
        leader.get_or_insert(subject);
    }
    let set_of = |pod: &Pod| Some(pod.key.sibling(&pod.membership()?.0.into()));
    for (set, replicas) in missing.into_iter().filter_map(|pod| Some((set_of(pod)?, pod))).into_group_map() {
        let names = replicas.iter().map(|pod| &pod.key.name).collect_vec();
        let problem = format!("It lacks {}, which could not run: {why}.", some_of(&names));
        let causes = replicas.iter().flat_map(|pod| causes_of(snapshot, pod, obstacles)).chain(leader.clone());
        observations.push(incomplete_set(set, problem, &fix).with_command("berth plan").following(causes));
    }
    observations
}

/// What may be the deeper cause: one of the pod's claims, its node, a class's driver, or a rule between two placed pods.
fn causes_of(snapshot: &ClusterSnapshot, pod: &Pod, obstacles: &[Obstacle]) -> Vec<Subject> {
    let index = snapshot.index();
    let mut causes = Vec::from_iter(pod.claim_keys().map(Subject::Claim));
    if let Some(home) = index.claims_of(pod).find_map(|entry| index.home_of(entry)) {
        if home.is_down() {
            causes.push(Subject::Node(home.name.clone()));
        } else if obstacles.iter().any(|it| it.code == Reason::Unschedulable.code()) {
            causes.push(Subject::Cordon(home.name.clone()));
        }
    }
    if is_mostly(obstacles, &OF_DRIVER) {
        causes.extend(classes_of(index, pod).map(Subject::Class));
    }
    causes.push(Subject::Pod(pod.key.clone()));
    causes
}

/// Whether no obstacle is on more nodes than one with these codes.
fn is_mostly(obstacles: &[Obstacle], codes: &[&str]) -> bool {
    let most_nodes = obstacles.iter().map(|obstacle| obstacle.nodes).max();
    obstacles.iter().any(|it| codes.contains(&&*it.code) && Some(it.nodes) == most_nodes)
}

fn classes_of(index: &Index, pod: &Pod) -> impl Iterator<Item = Name> {
    index.claims_of(pod).filter_map(|entry| Some(index.class_of(&entry.claim)?.class.name.clone()))
}

/// Reports the pods that wait for a claim that admission refuses, and the sets whose replicas it refuses.
fn refused(index: &Index, Refusal { keys, reason, .. }: &Refusal) -> Vec<Observation> {
    let fix = "Change the namespace's quota or limits, or the workload.";
    let (waiting, missing): (Vec<_>, Vec<_>) =
        keys.iter().partition(|key| index.pods().find(key).is_some_and(Pod::is_active));
    let mut observations =
        Vec::from_iter(waiting.into_iter().map(|pod| cannot_run(pod, format!("It waits, as {reason}."), fix)));
    let set_of = |pod: &&Key| pod.sibling(&pod.name.rsplit_once('-').map_or("", |(set, _)| set).into());
    for (set, pods) in &missing.into_iter().chunk_by(set_of) {
        let names = pods.map(|pod| &pod.name).collect_vec();
        let problem = format!("It lacks {}, which the API server refuses: {reason}.", some_of(&names));
        observations.push(incomplete_set(set, problem, fix));
    }
    observations
}

fn cannot_run(pod: &Key, problem: String, fix: &str) -> Observation {
    Observation::new("PodCannotRun", Subject::Pod(pod.clone()), problem, fix)
}

fn incomplete_set(set: Key, problem: String, fix: &str) -> Observation {
    Observation::new("SetCanNeverBeComplete", Subject::StatefulSet(set), problem, fix)
}
