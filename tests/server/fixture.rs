//! A small TopoLVM cluster, and requests about its pods.

use serde_json::{Value, json};
use uuid::Uuid;

use crate::support::workload::{self, CLASS, GI, HOSTNAME, Node, Pod};

/// Of the 10Gi claims here, `roomy` has space for all, `snug` for one and `full` for none.
pub const NODES: [&str; 3] = ["roomy", "snug", "full"];

/// The nodes, the pending pods `first` and `second` with a claim each, and the running pod `victim`.
pub fn cluster() -> Vec<Value> {
    let class = json!({
        "metadata": {"name": CLASS},
        "provisioner": "topolvm.io",
        "parameters": {"topolvm.io/device-class": "ssd"},
        "volumeBindingMode": "WaitForFirstConsumer",
    });
    vec![
        stored("storage.k8s.io/v1", "StorageClass", class),
        node("roomy", 100),
        node("snug", 15),
        node("full", 1),
        pod("first"),
        claim("first"),
        pod("second"),
        claim("second"),
        victim(),
    ]
}

pub fn node(name: &str, free_gibibytes: u64) -> Value {
    let mut node = Node::new(name).label("topology.topolvm.io/node", name).0;
    node["metadata"]["annotations"] = json!({"capacity.topolvm.io/ssd": (free_gibibytes * GI).to_string()});
    stored("v1", "Node", node)
}

/// A pending pod that uses `claim(name)`, and will not share a node with another pod labelled `app: NAME`.
pub fn pod(name: &str) -> Value {
    let pod = Pod::new(name).existing_claim(&format!("data-{name}")).apart(name, HOSTNAME).spec("priority", 10);
    namespaced("Pod", pod.manifest)
}

pub fn claim(pod: &str) -> Value {
    namespaced("PersistentVolumeClaim", workload::claim(&format!("data-{pod}"), CLASS, 10))
}

pub fn pod_without_claims() -> Value {
    namespaced("Pod", Pod::new("web").manifest)
}

pub fn victim() -> Value {
    namespaced("Pod", Pod::new("victim").spec("nodeName", "roomy").manifest)
}

pub fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap()
}

/// The request to filter or prioritize, as kube-scheduler spells it.
pub fn by_name(pod: &Value, nodes: &[&str]) -> Value {
    json!({"Pod": pod, "Nodes": null, "NodeNames": nodes})
}

/// Asks about `first` on every node.
pub fn usual_request() -> Value {
    by_name(&pod("first"), &NODES)
}

/// Proposes to evict `victim` from `roomy` for `first`.
pub fn preemption() -> Value {
    let victims = json!({"roomy": {"Pods": [{"UID": uid(&victim())}], "NumPDBViolations": 0}});
    json!({"Pod": pod("first"), "NodeNameToVictims": null, "NodeNameToMetaVictims": victims})
}

/// Binds `first` to `roomy`.
pub fn binding() -> Value {
    json!({"PodName": "first", "PodNamespace": "default", "PodUID": uid(&pod("first")), "Node": "roomy"})
}

fn namespaced(kind: &str, mut object: Value) -> Value {
    object["metadata"]["namespace"] = "default".into();
    stored("v1", kind, object)
}

/// Adds what the API server would.
fn stored(api_version: &str, kind: &str, mut object: Value) -> Value {
    let identity = format!("{kind}/{}", object["metadata"]["name"]);
    object["metadata"]["uid"] = json!(Uuid::new_v5(&Uuid::NAMESPACE_OID, identity.as_bytes()));
    object["apiVersion"] = api_version.into();
    object["kind"] = kind.into();
    object
}
