//! Workloads that keep a majority through a loss, although some of their replicas find no node.
//!
//! For example, three replicas must each have their own zone, and there are three zones. When one zone is lost, two
//! replicas go on and the third has nowhere to go. That workload is *degraded*.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::diagnostics::{WorkloadId, is_lasting};
use crate::placement::filters::WhatIf;
use crate::placement::index::{Index, NodeId};
use crate::placement::model::{Key, Map, Pod, Set};
use crate::simulation::pod_check::PodCheck;
use crate::simulation::search::batch::{Batch, sort_into_groups};
use crate::simulation::search::proof::Proof;
use crate::simulation::search::{Effort, is_beyond_help, simulate};
use crate::simulation::snapshot::ClusterSnapshot;
use crate::simulation::verdict::Verdict;

/// Each new workload that is degraded takes a proof of its own. Past this many, the verdict is `depends`.
const MAX_NEW_WORKLOADS: usize = 50;

/// The workloads that a loss leaves degraded.
pub struct Degradation {
    pub workloads: Vec<DegradedWorkload>,
    /// The verdict on all of the pods, if those workloads may stay degraded.
    pub verdict: Verdict,
}

/// A workload that keeps its majority, although the `stuck` pods find no node.
pub struct DegradedWorkload {
    pub id: WorkloadId,
    pub count: ReplicaCount,
    pub stuck: Vec<Key>,
}

/// How many of a workload's replicas go on after a loss.
#[derive(Clone, Copy)]
pub struct ReplicaCount {
    /// Ready replicas that lose nothing, and new ones that find a node. A rebuilt one starts empty, and is not kept.
    pub kept: u64,
    pub all: u64,
}

impl ReplicaCount {
    fn is_majority(self) -> bool {
        self.kept > self.all / 2
    }
}

/// The replicas of every workload, in the real cluster.
pub struct Replicas {
    /// The active pods of each workload in the cluster.
    pods: Map<WorkloadId, Vec<Replica>>,
    /// How many instances each operator's resource has by its claims, whether or not they have a pod.
    instances: Map<WorkloadId, u64>,
}

/// One active pod of a workload.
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
            let node = index.node_of(&pod);
            let answers = |id: &NodeId| index.nodes().get(*id).is_some_and(|entry| !entry.node.is_down());
            let serving_on = if pod.ready { node.filter(answers) } else { None };
            by_workload.entry(workload).or_default().push(Replica { pod: pod.key, serving_on });
        }
        Self { pods: by_workload, instances: count_instances(index) }
    }
}

/// Counts each workload's instances by its claims. Claims that are named alike count as one instance each, if a pod
/// uses any of them.
fn count_instances(index: &Index) -> Map<WorkloadId, u64> {
    let claims = index.claims().values().map(|entry| &entry.claim).filter(|it| is_lasting(it) && !it.terminating);
    let by_pattern =
        claims.filter_map(|claim| Some(((WorkloadId::owning(claim)?, claim.key.without_ordinals()), claim)));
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

/// Finds the workloads that would be degraded. `pods` are all that need a node once the snapshot's nodes are out. It
/// leaves the snapshot as it was.
pub fn degradation(snapshot: &mut ClusterSnapshot, pods: &[Pod], effort: Effort) -> Degradation {
    // Pods that no node suits take nothing from the others, so those are simulated without them.
    let Triage { hopeless, others } = split_off_hopeless(snapshot, pods);
    let simulated =
        snapshot.with_fork(|snapshot| simulate(snapshot, others.clone(), Effort { details: false, ..effort }));
    let outcompeted = simulated.stuck.iter().flat_map(|stuck| &stuck.pods).collect_vec();

    let arriving = by_workload(snapshot, pods);
    let stuck = by_workload(snapshot, hopeless.iter().chain(outcompeted.iter().copied()));
    let stuck_count = hopeless.len() + outcompeted.len();
    let mut workloads = Vec::new();
    for (id, stuck) in stuck {
        let count = count_replicas(snapshot, &id, arriving.get(&id).map_or(&[], Vec::as_slice), &stuck);
        if count.is_majority() {
            workloads.push(DegradedWorkload { id, count, stuck: stuck.iter().map(|pod| pod.key.clone()).collect() });
        }
    }

    let are_all_degraded = workloads.iter().map(|workload| workload.stuck.len()).sum::<usize>() == stuck_count;
    let verdict = if !are_all_degraded {
        if hopeless.is_empty() { simulated.verdict } else { Verdict::No }
    } else if !simulated.unknowns.is_empty() {
        Verdict::Unknown
    } else if outcompeted.is_empty() || holds_in_every_order(snapshot, &others, &workloads) {
        Verdict::Yes
    } else {
        Verdict::Depends
    };
    Degradation { workloads, verdict }
}

/// Pods, by whether they have any chance of a node.
struct Triage {
    /// No node suits these, whatever the others do.
    hopeless: Vec<Pod>,
    others: Vec<Pod>,
}

fn split_off_hopeless(snapshot: &mut ClusterSnapshot, pods: &[Pod]) -> Triage {
    let groups = sort_into_groups(snapshot, pods.to_vec());
    let batch = Batch::new(&groups);
    let mut hopeless = Vec::new();
    let mut others = Vec::new();
    for (position, group) in batch.groups.iter().enumerate() {
        let check = PodCheck::new(snapshot, &group.model);
        let is_hopeless = !check.may_only_wait() && is_beyond_help(snapshot, &batch, position);
        if is_hopeless {
            hopeless.extend_from_slice(&group.pods);
        } else {
            others.extend_from_slice(&group.pods);
        }
    }
    Triage { hopeless, others }
}

/// Groups pods by their workload. Pods without a controller are left out.
fn by_workload<'a>(
    snapshot: &ClusterSnapshot,
    pods: impl IntoIterator<Item = &'a Pod>,
) -> BTreeMap<WorkloadId, Vec<&'a Pod>> {
    let pairs = pods.into_iter().filter_map(|pod| Some((WorkloadId::of_pod(snapshot.index(), pod)?, pod)));
    pairs.into_group_map().into_iter().collect()
}

