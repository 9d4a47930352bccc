//! The replicas that have no node yet, summed up once for one pod's question.

use std::cell::OnceCell;

use super::reserved_storage::Optimism;
use crate::placement::capacity::UnplacedReplicas;
use crate::placement::filters::facts::Facts;
use crate::placement::filters::reason::Reason;
use crate::placement::index::{ClassEntry, NodeId, PoolId};
use crate::placement::model::{Bytes, Map, Set};

/// A pool that a replica could go to.
#[derive(Clone, Copy)]
pub(super) struct Spot {
    pub node: NodeId,
    pub pool: PoolId,
    /// Apart from other volumes' replicas that roam.
    pub available: Bytes,
    pub remote_replicas: Bytes,
}

/// For each outlook.
pub(super) type Cached<T> = [OnceCell<T>; Optimism::WithoutNominations as usize + 1];

/// Other volumes' replicas that roam.
#[derive(Default)]
pub(super) struct UnplacedReplicaTotals<'a> {
    /// What one replica of each volume of the class adds up to.
    pub by_class: Vec<(&'a ClassEntry, Bytes)>,
    /// Of those bytes, the ones whose volume has a replica in the pool already.
    pub placed: Map<PoolId, Bytes>,
    count: usize,
    bytes: Bytes,
    pub largest: Bytes,
    /// Nodes that are supposed to be gone.
    pub out: Set<NodeId>,
    /// By need, the roomiest first.
    pub roomiest: Cached<Vec<Vec<Spot>>>,
    pub overpromised: Cached<Vec<Vec<(NodeId, Bytes)>>>,
    /// For a pod whose node makes no difference.
    pub verdicts: Cached<Result<(), Reason>>,
}

impl<'a> UnplacedReplicaTotals<'a> {
    pub fn new(Facts { index, capacity, now, .. }: Facts<'a>) -> Self {
        let (mut unplaced_replicas, mut by_class) = (Self::default(), Map::<_, Bytes>::default());
        for (owner, UnplacedReplicas { class, bytes, count, .. }) in capacity.unplaced_replicas(now) {
            let bytes = Bytes::from(*bytes);
            *by_class.entry(class).or_default() += bytes;
            capacity
                .pools_of(owner)
                .iter()
                .for_each(|pool| *unplaced_replicas.placed.entry(*pool).or_default() += bytes);
            unplaced_replicas.largest = unplaced_replicas.largest.max(bytes);
            unplaced_replicas.count += *count as usize;
            unplaced_replicas.bytes += bytes * Bytes::from(*count);
        }
        unplaced_replicas
            .by_class
            .extend(by_class.into_iter().filter_map(|(class, bytes)| Some((index.classes().get(class)?, bytes))));
        unplaced_replicas
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Their number and their bytes.
    pub fn under(&self, optimism: Optimism) -> (usize, Bytes) {
        if optimism < Optimism::AfterAllOffers { (self.count, self.bytes) } else { (0, 0) }
    }
}
