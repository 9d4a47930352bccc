//! kube-scheduler's steps: its own checks, Berth's filter, preemption, the pins one by one, and bind.
//!
//! It retries a pod only for the reasons that a real one can be relied on to, so a missing wake shows.

use std::collections::BTreeMap;

use super::room::fit_together;
use super::world::{Ablation, World, note};
use crate::placement::State;
use crate::placement::filters::Reason;
use crate::placement::model::{Key, Pod, REASON_PREFIX, Time, Uid};
use crate::placement::verbs::{Candidate, Request};

pub struct Waiting {
    pub refused_by_filter: bool,
    pub refused_by_plugins: bool,
}

#[derive(Default)]
pub struct Scheduler {
    /// Pods that it has chosen a machine for, and has not yet bound.
    pub assumed: BTreeMap<Key, (Uid, usize)>,
    /// Claims that it is about to pin, and for which pod. They count as pinned, even if that pod has gone.
    assumed_claims: BTreeMap<Key, (Uid, usize)>,
    queue: Vec<Key>,
    waiting: BTreeMap<Key, Waiting>,
    busy: bool,
    down: bool,
    pub killed_at: Time,
    life: u64,
    /// Pods have come or gone during the attempt under way.
    stirred: bool,
    /// The machine at which the next sample starts.
    next_machine: usize,
}

#[derive(Clone)]
struct Attempt {
    pod: Pod,
    arrived: Time,
    extender_started: Time,
    refused_by_filter: bool,
    /// The machines that the scheduler has put to its own checks. Only those can be candidates for preemption.
    seen: Vec<usize>,
}

impl Attempt {
    fn failure(&self) -> &'static str {
        if self.refused_by_filter { "berth: no" } else { "no" }
    }
}

fn write_failure(pod: &mut Pod, message: &str) {
    if let Some(pending) = &mut pod.pending {
        pending.failure = Some(message.into());
        pending.refused_by_filter = message.starts_with(REASON_PREFIX);
    }
}

pub fn is_ours(pod: &Pod) -> bool {
    pod.scheduler.is_empty()
}

impl World {
    pub fn enqueue(&mut self, pod: Key) {
        if !self.scheduler.down && !self.scheduler.queue.contains(&pod) {
            self.scheduler.waiting.remove(&pod);
            self.scheduler.queue.push(pod);
            self.carry_on(0..5, Self::next_pod);
        }
    }

    pub fn retry_pods(&mut self, test: impl Fn(&Key, &Waiting) -> bool) {
        for (key, _) in self.scheduler.waiting.extract_if(.., |key, waiting| test(key, waiting)).collect::<Vec<_>>() {
            self.carry_on(0..1500, |world| world.enqueue(key));
        }
    }

    /// A pod has come onto a node or left it, which may change the scheduler's own verdicts.
    pub fn stir_scheduler(&mut self) {
        self.scheduler.stirred = true;
        self.retry_pods(|_, waiting| waiting.refused_by_plugins);
    }

    pub fn kill_scheduler(&mut self) {
        if self.scheduler.down {
            return;
        }
        note!(self, "the scheduler is killed");
        for pod in self.scheduler.assumed.keys().filter_map(|key| self.api.pod(key).cloned()).collect::<Vec<_>>() {
            self.note_departure(&pod);
        }
        self.scheduler =
            Scheduler { down: true, killed_at: self.now, life: self.scheduler.life + 1, ..Scheduler::default() };
        self.after(300..3000, |world| {
            world.scheduler.down = false;
            let mut pending: Vec<_> =
                world.api.pods().filter(|pod| is_ours(pod) && pod.awaits_node()).map(|pod| pod.key.clone()).collect();
            world.dice.shuffle(&mut pending);
            pending.into_iter().for_each(|pod| world.enqueue(pod));
        });
    }

    fn carry_on(&mut self, delay: std::ops::Range<u64>, step: impl FnOnce(&mut Self) + 'static) {
        let life = self.scheduler.life;
        self.after(delay, move |world| {
            if world.scheduler.life == life {
                step(world);
            }
        });
    }

