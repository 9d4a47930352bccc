//! An unmodified kube-scheduler.

use std::fs;
use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::control_plane::{ControlPlane, kubernetes_command};
use super::process::Process;
use super::rights::OTHER_SCHEDULER;

/// A backoff only delays a retry that something else has caused, so a short one hides no forgotten pod.
pub const BACKOFF_SECONDS: u64 = 2;
/// After this, no retry of the scheduler's own is still due.
pub const LAST_RETRY: Duration = Duration::from_secs(BACKOFF_SECONDS + 1);

/// Starts a scheduler with all rights and no leader election. `settings` are top-level fields of its
/// KubeSchedulerConfiguration, such as `extenders`.
pub fn start(plane: &ControlPlane, settings: &Value) -> Process {
    start_as(plane, "kube-scheduler", settings)
}

/// A second scheduler, which knows nothing of Berth.
pub fn start_other(plane: &ControlPlane) -> Process {
    let settings = json!({"profiles": [{"schedulerName": OTHER_SCHEDULER}], "podMaxBackoffSeconds": BACKOFF_SECONDS});
    start_as(plane, "other-scheduler", &settings)
}

fn start_as(plane: &ControlPlane, name: &str, settings: &Value) -> Process {
    let api_version = if plane.minor() >= 25 { "v1" } else { "v1beta1" };
    let mut configuration = json!({
        "apiVersion": format!("kubescheduler.config.k8s.io/{api_version}"),
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": plane.kubeconfig, "qps": 1000, "burst": 2000},
        "leaderElection": {"leaderElect": false},
        "percentageOfNodesToScore": 1,
    });
    for (key, value) in settings.as_object().expect("settings are an object") {
        configuration[key] = value.clone();
    }
    let path = plane.folder().join(format!("{name}.json"));
    fs::write(&path, configuration.to_string()).unwrap();
    start_from_file(plane, name, &path)
}

/// Starts a scheduler that listens on no port, with a complete configuration file. It logs to `NAME.log`.
pub fn start_from_file(plane: &ControlPlane, name: &str, configuration: &Path) -> Process {
    let mut command = kubernetes_command(&plane.version, "kube-scheduler");
    command.arg("--config").arg(configuration).args(["--secure-port=0", "-v=2"]);
    if plane.minor() < 23 {
        command.arg("--port=0");
    }
    Process::spawn(name, plane.folder(), command)
}
