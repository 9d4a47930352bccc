//! Berth's reads and writes of single objects, against the API server or against a file's objects in memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use http::Method;
use serde_json::{Value, json};
use tracing::{debug, warn};

use super::api::{Api, Error};
use super::objects::{ClaimManifest, RECORD_ANNOTATION, RETRY_ANNOTATION};
use super::{Cluster, Dump};
use crate::manifest::Meta;
use crate::placement::effects::{Outcome, RecordWrite, Wake};
use crate::placement::index::{ClaimRead, Found};
use crate::placement::model::{Key, NO_SUCH_NODE, Name, Pod, Requests, Time, Uid, kinds};
use crate::text::in_url;

pub(super) const WRITE_DEADLINE: Duration = Duration::from_secs(5);
pub(super) const READ_DEADLINE: Duration = Duration::from_secs(1);

/// Where reads and writes go: to the API server, or to a dump's objects.
pub enum Store {
    Api(Api),
    Memory(Dump),
}

/// The URL path of a namespaced object of the core group.
pub(super) fn path_of(plural: &str, key: &Key) -> String {
    format!("/api/v1/namespaces/{}/{plural}/{}", in_url(&key.namespace), in_url(&key.name))
}

/// Metadata for a patch that cannot land on a successor of the same name, nor on another version if one is given.
fn guarded(uid: Uid, version: Option<u64>, annotations: Value) -> Value {
    match version.filter(|version| *version != 0) {
        Some(version) => json!({"uid": uid, "annotations": annotations, "resourceVersion": version.to_string()}),
        None => json!({"uid": uid, "annotations": annotations}),
    }
}

impl Cluster {
    /// Checks the pod's already placed claims, which need no new space, against the API server. If a read fails,
    /// Berth's copy stands.
    pub async fn confirm_claims(&self, pod: &Pod) {
        const MAX_READS: usize = 16;
        if pod.claims.is_empty() || matches!(self.store, Store::Memory(_)) {
            return;
        }
        let claims = self.with(|state, _| state.index().claims_to_confirm(pod));
        let confirm = async |(claim, expected): (Key, _)| {
            if let Ok(read) = self.read_claim(claim).await {
                self.with(|state, now| state.confirm(read, expected, now));
            }
        };
        join_all(claims.into_iter().take(MAX_READS).map(confirm)).await;
    }

    pub(super) async fn read_claim(&self, claim: Key) -> Result<ClaimRead, Error> {
        let Store::Api(api) = &self.store else {
            let found =
                self.with(|state, _| state.index().claims().find(&claim).map(|entry| Found::from(&entry.claim)));
            return Ok(ClaimRead { claim, found });
        };
        let result = api.get(&path_of(kinds::CLAIMS, &claim), READ_DEADLINE).await;
        self.note_access("get", kinds::CLAIMS, &result);
        let found = match result {
            Ok(json) => {
                let manifest: ClaimManifest = serde_json::from_str(&json).map_err(|error| Error::transport(&error))?;
                Some(Found::from(&manifest.claim(&claim)))
            }
            Err(error) if error.code() == Some(404) => None,
            Err(error) => return Err(error),
        };
        Ok(ClaimRead { claim, found })
    }

    /// Writes a claim's record annotation, and tells the core how that ended.
    pub(super) async fn write_record(self: Arc<Self>, write: RecordWrite) {
        let result = match &self.store {
            Store::Memory(_) => self.with(|state, _| {
                state.index().claims().find(&write.claim).map(|it| it.claim.version).ok_or(Outcome::Failed)
            }),
            Store::Api(api) => {
                let annotations = json!({RECORD_ANNOTATION: write.record.to_json()});
                let patch = json!({"metadata": guarded(write.record.claim_uid, write.if_version, annotations)});
                self.patch(api, "record", kinds::CLAIMS, &write.claim, &patch).await
            }
        };
        self.with(|state, now| {
            if let Err(Outcome::Refused(_)) = result {
                state.record_refused(&write.claim.namespace, now);
            }
            state.record_written(write, result.ok(), now)
        });
        self.changed.notify_waiters();
        self.wake_housekeeping();
    }

    /// Changes the retry annotation on a claim, so that the scheduler tries the claim's pod again.
    pub(super) async fn wake_claim(&self, Wake { object: claim, uid, if_version }: Wake) {
        let outcome = match &self.store {
            Store::Memory(_) => Outcome::Written,
            Store::Api(api) => {
                let patch = json!({"metadata": guarded(uid, if_version, json!({RETRY_ANNOTATION: self.now()}))});
                self.patch(api, "wake", kinds::CLAIMS, &claim, &patch).await.err().unwrap_or(Outcome::Written)
            }
        };
        self.with(|state, now| state.claim_woken(&outcome, now));
    }

