//! Shows, without a search, that a kind of pod finds a node whatever the others of its batch take and wherever they go.

use itertools::Itertools;

use crate::placement::filters::{Reason, SpreadCount};
use crate::placement::index::Index;
use crate::placement::model::{Bytes, Map, Name};
use crate::simulation::pod_check::PodCheck;
use crate::simulation::search::batch::{Batch, EquivalenceGroup, PodFootprint};
use crate::simulation::search::competing_pods::{CompetingPods, NodeHeadroom, Vector};

/// More kinds than this cannot all be on every node anyway.
const MAX_LONERS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum ProofResult {
    Sure,
    Open,
    /// No node suits it now.
    Nowhere,
}

pub struct Proof<'b> {
    batch: &'b Batch<'b>,
    /// How many pods have each.
    footprints: Map<&'b PodFootprint, f64>,
    bytes: Bytes,
    remote_replicas: Bytes,
    /// Kinds of several pods, of which no node takes two.
    loners: Vec<usize>,
}

/// One line of argument for one kind.
struct Argument<'a> {
    check: &'a PodCheck<'a>,
    group: &'a EquivalenceGroup,
    /// A spread constraint always allows its emptiest domain. So in place of this one, it is enough that each domain
    /// keeps a node for as long as it can be the emptiest.
    by_domain: Option<&'a SpreadCount<'a>>,
    /// Without the siblings.
    others: CompetingPods<'a>,
    /// The keys of the domains that each sibling closes.
    closed_by_siblings: Vec<&'a Name>,
    /// What is taken to be gone from every node, in place of the rivals that it stands for.
    everywhere: Vector,
}

impl<'b> Proof<'b> {
    pub fn new(index: &Index, batch: &'b Batch<'b>) -> Self {
        let mut footprints = Map::<_, f64>::default();
        batch
            .groups
            .iter()
            .for_each(|group| *footprints.entry(&group.footprint).or_default() += group.pods.len() as f64);
        let sum = |of: fn(&PodFootprint) -> u64| {
            batch.groups.iter().map(|group| Bytes::from(of(&group.footprint)) * group.pods.len() as Bytes).sum()
        };
        let (bytes, remote_replicas) = (sum(|it| it.bytes), sum(|it| it.remote_replicas));
        let is_on_all = |key: &Name| index.nodes().values().all(|entry| entry.node.labels.get(key).is_some());
        let is_loner = |(position, group): &(usize, &&EquivalenceGroup)| {
            group.pods.len() > 1
                && batch.repelling(index, &group.model).iter().any(|(other, key)| other == position && is_on_all(key))
        };
        let loners = batch.groups.iter().enumerate().filter(is_loner).map(|(position, _)| position).take(MAX_LONERS);
        Self { batch, footprints, bytes, remote_replicas, loners: loners.collect() }
    }

    pub fn prospect(&self, check: &PodCheck<'_>, position: usize) -> ProofResult {
        let Some(group) = self.batch.groups.get(position) else { return ProofResult::Open };
        if !check.candidates().any(|node| check.fit_on(node).possible().is_some()) {
            return ProofResult::Nowhere;
        }
        // Whichever pod of an affine group comes first decides where the others may go.
        let may_be_led = check.affinity.leads_a_group() && self.batch.size() > 1;
        let in_play =
            check.spread.counts.iter().filter(|it| !self.batch.counted_by(&group.model, it.constraint).is_empty());
        let loners = [&[][..], &self.loners].into_iter().dedup();
        let mut lines = loners.cartesian_product([None].into_iter().chain(in_play.map(Some)));
        let holds = |(loners, by_domain)| self.holds(&self.argue(check, (position, group), by_domain, loners));
        if group.entangled.is_empty() && !may_be_led && lines.any(holds) {
            ProofResult::Sure
        } else {
            ProofResult::Open
        }
    }

