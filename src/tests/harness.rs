//! A cluster's objects, the core that watches them, and a clock.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};

use super::kit::autoscalers::Autoscaler;
use super::kit::objects::*;
use crate::cluster::{resource_of, resources};
use crate::diagnostics::{claim_problems, classes_of, pool_usages};
use crate::placement::State;
use crate::placement::effects::{Effect, Outcome, Wake};
use crate::placement::filters::{Facts, Reason};
use crate::placement::index::{ClaimRead, Found, Listed, View};
use crate::placement::model::{
    Autoscalers, Key, Kind, Object, Pod, Policies, ReservationNote, ReservationPods, SmallestSample, Time, Uid, kinds,
};
use crate::placement::verbs::{Candidate, Request};

pub const CURRENT: View = View::Current { until: Time::NEVER };
pub const NODE_NAMES: [&str; 4] = ["a", "b", "c", "d"];
const TICK: Duration = Duration::from_millis(100);

pub type Step = fn(&mut Cluster);

pub struct Cluster {
    pub state: State,
    pub now: Time,
    /// Each write that the core has asked for, such as `record db-data`, `wake db-data` or `wake-pod db`.
    pub writes: Vec<String>,
    /// How often the core has asked for an offer's claims to be read.
    pub reads: usize,
    /// Whether the API server rejects writes to a claim, or a reservation pod.
    pub rejects: fn(&Key) -> bool,
    objects: BTreeMap<(Kind, Key), Json>,
    version: u64,
}

pub fn key(kind: Kind, name: &str) -> Key {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    let namespaced = resources().any(|resource| resource.kind == kind && resource.namespaced);
    if namespaced { Key::new(namespace, name) } else { Key::global(name) }
}

fn decode(Json(json): &Json) -> (Kind, Key, Object) {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let resource =
        resource_of(&text(&json["apiVersion"]), &text(&json["kind"]), &text(&json["metadata"]["name"])).unwrap();
    let decoded = resource.decode(&json.to_string()).unwrap();
    (resource.kind, decoded.key, decoded.object)
}

pub fn as_pod(json: &Json) -> Pod {
    let (_, _, Object::Pod(pod)) = decode(json) else { panic!("not a pod: {json:?}") };
    pod
}

/// Setting up, and the passing of time.
impl Cluster {
    /// `config` is the text of a configuration file.
    pub fn new(config: &str, objects: impl IntoIterator<Item = Json>) -> Self {
        let mut cluster = Self {
            state: State::new(crate::config::parse(config).unwrap()),
            now: "2030-01-01T00:00:00Z".parse::<jiff::Timestamp>().unwrap().into(),
            writes: Vec::new(),
            reads: 0,
            rejects: |_| false,
            objects: BTreeMap::new(),
            version: 0,
        };
        objects.into_iter().for_each(|object| drop(cluster.put_unseen(object)));
        cluster.restart();
        cluster
    }

    /// Nodes `a`, `b` and so on with this much free in TopoLVM's device class `ssd`, which the class `fast` draws on.
    pub fn topolvm(free: &[u64]) -> Self {
        Self::configured("", free)
    }

    pub fn configured(config: &str, free: &[u64]) -> Self {
        let nodes = NODE_NAMES.iter().zip(free).map(|(name, free)| node(name).reporting("ssd", *free));
        let fast = class("fast", "topolvm.io", json!({"topolvm.io/device-class": "ssd"}));
        Self::new(config, nodes.chain([fast, namespace("default")]))
    }

    /// Restarts with reservation pods in the namespace `berth`, against these schedulers.
    pub fn holding_against(mut self, schedulers: &[&str]) -> Self {
        let schedulers = schedulers.iter().copied().map(Into::into).collect();
        let reservation_pods = ReservationPods::Kept { namespace: "berth".into(), schedulers, owner: None };
        self.state = State::new(Policies { reservation_pods, ..self.state.index().policies().clone() });
        self.restart();
        self
    }

