//! Workloads that keep a majority through a loss, although some of their replicas find no node.
//!
//! For example, three replicas must each have their own zone, and there are three zones. When one zone is lost, two
//! replicas go on and the third has nowhere to go. That workload is *degraded*.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::placement::filters::WhatIf;
use crate::placement::index::{Index, NodeId};
use crate::placement::model::{Key, Map, Pod, Set};
use crate::simulation::pod_check::Check;
use crate::simulation::search::batch::{Batch, sort_into_kinds};
use crate::simulation::search::proof::{Proof, Prospect};
use crate::simulation::search::{Effort, foresee, is_beyond_help};
use crate::simulation::snapshot::Scene;
use crate::simulation::verdict::Verdict;
use crate::survey::{WorkloadId, is_lasting, without_ordinals};

/// Each new workload that is degraded takes a proof of its own. Past this many, the verdict is `depends`.
const MAX_NEW_WORKLOADS: usize = 50;

pub struct Degradation {
    pub workloads: Vec<DegradedWorkload>,
    /// The verdict on all of the pods, if those workloads may stay degraded.
    pub verdict: Verdict,
}

pub struct DegradedWorkload {
    pub id: WorkloadId,
    pub count: ReplicaCount,
    pub stuck: Vec<Key>,
}

#[derive(Clone, Copy)]
pub struct ReplicaCount {
    /// Those that are Ready and lose nothing, and new ones that find a node. One that is rebuilt starts empty.
    pub kept: u64,
    pub all: u64,
}

impl ReplicaCount {
    fn is_majority(self) -> bool {
        self.kept > self.all / 2
    }
}

pub struct Replicas {
    /// The active pods of each workload in the cluster.
    pods: Map<WorkloadId, Vec<Replica>>,
    /// How many instances each operator's resource has by its claims, whether or not they have a pod.
    instances: Map<WorkloadId, u64>,
}

struct Replica {
    pod: Key,
    /// Its node, if it is Ready.
    serving_on: Option<NodeId>,
}

impl Replicas {
    fn new(index: &Index) -> Self {
        let mut by_workload = Map::<_, Vec<_>>::default();
        for pod in index.pods().all().filter(Pod::is_active) {
            let Some(workload) = WorkloadId::of_pod(index, &pod) else { continue };
            let node = pod.node.as_ref().and_then(|name| index.nodes().id(name));
            let answers = |id: &NodeId| index.nodes().get(*id).is_some_and(|entry| !entry.node.is_down());
            let serving_on = if pod.ready { node.filter(answers) } else { None };
            by_workload.entry(workload).or_default().push(Replica { pod: pod.key, serving_on });
        }
        Self { pods: by_workload, instances: count_instances(index) }
    }
}

/// Claims that are named alike count as one instance each, if a pod uses any of them.
fn count_instances(index: &Index) -> Map<WorkloadId, u64> {
    let claims = index.claims().values().map(|entry| &entry.claim).filter(|it| is_lasting(it) && !it.terminating);
    let by_pattern =
        claims.filter_map(|claim| Some(((WorkloadId::owning(claim)?, without_ordinals(&claim.key)), claim)));
    let mut instances = Map::<_, u64>::default();
    for ((workload, _), alike) in by_pattern.into_group_map() {
        let users = alike.iter().flat_map(|claim| index.pods().users_of(&claim.key).filter(|pod| pod.is_active()));
        let users = users.unique_by(|pod| pod.uid).count();
        let unused = alike.iter().filter(|claim| !index.pods().users_of(&claim.key).any(Pod::is_active)).count();
        if users > 0 {
            let count = instances.entry(workload).or_default();
            *count = (*count).max((users + unused) as u64);
        }
    }
    instances
}

/// `pods` are all that need a node once the scene's nodes are out. It leaves the scene as it was.
pub fn degradation(scene: &mut Scene, pods: &[Pod], effort: Effort) -> Degradation {
    // Pods that no node suits take nothing from the others, so those are judged without them.
    let (hopeless, others) = split_off_hopeless(scene, pods);
    let forecast = scene.trying(|scene| foresee(scene, others.clone(), Effort { details: false, ..effort }));
    let outcompeted = forecast.stuck.iter().flat_map(|stuck| &stuck.pods).collect_vec();

    let arriving = by_workload(scene, pods);
    let stuck = by_workload(scene, hopeless.iter().chain(outcompeted.iter().copied()));
    let stuck_count = hopeless.len() + outcompeted.len();
    let mut workloads = Vec::new();
    for (id, stuck) in stuck {
        let count = count_replicas(scene, &id, arriving.get(&id).map_or(&[], Vec::as_slice), &stuck);
        if count.is_majority() {
            workloads.push(DegradedWorkload { id, count, stuck: stuck.iter().map(|pod| pod.key.clone()).collect() });
        }
    }

    let are_all_degraded = workloads.iter().map(|workload| workload.stuck.len()).sum::<usize>() == stuck_count;
    let verdict = if !are_all_degraded {
        if hopeless.is_empty() { forecast.verdict } else { Verdict::No }
    } else if !forecast.doubts.is_empty() {
        Verdict::Unknown
    } else if outcompeted.is_empty() || holds_in_every_order(scene, &others, &workloads) {
        Verdict::Yes
    } else {
        Verdict::Depends
    };
    Degradation { workloads, verdict }
}

