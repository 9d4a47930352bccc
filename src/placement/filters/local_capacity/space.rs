//! Whether all of a pod's new volumes fit on a node together.
//!
//! For example, a pool has 100 GiB spare, 30 GiB of it is on offer to another pod, and the class keeps 10 GiB of
//! headroom. Two claims of 25 GiB fit in the 60 GiB that are left. Two of 40 GiB would fit if the other pod went
//! elsewhere, so they get the provisional [`Reason::Offered`]. Two of 50 GiB get [`Reason::NoSpace`].

use std::cell::OnceCell;

use smallvec::SmallVec;

use super::class_usage::ClassUsage;
use super::need::VolumeNeed;
use super::packing::Packer;
use super::reserved_storage::{Optimism, ReservedStorage};
use super::unplaced_replicas::{ReplicaCache, UnplacedReplicaTotals};
use crate::placement::capacity::Pool;
use crate::placement::filters::facts::Facts;
use crate::placement::filters::reason::Reason;
use crate::placement::index::{CapacityRule, ClaimEntry, ClassEntry, NodeEntry, NodeId, PoolId, PoolIds, VolumeId};
use crate::placement::model::{Bytes, Provisioning, Uid};
use crate::placement::reservations::StorageReservation;

/// What one need would take on a node: an Available PV, bytes in one of some pools, or nothing.
#[derive(Default)]
pub struct Take {
    pub volume: Option<VolumeId>,
    pub pools: PoolIds,
}

/// One [`Take`] for each of the pod's needs, in their order.
pub type Takes = SmallVec<[Take; 4]>;
/// A node with its id, as the index yields it.
pub type NodeRef<'a> = (NodeId, &'a NodeEntry);

/// Extends each claim's reservation by the PV or the pools that the claim would take on one more node.
#[inline]
pub fn add_takes(reservations: &mut [StorageReservation], takes: &Takes) {
    for (reservation, take) in reservations.iter_mut().zip(takes) {
        reservation.volumes.extend(take.volume);
        reservation.floating |= take.pools.len() > 1;
        for pool in &take.pools {
            reservation.pools.insert(*pool);
        }
    }
}

/// What the fast path finds that the pod would leave of a node's only pool.
pub(super) struct Leftover {
    pub pool: PoolId,
    /// The spare bytes less the pod's needs, the headroom and all reservations. Negative if the pod does not fit.
    pub left: Bytes,
    pub size: Bytes,
    /// The pod would not fit even with all reservations ended and all deleted volumes erased.
    pub hopeless: bool,
}

/// Needs that can be checked as one sum: thick volumes of one class, which nothing but bytes can keep from a pool.
#[derive(Clone, Copy)]
struct PlainNeeds<'a> {
    class: &'a ClassEntry,
    bytes: Bytes,
}

impl<'a> PlainNeeds<'a> {
    fn of(needs: &[VolumeNeed<'a>]) -> Option<Self> {
        let class = needs.first()?.class;
        let is_plain = |need: &VolumeNeed<'_>| {
            std::ptr::eq(need.class, class)
                && need.capacity_rule != CapacityRule::UnlessDiskless
                && need.is_plain()
                && need.class.class.nodes.is_none()
                && need.class.class.replication.count() == 1
                && need.available.is_none()
        };
        if !class.is_metered() || class.provisioning() != Provisioning::Thick || !needs.iter().all(is_plain) {
            return None;
        }
        Some(Self { class, bytes: needs.iter().map(|need| Bytes::from(need.cost)).sum() })
    }
}

/// The filter, prepared for one pod.
pub struct LocalCapacity<'a> {
    pub(super) facts: Facts<'a>,
    pub needs: Vec<VolumeNeed<'a>>,
    /// What is reserved for other pods.
    pub reserved: ReservedStorage,
    /// The nodes with a pinned claim whose size cannot be read. No new volume may take from their pools.
    obscured: Vec<NodeId>,
    /// Present if the fast path, [`Self::by_summary`], applies to the pod.
    plain: Option<PlainNeeds<'a>>,
    pub(super) packer: Packer,
    pub(super) unplaced_replicas: UnplacedReplicaTotals<'a>,
    pub(super) replica_cache: ReplicaCache,
    /// The usage of each need's class.
    pub(super) class_usages: OnceCell<Vec<ClassUsage>>,
}