    /// Restarts with asks in the namespace `berth`.
    pub fn scaled_by(mut self, autoscaler: Autoscaler) -> Self {
        let autoscaler = serde_json::from_value(json!(autoscaler.name())).unwrap();
        let node_marks = Autoscalers::matching(|it| Some(it) == autoscaler);
        self.state = State::new(Policies {
            autoscaler,
            node_marks,
            removes_node_marks: true,
            ..self.state.index().policies().clone()
        });
        self.holding_against(&[])
    }

    /// Restarts behind a scheduler that shows it only the first nodes.
    pub fn sampled(mut self, nodes: usize) -> Self {
        self.state =
            State::new(Policies { smallest_sample: SmallestSample(nodes), ..self.state.index().policies().clone() });
        self.restart();
        self
    }

    pub fn restart(&mut self) {
        self.restart_without(None);
    }

    /// The list of the `slow` kind does not end until [`Self::list`] is called.
    pub fn restart_without(&mut self, slow: Option<Kind>) {
        self.state = State::new(self.state.index().policies().clone());
        resources().for_each(|resource| self.set_view(resource.kind, View::Unlisted));
        let prompt = || resources().map(|resource| resource.kind).filter(|kind| Some(*kind) != slow);
        prompt().for_each(|kind| self.deliver_list(kind));
        prompt().for_each(|kind| self.set_view(kind, CURRENT));
    }

    pub fn list(&mut self, kind: Kind) {
        self.deliver_list(kind);
        self.set_view(kind, CURRENT);
    }

    fn deliver_list(&mut self, kind: Kind) {
        let mut listed = Listed::default();
        for (_, key, object) in self.objects.iter().filter(|((own, _), _)| *own == kind).map(|(_, json)| decode(json)) {
            listed.insert(&key);
            self.state.put(kind, key, object, self.now);
        }
        self.state.retain(kind, listed, self.now);
        self.set_view(kind, View::Listed);
    }

    pub fn set_view(&mut self, kind: Kind, view: View) {
        self.state.set_view(kind, view, self.now);
    }

    pub fn wait(&mut self, seconds: u64) {
        self.audit();
        let end = self.now + Duration::from_secs(seconds);
        while self.now < end {
            self.tick();
        }
    }

    /// Lets time pass, and returns the writes that are not records.
    pub fn writes_within(&mut self, seconds: u64) -> Vec<String> {
        self.writes.clear();
        self.wait(seconds);
        self.writes.iter().filter(|write| !write.starts_with("record")).cloned().collect()
    }

