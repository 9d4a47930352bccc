//! Writes the pods that hold room against other schedulers. None of them can ever run.

use std::collections::BTreeMap;

use http::Method;
use itertools::Itertools;
use serde_json::{Value, json};

use super::api::{Api, Error};
use super::objects::HOLD_ANNOTATION;
use super::store::{WRITE_DEADLINE, path_of};
use super::{Cluster, Store};
use crate::manifest::{Meta, ResourceList};
use crate::placement::effects::{Outcome, ReservationPod};
use crate::placement::model::{
    CPU, HoldNote, Key, MEMORY, NO_SUCH_NODE, Name, POD_COUNT, Requests, ReservationPods, Uid, kinds,
};
use crate::text::in_url;

/// Both a label and the scheduling gate, which the chart's admission policy asks for.
const RESERVATION: &str = "berth.scheduler/reservation";

/// What a quota or a policy may object to, in the order in which it is given up.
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

/// It meets the restricted pod security profile, unless it has host ports.
fn spec(requests: &Requests, left_out: &[Part]) -> Value {
    let is_kept = |resource| part_of(resource).is_some_and(|part| !left_out.contains(&part));
    // A quota needs both of these stated, and a LimitRange would fill in its defaults.
    let mut amounts = BTreeMap::from([(CPU, 0), (MEMORY, 0)]);
    amounts.extend(requests.amounts.iter().filter(|(resource, _)| is_kept(resource)));
    let amounts = ResourceList::from_iter(amounts);
    let ports = requests.ports.iter().filter(|_| !left_out.contains(&Part::Ports)).map(
        |it| json!({"containerPort": it.port, "hostPort": it.port, "protocol": it.protocol, "hostIP": it.address}),
    );
    json!({
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "terminationGracePeriodSeconds": 0,
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{
            "name": "none",
            "image": "never-runs.invalid/none:0",
            "imagePullPolicy": "Never",
            "resources": {"requests": amounts, "limits": amounts},
            "ports": Value::from_iter(ports),
            "securityContext": {
                "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]},
            },
        }],
    })
}

fn with_fields(mut object: Value, fields: Value) -> Value {
    if let (Some(own), Value::Object(fields)) = (object.as_object_mut(), fields) {
        own.extend(fields);
    }
    object
}

/// An admission policy answers 422, and a webhook 400.
fn is_refusal(error: &Error) -> bool {
    matches!(error.code(), Some(400 | 403 | 422))
}

/// Another Berth has done the same, or the pod has gone.
fn is_overtaken(error: &Error) -> bool {
    matches!(error.code(), Some(404 | 409))
}

impl Cluster {
    pub(super) async fn reserve(&self, pod: ReservationPod) {
        let Store::Api(api) = &self.store else { return };
        let mut note = pod.note.clone();
        let manifest = |left_out: &[Part], why: Option<&Error>| {
            note.shortfall = why.map(|why| format!("without its {}, as {why}", left_out.iter().join(" and ")));
            let own = json!({
                "schedulerName": pod.scheduler,
                "schedulingGates": [{"name": RESERVATION}],
                "priorityClassName": pod.priority_class.as_ref().filter(|_| !left_out.contains(&Part::Priority)),
            });
            (json!({HOLD_ANNOTATION: note.to_json()}), with_fields(spec(&pod.requests, left_out), own))
        };
        let result = match self.create(api, &pod.key, parts_of(&pod.requests, pod.priority).collect(), manifest).await {
            Ok(()) => self.nominate(api, &pod.key, &note).await,
            Err(error) => Err(error),
        };
        self.report(&pod.key, &note, result);
    }

    pub(super) async fn renew(&self, key: Key, note: HoldNote) {
        let Store::Api(api) = &self.store else { return };
        self.report(&key, &note, self.nominate(api, &key, &note).await);
    }

    pub(super) async fn release(&self, key: Key, uid: Uid, note: HoldNote) {
        let Store::Api(api) = &self.store else { return };
        self.report(&key, &note, self.delete(api, &key, Some(uid)).await);
    }

