//! A Lease for each workload, so that two runs of `berth evacuate` never take down two of its replicas.
//!
//! Its holder is the replica that is being moved, and not a process. Every step of a move can be taken twice, so a
//! second run may join that move, and a run that follows a kill need not wait for the Lease to expire.

use std::time::Duration;

use anyhow::{Context, Result};
use http::Method;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::Cluster;
use super::release::{DEADLINE, find, lease_path};
use crate::diagnostics::WorkloadId;
use crate::manifest::Meta;
use crate::placement::model::{Key, Name, Time};
use crate::simulation::is_ready_before_it_has_the_data;

/// A run that has died holds the others off for this long. After that, the move that it has begun does.
pub const LOCK_DURATION: Duration = Duration::from_secs(60);
const MAX_NAME: usize = 253;

#[derive(Deserialize)]
struct Lease {
    metadata: Meta,
    spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    #[serde(default)]
    holder_identity: Name,
    #[serde(default)]
    renew_time: Time,
}

/// Names that are cut alike, or of different kinds, share a Lease. That only makes their moves take turns.
fn key_of(workload: &WorkloadId) -> Key {
    // Kafka's node pools are workloads of their own, but share their partitions.
    let group = if is_ready_before_it_has_the_data(workload) { "kafka" } else { &workload.controller.name };
    let name = String::from_iter(format!("berth-evacuate-{group}").chars().take(MAX_NAME));
    Key::new(workload.namespace.clone(), name.trim_end_matches(['-', '.']))
}

impl Cluster {
    /// Takes or renews the workload's Lease for the move of `pod`. Returns why not, if another move has it.
    pub async fn lock_workload(&self, workload: &WorkloadId, pod: &Name) -> Result<Option<String>> {
        let api = self.api()?;
        let key = key_of(workload);
        let path = lease_path(&key);
        let failure = || format!("cannot take Lease {key}");
        let now = self.now();
        let existing: Option<Lease> = find(api, &path).await.with_context(failure)?;
        if let Some(Lease { spec: Spec { holder_identity: holder, renew_time }, .. }) = &existing
            && holder != pod
            && now < *renew_time + LOCK_DURATION
        {
            return Ok(Some(format!("another run is moving pod {holder} of {workload}")));
        }
        let version = existing.and_then(|lease| lease.metadata.resource_version);
        let lease = json!({
            "metadata": {"name": key.name, "resourceVersion": version},
            "spec": {
                "holderIdentity": pod,
                "leaseDurationSeconds": LOCK_DURATION.as_secs(),
                "renewTime": format!("{:.6}", Timestamp::from(now)),
            },
        });
        let written = match version {
            Some(_) => api.call(Method::PUT, &path, Some(&lease), DEADLINE).await,
            None => {
                let all = path.rsplit_once('/').map_or("", |(all, _)| all);
                api.call(Method::POST, all, Some(&lease), DEADLINE).await
            }
        };
        match written {
            Ok(_) => Ok(None),
            Err(error) if error.is_conflict() => Ok(Some(format!("another run has just taken its turn on {workload}"))),
            Err(error) => Err(error).with_context(failure),
        }
    }

    /// Deletes the workload's Lease, if the move of `pod` still has it.
    pub async fn unlock_workload(&self, workload: &WorkloadId, pod: &Name) -> Result<()> {
        let api = self.api()?;
        let key = key_of(workload);
        let path = lease_path(&key);
        let existing: Option<Lease> = find(api, &path).await?;
        let Some(lease) = existing.filter(|lease| lease.spec.holder_identity == *pod) else { return Ok(()) };
        let options = json!({"preconditions": {"resourceVersion": lease.metadata.resource_version}});
        match api.call(Method::DELETE, &path, Some(&options), DEADLINE).await {
            Err(error) if !error.is_conflict() => Err(error).with_context(|| format!("cannot delete Lease {key}")),
            _ => Ok(()),
        }
    }
}
