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
    /// The operator says that they are one store.
    Configured,
    Suspected {
        /// One figure has been seen to follow the other's claims.
        followed: bool,
        differing_since: Option<Time>,
    },
    Apart,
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
            changed |= self.bonds.get(a, b) != Some(bond);
            self.bonds.set(a, b, bond);
            self.remeasure(a, review_at);
        }
        for id in family {
            let together = |other: &PoolId| self.bonds.get(*id, *other).is_some_and(|bond| bond != Bond::Apart);
            let twins: PoolIds = family.iter().copied().filter(together).collect();
            let former = self.pools.get(*id).into_iter().flat_map(|pool| &pool.twins).filter(|it| !twins.contains(it));
            let theirs: Bytes =
                former.filter_map(|twin| self.pools.get(*twin)).map(|it| it.totals.volumes + it.totals.erased).sum();
            let Some(pool) = self.pools.get_mut(*id) else { continue };
            pool.twins = twins;
            // A former twin's volumes may have added to the size. If they did not, the clamp restores it.
            pool.sizes.iter_mut().for_each(|sizes| sizes.shared.size -= theirs);
        }
        changed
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
            (Role::MaybeShared, Role::MaybeShared) if self.provisioner(a)? == self.provisioner(b)? => {
                let follows = |pool: &Pool, other: &Pool| pool.last_fall_is_unexplained() && other.committed() > 0;
                Some(match before {
                    _ if equal && (follows(a, b) || follows(b, a)) => (suspected(true), None),
                    None if equal => (suspected(false), None),
                    Some(Bond::Suspected { followed, .. }) if equal => (suspected(followed), None),
                    Some(Bond::Suspected { followed, differing_since }) => {
                        let since = differing_since.unwrap_or(now);
                        let parting = since + if followed { a_figure.lag } else { STAGGER };
                        let differing = Bond::Suspected { followed, differing_since: Some(since) };
                        if now < parting { (differing, Some(parting)) } else { (Bond::Apart, None) }
                    }
                    _ => (Bond::Apart, None),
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

    fn provisioner(&self, pool: &Pool) -> Option<&Name> {
        Some(&self.classes.get(&pool.key.name)?.class.provisioner)
    }
}
