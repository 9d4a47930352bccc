//! The pods that controllers would make, from the cluster's objects and from new manifests.

mod bystanders;
mod creation;
mod daemon_set;
mod instances;
mod pending_pods;
mod proposal;
mod replicated;
mod running;
mod stateful_set;

pub use bystanders::Bystanders;
pub use pending_pods::{MAX_PODS, PendingPods};
pub use proposal::{Proposal, ProposedObject};
