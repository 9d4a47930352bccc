//! `/v1`: the commands' answers, for curl.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, RawQuery, State};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use http::StatusCode;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::body::Budget;
use super::openapi;
use super::reply::{Failure, json};
use crate::answers::{Question, Unanswerable, config, doctor, drain, explain, fit, plan, pools, report};
use crate::background::in_background;
use crate::cluster::Cluster;

/// Questions are answered one at a time, so that they take one core and one copy of the state at most.
const QUEUE_TIME: std::time::Duration = std::time::Duration::from_secs(10);
/// Each holds a compressed snapshot until its caller has read it.
const MAX_DOWNLOADS: usize = 4;

#[derive(Clone)]
struct Desk {
    cluster: Arc<Cluster>,
    turn: Arc<Semaphore>,
    downloads: Arc<Semaphore>,
    bodies: Arc<Budget>,
}

pub fn routes(cluster: &Arc<Cluster>) -> Router {
    Router::new()
        .route("/v1", get(async || pretty(&openapi::index())))
        .route("/v1/", get(async || pretty(&openapi::index())))
        .route("/v1/openapi.json", get(async || pretty(&openapi::document())))
        .route("/v1/explain/{namespace}/{pod}", get(by_path::<explain::Explain>))
        .route("/v1/pools", get(by_query::<pools::Pools>))
        .route("/v1/fit", get(by_query::<fit::Fit>))
        .route("/v1/drain-check/{node}", get(drain_check))
        .route("/v1/plan", post(with_manifests))
        .route("/v1/doctor", get(by_query::<doctor::Doctor>))
        .route("/v1/config", get(by_query::<config::Config>))
        .route("/v1/report", get(by_query::<report::Report>))
        .route(
            "/report",
            get(async |State(desk): State<Desk>| {
                desk.answer_as(report::Report {}, |it| Html(it.page()).into_response()).await
            }),
        )
        .route("/v1/snapshot", get(snapshot))
        .with_state(Desk {
            cluster: cluster.clone(),
            turn: Arc::new(Semaphore::new(1)),
            downloads: Arc::new(Semaphore::new(MAX_DOWNLOADS)),
            bodies: Arc::new(Budget::of(plan::MAX_MANIFESTS as usize)),
        })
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
    desk.answer(drain::DrainCheck { node, allowances: parse(query)? }).await
}

async fn with_manifests(State(desk): State<Desk>, query: RawQuery, body: Body) -> Result<Response, Failure> {
    let (mut plan, body) = (parse::<plan::Plan>(query)?, desk.bodies.read(body).await?);
    plan.manifests
        .extend(Some(body.text()).filter(|text| !text.is_empty()).map(|text| ("the body".into(), text.into())));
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
