//! One reservation, the phases that it goes through, and the tags by which it is found.

use smallvec::SmallVec;

use super::offer::{Offer, Pass};
use crate::placement::index::{Index, NodeId};
use crate::placement::model::durations::LATE_PIN;
use crate::placement::model::{Key, Labels, Name, Pod, RecordedPod, Requests, Shared, Time, Uid};
use crate::placement::store::{Entry, Id, Tag};

pub type ReservationId = Id<Reservation>;

/// A place that is held for a pod, somewhere, until some moment.
#[derive(Clone, Debug, PartialEq)]
pub struct Reservation {
    pub pod: Shared<RecordedPod>,
    /// The claim that stands in for the pod, or while the reservation is in flight, the pod's first claim.
    pub claim: Key,
    pub phase: Phase,
    pub until: Time,
    /// The requests and host ports that it holds on the node.
    pub room: Option<Shared<Requests>>,
    /// Any pod that one of its anti-affinity terms selects has one of these tags.
    pub(super) selects: SmallVec<[Tag; 4]>,
}

/// In the order of a pod's life. Up to `HalfPlaced` it is in flight, and holds bytes that no pool counts yet. From then
/// on a claim that has its node stands in for the pod, and holds its rules. The last two are about room alone.
#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    /// Preempt has accepted some nodes, or filter steers the pod to one. The nomination has not been seen yet.
    Preempting(Box<Offer>),
    Nominated(NodeId),
    /// The scheduler drops a nomination when filter refuses the node, even while the victims' space is on its way.
    AwaitingSpace(NodeId),
    /// Filter has passed some nodes. The scheduler does not say which it chooses, so bytes are held on them all.
    Offered(Box<Offer>),
    Chosen(NodeId, Box<Offer>),
    /// Some of its claims have just been pinned and others have not, so it can go nowhere else.
    HalfPlaced(NodeId),
    /// The pod has no node yet, or is terminating. The time is when this Berth let it through.
    Unbound(NodeId, Option<Time>),
    Bound(NodeId),
    /// The pod is gone. Once the time is up, its rules are only a preference.
    Absent(NodeId),
    /// Filter has let it through, with or without claims. Until it is bound, only the scheduler counts its requests.
    Passed(Box<Pass>),
    /// This pod has left or is leaving, and its room is kept for its successor. The time runs once it has stopped.
    /// Of its claims, it lists only those that tie it to the node.
    Away(NodeId, Box<Pod>),
}

impl Reservation {
    pub(super) fn new(pod: Shared<RecordedPod>, claim: Key, phase: Phase, until: Time) -> Self {
        Self { pod, claim, phase, until, room: None, selects: SmallVec::new() }
    }

    /// A reservation for a pod that is being scheduled. One without claims is filed under the pod's own key.
    pub fn in_flight(pod: &Pod, phase: Phase, until: Time) -> Self {
        Self::new(pod.recorded_pod(), pod.claim_keys().next().unwrap_or_else(|| pod.key.clone()), phase, until)
    }

    pub(super) fn with_room_of(self, pod: &Pod) -> Self {
        Self { room: Some(pod.requests.clone()), ..self }
    }

    /// Whether it holds bytes that no pool counts yet.
    pub(super) fn is_in_flight(&self) -> bool {
        self.is_of_attempt() && self.pass().is_none()
    }

    pub fn is_half_placed(&self) -> bool {
        matches!(self.phase, Phase::HalfPlaced(_))
    }

    /// Whether it comes and goes with the scheduler's attempts at one pod.
    pub(super) fn is_of_attempt(&self) -> bool {
        !self.is_stand_in() && self.previous().is_none()
    }

    pub fn pass(&self) -> Option<&Pass> {
        if let Phase::Passed(pass) = &self.phase { Some(pass) } else { None }
    }

    /// The pod that has left, if this keeps its room for a successor.
    pub fn previous(&self) -> Option<&Pod> {
        if let Phase::Away(_, pod) = &self.phase { Some(pod) } else { None }
    }

    /// Whether a claim that has its node keeps the pod's rules in force.
    pub fn is_stand_in(&self) -> bool {
        matches!(self.phase, Phase::Unbound(..) | Phase::Bound(_) | Phase::Absent(_))
    }

    pub fn pod_key(&self) -> Key {
        self.claim.sibling(&self.pod.name)
    }

