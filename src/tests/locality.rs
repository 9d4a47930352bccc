//! Local or network: what proves that a volume is on a node's own disks, and that it has gone with the node.

use super::*;

const DRIVER: &str = "csi.example.com";
const KEY: &str = "example.com/where";
const LOST: [&str; 1] = ["NodeGone db-data"];
const UNREACHABLE: [&str; 1] = ["VolumeUnreachable db-data"];

/// Nodes `a`, `b` and `c` have these values of the driver's key, and `db` has its volume at the first.
fn with_volume(config: &str, values: [&str; 3], driver: Option<Json>, change: impl FnOnce(Json) -> Json) -> Cluster {
    let nodes = NODE_NAMES.iter().zip(values).map(|(name, value)| node(name).label(KEY, value));
    let mut cluster = Cluster::new(config, nodes.chain([class("disks", DRIVER, json!({}))]).chain(driver));
    cluster.place(replica("db"), "disks", 10, "a");
    cluster.provision_as("db-data", |it| change(it.reachable_from(KEY, values[0])));
    cluster
}

fn problems_without_a(mut cluster: Cluster) -> Vec<String> {
    cluster.delete(NODES, "a");
    let problems = cluster.problems();
    cluster.restart();
    assert_eq!(cluster.problems(), problems);
    problems
}

#[test]
fn an_unknown_driver_needs_a_node_key_and_no_attachment() {
    for (values, attaches, is_lost) in [
        (["a", "b", "c"], Some(false), true),
        (["a", "b", "c"], Some(true), false),
        (["a", "b", "c"], None, false),
        (["r1", "r2", "r3"], Some(false), false),
        (["a", "r2", "r2"], Some(false), false),
    ] {
        let cluster = with_volume("", values, attaches.map(|it| csi_driver(DRIVER, it)), |it| it);
        assert_eq!(problems_without_a(cluster) == LOST, is_lost, "{values:?} {attaches:?}");
    }
}

#[test]
fn a_path_is_local_only_if_it_names_one_node() {
    let path = |it: Json| it.spec(json!({"csi": null, "local": {"path": "/mnt"}}));
    assert_eq!(problems_without_a(with_volume("", ["a", "b", "c"], None, path)), LOST);
    assert_eq!(problems_without_a(with_volume("", ["r1", "r2", "r3"], None, path)), UNREACHABLE);
    let term = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": ["a", "z"]}]});
    let share = |it| path(it).spec(json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}));
    assert_eq!(problems_without_a(with_volume("", ["a", "b", "c"], None, share)), UNREACHABLE);
}

#[test]
fn the_source_says_more_than_a_class_that_is_known_to_be_local() {
    for (source, expected) in [("local", &LOST[..]), ("nfs", &[]), ("iscsi", &[])] {
        let mut cluster = with_volume("", ["x", "y", "z"], None, |it| it.spec(json!({"csi": null, source: {}})));
        cluster.put(class("disks", "openebs.io/local", json!({})));
        assert_eq!(problems_without_a(cluster), expected, "{source}");
    }
}

#[test]
fn a_network_file_system_is_not_local_although_it_needs_no_attachment() {
    let name = "rook-ceph.cephfs.csi.ceph.com";
    let cephfs = |it: Json| it.spec(json!({"csi": {"driver": name}}));
    assert!(problems_without_a(with_volume("", ["a", "b", "c"], Some(csi_driver(name, false)), cephfs)).is_empty());
}

#[test]
fn a_known_driver_may_name_its_node_in_any_way() {
    let zfs = |it: Json| it.spec(json!({"csi": {"driver": "zfs.csi.openebs.io"}}));
    assert_eq!(problems_without_a(with_volume("", ["x", "y", "z"], None, zfs)), LOST);
}

#[test]
fn the_configuration_overrides_the_evidence_either_way() {
    let local = with_volume("classes: {disks: {local: yes}}", ["r1", "r2", "r3"], None, |it| it);
    assert_eq!(problems_without_a(local), LOST);
    let driver = Some(csi_driver(DRIVER, false));
    let mut network = with_volume("classes: {disks: {local: false}}", ["a", "b", "c"], driver, |it| it);
    let sibling = network.submit(replica("sibling"), "disks", 10);
    assert_eq!(network.verdict(&sibling), "ok ok ok");
    assert!(problems_without_a(network).is_empty());
}

#[test]
fn a_node_that_has_only_lost_its_label_has_not_lost_its_volumes() {
    for values in [["a", "b", "c"], ["x", "y", "z"]] {
        let mut cluster = with_volume("classes: {disks: {local: true}}", values, None, |it| it);
        cluster.delete(NODES, "a");
        cluster.put(node("a"));
        assert_eq!(cluster.problems(), UNREACHABLE, "{values:?}");
        assert!(cluster.reasons(&replica("db")).is_empty(), "{values:?}");
    }
}

#[test]
fn evidence_that_comes_later_is_taken() {
    let mut cluster = with_volume("", ["a", "b", "r3"], None, |it| it);
    let sibling = cluster.submit(replica("sibling"), "disks", 10);
    assert_eq!(cluster.verdict(&sibling), "ok ok ok");
    cluster.delete(NODES, "c");
    assert_eq!(cluster.verdict(&sibling), "anti-affinity ok");
    cluster.delete(NODES, "a");
    assert_eq!(cluster.problems(), UNREACHABLE);
    cluster.put(csi_driver(DRIVER, false));
    assert_eq!(cluster.problems(), LOST);
}

#[test]
fn without_proof_a_class_bars_no_node_for_want_of_a_report() {
    let checked = csi_driver(DRIVER, true).spec(json!({"storageCapacity": true}));
    for (driver, expected) in [
        (None, "no-space no-space ok"),
        (Some(csi_driver(DRIVER, true)), "no-space ok ok"),
        (Some(csi_driver(DRIVER, false)), "no-space no-space no-figure"),
        (Some(checked), "no-space no-space no-figure"),
    ] {
        let reports = [("a", 5), ("b", 0)].map(|(name, gib)| capacity(name, "disks", (HOSTNAME, name), gib));
        let others = [node("a"), node("b"), node("c"), class("disks", DRIVER, json!({}))];
        let mut cluster = Cluster::new("", reports.into_iter().chain(others).chain(driver));
        assert_eq!(cluster.verdict(&asking(&[("disks", 10)])), expected);
    }
}
