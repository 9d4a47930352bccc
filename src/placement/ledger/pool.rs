use smallvec::SmallVec;

use super::{
    Basis, Bounds, Bytes, Charge, Departures, DriverRefusal, Estimate, Leftover, Payer, Purpose, Remnant, Totals,
};
use crate::placement::state::PoolId;
use crate::placement::{Figure, Key, Kind, PoolKey, Role, Time, VIEW_SKEW};

/// One store of bytes: a volume group, a thin pool or a device class.
#[derive(Debug)]
pub struct Pool {
    pub key: PoolKey,
    /// The kind of object that reports it.
    pub kind: Kind,
    /// The least of the reports, which are duplicates if there are several.
    pub figure: Option<Figure>,
    pub balance: Balance,
    /// The pools that are, or may be, the same store.
    pub twins: SmallVec<[PoolId; 4]>,
    pub(in crate::placement) reports: Vec<(Key, Figure)>,
    pub(in crate::placement) charges: Vec<Charge>,
    pub(in crate::placement) remnants: Vec<Remnant>,
    pub(in crate::placement) refusals: Vec<DriverRefusal>,
    pub(in crate::placement) totals: Totals,
    pub(in crate::placement) tallied_at: Time,
    pub(in crate::placement) sizes: Option<Sizes>,
    /// What a new twin knew of the size, until the estimate has taken it over.
    pub(in crate::placement) size_if_shared: Option<Bytes>,
    /// When bytes last became foreign use by the deletion of their PV.
    pub(in crate::placement) shrunk_at: Time,
    /// The size in the newest record.
    pub(in crate::placement) recorded: Option<u64>,
    /// The most that the pool could hold if it were empty.
    pub(in crate::placement) room: Bytes,
    /// Some charge counts as zero.
    pub(in crate::placement) has_void_charges: bool,
    /// When the figure last fell by more than the pool's own charges could explain.
    undercut_at: Option<Time>,
    departures: Departures,
    figure_moved_at: Time,
    /// When a volume was last erased.
    erased_at: Time,
    /// When the figure last fell by more than Berth could explain.
    surprised_at: Option<Time>,
}

/// The size under each reading of the pool's twins. Where it is open which is true, the worse one counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sizes {
    pub alone: Estimate,
    pub shared: Estimate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Balance {
    /// `min(reported free, size - committed)`.
    pub spare: Bytes,
    /// What will be spare once the volumes that are on their way out have gone.
    pub expected: Bytes,
    pub size: Bytes,
    pub slots: Option<u32>,
    /// A pin may land here or in another pool.
    pub has_floating_pins: bool,
    pub surely_shared: bool,
}

/// What a pool is balanced against, apart from its own charges.
pub struct Surroundings {
    /// The pool's totals and its twins', added up.
    pub shared: Totals,
    pub surely_shared: bool,
    pub moves_with_twins: bool,
    /// Bytes on offer may have been pinned and carved without Berth having heard.
    pub offered: Bytes,
}

impl Pool {
    pub fn new(key: PoolKey, kind: Kind) -> Self {
        Self {
            key,
            kind,
            figure: None,
            balance: Balance::default(),
            twins: SmallVec::new(),
            reports: Vec::new(),
            charges: Vec::new(),
            remnants: Vec::new(),
            refusals: Vec::new(),
            totals: Totals::default(),
            tallied_at: Time::LONG_AGO,
            sizes: None,
            size_if_shared: None,
            shrunk_at: Time::LONG_AGO,
            recorded: None,
            room: 0,
            has_void_charges: false,
            undercut_at: None,
            departures: Departures::default(),
            figure_moved_at: Time::LONG_AGO,
            erased_at: Time::LONG_AGO,
            surprised_at: None,
        }
    }

    pub fn free(&self) -> Option<u64> {
        self.figure.as_ref().map(|figure| figure.free)
    }

    pub fn committed(&self) -> Bytes {
        self.totals.committed()
    }

