//! One small converter a kind, from the API's JSON to the core's objects.

mod admission;
mod claim;
mod class;
mod device_class;
mod disks;
mod disruption_budget;
mod karpenter;
mod lease;
mod node;
mod pod;
mod pod_volume;
mod replicated_workload;
mod requests;
mod rules;
mod snapshot;
mod stateful_set;
mod volume;

pub use claim::{ClaimManifest, RECORD_ANNOTATION};
use disruption_budget::DisruptionBudgetManifest;
pub use lease::LeaseManifest;
pub use node::{KEPT_ANNOTATION, NodeManifest};
pub use pod::{ASK_ANNOTATION, HOLD_ANNOTATION, NODE_GONE_ANNOTATION, PodManifest, RETRY_ANNOTATION};
pub use replicated_workload::{CronJobManifest, ReplicatedWorkloadManifest};
pub use stateful_set::StatefulSetManifest;
pub use volume::{RELEASED_ANNOTATION, VolumeManifest};

use crate::drivers;
use crate::manifest::Resource;
use crate::placement::model::{Kind, NODE_LEASE_NAMESPACE, kinds};

const STORAGE: &str = "storage.k8s.io/v1";
const SCHEDULING: &str = "scheduling.k8s.io/v1";
const RESOURCE: &str = "resource.k8s.io/v1";
const KARPENTER: &str = "karpenter.sh/v1";
const SNAPSHOT: &str = "snapshot.storage.k8s.io/v1";

static BUILT_IN: [Resource; 21] = [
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
    Resource::namespaced::<DisruptionBudgetManifest>(kinds::DISRUPTION_BUDGETS, "policy/v1", "PodDisruptionBudget")
        .optional(),
    Resource::namespaced::<admission::QuotaManifest>(kinds::RESOURCE_QUOTAS, "v1", "ResourceQuota").optional(),
    Resource::namespaced::<admission::LimitRangeManifest>(kinds::LIMIT_RANGES, "v1", "LimitRange").optional(),
    Resource::global::<admission::RuntimeClassManifest>(kinds::RUNTIME_CLASSES, "node.k8s.io/v1", "RuntimeClass")
        .optional(),
    Resource::global::<admission::PriorityClassManifest>(kinds::PRIORITY_CLASSES, SCHEDULING, "PriorityClass")
        .optional(),
    Resource::global::<device_class::DeviceClassManifest>(kinds::DEVICE_CLASSES, RESOURCE, "DeviceClass").optional(),
    Resource::global::<disks::AttachmentManifest>(kinds::VOLUME_ATTACHMENTS, STORAGE, "VolumeAttachment").optional(),
    Resource::global::<karpenter::NodeClaimManifest>(kinds::NODE_CLAIMS, KARPENTER, "NodeClaim").optional(),
    Resource::global::<karpenter::NodePoolManifest>(kinds::NODE_POOLS, KARPENTER, "NodePool").optional(),
    // Every kubelet renews its Lease every ten seconds.
    Resource::namespaced::<LeaseManifest>(kinds::LEASES, "coordination.k8s.io/v1", "Lease")
        .only_in(NODE_LEASE_NAMESPACE)
        .unwatched()
        .optional(),
];

/// Every kind that Berth reads.
pub fn resources() -> impl Iterator<Item = &'static Resource> {
    BUILT_IN.iter().chain(drivers::ALL.iter().flat_map(|driver| driver.resources()))
}

/// The kinds that a running Berth keeps current.
pub fn watched_resources() -> impl Iterator<Item = &'static Resource> {
    resources().filter(|resource| resource.is_watched)
}

pub fn is_optional(kind: Kind) -> bool {
    resources().any(|resource| resource.kind == kind && resource.is_optional)
}
