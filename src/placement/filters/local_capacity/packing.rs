//! Searches whether some claims (*items*) fit in a node's pools (*bins*), whatever the driver does.
//!
//! A driver with several pools puts each claim in one that fits, by its own preference and in no fixed order.
//!
//! For example, two pools have 10 and 6 GiB free, and the claims are of 9 and 5 GiB. A driver that prefers the fullest
//! pool places both in either order. One that prefers the roomiest may take the 5 first, and leave 5 and 6 GiB for the
//! 9. So the node passes with the first driver, and is refused with the second.

use std::cell::{Cell, RefCell};
use std::hash::BuildHasher;

use smallvec::SmallVec;

use crate::placement::index::{PoolId, PoolIds};
use crate::placement::model::{Bytes, Map, Preference};

/// Steps of search for one request. A node that needs more is refused until its claims have landed.
const SEARCH_BUDGET: u32 = 200_000;
/// Bounds the depth of the search.
const MAX_ITEMS: usize = 256;

/// A pool.
#[derive(Clone, Copy)]
pub(super) struct Bin {
    pub id: PoolId,
    pub state: Filling,
}

/// How full a bin is at one step of the search.
#[derive(Clone, Copy, Hash)]
pub(super) struct Filling {
    /// The bytes that are surely free.
    pub free: Bytes,
    /// The bytes that may be free: the driver sees an erased volume's space before Berth does.
    pub most: Bytes,
    /// The bytes in use, as the driver reports them.
    pub used: Bytes,
    /// How many more volumes the pool takes, if the driver has a limit.
    pub slots: Option<u32>,
    /// The [`Item::group`] bits of the volumes that the pool has.
    pub groups: u64,
}

impl Filling {
    fn after(self, item: &Item) -> Self {
        Self {
            free: (self.free - item.bytes).max(0),
            most: self.most - item.bytes,
            used: self.used + item.bytes,
            slots: self.slots.map(|slots| slots - 1),
            groups: self.groups | item.group,
        }
    }
}

/// A claim that has yet to land in one of `pools`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Item {
    pub bytes: Bytes,
    pub pools: PoolIds,
    /// The bytes that it must leave free in each of `pools`. Empty for other pods' claims, which have passed already.
    pub headroom: SmallVec<[Bytes; 2]>,
    pub preference: Preference,
    /// A bit that it shares with the items that no bin takes two of, or 0.
    pub group: u64,
}

impl Item {
    pub fn has_choice(&self) -> bool {
        self.pools.len() > 1
    }

    /// Whether the claim belongs to the pod that is being checked.
    fn is_ours(&self) -> bool {
        !self.headroom.is_empty()
    }

    fn surely_fits(&self, bin: &Bin) -> bool {
        self.may_fit(bin) && bin.state.free >= self.bytes
    }

    fn may_fit(&self, Bin { id, state }: &Bin) -> bool {
        state.most >= self.bytes && state.slots != Some(0) && state.groups & self.group == 0 && self.pools.contains(id)
    }

    /// The driver may pick a bin unless another one surely fits and is surely more to its liking.
    fn may_pick(&self, bin @ Bin { state: own, .. }: &Bin, bins: &[Bin]) -> bool {
        if !self.may_fit(bin) {
            return false;
        }
        let fits_in_one_that =
            |test: &dyn Fn(&Filling) -> bool| bins.iter().any(|other| test(&other.state) && self.surely_fits(other));
        let is_fuller = |other: &Filling| other.most < own.free;
        let is_roomier = |other: &Filling| other.free > own.most;
        let is_less_used = |other: &Filling| other.used + other.most - other.free < own.used;
        let has_better = match self.preference {
            Preference::Fullest => fits_in_one_that(&is_fuller),
            Preference::Roomiest => fits_in_one_that(&is_roomier),
            Preference::RoomiestOrLeastUsed => fits_in_one_that(&is_roomier) && fits_in_one_that(&is_less_used),
            Preference::Any => false,
        };
        !has_better
    }

    fn headroom_in(&self, bin: &Bin) -> Bytes {
        self.pools.iter().zip(&self.headroom).find(|(id, _)| **id == bin.id).map_or(0, |(_, headroom)| *headroom)
    }
}

/// The searches of one request. Equal bins, and equal nodes, are searched once.
#[derive(Default)]
pub(super) struct Packer {
    /// The steps used of [`SEARCH_BUDGET`].
    spent: Cell<u32>,
    /// The outcome of each search so far, by [`Self::fingerprint`].
    known: RefCell<Map<u64, bool>>,
    hasher: foldhash::quality::RandomState,
}

impl Packer {
    /// Whether every item finds a bin in every order.
    ///
    /// Another pod's item that is not sure of any bin is beyond help. It is left out, unless it may take a bin from
    /// an item that is ours or has a choice.
    pub fn always_fits(&self, bins: &[Bin], mut items: Vec<Item>) -> bool {
        let is_contested = |bin: &&Bin| items.iter().any(|it| (it.is_ours() || it.has_choice()) && it.may_fit(bin));
        let contested: SmallVec<[&Bin; 4]> = bins.iter().filter(is_contested).collect();
        items.retain(|it| {
            it.is_ours() || bins.iter().any(|bin| it.surely_fits(bin)) || contested.iter().any(|bin| it.may_fit(bin))
        });
        items.sort();
        self.fits_in_every_order(bins, &mut items)
    }

