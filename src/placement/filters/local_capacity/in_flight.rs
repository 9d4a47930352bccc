//! Which reservations in flight count against a pod, and what they hold.

use super::reserved_storage::{Optimism, ReservedStorage};
use super::space::{LocalCapacity, Takes, add_takes};
use crate::placement::filters::facts::Facts;
use crate::placement::filters::reason::Reason;
use crate::placement::filters::volume_binding::VolumeRequirements;
use crate::placement::index::NodeId;
use crate::placement::model::{Map, Pod, Uid};
use crate::placement::reservations::{Offer, Phase, Reservation, StorageReservation};

#[derive(Default)]
pub struct InFlight<'a> {
    /// Each with the first outlook under which it is gone.
    pub holds: Vec<(Optimism, StorageReservation)>,
    /// Of pods whose node is settled although no claim shows it yet.
    pub settled: Vec<&'a Reservation>,
}

impl<'a> InFlight<'a> {
    /// `wide` includes offers that span several nodes. They weigh on all alike, so scores leave them out. Scores
    /// do count a gang that would yield, so that it has to only where nothing else fits.
    pub fn against(facts: Facts<'a>, pod: &Pod, at_home: bool, wide: bool) -> Self {
        let (mut in_flight, index) = (Self::default(), facts.index);
        let mut others = Vec::from_iter(facts.reservations.in_flight().map(|(_, it)| it));
        let awaited = others.iter().find(|it| it.pod.uid == pod.uid && matches!(it.phase, Phase::AwaitingSpace(_)));
        let own_node = index.nomination_of(pod).or(awaited.and_then(|it| it.node()));
        others.retain(|it| it.pod.uid != pod.uid);
        // A pod's bytes are held once on a node: by an offer, or else by a nomination.
        others.sort_by_key(|it| (it.offer().is_none(), it.is_half_placed()));
        let mut counted = Map::<Uid, Vec<&Reservation>>::default();
        for other in others {
            let earlier = counted.entry(other.pod.uid).or_default();
            if let Some(offer) = other.offer() {
                if wide && offer.is_idle() && other.pod.priority < pod.priority {
                    continue;
                }
                let gone =
                    if other.is_closing(facts.now) { Optimism::AfterClosingOffers } else { Optimism::AfterAllOffers };
                in_flight.add(gone, offer.holds.iter().filter(|_| wide || offer.nodes.count() == 1).cloned(), pod);
                in_flight.settled.extend(other.node().map(|_| other));
                earlier.push(other);
                continue;
            }
            let Some((current, node)) = other.current_pod(index).zip(other.node()) else { continue };
            // Two equals that are nominated must not wait for each other: the first by name goes first.
            let is_behind = current.priority == pod.priority && own_node.is_some() && current.key > pod.key;
            let yields = is_behind && own_node == Some(node);
            let (counts, gone) = match other.phase {
                // Nor must two pods that can each go nowhere else.
                Phase::HalfPlaced(_) => (!at_home, Optimism::AfterAllOffers),
                Phase::AwaitingSpace(_) if current.nominated().is_some() => continue,
                _ => (current.priority >= pod.priority && !yields, Optimism::WithoutNominations),
            };
            let is_nominee = gone == Optimism::WithoutNominations;
            let Some(holds) = counts.then(|| holds_if_hopeful(facts, current, node, is_nominee)).flatten() else {
                continue;
            };
            if earlier.iter().all(|it| it.offer().is_some_and(|offer| !offer.nodes.contains(node))) {
                in_flight.add(gone, holds, pod);
            }
            in_flight.settled.extend((is_nominee && !is_behind).then_some(other));
            earlier.push(other);
        }
        in_flight
    }

    /// Leaves out claims that the asking pod shares.
    pub fn add(&mut self, gone: Optimism, holds: impl IntoIterator<Item = StorageReservation>, asking: &Pod) {
        self.holds.extend(holds.into_iter().filter(|hold| !asking.uses(&hold.claim)).map(|hold| (gone, hold)));
    }
}

/// What a pod needs on a node, unless it has no hope of fitting there.
pub fn holds_if_hopeful(facts: Facts<'_>, pod: &Pod, node: NodeId, evicting: bool) -> Option<Vec<StorageReservation>> {
    let needs = VolumeRequirements::decided(facts, pod).ok()?.needs();
    if needs.is_empty() {
        return None;
    }
    let (space, entry) = (LocalCapacity::new(facts, needs, ReservedStorage::default()), facts.index.nodes().get(node)?);
    let allocations =
        facts.capacity.pools(&entry.pools).flat_map(|(_, pool)| &pool.allocations).take_while(|_| evicting);
    let claims = allocations.filter_map(|it| it.owner.claim(facts.index));
    let users = claims.flat_map(|it| facts.index.pods().users_of(&it.claim.key));
    let leaving = Vec::from_iter(users.filter(|user| user.terminating).map(|it| it.uid));
    let (mut holds, mut takes) = (space.empty_holds(), Takes::new());
    space.fit((node, entry), Optimism::AfterFreeing, &leaving, &mut takes).ok()?;
    add_takes(&mut holds, &takes);
    Some(holds)
}

/// Whether a gang's member that waits has lost its space to a more important pod. The gang must not be completed then, as
/// the scheduler would pin that member's claims without asking again.
pub fn has_displaced_member(facts: Facts<'_>, pod: &Pod) -> bool {
    let is_displaced = |id: NodeId, offer: &Offer| {
        let (needs, entry) =
            (VolumeRequirements::decided(facts, &offer.pod).ok()?.needs(), facts.index.nodes().get(id)?);
        let space = LocalCapacity::new(
            facts,
            needs,
            ReservedStorage::new(InFlight::against(facts, &offer.pod, false, true).holds),
        );
        let refusal = space.judge((id, entry), &[], &mut Takes::new()).err()?;
        Some(matches!(refusal, Reason::NoSpace | Reason::Offered { .. }))
    };
    pod.gang().is_some()
        && facts.reservations.in_flight().any(|(_, it)| match &it.phase {
            Phase::Chosen(node, offer) if offer.pod.is_in_gang_with(pod) && facts.now < it.until => {
                offer.last_read.is_some() && is_displaced(*node, offer) == Some(true)
            }
            _ => false,
        })
}
