//! The scheduler's own filters on volumes, and on what a node declares.

use super::*;

fn csi_node(name: &str, limit: u32) -> Json {
    let driver = json!({"name": "topolvm.io", "allocatable": {"count": limit}});
    global("storage.k8s.io/v1", "CSINode", name).spec(json!({"drivers": [driver]}))
}

#[test]
fn a_node_takes_no_more_volumes_than_its_driver_allows() {
    let mut cluster = cluster(&[100]);
    cluster.put(csi_node("a", 3));
    cluster.settle(pod("db"), 10, "a");
    let set = |replicas| [stateful_set("new", replicas, bare_pod("new"), &[("fast", 1)])];
    assert_eq!([2, 3].map(|replicas| cluster.admission(&set(replicas))), ["yes", "no"]);
    assert_eq!([5, 6].map(|replicas| cluster.outlook(&set(replicas), json!({"add": ["1:a"]}))), ["yes", "no"]);

    cluster.put(csi_node("a", 1));
    assert_eq!(cluster.judge(asking(&[("fast", 1)])), "no attach-limit");
    assert_eq!(cluster.judge(pod("backup").using(&["db-data"])), "yes");
}

#[test]
fn a_volume_that_is_still_attached_counts() {
    let mut cluster = cluster(&[100]);
    cluster.put(csi_node("a", 1));
    cluster.settle(pod("db"), 10, "a");
    cluster.delete(PODS, "db");
    assert_eq!(cluster.judge(asking(&[("fast", 1)])), "yes");
    let spec = json!({"nodeName": "a", "source": {"persistentVolumeName": "pv-db-data"}});
    cluster.put(global("storage.k8s.io/v1", "VolumeAttachment", "old").spec(spec));
    assert_eq!(cluster.judge(asking(&[("fast", 1)])), "no attach-limit");
}

#[test]
fn a_zone_label_keeps_a_volumes_pod_in_that_zone() {
    let mut cluster = cluster(&[100, 100]);
    cluster.occupy("busy", 8, "a");
    cluster.put(claim("db-data", "", 10).spec(json!({"volumeName": "disk"})));
    for (zones, expected) in [("zone-a", "no resources volume-elsewhere"), ("zone-a__zone-b", "yes")] {
        cluster.put(volume("disk", "", 10, "a").spec(json!({"nodeAffinity": null})).label(ZONE, zones));
        assert_eq!(cluster.judge(pod("db").needing_cpus(1)), expected);
    }
}

#[test]
fn pods_on_one_node_share_an_inline_disk_only_to_read() {
    let using = |name, read_only| {
        bare_pod(name).spec(json!({"volumes": [{"name": "disk", "iscsi": {"iqn": "one", "readOnly": read_only}}]}))
    };
    let mut cluster = cluster(&[100]);
    cluster.put(using("old", true).bound_to("a"));
    assert_eq!([true, false].map(|read_only| cluster.judge(using("new", read_only))), ["yes", "no disk-in-use"]);
}

#[test]
fn an_ephemeral_volume_cannot_take_another_claims_name() {
    let mut cluster = cluster(&[100]);
    cluster.put(claim("asking-data", "fast", 10));
    assert_eq!(cluster.judge(asking(&[("fast", 10)])), "no claim");
}

#[test]
fn the_schedulers_own_check_goes_by_the_capacity_objects_size() {
    let mut cluster = cluster(&[100]);
    cluster.put(csi_driver("topolvm.io", false).spec(json!({"storageCapacity": true})));
    cluster.put(capacity("a", "fast", (HOSTNAME, "a"), 50));
    assert_eq!([50, 51].map(|gib| cluster.judge(asking(&[("fast", gib)]))), ["yes", "no capacity-object"]);
}

#[test]
fn a_nominated_pod_counts_against_those_of_no_higher_priority() {
    let mut cluster = cluster(&[100]);
    cluster.put(bare_pod("first").needing_cpus(5).priority(5).nominated_to("a"));
    let judged = [5, 6].map(|priority| cluster.judge(bare_pod("new").needing_cpus(5).priority(priority)));
    assert_eq!(judged, ["no resources", "yes"]);
}

#[test]
fn an_allocatable_of_zero_is_none() {
    let mut cluster = cluster(&[100]);
    cluster.edit(NODES, "a", |node| node.with(json!({"status": {"allocatable": {"pods": "0"}}})));
    assert_eq!(cluster.judge(bare_pod("new")), "no resources");
}

#[test]
fn a_node_must_declare_the_features_that_a_pod_needs() {
    let mut cluster = cluster(&[100]);
    let needing = bare_pod("new").spec(json!({"hostNetwork": true, "hostUsers": false}));
    assert_eq!(cluster.judge(needing.clone()), "no node-feature");
    cluster.edit(NODES, "a", |node| {
        node.with(json!({"status": {"declaredFeatures": ["UserNamespacesHostNetworkSupport"]}}))
    });
    assert_eq!(cluster.judge(needing), "yes");
}
