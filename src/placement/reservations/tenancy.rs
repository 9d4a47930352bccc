//! Whom a claim stands in for: its pod, whether or not that is bound, or even exists.

use std::cmp::Reverse;

use crate::placement::index::{ClaimEntry, Index};
use crate::placement::model::durations::VIEW_SKEW;
use crate::placement::model::{Key, Pod, Record, RecordedPod, Shared, Time};

#[derive(Clone, Debug, Default)]
pub struct Tenancy {
    pub recorded_pod: Option<Shared<RecordedPod>>,
    pub absent_since: Option<Time>,
    /// When this Berth let its pod through.
    pub offered_at: Option<Time>,
    has_met_pod: bool,
    /// The occupant was last seen being deleted before it had finished.
    was_interrupted: bool,
}

pub(super) fn present_users<'a>(index: &'a Index, claim: &'a Key) -> impl Iterator<Item = &'a Pod> {
    index.pods().users_of(claim).filter(|pod| !pod.finished)
}

impl Tenancy {
    pub(super) fn follow(&mut self, index: &Index, entry: &ClaimEntry, now: Time) {
        let rank = |pod: &&Pod| (pod.is_active(), !pod.rules.anti_affinity.is_empty(), Reverse(pod.key.name.clone()));
        if let Some(pod) = present_users(index, &entry.claim.key).max_by_key(rank) {
            (self.recorded_pod, self.absent_since) = (Some(pod.recorded_pod()), None);
            (self.has_met_pod, self.was_interrupted) = (true, pod.terminating);
        } else {
            let (recorded_pod, since) = self.absent_occupant(index, entry, now);
            (self.recorded_pod, self.absent_since) = (recorded_pod, Some(since));
        }
    }

    /// Until then, the watch of pods may yet show the one that was let through.
    pub(super) fn unheard_until(&self, now: Time) -> Option<Time> {
        self.offered_at.map(|at| at + VIEW_SKEW).filter(|until| !self.has_met_pod && now < *until)
    }

    /// Whom a claim without a pod stands in for, and since when it has had none.
    fn absent_occupant(&self, index: &Index, entry: &ClaimEntry, now: Time) -> (Option<Shared<RecordedPod>>, Time) {
        let (claim, since) = (&entry.claim, self.absent_since.unwrap_or(now));
        let is_unheard = self.unheard_until(now).is_some();
        if claim.owner.is_some() && index.pods().owner_is_terminating(claim) != Some(false) {
            // The claim goes with its owner, which never returns.
            return (self.recorded_pod.clone().filter(|_| is_unheard), since);
        }
        // What this Berth saw wins, except over a later record of the absence: so two Berths come to agree.
        let witnessed = self.has_met_pod || self.offered_at.is_some();
        let believed = |record: &&Record| {
            let is_later = record.absent_since.is_some() && record.time > since;
            index.home_of(entry).is_some_and(|home| home.name == record.node) && (!witnessed || is_later)
        };
        let (recorded_pod, since, was_interrupted) = match entry.record().filter(believed) {
            Some(record) => (record.pod.clone(), record.absent_since.unwrap_or(since), record.absent_since.is_some()),
            None => (self.recorded_pod.clone(), since, self.was_interrupted || is_unheard),
        };
        // A job may have finished while nobody watched, so it is expected back only if it was seen not to.
        (recorded_pod.filter(|it| !it.runs_once || was_interrupted), since)
    }
}
