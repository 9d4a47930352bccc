//! Implements the traits through which the filters read a snapshot.

use std::rc::Rc;

use itertools::Itertools;

use super::ClusterSnapshot;
use crate::placement::filters::{AssumedClaim, ClaimFault, Neighbor, PodSource, SpreadSource, VolumesByNode, WhatIf};
use crate::placement::index::{Index, NodeId, VolumeEntry, VolumeId};
use crate::placement::model::{
    AttachedVolume, Claim, ClaimSpec, Key, Map, Name, Pod, Requests, Rules, Selector, Set, Shared, Spread, Uid,
    VolumeAttachment,
};

/// A cluster has few sets of nodes that count for a spread. This bounds the memory if it has more.
const MAX_CACHED_DOMAIN_SETS: usize = 256;

/// How many nodes each domain of a spread constraint has.
pub(super) type DomainSizes = Rc<Map<Name, usize>>;

impl WhatIf for ClusterSnapshot {
    fn nodes_out(&self) -> &Set<NodeId> {
        &self.out
    }

    fn is_being_evacuated(&self, node: NodeId) -> bool {
        self.evacuated.contains(&node)
    }

    fn requested_on(&self, node: NodeId) -> Option<&Requests> {
        self.load(node)
    }

    fn pods_on(&self, node: NodeId) -> Box<dyn Iterator<Item = &Pod> + '_> {
        Box::new(self.running_on(node))
    }

    fn idle_attachments_on(&self, node: NodeId) -> &[AttachedVolume] {
        self.idle_attachments.get_or_init(|| idle_attachments(self.index())).get(&node).map_or(&[], Vec::as_slice)
    }

    fn other_user_of(&self, claim: &Key, asking: &Key) -> Option<&Pod> {
        let mut users = self.pods.users_of(claim);
        users.find(|it| it.pod.key != *asking && it.node.is_some_and(|node| !self.is_out(node))).map(|it| &it.pod)
    }

    fn had_reservations_on(&self, node: NodeId) -> bool {
        self.reserved_nodes.contains(&node)
    }

    fn is_still_reserved(&self, pod: &Key) -> bool {
        self.reserved_pods.contains(pod)
    }

    fn assumed_claim(&self, claim: &Key) -> Option<&AssumedClaim> {
        self.claims.get(claim)
    }

    fn has_lost_volume(&self, claim: &Key) -> bool {
        if self.out.is_empty() || matches!(self.claims.get(claim), Some(AssumedClaim::Bound(..))) {
            return false;
        }
        let index = self.index();
        index.claims().id(claim).is_some_and(|id| self.copies().is_volume_lost(index, id, self.outage()))
    }

    fn fault_of_loss(&self, claim: &Claim) -> Option<ClaimFault> {
        let loss = self.loss_of(claim)?;
        let problem = match loss.reimage_sign {
            Some(_) => format!("had its volume on node {}, which may have been re-imaged", loss.node),
            None => "has its volume on a node that is gone".into(),
        };
        Some(ClaimFault::new(&claim.key, problem, loss.advice()))
    }

    fn available_volumes(&self, class: &Name) -> Option<Rc<VolumesByNode>> {
        self.available.get(class).cloned()
    }

    fn is_taken(&self, volume: VolumeId) -> bool {
        self.taken.contains(&volume)
    }

    fn grown(&self, spec: &Shared<ClaimSpec>) -> Shared<ClaimSpec> {
        self.with_growth(spec)
    }
}

/// By node, the volumes that are attached there although no pod there uses them. Any other attachment goes with its pod.
fn idle_attachments(index: &Index) -> Map<NodeId, Vec<AttachedVolume>> {
    let mut by_node = Map::<_, Vec<_>>::default();
    for VolumeAttachment { node, volume } in index.volume_attachments() {
        let Some(VolumeEntry { volume, .. }) = index.volumes().find(volume) else { continue };
        let mut users = volume.claim.iter().flat_map(|claim| index.pods().users_of(claim));
        if !users.any(|pod| pod.node.as_ref() == Some(node))
            && let Some(id) = index.nodes().id(node)
        {
            by_node.entry(id).or_default().extend(volume.attached());
        }
    }
    by_node
}

