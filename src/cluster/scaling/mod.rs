//! Carries out the rounds of [`crate::autoscaling`].

pub mod manifests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Method;
use tracing::{info, warn};

use super::Cluster;
use super::api::{Api, Error};
use super::events::{Announcer, Event};
use super::idle_pods::IdlePods;
use super::store::WRITE_DEADLINE;
use crate::autoscaling::{AskStep, Marking, Prospect, Round};
use crate::background::in_background;
use crate::placement::model::{Key, Uid, kinds};
use crate::text::in_url;

/// Also the time that the watches get to show a round's writes.
const BETWEEN_ROUNDS: Duration = Duration::from_secs(2);
const AFTER_FAILURE: Duration = Duration::from_secs(15);
/// In a large cluster, rounds take no more than one part in this many of a core.
const REST_FACTOR: u32 = 10;
/// But a mark must not wait long.
const LONGEST_REST: Duration = Duration::from_secs(30);
/// When every node of a large cluster needs its mark, asks must not wait for that.
const MARKINGS_A_ROUND: usize = 200;

pub async fn run(cluster: Arc<Cluster>, api: Api) {
    let (mut announcer, mut pause) = (Announcer::default(), BETWEEN_ROUNDS);
    loop {
        tokio::time::sleep(std::mem::replace(&mut pause, BETWEEN_ROUNDS)).await;
        let ((state, now), began) = (cluster.copy(), Instant::now());
        if !state.index().unready_for_any_pod(now).is_empty() {
            continue;
        }
        let Ok(round) = in_background(move || Round::of(state, now))
            .await
            .inspect_err(|error| warn!(error, "a round for the autoscaler failed"))
        else {
            continue;
        };
        pause = (began.elapsed() * REST_FACTOR).clamp(pause, LONGEST_REST);
        let (marked, asked) = (cluster.mark_nodes(&api, &round.markings).await, cluster.take_steps(round.steps).await);
        if marked.is_err() || asked.is_err() {
            pause = pause.max(AFTER_FAILURE);
        }
        *cluster.ask_failure.lock() = asked.err().map(|error| error.to_string());
        let events =
            round.prospects.into_iter().filter_map(|(pod, uid, prospect)| cluster.event_of(pod, uid, &prospect));
        announcer.publish(&cluster, &api, events.collect()).await;
    }
}

impl Cluster {
    /// With the API server's reason, if it is what keeps an ask from being made.
    pub fn describe(&self, prospect: &Prospect) -> String {
        match (prospect, &*self.ask_failure.lock()) {
            (Prospect::ToBeAsked(_), Some(failure)) => format!("No node could be asked for: {failure}"),
            _ => prospect.to_string(),
        }
    }

    fn event_of(&self, object: Key, uid: Uid, prospect: &Prospect) -> Option<Event> {
        let (reason, is_warning) = match prospect {
            Prospect::ToBeAsked(_) if self.ask_failure.lock().is_none() => return None,
            Prospect::Asked(_) => ("NodeAsked", false),
            Prospect::Starting(_) | Prospect::Capped => ("NodeAskWaits", false),
            Prospect::ToBeAsked(_) | Prospect::GivenUp => ("NodeAskFailed", true),
            _ => ("NodeNotAsked", true),
        };
        Some(Event { kind: "Pod", object, uid, reason, is_warning, message: self.describe(prospect) })
    }

    /// One node's failure stops no other's mark, unless it is the API server or a right that is missing.
    async fn mark_nodes(&self, api: &Api, markings: &[Marking]) -> Result<(), Error> {
        let mut outcome = Ok(());
        for marking in markings.iter().take(MARKINGS_A_ROUND) {
            let path = format!("/api/v1/nodes/{}", in_url(&marking.node));
            let result = api.call(Method::PATCH, &path, Some(&manifests::node_patch(marking)), WRITE_DEADLINE).await;
            self.note_write("mark", "patch", kinds::NODES, &Key::global(marking.node.clone()), &result);
            match result {
                Err(error) if matches!(error.code(), None | Some(401 | 403)) => return Err(error),
                Err(error) if !error.is_conflict() => outcome = Err(error),
                _ => {}
            }
        }
        outcome
    }

    /// An ask that cannot be made leaves the one that it was to replace, which has the count of nodes that came in vain.
    async fn take_steps(&self, steps: Vec<AskStep>) -> Result<(), Error> {
        let Some(pods) = IdlePods::new(self, "ask") else { return Ok(()) };
        let (mut outcome, mut unbound) = (Ok(()), Vec::new());
        for step in steps {
            let result = match &step {
                AskStep::Create(key, note, placeholder) => {
                    let ((metadata, spec), owners) = (manifests::ask_pod(note, placeholder), pods.owners(&key.namespace).await?);
                    let result = pods.create(key, &owners, metadata, spec).await;
                    unbound.extend(result.is_err().then(|| key.clone()));
                    result
                }
                AskStep::Update(key, ..) | AskStep::Delete { successor: Some(key), .. } if unbound.contains(key) => continue,
                AskStep::Update(key, note, version) => pods.patch_status(key, &manifests::ask_status(note, *version)).await.inspect(|()| {
                    info!(pod = ?note.asker().to_string(), open = note.open, failed_scale_ups = note.failed_scale_ups, "changed an ask for a node");
                    self.metrics.node_asks.inc_by(note.open.into());
                }),
                AskStep::Delete { key, uid, .. } => pods.delete(key, Some(*uid)).await,
            };
            outcome = outcome.and(result.or_else(|error| if error.is_conflict() { Ok(()) } else { Err(error) }));
        }
        outcome
    }
}
