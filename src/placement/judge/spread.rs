//! Topology spread, counting each pod once: where it is bound, or else where its volume is.

use super::facts::Facts;
use super::neighbours::{Domains, Neighbours};
use crate::placement::model::durations::SCHEDULER_MEMORY;
use crate::placement::model::{Map, Name, Node, Pod, Selector, Set, Spread, Uid};
use crate::placement::reservations::{Phase, Reservation};

/// One `DoNotSchedule` constraint, in a case that the scheduler's own count does not cover.
pub(super) struct SpreadCheck<'a> {
    pub position: usize,
    pub constraint: &'a Spread,
    /// The scheduler is not counting one of the pods that Berth counts.
    pub knows_more: bool,
    domains: Map<&'a Name, Domain<'a>>,
    least: i64,
    own: i64,
}

#[derive(Default)]
struct Domain<'a> {
    bound: Vec<Uid>,
    unbound: Vec<&'a Reservation>,
}

impl Domain<'_> {
    fn count(&self, victims: &[Uid]) -> i64 {
        let staying = match victims {
            [] => self.bound.len(),
            _ => self.bound.iter().filter(|pod| !victims.contains(pod)).count(),
        };
        (staying + self.unbound.len()) as i64
    }

    /// A nominated pod may yet go elsewhere, so it must not make room in the other domains.
    fn count_for_certain(&self) -> i64 {
        let is_nominated = |it: &&&Reservation| matches!(it.phase, Phase::Nominated(_) | Phase::AwaitingSpace(_));
        self.count(&[]) - self.unbound.iter().filter(is_nominated).count() as i64
    }
}

impl<'a> SpreadCheck<'a> {
    /// A pod that only Berth counts there.
    pub fn example_near(&self, node: &Node) -> Option<&'a Reservation> {
        self.domains.get(node.labels.get(&self.constraint.topology_key)?)?.unbound.first().copied()
    }

    pub fn allows(&self, node: &Node, victims: &[Uid]) -> bool {
        let Some(domain) = node.labels.get(&self.constraint.topology_key) else { return false };
        let count = self.domains.get(domain).map_or(0, |crowd| crowd.count(victims));
        count + self.own - self.least.min(count) <= self.constraint.max_skew
    }
}

impl<'a> Neighbours<'a> {
    pub fn spread_checks(&self, pod: &'a Pod) -> Vec<SpreadCheck<'a>> {
        let required = pod.rules.spread.iter().enumerate().filter(|(_, constraint)| constraint.required);
        required.filter_map(|(position, constraint)| self.spread_check(pod, position, constraint)).collect()
    }

    fn spread_check(&self, pod: &'a Pod, position: usize, constraint: &'a Spread) -> Option<SpreadCheck<'a>> {
        let (Facts { index, now, .. }, selector) = (self.facts, constraint.counting()?);
        let mut unbound =
            Some(self.unbound_matches(pod, selector, |it| it.binds(pod, now))).filter(|it| !it.is_empty())?;
        let domain_of = |node: &'a Node| constraint.domain_of(&pod.rules, node);
        let domain_named = |node: &Name| domain_of(&index.nodes().find(node)?.node);
        let mut domains = Map::<_, Domain<'_>>::default();
        for (uid, node) in index.pods().running(&pod.key.namespace, selector).filter(|(uid, _)| *uid != pod.uid) {
            if let Some(domain) = domain_named(node) {
                domains.entry(domain).or_default().bound.push(uid);
            }
        }
        // A bound pod's former self may have left a claim behind.
        let is_counted = |it: &Pod| {
            it.is_active() && selector.matches(&it.labels) && it.node.as_ref().and_then(domain_named).is_some()
        };
        unbound.retain(|it| !index.pods().find(&it.pod_key()).is_some_and(is_counted));
        for (other, domain) in unbound.iter().filter_map(|it| Some((*it, domain_of(self.node_of(it)?)?))) {
            domains.entry(domain).or_default().unbound.push(other);
        }
        let all_have_some =
            index.nodes().values().filter_map(|it| domain_of(&it.node)).all(|it| domains.contains_key(it));
        let has_floor = all_have_some && domains.len() >= constraint.min_domains;
        let least = domains.values().map(Domain::count_for_certain).min().filter(|_| has_floor);
        let knows_more = unbound.iter().any(|other| {
            let offered_at = if let Phase::Unbound(_, at) = other.phase { at } else { other.offer().map(|it| it.made) };
            offered_at.is_none_or(|at| now >= at + SCHEDULER_MEMORY)
        });
        let (least, own) = (least.unwrap_or(0), selector.matches(&pod.labels).into());
        Some(SpreadCheck { position, constraint, knows_more, domains, least, own })
    }

    /// Of the neighbours that pass a test, one for each matching pod that is not bound.
    fn unbound_matches(
        &self,
        pod: &'a Pod,
        selector: &'a Selector,
        test: impl Fn(&Reservation) -> bool,
    ) -> Vec<&'a Reservation> {
        let index = self.facts.index;
        // Upstream counts no terminating pod, and one whose volume goes with it has no place to come back to.
        let leaves_for_good = |it: &Reservation| {
            index.claims().find(&it.claim).is_some_and(|entry| entry.claim.is_owned_by(it.pod.uid))
                && index.pods().users_of(&it.claim).any(|pod| pod.uid == it.pod.uid && pod.terminating)
        };
        let mut seen = Set::from_iter([&pod.key.name]);
        let unbound = self.selected_by(&pod.key.namespace, selector).filter(|it| !matches!(it.phase, Phase::Bound(_)));
        unbound.filter(|it| !it.is_own(pod) && !leaves_for_good(it) && test(it) && seen.insert(&it.pod.name)).collect()
    }

    /// Adds a weight for each pod that `ScheduleAnyway` counts, or that a required constraint no longer does.
    pub fn add_crowding(&self, pod: &'a Pod, penalties: &mut Domains<u64>) {
        const WEIGHT: u64 = 50;
        for (constraint, selector) in pod.rules.spread.iter().filter_map(|it| Some((it, it.counting()?))) {
            let matches =
                self.unbound_matches(pod, selector, |it| !(constraint.required && it.binds(pod, self.facts.now)));
            for node in matches.into_iter().filter_map(|it| self.node_of(it)) {
                penalties.add(&constraint.topology_key, node, WEIGHT);
            }
        }
    }
}

/// Whether a required constraint of the pod would count the other.
pub(super) fn spread_counts(pod: &Pod, other: &Pod) -> bool {
    let mut selectors = pod.rules.required_spread().filter_map(Spread::counting);
    pod.key.namespace == other.key.namespace && selectors.any(|selector| selector.matches(&other.labels))
}
