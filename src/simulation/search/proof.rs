//! Proves, without a search, that a group's pods find nodes whatever the rest of their batch does.
//!
//! The proof takes the worst case for one pod: all others come first. It sorts them into those that close a topology
//! domain to the pod and those that only take resources, and asks [`CompetingPods`] whether a node must be left.
//!
//! # Example
//!
//! A batch has three database replicas of 2 CPUs each, with anti-affinity by hostname, and one web pod of 1 CPU. Four
//! nodes have 2 CPUs free each. For the last replica, its two siblings close two nodes and the web pod can spoil one
//! more. One of the four is left, so the proof holds. With three nodes it does not, and a search must decide.
//!
//! Counting each sibling as closing a domain is too coarse for topology spread: six replicas would close all of three
//! zones. But the emptiest zone is always allowed, and with five replicas placed it has at most 5 / 3 = 1 of them. So
//! it is enough that each zone has a node left after one sibling.

use itertools::Itertools;

use super::batch::{Batch, EquivalenceGroup, PodFootprint};
use super::competing_pods::{CompetingPods, Competitors, NodeHeadroom, Vector};
use crate::placement::filters::{Reason, SpreadCount};
use crate::placement::index::Index;
use crate::placement::model::{Bytes, Map, Name};
use crate::simulation::pod_check::PodCheck;

/// Caps `Proof::one_per_node`. More groups than this could not all have a pod on every node anyway.
const MAX_ONE_PER_NODE: usize = 16;

/// The totals of a batch, which the proofs for all of its groups share.
pub struct Proof<'b> {
    batch: &'b Batch<'b>,
    /// How many pods have each footprint, of those that have a choice of nodes.
    footprints: Map<&'b PodFootprint, f64>,
    /// The bytes of all new volumes.
    bytes: Bytes,
    /// The part of `bytes` that may have replicas on any node.
    remote_replicas: Bytes,
    /// The positions of the groups that have several pods, of which no node takes two.
    one_per_node: Vec<usize>,
}

/// One attempt at a proof for one group.
struct Argument<'a> {
    check: &'a PodCheck<'a>,
    group: &'a EquivalenceGroup,
    /// A spread constraint that is waived. It always allows its emptiest domain, so it is enough that each domain
    /// keeps a node for as long as it can be the emptiest.
    by_domain: Option<&'a SpreadCount<'a>>,
    /// The pods of the other groups.
    others: CompetingPods<'a>,
    /// The topology keys of the domains that each sibling closes.
    closed_by_siblings: Vec<&'a Name>,
    /// What is subtracted from every node: one pod of each one-per-node group. Those groups are not in `others`.
    everywhere: Vector,
}

impl<'b> Proof<'b> {
    pub fn new(index: &Index, batch: &'b Batch<'b>) -> Self {
        let mut footprints = Map::<_, f64>::default();
        for (_, group) in batch.confined_to(None) {
            *footprints.entry(&group.footprint).or_default() += group.pods.len() as f64;
        }
        let sum = |of: fn(&PodFootprint) -> u64| {
            batch.groups.iter().map(|group| Bytes::from(of(&group.footprint)) * group.pods.len() as Bytes).sum()
        };
        let bytes = sum(|footprint| footprint.bytes);
        let remote_replicas = sum(|footprint| footprint.remote_replicas);
        let is_on_all_nodes = |key: &Name| index.nodes().values().all(|entry| entry.node.labels.get(key).is_some());
        let is_one_per_node = |(position, group): &(usize, &&EquivalenceGroup)| {
            group.pods.len() > 1
                && group.only_node.is_none()
                && batch.repelling(index, group).iter().any(|(other, key)| other == position && is_on_all_nodes(key))
        };
        let positions = batch.groups.iter().enumerate().filter(is_one_per_node).map(|(position, _)| position);
        Self { batch, footprints, bytes, remote_replicas, one_per_node: positions.take(MAX_ONE_PER_NODE).collect() }
    }

