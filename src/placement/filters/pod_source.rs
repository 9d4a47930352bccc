//! The other pods that affinity and topology spread are checked against, and the topology domains that they are in.

use super::facts::Facts;
use crate::placement::index::{Index, NodeId};
use crate::placement::model::{Key, Labels, Map, Name, Node, Pod, Rules, Selector, Spread, Term, Uid};
use crate::placement::reservations::Reservation;

/// A pod on its node, or the reservation that stands in for a pod where its volume is.
#[derive(Clone, Copy)]
pub struct Neighbor<'a> {
    pub namespace: &'a Name,
    pub name: &'a Name,
    pub uid: Uid,
    pub labels: &'a Labels,
    pub anti_affinity: &'a [Term],
    pub node: Option<NodeId>,
    /// Absent if the neighbor is the pod itself, and not its reservation.
    pub reservation: Option<&'a Reservation>,
    /// The pod is only nominated to the node. It keeps others away, but attracts none.
    pub is_nominated: bool,
}

impl<'a> Neighbor<'a> {
    fn of_reservation(reservation: &'a Reservation) -> Self {
        Self {
            namespace: &reservation.claim.namespace,
            name: &reservation.pod.name,
            uid: reservation.pod.uid,
            labels: &reservation.pod.labels,
            anti_affinity: &reservation.pod.anti_affinity,
            node: reservation.node(),
            reservation: Some(reservation),
            is_nominated: false,
        }
    }

    pub fn key(&self) -> Key {
        Key::new(self.namespace.clone(), self.name.clone())
    }

    pub fn node_in<'i>(&self, index: &'i Index) -> Option<&'i Node> {
        Some(&index.nodes().get(self.node?)?.node)
    }
}

/// Where a filter finds other pods.
pub trait PodSource<'a>: Copy {
    fn selected_by(self, namespace: &'a Name, selector: &'a Selector) -> impl Iterator<Item = Neighbor<'a>>;

    /// A superset of the neighbors with an anti-affinity term that selects the pod.
    fn wary_of(self, pod: &'a Pod) -> impl Iterator<Item = Neighbor<'a>>;
}

/// What topology spread needs to know of other pods, beyond a [`PodSource`].
pub trait SpreadSource<'a>: PodSource<'a> {
    /// The pods that the scheduler counts for topology spread: bound, and neither terminating nor finished.
    fn bound(self, namespace: &'a Name, selector: &'a Selector) -> impl Iterator<Item = (Uid, NodeId)>;

    /// Whether a domain that counts for the constraint is missing from `occupied`.
    fn has_empty_domain<T>(self, constraint: &Spread, rules: &Rules, occupied: &Map<&Name, T>) -> bool;
}

/// The extender's source. The scheduler has checked the pods that it knows, so these are Berth's reservations.
#[derive(Clone, Copy)]
pub struct ReservedPods<'s, 'a> {
    pub facts: Facts<'a>,
    /// The reservations of pods whose node is settled although no claim shows it yet.
    pub settled: &'s [&'a Reservation],
}

impl<'a> PodSource<'a> for ReservedPods<'_, 'a> {
    fn selected_by(self, namespace: &'a Name, selector: &'a Selector) -> impl Iterator<Item = Neighbor<'a>> {
        let is_selected = move |it: &&Reservation| it.claim.namespace == *namespace && selector.matches(&it.pod.labels);
        let settled = self.settled.iter().copied().filter(is_selected);
        self.facts.reservations.stand_ins_selected_by(namespace, selector).chain(settled).map(Neighbor::of_reservation)
    }

    fn wary_of(self, pod: &'a Pod) -> impl Iterator<Item = Neighbor<'a>> {
        self.facts
            .reservations
            .stand_ins_with_anti_affinity_to(pod)
            .chain(self.settled.iter().copied())
            .map(Neighbor::of_reservation)
    }
}

impl<'a> SpreadSource<'a> for ReservedPods<'_, 'a> {
    fn bound(self, namespace: &'a Name, selector: &'a Selector) -> impl Iterator<Item = (Uid, NodeId)> {
        let index = self.facts.index;
        index.pods().running(namespace, selector).filter_map(|(uid, node, _)| Some((uid, index.nodes().id(node)?)))
    }

    fn has_empty_domain<T>(self, constraint: &Spread, rules: &Rules, occupied: &Map<&Name, T>) -> bool {
        let mut domains = self.facts.index.nodes().values().filter_map(|it| constraint.domain_of(rules, &it.node));
        domains.any(|domain| !occupied.contains_key(domain))
    }
}

/// A value for each topology domain, under any number of topology keys.
#[derive_where::derive_where(Default)]
pub struct Domains<T>(Vec<(Name, Map<Name, T>)>);

impl<T> Domains<T> {
    /// The value for the node's domain, which is `first` if it had none. A node without the key is in no domain.
    pub fn entry(&mut self, key: &Name, node: &Node, first: T) -> Option<&mut T> {
        let value = node.labels.get(key)?;
        let position = self.0.binary_search_by(|(own, _)| own.cmp(key)).unwrap_or_else(|position| {
            self.0.insert(position, (key.clone(), Map::default()));
            position
        });
        Some(self.0.get_mut(position)?.1.entry(value.clone()).or_insert(first))
    }

    /// The key and the value of each domain.
    pub fn labels(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.0.iter().flat_map(|(key, domains)| domains.keys().map(move |value| (key, value)))
    }

    pub fn key_at(&self, position: usize) -> Option<&Name> {
        self.0.get(position).map(|(key, _)| key)
    }

    /// The values of the domains that the node is in, each with the position of its key.
    pub fn around<'d>(&'d self, node: &'d Node) -> impl Iterator<Item = (usize, &'d T)> {
        let keys = self.0.iter().enumerate();
        keys.filter_map(|(position, (key, domains))| Some((position, domains.get(node.labels.get(key)?)?)))
    }
}

impl Domains<u64> {
    /// The most that the domains around any node can add up to.
    pub fn largest_sum(&self) -> u64 {
        self.0.iter().filter_map(|(_, domains)| domains.values().max()).sum()
    }

    pub fn add(&mut self, key: &Name, node: &Node, weight: u64) {
        if let Some(sum) = self.entry(key, node, 0) {
            *sum += weight;
        }
    }
}
