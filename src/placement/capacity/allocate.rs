//! Derives allocations from claims and volumes.

use super::allocation::{Allocation, Exit, Payer, Provisioned, Stage};
use super::balance::Pool;
use super::ledger::DriverRefusal;
use super::ledgers::Capacity;
use crate::placement::index::{ClaimEntry, ClaimId, Event, Index, NodeEntry, PoolId, PoolIds, VolumeEntry, VolumeId};
use crate::placement::model::durations::{LONGEST_REFUSAL, SHORTEST_REFUSAL};
use crate::placement::model::{Bytes, Claim, Provisioning, Time, Volume};
use crate::placement::reservations::Reservations;

impl Capacity {
    pub fn follow(&mut self, index: &Index, reservations: &Reservations, event: &Event, now: Time) {
        match *event {
            Event::Pool(id) => {
                let Some(entry) = index.pools().get(id) else { return };
                if self.pools.get(id).is_none() {
                    self.pools.insert(id, Pool::default());
                }
                self.edit(&[id], |pool| pool.ledger.report(entry.figure(), now));
            }
            Event::Unpinned { claim, node, pinned_at } => {
                let asked = reservations.last_on_offer(claim).or(pinned_at).unwrap_or_default();
                if let Some((entry, node)) = index.claims().get(claim).zip(index.nodes().get(node)) {
                    self.note_refusal(index, &entry.claim, node, asked, now);
                }
            }
            Event::ClaimGone(id, ref claim) => {
                let pools = self.set_pools_of(Payer::Claim(id), PoolIds::new());
                self.edit(&pools, |pool| pool.ledger.abandon(Payer::Claim(id), claim.uid, now));
            }
            Event::VolumeGone(id) => {
                let pools = self.set_pools_of(Payer::Volume(id), PoolIds::new());
                self.edit(&pools, |pool| pool.ledger.delete(Payer::Volume(id), now));
            }
            _ => {}
        }
    }

    fn note_refusal(&mut self, index: &Index, claim: &Claim, node: &NodeEntry, asked: Time, now: Time) {
        let Some(class) = index.class_of(claim).filter(|class| class.is_metered() && !claim.terminating) else {
            return;
        };
        let pools = node.pools_for(&class.class.name);
        let refusal = DriverRefusal {
            claim: claim.key.clone(),
            class: class.class.name.clone(),
            node: node.node.name.clone(),
            bytes: class.cost(claim.spec.bytes, claim.spec.shape.block),
            news_until: now + SHORTEST_REFUSAL,
            until: now + LONGEST_REFUSAL,
        };
        self.driver_refusals += u64::from(!pools.is_empty());
        self.edit(pools, |pool| pool.ledger.refuse(refusal.clone(), asked));
        let stores: PoolIds = pools.iter().flat_map(|id| self.with_twins(*id)).map(|(id, _)| id).collect();
        self.edit(&stores, Pool::distrust);
    }

    /// Returns whether the allocations of its pin changed.
    pub fn follow_claim(&mut self, index: &Index, reservations: &Reservations, id: ClaimId) -> bool {
        let Some(ClaimEntry { claim, whereabouts, .. }) = index.claims().get(id) else { return false };
        let (payer, node) = (Payer::Claim(id), whereabouts.pin.and_then(|node| index.nodes().get(node)));
        let Some((node, class)) = node.zip(index.class_of(claim).filter(|class| class.allocates())) else {
            return self.set_allocations(payer, Vec::new());
        };
        let bytes = class.cost(claim.spec.bytes, claim.spec.shape.block);
        let mut pools = Vec::from_iter(self.pools(node.pools_for(&class.class.name)));
        pools.sort_by_key(|(id, pool)| {
            let spare = if pool.sizes.is_some() { pool.balance.spare } else { pool.free().unwrap_or(0).into() };
            let unfit = spare < Bytes::from(bytes) || pool.figure.as_ref().is_none_or(|figure| figure.read_only);
            (self.pools_of(payer).first() != Some(id), unfit, if unfit { -spare } else { spare })
        });
        let expected =
            Stage::Pinned { podless_since: reservations.tenancy(id).absent_since, floating: pools.len() > 1 };
        let stages = std::iter::once(expected).chain(std::iter::repeat(Stage::Alternative));
        let allocate = |((id, pool), stage): ((_, &Pool), _)| {
            (id, Allocation { payer, bytes, lag: class.lag(pool.figure.as_ref()), stage })
        };
        self.set_allocations(payer, pools.into_iter().zip(stages).map(allocate).collect())
    }

