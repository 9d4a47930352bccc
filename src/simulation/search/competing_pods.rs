//! Decides whether other pods could use up every node that is feasible for a pod, however they are placed.
//!
//! Each feasible node is given a worth, and each competing pod can destroy only so much worth. If the nodes are worth
//! more than all competitors can destroy, one node is left. There are three ways to count worth, and any one suffices.
//! So `true` is certain, and `false` only means "not shown".
//!
//! # Example
//!
//! A pod requests 2 CPUs, and has two siblings like it. Three nodes have 5, 4 and 2 CPUs free. Counted in *slots*, the
//! number of such pods that a node could take, they are worth 2 + 2 + 1 = 5. Each sibling destroys one slot. A
//! competitor that requests 3 CPUs destroys at most 3 / 2 slots, rounded up to 2.
//!
//! - With one such competitor, 2 + 2 = 4 of the 5 slots can go, so the pod is sure of a node.
//! - With two, the bound is 2 + 4 = 6, which shows nothing. Here the pod can really be left out: the competitors take
//!   the first two nodes, and the siblings take the two slots that remain.

use itertools::Itertools;
use smallvec::SmallVec;

use super::batch::PodFootprint;
use crate::placement::model::{Bytes, Map, Name, Node};
use crate::simulation::pod_check::{FeasibleNode, PodCheck};
use crate::simulation::snapshot::VolumeSupply;

/// The margin by which worth must exceed what is destroyed. It is far above the rounding error of the sums.
const ROUNDING: f64 = 1e-6;

/// One amount for each resource that the pod requests, the bytes of disk, the new volumes, and all attached ones.
pub(super) type Vector = SmallVec<[f64; 7]>;

/// A feasible node, and what is free there. An amount that sets no limit is infinite.
pub(super) struct NodeHeadroom<'a> {
    pub node: &'a Node,
    pub free: Vector,
}

impl NodeHeadroom<'_> {
    /// How many pods that each take `own` the node could take, with fractions.
    pub fn capacity(&self, own: &[f64]) -> f64 {
        self.free.iter().zip(own).filter(|(_, own)| **own > 0.0).map(|(free, own)| free / own).fold(f64::MAX, f64::min)
    }
}

impl<'a> PodCheck<'a> {
    /// Expresses a footprint in the resources that this pod requests. No other resource can keep it off a node.
    pub(super) fn measure(&self, footprint: &PodFootprint) -> Vector {
        let amounts =
            self.pod.requests.amounts.iter().map(|(resource, _)| footprint.requests.amounts.get(resource) as f64);
        amounts.chain([footprint.bytes as f64, footprint.volumes as f64, footprint.attachments as f64]).collect()
    }

    /// What is free on a feasible node, or `None` if a proof cannot rely on the node.
    ///
    /// `claimed` is the bytes that the whole batch needs. Pods on other nodes may use up a pool or PV that several
    /// nodes share, or the pools for this pod's replicas, so the node counts only if `claimed` bytes would not do that.
    /// `remote_replicas` is the bytes of replicas that may come to any node.
    pub(super) fn headroom(
        &self,
        feasible: &FeasibleNode,
        claimed: Bytes,
        remote_replicas: Bytes,
    ) -> Option<NodeHeadroom<'a>> {
        if !self.space.has_room_for_replicas(feasible.node, claimed) {
            return None;
        }
        let snapshot = self.snapshot;
        let facts = snapshot.facts();
        let node = &facts.index.nodes().get(feasible.node)?.node;
        let load = snapshot.load(feasible.node)?;
        let reserved = self.reserved.on(feasible.node);
        let free_of = |(resource, _)| {
            let allocatable = node.allocatable.get(resource);
            if allocatable == 0 {
                return f64::INFINITY;
            }
            let requests = reserved.iter().map(|(_, requests)| *requests).chain([load]);
            let taken: f64 = requests.map(|requests| requests.amounts.get(resource) as f64).sum();
            allocatable as f64 - taken
        };
        let mut bytes = f64::INFINITY;
        let mut volumes = f64::INFINITY;
        for (unbound, supply) in self.volumes.unbound.iter().zip(&feasible.supplies) {
            match *supply {
                VolumeSupply::Available(_) if unbound.has_shared_volumes() => return None,
                VolumeSupply::Available(_) => {
                    let matching = unbound.available.as_ref()?.count_on(feasible.node);
                    volumes = volumes.min(matching.max(feasible.supplies.len()) as f64);
                }
                VolumeSupply::Pooled(pool, _) => {
                    let available = self.available(pool, unbound.metered()?);
                    let volume_slots = facts.capacity.pool(pool)?.balance.slots;
                    // The first thin volume of a group decides how large its thin pool is.
                    let lacks_thin_pool =
                        snapshot.is_thin(&unbound.spec) && !facts.capacity.pool(pool)?.has_thin_pool();
                    if unbound.metered()?.one_to_a_pool().is_some() || lacks_thin_pool {
                        volumes = volumes.min(feasible.supplies.len() as f64);
                    }
                    if !snapshot.multi_node_pools.contains(&pool) {
                        bytes = bytes.min((available - remote_replicas) as f64);
                        volumes = volume_slots.map_or(volumes, |slots| volumes.min(slots.into()));
                    } else if available < claimed || volume_slots.is_some() {
                        return None;
                    }
                }
                VolumeSupply::Local | VolumeSupply::Remote => {}
            }
        }
        let attachments = self.volume_limits.left_on(feasible.node);
        let attachments = attachments.map_or(f64::INFINITY, |left| left as f64);
        let free = self.pod.requests.amounts.iter().map(free_of).chain([bytes, volumes, attachments]).collect();
        Some(NodeHeadroom { node, free })
    }
}

