//! Which reservations in flight count against a pod, and what storage they reserve.

use super::reserved_storage::{Optimism, ReservedStorage};
use super::space::{LocalCapacity, Takes, add_takes};
use crate::placement::filters::facts::Facts;
use crate::placement::filters::reason::Reason;
use crate::placement::filters::volume_binding::VolumeRequirements;
use crate::placement::index::{NodeEntry, NodeId};
use crate::placement::model::{Map, Pod, Uid};
use crate::placement::reservations::{Offer, Phase, Reservation, StorageReservation};

/// The other pods that are on their way to a node, as one pod must count them.
#[derive(Default)]
pub struct InFlight<'a> {
    /// Each claim's reservation, with the first level of optimism at which it is gone.
    pub storage: Vec<(Optimism, StorageReservation)>,
    /// The reservations of pods whose node is settled although no claim shows it yet.
    pub settled: Vec<&'a Reservation>,
}

/// What the reservations are collected for.
#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Filter,
    Prioritize,
}

impl<'a> InFlight<'a> {
    /// For filter and preempt. It counts every offer, except that of a less important gang that waits for members.
    pub fn for_filter(facts: Facts<'a>, pod: &Pod, has_local_volume: bool) -> Self {
        Self::against(facts, pod, has_local_volume, Verb::Filter)
    }

    /// For scores. It leaves out offers that span several nodes, which weigh on all alike. It does count a gang that
    /// would yield, so that the gang has to yield only where nothing else fits.
    pub fn for_scores(facts: Facts<'a>, pod: &Pod, has_local_volume: bool) -> Self {
        Self::against(facts, pod, has_local_volume, Verb::Prioritize)
    }

    fn against(facts: Facts<'a>, pod: &Pod, has_local_volume: bool, verb: Verb) -> Self {
        let mut others = Vec::from_iter(facts.reservations.in_flight().map(|(_, reservation)| reservation));
        let awaited = others.iter().find(|it| it.pod.uid == pod.uid && matches!(it.phase, Phase::AwaitingSpace(_)));
        let own_node = facts.index.nomination_of(pod).or(awaited.and_then(|own| own.node()));
        others.retain(|other| other.pod.uid != pod.uid);
        // A pod's bytes are counted once on a node: by an offer, or else by a nomination. So offers go first.
        others.sort_by_key(|other| (other.offer().is_none(), other.is_half_placed()));

        let mut in_flight = Self::default();
        let mut counted = Map::<Uid, Vec<&Reservation>>::default();
        for other in others {
            let earlier = counted.entry(other.pod.uid).or_default();
            if let Some(offer) = other.offer() {
                if verb == Verb::Filter && offer.is_idle() && other.pod.priority < pod.priority {
                    continue;
                }
                if verb == Verb::Filter || offer.nodes.count() == 1 {
                    let is_closing = other.is_closing(facts.now);
                    let gone = if is_closing { Optimism::AfterClosingOffers } else { Optimism::AfterAllOffers };
                    in_flight.add(gone, offer.storage.iter().cloned(), pod);
                }
                if other.node().is_some() {
                    in_flight.settled.push(other);
                }
                earlier.push(other);
                continue;
            }

            let Some(other_pod) = other.current_pod(facts.index) else { continue };
            let Some(node) = other.node() else { continue };
            // Two equals that are nominated must not wait for each other: the first by name goes first.
            let is_behind = other_pod.priority == pod.priority && own_node.is_some() && other_pod.key > pod.key;
            let yields = is_behind && own_node == Some(node);
            let counts = match other.phase {
                // Nor must two pods that can each go nowhere else.
                Phase::HalfPlaced(_) => !has_local_volume,
                Phase::AwaitingSpace(_) if other_pod.nominated().is_some() => false,
                _ => other_pod.priority >= pod.priority && !yields,
            };
            if !counts {
                continue;
            }
            let is_nominee = !matches!(other.phase, Phase::HalfPlaced(_));
            let Some(storage) = storage_if_it_could_fit(facts, other_pod, node, is_nominee) else { continue };
            let is_new_on_node = earlier.iter().all(|it| it.offer().is_some_and(|offer| !offer.nodes.contains(node)));
            if is_new_on_node {
                let gone = if is_nominee { Optimism::WithoutNominations } else { Optimism::AfterAllOffers };
                in_flight.add(gone, storage, pod);
            }
            if is_nominee && !is_behind {
                in_flight.settled.push(other);
            }
            earlier.push(other);
        }
        in_flight
    }

    /// Adds reservations that are gone from the level `gone` on, except for claims that the asking pod shares.
    pub fn add(&mut self, gone: Optimism, storage: impl IntoIterator<Item = StorageReservation>, asking: &Pod) {
        let unshared = storage.into_iter().filter(|reservation| !asking.uses(&reservation.claim));
        self.storage.extend(unshared.map(|reservation| (gone, reservation)));
    }
}

/// What the pod's new volumes would reserve on a node. `None` if it needs none, or they would not fit even with no
/// other reservation and all deleted volumes erased. With `evicting`, the node's terminating pods count as victims.
pub fn storage_if_it_could_fit(
    facts: Facts<'_>,
    pod: &Pod,
    node: NodeId,
    evicting: bool,
) -> Option<Vec<StorageReservation>> {
    let needs = VolumeRequirements::decided(facts, pod).ok()?.needs();
    if needs.is_empty() {
        return None;
    }
    let entry = facts.index.nodes().get(node)?;
    let space = LocalCapacity::new(facts, needs, ReservedStorage::default());
    let victims = if evicting { terminating_users_of_pools(facts, entry) } else { Vec::new() };
    let mut takes = Takes::new();
    space.fit((node, entry), Optimism::AfterFreeing, &victims, &mut takes).ok()?;
    let mut storage = space.empty_reservations();
    add_takes(&mut storage, &takes);
    Some(storage)
}

fn terminating_users_of_pools(Facts { index, capacity, .. }: Facts<'_>, node: &NodeEntry) -> Vec<Uid> {
    let allocations = capacity.pools(&node.pools).flat_map(|(_, pool)| &pool.allocations);
    let claims = allocations.filter_map(|allocation| allocation.owner.claim(index));
    let users = claims.flat_map(|entry| index.pods().users_of(&entry.claim.key));
    users.filter(|user| user.terminating).map(|user| user.uid).collect()
}

/// Whether a waiting member of the pod's gang has lost its space to a more important pod. The gang must not be
/// completed then, as the scheduler would pin that member's claims without asking again.
pub fn has_displaced_member(facts: Facts<'_>, pod: &Pod) -> bool {
    if pod.gang().is_none() {
        return false;
    }
    facts.reservations.in_flight().any(|(_, reservation)| {
        let Phase::Chosen(node, offer) = &reservation.phase else { return false };
        let is_waiting = offer.pod.is_in_gang_with(pod) && facts.now < reservation.until && offer.last_read.is_some();
        is_waiting && has_lost_space(facts, *node, offer)
    })
}

/// Whether the offer's pod would now be refused on its node for lack of space.
fn has_lost_space(facts: Facts<'_>, node: NodeId, offer: &Offer) -> bool {
    let Ok(volumes) = VolumeRequirements::decided(facts, &offer.pod) else { return false };
    let Some(entry) = facts.index.nodes().get(node) else { return false };
    let reserved = ReservedStorage::new(InFlight::for_filter(facts, &offer.pod, false).storage);
    let space = LocalCapacity::new(facts, volumes.needs(), reserved);
    matches!(space.check((node, entry), &[], &mut Takes::new()), Err(Reason::NoSpace | Reason::Offered { .. }))
}
