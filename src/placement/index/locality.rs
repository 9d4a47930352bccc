//! Whether a volume's data is on one node's own disks. No single sign settles it, and without proof no volume is lost.
//!
//! A network disk can also be held to a rack or a disk type that only one node has. A *node key* is
//! `kubernetes.io/hostname`, or a label whose value on every node is that node's name or hostname.
//!
//! - A volume is local if its PV names one node and its driver is a known local one. It is also if it names one node by
//!   a node key, and is a `local` or `hostPath` PV or its CSIDriver has `attachRequired: false`.
//! - It is only tied if it has a node key or is such a path, without the rest. Rules follow it, but it is never lost.
//! - A class is local if its driver is known to be, if one of its volumes is, or if its driver needs no attachment and
//!   reports capacity by a node key.
//! - Any other class is held to the reports that there are, and passes a node that has none. If its driver attaches
//!   volumes, a pool of no size counts as none. With `storageCapacity: true` a report is needed.

use super::classes::ClassEntry;
use super::nodes::{Reach, host_of};
use super::objects::Index;
use super::storage::{Locality, VolumeEntry};
use crate::placement::model::{
    Backing, CAPACITY_OBJECTS, Claim, Key, NODE_LEASE_NAMESPACE, Name, NodeSelector, Object, Pod, Replication,
    Requirement, SignOfLife, Volume, kinds,
};

/// Whether a node must have reported capacity to get a new volume.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CapacityRule {
    /// A node without reported capacity is refused.
    Required,
    /// A node without reported capacity passes, as the volume may be made elsewhere.
    IfReported,
    /// Like `IfReported`, and a node whose pool has no size at all passes too.
    UnlessDiskless,
}

impl Index {
    /// How firmly a volume belongs to a node. `reach` is the known nodes that match its node affinity.
    pub(super) fn weigh_locality(&self, volume: &Volume, reach: Reach) -> Locality {
        let Some(affinity) = volume.node_selector.as_ref().filter(|node_selector| node_selector.is_narrow()) else {
            return Locality::Unproved;
        };
        let configured = volume.class.as_ref().and_then(|name| self.policies.of(name).local);
        let stated_local = configured.or(self.known_local(volume));
        if stated_local == Some(false) || matches!(reach, Reach::Several(_)) {
            return Locality::Unproved;
        }
        let vouched_for = stated_local == Some(true);
        let by_name = self.names_nodes(affinity);
        let is_path = volume.backing == Backing::Path;
        let needs_no_attach = match &volume.backing {
            Backing::Csi { driver, .. } => self.csi_driver(driver).is_some_and(|driver| !driver.attaches),
            Backing::Network | Backing::Path | Backing::Unstated => false,
        };
        let on_own_disks = vouched_for || (by_name && (is_path || needs_no_attach));
        // The affinity must name exactly one node: several may have replicas, or may all mount one share.
        let names_one_node =
            |list: &Requirement| list.values.len() == 1 && (vouched_for || self.nodes.is_node_key(&list.key));
        if on_own_disks && affinity.terms().len() == 1 && affinity.always_lists(names_one_node) {
            Locality::Local
        } else if vouched_for || by_name || is_path {
            Locality::Tied
        } else {
            Locality::Unproved
        }
    }

    /// Whether the volume is local, by what Berth knows of its driver or its class. `None` if neither says.
    fn known_local(&self, volume: &Volume) -> Option<bool> {
        let local_class = self.class_of_volume(volume).filter(|entry| entry.class.known_local);
        match &volume.backing {
            Backing::Network => Some(false),
            Backing::Csi { known_local: Some(known), .. } => Some(*known),
            Backing::Csi { driver, .. } if local_class.is_some_and(|entry| entry.class.provisioner == *driver) => {
                Some(true)
            }
            Backing::Path | Backing::Unstated if local_class.is_some() => Some(true),
            Backing::Csi { .. } | Backing::Path | Backing::Unstated => None,
        }
    }

    /// What is known of the volumes that the class makes.
    pub fn locality_of(&self, entry: &ClassEntry) -> Locality {
        let name = &entry.class.name;
        let tied = || self.volumes.tied_in(name);
        let reports_by_node = || {
            let mut pools = self.pools.of_class(&CAPACITY_OBJECTS, name);
            self.csi_driver(&entry.class.provisioner).is_some_and(|driver| !driver.attaches)
                && pools.any(|pool| self.names_nodes(&pool.key.node_selector))
        };
        match entry.policy.local {
            Some(true) => Locality::Local,
            Some(false) => Locality::Unproved,
            None if entry.class.known_local || reports_by_node() => Locality::Local,
            None if tied().any(|volume| volume.locality == Locality::Local) => Locality::Local,
            None if tied().next().is_some() => Locality::Tied,
            None => Locality::Unproved,
        }
    }

