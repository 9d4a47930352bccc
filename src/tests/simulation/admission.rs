//! Quotas, limit ranges, runtime classes, and the updates that the API server refuses.

use super::*;

fn quota(hard: Value) -> Json {
    object("v1", "ResourceQuota", "team").spec(json!({"hard": hard}))
}

fn limit_range(item: Value) -> Json {
    object("v1", "LimitRange", "bounds").spec(json!({"limits": [item]}))
}

fn db(replicas: u32, gib: u64) -> Json {
    stateful_set("db", replicas, bare_pod("db").needing_cpus(1), &[("fast", gib)])
}

fn web(replicas: u32, resources: Value) -> Json {
    let pod = bare_pod("web").spec(json!({"containers": [{"name": "main", "resources": resources}]}));
    controller("Deployment", "web", replicas, pod)
}

#[test]
fn each_kind_of_quota_allows_as_many_replicas_as_it_has_room_for() {
    for (resource, hard) in [
        ("pods", "3"),
        ("count/pods", "3"),
        ("cpu", "3500m"),
        ("requests.cpu", "3"),
        ("persistentvolumeclaims", "3"),
        ("requests.storage", "39Gi"),
        ("fast.storageclass.storage.k8s.io/requests.storage", "30Gi"),
        ("fast.storageclass.storage.k8s.io/persistentvolumeclaims", "3"),
    ] {
        let mut cluster = cluster(&[100]);
        cluster.put(quota(json!({resource: hard})));
        assert_eq!(cluster.admission(&[db(3, 10)]), "yes", "{resource}");
        assert!(cluster.admission(&[db(4, 10)]).contains(resource), "{resource}");
    }
}

