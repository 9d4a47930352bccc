//! The replicas that have no node yet, summed up once for one pod, and what `replicas` caches about them.

use std::cell::OnceCell;

use super::replica_rules::RuledTarget;
use super::reserved_storage::Optimism;
use crate::placement::capacity::UnplacedReplicas;
use crate::placement::filters::facts::Facts;
use crate::placement::filters::reason::Reason;
use crate::placement::index::{ClassEntry, NodeId, PoolId};
use crate::placement::model::{Bytes, Map, Set};

/// A pool that a replica could go to.
#[derive(Clone, Copy)]
pub(super) struct ReplicaTarget {
    pub node: NodeId,
    pub pool: PoolId,
    /// The bytes that the replica may take if no unplaced replica of another volume lands here.
    pub available: Bytes,
    /// The bytes of those unplaced replicas that could land here.
    pub unplaced: Bytes,
}

/// A node with a pool that looks free enough for a replica to the driver, although its space is promised to others.
pub(super) struct OverpromisedNode {
    pub node: NodeId,
    pub reported_free: Bytes,
}

/// A value for each level of optimism, derived when it is first asked for.
pub(super) type Cached<T> = [OnceCell<T>; Optimism::WithoutNominations as usize + 1];

/// Results that take a walk over all nodes, and are the same whichever node is being checked.
#[derive(Default)]
pub(super) struct ReplicaCache {
    /// For each need, its roomiest targets, in descending order.
    pub roomiest: Cached<Vec<Vec<ReplicaTarget>>>,
    /// For each need whose replicas have rules, every pool with room for one, the roomiest first.
    pub ruled: Cached<Vec<Vec<RuledTarget>>>,
    /// For each need, the overpromised nodes that look roomiest to the driver.
    pub overpromised: Cached<Vec<Vec<OverpromisedNode>>>,
    /// The outcome of the whole check of replicas, for a pod that takes nothing on its own node.
    pub verdicts: Cached<Result<(), Reason>>,
}

/// A number of replicas, and their bytes together.
#[derive(Clone, Copy, Default)]
pub(super) struct ReplicaSum {
    pub count: usize,
    pub bytes: Bytes,
}

/// The replicas of other pods' volumes for which the driver has yet to show a node.
#[derive(Default)]
pub(super) struct UnplacedReplicaTotals<'a> {
    /// For each class, the bytes of one replica of each such volume. No pool gets two replicas of a volume.
    pub by_class: Vec<(&'a ClassEntry, Bytes)>,
    /// For each pool, the part of `by_class` that cannot land there, as the volume has a replica there already.
    pub placed: Map<PoolId, Bytes>,
    all: ReplicaSum,
    /// The bytes of the largest replica.
    pub largest: Bytes,
    /// The nodes that a what-if has lost or drained. They take no replica.
    pub nodes_out: Set<NodeId>,
}

impl<'a> UnplacedReplicaTotals<'a> {
    pub fn new(Facts { index, capacity, now, .. }: Facts<'a>) -> Self {
        let mut totals = Self::default();
        let mut by_class = Map::<_, Bytes>::default();
        for (owner, UnplacedReplicas { class, bytes, count, .. }) in capacity.unplaced_replicas(now) {
            let bytes = Bytes::from(*bytes);
            *by_class.entry(class).or_default() += bytes;
            for pool in capacity.pools_of(owner) {
                *totals.placed.entry(*pool).or_default() += bytes;
            }
            totals.largest = totals.largest.max(bytes);
            totals.all.count += *count as usize;
            totals.all.bytes += bytes * Bytes::from(*count);
        }
        for (name, bytes) in by_class {
            if let Some(class) = index.classes().get(name) {
                totals.by_class.push((class, bytes));
            }
        }
        totals
    }

    pub fn is_empty(&self) -> bool {
        self.all.count == 0
    }

    /// The replicas that still count at this level. They stop counting when offers do.
    pub fn under(&self, optimism: Optimism) -> ReplicaSum {
        if optimism < Optimism::AfterAllOffers { self.all } else { ReplicaSum::default() }
    }
}
