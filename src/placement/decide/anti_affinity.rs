//! Pod anti-affinity against stand-ins, in both directions.

use std::collections::BTreeSet;

use crate::placement::state::{Presence, StandIn};
use crate::placement::*;

/// A value for each topology domain, under any number of keys.
pub struct Domains<T>(Vec<(Name, Map<Name, T>)>);

impl<T> Default for Domains<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Domains<T> {
    /// A node without the key is in no domain, and gets no entry.
    pub fn update(&mut self, key: &Name, node: &Node, first: impl FnOnce() -> T, change: impl FnOnce(&mut T)) {
        let Some(value) = node.labels.get(key) else { return };
        if self.0.iter().all(|(own, _)| own != key) {
            self.0.push((key.clone(), Map::default()));
        }
        if let Some((_, domains)) = self.0.iter_mut().find(|(own, _)| own == key) {
            change(domains.entry(value.clone()).or_insert_with(first));
        }
    }

    pub fn labels(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.0.iter().flat_map(|(key, domains)| domains.keys().map(move |value| (key, value)))
    }

    pub fn around<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = (&'a Name, &'a T)> {
        self.0.iter().filter_map(|(key, domains)| Some((key, domains.get(node.labels.get(key)?)?)))
    }
}

impl StandIn {
    pub fn is_own(&self, pod: &Pod) -> bool {
        self.pod.uid == pod.uid || pod.uses(&self.claim)
    }

    /// A stand-in is a fact, never a lock: it yields to a pod that could preempt it, and to time.
    pub fn binds(&self, pod: &Pod, now: Time) -> bool {
        let expired = matches!(self.presence, Presence::Absent { held_until } if now >= held_until);
        // A recorded priority could be forged, so it counts for nothing in another namespace.
        let trusted = self.reaches_abroad() || self.claim.namespace == pod.key.namespace;
        let priority = if trusted { self.pod.priority } else { self.pod.priority.min(0) };
        let outranked = pod.may_preempt && pod.priority > priority;
        !(self.is_own(pod) || expired || outranked)
    }
}

impl State {
    /// For each domain that the pod must keep out of, the first stand-in that is the cause.
    pub(super) fn bars(&self, pod: &Pod, extra: &[StandIn], now: Time) -> Domains<StandIn> {
        let mut bars = Domains::default();
        self.for_each_conflict(pod, extra, false, |stand_in, term| {
            if let Some(entry) = self.nodes.get(stand_in.node).filter(|_| stand_in.binds(pod, now)) {
                bars.update(&term.topology_key, &entry.node, || stand_in.clone(), |_| {});
            }
        });
        bars
    }

    /// Adds the weights of preferred terms, and of required ones that no longer bind. Bound pods are left to the scheduler.
    pub(super) fn add_aversions(&self, pod: &Pod, extra: &[StandIn], penalties: &mut Domains<u64>) {
        const OF_REQUIRED_TERM: u8 = 100;
        let mut counted = Set::default();
        self.for_each_conflict(pod, extra, true, |stand_in, term| {
            let weight = term.weight.unwrap_or(OF_REQUIRED_TERM);
            if stand_in.presence != Presence::Bound
                && !stand_in.is_own(pod)
                && counted.insert((stand_in.pod.uid, std::ptr::from_ref(term)))
                && let Some(entry) = self.nodes.get(stand_in.node)
            {
                penalties.update(&term.topology_key, &entry.node, || 0, |sum| *sum += u64::from(weight));
            }
        });
    }