#[test]
fn a_quota_holds_only_in_its_namespace_class_and_scope() {
    let by_priority = json!([{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]);
    for other in [
        quota(json!({"pods": "0"})).meta(json!({"namespace": "other"})),
        quota(json!({"slow.storageclass.storage.k8s.io/requests.storage": "0"})),
        quota(json!({"pods": "0"})).spec(json!({"scopes": ["BestEffort"]})),
        quota(json!({"pods": "0"})).spec(json!({"scopeSelector": {"matchExpressions": by_priority}})),
    ] {
        assert_eq!(cluster(&[100]).admission(&[other.clone(), db(1, 10)]), "yes", "{other:?}");
    }
    let own = quota(json!({"pods": "0"})).spec(json!({"scopes": ["NotBestEffort"]}));
    assert_eq!(cluster(&[100]).outlook(&[own, db(1, 10)], json!({})), "no");
}

#[test]
fn what_runs_is_charged_once_whether_or_not_the_status_shows_it() {
    for status in [json!({}), json!({"used": {"requests.cpu": "2"}})] {
        let mut cluster = cluster(&[100, 100]);
        cluster.run_set("db", bare_pod("db").needing_cpus(1), 10, &["a", "b"]);
        cluster.put(quota(json!({"requests.cpu": "3"})).with(json!({"status": status})));
        assert_eq!([2, 3, 4].map(|replicas| cluster.outlook(&[db(replicas, 10)], json!({}))), ["yes", "yes", "no"]);
    }
}

#[test]
fn a_claims_growth_is_charged() {
    let mut cluster = cluster(&[100]);
    cluster.settle(pod("db"), 10, "a");
    cluster.put(quota(json!({"requests.storage": "20Gi"})));
    assert_eq!([20, 21].map(|gib| cluster.outlook(&[claim("db-data", "fast", gib)], json!({}))), ["yes", "no"]);
}

#[test]
fn a_quota_on_limits_needs_them_stated_and_a_limit_range_can_state_them() {
    let mut cluster = cluster(&[100]);
    cluster.put(quota(json!({"limits.cpu": "4"})));
    assert_eq!(
        cluster.admission(&[web(1, json!({}))]),
        "ResourceQuota team requires container main to state limits.cpu"
    );
    cluster.put(limit_range(json!({"type": "Container", "default": {"cpu": "2"}})));
    assert_eq!([2, 3].map(|replicas| cluster.outlook(&[web(replicas, json!({}))], json!({}))), ["yes", "no"]);
}

#[test]
fn a_default_request_takes_room_on_the_node() {
    let mut cluster = cluster(&[100]);
    cluster.put(limit_range(json!({"type": "Container", "defaultRequest": {"cpu": "3"}})));
    assert_eq!([2, 3].map(|replicas| cluster.outlook(&[web(replicas, json!({}))], json!({}))), ["yes", "no"]);
}

#[test]
fn a_limit_range_bounds_containers_pods_and_claims() {
    let cpus = |request: &str, limit: &str| web(1, json!({"requests": {"cpu": request}, "limits": {"cpu": limit}}));
    for (item, allowed, refused, reason) in [
        (json!({"type": "Container", "min": {"cpu": "1"}}), cpus("1", "1"), cpus("999m", "1"), "at least 1 of cpu"),
        (json!({"type": "Container", "max": {"cpu": "2"}}), cpus("1", "2"), cpus("1", "3"), "at most 2 of cpu"),
        (json!({"type": "Container", "maxLimitRequestRatio": {"cpu": "2"}}), cpus("1", "2"), cpus("1", "3"), "2 times"),
        (json!({"type": "Container", "default": {"cpu": "500m"}}), cpus("1", "1"), db(1, 10), "above its limit"),
        (json!({"type": "Pod", "max": {"cpu": "2"}}), cpus("1", "2"), db(1, 10), "requires a limit"),
        (json!({"type": "PersistentVolumeClaim", "max": {"storage": "10Gi"}}), db(1, 10), db(1, 11), "at most 10Gi"),
    ] {
        let mut cluster = cluster(&[100]);
        cluster.put(limit_range(item));
        assert_eq!(cluster.admission(&[allowed]), "yes", "{reason}");
        let said = cluster.admission(&[refused]);
        assert!(said.contains(reason), "{said}");
    }
}

#[test]
fn a_runtime_class_adds_its_overhead_and_its_nodes() {
    let mut cluster = cluster(&[100, 100]);
    cluster.edit(NODES, "b", |node| node.label("kata", "yes").tainted("kata", "NoSchedule"));
    let sandboxed = |cpus| [bare_pod("new").needing_cpus(cpus).spec(json!({"runtimeClassName": "kata"}))];
    assert_eq!(cluster.admission(&sandboxed(1)), "RuntimeClass kata does not exist");
    cluster.put(global("node.k8s.io/v1", "RuntimeClass", "kata").with(json!({
        "overhead": {"podFixed": {"cpu": "1"}},
        "scheduling": {"nodeSelector": {"kata": "yes"}, "tolerations": [{"key": "kata", "operator": "Exists"}]},
    })));
    assert_eq!(column(&cluster.plan(&sandboxed(7), json!({}))["placements"], "node"), ["b"]);
    assert_eq!(cluster.admission(&sandboxed(8)), "no");
}

#[test]
fn a_field_that_cannot_change_is_refused() {
    let mut cluster = cluster(&[100]);
    cluster.run_set("db", bare_pod("db").needing_cpus(1), 10, &["a"]);
    let selector = json!({"selector": {"matchLabels": {"app": "other"}}});
    for (manifest, reason) in [
        (db(1, 10), "yes"),
        (db(1, 20), "its volumeClaimTemplates cannot be changed"),
        (db(1, 10).spec(json!({"podManagementPolicy": null})), "its podManagementPolicy cannot be changed"),
        (db(1, 10).spec(selector), "its selector does not match"),
        (claim("data-db-0", "slow", 10), "its storageClassName cannot be changed"),
        (class("fast", "topolvm.io", json!({"topolvm.io/device-class": "hdd"})), "its parameters cannot be changed"),
    ] {
        let said = cluster.admission(&[manifest]);
        assert!(said.starts_with(reason), "{said}");
    }
}

#[test]
fn other_objects_are_held_against_the_quotas_that_count_them() {
    let mut cluster = cluster(&[100]);
    cluster.put(quota(json!({"services": "2"})).with(json!({"status": {"used": {"services": "1"}}})));
    let services = |count| (0..count).map(|at| object("v1", "Service", &format!("s{at}"))).collect_vec();
    assert_eq!([1, 2, 3].map(|count| cluster.outlook(&services(count), json!({}))), ["yes", "unknown", "no"]);
}

#[test]
fn doctor_finds_a_set_that_a_quota_keeps_short() {
    let mut cluster = cluster(&[100, 100]);
    cluster.run_set("db", bare_pod("db").needing_cpus(1), 10, &["a"]);
    cluster.put(db(2, 10));
    assert_eq!(cluster.findings(), [""; 0]);
    cluster.put(quota(json!({"pods": "1"})));
    assert_eq!(cluster.findings(), ["SetCanNeverBeComplete/statefulset/default/db"]);
}

#[test]
fn a_running_pod_is_not_promised_a_successor_that_a_newer_policy_refuses() {
    let lowered = quota(json!({"pods": "0"})).with(json!({"status": {"used": {"pods": "1"}}}));
    for policy in
        [lowered, quota(json!({"limits.cpu": "9"})), limit_range(json!({"type": "Container", "min": {"cpu": 2}}))]
    {
        let mut cluster = cluster(&[100, 100]);
        cluster.put(bare_pod("web").needing_cpus(1).owned_by("ReplicaSet").bound_to("a"));
        cluster.put(policy);
        assert_eq!(["a", "b"].map(|node| cluster.outlook(&[], json!({"lose": [node]}))), ["unknown", "yes"]);
    }
    let mut cluster = cluster(&[100]);
    cluster.run_set("db", bare_pod("db").needing_cpus(1), 10, &["a"]);
    cluster.put(quota(json!({"limits.cpu": "9"})));
    assert_eq!(cluster.plan(&[db(1, 10)], json!({}))["unknowns"][0]["id"], "SuccessorRefused/default/db");
}

#[test]
fn a_new_quota_answers_for_the_replica_that_it_keeps_out() {
    let mut cluster = cluster(&[100]);
    cluster.put(db(1, 10));
    assert_eq!(cluster.outlook(&[quota(json!({"pods": "0"}))], json!({})), "no");
}

#[test]
fn a_claim_that_names_its_volume_is_charged_once() {
    let mut cluster = cluster(&[100]);
    cluster.put(volume("disk", "", 50, "a"));
    let bound = claim("data", "", 50).spec(json!({"volumeName": "disk"}));
    let outlook = |hard| cluster.outlook(&[quota(json!({"requests.storage": hard})), bound.clone()], json!({}));
    assert_eq!(["50Gi", "49Gi"].map(outlook), ["yes", "no"]);
}

#[test]
fn another_priority_class_or_a_lower_partition_replaces_a_pod() {
    let mut cluster = cluster(&[100]);
    cluster.put(bare_pod("web-1").label("app", "web").owned_by("ReplicaSet").bound_to("a"));
    let urgent = controller("ReplicaSet", "web", 1, bare_pod("web").spec(json!({"priorityClassName": "typo"})));
    assert_eq!(cluster.admission(&[urgent]), "PriorityClass typo does not exist");

    cluster.run_set("db", bare_pod("db").needing_cpus(1), 10, &["a"]);
    let staged = |partition| {
        stateful_set("db", 1, bare_pod("db").needing_cpus(9), &[("fast", 10)])
            .spec(json!({"updateStrategy": {"rollingUpdate": {"partition": partition}}}))
    };
    cluster.put(staged(1));
    assert_eq!([1, 0].map(|partition| cluster.admission(&[staged(partition)])), ["yes", "no"]);
}