impl<'a> LocalCapacity<'a> {
    pub fn new(facts: Facts<'a>, needs: Vec<VolumeNeed<'a>>, reserved: ReservedStorage) -> Self {
        let obscured = Vec::from_iter(facts.index.nodes_with_unreadable_claims());
        let unplaced_replicas = UnplacedReplicaTotals::new(facts);
        let plain = if obscured.is_empty() && unplaced_replicas.is_empty() { PlainNeeds::of(&needs) } else { None };
        Self {
            facts,
            needs,
            reserved,
            obscured,
            plain,
            packer: Packer::default(),
            unplaced_replicas,
            replica_cache: ReplicaCache::default(),
            class_usages: OnceCell::new(),
        }
    }

    /// A reservation for each need, to which [`add_takes`] has yet to add any node.
    pub fn empty_reservations(&self) -> Vec<StorageReservation> {
        self.needs.iter().map(|need| self.empty_reservation(need)).collect()
    }

    fn empty_reservation(&self, need: &VolumeNeed<'_>) -> StorageReservation {
        let all_pools = self.facts.index.pools();
        // Replicas may go to any pool of the class, whichever node the pod gets.
        let pools = if need.has_remote_replicas() {
            all_pools.set_of(all_pools.iter().filter(|(_, pool)| need.class.allows(pool)).map(|(id, _)| id))
        } else {
            all_pools.set_of([])
        };
        StorageReservation {
            claim: need.claim.clone(),
            uid: need.uid,
            class: need.class.class.name.clone(),
            bytes: if need.class.allocates() { need.cost } else { 0 },
            pools,
            volumes: Vec::new(),
            floating: false,
            has_remote_replicas: need.has_remote_replicas(),
        }
    }

    /// The fast path, for plain needs on a node with one pool of their class. It reads only the pool's summary.
    ///
    /// It agrees with [`Self::fit`], or returns `None` to leave the node to that.
    #[inline]
    pub(super) fn by_summary(&self, node: &NodeEntry) -> Option<Leftover> {
        let PlainNeeds { class, bytes } = self.plain?;
        let &[pool] = node.pools_for(&class.class.name) else { return None };
        if node.lacks_driver(&class.class.provisioner) {
            return None;
        }
        let summary = self.facts.capacity.summary(pool)?;
        let reserved_in = |pool| self.reserved.in_pool(self.facts.index, pool, Optimism::Now);
        let here = reserved_in(pool);
        if here.floating {
            return None; // Another pod's claim may land here or in another pool, which takes a search.
        }
        let reserved =
            Bytes::from(here.bytes) + summary.shared_pool.map_or(0, |shared| reserved_in(shared).bytes.into());
        let wanted = bytes + class.policy.headroom.of(summary.size.into());
        Some(Leftover {
            pool,
            left: Bytes::from(summary.spare) - reserved - wanted,
            size: summary.size.into(),
            hopeless: Bytes::from(summary.expected) < wanted,
        })
    }

    /// Checks the node as it will be once the victims have gone. On a pass, `takes` says what each need would take.
    ///
    /// If the pod would fit under some [`Optimism`], the reason names what it has to wait for.
    pub fn check(&self, node: NodeRef<'_>, victims: &[Uid], takes: &mut Takes) -> Result<(), Reason> {
        match self.by_summary(node.1) {
            Some(Leftover { pool, left: 0.., .. }) => {
                takes.clear();
                for _ in &self.needs {
                    takes.push(Take { volume: None, pools: smallvec::smallvec![pool] });
                }
                return Ok(());
            }
            Some(Leftover { hopeless: true, .. }) if victims.is_empty() => return Err(Reason::NoSpace),
            _ => {}
        }
        let Err(reason) = self.fit(node, Optimism::Now, victims, takes) else { return Ok(()) };
        let mut fits = |optimism| self.fit(node, optimism, victims, takes).is_ok();
        if !fits(Optimism::WithoutNominations) {
            Err(reason)
        } else if fits(Optimism::AfterClosingOffers) {
            Err(Reason::Offered { closing: true })
        } else if fits(Optimism::AfterAllOffers) {
            Err(Reason::Offered { closing: false })
        } else if fits(Optimism::AfterFreeing) {
            Err(Reason::Freeing)
        } else {
            Err(Reason::Reserved)
        }
    }

    /// For each need that fits as `takes` says, the pool that the driver is expected to take.
    pub fn likeliest_pools(&self, takes: &Takes) -> SmallVec<[Option<PoolId>; 2]> {
        let mut picks = SmallVec::<[Option<PoolId>; 2]>::new();
        for (need, Take { pools, .. }) in self.needs.iter().zip(takes) {
            let pick = match pools[..] {
                [only] => Some(only),
                _ => pools.iter().copied().min_by_key(|id| self.pool_sort_key_after(&picks, need, *id)),
            };
            picks.push(pick);
        }
        picks
    }

