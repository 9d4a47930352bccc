//! Any driver's CSIStorageCapacity.

use super::*;

const DRIVER: &str = "csi.example.com";

fn reported(class: &str, gib: u64) -> Json {
    capacity(class, class, (HOSTNAME, "a"), gib)
}

/// Node `a`, and the classes `one` and `two` of one driver with these reports.
fn two_classes(config: &str, [one, two]: [u64; 2]) -> Cluster {
    let classes = ["one", "two"].map(|name| class(name, DRIVER, json!({})));
    Cluster::new(config, classes.into_iter().chain([node("a"), reported("one", one), reported("two", two)]))
}

fn rooms(cluster: &mut Cluster) -> [u64; 2] {
    ["one", "two"].map(|class| cluster.room(class, "a"))
}

#[test]
fn the_maximum_volume_size_limits_each_claim_and_not_their_sum() {
    let mut cluster = two_classes("", [100, 0]);
    cluster.put(reported("one", 100).with(json!({"maximumVolumeSize": "30Gi"})));
    assert_eq!(cluster.verdict(&asking(&[("one", 31)])), "volume-too-large");
    assert_eq!(cluster.verdict(&asking(&[("one", 30); 3])), "ok");
    assert_eq!(cluster.verdict(&asking(&[("one", 30); 4])), "no-space");
}

#[test]
fn a_maximum_volume_size_without_a_capacity_is_both_the_report_and_a_limit() {
    let mut cluster = two_classes("", [0, 0]);
    let only_maximum = |size| reported("one", 0).with(json!({"capacity": null, "maximumVolumeSize": size}));
    cluster.put(only_maximum("30Gi"));
    assert_eq!(cluster.room("one", "a"), 30);
    assert_eq!(cluster.verdict(&asking(&[("one", 16); 2])), "no-space");

    cluster.run(pod("db"), "one", 10, "a");
    cluster.wait(200);
    cluster.delete(PODS, "db");
    cluster.delete(CLAIMS, "db-data");
    assert_eq!(cluster.verdict(&asking(&[("one", 35)])), "no-space", "freed space does not lift the limit");
}

#[test]
fn duplicates_are_never_added_up() {
    let mut cluster = two_classes("", [100, 0]);
    cluster.place(pod("db"), "one", 40, "a");
    cluster.put(capacity("duplicate", "one", (HOSTNAME, "a"), 100));
    assert_eq!(cluster.room("one", "a"), 60);
    cluster.delete(CAPACITIES, "one");
    assert_eq!(cluster.room("one", "a"), 60);
}

#[test]
fn an_absent_topology_matches_no_node_and_an_empty_one_all() {
    let mut cluster = two_classes("classes: {one: {local: true}}", [0, 0]);
    cluster.put(reported("one", 100).with(json!({"nodeTopology": null})));
    cluster.put(reported("two", 100).with(json!({"nodeTopology": {"matchLabels": null}})));
    assert_eq!(rooms(&mut cluster), [0, 100]);
}

#[test]
fn the_nodes_of_a_segment_share_one_pool() {
    let nodes = [("a", "1"), ("b", "1"), ("c", "2")].map(|(name, rack)| node(name).label("rack", rack));
    let racks = ["1", "2"].map(|rack| capacity(rack, "san", ("rack", rack), 100));
    let mut cluster = Cluster::new("", nodes.into_iter().chain(racks).chain([class("san", DRIVER, json!({}))]));
    let rooms = |cluster: &mut Cluster| ["a", "b", "c"].map(|node| cluster.room("san", node));
    let db = cluster.submit(pod("db"), "san", 40);
    cluster.filter(&db);
    assert_eq!(rooms(&mut cluster), [60, 60, 60]);
    cluster.pin("db-data", "a");
    assert_eq!(rooms(&mut cluster), [60, 60, 100]);
    cluster.provision_as("db-data", |it| it.reachable_from("rack", "1"));
    assert_eq!(rooms(&mut cluster), [60, 60, 100]);
    assert!(cluster.verdict(&db).starts_with("ok ok"));
}

#[test]
fn a_restart_keeps_a_segments_size() {
    let nodes = ["a", "b"].map(|name| node(name).label("rack", "1"));
    let others = [capacity("rack", "san", ("rack", "1"), 100), class("san", DRIVER, json!({}))];
    let mut cluster = Cluster::new("", nodes.into_iter().chain(others));
    cluster.place(pod("db"), "san", 40, "a");
    cluster.wait(4);
    cluster.provision_as("db-data", |it| it.reachable_from("rack", "1"));
    cluster.put(capacity("rack", "san", ("rack", "1"), 60));
    cluster.restart();
    assert_eq!(cluster.room("san", "b"), 60);
}

#[test]
fn equal_reports_are_one_pool_while_they_move_together() {
    let mut cluster = two_classes("", [100, 100]);
    cluster.run(pod("first"), "one", 40, "a");
    cluster.place(pod("second"), "two", 10, "a");
    for class in ["one", "two"] {
        assert_eq!(rooms(&mut cluster), [50, 50]);
        cluster.put(reported(class, 60));
        cluster.wait(1);
    }
    cluster.wait(200);
    assert_eq!(rooms(&mut cluster), [50, 50]);
}

