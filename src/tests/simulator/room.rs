//! The promise that a pod keeps its room, checked against the true state by rules that share no code with the core.

use std::time::Duration;

use super::api::LONGEST_DELAY;
use super::excuses::Excuse;
use super::oracle::Broken;
use super::scheduler::is_ours;
use super::users::Workload;
use super::world::{ROOM_HOLD, World, note};
use crate::diagnostics::all_resource_reservations;
use crate::placement::model::durations::RENEWAL;
use crate::placement::model::{CPU, Claim, Key, Name, Pod, Time};

/// For Berth to hear of a change, and to write a reservation pod.
pub const TIME_TO_HOLD: Duration = LONGEST_DELAY.saturating_add(Duration::from_millis(1500));
/// For it to hear that a cause has ended, to rule out that a peer knows better, and to delete the pod.
const TIME_TO_RELEASE: Duration = Duration::from_secs(8);

/// A replica's time away from its node.
#[derive(Clone, Copy, Debug)]
pub struct Leave {
    machine: usize,
    began: Time,
    /// Since when it has had no pod.
    pub stopped: Option<Time>,
    /// It once stayed away for longer than its room is held.
    was_late: bool,
}

impl Leave {
    pub fn on_return(self, now: Time) -> Self {
        Self { stopped: None, was_late: !self.is_in_time(now + LONGEST_DELAY), ..self }
    }

    pub fn is_in_time(self, now: Time) -> bool {
        !self.was_late && self.stopped.is_none_or(|at| now < at + ROOM_HOLD)
    }
}

/// Every pod asks for CPU, and some for one and the same host port.
pub fn fit_together<'a>(others: impl Iterator<Item = &'a Pod>, pod: &Pod, cpus: u64) -> bool {
    let (cpu, has_port) = (|pod: &Pod| pod.requests.amounts.get(CPU), |pod: &Pod| !pod.requests.ports.is_empty());
    let (taken, port_is_taken) = others.fold((0, false), |sum, it| (sum.0 + cpu(it), sum.1 || has_port(it)));
    taken + cpu(pod) <= cpus && !(port_is_taken && has_port(pod))
}

/// A set, its pod and that pod's claims have names that start alike: `plain-7`, `plain-7-0`, `plain-7-0-v1`.
fn family_of(key: &Key) -> Name {
    let name = key.name.rsplit_once("-v").map_or(&*key.name, |(pod, _)| pod);
    name.strip_suffix("-0").unwrap_or(name).into()
}

impl World {
    pub fn note_change(&mut self, key: &Key) {
        if *key.namespace == *"ns" {
            self.users.changes.insert(family_of(key), self.now);
        }
    }

    pub fn note_leaving(&mut self, pod: &Pod) {
        let Some(machine) = self.placed_on(pod).filter(|_| pod.is_running()) else { return };
        self.storage.machines[machine].freed_at = self.now;
        let Some(workload) = self.users.workloads.get_mut(&pod.key) else { return };
        self.storage.machines[machine].left_at = self.now;
        if pod.claims[0].template.is_none() {
            // A replica that the kubelet rejects has been away since it first left.
            let began = workload.leave.map_or(self.now, |leave| leave.began);
            workload.leave = Some(Leave { machine, began, stopped: None, was_late: false });
        }
    }

    pub fn note_binding(&mut self, pod: &Pod, machine: usize) {
        self.other_scheduler.last_bindings.insert((machine, is_ours(pod)), self.now);
        if let Some(workload) = self.users.workloads.get_mut(&pod.key) {
            workload.leave = None;
        }
    }

    fn returns_to(&self, workload: &Workload, machine: usize) -> Option<Leave> {
        workload.leave.filter(|leave| leave.machine == machine && leave.is_in_time(self.now))
    }

    /// Since when the workload has been owed room there, against this pod.
    fn owed_since(&self, workload: &Workload, machine: usize, pod: &Pod) -> Option<Time> {
        let is_equal = workload.pod.priority == pod.priority;
        if workload.pod.key == pod.key || workload.pod.priority < pod.priority {
            return None;
        }
        // A pod that waits holds nothing while pods that stay leave it no room.
        let hopeful_since = self.storage.machines[machine].left_at;
        let placed = Vec::from_iter(
            self.api.pods().filter_map(|it| Some((it, self.placed_on(it).filter(|_| it.key != workload.pod.key)?))),
        );
        let could_run = self.keeps_apart(&workload.pod, machine, &placed);
        if let Some(leave) = self.returns_to(workload, machine) {
            let since =
                if self.now < leave.began + ROOM_HOLD { leave.began } else { could_run.then_some(hopeful_since)? };
            let returns_too = self.users.workloads.get(&pod.key).is_some_and(|it| it.leave.is_some());
            return (!(is_equal && returns_too)).then_some(since);
        }
        let node = &self.storage.machines[machine].node.name;
        let is_there = |key: Key| self.api.claim(&key).is_some_and(|it| it.selected.as_ref() == Some(node));
        self.api.pod(&workload.pod.key).filter(|it| it.awaits_node() && it.claim_keys().all(is_there))?;
        let is_tied_too = self.home_of(pod).is_some() || pod.nominated() == Some(node);
        (could_run && !(is_equal && is_tied_too))
            .then(|| self.users.changes[&family_of(&workload.pod.key)].max(hopeful_since))
    }

