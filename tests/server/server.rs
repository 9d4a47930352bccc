//! Runs `berth serve --from`, always under a cap on memory.

use std::ffi::OsStr;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use ureq::Agent;

use crate::fixture;
use support::certificates::{Authority, Identity};
use support::http::{self, Reply};
use support::metrics::Metrics;
use support::ports::Port;
use support::process::Process;
use support::wait::{wait_for, wait_until};

/// A server that has not started yet. Its files may be changed, and flags added.
pub struct Setup {
    pub authority: Authority,
    pub folder: TempDir,
    command: Command,
    makes_certificates: bool,
    listen_host: &'static str,
}

impl Setup {
    pub fn new() -> Self {
        Self::with_objects(&fixture::cluster())
    }

    pub fn with_objects(objects: &[Value]) -> Self {
        let folder = TempDir::new().unwrap();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        fs::write(folder.path().join("cluster.json"), list.to_string()).unwrap();
        let mut command = support::berth::command_with_limits();
        command.args(["serve", "--from"]).arg(folder.path().join("cluster.json"));
        let authority = Authority::new(folder.path(), "authority");
        Self { authority, folder, command, makes_certificates: false, listen_host: "127.0.0.1" }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn flag(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.arg(name).arg(value);
        self
    }

    /// Leaves the certificates to Berth, in the folder `tls`.
    pub fn making_certificates(self) -> Self {
        Self { makes_certificates: true, ..self }
    }

    /// Tests still call it on loopback.
    pub fn listening_on_every_address(self) -> Self {
        Self { listen_host: "0.0.0.0", ..self }
    }

    pub fn start(self) -> Server {
        let mut server = self.spawn();
        server.wait_until_ready();
        server
    }

    /// Expects Berth to exit with an error of its own making, and returns what it said.
    #[track_caller]
    pub fn refusal(self) -> String {
        let mut server = self.spawn();
        let status = wait_for("Berth to exit", || {
            assert!(!server.is_ready(), "Berth has started");
            server.process.exit_status()
        });
        assert!(matches!(status.code(), Some(1 | 2)), "Berth ended with {status}");
        server.process.log()
    }

    fn spawn(self) -> Server {
        let Self { authority, folder, mut command, makes_certificates, listen_host } = self;
        let (port, ops_port) = (Port::reserve(), Port::reserve());
        command.args(["--listen", &format!("{listen_host}:{}", port.number()), "--ops-listen", &ops_port.to_string()]);
        let (ca, scheduler) = if makes_certificates {
            let tls = folder.path().join("tls");
            command.arg("--tls-dir").arg(&tls);
            (tls.join("ca.crt"), Identity { certificate: tls.join("client.crt"), key: tls.join("client.key") })
        } else {
            let own = authority.issue("berth");
            command.arg("--tls-cert").arg(own.certificate).arg("--tls-key").arg(own.key);
            command.arg("--client-ca").arg(&authority.certificate);
            (authority.certificate.clone(), authority.issue("kube-scheduler"))
        };
        let process = Process::spawn("berth", folder.path(), command);
        Server { process, authority, ca, scheduler, port, ops_port, folder }
    }
}

pub struct Server {
    pub process: Process,
    pub authority: Authority,
    /// The authority that signed the server's certificate.
    pub ca: PathBuf,
    pub scheduler: Identity,
    port: Port,
    ops_port: Port,
    folder: TempDir,
}

impl Server {
    pub fn start() -> Self {
        Setup::new().start()
    }

    pub fn wait_until_ready(&mut self) {
        wait_until("Berth to be ready", || {
            self.process.assert_running();
            self.is_ready()
        });
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn ops_address(&self) -> SocketAddr {
        self.ops_port.address()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A client with connections of its own.
    pub fn caller(&self, identity: Option<&Identity>) -> Caller {
        Caller { agent: http::client(&self.ca, identity), root: format!("https://{}", self.port) }
    }

    pub fn as_scheduler(&self) -> Caller {
        self.caller(Some(&self.scheduler))
    }

    pub fn ops(&self) -> Caller {
        Caller::plain(self.ops_address())
    }

    /// Posts as the scheduler on a new connection, and expects 200.
    #[track_caller]
    pub fn ask(&self, path: &str, request: &Value) -> Value {
        let reply = self.as_scheduler().post(path, request);
        assert_eq!(reply.status, 200, "{path}: {reply:?}");
        reply.json()
    }

    pub fn metrics(&self) -> Metrics {
        Metrics(self.ops().get("/metrics").body)
    }

    pub fn open_offers(&self) -> f64 {
        self.metrics().value("berth_offers_open", &[]).expect("no berth_offers_open")
    }

    /// The nodes that hold a claim. A bind is the only request that can put one there.
    pub fn nodes_with_claims(&self) -> Vec<&'static str> {
        let metrics = self.metrics();
        let committed = |node| metrics.value("berth_pool_committed_bytes", &[("node", node)]).expect("no pool");
        fixture::NODES.into_iter().filter(|node| committed(node) > 0.0).collect()
    }

    /// No request has taken an offer or bound a pod.
    #[track_caller]
    pub fn assert_unchanged(&self) {
        assert_eq!(self.open_offers(), 0.0);
        assert_eq!(self.nodes_with_claims(), [""; 0]);
    }

    #[track_caller]
    pub fn assert_still_filters(&self) {
        assert_eq!(self.ask("/filter", &fixture::usual_request())["NodeNames"], json!(["roomy", "snug"]));
    }

    fn is_ready(&self) -> bool {
        self.ops().try_get("/readyz").is_ok_and(|reply| reply.status == 200)
    }
}

pub struct Caller {
    pub agent: Agent,
    pub root: String,
}

impl Caller {
    pub fn plain(address: SocketAddr) -> Self {
        let config = Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(support::wait::PATIENCE)).build().new_agent();
        Self { agent, root: format!("http://{address}") }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.try_get(path).unwrap()
    }

    pub fn try_get(&self, path: &str) -> Result<Reply, ureq::Error> {
        Reply::read(self.agent.get(format!("{}{path}", self.root)).call())
    }

    #[track_caller]
    pub fn post(&self, path: &str, request: &Value) -> Reply {
        self.try_post(path, request.to_string()).unwrap()
    }

    pub fn try_post(&self, path: &str, body: impl AsRef<[u8]>) -> Result<Reply, ureq::Error> {
        Reply::read(self.agent.post(format!("{}{path}", self.root)).send(body.as_ref()))
    }
}

/// The reply has this status, and an error that mentions `cause` in any letter case.
#[track_caller]
pub fn assert_refused(reply: &Reply, status: u16, cause: &str) {
    assert_eq!(reply.status, status, "expected an error about {cause}: {:.300}", reply.body);
    let error = reply.json()["error"].as_str().unwrap_or_default().to_lowercase();
    assert!(error.contains(&cause.to_lowercase()), "expected an error about {cause}: {:.300}", reply.body);
}
