//! The live cluster as a what-if without any change, so that the extender can run the scheduler's own filters too.
//!
//! It needs them for the nodes that the scheduler has not looked at.

use std::rc::Rc;
use std::sync::LazyLock;

use super::facts::Facts;
use super::pod_source::{Neighbor, PodSource, ReservedPods, SpreadSource};
use super::pre_filter_state::PreFilterState;
use super::view::{ClusterView, WhatIf};
use super::volume_binding::{AssumedClaim, ClaimFault, VolumeRequirements, VolumesByNode, file_if_available};
use crate::placement::index::{NodeId, VolumeId};
use crate::placement::model::{
    AttachedVolume, Claim, ClaimSpec, Key, Map, Name, Pod, Requests, Rules, Selector, Set, Shared, Spread, Uid,
};
use crate::placement::reservations::Phase;

/// Berth keeps no whole name of most running pods, and nothing here needs one.
static UNNAMED: LazyLock<Name> = LazyLock::new(Name::default);

pub struct AsItIs<'a> {
    facts: Facts<'a>,
    no_nodes: Set<NodeId>,
}

impl<'a> AsItIs<'a> {
    pub fn new(facts: Facts<'a>) -> Self {
        Self { facts, no_nodes: Set::default() }
    }

    /// Every filter, over the pods that run.
    pub fn filters_for(&'a self, pod: &'a Pod) -> PreFilterState<'a> {
        PreFilterState::for_what_if(self.facts, self, RunningPods(self.facts), pod)
    }

    /// What all of the pod's claims ask of a node, local or not.
    pub fn volumes_of(&'a self, pod: &Pod) -> VolumeRequirements<'a> {
        VolumeRequirements::new(ClusterView { facts: self.facts, what_if: Some(self) }, pod)
    }
}

impl WhatIf for AsItIs<'_> {
    fn nodes_out(&self) -> &Set<NodeId> {
        &self.no_nodes
    }

    fn is_being_evacuated(&self, _: NodeId) -> bool {
        false
    }

    fn requested_on(&self, node: NodeId) -> Option<&Requests> {
        ClusterView::live(self.facts).requested_on(node)
    }

    fn pods_on(&self, node: NodeId) -> Box<dyn Iterator<Item = &Pod> + '_> {
        let index = self.facts.index;
        let residents =
            index.nodes().get(node).into_iter().flat_map(|entry| index.pods().residents_of(&entry.node.name));
        Box::new(residents.filter_map(|resident| resident.pod))
    }

    fn idle_attachments_on(&self, _: NodeId) -> &[AttachedVolume] {
        &[]
    }

    fn other_user_of(&self, _: &Key, _: &Key) -> Option<&Pod> {
        None // That would keep the pod from every node, and the scheduler has found some.
    }

    fn had_reservations_on(&self, _: NodeId) -> bool {
        false // The extender's own filter has counted them.
    }

    fn is_still_reserved(&self, _: &Key) -> bool {
        false
    }

    fn assumed_claim(&self, _: &Key) -> Option<&AssumedClaim> {
        None
    }

    fn has_lost_volume(&self, _: &Key) -> bool {
        false
    }

    fn fault_of_loss(&self, _: &Claim) -> Option<ClaimFault> {
        None
    }

    fn available_volumes(&self, class: &Name) -> Option<Rc<VolumesByNode>> {
        let index = self.facts.index;
        let mut volumes = VolumesByNode::default();
        for (id, entry) in index.volumes().available_in(class) {
            file_if_available(index, id, entry, &mut volumes);
        }
        Some(Rc::new(volumes))
    }

    fn is_taken(&self, _: VolumeId) -> bool {
        false
    }

    fn grown(&self, spec: &Shared<ClaimSpec>) -> Shared<ClaimSpec> {
        spec.clone()
    }
}

/// The pods that are bound. Of their own anti-affinity, only that of pods with a local volume is found.
#[derive(Clone, Copy)]
pub(super) struct RunningPods<'a>(pub Facts<'a>);

impl<'a> PodSource<'a> for RunningPods<'a> {
    fn selected_by(self, namespace: &'a Name, selector: &'a Selector) -> impl Iterator<Item = Neighbor<'a>> {
        let index = self.0.index;
        index.pods().running(namespace, selector).map(move |(uid, node, labels)| Neighbor {
            namespace,
            name: &UNNAMED,
            uid,
            labels,
            anti_affinity: &[],
            node: index.nodes().id(node),
            reservation: None,
            is_nominated: false,
        })
    }

    fn wary_of(self, pod: &'a Pod) -> impl Iterator<Item = Neighbor<'a>> {
        let stand_ins = ReservedPods { facts: self.0, settled: &[] }.wary_of(pod);
        let bound = stand_ins.filter(|other| other.reservation.is_some_and(|it| matches!(it.phase, Phase::Bound(_))));
        bound.map(|other| Neighbor { reservation: None, ..other })
    }
}

impl<'a> SpreadSource<'a> for RunningPods<'a> {
    fn bound(self, namespace: &'a Name, selector: &'a Selector) -> impl Iterator<Item = (Uid, NodeId)> {
        ReservedPods { facts: self.0, settled: &[] }.bound(namespace, selector)
    }

    fn has_empty_domain<T>(self, constraint: &Spread, rules: &Rules, occupied: &Map<&Name, T>) -> bool {
        ReservedPods { facts: self.0, settled: &[] }.has_empty_domain(constraint, rules, occupied)
    }
}
