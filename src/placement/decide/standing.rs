//! Each pool's figures as they are shown to people, from the same arithmetic as a decision.

use super::holds::Holds;
use super::space::{Outlook, Space};
use crate::placement::state::{PoolId, Reach};
use crate::placement::*;

pub struct Standing<'a> {
    pub pool: &'a Pool,
    /// Its node, or the selector of a segment that has several.
    pub place: Name,
    pub size: Bytes,
    pub free: Bytes,
    pub committed: Bytes,
    pub offered: Bytes,
    /// For the class with the least headroom, and never below zero.
    pub available: Bytes,
    pub id: PoolId,
}

impl State {
    /// Each store that has a figure, once.
    pub fn standings(&self) -> impl Iterator<Item = Standing<'_>> {
        let mut holds = Holds::default();
        for (_, offer) in self.offers.iter() {
            offer.holds.iter().for_each(|hold| holds.add(super::holds::Tier::Offer, hold.clone()));
        }
        let space = Space::new(self, Vec::new(), holds);
        self.pools.iter().filter_map(move |(id, pool)| {
            let figure = pool.figure.as_ref().filter(|_| pool.sizes.is_some())?;
            let (place, node) = match self.reach(&pool.key.site) {
                Reach::Nowhere => return None,
                Reach::One(node) => (self.nodes.get(node)?.node.name.clone(), node),
                Reach::Several(first) => (pool.key.site.to_string().as_str().into(), first),
            };
            if self.repeats_another(id, pool, self.nodes.get(node)?) {
                return None;
            }
            let offered = space.held(id, pool, Outlook::Now);
            let by_class = self.classes_of(id).map(|class| space.available(id, pool, class, Outlook::Now, None)).max();
            let available = if figure.read_only { 0 } else { by_class.unwrap_or(pool.balance.spare - offered).max(0) };
            let committed = self.same_store(pool).map(Pool::committed).sum();
            Some(Standing {
                id,
                pool,
                place,
                size: pool.balance.size,
                free: figure.free.into(),
                committed,
                offered,
                available,
            })
        })
    }

    fn repeats_another(&self, id: PoolId, pool: &Pool, node: &NodeEntry) -> bool {
        let is_alias = |pool: &Pool| pool.figure.as_ref().is_none_or(|figure| figure.role == Role::Alias);
        let has_own_source =
            |class: &ClassEntry| class.class.layout.is_some() && !self.pools_for(class, node, None).contains(&id);
        let speaker = self.same_store(pool).min_by_key(|pool| (is_alias(pool), &pool.key.name));
        speaker.is_some_and(|speaker| speaker.key != pool.key)
            || (is_alias(pool) && self.classes_of(id).next().is_none())
            || (pool.key.source == *CAPACITY_OBJECTS && self.classes.get(&pool.key.name).is_some_and(has_own_source))
    }

    /// The ids of the pool, and of its twins if they are surely the same store.
    fn store_ids(&self, id: PoolId) -> impl Iterator<Item = PoolId> {
        let twins = self.pools.get(id).filter(|pool| pool.balance.surely_shared).map(|pool| &pool.twins);
        twins.into_iter().flatten().copied().chain([id])
    }

    /// The claims whose offers hold bytes in a pool's store.
    pub fn offers_on(&self, pool: PoolId) -> impl Iterator<Item = (&Key, u64)> {
        let holds = self.offers.iter().flat_map(|(_, offer)| &offer.holds);
        let here = holds.filter(move |hold| self.store_ids(pool).any(|id| hold.pools.contains(id as usize)));
        here.map(|hold| (&hold.claim, hold.bytes))
    }

    /// The classes that draw on a pool's store.
    pub fn classes_of(&self, pool: PoolId) -> impl Iterator<Item = &ClassEntry> {
        self.classes.values().filter(move |class| self.store_ids(pool).any(|id| class.admits(id)))
    }

    /// The pool, and its twins if they are surely the same store.
    pub fn same_store<'a>(&'a self, pool: &'a Pool) -> impl Iterator<Item = &'a Pool> {
        self.with_twins(pool).take(if pool.balance.surely_shared { usize::MAX } else { 1 })
    }
}
