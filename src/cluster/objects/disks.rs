//! Reads a VolumeAttachment, and the built-in disk sources that pods and PVs have in common.

use serde::{Deserialize, Serialize};

use crate::manifest::{Flag, Manifest, Meta, Text, or_default};
use crate::placement::model::{AttachedVolume, InlineDisk, Key, Name, Object, Uid, VolumeAttachment};

/// A built-in source, such as `awsElasticBlockStore` or `iscsi`. Each has its own name for the disk's identity.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DiskSource {
    #[serde(rename = "volumeID", alias = "pdName", alias = "diskURI", alias = "iqn", alias = "image")]
    id: Text,
    read_only: Option<Flag>,
    pool: Option<Text>,
    #[serde(deserialize_with = "or_default")]
    monitors: Vec<Text>,
}

impl DiskSource {
    /// The disk as the CSI driver that has replaced its source knows it.
    pub fn attached_by(&self, driver: &str) -> AttachedVolume {
        // An EBS volume may be written as `aws://ZONE/ID`.
        let id = if self.id.starts_with("aws://") { self.id.rsplit('/').next() } else { None };
        AttachedVolume { driver: driver.into(), handle: Uid::of_volume(id.unwrap_or(&self.id)) }
    }

    /// The disk as a volume of a pod. Pods on one node may share it if all of them only read.
    pub fn inline(&self, source: &str) -> InlineDisk {
        let pool = self.pool.as_deref().filter(|pool| *pool != "rbd").map(|pool| format!("{pool}/"));
        InlineDisk {
            name: format!("{source} {}{}", pool.unwrap_or_default(), &*self.id).as_str().into(),
            monitors: self.monitors.iter().map(Name::from).collect(),
            is_shareable: self.read_only == Some(Flag(true)),
            attached: None,
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AttachmentManifest {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Text,
    #[serde(deserialize_with = "or_default")]
    source: AttachmentSource,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: Text,
}

impl Manifest for AttachmentManifest {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, _: &Key) -> Object {
        let Spec { node_name, source } = &self.spec;
        Object::VolumeAttachment(VolumeAttachment {
            node: node_name.into(),
            volume: (&source.persistent_volume_name).into(),
        })
    }
}
