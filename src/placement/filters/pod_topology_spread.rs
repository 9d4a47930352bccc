//! kube-scheduler's PodTopologySpread, as of 1.34. Each pod counts once: where it is bound, or else where its volume is.
//!
//! For example, two replicas have their volumes in zone a and are restarting, and one runs in zone b. With `maxSkew: 1`
//! the scheduler counts 0 and 1, and would give a new volume to zone a. Berth counts 2 and 1, and refuses that zone.

use std::ops::ControlFlow::{self, Continue};

use smallvec::SmallVec;

use super::facts::Facts;
use super::pod_source::{Domains, PodSource, ReservedPods, SpreadSource};
use super::reason::{Reason, Report};
use super::view::ClusterView;
use crate::placement::index::Index;
use crate::placement::model::durations::SCHEDULER_MEMORY;
use crate::placement::model::{Map, Name, Node, Pod, Selector, Set, Spread, Time, Uid};
use crate::placement::reservations::{Phase, Reservation};

/// What each pod weighs in a score, where a constraint is only a preference.
const WEIGHT_OF_POD: u64 = 50;

/// The filter, prepared for one pod.
#[derive(Default)]
pub struct PodTopologySpread<'a> {
    /// For the extender, only the constraints whose count differs from the scheduler's.
    pub counts: Vec<SpreadCount<'a>>,
}

/// The pods that one `DoNotSchedule` constraint counts.
pub struct SpreadCount<'a> {
    /// The constraint's position among the pod's.
    pub position: usize,
    pub constraint: &'a Spread,
    /// The domains that have a pod, by their value of the topology key.
    pub domains: Map<&'a Name, Domain<'a>>,
    /// Upstream's global minimum, with the reservations.
    minimum: i64,
    /// The global minimum of bound pods alone. The extender leaves that check to the scheduler.
    minimum_of_bound: Option<i64>,
    /// 1 if the constraint selects the pod itself, and otherwise 0.
    own: i64,
}

/// The pods that a constraint counts in one topology domain.
#[derive(Default)]
pub struct Domain<'a> {
    pub bound: SmallVec<[Uid; 1]>,
    /// The reservations of pods that are not bound, and whose volume is here.
    pub reserved: Vec<&'a Reservation>,
}

impl Domain<'_> {
    fn count_without(&self, victims: &[Uid]) -> i64 {
        let staying = self.bound.iter().filter(|pod| !victims.contains(pod)).count();
        (staying + self.reserved.len()) as i64
    }

    /// A nominated pod may yet go elsewhere, so it must not make room in the other domains.
    fn count_for_certain(&self) -> i64 {
        let is_settled = |it: &&&Reservation| !matches!(it.phase, Phase::Nominated(_) | Phase::AwaitingSpace(_));
        (self.bound.len() + self.reserved.iter().filter(is_settled).count()) as i64
    }
}

impl<'a> PodTopologySpread<'a> {
    /// `counts_reservations` says whether reservations bind this pod, as they do one that needs its first local volume.
    pub(super) fn new(
        view: ClusterView<'a>,
        pods: impl SpreadSource<'a>,
        pod: &'a Pod,
        counts_reservations: bool,
    ) -> Self {
        let mut counts = Vec::new();
        for (position, constraint) in pod.rules.spread.iter().enumerate().filter(|(_, it)| it.required) {
            let reserved = match constraint.counting() {
                Some(selector) if counts_reservations => {
                    reserved_matches(view.facts.index, pods, pod, selector, |it| it.binds(pod, view.facts.now))
                }
                _ => Vec::new(),
            };
            if view.what_if.is_some() || !reserved.is_empty() {
                counts.push(SpreadCount::new(view, pods, pod, position, constraint, reserved));
            }
        }
        Self { counts }
    }

    #[inline]
    pub(super) fn check(&self, node: &Node, victims: &[Uid], report: &mut impl Report) -> ControlFlow<()> {
        for count in &self.counts {
            if !count.allows(node, victims) {
                report(Reason::Spread(count.position))?;
            }
        }
        Continue(())
    }

    pub fn count_of(&self, reason: Reason) -> Option<&SpreadCount<'a>> {
        self.counts.iter().find(|count| reason == Reason::Spread(count.position))
    }

    /// Whether Berth counts a pod that the scheduler has had time to forget.
    pub fn knows_more_than_scheduler(&self, now: Time) -> bool {
        let mut reserved = self.counts.iter().flat_map(|count| count.domains.values()).flat_map(|it| &it.reserved);
        reserved.any(|other| {
            let offered_at = if let Phase::Unbound(_, at) = other.phase { at } else { other.offer().map(|it| it.made) };
            offered_at.is_none_or(|at| now >= at + SCHEDULER_MEMORY)
        })
    }

    pub(super) fn describe(&self, reason: Reason) -> Option<String> {
        let count = self.count_of(reason)?;
        let how = if count.minimum_of_bound.is_none() { ", counting pods by their volumes" } else { "" };
        Some(format!("topology spread over {}{how}", count.constraint.topology_key))
    }
}

