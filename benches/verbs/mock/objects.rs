//! The cluster's objects, each kept as the few facts that set it apart and written out when asked for.

use std::collections::BTreeMap;
use std::fmt::Display;

use jiff::Timestamp;
use uuid::Uuid;

use super::shapes;
use super::template::{Fields, Template};

const CLAIM_SIZE: &str = "10Gi";
const ZONES: usize = 3;
const APPS_A_NAMESPACE: usize = 50;
const PODS_A_DEPLOYMENT: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Node,
    Namespace,
    StorageClass,
    CsiDriver,
    CsiStorageCapacity,
    Pod,
    Claim,
    Volume,
    LogicalVolume,
    StatefulSet,
    ResourceQuota,
    LimitRange,
}

impl Kind {
    /// Each kind with its `apiVersion`, its name and its plural.
    pub const SERVED: [(Self, &str, &str, &str); 12] = [
        (Self::Node, "v1", "Node", "nodes"),
        (Self::Namespace, "v1", "Namespace", "namespaces"),
        (Self::StorageClass, "storage.k8s.io/v1", "StorageClass", "storageclasses"),
        (Self::CsiDriver, "storage.k8s.io/v1", "CSIDriver", "csidrivers"),
        (Self::CsiStorageCapacity, "storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities"),
        (Self::Pod, "v1", "Pod", "pods"),
        (Self::Claim, "v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
        (Self::Volume, "v1", "PersistentVolume", "persistentvolumes"),
        (Self::LogicalVolume, "topolvm.io/v1", "LogicalVolume", "logicalvolumes"),
        (Self::StatefulSet, "apps/v1", "StatefulSet", "statefulsets"),
        (Self::ResourceQuota, "v1", "ResourceQuota", "resourcequotas"),
        (Self::LimitRange, "v1", "LimitRange", "limitranges"),
    ];
}

/// One member of a StatefulSet. It names a pod, its claim and its volume.
#[derive(Clone, Copy, Debug)]
pub struct Replica {
    pub set: usize,
    pub ordinal: usize,
}

impl Replica {
    pub fn namespace(self) -> String {
        namespace_name(namespace_of(self.set))
    }

    pub fn app(self) -> String {
        format!("database-{}", self.set)
    }

    pub fn pod_name(self) -> String {
        format!("database-{}-{}", self.set, self.ordinal)
    }

    pub fn claim_name(self) -> String {
        format!("data-{}", self.pod_name())
    }

    pub fn pod_key(self) -> String {
        format!("{}/{}", self.namespace(), self.pod_name())
    }

    pub fn claim_key(self) -> String {
        format!("{}/{}", self.namespace(), self.claim_name())
    }

    pub fn pod_uid(self) -> Uuid {
        uid(Kind::Pod, self.set, self.ordinal + 1)
    }

    pub fn claim_uid(self) -> Uuid {
        uid(Kind::Claim, self.set, self.ordinal)
    }

    fn volume_name(self) -> String {
        format!("pvc-{}", self.claim_uid())
    }
}

/// A Deployment's pod, which has no claim.
#[derive(Clone, Copy, Debug)]
pub struct Stateless(pub usize);

impl Stateless {
    fn deployment(self) -> usize {
        self.0 / PODS_A_DEPLOYMENT
    }

    fn name(self) -> String {
        format!("web-{}-7c9d5b6f48-{:05x}", self.deployment(), self.0)
    }

    pub fn key(self) -> String {
        format!("{}/{}", namespace_name(namespace_of(self.deployment())), self.name())
    }

