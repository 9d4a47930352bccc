//! Stale views, relists and objects that cannot be read are never taken for free space.

use std::time::Duration;

use super::*;
use crate::placement::index::View;
use crate::placement::model::{Kind, Object, Uid};

fn spoil(cluster: &mut Cluster, kind: Kind, name: &str, node: Option<&str>) {
    let key = key(kind, name);
    let pinned = node.map(|node| (Uid::derived(&key), node.into()));
    cluster.state.put(kind, key, Object::Unreadable { pinned }, cluster.now);
}

#[test]
fn a_stale_view_stops_only_pods_that_need_space() {
    for kind in ESSENTIAL {
        let mut cluster = Cluster::topolvm(&[100]);
        cluster.run(pod("db"), "fast", 10, "a");
        cluster.set_view(kind, View::Current { until: cluster.now + Duration::from_secs(10) });
        assert!(cluster.state.index().unready(cluster.now).is_empty());
        cluster.wait(10);
        assert_eq!(cluster.state.index().unready(cluster.now), [kind]);
        assert_eq!(
            cluster.reasons(&asking(&[("fast", 1)])),
            [format!("cannot decide yet: the view of {kind} is stale")]
        );
        assert_eq!([cluster.verdict(&pod("db")), cluster.verdict(&pod("bare").using(&[]))], ["ok", "ok"]);
    }
}

#[test]
fn a_stale_source_stops_only_its_own_classes() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.put(class("lvm", "local.csi.openebs.io", json!({})));
    cluster.put(lvm_node("a", &[group("data", 100, 100)]));
    cluster.set_view("lvmnodes", View::Stale);
    assert_eq!(["lvm", "fast"].map(|class| cluster.verdict(&asking(&[(class, 1)]))), ["undecided", "ok"]);
}

#[test]
fn a_source_may_be_installed_and_removed() {
    let mut cluster = Cluster::new("", [node("a"), class("lvm", "local.csi.openebs.io", json!({}))]);
    cluster.set_view("lvmnodes", View::Absent);
    assert!(cluster.state.index().unready(cluster.now).is_empty());
    cluster.place(pod("db"), "lvm", 40, "a");
    assert_eq!(cluster.verdict(&asking(&[("lvm", 500)])), "ok");
    cluster.put_unseen(lvm_node("a", &[group("data", 100, 100)]));
    cluster.list("lvmnodes");
    assert_eq!(cluster.room("lvm", "a"), 60);
    cluster.delete("lvmnodes", "a");
    cluster.set_view("lvmnodes", View::Absent);
    assert_eq!(cluster.verdict(&asking(&[("lvm", 500)])), "ok");
}

#[test]
fn a_report_is_not_measured_against_stale_claims() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.set_view(CLAIMS, View::Stale);
    cluster.put(pod("db"));
    cluster.put_unseen(claim("db-data", "fast", 40).pinned_to("a"));
    cluster.report("a", 60);
    cluster.list(CLAIMS);
    assert_eq!(cluster.room("fast", "a"), 60);
}

#[test]
fn a_relist_notices_what_was_deleted_or_made_again_meanwhile() {
    let mut cluster = Cluster::topolvm(&[100, 100]);
    cluster.place(replica("one"), "fast", 40, "a");
    cluster.place(replica("two"), "fast", 40, "b");
    cluster.set_view(CLAIMS, View::Stale);
    cluster.delete_unseen(CLAIMS, "one-data");
    cluster.put_unseen(claim("two-data", "fast", 100).meta(json!({"uid": "second"})));
    cluster.list(CLAIMS);
    cluster.wait(60);
    assert_eq!(cluster.verdict(&replica("two")), "ok ok");
    assert_eq!(cluster.facts().capacity.driver_refusals(), 0);
}

#[test]
fn a_claim_made_again_behind_the_watchs_back_is_not_free() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.run(pod("db"), "fast", 60, "a");
    cluster.wait(5);
    cluster.put_unseen(claim("db-data", "fast", 60).meta(json!({"uid": "second"})));
    assert_eq!(cluster.filter(&pod("db")), "undecided");
    assert!(!cluster.state.claims_need_relist(cluster.now));
    cluster.wait(16);
    assert!(cluster.state.claims_need_relist(cluster.now));
    cluster.list(CLAIMS);
    assert_eq!(cluster.filter(&pod("db")), "being-freed");
}

#[test]
fn an_unreadable_report_is_no_report() {
    let mut cluster = Cluster::topolvm(&[100, 100]);
    cluster.place(pod("db"), "fast", 40, "a");
    spoil(&mut cluster, NODES, "a", None);
    cluster.edit(NODES, "b", |it| it.annotation("capacity.topolvm.io/ssd", "plenty"));
    assert_eq!(cluster.verdict(&asking(&[("fast", 1)])), "no-figure no-figure");
    cluster.report("a", 60);
    assert_eq!(cluster.room("fast", "a"), 60);
}

#[test]
fn an_unreadable_claim_stops_its_pod_and_its_node() {
    let mut cluster = Cluster::topolvm(&[100, 100]);
    spoil(&mut cluster, CLAIMS, "db-data", Some("a"));
    assert_eq!(cluster.verdict(&pod("db")), "undecided undecided");
    assert_eq!(cluster.verdict(&asking(&[("fast", 1)])), "undecided ok");
    cluster.list(CLAIMS);
    assert_eq!(cluster.verdict(&asking(&[("fast", 1)])), "ok ok");
}

#[test]
fn the_last_good_version_of_a_volume_or_a_pod_stands() {
    let mut cluster = Cluster::topolvm(&[100, 100]);
    cluster.run(replica("one"), "fast", 40, "a");
    spoil(&mut cluster, VOLUMES, "pv-one-data", None);
    spoil(&mut cluster, PODS, "one", None);
    assert_eq!(cluster.room("fast", "a"), 60);
    assert_eq!(cluster.verdict(&asking(&[("fast", 1)]).label("app", "db")), "anti-affinity ok");
}
