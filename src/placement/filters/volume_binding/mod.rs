//! kube-scheduler's VolumeBinding, as of 1.34: what a pod's claims ask of a node, whatever their class.
//!
//! A bound claim *ties* the pod to the nodes that can use its PV. An unbound one needs an Available PV there, or a
//! provisioner that can make one. Whether a local volume has the space is left to the filter `local_capacity`.

mod assumed;
mod available_volumes;
mod copies;
mod evacuation;
mod faults;
mod resolve;
mod unbound_claim;

use std::ops::ControlFlow::{self, Continue};

pub use assumed::{AssumedClaim, VolumeReach, without_source};
pub use available_volumes::{AvailableVolumes, VolumesByNode, file_if_available};
pub use faults::ClaimFault;
use itertools::Itertools;
use resolve::ClaimState;
pub(super) use resolve::{Exclusivity, ResolvedClaim};
use smallvec::SmallVec;
pub use unbound_claim::UnboundClaim;

use super::facts::Facts;
use super::local_capacity::VolumeNeed;
use super::reason::{Reason, Report};
use super::view::ClusterView;
use crate::placement::index::{NodeEntry, NodeId, VolumeEntry, VolumeId};
use crate::placement::model::{ClaimUse, Key, Kind, Name, Node, NodeSelector, Pod, Unknown, kinds};
use crate::quantity::human;

/// What all of one pod's claims ask of a node.
pub struct VolumeRequirements<'a> {
    view: ClusterView<'a>,
    /// For the extender, only the ties of local volumes.
    pub ties: Vec<Tie>,
    /// Smallest first, which is how the scheduler matches them to PVs. For the extender, only the local ones.
    pub unbound: Vec<UnboundClaim<'a>>,
    /// The claims that one pod alone can use.
    pub exclusive: Vec<Key>,
    /// These keep the pod from every node. The extender looks for none, as the scheduler would not have called it.
    pub faults: Vec<ClaimFault>,
    undecided: Option<Undecided>,
    /// What decides whether the pod runs, and cannot be checked.
    unknowns: Vec<Unknown>,
}

/// A claim that allows only some nodes.
pub struct Tie {
    pub claim: Name,
    pub place: VolumeReach,
    pub cause: TieCause,
}

/// Why a claim allows only some nodes.
#[derive(Clone, Copy, PartialEq)]
pub enum TieCause {
    /// Its volume is on the node's own disks, or is being made there.
    LocalVolume,
    /// Its PV has node affinity for another reason, such as its zone.
    OtherVolume,
    /// Its PV names its zone by a label.
    ZoneLabel,
    /// It is a clone or a restore, which must be made where its source is.
    Source,
    /// It replaces a claim that `berth evacuate` is moving off a node.
    Evacuation,
}

/// Why the extender can decide nothing for a pod at present.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[display("cannot decide yet: {_variant}")]
pub enum Undecided {
    #[display("the view of {_0} is stale")]
    Stale(Kind),
    #[display("claim {_0} has not been seen")]
    UnseenClaim(Name),
    #[display("class {_0} has not been seen")]
    UnseenClass(Name),
    #[display("claim {_0} is being deleted, has changed or cannot be read")]
    UnsureClaim(Name),
    #[display("the source of claim {_0} is missing or has no node")]
    UnseenOrigin(Name),
    #[display("too many pods are being scheduled at once")]
    TooManyOffers,
    #[display("a member of its gang has yielded its space to a more important pod")]
    GangDisplaced,
}

