//! Chooses a pod's node in the scheduler's place while that works off a backlog.
//!
//! If filter passes one node, the scheduler scores nothing and does not call prioritize, which saves half of a pod's
//! turn. And Berth knows the node at once, so the next pod need not wait to learn which disk this one took.

use std::cmp::Reverse;
use std::collections::VecDeque;

use itertools::Itertools;

use super::prioritize::scores;
use crate::placement::filters::{Facts, InFlight, Preferences, ReservedPods};
use crate::placement::index::{NodeEntry, NodeId};
use crate::placement::model::durations::BACKLOG_WINDOW;
use crate::placement::model::{CPU, MEMORY, POD_COUNT, Pod, Time, Uid};

/// So many pods within [`BACKLOG_WINDOW`] show that the scheduler takes each as soon as it is done with the last.
const PODS_IN_BACKLOG: usize = 20;

/// The pods that filter has passed last, each with the time of that.
#[derive(Default)]
pub struct Backlog(VecDeque<(Uid, Time)>);

impl Backlog {
    pub fn note_pass(&mut self, pod: Uid, now: Time) {
        self.0.retain(|(other, _)| *other != pod);
        self.0.push_front((pod, now));
        self.0.truncate(PODS_IN_BACKLOG);
    }

    pub fn exists(&self, now: Time) -> bool {
        self.0.get(PODS_IN_BACKLOG - 1).is_some_and(|(_, at)| now < *at + BACKLOG_WINDOW)
    }
}

/// The best of the nodes that have passed, by the pod's preferences and then as the scheduler's default scores have it.
/// `None` if Berth cannot tell which pods the scheduler would spread this one from.
pub(super) fn choose(facts: Facts<'_>, pod: &Pod, passed: &[NodeId]) -> Option<NodeId> {
    let InFlight { settled, .. } = InFlight::for_scores(facts, pod, false);
    let pods = ReservedPods { facts, settled: &settled };
    let mut preferences = Preferences::new(pods, pod);
    if !preferences.add_spread(pods, pod) {
        return None;
    }
    let points = scores(facts, pod, &passed.iter().copied().map(Some).collect_vec())?;
    let rank = |id: NodeId, points: u8| {
        let entry @ NodeEntry { node, .. } = facts.index.nodes().get(id)?;
        let untolerated = node.soft_taints.iter().filter(|taint| !pod.rules.tolerates(taint)).count();
        // Berth's points span as much as one of the scheduler's plugins, at the default weight.
        Some((Reverse(untolerated), preferences.of(node), u64::from(points) * 1000 + idleness(facts, id, entry)))
    };
    passed.iter().copied().zip(points).min_by_key(|(id, points)| Reverse(rank(*id, *points))).map(|(id, _)| id)
}

/// From 0 to 10,000, the mean share of CPU and memory that is not requested, as in NodeResourcesFit's `LeastAllocated`.
/// Each pod takes one off too, so that pods without requests spread.
fn idleness(facts: Facts<'_>, id: NodeId, NodeEntry { node, load, .. }: &NodeEntry) -> u64 {
    let sent = facts.reservations.totals_on(id).map(|totals| &totals.sent);
    let requested = |resource| load.amounts.get(resource).saturating_add(sent.map_or(0, |it| it.amounts.get(resource)));
    let free_share = |resource| {
        let allocatable = node.allocatable.get(resource);
        allocatable.saturating_sub(requested(resource)) as f64 / allocatable.max(1) as f64
    };
    (((free_share(CPU) + free_share(MEMORY)) * 5000.0) as u64).saturating_sub(requested(POD_COUNT))
}
