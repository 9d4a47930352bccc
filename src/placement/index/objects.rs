//! The [`Index`] itself, and the read-only questions that span several of its tables.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::changes::Event;
use super::classes::ClassEntry;
use super::driver_volumes::DriverVolumeEntry;
use super::nodes::{NodeId, Nodes, Reach};
use super::outdated::Outdated;
use super::parts::PartEntry;
use super::pods::Pods;
use super::pools::{PoolEntry, PoolIds};
use super::storage::{ClaimEntry, ClaimId, VolumeEntry, VolumeId};
use super::views::Views;
use crate::placement::model::durations::PROVISIONING;
use crate::placement::model::{
    Backing, CAPACITY_OBJECTS, Claim, ClaimUse, CsiDriver, DisruptionBudget, KarpenterObject, Key, Kind, Labels,
    Lineage, Map, NAMESPACE_NAME, Name, Node, NodeDriver, NodeSelector, Object, Pod, Policies, Policy, PoolKey,
    ReplicaHealth, Replication, Report, Selector, Shared, StatefulSet, Time, Uid, Volume, VolumeAttachment,
    VolumeReplica, kinds,
};
use crate::placement::store::{Entry, Table, Tag};

/// The objects that exist now. `update.rs` changes them and fills the `stale_*` sets, and `derive.rs` empties those
/// sets again.
#[derive(Clone, Default)]
pub struct Index {
    pub(super) policies: Policies,
    pub(super) views: Views,
    pub(super) nodes: Nodes,
    pub(super) pods: Pods,
    pub(super) classes: BTreeMap<Name, ClassEntry>,
    pub(super) claims: Table<ClaimEntry>,
    pub(super) volumes: Table<VolumeEntry>,
    pub(super) pools: Table<PoolEntry>,
    pub(super) parts: Table<PartEntry>,
    /// The CSI drivers of each node, as its CSINode has them.
    pub(super) drivers: Map<Name, Shared<Box<[NodeDriver]>>>,
    pub(super) driver_volumes: Table<DriverVolumeEntry>,
    /// What each capacity object says, if it is filed under a wider segment or with other sizes.
    pub(super) as_sent: Map<Key, Report>,
    pub(super) stateful_sets: Table<StatefulSet>,
    /// Small objects that are kept as they come. A copy of the index shares each kind until either side changes it.
    pub(super) others: BTreeMap<Kind, Arc<BTreeMap<Key, Object>>>,
    /// The objects that could not be decoded. The value is present for a claim that has a selected node.
    pub(super) unreadable: BTreeMap<(Kind, Key), Option<UnreadablePin>>,
    pub(super) outdated: Outdated,
    /// Nothing is derived until every essential kind has been listed once.
    pub(super) started: bool,
    /// Nodes whose pools and drivers must be linked again.
    pub(super) stale_nodes: BTreeSet<NodeId>,
    /// Classes whose reports may belong under other segments.
    pub(super) stale_sums: BTreeSet<Name>,
    /// Nodes whose pods' requests must be summed again.
    pub(super) stale_loads: BTreeSet<NodeId>,
    /// Volumes with these tags may lie on a node that has changed.
    pub(super) stale_node_labels: BTreeSet<Tag>,
    pub(super) stale_volumes: BTreeSet<VolumeId>,
    pub(super) stale_claims: BTreeSet<ClaimId>,
    pub(super) events: Vec<Event>,
}

/// What is known of a claim that has a selected node but could not be decoded.
#[derive(Clone)]
pub(super) struct UnreadablePin {
    pub claim_uid: Uid,
    pub node: Name,
}

impl Entry for StatefulSet {
    type Key = Key;

    fn key(&self) -> Option<&Key> {
        Some(self.key())
    }
}

impl Index {
    pub fn new(policies: Policies) -> Self {
        Self { policies, ..Self::default() }
    }

    pub fn policies(&self) -> &Policies {
        &self.policies
    }