    /// Whether anything suggests that the class's volumes take space on nodes' own disks, be it the pod's or another.
    pub fn may_use_node_disks(&self, entry: &ClassEntry) -> bool {
        let provisioner = &entry.class.provisioner;
        let has_node_topology = || {
            let registered = self.drivers.values().flat_map(|all| all.iter()).find(|it| it.name == *provisioner);
            registered.is_some_and(|driver| driver.topology_keys.iter().any(|key| self.nodes.is_node_key(key)))
        };
        entry.policy.local.unwrap_or_else(|| {
            entry.class.replication != Replication::None
                || self.locality_of(entry) >= Locality::Tied
                || has_node_topology()
        })
    }

    /// Whether a new volume of the class needs reported capacity on its node.
    pub fn capacity_rule(&self, entry: &ClassEntry) -> CapacityRule {
        if entry.evidence.declared {
            return CapacityRule::IfReported;
        }
        if matches!(entry.class.replication, Replication::Beside(_))
            || entry.evidence.has_tied_volumes
            || self.locality_of(entry) == Locality::Local
        {
            return CapacityRule::Required;
        }
        match self.csi_driver(&entry.class.provisioner) {
            // For such a driver, the scheduler itself refuses a node without capacity.
            Some(driver) if driver.checks_capacity => CapacityRule::Required,
            Some(driver) if driver.attaches => CapacityRule::UnlessDiskless,
            _ => CapacityRule::IfReported,
        }
    }

    /// The claim's volume, if there is proof that its data was on a node that has left the cluster.
    pub fn lost_volume(&self, claim: &Claim) -> Option<&Volume> {
        let (_, entry) = self.volumes.of_claim(claim).filter(|(_, entry)| self.is_lost(entry, Some(claim)))?;
        let is_mounted = |pod: &Pod| pod.started && pod.node.as_ref().is_some_and(|node| self.nodes.id(node).is_some());
        if !self.manages(claim) || self.pods.users_of(&claim.key).any(is_mounted) {
            return None;
        }
        Some(&entry.volume)
    }

    /// Whether the claim's volume is lost, and its driver will make an empty one wherever the pod goes.
    pub fn fails_over(&self, claim: &Claim) -> bool {
        self.volumes
            .of_claim(claim)
            .is_some_and(|(_, entry)| entry.volume.fails_over && self.is_lost(entry, Some(claim)))
    }

    /// Whether the volume is local, and no node or machine of any name that it gives is left. A node that has only lost
    /// the driver's label, as when it registers again, still has its disks.
    pub(super) fn is_lost(&self, entry: &VolumeEntry, claim: Option<&Claim>) -> bool {
        if entry.locality != Locality::Local || entry.reach != Reach::Nowhere {
            return false;
        }
        let is_there = |name: &Name| self.nodes.has_one_called(name) || self.sign_of_life(name).is_some();
        !possible_node_names(&entry.volume, claim).any(is_there)
    }

    /// The name and the sign of life of the machine that has a volume, if there is one although no Node matches.
    pub fn unregistered_node<'a>(&self, volume: &'a Volume, claim: &'a Claim) -> Option<(&'a Name, SignOfLife)> {
        let mut names = possible_node_names(volume, Some(claim)).filter(|name| !self.nodes.has_one_called(name));
        names.find_map(|name| Some((name, self.sign_of_life(name)?)))
    }

    /// A sign of life from the machine of this name, also with a domain added or taken off.
    pub fn sign_of_life(&self, node: &str) -> Option<SignOfLife> {
        let signs = self.others.get(kinds::LEASES)?;
        let key = |name: &str| Key::new(NODE_LEASE_NAMESPACE, name);
        let with_domain = key(&format!("{node}."))..key(&format!("{node}.{}", char::MAX));
        let object = signs
            .get(&key(node))
            .or_else(|| signs.get(&key(host_of(node)?)))
            .or_else(|| signs.range(with_domain).map(|(_, object)| object).next())?;
        if let Object::SignOfLife(sign) = object { Some(*sign) } else { None }
    }

    /// Whether every term of the selector picks nodes by a label that names them.
    fn names_nodes(&self, node_selector: &NodeSelector) -> bool {
        node_selector.always_lists(|list| self.nodes.is_node_key(&list.key))
    }
}

/// All that the volume and its claim have that could be their node's name.
fn possible_node_names<'a>(volume: &'a Volume, claim: Option<&'a Claim>) -> impl Iterator<Item = &'a Name> {
    let listed =
        volume.node_selector.iter().flat_map(NodeSelector::requirements).flat_map(|requirement| &requirement.values);
    // A record may still name a node on which the driver refused the claim, so the selected node comes first.
    let noted = claim.and_then(|claim| claim.selected.as_ref().or(claim.record.as_ref().map(|record| &record.node)));
    noted.into_iter().chain(listed)
}
