//! A table of pods that are found by their node, their claims, their labels or the pods that they avoid.

use itertools::Itertools;
use smallvec::SmallVec;

use crate::placement::filters::{Neighbor, PodSource};
use crate::placement::index::NodeId;
use crate::placement::model::{Key, Labels, Name, Pod, Selector, Spread, Term};
use crate::placement::reservations::Reservation;
use crate::placement::store::{Entry, Table, Tag};

/// A pod in a [`PodIndex`], with its node if it has one.
#[derive(Clone)]
pub struct IndexedPod {
    pub pod: Pod,
    pub node: Option<NodeId>,
    /// Present if the pod is not bound, and only this reservation of its claim stands in for it. Its requests
    /// then do not count.
    pub stand_in: Option<Box<Reservation>>,
    /// The pod waits, and is on its node only by a nomination.
    pub is_nominated: bool,
    /// Any pod that one of its required anti-affinity terms selects has one of these tags.
    wary_of: SmallVec<[Tag; 2]>,
}

impl IndexedPod {
    pub fn new(pod: Pod, node: Option<NodeId>, stand_in: Option<Box<Reservation>>) -> Self {
        Self { pod, node, stand_in, is_nominated: false, wary_of: SmallVec::new() }
    }

    fn as_neighbor(&self) -> Neighbor<'_> {
        Neighbor {
            namespace: &self.pod.key.namespace,
            name: &self.pod.key.name,
            uid: self.pod.uid,
            labels: &self.pod.labels,
            anti_affinity: &self.pod.rules.anti_affinity,
            node: self.node,
            reservation: self.stand_in.as_deref(),
            is_nominated: self.is_nominated,
        }
    }
}

/// What pods are tagged by: their node, the namespace and name of a claim, or a tag of the pods that they avoid.
#[derive(Hash)]
enum Lookup<'a> {
    On(NodeId),
    Using(&'a Name, &'a Name),
    Selecting(Tag),
}

impl Entry for IndexedPod {
    type Key = Key;

    fn key(&self) -> Option<&Key> {
        Some(&self.pod.key)
    }

    fn tags(&self) -> impl Iterator<Item = Tag> {
        let claims = self.pod.claims.iter().map(|claim| Lookup::Using(&self.pod.key.namespace, &claim.name));
        claims.chain(self.node.map(Lookup::On)).chain(self.wary_of.iter().copied().map(Lookup::Selecting)).map(Tag::of)
    }

    fn labels(&self) -> Option<(&Name, &Labels)> {
        Some((&self.pod.key.namespace, &self.pod.labels))
    }
}

/// The selectors by which the pod's required rules find other pods.
pub(super) fn selectors_of(pod: &Pod) -> impl Iterator<Item = &Selector> {
    let terms = pod.rules.required_anti_affinity().chain(&pod.rules.affinity).map(|term| &term.selector);
    terms.chain(pod.rules.required_spread().filter_map(Spread::counting))
}

/// The pods of a snapshot, or the models of a batch.
#[derive(Default)]
pub struct PodIndex(Table<IndexedPod>);

impl PodIndex {
    /// Makes look-ups by the pod's selectors quick.
    pub(super) fn prepare_for(&mut self, pod: &Pod) {
        self.0.prepare_for(selectors_of(pod));
    }

    /// Puts a pod under the key, or removes it with `None`. Returns the pod that had the key.
    pub fn replace(&mut self, key: &Key, new: Option<IndexedPod>) -> Option<IndexedPod> {
        let old = self.0.id(key).and_then(|id| self.0.remove(id));
        if let Some(mut new) = new {
            self.prepare_for(&new.pod);
            let selected = |term: &Term| {
                self.0.rarest(term.is_own_namespace_only().then_some(&key.namespace), term.selector.lists())
            };
            new.wary_of = new.pod.rules.required_anti_affinity().flat_map(selected).sorted().dedup().collect();
            self.0.insert(new);
        }
        old
    }

    pub fn all(&self) -> impl Iterator<Item = &IndexedPod> {
        self.0.values()
    }

    pub fn find(&self, key: &Key) -> Option<&IndexedPod> {
        self.0.find(key)
    }

    pub fn matching<'a>(&'a self, namespace: &'a Name, selector: &'a Selector) -> impl Iterator<Item = &'a IndexedPod> {
        self.0.selected_by(namespace, selector)
    }

    pub fn on(&self, node: NodeId) -> impl Iterator<Item = &IndexedPod> {
        self.0.tagged(Tag::of(Lookup::On(node))).map(|(_, it)| it).filter(move |it| it.node == Some(node))
    }

    pub fn users_of<'a>(&'a self, claim: &Key) -> impl Iterator<Item = &'a IndexedPod> {
        let near = self.0.tagged(Tag::of(Lookup::Using(&claim.namespace, &claim.name)));
        near.map(|(_, it)| it).filter(|it| it.pod.uses(claim))
    }
}

impl<'a> PodSource<'a> for &'a PodIndex {
    fn selected_by(self, namespace: &'a Name, selector: &'a Selector) -> impl Iterator<Item = Neighbor<'a>> {
        self.matching(namespace, selector).map(IndexedPod::as_neighbor)
    }

    fn wary_of(self, pod: &'a Pod) -> impl Iterator<Item = Neighbor<'a>> {
        let tags = Tag::of_labels_in_any_scope(&pod.key.namespace, &pod.labels);
        self.0.tagged_any(tags.map(|tag| Tag::of(Lookup::Selecting(tag)))).map(|(_, it)| it.as_neighbor())
    }
}
