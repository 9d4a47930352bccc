//! Pods that arrive together, sorted into kinds whose members no filter can tell apart.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::placement::filters::{Neighbor, PodSource, VolumeRequirements, attracting_pods, conflicts};
use crate::placement::index::{Index, NodeId};
use crate::placement::model::{CPU, Key, MEMORY, Map, NODE_NAME, Name, Origin, Pod, Requests, Shared, Spread, Term};
use crate::simulation::pod_check::PodCheck;
use crate::simulation::snapshot::ClusterSnapshot;
use crate::simulation::snapshot::{IndexedPod, PodIndex};

/// What one pod takes of a node.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PodFootprint {
    pub requests: Shared<Requests>,
    pub bytes: u64,
    pub volumes: usize,
    /// Of the bytes, those that any other node may have to give too.
    pub remote_replicas: u64,
}

pub struct EquivalenceGroup {
    /// One of them, which speaks for all.
    pub model: Pod,
    pub pods: Vec<Pod>,
    pub footprint: PodFootprint,
    /// The one node that it can go to.
    pub home: Option<NodeId>,
    /// Its claims of which another pod's placement decides something.
    pub entangled: Vec<Key>,
}

/// The most important and the largest come first.
pub fn sort_into_groups(snapshot: &mut ClusterSnapshot, mut pods: Vec<Pod>) -> Vec<EquivalenceGroup> {
    pods.sort_by(|a, b| a.key.natural().cmp(&b.key.natural()));
    pods.iter().for_each(|pod| snapshot.expect(pod));
    let snapshot = &*snapshot;
    let all_wants = Vec::from_iter(pods.iter().map(|pod| snapshot.volumes_of(pod)));
    let users = pods.iter().zip(&all_wants).flat_map(|(pod, wants)| open_claims(snapshot, pod, wants)).counts();
    let (mut groups, mut positions) = (Vec::<EquivalenceGroup>::new(), Map::default());
    for (pod, wants) in pods.into_iter().zip(all_wants) {
        let entangled = open_claims(snapshot, &pod, &wants).filter(|claim| users.get(claim) > Some(&1)).collect_vec();
        let labels = pod.labels.iter().filter(|(key, _)| snapshot.telling_keys.contains(*key));
        let likeness = (
            (pod.key.namespace.clone(), labels.map(|(key, value)| (key.clone(), value.clone())).collect_vec()),
            (
                pod.rules.clone(),
                pod.requests.clone(),
                pod.priority,
                pod.may_preempt,
                pod.node.clone(),
                pod.scheduler.clone(),
            ),
            wants.places().cloned().collect_vec(),
            wants.unbound.iter().map(|it| it.spec.clone()).collect_vec(),
            (
                wants.faults.clone(),
                wants.exclusive.iter().filter(|it| snapshot.pods.users_of(it).next().is_some()).cloned().collect_vec(),
                entangled.clone(),
            ),
        );
        let position = *positions.entry(likeness).or_insert(groups.len());
        if let Some(group) = groups.get_mut(position) {
            group.pods.push(pod);
            continue;
        }
        let cost = |only_roaming: bool| {
            let classes = wants.unbound.iter().filter_map(|it| Some((it.metered()?, &it.spec)));
            let counted = classes.filter(|(class, _)| !only_roaming || class.class.replication.remote_replicas() > 0);
            counted.map(|(class, spec)| class.cost_of(spec)).fold(0, u64::saturating_add)
        };
        let footprint = PodFootprint {
            requests: pod.requests.clone(),
            bytes: cost(false),
            volumes: wants.unbound.len(),
            remote_replicas: cost(true),
        };
        groups.push(EquivalenceGroup { home: wants.home(), model: pod.clone(), pods: vec![pod], footprint, entangled });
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
    wants: &VolumeRequirements<'_>,
) -> impl Iterator<Item = Key> + use<> {
    let faulty = wants.faults.iter().map(|fault| pod.key.sibling(&fault.claim));
    let sources = faulty.filter_map(|claim| match &snapshot.spec_of(&claim)?.origin {
        Some(Origin::Claim(source)) => Some(source.clone()),
        _ => None,
    });
    let unbound = wants.unbound.iter().filter(|it| !it.is_anywhere(snapshot.index()));
    let own = unbound.map(|it| &it.claim).chain(&wants.exclusive).cloned();
    own.chain(sources).sorted().dedup()
}

/// Kinds, and how their rules relate them. A number is a kind's position.
pub struct Batch<'k> {
    pub groups: Vec<&'k EquivalenceGroup>,
    models: PodIndex,
    positions: Map<&'k Key, usize>,
}

