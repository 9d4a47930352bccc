//! TopoLVM publishes each device class's free bytes as a node annotation.
//!
//! This describes TopoLVM 0.41.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::allocator::{ByName, EXTENT, MI, PoolChoice, Rounding};
use super::driver::{Driver, Parameters};
use crate::manifest::{Manifest, Meta, Resource, Text, or_default};
use crate::placement::model::{
    Clones, Key, Layout, Lineage, NodeSelector, Object, PoolKey, Profile, Refusals, Report, ReportedCapacity, Role,
    Uid, kinds,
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
const LAG: Duration = Duration::from_secs(30);

static RESOURCES: [Resource; 2] = [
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
        let device_class = parameters.get(&format!("{domain}/device-class")).filter(|name| !name.is_empty());
        let least_filesystem =
            match parameters.get("csi.storage.k8s.io/fstype").or(parameters.get_in_any_case("fstype")) {
                Some("ext4") => 32 * MI,
                Some("btrfs") => 200 * MI,
                Some("xfs") => 300 * MI,
                _ => 0,
            };
        let pools = PoolChoice::Named(device_class.unwrap_or(DEFAULT_CLASS).into());
        let rounding =
            Rounding { least_block: 8 * MI, least_filesystem, step: EXTENT, large_step: EXTENT, extent: EXTENT };
        // A thin device class's reported capacity has its overprovisioning ratio applied already, and falls by whole
        // volumes.
        let layout = Layout::new(source, kinds::NODES, Clones::InPlace, ByName { pools, rounding });
        let store = device_class.map(Into::into);
        Some(Profile {
            layout: Some(layout),
            store,
            refuses: Refusals::SEVERAL_NODES,
            deletes_claims_with_node: Some(NODE_FINALIZER_WARNING),
            ..Profile::default()
        })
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

/// Leads from a snapshot's handle to its node, also after the source volume has gone.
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
        // A volume's own PV leads to its node, so there is no need to keep a second object for each.
        if key.name.starts_with("pvc-") {
            return Object::Reports(Vec::new());
        }
        let handle = self.status.volume_id.as_deref().map(Uid::of_volume);
        Object::Lineage(Lineage::Handle { handle, node: (&self.spec.node_name).into() })
    }
}
