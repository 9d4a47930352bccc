//! The cluster as Berth knows it, and what is derived from it.
//!
//! Each `refresh` function derives one object's consequences afresh from the objects that exist now. They are
//! idempotent, so events may come in any order, and the audit can run them again to look for drift.

mod agenda;
mod audit;
mod bound_pods;
mod bystanders;
mod claims;
mod classes;
mod label_index;
mod locality;
mod nodes;
mod pods;
mod pools;
mod recorded_sizes;
mod stand_ins;
mod table;
mod twins;
mod views;
mod volumes;

use std::collections::{BTreeMap, BTreeSet};

pub use agenda::Agenda;
pub use bound_pods::BoundPod;
pub use bystanders::Listed;
pub use claims::ClaimEntry;
pub use classes::{ClassEntry, PoolIds};
use compact_str::CompactString;
use label_index::LabelIndex;
pub use locality::{FigureRule, Locality};
pub use nodes::{NodeEntry, Reach};
use smallvec::SmallVec;
pub use stand_ins::{Presence, StandIn, StandIns};
use table::{Keyed, Table};
pub use views::{Kind, View, Views, kinds};
pub use volumes::VolumeEntry;

use super::decide::{Glance, Offers};
use super::duties::{Disputes, Records, Waiters};
use super::*;

pub type NodeId = u32;
pub type PodId = u32;
pub type ClaimId = u32;
pub type VolumeId = u32;
pub type PoolId = u32;

#[derive(Clone, Debug)]
pub enum Object {
    Node(Node, Vec<Report>),
    Namespace(Labels),
    Class(Class),
    Pod(Pod),
    Claim(Claim),
    Volume(Volume),
    Reports(Vec<Report>),
    Lineage(Lineage),
    Driver(CsiDriver),
    /// It could not be decoded. For a claim, `pinned` is its UID and selected node.
    Unreadable {
        pinned: Option<(Uid, Name)>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Pool(PoolId),
    Claim(ClaimId),
}

#[derive(Debug, Default)]
pub struct State {
    pub policies: Policies,
    pub views: Views,
    pub nodes: Table<NodeEntry>,
    pub classes: BTreeMap<Name, ClassEntry>,
    /// Pods that have claims or no node. See also [`Self::pod`].
    pub pods: Table<Pod>,
    pub claims: Table<ClaimEntry>,
    pub pools: Table<Pool>,
    pub unreadable: BTreeMap<(Kind, Key), Option<(Uid, Name)>>,
    pub csi_drivers: BTreeMap<Name, CsiDriver>,
    pub driver_refusals: u64,
    bystanders: Table<bystanders::Bystander>,
    pub(super) volumes: Table<VolumeEntry>,
    pub(super) namespaces: BTreeMap<Name, Labels>,
    pub(super) lineage: Map<(Kind, Key), Lineage>,

    /// Nothing is derived until every essential kind has been listed once.
    pub(super) started: bool,
    /// What is being derived was found in the first lists, and not seen to happen.
    starting: bool,
    pub(super) stand_ins: StandIns,
    pub(super) offers: Offers,
    pub(super) waiters: Waiters,
    pub(super) records: Records,
    pub(super) disputes: Disputes,
    /// By pool. An entry is absent from any change to its pool until that has been settled.
    pub(super) glances: Vec<Option<Glance>>,
    bonds: twins::Bonds,