    fn next_pod(&mut self) {
        if self.scheduler.busy || self.scheduler.queue.is_empty() {
            return;
        }
        let key = self.scheduler.queue.remove(0);
        let idle =
            |pod: &&Pod| pod.awaits_node() && self.scheduler.assumed.get(&key).is_none_or(|(uid, _)| *uid != pod.uid);
        let Some(pod) = self.api.pod(&key).filter(idle).cloned() else { return self.next_pod() };
        (self.scheduler.busy, self.scheduler.stirred) = (true, false);
        let nominated = pod.nominated().map(|name| self.storage.machine_named(name));
        let seen = Vec::from_iter(nominated);
        let attempt =
            Attempt { pod, arrived: self.now, extender_started: self.extender.started, refused_by_filter: false, seen };
        self.confirm_claims(&attempt.pod);
        match nominated.filter(|machine| self.plugins_allow(&attempt.pod, *machine, &[])) {
            Some(machine) => self.filter(attempt, vec![machine], Self::try_sample),
            None => self.try_sample(attempt),
        }
    }

    fn try_sample(&mut self, mut attempt: Attempt) {
        let mut feasible = Vec::new();
        for _ in self.machines() {
            let machine = self.scheduler.next_machine % self.machines().len();
            self.scheduler.next_machine = machine + 1;
            attempt.seen.push(machine);
            feasible.extend(self.plugins_allow(&attempt.pod, machine, &[]).then_some(machine));
            if feasible.len() == self.sample {
                break;
            }
        }
        if feasible.is_empty() { self.preempt(attempt) } else { self.filter(attempt, feasible, Self::preempt) }
    }

    fn end_cycle(&mut self) {
        self.scheduler.busy = false;
        self.carry_on(1..10, Self::next_pod);
    }