    pub fn views(&self) -> &Views {
        &self.views
    }

    pub fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    pub fn pods(&self) -> &Pods {
        &self.pods
    }

    pub fn classes(&self) -> &BTreeMap<Name, ClassEntry> {
        &self.classes
    }

    pub fn claims(&self) -> &Table<ClaimEntry> {
        &self.claims
    }

    pub fn volumes(&self) -> &Table<VolumeEntry> {
        &self.volumes
    }

    pub fn pools(&self) -> &Table<PoolEntry> {
        &self.pools
    }

    pub fn outdated(&self) -> &Outdated {
        &self.outdated
    }

    pub fn has_started(&self) -> bool {
        self.started
    }

    /// An object of a kind that has no table of its own.
    pub(super) fn other(&self, kind: Kind, key: &Key) -> Option<&Object> {
        self.others.get(kind)?.get(key)
    }

    /// All objects of a kind that has no table of its own.
    pub(super) fn all_of(&self, kind: Kind) -> impl Iterator<Item = (&Key, &Object)> {
        self.others.get(kind).into_iter().flat_map(|objects| objects.iter())
    }

    pub fn namespaces(&self) -> impl Iterator<Item = (&Name, &Labels)> {
        let all = self.all_of(kinds::NAMESPACES);
        all.filter_map(|(key, object)| match object {
            Object::Namespace(labels) => Some((&key.name, labels)),
            _ => None,
        })
    }

    /// A namespace's labels. One that has not been seen has at least the label that the API server gives them all.
    pub fn labels_of_namespace(&self, name: &Name) -> Labels {
        match self.other(kinds::NAMESPACES, &Key::global(name.clone())) {
            Some(Object::Namespace(labels)) => labels.clone(),
            _ => Labels::from_iter([(NAMESPACE_NAME, name.clone())]),
        }
    }

    pub fn csi_driver(&self, name: &Name) -> Option<CsiDriver> {
        let found = self.other(kinds::CSI_DRIVERS, &Key::global(name.clone()));
        if let Some(Object::Driver(driver)) = found { Some(*driver) } else { None }
    }

    pub fn drivers_that_check_capacity(&self) -> impl Iterator<Item = &Name> {
        let all = self.all_of(kinds::CSI_DRIVERS);
        all.filter(|(_, object)| matches!(object, Object::Driver(driver) if driver.checks_capacity))
            .map(|(key, _)| &key.name)
    }

    /// Whether the pod's StatefulSet is known to have shrunk below it, or to be gone.
    pub fn is_scaled_away(&self, pod: &Pod, now: Time) -> bool {
        let Some((set, ordinal)) = pod.membership() else { return false };
        match self.stateful_sets.find(&pod.key.sibling(&set.into())) {
            Some(set) => !set.ordinals.contains(&ordinal),
            None => self.views.has_all_of(kinds::STATEFUL_SETS, now),
        }
    }

    pub fn stateful_sets(&self) -> &Table<StatefulSet> {
        &self.stateful_sets
    }

    pub fn disruption_budgets(&self) -> impl Iterator<Item = (&Key, &DisruptionBudget)> {
        self.all_of(kinds::DISRUPTION_BUDGETS).filter_map(|(key, object)| match object {
            Object::DisruptionBudget(budget) => Some((key, budget)),
            _ => None,
        })
    }

    /// Karpenter's NodePools and NodeClaims, each with its name.
    pub fn karpenter_objects(&self) -> impl Iterator<Item = (&Name, &KarpenterObject)> {
        let objects = self.all_of(kinds::NODE_POOLS).chain(self.all_of(kinds::NODE_CLAIMS));
        objects.filter_map(|(key, object)| match object {
            Object::Karpenter(karpenter) => Some((&key.name, karpenter)),
            _ => None,
        })
    }

