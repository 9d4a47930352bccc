//! The cases' two workloads: `db`, a StatefulSet that Berth places, and `web`, a Deployment of the default scheduler.

use serde_json::{Value, json};

use super::WORKLOAD_NAMESPACE;
use super::tools::setting;
use support::kit::objects::{self, Json, REPLICATED};

pub const DB: &str = "db";
pub const WEB: &str = "web";
/// The label of the PVs, which no namespace sets apart.
pub const VOLUME_LABEL: &str = "berth-e2e";
/// On a replica's volume. Each container that starts adds a line with its pod's UID.
pub const STARTS_FILE: &str = "/data/starts";
/// What the replicas of [`copying_db`] copy.
pub const DATA_FILE: &str = "/data/data";
/// Where [`with_scratch`] mounts its emptyDir.
pub const SCRATCH_FOLDER: &str = "/scratch";

const CLASS: &str = "berth-e2e";

/// A StorageClass, and one static local PV on each node.
///
/// The folder of a local PV has to exist, so they all name one that every node has. `db` keeps to a subfolder.
pub fn storage(nodes: &[String]) -> Vec<Json> {
    let class = objects::class(CLASS, "kubernetes.io/no-provisioner", Value::Null);
    [class].into_iter().chain(nodes.iter().map(|node| volume(node, 0))).collect()
}

pub fn volume(node: &str, number: u32) -> Json {
    objects::volume(&format!("berth-e2e-{node}-{number}"), CLASS, 1, node)
        .label(VOLUME_LABEL, "true")
        .spec(json!({"local": {"path": "/var/tmp"}}))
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

/// A `db` whose replicas each serve [`DATA_FILE`]. One that lacks it copies it from a peer, and is Ready after that.
///
/// The cluster has no DNS, so they use the network of their nodes, whose addresses are `hosts`.
pub fn copying_db(replicas: u32, hosts: &[String]) -> Json {
    let urls =
        hosts.iter().flat_map(|host| (0..replicas).map(move |ordinal| format!("http://{host}:730{ordinal}/data")));
    let script = format!(
        "trap 'exit 0' TERM
        until [ -f {DATA_FILE} ]; do
          for url in {}; do
            if busybox wget -q -O /data/part $url; then sleep 2; busybox mv /data/part {DATA_FILE}; break; fi
          done
          sleep 1
        done
        busybox httpd -f -h /data -p 730${{POD_NAME##*-}} & wait",
        Vec::from_iter(urls).join(" ")
    );
    let mut container = container("10m", &script);
    container["env"] = json!([{"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]);
    let folder = format!("berth-e2e-{:x}-$(POD_NAME)", fastrand::u64(..));
    container["volumeMounts"] = json!([{"name": "data", "mountPath": "/data", "subPathExpr": folder}]);
    container["readinessProbe"] =
        json!({"exec": {"command": ["busybox", "test", "-f", DATA_FILE]}, "periodSeconds": 1, "timeoutSeconds": 10});
    let spec = json!({"containers": [container], "hostNetwork": true});
    db(replicas, "10m").annotation(REPLICATED, "true").spec(json!({"template": {"spec": spec}}))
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