    /// A scheduler has chosen the machine for the pod.
    pub fn check_room(&mut self, pod: &Pod, machine: usize) {
        if self.api.pod(&pod.key).is_none_or(|current| current.uid != pod.uid) {
            return; // It was deleted during the attempt, and will take no room.
        }
        let owed = self.users.workloads.values().filter_map(|it| Some((it, self.owed_since(it, machine, pod)?)));
        let owed = Vec::from_iter(owed);
        let is_owed = |other: &Pod| owed.iter().any(|(it, _)| it.pod.key == other.key);
        let placed = Vec::from_iter(self.api.pods().filter(|it| self.placed_on(it) == Some(machine) && !is_owed(it)));
        let node = &self.storage.machines[machine].node.name;
        let nominated = self.api.pods().filter(|it| is_ours(it) && it.awaits_node() && it.nominated() == Some(node));
        let nominated = nominated.filter(|it| it.uid != pod.uid && !is_owed(it) && self.placed_on(it).is_none());
        // One whose disk has filled up loses its nomination at its next attempt.
        let goes_with_a_victim = |claim: &Claim| {
            let owner = claim.owner.as_ref().and_then(|it| self.api.pod(&claim.key.sibling(&it.name)));
            owner.is_some_and(|it| it.terminating)
        };
        let nominated = Vec::from_iter(nominated.filter(|it| self.has_room(it, machine, goes_with_a_victim)));
        let all_fit = |newcomer: Option<&Pod>| {
            owed.iter().all(|(one, _)| {
                let others = owed.iter().map(|(it, _)| &it.pod).filter(|it| it.key != one.pod.key);
                // Room that goes to a more important pod anyway is not there to be taken.
                let ahead = nominated.iter().filter(|it| it.priority > one.pod.priority);
                fit_together(
                    placed.iter().chain(ahead).copied().chain(others).chain(newcomer),
                    &one.pod,
                    self.storage.machines[machine].cpus,
                )
            })
        };
        if !all_fit(None) || all_fit(Some(pod)) {
            return;
        }
        let is_race = owed.iter().any(|(_, since)| self.is_on_its_way(*since))
            || nominated.iter().any(|nominee| self.is_uncounted(nominee, pod))
            || self.is_misjudged(pod, machine, &placed);
        let was_unseen = owed.iter().any(|(workload, since)| self.was_unseen(workload, *since))
            || nominated.iter().any(|nominee| self.was_missed(self.users.changes[&family_of(&nominee.key)]));
        let was_given_up = owed.iter().any(|(workload, _)| self.was_given_up(workload, machine));
        let owed = Vec::from_iter(owed.iter().map(|(workload, since)| (workload.pod.key.clone(), *since)));
        if was_unseen {
            self.excuse(Excuse::HoldUnseen);
        } else if was_given_up {
            self.excuse(Excuse::HoldGivenUp);
        } else if is_race {
            self.tally.races_lost += 1;
            owed.into_iter().for_each(|(workload, since)| self.note_lost_race(workload, since, machine, pod));
        } else {
            self.log_room(pod, machine);
            self.fail(Broken::RoomLost, format!("{} takes the room of {owed:?} on n{machine}", pod.key));
        }
    }

    /// For the story of a fault.
    pub fn log_room(&mut self, pod: &Pod, machine: usize) {
        let node = Some(&self.storage.machines[machine].node.name);
        let is_near = |it: &&Pod| {
            it.uid == pod.uid || self.placed_on(it).or(self.home_of(it)) == Some(machine) || it.nominated() == node
        };
        let describe = |it: &Pod| format!("{} ({}, priority {}) on {:?}", it.key, it.requests, it.priority, it.node);
        let facts = self.extender.state.iter().map(|state| state.facts(self.now));
        let holds =
            facts.flat_map(all_resource_reservations).map(|(_, hold)| format!("held for {}", describe(hold.pod)));
        for line in Vec::from_iter(self.api.pods().filter(is_near).map(describe).chain(holds)) {
            note!(self, "n{machine} of {}m: {line}", self.storage.machines[machine].cpus);
        }
    }

