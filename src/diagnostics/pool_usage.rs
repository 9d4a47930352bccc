//! Each pool's size and free bytes, from the same arithmetic as a scheduling decision.

use std::sync::LazyLock;

use itertools::Itertools;

use super::reimages::Reimages;
use crate::placement::filters::{Facts, LocalCapacity, Optimism, ReservedStorage};
use crate::placement::index::{ClassEntry, Index, NodeEntry, PoolEntry, PoolId, Reach};
use crate::placement::model::{Bytes, DECLARED, Name, NodeSelector, PoolKey, Role};
use crate::placement::reservations::StorageReservation;

/// The node label that gives a pool its zone.
pub static ZONE: LazyLock<Name> = LazyLock::new(|| "topology.kubernetes.io/zone".into());

/// How full one pool is. Reports that are of the same disks count as one shared pool.
pub struct PoolUsage<'a> {
    pub id: PoolId,
    pub key: &'a PoolKey,
    /// Its node, or the selector of a segment that has several.
    pub place: Name,
    /// The zone, if all of the pool's nodes are in the same one.
    pub zone: Option<&'a Name>,
    pub size: Bytes,
    /// As the driver reports it.
    pub free: Bytes,
    /// Volumes, pinned claims and pending growth.
    pub committed: Bytes,
    /// Reserved for pods that filter has passed, until their claims have a node.
    pub offered: Bytes,
    /// What a new claim may take in the class with the least headroom. Never below zero.
    pub available: Bytes,
}

/// The usage of each pool that has a reported capacity. A shared pool comes once.
pub fn pool_usages(facts: Facts<'_>) -> impl Iterator<Item = PoolUsage<'_>> {
    let offered = facts.reservations.offers().flat_map(|offer| &offer.storage);
    let offered = offered.map(|reservation| (Optimism::AfterAllOffers, reservation.clone()));
    let space = LocalCapacity::new(facts, Vec::new(), ReservedStorage::new(offered.collect()));
    let reimages = Reimages::find(facts);
    facts.index.pools().iter().filter_map(move |(id, entry)| usage_of(facts, &space, &reimages, id, &entry.key))
}

/// `None` for a pool without a reported capacity or a node, and for one that is listed under another name.
fn usage_of<'a>(
    facts @ Facts { index, capacity, .. }: Facts<'a>,
    space: &LocalCapacity<'a>,
    reimages: &Reimages,
    id: PoolId,
    key: &'a PoolKey,
) -> Option<PoolUsage<'a>> {
    let pool = capacity.pool(id)?;
    let reported = pool.measured()?;
    let (place, node) = match index.nodes().reach(&key.node_selector) {
        Reach::Nowhere => return None,
        Reach::One(node) => (index.nodes().get(node)?.node.name.clone(), node),
        Reach::Several(first) => (key.node_selector.to_string().as_str().into(), first),
    };
    if repeats_another(facts, id, index.nodes().get(node)?)? {
        return None;
    }
    let offered = space.held(id, Optimism::Now);
    let by_class = classes_of(facts, id).map(|class| space.available(id, class, Optimism::Now)).max();
    let available = if reported.closed { 0 } else { by_class.unwrap_or(pool.balance.spare - offered).max(0) };
    let covered = pool.hidden.map_or(0, |thin_pool| thin_pool.covered);
    let wiped: Bytes = capacity.same_store(id).map(|(_, pool)| reimages.bytes_in(pool)).sum();
    let committed = capacity.same_store(id).map(|(_, pool)| pool.totals.committed()).sum::<Bytes>() + covered - wiped;
    // A declared pool reports only its size, so its free bytes are derived.
    let free = if key.source == *DECLARED { pool.balance.spare + pool.totals.pins } else { reported.free.into() };
    let size = match reported.size {
        // The estimate has counted volumes that seem to be gone, or has been capped by this very size.
        Some(stated) if wiped > 0 => stated.into(),
        _ => pool.whole_size() - wiped,
    };
    Some(PoolUsage {
        id,
        key,
        place,
        zone: zone_of(index, &key.node_selector),
        size,
        free,
        committed,
        offered,
        available,
    })
}

fn zone_of<'a>(index: &'a Index, node_selector: &NodeSelector) -> Option<&'a Name> {
    let mut zones = index.nodes().within(node_selector).map(|id| index.nodes().get(id)?.node.labels.get(&ZONE));
    zones.all_equal_value().ok().flatten()
}

/// Whether the pool is left out of the list, because another entry shows the same disks. `node` is one of its nodes.
fn repeats_another(facts: Facts<'_>, id: PoolId, node: &NodeEntry) -> Option<bool> {
    let entry = facts.index.pools().get(id)?;
    let is_alias = |entry: &PoolEntry| entry.reported().is_none_or(|reported| reported.role == Role::Alias);
    // Whether the pool's class takes its capacity from a better source than this entry.
    let has_own_source = |class: &ClassEntry| {
        if entry.is_declared() {
            !class.evidence.declared
        } else {
            class.class.layout.is_some() && !node.pools_for(&class.class.name).contains(&id)
        }
    };
    let shared_pools = facts.capacity.same_store(id).filter_map(|(id, _)| facts.index.pools().get(id));
    let listed = shared_pools.min_by_key(|pool| (is_alias(pool), &pool.key.name))?;
    Some(
        listed.key != entry.key
            || (is_alias(entry) && classes_of(facts, id).next().is_none())
            || entry.class().and_then(|class| facts.index.classes().get(class)).is_some_and(has_own_source),
    )
}

/// The storage that offers have reserved in the pool, or in one that shares its disks.
pub fn offers_on(facts: Facts<'_>, pool: PoolId) -> impl Iterator<Item = &StorageReservation> {
    let offered = facts.reservations.offers().flat_map(|offer| &offer.storage);
    offered.filter(move |reservation| facts.capacity.same_store(pool).any(|(id, _)| reservation.pools.contains(id)))
}

/// The classes that draw on the pool, or on one that shares its disks.
pub fn classes_of(facts: Facts<'_>, pool: PoolId) -> impl Iterator<Item = &ClassEntry> {
    let store = move || facts.capacity.same_store(pool).filter_map(move |(id, _)| facts.index.pools().get(id));
    facts.index.classes().values().filter(move |class| store().any(|pool| class.allows(pool)))
}
