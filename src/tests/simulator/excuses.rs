//! What Berth cannot know. Each excuse rests on what happened in the world, never on Berth's state, and ends in time.

use std::time::Duration;

use super::api::LONGEST_DELAY;
use super::storage::HIDDEN;
use super::users::Workload;
use super::world::{ABSENT_POD_HOLD, LAG, World};
use crate::placement::model::Time;

/// For a Berth that sees the cluster to write a record that is owed, late events and a conflict included.
const TIME_TO_RECORD: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Excuse {
    /// A user asked for a larger volume, and the news was on its way.
    Resize,
    /// The driver picked a group for space that Berth had yet to hear of.
    UnheardSpace,
    /// The reports of one store differed for seconds, or when Berth first saw them.
    LateTwin,
    /// The reports of two disks came to be equal by chance, and nothing said that they are two.
    FalseTwin,
    /// A deleted claim's volume was made, and Berth had been down or blind since it was pinned.
    ForgottenClaim,
    /// Something outside Kubernetes took space.
    ForeignUse,
    /// Berth restarted soon after a retained PV was deleted, or after a claim grew that had no record.
    UntoldSize,
    /// The scheduler forgot a pod within moments of choosing its node.
    JustChosen,
    /// A pod whose hold had ended was back, and the news was on its way.
    JustReturned,
    /// A pod went before a Berth that was down or blind could have recorded it, or its return.
    Unrecorded,
    /// A pod left a spread's count, and the news was on its way.
    JustLeft,
    /// Berth restarted while a pod was away, and so may hold its place for longer.
    HoldRestarted,
    /// A new volume exactly cancelled an erased one, so that the report did not move while it was watched.
    UnmovedReport,
    /// Berth was down or blind when a hold should have begun, or when its pod came back.
    HoldUnseen,
    /// A pod had waited for room until its hold ended, and the news that another pod had left was on its way.
    HoldGivenUp,
    /// Berth evicted a pod while news of a change on that node was on its way.
    JustChanged,
    /// The other scheduler restarted again and again, and got into the same room after each of two repairs.
    KeptGettingIn,
    /// Another scheduler got in the way of a tied pod that had neither run on the node nor been given room there.
    NeverHadRoom,
}

/// The times during which Berth was down, or lacked a view of an essential kind.
#[derive(Default)]
pub struct Outages(Vec<(Time, Time)>);

impl Outages {
    pub fn begin(&mut self, now: Time) {
        if self.0.last().is_none_or(|(_, end)| *end != Time::NEVER) {
            self.0.push((now, Time::NEVER));
        }
    }

    pub fn end(&mut self, now: Time) {
        self.0.iter_mut().rev().take(1).for_each(|(_, end)| *end = now.min(*end));
    }

    pub fn any_since(&self, time: Time) -> bool {
        self.0.last().is_some_and(|(_, end)| *end >= time)
    }

    pub fn any_between(&self, from: Time, to: Time) -> bool {
        self.0.iter().any(|(start, end)| *start <= to && *end >= from)
    }

    pub fn last_end(&self) -> Time {
        self.0.last().map_or(Time::LONG_AGO, |(_, end)| *end)
    }

    /// When a record that is owed from a time on must have been written, if an outage has put that off.
    fn put_off(&self, owed: Time) -> Option<Time> {
        let mut due = None;
        for (start, end) in self.0.iter().filter(|(_, end)| *end >= owed) {
            if *start < due.unwrap_or(owed + TIME_TO_RECORD) {
                due = Some(*end + TIME_TO_RECORD);
            }
        }
        due
    }
}

impl World {
    pub fn excuse(&mut self, excuse: Excuse) {
        *self.tally.excused.entry(excuse).or_default() += 1;
    }

    /// Excuses the pods that are sent to a machine from now until the span has passed and its news has arrived.
    pub fn disturb(&mut self, machine: usize, excuse: Excuse, span: Duration) {
        let until = self.storage.machines[machine].disturbed.entry(excuse).or_default();
        *until = (self.now + span + LONGEST_DELAY).max(*until);
    }

    pub fn excuse_restart(&mut self) {
        let is_recent = |at: Option<&Time>| at.is_some_and(|at| self.now < *at + LAG);
        let volumes = self.storage.disks.volumes.iter();
        let is_unrecorded = |uid| self.api.claims().any(|claim| claim.uid == uid && claim.record.is_none());
        let grown = volumes.filter(|(uid, _)| {
            is_recent(self.users.grown.get(uid)) && (is_recent(self.users.wiped.get(uid)) || is_unrecorded(**uid))
        });
        let shrunk = self.machines().filter(|it| self.now < self.storage.machines[*it].disowned_at + HIDDEN);
        for machine in Vec::from_iter(grown.map(|(_, volume)| volume.node).chain(shrunk)) {
            self.disturb(machine, Excuse::UntoldSize, HIDDEN);
        }
    }

    pub fn disturbance(&self, machine: usize, at: Time) -> Option<Excuse> {
        self.storage.machines[machine].disturbed.iter().find(|(_, until)| at <= **until).map(|(excuse, _)| *excuse)
    }

    /// A return of a moment is not recorded, so after a restart the pod's hold may end that much sooner.
    pub fn may_be_misdated(&self, workload: &Workload) -> bool {
        let was_brief = |went: &Time| workload.records_owed.first().is_some_and(|came| *went < *came + TIME_TO_RECORD);
        let ends_soon = |went| self.now + TIME_TO_RECORD > went + ABSENT_POD_HOLD;
        workload.absent_since.filter(was_brief).is_some_and(|at| ends_soon(at) && self.extender.outages.any_since(at))
    }

    pub fn may_be_unrecorded(&self, workload: &Workload) -> bool {
        let outages = &self.extender.outages;
        let went_before = |due| workload.absent_since.is_some_and(|went| went < due);
        workload.records_owed.iter().filter_map(|owed| outages.put_off(*owed)).any(went_before)
    }
}
