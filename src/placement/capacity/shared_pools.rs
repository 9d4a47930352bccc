//! Figures that may describe one store: an alias and what it repeats, or the capacity objects of two classes.

use itertools::Itertools;

use super::balance::Pool;
use super::pools::{Capacity, Sharing, pair};
use crate::placement::index::{ClassEntry, Index, PoolEntry, PoolId, PoolIds};
use crate::placement::model::durations::STAGGER;
use crate::placement::model::{Bytes, Name, Role, Time};

impl Sharing {
    fn joins(self) -> bool {
        matches!(self, Self::Configured | Self::Suspected { .. })
    }

    fn suspected(followed: bool) -> Self {
        Self::Suspected { followed, differing_since: None }
    }

    fn as_named(a: &Name, b: &Name) -> Self {
        if a == b { Self::Configured } else { Self::Apart }
    }
}

impl Capacity {
    /// Returns whether the sharing of any pair changed.
    pub(super) fn pair_twins(&mut self, index: &Index, family: &[PoolId], now: Time) -> bool {
        let mut changed = false;
        for [a, b] in family.iter().copied().array_combinations() {
            let Some((sharing, review_at)) = self.weigh_pair(index, a, b, now) else { continue };
            let before = self.sharing.insert(pair(a, b), sharing);
            changed |= before != Some(sharing);
            if sharing.joins() && !before.is_some_and(Sharing::joins) {
                self.share_sizes([a, b], before.filter(|_| sharing == Sharing::suspected(true)));
            }
            self.timers.add(a, review_at);
        }
        for &id in family {
            let together = |other: &PoolId| self.sharing.get(&pair(id, *other)).is_some_and(|it| it.joins());
            let shared_with: PoolIds = family.iter().copied().filter(together).collect();
            let of_former = self.volumes_of_twins(id, |twin| !shared_with.contains(&twin));
            let Some(pool) = self.pools.get_mut(id) else { continue };
            pool.shared_with = shared_with;
            // A former twin's volumes may have added to the size. If they did not, the clamp restores it.
            if let Some(sizes) = &mut pool.sizes {
                sizes.shared.size -= of_former;
            }
        }
        changed
    }

    fn volumes_of_twins(&self, id: PoolId, test: impl Fn(PoolId) -> bool) -> Bytes {
        let shared_with = self.with_shared_pools(id).skip(1).filter(|(twin, _)| test(*twin));
        shared_with.map(|(_, it)| it.totals.volumes + it.totals.erased).sum()
    }

    /// One store is at least as large as either of its figures has shown, so new twins need not find that out again.
    fn share_sizes(&mut self, both: [PoolId; 2], before: Option<Sharing>) {
        let remembered = match before {
            Some(Sharing::Doubted { since, size }) if self.pools(&both).all(|(_, it)| it.shrunk_at < since) => {
                Some(size)
            }
            _ => None,
        };
        let known = self.pools(&both).filter_map(|(_, pool)| Some(pool.sizes?.alone.size)).chain(remembered).max();
        for id in both {
            if let Some(pool) = self.pools.get_mut(id) {
                pool.size_if_shared = pool.size_if_shared.max(known);
            }
        }
    }

