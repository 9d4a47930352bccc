//! A pod's requests and host ports are those that kube-scheduler counts.

use super::*;

fn asking(cpu: &str) -> Value {
    json!({"name": cpu, "resources": {"requests": {"cpu": cpu}}})
}

fn sidecar(container: Value) -> Value {
    merged(container, json!({"restartPolicy": "Always"}))
}

fn requests_of(spec: Value, status: Value) -> String {
    as_pod(&pod("db").spec(spec).with(json!({"status": status}))).requests.to_string()
}

#[test]
fn requests_add_up_as_upstream_has_it() {
    let limited = json!({"resources": {"requests": {"cpu": 1}, "limits": {"cpu": 9, "example.com/gpu": 2}}});
    for (spec, expected) in [
        (json!({}), "pods 1"),
        (json!({"containers": [asking("250m"), asking("1.5")]}), "cpu 1.75, pods 1"),
        (json!({"containers": [asking("1")], "initContainers": [asking("3"), asking("2")]}), "cpu 3, pods 1"),
        (json!({"containers": [asking("1")], "initContainers": [sidecar(asking("2"))]}), "cpu 3, pods 1"),
        (json!({"containers": [asking("1")], "initContainers": [sidecar(asking("2")), asking("4")]}), "cpu 6, pods 1"),
        (json!({"containers": [asking("1")], "initContainers": [asking("4"), sidecar(asking("2"))]}), "cpu 4, pods 1"),
        (
            json!({"containers": [asking("1")], "overhead": {"cpu": "100m", "memory": "1Gi"}}),
            "cpu 1.1, memory 1Gi, pods 1",
        ),
        (json!({"containers": [limited]}), "cpu 1, pods 1, example.com/gpu 2"),
        (
            json!({"containers": [limited], "resources": {"requests": {"cpu": 4}}, "overhead": {"cpu": 1}}),
            "cpu 5, pods 1, example.com/gpu 2",
        ),
        (
            json!({"containers": [asking("1")], "resources": {"limits": {"cpu": 4, "memory": "2Gi"}}}),
            "cpu 1, memory 2Gi, pods 1",
        ),
    ] {
        assert_eq!(requests_of(spec.clone(), json!({})), expected, "{spec}");
    }
}

#[test]
fn a_resize_counts_with_the_larger_size_unless_it_is_infeasible() {
    let has = |cpu: &str| json!({"containerStatuses": [merged(asking(cpu), json!({"name": "2"}))]});
    let infeasible = json!({"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]});
    for (status, cpu) in [(has("3"), 3), (has("1"), 2), (merged(has("1"), infeasible), 1)] {
        assert_eq!(requests_of(json!({"containers": [asking("2")]}), status), format!("cpu {cpu}, pods 1"));
    }
}

#[test]
fn host_ports_are_those_of_containers_that_keep_running() {
    let listening = |port: u16| json!({"ports": [{"containerPort": 1}, {"containerPort": 2, "hostPort": port}]});
    let spec = json!({"containers": [listening(80)], "initContainers": [listening(81), sidecar(listening(82))]});
    assert_eq!(requests_of(spec, json!({})), "pods 1, port 80/TCP, port 82/TCP");
    let on_host = json!({"hostNetwork": true, "containers": [{"ports": [{"containerPort": 53, "protocol": "UDP"}]}]});
    assert_eq!(requests_of(on_host, json!({})), "pods 1, port 53/UDP");
}
