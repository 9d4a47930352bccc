//! Races that the other scheduler wins, and Berth's evictions after them. The checks share no code with the core.

use std::collections::BTreeMap;
use std::time::Duration;

use super::api::LONGEST_DELAY;
use super::excuses::Excuse;
use super::oracle::Broken;
use super::room::{TIME_TO_HOLD, fit_together};
use super::scheduler::is_ours;
use super::users::Workload;
use super::world::{Ablation, World, note};
use crate::placement::model::durations::{BETWEEN_REPAIRS, LONGEST_LAG};
use crate::placement::model::{Key, Pod, Set, Time, Uid};
use crate::repair::{Repair, contested_nodes, repairs};

/// For the hold to stand, for two rounds of evictions, and for their victims to stop.
const TIME_TO_REPAIR: Duration = BETWEEN_REPAIRS.saturating_add(Duration::from_secs(25));

/// Room that a workload is owed, and that other pods have taken.
struct Debt {
    machine: usize,
    owed_since: Time,
    intruders: Vec<Uid>,
    /// When the last of them came, or the workload's pod was last absent or without its volumes.
    renewed: Time,
    repairs: usize,
}

#[derive(Default)]
pub struct Repairs {
    debts: BTreeMap<Key, Debt>,
    /// By machine, when a pod that is on it, is or was nominated to it, or is tied to it last changed.
    changes: BTreeMap<usize, Time>,
    /// By pod, the machine that it was last nominated to, and when.
    nominations: BTreeMap<Uid, (usize, Time)>,
    evicted: Vec<Uid>,
}

impl World {
    /// `pod` takes room that the workload has been owed since then.
    pub fn note_lost_race(&mut self, workload: Key, owed_since: Time, machine: usize, pod: &Pod) {
        note!(self, "{} gets into the room of {workload}", pod.key);
        let new = Debt { machine, owed_since, intruders: Vec::new(), renewed: self.now, repairs: 0 };
        let debt = self.repairs.debts.entry(workload).or_insert(new);
        debt.intruders.push(pod.uid);
        debt.renewed = self.now;
    }

    /// Berth's scheduler has chosen the machine for the pod.
    pub fn note_choice(&mut self, pod: &Pod, machine: usize) {
        let lesser = self.users.workloads.values().map(|it| &it.pod).filter(|it| it.priority < pod.priority);
        let displaced = Vec::from_iter(lesser.filter(|it| self.home_of(it) == Some(machine)).map(|it| it.key.clone()));
        for (key, workload) in &mut self.users.workloads {
            if *key == pod.key {
                (workload.chosen_at, workload.was_given_room) = (self.now, true);
            } else if displaced.contains(key) {
                workload.was_given_room = false;
            }
        }
    }

    pub fn note_pod_change(&mut self, pod: &Pod) {
        let nominated = pod.nominated().filter(|_| pod.note().is_none()).map(|node| self.storage.machine_named(node));
        let previous = nominated.and_then(|machine| self.repairs.nominations.insert(pod.uid, (machine, self.now)));
        let bound = pod.node.as_ref().map(|node| self.storage.machine_named(node));
        for machine in [bound, nominated, previous.map(|(machine, _)| machine), self.home_of(pod)].into_iter().flatten()
        {
            self.repairs.changes.insert(machine, self.now);
        }
    }

    /// Berth's own round.
    pub fn repair(&mut self) {
        let (now, spared) = (self.now, Set::default());
        let Some(state) = self.extender.state.as_ref().filter(|_| self.ablation != Some(Ablation::Repair)) else {
            return;
        };
        if state.index().views().stale_essential(now).is_some() || contested_nodes(state.facts(now), &spared).is_empty()
        {
            return;
        }
        let mut due = repairs(state.copy(), now, &spared);
        due.retain(|repair| repair.victims.iter().all(|victim| !self.repairs.evicted.contains(&victim.uid)));
        for repair in due {
            self.check_repair(&repair);
            self.extender.state.as_mut().unwrap().room_repaired(&repair.node, repair.entitled, now);
            self.repairs.debts.entry(repair.holder.key.clone()).and_modify(|debt| debt.repairs += 1);
            for victim in repair.victims {
                self.repairs.evicted.push(victim.uid);
                if self.api.pod(&victim.key).is_some_and(|pod| pod.uid == victim.uid && pod.is_active()) {
                    note!(self, "berth evicts {} for {}", victim.key, repair.holder.key);
                    self.tally.repairs += 1;
                    self.delete_pod(victim.key.clone(), |_| {});
                    self.replace_stateless_pod(&victim);
                }
            }
        }
    }

    /// An eviction is of an ordinary pod, is needed, and lets the holder in.
    fn check_repair(&mut self, Repair { holder, node, victims, .. }: &Repair) {
        let machine = self.storage.machine_named(node);
        let is_ordinary = |pod: &Pod| pod.claims.is_empty() && pod.is_controlled && pod.priority <= holder.priority;
        if !victims.iter().all(is_ordinary) {
            return self.fail(Broken::UselessEviction, format!("a pod that must stay is evicted for {}", holder.key));
        }
        let is_victim = |pod: &Pod| victims.iter().any(|victim| victim.uid == pod.uid);
        let staying = self.api.pods().filter(|pod| pod.node.as_ref() == Some(node) && pod.is_active());
        let staying = Vec::from_iter(staying.filter(|pod| !is_victim(pod)));
        let cpus = self.storage.machines[machine].cpus;
        let is_waiting = self.api.pod(&holder.key).is_some_and(|pod| pod.uid == holder.uid && pod.awaits_node());
        let lets_in = is_waiting && fit_together(staying.iter().copied(), holder, cpus);
        let is_needed = |spared: &Pod| {
            let others = staying.iter().copied().chain(self.others_due_on(machine, &holder.key));
            !fit_together(others.chain([spared]), holder, cpus)
        };
        if lets_in && victims.iter().all(is_needed) {
            return;
        }
        if self.repairs.changes.get(&machine).is_some_and(|at| self.now <= *at + LONGEST_DELAY) {
            return self.excuse(Excuse::JustChanged);
        }
        self.log_room(holder, machine);
        self.fail(Broken::UselessEviction, format!("the eviction for {} is in vain", holder.key));
    }

