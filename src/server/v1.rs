//! `GET /v1/...`: the commands' answers, for curl.

use std::sync::Arc;

use axum::Router;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::response::Response;
use axum::routing::get;
use http::StatusCode;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::openapi;
use super::reply::{Failure, json};
use crate::answers::{Question, Unanswerable, doctor, drain, explain, fit, pools};
use crate::cluster::Cluster;

/// Questions are answered one at a time, so that they cannot crowd the scheduler off the lock.
const QUEUE_TIME: std::time::Duration = std::time::Duration::from_secs(10);

#[derive(Clone)]
struct Desk {
    cluster: Arc<Cluster>,
    turn: Arc<Semaphore>,
}

pub fn routes(cluster: &Arc<Cluster>) -> Router {
    Router::new()
        .route("/v1", get(async || pretty(&openapi::index())))
        .route("/v1/", get(async || pretty(&openapi::index())))
        .route("/v1/openapi.json", get(async || pretty(&openapi::document())))
        .route("/v1/explain/{namespace}/{pod}", get(by_path::<explain::Explain>))
        .route("/v1/pools", get(by_query::<pools::Pools>))
        .route("/v1/fit", get(by_query::<fit::Fit>))
        .route("/v1/drain-check/{node}", get(by_path::<drain::DrainCheck>))
        .route("/v1/doctor", get(by_query::<doctor::Doctor>))
        .route("/v1/snapshot", get(snapshot))
        .with_state(Desk { cluster: cluster.clone(), turn: Arc::new(Semaphore::new(1)) })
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
    query: Result<Query<Q>, QueryRejection>,
) -> Result<Response, Failure> {
    desk.answer(query.map_err(|error| Failure::bad_request(error.body_text()))?.0).await
}

async fn snapshot(State(desk): State<Desk>) -> Result<Response, Failure> {
    let _turn = desk.take_turn().await?;
    desk.cluster
        .snapshot(|_| {})
        .await
        .map(json)
        .map_err(|error| Failure::new(StatusCode::BAD_GATEWAY, error.to_string()))
}

impl Desk {
    async fn take_turn(&self) -> Result<OwnedSemaphorePermit, Failure> {
        let turn = tokio::time::timeout(QUEUE_TIME, self.turn.clone().acquire_owned()).await.ok().and_then(Result::ok);
        turn.ok_or_else(|| Failure::new(StatusCode::SERVICE_UNAVAILABLE, "busy with other questions; try again"))
    }

    async fn answer(self, question: impl Question) -> Result<Response, Failure> {
        let turn = self.take_turn().await?;
        let work = move || {
            let _turn = turn;
            question.answer(&self.cluster).map(|answer| pretty(&answer))
        };
        let answer = tokio::task::spawn_blocking(work)
            .await
            .map_err(|error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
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