    /// By text, so that the thousands of names in a request need not be interned.
    node_ids: Map<CompactString, NodeId>,
    nodes_by_label: LabelIndex,
    node_keys: locality::NodeKeys,
    pools_by_site: LabelIndex,
    volumes_by_site: LabelIndex,
    bound_pods: bound_pods::BoundPods,
    pub(super) nominees: BTreeSet<PodId>,
    /// Pods of whose claims some have just been pinned and others have not, until their hold ends.
    pub(super) half_placed: Agenda<PodId>,
    users: Map<Key, SmallVec<[PodId; 4]>>,
    pub(super) volume_by_claim: Map<Uid, VolumeId>,
    /// Volumes that are kept for a claim by its name alone.
    volumes_kept_for: Map<Key, SmallVec<[VolumeId; 1]>>,
    /// By the volume's name, the claims that name one which does not name them.
    pub(super) claims_naming: Map<Name, Key>,
    /// Claims, by the pod that owns them.
    owned_claims: BTreeSet<(Uid, ClaimId)>,
    pub(super) available_volumes: BTreeSet<(Name, VolumeId)>,
    /// By class, the volumes that are tied to one node.
    tied_volumes: Map<Name, BTreeSet<VolumeId>>,
    /// Claims that have a selected node and no volume, or a volume on a node that is gone.
    pub(super) unsettled_claims: BTreeSet<ClaimId>,
    reported: Map<(Kind, Key), PoolIds>,
    /// By class, the pools that are read from capacity objects.
    capacity_pools: Map<Name, BTreeSet<PoolId>>,
    /// The pools of one source at one site. Only these can be twins.
    families: Map<(Name, Site), PoolIds>,
    dirty_pools: BTreeSet<PoolId>,
    /// Dirty, but not to be measured until the views that they depend on are whole.
    frozen_pools: BTreeSet<PoolId>,
    timers: Agenda<Timer>,
    audit_cursor: u32,
}

impl State {
    pub fn new(policies: Policies) -> Self {
        Self { policies, ..Self::default() }
    }

    pub fn put(&mut self, kind: Kind, key: Key, object: Object, now: Time) {
        if !self.unreadable.is_empty() {
            self.unreadable.remove(&(kind, key.clone()));
        }
        match object {
            Object::Node(node, reports) => {
                self.put_node(node, now);
                self.put_reports(kind, key, reports, now);
            }
            Object::Namespace(labels) => drop(self.namespaces.insert(key.name, labels)),
            Object::Class(class) => self.put_class(key.name, Some(class), now),
            Object::Pod(pod) => self.put_pod(pod, now),
            Object::Claim(claim) => self.put_claim(claim, now),
            Object::Volume(volume) => self.put_volume(volume, now),
            Object::Reports(reports) => self.put_reports(kind, key, reports, now),
            Object::Lineage(lineage) => drop(self.lineage.insert((kind, key), lineage)),
            Object::Driver(driver) => self.put_csi_driver(&key.name, Some(driver), now),
            // Its last good version stands, except for figures: an old one could pass for free space.
            Object::Unreadable { pinned } => {
                self.put_reports(kind, key.clone(), Vec::new(), now);
                self.unreadable.insert((kind, key), pinned);
            }
        }
        self.settle(now);
    }

    pub fn remove(&mut self, kind: Kind, key: &Key, now: Time) {
        match kind {
            kinds::NODES => self.remove_node(&key.name, now),
            kinds::NAMESPACES => drop(self.namespaces.remove(&key.name)),
            kinds::CLASSES => self.put_class(key.name.clone(), None, now),
            kinds::PODS => self.remove_pod(key, now),
            kinds::CLAIMS => self.remove_claim(key, now),
            kinds::VOLUMES => self.remove_volume(&key.name, now),
            kinds::CSI_DRIVERS => self.put_csi_driver(&key.name, None, now),
            _ => {}
        }
        let id = (kind, key.clone());
        self.put_reports(kind, key.clone(), Vec::new(), now);
        self.lineage.remove(&id);
        self.unreadable.remove(&id);
        self.settle(now);
    }

    /// Ends a list: objects that were deleted while nobody watched get no event of their own.
    pub fn retain(&mut self, kind: Kind, listed: Listed, now: Time) {
        let is_listed = listed.into_test();
        if kind == kinds::CLAIMS {
            self.disputes.clear();
        }
        if kind == kinds::PODS {
            let gone: Vec<_> = self.bystanders.values().map(|it| it.fingerprint).filter(|it| !is_listed(*it)).collect();
            gone.into_iter().for_each(|fingerprint| self.remove_bystander(fingerprint, now));
        }
        let unlisted = |key: &Key| !is_listed(key.into());
        let mut gone: Vec<Key> = match kind {
            kinds::NODES => self.nodes.values().map(|it| Key::global(it.node.name.clone())).filter(unlisted).collect(),
            kinds::NAMESPACES => self.namespaces.keys().cloned().map(Key::global).filter(unlisted).collect(),
            kinds::CLASSES => self.classes.keys().cloned().map(Key::global).filter(unlisted).collect(),
            kinds::CSI_DRIVERS => self.csi_drivers.keys().cloned().map(Key::global).filter(unlisted).collect(),
            kinds::PODS => self.pods.values().map(|it| it.key.clone()).filter(unlisted).collect(),
            kinds::CLAIMS => self.claims.values().map(|it| it.claim.key.clone()).filter(unlisted).collect(),
            kinds::VOLUMES => {
                self.volumes.values().map(|it| Key::global(it.volume.name.clone())).filter(unlisted).collect()
            }
            _ => Vec::new(),
        };
        let others = self.reported.keys().chain(self.lineage.keys()).chain(self.unreadable.keys());
        gone.extend(others.filter(|(own, key)| *own == kind && unlisted(key)).map(|(_, key)| key.clone()));
        gone.sort();
        gone.dedup();
        for key in gone {
            self.remove(kind, &key, now);
        }
    }

