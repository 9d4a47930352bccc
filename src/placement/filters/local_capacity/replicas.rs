//! Replicas that go to nodes of the driver's choosing.
//!
//! Until the driver shows where they went, each counts against every pool that it could go to.

use std::cmp::Reverse;

use itertools::Itertools;

use super::need::VolumeNeed;
use super::reserved_storage::Optimism;
use super::space::{LocalCapacity, Take, Takes};
use super::unplaced_replicas::{Cached, Spot};
use crate::placement::capacity::Pool;
use crate::placement::filters::facts::Facts;
use crate::placement::filters::reason::Reason;
use crate::placement::index::{ClassEntry, NodeEntry, NodeId, PoolId};
use crate::placement::model::{Bytes, Set};

impl VolumeNeed<'_> {
    pub fn has_remote_replicas(&self) -> bool {
        self.class.is_metered() && self.class.class.replication.remote_replicas() > 0
    }
}

impl LocalCapacity<'_> {
    /// As if no replica could go to these nodes.
    pub fn without_nodes(mut self, out: &Set<NodeId>) -> Self {
        if self.needs.iter().any(VolumeNeed::has_remote_replicas) {
            self.unplaced_replicas.out.extend(out);
        }
        self
    }

    pub(super) fn unplaced_replica_bytes_in(&self, id: PoolId, optimism: Optimism) -> Bytes {
        if self.unplaced_replicas.under(optimism).0 == 0 {
            return 0;
        }
        let store = || self.facts.capacity.with_shared_pools(id).map(|(id, _)| id);
        let may_land =
            |class: &ClassEntry| store().filter_map(|id| self.facts.index.pools().get(id)).any(|it| class.allows(it));
        let all: Bytes =
            self.unplaced_replicas.by_class.iter().filter(|(class, _)| may_land(class)).map(|(_, bytes)| bytes).sum();
        (all - store().filter_map(|id| self.unplaced_replicas.placed.get(&id)).sum::<Bytes>()).max(0)
    }

    pub(super) fn check_replicas(&self, own: NodeId, optimism: Optimism, takes: &Takes) -> Result<(), Reason> {
        let is_alike_everywhere = takes.iter().all(|it| it.pools.is_empty() && it.volume.is_none());
        let check =
            || self.weigh_replicas(own, optimism, takes, 0).and_then(|()| self.check_promised_pools(own, optimism));
        match self.unplaced_replicas.verdicts.get(optimism as usize).filter(|_| is_alike_everywhere) {
            Some(verdict) => *verdict.get_or_init(check),
            None => check(),
        }
    }

    /// The driver knows nothing of offers and pins, so a replica could take the room of a claim that has yet to land.
    ///
    /// It cannot if enough other nodes are sure to look roomier than that claim's pool.
    fn check_promised_pools(&self, own: NodeId, optimism: Optimism) -> Result<(), Reason> {
        let remote_replicas = self
            .needs
            .iter()
            .enumerate()
            .filter(|(_, it)| it.has_remote_replicas() && optimism < Optimism::AfterAllOffers);
        for (position, need) in remote_replicas.clone() {
            let replication = &need.class.class.replication;
            let is_candidate = |(node, _): &&(NodeId, Bytes)| *node != own || !replication.needs_pods_node();
            let Some((_, lure)) = self.overpromised(optimism, position).iter().find(is_candidate) else {
                continue;
            };
            let of_siblings: Bytes = remote_replicas
                .clone()
                .filter(|(other, _)| *other != position)
                .map(|(_, it)| Bytes::from(it.cost))
                .sum();
            let roomier = self
                .spots(optimism, position, own)
                .filter(|it| it.available - it.remote_replicas - of_siblings > *lure);
            if roomier.unique_by(|it| it.node).count() < replication.remote_replicas() as usize {
                return Err(Reason::NoReplicas(position));
            }
        }
        Ok(())
    }

    /// The two nodes with the highest figure for a pool that holds either a replica or what it is promised to.
    fn overpromised(&self, optimism: Optimism, position: usize) -> &[(NodeId, Bytes)] {
        let Facts { index, capacity, .. } = self.facts;
        let of_need = |(position, need): (usize, &VolumeNeed<'_>)| {
            let are_few = self.nodes_for_unplaced_replicas_are_few(optimism, position);
            let is_awaited = |(id, pool): (PoolId, &Pool)| {
                pool.totals.pins > pool.totals.listed_pins || self.holds.on(index, id, optimism).bytes > 0
            };
            let figure_if_short = |(id, pool): (PoolId, &Pool)| {
                let is_promised = capacity.with_shared_pools(id).any(is_awaited)
                    || (are_few && self.unplaced_replica_bytes_in(id, optimism) > 0 && !self.starts_degraded(need, id));
                let (free, cost) = (Bytes::from(pool.free()?), Bytes::from(need.cost));
                let is_short = is_promised && free >= cost && self.available(id, need.class, optimism) < cost;
                (is_short && self.objection_to(pool, position, need).is_none()).then_some(free)
            };
            let of_node = |(node, entry): (NodeId, &NodeEntry)| {
                Some((node, capacity.pools(entry.pools_for(&need.class.class.name)).filter_map(figure_if_short).max()?))
            };
            let nodes = index.nodes().iter().take_while(|_| need.has_remote_replicas());
            nodes.filter_map(of_node).k_largest_by_key(2, |(_, free)| *free).collect()
        };
        self.cached(&self.unplaced_replicas.overpromised, optimism, position, of_need)
    }

    /// Whether the new replicas could leave the largest of the earlier ones without a node.
    fn nodes_for_unplaced_replicas_are_few(&self, optimism: Optimism, position: usize) -> bool {
        let spots = self.roomiest(optimism, position).iter();
        let nodes = spots.filter(|it| it.available >= self.unplaced_replicas.largest).unique_by(|it| it.node);
        nodes.count() <= self.replicas_in_all(optimism)
    }

    /// The pod's own, and the earlier ones that roam.
    fn replicas_in_all(&self, optimism: Optimism) -> usize {
        let own = self.needs.iter().map(|need| need.class.class.replication.remote_replicas() as usize);
        own.sum::<usize>() + self.unplaced_replicas.under(optimism).0
    }

    /// Whether each need's replicas find their nodes, in whatever order they come and wherever the others go.
    ///
    /// The others can spoil a node only by taking all that it has to spare, and each replica goes to one node.
    fn weigh_replicas(
        &self,
        own: NodeId,
        optimism: Optimism,
        takes: &Takes,
        taken_everywhere: Bytes,
    ) -> Result<(), Reason> {
        let is_made = |position| takes.get(position).is_none_or(|take: &Take| take.volume.is_none());
        let remote_replicas = || {
            self.needs.iter().enumerate().filter(|(position, need)| need.has_remote_replicas() && is_made(*position))
        };
        for (position, need) in remote_replicas() {
            let siblings = || {
                remote_replicas()
                    .filter(|(other, _)| *other != position)
                    .map(|(_, it)| (it.cost, it.class.class.replication.remote_replicas()))
            };
            let add = |(all, sum), (bytes, count): (u64, u32)| {
                (all + count as usize, sum + Bytes::from(bytes) * Bytes::from(count))
            };
            let (competitors, mut budget) = siblings().fold(self.unplaced_replicas.under(optimism), add);
            let of_siblings: Bytes = siblings().map(|(bytes, _)| Bytes::from(bytes)).sum();
            let to_spare = |it: &Spot| {
                let here = self.needs.iter().zip(takes).filter(|(_, take)| take.pools.contains(&it.pool));
                it.available
                    - taken_everywhere
                    - here.chain([(need, &Take::default())]).map(|(it, _)| Bytes::from(it.cost)).sum::<Bytes>()
            };
            let fitting =
                self.spots(optimism, position, own).filter(|it| to_spare(it) >= 0).into_group_map_by(|it| it.node);
            let cost_of_spoiling = |spots: &Vec<&Spot>| {
                let is_possible = spots.iter().all(|it| to_spare(it) < it.remote_replicas + of_siblings);
                is_possible.then(|| spots.iter().map(|it| to_spare(it) + 1).sum::<Bytes>())
            };
            let cheapest = fitting.values().filter_map(cost_of_spoiling).sorted().take(competitors);
            let spoiled = cheapest.take_while(|cost| {
                budget -= cost;
                budget >= 0
            });
            let starts_degraded = fitting.values().flatten().any(|it| self.starts_degraded(need, it.pool));
            if fitting.len() - spoiled.count()
                < if starts_degraded { 1 } else { need.class.class.replication.remote_replicas() as usize }
            {
                return Err(Reason::NoReplicas(position));
            }
        }
        Ok(())
    }

    /// The same for a what-if, in which other pods may take so much of every node.
    pub fn has_room_for_replicas(&self, own: NodeId, taken_everywhere: Bytes) -> bool {
        self.weigh_replicas(own, Optimism::Now, &Takes::new(), taken_everywhere).is_ok()
    }

    /// The pool and the bytes of each replica that is not on the pod's node. The drivers favour the roomiest nodes.
    pub fn replica_pools(&self, own: NodeId) -> Vec<(PoolId, u64)> {
        let mut taken = Vec::<(PoolId, u64)>::new();
        for (position, need) in self.needs.iter().enumerate().rev().filter(|(_, need)| need.has_remote_replicas()) {
            let left = |it: &Spot| {
                it.available
                    - taken.iter().filter(|(id, _)| *id == it.pool).map(|(_, bytes)| Bytes::from(*bytes)).sum::<Bytes>()
            };
            let fitting = self.spots(Optimism::Now, position, own).filter(|it| left(it) >= need.cost.into());
            let best = fitting.sorted_by_key(|it| Reverse(left(it))).unique_by(|it| it.node);
            taken.extend(
                best.take(need.class.class.replication.remote_replicas() as usize).map(|it| (it.pool, need.cost)),
            );
        }
        taken
    }

    fn starts_degraded(&self, need: &VolumeNeed<'_>, pool: PoolId) -> bool {
        let figure = self.facts.capacity.pool(pool).and_then(|pool| pool.figure.as_ref());
        need.class.allocator().zip(figure).is_some_and(|(it, figure)| it.starts_degraded(&figure.traits))
    }

    fn spots(&self, optimism: Optimism, position: usize, own: NodeId) -> impl Iterator<Item = &Spot> {
        let is_apart = self.needs.get(position).is_some_and(|need| need.class.class.replication.needs_pods_node());
        self.roomiest(optimism, position).iter().filter(move |it| !is_apart || it.node != own)
    }

    /// No more pools than the replicas could use up, however many nodes there are.
    fn roomiest(&self, optimism: Optimism, position: usize) -> &[Spot] {
        let of_need = |(position, need): (usize, &VolumeNeed<'_>)| {
            let class = &need.class.class;
            let nodes = self.facts.index.nodes().iter().take_while(|_| need.has_remote_replicas());
            let eligible = nodes.filter(|(id, it)| {
                !self.unplaced_replicas.out.contains(id)
                    && (!class.replication.needs_pods_node() || class.allows(&it.node))
            });
            let best_of = |(node, entry): (NodeId, &NodeEntry)| {
                let pools = self.facts.capacity.pools(entry.pools_for(&class.name));
                let open = pools.filter(|(_, pool)| self.objection_to(pool, position, need).is_none());
                let describe = |(pool, _)| {
                    let remote_replicas = self.unplaced_replica_bytes_in(pool, optimism);
                    Spot {
                        node,
                        pool,
                        available: self.available(pool, need.class, optimism) + remote_replicas,
                        remote_replicas,
                    }
                };
                open.map(describe).k_largest_by_key(self.needs.len(), |it| it.available)
            };
            let most = (self.replicas_in_all(optimism) + 1).saturating_mul(self.needs.len());
            eligible.flat_map(best_of).k_largest_relaxed_by_key(most, |it| it.available).collect()
        };
        self.cached(&self.unplaced_replicas.roomiest, optimism, position, of_need)
    }

    fn cached<'s, T>(
        &self,
        cache: &'s Cached<Vec<Vec<T>>>,
        optimism: Optimism,
        position: usize,
        of_need: impl FnMut((usize, &VolumeNeed<'_>)) -> Vec<T>,
    ) -> &'s [T] {
        let derive = || self.needs.iter().enumerate().map(of_need).collect();
        cache.get(optimism as usize).and_then(|it| it.get_or_init(derive).get(position)).map_or(&[], |it| it)
    }
}
