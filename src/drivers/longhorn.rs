//! Longhorn's Node has its disks, a Replica says which disk it is on, and Settings say how full a disk may get.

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

/// Each with its default.
const OVER_PROVISIONING: (&str, &str) = ("storage-over-provisioning-percentage", "100");
const MINIMAL_AVAILABLE: (&str, &str) = ("storage-minimal-available-percentage", "25");
const DEGRADED: (&str, &str) = ("allow-volume-creation-with-degraded-availability", "true");
const SHARING_NODES: (&str, &str) = ("replica-soft-anti-affinity", "false");
const ANY_NODE: (&str, &str) = ("allow-empty-node-selector-volume", "true");
const ANY_DISK: (&str, &str) = ("allow-empty-disk-selector-volume", "true");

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
        (provisioner == "driver.longhorn.io").then_some(())?;
        let count = parameters.get("numberOfReplicas").and_then(|it| it.parse().ok()).filter(|count| *count > 0);
        let is_local = parameters.get("dataLocality") == Some("strict-local");
        let tags = |of: &'static str| {
            let tags = parameters.get(&format!("{of}Selector")).unwrap_or("").split(',');
            tags.map(move |tag| Name::from(&*format!("{of}/{}", tag.trim())))
        };
        let disk_type = if parameters.get("dataEngine") == Some("v2") { "block" } else { "filesystem" };
        let disks = Disks {
            traits: tags("node").chain(tags("disk")).chain([disk_type.into()]).collect(),
            may_share_nodes: parameters
                .get("replicaSoftAntiAffinity")
                .filter(|it| *it != "ignored")
                .map(|it| it == "enabled"),
        };
        let too_many = count.is_some_and(|count| count > 1).then_some("strict-local with more than one replica");
        Some(Profile {
            layout: Some(Layout { also: &[REPLICAS, SETTINGS], ..Layout::new(SOURCE, NODES, Clones::Anywhere, disks) }),
            known_local: is_local,
            replication: if is_local { Replication::None } else { Replication::Anywhere(count.unwrap_or(3)) },
            refuses: match is_local {
                true => Refusals { class: too_many, ..Refusals::SEVERAL_NODES },
                false => Refusals { access_modes: &["ReadOnlyMany"], ..Refusals::default() },
            },
            ..Profile::default()
        })
    }
}

#[derive(Debug)]
struct Disks {
    traits: Vec<Name>,
    /// In place of the setting.
    may_share_nodes: Option<bool>,
}

impl Allocator for Disks {
    fn allows(&self, _: &Name) -> bool {
        true
    }

    fn suits(&self, traits: &Labels) -> bool {
        self.traits.iter().all(|wanted| traits.get(wanted).is_some())
    }

    /// It goes by real use, in ways that differ between releases.
    fn preference(&self) -> Preference {
        Preference::Any
    }

    fn starts_degraded(&self, traits: &Labels) -> bool {
        let is_on = |(setting, _): (&str, _)| traits.iter().any(|(name, _)| **name == *setting);
        is_on(DEGRADED) || self.may_share_nodes.unwrap_or_else(|| is_on(SHARING_NODES))
    }

    fn volume_size(&self, requested: u64, _: bool) -> u64 {
        requested.max(10 * MI).checked_next_multiple_of(2 * MI).unwrap_or(requested)
    }
}

fn part(node: Option<Name>, data: impl std::any::Any + Send + Sync) -> Part {
    Part { source: SOURCE.into(), node, data: Arc::new(data), assemble: None, replica: None, is_node_down: false }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Setting {
    metadata: Meta,
    value: Option<Text>,
}

struct Set(Name, Text);

impl Setting {
    fn is_read(&self) -> bool {
        let read = [OVER_PROVISIONING, MINIMAL_AVAILABLE, DEGRADED, SHARING_NODES, ANY_NODE, ANY_DISK];
        read.iter().any(|(name, _)| *name == &*self.metadata.name)
    }
}

impl Manifest for Setting {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, key: &Key) -> Object {
        match self.is_read() {
            true => Object::Part(part(None, Set(key.name.clone(), self.value.clone().unwrap_or_default()))),
            false => Object::Reports(Vec::new()),
        }
    }

    /// Others name backup targets and registries.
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

struct Placed(Text, ReplicaSpec);

impl Manifest for Replica {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, _: &Key) -> Object {
        let replica = Some(VolumeReplica { volume: Uid::of_volume(&self.spec.volume_name), health: self.health() });
        let placed = Placed(self.metadata.name.clone(), self.spec.clone());
        Object::Part(Part { replica, ..part(Some((&self.spec.node).into()), placed) })
    }
}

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
    fn deny(&self, condition: &str) -> bool {
        self.0.iter().any(|it| &*it.r#type == condition && !it.status.eq_ignore_ascii_case("True"))
    }
}