impl<'a> SpreadCount<'a> {
    fn new(
        view: ClusterView<'a>,
        pods: impl SpreadSource<'a>,
        pod: &'a Pod,
        position: usize,
        constraint: &'a Spread,
        reserved: Vec<&'a Reservation>,
    ) -> Self {
        let index = view.facts.index;
        let domain_of = |node| constraint.domain_of(&pod.rules, &index.nodes().get(node)?.node);
        let mut domains = Map::<_, Domain<'_>>::default();
        for (uid, node) in constraint.counting().into_iter().flat_map(|it| pods.bound(&pod.key.namespace, it)) {
            if let Some(domain) = domain_of(node)
                && uid != pod.uid
            {
                domains.entry(domain).or_default().bound.push(uid);
            }
        }
        for reservation in reserved {
            // An earlier pod of a bound pod's name may have left a claim behind.
            let namesake = index.pods().find(&reservation.pod_key());
            let domain_of_namesake = namesake.and_then(|it| domain_of(index.nodes().id(it.node.as_ref()?)?));
            let counted_there = domain_of_namesake.and_then(|domain| domains.get(domain)).zip(namesake);
            let is_counted = counted_there.is_some_and(|(domain, namesake)| domain.bound.contains(&namesake.uid));
            if !is_counted && let Some(domain) = reservation.node().and_then(domain_of) {
                domains.entry(domain).or_default().reserved.push(reservation);
            }
        }

        // With fewer domains than `minDomains`, upstream takes the minimum to be 0.
        let has_floor =
            domains.len() >= constraint.min_domains && !pods.has_empty_domain(constraint, &pod.rules, &domains);
        let minimum_by = |count: fn(&Domain<'a>) -> i64| {
            if has_floor { domains.values().map(count).min().unwrap_or(0) } else { 0 }
        };
        Self {
            position,
            constraint,
            minimum: minimum_by(Domain::count_for_certain),
            minimum_of_bound: view.what_if.is_some().then(|| minimum_by(|domain| domain.bound.len() as i64)),
            own: constraint.counting().is_some_and(|selector| selector.matches(&pod.labels)).into(),
            domains,
        }
    }

    /// Whether the pod keeps within `maxSkew` on the node, once the victims have gone.
    pub fn allows(&self, node: &Node, victims: &[Uid]) -> bool {
        let Some(name) = node.labels.get(&self.constraint.topology_key) else { return false };
        let domain = self.domains.get(name);
        let keeps_skew = |count: i64, minimum: i64| count + self.own - minimum.min(count) <= self.constraint.max_skew;
        let bound = domain.map_or(0, |domain| domain.bound.len() as i64);
        keeps_skew(domain.map_or(0, |domain| domain.count_without(victims)), self.minimum)
            && self.minimum_of_bound.is_none_or(|minimum| keeps_skew(bound, minimum))
    }

    /// A pod in the node's domain that only Berth counts.
    pub fn example_near(&self, node: &Node) -> Option<&'a Reservation> {
        self.domains.get(node.labels.get(&self.constraint.topology_key)?)?.reserved.first().copied()
    }
}

/// One reservation that passes `test` for each pod that the selector matches and that is not bound.
fn reserved_matches<'a>(
    index: &Index,
    pods: impl PodSource<'a>,
    pod: &'a Pod,
    selector: &'a Selector,
    test: impl Fn(&Reservation) -> bool,
) -> Vec<&'a Reservation> {
    // Upstream counts no terminating pod, and one whose volume goes with it has no place to come back to.
    let leaves_for_good = |it: &Reservation| {
        index.claims().find(&it.claim).is_some_and(|entry| entry.claim.is_owned_by(it.pod.uid))
            && index.pods().users_of(&it.claim).any(|pod| pod.uid == it.pod.uid && pod.terminating)
    };
    let mut seen = Set::from_iter([&pod.key.name]);
    let reserved = pods.selected_by(&pod.key.namespace, selector).filter_map(|other| other.reservation);
    let unbound = reserved.filter(|it| !matches!(it.phase, Phase::Bound(_)) && !it.is_own(pod));
    unbound.filter(|it| !leaves_for_good(it) && test(it) && seen.insert(&it.pod.name)).collect()
}

/// For scores, adds a weight for each pod that `ScheduleAnyway` counts, or that a required constraint no longer does.
pub fn add_spread_penalties<'a>(pods: ReservedPods<'_, 'a>, pod: &'a Pod, penalties: &mut Domains<u64>) {
    let Facts { index, now, .. } = pods.facts;
    for constraint in pod.rules.spread.iter() {
        let Some(selector) = constraint.counting() else { continue };
        let is_mere_preference = |it: &Reservation| !(constraint.required && it.binds(pod, now));
        for reservation in reserved_matches(index, pods, pod, selector, is_mere_preference) {
            if let Some(entry) = reservation.node().and_then(|node| index.nodes().get(node)) {
                penalties.add(&constraint.topology_key, &entry.node, WEIGHT_OF_POD);
            }
        }
    }
}

/// Whether a required constraint of the pod would count the other.
pub fn spread_counts(pod: &Pod, other: &Pod) -> bool {
    let mut selectors = pod.rules.required_spread().filter_map(Spread::counting);
    pod.key.namespace == other.key.namespace && selectors.any(|selector| selector.matches(&other.labels))
}
