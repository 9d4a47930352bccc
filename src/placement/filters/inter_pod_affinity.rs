//! kube-scheduler's InterPodAffinity, as of 1.34. Anti-affinity also follows the volume.
//!
//! For example, `db-0` and `db-1` must not share a host. While `db-0` restarts, the scheduler sees no pod on its node,
//! and would put the new volume of `db-1` there. The reservation of `db-0` keeps it out.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{self, Continue};

use itertools::Itertools;

use super::facts::Facts;
use super::pod_source::{Domains, Neighbor, PodSource, ReservedPods};
use super::reason::{Reason, Report};
use super::view::ClusterView;
use crate::placement::index::{Index, NodeId, NodeSet};
use crate::placement::model::{Labels, Name, Node, Pod, Set, Term};
use crate::placement::reservations::Phase;

/// What a required term that no longer binds weighs in a score. It is the most that a preferred term can.
const WEIGHT_OF_REQUIRED_TERM: u8 = 100;

/// The filter, prepared for one pod.
#[derive(Default)]
pub struct InterPodAffinity<'a> {
    /// For each domain that the pod must keep out of, a neighbor that is the cause.
    forbidden: Domains<Neighbor<'a>>,
    /// The nodes of those domains. Only the extender, which checks thousands of nodes at once, works them out.
    forbidden_nodes: Option<NodeSet>,
    /// The pod's affinity terms. The extender leaves them to the scheduler.
    affinity: &'a [Term],
    /// The key and value of each domain with a pod that those terms select. Absent if the pod is the first of a group
    /// that attracts itself, and so may start anywhere.
    attracting: Option<Set<(&'a Name, &'a Name)>>,
}

impl<'a> InterPodAffinity<'a> {
    /// `counts_reservations` says whether reservations bind this pod, as they do one that needs its first local volume.
    pub(super) fn new(
        view: ClusterView<'a>,
        pods: impl PodSource<'a>,
        pod: &'a Pod,
        counts_reservations: bool,
    ) -> Self {
        let Facts { index, now, .. } = view.facts;
        let mut filter = Self::default();
        for (other, term) in conflicts(index, pods, pod, Term::is_required) {
            let counts = other.reservation.is_none_or(|it| counts_reservations && it.binds(pod, now));
            if counts
                && let Some(node) = other.node_in(index)
                && let Some(cause) = filter.forbidden.entry(&term.topology_key, node, other)
                && other.reservation.is_none()
                && cause.reservation.is_some()
            {
                *cause = other; // A pod that is there makes the better explanation.
            }
        }
        if view.what_if.is_none() {
            let nodes = filter.forbidden.labels().flat_map(|(key, value)| index.nodes().labelled(key, value));
            filter.forbidden_nodes = Some(index.nodes().set_of(nodes));
            return filter;
        }

        let mut attracting = Set::default();
        let present =
            attracting_pods(index, pods, pod).filter(|other| other.reservation.is_none() && !other.is_nominated);
        for node in present.filter_map(|other| other.node_in(index)) {
            let keys = pod.rules.affinity.iter().map(|term| &term.topology_key);
            attracting.extend(keys.filter_map(|key| Some((key, node.labels.get(key)?))));
        }
        let is_first_of_its_group = attracting.is_empty() && is_drawn_to(index, pod, &pod.key.namespace, &pod.labels);
        filter.affinity = &pod.rules.affinity;
        filter.attracting = if is_first_of_its_group { None } else { Some(attracting) };
        filter
    }

    #[inline]
    pub(super) fn check(&self, id: NodeId, node: &Node, report: &mut impl Report) -> ControlFlow<()> {
        if self.forbidden_nodes.as_ref().is_none_or(|nodes| nodes.contains(id)) {
            for (position, _) in self.forbidden.around(node) {
                report(Reason::AntiAffinity(position))?;
            }
        }
        for (position, Term { topology_key: key, .. }) in self.affinity.iter().enumerate() {
            let attracts = |value| self.attracting.as_ref().is_none_or(|domains| domains.contains(&(key, value)));
            if !node.labels.get(key).is_some_and(attracts) {
                report(Reason::PodAffinity(position))?;
            }
        }
        Continue(())
    }

