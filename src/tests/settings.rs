//! What each setting of the configuration file does to a decision.

use super::*;

#[test]
fn headroom_is_bytes_or_a_share_of_the_whole_pool() {
    for (config, room) in [
        ("headroom: 10Gi", 90),
        ("headroom: 10%", 80),
        ("{headroom: 10%, classes: {fast: {headroom: 0}}}", 100),
        ("classes: {other: {headroom: 10Gi}}", 100),
    ] {
        let mut cluster = Cluster::configured(config, &[200]);
        cluster.run(pod("db"), "fast", 100, "a");
        cluster.report("a", 100);
        assert_eq!(cluster.room("fast", "a"), room, "{config}");
    }
}

#[test]
fn headroom_applies_in_the_group_that_the_driver_would_pick() {
    let groups = lvm_node("a", &[group("large", 100, 100), group("small", 50, 50)]);
    let mut cluster =
        Cluster::new("headroom: 10Gi", [node("a"), class("lvm", "local.csi.openebs.io", json!({})), groups]);
    let verdicts = [40, 45, 90, 91].map(|gib| cluster.verdict(&asking(&[("lvm", gib)])));
    assert_eq!(verdicts, ["ok", "no-space", "ok", "no-space"]);
}

#[test]
fn scores_are_the_share_left_or_when_packing_the_share_used() {
    for (config, scores) in [("strategy: spread", [9, 5, 0, 0]), ("strategy: pack", [1, 5, 10, 0])] {
        let mut cluster = Cluster::configured(config, &[100, 100, 10, 5]);
        cluster.place(pod("db"), "fast", 40, "b");
        assert_eq!(cluster.scores(&asking(&[("fast", 10)])), scores, "{config}");
    }
}

#[test]
fn the_multiplier_applies_to_requests_pins_and_volumes() {
    let mut cluster = Cluster::configured("multiplier: 2", &[100]);
    assert_eq!(cluster.room("fast", "a"), 50);
    cluster.place(pod("db"), "fast", 20, "a");
    assert_eq!(cluster.room("fast", "a"), 30);
    cluster.provision("db-data");
    assert_eq!(cluster.room("fast", "a"), 30);
    cluster.report("a", 60);
    cluster.wait(60);
    assert_eq!(cluster.room("fast", "a"), 30);
}

#[test]
fn the_thin_ratio_leaves_thick_volumes_alone() {
    assert_eq!(Cluster::configured("thinOvercommitRatio: 3", &[100]).room("fast", "a"), 100);
}

#[test]
fn each_source_has_its_own_lag_unless_one_is_configured() {
    for (config, name, lag) in [("", "fast", 30), ("", "lvm", 90), ("", "csi", 150), ("lag: 7s", "lvm", 7)] {
        let mut cluster = Cluster::configured(config, &[100]);
        cluster.put(class("lvm", "local.csi.openebs.io", json!({})));
        cluster.put(lvm_node("a", &[group("data", 100, 100)]));
        cluster.put(class("csi", "csi.example.com", json!({})));
        cluster.put(capacity("a", "csi", (HOSTNAME, "a"), 100));
        cluster.put(claim("podless", name, 40).pinned_to("a"));
        cluster.wait(lag - 1);
        assert_eq!(cluster.room(name, "a"), 60, "{name}");
        cluster.wait(1);
        assert_eq!(cluster.room(name, "a"), 100, "{name}");
    }
}

#[test]
fn an_ignored_class_is_never_refused_but_still_takes_space_from_others() {
    let mut cluster = Cluster::configured("classes: {wild: {ignore: true}}", &[100]);
    cluster.put(class("wild", "topolvm.io", json!({"topolvm.io/device-class": "ssd"})));
    cluster.run(replica("one"), "wild", 40, "a");
    assert_eq!(cluster.verdict(&asking(&[("wild", 500)]).label("app", "db")), "ok");
    assert_eq!(cluster.room("fast", "a"), 60);
    cluster.wait(10);
    assert!(cluster.writes.is_empty(), "{:?}", cluster.writes);
}