    pub fn tick(&mut self) {
        self.now = self.now + TICK;
        while self.state.review_next_waiter(self.now) {}
        for effect in self.state.effects(self.now) {
            self.carry_out(effect);
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::ReadOffer(offer, claims) => {
                self.reads += 1;
                let reads = Vec::from_iter(claims.into_iter().map(|claim| self.read_claim(claim)));
                self.state.offer_read(offer, self.now, Some(&reads), self.now);
            }
            Effect::Record(write) => {
                self.writes.push(format!("record {}", write.claim.name));
                let allowed = !(self.rejects)(&write.claim);
                if allowed {
                    self.edit(kinds::CLAIMS, &write.claim.to_string(), |it| {
                        it.annotation(RECORD, write.record.to_json())
                    });
                }
                if !allowed {
                    self.state.record_refused(&write.claim.namespace, self.now);
                }
                self.state.record_written(write, allowed.then_some(self.version), self.now);
            }
            Effect::WakeClaim(Wake { object: claim, .. }) => {
                self.writes.push(format!("wake {}", claim.name));
                self.state
                    .claim_woken(&if (self.rejects)(&claim) { Outcome::Failed } else { Outcome::Written }, self.now);
            }
            Effect::WakePod(Wake { object: pod, if_version: None, .. }) => {
                self.writes.push(format!("wake-pod {}", pod.name))
            }
            Effect::WakePod(Wake { object: pod, .. }) => self.writes.push(format!("renominate {}", pod.name)),
            Effect::Unmark(Wake { object: pod, if_version, .. }) => {
                self.writes.push(format!("unmark {}{}", pod.name, if_version.map_or("", |_| " and its nomination")));
            }
            Effect::Steer(Wake { object: pod, .. }, node) => {
                self.writes.push(format!("steer {} to {node}", pod.name));
                if !(self.rejects)(&pod) {
                    self.edit(kinds::PODS, &pod.to_string(), |it| it.nominated_to(&node));
                }
            }
            Effect::Reserve(pod) => {
                self.writes.push(format!("reserve {} against {}", pod.note.pod, pod.scheduler));
                if (self.rejects)(&pod.key) {
                    let refusal = Outcome::Refused("the quota is used up".into());
                    return self.state.reservation_pod_written(&pod.key, &pod.note, refusal, self.now);
                }
                let spec = json!({"schedulerName": pod.scheduler, "schedulingGates": [{"name": "gate"}]});
                self.put(object("v1", "Pod", &pod.key.to_string()).spec(spec));
                self.nominate(&pod.key, &pod.note);
            }
            Effect::Renew(pod, note) => {
                self.writes.push(format!("renew {}", note.pod));
                self.nominate(&pod, &note);
            }
            Effect::Release(pod, _, note) => {
                self.writes.push(format!("release {}", note.pod));
                self.delete(kinds::PODS, &pod.to_string());
                self.state.reservation_pod_written(&pod, &note, Outcome::Written, self.now);
            }
            Effect::Nudge(_) => self.writes.push("nudge".into()),
        }
    }

    fn nominate(&mut self, pod: &Key, note: &ReservationNote) {
        self.edit(kinds::PODS, &pod.to_string(), |it| it.annotation(HOLD, note.to_json()).nominated_to(&note.node));
        self.state.reservation_pod_written(pod, note, Outcome::Written, self.now);
    }

    fn read_claim(&self, claim: Key) -> ClaimRead {
        let found = match self.objects.get(&(kinds::CLAIMS, claim.clone())).map(decode) {
            Some((_, _, Object::Claim(found))) => Some(Found::from(&found)),
            _ => None,
        };
        ClaimRead { claim, found }
    }

    fn audit(&mut self) {
        assert_eq!(self.state.audit(usize::MAX, self.now), 0, "derived state differs from the objects");
    }
}

/// Changes to objects.
impl Cluster {
    pub fn get(&self, kind: Kind, name: &str) -> Json {
        self.objects[&(kind, key(kind, name))].clone()
    }

    pub fn all(&self, kind: Kind) -> Vec<Json> {
        self.objects.iter().filter(|((own, _), _)| *own == kind).map(|(_, json)| json.clone()).collect()
    }

    pub fn put(&mut self, json: Json) {
        let (kind, key, object) = self.put_unseen(json);
        self.state.put(kind, key, object, self.now);
    }

    /// A change that the watch has yet to deliver.
    pub fn put_unseen(&mut self, json: Json) -> (Kind, Key, Object) {
        self.version += 1;
        let created = json.0["metadata"].get("creationTimestamp").cloned().unwrap_or(json!(self.now));
        let json = json.meta(json!({"resourceVersion": self.version.to_string(), "creationTimestamp": created}));
        let (kind, key, object) = decode(&json);
        self.objects.insert((kind, key.clone()), json);
        (kind, key, object)
    }

    pub fn edit(&mut self, kind: Kind, name: &str, change: impl FnOnce(Json) -> Json) {
        self.put(change(self.get(kind, name)));
    }

    pub fn delete(&mut self, kind: Kind, name: &str) {
        self.delete_unseen(kind, name);
        self.state.remove(kind, &key(kind, name), self.now);
    }

