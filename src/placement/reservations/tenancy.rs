//! Whom a claim stands in for: its pod, whether or not that is bound, or even exists.

use std::cmp::Reverse;

use crate::placement::index::{ClaimEntry, Index};
use crate::placement::model::durations::VIEW_SKEW;
use crate::placement::model::{Claim, Key, Pod, Record, RecordedPod, Shared, Time};

/// What is remembered about the pod of one claim.
#[derive(Clone, Debug, Default)]
pub struct Tenancy {
    /// The pod that the claim stands in for.
    pub recorded_pod: Option<Shared<RecordedPod>>,
    /// Since when no pod has used the claim.
    pub absent_since: Option<Time>,
    /// When this Berth let its pod through.
    pub offered_at: Option<Time>,
    /// The watch of pods has shown a pod that uses the claim.
    has_met_pod: bool,
    /// The pod was last seen being deleted before it had finished.
    was_interrupted: bool,
}

/// The pod that a claim stands in for while no pod uses it.
struct Absence {
    /// `None` if no pod is expected back.
    pod: Option<Shared<RecordedPod>>,
    since: Time,
}

/// The pods that use the claim and have not finished.
pub(super) fn present_users<'a>(index: &'a Index, claim: &'a Key) -> impl Iterator<Item = &'a Pod> {
    index.pods().users_of(claim).filter(|pod| !pod.finished)
}

impl Tenancy {
    /// Chooses the pod to remember. Of several users, an active one wins, then one with anti-affinity, then the first
    /// by name.
    pub(super) fn follow(&mut self, index: &Index, entry: &ClaimEntry, now: Time) {
        let rank = |pod: &&Pod| (pod.is_active(), !pod.rules.anti_affinity.is_empty(), Reverse(pod.key.name.clone()));
        if let Some(pod) = present_users(index, &entry.claim.key).max_by_key(rank) {
            self.recorded_pod = Some(pod.recorded_pod());
            self.absent_since = None;
            self.has_met_pod = true;
            self.was_interrupted = pod.terminating;
        } else {
            let absence = self.absence(index, entry, now);
            self.recorded_pod = absence.pod;
            self.absent_since = Some(absence.since);
        }
    }

    /// Since when the claim is known to have had no pod. Where neither this Berth nor a record has seen one, as in a
    /// dump, that is since the claim was made.
    pub fn podless_since(&self, claim: &Claim) -> Time {
        match self.absent_since {
            Some(since) if self.has_met_pod || self.recorded_pod.is_some() => since,
            _ => claim.created.unwrap_or(Time::LONG_AGO),
        }
    }

    /// Until when the watch of pods may yet show the pod that was let through. `None` once it has, or that time is
    /// over.
    pub(super) fn unheard_until(&self, now: Time) -> Option<Time> {
        self.offered_at.map(|at| at + VIEW_SKEW).filter(|until| !self.has_met_pod && now < *until)
    }

    /// Whom a claim without a pod stands in for, and since when it has had none.
    fn absence(&self, index: &Index, entry: &ClaimEntry, now: Time) -> Absence {
        let claim = &entry.claim;
        let since = self.absent_since.unwrap_or(now);
        let is_unheard = self.unheard_until(now).is_some();
        if claim.owner.is_some() && index.pods().owner_is_terminating(claim) != Some(false) {
            // The claim goes with its owner, which never returns.
            let pod = if is_unheard { self.recorded_pod.clone() } else { None };
            return Absence { pod, since };
        }
        // What this Berth saw wins, except over a later record of the absence: so two Berths come to agree.
        let witnessed = self.has_met_pod || self.offered_at.is_some();
        let believed = |record: &&Record| {
            let is_later = record.absent_since.is_some() && record.time > since;
            index.home_of(entry).is_some_and(|home| home.name == record.node) && (!witnessed || is_later)
        };
        // A job may have finished while nobody watched, so it is expected back only if it was seen not to.
        let if_expected_back = |pod: &Option<Shared<RecordedPod>>, was_interrupted: bool| {
            pod.clone().filter(|pod| !pod.runs_once || was_interrupted)
        };
        match entry.record().filter(believed) {
            Some(record) => Absence {
                pod: if_expected_back(&record.pod, record.absent_since.is_some()),
                since: record.absent_since.unwrap_or(since),
            },
            None => Absence { pod: if_expected_back(&self.recorded_pod, self.was_interrupted || is_unheard), since },
        }
    }
}
