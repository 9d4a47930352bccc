//! A running `berth serve`.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsStr;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use ureq::Agent;

use super::certificates::Identity;
use super::control_plane::ControlPlane;
use super::http::{self, Reply};
use super::metrics::Metrics;
use super::ports::Port;
use super::process::Process;
use super::wait::wait_until;

/// Parts of the reasons for which Berth refuses a node.
pub const UNDECIDED: &str = "cannot decide yet";
pub const NO_ROOM: &str = "not enough free space";
pub const RESERVED: &str = "kept for a nominated pod";
pub const ROOM_HELD: &str = "held for a pod whose volume is here";
pub const KEPT_APART: &str = "anti-affinity with a pod whose volume is here";

/// A command for the binary under test: the one named in `BERTH_TEST_BINARY`, or else the one that Cargo built.
pub fn command() -> Command {
    let binary = env::var_os("BERTH_TEST_BINARY").or_else(|| env::var_os("CARGO_BIN_EXE_berth"));
    command_for(binary.expect("run this through Cargo, or set BERTH_TEST_BINARY"))
}

pub fn command_for(binary: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(binary);
    // Every flag has a variable, and the developer's own must not leak in.
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("BERTH_")) {
        command.env_remove(name);
    }
    command
}

/// Like [`command`], under the chart's limit on memory and the usual one on open files. Berth aborts if it asks for more.
pub fn command_with_limits() -> Command {
    const MEMORY_KIB: u64 = 512 << 10;
    let mut shell = command_for("/bin/sh");
    shell.arg("-c").arg(format!(r#"ulimit -d {MEMORY_KIB} && ulimit -Sn 1024 && exec "$0" "$@""#));
    // Threads' stacks count towards the limit, which must not depend on the number of cores.
    shell.env("TOKIO_WORKER_THREADS", "4").arg(command().get_program());
    shell
}

/// An entry for a scheduler's `extenders`, with all four verbs.
pub fn extender_entry(address: SocketAddr, ca: &Path, client: &Identity) -> Value {
    json!({
        "urlPrefix": format!("https://{address}"),
        "filterVerb": "filter",
        "prioritizeVerb": "prioritize",
        "preemptVerb": "preempt",
        "bindVerb": "bind",
        "weight": 1,
        "nodeCacheCapable": true,
        "enableHTTPS": true,
        "tlsConfig": {
            "caFile": ca,
            "certFile": client.certificate,
            "keyFile": client.key,
        },
    })
}

/// The answer to a filter request.
#[derive(Debug)]
pub struct Verdict {
    pub passed: Vec<String>,
    /// The reason, by node.
    pub refused: BTreeMap<String, String>,
}

impl Verdict {
    pub fn is_undecided(&self) -> bool {
        self.refused.values().any(|reason| reason.contains(UNDECIDED))
    }
}

pub struct Berth {
    pub process: Process,
    pub port: Port,
    pub ops_port: Port,
    ca: PathBuf,
    scheduler_identity: Identity,
    agent: Agent,
}

impl Berth {
    /// Starts Berth with mutual TLS and any further `flags`, and waits until it is ready.
    pub fn start(plane: &ControlPlane, kubeconfig: &Path, flags: &[&str]) -> Self {
        let mut berth = Self::spawn(plane, kubeconfig, flags);
        berth.wait_until_ready();
        berth
    }

    /// Like `start`, without waiting.
    pub fn spawn(plane: &ControlPlane, kubeconfig: &Path, flags: &[&str]) -> Self {
        Self::spawn_from(command(), plane, kubeconfig, flags)
    }

    pub fn spawn_from(mut command: Command, plane: &ControlPlane, kubeconfig: &Path, flags: &[&str]) -> Self {
        let (port, ops_port) = (Port::reserve(), Port::reserve());
        let ca = plane.authority.certificate.clone();
        let (server, scheduler_identity) = (plane.authority.issue("berth"), plane.authority.issue("kube-scheduler"));
        command.arg("serve").arg("--kubeconfig").arg(kubeconfig);
        command.args(["--listen", &port.to_string(), "--ops-listen", &ops_port.to_string()]);
        command.arg("--tls-cert").arg(server.certificate).arg("--tls-key").arg(server.key);
        command.arg("--client-ca").arg(&ca).args(flags);
        let process = Process::spawn("berth", plane.folder(), command);
        let agent = http::client(&ca, Some(&scheduler_identity));
        Self { process, port, ops_port, ca, scheduler_identity, agent }
    }

    /// Sends SIGKILL, starts the same command and waits until it is ready.
    pub fn restart(&mut self) {
        self.process.restart();
        self.wait_until_ready();
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        wait_until("Berth to be ready", || {
            self.process.assert_running();
            self.probe("/readyz") == Some(200)
        });
    }

    /// The entry for a scheduler's `extenders`.
    pub fn extender(&self) -> Value {
        extender_entry(self.port.address(), &self.ca, &self.scheduler_identity)
    }

    /// Asks which of `nodes` fit the stored `pod`, as the scheduler would. This takes an offer.
    pub fn filter(&self, pod: &Value, nodes: &[&str]) -> Verdict {
        let reply = self.post("/filter", &json!({"Pod": pod, "NodeNames": nodes}));
        assert_eq!(reply.status, 200, "{reply:?}");
        let mut result = reply.json();
        Verdict {
            passed: serde_json::from_value::<Option<_>>(result["NodeNames"].take()).unwrap().unwrap_or_default(),
            refused: serde_json::from_value::<Option<_>>(result["FailedAndUnresolvableNodes"].take())
                .unwrap()
                .unwrap_or_default(),
        }
    }

    /// Posts with the scheduler's certificate.
    pub fn post(&self, path: &str, body: &Value) -> Reply {
        let outcome = self.agent.post(format!("https://{}{path}", self.port)).send(body.to_string());
        Reply::read(outcome).unwrap_or_else(|error| panic!("POST {path}: {error}"))
    }

    /// Gets with the scheduler's certificate.
    pub fn get(&self, path: &str) -> Reply {
        let outcome = self.agent.get(format!("https://{}{path}", self.port)).call();
        Reply::read(outcome).unwrap_or_else(|error| panic!("GET {path}: {error}"))
    }

    /// The status of `/healthz` or `/readyz`, or `None` if nothing answers.
    pub fn probe(&self, path: &str) -> Option<u16> {
        self.get_ops(path).ok().map(|reply| reply.status)
    }

    pub fn metrics(&self) -> Metrics {
        let reply = self.get_ops("/metrics").expect("GET /metrics");
        assert_eq!(reply.status, 200, "{reply:?}");
        Metrics(reply.body)
    }

    fn get_ops(&self, path: &str) -> Result<Reply, ureq::Error> {
        Reply::read(self.agent.get(format!("http://{}{path}", self.ops_port)).call())
    }
}
