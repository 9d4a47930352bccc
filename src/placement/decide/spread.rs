//! Topology spread, counting each pod once: where it is bound, or else where its volume is.

use super::anti_affinity::Domains;
use super::offers::REMEMBERED;
use super::space::Victims;
use crate::placement::state::{BoundPod, Presence, StandIn};
use crate::placement::*;

/// One `DoNotSchedule` constraint, in a case that the scheduler's own count does not cover.
pub struct SpreadCheck<'a> {
    pub index: usize,
    pub constraint: &'a Spread,
    /// The scheduler is not counting one of the pods that Berth counts.
    pub knows_more: bool,
    counts: Map<&'a Name, i64>,
    least: i64,
    own: i64,
    bound: Vec<(BoundPod<'a>, &'a Name)>,
    /// For each domain, a pod that only Berth counts there.
    examples: Map<&'a Name, StandIn>,
}

impl SpreadCheck<'_> {
    pub fn example_near(&self, node: &Node) -> Option<&StandIn> {
        self.examples.get(node.labels.get(&self.constraint.topology_key)?)
    }

    pub fn allows(&self, node: &Node, victims: Victims<'_>) -> bool {
        let Some(domain) = node.labels.get(&self.constraint.topology_key) else { return false };
        let evicted = victims
            .map_or(0, |is_victim| self.bound.iter().filter(|(pod, at)| *at == domain && is_victim(pod.uid)).count());
        let count = self.counts.get(domain).copied().unwrap_or(0) - evicted as i64;
        count + self.own - self.least.min(count) <= self.constraint.max_skew
    }
}

/// Upstream counts no pod for a selector that is absent or empty.
fn selector_of(constraint: &Spread) -> Option<&Selector> {
    constraint.selector.as_ref().filter(|selector| !selector.requirements().is_empty())
}

impl State {
    pub(super) fn spread_checks<'a>(&'a self, pod: &'a Pod, extra: &[StandIn], now: Time) -> Vec<SpreadCheck<'a>> {
        let required = pod.rules.spread.iter().enumerate().filter(|(_, constraint)| constraint.required);
        required.filter_map(|(index, constraint)| self.spread_check(pod, index, constraint, extra, now)).collect()
    }

    fn spread_check<'a>(
        &'a self,
        pod: &'a Pod,
        index: usize,
        constraint: &'a Spread,
        extra: &[StandIn],
        now: Time,
    ) -> Option<SpreadCheck<'a>> {
        let selector = selector_of(constraint)?;
        let mut unbound = self.unbound_matches(pod, selector, extra, |stand_in| stand_in.binds(pod, now));
        if unbound.is_empty() {
            return None;
        }
        let keys = || pod.rules.spread.iter().filter(|other| other.required).map(|other| &other.topology_key);
        let domain_of = |entry: &'a NodeEntry| {
            let node = &entry.node;
            let eligible = keys().all(|key| node.labels.get(key).is_some())
                && (!constraint.honours_affinity || pod.rules.selects(node))
                && (!constraint.honours_taints || pod.rules.untolerated(node).is_none());
            node.labels.get(&constraint.topology_key).filter(|_| eligible)
        };
        let bound: Vec<_> = (self.bound_pods_matching(&pod.key.namespace, selector).into_iter())
            .filter(|other| other.uid != pod.uid)
            .filter_map(|other| Some((other, domain_of(self.nodes.find(other.node)?)?)))
            .collect();
        // A bound pod's former self may have left a claim behind.
        let names: Set<&Name> = bound.iter().filter_map(|(other, _)| other.name).collect();
        unbound.retain(|stand_in| !names.contains(&stand_in.pod.name));

        let (mut counts, mut examples) = (Map::default(), Map::default());
        for (_, domain) in &bound {
            *counts.entry(*domain).or_insert(0) += 1;
        }
        for (stand_in, domain) in unbound.iter().filter_map(|it| Some((*it, domain_of(self.nodes.get(it.node)?)?))) {
            *counts.entry(domain).or_insert(0) += 1;
            examples.entry(domain).or_insert_with(|| stand_in.clone());
        }
        let has_empty_domain = self.nodes.values().filter_map(domain_of).any(|domain| !counts.contains_key(domain));
        let least =
            counts.values().copied().min().filter(|_| !has_empty_domain && counts.len() >= constraint.min_domains);
        let just_placed =
            |it: &&StandIn| matches!(it.presence, Presence::Unbound { offered_at: Some(at) } if now < at + REMEMBERED);
        Some(SpreadCheck {
            index,
            constraint,
            knows_more: !unbound.iter().all(just_placed),
            counts,
            least: least.unwrap_or(0),
            own: selector.matches(&pod.labels).into(),
            bound,
            examples,
        })
    }

    /// Of the stand-ins that pass a test, one for each matching pod that is not bound.
    fn unbound_matches<'a>(
        &'a self,
        pod: &'a Pod,
        selector: &'a Selector,
        extra: &'a [StandIn],
        test: impl Fn(&StandIn) -> bool,
    ) -> Vec<&'a StandIn> {
        let namespace = &pod.key.namespace;
        let extra = extra.iter().filter(|it| it.claim.namespace == *namespace && selector.matches(&it.pod.labels));
        let mut seen = Set::from_iter([&pod.key.name]);
        let all = self.stand_ins.selected_by(namespace, selector).chain(extra);
        let counted = all.filter(|it| it.presence != Presence::Bound && !it.is_own(pod) && !self.leaves_for_good(it));
        counted.filter(|it| test(it) && seen.insert(&it.pod.name)).collect()
    }

    /// Upstream counts no terminating pod, and one whose volume goes with it has no place to come back to.
    fn leaves_for_good(&self, stand_in: &StandIn) -> bool {
        self.claims.find(&stand_in.claim).is_some_and(|entry| entry.claim.is_owned_by(stand_in.pod.uid))
            && self.users_of(&stand_in.claim).any(|pod| pod.uid == stand_in.pod.uid && pod.terminating)
    }

    /// Adds a weight for each pod that `ScheduleAnyway` counts, or that a required constraint no longer does.
    pub(super) fn add_crowding(&self, pod: &Pod, extra: &[StandIn], penalties: &mut Domains<u64>, now: Time) {
        const WEIGHT: u64 = 50;
        for (constraint, selector) in pod.rules.spread.iter().filter_map(|it| Some((it, selector_of(it)?))) {
            let matches = self.unbound_matches(pod, selector, extra, |it| !(constraint.required && it.binds(pod, now)));
            for entry in matches.into_iter().filter_map(|it| self.nodes.get(it.node)) {
                penalties.update(&constraint.topology_key, &entry.node, || 0, |sum| *sum += WEIGHT);
            }
        }
    }
}

/// Whether a required constraint of the pod would count the other.
pub fn counts(pod: &Pod, other: &Pod) -> bool {
    let mut selectors = pod.rules.spread.iter().filter(|constraint| constraint.required).filter_map(selector_of);
    pod.key.namespace == other.key.namespace && selectors.any(|selector| selector.matches(&other.labels))
}
