//! Runs the filters: prepares them once for a pod, and then puts each node to them.

use std::ops::ControlFlow::{self, Break, Continue};

use super::facts::Facts;
use super::inter_pod_affinity::InterPodAffinity;
use super::local_capacity::{
    InFlight, LocalCapacity, Optimism, ReservedStorage, Takes, add_takes, has_displaced_member,
};
use super::pod_source::{ReservedPods, SpreadSource};
use super::pod_topology_spread::PodTopologySpread;
use super::reason::{Reason, Report};
use super::reserved_resources::ReservedResources;
use super::scheduler_filters::SchedulerFilters;
use super::view::{ClusterView, WhatIf};
use super::volume_binding::{Undecided, VolumeRequirements};
use crate::placement::index::NodeId;
use crate::placement::model::{Name, Node, Pod, Time, Uid, Unknown};
use crate::placement::reservations::{Offer, Phase, Reservation};

/// What the extender makes of a pod, before it looks at any node.
pub enum PreFilterResult<'a> {
    /// The pod has no local claim, and no reservation is in its way, so it passes everywhere.
    Skip,
    Undecided(Undecided),
    Ready(Box<PreFilterState<'a>>),
}

/// Every filter, prepared for one pod.
pub struct PreFilterState<'a> {
    pub view: ClusterView<'a>,
    pub pod: &'a Pod,
    /// Empty for the extender.
    scheduler_filters: SchedulerFilters<'a>,
    pub volumes: VolumeRequirements<'a>,
    pub affinity: InterPodAffinity<'a>,
    pub spread: PodTopologySpread<'a>,
    pub space: LocalCapacity<'a>,
    pub reserved: ReservedResources<'a>,
}

impl<'a> PreFilterState<'a> {
    /// Only the rules that the scheduler cannot check, with all that is on offer to other pods.
    pub fn for_extender(facts: Facts<'a>, pod: &'a Pod) -> PreFilterResult<'a> {
        if has_displaced_member(facts, pod) {
            return PreFilterResult::Undecided(Undecided::GangDisplaced);
        }
        Self::for_extender_after(facts, pod, &[])
    }

    /// Like [`Self::for_extender`], as if the `assumed` pods had been placed. It does not look for displaced members.
    pub fn for_extender_after(facts: Facts<'a>, pod: &'a Pod, assumed: &'a [Reservation]) -> PreFilterResult<'a> {
        let view = ClusterView::live(facts);
        let volumes = match VolumeRequirements::decided(facts, pod) {
            Ok(volumes) => volumes,
            Err(undecided) => return PreFilterResult::Undecided(undecided),
        };
        let reserved = ReservedResources::new(view, pod);
        if !volumes.is_local() {
            if let Some(kind) = facts.index.still_learning(facts.now) {
                return PreFilterResult::Undecided(Undecided::Stale(kind));
            }
            if reserved.passes_everywhere() {
                return PreFilterResult::Skip;
            }
        }

        let needs = volumes.needs();
        let mut in_flight = if needs.is_empty() {
            InFlight::default()
        } else {
            InFlight::for_filter(facts, pod, volumes.has_local_volume())
        };
        let of_assumed = assumed.iter().filter_map(Reservation::offer).flat_map(|offer| &offer.storage);
        in_flight.add(Optimism::WithoutNominations, of_assumed.cloned(), pod);
        in_flight.settled.extend(assumed);

        let pods = ReservedPods { facts, settled: &in_flight.settled };
        let (affinity, spread) = if volumes.is_bound_by_reservations() {
            (InterPodAffinity::new(view, pods, pod, true), PodTopologySpread::new(view, pods, pod, true))
        } else {
            Default::default()
        };
        let space = LocalCapacity::new(facts, needs, ReservedStorage::new(in_flight.storage));
        let scheduler_filters = SchedulerFilters::default();
        PreFilterResult::Ready(Box::new(Self {
            view,
            pod,
            scheduler_filters,
            volumes,
            affinity,
            spread,
            space,
            reserved,
        }))
    }

    /// Every rule, over a simulation's pods. It leaves out offers and nominations, which pass in a moment.
    pub fn for_what_if(facts: Facts<'a>, what_if: &'a dyn WhatIf, pods: impl SpreadSource<'a>, pod: &'a Pod) -> Self {
        let view = ClusterView { facts, what_if: Some(what_if) };
        let volumes = VolumeRequirements::new(view, pod);
        let counts_reservations = volumes.is_bound_by_reservations();
        // A pod that names its node meets only the kubelet, which knows neither of these rules.
        let (affinity, spread) = if pod.node.is_none() {
            let affinity = InterPodAffinity::new(view, pods, pod, counts_reservations);
            (affinity, PodTopologySpread::new(view, pods, pod, counts_reservations))
        } else {
            Default::default()
        };
        Self {
            view,
            pod,
            scheduler_filters: SchedulerFilters::new(view, pod),
            affinity,
            spread,
            space: LocalCapacity::new(facts, volumes.needs(), ReservedStorage::default())
                .without_nodes(what_if.nodes_out()),
            reserved: ReservedResources::new(view, pod),
            volumes,
        }
    }

    /// Reports each reason that the node has against the pod, once the victims have gone.
    ///
    /// `takes` then says what each new local volume would take there. It is empty if they do not fit.
    #[inline]
    pub fn check(&self, id: NodeId, victims: &[Uid], takes: &mut Takes, report: &mut impl Report) -> ControlFlow<()> {
        let Some(entry) = self.view.facts.index.nodes().get(id) else {
            report(Reason::UnknownNode)?;
            return Break(());
        };
        self.scheduler_filters.check(id, &entry.node, report)?;
        self.volumes.check_claims(id, &entry.node, report)?;
        self.affinity.check(id, &entry.node, report)?;
        self.spread.check(&entry.node, victims, report)?;
        self.volumes.check_provisioning(id, entry, report)?;
        if let Err(reason) = self.space.check((id, entry), victims, takes) {
            takes.clear();
            report(reason)?;
        } else if let Some(reason) = self.volumes.refusal_by_capacity_object(id, entry) {
            report(reason)?;
        }
        self.reserved.check(id, victims).map_or_else(report, Continue)
    }

    /// What decides whether the pod runs, and cannot be checked. The extender says [`Undecided`] instead.
    pub fn unknowns(&self) -> impl Iterator<Item = Unknown> {
        self.volumes.unknowns().chain(self.scheduler_filters.unknowns())
    }

    /// The scheduler groups reasons by their text, so this names the pod's need and never a node's own numbers.
    pub fn describe(&self, reason: Reason) -> String {
        let of_filter = (self.scheduler_filters.describe(reason))
            .or_else(|| self.volumes.describe(reason))
            .or_else(|| self.affinity.describe(reason))
            .or_else(|| self.spread.describe(reason))
            .or_else(|| self.space.describe(reason, self.volumes.is_tied_by_source()))
            .or_else(|| ReservedResources::describe(reason));
        of_filter.unwrap_or_else(|| match reason {
            Reason::UnknownNode => "the node is not known".into(),
            Reason::Unlocated => "cannot decide yet: a related pod's node is not known yet".into(),
            Reason::NotChosen => "another node was chosen for this member of a gang".into(),
            Reason::Backlog => "another node was chosen, as many pods are waiting".into(),
            Reason::Steered => "the pod prefers a node outside the scheduler's sample, and is sent there".into(),
            _ => "cannot decide yet".into(),
        })
    }
}

