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

use super::settings::{ANY_DISK, ANY_NODE, MINIMAL_AVAILABLE, OVER_PROVISIONING, SettingValues};
use super::{SOURCE, ZONE_TRAIT};
use crate::manifest::{Flag, Integer, Manifest, Meta, Quantity, Text, is_default, or_default};
use crate::placement::model::{
    Bytes, Key, Labels, Name, NodeSelector, Object, Part, PoolKey, ReplicaHealth, Report, ReportedCapacity, Uid,
    VolumeReplica,
};

const LAG: Duration = Duration::from_secs(60);
/// A v1 replica is one file, and ext4 has none of 16Ti.
const LARGEST_ON_EXT4: u64 = (16 << 40) - 1;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Replica {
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
        Object::Part(Part { replica, ..Part::new(SOURCE, Some((&self.spec.node).into()), data) })
    }
}

/// Longhorn's own Node object, which has the name of the Kubernetes Node.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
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
    zone: Text,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DiskStatus {
    #[serde(deserialize_with = "or_default")]
    conditions: Conditions,
    #[serde(rename = "diskUUID")]
    id: Text,
    filesystem_type: Text,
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
        Object::Part(Part { assemble: Some(reports), is_node_down, ..Part::new(SOURCE, Some(key.name.clone()), node) })
    }
}

/// The parts that concern one node: its Longhorn Node, the Replicas on it, and the Settings.
struct NodeParts<'a>(&'a [&'a Part]);

impl NodeParts<'_> {
    /// The parts of one type.
    fn all<T: 'static>(&self) -> impl Iterator<Item = &T> {
        self.0.iter().filter_map(|part| part.data.downcast_ref())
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
        let over_provisioning_percent = Bytes::from(SettingValues(self.0).get::<u32>(OVER_PROVISIONING));
        let minimal_available_percent = Bytes::from(SettingValues(self.0).get::<u32>(MINIMAL_AVAILABLE));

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
        // Growth is refused if writing all of the new bytes would leave less than the minimal share.
        let largest_growth = clamp(available + reserved - maximum * minimal_available_percent / 100);
        let capacity = ReportedCapacity {
            // `statfs` cannot tell ext4 from `ext2/ext3`.
            largest_volume: status.filesystem_type.starts_with("ext").then_some(LARGEST_ON_EXT4),
            largest_growth: SettingValues(self.0).checks_growth().then_some(largest_growth),
            size: Some(clamp(size)),
            closed: !is_open,
            traits: self.traits(node, disk),
            listing: Some(Arc::new(volumes.map(|name| (Uid::of_volume(name), name.into())).collect())),
            ..ReportedCapacity::new(clamp(free), LAG)
        };
        capacity.with_defect(defect)
    }

    /// The labels by which [`Disks`] checks a disk: `node/TAG`, `disk/TAG`, its type and its zone.
    /// An empty tag admits the classes that ask for none.
    fn traits(&self, NodePart { spec: node, status, .. }: &NodePart, disk: &DiskSpec) -> Labels {
        let mut traits = Vec::new();
        for (scope, tags, allows_empty_selector) in [("node", &node.tags, ANY_NODE), ("disk", &disk.tags, ANY_DISK)] {
            for tag in tags {
                traits.push(format!("{scope}/{}", &**tag));
            }
            if tags.is_empty() || SettingValues(self.0).get(allows_empty_selector) {
                traits.push(format!("{scope}/"));
            }
        }
        let disk_type = if disk.disk_type.is_empty() { "filesystem" } else { &disk.disk_type };
        traits.push(disk_type.to_owned());
        traits.iter().map(|name| (name.as_str(), "")).chain([(ZONE_TRAIT, &*status.zone)]).collect()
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
