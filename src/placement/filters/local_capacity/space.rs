//! Whether all of a pod's new volumes fit on a node together.

use std::cell::OnceCell;

use smallvec::SmallVec;

use super::class_usage::ClassUsage;
use super::need::VolumeNeed;
use super::packing::Packer;
use super::reserved_storage::{Optimism, ReservedStorage};
use super::unplaced_replicas::UnplacedReplicaTotals;
use crate::placement::capacity::Pool;
use crate::placement::filters::facts::Facts;
use crate::placement::filters::reason::Reason;
use crate::placement::index::{CapacityRule, ClaimEntry, ClassEntry, NodeEntry, NodeId, PoolId, PoolIds, VolumeId};
use crate::placement::model::{Bytes, Provisioning, Uid};
use crate::placement::reservations::StorageReservation;

/// What one need would take on a node: an existing volume, bytes in one of some pools, or nothing.
#[derive(Default)]
pub struct Take {
    pub volume: Option<VolumeId>,
    pub pools: PoolIds,
}

pub type Takes = SmallVec<[Take; 4]>;
pub type NodeRef<'a> = (NodeId, &'a NodeEntry);

#[inline]
pub fn add_takes(holds: &mut [StorageReservation], takes: &Takes) {
    for (hold, take) in holds.iter_mut().zip(takes) {
        hold.volumes.extend(take.volume);
        hold.floating |= take.pools.len() > 1;
        take.pools.iter().for_each(|pool| hold.pools.insert(*pool));
    }
}

/// What a pool's summary says of a pod whose needs are all alike.
pub(super) struct Leftover {
    pub pool: PoolId,
    /// After the pod's needs, and all that is held.
    pub left: Bytes,
    pub size: Bytes,
    /// No offer or deletion could make room.
    pub hopeless: bool,
}

pub struct LocalCapacity<'a> {
    pub(super) facts: Facts<'a>,
    pub needs: Vec<VolumeNeed<'a>>,
    pub holds: ReservedStorage,
    obscured: Vec<NodeId>,
    /// The class and sum of the needs, if they are thick volumes of one class and nothing else complicates them.
    plain: Option<(&'a ClassEntry, Bytes)>,
    pub(super) packer: Packer,
    pub(super) unplaced_replicas: UnplacedReplicaTotals<'a>,
    /// By need.
    pub(super) class_usages: OnceCell<Vec<ClassUsage>>,
}