    pub fn set_view(&mut self, kind: Kind, view: View, now: Time) {
        let was_absent = self.views.get(kind) == View::Absent;
        self.views.set(kind, view, now);
        if was_absent != (view == View::Absent) {
            self.review_metering(now);
        }
        if !self.started && self.is_whole(now) {
            self.start(now);
        }
        self.dirty_pools.append(&mut self.frozen_pools);
        self.settle(now);
    }

    /// Applies the passing of time.
    pub fn advance(&mut self, now: Time) {
        while let Some(timer) = self.timers.pop_due(now) {
            match timer {
                Timer::Pool(id) => drop(self.dirty_pools.insert(id)),
                Timer::Claim(id) => drop(self.refresh_claim(id, now)),
            }
        }
        while self.half_placed.pop_due(now).is_some() {}
        self.settle(now);
    }

    /// The kinds that keep Berth from being ready.
    pub fn unready(&self, now: Time) -> Vec<Kind> {
        let of_classes = self.classes.values().filter_map(|entry| Some(entry.class.layout.as_ref()?.kind));
        let needed: BTreeSet<Kind> =
            kinds::ESSENTIAL.into_iter().chain([kinds::CAPACITIES]).chain(of_classes).collect();
        let blocks = |kind: &Kind| {
            self.views.get(kind) == View::Unlisted || (needed.contains(kind) && !self.views.is_fresh(kind, now))
        };
        self.views.iter().map(|(kind, _)| kind).filter(blocks).collect()
    }

    pub(super) fn stale_essential(&self, now: Time) -> Option<Kind> {
        kinds::ESSENTIAL.into_iter().find(|kind| !self.views.is_fresh(kind, now))
    }

    fn is_whole(&self, now: Time) -> bool {
        kinds::ESSENTIAL.iter().all(|kind| self.views.is_whole(kind, now))
    }

    fn start(&mut self, now: Time) {
        (self.started, self.starting) = (true, true);
        self.doubt_resized_volumes(now);
        self.refresh_where(|_| true, now);
        self.starting = false;
        self.adopt_waiting_pods(now);
    }

    /// Derives afresh the volumes and claims whose class passes the test.
    fn refresh_where(&mut self, test: impl Fn(Option<&Name>) -> bool, now: Time) {
        let volumes: Vec<_> =
            self.volumes.iter().filter(|(_, it)| test(it.volume.class.as_ref())).map(|(id, _)| id).collect();
        // All volumes are located first, so that no claim is derived from half of the facts.
        for id in &volumes {
            self.locate_volume(*id, now);
        }
        let claims: Vec<_> =
            self.claims.iter().filter(|(_, it)| test(it.claim.spec.class.as_ref())).map(|(id, _)| id).collect();
        for id in claims {
            self.refresh_claim(id, now);
        }
        for id in volumes {
            self.charge_volume(id, now);
        }
    }
}

/// Adds a member to one of a map's sets or removes it, leaving no set empty. Returns whether the set came or went.
fn set_membership(sets: &mut Map<Name, BTreeSet<u32>>, key: &Name, id: u32, member: bool) -> bool {
    let set = sets.entry(key.clone()).or_default();
    let was_empty = set.is_empty();
    if member {
        set.insert(id);
    } else {
        set.remove(&id);
    }
    let is_empty = set.is_empty();
    if is_empty {
        sets.remove(key);
    }
    was_empty != is_empty
}
