//! One small converter a kind, from the API's JSON to the core's objects.

mod claim;
mod class;
mod herd;
mod node;
mod pod;
mod requests;
mod rules;
mod snapshot;
mod stateful_set;
mod volume;

pub use claim::{ClaimManifest, RECORD_ANNOTATION};
pub use herd::HerdManifest;
pub use node::KEPT_ANNOTATION;
pub use pod::{ASK_ANNOTATION, HOLD_ANNOTATION, PodManifest, RETRY_ANNOTATION};
pub use stateful_set::StatefulSetManifest;

use crate::drivers;
use crate::manifest::Resource;
use crate::placement::model::{Kind, kinds};

const STORAGE: &str = "storage.k8s.io/v1";
const SNAPSHOT: &str = "snapshot.storage.k8s.io/v1";

static BUILT_IN: [Resource; 11] = [
    Resource::global::<node::NodeManifest>(kinds::NODES, "v1", "Node"),
    Resource::global::<node::NamespaceManifest>(kinds::NAMESPACES, "v1", "Namespace"),
    Resource::global::<class::ClassManifest>(kinds::CLASSES, STORAGE, "StorageClass"),
    Resource::global::<class::DriverManifest>(kinds::CSI_DRIVERS, STORAGE, "CSIDriver"),
    Resource::global::<node::CsiNodeManifest>(kinds::CSI_NODES, STORAGE, "CSINode").optional(),
    Resource::global::<volume::VolumeManifest>(kinds::VOLUMES, "v1", "PersistentVolume"),
    Resource::namespaced::<ClaimManifest>(kinds::CLAIMS, "v1", "PersistentVolumeClaim"),
    Resource::namespaced::<PodManifest>(kinds::PODS, "v1", "Pod"),
    Resource::namespaced::<StatefulSetManifest>(kinds::STATEFUL_SETS, "apps/v1", "StatefulSet"),
    Resource::namespaced::<snapshot::SnapshotManifest>(kinds::SNAPSHOTS, SNAPSHOT, "VolumeSnapshot"),
    Resource::global::<snapshot::ContentManifest>(kinds::SNAPSHOT_CONTENTS, SNAPSHOT, "VolumeSnapshotContent"),
];

/// Every kind that Berth reads.
pub fn resources() -> impl Iterator<Item = &'static Resource> {
    BUILT_IN.iter().chain(drivers::ALL.iter().flat_map(|driver| driver.resources()))
}

pub fn is_optional(kind: Kind) -> bool {
    resources().any(|resource| resource.kind == kind && resource.is_optional)
}
