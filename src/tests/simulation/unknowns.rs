//! What Berth cannot judge is never a yes, and has an id by which it can be ignored.

use super::*;
use crate::answers::fit::Fit;
use crate::placement::index::View;

/// The verdict, and the id of each unknown.
fn with_ids(answer: &Value) -> String {
    let verdict = answer["verdict"].as_str().unwrap_or_else(|| panic!("{answer}")).to_owned();
    [verdict].into_iter().chain(column(&answer["unknowns"], "id")).join(" ")
}

fn with_unmetered_class() -> Cluster {
    let mut cluster = cluster(&[100]);
    cluster.put(class("paths", "rancher.io/local-path", json!({})));
    cluster
}

#[test]
fn each_unknown_has_an_id_and_is_a_note_once_that_is_ignored() {
    let cluster = with_unmetered_class();
    let new = |spec| bare_pod("new").spec(spec);
    for (manifest, id) in [
        (object("example.com/v1", "Database", "db"), "UnreadKind/example.com/Database"),
        (object("v1", "ReplicationController", "db"), "UnreadKind/ReplicationController"),
        (asking(&[("paths", 10)]), "NoCapacity/paths"),
        (new(json!({"resourceClaims": [{"name": "gpu"}]})), "UnjudgedField/Pod/resourceClaims"),
        (new(json!({"schedulerName": "bertha"})), "UnknownScheduler/bertha"),
        (new(json!({"schedulingGates": [{"name": "queue"}]})), "SchedulingGate/default/new"),
    ] {
        let manifests = [manifest];
        assert_eq!(with_ids(&cluster.plan(&manifests, json!({}))), format!("unknown {id}"));
        assert_eq!(cluster.outlook(&manifests, json!({"ignore": [id.get(..id.len() - 1)]})), "unknown");
        for ignored in [id, id.split('/').next().unwrap()] {
            let answer = cluster.plan(&manifests, json!({"ignore": [ignored]}));
            assert_eq!(with_ids(&answer), "yes", "{id}");
            assert!(answer["unchecked"].to_string().contains(id), "{answer}");
        }
    }
}

#[test]
fn a_no_stands_beside_an_unknown() {
    let manifests = [object("example.com/v1", "Database", "db"), asking(&[("fast", 101)])];
    assert_eq!(cluster(&[100]).outlook(&manifests, json!({})), "no");
}

#[test]
fn what_makes_no_pods_is_no_reason_for_doubt() {
    let harmless = [
        object("v1", "Service", "db"),
        object("rbac.authorization.k8s.io/v1", "Role", "db"),
        object("monitoring.coreos.com/v1", "ServiceMonitor", "db"),
        object("acme.cert-manager.io/v1", "Order", "db"),
    ];
    let cluster = cluster(&[100]);
    assert_eq!(cluster.outlook(&harmless, json!({})), "yes");
    assert_eq!(cluster.outlook(&[object("monitoring.coreos.com/v1", "Prometheus", "db")], json!({})), "unknown");
}

#[test]
fn a_mistyped_field_is_an_error_and_a_newer_one_can_be_ignored() {
    let cluster = cluster(&[100]);
    let set = stateful_set("db", 1, bare_pod("db"), &[]).spec(json!({"volumeClaimTemplate": []}));
    let error = cluster.plan(&[set], json!({}))["error"].take();
    assert!(error.as_str().unwrap().ends_with(r#"did you mean "volumeClaimTemplates"?"#), "{error}");

    let newer = [bare_pod("new").spec(json!({"quantumState": "up"}))];
    assert!(cluster.plan(&newer, json!({}))["error"].as_str().unwrap().ends_with("--ignore UnknownField/quantumState"));
    let answer = cluster.plan(&newer, json!({"ignore": ["UnknownField"]}));
    assert_eq!(with_ids(&answer), "unknown UnjudgedField/Pod/quantumState");
}

#[test]
fn a_new_field_of_a_running_pod_makes_the_loss_of_its_node_unknown() {
    let mut cluster = cluster(&[100, 100]);
    cluster.put(bare_pod("web").spec(json!({"quantumState": "up"})).owned_by("ReplicaSet").bound_to("a"));
    assert_eq!(["a", "b"].map(|node| cluster.outlook(&[], json!({"lose": [node]}))), ["unknown", "yes"]);
}

#[test]
fn fit_is_unknown_for_a_class_without_capacity() {
    let cluster = with_unmetered_class();
    let fit = |ignore| cluster.answer(&from::<Fit>(json!({"class": "paths", "size": "1Ti", "ignore": ignore})));
    assert_eq!(
        [fit(json!([])), fit(json!(["NoCapacity"]))].map(|it| with_ids(&it)),
        ["unknown NoCapacity/paths", "yes"]
    );
}

#[test]
fn a_kind_that_the_cluster_withholds_is_unknown() {
    let mut cluster = cluster(&[100]);
    cluster.set_view(RESOURCE_QUOTAS, View::Absent);
    assert_eq!(with_ids(&cluster.plan(&[asking(&[("fast", 10)])], json!({}))), "unknown NotRead/resourcequotas");
}

#[test]
fn a_resource_that_devices_may_provide_is_unknown() {
    let mut cluster = cluster(&[100]);
    let with_gpu = [bare_pod("new").needing(json!({"example.com/gpu": 1}))];
    assert_eq!(cluster.outlook(&with_gpu, json!({})), "no");
    cluster.put(
        global("resource.k8s.io/v1", "DeviceClass", "gpu").spec(json!({"extendedResourceName": "example.com/gpu"})),
    );
    assert_eq!(with_ids(&cluster.plan(&with_gpu, json!({}))), "unknown Devices/example.com/gpu");
}
