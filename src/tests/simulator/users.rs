//! What people, controllers and bad luck do to the cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use super::api::{LONGEST_DELAY, WATCHED};
use super::excuses::Excuse;
use super::room::Leave;
use super::storage::{CLASSES, mirror_of};
use super::world::{ABSENT_POD_HOLD, World, note};
use crate::placement::model::{
    Claim, ClaimSpec, ClaimUse, Controller, Key, Name, Object, Owner, Pod, Requirement, Rules, Selector, Shared,
    Spread, StatefulSet, Term, Time, Uid, kinds,
};
use crate::tests::kit::objects::{GI, HOSTNAME, ZONE};

pub const APP: &str = "app";

/// A pod and its claims, which outlive it unless they are ephemeral.
pub struct Workload {
    pub pod: Pod,
    pub absent_since: Option<Time>,
    /// When the scheduler last chose a node for it.
    pub chosen_at: Time,
    /// The scheduler has found room for this very pod, and has given it to no more important one since.
    pub was_given_room: bool,
    /// When it last came back after nothing had stood in for it.
    pub returned_at: Time,
    /// Since the pod was made, each time at which one of its claims came to need a new record.
    pub records_owed: Vec<Time>,
    /// Present from when it starts to leave a node until it is bound again or known not to return.
    pub leave: Option<Leave>,
}

impl Workload {
    fn note_stop(&mut self, now: Time) {
        let since = *self.absent_since.get_or_insert(now);
        self.leave.iter_mut().for_each(|leave| leave.stopped = Some(since));
    }
}

#[derive(Default)]
pub struct Users {
    pub workloads: BTreeMap<Key, Workload>,
    /// When a pod or a claim of each app last went away.
    pub departures: BTreeMap<Name, Time>,
    /// When each claim last grew, and when somebody last removed its record.
    pub grown: BTreeMap<Uid, Time>,
    pub wiped: BTreeMap<Uid, Time>,
    /// When each pod, or a claim or the set of its name, was last written.
    pub changes: BTreeMap<Name, Time>,
    made: u64,
}

fn rules_of(app: &str) -> Rules {
    let selector = Selector::from_iter([Requirement::equals(APP, app)]);
    let apart = |key: &str| {
        let term = Term {
            topology_key: key.into(),
            selector: selector.clone(),
            namespaces: Vec::new(),
            namespace_selector: None,
            weight: None,
        };
        Rules { anti_affinity: Shared::new([term].into()), ..Rules::default() }
    };
    match app {
        "by-host" => apart(HOSTNAME),
        "by-zone" => apart(ZONE),
        "spread" => {
            let constraint = Spread {
                topology_key: ZONE.into(),
                selector: Some(selector),
                max_skew: 1,
                min_domains: 1,
                required: true,
                honours_affinity: true,
                honours_taints: false,
            };
            Rules { spread: Shared::new([constraint].into()), ..Rules::default() }
        }
        _ => Rules::default(),
    }
}

impl World {
    pub fn keep_acting(&mut self, until: Time, act: fn(&mut Self)) {
        if self.now < until {
            act(self);
            let pause = if self.chance(50) { 1..60 } else { 60..2500 };
            self.after(pause, move |world| world.keep_acting(until, act));
        }
    }

    pub fn act(&mut self) {
        let workload = self.dice.choice(self.users.workloads.keys()).cloned();
        let claim = self.dice.choice(self.api.claims().cloned().collect::<Vec<_>>());
        let (machine, disk) = (self.dice.usize(self.machines()), self.dice.usize(0..2));
        match (self.dice.u8(..100), workload, claim) {
            (0..18, Some(workload), _) => self.delete_workload(&workload),
            (18..28, Some(workload), _) => self.restart_pod(workload),
            (28..33, _, Some(claim)) => self.grow_claim(claim),
            (33..36, _, Some(claim)) => {
                self.edit_claim(&claim.key, |claim| claim.record = None);
                self.users.wiped.insert(claim.uid, self.now);
                self.owe_record(&claim.key);
            }
            (36..39, ..) => self.change_disk(machine, disk, 20),
            (39, ..) => self.change_disk(machine, disk, -10),
            (40..43, ..) => self.kill_extender(),
            (43..47, ..) => self.kill_scheduler(),
            (47..52, ..) => {
                let kind = self.dice.choice(WATCHED).unwrap();
                self.drop_watch(kind);
            }
            _ => self.create_workload(),
        }
    }

    pub fn owe_record(&mut self, claim: &Key) {
        self.users.workloads.values_mut().filter(|it| it.pod.uses(claim)).for_each(|it| it.records_owed.push(self.now));
    }

