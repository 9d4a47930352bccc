//! The reads and writes that the core asks for, and how they can turn out.

use crate::placement::model::{Key, Name, Pod, Record, Requests, ReservationNote, Uid};
use crate::placement::reservations::ReservationId;

/// One thing to do in the cluster.
#[derive(Clone, Debug)]
pub enum Effect {
    /// Read an offer's claims, and answer with `State::offer_read`.
    ReadOffer(ReservationId, Vec<Key>),
    /// Answer with `State::record_written`.
    Record(RecordWrite),
    /// Write to a claim, which makes the scheduler retry refused pods. Answer with `State::claim_woken`.
    WakeClaim(Wake),
    /// Write to a pod that a claim's change did not bring back. With a version, nominate it to a node that does not
    /// exist: one that filter never saw waits for the scheduler's own plugins, which newer releases wake for few
    /// events, and the end of a nomination is one.
    WakePod(Wake),
    /// Nominate a pod to this node, and wake it.
    Steer(Wake, Name),
    /// Take off a pod what `WakePod` or `Steer` wrote. With a version, that includes the nomination.
    Unmark(Wake),
    /// Create a reservation pod and nominate it. Answer this and the next two with `State::reservation_pod_written`.
    Reserve(Box<ReservationPod>),
    /// Nominate a reservation pod again, and give it this note.
    Renew(Key, Box<ReservationNote>),
    /// Delete a reservation pod.
    Release(Key, Uid, Box<ReservationNote>),
    /// Create a pod with these ports on a node that does not exist, and delete it. Every release of every scheduler
    /// takes that for room that has become free.
    Nudge(Requests),
}

impl Effect {
    /// A nudge that makes the schedulers retry this pod.
    pub(super) fn nudge_for(pod: &Pod) -> Self {
        Self::Nudge(Requests { ports: pod.requests.ports.clone(), ..Requests::default() })
    }
}

/// A record to write into a claim's annotation.
#[derive(Clone, Debug)]
pub struct RecordWrite {
    pub claim: Key,
    /// Write only if the claim is still at this resource version.
    pub if_version: Option<u64>,
    pub record: Record,
}

/// The claim or pod to write to, in order to wake a refused pod or to clean up afterwards.
#[derive(Clone, Debug)]
pub struct Wake {
    pub object: Key,
    pub uid: Uid,
    /// Write only at this resource version, as the object may get its node at any moment.
    pub if_version: Option<u64>,
}

/// A pod that never runs. A scheduler counts it on the node that it is nominated to, as long as it names that
/// scheduler.
#[derive(Clone, Debug)]
pub struct ReservationPod {
    pub key: Key,
    pub scheduler: Name,
    pub requests: Requests,
    pub priority: i32,
    pub priority_class: Option<Name>,
    pub note: ReservationNote,
}

/// How a write went.
pub enum Outcome {
    Written,
    Failed,
    /// Refused by a quota, a policy or for lack of a right, with the API server's reason.
    Refused(String),
}
