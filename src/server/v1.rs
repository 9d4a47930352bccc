//! `/v1`: the commands' answers, for curl.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, RawQuery, State};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::body::Budget;
use super::openapi::{self, AnyObject, Route};
use super::reply::{Failure, json};
use crate::answers::{Question, SNAPSHOT_PATH, Unanswerable, config, doctor, drain, explain, fit, plan, pools, report};
use crate::background::in_background;
use crate::cluster::Cluster;

/// How long a question waits for its turn. Questions are answered one at a time, so that they take one core and one
/// copy of the state at most.
const QUEUE_TIME: std::time::Duration = std::time::Duration::from_secs(10);
/// The most snapshot downloads at once. Each holds a compressed snapshot until its caller has read it.
const MAX_DOWNLOADS: usize = 4;

/// What the handlers of `/v1` share: the cluster, and the limits on questions, downloads and bodies.
#[derive(Clone)]
struct Desk {
    cluster: Arc<Cluster>,
    turn: Arc<Semaphore>,
    downloads: Arc<Semaphore>,
    bodies: Arc<Budget>,
}

/// Every route of `/v1`, as its index and its OpenAPI document describe it, with its handler.
fn table() -> Vec<(Route, MethodRouter<Desk>)> {
    fn of<Q: Question>(summary: &'static str) -> Route {
        Route::new::<Q::Answer>(Q::PATH, summary)
    }
    fn by_its_query<Q: Question + DeserializeOwned + JsonSchema>(summary: &'static str) -> (Route, MethodRouter<Desk>) {
        (of::<Q>(summary).with_query::<Q>(), get(by_query::<Q>))
    }
    let drain = of::<drain::DrainCheck>("What is tied to a node, and whether it could be rebuilt elsewhere");
    let plan =
        of::<plan::Plan>("What a change would do").with_body("Manifests to apply, as YAML or JSON. It may be empty.");
    vec![
        (Route::new::<AnyObject>("/v1", "This index"), get(index)),
        (Route::new::<AnyObject>("/v1/openapi.json", "The OpenAPI document"), get(document)),
        (of::<explain::Explain>("Why a pod waits, or why it is where it is"), get(by_path::<explain::Explain>)),
        by_its_query::<pools::Pools>("Each pool's size and what is left of it"),
        by_its_query::<fit::Fit>("Whether new volumes would fit, and where"),
        (drain.with_query::<drain::DrainOptions>(), get(drain_check)),
        (plan.with_query::<plan::Plan>(), post(with_manifests)),
        by_its_query::<doctor::Doctor>("Each problem in the cluster, with its fix"),
        by_its_query::<config::Config>("How each StorageClass was understood"),
        (of::<report::Report>("What the page at /report shows"), get(by_query::<report::Report>)),
        (Route::new::<AnyObject>(SNAPSHOT_PATH, "A dump for --from, fit for a bug report"), get(snapshot)),
    ]
}

pub fn routes(cluster: &Arc<Cluster>) -> Router {
    let mut router = Router::new().route("/v1/", get(index)).route("/report", get(report_page));
    for (route, handler) in table() {
        router = router.route(route.path, handler);
    }
    router.with_state(Desk {
        cluster: cluster.clone(),
        turn: Arc::new(Semaphore::new(1)),
        downloads: Arc::new(Semaphore::new(MAX_DOWNLOADS)),
        bodies: Arc::new(Budget::of(plan::MAX_MANIFEST_BYTES as usize)),
    })
}

fn descriptions() -> Vec<Route> {
    table().into_iter().map(|(route, _)| route).collect()
}

async fn index() -> Response {
    pretty(&openapi::index(&descriptions()))
}

async fn document() -> Response {
    pretty(&openapi::document(&descriptions()))
}

async fn report_page(State(desk): State<Desk>) -> Result<Response, Failure> {
    desk.answer_as(report::Report {}, |overview| Html(overview.page()).into_response()).await
}

fn pretty(value: &impl Serialize) -> Response {
    json(crate::text::pretty_json(value))
}

async fn by_path<Q: Question + DeserializeOwned>(
    State(desk): State<Desk>,
    path: Result<Path<Q>, PathRejection>,
) -> Result<Response, Failure> {
    desk.answer(path.map_err(|error| Failure::bad_request(error.body_text()))?.0).await
}

async fn by_query<Q: Question + DeserializeOwned>(
    State(desk): State<Desk>,
    query: RawQuery,
) -> Result<Response, Failure> {
    desk.answer(parse::<Q>(query)?).await
}

async fn drain_check(
    State(desk): State<Desk>,
    path: Result<Path<String>, PathRejection>,
    query: RawQuery,
) -> Result<Response, Failure> {
    let Path(node) = path.map_err(|error| Failure::bad_request(error.body_text()))?;
    desk.answer(drain::DrainCheck { node, options: parse(query)? }).await
}

async fn with_manifests(State(desk): State<Desk>, query: RawQuery, body: Body) -> Result<Response, Failure> {
    let mut plan = parse::<plan::Plan>(query)?;
    let body = desk.bodies.read(body).await?;
    if !body.text().is_empty() {
        plan.manifests.push(("the body".into(), body.text().into()));
    }
    desk.answer(plan).await
}

/// Unlike axum's own extractor, this takes a parameter that is repeated.
fn parse<Q: DeserializeOwned>(RawQuery(query): RawQuery) -> Result<Q, Failure> {
    let form = serde_html_form::Deserializer::from_bytes(query.as_deref().unwrap_or_default().as_bytes());
    serde_path_to_error::deserialize(form).map_err(|error| Failure::bad_request(format!("in the query, {error}")))
}

async fn snapshot(State(desk): State<Desk>) -> Result<Response, Failure> {
    let busy = |_| Failure::new(StatusCode::SERVICE_UNAVAILABLE, "busy with other downloads; try again");
    let download = desk.downloads.clone().try_acquire_owned().map_err(busy)?;
    let turn = desk.take_turn().await?;
    let snapshot = desk.cluster.snapshot(|_| {}).await;
    drop(turn);
    let snapshot = snapshot.map_err(|error| Failure::new(StatusCode::BAD_GATEWAY, error.to_string()))?;
    let pieces = snapshot.into_pieces().inspect(move |_| {
        let _held_until_the_body_is_dropped = &download;
    });
    Ok(json(Body::from_stream(futures_util::stream::iter(pieces))))
}

impl Desk {
    async fn take_turn(&self) -> Result<OwnedSemaphorePermit, Failure> {
        let turn = tokio::time::timeout(QUEUE_TIME, self.turn.clone().acquire_owned()).await.ok().and_then(Result::ok);
        turn.ok_or_else(|| Failure::new(StatusCode::SERVICE_UNAVAILABLE, "busy with other questions; try again"))
    }

    async fn answer(self, question: impl Question) -> Result<Response, Failure> {
        self.answer_as(question, pretty).await
    }

    /// Waits for its turn, answers the question off the async threads, and formats the answer with `show`.
    async fn answer_as<Q: Question>(self, question: Q, show: fn(&Q::Answer) -> Response) -> Result<Response, Failure> {
        let turn = self.take_turn().await?;
        let work = move || {
            let _turn = turn;
            question.answer(&self.cluster).map(|answer| show(&answer))
        };
        let answer =
            in_background(work).await.map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
        answer.map_err(|error| {
            let status = match error {
                Unanswerable::Invalid(_) => StatusCode::BAD_REQUEST,
                Unanswerable::NotFound(_) => StatusCode::NOT_FOUND,
                Unanswerable::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            };
            Failure::new(status, error.to_string())
        })
    }
}
