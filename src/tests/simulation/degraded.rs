//! Workloads that keep a majority through a loss, but cannot be rebuilt.

use super::*;

fn by_zone(app: &str) -> Json {
    bare_pod(app).avoiding(term(ZONE, app))
}

fn one_in_each_zone(nodes: &[&str]) -> Cluster {
    let mut cluster = cluster(&vec![100; nodes.len()]);
    cluster.run_set("db", by_zone("db"), 10, nodes);
    cluster
}

/// The verdict without `--allow-degraded`, and with it.
fn verdicts(cluster: &Cluster, manifests: &[Json], options: Value) -> String {
    let allowed = merged(options.clone(), json!({"allow-degraded": true}));
    format!("{} {}", cluster.outlook(manifests, options), cluster.outlook(manifests, allowed))
}

#[test]
fn two_of_three_are_a_majority() {
    let cluster = one_in_each_zone(&["a", "b", "c"]);
    assert_eq!(verdicts(&cluster, &[], json!({"lose-any": ZONE})), "no yes");
    assert_eq!(verdicts(&cluster, &[], json!({"lose": ["a"]})), "no yes");
    let expected = json!([{"workload": "StatefulSet default/db", "replicas": 3, "kept": 2, "pods": ["default/db-0"]}]);
    assert_eq!(cluster.plan(&[], json!({"lose": ["a"]}))["degraded"], expected);
    let drains =
        [json!({}), json!({"allow-degraded": true})].map(|flags| cluster.drain_check("a", flags)["fits"].take());
    assert_eq!(drains, [false, true]);
}

#[test]
fn half_is_no_majority_and_neither_a_rebuilt_nor_an_unready_replica_counts() {
    assert_eq!(verdicts(&one_in_each_zone(&["a", "b"]), &[], json!({"lose": ["a"]})), "no no");

    let mut cluster = one_in_each_zone(&["a", "b", "c"]);
    cluster.put(node("d").with_cpus(8).label(ZONE, "zone-d").reporting("ssd", 100));
    assert_eq!(verdicts(&cluster, &[], json!({"lose": ["a", "b"]})), "no no");

    let mut cluster = one_in_each_zone(&["a", "b", "c"]);
    cluster.set_unready("db-1");
    assert_eq!(verdicts(&cluster, &[], json!({"lose": ["a"]})), "no no");
}

#[test]
fn the_flag_accepts_no_other_stuck_pod_and_nothing_without_a_loss() {
    let mut cluster = one_in_each_zone(&["a", "b", "c"]);
    let larger = stateful_set("db", 4, by_zone("db"), &[("fast", 10)]);
    assert_eq!(verdicts(&cluster, &[larger], json!({})), "no no");
    cluster.put(bare_pod("web").spec(json!({"nodeSelector": {ZONE: "zone-a"}})).bound_to("a").ready());
    assert_eq!(verdicts(&cluster, &[], json!({"lose": ["a"]})), "no no");
}

#[test]
fn a_workload_without_claims_can_be_degraded_too() {
    let mut cluster = cluster(&[100, 100, 100]);
    for node in ["a", "b", "c"] {
        let pod = by_zone("web").meta(json!({"name": format!("web-{node}")})).label("app", "web");
        cluster.put(pod.controlled_by("ReplicaSet", "web").bound_to(node).ready());
    }
    assert_eq!(verdicts(&cluster, &[], json!({"lose-any": ZONE})), "no yes");
}

#[test]
fn new_workloads_with_a_replica_in_each_zone_can_pass_the_gate() {
    let sets = ["db", "log"].map(|name| stateful_set(name, 3, by_zone(name), &[("fast", 10)]));
    assert_eq!(verdicts(&cluster(&[100, 100, 100]), &sets, json!({"lose-any": ZONE})), "no yes");
}

#[test]
fn a_degraded_workload_may_not_take_the_room_of_a_pod_that_must_run() {
    let mut cluster = cluster(&[100, 100, 100]);
    cluster.run_set("db", bare_pod("db").needing_cpus(3), 10, &["a", "b", "c"]);
    cluster.occupy("filler", 5, "b");
    cluster.occupy("web", 4, "a");
    assert_ne!(cluster.outlook(&[], json!({"lose": ["a"], "allow-degraded": true})), "yes");
}

#[test]
fn no_remedy_for_a_loss_relaxes_a_rule_that_keeps_copies_apart() {
    let spread = json!({"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "db"}}, "minDomains": 3});
    for template in [by_zone("db"), bare_pod("db").spreading(spread)] {
        let mut cluster = cluster(&[100, 100, 100]);
        cluster.run_set("db", template.clone(), 10, &["a", "b", "c"]);
        let advice = cluster.plan(&[], json!({"lose": ["a"]}))["stuck"][0]["advice"].to_string();
        assert!(advice.contains("Add an empty node") && !advice.contains("elax"), "{advice}");
    }
}

#[test]
fn an_operators_instances_count_also_without_a_pod() {
    let mut cluster = cluster(&[100, 100, 100]);
    for (name, node) in [("db-1", "a"), ("db-2", "b"), ("db-3", "c")] {
        let instance = pod(name).label("app", "db").avoiding(term(ZONE, "db")).controlled_by("Cluster", "db");
        cluster.settle(instance.ready(), 10, node);
        cluster.edit(CLAIMS, &format!("{name}-data"), |claim| claim.controlled_by("Cluster", "db"));
    }
    assert_eq!(verdicts(&cluster, &[], json!({"lose": ["a"]})), "no yes");
    cluster.put(claim("db-4-data", "fast", 10).controlled_by("Cluster", "db"));
    assert_eq!(verdicts(&cluster, &[], json!({"lose": ["a"]})), "no no");
}
