//! Pod anti-affinity against neighbours, in both directions.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::neighbours::{Domains, Neighbours};
use crate::placement::index::Index;
use crate::placement::model::{Labels, Name, Node, Pod, Term};
use crate::placement::reservations::{Phase, Reservation};

impl<'a> Neighbours<'a> {
    /// For each domain that the pod must keep out of, the first neighbour that is the cause.
    pub fn bars(&self, pod: &'a Pod) -> Domains<&'a Reservation> {
        let mut bars = Domains::default();
        for (other, term) in self.conflicts(pod, |term| term.weight.is_none()) {
            if let Some(node) = self.node_of(other).filter(|_| other.binds(pod, self.facts.now)) {
                bars.entry(&term.topology_key, node, other);
            }
        }
        bars
    }

    /// Whether a running pod that is tied to its own node keeps the pod from this one.
    pub fn bar_for_good(&self, pod: &'a Pod, node: &Node) -> bool {
        !pod.rules.are_intricate()
            && self.conflicts(pod, |term| term.weight.is_none()).any(|(other, Term { topology_key: key, .. })| {
                let domain = self.node_of(other).and_then(|theirs| theirs.labels.get(key));
                let is_near = domain.is_some() && domain == node.labels.get(key);
                is_near && matches!(other.phase, Phase::Bound(_)) && other.binds(pod, self.facts.now)
            })
    }

    /// Adds the weights of preferred terms, and of required ones that no longer bind. Bound pods are left to the scheduler.
    pub fn add_aversions(&self, pod: &'a Pod, penalties: &mut Domains<u64>) {
        const OF_REQUIRED_TERM: u8 = 100;
        let unbound =
            self.conflicts(pod, |_| true).filter(|(it, _)| !matches!(it.phase, Phase::Bound(_)) && !it.is_own(pod));
        for (other, term) in unbound.unique_by(|(other, term)| (other.pod.uid, std::ptr::from_ref(*term))) {
            if let Some(node) = self.node_of(other) {
                penalties.add(&term.topology_key, node, term.weight.unwrap_or(OF_REQUIRED_TERM).into());
            }
        }
    }

    /// Each neighbour, with each term by which it selects the pod or the pod selects it.
    fn conflicts(&self, pod: &'a Pod, wanted: fn(&&Term) -> bool) -> impl Iterator<Item = (&'a Reservation, &'a Term)> {
        let (index, home) = (self.facts.index, &pod.key.namespace);
        let can_apply = move |term: &&Term| index.nodes().have_label(&term.topology_key);
        let selected = pod.rules.anti_affinity.iter().filter(wanted).filter(can_apply).flat_map(move |term| {
            let namespaces = namespaces_of(index, term, home).into_iter();
            namespaces.flat_map(|it| self.selected_by(it, &term.selector)).map(move |other| (other, term))
        });
        let wary = self.facts.reservations.stand_ins_wary_of(pod).chain(self.settled.iter().copied());
        let theirs =
            wary.flat_map(move |other| other.pod.anti_affinity.iter().filter(wanted).map(move |term| (other, term)));
        selected.chain(theirs.filter(move |(other, term)| {
            other.reaches(home) && selects(index, term, &other.claim.namespace, home, &pod.labels)
        }))
    }
}

/// The topology keys of the required terms by which either pod selects the other.
pub(super) fn repelling_keys<'a>(index: &'a Index, a: &'a Pod, b: &'a Pod) -> impl Iterator<Item = &'a Name> {
    [(a, b), (b, a)].into_iter().flat_map(move |(owner, other)| {
        let required = owner.rules.required_anti_affinity();
        let selecting =
            required.filter(|term| selects(index, term, &owner.key.namespace, &other.key.namespace, &other.labels));
        selecting.map(|term| &term.topology_key)
    })
}

/// Whether a term of a pod in the namespace `owner` selects a pod.
pub fn selects(index: &Index, term: &Term, owner: &Name, namespace: &Name, labels: &Labels) -> bool {
    let by_selector =
        || term.namespace_selector.as_ref().is_some_and(|it| it.matches(&index.labels_of_namespace(namespace)));
    let covered =
        if term.stays_at_home() { owner == namespace } else { term.namespaces.contains(namespace) || by_selector() };
    covered && term.selector.matches(labels)
}

pub fn namespaces_of<'a>(index: &'a Index, term: &'a Term, owner: &'a Name) -> BTreeSet<&'a Name> {
    let selected =
        term.namespace_selector.iter().flat_map(|it| index.namespaces().filter(|(_, labels)| it.matches(labels)));
    term.namespaces.iter().chain(selected.map(|(name, _)| name)).chain(term.stays_at_home().then_some(owner)).collect()
}