    /// Whether every pod of the group at `position` is shown to find a node. `check` must be that of the group's model.
    pub fn prove(&self, check: &PodCheck<'_>, position: usize) -> bool {
        let Some(group) = self.batch.groups.get(position) else { return false };
        if check.fits_nowhere() {
            return false;
        }
        // Whichever pod of an affine group comes first decides where the others may go.
        let may_be_led = check.affinity.leads_a_group() && self.batch.size() > 1;
        if may_be_led || !group.entangled.is_empty() {
            return false;
        }
        let counts_the_batch =
            |spread: &&SpreadCount<'_>| !self.batch.counted_by(&group.model, spread.constraint).is_empty();
        // One-per-node groups are first counted like any other, and then as present on every node.
        for one_per_node in [&[][..], &self.one_per_node].into_iter().dedup() {
            let waivable = check.spread.counts.iter().filter(counts_the_batch);
            for by_domain in [None].into_iter().chain(waivable.map(Some)) {
                if self.holds(&self.argue(check, position, group, by_domain, one_per_node)) {
                    return true;
                }
            }
        }
        false
    }

    /// Sorts the batch's pods by how they can harm a pod of `group`, which is at `position`.
    fn argue<'a>(
        &'a self,
        check: &'a PodCheck<'a>,
        position: usize,
        group: &'a EquivalenceGroup,
        by_domain: Option<&'a SpreadCount<'a>>,
        one_per_node: &[usize],
    ) -> Argument<'a> {
        let spreads =
            check.spread.counts.iter().filter(|spread| !by_domain.is_some_and(|waived| std::ptr::eq(waived, *spread)));
        let counted = spreads.flat_map(|SpreadCount { constraint, .. }| {
            self.batch.counted_by(&group.model, constraint).into_iter().map(|other| (other, &constraint.topology_key))
        });
        let repelling = self.batch.repelling(check.snapshot.index(), group);
        let closed_keys_by_group = repelling.into_iter().chain(counted).unique().into_group_map();

        let own = check.measure(&group.footprint);
        let mut closing = Map::<_, f64>::default();
        let mut everywhere = Vector::from_elem(0.0, own.len());
        // Groups that are counted in another way leave `footprints`. The pods that remain only take resources.
        let mut footprints = self.footprints.clone();
        for other in closed_keys_by_group.keys().chain(one_per_node).chain([&position]).unique() {
            let Some(EquivalenceGroup { footprint, pods, only_node, .. }) = self.batch.groups.get(*other) else {
                continue;
            };
            if only_node.is_none() {
                *footprints.entry(footprint).or_default() -= pods.len() as f64;
            }
            if *other == position {
                continue; // `Argument::competitors` adds the siblings.
            }
            if let Some(keys) = closed_keys_by_group.get(other) {
                for key in keys {
                    *closing.entry(*key).or_default() += pods.len() as f64;
                }
            } else {
                for (sum, taken) in everywhere.iter_mut().zip(check.measure(footprint)) {
                    *sum += taken;
                }
            }
        }
        let remaining = footprints.into_iter().filter(|(_, count)| *count > 0.0);
        let taking = remaining.map(|(footprint, count)| Competitors { each_takes: check.measure(footprint), count });
        let others = CompetingPods { own, siblings: 0.0, closing, taking: taking.collect() };
        let closed_by_siblings = closed_keys_by_group.get(&position).cloned().unwrap_or_default();
        Argument { check, group, by_domain, others, closed_by_siblings, everywhere }
    }

    /// Whether the argument shows that a node is left. It starts with 8 nodes and doubles them, as few usually suffice.
    fn holds(&self, argument: &Argument<'_>) -> bool {
        let Argument { check, group, by_domain, everywhere, .. } = argument;
        let is_waived = |reason| by_domain.is_some_and(|spread| reason == Reason::Spread(spread.position));
        let feasible_nodes = check.candidates().filter_map(|node| check.fit_waiving(node, is_waived).possible());
        let mut unseen = feasible_nodes.filter_map(|feasible| {
            let mut headroom = check.headroom(&feasible, self.bytes, self.remote_replicas)?;
            for (free, taken) in headroom.free.iter_mut().zip(everywhere) {
                *free -= taken;
            }
            for (_, confined) in
                self.batch.confined_to(Some(feasible.node)).filter(|(_, it)| !std::ptr::eq(*it, *group))
            {
                for (free, taken) in headroom.free.iter_mut().zip(check.measure(&confined.footprint)) {
                    *free -= taken * confined.pods.len() as f64;
                }
            }
            Some(headroom)
        });
        let mut nodes = Vec::new();
        loop {
            let before = nodes.len();
            nodes.extend(unseen.by_ref().take(before.max(8)));
            if nodes.len() == before {
                return false;
            }
            let is_enough = match by_domain {
                None => argument.competitors(group.pods.len() - 1).leave_one_of(&nodes.iter().collect_vec()),
                Some(spread) => self.holds_in_each_domain(argument, &nodes, spread),
            };
            if is_enough {
                return true;
            }
        }
    }

    /// Whether each domain of the waived constraint either can never be the emptiest, or keeps a node while it can.
    fn holds_in_each_domain(
        &self,
        argument: &Argument<'_>,
        nodes: &[NodeHeadroom<'_>],
        spread: &SpreadCount<'_>,
    ) -> bool {
        let SpreadCount { constraint, domains: occupied, .. } = spread;
        let EquivalenceGroup { model, pods, .. } = argument.group;
        let domains = argument.check.snapshot.count_domains(constraint, &model.rules);
        if domains < constraint.min_domains || occupied.values().any(|domain| !domain.reserved.is_empty()) {
            return false;
        }
        let bound = || occupied.values().map(|domain| domain.bound.len() as i64);
        let coming =
            self.batch.counted_by(model, constraint).into_iter().filter_map(|other| self.batch.groups.get(other));
        let is_counted = constraint.counting().is_some_and(|selector| selector.matches(&model.labels));
        let total: i64 = coming.map(|other| other.pods.len() as i64).chain(bound()).sum();
        let most_in_emptiest = (total - i64::from(is_counted)) / (domains as i64).max(1);
        let never_emptiest = bound().filter(|bound| *bound > most_in_emptiest).count();
        let by_domain = nodes
            .iter()
            .filter_map(|headroom| Some((constraint.domain_of(&model.rules, headroom.node)?, headroom)))
            .into_group_map();
        let keeps_a_node = |(domain, nodes): &(&Name, Vec<&NodeHeadroom<'_>>)| {
            let bound_here = occupied.get(domain).map_or(0, |domain| domain.bound.len() as i64);
            // The domain can take this many more counted pods and still be the emptiest.
            let Ok(quota) = usize::try_from(most_in_emptiest - bound_here) else { return false };
            let siblings = pods.len() - 1;
            let siblings_here = if is_counted { siblings.min(quota) } else { siblings };
            argument.competitors(siblings_here).leave_one_of(nodes)
        };
        never_emptiest + by_domain.into_iter().filter(keeps_a_node).count() >= domains
    }
}

impl<'a> Argument<'a> {
    /// All competitors, with `near` siblings on the nodes in question. One elsewhere can still close a wider domain.
    fn competitors(&self, near: usize) -> CompetingPods<'a> {
        let mut competitors = self.others.clone();
        for key in &self.closed_by_siblings {
            let is_within = self.check.snapshot.index().nodes().is_node_key(key)
                || self.by_domain.is_some_and(|spread| spread.constraint.topology_key == **key);
            let closers = if is_within { near } else { self.group.pods.len() - 1 };
            *competitors.closing.entry(key).or_default() += closers as f64;
        }
        competitors.siblings = if self.closed_by_siblings.is_empty() { near as f64 } else { 0.0 };
        competitors
    }
}