    /// The need's sort key for a pool, once the earlier needs are in the pools that `picks` has for them.
    /// A pool that takes only one volume of the need's sort, and has got one, sorts last.
    fn pool_sort_key_after(&self, picks: &[Option<PoolId>], need: &VolumeNeed<'_>, id: PoolId) -> impl Ord {
        let mark = need.class.one_to_a_pool();
        let mut is_marked = false;
        let mut left = self.facts.capacity.pool(id).map_or(0, |pool| pool.balance.spare) - Bytes::from(need.cost);
        for (earlier, pick) in self.needs.iter().zip(picks) {
            if *pick == Some(id) {
                is_marked |= mark.is_some() && earlier.class.one_to_a_pool() == mark;
                left -= Bytes::from(earlier.cost);
            }
        }
        (is_marked, need.pool_sort_key(left))
    }

    /// The full check of a node under one level of optimism. On a pass, `takes` says what each need would take.
    pub(super) fn fit(
        &self,
        node: NodeRef<'_>,
        optimism: Optimism,
        victims: &[Uid],
        takes: &mut Takes,
    ) -> Result<(), Reason> {
        let (node_id, entry) = node;
        takes.clear();
        for (position, need) in self.needs.iter().enumerate() {
            let take = self.take_for(position, need, node, optimism, takes)?;
            takes.push(take);
        }

        let pooled = || self.needs.iter().zip(takes.iter()).enumerate().filter(|(_, (_, take))| !take.pools.is_empty());
        // Sums are not enough if a pool takes one volume only, or the driver has a choice of pools.
        let mut needs_search = pooled().any(|(_, (need, _))| !need.is_plain() && !need.has_remote_replicas());
        for (position, (need, take)) in pooled() {
            let Some((id, pool)) = self.only_pool_without_choices(take) else {
                needs_search = true;
                continue;
            };
            // The pod's volumes that must go to this pool, or to one that shares its disks.
            let mut bytes = 0;
            let mut count = 0;
            for (sibling, its_take) in self.needs.iter().zip(takes.iter()) {
                if matches!(its_take.pools[..], [only] if only == id || pool.shared_with.contains(&only)) {
                    bytes += Bytes::from(sibling.cost);
                    count += 1;
                }
            }
            if self.available(id, need.class, optimism) + self.freed_by(victims, id, optimism) < bytes {
                return Err(Reason::NoSpace);
            }
            if pool.has_refused(&need.claim, &need.class.class.name, bytes.try_into().unwrap_or(u64::MAX)) {
                return Err(Reason::DriverRefused(position));
            }
            if let Some(slots) = pool.balance.slots
                && slots < count + self.reserved.in_pool(self.facts.index, id, optimism).volumes
            {
                return Err(Reason::NoSlots);
            }
        }
        if needs_search && !self.fits_whatever_the_driver_picks(entry, optimism, victims, takes) {
            return Err(Reason::NoSpace);
        }
        self.check_replicas(node_id, optimism, takes)?;
        self.check_replica_rules(node_id, optimism, 0)?;
        if self.obscured.contains(&node_id) && pooled().next().is_some() {
            return Err(Reason::Undecided);
        }
        Ok(())
    }

    /// The take's only pool. `None` if the driver has a choice, for this claim or for another that may land there.
    fn only_pool_without_choices(&self, take: &Take) -> Option<(PoolId, &'a Pool)> {
        let [id] = take.pools[..] else { return None };
        let pool = self.facts.capacity.pool(id)?;
        if pool.balance.has_floating_pins || self.reserved.in_pool(self.facts.index, id, Optimism::Now).floating {
            return None;
        }
        Some((id, pool))
    }