    /// The replicas that drivers keep of their volumes, each with the name of its node.
    pub fn volume_replicas(&self) -> impl Iterator<Item = (&Name, VolumeReplica)> {
        let parts = || self.parts.values().map(|entry| &entry.part);
        let down: BTreeSet<_> =
            parts().filter(|part| part.is_node_down).map(|part| (&part.source, &part.node)).collect();
        parts().filter_map(move |part| {
            let mut replica = part.replica?;
            if replica.health == ReplicaHealth::Healthy && down.contains(&(&part.source, &part.node)) {
                replica.health = ReplicaHealth::Failed;
            }
            Some((part.node.as_ref()?, replica))
        })
    }

    /// The replicas of one volume, each with the name of its node. That is empty for one that has no disk yet.
    pub fn replicas_of(&self, volume: Uid) -> impl Iterator<Item = (&Name, ReplicaHealth)> {
        self.parts.tagged(Tag::of(volume)).filter_map(move |(_, PartEntry { part, .. })| {
            let replica = part.replica.filter(|replica| replica.volume == volume)?;
            Some((part.node.as_ref()?, replica.health))
        })
    }

    /// The selector of the pod's StatefulSet, if it has one and that has been seen.
    pub fn selector_of_set(&self, pod: &Pod) -> Option<&Selector> {
        let (set, _) = pod.membership()?;
        self.stateful_sets.find(&pod.key.sibling(&set.into()))?.fixed.selector.as_ref()
    }

    pub fn volume_attachments(&self) -> impl Iterator<Item = &VolumeAttachment> {
        self.all_of(kinds::VOLUME_ATTACHMENTS).filter_map(|(_, object)| match object {
            Object::VolumeAttachment(attachment) => Some(attachment),
            _ => None,
        })
    }

    /// Whether a DeviceClass provides the extended resource, on the nodes that do not list it themselves.
    pub fn is_provided_by_devices(&self, resource: &str) -> bool {
        let by_name = resource.strip_prefix("deviceclass.resource.kubernetes.io/");
        self.all_of(kinds::DEVICE_CLASSES).any(|(key, object)| {
            by_name == Some(&key.name) || matches!(object, Object::DeviceClass(Some(name)) if **name == *resource)
        })
    }

    pub fn lineage(&self, kind: Kind, key: &Key) -> Option<&Lineage> {
        if let Object::Lineage(lineage) = self.other(kind, key)? { Some(lineage) } else { None }
    }

    pub fn unreadable(&self) -> impl Iterator<Item = &(Kind, Key)> {
        self.unreadable.keys()
    }

    /// Whether Berth's copy of a claim is known not to be the cluster's.
    pub fn distrusts(&self, claim: &Key) -> bool {
        self.outdated.contains(claim) || self.unreadable.contains_key(&(kinds::CLAIMS, claim.clone()))
    }

    /// The nodes with a pinned claim whose size cannot be read.
    pub fn nodes_with_unreadable_claims(&self) -> impl Iterator<Item = NodeId> {
        self.unreadable.iter().filter_map(|((_, claim), pinned)| {
            let pin = pinned.as_ref()?;
            let node = self.nodes.id(&pin.node)?;
            // Once the PV exists, it tells the size.
            let has_volume = self.volumes.naming(claim).any(|(_, entry)| entry.volume.claim_uid == Some(pin.claim_uid));
            if has_volume { None } else { Some(node) }
        })
    }

    /// The class of this name, or for `None` the default class. Of several defaults, the newest counts.
    pub fn class_named(&self, name: Option<&Name>) -> Option<&ClassEntry> {
        if let Some(name) = name {
            return self.classes.get(name);
        }
        let defaults = self.classes.values().filter(|entry| entry.class.is_default);
        defaults.min_by_key(|entry| Reverse(entry.class.created))
    }

