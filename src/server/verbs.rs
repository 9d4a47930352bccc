//! The handlers of the four verbs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use itertools::Itertools;
use tracing::debug;

use super::access::{Caller, Credentials};
use super::body::{Budget, Received};
use super::reply::{Failure, json};
use super::wire::{self, NodesRequest, PreemptRequest, Reply};
use crate::cluster::Cluster;
use crate::placement;
use crate::placement::filters::Facts;
use crate::placement::model::{Pod, Time};
use crate::placement::verbs::{Request, scores};

/// How often a waiting request asks again, as an offer can also grow old, or close for a reason that wakes nobody.
const POLL: Duration = Duration::from_millis(25);
/// From this many nodes on, the scheduler is not sent what it would not use: equal scores, and reasons beside a node that
/// passes. It would spend longer on reading them than Berth on the whole pod.
const MANY_NODES: usize = 100;

/// What the verbs' handlers share.
pub struct Context {
    cluster: Arc<Cluster>,
    /// The scheduler has its own budget for bodies, so that anonymous callers cannot use it up.
    for_scheduler: Arc<Budget>,
    for_anonymous: Arc<Budget>,
}

type Shared = State<Arc<Context>>;

impl Context {
    pub fn new(cluster: &Arc<Cluster>) -> Arc<Self> {
        Arc::new(Self { cluster: cluster.clone(), for_scheduler: Arc::default(), for_anonymous: Arc::default() })
    }

    async fn read(&self, caller: Caller, body: Body) -> Result<Received, Failure> {
        if caller == Caller::Scheduler { &self.for_scheduler } else { &self.for_anonymous }.read(body).await
    }

    /// Awaits a verb's reply, and counts its status and duration.
    async fn measure(&self, verb: &'static str, reply: impl Future<Output = Result<Reply, Failure>>) -> Response {
        let began = Instant::now();
        let response = reply.await.map_or_else(IntoResponse::into_response, send);
        self.cluster.metrics.served(verb, response.status().as_u16(), began.elapsed());
        response
    }

    /// Asks the core until it answers. It gives up waiting by itself, well within the scheduler's time limit.
    async fn decide<T>(
        &self,
        caller: Caller,
        pod: &Pod,
        ask: impl Fn(&mut placement::State, Request<'_>, Time) -> Option<T>,
    ) -> T {
        let cluster = &self.cluster;
        let request = Request { pod, arrived: cluster.now(), dry_run: caller != Caller::Scheduler };
        if !request.dry_run {
            cluster.confirm_claims(pod).await;
        }
        let mut has_waited = false;
        loop {
            let changed = cluster.changed.notified();
            if let Some(answer) = cluster.with(|state, now| ask(state, request, now)) {
                return answer;
            }
            if !std::mem::replace(&mut has_waited, true) {
                cluster.metrics.offer_waits.inc();
            }
            cluster.wake_housekeeping();
            let _polling = tokio::time::timeout(POLL, changed).await;
        }
    }
}

fn send(reply: Reply) -> Response {
    // The end of a stream takes a frame of its own, which wakes the scheduler once more.
    if let [whole] = &reply[..] {
        return json(whole.clone());
    }
    let length = [(http::header::CONTENT_LENGTH, reply.iter().map(|part| part.len()).sum::<usize>())];
    let parts = futures_util::stream::iter(reply.into_iter().map(Ok::<_, std::convert::Infallible>));
    (length, json(Body::from_stream(parts))).into_response()
}

pub async fn filter(
    State(context): Shared,
    Extension(caller): Extension<Caller>,
    Extension(credentials): Extension<Credentials>,
    body: Body,
) -> Response {
    if let Some(expiry) = credentials.expiry() {
        context.cluster.metrics.called_with_certificate(expiry);
    }
    let reply = async {
        let body = context.read(caller, body).await?;
        let request = NodesRequest::parse(body.text()).map_err(Failure::bad_request)?;
        let mut filtered =
            context.decide(caller, &request.pod, |state, asked, now| state.filter(asked, &request.names, now)).await;
        if filtered.target.is_some() {
            context.cluster.wake_housekeeping();
        }
        if caller == Caller::Scheduler {
            for refusal in filtered.reasons.keys() {
                let nodes = filtered.refusals.iter().filter(|own| **own == Some(*refusal)).count();
                context.cluster.metrics.refused(refusal.code(), nodes as u64);
            }
        }
        debug!(pod = ?request.pod.key.to_string(), nodes = request.names.len(), reasons = ?filtered.reasons.values(), "filtered");
        if caller == Caller::Scheduler && request.names.len() >= MANY_NODES && filtered.passes_some() {
            filtered.reasons.clear(); // The scheduler uses them only if no node passes.
        }
        Ok(wire::filter_reply(&request, &filtered, &body.bytes()))
    };
    context.measure("filter", reply).await
}

pub async fn prioritize(State(context): Shared, Extension(caller): Extension<Caller>, body: Body) -> Response {
    let reply = async {
        let body = context.read(caller, body).await?;
        let request = NodesRequest::parse(body.text()).map_err(Failure::bad_request)?;
        let score = |facts: Facts<'_>| scores(facts, &request.pod, &facts.index.nodes().ids(&request.names));
        let scores = if request.pod.claims.is_empty() { None } else { context.cluster.read(score) };
        let scores = scores.unwrap_or_default();
        if caller == Caller::Scheduler && scores.len() >= MANY_NODES && scores.iter().all_equal() {
            return Ok(wire::prioritize_reply(&request, &[]));
        }
        Ok(wire::prioritize_reply(&request, &scores))
    };
    context.measure("prioritize", reply).await
}

pub async fn preempt(State(context): Shared, Extension(caller): Extension<Caller>, body: Body) -> Response {
    let reply = async {
        let body = context.read(caller, body).await?;
        let request = PreemptRequest::parse(body.text()).map_err(Failure::bad_request)?;
        let candidates = request.candidates();
        let useful =
            context.decide(caller, &request.pod, |state, asked, now| state.preempt(asked, &candidates, now)).await;
        let kept = request.nodes.iter().zip(useful).filter(|(_, is_useful)| *is_useful);
        Ok(wire::preempt_reply(kept.map(|(victims, _)| victims)))
    };
    context.measure("preempt", reply).await
}

pub async fn bind(State(context): Shared, Extension(caller): Extension<Caller>, body: Body) -> Response {
    let reply = async {
        let body = context.read(caller, body).await?;
        if caller != Caller::Scheduler {
            return Err(Failure::new(StatusCode::FORBIDDEN, "bind needs a client certificate"));
        }
        let binding = wire::parse_binding(body.text()).map_err(Failure::bad_request)?;
        // Spawned, so that a caller who hangs up does not stop it half-way.
        let outcome = tokio::spawn(context.cluster.clone().bind(binding)).await;
        Ok(wire::bind_reply(outcome.unwrap_or_else(|error| Err(error.to_string()))))
    };
    context.measure("bind", reply).await
}