    /// Whether Berth may have yet to hear of room that has been owed since then, or to write its reservation pod.
    fn is_on_its_way(&self, since: Time) -> bool {
        self.now < since + TIME_TO_HOLD
    }

    /// Whether the pod has waited for room for longer than any is held, and the news that some is free is on its way.
    fn was_given_up(&self, workload: &Workload, machine: usize) -> bool {
        let freed_at = self.storage.machines[machine].freed_at;
        let created = self.api.pod(&workload.pod.key).and_then(|pod| pod.pending.as_ref()?.created);
        created.is_some_and(|at| at + ROOM_HOLD < self.now) && self.is_on_its_way(freed_at)
    }

    fn was_missed(&self, since: Time) -> bool {
        self.extender.outages.any_between(since, since + TIME_TO_HOLD)
    }

    fn was_unseen(&self, workload: &Workload, since: Time) -> bool {
        let may_have_lapsed =
            |leave: Leave| self.now >= leave.began + ROOM_HOLD && self.extender.outages.any_since(leave.began);
        self.was_missed(since) || workload.leave.is_some_and(may_have_lapsed)
    }

    /// Berth knows of a nominee by its watch, and the other scheduler only by a reservation pod.
    fn is_uncounted(&self, nominee: &Pod, pod: &Pod) -> bool {
        self.is_on_its_way(self.users.changes[&family_of(&nominee.key)]) || (nominee.claims.is_empty() && !is_ours(pod))
    }

    /// Whether the pod's scheduler cannot know of the other one's pod, or has restarted and counts no hold yet.
    fn is_misjudged(&self, pod: &Pod, machine: usize, placed: &[&Pod]) -> bool {
        let outages = &self.extender.outages;
        if is_ours(pod) {
            let is_unheard = |at: &Time| self.now < *at + LONGEST_DELAY || outages.any_since(self.now - LONGEST_DELAY);
            return self.other_scheduler.last_bindings.get(&(machine, false)).is_some_and(is_unheard);
        }
        let has_just_restarted = self.other_scheduler.restarted_at != Time::LONG_AGO
            && self.now < self.other_scheduler.restarted_at.max(outages.last_end()) + RENEWAL + TIME_TO_HOLD;
        placed.iter().any(|it| it.node.is_none()) || has_just_restarted
    }

    /// Whether a pod that fits may rightly be kept waiting, for the sake of others that can go nowhere else.
    pub fn must_leave_room(&self, pod: &Pod, machine: usize) -> bool {
        let node = &self.storage.machines[machine].node.name;
        let is_tied = |it: &Pod| self.home_of(it) == Some(machine) || it.nominated() == Some(node);
        let has_run = |it: &Pod| self.users.workloads.get(&it.key).is_some_and(|it| it.leave.is_some());
        let goes_first =
            |it: &Pod| it.priority > pod.priority || (it.priority == pod.priority && (!is_tied(pod) || has_run(it)));
        let is_ahead = |it: &Pod| is_ours(it) && it.awaits_node() && it.uid != pod.uid && is_tied(it) && goes_first(it);
        let counted = self.api.pods().filter(|it| self.placed_on(it) == Some(machine) || is_ahead(it));
        !fit_together(counted, pod, self.storage.machines[machine].cpus)
    }

    /// Neither a hold in Berth nor a reservation pod may outlast the pod that it is for.
    pub fn check_holds_have_causes(&mut self) {
        let Some(state) = &self.extender.state else { return };
        let in_berth = all_resource_reservations(state.facts(self.now)).map(|(_, hold)| hold.pod.key.clone());
        let mut holders = in_berth.chain(self.api.pods().filter_map(|pod| Some(pod.note()?.holder())));
        let is_overdue = |key: &Key| {
            let (changed, outages) = (self.users.changes[&family_of(key)], &self.extender.outages);
            let workload = self.users.workloads.get(key);
            let may_return = workload.is_some_and(|it| it.leave.is_some());
            let is_needed = self.api.pod(key).is_some_and(|pod| pod.awaits_node() || (pod.terminating && may_return));
            let held = if may_return { ROOM_HOLD } else { Duration::ZERO };
            !is_needed && self.now > changed.max(outages.last_end()) + held + TIME_TO_RELEASE
        };
        if let Some(key) = holders.find(is_overdue) {
            drop(holders);
            self.fail(Broken::HoldOutlived, format!("room is still held for {key}"));
        }
    }
}