impl<'a> VolumeRequirements<'a> {
    pub fn new(view: ClusterView<'a>, pod: &Pod) -> Self {
        let Facts { index, now, .. } = view.facts;
        let stale = index.views().stale_essential(now);
        let mut volumes = Self {
            view,
            ties: Vec::new(),
            unbound: Vec::new(),
            exclusive: Vec::new(),
            faults: Vec::new(),
            undecided: None,
            unknowns: Vec::new(),
        };
        if !pod.claims.is_empty() && !index.has_started() {
            volumes.leave_undecided(Undecided::Stale(stale.unwrap_or(kinds::CLAIMS)));
        }
        for claim in pod.claims.iter().unique_by(|claim| &claim.name) {
            if let Err(fault) = volumes.add(pod, claim) {
                volumes.faults.push(fault);
            }
        }
        volumes.unbound.sort_by_key(|claim| claim.spec.bytes);
        volumes.keep_off_evacuated_nodes(&pod.key.namespace);
        // A pod that only returns to its volumes takes nothing, so it need not wait for a stale view.
        if let Some(kind) = stale
            && volumes.unbound.iter().any(UnboundClaim::is_local)
        {
            volumes.leave_undecided(Undecided::Stale(kind));
        }
        volumes
    }

    /// The requirements as the extender sees them, or why it cannot decide on the pod yet.
    pub fn decided(facts: Facts<'a>, pod: &Pod) -> Result<Self, Undecided> {
        let mut volumes = Self::new(ClusterView::live(facts), pod);
        volumes.undecided.take().map_or(Ok(volumes), Err)
    }

    /// Files one of the pod's claims as a tie, as unbound, or as a cause to leave the pod undecided.
    fn add(&mut self, pod: &Pod, claim: &ClaimUse) -> Result<(), ClaimFault> {
        let view = self.view;
        let resolved = ResolvedClaim::new(view, pod, claim);
        if let Some(what_if) = view.what_if {
            if resolved.exclusivity(view.facts.index).is_some() {
                self.exclusive.push(resolved.key.clone());
            }
            faults::of_ephemeral_name(view, pod, claim)?;
            faults::of_claim_itself(view, what_if, pod, &resolved)?;
            self.add_what_only_commands_check(claim, &resolved);
        }
        let is_terminating = resolved.entry.is_some_and(|entry| entry.claim.terminating) && pod.node.is_none();
        if is_terminating || view.facts.index.distrusts(&resolved.key) {
            self.leave_undecided(Undecided::UnsureClaim(claim.name.clone()));
        }
        match resolved.state {
            ClaimState::Missing => self.leave_undecided(Undecided::UnseenClaim(claim.name.clone())),
            ClaimState::Bound { place: Some(place), is_local, .. } if is_local || view.what_if.is_some() => {
                let cause = if is_local { TieCause::LocalVolume } else { TieCause::OtherVolume };
                self.ties.push(Tie { claim: claim.name.clone(), place, cause });
            }
            ClaimState::Bound { .. } => {}
            ClaimState::Unbound(spec) => self.add_unbound(pod, resolved.key, spec, resolved.entry)?,
        }
        Ok(())
    }

    /// Adds the zone labels of the claim's PV, and the fields of both that Berth does not judge.
    fn add_what_only_commands_check(&mut self, claim: &ClaimUse, resolved: &ResolvedClaim<'_>) {
        let unjudged = resolved.state.spec().into_iter().flat_map(|spec| spec.unjudged.iter());
        self.unknowns.extend(unjudged.map(|field| Unknown::of_field("PersistentVolumeClaim", &resolved.key, field)));
        let volumes = self.view.facts.index.volumes();
        let Some((_, VolumeEntry { volume, .. })) = resolved.entry.and_then(|it| volumes.of_claim(&it.claim)) else {
            return;
        };
        self.unknowns
            .extend(volume.unjudged.iter().map(|field| Unknown::of_field("PersistentVolume", &volume.name, field)));
        if claim.template.is_none()
            && let Some(nodes) = super::volume_zone::nodes_for(volume)
        {
            self.ties.push(Tie {
                claim: claim.name.clone(),
                place: VolumeReach::NodeSelector(nodes),
                cause: TieCause::ZoneLabel,
            });
        }
    }

    /// Notes that the extender cannot decide. The first cause stands.
    fn leave_undecided(&mut self, cause: Undecided) {
        self.undecided.get_or_insert(cause);
    }

