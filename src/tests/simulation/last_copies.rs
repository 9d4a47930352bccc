//! Which data a loss takes for good.

use super::*;
use crate::tests::kit::drivers::{longhorn_node, longhorn_replica};

/// The verdict on losing the nodes, and the claims that are last copies.
fn loss(cluster: &Cluster, nodes: &[&str]) -> String {
    verdict_and_claims(&cluster.plan(&[], json!({"lose": nodes})))
}

fn verdict_and_claims(answer: &Value) -> String {
    let claims = column(&answer["lastCopies"], "claim").into_iter().map(|claim| claim.replace("default/", ""));
    [answer["verdict"].as_str().unwrap().to_owned()].into_iter().chain(claims).join(" ")
}

fn with_set(nodes: &[&str]) -> Cluster {
    let mut cluster = cluster(&[100, 100, 100, 100]);
    cluster.run_set("db", bare_pod("db"), 10, nodes);
    cluster
}

#[test]
fn data_is_lost_once_no_ready_peer_has_its_volumes() {
    let cluster = with_set(&["a", "b"]);
    assert_eq!(loss(&cluster, &["a"]), "yes");
    assert_eq!(loss(&cluster, &["a", "b"]), "no data-db-0 data-db-1");
    assert_eq!(loss(&with_set(&["a"]), &["a"]), "no data-db-0");
    assert_eq!(loss(&with_set(&["a", "a"]), &["a"]), "no data-db-0 data-db-1");
}

#[test]
fn a_peer_that_is_not_serving_is_no_copy() {
    let faults: [Step; 6] = [
        |cluster| cluster.set_unready("db-1"),
        |cluster| cluster.set_unreachable("b"),
        |cluster| cluster.delete(NODES, "b"),
        |cluster| cluster.delete(PODS, "db-1"),
        |cluster| cluster.edit(PODS, "db-1", Json::terminating),
        |cluster| cluster.edit(CLAIMS, "data-db-1", Json::terminating),
    ];
    for (number, fault) in faults.into_iter().enumerate() {
        let mut cluster = with_set(&["a", "b"]);
        fault(&mut cluster);
        assert_eq!(loss(&cluster, &["a"]), "no data-db-0", "fault {number}");
    }
}

#[test]
fn a_peer_that_the_manifests_scale_away_is_no_copy() {
    let smaller = stateful_set("db", 1, bare_pod("db"), &[("fast", 10)]);
    let answer = with_set(&["a", "b"]).plan(&[smaller], json!({"lose": ["a"]}));
    assert_eq!(verdict_and_claims(&answer), "no data-db-0");
}

#[test]
fn peers_are_the_pods_of_one_controller_with_claims_of_their_own() {
    let mut cluster = cluster(&[100, 100, 100]);
    cluster.settle(pod("orders-1").controlled_by("Cluster", "orders").ready(), 10, "a");
    cluster.settle(pod("other").controlled_by("Cluster", "other").ready(), 10, "b");
    assert_eq!(loss(&cluster, &["a"]), "no orders-1-data");

    cluster.put(bare_pod("pooler").controlled_by("Cluster", "orders").bound_to("b").ready());
    let scratch = pod_with("cache", &[claim("template", "fast", 1)]);
    cluster.settle(scratch.controlled_by("Cluster", "orders").ready(), 1, "b");
    assert_eq!(loss(&cluster, &["a"]), "no orders-1-data");

    cluster.settle(pod("orders-2").controlled_by("Cluster", "orders").ready(), 10, "c");
    assert_eq!(loss(&cluster, &["a"]), "yes");
    cluster.delete(PODS, "orders-1");
    assert_eq!(loss(&cluster, &["a"]), "no orders-1-data", "nothing says whose the claim is");
    cluster.edit(CLAIMS, "orders-1-data", |claim| claim.controlled_by("Cluster", "orders"));
    assert_eq!(loss(&cluster, &["a"]), "yes");
}

#[test]
fn scratch_and_claims_without_a_volume_have_no_data_to_lose() {
    let mut cluster = cluster(&[100, 100]);
    cluster.settle(pod_with("cache", &[claim("template", "fast", 1)]), 1, "a");
    cluster.place(pod("new"), "fast", 10, "a");
    assert_eq!(loss(&cluster, &["a"]), "yes");
}