/// The extender's answers, which give a node one reason.
impl<'a> PreFilterState<'a> {
    pub fn filter(&self, node: NodeId) -> Result<(), Reason> {
        self.filter_evicting(node, &[])
    }

    /// Like [`Self::filter`], once the victims have gone.
    pub fn filter_evicting(&self, node: NodeId, victims: &[Uid]) -> Result<(), Reason> {
        self.first_reason(node, victims, &mut Takes::new())
    }

    /// A firm reason goes before a provisional one, so that nobody waits for a node that would be refused anyway.
    #[inline]
    fn first_reason(&self, node: NodeId, victims: &[Uid], takes: &mut Takes) -> Result<(), Reason> {
        let mut verdict = Ok(());
        let _stopped = self.check(node, victims, takes, &mut |reason: Reason| {
            if !reason.is_provisional() {
                verdict = Err(reason);
                return Break(());
            }
            verdict = verdict.and(Err(reason));
            Continue(())
        });
        verdict
    }

    /// Whether some node has no room for its new volumes, whatever else that node has against it.
    pub fn lacks_space_somewhere(&self) -> bool {
        let mut nodes = self.view.facts.index.nodes().iter();
        !self.space.needs.is_empty() && nodes.any(|node| self.space.check(node, &[], &mut Takes::new()).is_err())
    }

    /// For a reason of anti-affinity or spread, the rule's topology key and a reservation that is the cause.
    pub fn reservation_behind(&self, reason: Reason, node: &Node) -> Option<(&Name, &'a Reservation)> {
        if let Some(count) = self.spread.count_of(reason) {
            return Some((&count.constraint.topology_key, count.example_near(node)?));
        }
        Some((self.affinity.topology_key(reason)?, self.affinity.cause_of(reason, node)?.reservation?))
    }

    /// A placement that has not happened, for asking what would fit after it.
    pub fn assume(&self, node: NodeId) -> Reservation {
        Reservation::in_flight(self.pod, Phase::Chosen(node, self.offer_of(node)), Time::NEVER)
    }

    /// An offer to the pod that has no node yet.
    pub fn empty_offer(&self) -> Box<Offer> {
        let Facts { index, now, .. } = self.view.facts;
        Offer::new(self.pod, index.nodes().set_of([]), self.space.empty_reservations(), now)
    }

    /// Adds the node to the offer if it passes. `takes` is only memory to work in.
    #[inline]
    pub fn offer(&self, offer: &mut Offer, node: NodeId, victims: &[Uid], takes: &mut Takes) -> Result<(), Reason> {
        self.first_reason(node, victims, takes)?;
        add_takes(&mut offer.storage, takes);
        offer.nodes.insert(node);
        Ok(())
    }

    /// An offer of this node alone, which is empty if the node is refused.
    pub fn offer_of(&self, node: NodeId) -> Box<Offer> {
        let mut offer = self.empty_offer();
        let _refused = self.offer(&mut offer, node, &[], &mut Takes::new());
        offer
    }
}