    pub(super) fn unknowns(&self) -> impl Iterator<Item = Unknown> {
        let of_extender =
            self.undecided.iter().map(|cause| Unknown::new("Undecided", "filter", format!("Berth's filter {cause}.")));
        self.unknowns.iter().cloned().chain(of_extender)
    }

    pub fn unknown_ids(&self) -> Vec<String> {
        self.unknowns.iter().map(|unknown| unknown.id.clone()).collect()
    }

    /// The new volumes that the filter `local_capacity` must check, smallest first.
    pub fn needs(&self) -> Vec<VolumeNeed<'a>> {
        self.unbound.iter().filter_map(|claim| claim.need(self.view.facts.index)).collect()
    }

    /// Whether the pod has a local volume, or needs one.
    pub fn is_local(&self) -> bool {
        self.has_local_volume() || self.unbound.iter().any(UnboundClaim::is_local)
    }

    /// Whether a claim is of a local class that makes no volumes.
    pub fn needs_static_volume(&self) -> bool {
        self.unbound.iter().any(|claim| claim.is_local() && claim.class.is_some_and(|it| !it.class.provisions()))
    }

    pub fn has_local_volume(&self) -> bool {
        self.ties.iter().any(|tie| tie.cause == TieCause::LocalVolume)
    }

    pub(super) fn is_tied_by_source(&self) -> bool {
        self.ties.iter().any(|tie| tie.cause == TieCause::Source)
    }

    /// Whether the rules of pods that are absent or unbound apply to this one. They decide only where its first local
    /// volume goes: once it has one, no rule can send it elsewhere.
    pub fn is_bound_by_reservations(&self) -> bool {
        !self.has_local_volume() && self.unbound.iter().any(UnboundClaim::is_local)
    }

    /// Where each of the pod's existing volumes can be used.
    pub fn places(&self) -> impl Iterator<Item = &VolumeReach> {
        let of_volumes = self.ties.iter().filter(|tie| !matches!(tie.cause, TieCause::Source | TieCause::Evacuation));
        of_volumes.map(|tie| &tie.place)
    }

    /// The only node that can use one of the pod's volumes.
    pub fn home(&self) -> Option<NodeId> {
        self.places().find_map(|place| if let VolumeReach::Node(node) = place { Some(*node) } else { None })
    }

    /// The node affinity of each of the pod's volumes that several nodes can use.
    pub fn node_selectors(&self) -> impl Iterator<Item = &NodeSelector> {
        self.places()
            .filter_map(|place| if let VolumeReach::NodeSelector(selector) = place { Some(selector) } else { None })
    }

    /// Whether every tie allows the node.
    pub fn allows(&self, id: NodeId, node: &Node) -> bool {
        self.ties.iter().all(|tie| tie.place.contains(id, node))
    }

    /// Reports the claims' faults and ties.
    #[inline]
    pub(super) fn check_claims(&self, id: NodeId, node: &Node, report: &mut impl Report) -> ControlFlow<()> {
        for position in 0..self.faults.len() {
            report(Reason::ClaimFault(position))?;
        }
        for (position, tie) in self.ties.iter().enumerate() {
            if !tie.place.contains(id, node) {
                report(Reason::Tied(position))?;
            }
        }
        Continue(())
    }

    /// Reports the unbound claims that could get no PV on the node. The extender leaves that to the scheduler.
    #[inline]
    pub(super) fn check_provisioning(
        &self,
        id: NodeId,
        entry: &NodeEntry,
        report: &mut impl Report,
    ) -> ControlFlow<()> {
        if self.view.what_if.is_none() {
            return Continue(());
        }
        for (position, (claim, matched)) in self.unbound.iter().zip(self.matches_on(id, &entry.node)).enumerate() {
            if matched.is_some() {
                continue;
            }
            match claim.provisioner() {
                None => report(Reason::NoAvailableVolume(position))?,
                Some(class) if !class.class.allows(&entry.node) => report(Reason::AllowedTopologies(position))?,
                Some(_) if claim.lacks_capacity_object(self.view.facts.index, entry) => {
                    report(Reason::NoCapacityObject(position))?;
                }
                Some(_) => {}
            }
        }
        Continue(())
    }

    /// The first claim for which the scheduler's own capacity check finds too little on the node.
    #[inline]
    pub fn refusal_by_capacity_object(&self, id: NodeId, entry: &NodeEntry) -> Option<Reason> {
        if !self.unbound.iter().any(UnboundClaim::needs_capacity_object) {
            return None;
        }
        let mut claims = self.unbound.iter().zip(self.matches_on(id, &entry.node));
        let refused =
            claims.position(|(it, matched)| matched.is_none() && it.exceeds_capacity_objects(self.view.facts, entry));
        refused.map(Reason::CapacityObjectTooSmall)
    }

    /// For each unbound claim, the Available PV that it would be bound to on the node.
    pub fn matches_on(&self, id: NodeId, node: &Node) -> SmallVec<[Option<VolumeId>; 2]> {
        let mut matches = SmallVec::new();
        for claim in &self.unbound {
            let is_free = |volume| !matches.contains(&Some(volume));
            let matched = claim.available.as_ref().and_then(|volumes| volumes.smallest_on(id, node, is_free));
            matches.push(matched);
        }
        matches
    }

    /// From 0 to 10, by how much of the Available PVs that the claims would take on the node they ask for.
    pub fn closeness_of_matches(&self, id: NodeId, node: &Node) -> f64 {
        let (mut asked, mut taken) = (0.0, 0.0);
        for (claim, matched) in self.unbound.iter().zip(self.matches_on(id, node)) {
            if let Some(entry) = matched.and_then(|volume| self.view.facts.index.volumes().get(volume)) {
                asked += claim.spec.bytes as f64;
                taken += entry.volume.bytes as f64;
            }
        }
        10.0 * asked / f64::max(taken, 1.0)
    }

    pub(super) fn describe(&self, reason: Reason) -> Option<String> {
        let class_at = |position: usize| Some(&self.unbound.get(position)?.class?.class.name);
        Some(match reason {
            Reason::ClaimFault(position) => {
                let ClaimFault { claim, problem, .. } = self.faults.get(position)?;
                format!("claim {claim} {problem}")
            }
            Reason::Tied(position) => self.describe_tie(self.ties.get(position)?)?,
            Reason::NoAvailableVolume(position) => {
                format!("no Available volume here matches claim {}", self.unbound.get(position)?.claim.name)
            }
            Reason::AllowedTopologies(position) => format!("the allowedTopologies of class {}", class_at(position)?),
            Reason::NoCapacityObject(position) => {
                format!("the scheduler's own check finds no CSIStorageCapacity for class {}", class_at(position)?)
            }
            Reason::CapacityObjectTooSmall(position) => format!(
                "the scheduler's own capacity check finds less than {} in the CSIStorageCapacity of class {}",
                human(self.unbound.get(position)?.spec.bytes.into()),
                class_at(position)?
            ),
            _ => return None,
        })
    }

    fn describe_tie(&self, Tie { claim, place, cause }: &Tie) -> Option<String> {
        let name_of = |node: &NodeId| Some(&self.view.facts.index.nodes().get(*node)?.node.name);
        Some(match (place, cause) {
            (VolumeReach::Node(node), TieCause::Source) => {
                format!("claim {claim} must be made on node {}, which holds its source", name_of(node)?)
            }
            (VolumeReach::Node(node), _) => format!("claim {claim} has its volume on node {}", name_of(node)?),
            (VolumeReach::Gone, TieCause::Source) => format!("claim {claim} has its source on a node that is gone"),
            (VolumeReach::Gone, _) => format!("claim {claim} has its volume on a node that is gone"),
            (VolumeReach::NodeSelector(_), TieCause::ZoneLabel) => {
                format!("the zone label of the volume of claim {claim}")
            }
            (VolumeReach::NodeSelector(_), TieCause::Evacuation) => {
                format!("`berth evacuate` is moving claim {claim} off this node")
            }
            (VolumeReach::NodeSelector(_), _) => format!("the node affinity of the volume of claim {claim}"),
        })
    }
}
