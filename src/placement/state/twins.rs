//! Figures that may describe one store: TopoLVM's default class, or the capacity objects of two classes.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;

use super::{PoolId, PoolIds, State};
use crate::placement::*;

/// The provisioner updates a segment's objects one after the other, so twins differ for a moment.
const STAGGER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Bond {
    /// The operator or the classes' parameters say that they are one store.
    Configured,
    Suspected {
        /// One figure has been seen to follow the other's claims.
        followed: bool,
        differing_since: Option<Time>,
    },
    /// They count as two, but have differed for less than a lag, so one figure may only be late.
    Doubted {
        since: Time,
        /// What the store would hold if they are one after all.
        size: Bytes,
    },
    Apart,
}

impl Bond {
    fn joins(self) -> bool {
        matches!(self, Self::Configured | Self::Suspected { .. })
    }
}

#[derive(Debug, Default)]
pub struct Bonds(BTreeMap<(PoolId, PoolId), Bond>);

impl Bonds {
    fn get(&self, a: PoolId, b: PoolId) -> Option<Bond> {
        self.0.get(&(a.min(b), a.max(b))).copied()
    }

    fn set(&mut self, a: PoolId, b: PoolId, bond: Bond) {
        self.0.insert((a.min(b), a.max(b)), bond);
    }

    pub fn forget(&mut self, pool: PoolId, family: &[PoolId]) {
        for other in family {
            self.0.remove(&(pool.min(*other), pool.max(*other)));
        }
    }
}

impl State {
    /// Returns whether any bond changed.
    pub(super) fn pair_twins(&mut self, family: &[PoolId], now: Time) -> bool {
        let mut changed = false;
        for [a, b] in family.iter().copied().array_combinations() {
            let Some((bond, review_at)) = self.next_bond(a, b, now) else { continue };
            let before = self.bonds.get(a, b);
            changed |= before != Some(bond);
            if bond.joins() && !before.is_some_and(Bond::joins) {
                self.pool_what_is_known(
                    [a, b],
                    before.filter(|_| matches!(bond, Bond::Suspected { followed: true, .. })),
                );
            }
            self.bonds.set(a, b, bond);
            self.remeasure(a, review_at);
        }
        for id in family {
            let together = |other: &PoolId| self.bonds.get(*id, *other).is_some_and(Bond::joins);
            let twins: PoolIds = family.iter().copied().filter(together).collect();
            let former = self.pools.get(*id).into_iter().flat_map(|pool| &pool.twins).filter(|it| !twins.contains(it));
            let theirs = self.volumes_in(former);
            let Some(pool) = self.pools.get_mut(*id) else { continue };
            pool.twins = twins;
            // A former twin's volumes may have added to the size. If they did not, the clamp restores it.
            pool.sizes.iter_mut().for_each(|sizes| sizes.shared.size -= theirs);
        }
        changed
    }

