//! Bytes and volumes that are held for other pods, beyond what the pools already count.

use std::cell::OnceCell;

use crate::placement::capacity::Pool;
use crate::placement::index::{Index, PoolId, VolumeId};
use crate::placement::model::{Bytes, Map};
use crate::placement::reservations::Hold;

/// How hopeful a check is. Each outlook grants all that the one before does.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Outlook {
    Now,
    AfterClosingOffers,
    AfterAllOffers,
    AfterFreeing,
    WithoutNominations,
}

impl Outlook {
    pub(super) fn spare(self, pool: &Pool) -> Bytes {
        if self >= Self::AfterFreeing { pool.balance.expected } else { pool.balance.spare }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Held {
    pub bytes: u64,
    pub volumes: u32,
    pub floating: bool,
}

#[derive(Default)]
pub struct Holds {
    /// Each with the first outlook under which it is gone.
    pub list: Vec<(Outlook, Hold)>,
    /// By outlook, and then by the pool's slot.
    by_pool: [OnceCell<Vec<Held>>; Outlook::WithoutNominations as usize],
    volumes: Map<VolumeId, Outlook>,
}

impl Holds {
    pub fn new(list: Vec<(Outlook, Hold)>) -> Self {
        let volumes = list.iter().flat_map(|(gone, hold)| hold.volumes.iter().map(|volume| (*volume, *gone))).collect();
        Self { list, volumes, ..Self::default() }
    }

    pub(super) fn keep(&self, volume: VolumeId, outlook: Outlook) -> bool {
        self.volumes.get(&volume).is_some_and(|gone| outlook < *gone)
    }

    pub(super) fn under(&self, outlook: Outlook) -> impl Iterator<Item = &Hold> {
        self.list.iter().filter(move |(gone, _)| outlook < *gone).map(|(_, hold)| hold)
    }

    #[inline]
    pub(super) fn on(&self, index: &Index, pool: PoolId, outlook: Outlook) -> Held {
        let sums = self.by_pool.get(outlook as usize).map(|sums| sums.get_or_init(|| self.add_up(index, outlook)));
        sums.and_then(|sums| sums.get(pool.slot()).copied()).unwrap_or_default()
    }

    fn add_up(&self, index: &Index, outlook: Outlook) -> Vec<Held> {
        let mut sums = vec![Held::default(); self.under(outlook).next().map_or(0, |_| index.pools().slots())];
        for hold in self.under(outlook) {
            for pool in index.pools().members(&hold.pools) {
                let Some(held) = sums.get_mut(pool.slot()) else { continue };
                *held = Held {
                    bytes: held.bytes.saturating_add(hold.bytes),
                    volumes: held.volumes + 1,
                    floating: held.floating || hold.floating,
                };
            }
        }
        sums
    }
}
