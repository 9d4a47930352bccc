//! The default way to run: a second scheduler, with Berth as its sidecar.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::rig::cluster::Cluster;
use crate::rig::run;
use crate::storage_policies::{assert_claims_are_confined, assert_volumes_are_confined, bind_a_static_volume};
use support::api::{Api, CLAIMS, NODES, PODS, VOLUMES, annotation};
use support::kit::autoscalers::Autoscaler;
use support::kit::objects::{HOSTNAME, RECORD, SELECTED_NODE, claim};
use support::workload::{CLASS, Pod, node_of, placements, why_pending};

#[test]
fn the_chart_installs_upgrades_and_uninstalls() {
    let mut cluster = Cluster::start(&[100, 100, 100, 5]);
    let api = cluster.api.clone();
    let has_policy_api = cluster.plane.minor() >= 30;

    cluster.roll_out(&json!({}), 2);
    cluster.assert_every_probe_answers();
    let hosts: BTreeSet<_> = cluster.kubelet.pods.values().map(|pod| pod.object["spec"]["nodeName"].as_str()).collect();
    assert_eq!(hosts.len(), 2, "the two pods share a node");

    api.create("/apis/apps/v1/namespaces/default/statefulsets", &database(3));
    cluster.run_until("the replicas to be placed", |_| placements(&api).len() == 3);
    let nodes: BTreeSet<_> = placements(&api).into_values().collect();
    assert_eq!(nodes, ["node-0", "node-1", "node-2"].map(str::to_owned).into());
    cluster.run_until("the records", |_| api.list(CLAIMS).iter().all(|claim| annotation(claim, RECORD).is_some()));
    if has_policy_api {
        cluster.run_until("both autoscalers' marks on the nodes with data, and on no other", |_| {
            let marks = ["node-0", "node-1", "node-2", "node-3"].map(|node| scale_down_marks(&api, node));
            marks == [2, 2, 2, 0]
        });
    }

    let mut marked = pod("marked").claim(10);
    marked.manifest["spec"]["containers"][0]["resources"] = json!({"limits": {"topolvm.io/capacity": "1"}});
    marked.create(&api);
    cluster.run_until("the pod with TopoLVM's resource", |_| node_of(&api, "marked").is_some());

    let reader = json!({"kind": "ServiceAccount", "namespace": "default", "name": "default"});
    // The largest pool has 60Gi left, so only the new configuration refuses 50Gi.
    cluster.roll_out(&json!({"config": {"headroom": "20Gi"}, "reader": {"subjects": [reader]}}), 2);
    assert_the_reader_plans_with_the_installed_settings(&cluster);
    pod("large").claim(50).create(&api);
    pod("small").claim(10).create(&api);
    cluster.run_until("the small pod alone to be placed", |_| {
        let large = api.get(&format!("{PODS}/large"));
        node_of(&api, "small").is_some() && why_pending(&large).is_some_and(|why| why.contains("50Gi"))
    });
    api.delete(&format!("{PODS}/large"));
    bind_a_static_volume(&mut cluster);
    cluster.driver.assert_no_try_on_a_full_disk();
    // The policies have admitted all that Berth and its scheduler wrote. The refusals that follow are the test's own.
    cluster.assert_no_call_was_forbidden();
    if has_policy_api {
        assert_claims_are_confined(&cluster);
        assert_volumes_are_confined(&cluster);
    }

    cluster.roll_out(&json!({"mode": "bypass"}), 2);
    cluster.assert_every_probe_answers();
    assert!(cluster.kubelet.pods.values().all(|pod| pod.containers.len() == 1));
    pod("without-berth").claim(1).create(&api);
    cluster.run_until("the plain scheduler to place a pod", |_| node_of(&api, "without-berth").is_some());

    cluster.run_until("seven claims and their volumes to be bound", |_| bound_storage(&api).len() == 14);
    let before = bound_storage(&api);
    cluster.helm(&["uninstall", "berth"], "");
    cluster.run_until("the pods to stop", |cluster| cluster.kubelet.pods.is_empty());
    assert_eq!(bound_storage(&api), before);
    for kind in ["clusterroles", "clusterrolebindings", "rolebindings"] {
        let path = format!("/apis/rbac.authorization.k8s.io/v1/{kind}?labelSelector=app.kubernetes.io/name=berth");
        assert_eq!(api.list(&path), [] as [Value; 0]);
    }
}

