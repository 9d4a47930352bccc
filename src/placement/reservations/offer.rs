//! What is held on the nodes that a verb has passed, until the scheduler's choice is seen: bytes, and requests.
//!
//! The scheduler does not say which node it chose, so an offer holds the pod's bytes on every node that passed. If only
//! an offer younger than 1 s keeps the next pod from a node, filter waits for it to close. An offer shrinks to one node
//! when a claim is pinned, or the pod is nominated or bound. It ends when the pod fails, is deleted or is filtered
//! again, and after 30 s. A pod with only some of its claims pinned keeps space for the rest for 30 s.
//!
//! One flaw is known. If an attempt fails within 250 ms of filter while the watch of claims is behind, Berth may still
//! rely on the scheduler to remember that pod, so a sibling can get the same node.

use crate::placement::index::{Index, NodeId, NodeSet, PoolEntry, VolumeId};
use crate::placement::model::durations::YOUNG_OFFER;
use crate::placement::model::{Claim, Key, Name, Pod, Time, Uid};
use crate::placement::store::IdSet;

/// What one claim would take on any of an offer's nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct StorageReservation {
    pub claim: Key,
    /// Absent for an ephemeral claim that has not been seen yet.
    pub uid: Option<Uid>,
    pub class: Name,
    pub bytes: u64,
    pub pools: IdSet<PoolEntry>,
    /// Existing volumes that the claim would take instead of bytes.
    pub volumes: Vec<VolumeId>,
    /// On some node the driver has a choice of pools.
    pub floating: bool,
    /// Its replicas may go to any of the pools, whichever node the pod gets.
    pub has_remote_replicas: bool,
}

/// The bytes that a pod's claims would take, held on all of the nodes that filter or preempt has passed.
#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub pod: Pod,
    pub made: Time,
    pub nodes: NodeSet,
    pub storage: Vec<StorageReservation>,
    /// When the last finished read of its claims began.
    pub last_read: Option<Time>,
    /// When its claims are next read from the API server. Absent while a read is under way.
    pub(super) next_read: Option<Time>,
    /// If a read from then on finds no pin, its gang is not complete.
    pub(super) idle_from: Time,
    /// Its pod has been deleted, and until then an ephemeral claim may have come and gone without the watch showing it.
    pub(super) unseen_until: Time,
}

impl Offer {
    pub fn new(pod: &Pod, nodes: NodeSet, storage: Vec<StorageReservation>, made: Time) -> Box<Self> {
        Box::new(Self {
            pod: pod.clone(),
            made,
            nodes,
            storage,
            last_read: None,
            next_read: Some(Time::NEVER),
            idle_from: Time::NEVER,
            unseen_until: Time::LONG_AGO,
        })
    }

    pub fn holds_something(&self) -> bool {
        self.nodes.count() > 0 && !self.storage.is_empty()
    }

    /// Whether it is likely to close so soon that filter should wait for that.
    pub fn is_young(&self, now: Time) -> bool {
        now < self.made + YOUNG_OFFER
    }

    /// Whether it is known to wait for more members of its gang.
    pub fn is_idle(&self) -> bool {
        self.last_read >= Some(self.idle_from)
    }

    /// Brings the next read of its claims forward to `at`, unless one is under way.
    pub(super) fn read_by(&mut self, at: Time) {
        self.next_read = self.next_read.map(|due| due.min(at));
    }

    /// Gives up every node but this one. A claim with remote replicas keeps all of its pools.
    pub(super) fn narrow(&mut self, index: &Index, node: NodeId) {
        self.nodes = index.nodes().set_of([node]);
        for reservation in self.storage.iter_mut().filter(|reservation| !reservation.has_remote_replicas) {
            let pools = index.nodes().get(node).into_iter().flat_map(|entry| &entry.pools);
            reservation.pools = index.pools().set_of(pools.copied().filter(|pool| reservation.pools.contains(*pool)));
        }
    }

    /// Stops holding bytes for the claim, and returns whether it held any.
    pub(super) fn release(&mut self, claim: &Claim) -> bool {
        let is_same_claim = |reservation: &mut StorageReservation| {
            reservation.uid.map_or(claim.is_owned_by(self.pod.uid), |uid| uid == claim.uid)
        };
        self.storage.extract_if(.., |it| it.claim == claim.key && is_same_claim(it)).count() > 0
    }
}

/// The nodes on which filter has passed a pod, and where its requests count until one is chosen.
#[derive(Clone, Debug, PartialEq)]
pub struct Pass {
    pub pod: Pod,
    pub nodes: NodeSet,
    /// The node that the scheduler is known to have chosen.
    pub node: Option<NodeId>,
    pub made: Time,
}