    /// Of volumes whose deletion is stuck. If the driver has erased them, the size is too large by this much until they go.
    pub(in crate::placement) fn stuck_bytes(&self) -> Bytes {
        let stuck = |charge: &Charge| match &charge.basis {
            Basis::Volume(volume) if volume.doomed => Bytes::from(volume.sure),
            _ => 0,
        };
        self.charges.iter().map(stuck).sum()
    }

    pub fn is_thin(&self) -> bool {
        self.figure.as_ref().is_some_and(|figure| matches!(figure.role, Role::ThinIn(_)))
    }

    /// Whether the figure's latest move, or any since a time, was a fall that the pool's own charges do not explain.
    pub(in crate::placement) fn fell_unexplained(&self, since: Time) -> bool {
        self.undercut_at.is_some_and(|at| at >= self.figure_moved_at.min(since))
    }

    /// Sets or withdraws one object's report, and returns whether the figure changed.
    pub(in crate::placement) fn report(&mut self, from: &Key, figure: Option<Figure>, now: Time) -> bool {
        self.reports.retain(|(source, _)| source != from);
        self.reports.reserve_exact(1);
        self.reports.extend(figure.map(|figure| (from.clone(), figure)));
        let least = self.reports.iter().map(|(_, figure)| figure).min_by_key(|figure| figure.free).cloned();
        if least.as_ref().is_some_and(|new| Some(new.free) != self.free()) {
            self.figure_moved_at = now;
            self.refusals.iter_mut().for_each(DriverRefusal::outdate);
        }
        std::mem::replace(&mut self.figure, least) != self.figure
    }

    /// Adds or updates a charge, and returns whether that changed anything.
    pub(in crate::placement) fn charge(&mut self, mut charge: Charge) -> bool {
        let Some(old) = self.charges.iter_mut().find(|old| old.payer == charge.payer) else {
            self.charges.reserve_exact(usize::from(self.charges.len() < 64));
            self.charges.push(charge);
            return true;
        };
        if let (Basis::Volume(before), Basis::Volume(after)) = (&old.basis, &mut charge.basis) {
            if after.doomed && !before.doomed {
                self.departures.doomed += Bytes::from(before.sure);
            } else {
                after.sure = before.sure.min(charge.bytes);
            }
        }
        std::mem::replace(old, charge) != *old
    }

    pub(in crate::placement) fn discharge(&mut self, payer: Payer) -> Option<Charge> {
        let index = self.charges.iter().position(|charge| charge.payer == payer)?;
        Some(self.charges.remove(index))
    }

    /// Removes the charge of a PV that was deleted.
    pub(in crate::placement) fn bury(&mut self, payer: Payer, now: Time) {
        let Some(Charge { bytes, lag, basis: Basis::Volume(volume), .. }) = self.discharge(payer) else { return };
        if volume.retained {
            // What the figure may not show yet stays committed until it should.
            self.departures.disowned += Bytes::from(volume.sure);
            let unreported =
                Remnant { bytes: bytes - volume.sure, until: volume.sized_at + lag, kind: Leftover::Retained };
            if now < unreported.until && unreported.bytes > 0 {
                self.remnants.push(unreported);
            } else {
                self.departures.disowned += Bytes::from(unreported.bytes);
            }
        } else {
            // If its deletion was stuck, the size may count it twice. The figure restores what is taken off too much.
            let departed = if volume.doomed { &mut self.departures.disowned } else { &mut self.departures.doomed };
            *departed += Bytes::from(volume.sure);
            self.remnants.push(Remnant { bytes, until: now + lag, kind: Leftover::Erased });
            self.erased_at = now;
            self.refusals.iter_mut().for_each(DriverRefusal::outdate);
        }
    }

    /// `asked` is when the claim was sent here. The refusal may be from before any change since then.
    pub(in crate::placement) fn refuse(&mut self, mut refusal: DriverRefusal, asked: Time) {
        if self.figure_moved_at.max(self.erased_at) > asked {
            refusal.outdate();
        }
        self.refusals.retain(|earlier| earlier.claim != refusal.claim);
        self.refusals.push(refusal);
    }