    pub fn delete_unseen(&mut self, kind: Kind, name: &str) {
        self.objects.remove(&(kind, key(kind, name))).unwrap();
    }

    pub fn report(&mut self, node: &str, gib: u64) {
        self.edit(kinds::NODES, node, |node| node.reporting("ssd", gib));
    }

    /// Creates the pod and its claim `<name>-data`.
    pub fn submit(&mut self, pod: Json, class: &str, gib: u64) -> Json {
        let mut claim = claim(&format!("{}-data", pod.name()), class, gib);
        if pod.0["spec"]["volumes"][0].get("ephemeral").is_some() {
            claim = claim.meta(json!({"ownerReferences": [{"kind": "Pod", "name": pod.0["metadata"]["name"]}]}));
        }
        self.put(pod.clone());
        self.put(claim);
        self.get(kinds::PODS, &pod.name())
    }

    pub fn pin(&mut self, claim: &str, node: &str) {
        self.edit(kinds::CLAIMS, claim, |claim| claim.pinned_to(node));
    }

    /// Leaves the pod unbound, and its claim pinned without a volume.
    pub fn place(&mut self, pod: Json, class: &str, gib: u64, node: &str) {
        let pod = self.submit(pod, class, gib);
        self.pin(&format!("{}-data", pod.name()), node);
    }

    /// Makes the volume `pv-<claim>` for a pinned claim. The driver's report stays as it is.
    pub fn provision(&mut self, claim: &str) {
        self.provision_as(claim, |volume| volume);
    }

    pub fn provision_as(&mut self, claim: &str, change: impl FnOnce(Json) -> Json) {
        let volume = change(self.volume_for(&self.get(kinds::CLAIMS, claim)));
        let name = volume.0["metadata"]["name"].clone();
        self.put(volume);
        self.edit(kinds::CLAIMS, claim, |claim| claim.spec(json!({"volumeName": name})));
    }

    /// What the provisioner would make for a pinned claim.
    pub fn volume_for(&self, claim: &Json) -> Json {
        let (meta, spec) = (&claim.0["metadata"], &claim.0["spec"]);
        let uid = meta.get("uid").cloned().unwrap_or_else(|| json!(Uid::derived(&key(kinds::CLAIMS, &claim.name()))));
        let class = self.get(kinds::CLASSES, spec["storageClassName"].as_str().unwrap());
        let node = self.get(kinds::NODES, meta["annotations"][SELECTED_NODE].as_str().unwrap());
        let [name, driver, host] = [&meta["name"], &class.0["provisioner"], &node.0["metadata"]["labels"][HOSTNAME]]
            .map(|it| it.as_str().unwrap());
        volume_for(&format!("pv-{name}"), &claim.clone().meta(json!({"uid": uid})).0, driver, (HOSTNAME, host))
    }

    /// Leaves the pod bound, with a volume.
    pub fn run(&mut self, pod: Json, class: &str, gib: u64, node: &str) {
        let name = pod.name();
        self.place(pod, class, gib, node);
        self.provision(&format!("{name}-data"));
        self.edit(kinds::PODS, &name, |pod| pod.bound_to(node));
    }
}

/// Questions. A verdict has a word for each node, in the order of their names: `ok`, or the code of its refusal.
impl Cluster {
    /// A dry run, which takes no offer.
    pub fn verdict(&mut self, pod: &Json) -> String {
        self.verdict_of(pod, true)
    }

    /// The scheduler's own call. Time passes if the core wants to wait.
    pub fn filter(&mut self, pod: &Json) -> String {
        for (claim, expected) in self.state.index().claims_to_confirm(&as_pod(pod)) {
            let read = self.read_claim(claim);
            self.state.confirm(read, expected, self.now);
        }
        self.verdict_of(pod, false)
    }

