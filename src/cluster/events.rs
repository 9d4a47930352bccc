//! Writes Kubernetes events, and regularly puts one on each claim that an operator must act on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{EventType, Recorder, Reporter};
use tracing::{info, warn};

use super::api::Error;
use super::{Api, Cluster};
use crate::background::in_background;
use crate::diagnostics::{ClaimProblem, claim_problems};
use crate::placement::model::{Key, Map, Time, Uid};
use crate::text::escape_controls;

const ROUND: Duration = Duration::from_secs(2);
/// The pause after a round is this many times the round's length, in a large cluster.
const REST_FACTOR: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(20);
/// The most events that one round writes.
const PER_ROUND: usize = 4;
/// When an event is written again. The API server keeps one for an hour.
const REPEAT_AFTER: Duration = Duration::from_secs(50 * 60);
const RETRY_AFTER: Duration = Duration::from_secs(60);
const DEADLINE: Duration = Duration::from_secs(5);
/// The API server takes a note of 1,024 bytes at most.
const MAX_NOTE_BYTES: usize = 1024;

/// An event to write. `kind`, `object` and `uid` are those of the pod or claim that it is about.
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
pub struct Announcer {
    quiet_until: Map<(Uid, &'static str), Time>,
}

/// Publishes the claims' problems as events, for ever.
pub async fn run(cluster: Arc<Cluster>, api: Api) {
    let mut announcer = Announcer::default();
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
        let describe = |ClaimProblem { claim: object, uid, kind, message, fix, .. }| Event {
            kind: "PersistentVolumeClaim",
            object,
            uid,
            reason: kind.code(),
            is_warning: true,
            message: format!("{message} {fix}"),
        };
        announcer.publish(&cluster, &api, problems.into_iter().map(describe).collect()).await;
    }
}

impl Announcer {
    /// Writes the first few events that were not written lately. The caller passes the others again in its next round.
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

/// Logs an event and writes it. Returns whether the API server took it.
pub async fn write(
    cluster: &Cluster,
    api: &Api,
    Event { kind, object, uid, reason, is_warning, message }: &Event,
) -> bool {
    let name = object.to_string();
    let message = escape_controls(message);
    match *kind {
        "Pod" => info!(pod = ?name, reason, "{message}"),
        _ => warn!(claim = ?name, problem = reason, "{message}"),
    }
    let event = kube::runtime::events::Event {
        type_: if *is_warning { EventType::Warning } else { EventType::Normal },
        reason: (*reason).into(),
        note: Some(message.split_at(message.floor_char_boundary(MAX_NOTE_BYTES)).0.into()),
        action: "Scheduling".into(),
        secondary: None,
    };
    let regarding = ObjectReference {
        api_version: Some("v1".into()),
        kind: Some((*kind).into()),
        namespace: Some(object.namespace.to_string()),
        name: Some(object.name.to_string()),
        uid: Some(uid.to_string()),
        ..ObjectReference::default()
    };
    let recorder = Recorder::new(api.client(), Reporter::from("berth"));
    let result = api.within(DEADLINE, async { recorder.publish(&event, &regarding).await.map_err(Error::from) }).await;
    cluster.note_write("event", "create", "events.events.k8s.io", object, &result);
    result.is_ok()
}
