//! Whether a volume's data is on one node's own disks. No single sign settles it, and without proof no volume is lost.

use super::classes::ClassEntry;
use super::nodes::{Reach, host_of};
use super::objects::Index;
use super::storage::{Locality, VolumeEntry};
use crate::placement::model::{
    Backing, CAPACITY_OBJECTS, Claim, Key, NODE_LEASE_NAMESPACE, Name, NodeSelector, Object, Pod, Replication,
    SignOfLife, Volume, kinds,
};

/// What a new volume requires of a node's figure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CapacityRule {
    /// A node without a figure is refused.
    Required,
    /// A node without a figure passes, as the volume may be made elsewhere.
    IfReported,
    /// So does one with a pool of no size at all.
    UnlessDiskless,
}

impl Index {
    pub(super) fn weigh_locality(&self, volume: &Volume, reach: Reach) -> Locality {
        let class = self.class_of_volume(volume);
        let configured = volume.class.as_ref().and_then(|name| self.policies.of(name).local);
        let Some(site) = volume.site.as_ref().filter(|site| site.is_narrow()) else { return Locality::Unproved };
        let (known_local, driver) = match &volume.backing {
            Backing::Csi { driver, known_local, .. } => {
                let by_class = class.is_some_and(|it| it.class.known_local && it.class.provisioner == *driver);
                (known_local.or(by_class.then_some(true)), self.csi_driver(driver))
            }
            Backing::Network => (Some(false), None),
            Backing::Path | Backing::Unstated => (class.is_some_and(|it| it.class.known_local).then_some(true), None),
        };
        if configured.or(known_local) == Some(false) || matches!(reach, Reach::Several(_)) {
            return Locality::Unproved;
        }
        let vouched_for = configured.or(known_local) == Some(true);
        let by_name = self.names_nodes(site);
        let is_path = volume.backing == Backing::Path;
        let on_own_disks = vouched_for || (by_name && (is_path || driver.is_some_and(|it| !it.attaches)));
        // Several nodes may have replicas, or may all mount one share.
        let is_single = |key: &Name| vouched_for || self.nodes.is_node_key(key);
        if on_own_disks && site.terms().len() == 1 && site.always_lists(|it| it.values.len() == 1 && is_single(&it.key))
        {
            Locality::Local
        } else if vouched_for || by_name || is_path {
            Locality::Tied
        } else {
            Locality::Unproved
        }
    }

    /// What is known of the volumes that the class makes.
    pub fn locality_of(&self, entry: &ClassEntry) -> Locality {
        let name = &entry.class.name;
        let tied = || self.volumes.tied_in(name);
        let reports_by_node = || {
            let mut pools = self.pools.of_class(&CAPACITY_OBJECTS, name);
            self.csi_driver(&entry.class.provisioner).is_some_and(|it| !it.attaches)
                && pools.any(|pool| self.names_nodes(&pool.key.site))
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

    pub fn capacity_rule(&self, entry: &ClassEntry) -> CapacityRule {
        match self.csi_driver(&entry.class.provisioner) {
            _ if entry.evidence.declared => CapacityRule::IfReported,
            _ if matches!(entry.class.replication, Replication::Beside(_)) => CapacityRule::Required,
            _ if entry.evidence.has_tied_volumes || self.locality_of(entry) == Locality::Local => {
                CapacityRule::Required
            }
            // The scheduler refuses a node without room for such a driver by itself.
            Some(driver) if driver.checks_capacity => CapacityRule::Required,
            Some(driver) if driver.attaches => CapacityRule::UnlessDiskless,
            _ => CapacityRule::IfReported,
        }
    }

    /// The claim's volume, if there is proof that its data was on a node that has left the cluster.
    pub fn lost_volume(&self, claim: &Claim) -> Option<&Volume> {
        let (_, entry) = self.volumes.of_claim(claim).filter(|(_, entry)| self.is_lost(entry, Some(claim)))?;
        let is_mounted = |pod: &Pod| pod.started && pod.node.as_ref().is_some_and(|node| self.nodes.id(node).is_some());
        (self.minds(claim) && !self.pods.users_of(&claim.key).any(is_mounted)).then_some(&entry.volume)
    }

    /// A node that has only lost the driver's label, as when it registers again, still has its disks.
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

    /// Also of a machine that has this name with a domain, or without its domain.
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

    fn names_nodes(&self, site: &NodeSelector) -> bool {
        site.always_lists(|it| self.nodes.is_node_key(&it.key))
    }
}

/// All that the volume and its claim have that could be their node's name.
fn possible_node_names<'a>(volume: &'a Volume, claim: Option<&'a Claim>) -> impl Iterator<Item = &'a Name> {
    let listed = volume.site.iter().flat_map(NodeSelector::requirements).flat_map(|it| &it.values);
    // A record may still name a node on which the driver refused the claim, so the selected node comes first.
    let noted = claim.and_then(|it| it.selected.as_ref().or(it.record.as_ref().map(|it| &it.node)));
    noted.into_iter().chain(listed)
}