    /// The name is always the same, so one that a crash has left behind goes with the next.
    pub(super) async fn nudge(&self, requests: Requests) {
        let namespace = self.with(|state, _| state.index().policies().reservation_pods.namespace().cloned());
        let (Store::Api(api), Some(namespace)) = (&self.store, namespace) else { return };
        let key = Key::new(namespace, "nudge");
        let manifest = |left_out: &[Part], _: Option<&Error>| {
            (json!({}), with_fields(spec(&requests, left_out), json!({"nodeName": NO_SUCH_NODE})))
        };
        if self
            .create(api, &key, parts_of(&requests, 0).collect(), manifest)
            .await
            .err()
            .is_none_or(|it| is_overtaken(&it))
        {
            let _counted = self.delete(api, &key, None).await;
        }
    }

    /// Leaves out as few of the parts as will get the pod admitted. `manifest` gives its annotations and its spec.
    async fn create(
        &self,
        api: &Api,
        key: &Key,
        parts: Vec<Part>,
        mut manifest: impl FnMut(&[Part], Option<&Error>) -> (Value, Value),
    ) -> Result<(), Error> {
        let owners = self.owners(api, &key.namespace).await?;
        let (path, mut first_refusal) = (format!("/api/v1/namespaces/{}/pods", in_url(&key.namespace)), None);
        for left_out in parts.into_iter().powerset() {
            let (annotations, spec) = manifest(&left_out, first_refusal.as_ref());
            let metadata = json!({
                "name": key.name, "labels": {RESERVATION: "true"}, "annotations": annotations, "ownerReferences": owners,
            });
            match self.write(api, Method::POST, &path, key, &json!({"metadata": metadata, "spec": spec})).await {
                Err(error) if is_refusal(&error) => _ = first_refusal.get_or_insert(error),
                result => return result,
            }
        }
        first_refusal.map_or(Ok(()), Err)
    }

    /// Read each time, as a pod whose owner has been made again would be collected at once.
    async fn owners(&self, api: &Api, namespace: &Name) -> Result<Value, Error> {
        #[derive(serde::Deserialize)]
        struct Role {
            metadata: Meta,
        }
        let ReservationPods::Kept { owner: Some(name), .. } =
            self.with(|state, _| state.index().policies().reservation_pods.clone())
        else {
            return Ok(json!([]));
        };
        let api_version = "rbac.authorization.k8s.io/v1";
        let path = format!("/apis/{api_version}/namespaces/{}/roles/{}", in_url(namespace), in_url(&name));
        let json = api.get(&path, WRITE_DEADLINE).await.map_err(|error| match error {
            Error::Status { code: 404, message } => Error::Status { code: 403, message },
            other => other,
        })?;
        let role: Role = serde_json::from_str(&json).map_err(|error| Error::transport(&error))?;
        Ok(json!([{"apiVersion": api_version, "kind": "Role", "name": name, "uid": role.metadata.uid}]))
    }

    async fn nominate(&self, api: &Api, key: &Key, note: &HoldNote) -> Result<(), Error> {
        let patch = json!({
            "metadata": {"annotations": {HOLD_ANNOTATION: note.to_json()}},
            "status": {"nominatedNodeName": note.node},
        });
        self.write(api, Method::PATCH, &format!("{}/status", path_of(kinds::PODS, key)), key, &patch).await
    }

    async fn delete(&self, api: &Api, key: &Key, uid: Option<Uid>) -> Result<(), Error> {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
        self.write(api, Method::DELETE, &path_of(kinds::PODS, key), key, &options).await
    }

    async fn write(&self, api: &Api, method: Method, path: &str, key: &Key, body: &Value) -> Result<(), Error> {
        let result = api.call(method, path, Some(body), WRITE_DEADLINE).await;
        self.count_write("hold", key, &result, is_overtaken);
        result.map(drop)
    }

    fn report(&self, key: &Key, note: &HoldNote, result: Result<(), Error>) {
        let outcome = match result {
            Err(error) if is_refusal(&error) => Outcome::Refused(error.to_string()),
            Err(error) if !is_overtaken(&error) => Outcome::Failed,
            _ => Outcome::Written,
        };
        self.with(|state, now| state.reservation_pod_written(key, note, outcome, now));
        self.hurry();
    }
}
