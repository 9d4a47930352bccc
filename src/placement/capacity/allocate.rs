//! Derives allocations from claims and volumes.
//!
//! The cases that are not plain:
//!
//! - A Released volume is committed until its PV is deleted. If it was retained, the pool then shrinks until the driver
//!   reports the space free.
//! - A claim that is deleted before its volume appears stays committed for 60 s, or until the PV appears, as the
//!   provisioner goes on with it.
//! - A pin or a growth that is larger than the whole pool counts as zero. So does a pin that has had no pod for a lag,
//!   and one to a node that is gone.
//! - A populator's claim and the one that it fills are one volume.
//! - A resize counts at the largest size that the driver may have been asked for, also after the request is lowered.
//!   One that the driver has refused for good holds nothing.
//! - A replica whose node the driver has yet to choose is committed in every pool that it could go to.
//! - A local PV whose class has no object is committed in its driver's pool, if the PV shows which.

use super::allocation::{Allocation, AllocationOwner, Exit, Provisioned, ReportStatus, Stage};
use super::balance::Pool;
use super::ledger::DriverRefusal;
use super::pools::{Capacity, UnplacedReplicas};
use crate::placement::index::{
    ClaimEntry, ClaimId, ClassEntry, Event, Index, NodeEntry, PoolId, PoolIds, VolumeEntry, VolumeId,
};
use crate::placement::model::durations::{LATE_VOLUME, LONGEST_REFUSAL, PROVISIONING, SHORTEST_REFUSAL, VIEW_SKEW};
use crate::placement::model::{Bytes, Claim, NodeSelector, Preference, Provisioning, Time, Uid, Volume};
use crate::placement::reservations::Reservations;

impl Capacity {
    /// Applies an event: a new report, a driver's refusal, or the deletion of a claim or PV.
    pub fn follow(&mut self, index: &Index, reservations: &Reservations, event: &Event, now: Time) {
        match *event {
            Event::Pool(id) => {
                let Some(entry) = index.pools().get(id) else { return };
                if self.pools.get(id).is_none() {
                    self.pools.insert(id, Pool::default());
                }
                self.edit(&[id], |pool| pool.ledger.set_report(entry.reported(), now));
            }
            Event::Unpinned { claim, node, pinned_at } => {
                let asked = reservations.last_on_offer(claim).or(pinned_at).unwrap_or_default();
                if let Some((entry, node)) = index.claims().get(claim).zip(index.nodes().get(node)) {
                    self.note_refusal(index, &entry.claim, node, asked, now);
                }
            }
            Event::ClaimGone(id, ref claim) => {
                self.unplaced_replicas.entry(AllocationOwner::Claim(id)).and_modify(|it| it.until = now + LATE_VOLUME);
                let pools = self.set_pools_of(AllocationOwner::Claim(id), PoolIds::new());
                self.edit(&pools, |pool| pool.ledger.abandon(AllocationOwner::Claim(id), claim.uid, now));
            }
            Event::VolumeGone(id) => {
                self.unplaced_replicas.remove(&AllocationOwner::Volume(id));
                let pools = self.set_pools_of(AllocationOwner::Volume(id), PoolIds::new());
                self.edit(&pools, |pool| pool.ledger.delete(AllocationOwner::Volume(id), now));
            }
            _ => {}
        }
    }

    /// Takes an unpinned claim for the driver's refusal in each of the node's pools for its class, and resets their
    /// size estimates. `asked` is when the claim was sent to the node.
    fn note_refusal(&mut self, index: &Index, claim: &Claim, node: &NodeEntry, asked: Time, now: Time) {
        // With replicas, any node may have been the one that lacked room.
        let is_about_node = |class: &&ClassEntry| {
            class.is_metered()
                && class.class.replication.remote_replicas() == 0
                && class.refusal_of(&claim.spec).is_none()
        };
        let Some(class) = index.class_of(claim).filter(is_about_node) else { return };
        if claim.terminating {
            return;
        }
        let pools = node.pools_for(&class.class.name);
        let refusal = DriverRefusal {
            claim: claim.key.clone(),
            class: class.class.name.clone(),
            node: node.node.name.clone(),
            bytes: class.cost_of(&claim.spec),
            news_until: now + SHORTEST_REFUSAL,
            until: now + LONGEST_REFUSAL,
        };
        self.driver_refusals += u64::from(!pools.is_empty());
        self.edit(pools, |pool| pool.ledger.refuse(refusal.clone(), asked));
        let stores: PoolIds = pools.iter().flat_map(|id| self.with_shared_pools(*id)).map(|(id, _)| id).collect();
        self.edit(&stores, Pool::reset_estimates);
    }

