//! Reads a PersistentVolumeClaim, or the template of one.

use serde::{Deserialize, Serialize};

use crate::manifest::{LabelSelector, ListedFields, Manifest, Meta, Quantity, Text, WithUnjudged, or_default};
use crate::placement::model::fields::{CLAIM_FIELDS, Fields};
use crate::placement::model::{Claim, ClaimSpec, Key, Name, Object, Origin, Record, Resize, Shared, Time, VolumeModes};

pub const RECORD_ANNOTATION: &str = "berth.scheduler/placement";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const PROVISIONER_MARKS: [&str; 2] =
    ["volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner"];
/// The old annotation for a class. Wherever it is present, it wins over `storageClassName`.
const BETA_CLASS: &str = "volume.beta.kubernetes.io/storage-class";

/// A PersistentVolumeClaim.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ClaimManifest {
    #[serde(deserialize_with = "or_default")]
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: WithUnjudged<Spec>,
    status: Option<Status>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    storage_class_name: Option<Text>,
    #[serde(deserialize_with = "or_default")]
    resources: Resources,
    #[serde(deserialize_with = "or_default")]
    access_modes: Vec<Text>,
    volume_mode: Option<Text>,
    volume_attributes_class_name: Option<Text>,
    volume_name: Option<Text>,
    selector: Option<LabelSelector>,
    data_source: Option<DataSource>,
    data_source_ref: Option<DataSource>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Resources {
    #[serde(deserialize_with = "or_default")]
    requests: Storage,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Storage {
    pub storage: Quantity,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct DataSource {
    kind: Text,
    name: Text,
    namespace: Option<Text>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: Text,
    allocated_resources: Option<Storage>,
    allocated_resource_statuses: Option<ResizeStatus>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    conditions: Vec<Condition>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: Text,
    last_transition_time: Option<Time>,
}

#[derive(Serialize, Deserialize)]
struct ResizeStatus {
    storage: Option<Text>,
}

impl ListedFields for Spec {
    const FIELDS: &[Fields] = CLAIM_FIELDS;
}

impl Status {
    /// Since when the driver has been trying to grow the volume without success. One that waits for a pod is not that.
    fn resizing_since(&self) -> Option<Time> {
        let is_at_work =
            |it: &&Condition| matches!(&*it.r#type, "Resizing" | "ControllerResizeError" | "NodeResizeError");
        self.conditions.iter().filter(is_at_work).filter_map(|it| it.last_transition_time).min()
    }

    /// The state of the claim's expansion, if it has one to note. Before 1.31, the API says "Failed" for "Infeasible".
    fn resize(&self, requested: u64) -> Option<Resize> {
        let allocated = self.allocated_resources.as_ref().map_or(requested, |it| it.storage.0);
        match self.allocated_resource_statuses.as_ref().and_then(|it| it.storage.as_deref()) {
            Some("ControllerResizeInfeasible" | "ControllerResizeFailed") => Some(Resize::Refused(allocated)),
            Some("NodeResizeInfeasible" | "NodeResizeFailed") => Some(Resize::RefusedOnNode),
            _ if allocated > requested => Some(Resize::UnderWay(allocated)),
            _ => None,
        }
    }
}

/// The class of a PVC or a PV, whose `storageClassName` is `field`.
pub fn class_name(meta: &Meta, field: Option<&Text>) -> Option<Name> {
    meta.annotation(BETA_CLASS).or(field).map(Name::from)
}

pub fn modes(mode: Option<&Text>, access_modes: &[Text], attributes_class: Option<&Text>) -> VolumeModes {
    VolumeModes {
        block: mode.is_some_and(|mode| &**mode == "Block"),
        access_modes: access_modes.iter().map(Name::from).collect(),
        attributes_class: non_empty(attributes_class),
    }
}

pub fn non_empty(text: Option<&Text>) -> Option<Name> {
    text.filter(|text| !text.is_empty()).map(Name::from)
}

impl ClaimManifest {
    /// The claim's reduced spec. Also reads the template of an ephemeral volume.
    pub fn spec(&self, namespace: &Name) -> Shared<ClaimSpec> {
        let spec = &self.spec;
        let source = spec.data_source_ref.as_ref().or(spec.data_source.as_ref());
        let origin = source.and_then(|source| {
            let key = Key::new(non_empty(source.namespace.as_ref()).unwrap_or_else(|| namespace.clone()), &source.name);
            match &*source.kind {
                "PersistentVolumeClaim" => Some(Origin::Claim(key)),
                "VolumeSnapshot" => Some(Origin::Snapshot(key)),
                _ => None,
            }
        });
        // Any other kind of data source is a volume populator's.
        let populator = if origin.is_none() { non_empty(source.map(|source| &source.kind)) } else { None };
        Shared::new(ClaimSpec {
            class: class_name(&self.metadata, spec.storage_class_name.as_ref()),
            bytes: spec.resources.requests.storage.0,
            modes: modes(spec.volume_mode.as_ref(), &spec.access_modes, spec.volume_attributes_class_name.as_ref()),
            selector: spec.selector.as_ref().map(LabelSelector::reduce),
            populator,
            origin,
            unjudged: Shared::new(spec.unjudged().collect()),
        })
    }

    pub fn claim(&self, key: &Key) -> Claim {
        let meta = &self.metadata;
        let uid = meta.uid(key);
        Claim {
            key: key.clone(),
            uid,
            version: meta.version(),
            created: meta.creation_timestamp,
            spec: self.spec(&key.namespace),
            selected: Self::selected_node(meta),
            handed_over: PROVISIONER_MARKS.iter().any(|mark| meta.annotation(mark).is_some()),
            volume: non_empty(self.spec.volume_name.as_ref()),
            owner: meta.owning_pod(key).map(Box::new),
            controller_ref: meta.controller_ref(),
            terminating: meta.deletion_timestamp.is_some(),
            pending: self.status.as_ref().is_some_and(|status| &*status.phase == "Pending"),
            lost: self.status.as_ref().is_some_and(|status| &*status.phase == "Lost"),
            resize: self.status.as_ref().and_then(|it| it.resize(self.spec.resources.requests.storage.0)).map(Box::new),
            resizing_since: self.status.as_ref().and_then(Status::resizing_since),
            record: meta.annotation(RECORD_ANNOTATION).and_then(|text| Record::parse(text, uid)).map(Box::new),
        }
    }

    pub fn selected_node(meta: &Meta) -> Option<Name> {
        non_empty(meta.annotation(SELECTED_NODE))
    }
}

impl Manifest for ClaimManifest {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, key: &Key) -> Object {
        Object::Claim(self.claim(key))
    }
}
