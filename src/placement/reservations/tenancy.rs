//! Whom a claim stands in for: its pod, whether or not that is bound, or even exists.

use std::cmp::Reverse;

use crate::placement::index::{ClaimEntry, Index};
use crate::placement::model::durations::VIEW_SKEW;
use crate::placement::model::{Key, Occupant, Pod, Record, Shared, Time, Uid};

#[derive(Clone, Debug, Default)]
pub struct Tenancy {
    pub occupant: Option<Shared<Occupant>>,
    pub absent_since: Option<Time>,
    /// When this Berth let its pod through.
    pub offered_at: Option<Time>,
    has_met_pod: bool,
}

/// The kubelet marks every pod Succeeded or Failed just before it lets a deletion through. Such a pod is leaving,
/// not done, unless it had finished before it was deleted and so is no longer the occupant.
pub(super) fn present_users<'a>(
    index: &'a Index,
    claim: &'a Key,
    occupant: Option<Uid>,
) -> impl Iterator<Item = &'a Pod> {
    index.pods().users_of(claim).filter(move |pod| !pod.finished || (pod.terminating && occupant == Some(pod.uid)))
}

impl Tenancy {
    pub(super) fn follow(&mut self, index: &Index, entry: &ClaimEntry, now: Time) {
        let rank = |pod: &&Pod| (pod.is_active(), !pod.rules.anti_affinity.is_empty(), Reverse(pod.key.name.clone()));
        let present = |known: Option<&Occupant>| {
            let users = present_users(index, &entry.claim.key, known.map(|it| it.uid));
            Some((Some(users.max_by_key(rank)?.occupant()), None))
        };
        (self.occupant, self.absent_since) = present(self.occupant.as_deref()).unwrap_or_else(|| {
            let (recorded, since) = self.absent_occupant(index, entry, now);
            // After a restart, only the record tells a pod that is leaving from one that was done.
            present(recorded.as_deref()).unwrap_or((recorded, Some(since)))
        });
        self.has_met_pod |= self.absent_since.is_none();
    }

    /// Until then, the watch of pods may yet show the one that was let through.
    pub(super) fn unheard_until(&self, now: Time) -> Option<Time> {
        self.offered_at.map(|at| at + VIEW_SKEW).filter(|until| !self.has_met_pod && now < *until)
    }

    /// Whom a claim without a pod stands in for, and since when it has had none.
    fn absent_occupant(&self, index: &Index, entry: &ClaimEntry, now: Time) -> (Option<Shared<Occupant>>, Time) {
        let (claim, since) = (&entry.claim, self.absent_since.unwrap_or(now));
        if claim.owner.is_some() && index.pods().owner_is_terminating(claim) != Some(false) {
            // The claim goes with its owner, which never returns.
            return (self.occupant.clone().filter(|_| self.unheard_until(now).is_some()), since);
        }
        // What this Berth saw wins, except over a later record of the absence: so two Berths come to agree.
        let witnessed = self.has_met_pod || self.offered_at.is_some();
        let believed = |record: &&Record| {
            let is_later = record.absent_since.is_some() && record.time > since;
            index.home_of(entry).is_some_and(|home| home.name == record.node) && (!witnessed || is_later)
        };
        let (occupant, since) = match entry.record().filter(believed) {
            Some(record) => (record.pod.clone(), record.absent_since.unwrap_or(since)),
            None => (self.occupant.clone(), since),
        };
        let is_done = |uid| index.pods().users_of(&claim.key).any(|it| it.uid == uid && it.finished && !it.terminating);
        (occupant.filter(|occupant| !is_done(occupant.uid)), since)
    }
}
