use std::time::Duration;

use super::pools::{PoolEntry, PoolId, PoolIds};
use crate::placement::model::durations::LONGEST_LAG;
use crate::placement::model::{
    Allocator, ClaimSpec, Class, Clones, Layout, Name, Policy, Preference, Provisioning, Replication, ReportedCapacity,
};

#[derive(Clone)]
pub struct ClassEntry {
    pub class: Class,
    pub policy: Policy,
    pub evidence: Evidence,
}

/// What other objects show of a class.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Evidence {
    /// It has a source of capacity figures.
    pub metered: bool,
    pub has_capacity_objects: bool,
    /// Its only figures are those that the operator has declared.
    pub declared: bool,
    pub has_tied_volumes: bool,
}

impl ClassEntry {
    pub fn is_managed(&self) -> bool {
        self.class.waits_for_pod && !self.policy.ignored
    }

    pub fn is_metered(&self) -> bool {
        self.evidence.metered
    }

    /// Whether its new volumes are Berth's business: it has figures to check, or rules follow its volumes.
    pub fn concerns_berth(&self) -> bool {
        let by_evidence = self.is_metered() || self.class.known_local || self.evidence.has_tied_volumes;
        self.is_managed() && self.policy.local.unwrap_or(by_evidence)
    }

    /// Whether it has figures that the configuration does not set aside.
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

    pub fn one_to_a_pool(&self) -> Option<&Name> {
        self.allocator()?.one_to_a_pool()
    }

    pub fn clones(&self) -> Clones {
        self.class.layout.as_ref().map_or(Clones::Anywhere, |layout| layout.clones)
    }

    /// What the driver has against a claim of this kind, whatever its size.
    pub fn refusal_of(&self, spec: &ClaimSpec) -> Option<String> {
        self.class.refuses.of(&spec.modes).filter(|_| self.policy.local != Some(false))
    }

    /// The size of the volume that the driver makes for a request.
    pub fn round(&self, bytes: u64, block: bool) -> u64 {
        self.allocator().map_or(bytes, |it| it.volume_size(bytes, block))
    }

    /// What a new volume takes from a pool.
    pub fn cost_of(&self, spec: &ClaimSpec) -> u64 {
        if self.shares_blocks(spec) { 0 } else { self.cost(spec.bytes, spec.modes.block) }
    }

    pub fn shares_blocks(&self, spec: &ClaimSpec) -> bool {
        spec.origin.is_some() && self.clones() == Clones::OfSameSize { share: true }
    }

    pub fn cost(&self, bytes: u64, block: bool) -> u64 {
        let size = self.round(bytes, block);
        let footprint = self.allocator().map_or(size, |it| it.footprint(size));
        let replicas = if let Replication::Summed(count, _) = self.class.replication { count } else { 1 };
        let bytes = self.policy.multiplier.times(footprint.into()) * i128::from(replicas);
        let thick = self.provisioning() == Provisioning::Thick;
        u64::try_from(if thick { bytes } else { self.policy.thin_overcommit.divide(bytes) }).unwrap_or(u64::MAX)
    }

    pub fn lag(&self, figure: Option<&ReportedCapacity>) -> Duration {
        self.policy.lag.or(figure.map(|figure| figure.lag)).unwrap_or(LONGEST_LAG)
    }

    pub fn restores_in_place(&self) -> bool {
        self.policy.restores_in_place.unwrap_or(self.clones() != Clones::Anywhere)
    }

    /// Whether its parameters allow a pool, of the driver's own source or of capacity objects.
    pub fn allows(&self, pool: &PoolEntry) -> bool {
        let by_driver = |Layout { source, allocator, .. }: &Layout| {
            *source == pool.key.source
                && allocator.allows(pool.group())
                && pool.figure().is_none_or(|it| allocator.suits(&it.traits))
        };
        pool.class().map_or_else(|| self.class.layout.as_ref().is_some_and(by_driver), |it| *it == self.class.name)
    }

    /// Which of a node's pools a volume may be in. `taken` is the one that the driver says it chose.
    pub(super) fn choose(&self, pools: &[(PoolId, &PoolEntry)], taken: Option<&Name>) -> PoolIds {
        let layout = self.class.layout.as_ref();
        let own = pools.iter().filter(|(_, pool)| layout.is_some_and(|layout| layout.source == pool.key.source));
        let mut own = own.filter_map(|(id, pool)| Some((*id, *pool, pool.figure()?))).peekable();
        let Some(layout) = layout.filter(|_| own.peek().is_some()) else {
            // Overlapping segments describe the same disk, so only one counts. Without a figure it keeps its volumes.
            let allowed =
                pools.iter().filter(|(_, pool)| self.allows(pool) && pool.is_declared() == self.evidence.declared);
            return allowed.min_by_key(|(_, pool)| pool.figure().is_none()).map(|(id, _)| *id).into_iter().collect();
        };
        let allowed = own.filter(|(_, pool, _)| taken.map_or_else(|| self.allows(pool), |it| it == pool.group()));
        let (ids, allowed): (PoolIds, Vec<_>) =
            allowed.map(|(id, pool, figure)| (id, (&pool.key.name, figure))).unzip();
        layout.allocator.pick(&allowed).into_iter().filter_map(|position| ids.get(position).copied()).collect()
    }
}
