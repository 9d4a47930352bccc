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
    /// The pools that have a figure and that some class draws on, or that no twin speaks for.
    pub fn standings(&self) -> impl Iterator<Item = Standing<'_>> {
        let mut holds = Holds::default();
        for (_, offer) in self.offers.iter() {
            offer.holds.iter().for_each(|hold| holds.add(super::holds::Tier::Offer, hold.clone()));
        }
        let space = Space::new(self, Vec::new(), holds);
        self.pools.iter().filter_map(move |(id, pool)| {
            let figure = pool.figure.as_ref().filter(|_| pool.sizes.is_some())?;
            let classes = || self.classes_of(id);
            if figure.role == Role::Alias && classes().next().is_none() {
                return None;
            }
            let place = match self.reach(&pool.key.site) {
                Reach::Nowhere => return None,
                Reach::One(node) => self.nodes.get(node)?.node.name.clone(),
                Reach::Several(_) => pool.key.site.to_string().as_str().into(),
            };
            let offered = space.held(id, pool, Outlook::Now);
            let by_class = classes().map(|class| space.available(id, pool, class, Outlook::Now, None)).max();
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

    pub fn classes_of(&self, pool: PoolId) -> impl Iterator<Item = &ClassEntry> {
        self.classes.values().filter(move |class| class.admits(pool))
    }

    /// The pool, and its twins if they are surely the same store.
    pub fn same_store<'a>(&'a self, pool: &'a Pool) -> impl Iterator<Item = &'a Pool> {
        self.with_twins(pool).take(if pool.balance.surely_shared { usize::MAX } else { 1 })
    }
}
