//! The promises, checked against the true state by rules that share no code with the core.

use std::time::Duration;

use itertools::Itertools;

use super::api::LONGEST_DELAY;
use super::storage::{Storage, ZONE};
use super::users::{APP, Workload};
use super::world::{ABSENT_POD_HOLD, World};
use crate::placement::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Broken {
    Overcommit,
    Rule,
    UselessEviction,
    Forgotten,
    NeverIdle,
    Drift,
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

    fn home_of(&self, pod: &Pod) -> Option<usize> {
        pod.claim_keys()
            .find_map(|key| self.api.claim(&key)?.selected.as_ref())
            .map(|node| self.storage.machine_named(node))
    }

    /// Every other pod that has a place, by the scheduler's choice or by its volumes.
    fn neighbours(&self, pod: &Pod) -> impl Iterator<Item = (&Workload, usize)> {
        let held = |it: &&Workload| it.absent_since.is_none_or(|since| self.now < since + ABSENT_POD_HOLD);
        let others = self
            .users
            .workloads
            .values()
            .filter(move |it| it.pod.key != pod.key && it.pod.labels == pod.labels)
            .filter(held);
        others.filter_map(|it| {
            Some((it, self.api.pod(&it.pod.key).and_then(|pod| self.placed_on(pod)).or(self.home_of(&it.pod))?))
        })
    }

    pub fn check_rules(&mut self, pod: &Pod, machine: usize, began: Time) {
        if self.home_of(pod).is_some() || self.api.pod(&pod.key).is_none_or(|current| current.uid != pod.uid) {
            return;
        }
        // Nothing can stand in for a pod that went while Berth was not looking, and that left no record.
        let holds =
            |it: &Record| it.pod.is_some() && it.absent_since.is_none_or(|since| self.now < since + ABSENT_POD_HOLD);
        let recorded = |key: Key| self.api.claim(&key).is_some_and(|claim| claim.record.as_deref().is_some_and(holds));
        let scheduler_knows =
            |it: &Workload| self.api.pod(&it.pod.key).is_some_and(|pod| self.placed_on(pod).is_some());
        let knowable = |it: &Workload| {
            scheduler_knows(it)
                || (began > it.hidden_until && (it.absent_since.is_none() || it.pod.claim_keys().any(recorded)))
        };
        let all: Vec<_> = self.neighbours(pod).collect();
        let known: Vec<_> = all.iter().filter(|(it, _)| knowable(it)).map(|(it, at)| (&it.pod, *at)).collect();
        // A count that includes a pod which has only just left, or whose hold has only just ended, is merely late.
        let recently = |at: Time| began < at + LONGEST_DELAY + Duration::from_secs(1);
        let siblings = self.users.workloads.values().filter(|it| it.pod.labels == pod.labels);
        let counts_moved =
            self.users.departures.get(pod.labels.get(&APP.into()).unwrap()).is_some_and(|at| recently(*at))
                || siblings.filter_map(|it| it.absent_since).any(|since| {
                    since + ABSENT_POD_HOLD <= self.now
                        && (recently(since + ABSENT_POD_HOLD) || since < self.extender.started + ABSENT_POD_HOLD)
                })
                || known.len() < all.len();
        if !self.keeps_apart(pod, machine, &known) || !(counts_moved || self.keeps_spread(pod, machine, &known)) {
            self.fail(Broken::Rule, format!("{} goes to n{machine}", pod.key));
        }
    }

    /// Whether the pod's new volumes fit in whatever order the driver takes them, once `leaving` claims have gone.
    fn has_room(&self, pod: &Pod, machine: usize, leaving: impl Fn(&Claim) -> bool) -> bool {
        let mut free = self.storage.free(machine);
        for (uid, carving) in self.storage.carved.iter().filter(|(_, it)| it.machine == machine) {
            match self.api.claims().find(|claim| claim.uid == *uid) {
                Some(claim) if leaving(claim) => free[carving.disk] += i128::from(carving.cost),
                Some(claim) => {
                    let (_, wanted) = self.storage.demand(&claim.spec);
                    let is_possible = wanted <= self.storage.size(machine, carving.disk);
                    free[carving.disk] -= if is_possible { i128::from(wanted - carving.cost) } else { 0 };
                }
                None => {}
            }
        }
        let unplaced = pod.claim_keys().filter_map(|key| self.api.claim(&key)).filter(|claim| claim.selected.is_none());
        let demands: Vec<_> = unplaced.map(|claim| self.storage.demand(&claim.spec)).collect();
        demands.iter().permutations(demands.len()).all(|order| {
            let mut free = free;
            order.into_iter().all(|demand| {
                Storage::pick(&free, *demand).inspect(|disk| free[*disk] -= i128::from(demand.1)).is_some()
            })
        })
    }

    pub fn check_eviction(&mut self, pod: &Pod, machine: usize, victim: &Pod) {
        let disturbed = self.now <= self.storage.machines[machine].disturbed_until;
        if !disturbed && !self.has_room(pod, machine, |claim| claim.owner == Some(victim.uid)) {
            self.fail(
                Broken::UselessEviction,
                format!("{} would not fit on n{machine} without {}", pod.key, victim.key),
            );
        }
    }

    pub fn check_quiet_cluster(&mut self) {
        let waiting: Vec<_> = self.api.pods().filter(|pod| pod.awaits_node()).cloned().collect();
        self.tally.left_waiting += waiting.len() as u64;
        for (pod, machine) in waiting.iter().cartesian_product(self.machines()) {
            let others: Vec<_> = self.neighbours(pod).map(|(it, at)| (&it.pod, at)).collect();
            let by_rules = self.home_of(pod).is_some()
                || (self.keeps_apart(pod, machine, &others) && self.keeps_spread(pod, machine, &others));
            if by_rules
                && !self.storage.looks_silent(machine)
                && self.plugins_allow(pod, machine, &[])
                && self.has_room(pod, machine, |_| false)
            {
                let state = self.extender.state.as_ref().unwrap();
                let verdict = match state.inquire(pod, self.now) {
                    Opening::Ready(inquiry) => state.node_id(&format!("n{machine}")).map(|node| inquiry.judge(node)),
                    _ => None,
                };
                return self
                    .fail(Broken::Forgotten, format!("{} fits on n{machine}, where Berth says {verdict:?}", pod.key));
            }
        }
        let state = self.extender.state.as_mut().unwrap();
        let leftovers = [
            state.audit(u32::MAX, self.now),
            state.audit(u32::MAX, self.now),
            state.open_offers() as u64,
            state.records_due() as u64,
        ];
        if leftovers != [0; 4] {
            self.fail(Broken::Drift, format!("repairs, offers or records are left: {leftovers:?}"));
        }
    }
}
