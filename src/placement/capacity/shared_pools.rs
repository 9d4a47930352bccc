//! Decides which reported pools are one store: an alias and what it repeats, or the CSIStorageCapacity of two classes.
//!
//! Two reports of one driver on one node that are equal when first seen may be one store. While they may be, each is
//! balanced both alone and together with the other, and the worse result counts. Once one has followed the other, only
//! the joint balance counts while they agree.
//!
//! - TopoLVM's `00default` and a named class are one store until they differ.
//! - Two classes' CSIStorageCapacity are until they have differed for 5 s, or for a lag if one has been seen to follow
//!   the other's claims. They are one again if they agree within a lag.
//! - A `pool` in the configuration settles it, and so does the `kind` of the CSI hostpath driver.

use std::time::Duration;

use itertools::Itertools;

use super::balance::Pool;
use super::pools::{Capacity, Sharing, pair};
use crate::placement::index::{ClassEntry, Index, PoolEntry, PoolId, PoolIds};
use crate::placement::model::durations::STAGGER;
use crate::placement::model::{Bytes, Name, Role, Time};

/// The sharing that two pools have now.
struct PairReview {
    sharing: Sharing,
    /// When time alone may change it.
    again_at: Option<Time>,
}

impl PairReview {
    /// A sharing that time alone does not change.
    fn lasting(sharing: Sharing) -> Self {
        Self { sharing, again_at: None }
    }

    /// For pools whose reports have differed from `since` on: doubted for a lag, and then apart.
    fn differing(since: Time, size: Bytes, lag: Duration, now: Time) -> Self {
        let end = since + lag;
        if now < end {
            Self { sharing: Sharing::Doubted { since, size }, again_at: Some(end) }
        } else {
            Self::lasting(Sharing::Apart)
        }
    }
}

impl Sharing {
    fn is_shared(self) -> bool {
        matches!(self, Self::Configured | Self::Suspected { .. })
    }

    fn suspected(followed: bool) -> Self {
        Self::Suspected { followed, differing_since: None }
    }

    /// The sharing of two pools whose stores have these names.
    fn as_named(a: &Name, b: &Name) -> Self {
        if a == b { Self::Configured } else { Self::Apart }
    }
}

impl Capacity {
    /// Reviews each pair in the family, and sets every pool's `shared_with`. Returns whether the sharing of any pair
    /// changed.
    pub(super) fn update_sharing(&mut self, index: &Index, family: &[PoolId], now: Time) -> bool {
        let mut changed = false;
        for [a, b] in family.iter().copied().array_combinations() {
            let Some(PairReview { sharing, again_at }) = self.review_pair(index, a, b, now) else { continue };
            let before = self.sharing.insert(pair(a, b), sharing);
            changed |= before != Some(sharing);
            if sharing.is_shared() && !before.is_some_and(Sharing::is_shared) {
                // A size from before the pools parted counts only if one report has now followed the other's claims.
                let trusted = if sharing == Sharing::suspected(true) { before } else { None };
                self.share_sizes([a, b], trusted);
            }
            self.timers.add(a, again_at);
        }
        for &id in family {
            let together = |other: &PoolId| self.sharing.get(&pair(id, *other)).is_some_and(|it| it.is_shared());
            let shared_with: PoolIds = family.iter().copied().filter(together).collect();
            let no_longer_shared = self.bytes_in_shared_pools(id, |other| !shared_with.contains(&other));
            let Some(pool) = self.pools.get_mut(id) else { continue };
            pool.shared_with = shared_with;
            // Pools that are no longer shared may have added to the size. If they did not, the clamp restores it.
            if let Some(sizes) = &mut pool.sizes {
                sizes.shared.size -= no_longer_shared;
            }
        }
        changed
    }

    /// The bytes of the present and just erased volumes in those of the pool's shared pools that pass `test`.
    fn bytes_in_shared_pools(&self, id: PoolId, test: impl Fn(PoolId) -> bool) -> Bytes {
        let shared_with = self.with_shared_pools(id).skip(1).filter(|(other, _)| test(*other));
        shared_with.map(|(_, it)| it.totals.volumes + it.totals.erased).sum()
    }

    /// Gives two newly shared pools the largest size that either has shown, as one store is at least that large.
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