    pub fn uid(self) -> Uuid {
        uid(Kind::Pod, self.0, 0)
    }
}

#[derive(Clone, Debug)]
pub enum Object {
    Node { index: usize, free: u64 },
    Namespace(usize),
    StorageClass,
    CsiDriver,
    StatelessPod { pod: Stateless, node: Option<usize>, restarts: u32 },
    ReplicaPod { replica: Replica, node: Option<usize>, restarts: u32 },
    Claim { replica: Replica, bound: bool, annotations: BTreeMap<String, String> },
    Volume { replica: Replica, node: usize },
    LogicalVolume { replica: Replica, node: usize },
    StatefulSet(usize),
}

impl Object {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Node { .. } => Kind::Node,
            Self::Namespace(_) => Kind::Namespace,
            Self::StorageClass => Kind::StorageClass,
            Self::CsiDriver => Kind::CsiDriver,
            Self::StatelessPod { .. } | Self::ReplicaPod { .. } => Kind::Pod,
            Self::Claim { .. } => Kind::Claim,
            Self::Volume { .. } => Kind::Volume,
            Self::LogicalVolume { .. } => Kind::LogicalVolume,
            Self::StatefulSet(_) => Kind::StatefulSet,
        }
    }

    /// `namespace/name`, or the name alone for a cluster-scoped object.
    pub fn key(&self) -> String {
        match self {
            Self::Node { index, .. } => node_name(*index),
            Self::Namespace(index) => namespace_name(*index),
            Self::StorageClass => shapes::CLASS.to_owned(),
            Self::CsiDriver => "topolvm.io".to_owned(),
            Self::StatelessPod { pod, .. } => pod.key(),
            Self::ReplicaPod { replica, .. } => replica.pod_key(),
            Self::Claim { replica, .. } => replica.claim_key(),
            Self::Volume { replica, .. } | Self::LogicalVolume { replica, .. } => replica.volume_name(),
            &Self::StatefulSet(set) => {
                format!("{}/{}", namespace_name(namespace_of(set)), Replica { set, ordinal: 0 }.app())
            }
        }
    }

    pub fn uid(&self) -> Uuid {
        match self {
            Self::Node { index, .. } | Self::Namespace(index) => uid(self.kind(), *index, 0),
            Self::StatefulSet(set) => uid(Kind::Pod, *set, OWNER_OF_REPLICAS),
            Self::StorageClass | Self::CsiDriver => uid(self.kind(), 0, 0),
            Self::StatelessPod { pod, .. } => pod.uid(),
            Self::ReplicaPod { replica, .. } => replica.pod_uid(),
            Self::Claim { replica, .. } | Self::Volume { replica, .. } | Self::LogicalVolume { replica, .. } => {
                uid(self.kind(), replica.set, replica.ordinal)
            }
        }
    }

    pub fn write_json(&self, out: &mut String, version: u64, created: Timestamp) {
        let (key, own_uid, created) = (self.key(), self.uid(), created.to_string());
        let (namespace, name) = key.split_once('/').unwrap_or(("", &key));
        let common: [(&str, &dyn Display); 6] = [
            ("name", &name),
            ("namespace", &namespace),
            ("uid", &own_uid),
            ("version", &version),
            ("created", &created),
            ("size", &CLAIM_SIZE),
        ];
        let mut fill = |template: &Template, own: &Fields| template.fill(out, &[&common, own].concat());
        match self {
            Self::Node { index, free } => fill(&shapes::NODE, &[("zone", &(index % ZONES)), ("free", free)]),
            Self::Namespace(_) => fill(&shapes::NAMESPACE, &[]),
            Self::StorageClass => fill(&shapes::STORAGE_CLASS, &[]),
            Self::StatefulSet(_) => fill(&shapes::STATEFUL_SET, &[("app", &name)]),
            Self::CsiDriver => fill(&shapes::CSI_DRIVER, &[]),
            Self::StatelessPod { pod, node, restarts } => fill(
                if node.is_some() { &shapes::STATELESS_POD } else { &shapes::PENDING_STATELESS_POD },
                &[
                    ("app", &format!("web-{}", pod.deployment())),
                    ("ownerUid", &uid(Kind::Pod, pod.deployment(), OWNER_OF_STATELESS)),
                    ("node", &node.map(node_name).unwrap_or_default()),
                    ("restarts", restarts),
                ],
            ),
            Self::ReplicaPod { replica, node, restarts } => fill(
                if node.is_some() { &shapes::REPLICA } else { &shapes::PENDING_REPLICA },
                &[
                    ("app", &replica.app()),
                    ("ordinal", &replica.ordinal),
                    ("ownerUid", &uid(Kind::Pod, replica.set, OWNER_OF_REPLICAS)),
                    ("node", &node.map(node_name).unwrap_or_default()),
                    ("restarts", restarts),
                ],
            ),
            Self::Claim { replica, bound, annotations } => fill(
                if *bound { &shapes::CLAIM } else { &shapes::PENDING_CLAIM },
                &[("app", &replica.app()), ("annotations", &serde_json::to_string(annotations).unwrap())],
            ),
            Self::Volume { replica, node } | Self::LogicalVolume { replica, node } => fill(
                if self.kind() == Kind::Volume { &shapes::VOLUME } else { &shapes::LOGICAL_VOLUME },
                &[
                    ("node", &node_name(*node)),
                    ("claim", &replica.claim_name()),
                    ("claimNamespace", &replica.namespace()),
                    ("claimUid", &replica.claim_uid()),
                    ("handle", &uid(Kind::LogicalVolume, replica.set, replica.ordinal)),
                ],
            ),
        }
    }
}

pub fn node_name(index: usize) -> String {
    format!("storage-worker-{index:05}")
}

pub fn node_index(name: &str) -> Option<usize> {
    name.strip_prefix("storage-worker-")?.parse().ok()
}

pub fn namespace_of(app: usize) -> usize {
    app / APPS_A_NAMESPACE
}

fn namespace_name(index: usize) -> String {
    format!("team-{index}")
}

/// Minor numbers that no pod has, for the UIDs of their owners.
const OWNER_OF_STATELESS: usize = 0xff_fffe;
const OWNER_OF_REPLICAS: usize = 0xff_ffff;

/// Looks as random as a real UID, and is the same on every call.
fn uid(kind: Kind, major: usize, minor: usize) -> Uuid {
    let mut random = fastrand::Rng::with_seed((kind as u64) << 56 | (major as u64) << 24 | minor as u64);
    uuid::Builder::from_random_bytes(random.u128(..).to_le_bytes()).into_uuid()
}
