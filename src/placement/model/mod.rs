//! Cluster objects, reduced to what a decision needs.

mod capacity;
mod class;
mod controller;
pub mod durations;
mod former;
mod hold_note;
mod kind;
mod labels;
mod names;
mod node;
mod object;
mod pod;
mod policy;
mod profile;
mod record;
mod requests;
mod rules;
mod scaling;
mod storage;
mod time;
mod workload;

pub use capacity::{Bytes, CAPACITY_OBJECTS, DECLARED, Figure, Listing, Part, PoolKey, Report, Role};
pub use class::{Class, CsiDriver};
pub use controller::Controller;
pub use hold_note::{Former, HoldNote};
pub use kind::{Kind, kinds};
pub use labels::{Labels, NAMESPACE_NAME, NODE_NAME, Operator, Requirement, Selector, Site};
pub use names::{Key, Map, Name, Set, Shared, Uid};
pub use node::{Node, Taint};
pub use object::Object;
pub use pod::{ClaimUse, Mark, NO_SCHEDULER, NO_SUCH_NODE, Pending, Pod, REASON_PREFIX};
pub use policy::{Headroom, Policies, Policy, Ratio, ReservationPods, Strategy};
pub use profile::{Allocator, Clones, Layout, Preference, Profile, Provisioning, Refusals, Replication};
pub use record::{Cause, Record};
pub use requests::{
    Amounts, CPU, EPHEMERAL_STORAGE, HostPort, IGNORED_RESOURCE_GROUPS, MEMORY, POD_COUNT, Requests, quantity_of,
};
pub use rules::{Occupant, Rules, Spread, Term, Toleration};
pub use scaling::{AskNote, Autoscaler, Protection};
pub use storage::{Backing, Claim, ClaimSpec, Lineage, Origin, Owner, Resize, Shape, Volume, VolumePhase};
pub use time::Time;
pub use workload::{Herd, REVISION, Rollout, SetUpdate, StatefulSet, Template, Workload};
