//! Whether the replicas that go to nodes of the driver's choosing will find room.
//!
//! Until the driver shows where they went, each counts against every pool that it could go to.
//!
//! For example, a claim of 10 GiB needs 2 remote replicas, and three other nodes have 12, 15 and 40 GiB available. One
//! unplaced replica of 6 GiB could *spoil* the first node or the second, by leaving it less than 10 GiB. It cannot
//! spoil both, so `check_enough_nodes` finds the two nodes that it needs. Two such replicas could spoil both, and
//! the pod is refused. `check_promised_pools` then asks the reverse: whether the new replicas could shut out others.

use std::cmp::Reverse;

use itertools::Itertools;

use super::need::VolumeNeed;
use super::reserved_storage::Optimism;
use super::space::{LocalCapacity, Takes};
use super::unplaced_replicas::{Cached, OverpromisedNode, ReplicaSum, ReplicaTarget};
use crate::placement::capacity::Pool;
use crate::placement::filters::facts::Facts;
use crate::placement::filters::reason::Reason;
use crate::placement::index::{ClassEntry, NodeId, PoolId};
use crate::placement::model::{Bytes, Replication, Set};

impl LocalCapacity<'_> {
    /// The same filter, as if no replica could go to these nodes.
    pub fn without_nodes(mut self, out: &Set<NodeId>) -> Self {
        if self.needs.iter().any(|need| need.class.class.replication != Replication::None) {
            self.unplaced_replicas.nodes_out.extend(out);
        }
        self
    }

    /// The most bytes that other volumes' unplaced replicas could take from a pool and its shared pools.
    pub(super) fn unplaced_replica_bytes_in(&self, id: PoolId, optimism: Optimism) -> Bytes {
        let unplaced = &self.unplaced_replicas;
        if unplaced.under(optimism).count == 0 {
            return 0;
        }
        let pools = || self.facts.capacity.with_shared_pools(id).map(|(id, _)| id);
        let may_land = |class: &ClassEntry| {
            pools().filter_map(|id| self.facts.index.pools().get(id)).any(|pool| class.allows(pool))
        };
        let all: Bytes = unplaced.by_class.iter().filter(|(class, _)| may_land(class)).map(|(_, bytes)| bytes).sum();
        let already_here: Bytes = pools().filter_map(|id| unplaced.placed.get(&id)).sum();
        (all - already_here).max(0)
    }

    /// Checks that the pod's remote replicas find room, and take none that is promised to another claim.
    pub(super) fn check_replicas(&self, pod_node: NodeId, optimism: Optimism, takes: &Takes) -> Result<(), Reason> {
        let check = || {
            self.check_enough_nodes(pod_node, optimism, takes, 0)?;
            self.check_promised_pools(pod_node, optimism)
        };
        let is_alike_everywhere = takes.iter().all(|take| take.pools.is_empty() && take.volume.is_none());
        if is_alike_everywhere && let Some(verdict) = self.replica_cache.verdicts.get(optimism as usize) {
            return *verdict.get_or_init(check);
        }
        check()
    }

    /// The driver knows nothing of offers and pins, so a replica could take the space of a claim that has yet to land.
    ///
    /// It cannot if enough other nodes are sure to look roomier than that claim's pool.
    fn check_promised_pools(&self, pod_node: NodeId, optimism: Optimism) -> Result<(), Reason> {
        if optimism >= Optimism::AfterAllOffers {
            return Ok(());
        }
        let replicated = || self.needs.iter().enumerate().filter(|(_, need)| need.has_remote_replicas());
        for (position, need) in replicated() {
            let may_get_replica = |node| node != pod_node || !need.class.class.replication.needs_pods_node();
            let Some(at_risk) = self.overpromised(optimism, position).iter().find(|it| may_get_replica(it.node)) else {
                continue;
            };
            let siblings = replicated().filter(|(other, _)| *other != position);
            let of_siblings: Bytes = siblings.map(|(_, sibling)| Bytes::from(sibling.cost)).sum();
            let roomier = self
                .targets(optimism, position, pod_node)
                .filter(|target| target.available - target.unplaced - of_siblings > at_risk.reported_free);
            if roomier.unique_by(|target| target.node).count() < need.remote_replicas() {
                return Err(Reason::NoReplicas(position));
            }
        }
        Ok(())
    }

    /// The two overpromised nodes with the most reported free bytes. The second is in case the pod is on the first.
    fn overpromised(&self, optimism: Optimism, position: usize) -> &[OverpromisedNode] {
        let find = |position, need: &VolumeNeed<'_>| self.find_overpromised(optimism, position, need);
        self.cached(&self.replica_cache.overpromised, optimism, position, find)
    }

    /// A pool is overpromised if it has room for the need's replica, or for what it is promised to, but not for both.
    fn find_overpromised(&self, optimism: Optimism, position: usize, need: &VolumeNeed<'_>) -> Vec<OverpromisedNode> {
        let Facts { index, capacity, .. } = self.facts;
        let are_nodes_few = self.nodes_for_unplaced_replicas_are_few(optimism, position);
        let cost = Bytes::from(need.cost);
        let awaits_a_claim = |(id, pool): (PoolId, &Pool)| {
            pool.totals.pins > pool.totals.listed_pins || self.reserved.in_pool(index, id, optimism).bytes > 0
        };
        let awaits_a_replica =
            |id| are_nodes_few && self.unplaced_replica_bytes_in(id, optimism) > 0 && !need.may_do_with_one_node();
        let free_if_overpromised = |(id, pool): (PoolId, &Pool)| {
            let free = Bytes::from(pool.free()?);
            let is_promised = capacity.with_shared_pools(id).any(awaits_a_claim) || awaits_a_replica(id);
            let is_short = is_promised && free >= cost && self.available(id, need.class, optimism) < cost;
            if is_short && self.objection_to(pool, position, need).is_none() { Some(free) } else { None }
        };
        let nodes = index.nodes().iter().filter_map(|(node, entry)| {
            let pools = capacity.pools(entry.pools_for(&need.class.class.name));
            Some(OverpromisedNode { node, reported_free: pools.filter_map(free_if_overpromised).max()? })
        });
        nodes.k_largest_by_key(2, |node| node.reported_free).collect()
    }

    /// Whether the new replicas could leave the largest of the earlier ones without a node.
    fn nodes_for_unplaced_replicas_are_few(&self, optimism: Optimism, position: usize) -> bool {
        let targets = self.roomiest(optimism, position).iter();
        let large_enough = targets.filter(|target| target.available >= self.unplaced_replicas.largest);
        large_enough.unique_by(|target| target.node).count() <= self.replicas_in_all(optimism)
    }

    /// The number of the pod's own remote replicas, plus the unplaced ones of other volumes.
    fn replicas_in_all(&self, optimism: Optimism) -> usize {
        let own: usize = self.needs.iter().map(VolumeNeed::remote_replicas).sum();
        own + self.unplaced_replicas.under(optimism).count
    }

    /// Checks that each need's replicas find their nodes, in whatever order they come and wherever the others go.
    ///
    /// The others can spoil a node only by taking all that it has to spare, and each replica goes to one node.
    fn check_enough_nodes(
        &self,
        pod_node: NodeId,
        optimism: Optimism,
        takes: &Takes,
        taken_everywhere: Bytes,
    ) -> Result<(), Reason> {
        let is_provisioned = |position: usize| takes.get(position).is_none_or(|take| take.volume.is_none());
        let replicated = || {
            let needs = self.needs.iter().enumerate();
            needs.filter(|(position, need)| need.has_remote_replicas() && is_provisioned(*position))
        };
        for (position, need) in replicated() {
            // The replicas that compete with this need's: other volumes' unplaced ones, and the pod's other needs'.
            let mut competitors = self.unplaced_replicas.under(optimism);
            let mut of_siblings = 0; // One replica of each other need, which is the most that one node gets.
            for (_, sibling) in replicated().filter(|(other, _)| *other != position) {
                competitors.count += sibling.remote_replicas();
                competitors.bytes += Bytes::from(sibling.cost) * sibling.remote_replicas() as Bytes;
                of_siblings += Bytes::from(sibling.cost);
            }

            // What a pool has left after this replica, and after the volumes that the pod takes on its own node.
            let to_spare = |target: &ReplicaTarget| {
                let here = self.needs.iter().zip(takes).filter(|(_, take)| take.pools.contains(&target.pool));
                let taken_by_pod: Bytes = here.map(|(need, _)| Bytes::from(need.cost)).sum();
                target.available - taken_everywhere - taken_by_pod - Bytes::from(need.cost)
            };
            let fitting = self.targets(optimism, position, pod_node).filter(|target| to_spare(target) >= 0);
            let fitting_by_node = fitting.into_group_map_by(|target| target.node);

            let can_be_spoiled = |target: &&ReplicaTarget| to_spare(target) < target.unplaced + of_siblings;
            let spoilable = fitting_by_node.values().filter(|targets| targets.iter().all(can_be_spoiled));
            let costs = spoilable.map(|targets| targets.iter().map(|target| to_spare(target) + 1).sum());
            let spoiled = most_nodes_spoiled(costs, competitors);

            let required = if need.may_do_with_one_node() { 1 } else { need.remote_replicas() };
            if fitting_by_node.len() - spoiled < required {
                return Err(Reason::NoReplicas(position));
            }
        }
        Ok(())
    }

    /// Whether the replicas find their nodes in a what-if, in which other pods may take so many bytes of every pool.
    pub fn has_room_for_replicas(&self, pod_node: NodeId, taken_everywhere: Bytes) -> bool {
        self.check_enough_nodes(pod_node, Optimism::Now, &Takes::new(), taken_everywhere).is_ok()
            && self.check_replica_rules(pod_node, Optimism::Now, taken_everywhere).is_ok()
    }

    /// The pool and the bytes of each replica that is not on the pod's node. The drivers favour the roomiest nodes.
    pub fn replica_pools(&self, pod_node: NodeId) -> Vec<(PoolId, u64)> {
        let mut taken = Vec::<(PoolId, u64)>::new();
        for (position, need) in self.needs.iter().enumerate().rev().filter(|(_, need)| need.has_remote_replicas()) {
            if let Some(pools) = self.pools_by_rules(position, pod_node, Optimism::Now, 0) {
                taken.extend(pools.into_iter().map(|pool| (pool, need.cost)));
                continue;
            }
            let left = |target: &ReplicaTarget| {
                let earlier = taken.iter().filter(|(pool, _)| *pool == target.pool);
                target.available - earlier.map(|(_, bytes)| Bytes::from(*bytes)).sum::<Bytes>()
            };
            let fitting =
                self.targets(Optimism::Now, position, pod_node).filter(|target| left(target) >= need.cost.into());
            let best = fitting.sorted_by_key(|target| Reverse(left(target))).unique_by(|target| target.node);
            taken.extend(best.take(need.remote_replicas()).map(|target| (target.pool, need.cost)));
        }
        taken
    }

    /// The roomiest pools for a need's remote replicas, without the pod's node if that has a copy of its own.
    fn targets(&self, optimism: Optimism, position: usize, pod_node: NodeId) -> impl Iterator<Item = &ReplicaTarget> {
        let has_local_copy =
            self.needs.get(position).is_some_and(|need| need.class.class.replication.needs_pods_node());
        self.roomiest(optimism, position).iter().filter(move |target| !has_local_copy || target.node != pod_node)
    }

    /// The cluster's roomiest pools for a need: no more than the replicas could use up, however many nodes there are.
    fn roomiest(&self, optimism: Optimism, position: usize) -> &[ReplicaTarget] {
        let find = |position, need: &VolumeNeed<'_>| self.find_roomiest(optimism, position, need);
        self.cached(&self.replica_cache.roomiest, optimism, position, find)
    }

    fn find_roomiest(&self, optimism: Optimism, position: usize, need: &VolumeNeed<'_>) -> Vec<ReplicaTarget> {
        let class = &need.class.class;
        let eligible = self.facts.index.nodes().iter().filter(|(id, entry)| {
            !self.unplaced_replicas.nodes_out.contains(id)
                && (!class.replication.needs_pods_node() || class.allows(&entry.node))
        });
        let target = |node, pool| {
            let unplaced = self.unplaced_replica_bytes_in(pool, optimism);
            ReplicaTarget { node, pool, available: self.available(pool, need.class, optimism) + unplaced, unplaced }
        };
        let best_of_each_node = eligible.flat_map(|(node, entry)| {
            let pools = self.facts.capacity.pools(entry.pools_for(&class.name));
            let open = pools.filter(|(_, pool)| self.objection_to(pool, position, need).is_none());
            open.map(|(pool, _)| target(node, pool)).k_largest_by_key(self.needs.len(), |target| target.available)
        });
        let most = (self.replicas_in_all(optimism) + 1).saturating_mul(self.needs.len());
        best_of_each_node.k_largest_relaxed_by_key(most, |target| target.available).collect()
    }

    /// One need's list in a cache. The first call at each level runs `find` for all needs with replicas.
    pub(super) fn cached<'s, T>(
        &self,
        cache: &'s Cached<Vec<Vec<T>>>,
        optimism: Optimism,
        position: usize,
        find: impl Fn(usize, &VolumeNeed<'_>) -> Vec<T>,
    ) -> &'s [T] {
        let Some(cell) = cache.get(optimism as usize) else { return &[] };
        let lists = cell.get_or_init(|| {
            let needs = self.needs.iter().enumerate();
            needs
                .map(
                    |(at, need)| {
                        if need.class.class.replication != Replication::None { find(at, need) } else { Vec::new() }
                    },
                )
                .collect()
        });
        lists.get(position).map_or(&[], Vec::as_slice)
    }
}

/// How many nodes the competing replicas can spoil at worst. `costs` has the bytes that it takes to spoil each node.
fn most_nodes_spoiled(costs: impl Iterator<Item = Bytes>, competitors: ReplicaSum) -> usize {
    let mut bytes_left = competitors.bytes;
    let mut spoiled = 0;
    for cost in costs.sorted().take(competitors.count) {
        if cost > bytes_left {
            break;
        }
        bytes_left -= cost;
        spoiled += 1;
    }
    spoiled
}
