//! The names by which the core tells kinds of objects apart.

/// A kind of object, named by its resource.
pub type Kind = &'static str;

/// The kinds that the core knows by name. A driver names its own.
pub mod kinds {
    use super::Kind;

    pub const NODES: Kind = "nodes";
    pub const NAMESPACES: Kind = "namespaces";
    pub const CLASSES: Kind = "storageclasses";
    pub const PODS: Kind = "pods";
    pub const CLAIMS: Kind = "persistentvolumeclaims";
    pub const VOLUMES: Kind = "persistentvolumes";
    pub const STATEFUL_SETS: Kind = "statefulsets";
    pub const DISRUPTION_BUDGETS: Kind = "poddisruptionbudgets";
    pub const RESOURCE_QUOTAS: Kind = "resourcequotas";
    pub const LIMIT_RANGES: Kind = "limitranges";
    pub const RUNTIME_CLASSES: Kind = "runtimeclasses";
    pub const PRIORITY_CLASSES: Kind = "priorityclasses";
    pub const DEVICE_CLASSES: Kind = "deviceclasses";
    pub const VOLUME_ATTACHMENTS: Kind = "volumeattachments";
    pub const LEASES: Kind = "leases";
    pub const NODE_CLAIMS: Kind = "nodeclaims.karpenter.sh";
    pub const NODE_POOLS: Kind = "nodepools.karpenter.sh";
    pub const CSI_DRIVERS: Kind = "csidrivers";
    pub const CSI_NODES: Kind = "csinodes";
    pub const CAPACITIES: Kind = "csistoragecapacities";
    pub const SNAPSHOTS: Kind = "volumesnapshots";
    pub const SNAPSHOT_CONTENTS: Kind = "volumesnapshotcontents";

    /// Without these, no decision about a local claim can be made.
    pub const ESSENTIAL: [Kind; 6] = [NODES, NAMESPACES, CLASSES, PODS, CLAIMS, VOLUMES];
}
