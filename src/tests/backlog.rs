//! While the scheduler has a backlog, filter passes only the node that Berth finds best.

use super::*;

/// Nodes `a`, `b` and `c` with equal disks, after twenty pods have gone to `d` in no time.
fn with_backlog(prepare: impl FnOnce(&mut Cluster)) -> Cluster {
    let mut cluster = Cluster::topolvm(&[100, 100, 100, 1000]).sampled(4);
    for name in NODE_NAMES {
        cluster.edit(NODES, name, |node| node.with_cpus(8).label(ZONE, if name == "c" { "two" } else { "one" }));
    }
    prepare(&mut cluster);
    for name in (0..20).map(|number| format!("early-{number}")) {
        let early = cluster.submit(pod(&name), "fast", 50);
        assert!(!cluster.filter(&early).contains("backlog"));
        cluster.pin(&format!("{name}-data"), "d");
    }
    cluster
}

fn chosen(cluster: &mut Cluster, pod: Json, gib: u64) -> &'static str {
    let pod = cluster.submit(pod, "fast", gib);
    let verdict = cluster.filter(&pod);
    let passed = Vec::from_iter(verdict.split(' ').zip(NODE_NAMES).filter(|(word, _)| *word == "ok"));
    if let [(_, only)] = passed[..] { only } else { "several" }
}

#[test]
fn pods_get_one_node_each_without_waiting_and_only_while_the_backlog_lasts() {
    let mut cluster = with_backlog(|_| {});
    let start = cluster.now;
    assert_eq!(["one", "two"].map(|name| chosen(&mut cluster, pod(name), 60)), ["a", "b"]);
    assert_eq!((cluster.verdict(&asking(&[("fast", 10)])).as_str(), cluster.now), ("ok ok ok no-space", start));
    cluster.wait(1);
    assert_eq!(chosen(&mut cluster, pod("late"), 10), "several");
}

#[test]
fn a_busy_node_and_a_soft_taint_are_avoided() {
    let mut cluster = with_backlog(|cluster| {
        cluster.put(bare_pod("busy").needing_cpus(4).bound_to("a"));
        cluster.edit(NODES, "b", |node| node.tainted("spot", "PreferNoSchedule"));
    });
    assert_eq!(chosen(&mut cluster, pod("one"), 60), "c");
    assert_eq!(chosen(&mut cluster, pod("two").tolerating("spot"), 60), "b");
}

#[test]
fn a_preference_goes_before_the_closest_fit() {
    let mut cluster = with_backlog(|cluster| cluster.report("a", 50));
    let term =
        json!({"weight": 1, "preference": {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["two"]}]}});
    let affinity = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}});
    assert_eq!(chosen(&mut cluster, pod("one").spec(json!({"affinity": affinity})), 10), "c");
}

#[test]
fn a_sets_replicas_spread_over_zones_and_nodes_and_another_controllers_are_left_to_the_scheduler() {
    let mut cluster = with_backlog(|cluster| cluster.put(stateful_set("db", 3, bare_pod("db"), &[])));
    let replica = |name| pod(name).label("app", "db").controlled_by("StatefulSet", "db");
    assert_eq!(["db-0", "db-1", "db-2"].map(|name| chosen(&mut cluster, replica(name), 10)), ["a", "c", "b"]);
    assert_eq!(chosen(&mut cluster, pod("web").controlled_by("ReplicaSet", "web"), 10), "several");
}
