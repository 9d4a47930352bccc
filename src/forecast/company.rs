//! Pods that are found by their node, their claims, their labels or the pods that they avoid.

use derive_where::derive_where;
use itertools::Itertools;
use smallvec::SmallVec;

use crate::placement::index::{Index, NodeId};
use crate::placement::judge::{namespaces_of, selects};
use crate::placement::model::{Key, Labels, Name, Pod, Selector, Spread, Term};
use crate::placement::store::{Entry, Table, Tag};

#[derive(Clone)]
pub struct Member<T> {
    pub pod: Pod,
    pub node: Option<NodeId>,
    pub role: T,
    /// Any pod that one of its required terms selects has one of these.
    wary_of: SmallVec<[Tag; 2]>,
}

impl<T> Member<T> {
    pub fn new(pod: Pod, node: Option<NodeId>, role: T) -> Self {
        Self { pod, node, role, wary_of: SmallVec::new() }
    }
}

#[derive(Hash)]
enum Lookup<'a> {
    On(NodeId),
    Using(&'a Name, &'a Name),
    Selecting(Tag),
}

impl<T: Clone> Entry for Member<T> {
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

/// Those by which the pod's required rules find other pods.
pub fn selectors_of(pod: &Pod) -> impl Iterator<Item = &Selector> {
    let terms = pod.rules.required_anti_affinity().chain(&pod.rules.affinity).map(|term| &term.selector);
    terms.chain(pod.rules.required_spread().filter_map(Spread::counting))
}

#[derive_where(Default)]
pub struct Company<T>(Table<Member<T>>);

impl<T: Clone> Company<T> {
    /// Makes look-ups by the pod's selectors quick.
    pub fn prepare_for(&mut self, pod: &Pod) {
        self.0.prepare_for(selectors_of(pod));
    }

    /// `None` only removes. Returns the member that had the key.
    pub fn replace(&mut self, key: &Key, member: Option<Member<T>>) -> Option<Member<T>> {
        let former = self.0.id(key).and_then(|id| self.0.remove(id));
        if let Some(mut member) = member {
            self.prepare_for(&member.pod);
            let selected =
                |term: &Term| self.0.rarest(term.stays_at_home().then_some(&key.namespace), term.selector.lists());
            member.wary_of = member.pod.rules.required_anti_affinity().flat_map(selected).sorted().dedup().collect();
            self.0.insert(member);
        }
        former
    }

    pub fn all(&self) -> impl Iterator<Item = &Member<T>> {
        self.0.values()
    }

    pub fn find(&self, key: &Key) -> Option<&Member<T>> {
        self.0.find(key)
    }

    pub fn on(&self, node: NodeId) -> impl Iterator<Item = &Member<T>> {
        self.0.tagged(Tag::of(Lookup::On(node))).map(|(_, it)| it).filter(move |it| it.node == Some(node))
    }

    pub fn users_of<'a>(&'a self, claim: &Key) -> impl Iterator<Item = &'a Member<T>> {
        let near = self.0.tagged(Tag::of(Lookup::Using(&claim.namespace, &claim.name)));
        near.map(|(_, it)| it).filter(|it| it.pod.uses(claim))
    }

    pub fn selected_by(&self, namespace: &Name, selector: &Selector) -> Vec<&Member<T>> {
        self.0.selected_by(namespace, selector).collect()
    }

    /// Each member, with the topology key of each required term by which it avoids the pod or the pod avoids it.
    pub fn repelling<'a>(&'a self, index: &'a Index, pod: &'a Pod) -> impl Iterator<Item = (&'a Member<T>, &'a Name)> {
        let home = &pod.key.namespace;
        let avoided = pod.rules.required_anti_affinity().flat_map(move |term| {
            self.selected_by_term(index, term, home).map(move |other| (other, &term.topology_key))
        });
        let tags = [Some(home), None].into_iter().flat_map(|scope| Tag::of_labels(scope, &pod.labels));
        let wary = self.0.tagged_any(tags.map(|tag| Tag::of(Lookup::Selecting(tag))));
        avoided.chain(wary.flat_map(move |(_, other)| {
            let selects_pod = move |term: &&Term| selects(index, term, &other.pod.key.namespace, home, &pod.labels);
            other.pod.rules.required_anti_affinity().filter(selects_pod).map(move |term| (other, &term.topology_key))
        }))
    }

    /// The members that the pod must be near. Upstream counts only those that match all of its terms.
    pub fn attracting<'a>(&'a self, index: &'a Index, pod: &'a Pod) -> impl Iterator<Item = &'a Member<T>> {
        let first = pod.rules.affinity.first().into_iter();
        let selected = first.flat_map(move |term| self.selected_by_term(index, term, &pod.key.namespace));
        selected.filter(move |other| is_drawn_to(index, pod, &other.pod))
    }

    fn selected_by_term<'a>(
        &'a self,
        index: &'a Index,
        term: &'a Term,
        owner: &'a Name,
    ) -> impl Iterator<Item = &'a Member<T>> {
        namespaces_of(index, term, owner)
            .into_iter()
            .flat_map(move |namespace| self.selected_by(namespace, &term.selector))
    }
}

pub fn is_drawn_to(index: &Index, pod: &Pod, other: &Pod) -> bool {
    pod.rules.affinity.iter().all(|term| selects(index, term, &pod.key.namespace, &other.key.namespace, &other.labels))
}
