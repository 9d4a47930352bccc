//! The common case of a space check, from a dense table: with thousands of nodes, reaching each pool is most of the cost.
//!
//! It gives the same verdict as the full check, or none.

use super::space::{Outlook, Space};
use crate::placement::state::PoolId;
use crate::placement::*;

/// A pool that is measured, writable, without limits on volumes, and with at most one twin.
#[derive(Clone, Copy, Debug)]
pub struct Glance {
    spare: i64,
    expected: i64,
    size: i64,
    twin: Option<PoolId>,
    from_capacity_objects: bool,
}

impl Glance {
    pub fn at(pool: &Pool) -> Option<Self> {
        let figure = pool.figure.as_ref().filter(|_| pool.sizes.is_some() && !pool.is_thin())?;
        let is_plain =
            !figure.read_only && figure.slots.is_none() && !pool.balance.has_floating_pins && pool.refusals.is_empty();
        let is_unlimited = figure.largest_volume.is_none_or(|largest| largest >= figure.free);
        (is_plain && is_unlimited && pool.twins.len() <= 1).then_some(())?;
        Some(Self {
            spare: pool.balance.spare.try_into().ok()?,
            expected: pool.balance.expected.try_into().ok()?,
            size: pool.balance.size.try_into().ok()?,
            twin: pool.twins.first().copied(),
            from_capacity_objects: pool.key.source == *CAPACITY_OBJECTS,
        })
    }
}

/// All of a pod's needs, if they are thick volumes of one class and nothing else complicates them.
#[derive(Clone, Copy)]
pub struct PlainDemand<'a> {
    pub class: &'a ClassEntry,
    pub bytes: Bytes,
}

pub struct Sight {
    pub pool: PoolId,
    /// After the pod's needs, and all that is held.
    pub left: Bytes,
    pub size: Bytes,
    /// No offer or deletion could make room.
    pub hopeless: bool,
}

impl Space<'_> {
    #[inline]
    pub(super) fn glance(&self, node: &NodeEntry) -> Option<Sight> {
        let PlainDemand { class, bytes } = self.plain?;
        let admitted = node.pools.iter().copied().filter(|id| class.admits(*id));
        // A driver's capacity objects only repeat its own source.
        let mut drawn_on = admitted
            .map(|id| (id, self.state.glances.get(id as usize).copied().flatten()))
            .filter(|(_, glance)| glance.is_none_or(|it| it.from_capacity_objects == class.class.layout.is_none()));
        let (Some((pool, Some(glance))), None) = (drawn_on.next(), drawn_on.next()) else { return None };
        let own = self.holds.on(pool);
        if own.floating {
            return None;
        }
        let held = own.under(Outlook::Now).0 + glance.twin.map_or(0, |twin| self.holds.on(twin).under(Outlook::Now).0);
        let wanted = bytes + class.policy.headroom.of(glance.size.into());
        let left = Bytes::from(glance.spare) - held - wanted;
        Some(Sight { pool, left, size: glance.size.into(), hopeless: Bytes::from(glance.expected) < wanted })
    }
}