    /// The reservation's pod, unless that is gone or another has its name by now.
    pub fn current_pod<'a>(&self, index: &'a Index) -> Option<&'a Pod> {
        index.pods().find_with_uid(&self.pod_key(), self.pod.uid)
    }

    pub fn node(&self) -> Option<NodeId> {
        match self.phase {
            Phase::Preempting(_) | Phase::Offered(_) => None,
            Phase::Nominated(node) | Phase::AwaitingSpace(node) | Phase::Chosen(node, _) => Some(node),
            Phase::HalfPlaced(node) | Phase::Unbound(node, _) | Phase::Bound(node) | Phase::Absent(node) => Some(node),
            Phase::Passed(ref pass) => pass.node,
            Phase::Away(node, _) => Some(node),
        }
    }

    /// The node on which it holds requests, if it holds any and the node is known.
    pub(super) fn node_with_room(&self) -> Option<NodeId> {
        self.room.as_ref().and(self.node())
    }

    pub fn offer(&self) -> Option<&Offer> {
        match &self.phase {
            Phase::Preempting(offer) | Phase::Offered(offer) | Phase::Chosen(_, offer) => Some(offer),
            _ => None,
        }
    }

    pub(super) fn offer_mut(&mut self) -> Option<&mut Offer> {
        match &mut self.phase {
            Phase::Preempting(offer) | Phase::Offered(offer) | Phase::Chosen(_, offer) => Some(offer),
            _ => None,
        }
    }

    /// Whether it is an offer that should be over, or have its node, within a second.
    pub fn is_closing(&self, now: Time) -> bool {
        let about_to_end = self.until <= now + LATE_PIN && now < self.until + LATE_PIN;
        self.offer().is_some_and(|offer| match self.node() {
            None => about_to_end || offer.is_young(now),
            Some(_) => about_to_end && offer.pod.gang().is_some(),
        })
    }

    /// Whether its rules apply in the namespace. A pod that is gone is known only from what its tenant could have
    /// written, so it reaches no other namespace.
    pub fn reaches(&self, namespace: &Name) -> bool {
        !matches!(self.phase, Phase::Absent(_)) || self.claim.namespace == *namespace
    }

    /// Whether it is for this pod, or for a claim that this pod uses.
    pub fn is_own(&self, pod: &Pod) -> bool {
        self.pod.uid == pod.uid || pod.uses(&self.claim)
    }

    /// Whether the pod must respect this reservation. It is never a lock: it yields to a pod that could preempt, and a
    /// stand-in also yields to time.
    pub fn binds(&self, pod: &Pod, now: Time) -> bool {
        let priority = if self.reaches(&pod.key.namespace) { self.pod.priority } else { self.pod.priority.min(0) };
        let outranked = pod.may_preempt && pod.priority > priority;
        !(self.is_own(pod) || outranked || (self.is_stand_in() && now >= self.until))
    }

    /// Moves an offer or a pass on to the node that the scheduler is known to have chosen.
    pub(super) fn choose(&mut self, index: &Index, node: NodeId) {
        if let Phase::Passed(pass) = &mut self.phase {
            pass.node = Some(node);
        } else if let Some(mut offer) = self.offer().cloned() {
            offer.narrow(index, node);
            offer.idle_from = Time::NEVER;
            self.phase = Phase::Chosen(node, Box::new(offer));
        }
    }

    /// Has an offer read, and ended, by `at`. Does nothing to any other reservation.
    pub(super) fn end_by(&mut self, at: Time) {
        if let Some(offer) = self.offer_mut() {
            offer.read_by(at);
            self.until = self.until.min(at);
        }
    }
}

/// What a reservation is found by, besides its labels.
#[derive(Hash)]
pub(super) enum Lookup<'a> {
    InFlight,
    HalfPlaced,
    /// Those that come and go with the scheduler's attempts at this pod.
    AttemptAt(Uid),
    /// The offers that hold bytes for this claim.
    Holding(&'a Key),
    StandIn(&'a Key),
    Away(&'a Key),
    /// Those that hold requests on this node, or with `None`, on a node that is not known yet.
    RoomOn(Option<NodeId>),
    /// The stand-ins whose anti-affinity may select a pod with this tag.
    Selecting(Tag),
}

impl Entry for Reservation {
    type Key = ();

    fn tags(&self) -> impl Iterator<Item = Tag> {
        let own = [
            self.is_stand_in().then_some(Lookup::StandIn(&self.claim)),
            self.is_in_flight().then_some(Lookup::InFlight),
            self.is_half_placed().then_some(Lookup::HalfPlaced),
            self.is_of_attempt().then_some(Lookup::AttemptAt(self.pod.uid)),
            self.previous().is_some().then_some(Lookup::Away(&self.claim)),
            self.room.is_some().then(|| Lookup::RoomOn(self.node())),
        ];
        let held = self.offer().into_iter().flat_map(|offer| &offer.storage).map(|hold| Lookup::Holding(&hold.claim));
        own.into_iter().flatten().chain(held).chain(self.selects.iter().copied().map(Lookup::Selecting)).map(Tag::of)
    }

    fn labels(&self) -> Option<(&Name, &Labels)> {
        self.is_stand_in().then_some((&self.claim.namespace, &self.pod.labels))
    }
}