/// Counts a workload's replicas. `arriving` are its pods that need a node, and `stuck` those that find none.
fn count_replicas(
    snapshot: &ClusterSnapshot,
    workload: &WorkloadId,
    arriving: &[&Pod],
    stuck: &[&Pod],
) -> ReplicaCount {
    let index = snapshot.index();
    let stuck = Set::from_iter(stuck.iter().map(|pod| &pod.key));
    let has_lost_data = |pod: &Pod| pod.claim_keys().any(|claim| snapshot.has_lost_volume(&claim));
    let replicas = snapshot.replicas.get_or_init(|| Replicas::new(index));
    let existing = replicas.pods.get(workload).map_or(&[][..], Vec::as_slice);

    let mut count = ReplicaCount { kept: 0, all: 0 };
    let mut scaled_away = 0;
    for Replica { pod, serving_on } in existing {
        if snapshot.scaled_away.contains(pod) {
            scaled_away += 1;
            continue;
        }
        let goes_on = serving_on.is_some_and(|node| !snapshot.is_out(node))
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

/// Whether the cluster has no active pod of this name.
fn is_new(index: &Index, pod: &Pod) -> bool {
    index.pods().any(&pod.key).is_none_or(|existing| !existing.is_active())
}

/// Where pods compete, another order may leave others without a node. This shows that each workload keeps its majority
/// all the same, and that every other pod finds a node.
fn holds_in_every_order(snapshot: &mut ClusterSnapshot, pods: &[Pod], degraded: &[DegradedWorkload]) -> bool {
    // These workloads have their majority even if none of their pods finds a node.
    let mut dispensable = Set::default();
    for (id, arriving) in by_workload(snapshot, pods) {
        if count_replicas(snapshot, &id, &arriving, &arriving).is_majority() {
            dispensable.insert(id);
        }
    }
    let needy = degraded.iter().filter(|workload| !dispensable.contains(&workload.id)).collect_vec();
    let is_of_neither = |workload: Option<WorkloadId>| {
        workload.is_none_or(|id| !dispensable.contains(&id) && needy.iter().all(|other| other.id != id))
    };
    if needy.len() > MAX_NEW_WORKLOADS || !are_sure_of_a_node(snapshot, pods.to_vec(), is_of_neither) {
        return false;
    }
    needy.iter().all(|workload| {
        let without_surplus = pods.iter().filter(|pod| !workload.stuck.contains(&pod.key)).cloned().collect();
        are_sure_of_a_node(snapshot, without_surplus, |id| id.as_ref() == Some(&workload.id))
    })
}

/// Whether the pods of the workloads that pass the test find a node, whatever the rest of `pods` take.
fn are_sure_of_a_node(
    snapshot: &mut ClusterSnapshot,
    pods: Vec<Pod>,
    test: impl Fn(Option<WorkloadId>) -> bool,
) -> bool {
    let groups = sort_into_groups(snapshot, pods);
    let batch = Batch::new(&groups);
    let proof = Proof::new(snapshot.index(), &batch);
    batch.groups.iter().enumerate().all(|(position, group)| {
        let matters = group.pods.iter().any(|pod| test(WorkloadId::of_pod(snapshot.index(), pod)));
        !matters || proof.prove(&PodCheck::new(snapshot, &group.model), position)
    })
}
