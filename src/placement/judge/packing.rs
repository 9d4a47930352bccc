//! A driver with several pools puts each claim in the one with the least free space that fits, in no fixed order.

use std::cell::Cell;

use smallvec::SmallVec;

use crate::placement::index::{PoolId, PoolIds};
use crate::placement::model::Bytes;

/// Steps of search for one request. A node that needs more is refused, and asked about again once its claims have landed.
pub(super) const SEARCH_BUDGET: u32 = 200_000;
/// Bounds the depth of the search.
const MAX_ITEMS: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Bin {
    pub id: PoolId,
    /// What is surely free.
    pub free: Bytes,
    /// What may be free: the driver sees an erased volume's space before Berth does.
    pub most: Bytes,
    pub slots: Option<u32>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Item {
    bytes: Bytes,
    pools: PoolIds,
    /// For each of `pools`. Empty for other pods' claims, which have been let through already.
    headroom: SmallVec<[Bytes; 2]>,
}

impl Item {
    pub fn theirs(bytes: u64, pools: PoolIds) -> Self {
        Self::ours(bytes, pools, SmallVec::new())
    }

    pub fn ours(bytes: u64, pools: PoolIds, headroom: SmallVec<[Bytes; 2]>) -> Self {
        Self { bytes: bytes.into(), pools, headroom }
    }

    pub fn has_choice(&self) -> bool {
        self.pools.len() > 1
    }

    fn is_ours(&self) -> bool {
        !self.headroom.is_empty()
    }

    fn fits(&self, bin: &Bin) -> bool {
        self.may_fit(bin) && bin.free >= self.bytes
    }

    fn may_fit(&self, bin: &Bin) -> bool {
        self.pools.contains(&bin.id) && bin.most >= self.bytes && bin.slots != Some(0)
    }

    /// The driver may pick a bin unless another one surely fits and is surely fuller.
    fn may_pick(&self, bin: &Bin, bins: &[Bin]) -> bool {
        self.may_fit(bin) && !bins.iter().any(|other| self.fits(other) && other.most < bin.free)
    }

    fn headroom_in(&self, bin: &Bin) -> Bytes {
        self.pools.iter().zip(&self.headroom).find(|(id, _)| **id == bin.id).map_or(0, |(_, headroom)| *headroom)
    }
}

/// Whether every item finds a bin in every order.
///
/// Others' items that are not sure of a bin to begin with are beyond help, and matter only if they may displace one.
pub(super) fn always_fits(bins: SmallVec<[Bin; 4]>, mut items: Vec<Item>, budget: &Cell<u32>) -> bool {
    let is_contested = |bin: &&Bin| items.iter().any(|it| (it.is_ours() || it.has_choice()) && it.may_fit(bin));
    let contested: SmallVec<[&Bin; 4]> = bins.iter().filter(is_contested).collect();
    items.retain(|it| {
        it.is_ours() || bins.iter().any(|bin| it.fits(bin)) || contested.iter().any(|bin| it.may_fit(bin))
    });
    items.sort();
    is_ample(&bins, &items) || (items.len() <= MAX_ITEMS && search(&bins, &mut items, budget))
}

fn search(bins: &[Bin], items: &mut Vec<Item>, budget: &Cell<u32>) -> bool {
    for index in 0..items.len() {
        if index > 0 && items.get(index) == items.get(index - 1) {
            continue;
        }
        let item = items.remove(index);
        if !bins.iter().any(|bin| item.fits(bin)) {
            return false;
        }
        for place in 0..bins.len() {
            let Some(before) = bins.get(place).copied().filter(|bin| item.may_pick(bin, bins)) else { continue };
            let Some(left) = budget.get().checked_sub(items.len() as u32 + 1) else { return false };
            budget.set(left);
            let (free, most) = ((before.free - item.bytes).max(0), before.most - item.bytes);
            let mut after: SmallVec<[Bin; 4]> = bins.iter().copied().collect();
            if let Some(bin) = after.get_mut(place) {
                *bin = Bin { free, most, slots: before.slots.map(|slots| slots - 1), ..before };
            }
            if free < item.headroom_in(&before) || !(is_ample(&after, items) || search(&after, items, budget)) {
                return false;
            }
        }
        items.insert(index, item);
    }
    true
}

/// Whether no order can matter: each item has a bin that could take everything that may come its way.
fn is_ample(bins: &[Bin], items: &[Item]) -> bool {
    let left_at_worst = |bin: &Bin| {
        let coming = || items.iter().filter(|item| item.may_fit(bin));
        let has_slots = bin.slots.is_none_or(|slots| coming().count() <= slots as usize);
        if has_slots { bin.free - coming().map(|item| item.bytes).sum::<Bytes>() } else { -1 }
    };
    let left: SmallVec<[Bytes; 4]> = bins.iter().map(left_at_worst).collect();
    items.iter().all(|item| {
        let options = || bins.iter().zip(&left).filter(|(bin, _)| item.may_fit(bin));
        options().any(|(_, left)| *left >= 0) && options().all(|(bin, left)| (*left).max(0) >= item.headroom_in(bin))
    })
}