    /// Calls a verb. `None` means that Berth is still thinking; `Err` that it is down.
    fn ask<T>(
        &mut self,
        attempt: &Attempt,
        verb: impl FnOnce(&mut State, Request<'_>, Time) -> Option<T>,
    ) -> Result<Option<T>, ()> {
        let (pod, now) = (self.shown(&attempt.pod), self.now);
        let state =
            self.extender.state.as_mut().filter(|_| self.extender.started == attempt.extender_started).ok_or(())?;
        if self.ablation == Some(Ablation::SizeEstimate) {
            state.forget_estimates();
        }
        let answer = verb(
            state,
            Request { pod: &pod, arrived: attempt.arrived, dry_run: self.ablation == Some(Ablation::Offers) },
            now,
        );
        self.do_effects();
        Ok(answer)
    }

    /// `otherwise` goes on if no machine passes.
    fn filter(&mut self, mut attempt: Attempt, feasible: Vec<usize>, otherwise: fn(&mut Self, Attempt)) {
        let names: Vec<_> = feasible.iter().map(|machine| format!("n{machine}")).collect();
        let refusals = match self.ask(&attempt, |state, request, now| state.filter(request, &names, now)) {
            Ok(Some(filtered)) => filtered.refusals,
            Ok(None) => return self.carry_on(5..26, move |world| world.filter(attempt, feasible, otherwise)),
            Err(()) => {
                self.fail_attempt(&attempt.pod, "the extender is down");
                return self.end_cycle();
            }
        };
        note!(self, "filter {} on {names:?}: {refusals:?}", attempt.pod.key);
        self.tally.room_refusals += u64::from(refusals.contains(&Some(Reason::ResourcesReserved)));
        let passed = feasible.iter().enumerate().filter(|(index, _)| refusals.get(*index).is_none_or(Option::is_none));
        let passed: Vec<_> = passed.map(|(_, machine)| *machine).collect();
        let Some(machine) = self.dice.choice(passed) else {
            attempt.refused_by_filter = true;
            return otherwise(self, attempt);
        };
        self.check_rules(&attempt.pod, machine, attempt.arrived);
        self.check_room(&attempt.pod, machine);
        self.note_choice(&attempt.pod, machine);
        self.scheduler.assumed.insert(attempt.pod.key.clone(), (attempt.pod.uid, machine));
        let (pod, filtered) = (attempt.pod, self.now);
        self.scheduler.assumed_claims.extend(pod.claim_keys().map(|claim| (claim, (pod.uid, machine))));
        self.carry_on(2..40, move |world| world.pin(pod, 0, machine, filtered));
        self.end_cycle();
    }

    fn preempt(&mut self, mut attempt: Attempt) {
        // The real one reads the pod again here, and so may find a nomination that this attempt has not tried.
        if let Some(latest) = self.api.pod(&attempt.pod.key).filter(|latest| latest.uid == attempt.pod.uid) {
            attempt.pod = latest.clone();
        }
        let pod = &attempt.pod;
        let leaving = |other: &Pod| other.terminating && other.node.as_ref() == pod.nominated();
        if pod.nominated().is_some() && self.api.pods().any(leaving) {
            return self.park(&attempt);
        }
        let victim_on = |machine: usize| {
            let lesser = |other: &&Pod| {
                other.priority < pod.priority && other.node.is_some() && self.placed_on(other) == Some(machine)
            };
            let victim =
                self.api.pods().filter(lesser).find(|victim| self.plugins_allow(pod, machine, &[victim.uid]))?;
            (!self.plugins_allow(pod, machine, &[])).then(|| (machine, format!("n{machine}"), victim.clone()))
        };
        let found: Vec<_> = self.machines().filter(|it| attempt.seen.contains(it)).filter_map(victim_on).collect();
        if found.is_empty() {
            // In one write with the failure, as the real one does.
            let failure = attempt.failure();
            self.edit_pod(&pod.key, |pod| {
                pod.pending.iter_mut().for_each(|pending| pending.nominated = None);
                write_failure(pod, failure);
            });
            if pod.nominated().is_some() {
                self.stir_scheduler();
            }
            return self.park(&attempt);
        }
        let candidates: Vec<_> = found
            .iter()
            .map(|(_, node, victim)| Candidate { node, victims: smallvec::smallvec![victim.uid], pdb_violations: 0 })
            .collect();
        let useful = match self.ask(&attempt, |state, request, now| state.preempt(request, &candidates, now)) {
            Ok(Some(useful)) => useful,
            Ok(None) => return self.carry_on(5..26, |world| world.preempt(attempt)),
            Err(()) => Vec::new(),
        };
        note!(self, "preempt for {} on {:?}: {useful:?}", pod.key, Vec::from_iter(found.iter().map(|it| &it.1)));
        if let Some(((machine, node, victim), _)) = found.iter().zip(useful).find(|(_, useful)| *useful) {
            self.check_eviction(pod, *machine, victim);
            self.evict(&victim.key);
            self.edit_pod(&pod.key, |pod| {
                pod.pending.iter_mut().for_each(|it| it.nominated = Some(node.as_str().into()))
            });
        }
        self.park(&attempt);
    }

    fn park(&mut self, attempt: &Attempt) {
        let pod = &attempt.pod;
        let refused_by_plugins = self.machines().any(|machine| !self.plugins_allow(pod, machine, &[]));
        self.set_failure(pod, attempt.failure());
        if self.api.pod(&pod.key).is_some_and(|current| current.uid == pod.uid) {
            self.scheduler
                .waiting
                .insert(pod.key.clone(), Waiting { refused_by_filter: attempt.refused_by_filter, refused_by_plugins });
        }
        if self.scheduler.stirred {
            self.retry_pods(|key, _| *key == pod.key);
        }
        self.end_cycle();
    }

    fn set_failure(&mut self, pod: &Pod, message: &str) {
        let uid = pod.uid;
        self.edit_pod(&pod.key, |pod| {
            if pod.uid == uid {
                write_failure(pod, message);
            }
        });
    }

    /// An error, after which the pod is tried again whatever else happens.
    fn fail_attempt(&mut self, pod: &Pod, why: &str) {
        note!(self, "the attempt at {} fails: {why}", pod.key);
        self.unassume_claims(pod);
        if self.scheduler.assumed.get(&pod.key).is_some_and(|(uid, _)| *uid == pod.uid) {
            self.scheduler.assumed.remove(&pod.key);
            self.note_departure(pod);
            self.stir_scheduler();
        }
        self.set_failure(pod, why);
        let key = pod.key.clone();
        self.carry_on(1000..2000, |world| world.enqueue(key));
    }

    fn unassume_claims(&mut self, pod: &Pod) {
        self.scheduler.assumed_claims.retain(|_, (uid, _)| *uid != pod.uid);
    }

    fn pin(&mut self, pod: Pod, index: usize, machine: usize, filtered: Time) {
        let Some(key) = pod.claim_keys().nth(index) else {
            self.unassume_claims(&pod);
            return self.await_volumes(pod, machine);
        };
        if self.chance(3) || self.api.claim(&key).is_none() {
            return self.fail_attempt(&pod, "a claim has changed");
        }
        if self.api.claim(&key).is_some_and(|claim| claim.selected.is_none()) {
            let node = self.storage.machines[machine].node.name.clone();
            let version = self.edit_claim(&key, |claim| claim.selected = Some(node));
            note!(self, "{key} is pinned to n{machine} ({version:?})");
            self.hand_over(self.api.claim(&key).unwrap().clone(), filtered);
        }
        self.carry_on(2..40, move |world| world.pin(pod, index + 1, machine, filtered));
    }

    fn await_volumes(&mut self, pod: Pod, machine: usize) {
        let node = self.storage.machines[machine].node.name.clone();
        let claims: Vec<_> =
            pod.claim_keys().map(|key| self.api.claim(&key).filter(|it| it.selected.as_ref() == Some(&node))).collect();
        if claims.contains(&None)
            || self.api.pod(&pod.key).is_none_or(|current| current.uid != pod.uid || current.terminating)
        {
            return self.fail_attempt(&pod, "provisioning failed");
        }
        if claims.iter().flatten().any(|claim| claim.volume.is_none()) {
            return self.carry_on(200..1000, move |world| world.await_volumes(pod, machine));
        }
        let Some(state) = &mut self.extender.state else { return self.fail_attempt(&pod, "the extender is down") };
        let claims = state.bind(&pod.key, pod.uid, &node, self.now);
        let has_lost_room = state.has_lost_room(&pod.key, pod.uid, &node, self.now);
        state.start_records_for_bind(&claims, self.now).0.into_iter().for_each(|write| self.write_record(write));
        if has_lost_room {
            self.tally.rejections += 1;
            return self.fail_attempt(&pod, "it no longer fits");
        }
        note!(self, "{} is bound to {node}", pod.key);
        self.set_node(&pod.key, machine);
        self.scheduler.assumed.remove(&pod.key);
        self.admit(&pod, machine);
        self.tally.bound += 1;
        self.stir_scheduler();
    }

    pub fn set_node(&mut self, pod: &Key, machine: usize) {
        let (node, now) = (self.storage.machines[machine].node.name.clone(), self.now);
        self.edit_pod(pod, |pod| (pod.node, pod.bound_at, pod.pending) = (Some(node), Some(now), None));
    }

    pub fn machines(&self) -> std::ops::Range<usize> {
        0..self.storage.machines.len()
    }

    /// Where the scheduler takes a pod to be.
    pub fn placed_on(&self, pod: &Pod) -> Option<usize> {
        let assumed =
            self.scheduler.assumed.get(&pod.key).filter(|(uid, _)| *uid == pod.uid).map(|(_, machine)| *machine);
        pod.node.as_ref().map(|name| self.storage.machine_named(name)).or(assumed).filter(|_| !pod.finished)
    }

    /// The scheduler's own checks.
    pub fn plugins_allow(&self, pod: &Pod, machine: usize, evicted: &[Uid]) -> bool {
        let node = &self.storage.machines[machine].node.name;
        let is_usable = |key: Key| {
            self.scheduler.assumed_claims.get(&key).is_none_or(|(_, assumed)| *assumed == machine)
                && self
                    .api
                    .claim(&key)
                    .is_some_and(|it| !it.terminating && it.selected.as_ref().is_none_or(|at| at == node))
        };
        if !pod.claim_keys().all(is_usable) {
            return false;
        }
        let place = |other: &Pod| {
            self.placed_on(other)
                .or((other.nominated() == Some(node) && is_ours(other) && other.priority >= pod.priority)
                    .then_some(machine))
        };
        let others = self.api.pods().filter(|other| other.uid != pod.uid && !evicted.contains(&other.uid));
        let others: Vec<_> = others.filter_map(|other| Some((other, place(other)?))).collect();
        let active: Vec<_> = others.iter().copied().filter(|(other, _)| !other.terminating).collect();
        let here = others.iter().filter(|(_, at)| *at == machine).map(|(other, _)| *other);
        fit_together(here, pod, self.storage.machines[machine].cpus)
            && self.keeps_apart(pod, machine, &others)
            && self.keeps_spread(pod, machine, &active)
    }
}