    /// After a refusal by the driver, the estimate has proved too high: it starts again at the lower bound.
    pub(in crate::placement) fn distrust(&mut self) {
        if let Some(sizes) = &mut self.sizes {
            sizes.alone.size = 0;
            sizes.shared.size = 0;
        }
    }

    /// Adds up the charges, and returns when time alone will next change the result.
    pub(in crate::placement) fn tally(&mut self, now: Time) -> Option<Time> {
        for remnant in self.remnants.extract_if(.., |remnant| now >= remnant.until) {
            if remnant.kind == Leftover::Retained {
                self.departures.disowned += Bytes::from(remnant.bytes);
            }
        }
        self.refusals.retain_mut(|refusal| refusal.age(now));
        self.ripen(now);
        let mut totals = Totals { departures: std::mem::take(&mut self.departures), ..Totals::default() };
        for Remnant { bytes, kind, .. } in &self.remnants {
            let bytes = Bytes::from(*bytes);
            match kind {
                Leftover::Erased => totals.erased += bytes,
                Leftover::Retained => totals.volumes += bytes,
                Leftover::Abandoned(_) => totals.abandoned += bytes,
            }
        }
        totals.leaving = totals.abandoned;
        for charge in &self.charges {
            match &charge.basis {
                Basis::Volume(volume) => {
                    totals.volumes += Bytes::from(charge.bytes);
                    totals.sure += Bytes::from(volume.sure);
                    totals.unreported += u32::from(volume.sure == 0 && now < volume.sized_at + charge.lag);
                    if volume.is_leaving(charge.lag, now) {
                        totals.leaving += Bytes::from(charge.bytes);
                    }
                }
                Basis::Alternative => totals.slack += Bytes::from(charge.bytes),
                Basis::Pin { .. } => {}
            }
        }
        let emptied = Bytes::from(self.free().unwrap_or(0)) + totals.volumes + totals.erased;
        // At the start, a pin too large for the figure may be in it already, if the recorded size leaves room for that.
        let maybe_carved = Bytes::from(self.recorded.unwrap_or(0)) - emptied;
        let estimated = self.sizes.map_or(maybe_carved, |sizes| sizes.alone.size.max(sizes.shared.size));
        self.room = emptied.max(estimated).max(self.balance.size);
        self.has_void_charges = false;
        for (purpose, bytes) in self.charges.iter().flat_map(|charge| charge.parts(self.room, now)) {
            match purpose {
                Purpose::Volume => {}
                Purpose::Growth => totals.growth += Bytes::from(bytes),
                Purpose::Pin => {
                    totals.pins += Bytes::from(bytes);
                    totals.unreported += 1;
                }
                Purpose::PodlessPin | Purpose::ImpossiblePin | Purpose::ImpossibleGrowth => {
                    self.has_void_charges = true
                }
            }
        }
        (self.totals, self.tallied_at) = (totals, now);
        self.deadlines().filter(|at| *at > now).min()
    }

    fn deadlines(&self) -> impl Iterator<Item = Time> {
        let of_charges = self.charges.iter().flat_map(|charge| {
            let starts = match &charge.basis {
                Basis::Volume(volume) => [Some(volume.sized_at), volume.leaving_since],
                Basis::Pin { podless_since, .. } => [*podless_since, None],
                Basis::Alternative => [None, None],
            };
            starts.into_iter().flatten().map(|start| start + charge.lag)
        });
        let of_refusals = self.refusals.iter().flat_map(DriverRefusal::deadlines);
        of_charges
            .chain(self.remnants.iter().map(|remnant| remnant.until))
            .chain(of_refusals)
            .chain([self.lasts_from()])
    }

    /// When the figure has stood for so long that any volume in it would have its PV.
    fn lasts_from(&self) -> Time {
        let configured = self.charges.iter().map(|charge| charge.lag).max();
        self.figure_moved_at + configured.or(self.figure.as_ref().map(|figure| figure.lag)).unwrap_or_default()
    }

