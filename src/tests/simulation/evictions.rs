//! Pods that would have to give way.

use super::*;

#[test]
fn a_victim_needs_a_node_too() {
    let mut cluster = cluster(&[100, 0]);
    cluster.occupy("cheap", 6, "a");
    let urgent = [asking(&[("fast", 10)]).needing_cpus(6).priority(10)];
    assert_eq!(cluster.outlook(&urgent, json!({})), "yes");
    cluster.occupy("other", 6, "b");
    assert_eq!(stuck(&cluster.plan(&urgent, json!({}))), "default/cheap");
}

#[test]
fn an_evicted_daemon_has_no_other_node() {
    let mut cluster = cluster(&[100, 0]);
    cluster.put(bare_pod("agent").needing_cpus(6).owned_by("DaemonSet").bound_to("a"));
    let urgent = asking(&[("fast", 10)]).needing_cpus(6).priority(10);
    assert_eq!(stuck(&cluster.plan(&[urgent], json!({}))), "default/agent");
}

#[test]
fn nobody_is_evicted_for_disk_alone() {
    let mut cluster = cluster(&[100]);
    cluster.put(bare_pod("cheap").meta(json!({"uid": "cheap"})).using(&["scratch"]).needing_cpus(4).bound_to("a"));
    let owner = json!({"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "cheap", "uid": "cheap"}]});
    cluster.put(claim("scratch", "fast", 80).meta(owner).pinned_to("a"));
    cluster.provision("scratch");
    cluster.report("a", 20);
    let evicted = |cpus| cluster.plan(&[asking(&[("fast", 50)]).needing_cpus(cpus).priority(10)], json!({}));
    assert_eq!(evicted(4)["placements"], json!([]));
    assert_eq!(evicted(5)["placements"][0]["evicts"], json!(["default/cheap"]));
}

#[test]
fn no_remedy_stops_a_more_important_pod_or_one_that_does_not_exist() {
    let mut cluster = cluster(&[100]);
    let advice = |cluster: &Cluster, replicas| {
        let web = controller("Deployment", "web", replicas, bare_pod("web").needing_cpus(5));
        cluster.plan(&[web], json!({}))["stuck"][0]["advice"].to_string()
    };
    assert!(!advice(&cluster, 2).contains("Stop"));
    cluster.put(bare_pod("dns").needing_cpus(5).priority(10).bound_to("a"));
    assert!(!advice(&cluster, 1).contains("Stop"));
    cluster.edit(PODS, "dns", |pod| pod.priority(0));
    assert!(advice(&cluster, 1).contains("Stop pod default/dns"));
}
