//! Longhorn's Node has its disks, a Replica says which disk it is on, and Settings say how full a disk may get.
//!
//! Each of these objects is reduced to a [`Part`], and [`reports`] assembles a node's parts into one pool for each
//! disk.
//!
//! Example: a disk has a `storageMaximum` of 100Gi, of which 30Gi are reserved. With over-provisioning at 200%, the
//! pool's size is (100 - 30) * 2 = 140Gi. The disk's status shows 50Gi scheduled, and a Replica of 10Gi on it is not in
//! that status yet, so 140 - 50 - 10 = 80Gi are free. Once `storageAvailable` falls to the minimal 25%, or 25Gi,
//! nothing is free, however little is scheduled.
//!
//! It mirrors `IsSchedulableToDisk` and `GetDiskSchedulingInfo` in `scheduler/replica_scheduler.go`, Longhorn 1.12.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::allocator::MI;
use super::driver::{Driver, Parameters};
use crate::manifest::{Flag, Integer, Manifest, Meta, Quantity, Resource, Text, is_default, or_default};
use crate::placement::model::{
    Allocator, Bytes, Clones, Key, Kind, Labels, Layout, Name, NodeSelector, Object, Part, PoolKey, Preference,
    Profile, Refusals, ReplicaHealth, Replication, Report, ReportedCapacity, Uid, VolumeReplica,
};

const SOURCE: &str = "longhorn";
const API: &str = "longhorn.io/v1beta2";
const NODES: Kind = "nodes.longhorn.io";
const REPLICAS: Kind = "replicas.longhorn.io";
const SETTINGS: Kind = "settings.longhorn.io";
const LAG: Duration = Duration::from_secs(60);

/// A Setting that Berth reads, with Longhorn's default for it.
#[derive(Clone, Copy)]
struct KnownSetting {
    name: &'static str,
    default: &'static str,
}

const OVER_PROVISIONING: KnownSetting = KnownSetting { name: "storage-over-provisioning-percentage", default: "100" };
const MINIMAL_AVAILABLE: KnownSetting = KnownSetting { name: "storage-minimal-available-percentage", default: "25" };
const DEGRADED: KnownSetting =
    KnownSetting { name: "allow-volume-creation-with-degraded-availability", default: "true" };
const SHARING_NODES: KnownSetting = KnownSetting { name: "replica-soft-anti-affinity", default: "false" };
const ANY_NODE: KnownSetting = KnownSetting { name: "allow-empty-node-selector-volume", default: "true" };
const ANY_DISK: KnownSetting = KnownSetting { name: "allow-empty-disk-selector-volume", default: "true" };

static RESOURCES: [Resource; 3] = [
    Resource::namespaced::<Node>(NODES, API, "Node").optional(),
    Resource::namespaced::<Replica>(REPLICAS, API, "Replica").optional(),
    Resource::namespaced::<Setting>(SETTINGS, API, "Setting").optional(),
];

pub struct Source;

impl Driver for Source {
    fn resources(&self) -> &'static [Resource] {
        &RESOURCES
    }

    fn profile(&self, provisioner: &str, parameters: &Parameters<'_>) -> Option<Profile> {
        if provisioner != "driver.longhorn.io" {
            return None;
        }
        let count = parameters.get("numberOfReplicas").and_then(|it| it.parse().ok()).filter(|count| *count > 0);
        let is_local = parameters.get("dataLocality") == Some("strict-local");
        // The traits that `nodeSelector` or `diskSelector` asks for, spelled as in `NodeParts::traits`.
        let tags = |scope: &'static str| {
            let tags = parameters.get(&format!("{scope}Selector")).unwrap_or("").split(',');
            tags.map(move |tag| Name::from(&*format!("{scope}/{}", tag.trim())))
        };
        let disk_type = if parameters.get("dataEngine") == Some("v2") { "block" } else { "filesystem" };
        let disks = Disks {
            traits: tags("node").chain(tags("disk")).chain([disk_type.into()]).collect(),
            may_share_nodes: parameters
                .get("replicaSoftAntiAffinity")
                .filter(|it| *it != "ignored")
                .map(|it| it == "enabled"),
        };
        let refuses = if !is_local {
            Refusals { access_modes: &["ReadOnlyMany"], ..Refusals::default() }
        } else if count.is_some_and(|count| count > 1) {
            Refusals { class: Some("strict-local with more than one replica"), ..Refusals::SEVERAL_NODES }
        } else {
            Refusals { class: None, ..Refusals::SEVERAL_NODES }
        };
        Some(Profile {
            layout: Some(Layout { also: &[REPLICAS, SETTINGS], ..Layout::new(SOURCE, NODES, Clones::Anywhere, disks) }),
            known_local: is_local,
            replication: if is_local { Replication::None } else { Replication::Anywhere(count.unwrap_or(3)) },
            refuses,
            ..Profile::default()
        })
    }
}

