//! Kubernetes events, and those on the claims that an operator must act on.
//!
//! kube's `Recorder` writes to `events.k8s.io`, which a ClusterRole that was made for 0.1.0 does not allow.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Method;
use serde_json::json;
use tracing::{info, warn};

use super::{Api, Cluster};
use crate::background::in_background;
use crate::placement::model::{Key, Map, Time, Uid};
use crate::survey::{ClaimProblem, claim_problems};
use crate::text::{in_url, inert};

const ROUND: Duration = Duration::from_secs(2);
/// The pause after a round is this many times the round's length, in a large cluster.
const REST_FACTOR: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(20);
const PER_ROUND: usize = 4;
/// An event is kept for an hour.
const REPEAT_AFTER: Duration = Duration::from_secs(50 * 60);
const RETRY_AFTER: Duration = Duration::from_secs(60);
const DEADLINE: Duration = Duration::from_secs(5);

pub struct Event {
    pub kind: &'static str,
    pub object: Key,
    pub uid: Uid,
    pub reason: &'static str,
    pub is_warning: bool,
    pub message: String,
}

/// Says each thing about an object once, and again before that has expired.
#[derive(Default)]
pub struct Recorder {
    quiet_until: Map<(Uid, &'static str), Time>,
}

pub async fn run(cluster: Arc<Cluster>, api: Api) {
    let mut recorder = Recorder::default();
    let mut pause = ROUND;
    loop {
        tokio::time::sleep(pause).await;
        // While a node is unreachable this walks every claim, which must not keep the scheduler waiting.
        let (state, now) = cluster.copy();
        if !state.index().unready_for_any_pod(now).is_empty() {
            continue;
        }
        let began = Instant::now();
        let problems = in_background(move || claim_problems(state.facts(now))).await.unwrap_or_default();
        pause = (began.elapsed() * REST_FACTOR).clamp(ROUND, LONGEST_REST);
        let describe = |ClaimProblem { claim: object, uid, trouble, message, fix }| Event {
            kind: "PersistentVolumeClaim",
            object,
            uid,
            reason: trouble.code(),
            is_warning: true,
            message: format!("{message} {fix}"),
        };
        recorder.publish(&cluster, &api, problems.into_iter().map(describe).collect()).await;
    }
}

impl Recorder {
    /// Writes the first few that are news. The others are expected again in the next round.
    pub async fn publish(&mut self, cluster: &Cluster, api: &Api, mut events: Vec<Event>) {
        let now = cluster.now();
        self.quiet_until.retain(|_, until| now < *until);
        events.retain(|event| !self.quiet_until.contains_key(&(event.uid, event.reason)));
        for event in events.iter().take(PER_ROUND) {
            let quiet = if write(cluster, api, event).await { REPEAT_AFTER } else { RETRY_AFTER };
            self.quiet_until.insert((event.uid, event.reason), now + quiet);
        }
    }
}

/// Returns whether it was written.
pub async fn write(
    cluster: &Cluster,
    api: &Api,
    Event { kind, object, uid, reason, is_warning, message }: &Event,
) -> bool {
    let (name, message, time) = (object.to_string(), inert(message), cluster.now().to_string());
    match *kind {
        "Pod" => info!(pod = ?name, reason, "{message}"),
        _ => warn!(claim = ?name, problem = reason, "{message}"),
    }
    let event = json!({
        "metadata": {"generateName": "berth-"},
        "involvedObject": {"apiVersion": "v1", "kind": kind, "namespace": object.namespace, "name": object.name, "uid": uid},
        "type": if *is_warning { "Warning" } else { "Normal" },
        "reason": reason,
        "message": message,
        "source": {"component": "berth"},
        "firstTimestamp": time,
        "lastTimestamp": time,
        "count": 1,
    });
    let path = format!("/api/v1/namespaces/{}/events", in_url(&object.namespace));
    let result = api.call(Method::POST, &path, Some(&event), DEADLINE).await;
    cluster.note_write("event", "create", "events", object, &result);
    result.is_ok()
}