    /// A volume is sure once it is a lag old, unless the driver has been silent since it was asked for.
    fn ripen(&mut self, now: Time) {
        // A fall that Berth could not explain may have been for a request that it heard of only afterwards.
        let answered = self.surprised_at.map_or(Time::LONG_AGO, |at| at + VIEW_SKEW).max(self.figure_moved_at);
        self.make_sure(now, |sized_at, asked_at| now >= sized_at && asked_at.is_none_or(|asked| answered >= asked));
    }

    /// `test` gets the time at which a volume is a lag old, and that at which it was asked for.
    pub(in crate::placement) fn make_sure(&mut self, now: Time, test: impl Fn(Time, Option<Time>) -> bool) -> bool {
        let mut changed = false;
        for charge in &mut self.charges {
            if let Basis::Volume(volume) = &mut charge.basis
                && volume.sure < charge.bytes
                && volume.moves_figure
                && !(volume.doomed && volume.is_leaving(charge.lag, now))
                && test(volume.sized_at + charge.lag, volume.asked_at)
            {
                volume.sure = charge.bytes;
                changed = true;
            }
        }
        changed
    }

    /// Clamps the size and derives the balance. `recorded` seeds the two sizes of a pool that has none yet.
    pub(in crate::placement) fn rebalance(&mut self, around: &Surroundings, recorded: [Option<u64>; 2], now: Time) {
        let Some(figure) = &self.figure else {
            self.balance = Balance::default();
            return;
        };
        let (free, lasts) = (Bytes::from(figure.free), now >= self.lasts_from());
        let [alone, shared] = [&self.totals, &around.shared].map(|totals| match (&figure.role, figure.size) {
            (Role::ThinIn(_), Some(size)) => Bounds { lower: size.into(), upper: size.into() },
            _ => {
                let in_flight = totals.committed() - totals.volumes + totals.slack + around.offered;
                Bounds::new(free, totals, if lasts { 0 } else { in_flight }, figure.size)
            }
        });
        let sizes = self.sizes.get_or_insert_with(|| Sizes {
            alone: Estimate::start(recorded[0], free, alone, now),
            shared: Estimate::start(recorded[1].or(recorded[0]), free, shared, now),
        });
        if let Some(known) = self.size_if_shared.take() {
            sizes.shared.size = sizes.shared.size.max(known.min(shared.upper));
        }
        if self.totals.departures.disowned > 0 {
            self.shrunk_at = now;
        }
        sizes.alone.release(&self.totals);
        if sizes.alone.clamp(alone, now) {
            self.undercut_at = Some(now);
        }
        sizes.shared.release(&around.shared);
        if sizes.shared.clamp(shared, now) {
            self.surprised_at = Some(now);
        }
        if self.twins.is_empty() {
            sizes.shared = sizes.alone;
        }

        let left = |size: &Estimate, totals: &Totals| {
            let left = size.size - totals.committed();
            (left, left + totals.leaving, size.size)
        };
        let if_shared = left(&sizes.shared, &around.shared);
        // By itself, a pool takes its twin's deletions for a grown disk, and then counts its own young volumes twice.
        let if_alone =
            if around.surely_shared || around.moves_with_twins { if_shared } else { left(&sizes.alone, &self.totals) };
        let spare = free.min(if_shared.0).min(if_alone.0);
        let is_floating =
            |charge: &Charge| matches!(charge.basis, Basis::Alternative | Basis::Pin { floating: true, .. });
        self.balance = Balance {
            spare,
            expected: match figure.role {
                Role::ThinIn(_) => spare + self.totals.leaving,
                _ => if_shared.1.min(if_alone.1).max(spare),
            },
            size: if around.surely_shared { if_shared.2 } else { if_alone.2 },
            slots: figure.slots.map(|slots| slots.saturating_sub(self.totals.unreported)),
            has_floating_pins: self.charges.iter().any(is_floating),
            surely_shared: around.surely_shared,
        };
    }

    /// Whether the figure has fallen by all that it possibly could, which proves that it includes every volume.
    pub(in crate::placement) fn is_fully_reported(&self, shared: &Totals) -> bool {
        let (Some(free), Some(sizes)) = (self.free(), self.sizes) else { return false };
        sizes.shared.size >= Bytes::from(free) + shared.committed() + shared.erased + shared.slack
    }
}