    /// Answers without a search where it can. `items` is sorted. It is left as it was only if the answer is yes.
    fn fits_in_every_order(&self, bins: &[Bin], items: &mut Vec<Item>) -> bool {
        if is_ample(bins, items) {
            return true;
        }
        let fingerprint = self.fingerprint(bins, items);
        let known = self.known.borrow().get(&fingerprint).copied();
        if let Some(fits) = known {
            return fits;
        }
        let fits = items.len() <= MAX_ITEMS && self.search(bins, items);
        self.known.borrow_mut().insert(fingerprint, fits);
        fits
    }

    /// A hash of the problem that is the same whatever the bins' ids, and in whichever order they stand.
    fn fingerprint(&self, bins: &[Bin], items: &[Item]) -> u64 {
        let of_bin = |bin: &Bin| {
            let fold = |hash, it: &Item| self.hasher.hash_one((hash, it.pools.contains(&bin.id), it.headroom_in(bin)));
            items.iter().fold(self.hasher.hash_one(bin.state), fold)
        };
        let fold = |hash, it: &Item| self.hasher.hash_one((hash, it.bytes, it.preference, it.group));
        items.iter().fold(bins.iter().map(of_bin).fold(0, u64::wrapping_add), fold)
    }

    /// Tries each item as the driver's next, in each bin that the driver may pick, and then the rest likewise.
    fn search(&self, bins: &[Bin], items: &mut Vec<Item>) -> bool {
        for index in 0..items.len() {
            if index > 0 && items.get(index) == items.get(index - 1) {
                continue; // An equal item has just been tried.
            }
            let item = items.remove(index);
            if !bins.iter().any(|bin| item.surely_fits(bin)) {
                return false;
            }
            for (position, bin) in bins.iter().enumerate().filter(|(_, bin)| item.may_pick(bin, bins)) {
                self.spent.set(self.spent.get().saturating_add(items.len() as u32 + 1));
                let state = bin.state.after(&item);
                if self.spent.get() > SEARCH_BUDGET || state.free < item.headroom_in(bin) {
                    return false;
                }
                let mut bins_after: SmallVec<[Bin; 4]> = bins.into();
                if let Some(picked) = bins_after.get_mut(position) {
                    picked.state = state;
                }
                if !self.fits_in_every_order(&bins_after, items) {
                    return false;
                }
            }
            items.insert(index, item);
        }
        true
    }
}

/// Whether no order can matter: each item has a bin that could take everything that may come its way, or its bins
/// have more to spare than all the other items could use up.
fn is_ample(bins: &[Bin], items: &[Item]) -> bool {
    let left: SmallVec<[Option<Bytes>; 4]> = bins.iter().map(|bin| left_at_worst(bin, items)).collect();
    let all_bytes: Bytes = items.iter().map(|item| item.bytes).sum();
    for item in items {
        let options = || bins.iter().zip(&left).filter(|(bin, _)| item.may_fit(bin));
        // Each item of a group needs a bin of its own.
        let bins_needed = if item.group == 0 { 1 } else { items.iter().filter(|it| it.group == item.group).count() };
        let safe_bins = options().filter(|(_, left)| left.is_some_and(|left| left >= 0)).count();
        let bytes_to_shut_it_out = || -> Bytes {
            let with_slots = options().filter(|(_, left)| left.is_some());
            with_slots.map(|(bin, _)| (bin.state.free - item.bytes + 1).max(0)).sum()
        };
        let has_bin = safe_bins >= bins_needed || (item.group == 0 && bytes_to_shut_it_out() > all_bytes - item.bytes);
        let keeps_headroom = || options().all(|(bin, left)| left.unwrap_or(0).max(0) >= item.headroom_in(bin));
        if !has_bin || !keeps_headroom() {
            return false;
        }
    }
    true
}

/// The bin's free bytes if every item that may fit there goes there. `None` if it could run out of slots.
fn left_at_worst(bin: &Bin, items: &[Item]) -> Option<Bytes> {
    let coming = || items.iter().filter(|item| item.may_fit(bin));
    if bin.state.slots.is_some_and(|slots| coming().count() > slots as usize) {
        return None;
    }
    let ungrouped: Bytes = coming().filter(|item| item.group == 0).map(|item| item.bytes).sum();
    // Only one item of each group comes, and it is taken to be as large as any.
    let largest_grouped = coming().filter(|item| item.group != 0).map(|item| item.bytes).max().unwrap_or(0);
    let groups = coming().fold(0, |groups, item| groups | item.group).count_ones();
    Some(bin.state.free - ungrouped - largest_grouped * Bytes::from(groups))
}
