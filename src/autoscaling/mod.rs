//! What a node autoscaler must be shown: asks for nodes, and marks on those that hold data.
//!
//! An *ask* is a placeholder pod that never runs. It fits only on a new node, so the autoscaler adds one.
//!
//! This module does no I/O and remembers nothing. Each round is worked out afresh from the cluster, so any Berth may
//! take the next.
//!
//! An ask has:
//!
//! - The requests of all pods for that node, and the first one's tolerations, node rules and priority class.
//! - The group and instance type of each kind of node that would do, and its zone if the pod's rules or volumes care,
//!   so that no group without the disks grows. A group's youngest node with the storage stands for the next.
//! - For cluster-autoscaler, `kubernetes.io/hostname NotIn` the nodes that exist. For Karpenter, the driver's node
//!   label `DoesNotExist`.
//! - Anti-affinity to other asks, so that each gets a node of its own.
//!
//! At most ten asks are open for one kind of node. When such a node registers, one is closed, and none is opened for up
//! to ten minutes while its driver has not reported. After three nodes in a row have stayed empty, Berth stops asking
//! for that kind while the pod waits, or for six hours if it has gone.

mod digests;
mod marks;
mod placeholder_spec;
mod prospect;
mod scale_up_requests;

use std::cmp::Reverse;

use itertools::Itertools;
pub use marks::{Marking, nodes_with_data};
pub use placeholder_spec::{NODE_GROUPS, NODE_POOL, PlaceholderSpec};
pub use prospect::Prospect;
#[cfg(test)]
pub use prospect::{MAX_FAILED_SCALE_UPS, MAX_OPEN};
use scale_up_requests::ScaleUpRequests;
pub use scale_up_requests::{ScaleUpStep, scale_up_requests_in};

use crate::placement::State;
use crate::placement::filters::{Facts, PreFilterResult, PreFilterState};
use crate::placement::index::Index;
use crate::placement::model::{Autoscaler, Key, Name, Pod, Time, Uid};
use crate::simulation::{ClusterSnapshot, PendingCause, new_nodes};

/// How many pending pods one round considers. The others are looked at once these have their nodes.
const MAX_WAITING: usize = 200;
/// The chart gives Berth's pods this label, with the value of `nodeAutoscaler`.
const AUTOSCALER_LABEL: &str = "berth.scheduler/node-autoscaler";

/// A pod's key and UID, and whether a node is coming for it.
type PodProspect = (Key, Uid, Prospect);

/// What one look at the cluster finds, and the writes that follow from it.
pub struct Round {
    /// For each pod that was refused for space.
    pub prospects: Vec<PodProspect>,
    /// The writes to asks, in the order in which they must be made.
    pub steps: Vec<ScaleUpStep>,
    pub markings: Vec<Marking>,
}

impl Round {
    pub fn of(state: State, now: Time) -> Self {
        let index = state.index();
        let Some(autoscaler) = index.policies().autoscaler else {
            let steps = scale_up_requests_in(index).map(|(pod, _)| ScaleUpStep::delete(pod)).collect();
            return Self { prospects: Vec::new(), steps, markings: marks::due(state.facts(now), &[]) };
        };
        let waiting = waiting_in(state.facts(now));
        // A snapshot costs far more than the rest, and most rounds have no waiting pod.
        if waiting.is_empty() {
            let steps = ScaleUpRequests::new(index, autoscaler, &[], now).finish();
            return Self { prospects: Vec::new(), steps, markings: marks::due(state.facts(now), &[]) };
        }
        let mut snapshot = ClusterSnapshot::new(state, now);
        let ScaleUp { prospects, steps, awaited } = plan_scale_up(&mut snapshot, autoscaler, &waiting);
        Self { prospects, steps, markings: marks::due(snapshot.facts(), &awaited) }
    }
}

