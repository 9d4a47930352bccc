//! Writes the reservation pods, which reserve a pod's requests against other schedulers. None of them can ever run.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::{Value, json};

use super::Cluster;
use super::api::Error;
use super::idle_pods::{GATE, IdlePods, idle_spec, with_fields};
use super::objects::HOLD_ANNOTATION;
use crate::placement::effects::{Outcome, ReservationPod};
use crate::placement::model::{CPU, Key, MEMORY, NO_SUCH_NODE, POD_COUNT, Requests, ReservationNote, Uid};

/// A part of a reservation pod that a quota or a policy may object to, in the order in which parts are given up.
#[derive(Clone, Copy, PartialEq, derive_more::Display)]
enum Part {
    #[display("host ports")]
    Ports,
    #[display("priority")]
    Priority,
    #[display("extended resources")]
    OtherResources,
    #[display("CPU and memory")]
    Basics,
}

/// The parts that a reservation pod with these requests has, and could do without.
fn parts_of(requests: &Requests, priority: i32) -> impl Iterator<Item = Part> {
    let of_amounts = requests.amounts.iter().filter_map(|(resource, _)| part_of(resource));
    let of_amounts = Vec::from_iter(of_amounts);
    [Part::Ports, Part::Priority, Part::OtherResources, Part::Basics].into_iter().filter(move |part| match part {
        Part::Ports => !requests.ports.is_empty(),
        // Without its class, a pod of negative priority would hold more than it should.
        Part::Priority => priority > 0,
        _ => of_amounts.contains(part),
    })
}

fn part_of(resource: &str) -> Option<Part> {
    match resource {
        POD_COUNT => None,
        CPU | MEMORY => Some(Part::Basics),
        _ => Some(Part::OtherResources),
    }
}

/// The spec of an idle pod with these requests, less the parts that are left out.
fn spec(requests: &Requests, left_out: &[Part]) -> Value {
    let is_kept = |resource| part_of(resource).is_some_and(|part| !left_out.contains(&part));
    let no_ports = BTreeSet::new();
    let ports = if left_out.contains(&Part::Ports) { &no_ports } else { &requests.ports };
    idle_spec(requests.amounts.iter().filter(|(resource, _)| is_kept(resource)), ports.iter())
}

impl Cluster {
    fn reservation_pods(&self) -> Option<IdlePods<'_>> {
        IdlePods::new(self, "hold")
    }

    /// Creates a reservation pod, and nominates it to its node.
    pub(super) async fn reserve(&self, pod: ReservationPod) {
        let Some(pods) = self.reservation_pods() else { return };
        let mut note = pod.note.clone();
        let manifest = |left_out: &[Part], why: Option<&Error>| {
            note.shortfall = why.map(|why| format!("without its {}, as {why}", left_out.iter().join(" and ")));
            let priority_class = if left_out.contains(&Part::Priority) { None } else { pod.priority_class.as_ref() };
            let own = json!({
                "schedulerName": pod.scheduler,
                "schedulingGates": [{"name": GATE}],
                "priorityClassName": priority_class,
            });
            (json!({HOLD_ANNOTATION: note.to_json()}), with_fields(spec(&pod.requests, left_out), own))
        };
        let result = match create(&pods, &pod.key, parts_of(&pod.requests, pod.priority).collect(), manifest).await {
            Ok(()) => nominate(&pods, &pod.key, &note).await,
            Err(error) => Err(error),
        };
        self.report(&pod.key, &note, result);
    }

    /// Writes a reservation pod's note and nomination again.
    pub(super) async fn renew(&self, key: Key, note: ReservationNote) {
        let Some(pods) = self.reservation_pods() else { return };
        self.report(&key, &note, nominate(&pods, &key, &note).await);
    }

    /// Deletes a reservation pod.
    pub(super) async fn release(&self, key: Key, uid: Uid, note: ReservationNote) {
        let Some(pods) = self.reservation_pods() else { return };
        self.report(&key, &note, pods.delete(&key, Some(uid)).await);
    }

    /// Creates and deletes a pod with these requests, so that schedulers see resources freed and retry their pods.
    /// Its name is always the same, so one that a crash has left behind goes with the next nudge.
    pub(super) async fn nudge(&self, requests: Requests) {
        let namespace = self.with(|state, _| state.index().policies().reservation_pods.namespace().cloned());
        let Some((pods, namespace)) = self.reservation_pods().zip(namespace) else { return };
        let key = Key::new(namespace, "nudge");
        let manifest = |left_out: &[Part], _: Option<&Error>| {
            (json!({}), with_fields(spec(&requests, left_out), json!({"nodeName": NO_SUCH_NODE})))
        };
        let created = create(&pods, &key, parts_of(&requests, 0).collect(), manifest).await;
        if created.err().is_none_or(|error| error.is_conflict()) {
            let _counted = pods.delete(&key, None).await;
        }
    }

    /// Tells the core how a write of a reservation pod ended. A conflict counts as written.
    fn report(&self, key: &Key, note: &ReservationNote, result: Result<(), Error>) {
        let outcome = match result {
            Err(error) if error.is_refusal() => Outcome::Refused(error.to_string()),
            Err(error) if !error.is_conflict() => Outcome::Failed,
            _ => Outcome::Written,
        };
        self.with(|state, now| state.reservation_pod_written(key, note, outcome, now));
        self.wake_housekeeping();
    }
}

/// Creates a pod, leaving out as few of `parts` as will get it admitted. `manifest` gets the parts to leave out and the
/// first refusal, and returns the pod's annotations and its spec.
async fn create(
    pods: &IdlePods<'_>,
    key: &Key,
    parts: Vec<Part>,
    mut manifest: impl FnMut(&[Part], Option<&Error>) -> (Value, Value),
) -> Result<(), Error> {
    let owners = pods.owners(&key.namespace).await?;
    let mut first_refusal = None;
    for left_out in parts.into_iter().powerset() {
        let (annotations, spec) = manifest(&left_out, first_refusal.as_ref());
        match pods.create(key, &owners, json!({"labels": {GATE: "true"}, "annotations": annotations}), spec).await {
            Err(error) if error.is_refusal() => _ = first_refusal.get_or_insert(error),
            result => return result,
        }
    }
    first_refusal.map_or(Ok(()), Err)
}

async fn nominate(pods: &IdlePods<'_>, key: &Key, note: &ReservationNote) -> Result<(), Error> {
    let patch = json!({
        "metadata": {"annotations": {HOLD_ANNOTATION: note.to_json()}},
        "status": {"nominatedNodeName": note.node},
    });
    pods.patch_status(key, &patch).await
}
