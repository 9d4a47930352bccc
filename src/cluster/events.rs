//! Kubernetes events on the claims that an operator must act on.
//!
//! kube's `Recorder` writes to `events.k8s.io`, which a ClusterRole that was made for 0.1.0 does not allow.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde_json::json;
use tracing::warn;

use super::{Api, Cluster};
use crate::placement::model::{Map, Time, Uid};
use crate::survey::{ClaimProblem, Trouble, claim_problems};
use crate::text::inert;

const ROUND: Duration = Duration::from_secs(2);
const PER_ROUND: usize = 4;
/// An event is kept for an hour.
const REPEAT_AFTER: Duration = Duration::from_secs(50 * 60);
const RETRY_AFTER: Duration = Duration::from_secs(60);
const DEADLINE: Duration = Duration::from_secs(5);

pub async fn run(cluster: Arc<Cluster>, api: Api) {
    let mut quiet_until = Map::<(Uid, Trouble), Time>::default();
    loop {
        tokio::time::sleep(ROUND).await;
        let now = cluster.now();
        let mut problems =
            cluster.read(|facts| if facts.index.unready(now).is_empty() { claim_problems(facts) } else { Vec::new() });
        quiet_until.retain(|_, until| now < *until);
        problems.retain(|problem| !quiet_until.contains_key(&(problem.uid, problem.trouble)));
        for problem in problems.iter().take(PER_ROUND) {
            let published = publish(&cluster, &api, problem).await;
            quiet_until
                .insert((problem.uid, problem.trouble), now + if published { REPEAT_AFTER } else { RETRY_AFTER });
        }
    }
}

async fn publish(cluster: &Cluster, api: &Api, problem: &ClaimProblem) -> bool {
    let ClaimProblem { claim, uid, trouble, message, fix } = problem;
    warn!(claim = ?claim.to_string(), problem = trouble.code(), "{}", inert(message));
    let time = cluster.now().to_string();
    let event = json!({
        "metadata": {"generateName": "berth-"},
        "involvedObject": {
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": claim.namespace, "name": claim.name, "uid": uid,
        },
        "type": "Warning",
        "reason": trouble.code(),
        "message": format!("{} {}", inert(message), inert(fix)),
        "source": {"component": "berth"},
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    });
    let result =
        api.call(Method::POST, &format!("/api/v1/namespaces/{}/events", claim.namespace), Some(&event), DEADLINE).await;
    cluster.note_write("event", "create", "events", claim, &result);
    result.is_ok()
}
