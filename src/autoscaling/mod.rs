//! What a node autoscaler must be shown: asks for nodes, and marks on those that hold data.
//!
//! It does no I/O and remembers nothing. Each round is worked out afresh from the cluster, so any Berth may take the next.

mod asks;
mod digests;
mod marks;
mod prospect;
mod shape;

use std::cmp::Reverse;

pub use asks::{Step, asks_in};
use itertools::Itertools;
pub use marks::{Marking, nodes_with_data};
pub use prospect::Prospect;
#[cfg(test)]
pub use prospect::{MOST_IN_VAIN, MOST_OPEN};
pub use shape::{NODE_GROUPS, NODE_POOL, Shape};

use crate::placement::State;
use crate::placement::filters::{Facts, PreFilterResult, PreFilterState};
use crate::placement::index::Index;
use crate::placement::model::{Autoscaler, Key, Name, Pod, Time, Uid};
use crate::simulation::{Scene, Wait, new_nodes};

/// The others are looked at once these have their nodes.
const MOST_WAITING: usize = 200;
/// The chart gives Berth's pods this label, with the value of `nodeAutoscaler`.
const AUTOSCALER_LABEL: &str = "berth.scheduler/node-autoscaler";

type PodProspect = (Key, Uid, Prospect);

pub struct Round {
    /// For each pod that was refused for space.
    pub prospects: Vec<PodProspect>,
    /// In order.
    pub steps: Vec<Step>,
    pub markings: Vec<Marking>,
}

impl Round {
    pub fn of(state: State, now: Time) -> Self {
        let index = state.index();
        let Some(autoscaler) = index.policies().autoscaler else {
            let withdraw = |(pod, _): (&Pod, _)| Step::Delete { key: pod.key.clone(), uid: pod.uid, successor: None };
            let steps = asks_in(index).map(withdraw).collect();
            return Self { prospects: Vec::new(), steps, markings: marks::due(state.facts(now), &[]) };
        };
        let waiting = waiting_in(state.facts(now));
        // A scene costs far more than the rest, and most rounds have no waiting pod.
        if waiting.is_empty() {
            let steps = asks::Asks::new(index, autoscaler, &[], now).finish();
            return Self { prospects: Vec::new(), steps, markings: marks::due(state.facts(now), &[]) };
        }
        let mut scene = Scene::new(state, now);
        let (prospects, steps, awaited) = ask(&mut scene, autoscaler, &waiting);
        Self { prospects, steps, markings: marks::due(scene.facts(), &awaited) }
    }
}

/// The autoscaler that the running Berth asks for nodes. A command has no flag for it, and goes by that Berth's traces.
pub fn asked_autoscaler(index: &Index) -> Option<Autoscaler> {
    let by_asks = || Some(asks_in(index).next()?.1.autoscaler);
    let by_label = || {
        let key = Name::from(AUTOSCALER_LABEL);
        let name = index.pods().active_labels().find_map(|labels| labels.get(&key))?;
        Autoscaler::ALL.into_iter().find(|autoscaler| autoscaler.to_string() == **name)
    };
    // Without `--node-marks`, it sets only that autoscaler's mark.
    let by_marks = || index.nodes().values().flat_map(|entry| entry.node.marks.own.iter()).all_equal_value().ok();
    index.policies().autoscaler.or_else(by_asks).or_else(by_label).or_else(by_marks)
}

/// It leaves the scene as it was.
pub fn prospect_of(scene: &mut Scene, pod: &Key) -> Option<Prospect> {
    let index = scene.index();
    let autoscaler = asked_autoscaler(index)?;
    let waiting = Some(waiting_in(scene.facts())).filter(|waiting| waiting.iter().any(|it| it.key == *pod))?;
    let (prospects, ..) = ask(scene, autoscaler, &waiting);
    prospects.into_iter().find(|(key, ..)| key == pod).map(|(.., prospect)| prospect)
}

/// The pods that a scheduler has failed to place and that lack space on some node, in the scheduler's order.
fn waiting_in(facts @ Facts { index, .. }: Facts<'_>) -> Vec<Pod> {
    let lacks_space = |pod: &Pod| match PreFilterState::for_extender(facts, pod) {
        PreFilterResult::Ready(filters) => filters.lacks_space_somewhere(),
        PreFilterResult::Skip | PreFilterResult::Undecided(_) => false,
    };
    let is_refused = |pod: &&Pod| pod.is_queued() && pod.nominated().is_none() && pod.failure().is_some();
    let order = |pod: &&Pod| (Reverse(pod.priority), pod.pending.as_ref().and_then(|it| it.created), pod.key.clone());
    let refused = index.pods().values().filter(|pod| !pod.claims.is_empty()).filter(is_refused).sorted_by_key(order);
    // One that Berth refused earlier may be about to take a node that has just come.
    refused.filter(|pod| pod.was_refused_by_berth() || lacks_space(pod)).take(MOST_WAITING).cloned().collect()
}

/// Also returns the nodes that waiting pods are about to take.
fn ask(scene: &mut Scene, autoscaler: Autoscaler, waiting: &[Pod]) -> (Vec<PodProspect>, Vec<Step>, Vec<Name>) {
    let kinds = shape::node_kinds(scene.index(), autoscaler);
    let (waits, added) = scene.trying(|scene| new_nodes(scene, waiting, &kinds));
    let taken = waits.iter().filter_map(|wait| if let Wait::Nothing(node) = wait { Some(*node) } else { None });
    let awaited = taken.chain(added.iter().filter_map(|it| it.starting)).map(|node| scene.name_of(node)).collect_vec();
    let mut asks = asks::Asks::new(scene.index(), autoscaler, &awaited, scene.facts().now);
    let of_nodes = asks.serve(&added);
    let describe = |(pod, wait): (&Pod, Wait)| {
        let prospect = match wait {
            Wait::Nothing(_) | Wait::News => return None,
            Wait::ItsOwnNode => Prospect::Tied,
            Wait::MoreThanSpace => Prospect::NotForSpace,
            Wait::Hopeless => Prospect::NoNodeWould,
            Wait::NewNode(position) => of_nodes.get(position)?.clone(),
        };
        Some((pod.key.clone(), pod.uid, prospect))
    };
    (waiting.iter().zip(waits).filter_map(describe).collect(), asks.finish(), awaited)
}
