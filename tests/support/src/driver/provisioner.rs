//! The driver's work: each step is a task that is due at some time, and is tried again if the API server fails it.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use serde_json::{Value, json};

use super::Settings;
use super::source::{Truth, publish};
use crate::api::{Api, ApiError, VOLUMES, annotation, name_of, uid_of};
use crate::kit::disks::Volume;
use crate::kit::objects::{GI, Json, SELECTED_NODE, volume_for};
use crate::workload::requested_bytes;

const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub struct Provisioner {
    pub api: Api,
    pub settings: Settings,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
pub struct State {
    pub disks: Truth,
    /// One sentence for each claim that was sent to a node without room for it.
    pub tries_on_full_disks: Vec<String>,
    pub paused: bool,
    pub stopped: bool,
    /// By due time, then by order of arrival.
    tasks: BTreeMap<(Instant, u64), Task>,
    tasks_ever: u64,
    is_working: bool,
    /// The UIDs of claims with a `Carve` or `Unpin` ahead.
    claims_in_hand: HashSet<String>,
    /// The names of all PVs ever carved, so that a late event about a claim never carves twice.
    carved: HashSet<String>,
}

enum Task {
    Carve { claim_path: String, uid: String },
    Unpin { claim_path: String, uid: String },
    Publish(Json),
    CreateVolume(Value),
    DeleteVolume(String),
    Report { node: String },
}

impl State {
    pub fn is_idle(&self) -> bool {
        self.tasks.is_empty() && !self.is_working
    }

    fn schedule(&mut self, delay: Duration, task: Task) {
        self.tasks_ever += 1;
        self.tasks.insert((Instant::now() + delay, self.tasks_ever), task);
    }
}

impl Provisioner {
    pub fn new(api: Api, settings: Settings) -> Self {
        Self { api, settings, state: Mutex::default(), changed: Condvar::new() }
    }

    /// Reads or changes the state, and lets the worker look at it again.
    pub fn with_state<T>(&self, action: impl FnOnce(&mut State) -> T) -> T {
        let result = action(&mut self.state.lock());
        self.changed.notify_one();
        result
    }

    pub fn on_claim(&self, claim: &Value) {
        if claim["spec"]["storageClassName"] != self.settings.class || node_wanted_by(claim).is_none() {
            return;
        }
        let (uid, namespace) = (uid_of(claim).to_owned(), claim["metadata"]["namespace"].as_str().unwrap());
        let claim_path = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{}", name_of(claim));
        self.with_state(|state| {
            if !state.carved.contains(&volume_name(&uid)) && state.claims_in_hand.insert(uid.clone()) {
                state.schedule(self.settings.carve_delay, Task::Carve { claim_path, uid });
            }
        });
    }

    pub fn on_volume(&self, volume: &Value) {
        if volume["status"]["phase"] != "Released" || volume["spec"]["persistentVolumeReclaimPolicy"] != "Delete" {
            return;
        }
        self.with_state(|state| {
            let erased =
                Vec::from_iter((0..).map_while(|replica| state.disks.erase(&(name_of(volume).to_owned(), replica))));
            if !erased.is_empty() {
                state.schedule(self.settings.volume_delay, Task::DeleteVolume(name_of(volume).to_owned()));
            }
            erased
                .into_iter()
                .for_each(|Volume { node, .. }| state.schedule(self.settings.report_delay, Task::Report { node }));
        });
    }

    pub fn report_later(&self, node: &str) {
        self.with_state(|state| state.schedule(self.settings.report_delay, Task::Report { node: node.to_owned() }));
    }

    pub fn report(&self, node: &str) -> Result<(), ApiError> {
        let reports = self.settings.source.reports(self.settings.class, node, &self.state.lock().disks);
        reports.iter().try_for_each(|object| publish(&self.api, object))
    }

    /// Does the tasks, one at a time, until the state says `stopped`.
    pub fn work(&self) {
        let mut state = self.state.lock();
        while !state.stopped {
            match state.tasks.keys().next().map(|(due, _)| *due).filter(|_| !state.paused) {
                None => self.changed.wait(&mut state),
                Some(due) if due > Instant::now() => drop(self.changed.wait_until(&mut state, due)),
                Some(_) => {
                    let (_, task) = state.tasks.pop_first().unwrap();
                    state.is_working = true;
                    if MutexGuard::unlocked(&mut state, || self.run(&task)).is_err() {
                        state.schedule(RETRY_PAUSE, task);
                    }
                    state.is_working = false;
                }
            }
        }
    }

    fn run(&self, task: &Task) -> Result<(), ApiError> {
        match task {
            Task::Carve { claim_path, uid } => self.carve(claim_path, uid),
            Task::Unpin { claim_path, uid } => {
                self.state.lock().claims_in_hand.remove(uid);
                let patch = json!({"metadata": {"annotations": {SELECTED_NODE: null}}});
                tolerate(404, self.api.call("PATCH", claim_path, Some(&patch))).map(drop)
            }
            Task::Publish(object) => publish(&self.api, object),
            Task::CreateVolume(volume) => tolerate(409, self.api.call("POST", VOLUMES, Some(volume))).map(drop),
            Task::DeleteVolume(name) => {
                tolerate(404, self.api.call("DELETE", &format!("{VOLUMES}/{name}"), None)).map(drop)
            }
            Task::Report { node } => self.report(node),
        }
    }

    fn carve(&self, claim_path: &str, uid: &str) -> Result<(), ApiError> {
        let claim = tolerate(404, self.api.call("GET", claim_path, None))?.filter(|claim| uid_of(claim) == uid);
        let mut state = self.state.lock();
        let Some((claim, node)) = claim.as_ref().and_then(|claim| Some((claim, node_wanted_by(claim)?))) else {
            state.claims_in_hand.remove(uid);
            return Ok(());
        };
        let bytes = requested_bytes(claim);
        let Some(places) = self.settings.source.place(&state.disks, node, bytes) else {
            let free: Vec<_> = state.disks.free(&node.to_owned()).iter().map(|free| free / i128::from(GI)).collect();
            state.tries_on_full_disks.push(format!(
                "{} wants {}Gi of {free:?}Gi on {node}",
                name_of(claim),
                bytes / GI
            ));
            state.schedule(Duration::ZERO, Task::Unpin { claim_path: claim_path.to_owned(), uid: uid.to_owned() });
            return Ok(());
        };
        state.claims_in_hand.remove(uid);
        state.carved.insert(volume_name(uid));
        state.schedule(self.settings.volume_delay, Task::CreateVolume(self.persistent_volume(claim, &places)));
        for (replica, (node, group)) in places.into_iter().enumerate() {
            let volume = Volume { node, group, bytes };
            if let Some(object) = self.settings.source.replica_object(&volume_name(uid), &volume) {
                state.schedule(self.settings.volume_delay * 3, Task::Publish(object));
            }
            state.schedule(self.settings.report_delay, Task::Report { node: volume.node.clone() });
            state.disks.carve((volume_name(uid), replica), volume);
        }
        Ok(())
    }

    fn persistent_volume(&self, claim: &Value, places: &[(String, usize)]) -> Value {
        let (source, uid, (node, group)) = (self.settings.source, uid_of(claim), &places[0]);
        let made = volume_for(&volume_name(uid), claim, source.provisioner(), (source.topology_key(), node));
        let csi = json!({"volumeHandle": uid, "volumeAttributes": source.volume_attributes(*group)});
        let spec = json!({"csi": csi, "nodeAffinity": source.node_affinity(places.iter().map(|(node, _)| node))});
        made.annotation("pv.kubernetes.io/provisioned-by", source.provisioner()).spec(spec).0
    }
}

/// The selected node of a claim that still needs a volume.
fn node_wanted_by(claim: &Value) -> Option<&str> {
    let is_waiting = claim["spec"]["volumeName"].is_null() && claim["metadata"]["deletionTimestamp"].is_null();
    annotation(claim, SELECTED_NODE).filter(|_| is_waiting)
}

fn volume_name(claim_uid: &str) -> String {
    format!("pvc-{claim_uid}")
}

fn tolerate(status: u16, outcome: Result<Value, ApiError>) -> Result<Option<Value>, ApiError> {
    match outcome {
        Err(error) if error.status() == Some(status) => Ok(None),
        outcome => outcome.map(Some),
    }
}
