//! Whether the owner of a workload has said that each replica has all of its data. Peers may as well be shards.

use super::workloads::WorkloadId;
use crate::placement::index::Index;
use crate::placement::model::{Key, Pod, Set};

/// The workloads that are replicated, although no object that Berth keeps says so.
#[derive(Default)]
pub struct Replicated {
    /// The controllers that `--replicated` names.
    pub named: Vec<Key>,
    /// The operators' own resources that have the annotation.
    pub resources: Set<WorkloadId>,
}

impl Replicated {
    pub fn covers(&self, index: &Index, workload: &WorkloadId, pod: &Pod) -> bool {
        pod.is_replicated
            || workload.stateful_set(index).is_some_and(|set| set.is_replicated)
            || self.resources.contains(workload)
            || self.named.contains(&workload.key())
    }
}
