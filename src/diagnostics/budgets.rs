//! The PodDisruptionBudgets that would stop a drain, by the rules of the Eviction API: `checkAndDecrement` in
//! `pkg/registry/core/pod/storage/eviction.go`.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::workloads::WorkloadId;
use crate::placement::index::Index;
use crate::placement::model::{BudgetStatus, DisruptionBudget, Key, Pod};

/// A budget that would refuse to evict some pods.
pub struct BlockedEviction<'a> {
    pub budget: &'a Key,
    pub pods: Vec<&'a Key>,
    pub reason: String,
    /// The budget's status has yet to count the pods as they are now.
    pub is_outdated: bool,
}

/// The budgets that would stop the eviction of `pods`.
///
/// `returns` says whether a pod would be Ready elsewhere by itself, which lets its budget allow the next eviction.
pub fn blocked_evictions<'a>(
    index: &'a Index,
    pods: &[&'a Pod],
    returns: impl Fn(&Pod) -> bool,
) -> Vec<BlockedEviction<'a>> {
    let budgets = index.disruption_budgets().into_group_map_by(|(key, _)| &key.namespace);
    let mut blocked = Vec::new();
    let mut covered = BTreeMap::new();
    // A pod that is still Pending is evicted whatever its budget says.
    for pod in pods.iter().filter(|pod| pod.started || pod.ready) {
        let in_namespace = budgets.get(&pod.key.namespace).into_iter().flatten();
        match in_namespace.filter(|(_, budget)| budget.selector.matches(&pod.labels)).collect_vec()[..] {
            [] => {}
            [&(key, budget)] => covered.entry(key).or_insert((budget, Vec::new())).1.push(*pod),
            [(first, _), (second, _), ..] => blocked.push(BlockedEviction {
                budget: first,
                pods: vec![&pod.key],
                reason: format!("budget {} selects it too, and a pod with two budgets is never evicted", second.name),
                is_outdated: false,
            }),
        }
    }
    for (key, (budget, mut pods)) in covered {
        let status = budget.status.unwrap_or_else(|| derive_status(index, key, budget));
        let BudgetStatus { disruptions_allowed: allowed, current_healthy: healthy, desired_healthy: desired } = status;
        let evicts_unhealthy = budget.always_evicts_unhealthy || (healthy >= desired && desired > 0);
        pods.retain(|pod| pod.ready || !evicts_unhealthy);
        // Pods that stay down use up one disruption each. Pods that return share one more, as they can go in turn.
        let staying_down = pods.iter().filter(|pod| !returns(pod)).count();
        let needed = staying_down + usize::from(staying_down < pods.len());
        if needed as u64 > allowed {
            let reason = match allowed {
                0 => format!("it allows no eviction: {healthy} of its pods are Ready, and it needs {desired}"),
                _ => format!(
                    "it allows {allowed} down at a time, and a pod that can run on no other node does not return"
                ),
            };
            blocked.push(BlockedEviction {
                budget: key,
                pods: pods.iter().map(|pod| &pod.key).sorted().collect(),
                reason,
                is_outdated: derive_status(index, key, budget).current_healthy > healthy,
            });
        }
    }
    blocked
}

/// The status of a budget that has none, as the disruption controller's `getExpectedPodCount` would work it out.
/// Only a StatefulSet's replica count is known. Any other controller is expected to have the pods that exist.
fn derive_status(index: &Index, key: &Key, budget: &DisruptionBudget) -> BudgetStatus {
    let is_selected = |pod: &Pod| pod.key.namespace == key.namespace && budget.selector.matches(&pod.labels);
    let pods = index.pods().all().filter(|pod| !pod.finished && is_selected(pod)).collect_vec();
    let mut expected = 0;
    for (workload, existing) in pods.iter().counts_by(|pod| WorkloadId::of_pod(index, pod)) {
        let set = workload.and_then(|workload| workload.stateful_set(index));
        expected += set.map_or(existing as u64, |set| set.ordinals.end - set.ordinals.start);
    }
    let desired_healthy = match (budget.min_available, budget.max_unavailable) {
        (Some(min_available), _) => min_available.rounded_up(expected),
        (None, Some(max_unavailable)) => expected.saturating_sub(max_unavailable.rounded_up(expected)),
        (None, None) => 0,
    };
    let current_healthy = pods.iter().filter(|pod| pod.is_healthy()).count() as u64;
    BudgetStatus {
        disruptions_allowed: current_healthy.saturating_sub(desired_healthy),
        current_healthy,
        desired_healthy,
    }
}
