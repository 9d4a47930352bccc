//! A small TopoLVM cluster, and requests about its pods.

use serde_json::{Value, json};
use uuid::Uuid;

use support::api::uid_of;
use support::kit::objects::{self, HOSTNAME, Json};
use support::workload::{CLASS, Pod, ready_node};

pub const MI: usize = 1 << 20;
/// Of the 10Gi claims here, `roomy` has space for all, `snug` for one and `full` for none.
pub const NODES: [&str; 3] = ["roomy", "snug", "full"];

/// The nodes, the pending pods `first` and `second` with a claim each, and the running pod `victim`.
pub fn cluster() -> Vec<Value> {
    vec![
        stored(objects::class(CLASS, "topolvm.io", json!({"topolvm.io/device-class": "ssd"}))),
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
    stored(ready_node(name).label("topology.topolvm.io/node", name).reporting("ssd", free_gibibytes))
}

/// A pending pod that uses `claim(name)`, and will not share a node with another pod labelled `app: NAME`.
pub fn pod(name: &str) -> Value {
    let pod = Pod::new(name).existing_claim(&format!("data-{name}")).apart(name, HOSTNAME).spec("priority", 10);
    stored_pod(pod)
}

pub fn claim(pod: &str) -> Value {
    stored(objects::claim(&format!("data-{pod}"), CLASS, 10))
}

pub fn pod_without_claims() -> Value {
    stored_pod(Pod::new("web"))
}

pub fn victim() -> Value {
    stored_pod(Pod::new("victim").spec("nodeName", "roomy"))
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
    let victims = json!({"roomy": {"Pods": [{"UID": uid_of(&victim())}], "NumPDBViolations": 0}});
    json!({"Pod": pod("first"), "NodeNameToVictims": null, "NodeNameToMetaVictims": victims})
}

/// Binds `first` to `roomy`.
pub fn binding() -> Value {
    json!({"PodName": "first", "PodNamespace": "default", "PodUID": uid_of(&pod("first")), "Node": "roomy"})
}

fn stored_pod(pod: Pod) -> Value {
    stored(objects::object("v1", "Pod", pod.name()).with(pod.manifest))
}

/// Adds what the API server would.
fn stored(object: Json) -> Value {
    let identity = format!("{}/{}", object.0["kind"], object.0["metadata"]["name"]);
    object.meta(json!({"uid": Uuid::new_v5(&Uuid::NAMESPACE_OID, identity.as_bytes())})).0
}

/// The object with one more field, which brings it to exactly `length` bytes.
pub fn padded(object: &Value, length: usize) -> String {
    let text = object.to_string();
    let start = format!(r#"{},"padding":""#, text.strip_suffix('}').unwrap());
    [&start, &"x".repeat(length - start.len() - 2), r#""}"#].concat()
}

pub fn nested_arrays(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}
