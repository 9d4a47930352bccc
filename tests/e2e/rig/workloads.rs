//! The cases' two workloads: `db`, a StatefulSet that Berth places, and `web`, a Deployment of the default scheduler.

use serde_json::{Value, json};

use super::WORKLOAD_NAMESPACE;
use super::tools::setting;
use support::kit::objects::{self, Json};

pub const DB: &str = "db";
pub const WEB: &str = "web";
/// The label of the PVs, which no namespace sets apart.
pub const VOLUME_LABEL: &str = "berth-e2e";
/// On a replica's volume. Each container that starts adds a line with its pod's UID.
pub const STARTS_FILE: &str = "/data/starts";
/// Where [`with_scratch`] mounts its emptyDir.
pub const SCRATCH_FOLDER: &str = "/scratch";

const CLASS: &str = "berth-e2e";

/// A StorageClass, and one static local PV on each node.
///
/// The folder of a local PV has to exist, so they all name one that every node has. `db` keeps to a subfolder.
pub fn storage(nodes: &[String]) -> Vec<Json> {
    let volume = |node: &String| {
        objects::volume(&format!("berth-e2e-{node}"), CLASS, 1, node)
            .label(VOLUME_LABEL, "true")
            .spec(json!({"local": {"path": "/var/tmp"}}))
    };
    let class = objects::class(CLASS, "kubernetes.io/no-provisioner", Value::Null);
    [class].into_iter().chain(nodes.iter().map(volume)).collect()
}

/// Each call gives a StatefulSet that starts with empty data. Like a database, a replica takes a moment to stop.
pub fn db(replicas: u32, cpu: &str) -> Json {
    let script = format!("echo $POD_UID >>{STARTS_FILE}; trap 'sleep 3; exit 0' TERM; sleep 1d & wait");
    let mut container = container(cpu, &script);
    container["env"] = json!([{"name": "POD_UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}]);
    container["volumeMounts"] = json!([
        {"name": "data", "mountPath": "/data", "subPath": format!("berth-e2e-{:x}", fastrand::u64(..))},
    ]);
    let pod = objects::bare_pod(DB).spec(json!({
        "schedulerName": "berth",
        "containers": [container],
    }));
    objects::stateful_set(DB, replicas, pod, &[(CLASS, 1)]).meta(json!({"namespace": WORKLOAD_NAMESPACE}))
}

/// Gives `db` an emptyDir that may hold 1Mi.
pub fn with_scratch(mut db: Json) -> Json {
    let pod = &mut db.0["spec"]["template"]["spec"];
    pod["volumes"] = json!([{"name": "scratch", "emptyDir": {"sizeLimit": "1Mi"}}]);
    let mounts = pod["containers"][0]["volumeMounts"].as_array_mut().unwrap();
    mounts.push(json!({"name": "scratch", "mountPath": SCRATCH_FOLDER}));
    db
}

pub fn web(replicas: u32, cpu: &str) -> Json {
    let container = container(cpu, "trap 'exit 0' TERM; sleep 1d & wait");
    let pod = objects::bare_pod(WEB).spec(json!({"containers": [container]}));
    objects::controller("Deployment", WEB, replicas, pod).meta(json!({"namespace": WORKLOAD_NAMESPACE}))
}

fn container(cpu: &str, script: &str) -> Value {
    json!({
        "name": "main",
        "image": setting("BERTH_TEST_BUSYBOX_IMAGE").unwrap_or_else(|| "busybox:1.37".to_owned()),
        "command": ["sh", "-ec", script],
        "resources": {"requests": {"cpu": cpu}},
    })
}
