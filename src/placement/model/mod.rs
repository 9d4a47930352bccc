//! Cluster objects, reduced to what a decision needs.

mod capacity;
pub mod durations;
mod kind;
mod labels;
mod names;
mod node;
mod object;
mod pod;
mod policy;
mod record;
mod rules;
mod storage;
mod time;

pub use capacity::{Allocator, Bytes, CAPACITY_OBJECTS, Figure, Layout, PoolKey, Provisioning, Report, Role};
pub use kind::{Kind, kinds};
pub use labels::{Labels, NAMESPACE_NAME, NODE_NAME, Operator, Requirement, Selector, Site};
pub use names::{Key, Map, Name, Set, Shared, Uid};
pub use node::{Node, Taint};
pub use object::Object;
pub use pod::{ClaimUse, Pending, Pod};
pub use policy::{Headroom, Policies, Policy, Ratio};
pub use record::{Cause, Record};
pub use rules::{Occupant, Rules, Spread, Term, Toleration};
pub use storage::{Backing, Claim, ClaimSpec, Class, CsiDriver, Lineage, Origin, Owner, Shape, Volume, VolumePhase};
pub use time::Time;
