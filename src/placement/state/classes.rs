use std::cmp::Reverse;
use std::time::Duration;

use fixedbitset::FixedBitSet;
use smallvec::SmallVec;

use super::{Kind, NodeEntry, PoolId, State, View, kinds};
use crate::placement::*;

pub type PoolIds = SmallVec<[PoolId; 4]>;

/// For a pool that has lost its figure, and with it its source's lag.
const LONGEST_LAG: Duration = Duration::from_secs(150);

#[derive(Debug)]
pub struct ClassEntry {
    pub class: Class,
    pub policy: Policy,
    /// It has a source of capacity figures.
    pub metered: bool,
    pub has_capacity_objects: bool,
    /// The pools that its parameters allow, from the driver's own source or from capacity objects.
    admitted: FixedBitSet,
}

impl ClassEntry {
    pub fn provisioning(&self) -> Provisioning {
        self.class.layout.as_ref().map_or(Provisioning::Thick, |layout| layout.provisioning)
    }

    /// The size of the volume that the driver makes for a request.
    pub fn round(&self, bytes: u64, block: bool) -> u64 {
        self.class.layout.as_ref().map_or(bytes, |layout| layout.rounding.apply(bytes, block))
    }

    /// What a request takes from a pool.
    pub fn cost(&self, bytes: u64, block: bool) -> u64 {
        let (bytes, extent) = (self.round(bytes, block), self.class.layout.as_ref().map_or(1, |it| it.rounding.extent));
        let bytes = self.policy.multiplier.times(bytes.checked_next_multiple_of(extent).unwrap_or(bytes).into());
        let thick = self.provisioning() == Provisioning::Thick;
        u64::try_from(if thick { bytes } else { self.policy.thin_overcommit.divide(bytes) }).unwrap_or(u64::MAX)
    }

    pub fn lag(&self, pool: &Pool) -> Duration {
        self.policy.lag.or(pool.figure.as_ref().map(|figure| figure.lag)).unwrap_or(LONGEST_LAG)
    }

    pub fn restores_in_place(&self) -> bool {
        self.policy
            .restores_in_place
            .unwrap_or(self.class.layout.as_ref().is_some_and(|layout| layout.restores_in_place))
    }

    pub fn is_managed(&self) -> bool {
        self.class.waits_for_pod && !self.policy.ignored
    }

    pub(in crate::placement) fn admits(&self, pool: PoolId) -> bool {
        self.admitted.contains(pool as usize)
    }

    pub(super) fn consider(&mut self, id: PoolId, pool: &Pool) {
        let admitted = match &self.class.layout {
            _ if pool.key.source == *CAPACITY_OBJECTS => pool.key.name == self.class.name,
            Some(layout) => layout.source == pool.key.source && layout.pools.admits(group_of(pool)),
            None => false,
        };
        self.admitted.grow(id as usize + 1);
        self.admitted.set(id as usize, admitted);
    }
}

fn group_of(pool: &Pool) -> &Name {
    match pool.figure.as_ref().map(|figure| &figure.role) {
        Some(Role::ThinIn(group)) => group,
        _ => &pool.key.name,
    }
}

impl State {
    /// `None` stands for the default class.
    pub fn class_named(&self, name: Option<&Name>) -> Option<&ClassEntry> {
        match name {
            Some(name) => self.classes.get(name),
            None => {
                let defaults = self.classes.values().filter(|entry| entry.class.is_default);
                defaults.min_by_key(|entry| Reverse(entry.class.created))
            }
        }
    }

    /// A kind that must be heard from before anything can be said about the class's space.
    pub(in crate::placement) fn stale_source(&self, entry: &ClassEntry, now: Time) -> Option<Kind> {
        let own = entry.class.layout.as_ref().map(|it| it.kind).filter(|kind| self.views.get(kind) != View::Absent);
        let unknown = own.is_none() && !self.views.was_ever_whole(kinds::CAPACITIES);
        let capacities = (entry.has_capacity_objects || unknown).then_some(kinds::CAPACITIES);
        own.into_iter().chain(capacities).find(|kind| !self.views.is_fresh(kind, now))
    }

    /// The pools on a node that a volume of the class may be in. `taken` is the group that the driver chose.
    pub fn pools_for(&self, class: &ClassEntry, node: &NodeEntry, taken: Option<&Name>) -> PoolIds {
        let linked = || node.pools.iter().filter_map(|id| Some((*id, self.pools.get(*id)?)));
        let own_source = class.class.layout.as_ref().map(|layout| &layout.source);
        let own = || linked().filter(|(_, pool)| Some(&pool.key.source) == own_source && pool.figure.is_some());
        if own().next().is_none() {
            // Overlapping segments describe the same disk, so only one counts. Without a figure it keeps its charges.
            let admitted = linked().filter(|(id, _)| class.admits(*id));
            return admitted.min_by_key(|(_, pool)| pool.figure.is_none()).map(|(id, _)| id).into_iter().collect();
        }
        let allowed = |(id, pool): &(PoolId, &Pool)| taken.map_or(class.admits(*id), |group| group_of(pool) == group);
        let groups = own().filter(|it| !it.1.is_thin() && allowed(it));
        if class.provisioning() != Provisioning::Thin {
            return groups.map(|(id, _)| id).collect();
        }
        // The driver skips its space check for thin volumes, so they go to the fullest group that can take one at all.
        let thin_pool = |group: &Pool| own().find(|(_, pool)| pool.is_thin() && *group_of(pool) == group.key.name);
        let useless = |group: &Pool| {
            let closed = group.figure.as_ref().is_some_and(|it| it.read_only || it.slots == Some(0));
            closed || (group.free() == Some(0) && thin_pool(group).is_none())
        };
        let fullest = groups.min_by_key(|(_, group)| (useless(group), group.free(), &group.key.name));
        fullest.map(|(id, group)| thin_pool(group).map_or(id, |(thin, _)| thin)).into_iter().collect()
    }

    pub(super) fn put_class(&mut self, name: Name, class: Option<Class>, now: Time) {
        if self.classes.get(&name).map(|entry| &entry.class) == class.as_ref() {
            return;
        }
        self.classes.remove(&name);
        if let Some(class) = class {
            let policy = self.policies.of(&name).clone();
            let mut entry =
                ClassEntry { class, policy, metered: false, has_capacity_objects: false, admitted: FixedBitSet::new() };
            for (id, pool) in self.pools.iter() {
                entry.consider(id, pool);
            }
            self.dirty_pools.extend(entry.admitted.ones().map(|id| id as PoolId));
            self.classes.insert(name.clone(), entry);
        }
        self.review_metering(now);
        self.refresh_class(&name, now);
    }

    /// Notices classes that have gained or lost their source of figures.
    pub(super) fn review_metering(&mut self, now: Time) {
        let mut changed = Vec::new();
        for entry in self.classes.values_mut() {
            entry.has_capacity_objects = self.capacity_pools.contains_key(&entry.class.name);
            let served = entry.class.layout.as_ref().is_some_and(|layout| self.views.get(layout.kind) != View::Absent);
            if std::mem::replace(&mut entry.metered, served || entry.has_capacity_objects) != entry.metered {
                changed.push(entry.class.name.clone());
            }
        }
        for name in changed {
            self.refresh_class(&name, now);
        }
    }

    fn refresh_class(&mut self, name: &Name, now: Time) {
        if self.started {
            self.refresh_where(|class| class.is_none_or(|class| class == name), now);
        }
    }
}
