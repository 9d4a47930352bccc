//! The baseline: the least that an extender on Berth's stack can do, in a process of its own.
//!
//! It parses each request and returns all of its nodes, in the shape that the verb's reply must have. No bind can
//! avoid the API server, so this one sends one Binding there, as a dry run, over a connection that it keeps open.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use rustls::server::WebPkiClientVerifier;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use tokio::net::TcpListener;
use tokio::sync::Mutex;

use crate::connection::{Connection, Identity, PROTOCOLS};
use support::http::crypto;
use support::ports::Port;
use support::process::Process;
use support::wait::wait_until;

const LISTENING: &str = "listening";

#[derive(clap::Subcommand)]
pub enum Role {
    #[command(hide = true)]
    Echo(Options),
}

#[derive(clap::Args)]
pub struct Options {
    listen: SocketAddr,
    tls_dir: PathBuf,
    api: Option<SocketAddr>,
}

pub struct Echo {
    pub process: Process,
    port: Port,
}

impl Echo {
    /// Runs this program again as the echo, with certificates named as Berth names its own. Without `api` it cannot bind.
    pub fn start(tls_dir: &Path, api: Option<SocketAddr>) -> anyhow::Result<Self> {
        let port = Port::reserve();
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--bench", "echo", &port.to_string()]).arg(tls_dir).args(api.map(|api| api.to_string()));
        let mut echo = Self { process: Process::spawn("echo", tls_dir.parent().unwrap(), command), port };
        wait_until("the echo to listen", || {
            echo.process.assert_running();
            echo.process.log().contains(LISTENING)
        });
        Ok(echo)
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }
}

#[tokio::main]
pub async fn serve(options: Options) -> anyhow::Result<()> {
    let Identity { roots, chain, key } = Identity::read(&options.tls_dir, "server")?;
    let clients = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), crypto()).build()?;
    let tls = rustls::ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
    let mut tls = tls.with_client_cert_verifier(clients).with_single_cert(chain, key)?;
    tls.alpn_protocols = PROTOCOLS.map(Vec::from).into();
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(tls));
    let mut routes = Router::new()
        .route("/filter", post(filter))
        .route("/prioritize", post(prioritize))
        .route("/preempt", post(preempt))
        .layer(DefaultBodyLimit::disable());
    if let Some(api) = options.api {
        routes = routes.route("/bind", post(bind).with_state(Arc::new(Mutex::new(Connection::plain(api).await?))));
    }
    let listener = TcpListener::bind(options.listen).await?;
    println!("{LISTENING}");
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let (handshake, service) = (acceptor.accept(stream), TowerToHyperService::new(routes.clone()));
        tokio::spawn(async move {
            let stream = TokioIo::new(handshake.await?);
            auto::Builder::new(TokioExecutor::new()).serve_connection(stream, service).await
        });
    }
}

/// Both the request to filter or prioritize, less its pod, and filter's reply.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Candidates<'a> {
    node_names: Option<Vec<String>>,
    #[serde(borrow)]
    nodes: Option<NodeList<'a>>,
}

#[derive(Deserialize, Serialize)]
struct NodeList<'a> {
    #[serde(borrow)]
    items: Vec<&'a RawValue>,
}

async fn filter(body: Bytes) -> Response {
    reply(&serde_json::from_slice::<Candidates>(&body).unwrap())
}

async fn prioritize(body: Bytes) -> Response {
    #[derive(Serialize)]
    #[serde(rename_all = "PascalCase")]
    struct Priority {
        host: String,
        score: u8,
    }
    let names = serde_json::from_slice::<Candidates>(&body).unwrap().node_names.unwrap();
    reply(&names.into_iter().map(|host| Priority { host, score: 0 }).collect::<Vec<_>>())
}

async fn preempt(body: Bytes) -> Response {
    #[derive(Deserialize, Serialize)]
    struct Preemption<'a> {
        #[serde(borrow, rename = "NodeNameToMetaVictims")]
        victims: HashMap<String, &'a RawValue>,
    }
    reply(&serde_json::from_slice::<Preemption>(&body).unwrap())
}

async fn bind(State(api): State<Arc<Mutex<Connection>>>, body: Bytes) -> Response {
    let request: HashMap<&str, &str> = serde_json::from_slice(&body).unwrap();
    let (namespace, name) = (request["PodNamespace"], request["PodName"]);
    let binding = json!({"apiVersion": "v1", "kind": "Binding", "target": {"kind": "Node", "name": request["Node"]},
        "metadata": {"namespace": namespace, "name": name, "uid": request["PodUID"]}});
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/binding?dryRun=All");
    api.lock().await.post(&path, binding.to_string().into()).await.unwrap();
    reply(&json!({"Error": ""}))
}

fn reply(body: &impl Serialize) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], serde_json::to_vec(body).unwrap()).into_response()
}
