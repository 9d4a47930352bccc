//! Each pool's figures, from the same arithmetic as a decision.

use std::sync::LazyLock;

use itertools::Itertools;

use super::reimages::Reimages;
use crate::placement::filters::{Facts, LocalCapacity, Optimism, ReservedStorage};
use crate::placement::index::{ClassEntry, Index, NodeEntry, PoolEntry, PoolId, Reach};
use crate::placement::model::{Bytes, DECLARED, Name, NodeSelector, PoolKey, Role};
use crate::placement::reservations::StorageReservation;

pub static ZONE: LazyLock<Name> = LazyLock::new(|| "topology.kubernetes.io/zone".into());

pub struct PoolUsage<'a> {
    pub id: PoolId,
    pub key: &'a PoolKey,
    /// Its node, or the selector of a segment that has several.
    pub place: Name,
    /// If all of its nodes are known to have one.
    pub zone: Option<&'a Name>,
    pub size: Bytes,
    pub free: Bytes,
    pub committed: Bytes,
    pub offered: Bytes,
    /// For the class with the least headroom, and never below zero.
    pub available: Bytes,
}

/// Each store that has a figure, once.
pub fn pool_usages(facts: Facts<'_>) -> impl Iterator<Item = PoolUsage<'_>> {
    let Facts { index, reservations, capacity, .. } = facts;
    let holds =
        reservations.offers().flat_map(|offer| &offer.holds).map(|hold| (Optimism::AfterAllOffers, hold.clone()));
    let space = LocalCapacity::new(facts, Vec::new(), ReservedStorage::new(holds.collect()));
    let reimages = Reimages::find(facts);
    index.pools().iter().filter_map(move |(id, PoolEntry { key, .. })| {
        let pool = capacity.pool(id)?;
        let figure = pool.measured()?;
        let (place, node) = match index.nodes().reach(&key.site) {
            Reach::Nowhere => return None,
            Reach::One(node) => (index.nodes().get(node)?.node.name.clone(), node),
            Reach::Several(first) => (key.site.to_string().as_str().into(), first),
        };
        if repeats_another(facts, id, index.nodes().get(node)?)? {
            return None;
        }
        let offered = space.held(id, Optimism::Now);
        let by_class = classes_of(facts, id).map(|class| space.available(id, class, Optimism::Now)).max();
        let available = if figure.closed { 0 } else { by_class.unwrap_or(pool.balance.spare - offered).max(0) };
        let covered = pool.hidden.map_or(0, |it| it.covered);
        let gone: Bytes = capacity.same_store(id).map(|(_, pool)| reimages.bytes_in(pool)).sum();
        let committed =
            capacity.same_store(id).map(|(_, pool)| pool.totals.committed()).sum::<Bytes>() + covered - gone;
        // A declared size is all that is reported of such a pool.
        let free = if key.source == *DECLARED { pool.balance.spare + pool.totals.pins } else { figure.free.into() };
        let size = match figure.size {
            // The estimate has counted volumes that seem to be gone, or has been capped by this very size.
            Some(stated) if gone > 0 => stated.into(),
            _ => pool.whole_size() - gone,
        };
        Some(PoolUsage { id, key, place, zone: zone_of(index, &key.site), size, free, committed, offered, available })
    })
}

fn zone_of<'a>(index: &'a Index, site: &NodeSelector) -> Option<&'a Name> {
    let zones = index.nodes().within(site).map(|id| index.nodes().get(id)?.node.labels.get(&ZONE));
    { zones }.all_equal_value().ok().flatten()
}

fn repeats_another(facts: Facts<'_>, id: PoolId, node: &NodeEntry) -> Option<bool> {
    let (entry, store) = (facts.index.pools().get(id)?, facts.capacity.same_store(id));
    let is_alias = |entry: &PoolEntry| entry.figure().is_none_or(|figure| figure.role == Role::Alias);
    let has_own_source = |it: &ClassEntry| match entry.is_declared() {
        true => !it.evidence.declared,
        false => it.class.layout.is_some() && !node.pools_for(&it.class.name).contains(&id),
    };
    let speaker =
        store.filter_map(|(id, _)| facts.index.pools().get(id)).min_by_key(|it| (is_alias(it), &it.key.name))?;
    Some(
        speaker.key != entry.key
            || (is_alias(entry) && classes_of(facts, id).next().is_none())
            || entry.class().and_then(|class| facts.index.classes().get(class)).is_some_and(has_own_source),
    )
}

/// The holds of offers in a pool's store.
pub fn offers_on(facts: Facts<'_>, pool: PoolId) -> impl Iterator<Item = &StorageReservation> {
    let holds = facts.reservations.offers().flat_map(|offer| &offer.holds);
    holds.filter(move |hold| facts.capacity.same_store(pool).any(|(id, _)| hold.pools.contains(id)))
}

/// The classes that draw on a pool's store.
pub fn classes_of(facts: Facts<'_>, pool: PoolId) -> impl Iterator<Item = &ClassEntry> {
    let store = move || facts.capacity.same_store(pool).filter_map(move |(id, _)| facts.index.pools().get(id));
    facts.index.classes().values().filter(move |class| store().any(|pool| class.allows(pool)))
}
