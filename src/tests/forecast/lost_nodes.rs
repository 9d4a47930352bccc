//! Which nodes count as lost, and what `release` would delete.

use super::*;
use crate::answers::release::release_of;

/// Replicas `db-0` and `db-1` of a StatefulSet have 60Gi each on `a` and `b`, since a day ago.
fn with_replicas(free: &[u64]) -> Cluster {
    let mut cluster = cluster(free);
    cluster.rejects = |_| true;
    cluster.put(stateful_set("db", 2, bare_pod("db").avoiding(term(HOSTNAME, "db")), &[("fast", 60)]));
    for (name, node) in [("db-0", "a"), ("db-1", "b")] {
        let (data, left) = (format!("data-{name}"), cluster.room("fast", node) - 60);
        cluster.put(claim(&data, "fast", 60).pinned_to(node));
        cluster.provision(&data);
        cluster.put(replica(name).using(&[&data]).bound_to(node).phase("Running"));
        cluster.report(node, left);
    }
    cluster.wait(200);
    cluster
}

/// Node `a` comes back under its name with this much free, and `db-0` with it.
fn register_again(cluster: &mut Cluster, free: u64, phase: &str) {
    let node = cluster.get(NODES, "a").meta(json!({"creationTimestamp": null}));
    cluster.delete(NODES, "a");
    cluster.put(node.reporting("ssd", free));
    cluster.edit(PODS, "db-0", |pod| pod.phase(phase));
}

fn release(cluster: &Cluster, node: &str) -> Value {
    let answer = release_of(&crate::cluster::Cluster::of(cluster.state.copy(), cluster.now), node, false);
    answer.map_or_else(|error| json!({"error": error.to_string()}), |answer| json!(answer))
}

/// The node's fate, and each claim that would go with the node that would rebuild it.
fn outcome(cluster: &Cluster, node: &str) -> String {
    let answer = release(cluster, node);
    let replicas = answer["replicas"].as_array().unwrap().iter();
    let replicas = replicas.map(|it| format!("{} on {}", it["claims"][0], it["rebuildOn"]).replace('"', ""));
    let refused = (answer["refused"] == true).then(|| "refused".into());
    [answer["fate"].as_str().unwrap().to_owned()].into_iter().chain(refused).chain(replicas).join(", ")
}

#[test]
fn a_node_that_is_gone_is_lost_and_no_other() {
    let mut cluster = with_replicas(&[100, 100, 100]);
    assert_eq!(outcome(&cluster, "a"), "present, refused");
    cluster.delete(NODES, "a");
    assert_eq!(outcome(&cluster, "a"), "gone, default/data-db-0 on c");
    assert_eq!(outcome(&cluster, "b"), "present, refused");
    assert_eq!(release(&cluster, "a")["replicas"][0]["pods"], json!(["default/db-0"]));
}

#[test]
fn a_replica_is_not_rebuilt_beside_its_sibling() {
    let mut cluster = with_replicas(&[100, 200]);
    cluster.delete(NODES, "a");
    assert_eq!(outcome(&cluster, "a"), "gone, default/data-db-0 on null");
}

#[test]
fn the_last_copy_is_named() {
    let mut cluster = with_replicas(&[100, 100, 100]);
    for (node, is_last) in [("a", false), ("b", true)] {
        cluster.delete(NODES, node);
        assert_eq!(release(&cluster, node)["replicas"][0]["lastCopy"], is_last);
    }
}

#[test]
fn a_node_that_does_not_answer_is_refused() {
    let mut cluster = with_replicas(&[100, 100, 100]);
    cluster.edit(NODES, "a", |node| node.tainted("node.kubernetes.io/unreachable", "NoExecute"));
    assert_eq!(outcome(&cluster, "a"), "unreachable, refused");
    assert_eq!(cluster.problems(), ["NodeUnreachable data-db-0"]);
}