/// The other pods of a batch, as one pod sees them.
#[derive(Clone)]
pub(super) struct CompetingPods<'a> {
    /// What the pod itself takes of a node.
    pub own: Vector,
    /// How many pods of its own group each take `own` too.
    pub siblings: f64,
    /// By topology key, how many pods each close the whole domain that they go to, as anti-affinity does.
    pub closing: Map<&'a Name, f64>,
    /// All remaining pods, which only take resources.
    pub taking: Vec<Competitors>,
}

/// Competing pods that have the same footprint.
#[derive(Clone)]
pub(super) struct Competitors {
    pub each_takes: Vector,
    pub count: f64,
}

impl CompetingPods<'_> {
    /// Whether one of the nodes is sure to stay feasible for the pod.
    pub fn leave_one_of(&self, nodes: &[&NodeHeadroom<'_>]) -> bool {
        self.leave_a_slot(nodes) || self.leave_some_slack(nodes) || self.leave_a_slot_though_all_go_everywhere(nodes)
    }

    /// The sum over `taking` of one entry of a [`Vector`].
    fn taken_by_all(&self, dimension: usize) -> f64 {
        self.taking.iter().filter_map(|pods| Some(pods.each_takes.get(dimension)? * pods.count)).sum()
    }

    /// Counts slots as if all of `taking` went to every node at once. This bound suits a few small competitors.
    fn leave_a_slot_though_all_go_everywhere(&self, nodes: &[&NodeHeadroom<'_>]) -> bool {
        let taken = Vector::from_iter((0..self.own.len()).map(|dimension| self.taken_by_all(dimension)));
        let slots = |NodeHeadroom { node, free }: &NodeHeadroom<'_>| {
            let rest = NodeHeadroom { node, free: free.iter().zip(&taken).map(|(free, taken)| free - taken).collect() };
            rest.capacity(&self.own).floor().clamp(0.0, self.siblings + 1.0)
        };
        self.worth(nodes, slots) > self.siblings
    }

    /// Counts slots: a node is worth as many such pods as it could take. This bound is exact for siblings.
    fn leave_a_slot(&self, nodes: &[&NodeHeadroom<'_>]) -> bool {
        let most = self.siblings + 1.0;
        let slots = |headroom: &NodeHeadroom<'_>| headroom.capacity(&self.own).floor().clamp(0.0, most);
        // A resource matters only if the others could take more of it than those pods leave.
        let scale = Vector::from_iter(self.own.iter().enumerate().map(|(dimension, own)| {
            let taken = self.taken_by_all(dimension);
            let is_tight = |headroom: &&NodeHeadroom<'_>| {
                slots(headroom) > 0.0
                    && headroom.free.get(dimension).is_some_and(|free| free - slots(headroom) * own < taken)
            };
            if nodes.iter().any(is_tight) { *own } else { f64::INFINITY }
        }));
        let destroyed =
            self.taking.iter().map(|pods| largest_share(&pods.each_takes, &scale).ceil().min(most) * pods.count);
        self.worth(nodes, slots) > destroyed.sum::<f64>() + self.siblings
    }

    /// Counts slack: a node is worth what it has beyond the pod's need, as a share of the most that any node has.
    /// This bound suits many small competitors.
    fn leave_some_slack(&self, nodes: &[&NodeHeadroom<'_>]) -> bool {
        let slack = |headroom: &NodeHeadroom<'_>, dimension: usize| {
            let slack = headroom.free.get(dimension)? - self.own.get(dimension)?;
            if slack.is_finite() { Some(slack) } else { None }
        };
        let most = |dimension| nodes.iter().filter_map(|headroom| slack(headroom, dimension)).reduce(f64::max);
        let scale = Vector::from_iter(
            (0..self.own.len()).map(|dimension| most(dimension).map_or(f64::INFINITY, |most| most.max(1.0))),
        );
        let least_share = |headroom: &NodeHeadroom<'_>| {
            scale
                .iter()
                .enumerate()
                .filter_map(|(dimension, scale)| Some(slack(headroom, dimension)?.max(0.0) / scale))
                .fold(1.0, f64::min)
        };
        let destroyed = self.taking.iter().map(|pods| largest_share(&pods.each_takes, &scale) * pods.count);
        self.worth(nodes, least_share)
            > destroyed.sum::<f64>() + largest_share(&self.own, &scale) * self.siblings + ROUNDING
    }

    /// The worth of all nodes, less that of the best domains that `closing` could close. A node without the topology
    /// key is a domain by itself.
    fn worth(&self, nodes: &[&NodeHeadroom<'_>], worth_of: impl Fn(&NodeHeadroom<'_>) -> f64) -> f64 {
        let worths = nodes.iter().map(|headroom| (headroom.node, worth_of(headroom))).collect_vec();
        let closed = self.closing.iter().filter(|(_, count)| **count > 0.0).map(|(key, count)| {
            let domains = worths.iter().map(|(node, worth)| (node.labels.get(key).ok_or(&node.name), *worth));
            domains.into_grouping_map().sum().into_values().k_largest_by(*count as usize, f64::total_cmp).sum::<f64>()
        });
        worths.iter().map(|(_, worth)| worth).sum::<f64>() - closed.sum::<f64>()
    }
}

/// The largest share that `taken` is of `scale`, over all resources.
fn largest_share(taken: &[f64], scale: &[f64]) -> f64 {
    taken.iter().zip(scale).filter(|(taken, _)| **taken > 0.0).map(|(taken, scale)| taken / scale).fold(0.0, f64::max)
}
