//! Sorts pods that arrive together into equivalence groups, whose members no filter can tell apart.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::placement::filters::{
    Neighbor, NodeVolumeLimits, PodSource, VolumeRequirements, attracting_pods, conflicts,
};
use crate::placement::index::{Index, NodeId};
use crate::placement::model::{CPU, Key, MEMORY, Map, NODE_NAME, Name, Origin, Pod, Requests, Shared, Spread, Term};
use crate::simulation::pod_check::{PodCheck, only_node_of};
use crate::simulation::snapshot::{ClusterSnapshot, IndexedPod, PodIndex};

/// What one pod takes of a node.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PodFootprint {
    pub requests: Shared<Requests>,
    /// What its unbound claims would take from pools.
    pub bytes: u64,
    /// How many unbound claims it has.
    pub volumes: usize,
    /// How many volumes it has that may count against a node's limit.
    pub attachments: usize,
    /// The part of `bytes` that any other node may have to give too, for replicas.
    pub remote_replicas: u64,
}

impl PodFootprint {
    fn new(pod: &Pod, volumes: &VolumeRequirements<'_>) -> Self {
        let mut bytes = 0_u64;
        let mut remote_replicas = 0_u64;
        for claim in &volumes.unbound {
            let Some(class) = claim.metered() else { continue };
            let cost = class.cost_of(&claim.spec);
            bytes = bytes.saturating_add(cost);
            if class.class.replication.remote_replicas() > 0 {
                remote_replicas = remote_replicas.saturating_add(cost);
            }
        }
        Self {
            requests: pod.requests.clone(),
            bytes,
            volumes: volumes.unbound.len(),
            attachments: pod.claims.len() + pod.rules.disks.len(),
            remote_replicas,
        }
    }
}

/// Pods that no filter can tell apart.
pub struct EquivalenceGroup {
    /// The pod that is checked on behalf of all.
    pub model: Pod,
    pub pods: Vec<Pod>,
    pub footprint: PodFootprint,
    /// The only node that the pods' volumes allow, if they are tied to one.
    pub home: Option<NodeId>,
    /// The only node that they can go to for any reason, such as their DaemonSet.
    pub only_node: Option<NodeId>,
    /// The claims that other arriving pods also depend on, so that one pod's placement limits another's.
    pub entangled: Vec<Key>,
}

/// Groups the pods. The highest priority comes first, and then the largest footprint.
pub fn sort_into_groups(snapshot: &mut ClusterSnapshot, mut pods: Vec<Pod>) -> Vec<EquivalenceGroup> {
    pods.sort_by(|a, b| a.key.natural().cmp(&b.key.natural()));
    for pod in &pods {
        snapshot.register_pod(pod);
    }
    let snapshot = &*snapshot;
    let all_volumes = Vec::from_iter(pods.iter().map(|pod| snapshot.volumes_of(pod)));
    let users = pods.iter().zip(&all_volumes).flat_map(|(pod, volumes)| open_claims(snapshot, pod, volumes)).counts();
    let mut groups = Vec::<EquivalenceGroup>::new();
    let mut positions = Map::default();
    for (pod, volumes) in pods.into_iter().zip(all_volumes) {
        let entangled = open_claims(snapshot, &pod, &volumes).filter(|claim| users.get(claim) > Some(&1)).collect_vec();
        let labels = pod.labels.iter().filter(|(key, _)| snapshot.telling_keys.contains(*key));
        // All that a filter can see of a pod. Pods with an equal key form one group.
        let equivalence_key = (
            (pod.key.namespace.clone(), labels.map(|(key, value)| (key.clone(), value.clone())).collect_vec()),
            (
                pod.rules.clone(),
                pod.requests.clone(),
                pod.priority,
                pod.may_preempt,
                pod.node.clone(),
                pod.scheduler.clone(),
            ),
            (
                volumes.places().cloned().collect_vec(),
                NodeVolumeLimits::new(snapshot.view(), &pod).into_drivers(),
                volumes.unknown_ids(),
            ),
            volumes.unbound.iter().map(|it| it.spec.clone()).collect_vec(),
            (
                volumes.faults.clone(),
                volumes
                    .exclusive
                    .iter()
                    .filter(|it| snapshot.pods.users_of(it).next().is_some())
                    .cloned()
                    .collect_vec(),
                entangled.clone(),
            ),
        );
        let position = *positions.entry(equivalence_key).or_insert(groups.len());
        if let Some(group) = groups.get_mut(position) {
            group.pods.push(pod);
            continue;
        }
        let footprint = PodFootprint::new(&pod, &volumes);
        groups.push(EquivalenceGroup {
            home: volumes.home(),
            only_node: only_node_of(snapshot.index(), &pod, &volumes),
            model: pod.clone(),
            pods: vec![pod],
            footprint,
            entangled,
        });
    }
    groups.sort_by_key(|EquivalenceGroup { model, footprint, .. }| {
        Reverse((model.priority, footprint.bytes, model.requests.amounts.get(CPU), model.requests.amounts.get(MEMORY)))
    });
    groups
}

/// The claims that are yet to be made or that one pod alone may use, and the sources of clones that have no volume yet.
fn open_claims(
    snapshot: &ClusterSnapshot,
    pod: &Pod,
    volumes: &VolumeRequirements<'_>,
) -> impl Iterator<Item = Key> + use<> {
    let faulty = volumes.faults.iter().map(|fault| pod.key.sibling(&fault.claim));
    let sources = faulty.filter_map(|claim| match &snapshot.spec_of(&claim)?.origin {
        Some(Origin::Claim(source)) => Some(source.clone()),
        _ => None,
    });
    let unbound = volumes.unbound.iter().filter(|it| !it.is_anywhere(snapshot.index()));
    let own = unbound.map(|it| &it.claim).chain(&volumes.exclusive).cloned();
    own.chain(sources).sorted().dedup()
}