    /// The pods besides this one that are not on the machine, and may have room there.
    fn others_due_on(&self, machine: usize, own: &Key) -> impl Iterator<Item = &Pod> {
        let node = &self.storage.machines[machine].node.name;
        let is_running = |key| self.api.pod(key).is_some_and(Pod::is_running);
        let tied = self.users.workloads.values().map(|workload| &workload.pod);
        let tied = tied.filter(move |pod| self.home_of(pod) == Some(machine) && !is_running(&pod.key));
        // The scheduler drops a nomination when filter cannot decide yet. The room that the pod preempted for stays its own.
        let was_nominated = move |pod: &Pod| {
            let last = self.repairs.nominations.get(&pod.uid);
            pod.awaits_node() && last.is_some_and(|(to, at)| *to == machine && self.now < *at + LONGEST_LAG)
        };
        let nominated =
            self.api.pods().filter(move |pod| is_ours(pod) && (pod.nominated() == Some(node) || was_nominated(pod)));
        let nominated = nominated.filter(move |pod| self.home_of(pod) != Some(machine));
        tied.chain(nominated).filter(move |pod| pod.key != *own)
    }

    /// A replica that nothing but intruders keeps from its node gets it in time.
    pub fn check_debts(&mut self) {
        for (key, mut debt) in std::mem::take(&mut self.repairs.debts) {
            if !self.is_owed_for_intruders_alone(&key, &debt) {
                continue;
            }
            let has_volume = |claim| self.api.claim(&claim).is_some_and(|it| it.volume.is_some());
            if !self.api.pod(&key).is_some_and(|pod| pod.awaits_node() && pod.claim_keys().all(has_volume)) {
                debt.renewed = self.now;
            }
            let Workload { leave, was_given_room, .. } = self.users.workloads[&key];
            let disturbed = self.extender.outages.last_end().max(self.scheduler.killed_at);
            if self.now < debt.renewed.max(disturbed) + TIME_TO_REPAIR {
                self.repairs.debts.insert(key, debt);
            } else if self.extender.outages.any_between(debt.owed_since - LONGEST_DELAY, debt.renewed + TIME_TO_HOLD) {
                self.excuse(Excuse::HoldUnseen);
            } else if leave.is_none() && !was_given_room {
                self.excuse(Excuse::NeverHadRoom);
            } else if debt.repairs >= 2 {
                self.excuse(Excuse::KeptGettingIn);
            } else {
                let pod = self.users.workloads[&key].pod.clone();
                self.log_room(&pod, debt.machine);
                self.fail(Broken::Stranded, format!("{key} does not get n{} back", debt.machine));
            }
        }
    }

    fn is_owed_for_intruders_alone(&self, key: &Key, debt: &Debt) -> bool {
        let Some(workload) = self.users.workloads.get(key) else { return false };
        let is_back = self.api.pod(key).is_some_and(Pod::is_running);
        let is_waiting = self.api.pod(key).is_some_and(Pod::awaits_node);
        let is_in_time = workload.leave.map_or(is_waiting, |leave| leave.is_in_time(self.now));
        if is_back || !is_in_time || self.home_of(&workload.pod) != Some(debt.machine) {
            return false;
        }
        let may_go = |pod: &Pod| {
            debt.intruders.contains(&pod.uid) && pod.claims.is_empty() && pod.priority <= workload.pod.priority
        };
        let placed = self.api.pods().filter(|pod| pod.key != *key && pod.is_active());
        let placed = Vec::from_iter(placed.filter_map(|pod| Some((pod, self.placed_on(pod)?))));
        let staying = placed.iter().filter(|(pod, at)| *at == debt.machine && !may_go(pod)).map(|(pod, _)| *pod);
        let cpus = self.storage.machines[debt.machine].cpus;
        fit_together(staying.chain(self.others_due_on(debt.machine, key)), &workload.pod, cpus)
            && self.keeps_apart(&workload.pod, debt.machine, &placed)
            && self.keeps_spread(&workload.pod, debt.machine, &placed)
    }

    /// Berth binds by a view that may be late, and a kubelet rejects a pod that does not fit.
    pub fn admit(&mut self, pod: &Pod, machine: usize) {
        let node = &self.storage.machines[machine].node.name;
        let others = self
            .api
            .pods()
            .filter(|it| it.uid != pod.uid && it.counts_against_node() && it.node.as_ref() == Some(node));
        if fit_together(others, pod, self.storage.machines[machine].cpus) {
            return self.note_binding(pod, machine);
        }
        note!(self, "the kubelet rejects {}", pod.key);
        self.tally.rejections += 1;
        match pod.claims.first() {
            Some(claim) if claim.template.is_none() => self.fail_pod(pod.key.clone()),
            _ => self.delete_pod(pod.key.clone(), |_| {}),
        }
    }
}