    fn volumes_in<'a>(&self, pools: impl Iterator<Item = &'a PoolId>) -> Bytes {
        pools.filter_map(|id| self.pools.get(*id)).map(|it| it.totals.volumes + it.totals.erased).sum()
    }

    /// One store is at least as large as either of its figures has shown, so new twins need not find that out again.
    fn pool_what_is_known(&mut self, pair: [PoolId; 2], before: Option<Bond>) {
        let pools = || pair.iter().filter_map(|id| self.pools.get(*id));
        let remembered = match before {
            Some(Bond::Doubted { since, size }) if pools().all(|pool| pool.shrunk_at < since) => Some(size),
            _ => None,
        };
        let known = pools().filter_map(|pool| Some(pool.sizes?.alone.size)).chain(remembered).max();
        for id in pair {
            if let Some(pool) = self.pools.get_mut(id) {
                pool.size_if_shared = pool.size_if_shared.max(known);
            }
        }
    }

    /// The size of a store that only these two share, as far as the first one's estimate tells.
    fn size_of_pair(&self, pool: &Pool, other: PoolId) -> Bytes {
        let of_third_parties = self.volumes_in(pool.twins.iter().filter(|twin| **twin != other));
        pool.sizes.map_or(0, |sizes| sizes.shared.size - of_third_parties)
    }

    /// The bond that two pools of a family have now, and when time alone may break it.
    fn next_bond(&self, a_id: PoolId, b_id: PoolId, now: Time) -> Option<(Bond, Option<Time>)> {
        let suspected = |followed| Bond::Suspected { followed, differing_since: None };
        if let (Some(a), Some(b)) = (self.configured_pool(a_id), self.configured_pool(b_id)) {
            return Some((if a == b { Bond::Configured } else { Bond::Apart }, None));
        }
        let (a, b) = (self.pools.get(a_id)?, self.pools.get(b_id)?);
        let (a_figure, b_figure) = (a.figure.as_ref()?, b.figure.as_ref()?);
        let equal = a_figure.free == b_figure.free;
        let before = self.bonds.get(a_id, b_id);
        match (&a_figure.role, &b_figure.role) {
            // Both figures come in one object, so any difference tells. An alias that has lost its twin looks anew.
            (Role::Alias, Role::Own) | (Role::Own, Role::Alias) => {
                let alias = if a_figure.role == Role::Alias { a } else { b };
                let open = before != Some(Bond::Apart) || alias.twins.is_empty();
                Some((if equal && open { suspected(false) } else { Bond::Apart }, None))
            }
            (Role::MaybeShared, Role::MaybeShared) => {
                let (a_class, b_class) = (self.classes.get(&a.key.name)?, self.classes.get(&b.key.name)?);
                if a_class.class.provisioner != b_class.class.provisioner {
                    return None;
                }
                if let (Some(a), Some(b)) = (&a_class.class.store, &b_class.class.store) {
                    return Some((if a == b { Bond::Configured } else { Bond::Apart }, None));
                }
                let lag = a_class.lag(a).max(b_class.lag(b));
                let parted = match before {
                    Some(Bond::Suspected { differing_since: Some(since), .. } | Bond::Doubted { since, .. }) => since,
                    _ => Time::NEVER,
                };
                let follows = |pool: &Pool, other: &Pool| {
                    pool.fell_unexplained(parted) && other.committed() + other.totals.erased > 0
                };
                let doubted = |since, size| {
                    if now < since + lag {
                        (Bond::Doubted { since, size }, Some(since + lag))
                    } else {
                        (Bond::Apart, None)
                    }
                };
                let size = || self.size_of_pair(a, b_id).max(self.size_of_pair(b, a_id));
                Some(match before {
                    _ if equal && (follows(a, b) || follows(b, a)) => (suspected(true), None),
                    None | Some(Bond::Doubted { .. }) if equal => (suspected(false), None),
                    Some(Bond::Suspected { followed, .. }) if equal => (suspected(followed), None),
                    Some(Bond::Suspected { followed, differing_since }) => {
                        let since = differing_since.unwrap_or(now);
                        let parting = since + if followed { lag } else { STAGGER };
                        let differing = Bond::Suspected { followed, differing_since: Some(since) };
                        if now < parting { (differing, Some(parting)) } else { doubted(since, size()) }
                    }
                    None => doubted(now, size()),
                    Some(Bond::Doubted { since, size }) => doubted(since, size),
                    Some(Bond::Configured | Bond::Apart) => (Bond::Apart, None),
                })
            }
            _ => None,
        }
    }

    pub(super) fn is_surely_shared(&self, id: PoolId) -> bool {
        let Some(pool) = self.pools.get(id) else { return false };
        let resolved_alias =
            |pool: &Pool| pool.twins.len() == 1 && pool.figure.as_ref().is_some_and(|it| it.role == Role::Alias);
        pool.twins.iter().all(|twin| {
            self.bonds.get(id, *twin) == Some(Bond::Configured)
                || resolved_alias(pool)
                || self.pools.get(*twin).is_some_and(resolved_alias)
        })
    }

    /// Whether each twin's figure has been seen to follow the other's claims, and they agree now.
    pub(super) fn moves_with_twins(&self, id: PoolId, pool: &Pool) -> bool {
        let in_step = Some(Bond::Suspected { followed: true, differing_since: None });
        pool.twins.iter().all(|twin| self.bonds.get(id, *twin) == in_step)
    }

    fn configured_pool(&self, pool: PoolId) -> Option<&Name> {
        let names_one_pool = |entry: &ClassEntry| {
            self.pools.get(pool).is_some_and(|pool| pool.key.source == *CAPACITY_OBJECTS)
                || entry.class.layout.as_ref().is_some_and(|layout| matches!(layout.pools, PoolChoice::Named(_)))
        };
        let configured = self.classes.values().filter(|entry| entry.policy.pool.is_some() && entry.admits(pool));
        configured
            .filter(|entry| names_one_pool(entry) && entry.provisioning() != Provisioning::Thin)
            .find_map(|it| it.policy.pool.as_ref())
    }
}
