use std::time::Duration;

use smallvec::SmallVec;

use super::{ClaimId, Keyed, NodeId, PoolIds, State, VolumeEntry, VolumeId, kinds};
use crate::placement::decide::offers::OFFER_LIFE;
use crate::placement::duties::Writes;
use crate::placement::ledger::{Basis, Charge, DriverRefusal, Leftover, Payer, Remnant};
use crate::placement::*;

/// The provisioner goes on with a claim that has been deleted. With its default timeout and backoff, its fifth try
/// starts within this time. Real drivers took up to 23 s.
const ABANDONED_HOLD: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct ClaimEntry {
    pub claim: Claim,
    /// The node of a local claim that has one.
    pub home: Option<NodeId>,
    /// The pod that it stands in for, present or not.
    pub occupant: Option<Shared<Occupant>>,
    pub absent_since: Option<Time>,
    /// The pools that its pin is charged to, the expected one first.
    pub(in crate::placement) pools: PoolIds,
    /// When this Berth let its pod through.
    pub(in crate::placement) offered_at: Option<Time>,
    pub(in crate::placement) writes: Writes,
    /// When its present size was asked of the driver, if Berth saw that happen.
    pub(super) asked_at: Option<Time>,
    pub(super) stand_ins: SmallVec<[u32; 4]>,
    pub(super) has_met_pod: bool,
    had_volume: bool,
    pinned: bool,
}

impl ClaimEntry {
    fn new(claim: Claim) -> Self {
        Self {
            claim,
            home: None,
            occupant: None,
            absent_since: None,
            pools: PoolIds::new(),
            offered_at: None,
            writes: Writes::default(),
            asked_at: None,
            stand_ins: SmallVec::new(),
            has_met_pod: false,
            had_volume: false,
            pinned: false,
        }
    }

    /// A record survives its claim's removal from a node, so it counts only while the claim has one.
    pub fn record(&self) -> Option<&Record> {
        self.claim
            .record
            .as_deref()
            .filter(|_| self.claim.selected.is_some() || self.claim.volume.is_some() || self.had_volume)
    }
}

impl Keyed for ClaimEntry {
    type Key = Key;

    fn key(&self) -> &Key {
        &self.claim.key
    }
}

impl State {
    pub(super) fn put_claim(&mut self, mut claim: Claim, now: Time) {
        claim.record.take_if(|record| record.is_postdated(now));
        if self.claims.find(&claim.key).is_some_and(|old| old.claim.uid != claim.uid) {
            self.remove_claim(&claim.key.clone(), now);
        }
        self.disputes.resolve(&claim.key, Some(&claim));
        let Some((id, entry)) = self.claims.id(&claim.key).and_then(|id| Some((id, self.claims.get_mut(id)?))) else {
            let id = self.claims.insert(ClaimEntry::new(claim));
            self.refresh_claim(id, now);
            return;
        };
        if entry.writes.supersede(claim.version) {
            claim.record = entry.claim.record.take();
        }
        if claim.spec.bytes > entry.claim.spec.bytes && self.views.is_fresh(kinds::CLAIMS, now) {
            // No offer tells when growth was asked for, and the figure may have answered before this watch did.
            entry.asked_at = entry.asked_at.max(Some(now - VIEW_SKEW));
        }
        let old = std::mem::replace(&mut entry.claim, claim);
        if entry.pinned && entry.claim.selected != old.selected && entry.claim.volume.is_none() {
            let asked = entry.asked_at.unwrap_or(Time::LONG_AGO);
            (entry.pinned, entry.offered_at, entry.asked_at) = (false, None, None);
            self.note_refusal(&old, asked, now);
        }
        self.unindex_claim(id, &old);
        self.refresh_claim(id, now);
    }

    /// The provisioner unpins a claim when the driver has no room for it after all.
    fn note_refusal(&mut self, claim: &Claim, asked: Time, now: Time) {
        let Some(node) = claim.selected.as_ref().and_then(|name| self.nodes.find(name)) else { return };
        let Some(class) = self.class_of(claim).filter(|class| class.metered && !claim.terminating) else { return };
        let pools = self.pools_for(class, node, None);
        let stores = pools.iter().filter_map(|id| self.pools.get(*id)).flat_map(|pool| &pool.twins).chain(&pools);
        let stores: PoolIds = stores.copied().collect();
        let bytes = class.cost(claim.spec.bytes, claim.spec.shape.block);
        let refusal =
            DriverRefusal::new(claim.key.clone(), class.class.name.clone(), node.node.name.clone(), bytes, now);
        self.driver_refusals += u64::from(!pools.is_empty());
        self.edit_pools(&pools, |pool| pool.refuse(refusal.clone(), asked));
        self.edit_pools(&stores, Pool::distrust);
    }