    /// Decides the sharing of two pools of a family. `None` leaves it as it is: the two cannot be compared.
    fn review_pair(&self, index: &Index, a_id: PoolId, b_id: PoolId, now: Time) -> Option<PairReview> {
        let a = self.pool(a_id)?;
        let b = self.pool(b_id)?;
        let a_entry = index.pools().get(a_id)?;
        let b_entry = index.pools().get(b_id)?;
        if let (Some(a), Some(b)) = (configured_name(index, a_entry), configured_name(index, b_entry)) {
            return Some(PairReview::lasting(Sharing::as_named(a, b)));
        }

        let before = self.sharing.get(&pair(a_id, b_id)).copied();
        let a_report = a.reported.as_ref()?;
        let b_report = b.reported.as_ref()?;
        let equal = a_report.free == b_report.free;
        match (&a_report.role, &b_report.role) {
            // Both reports come in one object, so any difference tells. An alias without a shared pool looks anew.
            (Role::Alias, Role::Own) | (Role::Own, Role::Alias) => {
                let alias = if a_report.role == Role::Alias { a } else { b };
                let is_candidate = before != Some(Sharing::Apart) || alias.shared_with.is_empty();
                let sharing = if equal && is_candidate { Sharing::suspected(false) } else { Sharing::Apart };
                return Some(PairReview::lasting(sharing));
            }
            (Role::MaybeShared, Role::MaybeShared) => {}
            _ => return None,
        }

        let a_class = index.classes().get(a_entry.class()?)?;
        let b_class = index.classes().get(b_entry.class()?)?;
        if a_class.class.provisioner != b_class.class.provisioner {
            return None;
        }
        if let (Some(a), Some(b)) = (&a_class.class.store, &b_class.class.store) {
            return Some(PairReview::lasting(Sharing::as_named(a, b)));
        }
        if equal {
            return Some(PairReview::lasting(sharing_when_equal(a, b, before)));
        }

        let lag = a_class.lag(Some(a_report)).max(b_class.lag(Some(b_report)));
        let size = || self.size_shared_with(a_id, a, b_id).max(self.size_shared_with(b_id, b, a_id));
        Some(match before {
            Some(Sharing::Suspected { followed, differing_since }) => {
                let since = differing_since.unwrap_or(now);
                let parts_at = since + if followed { lag } else { STAGGER };
                if now < parts_at {
                    let sharing = Sharing::Suspected { followed, differing_since: Some(since) };
                    PairReview { sharing, again_at: Some(parts_at) }
                } else {
                    PairReview::differing(since, size(), lag, now)
                }
            }
            None => PairReview::differing(now, size(), lag, now),
            Some(Sharing::Doubted { since, size }) => PairReview::differing(since, size, lag, now),
            Some(Sharing::Configured | Sharing::Apart) => PairReview::lasting(Sharing::Apart),
        })
    }

    /// The size of a store that `pool` shares with `only` and with none of its other shared pools.
    fn size_shared_with(&self, id: PoolId, pool: &Pool, only: PoolId) -> Bytes {
        pool.sizes.map_or(0, |sizes| sizes.shared.size - self.bytes_in_shared_pools(id, |other| other != only))
    }

    /// Whether the pool is known to be one store with all of its shared pools. True if it has none.
    pub(super) fn is_surely_shared(&self, id: PoolId) -> bool {
        let is_resolved_alias = |pool: &Pool| {
            pool.shared_with.len() == 1 && pool.reported.as_ref().is_some_and(|it| it.role == Role::Alias)
        };
        let is_sure =
            |(other, pool)| self.sharing.get(&pair(id, other)) == Some(&Sharing::Configured) || is_resolved_alias(pool);
        self.pool(id).is_some_and(is_resolved_alias) || self.with_shared_pools(id).skip(1).all(is_sure)
    }

    /// Whether, with each of its shared pools, one report has been seen to follow the other's claims, and they agree
    /// now.
    pub(super) fn moves_with_shared_pools(&self, id: PoolId) -> bool {
        self.with_shared_pools(id)
            .skip(1)
            .all(|(other, _)| self.sharing.get(&pair(id, other)) == Some(&Sharing::suspected(true)))
    }
}

/// The sharing of two classes' pools that report the same free bytes now, and had the sharing `before`.
fn sharing_when_equal(a: &Pool, b: &Pool, before: Option<Sharing>) -> Sharing {
    let parted_at = match before {
        Some(Sharing::Suspected { differing_since: Some(since), .. } | Sharing::Doubted { since, .. }) => since,
        _ => Time::NEVER,
    };
    let follows = |pool: &Pool, other: &Pool| {
        pool.fell_unexplained(parted_at) && other.totals.committed() + other.totals.erased > 0
    };
    if follows(a, b) || follows(b, a) {
        return Sharing::suspected(true);
    }
    match before {
        None | Some(Sharing::Doubted { .. }) => Sharing::suspected(false),
        Some(Sharing::Suspected { followed, .. }) => Sharing::suspected(followed),
        Some(Sharing::Configured | Sharing::Apart) => Sharing::Apart,
    }
}

/// The name that the operator has given the pool, through a class that draws on it alone.
fn configured_name<'a>(index: &'a Index, pool: &PoolEntry) -> Option<&'a Name> {
    let names_it = |entry: &ClassEntry| {
        let only = pool.class().is_some() || entry.allocator().is_some_and(|it| it.names_one_pool());
        only && entry.allows(pool)
    };
    index.classes().values().find_map(|entry| {
        let name = entry.policy.pool.as_ref()?;
        names_it(entry).then_some(name)
    })
}
