//! Reads a PersistentVolume.

use serde::{Deserialize, Serialize};

use super::claim::{Storage, class_name, modes};
use crate::drivers;
use crate::manifest::{Manifest, Meta, NodeSelectorManifest, Present, Text, TextMap, is_default, or_default};
use crate::placement::model::{
    Backing, Key, Name, NodeSelector, Object, ReleaseNote, Shared, Uid, Volume, VolumePhase,
};

pub const RELEASED_ANNOTATION: &str = "berth.scheduler/released";

/// A PersistentVolume.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct VolumeManifest {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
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
    #[serde(alias = "awsElasticBlockStore", alias = "azureDisk", alias = "azureFile", alias = "cephfs")]
    #[serde(alias = "cinder", alias = "fc", alias = "flexVolume", alias = "gcePersistentDisk", alias = "glusterfs")]
    #[serde(alias = "iscsi", alias = "portworxVolume", alias = "rbd", alias = "vsphereVolume", rename = "nfs")]
    network: Option<Present>,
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

impl Csi {
    fn pool_taken(&self) -> Option<(&'static str, Name)> {
        drivers::ALL.iter().find_map(|driver| driver.pool_taken(&self.volume_attributes))
    }

    fn node_taken(&self, volume: &Meta) -> Option<(&'static str, Name)> {
        drivers::ALL.iter().find_map(|driver| driver.node_taken(volume, &self.volume_attributes))
    }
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
        let backing = match &spec.csi {
            Some(csi) => Backing::Csi {
                driver: (&csi.driver).into(),
                known_local: drivers::locality_of(&csi.driver),
                handle: Uid::of_volume(&csi.volume_handle),
                pool: csi.pool_taken().map(|(_, pool)| pool),
            },
            None if spec.local.is_some() || spec.host_path.is_some() => Backing::Path,
            None if spec.network.is_some() => Backing::Network,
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
            node_selector: affinity.or_else(|| Some(NodeSelector::node(spec.csi.as_ref()?.node_taken(meta)?.1))),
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

    fn redact(&mut self) {
        if let Some(csi) = &mut self.spec.csi {
            let needed = [csi.pool_taken(), csi.node_taken(&self.metadata)];
            csi.volume_attributes.retain(|key, _| needed.iter().flatten().any(|(attribute, _)| key == attribute));
        }
    }
}
