//! The pods that controllers would make, from the cluster's objects and from new manifests.

mod pending_pods;
mod replicated;

pub use pending_pods::{MAX_PODS, PendingPods, Proposal};