    /// The Available PV that a need would get on the node, or else the pools that accept it. It adds up no bytes.
    fn take_for(
        &self,
        position: usize,
        need: &VolumeNeed<'_>,
        (id, node): NodeRef<'_>,
        optimism: Optimism,
        earlier: &Takes,
    ) -> Result<Take, Reason> {
        if need.driver.is_some_and(|driver| node.lacks_driver(driver)) {
            return Err(Reason::NoDriver(position));
        }
        if !need.is_served_on(&node.node) {
            return Err(Reason::NotServed(position));
        }
        if !need.class.is_metered() {
            return Ok(Take::default());
        }
        let is_free = |volume| {
            !self.reserved.has_volume(volume, optimism) && earlier.iter().all(|take| take.volume != Some(volume))
        };
        if let Some(volume) = need.available.as_ref().and_then(|volumes| volumes.smallest_on(id, &node.node, is_free)) {
            return Ok(Take { volume: Some(volume), pools: PoolIds::new() });
        }

        let reported_pools = || {
            self.facts
                .capacity
                .pools(node.pools_for(&need.class.class.name))
                .filter(|(_, pool)| pool.reported.is_some())
        };
        let is_made_elsewhere = !need.class.class.replication.needs_pods_node()
            || match need.capacity_rule {
                CapacityRule::Required => false,
                CapacityRule::IfReported => reported_pools().next().is_none(),
                CapacityRule::UnlessDiskless => {
                    reported_pools().all(|(_, pool)| pool.free() == Some(0) && pool.totals.committed() == 0)
                }
            };
        if is_made_elsewhere {
            return Ok(Take::default());
        }
        let mut take = Take::default();
        let mut reason = Reason::NoReportedCapacity(position);
        for (id, pool) in reported_pools() {
            match self.objection_to(pool, position, need) {
                None => take.pools.push(id),
                Some(Reason::NoReportedCapacity(_)) => {} // Any other pool's reason tells the user more.
                Some(objection) => reason = objection,
            }
        }
        if take.pools.is_empty() { Err(reason) } else { Ok(take) }
    }

    /// What keeps a need out of a pool, whatever else is to go there.
    pub(super) fn objection_to(&self, pool: &Pool, position: usize, need: &VolumeNeed<'_>) -> Option<Reason> {
        let Some(reported) = pool.measured().filter(|reported| !reported.closed) else {
            return Some(Reason::NoReportedCapacity(position));
        };
        if reported.largest_volume.is_some_and(|largest| need.bytes() > largest) {
            return Some(if need.cost > reported.free { Reason::NoSpace } else { Reason::TooLarge(position) });
        }
        let has_its_one_volume = || need.class.one_to_a_pool().is_some_and(|mark| reported.traits.get(mark).is_some());
        if reported.slots == Some(0) || has_its_one_volume() {
            return Some(Reason::NoSlots);
        }
        if pool.has_refused(&need.claim, &need.class.class.name, need.cost) {
            return Some(Reason::DriverRefused(position));
        }
        None
    }

    /// The bytes that a claim of the class may take from a pool. Negative if the pool is overcommitted.
    pub fn available(&self, id: PoolId, class: &ClassEntry, optimism: Optimism) -> Bytes {
        let Some(pool) = self.facts.capacity.pool(id) else { return 0 };
        // A thin volume is limited by its thin pool, and not by the volume group around that.
        let thin_correction = pool.spare_for(class.provisioning() == Provisioning::Thin) - pool.balance.spare;
        optimism.spare(pool) + thin_correction - self.held(id, optimism) - class.policy.headroom.of(pool.balance.size)
    }

    /// The bytes that other pods' reservations and unplaced replicas may take from a pool and its shared pools.
    pub fn held(&self, id: PoolId, optimism: Optimism) -> Bytes {
        let reserved_in = |(id, _)| Bytes::from(self.reserved.in_pool(self.facts.index, id, optimism).bytes);
        let reserved: Bytes = self.facts.capacity.with_shared_pools(id).map(reserved_in).sum();
        reserved + self.unplaced_replica_bytes_in(id, optimism)
    }

    /// The bytes that evicting the victims frees in a pool: those of the claims that they own, and no others.
    pub(super) fn freed_by(&self, victims: &[Uid], id: PoolId, optimism: Optimism) -> Bytes {
        if victims.is_empty() {
            return 0;
        }
        let Facts { index, capacity, .. } = self.facts;
        let goes_with_victims = |ClaimEntry { claim, .. }: &ClaimEntry| {
            claim.owner.as_ref().is_some_and(|owner| victims.contains(&owner.uid))
                && index.pods().users_of(&claim.key).all(|pod| victims.contains(&pod.uid))
        };
        let mut freed = 0;
        for (_, pool) in capacity.same_store(id) {
            for allocation in &pool.allocations {
                let is_erasable = allocation.volume().is_some_and(|volume| volume.ephemeral && !volume.retained);
                let already_counts_as_free =
                    optimism >= Optimism::AfterFreeing && allocation.is_leaving(pool.tallied_at);
                if is_erasable
                    && !already_counts_as_free
                    && allocation.owner.claim(index).is_some_and(goes_with_victims)
                {
                    freed += Bytes::from(allocation.bytes);
                }
            }
        }
        freed
    }
}