    /// Wakes a pod by writing the retry annotation with the time `at`, and also a nomination if there is a version to
    /// guard it. With `at` as `None`, it takes them off.
    ///
    /// The status subresource takes annotations too, and needs no right to change what a pod runs.
    pub(super) async fn mark_pod(&self, Wake { object: pod, uid, if_version }: Wake, at: Option<Time>) {
        let Store::Api(api) = &self.store else { return };
        let status = if if_version.is_some() {
            let nominated = if at.is_some() { Some(NO_SUCH_NODE) } else { None };
            json!({"nominatedNodeName": nominated})
        } else {
            json!({})
        };
        let patch = json!({"metadata": guarded(uid, if_version, json!({RETRY_ANNOTATION: at})), "status": status});
        let result = self.patch(api, "wake", "pods/status", &pod, &patch).await;
        if at.is_some() && matches!(result, Err(Outcome::Refused(_))) {
            self.wake_without_annotation(api, &pod, uid).await;
        }
    }

    /// Nominates a pod to a node. The annotation wakes it in schedulers before 1.32, which ignore a change of status.
    pub(super) async fn steer(&self, Wake { object: pod, uid, if_version }: Wake, node: &Name) {
        let Store::Api(api) = &self.store else { return };
        for annotations in [json!({RETRY_ANNOTATION: self.now()}), json!({})] {
            let patch =
                json!({"metadata": guarded(uid, if_version, annotations), "status": {"nominatedNodeName": node}});
            // A policy may deny the annotation alone.
            if !matches!(self.patch(api, "steer", "pods/status", &pod, &patch).await, Err(Outcome::Refused(_))) {
                return;
            }
        }
    }

    /// Wakes a pod where a policy denies Berth's annotations on pods too. The end of a nomination is news to a
    /// scheduler.
    async fn wake_without_annotation(&self, api: &Api, key: &Key, uid: Uid) {
        let pod = self
            .read(|facts| facts.index.pods().find_with_uid(key, uid).filter(|pod| pod.nominated().is_none()).cloned());
        let Some(pod) = pod.filter(Pod::awaits_node) else { return };
        let patch = json!({"metadata": guarded(uid, Some(pod.version()), json!({})), "status": {"nominatedNodeName": NO_SUCH_NODE}});
        let _counted = self.patch(api, "wake", "pods/status", key, &patch).await;
        self.nudge(Requests::clone(&pod.requests)).await;
    }

    /// Patches an object or a subresource such as `pods/status`. Returns the object's new resource version.
    async fn patch(
        &self,
        api: &Api,
        purpose: &'static str,
        resource: &str,
        key: &Key,
        patch: &Value,
    ) -> Result<u64, Outcome> {
        let path = match resource.split_once('/') {
            Some((plural, subresource)) => format!("{}/{subresource}", path_of(plural, key)),
            None => path_of(resource, key),
        };
        let result = api.call(Method::PATCH, &path, Some(patch), WRITE_DEADLINE).await;
        self.note_write(purpose, "patch", resource, key, &result);
        match result {
            Ok(json) => Ok(Meta::of(&json).map_or(0, |it| it.version())),
            Err(error) if error.is_refusal() => Err(Outcome::Refused(error.to_string())),
            Err(_) => Err(Outcome::Failed),
        }
    }

    /// Counts a write, and notes whether the API server forbade it.
    pub(super) fn note_write<T>(
        &self,
        purpose: &'static str,
        verb: &str,
        resource: &str,
        key: &Key,
        result: &Result<T, Error>,
    ) {
        self.note_access(verb, resource, result);
        self.count_write(purpose, key, result);
    }

    /// Counts a write in the metrics and logs it. Warnings about failures are rate-limited.
    pub(super) fn count_write<T>(&self, purpose: &'static str, key: &Key, result: &Result<T, Error>) {
        let outcome = match result {
            Ok(_) => "ok",
            Err(error) if error.is_conflict() => "conflict",
            Err(_) => "error",
        };
        self.metrics.wrote(purpose, outcome);
        match result {
            Err(error)
                if outcome == "error"
                    && let Some(count) = self.failed_writes.count(purpose, Instant::now()) =>
            {
                warn!(purpose, object = ?key.to_string(), %error, failures = count, "a write failed");
            }
            _ => debug!(purpose, object = ?key.to_string(), outcome, "wrote"),
        }
    }
}