    pub(super) fn remove_claim(&mut self, key: &Key, now: Time) {
        self.disputes.resolve(key, None);
        let (Some(id), Some(entry)) = (self.claims.id(key), self.claims.remove(key)) else { return };
        let (uid, volume) = (entry.claim.uid, self.volume_of(&entry.claim).map(|(id, _)| id));
        self.unindex_claim(id, &entry.claim);
        self.edit_pools(&entry.pools, |pool| {
            let Some(charge) = pool.discharge(Payer::Claim(id)) else { return };
            let may_land_here = charge.basis == Basis::Alternative && Bytes::from(charge.bytes) <= pool.room;
            if may_land_here || charge.parts(pool.room, now).any(|(purpose, _)| purpose == Purpose::Pin) {
                pool.remnants.push(Remnant {
                    bytes: charge.bytes,
                    until: now + ABANDONED_HOLD,
                    kind: Leftover::Abandoned(uid),
                });
            }
        });
        for stand_in in entry.stand_ins {
            self.stand_ins.remove(stand_in);
        }
        self.offers.release(&entry.claim);
        self.records.forget(id);
        self.unsettled_claims.remove(&id);
        if let Some(volume) = volume.filter(|_| self.started) {
            self.charge_volume(volume, now);
        }
    }

    pub(in crate::placement) fn volume_of(&self, claim: &Claim) -> Option<(VolumeId, &VolumeEntry)> {
        let id = match &claim.volume {
            Some(name) => self.volumes.id(name)?,
            None => self.volume_by_claim.get(&claim.uid).copied().or_else(|| self.volume_kept_for(claim))?,
        };
        Some((id, self.volumes.get(id)?))
    }

    /// The nodes that can use the claim's volume, if it has one that says so.
    pub fn site_of(&self, claim: &Claim) -> Option<&Site> {
        self.volume_of(claim)?.1.volume.site.as_ref()
    }

    /// The PV controller binds such a volume at once, whatever its class and labels.
    fn volume_kept_for(&self, claim: &Claim) -> Option<VolumeId> {
        let is_usable = |volume: &Volume| !volume.is_released() && !volume.terminating && volume.suits(&claim.spec);
        let kept =
            self.volumes_kept_for.get(&claim.key)?.iter().filter_map(|id| Some((*id, &self.volumes.get(*id)?.volume)));
        kept.filter(|(_, volume)| is_usable(volume)).min_by_key(|(_, volume)| &volume.name).map(|(id, _)| id)
    }

    /// `None` if the claim has no owner, or that pod is gone.
    pub(super) fn owner_is_terminating(&self, claim: &Claim) -> Option<bool> {
        let owner = claim.owner.as_ref()?;
        self.pod(&claim.key.sibling(&owner.name)).filter(|pod| pod.uid == owner.uid).map(|pod| pod.terminating)
    }

    pub(super) fn refresh_claims_owned_by(&mut self, pod: Uid, now: Time) {
        for id in self.owned_claims.range((pod, 0)..=(pod, ClaimId::MAX)).map(|(_, id)| *id).collect::<Vec<_>>() {
            self.refresh_claim(id, now);
        }
    }

    fn index_claim(&mut self, id: ClaimId) {
        let Some(ClaimEntry { claim, .. }) = self.claims.get(id).filter(|_| self.started) else { return };
        self.owned_claims.extend(claim.owner.as_ref().map(|owner| (owner.uid, id)));
        match claim.volume.as_ref().map(|name| (name, self.volumes.find(name))) {
            Some((name, Some(entry))) if entry.volume.claim.is_some() => drop(self.claims_naming.remove(name)),
            Some((name, _)) => drop(self.claims_naming.insert(name.clone(), claim.key.clone())),
            None => {}
        }
    }

    fn unindex_claim(&mut self, id: ClaimId, claim: &Claim) {
        if let Some(owner) = &claim.owner {
            self.owned_claims.remove(&(owner.uid, id));
        }
        if let Some(volume) = claim.volume.as_ref().filter(|it| self.claims_naming.get(*it) == Some(&claim.key)) {
            self.claims_naming.remove(volume);
        }
    }

    pub fn class_of(&self, claim: &Claim) -> Option<&ClassEntry> {
        match (&claim.spec.class, &claim.volume) {
            (None, Some(volume)) => self.classes.get(self.volumes.find(volume)?.volume.class.as_ref()?),
            (class, _) => self.class_named(class.as_ref()),
        }
    }

    /// A pin to a node that is gone is about to be removed, and does not count.
    pub fn is_placed(&self, claim: &Claim) -> bool {
        claim.volume.is_some() || self.volume_of(claim).is_some() || self.pinned_node(claim).is_some()
    }

    fn pinned_node(&self, claim: &Claim) -> Option<NodeId> {
        self.nodes.id(claim.selected.as_ref()?)
    }

    pub(super) fn refresh_unsettled_claims(&mut self, now: Time) {
        for id in self.unsettled_claims.clone() {
            self.refresh_claim(id, now);
        }
    }

