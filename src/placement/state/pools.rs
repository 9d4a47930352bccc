use std::time::Duration;

use super::label_index::site_tags;
use super::{Keyed, Kind, PoolId, PoolIds, State, Timer, set_membership};
use crate::placement::ledger::{Charge, Payer, Surroundings, Totals};
use crate::placement::*;

/// How soon a pool is measured again when only open offers kept its size from falling.
const REMEASURE: Duration = Duration::from_millis(500);

impl Keyed for Pool {
    type Key = PoolKey;

    fn key(&self) -> &PoolKey {
        &self.key
    }
}

impl State {
    pub(super) fn put_reports(&mut self, kind: Kind, key: Key, reports: Vec<Report>, now: Time) {
        let from = (kind, key);
        let before = self.reported.remove(&from).unwrap_or_default();
        let mut after = PoolIds::new();
        // Pools that gained or lost their figure: volumes may have to move to or from them.
        let mut turned = PoolIds::new();
        for Report { pool, figure } in reports {
            let id = self.pools.id(&pool).unwrap_or_else(|| self.add_pool(pool, kind));
            turned.extend(self.set_figure(id, &from.1, Some(figure), now).then_some(id));
            after.push(id);
        }
        for id in before.into_iter().filter(|id| !after.contains(id)) {
            turned.extend(self.set_figure(id, &from.1, None, now).then_some(id));
        }
        if after.len() > 1 && self.classes.values().any(|class| class.provisioning() == Provisioning::Thin) {
            // A thin claim goes to whichever group is the fullest now. It must not be taken to explain that fall.
            self.settle(now);
            let charges = after.iter().filter_map(|id| self.pools.get(*id)).flat_map(|pool| &pool.charges);
            let pins: Vec<_> =
                charges.filter_map(|it| if let Payer::Claim(id) = it.payer { Some(id) } else { None }).collect();
            for claim in pins {
                self.refresh_claim(claim, now);
            }
        }
        if !after.is_empty() {
            self.reported.insert(from, after);
        }
        if !turned.is_empty() {
            self.review_metering(now);
            let sites = turned.iter().filter_map(|id| Some(&self.pools.get(*id)?.key.site));
            let nodes: Vec<_> =
                sites.flat_map(|site| self.nodes_in(site)).map(|(_, it)| it.node.labels.clone()).collect();
            self.refresh_near(&nodes, now);
        }
    }

    /// Returns whether the pool gained or lost its figure.
    fn set_figure(&mut self, id: PoolId, from: &Key, figure: Option<Figure>, now: Time) -> bool {
        let Some(pool) = self.pools.get_mut(id) else { return false };
        let had_figure = pool.figure.is_some();
        if pool.report(from, figure, now) {
            self.dirty_pools.insert(id);
        }
        if !had_figure {
            self.classes.values_mut().for_each(|class| class.consider(id, pool));
        }
        had_figure != pool.figure.is_some()
    }

    fn add_pool(&mut self, key: PoolKey, kind: Kind) -> PoolId {
        let id = self.pools.insert(Pool::new(key.clone(), kind));
        self.pools_by_site.insert(site_tags(&key.site), id);
        self.families.entry((key.source.clone(), key.site.clone())).or_default().push(id);
        self.announce_pool(id, &key, true);
        id
    }

    fn drop_pool(&mut self, id: PoolId, key: &PoolKey, now: Time) {
        self.pools.remove(key);
        self.pools_by_site.remove(site_tags(&key.site), id);
        let family = (key.source.clone(), key.site.clone());
        let rest: PoolIds = self.families.remove(&family).into_iter().flatten().filter(|other| *other != id).collect();
        self.bonds.forget(id, &rest);
        self.dirty_pools.extend(rest.iter().copied());
        if !rest.is_empty() {
            self.families.insert(family, rest);
        }
        self.announce_pool(id, key, false);
        self.review_metering(now);
    }

    fn announce_pool(&mut self, id: PoolId, key: &PoolKey, exists: bool) {
        if key.source == *CAPACITY_OBJECTS {
            set_membership(&mut self.capacity_pools, &key.name, id, exists);
        }
        for node in self.nodes_in(&key.site).map(|(node, _)| node).collect::<Vec<_>>() {
            self.link_pools(node);
        }
    }

    /// Makes `charges` all that the payer owes, where it owed `before`. Returns whether that changed anything.
    pub(super) fn set_charges(&mut self, payer: Payer, before: &[PoolId], charges: Vec<(PoolId, Charge)>) -> bool {
        let mut changed = PoolIds::new();
        for id in before.iter().filter(|id| charges.iter().all(|(kept, _)| kept != *id)) {
            changed.extend(self.pools.get_mut(*id).and_then(|pool| pool.discharge(payer)).map(|_| *id));
        }
        for (id, charge) in charges {
            changed.extend(self.pools.get_mut(id).is_some_and(|pool| pool.charge(charge)).then_some(id));
        }
        self.dirty_pools.extend(changed.iter().copied());
        !changed.is_empty()
    }