    /// Derives the allocations of a claim that is pinned and has no volume yet. Returns whether they changed.
    pub fn follow_claim(&mut self, index: &Index, reservations: &Reservations, id: ClaimId) -> bool {
        let Some(ClaimEntry { claim, location, pinned_at, .. }) = index.claims().get(id) else { return false };
        let owner = AllocationOwner::Claim(id);
        let node = location.pin.and_then(|node| index.nodes().get(node));
        let takes_space = |class: &&ClassEntry| {
            class.allocates() && !location.is_being_filled && class.refusal_of(&claim.spec).is_none()
        };
        let Some((node, class)) = node.zip(index.class_of(claim).filter(takes_space)) else {
            self.unplaced_replicas.remove(&owner);
            return self.set_allocations(owner, Vec::new());
        };
        let bytes = class.cost_of(&claim.spec);
        let listed_in = index.pools().listing(claim.uid);
        // Until a report lists the volume, it may land in any of the node's pools for its class.
        let awaits_pool = listed_in.is_empty() && class.class.replication.needs_pods_node();
        let until = pinned_at.map_or(Time::NEVER, |at| at + PROVISIONING);
        self.set_unplaced_replicas(owner, class, bytes, listed_in.len() + usize::from(awaits_pool), Some(until));

        let mut pools =
            Vec::from_iter(self.pools(if awaits_pool { node.pools_for(&class.class.name) } else { &listed_in }));
        // The expected pool sorts first: the one that was expected before, or else the driver's pick of those that fit.
        pools.sort_by_key(|(id, pool)| {
            let spare = if pool.sizes.is_some() { pool.balance.spare } else { pool.free().unwrap_or(0).into() };
            let unfit = spare < Bytes::from(bytes) || pool.reported.as_ref().is_none_or(|reported| reported.closed);
            let is_best_fit = !unfit && class.preference() == Preference::Fullest;
            (self.pools_of(owner).first() != Some(id), unfit, if is_best_fit { spare } else { -spare })
        });
        let floating = awaits_pool && pools.len() > 1;
        let podless_since = reservations.tenancy(id).absent_since;
        let report_status = report_status_of(class, !listed_in.is_empty(), true);
        let allocate = |(rank, (id, pool)): (usize, (_, &Pool))| {
            let stage =
                if floating && rank > 0 { Stage::Alternative } else { Stage::Pinned { podless_since, floating } };
            (id, Allocation { owner, bytes, lag: class.lag(pool.reported.as_ref()), report_status, stage })
        };
        self.set_allocations(owner, pools.into_iter().enumerate().map(allocate).collect())
    }

    /// Derives the allocations of a PV. Returns whether they changed.
    pub fn follow_volume(&mut self, index: &Index, reservations: &Reservations, id: VolumeId, now: Time) -> bool {
        let Some(entry @ VolumeEntry { volume, .. }) = index.volumes().get(id) else { return false };
        let owner = AllocationOwner::Volume(id);
        let block = volume.modes.block;
        let Some(class) = index.class_of_volume(volume).filter(|class| class.allocates() && !volume.is_written_off())
        else {
            self.unplaced_replicas.remove(&owner);
            return self.set_allocations(owner, Vec::new());
        };
        let bound_claim = index.claim_of(volume);
        let claim = bound_claim.map(|(_, entry)| &entry.claim);
        let cost =
            |bytes| if claim.is_some_and(|it| class.shares_blocks(&it.spec)) { 0 } else { class.cost(bytes, block) };
        let bytes = cost(if class.class.charges_request { claim.map_or(0, |it| it.spec.bytes) } else { volume.bytes });
        let names = volume.handle().into_iter().chain([Uid::of_volume(&volume.name)]);
        let listing = names.map(|name| index.pools().listing(name)).find(|pools| !pools.is_empty()).unwrap_or_default();
        // A request for growth says nothing about the size that the volume has already.
        let fulfilled = bound_claim.filter(|(_, it)| it.claim.spec.bytes <= volume.bytes);
        let stage = Stage::Provisioned(Provisioned {
            growth: claim.map_or(0, |it| cost(it.target_bytes()).saturating_sub(bytes)),
            sized_at: entry.sized_at,
            asked_at: fulfilled
                .and_then(|(id, it)| reservations.tenancy(id).offered_at.or(it.pinned_at).max(it.grown_at)),
            retained: volume.retained,
            ephemeral: claim.is_some_and(|it| it.owner.is_some()),
            is_being_deleted: volume.is_released() && !volume.retained,
            leaving: exit_of(index, volume, claim).map(|exit| (exit, now)),
            confirmed_bytes: if listing.is_empty() { 0 } else { bytes },
        });
        let placed = if !listing.is_empty() {
            listing.len()
        } else if class.class.replication.needs_pods_node() {
            volume.node_selector.iter().flat_map(NodeSelector::terms).count()
        } else {
            0
        };
        // A volume may get its replicas only when it is first attached, and then all at once.
        let until = entry.sized_at + if placed == 0 { PROVISIONING } else { VIEW_SKEW };
        self.set_unplaced_replicas(owner, class, bytes, placed, (now < until).then_some(until));
        let report_status =
            report_status_of(class, !listing.is_empty(), volume.node_selector.is_some() || !class.class.known_local);
        let pools = if listing.is_empty() { index.pools_holding(entry, class) } else { listing };
        if self.pools_of(owner).is_empty() {
            // A new PV replaces the pin that its deleted claim left behind.
            let is_abandoned_pin =
                |it: &Allocation| matches!(it.stage, Stage::Abandoned { claim, .. } if Some(claim) == volume.claim_uid);
            self.edit(&pools, |pool| pool.ledger.allocations.retain(|it| !is_abandoned_pin(it)));
        }
        let allocate = |(id, pool): (_, &Pool)| {
            (
                id,
                Allocation {
                    owner,
                    bytes,
                    lag: class.lag(pool.reported.as_ref()),
                    report_status,
                    stage: stage.clone(),
                },
            )
        };
        self.set_allocations(owner, self.pools(&pools).map(allocate).collect())
    }

