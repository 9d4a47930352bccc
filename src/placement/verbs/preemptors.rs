//! Remembers where each pod has just preempted, so that it does not empty a second node.
//!
//! The scheduler can try a pod again before it has seen its own victims go. It then looks for victims once more, and may
//! choose another node.

use crate::placement::index::{Index, NodeId, NodeSet};
use crate::placement::model::durations::SCHEDULER_LAG;
use crate::placement::model::{Map, Pod, Time, Uid};

struct Preemption {
    at: Time,
    /// The candidates that preempt kept.
    approved: NodeSet,
    /// The one that the scheduler chose, once a nomination has shown it.
    chosen: Option<NodeId>,
}

/// The pods whose last preemption the scheduler may not have seen yet.
#[derive(Default)]
pub struct Preemptors(Map<Uid, Preemption>);

impl Preemptors {
    /// Notes the candidates that preempt has kept for the pod.
    pub fn note(&mut self, pod: &Pod, approved: NodeSet, now: Time) {
        self.0.retain(|_, preemption| now < preemption.at + SCHEDULER_LAG);
        let chosen = self.0.get(&pod.uid).and_then(|earlier| earlier.chosen);
        self.0.insert(pod.uid, Preemption { at: now, approved, chosen });
    }

    /// The node on which the pod has just preempted. It is remembered, because a refusal by preempt ends the nomination.
    pub fn node_of(&mut self, index: &Index, pod: &Pod, now: Time) -> Option<NodeId> {
        let Preemption { approved, chosen, .. } = self.0.get_mut(&pod.uid).filter(|it| now < it.at + SCHEDULER_LAG)?;
        // Either the scheduler or Berth may be the first to see the nomination.
        let watched = index.pods().find_with_uid(&pod.key, pod.uid);
        let nominated = [Some(pod), watched].into_iter().flatten().filter(|copy| copy.nominated().is_some());
        let latest = nominated.max_by_key(|copy| copy.version()).and_then(|copy| index.nomination_of(copy));
        *chosen = chosen.or(latest.filter(|node| approved.contains(*node)));
        *chosen
    }
}
