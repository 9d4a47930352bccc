//! Nodes that are lost or drained, and what goes with them.

use itertools::Itertools;

use super::{ClusterSnapshot, Undo};
use crate::diagnostics::{Copies, DataLoss, Outage};
use crate::placement::filters::WhatIf;
use crate::placement::index::NodeId;
use crate::placement::model::{Controller, Key, Name, Pod, Unknown};

impl ClusterSnapshot {
    /// Where the copies of each volume are in the real cluster.
    pub fn copies(&self) -> &Copies {
        self.copies.get_or_init(|| Copies::new(self.facts()))
    }

    /// The nodes and pods that this snapshot has taken away.
    pub fn outage(&self) -> Outage<'_> {
        Outage { nodes: &self.out, pods: &self.scaled_away }
    }

    /// Takes a node out. It still counts as a node of its topology domains.
    pub fn drain(&mut self, node: NodeId) {
        if self.out.insert(node) {
            self.journal.push(Undo::Out(node));
        }
    }

    /// Runs the action while the nodes take no new pod. What it changes stays.
    pub(in crate::simulation) fn evacuating<T>(&mut self, nodes: &[NodeId], action: impl FnOnce(&mut Self) -> T) -> T {
        let before = std::mem::replace(&mut self.evacuated, nodes.iter().copied().collect());
        let result = action(self);
        self.evacuated = before;
        result
    }

    /// Takes nodes out for good. Returns the pods that would be made again: those on the nodes, and those elsewhere
    /// whose volumes were there.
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
            let users = self.pods.users_of(&claim).filter(|it| it.stand_in.is_none());
            let elsewhere = users.filter(|it| it.node.is_some_and(|node| !self.is_out(node)));
            for successor in elsewhere.map(|it| it.pod.successor()).collect_vec() {
                self.set_pod(&successor.key, None);
                displaced.push(successor);
            }
        }
        displaced
    }

    /// Whether a pending pod still needs a node. A DaemonSet's pod does not once its node is lost.
    pub fn still_needs_node(&self, pod: &Pod) -> bool {
        if pod.controller != Controller::Node {
            return true;
        }
        match pod.awaited_daemon_node() {
            Some(name) => self.index().nodes().id(name).is_some_and(|id| !self.lost.contains(&id)),
            None => self.nodes().any(|(_, entry)| pod.rules.selects(&entry.node)),
        }
    }

    /// The claims that have data on these nodes, which are out, and on none that stays.
    pub fn claims_lost_with(&self, nodes: &[NodeId]) -> Vec<Key> {
        let claims = self.copies().claims_on(nodes).filter_map(|id| self.index().claims().get(id));
        claims.map(|entry| &entry.claim.key).filter(|claim| self.has_lost_volume(claim)).cloned().collect()
    }

    /// The last copies on these nodes, which are out.
    pub fn data_lost_with(&self, nodes: &[NodeId]) -> DataLoss {
        self.copies().data_lost_with(self.index(), nodes, self.outage())
    }

    /// An unknown for the loss of one value of the label `key`, if a new claim may get a zonal volume. New pods are
    /// placed after a loss, which says nothing of a loss that comes once their volumes are made.
    pub fn doubt_of_losing(&self, key: &Name, pods: &[Pod]) -> Option<Unknown> {
        if self.index().nodes().is_node_key(key) {
            return None;
        }
        let mut unbound = pods.iter().flat_map(|pod| self.volumes_of(pod).unbound);
        let zonal = unbound.find(|claim| claim.may_be_zonal(self.index()))?;
        let reason =
            format!("Claim {} gets a network volume, which may then hold its pod to one value of {key}.", zonal.claim);
        Some(Unknown::new("ZonalVolume", key, reason))
    }

    /// Whether the pod needs a node because a node was lost: in this snapshot, or before `berth release` was run.
    pub fn is_recovering(&self, pod: &Pod) -> bool {
        let was_released = |claim: Key| self.index().volumes().release_notes_of(&claim).next().is_some();
        !self.out.is_empty() || pod.claim_keys().any(was_released)
    }
}
