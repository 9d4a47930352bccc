//! A driver with several pools puts each claim in one that fits, by its own preference and in no fixed order.

use std::cell::{Cell, RefCell};
use std::hash::BuildHasher;

use smallvec::SmallVec;

use crate::placement::index::{PoolId, PoolIds};
use crate::placement::model::{Bytes, Map, Preference};

/// Steps of search for one request. A node that needs more is refused, and asked about again once its claims have landed.
const SEARCH_BUDGET: u32 = 200_000;
/// Bounds the depth of the search.
const MAX_ITEMS: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Bin {
    pub id: PoolId,
    pub state: Filling,
}

#[derive(Clone, Copy, Hash)]
pub(super) struct Filling {
    /// What is surely free.
    pub free: Bytes,
    /// What may be free: the driver sees an erased volume's space before Berth does.
    pub most: Bytes,
    /// By the figure.
    pub used: Bytes,
    pub slots: Option<u32>,
    /// The groups of which it has got an item.
    pub groups: u64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Item {
    pub bytes: Bytes,
    pub pools: PoolIds,
    /// For each of `pools`. Empty for other pods' claims, which have been let through already.
    pub headroom: SmallVec<[Bytes; 2]>,
    pub preference: Preference,
    /// A bit that it shares with the items that no bin takes two of, or 0.
    pub group: u64,
}

impl Item {
    pub fn has_choice(&self) -> bool {
        self.pools.len() > 1
    }

    fn is_ours(&self) -> bool {
        !self.headroom.is_empty()
    }

    fn fits(&self, bin: &Bin) -> bool {
        self.may_fit(bin) && bin.state.free >= self.bytes
    }

    fn may_fit(&self, Bin { id, state }: &Bin) -> bool {
        state.most >= self.bytes && state.slots != Some(0) && state.groups & self.group == 0 && self.pools.contains(id)
    }

    /// The driver may pick a bin unless another one surely fits and is surely more to its liking.
    fn may_pick(&self, bin @ Bin { state: own, .. }: &Bin, bins: &[Bin]) -> bool {
        let another =
            |is_better: &dyn Fn(&Filling) -> bool| bins.iter().any(|it| is_better(&it.state) && self.fits(it));
        let is_roomier = |other: &Filling| other.free > own.most;
        self.may_fit(bin)
            && !match self.preference {
                Preference::Fullest => another(&|other| other.most < own.free),
                Preference::Roomiest => another(&is_roomier),
                Preference::RoomiestOrLeastUsed => {
                    another(&is_roomier) && another(&|other| other.used + other.most - other.free < own.used)
                }
                Preference::Any => false,
            }
    }

    fn headroom_in(&self, bin: &Bin) -> Bytes {
        self.pools.iter().zip(&self.headroom).find(|(id, _)| **id == bin.id).map_or(0, |(_, headroom)| *headroom)
    }
}

/// The searches of one request. Equal bins, and equal nodes, are searched once.
#[derive(Default)]
pub(super) struct Packer {
    spent: Cell<u32>,
    /// By [`Self::fingerprint`].
    known: RefCell<Map<u64, bool>>,
    hasher: foldhash::quality::RandomState,
}

impl Packer {
    /// Whether every item finds a bin in every order.
    ///
    /// Others' items that are not sure of a bin to begin with are beyond help, and matter only if they may displace one.
    pub fn always_fits(&self, bins: &[Bin], mut items: Vec<Item>) -> bool {
        let is_contested = |bin: &&Bin| items.iter().any(|it| (it.is_ours() || it.has_choice()) && it.may_fit(bin));
        let contested: SmallVec<[&Bin; 4]> = bins.iter().filter(is_contested).collect();
        items.retain(|it| {
            it.is_ours() || bins.iter().any(|bin| it.fits(bin)) || contested.iter().any(|bin| it.may_fit(bin))
        });
        items.sort();
        self.settle(bins, &mut items)
    }

    fn settle(&self, bins: &[Bin], items: &mut Vec<Item>) -> bool {
        if is_ample(bins, items) {
            return true;
        }
        let fingerprint = self.fingerprint(bins, items);
        let known = self.known.borrow().get(&fingerprint).copied();
        known.unwrap_or_else(|| {
            let fits = items.len() <= MAX_ITEMS && self.search(bins, items);
            self.known.borrow_mut().insert(fingerprint, fits);
            fits
        })
    }

    /// The same whatever the bins are called, and in whichever order they stand.
    fn fingerprint(&self, bins: &[Bin], items: &[Item]) -> u64 {
        let of_bin = |bin: &Bin| {
            let fold = |hash, it: &Item| self.hasher.hash_one((hash, it.pools.contains(&bin.id), it.headroom_in(bin)));
            items.iter().fold(self.hasher.hash_one(bin.state), fold)
        };
        let fold = |hash, it: &Item| self.hasher.hash_one((hash, it.bytes, it.preference, it.group));
        items.iter().fold(bins.iter().map(of_bin).fold(0, u64::wrapping_add), fold)
    }

    fn search(&self, bins: &[Bin], items: &mut Vec<Item>) -> bool {
        for index in 0..items.len() {
            if index > 0 && items.get(index) == items.get(index - 1) {
                continue;
            }
            let item = items.remove(index);
            if !bins.iter().any(|bin| item.fits(bin)) {
                return false;
            }
            for (place, before @ Bin { state, .. }) in
                bins.iter().enumerate().filter(|(_, bin)| item.may_pick(bin, bins))
            {
                self.spent.set(self.spent.get().saturating_add(items.len() as u32 + 1));
                let state = Filling {
                    free: (state.free - item.bytes).max(0),
                    most: state.most - item.bytes,
                    used: state.used + item.bytes,
                    slots: state.slots.map(|slots| slots - 1),
                    groups: state.groups | item.group,
                };
                let mut after: SmallVec<[Bin; 4]> = bins.into();
                after.get_mut(place).into_iter().for_each(|bin| bin.state = state);
                if self.spent.get() > SEARCH_BUDGET
                    || state.free < item.headroom_in(before)
                    || !self.settle(&after, items)
                {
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
    let left_at_worst = |bin: &Bin| {
        let coming = || items.iter().filter(|item| item.may_fit(bin));
        // Of each group, only one comes.
        let of_groups = coming().filter(|it| it.group != 0).map(|it| it.bytes).max().unwrap_or(0);
        let groups = coming().fold(0, |groups, it| groups | it.group).count_ones();
        let others: Bytes = coming().filter(|it| it.group == 0).map(|it| it.bytes).sum();
        let has_slots = bin.state.slots.is_none_or(|slots| coming().count() <= slots as usize);
        has_slots.then(|| bin.state.free - others - of_groups * Bytes::from(groups))
    };
    let left: SmallVec<[Option<Bytes>; 4]> = bins.iter().map(left_at_worst).collect();
    let all: Bytes = items.iter().map(|item| item.bytes).sum();
    items.iter().all(|item| {
        let options = || bins.iter().zip(&left).filter(|(bin, _)| item.may_fit(bin));
        let of_its_group = if item.group == 0 { 1 } else { items.iter().filter(|it| it.group == item.group).count() };
        let to_spare =
            || options().filter(|(_, left)| left.is_some()).map(|(it, _)| (it.state.free - item.bytes + 1).max(0));
        let has_bin = options().filter(|(_, left)| **left >= Some(0)).count() >= of_its_group
            || (item.group == 0 && to_spare().sum::<Bytes>() > all - item.bytes);
        has_bin && options().all(|(bin, left)| left.unwrap_or(0).max(0) >= item.headroom_in(bin))
    })
}
