//! Probes and metrics.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use http::{StatusCode, header};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;
use tokio::sync::Mutex;

use super::gauges::Gauges;
use crate::cluster::Cluster;
use crate::placement::model::Kind;

/// Housekeeping needs nothing outside the process, so only a deadlock stops it for this long.
const STUCK: Duration = Duration::from_secs(60);
/// For every Berth to read a large cluster again, once the API server is back.
const RECOVERY: Duration = Duration::from_secs(120);

pub fn routes(cluster: &Arc<Cluster>) -> Router {
    let mut registry = Registry::with_prefix("berth");
    cluster.metrics.register(&mut registry);
    registry.register_collector(Box::new(Gauges(cluster.clone())));
    let routes = Router::new()
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/readyz/essential", get(essential_readiness))
        .route("/readyz/leader", get(fitness_to_lead))
        .with_state(cluster.clone())
        .route("/metrics", get(metrics).with_state((cluster.clone(), Arc::new(Mutex::new(registry)))));
    super::finish(routes, "GET /healthz, /readyz or /metrics")
}

async fn health(State(cluster): State<Arc<Cluster>>) -> (StatusCode, &'static str) {
    if cluster.silence() < STUCK { (StatusCode::OK, "ok\n") } else { (StatusCode::INTERNAL_SERVER_ERROR, "stuck\n") }
}

async fn readiness(State(cluster): State<Arc<Cluster>>) -> (StatusCode, String) {
    ready_unless(&cluster.read(|facts| facts.index.unready(facts.now)))
}

/// A driver that cannot be read stops only the pods of its own classes.
async fn essential_readiness(State(cluster): State<Arc<Cluster>>) -> (StatusCode, String) {
    ready_unless(&cluster.read(|facts| facts.index.unready_for_any_pod(facts.now)))
}

/// The liveness probe of a scheduler beside this Berth, which gives up its lease by being stopped. While the API server
/// is away no peer could do better, and restarts would only leave the scheduler in CrashLoopBackOff.
async fn fitness_to_lead(State(cluster): State<Arc<Cluster>>) -> (StatusCode, String) {
    let stale = cluster.read(|facts| facts.index.views().stale_essential(facts.now));
    ready_unless(if cluster.api_uptime() < RECOVERY { &[] } else { stale.as_slice() })
}

fn ready_unless(stale: &[Kind]) -> (StatusCode, String) {
    match stale {
        [] => (StatusCode::OK, "ok\n".into()),
        _ => (StatusCode::SERVICE_UNAVAILABLE, format!("the view is stale for: {}\n", stale.join(", "))),
    }
}

/// One scrape at a time, and off the threads that serve the scheduler: a large cluster has megabytes of them.
async fn metrics(State((cluster, registry)): State<(Arc<Cluster>, Arc<Mutex<Registry>>)>) -> impl IntoResponse {
    // A text that has to grow leaves twice its size behind in the heap.
    const BYTES_A_POOL: usize = 1024;
    let registry = registry.lock_owned().await;
    let pools = cluster.read(|facts| facts.index.pools().slots());
    let encode = move || {
        let mut text = String::with_capacity(pools * BYTES_A_POOL);
        prometheus_text::encode(&mut text, &registry).map(|()| text).ok()
    };
    let text = tokio::task::spawn_blocking(encode).await.ok().flatten();
    text.map(|text| ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
        .ok_or(StatusCode::INTERNAL_SERVER_ERROR)
}
