//! DirectPV has an object for each drive. One write lowers its free bytes and names the volume, so its reported
//! capacity is exact.
//!
//! It mirrors `matchDrive` and `selectDrive` in `pkg/csi/controller/utils.go`, DirectPV 4.1.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::driver::{Driver, Parameters};
use crate::manifest::{Flag, Integer, Manifest, Meta, Resource, Text, or_default};
use crate::placement::model::{
    Allocator, Clones, Key, Kind, Labels, Layout, Name, NodeSelector, Object, PoolKey, Preference, Profile, Refusals,
    Report, ReportedCapacity, Uid,
};

const PROVISIONER: &str = "directpv-min-io";
const SOURCE: &str = "directpv";
const KIND: Kind = "directpvdrives";
const PREFIX: &str = "directpv.min.io/";
const NODE: &str = "directpv.min.io/node";
const ACCESS_TIER: &str = "directpv.min.io/access-tier";
const ACCESS_TIERS: [&str; 4] = ["Default", "Hot", "Warm", "Cold"];
const CLAIM_ID: &str = "directpv.min.io/volume-claim-id";
const VOLUME_FINALIZER: &str = "directpv.min.io.volume/";
/// DirectPV reports at once, so this lag allows only for a late watch.
const LAG: Duration = Duration::from_secs(30);

static RESOURCES: [Resource; 1] =
    [Resource::global::<Drive>(KIND, "directpv.min.io/v1beta1", "DirectPVDrive").optional()];

pub struct Source;

impl Driver for Source {
    fn resources(&self) -> &'static [Resource] {
        &RESOURCES
    }

    fn is_local(&self, provisioner: &str) -> bool {
        provisioner == PROVISIONER
    }

    fn profile(&self, provisioner: &str, parameters: &Parameters<'_>) -> Option<Profile> {
        if !self.is_local(provisioner) {
            return None;
        }
        let labels = parameters.under(PREFIX).filter(|(key, _)| *key != CLAIM_ID);
        let drives = Drives {
            labels: labels.map(|(key, value)| (key.into(), label_value(key, value))).collect(),
            mark: parameters.get(CLAIM_ID).map(|id| format!("{CLAIM_ID}-{id}").as_str().into()),
        };
        Some(Profile {
            layout: Some(Layout::new(SOURCE, KIND, Clones::Anywhere, drives)),
            refuses: Refusals { block: true, ..Refusals::SEVERAL_NODES },
            ..Profile::default()
        })
    }
}

/// A class may spell an access tier in any letter case, where a drive's label has it as `Hot`.
fn label_value(key: &str, parameter: &str) -> Name {
    let tier = ACCESS_TIERS.into_iter().find(|tier| key == ACCESS_TIER && tier.eq_ignore_ascii_case(parameter));
    tier.unwrap_or(parameter).into()
}

/// Allocates on the drives that a class's parameters select.
#[derive(Debug)]
struct Drives {
    /// The labels that a drive must have.
    labels: Vec<(Name, Name)>,
    /// With a `volume-claim-id`, a drive takes one volume of the class. This label marks a drive that has it already.
    mark: Option<Name>,
}

impl Allocator for Drives {
    fn allows(&self, _: &Name) -> bool {
        true
    }

    fn suits(&self, traits: &Labels) -> bool {
        self.labels.iter().all(|(key, value)| traits.get(key) == Some(value))
    }

    fn preference(&self) -> Preference {
        Preference::Roomiest
    }

    fn one_to_a_pool(&self) -> Option<&Name> {
        self.mark.as_ref()
    }

    fn volume_size(&self, requested: u64, _: bool) -> u64 {
        requested
    }
}

/// A DirectPVDrive.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Drive {
    metadata: WithFinalizers,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
    #[serde(deserialize_with = "or_default")]
    status: Status,
}

/// A drive's metadata. It has one finalizer for each volume on the drive.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct WithFinalizers {
    #[serde(flatten)]
    meta: Meta,
    #[serde(deserialize_with = "or_default")]
    finalizers: Vec<Text>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(deserialize_with = "or_default")]
    unschedulable: Flag,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    status: Text,
    total_capacity: Integer<i64>,
    free_capacity: Integer<i64>,
}

impl Manifest for Drive {
    fn meta(&self) -> &Meta {
        &self.metadata.meta
    }

    fn reduce(&self, key: &Key) -> Object {
        let WithFinalizers { meta, finalizers } = &self.metadata;
        let status = &self.status;
        let Some(node) = meta.labels.get(NODE) else { return Object::Reports(Vec::new()) };
        let volumes = finalizers.iter().filter_map(|finalizer| finalizer.strip_prefix(VOLUME_FINALIZER));
        let capacity = ReportedCapacity {
            size: status.total_capacity.0.try_into().ok(),
            closed: &*status.status != "Ready" || self.spec.unschedulable.0 || meta.deletion_timestamp.is_some(),
            traits: meta.labels(),
            listing: Some(Arc::new(volumes.map(|name| (Uid::of_volume(name), name.into())).collect())),
            ..ReportedCapacity::new(status.free_capacity.0.try_into().unwrap_or(0), LAG)
        };
        let defect = match &*status.status {
            "Lost" => Some("is a drive that DirectPV has lost"),
            "Error" => Some("is a drive on which DirectPV has met an error"),
            _ => None,
        };
        let node_selector = NodeSelector::labelled_or_named(NODE, &node.into());
        let pool = PoolKey { source: SOURCE.into(), node_selector, name: key.name.clone() };
        Object::Reports(vec![Report { pool, reported: capacity.with_defect(defect) }])
    }
}
