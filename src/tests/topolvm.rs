//! TopoLVM's node annotations.

use super::*;

/// Each class is named after its device class, and `plain` names none.
fn with_reports(reports: &[(&str, u64)]) -> Cluster {
    let node = reports.iter().fold(node("a"), |node, (name, gib)| node.reporting(name, *gib));
    let classes = ["ssd", "hdd"].map(|name| class(name, "topolvm.io", json!({"topolvm.io/device-class": name})));
    Cluster::new("", classes.into_iter().chain([node, class("plain", "topolvm.io", json!({}))]))
}

fn rooms(cluster: &mut Cluster) -> [u64; 3] {
    ["plain", "ssd", "hdd"].map(|class| cluster.room(class, "a"))
}

#[test]
fn a_size_goes_up_to_the_minimum_and_then_to_whole_extents() {
    for (fstype, mode, request, taken) in [
        (json!("xfs"), "Filesystem", 1, 300 * MI),
        (json!("btrfs"), "Filesystem", 1, 200 * MI),
        (json!("ext4"), "Filesystem", 1, 32 * MI),
        (json!("xfs"), "Block", 1, 8 * MI),
        (Value::Null, "Filesystem", 1, 4 * MI),
        (json!("xfs"), "Filesystem", GI + 1, GI + 4 * MI),
    ] {
        let sized = |name, free: u64| node(name).annotation("capacity.topolvm.io/00default", free.to_string());
        let class = class("fs", "topolvm.io", json!({"csi.storage.k8s.io/fstype": fstype}));
        let mut cluster = Cluster::new("", [sized("a", taken), sized("b", taken - 1), class]);
        let claim = claim("it", "fs", 0).requesting(request).spec(json!({"volumeMode": mode}));
        assert_eq!(cluster.verdict(&pod_with("db", &[claim])), "ok no-space", "{fstype} {mode} {request}");
    }
}

#[test]
fn the_legacy_names_are_a_source_of_their_own() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.put(class("legacy", "topolvm.cybozu.com", json!({"topolvm.cybozu.com/device-class": "ssd"})));
    assert_eq!(cluster.verdict(&asking(&[("legacy", 1)])), "no-figure");
    cluster.edit(NODES, "a", |it| it.annotation("capacity.topolvm.cybozu.com/ssd", (30 * GI).to_string()));
    assert_eq!([cluster.room("legacy", "a"), cluster.room("fast", "a")], [30, 100]);
}

#[test]
fn an_empty_device_class_is_the_default_one() {
    let mut cluster = with_reports(&[("00default", 70)]);
    cluster.put(class("empty", "topolvm.io", json!({"topolvm.io/device-class": ""})));
    assert_eq!(cluster.room("empty", "a"), 70);
}

#[test]
fn the_default_key_is_one_pool_with_the_class_whose_report_it_repeats() {
    let mut cluster = with_reports(&[("00default", 100), ("ssd", 100), ("hdd", 500)]);
    assert_eq!(cluster.verdict(&asking(&[("plain", 60), ("ssd", 60)])), "no-space");
    assert_eq!(cluster.verdict(&asking(&[("plain", 60), ("hdd", 460)])), "ok");
    cluster.run(pod("one"), "plain", 30, "a");
    cluster.run(pod("two"), "ssd", 20, "a");
    assert_eq!(rooms(&mut cluster), [50, 50, 500]);
    cluster.edit(NODES, "a", |it| it.reporting("00default", 70).reporting("ssd", 70));
    assert_eq!(rooms(&mut cluster), [50, 50, 500]);
    cluster.wait(5);
    cluster.restart();
    assert_eq!(rooms(&mut cluster), [50, 50, 500]);
    let three = cluster.submit(pod("three"), "ssd", 10);
    cluster.filter(&three);
    assert_eq!(rooms(&mut cluster), [40, 40, 500]);
}

#[test]
fn among_equal_reports_the_default_key_may_be_any_until_they_move_apart() {
    let mut cluster = with_reports(&[("00default", 100), ("ssd", 100), ("hdd", 100)]);
    assert_eq!(cluster.verdict(&asking(&[("ssd", 100), ("hdd", 100)])), "ok");
    cluster.run(pod("db"), "plain", 30, "a");
    assert_eq!(rooms(&mut cluster), [70, 70, 70]);
    cluster.edit(NODES, "a", |it| it.reporting("00default", 70).reporting("ssd", 70));
    assert_eq!(rooms(&mut cluster), [70, 70, 100]);
}

#[test]
fn two_classes_of_one_device_class_share_it() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.put(class("also", "topolvm.io", json!({"topolvm.io/device-class": "ssd"})));
    cluster.place(pod("db"), "also", 40, "a");
    assert_eq!(cluster.room("fast", "a"), 60);
}
