//! The promises, checked against the true state by rules that share no code with the core.

use std::time::Duration;

use itertools::Itertools;

use super::api::LONGEST_DELAY;
use super::excuses::Excuse;
use super::scheduler::is_ours;
use super::users::{APP, Workload};
use super::world::{ABSENT_POD_HOLD, World};
use crate::placement::filters::{PreFilterResult, PreFilterState};
use crate::placement::model::durations::SCHEDULER_MEMORY;
use crate::placement::model::{Claim, Name, Pod, Time};
use crate::tests::kit::objects::ZONE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Broken {
    Overcommit,
    Rule,
    RoomLost,
    Stranded,
    HoldOutlived,
    UselessEviction,
    Forgotten,
    NeverIdle,
    Drift,
    Provisioning,
    Harm,
}

#[derive(Debug)]
pub struct Fault {
    pub broken: Broken,
    #[expect(dead_code, reason = "it is shown through Debug")]
    pub detail: String,
}

/// A pod and its machine.
type Placed<'a> = (&'a Pod, usize);

impl World {
    fn domain(&self, machine: usize, key: &Name) -> &Name {
        self.storage.machines[machine].node.labels.get(key).unwrap()
    }

    /// An app's pods all have the same labels and rules, so one direction covers both.
    pub fn keeps_apart(&self, pod: &Pod, machine: usize, others: &[Placed<'_>]) -> bool {
        let near = |at: usize| {
            pod.rules
                .anti_affinity
                .iter()
                .any(|it| self.domain(at, &it.topology_key) == self.domain(machine, &it.topology_key))
        };
        !others.iter().any(|(other, at)| other.labels == pod.labels && near(*at))
    }

    pub fn keeps_spread(&self, pod: &Pod, machine: usize, others: &[Placed<'_>]) -> bool {
        if pod.rules.spread.is_empty() {
            return true;
        }
        let zone = Name::from(ZONE);
        let count = |machine| {
            others
                .iter()
                .filter(|(other, at)| {
                    other.labels == pod.labels && self.domain(*at, &zone) == self.domain(machine, &zone)
                })
                .count()
        };
        self.machines().all(|elsewhere| count(machine) <= count(elsewhere))
    }

    pub fn home_of(&self, pod: &Pod) -> Option<usize> {
        pod.claim_keys()
            .find_map(|key| self.api.claim(&key)?.selected.as_ref())
            .map(|node| self.storage.machine_named(node))
    }

    /// Every other pod that has a place, by the scheduler's choice or by its volumes.
    fn pods(&self, pod: &Pod) -> impl Iterator<Item = (&Workload, usize)> {
        let held = |it: &&Workload| it.absent_since.is_none_or(|since| self.now < since + ABSENT_POD_HOLD);
        let leaves_for_good = |it: &Workload| {
            it.pod.claims[0].template.is_some() && self.api.pod(&it.pod.key).is_some_and(|pod| pod.terminating)
        };
        let others = self
            .users
            .workloads
            .values()
            .filter(move |it| it.pod.key != pod.key && it.pod.labels == pod.labels)
            .filter(held)
            .filter(move |it| pod.rules.spread.is_empty() || !leaves_for_good(it));
        others.filter_map(|it| {
            Some((it, self.api.pod(&it.pod.key).and_then(|pod| self.placed_on(pod)).or(self.home_of(&it.pod))?))
        })
    }

    pub fn check_rules(&mut self, pod: &Pod, machine: usize, began: Time) {
        if self.home_of(pod).is_some() || self.api.pod(&pod.key).is_none_or(|current| current.uid != pod.uid) {
            return;
        }
        let all: Vec<_> = self.pods(pod).map(|(it, at)| (self.why_unseen(it, began), (&it.pod, at))).collect();
        let counting = |test: &dyn Fn(Option<Excuse>) -> bool| {
            Vec::from_iter(all.iter().filter(|(unseen, _)| test(*unseen)).map(|(_, placed)| *placed))
        };
        let (everyone, known) = (counting(&|_| true), counting(&|unseen| unseen.is_none()));
        let excuse = if !self.keeps_apart(pod, machine, &everyone) {
            let other_scheduler = all.iter().filter(|(_, placed)| !self.keeps_apart(pod, machine, &[*placed]));
            other_scheduler.filter_map(|(unseen, _)| *unseen).max().filter(|_| self.keeps_apart(pod, machine, &known))
        } else if !self.keeps_spread(pod, machine, &everyone) {
            // Berth may know of any of the pods that it cannot be sure to.
            let unseen = all.iter().filter(|(unseen, _)| unseen.is_some());
            let mut guesses = unseen.clone().map(|(_, placed)| *placed).powerset();
            let is_excused = guesses.any(|guess| self.keeps_spread(pod, machine, &[&known[..], &guess[..]].concat()));
            unseen.filter_map(|(unseen, _)| *unseen).max().filter(|_| is_excused).or(self.why_miscounted(pod, began))
        } else {
            return;
        };
        match excuse {
            Some(excuse) => self.excuse(excuse),
            None => self.fail(Broken::Rule, format!("{} goes to n{machine}", pod.key)),
        }
    }

    /// Why neither the scheduler nor Berth need have counted a pod in a request that began at this time.
    fn why_unseen(&self, workload: &Workload, began: Time) -> Option<Excuse> {
        if self.api.pod(&workload.pod.key).is_some_and(|pod| self.placed_on(pod).is_some()) {
            return None;
        }
        (began <= workload.chosen_at + SCHEDULER_MEMORY)
            .then_some(Excuse::JustChosen)
            .or((began <= workload.returned_at + LONGEST_DELAY).then_some(Excuse::JustReturned))
            .or((self.may_be_unrecorded(workload) || self.may_be_misdated(workload)).then_some(Excuse::Unrecorded))
    }

    /// Why Berth may still have counted a pod that has left, or whose hold has ended.
    fn why_miscounted(&self, pod: &Pod, began: Time) -> Option<Excuse> {
        let recently = |at: Time| began < at + LONGEST_DELAY + Duration::from_secs(1);
        let siblings = self.users.workloads.values().filter(|it| it.pod.labels == pod.labels);
        let mut lapses =
            siblings.filter_map(|it| Some(it.absent_since? + ABSENT_POD_HOLD)).filter(|at| *at <= self.now);
        let departure = self.users.departures.get(pod.labels.get(&APP.into()).unwrap()).copied();
        if lapses.clone().chain(departure).any(recently) {
            return Some(Excuse::JustLeft);
        }
        let held_afresh = self.extender.outages.any_since(began - ABSENT_POD_HOLD - LONGEST_DELAY);
        (held_afresh && lapses.next().is_some()).then_some(Excuse::HoldRestarted)
    }

    /// Once volumes have grown as asked, and `leaving` claims have gone.
    fn free_in_the_end(&self, machine: usize, leaving: impl Fn(&Claim) -> bool) -> [i128; 3] {
        let mut free = self.storage.free(machine);
        for (uid, carving) in self.storage.disks.volumes.iter().filter(|(_, it)| it.node == machine) {
            match self.api.claims().find(|claim| claim.uid == *self.storage.mirrored.get(uid).unwrap_or(uid)) {
                Some(claim) if leaving(claim) => free[carving.group] += i128::from(carving.bytes),
                Some(claim) => {
                    let (_, wanted) = self.storage.demand(&claim.spec);
                    let is_possible = wanted <= self.storage.size(machine, carving.group);
                    free[carving.group] -= if is_possible { i128::from(wanted - carving.bytes) } else { 0 };
                }
                None => {}
            }
        }
        free
    }

    fn unplaced_claims(&self, pod: &Pod) -> impl Iterator<Item = &Claim> {
        pod.claim_keys().filter_map(|key| self.api.claim(&key)).filter(|claim| claim.selected.is_none())
    }

    /// Whether the pod's new volumes fit in whatever order the driver takes them.
    pub fn has_room(&self, pod: &Pod, machine: usize, leaving: impl Fn(&Claim) -> bool) -> bool {
        let free = self.free_in_the_end(machine, leaving);
        let demands: Vec<_> = self.unplaced_claims(pod).map(|claim| self.storage.demand(&claim.spec)).collect();
        demands.iter().permutations(demands.len()).all(|order| {
            let mut free = free;
            order.into_iter().all(|demand| {
                self.storage.pick(&free, *demand).inspect(|disk| free[*disk] -= i128::from(demand.1)).is_some()
            })
        })
    }

    /// Whether one other machine could take the second replicas of all of them.
    fn has_room_for_mirrors(&self, pod: &Pod, machine: usize) -> bool {
        let bytes =
            self.unplaced_claims(pod).filter(|it| self.storage.is_mirrored(&it.spec)).map(|it| it.spec.bytes).sum();
        bytes == 0 || self.storage.pick_mirror(machine, bytes, |other| self.free_in_the_end(other, |_| false)).is_some()
    }

    pub fn check_eviction(&mut self, pod: &Pod, machine: usize, victim: &Pod) {
        if self.has_room(pod, machine, |claim| claim.owner.as_ref().is_some_and(|it| it.uid == victim.uid)) {
            return;
        }
        match self.disturbance(machine, self.now) {
            Some(excuse) => self.excuse(excuse),
            None => self.fail(
                Broken::UselessEviction,
                format!("{} would not fit on n{machine} without {}", pod.key, victim.key),
            ),
        }
    }

    /// Returns false if it has excused a waiting pod, and has ended the cause. The history must then go on.
    pub fn check_quiet_cluster(&mut self, may_excuse: bool) -> bool {
        let waiting: Vec<_> = self.api.pods().filter(|pod| is_ours(pod) && pod.awaits_node()).cloned().collect();
        self.check_rivals_are_placed();
        for (pod, machine) in waiting.iter().cartesian_product(self.machines()) {
            let others: Vec<_> = self.pods(pod).map(|(it, at)| (&it.pod, at)).collect();
            let by_rules = self.home_of(pod).is_some()
                || (self.keeps_apart(pod, machine, &others) && self.keeps_spread(pod, machine, &others));
            if by_rules
                && self.plugins_allow(pod, machine, &[])
                && self.has_room(pod, machine, |_| false)
                && self.has_room_for_mirrors(pod, machine)
                && !self.must_leave_room(pod, machine)
            {
                if may_excuse && self.storage.looks_silent(machine) {
                    self.excuse(Excuse::UnmovedReport);
                    self.machines()
                        .cartesian_product(0..2)
                        .for_each(|(machine, disk)| self.change_disk(machine, disk, 1));
                    return false;
                }
                let state = self.extender.state.as_ref().unwrap();
                let verdict = match PreFilterState::for_extender(state.facts(self.now), pod) {
                    PreFilterResult::Ready(filters) => {
                        state.index().nodes().id(&format!("n{machine}")).map(|node| filters.filter(node))
                    }
                    _ => None,
                };
                self.log_room(pod, machine);
                self.fail(Broken::Forgotten, format!("{} fits on n{machine}, where Berth says {verdict:?}", pod.key));
            }
        }
        self.tally.left_waiting += waiting.len() as u64;
        let state = self.extender.state.as_mut().unwrap();
        let leftovers = [
            state.audit(usize::MAX, self.now),
            state.audit(usize::MAX, self.now),
            state.facts(self.now).reservations.offers().count() as u64,
            state.records_due() as u64,
        ];
        if leftovers != [0; 4] {
            self.fail(Broken::Drift, format!("repairs, offers or records are left: {leftovers:?}"));
        }
        true
    }
}
