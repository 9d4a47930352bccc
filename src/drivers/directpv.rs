//! DirectPV has an object for each drive. One write lowers its free bytes and names the volume, so figures are exact.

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
const CLAIM_ID: &str = "directpv.min.io/volume-claim-id";
const VOLUME_FINALIZER: &str = "directpv.min.io.volume/";
/// Only the watch can be late.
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
        self.is_local(provisioner).then_some(())?;
        let labels = parameters.under(PREFIX).filter(|(key, _)| *key != CLAIM_ID);
        let drives = Drives {
            labels: labels.map(|(key, value)| (key.into(), value.into())).collect(),
            mark: parameters.get(CLAIM_ID).map(|id| format!("{CLAIM_ID}-{id}").as_str().into()),
        };
        Some(Profile {
            layout: Some(Layout::new(SOURCE, KIND, Clones::Anywhere, drives)),
            refuses: Refusals { block: true, ..Refusals::SEVERAL_NODES },
            ..Profile::default()
        })
    }
}

#[derive(Debug)]
struct Drives {
    labels: Vec<(Name, Name)>,
    /// The label of a drive that has its one volume of the class.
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

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Drive {
    metadata: WithFinalizers,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
    #[serde(deserialize_with = "or_default")]
    status: Status,
}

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
        let (WithFinalizers { meta, finalizers }, status) = (&self.metadata, &self.status);
        let Some(node) = meta.labels.get(NODE) else { return Object::Reports(Vec::new()) };
        let volumes = finalizers.iter().filter_map(|it| it.strip_prefix(VOLUME_FINALIZER));
        let figure = ReportedCapacity {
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
        let site = NodeSelector::labelled_or_named(NODE, &node.into());
        let pool = PoolKey { source: SOURCE.into(), site, name: key.name.clone() };
        Object::Reports(vec![Report { pool, figure: figure.with_defect(defect) }])
    }
}
