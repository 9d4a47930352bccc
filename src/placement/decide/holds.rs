//! What other pods have been promised, beyond what the pools already count.

use fixedbitset::FixedBitSet;

use super::offers::Hold;
use super::space::{Outlook, Space, Takes};
use crate::placement::state::{PoolId, Presence, StandIn, VolumeId};
use crate::placement::*;

/// In the order in which a refused pod may hope for them to go.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Tier {
    ClosingOffer,
    Offer,
    Nomination,
}

#[derive(Clone, Copy, Default)]
pub struct Held {
    bytes: [u64; 3],
    volumes: [u16; 3],
    pub floating: bool,
}

impl Held {
    /// The bytes and the number of volumes that still count under an outlook.
    #[inline]
    pub fn under(&self, outlook: Outlook) -> (Bytes, u32) {
        let tiers = self.bytes.iter().zip(self.volumes).skip(outlook.tiers_waived());
        tiers.fold((0, 0), |sum, (bytes, volumes)| (sum.0 + Bytes::from(*bytes), sum.1 + u32::from(volumes)))
    }
}

#[derive(Default)]
pub struct Holds {
    pub list: Vec<(Tier, Hold)>,
    /// For pods whose node is settled although no claim shows it yet.
    pub stand_ins: Vec<StandIn>,
    by_pool: Vec<Held>,
    volumes: Map<VolumeId, Tier>,
}

impl Holds {
    pub fn on(&self, pool: PoolId) -> Held {
        self.by_pool.get(pool as usize).copied().unwrap_or_default()
    }

    pub fn keep(&self, volume: VolumeId, outlook: Outlook) -> bool {
        self.volumes.get(&volume).is_some_and(|tier| outlook.counts(*tier))
    }

    pub fn add(&mut self, tier: Tier, hold: Hold) {
        if self.by_pool.len() < hold.pools.len() {
            self.by_pool.resize(hold.pools.len(), Held::default());
        }
        for pool in hold.pools.ones() {
            let Some(held) = self.by_pool.get_mut(pool) else { continue };
            held.floating |= hold.floating;
            if let (Some(bytes), Some(volumes)) =
                (held.bytes.get_mut(tier as usize), held.volumes.get_mut(tier as usize))
            {
                (*bytes, *volumes) = (bytes.saturating_add(hold.bytes), volumes.saturating_add(1));
            }
        }
        self.volumes.extend(hold.volumes.iter().map(|volume| (*volume, tier)));
        self.list.push((tier, hold));
    }

    /// Adds what one pod holds, except for claims that the asking pod shares with it.
    pub fn add_all(&mut self, tier: Tier, holds: impl IntoIterator<Item = Hold>, asking: &Pod) {
        for hold in holds.into_iter().filter(|hold| !asking.uses(&hold.claim)) {
            self.add(tier, hold);
        }
    }

    pub fn add_stand_in(&mut self, pod: &Pod, node: NodeId, offered_at: Option<Time>) {
        let presence = Presence::Unbound { offered_at };
        self.stand_ins.extend(pod.claim_keys().take(1).map(|claim| StandIn {
            claim,
            node,
            pod: pod.occupant(),
            presence,
        }));
    }
}

/// Collects what a pod would take on each of some nodes.
pub struct HoldBuilder(Vec<Hold>);

impl HoldBuilder {
    pub fn new(needs: &[Need<'_>]) -> Self {
        let hold = |need: &Need<'_>| Hold {
            claim: need.claim.clone(),
            uid: need.uid,
            bytes: if need.class.provisioning() == Provisioning::Sparse { 0 } else { need.cost },
            pools: FixedBitSet::new(),
            volumes: Vec::new(),
            floating: false,
        };
        Self(needs.iter().map(hold).collect())
    }

    #[inline]
    pub fn add(&mut self, takes: &Takes) {
        for (hold, take) in self.0.iter_mut().zip(takes) {
            hold.volumes.extend(take.volume);
            hold.floating |= take.pools.len() > 1;
            for pool in take.pools.iter().map(|pool| *pool as usize) {
                if hold.pools.len() <= pool {
                    hold.pools.grow((pool + 1).next_power_of_two());
                }
                hold.pools.insert(pool);
            }
        }
    }