    pub fn fresh_uid(&mut self) -> Uid {
        self.users.made += 1;
        format!("00000000-0000-0000-0000-{:012}", self.users.made).as_str().into()
    }

    fn scale(&mut self, key: Key, replicas: u64) {
        let set = StatefulSet {
            is_replicated: false,
            ordinals: 0..replicas,
            template: Pod::new(key.clone()).into(),
            claims: [].into(),
            partition: 0,
            fixed: Shared::default(),
        };
        self.write(kinds::STATEFUL_SETS, key, Some(Object::StatefulSet(set)));
    }

    fn create_workload(&mut self) {
        let app = self
            .dice
            .choice(["by-host", "by-host", "by-zone", "spread", "spread", "plain", "plain", "urgent"])
            .unwrap();
        let set = Key::new("ns", &*format!("{app}-{}", self.users.made));
        let key = Key::new("ns", &*format!("{}-0", set.name));
        let (class, ephemeral, uid) = (self.dice.choice(CLASSES).unwrap(), self.chance(30), self.fresh_uid());
        let mut claims = Vec::new();
        for index in 0..self.dice.choice([1, 1, 1, 2]).unwrap() {
            let spec = Shared::new(ClaimSpec {
                class: Some(class.into()),
                bytes: self.dice.u64(1..=4) * 10 * GI,
                ..ClaimSpec::default()
            });
            let claim = Claim {
                pending: false,
                key: Key::new("ns", &*format!("{}-v{index}", key.name)),
                uid: self.fresh_uid(),
                version: 0,
                created: None,
                spec: spec.clone(),
                selected: None,
                handed_over: false,
                volume: None,
                owner: ephemeral.then(|| Box::new(Owner { name: key.name.clone(), uid })),
                controller_ref: None,
                terminating: false,
                lost: false,
                record: None,
                resize: None,
                resizing_since: None,
            };
            note!(self, "user makes {}: {}Gi of {class}, ephemeral {ephemeral}", claim.key, spec.bytes / GI);
            claims.push(ClaimUse { name: claim.key.name.clone(), template: ephemeral.then_some(spec) });
            self.write(kinds::CLAIMS, claim.key.clone(), Some(Object::Claim(claim)));
        }
        let controller = if self.chance(50) { Controller::StatefulSet } else { Controller::Other };
        if controller == Controller::StatefulSet {
            self.scale(set, 1);
        }
        let requests = self.some_requests();
        self.create_pod(Pod {
            uid,
            controller,
            requests,
            labels: [(APP, app)].into_iter().collect(),
            priority: if app == "urgent" { 10 } else { 0 },
            may_preempt: true,
            claims: claims.into(),
            rules: Shared::new(rules_of(app)),
            ..Pod::new(key)
        });
    }

    fn create_pod(&mut self, mut pod: Pod) {
        pod.pending.iter_mut().for_each(|pending| pending.created = Some(self.now));
        let key = pod.key.clone();
        // After its hold has ended, a pod counts again only once Berth hears of its return.
        let lapsed =
            |it: &Workload| it.absent_since.is_some_and(|since| since + ABSENT_POD_HOLD < self.now + LONGEST_DELAY);
        let was_unheld = self.users.workloads.get(&key).is_some_and(|it| lapsed(it) || self.may_be_unrecorded(it));
        let workload = Workload {
            pod: pod.clone(),
            absent_since: None,
            chosen_at: self.users.workloads.get(&key).map_or(Time::LONG_AGO, |it| it.chosen_at),
            was_given_room: false,
            returned_at: if was_unheld { self.now } else { Time::LONG_AGO },
            records_owed: vec![self.now],
            leave: self.users.workloads.get(&key).and_then(|it| it.leave).map(|it| it.on_return(self.now)),
        };
        self.users.workloads.insert(key.clone(), workload);
        self.write(kinds::PODS, key.clone(), Some(Object::Pod(pod)));
        self.enqueue(key);
    }

    pub fn evict(&mut self, pod: &Key) {
        note!(self, "{pod} is evicted");
        self.tally.evictions += 1;
        self.delete_pod(pod.clone(), |_| {});
    }

    /// `then` runs once the pod is gone. A bound pod terminates first, and the kubelet marks it finished.
    pub fn delete_pod(&mut self, key: Key, then: impl FnOnce(&mut Self) + 'static) {
        let Some(pod) = self.api.pod(&key).filter(|pod| !pod.terminating).cloned() else { return };
        note!(self, "{key} is deleted");
        self.note_departure(&pod);
        self.note_leaving(&pod);
        self.edit_pod(&key, |pod| pod.terminating = true);
        self.stir_scheduler();
        let longest_stop = self.dice.choice([20, 2000, 6000]).unwrap();
        self.after(if pod.node.is_some() { 0..longest_stop } else { 0..1 }, move |world| {
            world.edit_pod(&key, |pod| pod.finished = pod.node.is_some());
            world.write(kinds::PODS, key.clone(), None);
            note!(world, "{key} is gone");
            world.scheduler.assumed.remove(&key);
            world.stir_scheduler();
            world.stir_rival();
            let Some(workload) = world.users.workloads.get_mut(&key) else { return };
            workload.note_stop(world.now);
            if pod.claims[0].template.is_some() { world.delete_claims(&key) } else { then(world) }
        });
    }

