//! Pods in Berth's namespace that can never run, and are there to be seen by a scheduler or an autoscaler.

use std::collections::BTreeMap;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};

use super::api::{Api, Error};
use super::store::{WRITE_DEADLINE, path_of};
use super::{Cluster, Store};
use crate::manifest::{Meta, ResourceList};
use crate::placement::model::{CPU, HostPort, Key, MEMORY, Name, ReservationPods, Time, Uid, kinds};
use crate::text::in_url;

/// The scheduling gate, which the chart's admission policy asks for. It is also the label of reservation pods.
pub const GATE: &str = "berth.scheduler/reservation";
/// How long the pods' `ownerReferences` are cached. Short, because a pod whose owner has been recreated is collected
/// at once.
const OWNER_TRUSTED_FOR: Duration = Duration::from_secs(5);

/// The spec of a pod that never runs. It meets the restricted pod security profile, unless it has host ports.
pub fn idle_spec<'a>(
    requests: impl Iterator<Item = (&'a str, u64)>,
    ports: impl Iterator<Item = &'a HostPort>,
) -> Value {
    // A quota needs both of these stated, and a LimitRange would fill in its defaults.
    let amounts = ResourceList::from_iter(BTreeMap::from_iter([(CPU, 0), (MEMORY, 0)].into_iter().chain(requests)));
    let ports = ports.map(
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

/// Adds the top-level keys of `fields` to a JSON object, in place of any that it has.
pub fn with_fields(mut object: Value, fields: Value) -> Value {
    if let (Some(own), Value::Object(fields)) = (object.as_object_mut(), fields) {
        own.extend(fields);
    }
    object
}

/// The `ownerReferences` of idle pods, as they were last read.
pub struct CachedOwners {
    references: Value,
    read_at: Time,
}

/// Creates, patches and deletes idle pods, and counts those writes.
pub struct IdlePods<'a> {
    cluster: &'a Cluster,
    api: &'a Api,
    /// The label under which the metrics count the writes.
    purpose: &'static str,
}

impl<'a> IdlePods<'a> {
    /// `None` for a dump.
    pub fn new(cluster: &'a Cluster, purpose: &'static str) -> Option<Self> {
        let Store::Api(api) = &cluster.store else { return None };
        Some(Self { cluster, api, purpose })
    }

    /// The `ownerReferences` for a new idle pod. They are cached, so that writes that come together share one read.
    pub async fn owners(&self, namespace: &Name) -> Result<Value, Error> {
        let mut known = self.cluster.pod_owners.lock().await;
        if let Some(cached) = &*known
            && self.cluster.now() < cached.read_at + OWNER_TRUSTED_FOR
        {
            return Ok(cached.references.clone());
        }
        let owners = self.read_owners(namespace).await?;
        *known = Some(CachedOwners { references: owners.clone(), read_at: self.cluster.now() });
        Ok(owners)
    }

    /// Reads the Role of `--hold-owner`. A missing Role is reported as a 403, so that it counts as a refusal.
    async fn read_owners(&self, namespace: &Name) -> Result<Value, Error> {
        let ReservationPods::Kept { owner: Some(name), .. } =
            self.cluster.with(|state, _| state.index().policies().reservation_pods.clone())
        else {
            return Ok(json!([]));
        };
        let api_version = "rbac.authorization.k8s.io/v1";
        let path = format!("/apis/{api_version}/namespaces/{}/roles/{}", in_url(namespace), in_url(&name));
        let json = self.api.get(&path, WRITE_DEADLINE).await.map_err(|error| match error {
            Error::Status { code: 404, message, advice } => Error::Status { code: 403, message, advice },
            other => other,
        })?;
        let role = Meta::of(&json).map_err(|error| Error::transport(&error))?;
        Ok(json!([{"apiVersion": api_version, "kind": "Role", "name": name, "uid": role.uid}]))
    }

    pub async fn create(&self, key: &Key, owners: &Value, metadata: Value, spec: Value) -> Result<(), Error> {
        let metadata = with_fields(metadata, json!({"name": key.name, "ownerReferences": owners}));
        let path = format!("/api/v1/namespaces/{}/pods", in_url(&key.namespace));
        self.write(Method::POST, &path, key, &json!({"metadata": metadata, "spec": spec})).await
    }

    pub async fn patch_status(&self, key: &Key, patch: &Value) -> Result<(), Error> {
        self.write(Method::PATCH, &format!("{}/status", path_of(kinds::PODS, key)), key, patch).await
    }

    pub async fn delete(&self, key: &Key, uid: Option<Uid>) -> Result<(), Error> {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
        self.write(Method::DELETE, &path_of(kinds::PODS, key), key, &options).await
    }

    async fn write(&self, method: Method, path: &str, key: &Key, body: &Value) -> Result<(), Error> {
        let result = self.api.call(method, path, Some(body), WRITE_DEADLINE).await;
        self.cluster.count_write(self.purpose, key, &result);
        result.map(drop)
    }
}