/// The autoscaler that the running Berth asks for nodes. A command has no flag for it, and goes by that Berth's traces.
pub fn asked_autoscaler(index: &Index) -> Option<Autoscaler> {
    let by_asks = || Some(scale_up_requests_in(index).next()?.1.autoscaler);
    let by_label = || {
        let key = Name::from(AUTOSCALER_LABEL);
        let name = index.pods().active_labels().find_map(|labels| labels.get(&key))?;
        Autoscaler::ALL.into_iter().find(|autoscaler| autoscaler.to_string() == **name)
    };
    // Without `--node-marks`, it sets only that autoscaler's mark.
    let by_marks = || index.nodes().values().flat_map(|entry| entry.node.marks.own.iter()).all_equal_value().ok();
    index.policies().autoscaler.or_else(by_asks).or_else(by_label).or_else(by_marks)
}

/// Whether a node is coming for the pod. `None` without an autoscaler, or if the pod needs no new node.
/// The snapshot is left as it was.
pub fn prospect_of(snapshot: &mut ClusterSnapshot, pod: &Key) -> Option<Prospect> {
    let index = snapshot.index();
    let autoscaler = asked_autoscaler(index)?;
    let waiting = waiting_in(snapshot.facts());
    if !waiting.iter().any(|other| other.key == *pod) {
        return None;
    }
    let ScaleUp { prospects, .. } = plan_scale_up(snapshot, autoscaler, &waiting);
    prospects.into_iter().find(|(key, ..)| key == pod).map(|(.., prospect)| prospect)
}

/// The pods that a scheduler has failed to place and that lack space on some node, in the scheduler's order.
fn waiting_in(facts @ Facts { index, .. }: Facts<'_>) -> Vec<Pod> {
    let lacks_space = |pod: &Pod| match PreFilterState::for_extender(facts, pod) {
        PreFilterResult::Ready(filters) => filters.lacks_space_somewhere() || filters.volumes.needs_static_volume(),
        PreFilterResult::Skip | PreFilterResult::Undecided(_) => false,
    };
    let is_refused = |pod: &&Pod| pod.is_queued() && pod.nominated().is_none() && pod.failure().is_some();
    let order = |pod: &&Pod| (Reverse(pod.priority), pod.pending.as_ref().and_then(|it| it.created), pod.key.clone());
    let refused = index.pods().values().filter(|pod| !pod.claims.is_empty()).filter(is_refused).sorted_by_key(order);
    // A pod that Berth refused earlier may be about to take a node that has just come.
    refused.filter(|pod| pod.was_refused_by_berth() || lacks_space(pod)).take(MAX_WAITING).cloned().collect()
}

/// What the pending pods need of the autoscaler.
struct ScaleUp {
    prospects: Vec<PodProspect>,
    steps: Vec<ScaleUpStep>,
    /// The nodes that pending pods are about to take.
    awaited: Vec<Name>,
}

/// Simulates which new nodes the `waiting` pods need, and works out the asks for them.
fn plan_scale_up(snapshot: &mut ClusterSnapshot, autoscaler: Autoscaler, waiting: &[Pod]) -> ScaleUp {
    let kinds = placeholder_spec::node_kinds(snapshot.index(), autoscaler);
    let (causes, added) = snapshot.with_fork(|snapshot| new_nodes(snapshot, waiting, &kinds));
    let taken =
        causes.iter().filter_map(|cause| if let PendingCause::Nothing(node) = cause { Some(*node) } else { None });
    let starting = added.iter().filter_map(|node| node.starting);
    let awaited = taken.chain(starting).map(|node| snapshot.name_of(node)).collect_vec();
    let mut asks = ScaleUpRequests::new(snapshot.index(), autoscaler, &awaited, snapshot.facts().now);
    let of_nodes = asks.serve(&added);
    let describe = |(pod, cause): (&Pod, PendingCause)| {
        let prospect = match cause {
            PendingCause::Nothing(_) | PendingCause::News => return None,
            PendingCause::ItsOwnNode => Prospect::Tied,
            PendingCause::MoreThanSpace => Prospect::NotForSpace,
            PendingCause::Hopeless => Prospect::NoNodeWould,
            PendingCause::NewNode(position) => of_nodes.get(position)?.clone(),
        };
        Some((pod.key.clone(), pod.uid, prospect))
    };
    let prospects = waiting.iter().zip(causes).filter_map(describe).collect();
    let steps = asks.finish();
    ScaleUp { prospects, steps, awaited }
}