/// The snapshot's pods, without the one that asks and without those on nodes that are out.
#[derive(Clone, Copy)]
pub struct Neighbors<'a> {
    snapshot: &'a ClusterSnapshot,
    asking: &'a Key,
}

impl Neighbors<'_> {
    fn counts(self, other: &Neighbor<'_>) -> bool {
        let is_asking = *other.name == self.asking.name && *other.namespace == self.asking.namespace;
        !is_asking && other.node.is_some_and(|node| !self.snapshot.is_out(node))
    }
}

impl<'a> PodSource<'a> for Neighbors<'a> {
    fn selected_by(self, namespace: &'a Name, selector: &'a Selector) -> impl Iterator<Item = Neighbor<'a>> {
        self.snapshot.pods.selected_by(namespace, selector).filter(move |other| self.counts(other))
    }

    fn wary_of(self, pod: &'a Pod) -> impl Iterator<Item = Neighbor<'a>> {
        self.snapshot.pods.wary_of(pod).filter(move |other| self.counts(other))
    }
}

impl<'a> SpreadSource<'a> for Neighbors<'a> {
    fn bound(self, namespace: &'a Name, selector: &'a Selector) -> impl Iterator<Item = (Uid, NodeId)> {
        let bound = self.selected_by(namespace, selector).filter(|other| other.reservation.is_none());
        bound.filter_map(|other| Some((other.uid, other.node?)))
    }

    fn has_empty_domain<T>(self, constraint: &Spread, rules: &Rules, occupied: &Map<&Name, T>) -> bool {
        occupied.len() < self.snapshot.count_domains(constraint, rules)
    }
}

impl ClusterSnapshot {
    pub fn neighbors_of<'a>(&'a self, pod: &'a Pod) -> Neighbors<'a> {
        Neighbors { snapshot: self, asking: &pod.key }
    }

    /// How many domains count for a pod's spread constraint. One whose nodes are all lost no longer does.
    pub fn count_domains(&self, constraint: &Spread, rules: &Rules) -> usize {
        let sizes = self.domain_sizes(constraint, rules);
        let lost = self.lost.iter().filter_map(|id| constraint.domain_of(rules, &self.index().nodes().get(*id)?.node));
        let wholly_lost = lost.counts().into_iter().filter(|(domain, count)| sizes.get(*domain) == Some(count));
        sizes.len() - wholly_lost.count()
    }

    /// Counts the nodes of each domain, including lost ones, or takes the counts from the cache.
    fn domain_sizes(&self, constraint: &Spread, rules: &Rules) -> DomainSizes {
        // The cache's key has only what decides which nodes count, so that many pods share an entry.
        let without_selector =
            |it: &Spread| Spread { topology_key: it.topology_key.clone(), selector: None, ..constraint.clone() };
        let deciding = Rules {
            spread: Shared::new(rules.required_spread().map(without_selector).collect()),
            node_selector: rules.node_selector.clone(),
            node_affinity: rules.node_affinity.clone(),
            tolerations: if constraint.honours_taints { rules.tolerations.clone() } else { Default::default() },
            ..Rules::default()
        };
        let mut cache = self.domains.borrow_mut();
        if cache.len() >= MAX_CACHED_DOMAIN_SETS {
            cache.clear();
        }
        let count = || {
            let domains = self.index().nodes().values().filter_map(|entry| constraint.domain_of(rules, &entry.node));
            Rc::new(domains.counts().into_iter().map(|(domain, count)| (domain.clone(), count)).collect())
        };
        cache.entry((constraint.topology_key.clone(), deciding)).or_insert_with(count).clone()
    }
}
