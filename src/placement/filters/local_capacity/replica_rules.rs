//! Whether a volume's replicas can be placed as their class's rules demand: in one zone, in different ones, or several on
//! a node.
//!
//! It places them as the drivers do, each in the roomiest pool that the earlier ones leave open. `replicas` has made sure
//! that other volumes cannot take that room.

use std::cmp::Reverse;

use itertools::Itertools;

use super::need::VolumeNeed;
use super::reserved_storage::Optimism;
use super::space::LocalCapacity;
use crate::placement::filters::Reason;
use crate::placement::index::{NodeId, PoolId};
use crate::placement::model::{Bytes, Name, Names, ReplicaRules, ReplicaSharing, Replication, Shared};

/// More than any driver allows. It bounds the work that a class can cause.
const MAX_REPLICAS: usize = 32;

/// A pool that a replica could go to.
pub(super) struct RuledTarget {
    node: NodeId,
    pool: PoolId,
    available: Bytes,
    /// Its value for each of the class's `on_different` labels. A node that lacks one differs from every other.
    different: Vec<Option<Name>>,
    /// Its values of the class's `on_same` labels.
    same: Names,
}

impl VolumeNeed<'_> {
    /// Whether it takes more than counting the nodes with room, which `replicas` does for remote replicas.
    fn has_replica_rules(&self) -> bool {
        let class = &self.class.class;
        let ReplicaRules { starts_degraded, may_share, on_different, on_same, .. } = &class.replicas;
        let has_rules = *may_share != ReplicaSharing::Nothing || !on_different.is_empty() || !on_same.is_empty();
        let is_summed = matches!(class.replication, Replication::Summed(..));
        self.class.is_metered() && class.replication.count() > 1 && !starts_degraded && (has_rules || is_summed)
    }
}

impl LocalCapacity<'_> {
    /// `taken_everywhere` is the bytes that other pods may take of every pool.
    pub(super) fn check_replica_rules(
        &self,
        pod_node: NodeId,
        optimism: Optimism,
        taken_everywhere: Bytes,
    ) -> Result<(), Reason> {
        for (position, need) in self.needs.iter().enumerate() {
            if need.has_replica_rules() && self.pools_by_rules(position, pod_node, optimism, taken_everywhere).is_none()
            {
                return Err(Reason::NoReplicas(position));
            }
        }
        Ok(())
    }

    /// The pool of each replica that is not beside the pod. `None` if some find none, or if the need has no rules.
    pub(super) fn pools_by_rules(
        &self,
        position: usize,
        pod_node: NodeId,
        optimism: Optimism,
        taken_everywhere: Bytes,
    ) -> Option<Vec<PoolId>> {
        let need = self.needs.get(position).filter(|need| need.has_replica_rules())?;
        let find = |position, need: &VolumeNeed<'_>| self.ruled_targets(optimism, position, need);
        let targets = self.cached(&self.replica_cache.ruled, optimism, position, find);
        let beside = match need.class.class.replication {
            Replication::Beside(_) => Some(self.target_on(pod_node, optimism, position, need).next()?),
            _ => None,
        };
        let mut groups = targets.chunk_by(|a, b| a.same == b.same);
        let placed = match &beside {
            Some(beside) => {
                let start = targets.partition_point(|target| target.same < beside.same);
                let end = targets.partition_point(|target| target.same <= beside.same);
                place(need, vec![beside], targets.get(start..end)?, taken_everywhere)
            }
            None => groups.find_map(|group| place(need, Vec::new(), group, taken_everywhere)),
        };
        Some(placed?.iter().skip(usize::from(beside.is_some())).map(|target| target.pool).collect())
    }

    /// Sorted by their `on_same` values, and then with the roomiest first.
    fn ruled_targets(&self, optimism: Optimism, position: usize, need: &VolumeNeed<'_>) -> Vec<RuledTarget> {
        if !need.has_replica_rules() {
            return Vec::new();
        }
        let nodes = self.facts.index.nodes().iter().map(|(id, _)| id);
        let staying = nodes.filter(|id| !self.unplaced_replicas.nodes_out.contains(id));
        let targets = staying.flat_map(|node| self.target_on(node, optimism, position, need));
        targets.sorted_by_key(|target| (target.same.clone(), Reverse(target.available))).collect()
    }

    /// The node's pools that have room for a replica, if its labels allow one.
    fn target_on(
        &self,
        node: NodeId,
        optimism: Optimism,
        position: usize,
        need: &VolumeNeed<'_>,
    ) -> impl Iterator<Item = RuledTarget> {
        let rules = &need.class.class.replicas;
        let entry = self.facts.index.nodes().get(node);
        let pools =
            entry.into_iter().flat_map(|entry| self.facts.capacity.pools(entry.pools_for(&need.class.class.name)));
        pools.filter(move |(_, pool)| self.objection_to(pool, position, need).is_none()).filter_map(
            move |(id, pool)| {
                let value_of = |key| pool.reported.as_ref()?.traits.get(key).or(entry?.node.labels.get(key)).cloned();
                let same = rules
                    .on_same
                    .iter()
                    .map(|(key, wanted)| value_of(key).filter(|value| wanted.as_ref().is_none_or(|it| it == value)));
                let target = RuledTarget {
                    node,
                    pool: id,
                    available: self.available(id, need.class, optimism),
                    different: rules.on_different.iter().map(value_of).collect(),
                    same: Shared::new(same.collect::<Option<_>>()?),
                };
                if target.available >= need.cost.into() { Some(target) } else { None }
            },
        )
    }
}

/// Adds to the replicas that are `placed` until the volume has all. `None` if the targets run out first.
fn place<'t>(
    need: &VolumeNeed<'_>,
    mut placed: Vec<&'t RuledTarget>,
    targets: &'t [RuledTarget],
    taken_everywhere: Bytes,
) -> Option<Vec<&'t RuledTarget>> {
    let class = &need.class.class;
    let count = class.replication.count() as usize;
    // A sum over several nodes is one pool, and the need's cost has all replicas in it.
    let is_summed = matches!(class.replication, Replication::Summed(..));
    if count > MAX_REPLICAS {
        return None;
    }
    while placed.len() < count {
        let may_take = |target: &&RuledTarget| {
            let in_pool = if is_summed { 0 } else { placed.iter().filter(|other| other.pool == target.pool).count() };
            let has_room = target.available - taken_everywhere >= Bytes::from(need.cost) * (in_pool as Bytes + 1);
            has_room && placed.iter().all(|other| may_go_together(class.replicas.may_share, target, other))
        };
        // The drivers put a second replica on a node or a disk only if they must.
        let elsewhere =
            targets.iter().filter(may_take).find(|target| placed.iter().all(|other| other.node != target.node));
        placed.push(elsewhere.or_else(|| targets.iter().find(may_take))?);
    }
    Some(placed)
}

fn may_go_together(may_share: ReplicaSharing, a: &RuledTarget, b: &RuledTarget) -> bool {
    let is_apart = match may_share {
        ReplicaSharing::Nothing => a.node != b.node,
        ReplicaSharing::Node => a.pool != b.pool,
        ReplicaSharing::Disk => true,
    };
    is_apart && a.different.iter().zip(&b.different).all(|(a, b)| a.is_none() || a != b)
}