#[test]
fn only_figures_and_a_pod_that_fails_show_a_re_image() {
    for (free, phase, expected) in [
        (100, "Pending", "re-imaged, default/data-db-0 on a"),
        (100, "Running", "registered-again, refused"),
        (40, "Pending", "registered-again, refused"),
        (70, "Pending", "registered-again, refused"),
    ] {
        let mut cluster = with_replicas(&[100, 100]);
        register_again(&mut cluster, free, phase);
        assert_eq!(outcome(&cluster, "a"), "registered-again, refused", "the figure may be late");
        cluster.wait(160);
        assert_eq!(outcome(&cluster, "a"), expected, "{free}Gi free, {phase}");
        assert_eq!(cluster.pools().contains(&"ssd 160 fast".into()), phase == "Running", "a lost volume adds no size");
    }
}

#[test]
fn a_pod_that_has_mounted_its_volume_outweighs_the_figures() {
    let waiting = |reason: &str| json!([{"name": "main", "state": {"waiting": {"reason": reason}}}]);
    let initialising =
        json!({"containerStatuses": waiting("PodInitializing"), "initContainerStatuses": [{"state": {"running": {}}}]});
    for (phase, status, is_lost) in [
        ("Running", json!({"containerStatuses": waiting("ContainerCreating")}), true),
        ("Pending", json!({"containerStatuses": waiting("ImagePullBackOff")}), false),
        ("Pending", initialising, false),
        ("Succeeded", json!({}), false),
    ] {
        let mut cluster = with_replicas(&[100, 100]);
        register_again(&mut cluster, 100, phase);
        cluster.edit(PODS, "db-0", |pod| pod.with(json!({"status": status})));
        cluster.wait(160);
        assert_eq!(outcome(&cluster, "a").starts_with("re-imaged"), is_lost, "{phase} {status}");
    }
}

#[test]
fn a_node_that_has_gained_a_domain_is_not_gone() {
    let mut cluster = with_replicas(&[100, 100]);
    cluster.delete(NODES, "a");
    cluster.put(node("a.example.com").reporting("ssd", 40));
    assert_eq!(outcome(&cluster, "a"), "gone, refused");
    cluster.delete(NODES, "a.example.com");
    assert_eq!(cluster.problems(), ["NodeGone data-db-0"]);
}

#[test]
fn a_volume_that_a_pod_has_mounted_on_a_live_node_is_not_lost() {
    let mut cluster = with_replicas(&[100, 100, 100]);
    cluster.delete(NODES, "a");
    cluster.edit(PODS, "db-0", |pod| pod.bound_to("c"));
    assert_eq!(outcome(&cluster, "a"), "gone, refused");
}

#[test]
fn a_copy_on_a_node_that_does_not_answer_is_none() {
    let mut cluster = with_replicas(&[100, 100, 100]);
    cluster.delete(NODES, "a");
    cluster.edit(NODES, "b", |node| node.tainted("node.kubernetes.io/unreachable", "NoExecute"));
    assert_eq!(release(&cluster, "a")["replicas"][0]["lastCopy"], true);
}

#[test]
fn a_network_volume_of_the_same_pod_stays() {
    let mut cluster = with_replicas(&[100, 100, 100]);
    cluster.put(class("network", "ebs.csi.aws.com", json!({})));
    cluster.put(claim("logs", "network", 10).pinned_to("a"));
    cluster.provision("logs");
    cluster.edit(PODS, "db-0", |pod| pod.using(&["data-db-0", "logs"]));
    cluster.delete(NODES, "a");
    let answer = release(&cluster, "a");
    assert_eq!(answer["replicas"][0]["claims"], json!(["default/data-db-0"]));
    assert_eq!(answer["kept"], json!(["default/logs"]));
}

#[test]
fn a_name_that_nothing_has_is_an_error() {
    assert!(release(&with_replicas(&[100, 100]), "typo")["error"].as_str().unwrap().contains("was not found"));
}
