//! Derives allocations from claims and volumes.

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

    fn note_refusal(&mut self, index: &Index, claim: &Claim, node: &NodeEntry, asked: Time, now: Time) {
        // With replicas, any node may have been the one that lacked room.
        let is_about_node = |class: &&ClassEntry| {
            class.is_metered()
                && class.class.replication.remote_replicas() == 0
                && class.refusal_of(&claim.spec).is_none()
        };
        let Some(class) = index.class_of(claim).filter(is_about_node).filter(|_| !claim.terminating) else { return };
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
        self.edit(&stores, Pool::distrust);
    }

    /// Returns whether the allocations of its pin changed.
    pub fn follow_claim(&mut self, index: &Index, reservations: &Reservations, id: ClaimId) -> bool {
        let Some(ClaimEntry { claim, whereabouts, pinned_at, .. }) = index.claims().get(id) else { return false };
        let (owner, node) = (AllocationOwner::Claim(id), whereabouts.pin.and_then(|node| index.nodes().get(node)));
        let pays =
            |it: &&ClassEntry| it.allocates() && !whereabouts.is_being_filled && it.refusal_of(&claim.spec).is_none();
        let Some((node, class)) = node.zip(index.class_of(claim).filter(pays)) else {
            self.unplaced_replicas.remove(&owner);
            return self.set_allocations(owner, Vec::new());
        };
        let (bytes, listing) = (class.cost_of(&claim.spec), index.pools().listing(claim.uid));
        let is_open = listing.is_empty() && class.class.replication.needs_pods_node();
        let until = pinned_at.map_or(Time::NEVER, |at| at + PROVISIONING);
        self.set_unplaced_replicas(owner, class, bytes, listing.len() + usize::from(is_open), Some(until));
        let mut pools = Vec::from_iter(self.pools(if is_open { node.pools_for(&class.class.name) } else { &listing }));
        pools.sort_by_key(|(id, pool)| {
            let spare = if pool.sizes.is_some() { pool.balance.spare } else { pool.free().unwrap_or(0).into() };
            let unfit = spare < Bytes::from(bytes) || pool.figure.as_ref().is_none_or(|figure| figure.closed);
            let is_best_fit = !unfit && class.preference() == Preference::Fullest;
            (self.pools_of(owner).first() != Some(id), unfit, if is_best_fit { spare } else { -spare })
        });
        let floating = is_open && pools.len() > 1;
        let expected = Stage::Pinned { podless_since: reservations.tenancy(id).absent_since, floating };
        let stages = std::iter::once(expected.clone()).chain(std::iter::repeat(if floating {
            Stage::Alternative
        } else {
            expected
        }));
        let showing = showing(class, !listing.is_empty(), true);
        let allocate = |((id, pool), stage): ((_, &Pool), _)| {
            (id, Allocation { owner, bytes, lag: class.lag(pool.figure.as_ref()), showing, stage })
        };
        self.set_allocations(owner, pools.into_iter().zip(stages).map(allocate).collect())
    }

    /// Returns whether its allocations changed.
    pub fn follow_volume(&mut self, index: &Index, reservations: &Reservations, id: VolumeId, now: Time) -> bool {
        let Some(entry @ VolumeEntry { volume, .. }) = index.volumes().get(id) else { return false };
        let (owner, block) = (AllocationOwner::Volume(id), volume.modes.block);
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
            doomed: volume.is_released() && !volume.retained,
            leaving: exit_of(index, volume, claim).map(|exit| (exit, now)),
            confirmed_bytes: if listing.is_empty() { 0 } else { bytes },
        });
        let named =
            volume.site.iter().filter(|_| class.class.replication.needs_pods_node()).flat_map(NodeSelector::terms);
        let placed = if listing.is_empty() { named.count() } else { listing.len() };
        // It may get its replicas only when it is first attached, and then all at once.
        let until = entry.sized_at + if placed == 0 { PROVISIONING } else { VIEW_SKEW };
        self.set_unplaced_replicas(owner, class, bytes, placed, Some(until).filter(|until| now < *until));
        let showing = showing(class, !listing.is_empty(), volume.site.is_some() || !class.class.known_local);
        let pools = if listing.is_empty() { index.pools_holding(entry, class) } else { listing };
        if self.pools_of(owner).is_empty() {
            let is_its =
                |it: &Allocation| matches!(it.stage, Stage::Abandoned { claim, .. } if Some(claim) == volume.claim_uid);
            self.edit(&pools, |pool| pool.ledger.allocations.retain(|it| !is_its(it)));
        }
        let allocate = |(id, pool): (_, &Pool)| {
            (id, Allocation { owner, bytes, lag: class.lag(pool.figure.as_ref()), showing, stage: stage.clone() })
        };
        self.set_allocations(owner, self.pools(&pools).map(allocate).collect())
    }

    fn set_unplaced_replicas(
        &mut self,
        owner: AllocationOwner,
        class: &ClassEntry,
        bytes: u64,
        placed: usize,
        until: Option<Time>,
    ) {
        let (count, class) = (class.class.replication.unplaced(placed), class.class.name.clone());
        match until.filter(|_| count > 0) {
            Some(until) => self.unplaced_replicas.insert(owner, UnplacedReplicas { class, bytes, count, until }),
            None => self.unplaced_replicas.remove(&owner),
        };
    }

    fn set_allocations(&mut self, owner: AllocationOwner, allocations: Vec<(PoolId, Allocation)>) -> bool {
        let after: PoolIds = allocations.iter().map(|(id, _)| *id).collect();
        let before = self.set_pools_of(owner, after.clone());
        let mut changed = PoolIds::from_iter(before.into_iter().filter(|id| !after.contains(id)));
        self.edit(&changed, |pool| _ = pool.ledger.take(owner));
        for (id, allocation) in allocations {
            changed.extend(self.pools.get_mut(id).is_some_and(|pool| pool.ledger.allocate(allocation)).then_some(id));
        }
        self.dirty.extend(&changed);
        !changed.is_empty()
    }
}

/// A local volume that names no node yet `is_made` only in name: its bytes are taken when it is first attached.
fn showing(class: &ClassEntry, is_listed: bool, is_made: bool) -> ReportStatus {
    match class.provisioning() {
        _ if is_listed => ReportStatus::Listed,
        _ if class.evidence.declared || (!is_made && class.class.layout.is_some()) => ReportStatus::Unlisted,
        Provisioning::Thick => ReportStatus::Late,
        Provisioning::Thin | Provisioning::Sparse => ReportStatus::Thin,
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