    fn argue<'a>(
        &'a self,
        check: &'a PodCheck<'a>,
        (position, group): (usize, &'a EquivalenceGroup),
        by_domain: Option<&'a SpreadCount<'a>>,
        loners: &[usize],
    ) -> Argument<'a> {
        let spreads =
            check.spread.counts.iter().filter(|it| !by_domain.is_some_and(|waived| std::ptr::eq(waived, *it)));
        let counted = spreads.flat_map(|SpreadCount { constraint, .. }| {
            self.batch.counted_by(&group.model, constraint).into_iter().map(|other| (other, &constraint.topology_key))
        });
        let closers = self
            .batch
            .repelling(check.snapshot.index(), &group.model)
            .into_iter()
            .chain(counted)
            .unique()
            .into_group_map();
        let (mut closing, mut footprints, own) =
            (Map::<_, f64>::default(), self.footprints.clone(), check.measure(&group.footprint));
        let mut everywhere = Vector::from_elem(0.0, own.len());
        for other in closers.keys().chain(loners).chain([&position]).unique() {
            let Some(EquivalenceGroup { footprint, pods, .. }) = self.batch.groups.get(*other) else { continue };
            *footprints.entry(footprint).or_default() -= pods.len() as f64;
            match closers.get(other) {
                _ if *other == position => {}
                Some(keys) => keys.iter().for_each(|key| *closing.entry(*key).or_default() += pods.len() as f64),
                None => everywhere.iter_mut().zip(check.measure(footprint)).for_each(|(sum, taken)| *sum += taken),
            }
        }
        let taking =
            footprints.into_iter().filter(|(_, count)| *count > 0.0).map(|(it, count)| (check.measure(it), count));
        let others = CompetingPods { own, siblings: 0.0, closing, taking: taking.collect() };
        Argument {
            check,
            group,
            by_domain,
            others,
            closed_by_siblings: closers.get(&position).cloned().unwrap_or_default(),
            everywhere,
        }
    }

    /// Looks at no more nodes than it takes.
    fn holds(&self, argument @ Argument { check, group, by_domain, everywhere, .. }: &Argument<'_>) -> bool {
        let is_waived = |reason| by_domain.is_some_and(|it| reason == Reason::Spread(it.position));
        let feasible_nodes = check.candidates().filter_map(|node| check.fit_waiving(node, is_waived).possible());
        let mut all = feasible_nodes
            .filter_map(|feasible| check.room(&feasible, self.bytes, self.remote_replicas))
            .update(|room| {
                room.free.iter_mut().zip(everywhere).for_each(|(free, taken)| *free -= taken);
            });
        let mut rooms = Vec::new();
        loop {
            let before = rooms.len();
            rooms.extend(all.by_ref().take(before.max(8)));
            let is_enough = || match by_domain {
                None => argument.competitors(group.pods.len() - 1).leave_one_of(&rooms.iter().collect_vec()),
                Some(counts) => self.holds_in_each_domain(argument, &rooms, counts),
            };
            if rooms.len() == before || is_enough() {
                return rooms.len() > before;
            }
        }
    }

    fn holds_in_each_domain(
        &self,
        argument: &Argument<'_>,
        rooms: &[NodeHeadroom<'_>],
        counts: &SpreadCount<'_>,
    ) -> bool {
        let (SpreadCount { constraint, domains: occupied, .. }, EquivalenceGroup { model, pods, .. }) =
            (counts, argument.group);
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
        let grouped = rooms
            .iter()
            .filter_map(|room| Some((constraint.domain_of(&model.rules, room.node)?, room)))
            .into_group_map();
        let keeps_one = |(domain, rooms): &(&Name, Vec<&NodeHeadroom<'_>>)| {
            let quota = usize::try_from(most_in_emptiest - occupied.get(domain).map_or(0, |it| it.bound.len() as i64));
            quota.is_ok_and(|quota| {
                argument
                    .competitors((pods.len() - 1).min(if is_counted { quota } else { usize::MAX }))
                    .leave_one_of(rooms)
            })
        };
        never_emptiest + grouped.into_iter().filter(keeps_one).count() >= domains
    }
}

impl<'a> Argument<'a> {
    /// With this many siblings on the nodes in question. One that is elsewhere can still close a wider domain.
    fn competitors(&self, near: usize) -> CompetingPods<'a> {
        let mut competitors = self.others.clone();
        for key in &self.closed_by_siblings {
            let is_within = self.check.snapshot.index().nodes().is_node_key(key)
                || self.by_domain.is_some_and(|it| it.constraint.topology_key == **key);
            *competitors.closing.entry(key).or_default() +=
                if is_within { near } else { self.group.pods.len() - 1 } as f64;
        }
        CompetingPods { siblings: if self.closed_by_siblings.is_empty() { near as f64 } else { 0.0 }, ..competitors }
    }
}