/// Equivalence groups, and how their rules relate them. A group is named by its position in `groups`.
pub struct Batch<'k> {
    pub groups: Vec<&'k EquivalenceGroup>,
    /// Each group's model, to be found by selectors.
    models: PodIndex,
    /// Each group's position, by its model's key.
    positions: Map<&'k Key, usize>,
    /// The positions of the groups by their only node. Those that can go to several are under `None`.
    by_only_node: Map<Option<NodeId>, Vec<usize>>,
}

impl<'k> Batch<'k> {
    pub fn new(groups: impl IntoIterator<Item = &'k EquivalenceGroup>) -> Self {
        let groups = Vec::from_iter(groups);
        let mut models = PodIndex::default();
        for group in &groups {
            models.replace(&group.model.key, Some(IndexedPod::new(group.model.clone(), None, None)));
        }
        let positions = groups.iter().enumerate().map(|(position, group)| (&group.model.key, position)).collect();
        let mut by_only_node = Map::<_, Vec<_>>::default();
        for (position, group) in groups.iter().enumerate() {
            by_only_node.entry(group.only_node).or_default().push(position);
        }
        Self { groups, models, positions, by_only_node }
    }

    /// The groups that can go to this node alone, or for `None` to several. Each comes with its position.
    pub(super) fn confined_to(&self, node: Option<NodeId>) -> impl Iterator<Item = (usize, &'k EquivalenceGroup)> {
        let positions = self.by_only_node.get(&node).into_iter().flatten();
        positions.filter_map(|position| Some((*position, *self.groups.get(*position)?)))
    }

    fn position_of(&self, model: Neighbor<'_>) -> Option<usize> {
        self.positions.get(&model.key()).copied()
    }

    /// The number of pods in all groups.
    pub(super) fn size(&self) -> usize {
        self.groups.iter().map(|group| group.pods.len()).sum()
    }

    /// The groups that keep a pod of this one out of their domain, each with the topology key. They do so by
    /// anti-affinity, a host port or an inline disk.
    pub(super) fn repelling<'s>(&'s self, index: &'s Index, group: &'s EquivalenceGroup) -> Vec<(usize, &'s Name)> {
        let pod = &group.model;
        let collides = |other: &Pod| {
            pod.requests.ports.iter().any(|port| port.collides_with(&other.requests.ports))
                || pod.rules.disks.iter().any(|disk| other.rules.disks.iter().any(|theirs| disk.conflicts_with(theirs)))
        };
        let to_compare = match group.only_node {
            _ if pod.requests.ports.is_empty() && pod.rules.disks.is_empty() => Vec::new(),
            Some(node) => self.confined_to(Some(node)).chain(self.confined_to(None)).collect(),
            None => self.groups.iter().copied().enumerate().collect(),
        };
        let by_port =
            to_compare.into_iter().filter(|(_, other)| collides(&other.model)).map(|(other, _)| (other, &*NODE_NAME));
        let by_term = conflicts(index, &self.models, pod, Term::is_required);
        let by_term = by_term.filter_map(|(other, term)| Some((self.position_of(other)?, &term.topology_key)));
        by_term.chain(by_port).sorted().dedup().collect()
    }

    /// The groups that the pod's required affinity selects.
    fn attracting(&self, index: &Index, pod: &Pod) -> Vec<usize> {
        attracting_pods(index, &self.models, pod).filter_map(|other| self.position_of(other)).collect()
    }

    /// The groups that one of the pod's spread constraints counts.
    pub(super) fn counted_by(&self, pod: &Pod, constraint: &Spread) -> Vec<usize> {
        let counted = constraint.counting().into_iter().flat_map(|it| self.models.selected_by(&pod.key.namespace, it));
        counted.filter_map(|other| self.position_of(other)).collect()
    }

    /// The other groups whose placement may make a node feasible for the group at `position`.
    pub(super) fn helping(&self, index: &Index, position: usize) -> Vec<usize> {
        let Some(EquivalenceGroup { model, entangled, .. }) = self.groups.get(position) else { return Vec::new() };
        let counted = model.rules.required_spread().flat_map(|constraint| self.counted_by(model, constraint));
        let to_compare = if entangled.is_empty() { &[] } else { self.groups.as_slice() };
        let sharing =
            to_compare.iter().positions(|other| other.entangled.iter().any(|claim| entangled.contains(claim)));
        counted.chain(self.attracting(index, model)).chain(sharing).filter(|other| *other != position).collect()
    }

    /// Whether the group at `position`, on its own, places the same number of pods whichever nodes are chosen.
    ///
    /// That holds for limits that nest: one for each node, and one for each domain of a single key.
    pub(super) fn is_confluent(&self, check: &PodCheck<'_>, position: usize) -> bool {
        let Some(group @ EquivalenceGroup { model, pods, entangled, .. }) = self.groups.get(position) else {
            return false;
        };
        let index = check.snapshot.index();
        let spreads = model.rules.required_spread().filter(|it| self.counted_by(model, it).contains(&position));
        let spreads = spreads.map(|constraint| &constraint.topology_key).collect_vec();
        let repelling = self.repelling(index, group).into_iter();
        let wide =
            repelling.filter(|(other, key)| *other == position && !index.nodes().is_node_key(key)).map(|(_, key)| key);
        let is_nested = spreads.len() <= 1 && wide.chain(spreads).all_equal();
        let is_free = entangled.is_empty() && !self.attracting(index, model).contains(&position);
        pods.len() == 1 || (is_nested && is_free && !check.shares_storage())
    }
}