#[test]
fn the_other_pair_takes_over_in_the_middle_of_a_burst() {
    let mut cluster = Cluster::start(&[100, 100, 100, 100]);
    let api = cluster.api.clone();
    // The driver is held up for the whole takeover, and that must count as lag on a slow machine too.
    cluster.roll_out(&json!({"config": {"lag": "10m"}}), 2);
    let create = |numbers: std::ops::Range<u32>| {
        for number in numbers {
            pod(&format!("burst-{number}")).claim(10).prefer("node-0").create(&api);
        }
    };
    let pinned = || api.list(CLAIMS).iter().filter(|claim| annotation(claim, SELECTED_NODE).is_some()).count();

    create(0..8);
    cluster.run_until("the first pods", |_| !placements(&api).is_empty());
    cluster.driver.pause();
    create(8..16);
    cluster.run_until("claims that wait for the driver", |_| pinned() > 8);
    let first = cluster.leader().unwrap();
    let leading = cluster.leading_pod();
    create(16..24);
    leading.containers.iter_mut().for_each(|container| container.kill());
    create(24..50);

    // The new leader decides on reports that show hardly any of the old leader's placements.
    cluster.run_until("the other pair to fill the disks", |_| pinned() >= 40);
    assert_ne!(cluster.leader().unwrap(), first);
    cluster.driver.resume();
    cluster.run_until("every pod to be placed or refused", |cluster| {
        cluster.driver.assert_no_try_on_a_full_disk();
        let refused = api.list(PODS).iter().filter(|pod| why_pending(pod).is_some()).count();
        (placements(&api).len(), refused) == (40, 10) && cluster.driver.is_idle()
    });
    cluster.driver.assert_no_try_on_a_full_disk();
    cluster.assert_no_call_was_forbidden();
}

#[test]
fn a_scheduler_whose_berth_is_broken_gives_up_the_lease() {
    let mut cluster = Cluster::start(&[100, 100]);
    cluster.roll_out(&json!({}), 2);

    cluster.leading_pod().container("berth").kill();
    let first = cluster.leader().unwrap();
    pod("waiting").claim(10).create(&cluster.api);

    cluster.run_until("the other pair to place the pod", |cluster| node_of(&cluster.api, "waiting").is_some());
    assert_ne!(cluster.leader().unwrap(), first);
}

fn assert_the_reader_plans_with_the_installed_settings(cluster: &Cluster) {
    let kubeconfig = cluster.plane.kubeconfig_of("default", "default");
    let plan = |gib| {
        let mut berth = support::berth::command();
        berth.args(["plan", "-f", "-", "--kubeconfig"]).arg(&kubeconfig);
        run(&mut berth, &claim("new", CLASS, gib).0.to_string())
    };
    let answer = plan(40).unwrap();
    assert!(!answer.contains("Not checked"), "{answer}");
    assert!(plan(41).is_err());
}

fn pod(name: &str) -> Pod {
    Pod::new(name).spec("schedulerName", "berth")
}

/// How many of the two autoscalers the node is marked against.
fn scale_down_marks(api: &Api, node: &str) -> usize {
    let node = api.get(&format!("{NODES}/{node}"));
    Autoscaler::ALL.iter().filter(|autoscaler| !autoscaler.may_remove(&node)).count()
}

/// Replicas of 40Gi that must not share a node, and that would all like the node with too small a disk.
fn database(replicas: u32) -> Value {
    let mut template = pod("db").apart("db", HOSTNAME).prefer("node-3").manifest;
    template["metadata"] = json!({"labels": {"app": "db"}});
    json!({
        "metadata": {"name": "db"},
        "spec": {
            "serviceName": "db",
            "replicas": replicas,
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": {"app": "db"}},
            "template": template,
            "volumeClaimTemplates": [claim("data", CLASS, 40).0],
        },
    })
}

fn bound_storage(api: &Api) -> Vec<Value> {
    let objects = api.list(CLAIMS).into_iter().chain(api.list(VOLUMES));
    let summary =
        |object: Value| json!([object["metadata"]["uid"], object["metadata"]["deletionTimestamp"], object["spec"]]);
    objects.filter(|object| object["status"]["phase"] == "Bound").map(summary).collect()
}
