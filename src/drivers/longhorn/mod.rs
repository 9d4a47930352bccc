//! Longhorn keeps replicas of a volume on the disks of several nodes. This is what a StorageClass asks of it.
//!
//! It mirrors `getVolumeOptions` in `csi/util.go`, and the volume webhook's defaults and checks, Longhorn 1.12.

mod disks;
mod settings;

use std::sync::Arc;

use self::settings::{DATA_LOCALITY, DEGRADED, SHARING_DISKS, SHARING_NODES, SHARING_ZONES, SettingValues};
use super::allocator::MI;
use super::driver::{Driver, Parameters, VolumeFacts};
use crate::manifest::{Meta, Resource, TextMap};
use crate::placement::model::{
    Allocator, BySettings, Clones, CopyRules, Kind, Labels, Layout, Name, Part, Preference, Profile, Refusals,
    ReplicaRules, ReplicaSharing, Replication, Settings,
};

const PROVISIONER: &str = "driver.longhorn.io";
const SOURCE: &str = "longhorn";
const API: &str = "longhorn.io/v1beta2";
const NODES: Kind = "nodes.longhorn.io";
const REPLICAS: Kind = "replicas.longhorn.io";
const SETTINGS: Kind = "settings.longhorn.io";
const DEFAULT_REPLICAS: u32 = 3;
/// The trait of a disk that has its node's zone. Nodes without one count as one zone.
const ZONE_TRAIT: &str = "longhorn.io/zone";
/// The PV annotation that says why a replica has no disk. It is empty while all have one.
const SCHEDULING_ERROR: &str = "longhorn.io/volume-scheduling-error";

static RESOURCES: [Resource; 3] = [
    Resource::namespaced::<disks::Node>(NODES, API, "Node").optional(),
    Resource::namespaced::<disks::Replica>(REPLICAS, API, "Replica").optional(),
    Resource::namespaced::<settings::Setting>(SETTINGS, API, "Setting").optional(),
];

pub struct Source;

impl Driver for Source {
    fn resources(&self) -> &'static [Resource] {
        &RESOURCES
    }

    fn profile(&self, provisioner: &str, parameters: &Parameters<'_>) -> Option<Profile> {
        if provisioner != PROVISIONER {
            return None;
        }
        let class = Class::new(parameters);
        let with_defaults = class.profile(&Name::default(), &[]);
        Some(Profile { by_settings: Some(BySettings(Arc::new(class))), ..with_defaults })
    }

    fn volume_facts(&self, driver: &str, volume: &Meta, _: &TextMap) -> Option<VolumeFacts> {
        if driver != PROVISIONER {
            return None;
        }
        let lacks_replicas = volume.annotation(SCHEDULING_ERROR).is_some_and(|error| !error.is_empty());
        Some(VolumeFacts { lacks_replicas, ..VolumeFacts::default() })
    }
}

/// The parameters of one StorageClass. Where one is absent, a Setting applies.
#[derive(Debug)]
struct Class {
    replicas: Option<u32>,
    data_locality: Option<String>,
    engine: &'static str,
    is_xfs: bool,
    disks: Disks,
    may_share_zones: Option<bool>,
    may_share_nodes: Option<bool>,
    may_share_disks: Option<bool>,
}

impl Class {
    fn new(parameters: &Parameters<'_>) -> Self {
        // The traits that `nodeSelector` or `diskSelector` asks for, spelled as in `NodeParts::traits`.
        let tags = |scope: &'static str| {
            let tags = parameters.get(&format!("{scope}Selector")).unwrap_or("").split(',');
            tags.map(move |tag| Name::from(&*format!("{scope}/{}", tag.trim())))
        };
        let overriding = |key| parameters.get(key).filter(|it| *it != "ignored").map(|it| it == "enabled");
        let is_v2 = parameters.get("dataEngine") == Some("v2");
        let disk_type = if is_v2 { "block" } else { "filesystem" };
        Self {
            replicas: parameters.get("numberOfReplicas").and_then(|it| it.parse().ok()).filter(|count| *count > 0),
            data_locality: parameters.get("dataLocality").filter(|it| !it.is_empty()).map(str::to_owned),
            engine: if is_v2 { "v2" } else { "v1" },
            is_xfs: parameters.filesystem() == Some("xfs"),
            disks: Disks { traits: tags("node").chain(tags("disk")).chain([disk_type.into()]).collect() },
            may_share_zones: overriding("replicaZoneSoftAntiAffinity"),
            may_share_nodes: overriding("replicaSoftAntiAffinity"),
            may_share_disks: overriding("replicaDiskSoftAntiAffinity"),
        }
    }

    fn replica_rules(&self, settings: SettingValues<'_>, data_locality: &str) -> ReplicaRules {
        let may_share = if !self.may_share_nodes.unwrap_or_else(|| settings.get(SHARING_NODES)) {
            ReplicaSharing::Nothing
        } else if self.may_share_disks.unwrap_or_else(|| settings.get(SHARING_DISKS)) {
            ReplicaSharing::Disk
        } else {
            ReplicaSharing::Node
        };
        let may_share_zones = self.may_share_zones.unwrap_or_else(|| settings.get(SHARING_ZONES));
        ReplicaRules {
            starts_degraded: settings.get(DEGRADED),
            wait_for_attach: matches!(data_locality, "strict-local" | "best-effort"),
            may_share,
            on_different: if may_share_zones { [].into() } else { [ZONE_TRAIT.into()].into() },
            on_same: Box::default(),
        }
    }
}

impl Settings for Class {
    fn source(&self) -> &'static str {
        SOURCE
    }

    fn profile(&self, _: &Name, settings: &[&Part]) -> Profile {
        let settings = SettingValues(settings);
        let count = self.replicas.or_else(|| settings.replica_count(self.engine));
        let data_locality = self.data_locality.clone().unwrap_or_else(|| settings.get(DATA_LOCALITY));
        let is_local = data_locality == "strict-local";
        let mut refuses = Refusals::SEVERAL_NODES;
        if !is_local {
            refuses.access_modes = &["ReadOnlyMany"];
        } else if count.is_some_and(|count| count > 1) {
            refuses.class = Some("strict-local with more than one replica");
        }
        if self.is_xfs {
            refuses.least_filesystem = 300 * MI;
        }
        let layout = Layout::new(SOURCE, NODES, Clones::Anywhere, self.disks.clone());
        Profile {
            layout: Some(Layout { also: &[REPLICAS, SETTINGS], ..layout }),
            known_local: is_local,
            replication: if is_local {
                Replication::None
            } else {
                Replication::Anywhere(count.unwrap_or(DEFAULT_REPLICAS))
            },
            replicas: self.replica_rules(settings, &data_locality),
            refuses,
            copies: CopyRules { clones_keep_size: true, ..CopyRules::default() },
            ..Profile::default()
        }
    }
}

/// Allocates on the disks that match a class's tags and data engine.
#[derive(Clone, Debug)]
struct Disks {
    /// The traits that a disk must have.
    traits: Vec<Name>,
}

impl Allocator for Disks {
    fn allows(&self, _: &Name) -> bool {
        true
    }

    fn suits(&self, traits: &Labels) -> bool {
        self.traits.iter().all(|wanted| traits.get(wanted).is_some())
    }

    /// Longhorn picks a disk by its real use, in ways that differ between releases.
    fn preference(&self) -> Preference {
        Preference::Any
    }

    fn volume_size(&self, requested: u64, _: bool) -> u64 {
        requested.max(10 * MI).checked_next_multiple_of(2 * MI).unwrap_or(requested)
    }
}
