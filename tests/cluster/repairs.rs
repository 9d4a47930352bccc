//! A replica gets its room back from pods that got in. They name their node here, so that the race is always lost.

use serde_json::{Value, json};

use support::api::{PODS, name_of, uid_of};
use support::driver::Source;
use support::scheduler::LAST_RETRY;
use support::stage::{Setup, Stage};
use support::wait::{assert_stays, wait_for, wait_until};
use support::workload::{Pod, node_of, ready_node};

const EVENTS: &str = "/api/v1/namespaces/default/events";
const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

fn one_node() -> Stage {
    Setup::new(Source::TopoLvm).with_reservation_pods().node(ready_node("n0").with_cpus(4), &[100]).start()
}

fn replica() -> Pod {
    Pod::new("db").cpu("3").claim(10)
}

/// A running pod whose controller is a ConfigMap, which makes no other.
fn put_on_the_node(stage: &Stage, name: &str, cpu: &str) {
    let owner = stage.api.create("/api/v1/namespaces/default/configmaps", &json!({"metadata": {"name": name}}));
    let mut pod = Pod::new(name).label("app", name).cpu(cpu).spec("nodeName", "n0");
    pod.manifest["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid_of(&owner), "controller": true}]);
    pod.create(&stage.api);
    let running = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    stage.api.patch(&format!("{PODS}/{name}/status"), &running);
}

fn exists(stage: &Stage, pod: &str) -> bool {
    stage.api.find(&format!("{PODS}/{pod}")).is_some()
}

fn event(stage: &Stage, reason: &str) -> Value {
    wait_for(reason, || stage.api.list(EVENTS).into_iter().find(|event| event["reason"] == reason))
}

#[test]
fn an_intruder_is_evicted_once_its_budget_allows_and_both_pods_are_told() {
    let stage = one_node();
    put_on_the_node(&stage, "bystander", "1");
    replica().create(&stage.api);
    stage.placed("db");
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}});
    stage.api.create(BUDGETS, &json!({"metadata": {"name": "web"}, "spec": spec}));
    replica().delete_pod(&stage.api);
    put_on_the_node(&stage, "web", "1");
    replica().create_pod(&stage.api);

    stage.refused("db", "Insufficient cpu");
    assert_stays("the budget holds", LAST_RETRY, || exists(&stage, "web"));
    let explanation = stage.berth.get("/v1/explain/default/db").body;
    assert!(explanation.contains("budget default/web allows no eviction"), "{explanation}");

    stage.api.delete(&format!("{BUDGETS}/web"));
    assert_eq!(stage.placed("db"), "n0");
    assert!(exists(&stage, "bystander") && !exists(&stage, "web"));
    let told = ["EvictedFromHeldRoom", "RoomWonBack"].map(|reason| event(&stage, reason)["involvedObject"].take());
    assert_eq!(told.map(|pod| pod["name"].clone()), ["web", "db"]);
    assert_eq!(stage.berth.metrics().value("berth_evictions_total", &[]), Some(1.0));
}

#[test]
fn a_pod_is_not_bound_to_a_node_that_has_filled_up_and_then_wins_it_back() {
    let stage = one_node();
    stage.driver.pause();
    replica().create(&stage.api);
    stage.pinned("db-0");
    put_on_the_node(&stage, "web", "2");
    stage.driver.resume();

    wait_until("the replica to be bound", || node_of(&stage.api, "db").is_some());
    let pods = stage.api.list(PODS);
    assert_eq!(Vec::from_iter(pods.iter().map(name_of)), ["db"]);
}
