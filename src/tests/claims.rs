//! Which claims a pod pays for, and which pods are Berth's business at all.

use super::*;

const DEFAULT_MARK: &str = "storageclass.kubernetes.io/is-default-class";

fn classless(class: Value) -> Json {
    pod_with("db", &[claim("template", "", 50).spec(json!({"storageClassName": class}))])
}

#[test]
fn pods_without_local_claims_pass_everywhere_and_cause_no_writes() {
    let mut cluster = Cluster::topolvm(&[0]);
    cluster.put(class("cloud", "ebs.csi.aws.com", json!({})));
    cluster.put(class("eager", "topolvm.io", json!({})).with(json!({"volumeBindingMode": "Immediate"})));
    cluster.place(replica("one"), "cloud", 50, "a");
    cluster.edit(NODES, "a", |it| it.label(ZONE, "east"));
    cluster.provision_as("one-data", |it| it.reachable_from(ZONE, "east"));
    let two = cluster.submit(replica("two"), "cloud", 50);
    for pod in [pod("bare").using(&[]), asking(&[("eager", 50)]), two] {
        assert_eq!(cluster.filter(&pod), "ok");
        assert!(cluster.scores(&pod).is_empty());
    }
    assert_eq!(cluster.open_offers(), 0);
    cluster.wait(10);
    assert!(cluster.writes.is_empty(), "{:?}", cluster.writes);
}

#[test]
fn no_class_means_the_newest_default_and_the_empty_class_means_none() {
    let mut cluster = Cluster::topolvm(&[10]);
    assert_eq!(cluster.verdict(&classless(Value::Null)), "ok");
    cluster.edit(CLASSES, "fast", |it| it.annotation(DEFAULT_MARK, "true"));
    assert_eq!(cluster.verdict(&classless(Value::Null)), "no-space");
    assert_eq!(cluster.verdict(&classless(json!(""))), "ok");
    cluster.wait(1);
    cluster.put(class("newer", "ebs.csi.aws.com", json!({})).annotation(DEFAULT_MARK, "true"));
    assert_eq!(cluster.verdict(&classless(Value::Null)), "ok");
}

#[test]
fn the_beta_annotation_names_the_class() {
    let mut cluster = Cluster::topolvm(&[10]);
    cluster.put(claim("db-data", "", 50).annotation("volume.beta.kubernetes.io/storage-class", "fast"));
    assert_eq!(cluster.verdict(&pod("db")), "no-space");
}

#[test]
fn a_pod_that_arrives_before_its_claim_or_class_is_undecided() {
    let mut cluster = Cluster::topolvm(&[100]);
    assert_eq!(cluster.filter(&pod("db")), "undecided");
    assert_eq!(cluster.reasons(&pod("db")), ["cannot decide yet: claim db-data has not been seen"]);
    cluster.put(claim("db-data", "late", 10));
    assert_eq!(cluster.reasons(&pod("db")), ["cannot decide yet: class late has not been seen"]);
    cluster.put(class("late", "topolvm.io", json!({"topolvm.io/device-class": "ssd"})));
    assert_eq!(cluster.filter(&pod("db")), "ok");
}

#[test]
fn a_pod_pays_nothing_for_a_placed_claim_and_goes_only_there() {
    let mut cluster = Cluster::configured("headroom: 10Gi", &[100, 100]);
    cluster.place(pod("db"), "fast", 90, "b");
    cluster.report("b", 0);
    assert_eq!(cluster.verdict(&pod("db")), "volume-elsewhere ok");
    cluster.provision("db-data");
    assert_eq!(cluster.verdict(&pod("reader").using(&["db-data"])), "volume-elsewhere ok");
}

#[test]
fn a_shared_claim_is_paid_for_once() {
    let mut cluster = Cluster::topolvm(&[100]);
    let first = cluster.submit(pod("db").using(&["db-data", "db-data"]), "fast", 70);
    let second = pod("reader").using(&["db-data"]);
    cluster.put(second.clone());
    assert_eq!([cluster.filter(&first), cluster.filter(&second)], ["ok", "ok"]);
    cluster.pin("db-data", "a");
    assert_eq!(cluster.room("fast", "a"), 30);
}

