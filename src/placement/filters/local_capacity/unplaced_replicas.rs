//! The replicas that have no node yet, summed up once for one pod's question.

use std::cell::OnceCell;

use super::reserved_storage::Outlook;
use crate::placement::capacity::Roamer;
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
    pub roaming: Bytes,
}

/// For each outlook.
pub(super) type Cached<T> = [OnceCell<T>; Outlook::WithoutNominations as usize + 1];

/// Other volumes' replicas that roam.
#[derive(Default)]
pub(super) struct Roamers<'a> {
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

impl<'a> Roamers<'a> {
    pub fn new(Facts { index, capacity, now, .. }: Facts<'a>) -> Self {
        let (mut roamers, mut by_class) = (Self::default(), Map::<_, Bytes>::default());
        for (payer, Roamer { class, bytes, count, .. }) in capacity.roamers(now) {
            let bytes = Bytes::from(*bytes);
            *by_class.entry(class).or_default() += bytes;
            capacity.pools_of(payer).iter().for_each(|pool| *roamers.placed.entry(*pool).or_default() += bytes);
            roamers.largest = roamers.largest.max(bytes);
            roamers.count += *count as usize;
            roamers.bytes += bytes * Bytes::from(*count);
        }
        roamers
            .by_class
            .extend(by_class.into_iter().filter_map(|(class, bytes)| Some((index.classes().get(class)?, bytes))));
        roamers
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Their number and their bytes.
    pub fn under(&self, outlook: Outlook) -> (usize, Bytes) {
        if outlook < Outlook::AfterAllOffers { (self.count, self.bytes) } else { (0, 0) }
    }
}