    /// Returns whether its allocations changed.
    pub fn follow_volume(&mut self, index: &Index, reservations: &Reservations, id: VolumeId, now: Time) -> bool {
        let Some(entry @ VolumeEntry { volume, .. }) = index.volumes().get(id) else { return false };
        let (payer, block) = (Payer::Volume(id), volume.shape.block);
        let Some(class) = index.class_of_volume(volume).filter(|class| class.allocates()) else {
            return self.set_allocations(payer, Vec::new());
        };
        let (bytes, owner) = (class.cost(volume.bytes, block), index.claim_of(volume));
        let claim = owner.map(|(_, entry)| &entry.claim);
        // A request for growth says nothing about the size that the volume has already.
        let fulfilled = owner.filter(|(_, it)| it.claim.spec.bytes <= volume.bytes);
        let stage = Stage::Provisioned(Provisioned {
            growth: claim.map_or(0, |it| class.cost(it.spec.bytes, block).saturating_sub(bytes)),
            sized_at: entry.sized_at,
            asked_at: fulfilled
                .and_then(|(id, it)| reservations.tenancy(id).offered_at.or(it.pinned_at).max(it.grown_at)),
            moves_figure: class.provisioning() == Provisioning::Thick,
            retained: volume.retained,
            ephemeral: claim.is_some_and(|it| it.owner.is_some()),
            doomed: volume.is_released() && !volume.retained,
            leaving: exit_of(index, volume, claim).map(|exit| (exit, now)),
            sure: 0,
        });
        let pools = index.pools_holding(entry, class);
        if self.pools_of(payer).is_empty() {
            let is_its =
                |it: &Allocation| matches!(it.stage, Stage::Abandoned { claim, .. } if Some(claim) == volume.claim_uid);
            self.edit(&pools, |pool| pool.ledger.allocations.retain(|it| !is_its(it)));
        }
        let allocate = |(id, pool): (_, &Pool)| {
            (id, Allocation { payer, bytes, lag: class.lag(pool.figure.as_ref()), stage: stage.clone() })
        };
        self.set_allocations(payer, self.pools(&pools).map(allocate).collect())
    }

    fn set_allocations(&mut self, payer: Payer, allocations: Vec<(PoolId, Allocation)>) -> bool {
        let after: PoolIds = allocations.iter().map(|(id, _)| *id).collect();
        let before = self.set_pools_of(payer, after.clone());
        let mut changed = PoolIds::from_iter(before.into_iter().filter(|id| !after.contains(id)));
        self.edit(&changed, |pool| _ = pool.ledger.take(payer));
        for (id, allocation) in allocations {
            changed.extend(self.pools.get_mut(id).is_some_and(|pool| pool.ledger.allocate(allocation)).then_some(id));
        }
        self.dirty.extend(&changed);
        !changed.is_empty()
    }
}

fn exit_of(index: &Index, volume: &Volume, claim: Option<&Claim>) -> Option<Exit> {
    match claim {
        _ if volume.retained => None,
        _ if volume.is_released() => Some(Exit::AwaitsDriver),
        None => volume.claim_uid.map(|_| Exit::AwaitsDriver),
        Some(claim) if claim.terminating || claim.owner.is_some() => {
            let users = index.pods().users_of(&claim.key).map(|pod| pod.terminating);
            let owner = index.pods().owner_is_terminating(claim).filter(|_| !claim.terminating);
            users.chain(owner).try_fold(Exit::AwaitsDriver, |_, leaves| leaves.then_some(Exit::AwaitsPods))
        }
        Some(_) => None,
    }
}