/// Allocates on the disks that match a class's tags and data engine.
#[derive(Debug)]
struct Disks {
    /// The traits that a disk must have. See [`NodeParts::traits`].
    traits: Vec<Name>,
    /// The class's `replicaSoftAntiAffinity`, which overrides the setting [`SHARING_NODES`].
    may_share_nodes: Option<bool>,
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

    fn starts_degraded(&self, traits: &Labels) -> bool {
        let is_on = |setting: KnownSetting| traits.iter().any(|(name, _)| **name == *setting.name);
        is_on(DEGRADED) || self.may_share_nodes.unwrap_or_else(|| is_on(SHARING_NODES))
    }

    fn volume_size(&self, requested: u64, _: bool) -> u64 {
        requested.max(10 * MI).checked_next_multiple_of(2 * MI).unwrap_or(requested)
    }
}

/// Wraps `data` as a part that concerns one node, or every node if `node` is `None`.
fn part(node: Option<Name>, data: impl std::any::Any + Send + Sync) -> Part {
    Part { source: SOURCE.into(), node, data: Arc::new(data), assemble: None, replica: None, is_node_down: false }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Setting {
    metadata: Meta,
    value: Option<Text>,
}

/// The part that a Setting is reduced to.
struct SettingPart {
    name: Name,
    value: Text,
}

impl Setting {
    /// Whether this is one of the Settings that Berth reads.
    fn is_read(&self) -> bool {
        let read = [OVER_PROVISIONING, MINIMAL_AVAILABLE, DEGRADED, SHARING_NODES, ANY_NODE, ANY_DISK];
        read.iter().any(|setting| setting.name == &*self.metadata.name)
    }
}

impl Manifest for Setting {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, key: &Key) -> Object {
        if !self.is_read() {
            return Object::Reports(Vec::new());
        }
        let setting = SettingPart { name: key.name.clone(), value: self.value.clone().unwrap_or_default() };
        Object::Part(part(None, setting))
    }

    /// The Settings that Berth does not read may name backup targets and registries.
    fn redact(&mut self) {
        if !self.is_read() {
            self.value = None;
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Replica {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: ReplicaSpec,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ReplicaSpec {
    volume_name: Text,
    volume_size: Quantity,
    #[serde(rename = "nodeID")]
    node: Text,
    #[serde(rename = "diskID")]
    disk: Text,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    healthy_at: Text,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    failed_at: Text,
    active: Option<Flag>,
}

impl Replica {
    /// As `isHealthyAndActiveReplica` in longhorn-manager 1.12 has it.
    fn health(&self) -> ReplicaHealth {
        let is_retired = self.metadata.deletion_timestamp.is_some() || self.spec.active == Some(Flag(false));
        if is_retired || !self.spec.failed_at.is_empty() {
            ReplicaHealth::Failed
        } else if self.spec.healthy_at.is_empty() {
            ReplicaHealth::Empty
        } else {
            ReplicaHealth::Healthy
        }
    }
}

/// The part that a Replica is reduced to.
struct ReplicaPart {
    name: Text,
    spec: ReplicaSpec,
}

impl Manifest for Replica {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, _: &Key) -> Object {
        let replica = Some(VolumeReplica { volume: Uid::of_volume(&self.spec.volume_name), health: self.health() });
        let data = ReplicaPart { name: self.metadata.name.clone(), spec: self.spec.clone() };
        Object::Part(Part { replica, ..part(Some((&self.spec.node).into()), data) })
    }
}

/// Longhorn's own Node object, which has the name of the Kubernetes Node.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Node {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: NodeSpec,
    #[serde(deserialize_with = "or_default")]
    status: NodeStatus,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeSpec {
    allow_scheduling: Flag,
    eviction_requested: Flag,
    #[serde(deserialize_with = "or_default")]
    tags: Vec<Text>,
    #[serde(deserialize_with = "or_default")]
    disks: BTreeMap<Text, DiskSpec>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DiskSpec {
    allow_scheduling: Flag,
    eviction_requested: Flag,
    #[serde(deserialize_with = "or_default")]
    tags: Vec<Text>,
    disk_type: Text,
    storage_reserved: Integer<i64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatus {
    #[serde(deserialize_with = "or_default")]
    conditions: Conditions,
    #[serde(deserialize_with = "or_default")]
    disk_status: BTreeMap<Text, DiskStatus>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DiskStatus {
    #[serde(deserialize_with = "or_default")]
    conditions: Conditions,
    #[serde(rename = "diskUUID")]
    id: Text,
    storage_maximum: Integer<i64>,
    storage_available: Integer<i64>,
    storage_scheduled: Integer<i64>,
    #[serde(deserialize_with = "or_default")]
    scheduled_replica: BTreeMap<Text, Integer<i64>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Conditions(Vec<Condition>);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: Text,
    status: Text,
}

impl Conditions {
    /// Whether the condition is present and not `True`. An absent condition denies nothing.
    fn deny(&self, condition: &str) -> bool {
        self.0.iter().any(|it| &*it.r#type == condition && !it.status.eq_ignore_ascii_case("True"))
    }
}

/// The part that a Longhorn Node is reduced to.
struct NodePart {
    name: Name,
    spec: NodeSpec,
    status: NodeStatus,
}

impl Manifest for Node {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, key: &Key) -> Object {
        let node = NodePart { name: key.name.clone(), spec: self.spec.clone(), status: self.status.clone() };
        let is_node_down = self.status.conditions.deny("Ready");
        Object::Part(Part { assemble: Some(reports), is_node_down, ..part(Some(key.name.clone()), node) })
    }
}

/// The parts that concern one node: its Longhorn Node, the Replicas on it, and the Settings.
struct NodeParts<'a>(&'a [&'a Part]);

impl NodeParts<'_> {
    /// The parts of one type.
    fn all<T: 'static>(&self) -> impl Iterator<Item = &T> {
        self.0.iter().filter_map(|part| part.data.downcast_ref())
    }

    /// A Setting's value, or its default if it is absent or cannot be parsed.
    fn setting<T: std::str::FromStr + Default>(&self, KnownSetting { name, default }: KnownSetting) -> T {
        let stated = self.all::<SettingPart>().filter(|setting| &*setting.name == name);
        let mut values = stated.map(|setting| setting.value.trim()).chain([default]);
        values.find_map(|value| value.parse().ok()).unwrap_or_default()
    }

    fn replicas_on(&self, disk: &DiskStatus) -> impl Iterator<Item = &ReplicaPart> {
        self.all::<ReplicaPart>().filter(|replica| replica.spec.disk == disk.id && !replica.spec.disk.is_empty())
    }

    /// One disk's size and free bytes, as in the example at the top of this file, and whether it takes new replicas.
    fn capacity(&self, node: &NodePart, disk: &DiskSpec, status: &DiskStatus) -> ReportedCapacity {
        let maximum = Bytes::from(status.storage_maximum.0);
        let available = Bytes::from(status.storage_available.0);
        let scheduled = Bytes::from(status.storage_scheduled.0);
        let reserved = Bytes::from(disk.storage_reserved.0);
        let over_provisioning_percent = Bytes::from(self.setting::<u32>(OVER_PROVISIONING));
        let minimal_available_percent = Bytes::from(self.setting::<u32>(MINIMAL_AVAILABLE));

        let unreported: Bytes = self
            .replicas_on(status)
            .filter(|replica| !status.scheduled_replica.contains_key(&replica.name))
            .map(|replica| Bytes::from(replica.spec.volume_size.0))
            .sum();
        let size = (maximum - reserved) * over_provisioning_percent / 100;
        let is_above_minimum = available * 100 > maximum * minimal_available_percent;
        let free = if is_above_minimum { size - scheduled - unreported } else { 0 };

        // The watch of replicas may be the one that is behind, and a replica is named after its volume.
        let by_name = status.scheduled_replica.keys().filter_map(|name| Some(name.rsplit_once("-r-")?.0));
        let volumes = self.replicas_on(status).map(|replica| &*replica.spec.volume_name).chain(by_name);

        // An unschedulable disk without free bytes counts as full, not as closed.
        let is_open = (node.spec.allow_scheduling.0 && !node.spec.eviction_requested.0)
            && (disk.allow_scheduling.0 && !disk.eviction_requested.0)
            && !["Ready", "Schedulable"].iter().any(|condition| node.status.conditions.deny(condition))
            && (free <= 0 || !status.conditions.deny("Schedulable"));
        let is_broken = status.conditions.deny("Ready") && !node.status.conditions.deny("Ready");
        let defect = if is_broken { Some("is a disk that Longhorn calls not ready") } else { None };

        let clamp = |bytes: Bytes| bytes.clamp(0, u64::MAX.into()) as u64;
        let capacity = ReportedCapacity {
            size: Some(clamp(size)),
            closed: !is_open,
            traits: self.traits(&node.spec, disk),
            listing: Some(Arc::new(volumes.map(|name| (Uid::of_volume(name), name.into())).collect())),
            ..ReportedCapacity::new(clamp(free), LAG)
        };
        capacity.with_defect(defect)
    }

    /// The labels by which [`Disks`] checks a disk: `node/TAG`, `disk/TAG`, the settings that are on, and its type.
    /// An empty tag admits the classes that ask for none.
    fn traits(&self, node: &NodeSpec, disk: &DiskSpec) -> Labels {
        let mut traits = Vec::new();
        for (scope, tags, allows_empty_selector) in [("node", &node.tags, ANY_NODE), ("disk", &disk.tags, ANY_DISK)] {
            for tag in tags {
                traits.push(format!("{scope}/{}", &**tag));
            }
            if tags.is_empty() || self.setting(allows_empty_selector) {
                traits.push(format!("{scope}/"));
            }
        }
        for setting in [DEGRADED, SHARING_NODES] {
            if self.setting(setting) {
                traits.push(setting.name.to_owned());
            }
        }
        let disk_type = if disk.disk_type.is_empty() { "filesystem" } else { &disk.disk_type };
        traits.push(disk_type.to_owned());
        traits.iter().map(|name| (Name::from(name.as_str()), "")).collect()
    }
}

/// Assembles one node's parts into a report for each of its disks that has a status.
fn reports(parts: &[&Part]) -> Vec<Report> {
    let parts = NodeParts(parts);
    let Some(node) = parts.all::<NodePart>().next() else { return Vec::new() };
    let mut reports = Vec::new();
    for (name, disk) in &node.spec.disks {
        let Some(status) = node.status.disk_status.get(name) else { continue };
        let pool =
            PoolKey { source: SOURCE.into(), node_selector: NodeSelector::node(node.name.clone()), name: name.into() };
        reports.push(Report { pool, reported: parts.capacity(node, disk, status) });
    }
    reports
}
