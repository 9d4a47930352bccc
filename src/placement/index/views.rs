//! Whether Berth's copy of each kind of object is complete and fresh.

use std::collections::BTreeMap;

use crate::placement::model::durations::{LEARNING_HOLDS, STALLED_LISTS};
use crate::placement::model::{Kind, Time, kinds};

/// How far Berth's copy of one kind can be trusted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum View {
    /// The first list has not finished.
    Unlisted,
    /// Whole, but not yet shown to follow changes.
    Listed,
    /// The watch has delivered every change, and is trusted until this time.
    Current { until: Time },
    /// The watch has failed, so changes may have been missed.
    Stale,
    /// The cluster does not serve the kind.
    Absent,
}

/// The state of one kind's list and watch.
#[derive(Clone, Copy, Debug)]
struct Watch {
    view: View,
    /// The view has been complete at some time.
    ever_whole: bool,
    /// When the view was last known to be right, or else was first set.
    confirmed_at: Time,
}

/// The view of each kind. A kind that was never mentioned is absent.
#[derive(Clone, Debug)]
pub struct Views {
    by_kind: BTreeMap<Kind, Watch>,
    /// When this process first asked for any kind.
    began: Time,
    /// When the first list of some kind last brought an object.
    progressed: Time,
    /// When the first essential kind turns stale. It is cached because nearly every decision asks.
    essentials_fresh_until: Time,
}

impl Default for Views {
    fn default() -> Self {
        let entry = Watch { view: View::Unlisted, ever_whole: false, confirmed_at: Time::LONG_AGO };
        let by_kind = kinds::ESSENTIAL.into_iter().map(|kind| (kind, entry)).collect();
        Self { by_kind, began: Time::NEVER, progressed: Time::LONG_AGO, essentials_fresh_until: Time::LONG_AGO }
    }
}

impl Views {
    pub(super) fn set(&mut self, kind: Kind, view: View, now: Time) {
        self.began = self.began.min(now);
        let entry = self.by_kind.entry(kind).or_insert(Watch { view, ever_whole: false, confirmed_at: now });
        entry.view = view;
        if !matches!(view, View::Unlisted | View::Stale) {
            entry.ever_whole = true;
            entry.confirmed_at = now;
        } else if entry.confirmed_at == Time::LONG_AGO {
            entry.confirmed_at = now;
        }
        self.essentials_fresh_until =
            kinds::ESSENTIAL.into_iter().map(|kind| self.fresh_until(kind)).fold(Time::NEVER, Time::min);
    }

    /// Counts an object's arrival as progress, if it is part of its kind's first list.
    pub(super) fn note_object(&mut self, kind: Kind, now: Time) {
        if !self.was_ever_whole(kind) {
            self.progressed = now;
        }
    }

    pub fn get(&self, kind: Kind) -> View {
        self.by_kind.get(kind).map_or(View::Absent, |entry| entry.view)
    }

    fn fresh_until(&self, kind: Kind) -> Time {
        match self.get(kind) {
            View::Current { until } => until,
            View::Absent => Time::NEVER,
            _ => Time::LONG_AGO,
        }
    }

    pub fn is_fresh(&self, kind: Kind, now: Time) -> bool {
        now < self.fresh_until(kind)
    }

    /// Whether the view is complete. That is enough to measure pools by, though to decide by it must be fresh.
    pub fn is_whole(&self, kind: Kind, now: Time) -> bool {
        self.get(kind) == View::Listed || self.is_fresh(kind, now)
    }

    /// Whether an object of the kind that Berth lacks is known not to exist.
    pub fn has_all_of(&self, kind: Kind, now: Time) -> bool {
        self.get(kind) != View::Absent && self.is_whole(kind, now)
    }

    /// The first essential kind that is not fresh.
    pub fn stale_essential(&self, now: Time) -> Option<Kind> {
        if now < self.essentials_fresh_until {
            return None;
        }
        kinds::ESSENTIAL.into_iter().find(|kind| !self.is_fresh(kind, now))
    }

    pub fn essentials_are_whole(&self, now: Time) -> bool {
        now < self.essentials_fresh_until || kinds::ESSENTIAL.iter().all(|kind| self.is_whole(kind, now))
    }

    /// Whether the first lists of a new process are still worth waiting for.
    pub(super) fn are_promising(&self, now: Time) -> bool {
        now < self.began + LEARNING_HOLDS && now < self.began.max(self.progressed) + STALLED_LISTS
    }

    pub fn was_ever_whole(&self, kind: Kind) -> bool {
        self.by_kind.get(kind).is_none_or(|entry| entry.ever_whole)
    }

    /// Each kind, with the time at which it was last known to be right.
    pub fn iter(&self) -> impl Iterator<Item = (Kind, Time)> {
        self.by_kind.iter().map(|(kind, entry)| (*kind, entry.confirmed_at))
    }
}
