//! The listeners, and what each of them serves.

mod access;
mod body;
mod certificates;
mod connection_limiter;
mod drain_on_drop;
mod gauges;
mod listener;
mod openapi;
mod ops;
mod reply;
mod tls;
mod v1;
mod verbs;
pub mod wire;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use axum::Router;
use axum::routing::{any, post};
pub use certificates::{TlsFiles, ensure_own};
use http::{HeaderValue, header};
use listener::{Listener, Security};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceBuilder;
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::set_header::SetResponseHeaderLayer;
use tracing::info;

use crate::cluster::Cluster;

/// How long open requests get at shutdown: longer than any takes, and shorter than a pod's usual grace period.
const DRAIN: Duration = Duration::from_secs(20);

/// Where to listen, and with which certificates.
pub struct Options {
    pub listen: SocketAddr,
    pub ops_listen: SocketAddr,
    pub topolvm_listen: Option<SocketAddr>,
    pub tls: TlsFiles,
    /// If there are any, a client certificate must have one of them.
    pub client_names: Vec<String>,
}

/// Serves until SIGTERM or SIGINT. `announce` hears the HTTPS address once every listener is open.
pub async fn serve(cluster: Arc<Cluster>, options: Options, announce: impl FnOnce(SocketAddr)) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // The usual soft limit is less than the listeners' own, so one of them could starve the others.
    let files = getrlimit(Resource::Nofile);
    let _if_allowed = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let tls = tls::Reloading::load(options.tls, cluster.clone())?;
    let https = bind(options.listen, "--listen").await?;
    let address = https.local_addr()?;
    let rules =
        access::Rules { client_names: options.client_names, on_loopback: address.ip().to_canonical().is_loopback() };
    let mut listeners = vec![
        Listener::new("extender", https, Security::Tls(tls.clone(), rules), extender_routes(&cluster)),
        Listener::new("ops", bind(options.ops_listen, "--ops-listen").await?, Security::Plain, ops::routes(&cluster)),
    ];
    if let Some(address) = options.topolvm_listen {
        let socket = bind(address, "--topolvm-listen").await?;
        listeners.push(Listener::new("topolvm", socket, Security::Plain, topolvm_routes(&cluster)));
    }

    let stop = CancellationToken::new();
    let connections = TaskTracker::new();
    let mut tasks = cluster.run().await;
    tasks.spawn(tls.watch());
    for listener in listeners {
        connections.spawn(listener.run(stop.clone(), connections.clone()));
    }
    announce(address);
    let outcome = tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        // Only a bug ends one of these, and only a restart helps.
        ended = tasks.join_next() => Err(anyhow!("a background task ended: {ended:?}")),
    };
    info!("finishing open requests");
    stop.cancel();
    connections.close();
    let _cut_short = tokio::time::timeout(DRAIN, connections.wait()).await;
    cluster.flush_records().await;
    outcome
}

async fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; choose another address with {flag}"))
}

fn extender_routes(cluster: &Arc<Cluster>) -> Router {
    let routes = Router::new()
        .route("/filter", post(verbs::filter))
        .route("/prioritize", post(verbs::prioritize))
        .route("/preempt", post(verbs::preempt))
        .route("/bind", post(verbs::bind));
    finish(
        routes.with_state(verbs::Context::new(cluster)).merge(v1::routes(cluster)),
        "POST /filter, /prioritize, /preempt or /bind, or GET /v1 or /report",
    )
}

/// The protocol of TopoLVM's own extender, which has no bind.
fn topolvm_routes(cluster: &Arc<Cluster>) -> Router {
    let routes = Router::new()
        .route("/predicate", post(verbs::filter))
        .route("/prioritize", post(verbs::prioritize))
        .route("/status", any("ok"));
    finish(routes.with_state(verbs::Context::new(cluster)), "POST /predicate or /prioritize, or GET /status")
}

/// Makes every error a JSON object that says what to try instead.
fn finish(routes: Router, offered: &'static str) -> Router {
    let failure = move |status, what| reply::Failure::new(status, format!("{what}; try {offered}"));
    let layers = ServiceBuilder::new()
        .layer(CatchPanicLayer::new())
        .layer(SetResponseHeaderLayer::overriding(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")));
    routes
        .fallback(async move || failure(http::StatusCode::NOT_FOUND, "no such route"))
        .method_not_allowed_fallback(async move || failure(http::StatusCode::METHOD_NOT_ALLOWED, "wrong method"))
        .layer(layers)
}
