//! Cluster objects, reduced to what a decision needs.

mod admission;
mod capacity;
mod class;
mod containers;
mod controller;
pub mod disks;
mod disruption_budget;
pub mod durations;
mod entitlement;
pub mod fields;
mod kind;
mod labels;
mod names;
mod node;
mod object;
mod pod;
mod policy;
mod previous_pod;
mod profile;
mod record;
mod release_note;
mod requests;
mod reservation_note;
mod rules;
mod scaling;
mod storage;
mod time;
mod unknown;
mod version;
mod workload;

pub use admission::{LimitRangeItem, PriorityClass, ResourceQuota, RuntimeClass};
pub use capacity::{
    Bytes, CAPACITY_OBJECTS, DECLARED, Listing, Part, PoolKey, ReplicaHealth, Report, ReportedCapacity, Role,
    VolumeReplica,
};
pub use class::{Class, CsiDriver, NodeDriver};
pub use containers::{
    ContainerResources, ContainerRole, Limits, PodResources, ResourceMap, ResourceRequirements, limits_with_overhead,
    requests_with_overhead, sum_of_containers, with_pod_level,
};
pub use controller::{Controller, ControllerRef};
pub use disks::{AttachedVolume, InlineDisk, VolumeAttachment};
pub use disruption_budget::{BudgetStatus, DisruptionBudget, IntOrPercent};
pub use entitlement::Entitlement;
pub use kind::{Kind, kinds};
pub use labels::{Labels, NAMESPACE_NAME, NODE_NAME, NodeSelector, Operator, Requirement, Selector};
pub use names::{Key, Map, Name, Names, Set, Shared, Uid};
pub use node::{NODE_LEASE_NAMESPACE, Node, SignOfLife, Taint};
pub use object::Object;
pub use pod::{ClaimUse, Mark, NO_SCHEDULER, NO_SUCH_NODE, Pending, Pod, REASON_PREFIX, REPLICATED_ANNOTATION};
#[cfg(test)]
pub use policy::SmallestSample;
pub use policy::{Choosing, Headroom, Installation, Policies, Policy, Ratio, ReservationPods, Strategy};
pub use profile::{
    Allocator, BySettings, Clones, CopyRules, Layout, Preference, Profile, Provisioning, Refusals, ReplicaRules,
    ReplicaSharing, Replication, Settings,
};
pub use record::{Record, RecordReason};
pub use release_note::{ReleaseNote, ReleaseReason, UnfinishedMove};
pub use requests::{
    Amounts, CPU, EPHEMERAL_STORAGE, HostPort, IGNORED_RESOURCE_GROUPS, MEMORY, POD_COUNT, Requests, is_cpu,
    quantity_of,
};
pub use reservation_note::{PreviousPod, ReservationNote};
pub use rules::{PreferredAffinity, RecordedPod, Rules, Spread, Term, Toleration};
pub use scaling::{Autoscaler, Autoscalers, KarpenterObject, NodeMarks, ScaleUpNote};
pub use storage::{
    Backing, Claim, ClaimSpec, DriverVolume, Lineage, Origin, Owner, Resize, Volume, VolumeModes, VolumePhase,
};
pub use time::Time;
pub use unknown::{Ignored, Unknown};
pub use version::MinorVersion;
pub use workload::{
    ClaimPattern, FixedFields, Instances, JobRun, REVISION, ReplicatedWorkload, SetUpdate, StatefulSet, Template,
    Workload,
};