    fn for_each_conflict(
        &self,
        pod: &Pod,
        extra: &[StandIn],
        preferred_too: bool,
        mut visit: impl FnMut(&StandIn, &Term),
    ) {
        let wanted = |term: &&Term| preferred_too || term.weight.is_none();
        let home = &pod.key.namespace;
        for term in pod.rules.anti_affinity.iter().filter(wanted) {
            for namespace in self.namespaces_of(term, home) {
                self.stand_ins.selected_by(namespace, &term.selector).for_each(|stand_in| visit(stand_in, term));
            }
            let selected = extra.iter().filter(|it| self.selects(term, home, &it.claim.namespace, &it.pod.labels));
            selected.for_each(|stand_in| visit(stand_in, term));
        }
        for stand_in in self.stand_ins.wary_of(pod).chain(extra) {
            let owner = &stand_in.claim.namespace;
            if owner == home || stand_in.reaches_abroad() {
                let terms = stand_in.pod.anti_affinity.iter().filter(wanted);
                terms
                    .filter(|term| self.selects(term, owner, home, &pod.labels))
                    .for_each(|term| visit(stand_in, term));
            }
        }
    }

    /// The topology keys of the required terms by which either pod selects the other.
    pub fn repelling_keys<'a>(&'a self, a: &'a Pod, b: &'a Pod) -> impl Iterator<Item = &'a Name> {
        [(a, b), (b, a)].into_iter().flat_map(move |(owner, other)| {
            let required = owner.rules.anti_affinity.iter().filter(|term| term.weight.is_none());
            required
                .filter(|term| self.selects(term, &owner.key.namespace, &other.key.namespace, &other.labels))
                .map(|term| &term.topology_key)
        })
    }

    fn selects(&self, term: &Term, owner: &Name, namespace: &Name, labels: &Labels) -> bool {
        let by_selector = |selector: &Selector| match self.namespaces.get(namespace) {
            Some(labels) => selector.matches(labels),
            None => selector.matches(&Labels::from_iter([(NAMESPACE_NAME, namespace.clone())])),
        };
        let covered = if term.stays_at_home() {
            owner == namespace
        } else {
            term.namespaces.contains(namespace) || term.namespace_selector.as_ref().is_some_and(by_selector)
        };
        covered && term.selector.matches(labels)
    }

    fn namespaces_of<'a>(&'a self, term: &'a Term, owner: &'a Name) -> BTreeSet<&'a Name> {
        let selected = term.namespace_selector.iter().flat_map(|selector| {
            self.namespaces.iter().filter(|(_, labels)| selector.matches(labels)).map(|(name, _)| name)
        });
        term.namespaces.iter().chain(selected).chain(term.stays_at_home().then_some(owner)).collect()
    }

    /// Pairs of stand-ins that are in one domain although a required term of the first forbids it.
    pub fn clashes(&self, now: Time) -> Vec<(&StandIn, &StandIn, &Name)> {
        let current = |it: &&StandIn| !matches!(it.presence, Presence::Absent { held_until } if now >= held_until);
        let mut by_domain = Map::<_, Vec<&StandIn>>::default();
        let keys: BTreeSet<&Name> =
            self.stand_ins.iter().flat_map(|it| it.pod.anti_affinity.iter()).map(|it| &it.topology_key).collect();
        let domain = |stand_in: &StandIn, key| self.nodes.get(stand_in.node)?.node.labels.get(key);
        for stand_in in self.stand_ins.iter().filter(current) {
            for key in &keys {
                by_domain.entry((*key, domain(stand_in, key))).or_default().push(stand_in);
            }
        }
        let mut clashes = Vec::new();
        for one in self.stand_ins.iter().filter(current) {
            for term in one.pod.anti_affinity.iter().filter(|term| term.weight.is_none()) {
                let (key, home) = (&term.topology_key, &one.claim.namespace);
                let neighbours =
                    domain(one, key).and_then(|value| by_domain.get(&(key, Some(value)))).into_iter().flatten();
                let repelled = |other: &&&StandIn| {
                    (other.claim.namespace == *home || one.reaches_abroad())
                        && other.claim != one.claim
                        && (&other.claim.namespace, &other.pod.name) != (home, &one.pod.name)
                        && self.selects(term, home, &other.claim.namespace, &other.pod.labels)
                };
                clashes.extend(neighbours.filter(repelled).take(1).map(|other| (one, *other, key)));
            }
        }
        clashes
    }
}