impl<'k> Batch<'k> {
    pub fn new(groups: impl IntoIterator<Item = &'k EquivalenceGroup>) -> Self {
        let (groups, mut models) = (Vec::from_iter(groups), PodIndex::default());
        for group in &groups {
            models.replace(&group.model.key, Some(IndexedPod::new(group.model.clone(), None, None)));
        }
        let positions = groups.iter().enumerate().map(|(position, group)| (&group.model.key, position)).collect();
        Self { groups, models, positions }
    }

    fn position_of(&self, model: Neighbor<'_>) -> Option<usize> {
        self.positions.get(&model.key()).copied()
    }

    pub fn size(&self) -> usize {
        self.groups.iter().map(|group| group.pods.len()).sum()
    }

    /// The kinds that keep the pod out of their domain, by anti-affinity or by a host port, each with the domain's key.
    pub fn repelling<'s>(&'s self, index: &'s Index, pod: &'s Pod) -> Vec<(usize, &'s Name)> {
        let ports = &pod.requests.ports;
        let collides =
            |group: &&EquivalenceGroup| ports.iter().any(|port| port.collides_with(&group.model.requests.ports));
        let by_port =
            self.groups.iter().take_while(|_| !ports.is_empty()).positions(collides).map(|group| (group, &*NODE_NAME));
        let by_term = conflicts(index, &self.models, pod, Term::is_required);
        let by_term = by_term.filter_map(|(other, term)| Some((self.position_of(other)?, &term.topology_key)));
        by_term.chain(by_port).sorted().dedup().collect()
    }

    pub fn attracting(&self, index: &Index, pod: &Pod) -> Vec<usize> {
        attracting_pods(index, &self.models, pod).filter_map(|other| self.position_of(other)).collect()
    }

    pub fn counted_by(&self, pod: &Pod, constraint: &Spread) -> Vec<usize> {
        let counted = constraint.counting().into_iter().flat_map(|it| self.models.selected_by(&pod.key.namespace, it));
        counted.filter_map(|other| self.position_of(other)).collect()
    }

    /// The other kinds whose placement may open a node to this one.
    pub fn helping(&self, index: &Index, position: usize) -> Vec<usize> {
        let Some(EquivalenceGroup { model, entangled, .. }) = self.groups.get(position) else { return Vec::new() };
        let counted = model.rules.required_spread().flat_map(|constraint| self.counted_by(model, constraint));
        let sharing = self.groups.iter().take_while(|_| !entangled.is_empty());
        let sharing = sharing.positions(|other| other.entangled.iter().any(|claim| entangled.contains(claim)));
        counted.chain(self.attracting(index, model)).chain(sharing).filter(|other| *other != position).collect()
    }

    /// Whether, without the other kinds, as many of its pods run whichever nodes are chosen.
    ///
    /// That holds for limits that nest: one for each node, and one for each domain of a single key.
    pub fn is_confluent(&self, check: &PodCheck<'_>, position: usize) -> bool {
        let (index, Some(EquivalenceGroup { model, pods, entangled, .. })) =
            (check.snapshot.index(), self.groups.get(position))
        else {
            return false;
        };
        let spreads = model.rules.required_spread().filter(|it| self.counted_by(model, it).contains(&position));
        let spreads = spreads.map(|constraint| &constraint.topology_key).collect_vec();
        let repelling = self.repelling(index, model).into_iter();
        let wide =
            repelling.filter(|(other, key)| *other == position && !index.nodes().is_node_key(key)).map(|(_, key)| key);
        let is_nested = spreads.len() <= 1 && wide.chain(spreads).all_equal();
        let is_free = entangled.is_empty() && !self.attracting(index, model).contains(&position);
        pods.len() == 1 || (is_nested && is_free && !check.shares_storage())
    }
}
