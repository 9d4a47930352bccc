//! One container of a pod, run as a process. Bubblewrap gives it a root that holds only its program, a few
//! libraries and its mounts, as the images do. It shares the machine's network.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Pid, kill_process};
use serde_json::Value;
use ureq::Agent;
use ureq::tls::TlsConfig;

use super::{each, run, text};
use support::berth;
use support::control_plane::{ControlPlane, kubernetes_command};
use support::process::{Process, Signal};
use support::programs::program;
use support::wait::wait_for;

/// The volume with the service account's token, which an API server would add to every pod.
pub const TOKEN_VOLUME: &str = "kube-api-access";
const TOKEN_MOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub struct Container {
    pub spec: Value,
    process: Process,
    /// Where Bubblewrap writes the id of the process inside.
    info_file: PathBuf,
    has_started: bool,
    is_stopped: bool,
    last_liveness_check: Instant,
    liveness_failures: u64,
}

impl Container {
    /// `folder` holds one folder for each of the pod's volumes.
    pub fn start(plane: &ControlPlane, pod: &Value, spec: Value, folder: &Path) -> Self {
        let (pod_name, name) = (text(&pod["metadata"]["name"]), text(&spec["name"]));
        let (binary, entrypoint) = pull(plane, text(&spec["image"]));
        let info_file = folder.join(format!("{name}.json"));

        let mut command = Command::new("/bin/sh");
        command.args(["-c", r#"exec "$@" 3>"$0""#]).arg(&info_file).arg(program("bubblewrap", "0.11.1", "bwrap"));
        command.args(["--info-fd", "3", "--die-with-parent", "--unshare-uts", "--hostname", pod_name]);
        command.args(["--unshare-user", "--uid", &pod["spec"]["securityContext"]["runAsUser"].to_string()]);
        command.args(["--dev", "/dev", "--ro-bind", "/proc", "/proc", "--chdir", "/", "--clearenv"]);
        command.args(["--setenv", "KUBERNETES_SERVICE_HOST", "127.0.0.1"]);
        command.args(["--setenv", "KUBERNETES_SERVICE_PORT", &plane.api_port.number().to_string()]);
        command.arg("--ro-bind").arg(&binary).arg(entrypoint);
        for library in libraries() {
            command.args(["--ro-bind", &library, &library]);
        }
        command.arg("--ro-bind").arg(folder.join(TOKEN_VOLUME)).arg(TOKEN_MOUNT);
        for mount in each(&spec["volumeMounts"]) {
            command.arg(if mount["readOnly"] == true { "--ro-bind" } else { "--bind" });
            command.arg(folder.join(text(&mount["name"]))).arg(text(&mount["mountPath"]));
        }
        if spec["securityContext"]["readOnlyRootFilesystem"] == true {
            command.args(["--remount-ro", "/"]);
        }
        if spec["command"].is_null() {
            command.arg(entrypoint);
        }
        command.args(each(&spec["command"]).chain(each(&spec["args"])).map(text));

        Self {
            process: Process::spawn(&format!("{pod_name}.{name}"), plane.folder(), command),
            has_started: spec["startupProbe"].is_null(),
            spec,
            info_file,
            is_stopped: false,
            last_liveness_check: Instant::now(),
            liveness_failures: 0,
        }
    }

    /// Runs the probes that are due. A container that fails its liveness probe is stopped, and is not started again.
    pub fn tend(&mut self) {
        if self.is_stopped {
            return;
        }
        self.process.assert_running();
        if !self.has_started {
            self.has_started = self.passes("startupProbe");
            return;
        }
        let setting = |name: &str| self.spec["livenessProbe"][name].as_u64().unwrap();
        let (period, threshold) = (Duration::from_secs(setting("periodSeconds")), setting("failureThreshold"));
        if self.last_liveness_check.elapsed() >= period {
            self.last_liveness_check = Instant::now();
            self.liveness_failures = if self.passes("livenessProbe") { 0 } else { self.liveness_failures + 1 };
            if self.liveness_failures >= threshold {
                self.terminate();
            }
        }
    }

    pub fn has_started(&self) -> bool {
        self.has_started
    }

    pub fn is_ready(&self) -> bool {
        self.has_started && !self.is_stopped && self.passes("readinessProbe")
    }

    pub fn passes(&self, probe: &str) -> bool {
        let (request, timeout) = (&self.spec[probe]["httpGet"], self.spec[probe]["timeoutSeconds"].as_u64().unwrap());
        let scheme = text(&request["scheme"]).to_lowercase();
        let url = format!("{scheme}://127.0.0.1:{}{}", self.port(&request["port"]), text(&request["path"]));
        prober(Duration::from_secs(timeout)).get(url).call().is_ok()
    }

    /// Resolves a port's number, or the name of one of this container's own ports.
    pub fn port(&self, port: &Value) -> u64 {
        let named = || each(&self.spec["ports"]).find(|own| own["name"] == *port)?["containerPort"].as_u64();
        port.as_u64().or_else(named).unwrap_or_else(|| panic!("{} has no port {port}", self.spec["name"]))
    }

    pub fn terminate(&mut self) {
        if self.process.exit_status().is_none() {
            self.signal(Signal::TERM);
            wait_for("a container to exit", || self.process.exit_status());
        }
        self.is_stopped = true;
    }

    pub fn kill(&mut self) {
        self.process.kill();
        self.is_stopped = true;
    }

    /// Bubblewrap does not pass signals on, so they go to the process inside.
    fn signal(&self, signal: Signal) {
        let info = || serde_json::from_slice::<Value>(&fs::read(&self.info_file).ok()?).ok();
        let pid = wait_for("the container's process id", info)["child-pid"].as_i64().unwrap();
        kill_process(Pid::from_raw(pid.try_into().unwrap()).unwrap(), signal).unwrap();
    }
}

/// The program that stands for an image, and its path in that image.
fn pull(plane: &ControlPlane, image: &str) -> (PathBuf, &'static str) {
    if image == concat!("berth:", env!("CARGO_PKG_VERSION")) {
        (berth::command().get_program().into(), "/usr/local/bin/berth")
    } else if image.ends_with(&format!("/kube-scheduler:v{}", plane.version)) {
        (kubernetes_command(&plane.version, "kube-scheduler").get_program().into(), "/usr/local/bin/kube-scheduler")
    } else {
        panic!("{image} is neither this release of Berth nor the cluster's release of kube-scheduler")
    }
}

/// Those that Berth loads. conda-forge's kube-scheduler needs only the loader, which is among them.
fn libraries() -> Vec<String> {
    let listing = run(Command::new("ldd").arg(berth::command().get_program()), "").unwrap();
    listing.split_whitespace().filter(|word| word.starts_with('/')).map(str::to_owned).collect()
}

/// Like the kubelet's, it does not verify certificates, and takes an error status for a failure.
fn prober(timeout: Duration) -> Agent {
    let tls =
        TlsConfig::builder().unversioned_rustls_crypto_provider(support::http::crypto()).disable_verification(true);
    Agent::config_builder().tls_config(tls.build()).proxy(None).timeout_global(Some(timeout)).build().new_agent()
}
