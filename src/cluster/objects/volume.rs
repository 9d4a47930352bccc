//! Reads a PersistentVolume.

use serde::{Deserialize, Serialize};

use super::claim::{Storage, class_name, modes};
use super::disks::DiskSource;
use crate::drivers;
use crate::drivers::VolumeFacts;
use crate::manifest::{
    ListedFields, Manifest, Meta, NodeSelectorManifest, Present, Text, TextMap, WithUnjudged, is_default,
    keep_what_matters, or_default,
};
use crate::placement::model::disks::{AWS_EBS, AZURE_DISK, CINDER, GCE_PD, PORTWORX};
use crate::placement::model::fields::{Fields, VOLUME_FIELDS};
use crate::placement::model::{
    AttachedVolume, Backing, Key, NodeSelector, Object, ReleaseNote, Shared, Uid, Volume, VolumePhase,
};

pub const RELEASED_ANNOTATION: &str = "berth.scheduler/released";

/// A PersistentVolume.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct VolumeManifest {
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
    capacity: Storage,
    #[serde(deserialize_with = "or_default")]
    access_modes: Vec<Text>,
    volume_mode: Option<Text>,
    volume_attributes_class_name: Option<Text>,
    persistent_volume_reclaim_policy: Option<Text>,
    claim_ref: Option<ClaimRef>,
    node_affinity: Option<Affinity>,
    csi: Option<Csi>,
    local: Option<Present>,
    host_path: Option<Present>,
    aws_elastic_block_store: Option<Box<DiskSource>>,
    azure_disk: Option<Box<DiskSource>>,
    cinder: Option<Box<DiskSource>>,
    gce_persistent_disk: Option<Box<DiskSource>>,
    portworx_volume: Option<Box<DiskSource>>,
    #[serde(alias = "azureFile", alias = "cephfs", alias = "fc", alias = "flexVolume", alias = "glusterfs")]
    #[serde(alias = "iscsi", alias = "rbd", alias = "vsphereVolume", rename = "nfs")]
    other_network: Option<Present>,
}

impl ListedFields for Spec {
    const FIELDS: &[Fields] = VOLUME_FIELDS;
}

impl Spec {
    /// For a built-in source that a CSI driver has replaced, the volume as that driver knows it.
    fn migrated(&self) -> Option<AttachedVolume> {
        let sources = [
            (&self.aws_elastic_block_store, AWS_EBS),
            (&self.azure_disk, AZURE_DISK),
            (&self.cinder, CINDER),
            (&self.gce_persistent_disk, GCE_PD),
            (&self.portworx_volume, PORTWORX),
        ];
        sources.into_iter().find_map(|(source, driver)| Some(source.as_ref()?.attached_by(driver)))
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Status {
    phase: Text,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ClaimRef {
    namespace: Option<Text>,
    name: Text,
    uid: Option<Text>,
}

#[derive(Serialize, Deserialize)]
struct Affinity {
    required: Option<NodeSelectorManifest>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Csi {
    driver: Text,
    volume_handle: Text,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    volume_attributes: TextMap,
}

impl VolumeManifest {
    pub fn reclaim_policy(&self) -> Option<&str> {
        self.spec.persistent_volume_reclaim_policy.as_deref()
    }

    pub fn volume(&self, key: &Key) -> Volume {
        let Self { metadata: meta, spec, .. } = self;
        let claim = spec.claim_ref.as_ref();
        let claim_uid = claim.and_then(|it| it.uid.as_deref()).filter(|uid| !uid.is_empty()).map(Uid::from);
        let release_note = meta.annotation(RELEASED_ANNOTATION).and_then(|text| ReleaseNote::parse(text));
        let facts = spec.csi.as_ref().map(|csi| drivers::facts_of(&csi.driver, meta, &csi.volume_attributes));
        let VolumeFacts { pool, node, fails_over, lacks_replicas } = facts.unwrap_or_default();
        let migrated = spec.migrated().map(Box::new);
        let backing = match &spec.csi {
            Some(csi) => Backing::Csi {
                driver: (&csi.driver).into(),
                known_local: drivers::locality_of(&csi.driver),
                handle: Uid::of_volume(&csi.volume_handle),
                pool,
            },
            None if spec.local.is_some() || spec.host_path.is_some() => Backing::Path,
            None if spec.other_network.is_some() || migrated.is_some() => Backing::Network,
            None => Backing::Unstated,
        };
        let affinity =
            spec.node_affinity.as_ref().and_then(|it| it.required.as_ref()).map(NodeSelectorManifest::reduce);
        let modes = modes(spec.volume_mode.as_ref(), &spec.access_modes, spec.volume_attributes_class_name.as_ref());
        Volume {
            name: key.name.clone(),
            created: meta.creation_timestamp.unwrap_or_default(),
            class: class_name(meta, spec.storage_class_name.as_ref()),
            bytes: spec.capacity.storage.0,
            backing,
            node_selector: affinity.or_else(|| node.map(NodeSelector::node)),
            claim_uid,
            claim: claim.map(|it| Key::new(it.namespace.as_deref().unwrap_or("default"), &it.name)),
            phase: match self.status.as_ref().map(|status| &*status.phase) {
                Some("Available") => VolumePhase::Available,
                Some("Released" | "Failed") => VolumePhase::Released,
                _ => VolumePhase::Bound,
            },
            retained: self.reclaim_policy() != Some("Delete"),
            release_note: release_note.filter(|note| claim_uid.is_none_or(|uid| uid == note.claim_uid)).map(Box::new),
            terminating: meta.deletion_timestamp.is_some(),
            labels: meta.labels(),
            modes: Shared::new(modes),
            migrated,
            fails_over,
            lacks_replicas,
            unjudged: Shared::new(spec.unjudged().collect()),
        }
    }
}

impl Manifest for VolumeManifest {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, key: &Key) -> Object {
        Object::Volume(self.volume(key))
    }

    /// Volume attributes may have anything in them, so only those that make a difference to Berth stay.
    fn redact(&mut self) {
        let Some(Csi { driver, volume_attributes, .. }) = &mut self.spec.csi else { return };
        keep_what_matters(volume_attributes, |attributes| drivers::facts_of(driver, &self.metadata, attributes));
    }
}
