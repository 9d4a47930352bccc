//! Which kinds of object Berth must hear from before it decides.

use std::collections::BTreeSet;

use super::classes::ClassEntry;
use super::objects::Index;
use super::views::View;
use crate::placement::model::{Kind, Layout, Time, kinds};

impl Index {
    /// A kind that must be heard from before anything can be said about the class's space.
    pub fn stale_source(&self, entry: &ClassEntry, now: Time) -> Option<Kind> {
        let own = entry.class.layout.as_ref().filter(|layout| self.views.get(layout.kind) != View::Absent);
        let unknown = own.is_none() && !self.views.was_ever_whole(kinds::CAPACITIES);
        let capacities = (entry.evidence.has_capacity_objects || unknown).then_some(kinds::CAPACITIES);
        own.into_iter().flat_map(Layout::kinds).chain(capacities).find(|kind| !self.views.is_fresh(kind, now))
    }

    /// A kind that a new process waits for, and without which it cannot tell what its predecessor reserved.
    pub fn still_learning(&self, now: Time) -> Option<Kind> {
        let inherits = self.policies.reservation_pods.namespace().is_some() && self.policies.holds_room();
        if !inherits || !self.views.are_promising(now) {
            return None;
        }
        self.views.stale_essential(now)
    }

    /// The kinds without which no pod can be filtered, and those that have not even been tried.
    pub fn unready_for_any_pod(&self, now: Time) -> Vec<Kind> {
        let mut kinds = self.unready(now);
        kinds.retain(|kind| kinds::ESSENTIAL.contains(kind) || self.views.get(kind) == View::Unlisted);
        kinds
    }

    /// The kinds that keep Berth from being ready for every pod.
    pub fn unready(&self, now: Time) -> Vec<Kind> {
        let of_classes = self.classes.values().flat_map(|entry| &entry.class.layout).flat_map(Layout::kinds);
        let needed: BTreeSet<Kind> =
            kinds::ESSENTIAL.into_iter().chain([kinds::CAPACITIES]).chain(of_classes).collect();
        let blocks = |kind: &Kind| {
            self.views.get(kind) == View::Unlisted || (needed.contains(kind) && !self.views.is_fresh(kind, now))
        };
        self.views.iter().map(|(kind, _)| kind).filter(blocks).collect()
    }
}