    /// The claim's class. One that names none has its PV's class if it is bound, and else the default class.
    pub fn class_of(&self, claim: &Claim) -> Option<&ClassEntry> {
        match (&claim.spec.class, &claim.volume) {
            (None, Some(volume)) => self.class_of_volume(&self.volumes.find(volume)?.volume),
            (class, _) => self.class_named(class.as_ref()),
        }
    }

    /// The claim's policy, even if its class has no StorageClass object, as a hand-made volume needs none.
    pub fn policy_of(&self, claim: &Claim) -> &Policy {
        if let Some(class) = self.class_of(claim) {
            return &class.policy;
        }
        claim.spec.class.as_ref().map_or(&self.policies.default, |name| self.policies.of(name))
    }

    /// Whether Berth manages the claim: its class is not ignored, and is `WaitForFirstConsumer` if it exists.
    pub fn manages(&self, claim: &Claim) -> bool {
        match self.class_of(claim) {
            Some(class) => class.is_managed(),
            None => !self.policy_of(claim).ignored,
        }
    }

    /// The CSI driver of a class, if it is known to have one.
    pub fn driver_of<'a>(&self, ClassEntry { class, evidence, .. }: &'a ClassEntry) -> Option<&'a Name> {
        let is_csi =
            class.layout.is_some() || evidence.has_capacity_objects || self.csi_driver(&class.provisioner).is_some();
        is_csi.then_some(&class.provisioner)
    }

    pub fn class_of_volume(&self, volume: &Volume) -> Option<&ClassEntry> {
        self.classes.get(volume.class.as_ref()?)
    }

    pub fn claims_of<'a>(&'a self, pod: &Pod) -> impl Iterator<Item = &'a ClaimEntry> {
        pod.claim_keys().filter_map(|key| self.claims.find(&key))
    }

    /// The claim that the volume is bound to, or is about to be.
    pub fn claim_of(&self, volume: &Volume) -> Option<(ClaimId, &ClaimEntry)> {
        self.claims.candidate_for(volume).filter(|(_, ClaimEntry { claim, .. })| {
            let would_bind_it = || self.volumes.of_claim(claim).is_some_and(|(_, own)| own.volume.name == volume.name);
            volume.claim_uid == Some(claim.uid) || (!volume.is_released() && would_bind_it())
        })
    }

    /// The node that the claim ties its pod to.
    pub fn home_of(&self, entry: &ClaimEntry) -> Option<&Node> {
        Some(&self.nodes.get(entry.home()?)?.node)
    }

    /// The nodes that can use the claim's volume, if it has one that says so.
    pub fn node_selector_of(&self, claim: &Claim) -> Option<&NodeSelector> {
        self.volumes.of_claim(claim)?.1.volume.node_selector.as_ref()
    }

    /// Whether the claim has a volume or a selected node. A pin to a node that is gone is about to be removed, and does
    /// not count.
    pub fn is_placed(&self, claim: &Claim) -> bool {
        let is_pinned = claim.selected.as_ref().is_some_and(|node| self.nodes.id(node).is_some());
        claim.volume.is_some() || is_pinned || self.volumes.of_claim(claim).is_some()
    }

    /// Since when a pinned claim has waited for its volume, if that is too long. Without a record, it cannot have been
    /// pinned before it and its pod existed.
    pub fn overdue_since(&self, entry @ ClaimEntry { claim, .. }: &ClaimEntry, now: Time) -> Option<Time> {
        let recorded =
            entry.record().filter(|record| Some(&record.node) == claim.selected.as_ref()).map(|record| record.time);
        let of_pods = self.pods.users_of(&claim.key).filter_map(|pod| pod.pending.as_ref()?.created);
        let since = entry.pinned_at.or(recorded).or_else(|| of_pods.chain(claim.created).max())?;
        let is_overdue = claim.volume.is_none() && !entry.location.is_being_filled && now >= since + PROVISIONING;
        is_overdue.then_some(since)
    }

    /// The node that the pod is bound to, if that still exists.
    pub fn node_of(&self, pod: &Pod) -> Option<NodeId> {
        self.nodes.id(pod.node.as_ref()?)
    }

    pub fn nomination_of(&self, pod: &Pod) -> Option<NodeId> {
        self.nodes.id(pod.nominated()?)
    }

    /// Whether its volume exists and can be used from many nodes, as a share or a cloud disk can.
    pub fn is_on_network(&self, entry: &ClaimEntry) -> bool {
        let is_wide =
            |pv: &VolumeEntry| !pv.is_tied() && !pv.volume.node_selector.as_ref().is_some_and(NodeSelector::is_narrow);
        entry.home().is_none() && self.volumes.of_claim(&entry.claim).is_some_and(|(_, pv)| is_wide(pv))
    }

    /// Whether the claim has no node yet, and will tie its pod to the one that it gets.
    pub fn will_be_tied(&self, claim: &Claim) -> bool {
        self.class_of(claim).is_some_and(|class| class.concerns_berth()) && !self.is_placed(claim)
    }

    /// The pools that a volume of a metered class may be in. It is for a volume that no pool's report lists.
    pub fn pools_holding(&self, entry: &VolumeEntry, class: &ClassEntry) -> PoolIds {
        let taken = match &entry.volume.backing {
            Backing::Csi { driver, pool, .. } if *driver == class.class.provisioner => pool.as_ref(),
            Backing::Unstated => None,
            Backing::Path if class.evidence.declared => None,
            Backing::Csi { .. } | Backing::Path | Backing::Network => return PoolIds::new(),
        };
        let pools_on = |node| {
            let pools = self.nodes.get(node).into_iter().flat_map(|node| &node.pools);
            class.choose(&Vec::from_iter(pools.filter_map(|id| Some((*id, self.pools.get(*id)?)))), taken)
        };
        let selected = || self.claim_of(&entry.volume).filter(|(_, claim)| claim.location.by_selection)?.1.home();
        match (entry.reach, &entry.volume.node_selector, &class.class.replication) {
            (.., Replication::Anywhere(_)) => PoolIds::new(),
            (_, Some(node_selector), Replication::Beside(_)) => {
                self.nodes.within(node_selector).flat_map(pools_on).collect()
            }
            (Reach::One(node) | Reach::Several(node), ..) => pools_on(node),
            (_, None, _) if let Some(node) = selected() => pools_on(node),
            // Without node affinity it can only be in a pool that every node shares.
            (_, None, _) => {
                let node_selector = NodeSelector::from_iter([Selector::default()]);
                let name = class.class.name.clone();
                self.pools.id(&PoolKey { source: CAPACITY_OBJECTS.clone(), node_selector, name }).into_iter().collect()
            }
            (Reach::Nowhere, ..) => PoolIds::new(),
        }
    }

    /// Whether the pod is active, and can run on one node only because of a claim.
    pub fn is_tied(&self, pod: &Pod) -> bool {
        pod.is_active() && self.claims_of(pod).any(|claim| claim.home().is_some())
    }

    /// Whether a claim that outlives the pod ties it to a node, so that its successor could go nowhere else.
    pub fn has_lasting_tie(&self, pod: &Pod) -> bool {
        self.claims_of(pod).any(|entry| entry.home().is_some() && entry.claim.owner.is_none())
    }

    /// The claims to read before the pod is filtered, each with its UID as Berth has it.
    pub fn claims_to_confirm(&self, pod: &Pod) -> Vec<(Key, Option<Uid>)> {
        let to_confirm = |claim: &ClaimUse| {
            let key = pod.key.sibling(&claim.name);
            match self.claims.find(&key) {
                Some(entry) => entry.home().is_some().then_some((key, Some(entry.claim.uid))),
                None => (claim.template.is_none() && self.started).then_some((key, None)),
            }
        };
        pod.claims.iter().filter_map(to_confirm).collect()
    }
}
