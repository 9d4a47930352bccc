//! The rules that relate a pod to others: affinity, anti-affinity and topology spread.
//!
//! The scheduler applies them to the pods that are bound. For a new local volume, filter also counts the stand-ins.

use std::rc::Rc;

use itertools::Itertools;

use super::company::is_drawn_to;
use super::scene::{DomainSizes, Neighbour, Scene};
use crate::placement::model::{Map, Name, Node, Pod, Rules, Set, Shared, Spread};

/// A cluster has few sets of eligible nodes. This bounds the memory if it has more.
const MOST_CACHED: usize = 256;

type Domain<'a> = (&'a Name, &'a Name);

#[derive(Default)]
pub(super) struct Surroundings<'a> {
    /// For each domain that the pod must keep out of, a neighbour that is the cause.
    bars: Map<Domain<'a>, &'a Neighbour>,
    barring_keys: Vec<&'a Name>,
    /// Absent if the pod is the first of a group that attracts itself, and so may start anywhere.
    pub attracting: Option<Set<Domain<'a>>>,
    pub spreads: Vec<Counts<'a>>,
}

/// Of the pods that one constraint counts: those that are bound, and those together with the stand-ins.
pub(super) struct Counts<'a> {
    pub constraint: &'a Spread,
    pub by_domain: Map<&'a Name, [i64; 2]>,
    /// How many domains are eligible.
    pub domains: usize,
    least: [i64; 2],
    own: i64,
}

impl Counts<'_> {
    pub fn allows(&self, node: &Node) -> bool {
        let Some(domain) = node.labels.get(&self.constraint.topology_key) else { return false };
        let counts = self.by_domain.get(domain).copied().unwrap_or_default();
        counts.into_iter().zip(self.least).all(|(count, least)| count + self.own - least <= self.constraint.max_skew)
    }
}

impl<'a> Surroundings<'a> {
    pub fn of(scene: &'a Scene, pod: &'a Pod, meets_stand_ins: bool) -> Self {
        let (index, neighbours) = (scene.index(), &scene.neighbours);
        let node_of = |other: &Neighbour| {
            let counts = other.pod.key != pod.key
                && other
                    .role
                    .as_ref()
                    .is_none_or(|it| meets_stand_ins && it.reaches(&pod.key.namespace) && it.binds(pod, scene.now));
            Some(&index.nodes().get(other.node.filter(|node| counts && !scene.is_out(*node))?)?.node)
        };
        let mut bars = Map::<_, &Neighbour>::default();
        for (other, key) in neighbours.repelling(index, pod) {
            if let Some(value) = node_of(other).and_then(|node| node.labels.get(key)) {
                let first = bars.entry((key, value)).or_insert(other);
                *first = if first.role.is_some() { other } else { first };
            }
        }
        let near = neighbours.attracting(index, pod).filter(|other| other.role.is_none()).filter_map(node_of);
        let domains_of = |node: &'a Node| {
            pod.rules.affinity.iter().filter_map(|it| Some((&it.topology_key, node.labels.get(&it.topology_key)?)))
        };
        let attracting = Set::from_iter(near.flat_map(domains_of));
        let count = |constraint: &'a Spread| {
            let mut by_domain = Map::<_, [i64; 2]>::default();
            for other in constraint.counting().into_iter().flat_map(|it| neighbours.selected_by(&pod.key.namespace, it))
            {
                if let Some(domain) = node_of(other).and_then(|node| constraint.domain_of(&pod.rules, node)) {
                    let [bound, all] = by_domain.entry(domain).or_default();
                    (*bound, *all) = (*bound + i64::from(other.role.is_none()), *all + 1);
                }
            }
            let domains = scene.count_domains(constraint, &pod.rules);
            let has_floor = by_domain.len() >= domains && domains >= constraint.min_domains;
            let least = by_domain.values().copied().reduce(|[a, b], [c, d]| [a.min(c), b.min(d)]).filter(|_| has_floor);
            let own = constraint.counting().is_some_and(|selector| selector.matches(&pod.labels)).into();
            Counts { constraint, by_domain, domains, least: least.unwrap_or_default(), own }
        };
        Self {
            barring_keys: bars.keys().map(|(key, _)| *key).unique().sorted().collect(),
            bars,
            attracting: Some(attracting).filter(|near| !near.is_empty() || !is_drawn_to(index, pod, pod)),
            spreads: pod.rules.required_spread().map(count).collect(),
        }
    }

    /// By topology key.
    pub fn bars_on(&self, node: &'a Node) -> impl Iterator<Item = (&'a Name, &'a Neighbour)> {
        self.barring_keys.iter().filter_map(|key| Some((*key, *self.bars.get(&(*key, node.labels.get(key)?))?)))
    }

    pub fn attracts(&self, key: &Name, node: &Node) -> bool {
        node.labels
            .get(key)
            .is_some_and(|value| self.attracting.as_ref().is_none_or(|near| near.contains(&(key, value))))
    }
}

impl Scene {
    fn count_domains(&self, constraint: &Spread, rules: &Rules) -> usize {
        let sizes = self.domain_sizes(constraint, rules);
        let lost = self
            .lost
            .iter()
            .filter_map(|id| constraint.domain_of(rules, &self.index().nodes().get(*id)?.node))
            .counts();
        sizes.len() - lost.into_iter().filter(|(domain, count)| sizes.get(*domain) == Some(count)).count()
    }

    fn domain_sizes(&self, constraint: &Spread, rules: &Rules) -> DomainSizes {
        let keyed =
            |it: &Spread| Spread { topology_key: it.topology_key.clone(), selector: None, ..constraint.clone() };
        let deciding = Rules {
            spread: Shared::new(rules.required_spread().map(keyed).collect()),
            node_selector: rules.node_selector.clone(),
            node_affinity: rules.node_affinity.clone(),
            tolerations: if constraint.honours_taints { rules.tolerations.clone() } else { Default::default() },
            ..Rules::default()
        };
        let mut cache = self.domains.borrow_mut();
        if cache.len() >= MOST_CACHED {
            cache.clear();
        }
        let count = || {
            let domains = self.index().nodes().values().filter_map(|entry| constraint.domain_of(rules, &entry.node));
            Rc::new(domains.counts().into_iter().map(|(domain, count)| (domain.clone(), count)).collect())
        };
        cache.entry((constraint.topology_key.clone(), deciding)).or_insert_with(count).clone()
    }
}
