//! What two operators need of a move. Both were read in their source, and neither was run.

use crate::diagnostics::WorkloadId;
use crate::placement::model::Pod;

/// CloudNativePG 1.30 makes an instance again only once all of its claims have gone: `reconcileMissingInstance`.
pub fn needs_all_claims_gone(workload: &WorkloadId) -> bool {
    *workload.controller.group == *"postgresql.cnpg.io"
}

/// Once its primary's node is cordoned, CloudNativePG promotes a standby on a node that is not:
/// `setPrimaryOnSchedulableNode`. Until then a budget of its own forbids the eviction.
pub fn is_primary(pod: &Pod) -> bool {
    pod.labels.get(&"cnpg.io/instanceRole".into()).is_some_and(|role| **role == *"primary")
}

/// A broker of Strimzi 1.3 is Ready as soon as it runs, before its partitions are in sync: `getReadinessHandler` in
/// `KafkaAgent`. So a second move could take the last whole copy of a partition, also from another node pool.
pub fn is_ready_before_it_has_the_data(workload: &WorkloadId) -> bool {
    *workload.controller.group == *"core.strimzi.io"
}
