//! TopoLVM publishes each device class's free bytes as a node annotation.
//!
//! This describes TopoLVM 0.41.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::allocator::{ByName, EXTENT, MI, PoolChoice, Rounding};
use super::driver::{Driver, Parameters};
use crate::input::Dialect;
use crate::manifest::{Flag, Manifest, Meta, Quantity, Resource, Text, TextMap, or_default};
use crate::placement::model::{
    BySettings, Clones, CopyRules, DriverVolume, Key, Layout, Name, NodeSelector, Object, Part, PoolKey, Profile,
    Refusals, Report, ReportedCapacity, Role, Settings, Uid, kinds,
};

/// One of the names under which TopoLVM is installed.
struct Flavour {
    /// The provisioner's name, which is also the domain of its annotations and parameters.
    domain: &'static str,
    /// The source that its pools are reported under.
    source: &'static str,
}

const FLAVOURS: [Flavour; 2] = [
    Flavour { domain: "topolvm.io", source: "topolvm" },
    Flavour { domain: "topolvm.cybozu.com", source: "topolvm-legacy" },
];
/// The alias of whichever device class is the node's default. Its annotation repeats that class's free bytes.
const DEFAULT_CLASS: &str = "00default";
/// From `doFinalize` in `internal/controller/node_controller.go`, TopoLVM 0.41.
const NODE_FINALIZER_WARNING: &str = "Keep the Node object: when it goes, TopoLVM's finalizer deletes every claim on \
    it, last copies too, unless TopoLVM's chart sets controller.nodeFinalize.skipped.";
/// The source of the parts that are read from lvmd's ConfigMap.
const LVMD: &str = "lvmd";
const LAG: Duration = Duration::from_secs(30);

static RESOURCES: [Resource; 3] = [
    Resource::namespaced::<LvmdConfigMap>("configmaps.topolvm", "v1", "ConfigMap")
        .only_named("topolvm-lvmd-0")
        .optional(),
    Resource::global::<LogicalVolume>("logicalvolumes", "topolvm.io/v1", "LogicalVolume"),
    Resource::global::<LogicalVolume>("logicalvolumes.topolvm.cybozu.com", "topolvm.cybozu.com/v1", "LogicalVolume"),
];

pub struct Source;

impl Driver for Source {
    fn resources(&self) -> &'static [Resource] {
        &RESOURCES
    }

    fn is_local(&self, provisioner: &str) -> bool {
        FLAVOURS.iter().any(|flavour| flavour.domain == provisioner)
    }

    fn profile(&self, provisioner: &str, parameters: &Parameters<'_>) -> Option<Profile> {
        let Flavour { domain, source } = FLAVOURS.into_iter().find(|flavour| flavour.domain == provisioner)?;
        let class = Class {
            source,
            device_class: parameters.get(&format!("{domain}/device-class")).filter(|it| !it.is_empty()).map(Name::from),
            filesystem: parameters.filesystem().map(Name::from),
        };
        let profile = class.with_thinness(None);
        Some(Profile { by_settings: Some(BySettings(Arc::new(class))), ..profile })
    }

    fn node_reports(&self, node: &Meta) -> Vec<Report> {
        let report = |key: &str, value: &str| {
            let (domain, class) = key.strip_prefix("capacity.")?.split_once('/')?;
            let source = FLAVOURS.into_iter().find(|flavour| flavour.domain == domain)?.source;
            let role = if class == DEFAULT_CLASS { Role::Alias } else { Role::Own };
            Some(Report {
                pool: PoolKey {
                    source: source.into(),
                    node_selector: NodeSelector::node(&node.name),
                    name: class.into(),
                },
                reported: ReportedCapacity { role, ..ReportedCapacity::new(crate::quantity::parse(value).ok()?, LAG) },
            })
        };
        node.annotations().iter().filter_map(|(key, value)| report(key, value)).collect()
    }
}

/// The parameters of one StorageClass.
#[derive(Debug)]
struct Class {
    source: &'static str,
    /// Absent for each node's default one.
    device_class: Option<Name>,
    filesystem: Option<Name>,
}

impl Class {
    fn with_thinness(&self, is_thin: Option<bool>) -> Profile {
        let least_filesystem = match self.filesystem.as_deref() {
            Some("ext4") => 32 * MI,
            Some("btrfs") => 200 * MI,
            Some("xfs") => 300 * MI,
            _ => 0,
        };
        let pools = PoolChoice::Named(self.device_class.clone().unwrap_or_else(|| DEFAULT_CLASS.into()));
        let rounding =
            Rounding { least_block: 8 * MI, least_filesystem, step: EXTENT, large_step: EXTENT, extent: EXTENT };
        Profile {
            // A thin device class's reported capacity has its overprovisioning ratio applied already, and falls by
            // whole volumes.
            layout: Some(Layout::new(self.source, kinds::NODES, Clones::InPlace, ByName { pools, rounding })),
            store: self.device_class.clone(),
            known_local: true,
            refuses: Refusals::SEVERAL_NODES,
            // A copy is an LVM snapshot of its source.
            copies: CopyRules {
                pool: self.device_class.clone(),
                filesystem: self.filesystem.clone(),
                needs_thin: true,
                is_thin,
                ..CopyRules::default()
            },
            deletes_claims_with_node: Some(NODE_FINALIZER_WARNING),
            ..Profile::default()
        }
    }
}

impl Settings for Class {
    fn source(&self) -> &'static str {
        LVMD
    }

    fn profile(&self, _: &Name, settings: &[&Part]) -> Profile {
        let configs = settings.iter().filter_map(|part| part.data.downcast_ref::<LvmdConfig>());
        let is_own = |it: &&DeviceClass| self.device_class.as_ref().map_or(it.default.0, |name| **name == *it.name);
        let own = configs.flat_map(|config| &config.device_classes).filter(is_own);
        self.with_thinness(own.map(|device_class| &*device_class.r#type == "thin").all_equal_value().ok())
    }
}

/// The ConfigMap of lvmd, under the name that TopoLVM's chart gives it. Nothing else says which device classes are thin.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct LvmdConfigMap {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    data: TextMap,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct LvmdConfig {
    device_classes: Vec<DeviceClass>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DeviceClass {
    name: Text,
    default: Flag,
    r#type: Text,
}

impl Manifest for LvmdConfigMap {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, _: &Key) -> Object {
        let config = self.data.get("lvmd.yaml").and_then(|text| Dialect::Dump.parse::<LvmdConfig>(text).ok()?.pop());
        config.map_or(Object::Unread, |config| Object::Part(Part::new(LVMD, None, config)))
    }
}

/// A volume or a snapshot on a node. It outlives its PV, or is left without one, if that is deleted at the wrong moment.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct LogicalVolume {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
    #[serde(deserialize_with = "or_default")]
    status: Status,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Text,
    size: Quantity,
    /// `ro` for a snapshot.
    access_type: Option<Text>,
}

#[derive(Default, Serialize, Deserialize)]
struct Status {
    #[serde(rename = "volumeID")]
    volume_id: Option<Text>,
}

impl Manifest for LogicalVolume {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, key: &Key) -> Object {
        Object::DriverVolume(DriverVolume {
            node: (&self.spec.node_name).into(),
            bytes: self.spec.size.0,
            handle: self.status.volume_id.as_deref().map(Uid::of_volume),
            is_snapshot: self.spec.access_type.as_deref() == Some("ro") || key.name.starts_with("snapshot-"),
            created: self.metadata.creation_timestamp.unwrap_or_default(),
            terminating: self.metadata.deletion_timestamp.is_some(),
        })
    }
}
