//! Reads a VolumeSnapshot and a VolumeSnapshotContent, to find the node that a restore must go to.

use serde::{Deserialize, Serialize};

use super::claim::non_empty;
use crate::manifest::{Flag, Manifest, Meta, Present, Quantity, Text, or_default};
use crate::placement::model::{Key, Lineage, Object, Uid};

/// A VolumeSnapshot and its content have the same outline, and each leaves the other's fields absent.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Outline {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
    #[serde(deserialize_with = "or_default")]
    status: Status,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(deserialize_with = "or_default")]
    source: Links,
    driver: Option<Text>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    #[serde(flatten)]
    links: Links,
    restore_size: Option<Quantity>,
    ready_to_use: Option<Flag>,
    error: Option<Present>,
}

/// The fields that name a related object or handle, in `spec.source` or in `status`.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Links {
    persistent_volume_claim_name: Option<Text>,
    volume_snapshot_content_name: Option<Text>,
    bound_volume_snapshot_content_name: Option<Text>,
    volume_handle: Option<Text>,
    snapshot_handle: Option<Text>,
}

/// A VolumeSnapshot.
#[derive(Serialize, Deserialize)]
pub struct SnapshotManifest(Outline);

impl Manifest for SnapshotManifest {
    fn meta(&self) -> &Meta {
        &self.0.metadata
    }

    fn reduce(&self, _: &Key) -> Object {
        let source = &self.0.spec.source;
        let status = &self.0.status;
        let content =
            status.links.bound_volume_snapshot_content_name.as_ref().or(source.volume_snapshot_content_name.as_ref());
        let claim = non_empty(source.persistent_volume_claim_name.as_ref());
        let has_failed = status.error.is_some() && status.ready_to_use != Some(Flag(true));
        Object::Lineage(Lineage::Snapshot {
            content: non_empty(content),
            claim,
            bytes: status.restore_size.unwrap_or_default().0,
            broken: has_failed || self.0.metadata.deletion_timestamp.is_some(),
        })
    }
}

/// A VolumeSnapshotContent.
#[derive(Serialize, Deserialize)]
pub struct ContentManifest(Outline);

impl Manifest for ContentManifest {
    fn meta(&self) -> &Meta {
        &self.0.metadata
    }

    fn reduce(&self, _: &Key) -> Object {
        let source = &self.0.spec.source;
        let snapshot = self.0.status.links.snapshot_handle.as_deref().or(source.snapshot_handle.as_deref());
        // A snapshot's handle is often `volume@name`, which leads to the source of an imported one too.
        let volume = source.volume_handle.as_deref().or_else(|| Some(snapshot?.split_once('@')?.0));
        Object::Lineage(Lineage::Content {
            snapshot_handle: snapshot.map(Uid::of_volume),
            volume_handle: volume.map(Uid::of_volume),
            driver: non_empty(self.0.spec.driver.as_ref()),
        })
    }
}