    /// The sharing that two pools of a family have now, and when time alone may end it.
    fn weigh_pair(&self, index: &Index, a_id: PoolId, b_id: PoolId, now: Time) -> Option<(Sharing, Option<Time>)> {
        let (a, b, before) = (self.pool(a_id)?, self.pool(b_id)?, self.sharing.get(&pair(a_id, b_id)).copied());
        let (a_entry, b_entry) = (index.pools().get(a_id)?, index.pools().get(b_id)?);
        if let (Some(a), Some(b)) = (configured_name(index, a_entry), configured_name(index, b_entry)) {
            return Some((Sharing::as_named(a, b), None));
        }
        let (a_figure, b_figure) = (a.figure.as_ref()?, b.figure.as_ref()?);
        let equal = a_figure.free == b_figure.free;
        match (&a_figure.role, &b_figure.role) {
            // Both figures come in one object, so any difference tells. An alias that has lost its twin looks anew.
            (Role::Alias, Role::Own) | (Role::Own, Role::Alias) => {
                let alias = if a_figure.role == Role::Alias { a } else { b };
                let open = before != Some(Sharing::Apart) || alias.shared_with.is_empty();
                return Some((if equal && open { Sharing::suspected(false) } else { Sharing::Apart }, None));
            }
            (Role::MaybeShared, Role::MaybeShared) => {}
            _ => return None,
        }
        let (a_class, b_class) = (index.classes().get(a_entry.class()?)?, index.classes().get(b_entry.class()?)?);
        (a_class.class.provisioner == b_class.class.provisioner).then_some(())?;
        if let (Some(a), Some(b)) = (&a_class.class.store, &b_class.class.store) {
            return Some((Sharing::as_named(a, b), None));
        }
        let lag = a_class.lag(Some(a_figure)).max(b_class.lag(Some(b_figure)));
        let parted = match before {
            Some(Sharing::Suspected { differing_since: Some(since), .. } | Sharing::Doubted { since, .. }) => since,
            _ => Time::NEVER,
        };
        let follows = |pool: &Pool, other: &Pool| {
            pool.fell_unexplained(parted) && other.totals.committed() + other.totals.erased > 0
        };
        let doubted = |since, size| match since + lag {
            end if now < end => (Sharing::Doubted { since, size }, Some(end)),
            _ => (Sharing::Apart, None),
        };
        // Of a store that only these two share.
        let size_by = |id, pool: &Pool, other| {
            pool.sizes.map_or(0, |it| it.shared.size - self.volumes_of_twins(id, |twin| twin != other))
        };
        let size = || size_by(a_id, a, b_id).max(size_by(b_id, b, a_id));
        Some(match before {
            _ if equal && (follows(a, b) || follows(b, a)) => (Sharing::suspected(true), None),
            None | Some(Sharing::Doubted { .. }) if equal => (Sharing::suspected(false), None),
            Some(Sharing::Suspected { followed, .. }) if equal => (Sharing::suspected(followed), None),
            Some(Sharing::Suspected { followed, differing_since }) => {
                let since = differing_since.unwrap_or(now);
                let parting = since + if followed { lag } else { STAGGER };
                let differing = Sharing::Suspected { followed, differing_since: Some(since) };
                if now < parting { (differing, Some(parting)) } else { doubted(since, size()) }
            }
            None => doubted(now, size()),
            Some(Sharing::Doubted { since, size }) => doubted(since, size),
            Some(Sharing::Configured | Sharing::Apart) => (Sharing::Apart, None),
        })
    }

    pub(super) fn is_surely_shared(&self, id: PoolId) -> bool {
        let is_resolved_alias =
            |pool: &Pool| pool.shared_with.len() == 1 && pool.figure.as_ref().is_some_and(|it| it.role == Role::Alias);
        let is_sure =
            |(twin, pool)| self.sharing.get(&pair(id, twin)) == Some(&Sharing::Configured) || is_resolved_alias(pool);
        self.pool(id).is_some_and(is_resolved_alias) || self.with_shared_pools(id).skip(1).all(is_sure)
    }

    /// Whether each twin's figure has been seen to follow the other's claims, and they agree now.
    pub(super) fn moves_with_twins(&self, id: PoolId) -> bool {
        self.with_shared_pools(id)
            .skip(1)
            .all(|(twin, _)| self.sharing.get(&pair(id, twin)) == Some(&Sharing::suspected(true)))
    }
}

/// The name that the operator has given the pool, through a class that draws on it alone.
fn configured_name<'a>(index: &'a Index, pool: &PoolEntry) -> Option<&'a Name> {
    let names_it = |entry: &ClassEntry| {
        let only = pool.class().is_some() || entry.allocator().is_some_and(|it| it.names_one_pool());
        only && entry.allows(pool)
    };
    index.classes().values().find_map(|entry| entry.policy.pool.as_ref().filter(|_| names_it(entry)))
}
