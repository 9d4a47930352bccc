//! Nodes that are lost or drained, and what goes with them.

use itertools::Itertools;

use super::scene::{Scene, Undo};
use super::supposed::Supposed;
use crate::placement::index::NodeId;
use crate::placement::model::{Controller, Key, Pod};
use crate::survey::{Copies, DataLoss, Outage};

impl Scene {
    pub fn copies(&self) -> &Copies {
        self.copies.get_or_init(|| Copies::new(self.facts()))
    }

    pub fn outage(&self) -> Outage<'_> {
        Outage { nodes: &self.out, pods: &self.scaled_away }
    }

    pub fn drain(&mut self, node: NodeId) {
        if self.out.insert(node) {
            self.journal.push(Undo::Out(node));
        }
    }

    /// Returns the pods that would be made again: those on the nodes, and those elsewhere whose volumes were there.
    pub fn lose(&mut self, nodes: &[NodeId]) -> Vec<Pod> {
        let mut displaced = Vec::new();
        for &node in nodes {
            if !self.is_out(node) {
                let movable = self.running_on(node).filter(|pod| pod.controller != Controller::Node);
                displaced.extend(movable.map(Pod::successor));
            }
            self.drain(node);
            if self.lost.insert(node) {
                self.journal.push(Undo::Lost(node));
            }
        }
        for claim in self.claims_lost_with(nodes) {
            let users = self.neighbours.users_of(&claim).filter(|it| it.role.is_none());
            let elsewhere = users.filter(|it| it.node.is_some_and(|node| !self.is_out(node)));
            for successor in elsewhere.map(|it| it.pod.successor()).collect_vec() {
                self.set_neighbour(&successor.key, None);
                displaced.push(successor);
            }
        }
        displaced
    }

    /// A DaemonSet's pod that waits for a node goes with it.
    pub fn still_wants(&self, pod: &Pod) -> bool {
        pod.controller != Controller::Node || self.nodes().any(|(_, entry)| pod.rules.selects(&entry.node))
    }

    /// The claims that have data on these nodes, which are out, and on none that stays.
    pub fn claims_lost_with(&self, nodes: &[NodeId]) -> Vec<Key> {
        let claims = self.copies().claims_on(nodes).filter_map(|id| self.index().claims().get(id));
        claims.map(|entry| &entry.claim.key).filter(|claim| self.has_lost_volume(claim)).cloned().collect()
    }

    /// Whether the claim's volume goes with the nodes that are out, and has not been made again.
    pub(super) fn has_lost_volume(&self, claim: &Key) -> bool {
        if self.out.is_empty() || matches!(self.claims.get(claim), Some(Supposed::Made(..))) {
            return false;
        }
        let index = self.index();
        index.claims().id(claim).is_some_and(|id| self.copies().is_volume_lost(index, id, self.outage()))
    }

    /// The last copies on these nodes, which are out.
    pub fn data_lost_with(&self, nodes: &[NodeId]) -> DataLoss {
        self.copies().data_lost_with(self.index(), nodes, self.outage())
    }

    /// Whether the pod needs a node because a node was lost: in this scene, or before `berth release` was run.
    pub(super) fn is_recovering(&self, pod: &Pod) -> bool {
        let was_released = |claim: Key| self.index().volumes().release_notes_of(&claim).next().is_some();
        !self.out.is_empty() || pod.claim_keys().any(was_released)
    }
}
