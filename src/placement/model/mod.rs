//! Cluster objects, reduced to what a decision needs.

mod capacity;
mod class;
mod controller;
mod disruption_budget;
pub mod durations;
mod entitlement;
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
mod workload;

pub use capacity::{
    Bytes, CAPACITY_OBJECTS, DECLARED, Listing, Part, PoolKey, ReplicaHealth, Report, ReportedCapacity, Role,
    VolumeReplica,
};
pub use class::{Class, CsiDriver};
pub use controller::{Controller, ControllerRef};
pub use disruption_budget::{BudgetStatus, DisruptionBudget, IntOrPercent};
pub use entitlement::Entitlement;
pub use kind::{Kind, kinds};
pub use labels::{Labels, NAMESPACE_NAME, NODE_NAME, NodeSelector, Operator, Requirement, Selector};
pub use names::{Key, Map, Name, Set, Shared, Uid};
pub use node::{NODE_LEASE_NAMESPACE, Node, SignOfLife, Taint};
pub use object::Object;
pub use pod::{ClaimUse, Mark, NO_SCHEDULER, NO_SUCH_NODE, Pending, Pod, REASON_PREFIX};
pub use policy::{Headroom, Policies, Policy, Ratio, ReservationPods, Strategy};
pub use profile::{Allocator, Clones, Layout, Preference, Profile, Provisioning, Refusals, Replication};
pub use record::{Record, RecordReason};
pub use release_note::{ReleaseNote, ReleaseReason};
pub use requests::{
    Amounts, CPU, EPHEMERAL_STORAGE, HostPort, IGNORED_RESOURCE_GROUPS, MEMORY, POD_COUNT, Requests, quantity_of,
};
pub use reservation_note::{PreviousPod, ReservationNote};
pub use rules::{RecordedPod, Rules, Spread, Term, Toleration};
pub use scaling::{Autoscaler, Autoscalers, KarpenterObject, NodeMarks, ScaleUpNote};
pub use storage::{Backing, Claim, ClaimSpec, Lineage, Origin, Owner, Resize, Volume, VolumeModes, VolumePhase};
pub use time::Time;
pub use workload::{REVISION, ReplicatedWorkload, SetUpdate, StatefulSet, Template, Workload};
