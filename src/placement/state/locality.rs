//! Whether a volume's data is on one node's own disks. No single sign settles it, and without proof no volume is lost.

use std::sync::LazyLock;

use super::{ClassEntry, Reach, State, VolumeEntry};
use crate::placement::{Backing, Claim, CsiDriver, Key, Labels, Map, NODE_NAME, Name, Site, Time, Volume};

static HOSTNAME: LazyLock<Name> = LazyLock::new(|| "kubernetes.io/hostname".into());

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Locality {
    /// Nothing shows that it belongs to a node.
    Unproved,
    /// Only certain nodes may use it, by their names. Its data may still be elsewhere.
    Tied,
    /// Its data is on one node's own disks.
    Local,
}

/// Proof that a volume's data was on a node that has left the cluster.
pub struct LostVolume<'a> {
    pub claim: &'a Key,
    pub volume: &'a Name,
    pub bytes: u64,
}

/// Finds the label keys that name nodes. Unique values are not enough: a rack may have one node.
#[derive(Debug, Default)]
pub struct NodeKeys(Map<Name, Carriers>);

#[derive(Debug, Default)]
struct Carriers {
    all: isize,
    with_own_name: isize,
}

impl NodeKeys {
    fn contains(&self, key: &Name) -> bool {
        *key == *NODE_NAME || *key == *HOSTNAME || self.0.get(key).is_some_and(|it| it.with_own_name == it.all)
    }

    /// Takes a node's change of labels, and returns the keys that started or stopped naming nodes.
    pub fn relabel(&mut self, old: &Labels, new: &Labels) -> Vec<Name> {
        let before: Vec<_> = old.iter().chain(new.iter()).map(|(key, _)| (key, self.contains(key))).collect();
        for (labels, change) in [(old, -1), (new, 1)] {
            let names = [labels.get(&NODE_NAME), labels.get(&HOSTNAME)];
            for (key, value) in labels.iter() {
                let carriers = self.0.entry(key.clone()).or_default();
                carriers.all += change;
                carriers.with_own_name += if names.contains(&Some(value)) { change } else { 0 };
                if carriers.all == 0 {
                    self.0.remove(key);
                }
            }
        }
        before.into_iter().filter(|(key, was)| self.contains(key) != *was).map(|(key, _)| key.clone()).collect()
    }

    fn name_the_nodes_of(&self, site: &Site) -> bool {
        site.always_lists(|it| self.contains(&it.key))
    }
}

impl State {
    pub(super) fn weigh_locality(&self, volume: &Volume, reach: Reach) -> Locality {
        let class = volume.class.as_ref().and_then(|name| self.classes.get(name));
        let configured = volume.class.as_ref().and_then(|name| self.policies.of(name).local);
        let Some(site) = volume.site.as_ref().filter(|site| site.is_narrow()) else { return Locality::Unproved };
        let (known_local, driver) = match &volume.backing {
            Backing::Csi { driver, known_local, .. } => (*known_local, self.csi_driver(driver)),
            Backing::Network => (Some(false), None),
            Backing::Path | Backing::Unstated => (class.is_some_and(|it| it.class.known_local).then_some(true), None),
        };
        if configured.or(known_local) == Some(false) || matches!(reach, Reach::Several(_)) {
            return Locality::Unproved;
        }
        let vouched_for = configured.or(known_local) == Some(true);
        let by_name = self.node_keys.name_the_nodes_of(site);
        let is_path = volume.backing == Backing::Path;
        let on_own_disks = vouched_for || (by_name && (is_path || driver.is_some_and(|it| !it.attaches)));
        // Several nodes may have replicas, or may all mount one share.
        let is_single = |key: &Name| vouched_for || self.node_keys.contains(key);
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
        let tied = || self.tied_volumes.get(name).into_iter().flatten().filter_map(|id| self.volumes.get(*id));
        let reports_by_node = || {
            let mut pools = self.capacity_pools.get(name).into_iter().flatten().filter_map(|id| self.pools.get(*id));
            self.csi_driver(&entry.class.provisioner).is_some_and(|it| !it.attaches)
                && pools.any(|pool| self.node_keys.name_the_nodes_of(&pool.key.site))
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

    /// Whether the class's new volumes are Berth's business: it has figures to check, or rules follow its volumes.
    pub fn concerns_berth(&self, entry: &ClassEntry) -> bool {
        let by_evidence =
            || entry.metered || entry.class.known_local || self.tied_volumes.contains_key(&entry.class.name);
        entry.is_managed() && entry.policy.local.unwrap_or_else(by_evidence)
    }

    /// What a new volume of the class requires of a node's figure.
    pub(in crate::placement) fn figure_rule(&self, entry: &ClassEntry) -> FigureRule {
        match self.csi_driver(&entry.class.provisioner) {
            _ if self.tied_volumes.contains_key(&entry.class.name) => FigureRule::Required,
            _ if self.locality_of(entry) == Locality::Local => FigureRule::Required,
            // The scheduler refuses a node without room for such a driver by itself.
            Some(driver) if driver.checks_capacity => FigureRule::Required,
            Some(driver) if driver.attaches => FigureRule::UnlessDiskless,
            _ => FigureRule::IfReported,
        }
    }

    /// A node that has only lost the driver's label, as when it registers again, still has its disks.
    pub(in crate::placement) fn is_lost(&self, entry: &VolumeEntry, claim: Option<&Claim>) -> bool {
        let exists =
            |name: &Name| self.nodes.id(name).is_some() || self.nodes_labelled(&HOSTNAME, name).next().is_some();
        let listed = entry.volume.site.iter().flat_map(Site::requirements).flat_map(|it| &it.values);
        let noted = claim.into_iter().flat_map(|it| it.selected.iter().chain(it.record.as_ref().map(|it| &it.node)));
        entry.locality == Locality::Local && entry.reach == Reach::Nowhere && !listed.chain(noted).any(exists)
    }

    pub fn lost_volume<'a>(&'a self, claim: &'a Claim) -> Option<LostVolume<'a>> {
        let (_, entry) = self.volume_of(claim).filter(|(_, entry)| self.is_lost(entry, Some(claim)))?;
        let lost = LostVolume { claim: &claim.key, volume: &entry.volume.name, bytes: entry.volume.bytes };
        self.class_of(claim).is_some_and(ClassEntry::is_managed).then_some(lost)
    }

    pub fn csi_driver(&self, name: &Name) -> Option<CsiDriver> {
        self.csi_drivers.get(name).copied()
    }

    pub(super) fn put_csi_driver(&mut self, name: &Name, driver: Option<CsiDriver>, now: Time) {
        let before = match driver {
            Some(driver) => self.csi_drivers.insert(name.clone(), driver),
            None => self.csi_drivers.remove(name),
        };
        if before != driver {
            self.refresh_volumes(|it| matches!(&it.backing, Backing::Csi { driver, .. } if driver == name), now);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FigureRule {
    /// A node without a figure is refused.
    Required,
    /// A node without a figure passes, as the volume may be made elsewhere.
    IfReported,
    /// So does one with a pool of no size at all.
    UnlessDiskless,
}

impl LostVolume<'_> {
    /// The only advice that destroys data.
    pub fn advice(&self) -> String {
        format!(
            "Bring the node back. If its disks will never return, delete claim {} and then its pod. All data in volume \
             {} ({}) is then lost, and the pod starts with an empty one on a node that has room.",
            self.claim,
            self.volume,
            crate::quantity::human(self.bytes.into())
        )
    }
}