    pub fn finish(self) -> Vec<Hold> {
        self.0
    }
}

impl State {
    /// `wide` includes offers that span several nodes. They weigh on all alike, so scores leave them out.
    pub(super) fn holds_against(&self, pod: &Pod, at_home: bool, wide: bool, now: Time) -> Holds {
        let mut holds = Holds::default();
        let mut offered = Map::<Uid, Vec<&FixedBitSet>>::default();
        for (_, offer) in self.offers.iter().filter(|(_, offer)| offer.pod.uid != pod.uid) {
            offered.entry(offer.pod.uid).or_default().push(&offer.nodes);
            if wide || offer.nodes.count_ones(..) == 1 {
                let tier = if offer.is_closing(now) { Tier::ClosingOffer } else { Tier::Offer };
                holds.add_all(tier, offer.holds.iter().cloned(), pod);
            }
            if let Some(node) = offer.destination() {
                holds.add_stand_in(&offer.pod, node, Some(offer.made));
            }
        }
        let has_offer = |other: &Pod, node: NodeId| {
            offered.get(&other.uid).is_some_and(|offers| offers.iter().any(|nodes| nodes.contains(node as usize)))
        };

        let nominated = self.nominees.iter().filter_map(|id| self.pods.get(*id));
        let nominated = nominated.filter_map(|other| Some((other, self.nodes.id(other.nominated()?)?)));
        let lapsed = self
            .waiters
            .reservations(now)
            .filter(|(other, _)| self.pods.find(&other.key).is_none_or(|current| current.nominated().is_none()));
        let own_reservation = self.waiters.reservations(now).find(|(it, _)| it.uid == pod.uid).map(|(_, node)| node);
        let own_node = pod.nominated().and_then(|name| self.nodes.id(name)).or(own_reservation);
        // Two equals that are nominated to one node must not wait for each other: the first by name goes first.
        let comes_first = |(other, node): &(&Pod, NodeId)| {
            let is_rival = other.priority == pod.priority && own_node == Some(*node);
            other.uid != pod.uid && other.priority >= pod.priority && !(is_rival && other.key > pod.key)
        };
        let mut reserved = Vec::new();
        for (other, node) in nominated.chain(lapsed).filter(comes_first) {
            let Some(kept) = self.reservation(other, node, true, now) else { continue };
            reserved.push(other.uid);
            holds.add_stand_in(other, node, None);
            if !has_offer(other, node) {
                holds.add_all(Tier::Nomination, kept, pod);
            }
        }
        // A pod with half of its volumes can go nowhere else. Two such pods must not block each other.
        for other in self.half_placed.keys().filter_map(|id| self.pods.get(id)).filter(|_| !at_home) {
            let home = other.claim_keys().find_map(|key| self.claims.find(&key)?.home);
            if let Some(node) = home.filter(|node| !has_offer(other, *node) && !reserved.contains(&other.uid)) {
                holds.add_all(Tier::Offer, self.reservation(other, node, false, now).into_iter().flatten(), pod);
            }
        }
        holds
    }

    /// What a pod needs on a node, unless it has no hope of fitting there.
    fn reservation(&self, pod: &Pod, node: NodeId, evicting: bool, now: Time) -> Option<Vec<Hold>> {
        let needs = self.demand(pod, false, now).ok().filter(|demand| !demand.needs.is_empty())?.needs;
        let mut builder = HoldBuilder::new(&needs);
        let space = Space::new(self, needs, Holds::default());
        let entry = self.nodes.get(node)?;
        let charges = entry.pools.iter().filter_map(|id| self.pools.get(*id)).flat_map(|pool| &pool.charges);
        let users = charges.filter_map(|it| self.claim_behind(it.payer)).flat_map(|it| self.users_of(&it.claim.key));
        let leaving: Set<Uid> = users.filter(|user| evicting && user.terminating).map(|it| it.uid).collect();
        let is_leaving = |victim| leaving.contains(&victim);
        let mut takes = Takes::new();
        space.fit((node, entry), Outlook::AfterFreeing, Some(&is_leaving), &mut takes).ok()?;
        builder.add(&takes);
        Some(builder.finish())
    }
}