    /// Whether the pod may start anywhere, and so decides where the pods that it attracts must go.
    pub fn leads_a_group(&self) -> bool {
        !self.affinity.is_empty() && self.attracting.is_none()
    }

    /// The topology key of the term behind a reason of affinity or anti-affinity.
    pub fn topology_key(&self, reason: Reason) -> Option<&Name> {
        match reason {
            Reason::AntiAffinity(position) => self.forbidden.key_at(position),
            Reason::PodAffinity(position) => Some(&self.affinity.get(position)?.topology_key),
            _ => None,
        }
    }

    /// The neighbor that keeps the pod off the node, for a reason of anti-affinity.
    pub fn cause_of(&self, reason: Reason, node: &Node) -> Option<Neighbor<'a>> {
        let mut causes = self.forbidden.around(node);
        causes.find(|(position, _)| reason == Reason::AntiAffinity(*position)).map(|(_, cause)| *cause)
    }

    pub(super) fn describe(&self, reason: Reason) -> Option<String> {
        let key = self.topology_key(reason)?;
        Some(match reason {
            Reason::PodAffinity(_) => format!("pod affinity over {key}"),
            _ if self.forbidden_nodes.is_some() => "pod anti-affinity with a pod whose volume is here".into(),
            _ => format!("pod anti-affinity over {key}"),
        })
    }
}

/// Each neighbor, with each anti-affinity term that passes the test and by which either pod selects the other.
pub fn conflicts<'a>(
    index: &'a Index,
    pods: impl PodSource<'a>,
    pod: &'a Pod,
    is_wanted: fn(&Term) -> bool,
) -> impl Iterator<Item = (Neighbor<'a>, &'a Term)> {
    let namespace = &pod.key.namespace;
    let can_apply = move |term: &&Term| is_wanted(term) && index.nodes().have_label(&term.topology_key);
    let avoided_by_pod = pod.rules.anti_affinity.iter().filter(can_apply);
    let avoided_by_pod =
        avoided_by_pod.flat_map(move |term| selected_by_term(index, pods, term, namespace).map(move |it| (it, term)));

    let wary = pods.wary_of(pod).filter(move |other| other.reservation.is_none_or(|it| it.reaches(namespace)));
    let avoiding_pod = wary.flat_map(move |other| {
        let selects_pod =
            move |term: &&Term| is_wanted(term) && selects(index, term, other.namespace, namespace, &pod.labels);
        other.anti_affinity.iter().filter(selects_pod).map(move |term| (other, term))
    });
    avoided_by_pod.chain(avoiding_pod)
}

/// The neighbors that the pod must be near. Upstream counts only those that match all of its terms.
pub fn attracting_pods<'a>(
    index: &'a Index,
    pods: impl PodSource<'a>,
    pod: &'a Pod,
) -> impl Iterator<Item = Neighbor<'a>> {
    let first_term = pod.rules.affinity.first().into_iter();
    let selected = first_term.flat_map(move |term| selected_by_term(index, pods, term, &pod.key.namespace));
    selected.filter(move |other| is_drawn_to(index, pod, other.namespace, other.labels))
}

/// Whether all of the pod's affinity terms select a pod with this namespace and these labels.
fn is_drawn_to(index: &Index, pod: &Pod, namespace: &Name, labels: &Labels) -> bool {
    pod.rules.affinity.iter().all(|term| selects(index, term, &pod.key.namespace, namespace, labels))
}

