//! What competes for a node's room: pods without claims, and a second scheduler that knows nothing of Berth.

use std::collections::{BTreeMap, BTreeSet};

use super::api::LONGEST_DELAY;
use super::oracle::Broken;
use super::room::fit_together;
use super::scheduler::is_ours;
use super::users::APP;
use super::world::{World, note};
use crate::placement::effects::ReservationPod;
use crate::placement::model::{
    CPU, HostPort, Key, Object, Pending, Pod, Requests, ReservationNote, Shared, Time, kinds,
};

pub const OTHER_SCHEDULER: &str = "rival";

#[derive(Default)]
pub struct OtherScheduler {
    /// Older releases retry no pod when a nominated one is deleted.
    notices_releases: bool,
    /// The reservation pods that have been updated since it started. It counts no others.
    counted: BTreeSet<Key>,
    pub restarted_at: Time,
    /// By machine, and by whether it was Berth's own scheduler.
    pub last_bindings: BTreeMap<(usize, bool), Time>,
}

impl OtherScheduler {
    pub fn new(dice: &mut fastrand::Rng) -> Self {
        Self { notices_releases: dice.bool(), ..Self::default() }
    }
}

impl World {
    pub fn compete(&mut self) {
        let workload = self.dice.choice(self.users.workloads.keys()).cloned();
        let stateless = self.api.pods().filter(|pod| pod.claims.is_empty() && pod.note().is_none());
        let stateless = self.dice.choice(Vec::from_iter(stateless.map(|pod| pod.key.clone())));
        match (self.dice.u8(..100), workload, stateless) {
            (0..15, _, Some(pod)) => self.delete_pod(pod, |_| {}),
            (15..30, Some(workload), _) => self.restart_pod(workload),
            (30..35, Some(workload), _) => self.fail_pod(workload),
            (35..40, Some(workload), _) => self.scale_down(workload),
            (40..42, ..) => {
                note!(self, "the other scheduler restarts");
                (self.other_scheduler.counted, self.other_scheduler.restarted_at) = (BTreeSet::new(), self.now);
                self.stir_rival();
            }
            (42..80, ..) => self.create_stateless_pod(),
            _ => {}
        }
    }

    pub fn some_requests(&mut self) -> Shared<Requests> {
        let port = self.chance(10).then(|| HostPort { port: 80, protocol: "TCP".into(), address: None });
        let amounts = [(CPU, self.dice.u64(1..=3) * 1000)].into_iter().collect();
        Shared::new(Requests { amounts, ports: port.into_iter().collect() })
    }

    fn create_stateless_pod(&mut self) {
        let model = Pod {
            labels: [(APP, "web")].into_iter().collect(),
            priority: self.dice.choice([-5, 0, 0, 0, 0, 0, 10]).unwrap(),
            may_preempt: true,
            is_controlled: true,
            scheduler: if self.dice.bool() { OTHER_SCHEDULER } else { "" }.into(),
            requests: self.some_requests(),
            ..Pod::new(Key::new("ns", "web"))
        };
        self.create_like(model);
    }

    /// As its ReplicaSet does.
    pub fn replace_stateless_pod(&mut self, pod: &Pod) {
        self.create_like(pod.successor());
    }

    fn create_like(&mut self, model: Pod) {
        let uid = self.fresh_uid();
        let key = Key::new("ns", &*format!("web-{}", uid.to_string().trim_start_matches(['0', '-'])));
        let pod = Pod { key: key.clone(), uid, ..model };
        let is_rivals = !is_ours(&pod);
        note!(self, "user makes {key}: {} at priority {} for {:?}", pod.requests, pod.priority, pod.scheduler);
        self.write(kinds::PODS, key.clone(), Some(Object::Pod(pod)));
        if is_rivals { self.after(1..30, move |world| world.try_rival(&key)) } else { self.enqueue(key) }
    }

    fn waiting_rivals(&self) -> impl Iterator<Item = &Pod> {
        self.api.pods().filter(|pod| pod.is_queued() && *pod.scheduler == *OTHER_SCHEDULER)
    }

    pub fn stir_rival(&mut self) {
        for key in Vec::from_iter(self.waiting_rivals().map(|pod| pod.key.clone())) {
            self.after(1..30, move |world| world.try_rival(&key));
        }
    }

    /// It sees the pods that are bound, and those of its own name that are nominated.
    fn machines_for_rival(&self, pod: &Pod) -> Vec<usize> {
        let fits = |machine: &usize| {
            let machine = &self.storage.machines[*machine];
            let is_counted = |other: &&Pod| match &other.node {
                Some(node) => *node == machine.node.name && !other.finished,
                None => {
                    (other.nominated() == Some(&machine.node.name) && other.priority >= pod.priority)
                        && (*other.scheduler == *OTHER_SCHEDULER && self.other_scheduler.counted.contains(&other.key))
                }
            };
            fit_together(self.api.pods().filter(is_counted), pod, machine.cpus)
        };
        self.machines().filter(fits).collect()
    }

    fn try_rival(&mut self, key: &Key) {
        let Some(pod) = self.api.pod(key).filter(|pod| pod.awaits_node()).cloned() else { return };
        let Some(machine) = self.dice.choice(self.machines_for_rival(&pod)) else {
            return self.edit_pod(key, |pod| pod.pending.iter_mut().for_each(|it| it.failure = Some("no".into())));
        };
        note!(self, "the other scheduler binds {key} to n{machine}");
        self.check_room(&pod, machine);
        self.set_node(key, machine);
        self.note_binding(&pod, machine);
    }

    pub fn check_rivals_are_placed(&mut self) {
        let fitting = self.waiting_rivals().find(|pod| !self.machines_for_rival(pod).is_empty());
        if let Some(key) = fitting.map(|pod| pod.key.clone()) {
            self.fail(Broken::Forgotten, format!("the other scheduler was never told that {key} fits"));
        }
    }

    pub fn create_reservation_pod(&mut self, pod: ReservationPod) {
        let ReservationPod { key, scheduler, requests, priority, note, .. } = pod;
        if self.api.pod(&key).is_none() {
            note!(self, "berth reserves {} for {} as {key}", note.node, note.pod);
            self.tally.reservation_pods += 1;
            let pending = Some(Box::new(Pending { gated: true, note: Some(Box::new(note)), ..Pending::default() }));
            let (uid, requests) = (self.fresh_uid(), Shared::new(requests));
            let pod = Pod { uid, scheduler, requests, priority, pending, ..Pod::new(key.clone()) };
            self.write(kinds::PODS, key, Some(Object::Pod(pod)));
        }
    }

    pub fn nominate_reservation_pod(&mut self, key: &Key, note: &ReservationNote) {
        self.other_scheduler.counted.insert(key.clone());
        self.edit_pod(key, |pod| {
            let pending = pod.pending.as_mut().unwrap();
            (pending.nominated, pending.note) = (Some(note.node.clone()), Some(Box::new(note.clone())));
        });
    }

    pub fn delete_reservation_pod(&mut self, key: &Key) {
        note!(self, "berth releases {key}");
        self.other_scheduler.counted.remove(key);
        self.write(kinds::PODS, key.clone(), None);
        if self.other_scheduler.notices_releases {
            return self.stir_rival();
        }
        // A nudge that is lost in an outage is made up for by the scheduler's own retry, minutes later.
        let released = self.now;
        self.at(released + LONGEST_DELAY * 8, move |world| {
            if world.extender.outages.any_since(released) {
                world.stir_rival();
            }
        });
    }
}