    /// Returns whether any consequence of the claim changed.
    pub(super) fn refresh_claim(&mut self, id: ClaimId, now: Time) -> bool {
        self.index_claim(id);
        let Some(entry) = self.claims.get(id).filter(|_| self.started) else { return false };
        let claim = &entry.claim;
        let (volume, class) = (self.volume_of(claim), self.class_of(claim));
        // A bound claim whose PV has not been seen yet is still paid for as a pin.
        let awaits_volume = volume.is_none() && !entry.had_volume && !claim.lost;
        let pin = self.pinned_node(claim).filter(|_| awaits_volume);
        let home = match volume {
            Some((_, volume)) => volume.home().filter(|_| class.is_some_and(ClassEntry::is_managed)),
            None => pin.filter(|_| class.is_some_and(|class| self.concerns_berth(class))),
        };
        let stranded = volume.is_some_and(|(_, volume)| volume.is_tied() && volume.home().is_none());
        let unsettled = stranded || (awaits_volume && claim.selected.is_some());
        let volume = volume.map(|(id, _)| id);
        let offer = if self.is_placed(claim) {
            let node = home.or(pin).and_then(|node| Some((node, self.nodes.get(node)?)));
            self.offers.fulfil(claim, node)
        } else {
            None
        };

        if unsettled {
            self.unsettled_claims.insert(id);
        } else {
            self.unsettled_claims.remove(&id);
        }
        let watching = self.views.is_fresh(kinds::CLAIMS, now) && !self.starting;
        let Some(entry) = self.claims.get_mut(id) else { return false };
        let moved = std::mem::replace(&mut entry.home, home) != home;
        let newly_pinned = !std::mem::replace(&mut entry.pinned, pin.is_some()) && pin.is_some();
        entry.had_volume |= volume.is_some() && entry.claim.volume.is_some();
        if offer.is_some() || newly_pinned {
            // Time without a pod counts only from when the claim has its node.
            entry.absent_since = None;
        }
        if let Some((made, occupant)) = offer {
            // The pod's own watch may be behind, and must not leave the claim without its rules.
            (entry.offered_at, entry.asked_at, entry.occupant) = (Some(made), Some(made), Some(occupant));
        } else if newly_pinned && watching {
            entry.asked_at = Some(now);
            if home.is_some() {
                self.records.note_foreign_pin(now);
            }
        }
        self.track_half_placed(id, newly_pinned.then_some(now + OFFER_LIFE));
        let changed = moved
            | self.refresh_stand_ins(id, now)
            | self.charge_pin(id, pin)
            | volume.is_some_and(|volume| self.charge_volume(volume, now));
        self.review_record(id, now);
        changed
    }

    fn track_half_placed(&mut self, id: ClaimId, until: Option<Time>) {
        let Some(entry) = self.claims.get(id) else { return };
        let users = self.users.get(&entry.claim.key).into_iter().flatten();
        for (pod_id, pod) in
            users.filter_map(|id| Some((*id, self.pods.get(*id)?))).filter(|(_, pod)| pod.claims.len() > 1)
        {
            let unplaced = |key: Key| self.claims.find(&key).is_some_and(|other| !self.is_placed(&other.claim));
            match until {
                _ if !(pod.awaits_node() && pod.claim_keys().any(unplaced)) => self.half_placed.remove(pod_id),
                Some(until) => self.half_placed.add(pod_id, until),
                None => {}
            }
        }
    }

    fn charge_pin(&mut self, id: ClaimId, node: Option<NodeId>) -> bool {
        let Some(entry) = self.claims.get(id) else { return false };
        let class = self.class_of(&entry.claim).filter(|it| it.metered && it.provisioning() != Provisioning::Sparse);
        let mut charges = Vec::new();
        if let (Some(class), Some(node)) = (class, node.and_then(|node| self.nodes.get(node))) {
            let bytes = class.cost(entry.claim.spec.bytes, entry.claim.spec.shape.block);
            let mut pools: Vec<_> = self
                .pools_for(class, node, None)
                .into_iter()
                .filter_map(|id| Some((id, self.pools.get(id)?)))
                .collect();
            pools.sort_by_key(|(id, pool)| {
                let spare = if pool.sizes.is_some() { pool.balance.spare } else { pool.free().unwrap_or(0).into() };
                let unfit = spare < Bytes::from(bytes) || pool.figure.as_ref().is_none_or(|figure| figure.read_only);
                (entry.pools.first() != Some(id), unfit, if unfit { -spare } else { spare })
            });
            let floating = pools.len() > 1;
            for (rank, (pool_id, pool)) in pools.into_iter().enumerate() {
                let basis = if rank == 0 {
                    Basis::Pin { podless_since: entry.absent_since, floating }
                } else {
                    Basis::Alternative
                };
                charges.push((pool_id, Charge { payer: Payer::Claim(id), bytes, lag: class.lag(pool), basis }));
            }
        }
        let Some(entry) = self.claims.get_mut(id) else { return false };
        let before = std::mem::replace(&mut entry.pools, charges.iter().map(|(pool, _)| *pool).collect());
        self.set_charges(Payer::Claim(id), &before, charges)
    }
}