#[test]
fn the_flag_accepts_the_loss_and_the_answer_still_names_it() {
    let cluster = with_set(&["a"]);
    let allowed = json!({"allow-data-loss": true});
    assert_eq!(
        verdict_and_claims(&cluster.plan(&[], merged(allowed.clone(), json!({"lose": ["a"]})))),
        "yes data-db-0"
    );
    assert_eq!(verdict_and_claims(&cluster.drain_check("a", allowed)), "yes data-db-0");
    let drain = cluster.drain_check("a", json!({}));
    assert_eq!((verdict_and_claims(&drain), &drain["fits"]), ("no data-db-0".into(), &json!(false)));
}

#[test]
fn each_loss_in_turn_and_the_report_name_their_last_copies() {
    let mut cluster = with_set(&["a", "b"]);
    cluster.edit(NODES, "b", |node| node.label(ZONE, "zone-a"));
    assert_eq!(cluster.outlook(&[], json!({"lose-any": HOSTNAME})), "yes");
    let losses = cluster.plan(&[], json!({"lose-any": ZONE}))["losses"].take();
    assert_eq!(column(&losses, "value"), ["zone-a"]);
    assert_eq!(verdict_and_claims(&losses[0]), "no data-db-0 data-db-1");
    let report = cluster.answer(&crate::answers::report::Report {});
    assert_eq!(verdict_and_claims(&report["zones"][0]), "no data-db-0 data-db-1");
}

#[test]
fn a_new_workload_must_be_sure_of_two_domains() {
    let mut cluster = cluster(&[100, 100, 100, 100]);
    cluster.edit(NODES, "b", |node| node.label(ZONE, "zone-a"));
    let apart = |key| bare_pod("db").avoiding(term(key, "db"));
    for (replicas, template, expected) in [
        (1, apart(ZONE), "no data-db-0"),
        (2, bare_pod("db"), "depends data-db-0 data-db-1"),
        (2, apart(HOSTNAME), "depends data-db-0 data-db-1"),
        (2, apart(ZONE), "yes"),
    ] {
        let set = stateful_set("db", replicas, template, &[("fast", 10)]);
        assert_eq!(verdict_and_claims(&cluster.plan(&[set], json!({"lose-any": ZONE}))), expected);
    }
}

/// The pod `db` runs on `d`, and its volume has replicas on `a` and `b`.
fn longhorn(of_b: Value) -> Cluster {
    let mut cluster = cluster(&[0, 0, 0, 0]);
    cluster.put(class("double", "driver.longhorn.io", json!({"numberOfReplicas": "2"})));
    for (node, gib) in [("a", 100), ("b", 100), ("c", 5)] {
        cluster.put(longhorn_node(node).with_disk("d", gib * GI, &[]));
    }
    cluster.place(pod("db").ready(), "double", 10, "d");
    cluster.provision_as("db-data", |volume| volume.spec(json!({"nodeAffinity": null})));
    cluster.edit(PODS, "db", |pod| pod.bound_to("d"));
    let replica = |node| longhorn_replica("pv-db-data", node, "d", 10 * GI).spec(json!({"healthyAt": "once"}));
    cluster.put(replica("a"));
    cluster.put(replica("b").with(of_b));
    cluster
}

#[test]
fn a_healthy_longhorn_replica_is_a_copy_wherever_the_pod_runs() {
    let cluster = longhorn(json!({}));
    assert_eq!([loss(&cluster, &["a"]), loss(&cluster, &["d"])], ["yes", "yes"]);
    assert_eq!(loss(&cluster, &["a", "b"]), "no db-data");
    let without_data = cluster.plan(&[], json!({"lose": ["a", "b"], "allow-data-loss": true}));
    assert_eq!(stuck(&without_data), "default/db", "no disk is left for a new volume");

    for of_b in [
        json!({"spec": {"healthyAt": ""}}),
        json!({"spec": {"failedAt": "later"}}),
        json!({"spec": {"active": false}}),
        json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}),
    ] {
        let cluster = longhorn(of_b.clone());
        assert_eq!([loss(&cluster, &["a"]), loss(&cluster, &["b"])], ["no db-data", "yes"], "{of_b}");
        assert_eq!(column(&cluster.drain_check("a", json!({}))["pods"], "pod"), ["default/db"]);
    }
    let mut cluster = longhorn(json!({}));
    cluster.set_unreachable("b");
    assert_eq!(loss(&cluster, &["a"]), "no db-data");
}

