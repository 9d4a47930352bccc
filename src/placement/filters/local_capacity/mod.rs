//! Berth's own filter: whether all of a pod's new local volumes fit on a node's disks together.
//!
//! [`LocalCapacity`] does the check. It goes by each pool's spare bytes, less what is reserved for the pods in flight.
//! A *need* is one new volume of the pod, and a `position` is an index into the pod's needs.

mod class_usage;
mod in_flight;
mod need;
mod packing;
mod replica_rules;
mod replicas;
mod reserved_storage;
mod score;
mod several_pools;
mod space;
mod unplaced_replicas;
mod words;

pub use in_flight::{InFlight, has_displaced_member, storage_if_it_could_fit};
pub use need::VolumeNeed;
pub use reserved_storage::{Optimism, ReservedStorage};
pub use space::{LocalCapacity, Takes, add_takes};
