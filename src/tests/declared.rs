//! Pools whose size the operator declares.

use super::*;

const SIZE: &str = "size.berth.scheduler/paths";
const CONFIG: &str = "classes: {paths: {poolSize: 500Gi}}";

fn cluster(config: &str) -> Cluster {
    Cluster::new(
        config,
        [node("a"), node("b").annotation(SIZE, "100Gi"), class("paths", "rancher.io/local-path", json!({}))],
    )
}

#[test]
fn a_volume_counts_against_the_declared_size_for_as_long_as_it_exists() {
    let mut cluster = cluster(CONFIG);
    cluster.place(pod("db"), "paths", 400, "a");
    cluster.provision_as("db-data", |volume| volume.spec(json!({"csi": null, "hostPath": {}})));
    for step in [|_| {}, |it| it.wait(600), Cluster::restart] as [Step; 3] {
        step(&mut cluster);
        assert_eq!(["a", "b"].map(|node| cluster.room("paths", node)), [100, 100]);
    }
    cluster.delete(VOLUMES, "pv-db-data");
    assert_eq!(cluster.room("paths", "a"), 500);
}

#[test]
fn a_node_without_a_size_is_not_checked_and_the_answer_says_so() {
    let mut cluster = cluster("");
    let db = cluster.submit(pod("db"), "paths", 200);
    assert_eq!(cluster.verdict(&db), "ok no-space");
    assert!(cluster.explain("db")["unchecked"].to_string().contains("space was not checked there"));
    assert_eq!(cluster.findings(), [""; 0]);
    cluster.edit(NODES, "b", |node| node.annotation(SIZE, Value::Null));
    assert_eq!(cluster.verdict(&db), "ok ok");
    assert_eq!(cluster.explain("db")["unknowns"][0]["id"], "NoCapacity/paths");
}

#[test]
fn an_annotation_that_is_no_size_closes_its_node_and_is_named() {
    let mut cluster = cluster(CONFIG);
    cluster.edit(NODES, "b", |node| node.annotation(SIZE, "100 gigs"));
    assert_eq!((cluster.room("paths", "b"), cluster.findings()), (0, vec!["PoolBroken/pool/b/paths".into()]));
}

#[test]
fn classes_can_share_a_declared_pool_and_a_drivers_own_report_wins() {
    let mut cluster = cluster("classes: {paths: {poolSize: 500Gi, pool: root}, other: {poolSize: 500Gi, pool: root}}");
    cluster.put(class("other", "openebs.io/local", json!({})));
    cluster.place(pod("db"), "other", 300, "a");
    assert_eq!(cluster.room("paths", "a"), 200);
    cluster.put(capacity("paths", "paths", (HOSTNAME, "a"), 900));
    assert_eq!(cluster.room("paths", "a"), 900);
}

#[test]
fn a_plan_gives_a_new_node_the_size_of_its_model() {
    let outlook = |replicas| {
        cluster(CONFIG)
            .outlook(&[stateful_set("db", replicas, bare_pod("db"), &[("paths", 100)])], json!({"add": ["1:b"]}))
    };
    assert_eq!([7, 8].map(outlook), ["yes", "no"]);
}