    pub fn note_departure(&mut self, pod: &Pod) {
        self.users.departures.insert(pod.labels.get(&APP.into()).unwrap().clone(), self.now);
    }

    fn delete_workload(&mut self, key: &Key) {
        let owned = key.clone();
        match self.api.pod(key) {
            Some(_) => self.delete_pod(key.clone(), move |world| world.delete_claims(&owned)),
            None => self.delete_claims(key),
        }
    }

    fn delete_claims(&mut self, workload: &Key) {
        let pod = self.users.workloads.remove(workload).unwrap().pod;
        self.note_change(workload);
        self.note_pod_change(&pod);
        self.note_departure(&pod);
        for key in pod.claim_keys().collect::<Vec<_>>() {
            let pod = pod.clone();
            self.after(1..300, move |world| {
                let uid = world.api.claim(&key).unwrap().uid;
                note!(world, "{key} is deleted");
                world.note_pod_change(&pod);
                world.note_departure(&pod);
                world.edit_claim(&key, |claim| claim.terminating = true);
                world.write(kinds::CLAIMS, key, None);
                world.after(5..100, move |world| world.release(uid));
            });
        }
    }

    /// The pod comes back under its name, sooner or later, unless its claims are deleted meanwhile.
    pub fn restart_pod(&mut self, key: Key) {
        let away = if self.chance(70) { 1..3000 } else { 3000..40_000 };
        self.delete_pod(key.clone(), move |world| {
            world.after(away, move |world| {
                let Some(pod) = world.users.workloads.get(&key).map(|workload| workload.pod.clone()) else { return };
                note!(world, "{key} returns");
                world.note_departure(&pod);
                let uid = world.fresh_uid();
                world.create_pod(Pod { uid, ..pod });
            });
        });
    }

    /// The kubelet fails the pod, and its controller replaces it.
    pub fn fail_pod(&mut self, key: Key) {
        let Some(pod) = self.api.pod(&key).filter(|it| it.is_running() && it.claims[0].template.is_none()).cloned()
        else {
            return;
        };
        note!(self, "the kubelet evicts {key}");
        self.note_departure(&pod);
        self.note_leaving(&pod);
        self.users.workloads.get_mut(&key).unwrap().note_stop(self.now);
        self.edit_pod(&key, |pod| pod.finished = true);
        self.stir_scheduler();
        self.stir_rival();
        self.after(10..1500, move |world| {
            if world.api.pod(&key).is_some_and(|it| it.uid == pod.uid) {
                world.restart_pod(key);
            }
        });
    }

    /// The pod goes for good, and its claims stay.
    pub fn scale_down(&mut self, key: Key) {
        if self.api.pod(&key).is_some_and(|it| it.is_running() && it.controller == Controller::StatefulSet) {
            note!(self, "{key} is scaled away");
            let set = Key::new("ns", key.name.strip_suffix("-0").unwrap());
            self.scale(set, 0);
            self.delete_pod(key.clone(), |_| {});
            self.users.workloads.get_mut(&key).unwrap().leave = None;
        }
    }

    fn grow_claim(&mut self, claim: Claim) {
        let Some(volume) = claim.volume.as_ref().and_then(|name| self.api.volume(name)) else { return };
        if volume.bytes != claim.spec.bytes {
            return;
        }
        // Sometimes Ti is typed for Gi.
        let bytes = if self.chance(20) { claim.spec.bytes << 10 } else { claim.spec.bytes + 10 * GI };
        let version =
            self.edit_claim(&claim.key, |claim| claim.spec = Shared::new(ClaimSpec { bytes, ..(*claim.spec).clone() }));
        self.users.grown.insert(claim.uid, self.now);
        note!(self, "user grows {} to {}Gi ({version:?})", claim.key, bytes / GI);
        for name in [claim.uid, mirror_of(claim.uid)] {
            let machine = self.storage.disks.volumes.get(&name).map(|it| it.node);
            machine.into_iter().for_each(|machine| self.disturb(machine, Excuse::Resize, Duration::ZERO));
        }
        self.after(20..800, move |world| world.resize(claim.key, claim.uid));
    }
}