impl<'a> LocalCapacity<'a> {
    pub fn new(facts: Facts<'a>, needs: Vec<VolumeNeed<'a>>, holds: ReservedStorage) -> Self {
        let obscured = Vec::from_iter(facts.index.obscured_nodes());
        let unplaced_replicas = UnplacedReplicaTotals::new(facts);
        let is_plain = |class: &&ClassEntry| {
            let is_alike = |need: &VolumeNeed<'_>| {
                std::ptr::eq(need.class, *class)
                    && need.capacity_rule != CapacityRule::UnlessDiskless
                    && need.is_plain()
            };
            let is_undisturbed = needs.iter().all(|need| need.available.is_none())
                && obscured.is_empty()
                && unplaced_replicas.is_empty();
            class.is_metered()
                && class.provisioning() == Provisioning::Thick
                && needs.iter().all(is_alike)
                && is_undisturbed
        };
        let class = needs.first().map(|need| need.class).filter(is_plain);
        let plain = class.map(|class| (class, needs.iter().map(|need| Bytes::from(need.cost)).sum()));
        Self {
            facts,
            needs,
            holds,
            obscured,
            plain,
            packer: Packer::default(),
            unplaced_replicas,
            class_usages: OnceCell::new(),
        }
    }

    pub fn empty_holds(&self) -> Vec<StorageReservation> {
        let hold = |need: &VolumeNeed<'_>| {
            let all = self.facts.index.pools().iter().take_while(|_| need.has_remote_replicas());
            StorageReservation {
                claim: need.claim.clone(),
                uid: need.uid,
                class: need.class.class.name.clone(),
                bytes: if need.class.allocates() { need.cost } else { 0 },
                pools: self.facts.index.pools().set_of(all.filter(|(_, it)| need.class.allows(it)).map(|(id, _)| id)),
                volumes: Vec::new(),
                floating: false,
                has_remote_replicas: need.has_remote_replicas(),
            }
        };
        self.needs.iter().map(hold).collect()
    }

    /// The common case. It agrees with [`Self::fit`], or says nothing.
    #[inline]
    pub(super) fn by_summary(&self, node: &NodeEntry) -> Option<Leftover> {
        let (class, bytes) = self.plain?;
        let &[pool] = node.pools_for(&class.class.name) else { return None };
        (!node.lacks_driver(&class.class.provisioner)).then_some(())?;
        let held = |pool| self.holds.on(self.facts.index, pool, Optimism::Now);
        let (summary, own) = (self.facts.capacity.summary(pool)?, Some(held(pool)).filter(|it| !it.floating)?);
        let held = Bytes::from(own.bytes) + summary.twin.map_or(0, |twin| held(twin).bytes.into());
        let wanted = bytes + class.policy.headroom.of(summary.size.into());
        let (left, hopeless) = (Bytes::from(summary.spare) - held - wanted, Bytes::from(summary.expected) < wanted);
        Some(Leftover { pool, left, size: summary.size.into(), hopeless })
    }

    /// On a pass, `takes` says what each need would take.
    pub fn judge(&self, node: NodeRef<'_>, victims: &[Uid], takes: &mut Takes) -> Result<(), Reason> {
        match self.by_summary(node.1) {
            Some(Leftover { pool, left: 0.., .. }) => {
                takes.clear();
                self.needs.iter().for_each(|_| takes.push(Take { volume: None, pools: smallvec::smallvec![pool] }));
                return Ok(());
            }
            Some(Leftover { hopeless: true, .. }) if victims.is_empty() => return Err(Reason::NoSpace),
            _ => {}
        }
        let Err(refusal) = self.fit(node, Optimism::Now, victims, takes) else { return Ok(()) };
        let mut fits = |optimism| self.fit(node, optimism, victims, takes).is_ok();
        let hopes = [
            (Optimism::AfterClosingOffers, Reason::Offered { closing: true }),
            (Optimism::AfterAllOffers, Reason::Offered { closing: false }),
            (Optimism::AfterFreeing, Reason::Freeing),
        ];
        if !fits(Optimism::WithoutNominations) {
            return Err(refusal);
        }
        Err(hopes.into_iter().find(|(optimism, _)| fits(*optimism)).map_or(Reason::Reserved, |(_, refusal)| refusal))
    }

    /// For each need that fits as `takes` says, the pool that the driver is expected to take.
    pub fn likeliest_pools(&self, takes: &Takes) -> SmallVec<[Option<PoolId>; 2]> {
        let mut picks = SmallVec::<[Option<PoolId>; 2]>::new();
        for (need, Take { pools, .. }) in self.needs.iter().zip(takes) {
            let left = |id: &PoolId| {
                let earlier = self.needs.iter().zip(&picks).filter(|(_, pick)| **pick == Some(*id));
                let mark = need.class.one_to_a_pool();
                let is_marked = mark.is_some() && earlier.clone().any(|(it, _)| it.class.one_to_a_pool() == mark);
                let taken: Bytes = earlier.map(|(it, _)| it).chain([need]).map(|it| Bytes::from(it.cost)).sum();
                let left = self.facts.capacity.pool(*id).map_or(0, |pool| pool.balance.spare) - taken;
                (is_marked, need.pool_sort_key(left))
            };
            picks.push(if let [only] = pools[..] { Some(only) } else { pools.iter().copied().min_by_key(left) });
        }
        picks
    }

    pub(super) fn fit(
        &self,
        node: NodeRef<'_>,
        optimism: Optimism,
        victims: &[Uid],
        takes: &mut Takes,
    ) -> Result<(), Reason> {
        takes.clear();
        for position in 0..self.needs.len() {
            let take = self.take(position, node, optimism, takes)?;
            takes.push(take);
        }
        let paying = || self.needs.iter().zip(takes.iter()).enumerate().filter(|(_, (_, take))| !take.pools.is_empty());
        let held = |id, optimism| self.holds.on(self.facts.index, id, optimism);
        let mut driver_picks = paying().any(|(_, (need, _))| !need.is_plain() && !need.has_remote_replicas());
        for (position, (need, take)) in paying() {
            let only = self.facts.capacity.pools(&take.pools).next().filter(|_| take.pools.len() == 1);
            let Some((id, pool)) =
                only.filter(|(id, it)| !it.balance.has_floating_pins && !held(*id, Optimism::Now).floating)
            else {
                driver_picks = true;
                continue;
            };
            let together = paying().filter(
                |(_, (_, other))| matches!(other.pools[..], [it] if it == id || pool.shared_with.contains(&it)),
            );
            let (bytes, count) =
                together.fold((0, 0), |sum, (_, (need, _))| (sum.0 + Bytes::from(need.cost), sum.1 + 1));
            if self.available(id, need.class, optimism) + self.freed_by(victims, id, optimism) < bytes {
                return Err(Reason::NoSpace);
            }
            if pool.has_refused(&need.claim, &need.class.class.name, bytes.try_into().unwrap_or(u64::MAX)) {
                return Err(Reason::DriverRefused(position));
            }
            if pool.balance.slots.is_some_and(|slots| slots < count + held(id, optimism).volumes) {
                return Err(Reason::NoSlots);
            }
        }
        if driver_picks && !self.fits_whatever_the_driver_picks(node.1, optimism, victims, takes) {
            return Err(Reason::NoSpace);
        }
        self.check_replicas(node.0, optimism, takes)?;
        if self.obscured.contains(&node.0) && paying().next().is_some() { Err(Reason::Undecided) } else { Ok(()) }
    }

    fn take(
        &self,
        position: usize,
        (id, node): NodeRef<'_>,
        optimism: Optimism,
        earlier: &Takes,
    ) -> Result<Take, Reason> {
        let Some(need) = self.needs.get(position) else { return Ok(Take::default()) };
        if need.driver.is_some_and(|driver| node.lacks_driver(driver)) {
            return Err(Reason::NoDriver(position));
        } else if !need.class.is_metered() {
            return Ok(Take::default());
        }
        let is_free = |volume| !self.holds.keep(volume, optimism) && earlier.iter().all(|it| it.volume != Some(volume));
        if let Some(volume) = need.available.as_ref().and_then(|volumes| volumes.smallest_on(id, &node.node, is_free)) {
            return Ok(Take { volume: Some(volume), pools: PoolIds::new() });
        }
        let pools =
            || self.facts.capacity.pools(node.pools_for(&need.class.class.name)).filter(|(_, it)| it.figure.is_some());
        let is_made_elsewhere = match need.capacity_rule {
            _ if !need.class.class.replication.needs_pods_node() => true,
            CapacityRule::Required => false,
            CapacityRule::IfReported => pools().next().is_none(),
            CapacityRule::UnlessDiskless => {
                pools().all(|(_, pool)| pool.free() == Some(0) && pool.totals.committed() == 0)
            }
        };
        let (mut take, mut refusal) = (Take::default(), Reason::NoFigure(position));
        for (id, pool) in pools().filter(|_| !is_made_elsewhere) {
            match self.objection_to(pool, position, need) {
                None => take.pools.push(id),
                Some(Reason::NoFigure(_)) => {}
                Some(objection) => refusal = objection,
            }
        }
        if take.pools.is_empty() && !is_made_elsewhere { Err(refusal) } else { Ok(take) }
    }

    /// What keeps a need out of a pool, whatever else is to go there.
    pub(super) fn objection_to(&self, pool: &Pool, position: usize, need: &VolumeNeed<'_>) -> Option<Reason> {
        match pool.measured().filter(|figure| !figure.closed) {
            None => Some(Reason::NoFigure(position)),
            Some(figure) if figure.largest_volume.is_some_and(|largest| need.bytes() > largest) => {
                Some(if need.cost > figure.free { Reason::NoSpace } else { Reason::TooLarge(position) })
            }
            Some(figure)
                if figure.slots == Some(0)
                    || need.class.one_to_a_pool().is_some_and(|it| figure.traits.get(it).is_some()) =>
            {
                Some(Reason::NoSlots)
            }
            Some(_) => pool
                .has_refused(&need.claim, &need.class.class.name, need.cost)
                .then_some(Reason::DriverRefused(position)),
        }
    }

    /// What a claim of the class may take from a pool.
    pub fn available(&self, id: PoolId, class: &ClassEntry, optimism: Optimism) -> Bytes {
        let Some(pool) = self.facts.capacity.pool(id) else { return 0 };
        let in_thin_pool = pool.spare_for(class.provisioning() == Provisioning::Thin) - pool.balance.spare;
        optimism.spare(pool) + in_thin_pool - self.held(id, optimism) - class.policy.headroom.of(pool.balance.size)
    }

    pub fn held(&self, id: PoolId, optimism: Optimism) -> Bytes {
        let held = |(id, _)| Bytes::from(self.holds.on(self.facts.index, id, optimism).bytes);
        let offered = self.facts.capacity.with_shared_pools(id).map(held);
        offered.sum::<Bytes>() + self.unplaced_replica_bytes_in(id, optimism)
    }

    /// Evicting a pod frees the volumes of the claims that it owns, and no others.
    pub(super) fn freed_by(&self, victims: &[Uid], id: PoolId, optimism: Optimism) -> Bytes {
        let Facts { index, capacity, .. } = self.facts;
        let goes = |ClaimEntry { claim, .. }: &ClaimEntry| {
            claim.owner.as_ref().is_some_and(|owner| victims.contains(&owner.uid))
                && index.pods().users_of(&claim.key).all(|pod| victims.contains(&pod.uid))
        };
        let freed_in = |(_, pool): (_, &Pool)| -> Bytes {
            let erasable = pool.allocations.iter().filter(|it| {
                let is_counted = optimism >= Optimism::AfterFreeing && it.is_leaving(pool.tallied_at);
                it.volume().is_some_and(|volume| volume.ephemeral && !volume.retained) && !is_counted
            });
            erasable.filter(|it| it.owner.claim(index).is_some_and(goes)).map(|it| Bytes::from(it.bytes)).sum()
        };
        if victims.is_empty() { 0 } else { capacity.same_store(id).map(freed_in).sum() }
    }
}
