//! How much a pod prefers a node, by its preferred node affinity, pod affinity and anti-affinity.
//!
//! The scheduler scores these itself, but only within its sample, and only if filter passes several nodes.

use itertools::Itertools;

use super::as_it_is::RunningPods;
use super::inter_pod_affinity::{conflicts, selected_by_term, weigh};
use super::pod_source::{Domains, PodSource, ReservedPods};
use crate::placement::model::{Name, Node, Pod, Selector, Term};

/// What each pod that a spread counts weighs against its domain. It is half of the most that a preferred term can.
const WEIGHT_OF_SIBLING: u64 = 50;
/// The keys over which the scheduler spreads the pods of a controller, unless they have constraints of their own.
const DEFAULT_SPREAD: [&str; 2] = ["kubernetes.io/hostname", "topology.kubernetes.io/zone"];

/// The preferences of one pod.
pub struct Preferences<'a> {
    node_terms: &'a [(u8, Selector)],
    attracting: Domains<u64>,
    repelling: Domains<u64>,
}

impl<'a> Preferences<'a> {
    pub fn new(pods: ReservedPods<'_, 'a>, pod: &'a Pod) -> Self {
        let facts = pods.facts;
        let index = facts.index;
        let preferred = pod.pending.as_ref().map(|pending| &*pending.preferred);
        let mut attracting = Domains::default();
        for term in preferred.iter().flat_map(|it| &it.pod_terms) {
            let selected = selected_by_term(index, RunningPods(facts), term, &pod.key.namespace);
            for node in selected.filter_map(|other| other.node_in(index)) {
                attracting.add(&term.topology_key, node, term.weight.unwrap_or(0).into());
            }
        }
        let others = conflicts(index, pods, pod, |term: &Term| !term.is_required());
        let repelling = weigh(index, others.filter(|(other, _)| !other.reservation.is_some_and(|it| it.is_own(pod))));
        Self { node_terms: preferred.map_or(&[], |it| &it.node_terms), attracting, repelling }
    }

    /// Adds the pod's `ScheduleAnyway` constraints, or the scheduler's default ones. Returns false if it has those, and
    /// they go by a selector that Berth does not know.
    pub fn add_spread(&mut self, pods: ReservedPods<'_, 'a>, pod: &'a Pod) -> bool {
        let index = pods.facts.index;
        let own = pod.rules.spread.iter().filter(|constraint| !constraint.required);
        let mut constraints = Vec::from_iter(own.filter_map(|it| Some((it.topology_key.clone(), it.counting()?))));
        if pod.rules.spread.is_empty() && pod.is_controlled && !pod.is_of_job() {
            let Some(selector) = index.selector_of_set(pod) else { return false };
            constraints.extend(DEFAULT_SPREAD.map(|key| (Name::from(key), selector)));
        }
        for (key, selector) in constraints {
            let others = pods.selected_by(&pod.key.namespace, selector).filter(|other| *other.name != pod.key.name);
            for node in others.unique_by(|other| other.name).filter_map(|other| other.node_in(index)) {
                self.repelling.add(&key, node, WEIGHT_OF_SIBLING);
            }
        }
        true
    }

    /// The weights that the node meets, less those that it goes against.
    pub fn of(&self, node: &Node) -> i64 {
        let met = self.node_terms.iter().filter(|(_, term)| term.matches(&node.labels));
        let around = |domains: &Domains<u64>| domains.around(node).map(|(_, weight)| *weight as i64).sum::<i64>();
        met.map(|(weight, _)| i64::from(*weight)).sum::<i64>() + around(&self.attracting) - around(&self.repelling)
    }

    /// No node is preferred more than this.
    pub fn upper_bound(&self) -> i64 {
        self.node_terms.iter().map(|(weight, _)| i64::from(*weight)).sum::<i64>() + self.attracting.largest_sum() as i64
    }
}