    pub(super) fn edit_pools(&mut self, ids: &[PoolId], mut edit: impl FnMut(&mut Pool)) {
        for id in ids {
            if let Some(pool) = self.pools.get_mut(*id) {
                edit(pool);
                self.dirty_pools.insert(*id);
            }
        }
    }

    /// Brings every balance up to date. Mixing a stale view with a fresh one would corrupt the sizes, so those wait.
    pub(super) fn settle(&mut self, now: Time) {
        while let Some(id) = self.dirty_pools.pop_first() {
            self.set_glance(id, None);
            let Some(pool) = self.pools.get(id) else { continue };
            if !(self.started && self.is_whole(now) && self.views.is_whole(pool.kind, now)) {
                self.frozen_pools.insert(id);
                continue;
            }
            let family = self.family_of(pool);
            for member in &family {
                self.dirty_pools.remove(member);
            }
            self.settle_family(&family, now);
        }
    }

    pub(super) fn family_of(&self, pool: &Pool) -> PoolIds {
        self.families.get(&(pool.key.source.clone(), pool.key.site.clone())).cloned().unwrap_or_default()
    }

    fn settle_family(&mut self, family: &[PoolId], now: Time) {
        for id in family {
            let unmeasured = self.pools.get(*id).filter(|pool| pool.sizes.is_none());
            if let (Some([recorded, _]), Some(pool)) =
                (unmeasured.map(|it| self.recorded_sizes(it)), self.pools.get_mut(*id))
            {
                pool.recorded = recorded;
            }
            let next = self.pools.get_mut(*id).and_then(|pool| pool.tally(now));
            self.remeasure(*id, next);
        }
        self.pair_twins(family, now);
        for id in family {
            self.rebalance(*id, now);
        }
        let proven =
            |id: &PoolId| self.pools.get(*id).is_some_and(|pool| pool.is_fully_reported(&self.shared_totals(pool)));
        let all_proven =
            |id: &PoolId| proven(id) && self.pools.get(*id).is_some_and(|pool| pool.twins.iter().all(proven));
        for id in family.iter().copied().filter(all_proven).collect::<PoolIds>() {
            if self.pools.get_mut(id).is_some_and(|pool| pool.make_sure(now, |_, _| true)) {
                self.dirty_pools.insert(id);
            }
        }
        if self.pair_twins(family, now) {
            self.dirty_pools.extend(family);
        }
        for id in family {
            self.set_glance(*id, self.pools.get(*id).and_then(Glance::at));
            let unused = |pool: &&Pool| pool.figure.is_none() && pool.charges.is_empty() && pool.remnants.is_empty();
            if let Some(key) = self.pools.get(*id).filter(unused).map(|pool| pool.key.clone()) {
                self.drop_pool(*id, &key, now);
            }
        }
    }

    fn set_glance(&mut self, id: PoolId, glance: Option<Glance>) {
        self.glances.resize(self.glances.len().max(id as usize + 1), None);
        if let Some(slot) = self.glances.get_mut(id as usize) {
            *slot = glance;
        }
    }

    fn rebalance(&mut self, id: PoolId, now: Time) {
        let Some(pool) = self.pools.get(id) else { return };
        let (mut shared, surely_shared) = (self.shared_totals(pool), self.is_surely_shared(id));
        if pool.twins.len() > 1 && !surely_shared {
            // Perhaps only some of the twins are this store, so a volume that another one erases may free nothing here.
            shared.departures.disowned += shared.departures.doomed - pool.totals.departures.doomed;
        }
        let offered = std::iter::once(&id).chain(&pool.twins).map(|id| self.offers.bytes_on(*id)).sum();
        let around = Surroundings { shared, surely_shared, moves_with_twins: self.moves_with_twins(id, pool), offered };
        let recorded = if pool.sizes.is_none() { self.recorded_sizes(pool) } else { [None, None] };
        let Some(pool) = self.pools.get_mut(id) else { return };
        pool.rebalance(&around, recorded, now);
        let Some(sizes) = pool.sizes else { return };
        let masked = pool
            .free()
            .is_some_and(|free| sizes.alone.size > Bytes::from(free) + pool.committed() + pool.totals.erased);
        for at in
            [sizes.alone.next_change(), sizes.shared.next_change(), (masked && offered > 0).then(|| now + REMEASURE)]
        {
            self.remeasure(id, at);
        }
    }

    pub(super) fn remeasure(&mut self, id: PoolId, at: Option<Time>) {
        if let Some(at) = at {
            self.timers.add(Timer::Pool(id), at);
        }
    }

    pub(in crate::placement) fn with_twins<'a>(&'a self, pool: &'a Pool) -> impl Iterator<Item = &'a Pool> {
        std::iter::once(pool).chain(pool.twins.iter().filter_map(|id| self.pools.get(*id)))
    }

    fn shared_totals(&self, pool: &Pool) -> Totals {
        self.with_twins(pool).map(|pool| pool.totals).sum()
    }

    pub(in crate::placement) fn claim_behind(&self, payer: Payer) -> Option<&ClaimEntry> {
        match payer {
            Payer::Claim(id) => self.claims.get(id),
            Payer::Volume(id) => self.claims.get(self.claim_of(&self.volumes.get(id)?.volume)?),
        }
    }
}