#[test]
fn equal_reports_that_move_apart_are_two_pools() {
    let mut cluster = two_classes("", [100, 100]);
    cluster.run(pod("db"), "one", 40, "a");
    cluster.put(reported("one", 60));
    cluster.wait(10);
    assert_eq!(rooms(&mut cluster), [60, 100]);
}

#[test]
fn two_drivers_never_share_a_pool() {
    let classes = [class("one", DRIVER, json!({})), class("two", "csi.example.org", json!({}))];
    let mut cluster =
        Cluster::new("", classes.into_iter().chain([node("a"), reported("one", 100), reported("two", 100)]));
    cluster.place(pod("db"), "one", 40, "a");
    assert_eq!(rooms(&mut cluster), [60, 100]);
}

#[test]
fn the_configuration_says_which_classes_share_a_pool() {
    for (second, reports, expected) in [("x", [100, 90], [60, 50]), ("y", [100, 100], [60, 100])] {
        let mut cluster = two_classes(&format!("classes: {{one: {{pool: x}}, two: {{pool: {second}}}}}"), reports);
        cluster.place(pod("db"), "one", 40, "a");
        assert_eq!(rooms(&mut cluster), expected);
    }
}

#[test]
fn a_twin_that_is_gone_leaves_its_place_to_no_other_pool() {
    let mut cluster = two_classes("classes: {one: {pool: x}, two: {pool: x}}", [100, 100]);
    cluster.delete(CAPACITIES, "two");
    cluster.put(node("b"));
    cluster.put(capacity("on-b", "two", (HOSTNAME, "b"), 100));
    cluster.put(csi_driver(DRIVER, false));
    let pod = cluster.submit(pod("db"), "two", 60);
    assert_eq!(cluster.filter(&pod), "no-figure ok");
    assert_eq!(cluster.room("one", "a"), 100);
}

#[test]
fn a_drivers_own_source_wins_where_it_has_a_report() {
    let mut cluster = Cluster::topolvm(&[50, 50]);
    cluster.put(node("c"));
    for (name, gib) in [("a", 10), ("b", 100), ("c", 30)] {
        cluster.put(capacity(name, "fast", (HOSTNAME, name), gib));
    }
    assert_eq!(["a", "b", "c"].map(|node| cluster.room("fast", node)), [50, 50, 30]);
}

#[test]
fn reports_that_are_withdrawn_and_published_again_lose_no_allocation() {
    let mut cluster = two_classes("", [100, 100]);
    cluster.run(pod("db"), "one", 40, "a");
    ["one", "two"].into_iter().for_each(|class| cluster.delete(CAPACITIES, class));
    assert_eq!(cluster.verdict(&asking(&[("one", 1)])), "no-figure");
    ["one", "two"].into_iter().for_each(|class| cluster.put(reported(class, 100)));
    assert_eq!(rooms(&mut cluster), [60, 60]);
}

#[test]
fn a_shared_pool_is_not_charged_twice_after_its_reports_are_published_again() {
    let mut cluster = two_classes("", [100, 100]);
    cluster.run(pod("db"), "one", 40, "a");
    ["one", "two"].into_iter().for_each(|class| cluster.put(reported(class, 60)));
    cluster.wait(200);
    ["one", "two"].into_iter().for_each(|class| cluster.delete(CAPACITIES, class));
    ["one", "two"].into_iter().for_each(|class| cluster.put(reported(class, 60)));
    assert_eq!(rooms(&mut cluster), [60, 60]);
    cluster.restart();
    assert_eq!(rooms(&mut cluster), [60, 60]);
}

#[test]
fn a_maximum_volume_size_that_repeats_the_free_space_rises_with_an_eviction() {
    let mut cluster = two_classes("", [100, 0]);
    cluster.run(pod_with("job", &[claim("template", "one", 80)]), "one", 80, "a");
    cluster.put(reported("one", 20).with(json!({"maximumVolumeSize": "20Gi"})));
    let urgent = cluster.submit(pod("urgent").priority(10), "one", 50);
    assert_eq!(cluster.verdict(&urgent), "no-space");
    assert_eq!(cluster.preempt(&urgent, &[("a", &["job"])]), ["a"]);
}

#[test]
fn a_drivers_capacity_objects_are_no_pools_beside_its_own() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.put(class("lvm", "local.csi.openebs.io", json!({"volgroup": "data"})));
    cluster.put(lvm_node("a", &[group("data", 50, 50)]));
    for (class, gib) in [("fast", 100), ("lvm", 50)] {
        cluster.put(reported(class, gib));
    }
    assert_eq!(cluster.pools(), ["data 50 lvm", "ssd 100 fast"]);
    cluster.delete("lvmnodes", "a");
    assert_eq!(cluster.pools(), ["lvm 50 lvm", "ssd 100 fast"]);
}

#[test]
fn a_store_that_surely_has_two_reports_is_shown_once() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.put(class("plain", "topolvm.io", json!({})));
    cluster.edit(NODES, "a", |it| it.reporting("00default", 100));
    assert_eq!(cluster.pools(), ["ssd 100 fast,plain"]);
    assert_eq!(two_classes("classes: {one: {pool: x}, two: {pool: x}}", [100, 100]).pools(), ["one 100 one,two"]);
    assert_eq!(two_classes("", [100, 100]).pools(), ["one 100 one", "two 100 two"]);
}
