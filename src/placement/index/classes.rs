//! A StorageClass with its policy: what its volumes cost, and which pools they may go to.

use std::time::Duration;

use super::pools::{PoolEntry, PoolId, PoolIds};
use crate::placement::model::durations::LONGEST_LAG;
use crate::placement::model::{
    Allocator, ClaimSpec, Class, Clones, Layout, Name, Policy, Preference, Profile, Provisioning, Replication,
    ReportedCapacity,
};

/// A class, the operator's settings for it, and what other objects show of it.
#[derive(Clone)]
pub struct ClassEntry {
    pub class: Class,
    /// The profile that its parameters alone give. That in `class` also follows the driver's settings.
    pub stated: Profile,
    pub policy: Policy,
    pub evidence: Evidence,
}

/// What other objects show of a class.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Evidence {
    /// The class has a source of reported capacity.
    pub metered: bool,
    pub has_capacity_objects: bool,
    /// Its only capacity is what the operator has declared.
    pub declared: bool,
    pub has_tied_volumes: bool,
}

impl ClassEntry {
    /// Whether the class is `WaitForFirstConsumer`, and the configuration does not ignore it.
    pub fn is_managed(&self) -> bool {
        self.class.waits_for_pod && !self.policy.ignored
    }

    /// Whether the class has a source of reported capacity.
    pub fn is_metered(&self) -> bool {
        self.evidence.metered
    }

    /// Whether Berth places the class's new volumes: there is capacity to check, or they tie their pods to a node.
    pub fn concerns_berth(&self) -> bool {
        let by_evidence = self.is_metered() || self.class.known_local || self.evidence.has_tied_volumes;
        self.is_managed() && self.policy.local.unwrap_or(by_evidence)
    }

    /// Whether the class has reported capacity that the configuration does not set aside.
    pub fn has_checked_space(&self) -> bool {
        self.is_metered() && !self.policy.ignored && self.policy.local != Some(false)
    }

    /// Whether its volumes are counted in pools.
    pub fn allocates(&self) -> bool {
        self.is_metered() && self.provisioning() != Provisioning::Sparse
    }

    pub fn provisioning(&self) -> Provisioning {
        self.class.layout.as_ref().map_or(Provisioning::Thick, |layout| layout.provisioning)
    }

    pub fn allocator(&self) -> Option<&dyn Allocator> {
        Some(&*self.class.layout.as_ref()?.allocator)
    }

    pub fn preference(&self) -> Preference {
        self.allocator().map_or(Preference::Fullest, Allocator::preference)
    }

    /// See [`Allocator::one_to_a_pool`].
    pub fn one_to_a_pool(&self) -> Option<&Name> {
        self.allocator()?.one_to_a_pool()
    }

    pub fn clones(&self) -> Clones {
        self.class.layout.as_ref().map_or(Clones::Anywhere, |layout| layout.clones)
    }

    /// Why the driver refuses a claim with this spec, whatever its size.
    pub fn refusal_of(&self, spec: &ClaimSpec) -> Option<String> {
        if self.policy.local == Some(false) {
            return None;
        }
        self.class.refuses.of(spec)
    }

    /// The size of the volume that the driver makes for a request.
    pub fn round(&self, bytes: u64, block: bool) -> u64 {
        self.allocator().map_or(bytes, |allocator| allocator.volume_size(bytes, block))
    }

    /// What a new volume takes from a pool.
    pub fn cost_of(&self, spec: &ClaimSpec) -> u64 {
        if self.shares_blocks(spec) { 0 } else { self.cost(spec.bytes, spec.modes.block) }
    }

    /// Whether the claim is a clone or a restore that shares its source's blocks, and so takes no space.
    pub fn shares_blocks(&self, spec: &ClaimSpec) -> bool {
        spec.origin.is_some() && self.clones() == Clones::OfSameSize { share: true }
    }

    /// What a request of this size takes from a pool, after rounding, the multiplier, copies and thin overcommit.
    pub fn cost(&self, bytes: u64, block: bool) -> u64 {
        let size = self.round(bytes, block);
        let footprint = self.allocator().map_or(size, |allocator| allocator.footprint(size));
        let replicas = if let Replication::Summed(count, _) = self.class.replication { count } else { 1 };
        let bytes = self.policy.multiplier.times(footprint.into())
            * i128::from(replicas)
            * (i128::from(self.class.mirrors) + 1);
        let thick = self.provisioning() == Provisioning::Thick;
        u64::try_from(if thick { bytes } else { self.policy.thin_overcommit.divide(bytes) }).unwrap_or(u64::MAX)
    }

    /// How long a pool's report may take to show a change: as configured, or else as its source says.
    pub fn lag(&self, reported: Option<&ReportedCapacity>) -> Duration {
        self.policy.lag.or(reported.map(|capacity| capacity.lag)).unwrap_or(LONGEST_LAG)
    }

    /// Whether the class may use a pool: one that is named after it, or one of its driver's that its parameters allow.
    pub fn allows(&self, pool: &PoolEntry) -> bool {
        if let Some(class) = pool.class() {
            return *class == self.class.name;
        }
        let Some(Layout { source, allocator, .. }) = &self.class.layout else { return false };
        *source == pool.key.source
            && allocator.allows(pool.group())
            && pool.reported().is_none_or(|capacity| allocator.suits(&capacity.traits))
    }

    /// Which of a node's pools a volume may be in. `taken` is the one that the driver says it chose.
    ///
    /// If the driver reports any pool there in its own objects, its allocator picks among those.
    pub(super) fn choose(&self, pools: &[(PoolId, &PoolEntry)], taken: Option<&Name>) -> PoolIds {
        let Some(layout) = &self.class.layout else { return self.choose_without_allocator(pools) };
        let of_driver = pools.iter().filter(|(_, pool)| layout.source == pool.key.source);
        let mut reported = of_driver.filter_map(|(id, pool)| Some((*id, *pool, pool.reported()?))).peekable();
        if reported.peek().is_none() {
            return self.choose_without_allocator(pools);
        }
        let mut ids = PoolIds::new();
        let mut allowed = Vec::new();
        for (id, pool, capacity) in reported {
            let is_allowed = match taken {
                Some(taken) => taken == pool.group(),
                None => self.allows(pool),
            };
            if is_allowed {
                ids.push(id);
                allowed.push((&pool.key.name, capacity));
            }
        }
        layout.allocator.pick(&allowed).into_iter().filter_map(|position| ids.get(position).copied()).collect()
    }

    /// At most one allowed pool, as overlapping topology segments describe the same disk. A pool that is still reported
    /// comes first, but one that no longer is keeps its volumes.
    fn choose_without_allocator(&self, pools: &[(PoolId, &PoolEntry)]) -> PoolIds {
        let allowed =
            pools.iter().filter(|(_, pool)| self.allows(pool) && pool.is_declared() == self.evidence.declared);
        allowed.min_by_key(|(_, pool)| pool.reported().is_none()).map(|(id, _)| *id).into_iter().collect()
    }
}
