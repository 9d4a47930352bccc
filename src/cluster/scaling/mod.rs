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
use crate::autoscaling::{Marking, Prospect, Round, ScaleUpStep};
use crate::background::in_background;
use crate::placement::model::{Key, Uid, kinds};
use crate::text::in_url;

/// The shortest pause between rounds. It is also the time that the watches get to show a round's writes.
const BETWEEN_ROUNDS: Duration = Duration::from_secs(2);
const AFTER_FAILURE: Duration = Duration::from_secs(15);
/// The pause after a round is this many times the round's length, so that a large cluster costs a tenth of a core.
const REST_FACTOR: u32 = 10;
/// The longest pause between rounds, as a node must not wait long for its mark.
const LONGEST_REST: Duration = Duration::from_secs(30);
/// The most nodes that one round marks, so that scale-up requests need not wait for all of a large cluster.
const MARKINGS_A_ROUND: usize = 200;

pub async fn run(cluster: Arc<Cluster>, api: Api) {
    let mut announcer = Announcer::default();
    let mut pause = BETWEEN_ROUNDS;
    loop {
        tokio::time::sleep(std::mem::replace(&mut pause, BETWEEN_ROUNDS)).await;
        let (state, now) = cluster.copy();
        let began = Instant::now();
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
        let marked = cluster.mark_nodes(&api, &round.markings).await;
        let asked = cluster.take_steps(round.steps).await;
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
    /// Says whether a pod will get a new node. If the API server refused the scale-up request, it gives that reason.
    pub fn describe(&self, prospect: &Prospect) -> String {
        match (prospect, &*self.ask_failure.lock()) {
            (Prospect::ToBeAsked(_), Some(failure)) => format!("No node could be asked for: {failure}"),
            _ => prospect.to_string(),
        }
    }

    /// The event that tells a pod of its prospect. `None` while its scale-up request is merely still to be written.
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

    /// Writes the scale-up requests, and returns the first error. If a request cannot be created, the one that it was
    /// to replace stays, because that has the count of failed scale-ups.
    async fn take_steps(&self, steps: Vec<ScaleUpStep>) -> Result<(), Error> {
        let Some(pods) = IdlePods::new(self, "ask") else { return Ok(()) };
        let mut outcome = Ok(());
        let mut not_created = Vec::new();
        for step in steps {
            let result = match &step {
                ScaleUpStep::Create(key, note, placeholder) => {
                    let (metadata, spec) = manifests::ask_pod(note, placeholder);
                    let owners = pods.owners(&key.namespace).await?;
                    let result = pods.create(key, &owners, metadata, spec).await;
                    if result.is_err() {
                        not_created.push(key.clone());
                    }
                    result
                }
                ScaleUpStep::Update(key, ..) | ScaleUpStep::Delete { successor: Some(key), .. }
                    if not_created.contains(key) =>
                {
                    continue;
                }
                ScaleUpStep::Update(key, note, version) => {
                    let result = pods.patch_status(key, &manifests::ask_status(note, *version)).await;
                    if result.is_ok() {
                        info!(
                            pod = ?note.asker().to_string(),
                            open = note.open,
                            in_vain = note.failed_scale_ups,
                            "changed an ask for a node"
                        );
                        self.metrics.node_asks.inc_by(note.open.into());
                    }
                    result
                }
                ScaleUpStep::Delete { key, uid, .. } => pods.delete(key, Some(*uid)).await,
            };
            if let Err(error) = result
                && !error.is_conflict()
                && outcome.is_ok()
            {
                outcome = Err(error);
            }
        }
        outcome
    }
}