    fn verdict_of(&mut self, pod: &Json, dry_run: bool) -> String {
        let mut names = self.node_names();
        names.truncate(self.state.index().policies().smallest_sample.0);
        let refusals = self.ask(pod, dry_run, |state, request, now| state.filter(request, &names, now)).refusals;
        (0..names.len()).map(|index| refusals.get(index).copied().flatten().map_or("ok", Reason::code)).join(" ")
    }

    pub fn reasons(&mut self, pod: &Json) -> Vec<String> {
        let names = self.node_names();
        self.ask(pod, true, |state, request, now| state.filter(request, &names, now)).reasons.into_values().collect()
    }

    /// The nodes on which evicting these pods is of use.
    pub fn preempt<'a>(&mut self, pod: &Json, candidates: &[(&'a str, &[&str])]) -> Vec<&'a str> {
        let uids = |victims: &[&str]| victims.iter().map(|name| Uid::derived(&key(kinds::PODS, name))).collect();
        let asked = Vec::from_iter(candidates.iter().map(|(node, victims)| Candidate {
            node,
            victims: uids(victims),
            pdb_violations: 0,
        }));
        let useful = self.ask(pod, false, |state, request, now| state.preempt(request, &asked, now));
        candidates.iter().zip(useful).filter_map(|((node, _), useful)| useful.then_some(*node)).collect()
    }

    pub fn scores(&self, pod: &Json) -> Vec<u8> {
        self.scores_of(pod, &self.node_names())
    }

    pub fn scores_of(&self, pod: &Json, nodes: &[String]) -> Vec<u8> {
        crate::placement::verbs::scores(self.facts(), &as_pod(pod), &self.state.index().nodes().ids(nodes))
            .unwrap_or_default()
    }

    /// The largest claim of the class that a node is passed for, in whole GiB.
    pub fn room(&mut self, class: &str, node: &str) -> u64 {
        let sizes = Vec::from_iter(1..=1024);
        let mut passes = |gib: u64| {
            let pod = asking(&[(class, gib)]);
            self.ask(&pod, true, |state, request, now| state.filter(request, &[node], now)).reasons.is_empty()
        };
        sizes.partition_point(|gib| passes(*gib)) as u64
    }

    /// Each pool that people are shown: its name, its size in GiB and its classes.
    pub fn pools(&self) -> Vec<String> {
        let classes = |id| classes_of(self.facts(), id).map(|entry| &entry.class.name).join(",");
        let rows = pool_usages(self.facts()).map(|it| format!("{} {} {}", it.key.name, it.size >> 30, classes(it.id)));
        rows.sorted().collect()
    }

    pub fn facts(&self) -> Facts<'_> {
        self.state.facts(self.now)
    }

    pub fn open_offers(&self) -> usize {
        self.facts().reservations.offers().count()
    }

    pub fn problems(&self) -> Vec<String> {
        claim_problems(self.facts()).iter().map(|it| format!("{} {}", it.kind.code(), it.claim.name)).collect()
    }

    /// Null if the claim has none.
    pub fn record(&self, claim: &str) -> Value {
        let text = self.get(kinds::CLAIMS, claim).0["metadata"]["annotations"][RECORD].take();
        text.as_str().map_or(Value::Null, |text| serde_json::from_str(text).unwrap())
    }

    fn ask<T>(&mut self, pod: &Json, dry_run: bool, verb: impl Fn(&mut State, Request<'_>, Time) -> Option<T>) -> T {
        self.audit();
        let (pod, arrived) = (as_pod(pod), self.now);
        loop {
            if let Some(answer) = verb(&mut self.state, Request { pod: &pod, arrived, dry_run }, self.now) {
                return answer;
            }
            assert!(self.now.since(arrived) < Duration::from_secs(2), "the scheduler is kept waiting");
            self.tick();
        }
    }

    fn node_names(&self) -> Vec<String> {
        self.objects.keys().filter(|(kind, _)| *kind == kinds::NODES).map(|(_, key)| key.name.to_string()).collect()
    }
}