#[test]
fn replicas_on_unnamed_nodes_are_safe_only_from_fewer_losses_than_there_are_replicas() {
    for (provisioner, parameter) in [("linstor.csi.linbit.com", "placementCount"), ("io.openebs.csi-mayastor", "repl")]
    {
        let with_replicas = |count: &str| {
            let mut cluster = cluster(&[0, 0, 0]);
            cluster.put(class("replicated", provisioner, json!({parameter: count})));
            cluster.place(pod("db").ready(), "replicated", 10, "a");
            cluster.provision_as("db-data", |volume| volume.spec(json!({"nodeAffinity": null})));
            cluster.edit(PODS, "db", |pod| pod.bound_to("a"));
            cluster
        };
        let (single, double) = (with_replicas("1"), with_replicas("2"));
        assert_eq!([loss(&single, &["a"]), loss(&single, &["b"])], ["no db-data", "unknown"], "{provisioner}");
        assert_eq!([loss(&double, &["a"]), loss(&double, &["a", "b"])], ["yes", "unknown"], "{provisioner}");
        assert_eq!(single.drain_check("b", json!({}))["fits"], false);

        let mut cluster = with_replicas("2");
        cluster.set_unreachable("b");
        assert_eq!(loss(&cluster, &["a"]), "unknown", "the other replica may be on the node that is down");
        let mut cluster = with_replicas("2");
        cluster.delete(CLASSES, "replicated");
        assert_eq!(loss(&cluster, &["a"]), "unknown", "nothing says how many replicas there are");
    }
}

#[test]
fn a_claim_whose_volume_is_not_shown_is_no_copy_and_may_be_the_last() {
    let mut cluster = with_set(&["a", "b"]);
    cluster.delete(VOLUMES, "pv-data-db-1");
    assert_eq!(loss(&cluster, &["a"]), "no data-db-0");
    let mut cluster = with_set(&["a"]);
    cluster.delete(VOLUMES, "pv-data-db-0");
    assert_eq!(loss(&cluster, &["a"]), "no data-db-0");
}

#[test]
fn an_operators_claim_that_is_no_instances_has_no_peers() {
    let mut cluster = cluster(&[100, 100, 100]);
    cluster.settle(pod("orders-1").controlled_by("Cluster", "orders").ready(), 10, "b");
    cluster.put(claim("orders-backups", "fast", 10).controlled_by("Cluster", "orders").pinned_to("a"));
    cluster.provision("orders-backups");
    assert_eq!(loss(&cluster, &["a"]), "no orders-backups");
}

#[test]
fn only_the_same_controller_makes_peers() {
    let owner = |version: &str, controller: bool| json!({"ownerReferences": [{"apiVersion": version, "kind": "Cluster", "name": "db", "controller": controller}]});
    for (first, second, expected) in [
        (owner("a.io/v1", true), owner("a.io/v2", true), "yes"),
        (owner("a.io/v1", true), owner("b.io/v1", true), "no db-1-data"),
        (owner("a.io/v1", false), owner("a.io/v1", false), "no db-1-data"),
    ] {
        let mut cluster = cluster(&[100, 100, 100]);
        cluster.settle(pod("db-1").meta(first).ready(), 10, "a");
        cluster.settle(pod("db-2").meta(second).ready(), 10, "b");
        assert_eq!(loss(&cluster, &["a"]), expected);
    }
}

#[test]
fn a_peer_that_was_made_after_the_data_went_down_is_no_copy() {
    let silence = json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": "2026-01-02T00:00:00Z"});
    for (made, expected) in [("2026-01-01T00:00:00Z", "yes"), ("2026-01-03T00:00:00Z", "no data-db-0")] {
        let mut cluster = with_set(&["a", "b"]);
        cluster.edit(NODES, "a", |node| node.with(json!({"status": {"conditions": [silence]}})));
        cluster.edit(CLAIMS, "data-db-1", |claim| claim.meta(json!({"creationTimestamp": made})));
        assert_eq!(loss(&cluster, &["a"]), expected);
    }
}

#[test]
fn a_replica_on_a_node_that_is_not_ready_is_no_copy() {
    let not_ready = || json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    for kind in [NODES, "nodes.longhorn.io"] {
        let mut cluster = longhorn(json!({}));
        cluster.edit(kind, "b", |node| node.with(not_ready()));
        assert_eq!(loss(&cluster, &["a"]), "no db-data", "{kind}");
    }
}

#[test]
fn a_host_path_has_its_data_where_its_pod_runs() {
    let mut cluster = with_set(&["a"]);
    let host_path = json!({"nodeAffinity": null, "csi": null, "hostPath": {"path": "/data"}});
    cluster.edit(VOLUMES, "pv-data-db-0", |volume| volume.spec(host_path));
    assert_eq!([loss(&cluster, &["a"]), loss(&cluster, &["b"])], ["no data-db-0", "yes"]);
}