/// Returns the pods that no node suits whatever the others do, and the others.
fn split_off_hopeless(scene: &mut Scene, pods: &[Pod]) -> (Vec<Pod>, Vec<Pod>) {
    let kinds = sort_into_kinds(scene, pods.to_vec());
    let batch = Batch::new(&kinds);
    let mut hopeless = Vec::new();
    let mut others = Vec::new();
    for (position, kind) in batch.kinds.iter().enumerate() {
        let check = Check::new(scene, &kind.model);
        let is_hopeless = !check.may_only_wait() && is_beyond_help(scene, &batch, position);
        if is_hopeless { &mut hopeless } else { &mut others }.extend(kind.pods.iter().cloned());
    }
    (hopeless, others)
}

/// Pods without a controller are left out.
fn by_workload<'a>(scene: &Scene, pods: impl IntoIterator<Item = &'a Pod>) -> BTreeMap<WorkloadId, Vec<&'a Pod>> {
    let pairs = pods.into_iter().filter_map(|pod| Some((WorkloadId::of_pod(scene.index(), pod)?, pod)));
    pairs.into_group_map().into_iter().collect()
}

/// `arriving` are the workload's pods that need a node, and `stuck` those that find none.
fn count_replicas(scene: &Scene, workload: &WorkloadId, arriving: &[&Pod], stuck: &[&Pod]) -> ReplicaCount {
    let index = scene.index();
    let stuck = Set::from_iter(stuck.iter().map(|pod| &pod.key));
    let has_lost_data = |pod: &Pod| pod.claim_keys().any(|claim| scene.has_lost_volume(&claim));
    let replicas = scene.replicas.get_or_init(|| Replicas::new(index));
    let existing = replicas.pods.get(workload).map_or(&[][..], Vec::as_slice);

    let mut count = ReplicaCount { kept: 0, all: 0 };
    let mut scaled_away = 0;
    for Replica { pod, serving_on } in existing {
        if scene.scaled_away.contains(pod) {
            scaled_away += 1;
            continue;
        }
        let goes_on = serving_on.is_some_and(|node| !scene.is_out(node))
            && !stuck.contains(pod)
            && !index.pods().find(pod).is_some_and(has_lost_data);
        count.all += 1;
        count.kept += u64::from(goes_on);
    }
    for pod in arriving.iter().filter(|pod| is_new(index, pod)) {
        count.all += 1;
        count.kept += u64::from(!stuck.contains(&pod.key) && !has_lost_data(pod));
    }
    // The replicas that it lacks count too.
    let wanted = match workload.stateful_set(index) {
        Some(set) => (set.ordinals.end - set.ordinals.start).saturating_sub(scaled_away),
        None => replicas.instances.get(workload).copied().unwrap_or(0),
    };
    count.all = count.all.max(wanted);
    count
}

fn is_new(index: &Index, pod: &Pod) -> bool {
    index.pods().any(&pod.key).is_none_or(|existing| !existing.is_active())
}

/// Where pods compete, another order may leave others without a node. This shows that each workload keeps its majority
/// all the same, and that every other pod finds a node.
fn holds_in_every_order(scene: &mut Scene, pods: &[Pod], degraded: &[DegradedWorkload]) -> bool {
    // These workloads have their majority even if none of their pods finds a node.
    let mut dispensable = Set::default();
    for (id, arriving) in by_workload(scene, pods) {
        if count_replicas(scene, &id, &arriving, &arriving).is_majority() {
            dispensable.insert(id);
        }
    }
    let needy = degraded.iter().filter(|workload| !dispensable.contains(&workload.id)).collect_vec();
    let is_of_neither = |workload: Option<WorkloadId>| {
        workload.is_none_or(|id| !dispensable.contains(&id) && needy.iter().all(|other| other.id != id))
    };
    if needy.len() > MAX_NEW_WORKLOADS || !are_sure_of_a_node(scene, pods.to_vec(), is_of_neither) {
        return false;
    }
    needy.iter().all(|workload| {
        let without_surplus = pods.iter().filter(|pod| !workload.stuck.contains(&pod.key)).cloned().collect();
        are_sure_of_a_node(scene, without_surplus, |id| id.as_ref() == Some(&workload.id))
    })
}

/// Whether the pods of the workloads that pass the test find a node, whatever the rest of `pods` take.
fn are_sure_of_a_node(scene: &mut Scene, pods: Vec<Pod>, test: impl Fn(Option<WorkloadId>) -> bool) -> bool {
    let kinds = sort_into_kinds(scene, pods);
    let batch = Batch::new(&kinds);
    let proof = Proof::new(scene.index(), &batch);
    batch.kinds.iter().enumerate().all(|(position, kind)| {
        let matters = kind.pods.iter().any(|pod| test(WorkloadId::of_pod(scene.index(), pod)));
        !matters || proof.prospect(&Check::new(scene, &kind.model), position) == Prospect::Sure
    })
}