struct Host(Name, NodeSpec, NodeStatus);

impl Manifest for Node {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, key: &Key) -> Object {
        let host = Host(key.name.clone(), self.spec.clone(), self.status.clone());
        let is_node_down = self.status.conditions.deny("Ready");
        Object::Part(Part { assemble: Some(reports), is_node_down, ..part(Some(key.name.clone()), host) })
    }
}

/// All that concerns one node.
struct Parts<'a>(&'a [&'a Part]);

impl Parts<'_> {
    fn all<T: 'static>(&self) -> impl Iterator<Item = &T> {
        self.0.iter().filter_map(|part| part.data.downcast_ref())
    }

    fn setting<T: std::str::FromStr + Default>(&self, (name, default): (&str, &str)) -> T {
        let stated = self.all().filter(|Set(own, _)| &**own == name).map(|Set(_, value)| value.trim());
        stated.chain([default]).find_map(|value| value.parse().ok()).unwrap_or_default()
    }

    fn figure(&self, Host(_, node, of_node): &Host, disk: &DiskSpec, status: &DiskStatus) -> ReportedCapacity {
        let [maximum, available, scheduled, reserved] =
            [status.storage_maximum, status.storage_available, status.storage_scheduled, disk.storage_reserved]
                .map(|it| Bytes::from(it.0));
        let [over, minimal] = [OVER_PROVISIONING, MINIMAL_AVAILABLE].map(|it| Bytes::from(self.setting::<u32>(it)));
        let replicas = || self.all().filter(|Placed(_, replica)| replica.disk == status.id && !replica.disk.is_empty());
        let unreported = replicas().filter(|Placed(name, _)| !status.scheduled_replica.contains_key(name));
        let size = (maximum - reserved) * over / 100;
        let free = size - scheduled - unreported.map(|Placed(_, it)| Bytes::from(it.volume_size.0)).sum::<Bytes>();
        let free = if available * 100 > maximum * minimal { free } else { 0 };
        // The watch of replicas may be the one that is behind, and a replica is named after its volume.
        let by_name = status.scheduled_replica.keys().filter_map(|name| Some(name.rsplit_once("-r-")?.0));
        let volumes = replicas().map(|Placed(_, it)| &*it.volume_name).chain(by_name);
        let is_open = (node.allow_scheduling.0 && !node.eviction_requested.0)
            && (disk.allow_scheduling.0 && !disk.eviction_requested.0)
            && !["Ready", "Schedulable"].iter().any(|condition| of_node.conditions.deny(condition))
            && (free <= 0 || !status.conditions.deny("Schedulable"));
        let is_broken = status.conditions.deny("Ready") && !of_node.conditions.deny("Ready");
        let [size, free] = [size, free].map(|bytes| bytes.clamp(0, u64::MAX.into()) as u64);
        let figure = ReportedCapacity {
            size: Some(size),
            closed: !is_open,
            traits: self.traits(node, disk),
            listing: Some(Arc::new(volumes.map(|name| (Uid::of_volume(name), name.into())).collect())),
            ..ReportedCapacity::new(free, LAG)
        };
        figure.with_defect(is_broken.then_some("is a disk that Longhorn calls not ready"))
    }

    /// `node/TAG`, `disk/TAG`, its type, and the settings that are on. An empty tag admits classes that ask for none.
    fn traits(&self, node: &NodeSpec, disk: &DiskSpec) -> Labels {
        let of_tags =
            [("node", &node.tags, ANY_NODE), ("disk", &disk.tags, ANY_DISK)].into_iter().flat_map(|(of, tags, any)| {
                let none = (tags.is_empty() || self.setting(any)).then_some("");
                tags.iter().map(|tag| &**tag).chain(none).map(move |tag| format!("{of}/{tag}"))
            });
        let disk_type = if disk.disk_type.is_empty() { "filesystem" } else { &disk.disk_type };
        let others = [DEGRADED, SHARING_NODES].into_iter().filter(|it| self.setting(*it)).map(|(name, _)| name);
        of_tags.chain(others.chain([disk_type]).map(String::from)).map(|it| (Name::from(&*it), "")).collect()
    }
}

fn reports(parts: &[&Part]) -> Vec<Report> {
    let parts = Parts(parts);
    let Some(host @ Host(name, spec, status)) = parts.all().next() else { return Vec::new() };
    let report = |(disk, of_disk): (&Text, _)| {
        let pool = PoolKey { source: SOURCE.into(), site: NodeSelector::node(name.clone()), name: disk.into() };
        Some(Report { pool, figure: parts.figure(host, of_disk, status.disk_status.get(disk)?) })
    };
    spec.disks.iter().filter_map(report).collect()
}