/// The neighbors that a term of a pod in the namespace `owner` selects.
pub(super) fn selected_by_term<'a>(
    index: &'a Index,
    pods: impl PodSource<'a>,
    term: &'a Term,
    owner: &'a Name,
) -> impl Iterator<Item = Neighbor<'a>> {
    namespaces_of(index, term, owner).into_iter().flat_map(move |namespace| pods.selected_by(namespace, &term.selector))
}

/// Whether a running pod that is tied to its own node keeps the pod from this one.
pub(super) fn is_kept_out_for_good(facts: Facts<'_>, pod: &Pod, node: &Node) -> bool {
    if pod.rules.has_many_terms() {
        return false;
    }
    let mut conflicts = conflicts(facts.index, ReservedPods { facts, settled: &[] }, pod, Term::is_required);
    conflicts.any(|(other, Term { topology_key: key, .. })| {
        let domain = other.node_in(facts.index).and_then(|theirs| theirs.labels.get(key));
        let is_near = domain.is_some() && domain == node.labels.get(key);
        is_near && other.reservation.is_some_and(|it| matches!(it.phase, Phase::Bound(_)) && it.binds(pod, facts.now))
    })
}

/// For scores, the weights of preferred terms and of required ones that no longer bind. Bound pods are the scheduler's.
pub fn preference_penalties<'a>(pods: ReservedPods<'_, 'a>, pod: &'a Pod) -> Domains<u64> {
    let index = pods.facts.index;
    let is_unbound = |other: &Neighbor<'_>| {
        other.reservation.is_some_and(|it| !matches!(it.phase, Phase::Bound(_)) && !it.is_own(pod))
    };
    weigh(index, conflicts(index, pods, pod, |_| true).filter(|(other, _)| is_unbound(other)))
}

/// Sums the weights of conflicting terms, by the other pod's topology domain.
pub(super) fn weigh<'a>(index: &Index, conflicts: impl Iterator<Item = (Neighbor<'a>, &'a Term)>) -> Domains<u64> {
    let mut penalties = Domains::default();
    // A pod has one reservation for each of its claims, and counts once.
    for (other, term) in conflicts.unique_by(|(other, term)| (other.uid, std::ptr::from_ref(*term))) {
        if let Some(node) = other.node_in(index) {
            penalties.add(&term.topology_key, node, term.weight.unwrap_or(WEIGHT_OF_REQUIRED_TERM).into());
        }
    }
    penalties
}

/// The topology keys of the required anti-affinity terms by which either pod selects the other.
pub fn repelling_keys<'a>(index: &'a Index, a: &'a Pod, b: &'a Pod) -> impl Iterator<Item = &'a Name> {
    [(a, b), (b, a)].into_iter().flat_map(move |(owner, other)| {
        let required = owner.rules.required_anti_affinity();
        let selecting =
            required.filter(|term| selects(index, term, &owner.key.namespace, &other.key.namespace, &other.labels));
        selecting.map(|term| &term.topology_key)
    })
}

/// Whether a term of a pod in the namespace `owner` selects a pod with this namespace and these labels.
pub fn selects(index: &Index, term: &Term, owner: &Name, namespace: &Name, labels: &Labels) -> bool {
    let covers_namespace = if term.is_own_namespace_only() {
        owner == namespace
    } else {
        term.namespaces.contains(namespace)
            || term.namespace_selector.as_ref().is_some_and(|it| it.matches(&index.labels_of_namespace(namespace)))
    };
    covers_namespace && term.selector.matches(labels)
}

/// The namespaces that a term of a pod in the namespace `owner` covers.
pub fn namespaces_of<'a>(index: &'a Index, term: &'a Term, owner: &'a Name) -> BTreeSet<&'a Name> {
    if term.is_own_namespace_only() {
        return BTreeSet::from([owner]);
    }
    let selected =
        term.namespace_selector.iter().flat_map(|it| index.namespaces().filter(|(_, labels)| it.matches(labels)));
    term.namespaces.iter().chain(selected.map(|(name, _)| name)).collect()
}