#[test]
fn an_available_volume_stands_in_for_space_once() {
    let mut cluster = Cluster::topolvm(&[0, 0]);
    cluster.put(volume("spare", "fast", 50, "a"));
    assert_eq!(cluster.verdict(&asking(&[("fast", 50)])), "ok no-space");
    assert_eq!(cluster.verdict(&asking(&[("fast", 51)])), "no-space no-space");
    assert_eq!(cluster.verdict(&asking(&[("fast", 10), ("fast", 10)])), "no-space no-space");
    let first = cluster.submit(pod("db"), "fast", 10);
    cluster.filter(&first);
    assert_eq!(cluster.verdict(&asking(&[("fast", 10)])), "on-offer no-space");
}

#[test]
fn an_available_volume_must_match_the_claim() {
    let mut cluster = Cluster::topolvm(&[0]);
    cluster.put(volume("spare", "fast", 50, "a").label("tier", "gold"));
    for (spec, expected) in [
        (json!({"selector": {"matchLabels": {"tier": "gold"}}}), "ok"),
        (json!({"selector": {"matchLabels": {"tier": "tin"}}}), "no-space"),
        (json!({"volumeMode": "Block"}), "no-space"),
        (json!({"accessModes": ["ReadWriteMany"]}), "no-space"),
        (json!({"volumeAttributesClassName": "quick"}), "no-space"),
    ] {
        assert_eq!(cluster.verdict(&pod_with("db", &[claim("it", "fast", 10).spec(spec.clone())])), expected, "{spec}");
    }
    cluster.edit(VOLUMES, "spare", |it| it.phase("Released"));
    assert_eq!(cluster.verdict(&asking(&[("fast", 10)])), "no-space");
}

#[test]
fn an_earlier_pods_ephemeral_claim_is_not_the_new_pods() {
    let mut cluster = Cluster::topolvm(&[100]);
    let scratch = pod_with("job", &[claim("template", "fast", 60)]);
    cluster.run(scratch.clone(), "fast", 60, "a");
    assert_eq!(cluster.verdict(&scratch), "ok");
    assert_eq!(cluster.verdict(&scratch.meta(json!({"uid": "successor"}))), "no-space");
}

#[test]
fn a_nodes_name_need_not_be_its_hostname() {
    let mut cluster = Cluster::topolvm(&[100, 100]);
    cluster.edit(NODES, "a", |it| it.label(HOSTNAME, "b"));
    cluster.edit(NODES, "b", |it| it.label(HOSTNAME, "a"));
    cluster.run(replica("one"), "fast", 40, "a");
    assert_eq!([cluster.room("fast", "a"), cluster.room("fast", "b")], [60, 100]);
    let two = cluster.submit(replica("two"), "fast", 1);
    assert_eq!(cluster.verdict(&two), "anti-affinity ok");
}

#[test]
fn a_pin_to_a_deleted_node_is_void_but_a_volume_there_strands_its_pod() {
    let mut cluster = Cluster::topolvm(&[100, 100, 5]);
    cluster.place(pod("pinned"), "fast", 10, "a");
    cluster.run(pod("bound"), "fast", 10, "a");
    cluster.delete(NODES, "a");
    assert_eq!(cluster.verdict(&pod("pinned")), "ok no-space");
    assert_eq!(cluster.reasons(&pod("bound")), ["claim bound-data has its volume on a node that is gone"]);
    assert_eq!(cluster.problems(), ["NodeGone bound-data", "NodeGone pinned-data"]);
}

#[test]
fn an_unknown_node_and_one_without_a_report_are_refused() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.put(node("b"));
    cluster.put_unseen(node("c").reporting("ssd", 100));
    assert_eq!(cluster.verdict(&asking(&[("fast", 1)])), "ok no-figure unknown-node");
}