    /// Notes the replicas that the class asks for beyond the `placed` ones. Without `until`, none are expected any
    /// more.
    fn set_unplaced_replicas(
        &mut self,
        owner: AllocationOwner,
        class: &ClassEntry,
        bytes: u64,
        placed: usize,
        until: Option<Time>,
    ) {
        let count = class.class.replication.unplaced(placed);
        if count > 0
            && let Some(until) = until
        {
            let class = class.class.name.clone();
            self.unplaced_replicas.insert(owner, UnplacedReplicas { class, bytes, count, until });
        } else {
            self.unplaced_replicas.remove(&owner);
        }
    }

    /// Replaces all of the owner's allocations, and returns whether any pool changed.
    fn set_allocations(&mut self, owner: AllocationOwner, allocations: Vec<(PoolId, Allocation)>) -> bool {
        let after: PoolIds = allocations.iter().map(|(id, _)| *id).collect();
        let before = self.set_pools_of(owner, after.clone());
        let mut changed = PoolIds::from_iter(before.into_iter().filter(|id| !after.contains(id)));
        self.edit(&changed, |pool| _ = pool.ledger.take(owner));
        for (id, allocation) in allocations {
            if let Some(pool) = self.pools.get_mut(id)
                && pool.ledger.allocate(allocation)
            {
                changed.push(id);
            }
        }
        self.dirty.extend(&changed);
        !changed.is_empty()
    }
}

/// When the reported capacity includes a volume of this class. `is_made` is false for a local volume that names no
/// node yet: its bytes are taken when it is first attached.
fn report_status_of(class: &ClassEntry, is_listed: bool, is_made: bool) -> ReportStatus {
    if is_listed {
        return ReportStatus::Listed;
    }
    if class.evidence.declared || (!is_made && class.class.layout.is_some()) {
        return ReportStatus::Unlisted;
    }
    match class.provisioning() {
        Provisioning::Thick => ReportStatus::Late,
        Provisioning::Thin | Provisioning::Sparse => ReportStatus::Thin,
    }
}

/// What the volume's deletion is waiting for. `None` if the volume is staying.
fn exit_of(index: &Index, volume: &Volume, claim: Option<&Claim>) -> Option<Exit> {
    if volume.retained {
        return None;
    }
    if volume.is_released() {
        return Some(Exit::AwaitsDriver);
    }
    let Some(claim) = claim else {
        // A PV that names a claim which no longer exists is about to be Released.
        return volume.claim_uid.is_some().then_some(Exit::AwaitsDriver);
    };
    if !claim.terminating && claim.owner.is_none() {
        return None;
    }
    // The claim goes once its pods have gone. If it is not terminating yet, its owner must go too.
    let users = index.pods().users_of(&claim.key).map(|pod| pod.terminating);
    let owner = if claim.terminating { None } else { index.pods().owner_is_terminating(claim) };
    let mut exit = Exit::AwaitsDriver;
    for is_terminating in users.chain(owner) {
        if !is_terminating {
            return None;
        }
        exit = Exit::AwaitsPods;
    }
    Some(exit)
}
