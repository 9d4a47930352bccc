//! What `evacuate` would move, in which order, and what it leaves.

use std::time::Duration;

use super::*;
use crate::answers::evacuate::{Evacuate, Evacuation, Target};
use crate::cluster::ReleaseStep;
use crate::diagnostics::{Replicated, WorkloadId};
use crate::placement::model::Key;

/// `db` has a replica of 40Gi on each of `a` and `b`, which have the label `pool=old`.
fn with_db(free: &[u64]) -> Cluster {
    let mut cluster = cluster(free);
    cluster.rejects = |_| true;
    for node in ["a", "b"] {
        cluster.edit(NODES, node, |node| node.label("pool", "old"));
    }
    cluster.run_set("db", db(), 40, &["a", "b"]);
    cluster.mark_replicated("db");
    cluster.wait(200);
    cluster
}

fn db() -> Json {
    bare_pod("db").avoiding(term(HOSTNAME, "db"))
}

fn plan_with(cluster: &Cluster, target: &str, replicated: Replicated, moved: &[WorkloadId]) -> Evacuation {
    let origin = target.parse::<Target>().unwrap().resolve(cluster.state.index(), "default").unwrap();
    let evacuate = Evacuate { origin, replicated, ignore: Vec::new(), timeout: Duration::from_secs(600) };
    evacuate.plan(&crate::cluster::Cluster::of(cluster.state.copy(), cluster.now), moved).unwrap()
}

fn plan(cluster: &Cluster, target: &str) -> Evacuation {
    plan_with(cluster, target, Replicated::default(), &[])
}

/// Such as `db-0 to c`.
fn moves(plan: &Evacuation) -> Vec<String> {
    let rows = plan.moves.iter().map(|row| format!("{} to {}", row.pod, row.to.as_deref().unwrap_or("none")));
    rows.map(|row| row.replace("default/", "")).collect()
}

#[track_caller]
fn assert_leaves(plan: &Evacuation, words: &str) {
    let reasons = plan.left.iter().map(|row| &row.reason).collect_vec();
    assert!(reasons.len() == 1 && reasons[0].contains(words), "{reasons:?}");
}

#[track_caller]
fn assert_stopped_by(plan: &Evacuation, words: &str) {
    let obstacle = plan.obstacle().unwrap_or_default();
    assert!(obstacle.contains(words), "{obstacle:?}");
}

/// Takes the first `writes` of the next move, and returns how many it has. A deleted claim stays while its pod does.
fn begin(cluster: &mut Cluster, target: &str, writes: usize) -> usize {
    let steps = plan(cluster, target).next.unwrap().steps;
    let steps = steps.into_iter().filter(|step| !matches!(step, ReleaseStep::Check(_))).collect_vec();
    for step in steps.iter().take(writes) {
        match step {
            ReleaseStep::RetainVolume { volume, note } => cluster.edit(VOLUMES, volume, |volume| {
                volume.annotation(RELEASED, note.to_json()).spec(json!({"persistentVolumeReclaimPolicy": "Retain"}))
            }),
            ReleaseStep::DeleteClaim { claim, .. } => cluster.edit(CLAIMS, &claim.name, Json::terminating),
            ReleaseStep::EvictPod { pod, .. } => {
                let claim = cluster.get(PODS, &pod.name).0["spec"]["volumes"][0]["name"].as_str().unwrap().to_owned();
                cluster.delete(PODS, &pod.name);
                cluster.delete(CLAIMS, &claim);
                cluster.edit(VOLUMES, &format!("pv-{claim}"), |volume| volume.phase("Released"));
            }
            other => panic!("a move has no step {other:?}"),
        }
    }
    steps.len()
}

fn of_operator(pod: Json, group: &str, kind: &str) -> Json {
    let owner = json!({"apiVersion": format!("{group}/v1"), "kind": kind, "name": "orders", "controller": true});
    pod.meta(json!({"ownerReferences": [owner]})).annotation(REPLICATED, "true")
}

/// Instances `orders-1` on `a` and `orders-2` on `b`.
fn with_instances(group: &str) -> Cluster {
    let mut cluster = with_db(&[100, 100, 100, 100]);
    cluster.delete(STATEFUL_SETS, "db");
    for ordinal in 0..2 {
        cluster.delete(PODS, &format!("db-{ordinal}"));
        cluster.delete(CLAIMS, &format!("data-db-{ordinal}"));
    }
    for (name, node) in [("orders-1", "a"), ("orders-2", "b")] {
        cluster.settle(of_operator(pod(name), group, "Cluster").ready(), 10, node);
        cluster.edit(CLAIMS, &format!("{name}-data"), |claim| of_operator(claim, group, "Cluster"));
    }
    cluster
}

#[test]
fn a_pool_is_moved_although_all_copies_are_on_it() {
    let plan = plan(&with_db(&[100, 100, 100, 100]), "pool=old");
    assert_eq!(moves(&plan), ["db-0 to c", "db-1 to d"]);
    assert!(plan.left.is_empty() && plan.obstacle().is_none() && plan.waits_for().is_none());
}

#[test]
fn nothing_starts_unless_every_replica_has_a_node() {
    assert_stopped_by(&plan(&with_db(&[100, 100, 100]), "pool=old"), "db-1 cannot move: c: pod anti-affinity");
    assert_stopped_by(&plan(&with_db(&[100, 100, 39]), "a"), "not enough free space");
}

#[test]
fn a_replica_that_has_yet_to_move_keeps_its_sibling_out_of_its_zone() {
    let mut cluster = cluster(&[100, 100, 100, 100]);
    for (node, zone, pool) in [("a", "1", "old"), ("b", "2", "old"), ("c", "2", "new"), ("d", "3", "new")] {
        cluster.edit(NODES, node, |node| node.label(ZONE, zone).label("pool", pool));
    }
    cluster.run_set("db", bare_pod("db").avoiding(term(ZONE, "db")), 40, &["a", "b"]);
    cluster.mark_replicated("db");
    assert_eq!(moves(&plan(&cluster, "pool=old")), ["db-0 to d", "db-1 to c"]);
}

#[test]
fn only_what_its_owner_calls_replicated_is_moved() {
    let mut cluster = with_db(&[100, 100, 100]);
    cluster.edit(STATEFUL_SETS, "db", |set| set.annotation(REPLICATED, "false"));
    assert_leaves(&plan(&cluster, "a"), "--replicated default/db");
    let named = |name| Replicated { named: vec![Key::new("default", name)], ..Replicated::default() };
    assert_eq!(plan_with(&cluster, "a", named("other"), &[]).moves.len(), 0);
    assert_eq!(moves(&plan_with(&cluster, "a", named("db"), &[])), ["db-0 to c"]);
    cluster.edit(PODS, "db-0", |pod| pod.annotation(REPLICATED, "true"));
    assert_eq!(moves(&plan(&cluster, "a")), ["db-0 to c"]);
}

#[test]
fn data_that_could_not_be_rebuilt_is_left() {
    let cases: [(Step, &str); 5] = [
        (|cluster| cluster.set_unready("db-1"), "last copy"),
        (|cluster| cluster.set_unreachable("b"), "last copy"),
        (|cluster| cluster.set_unreachable("a"), "--dead"),
        (|cluster| cluster.put(bare_pod("backup").using(&["data-db-0"]).running_once()), "backup uses"),
        (|cluster| cluster.edit(STATEFUL_SETS, "db", |set| set.spec(json!({"volumeClaimTemplates": []}))), "not make"),
    ];
    for (change, words) in cases {
        let mut cluster = with_db(&[100, 100, 100]);
        change(&mut cluster);
        let plan = plan(&cluster, "a");
        assert!(plan.next.is_none(), "{words}");
        assert_leaves(&plan, words);
    }
}

#[test]
fn a_claim_without_a_pod_is_left_and_scratch_is_not_mentioned() {
    let mut cluster = with_db(&[100, 100, 100]);
    cluster.settle(pod_with("cache", &[claim("template", "fast", 1)]), 1, "a");
    cluster.settle(pod("gone"), 1, "a");
    cluster.delete(PODS, "gone");
    let plan = plan(&cluster, "a");
    assert_leaves(&plan, "no pod uses it");
    assert_eq!(moves(&plan), ["db-0 to c"]);
}

#[test]
fn a_replica_that_is_down_goes_first_and_any_other_is_waited_for() {
    let mut cluster = cluster(&[100, 100, 100, 100]);
    cluster.run_set("db", bare_pod("db"), 10, &["a", "a", "b"]);
    cluster.mark_replicated("db");
    cluster.set_unready("db-1");
    let both = plan(&cluster, "a");
    assert_eq!((&*both.moves[0].pod, both.waits_for()), ("default/db-1", None));
    assert_eq!(plan(&cluster, "b").waits_for().unwrap(), "pod default/db-1 is not Ready");
    cluster.delete(PODS, "db-1");
    assert_eq!(plan(&cluster, "b").waits_for().unwrap(), "pod default/db-1 does not exist");
}

#[test]
fn a_budget_that_allows_no_eviction_stops_it_unless_its_status_is_behind() {
    let mut cluster = with_db(&[100, 100, 100]);
    cluster.put(budget("db", json!({"minAvailable": 2})));
    assert_stopped_by(&plan(&cluster, "a"), "disruption budget default/db");
    let behind = json!({"disruptionsAllowed": 0, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 2});
    cluster.put(budget("db", json!({"minAvailable": 1})).with(json!({"status": behind})));
    assert_eq!(plan(&cluster, "a").obstacle(), None);
}

#[test]
fn a_template_that_is_smaller_than_the_volume_is_unknown() {
    let mut cluster = with_db(&[100, 100, 100]);
    cluster.put(stateful_set("db", 2, db(), &[("fast", 20)]).annotation(REPLICATED, "true"));
    assert_stopped_by(&plan(&cluster, "a"), "SmallerTemplate/default/data-db-0");
    cluster.put(stateful_set("db", 2, db(), &[("fast", 101)]).annotation(REPLICATED, "true"));
    assert_stopped_by(&plan(&cluster, "a"), "not enough free space for 101Gi");
}

#[test]
fn a_pod_that_tolerates_a_cordon_could_land_on_the_next_node_to_go() {
    let mut cluster = cluster(&[100, 100, 100]);
    for node in ["a", "b"] {
        cluster.edit(NODES, node, |node| node.label("pool", "old"));
    }
    cluster.run_set("db", bare_pod("db").tolerating("node.kubernetes.io/unschedulable"), 10, &["a", "c"]);
    cluster.mark_replicated("db");
    assert_stopped_by(&plan(&cluster, "pool=old"), "could get b, as it tolerates a cordon");
    assert_eq!(plan(&cluster, "a").obstacle(), None);
}

#[test]
fn after_any_write_the_same_move_is_next_and_its_peer_waits() {
    for writes in 0..=3 {
        let mut cluster = with_db(&[100, 100, 100, 100]);
        assert_eq!(begin(&mut cluster, "pod/db-1", writes), 3);
        let has_begun = writes >= 2;
        let again = plan(&cluster, "pod/db-1");
        assert_eq!((again.moves.len(), again.moves[0].begun, again.left.len()), (1, has_begun, 0));
        assert_eq!(again.next.unwrap().steps.is_empty(), writes == 3);
        let of_peer = plan(&cluster, "a");
        assert_eq!((of_peer.moves.len(), of_peer.waits_for().is_some()), (1, has_begun));
        assert_eq!(plan(&cluster, "pool=old").moves[0].pod, if has_begun { "default/db-1" } else { "default/db-0" });
    }
}

#[test]
fn filter_keeps_the_successor_off_its_old_node_until_the_timeout() {
    let mut cluster = with_db(&[100, 100, 100]);
    begin(&mut cluster, "pod/db-0", 3);
    cluster.put(claim("data-db-0", "fast", 40).meta(json!({"uid": "new"})));
    let successor = bare_pod("db-0").using(&["data-db-0"]);
    assert_eq!(cluster.verdict(&successor), "volume-elsewhere ok ok");
    assert_eq!(cluster.verdict(&asking(&[("fast", 40)])), "ok ok ok");
    cluster.wait(601);
    assert_eq!(cluster.verdict(&successor), "ok ok ok");
}

#[test]
fn an_operators_successor_may_have_a_new_name() {
    let mut cluster = with_instances("example.com");
    begin(&mut cluster, "a", 3);
    assert!(plan(&cluster, "b").waits_for().unwrap().contains("has made no successor"));
    let successor = of_operator(pod("orders-3"), "example.com", "Cluster");
    cluster.put(claim("orders-3-data", "fast", 10));
    assert_eq!(cluster.verdict(&successor), "volume-elsewhere ok ok ok");
    cluster.delete(CLAIMS, "orders-3-data");
    cluster.settle(successor, 10, "c");
    assert!(plan(&cluster, "b").waits_for().unwrap().contains("orders-3 is not Ready on c"));
    cluster.edit(PODS, "orders-3", Json::ready);
    assert_eq!(plan(&cluster, "b").waits_for(), None);
}

#[test]
fn an_instance_that_has_only_its_claim_is_waited_for() {
    let mut cluster = with_instances("example.com");
    cluster.put(of_operator(claim("orders-backups", "fast", 1), "example.com", "Cluster"));
    assert_eq!(plan(&cluster, "a").waits_for(), None);
    cluster.put(of_operator(claim("orders-3-data", "fast", 10), "example.com", "Cluster"));
    assert_eq!(plan(&cluster, "a").waits_for().unwrap(), "claim default/orders-3-data has no pod");
}

#[test]
fn a_primary_goes_last_and_never_alone() {
    let mut cluster = with_instances("postgresql.cnpg.io");
    cluster.edit(PODS, "orders-1", |pod| pod.label("cnpg.io/instanceRole", "primary").label("app", "primary"));
    cluster.put(budget("primary", json!({"minAvailable": 1})));
    let of_pool = plan(&cluster, "pool=old");
    assert_eq!((&*of_pool.moves[1].pod, of_pool.obstacle()), ("default/orders-1", None));
    assert_stopped_by(&plan(&cluster, "pod/orders-1"), "it is the primary");
}

#[test]
fn one_run_moves_one_kafka_broker() {
    let cluster = with_instances("core.strimzi.io");
    let first = plan(&cluster, "pool=old");
    assert_eq!(first.moves.len(), 1);
    assert_leaves(&first, "under-replicated");
    let moved = [first.next.unwrap().noted.workload()];
    assert_leaves(&plan_with(&cluster, "b", Replicated::default(), &moved), "under-replicated");
}

/// `a` also has replicas of 5Gi, 20Gi and 30Gi of other sets, and 5Gi left.
fn with_full_pool() -> Cluster {
    let mut cluster = with_db(&[100, 100, 100, 100]);
    for (name, gib) in [("tiny", 5), ("small", 20), ("large", 30)] {
        cluster.run_set(name, bare_pod(name), gib, &["a", "c"]);
        cluster.mark_replicated(name);
    }
    cluster.wait(200);
    cluster
}

#[test]
fn a_volume_that_cannot_grow_gets_the_smallest_move_that_would_do() {
    let mut cluster = with_full_pool();
    cluster.edit(CLAIMS, "data-db-0", |claim| claim.requesting("60Gi"));
    let names = |answer: Value, pod: &str| answer.to_string().contains(&format!("berth evacuate pod/{pod} -n default"));
    assert!(names(cluster.explain("db-0"), "small-0"));
    assert!(names(cluster.answer(&Doctor::default()), "small-0"));
    cluster.set_unready("small-1");
    assert!(names(cluster.explain("db-0"), "large-0"));
    cluster.edit(STATEFUL_SETS, "large", |set| set.annotation(REPLICATED, Value::Null));
    let answer = cluster.explain("db-0");
    assert!(answer.to_string().contains("claim template to 60Gi") && names(answer, "db-0"));
}

#[test]
fn a_full_pool_and_a_pod_without_space_get_a_move_too() {
    let mut cluster = with_full_pool();
    cluster.settle(pod("filler"), 3, "a");
    cluster.wait(200);
    assert!(cluster.answer(&Doctor::default()).to_string().contains("evacuate pod/tiny-0"));
    cluster.submit(pod("new").spec(json!({"nodeSelector": {HOSTNAME: "a"}})), "fast", 25);
    assert!(cluster.explain("new")["advice"].to_string().contains("evacuate pod/large-0"));
}

#[test]
fn a_replicas_own_unfinished_move_is_no_copy_of_it() {
    let mut cluster = with_db(&[100, 100, 100, 100]);
    begin(&mut cluster, "a", 3);
    cluster.put(claim("data-db-0", "fast", 40).pinned_to("c"));
    cluster.provision("data-db-0");
    cluster
        .put(db().meta(json!({"name": "db-0"})).using(&["data-db-0"]).controlled_by("StatefulSet", "db").bound_to("c"));
    cluster.set_unready("db-1");
    assert_leaves(&plan(&cluster, "c"), "last copy");

    cluster.delete(NODES, "a");
    assert_eq!(plan(&cluster, "pod/db-0").nodes, ["c"], "a move off a node that has gone is over");
}

#[test]
fn a_replica_that_is_scaled_away_is_not_moved_and_holds_no_other_up() {
    let scale_down = |cluster: &mut Cluster| cluster.edit(STATEFUL_SETS, "db", |set| set.spec(json!({"replicas": 2})));
    let mut cluster = cluster(&[100; 4]);
    cluster.run_set("db", db(), 40, &["a", "b", "c"]);
    cluster.mark_replicated("db");
    let set = cluster.get(STATEFUL_SETS, "db");
    scale_down(&mut cluster);
    assert_leaves(&plan(&cluster, "c"), "would not make claim data-db-2 again");

    cluster.put(set);
    begin(&mut cluster, "c", 3);
    assert!(plan(&cluster, "a").waits_for().is_some());
    scale_down(&mut cluster);
    assert_eq!(plan(&cluster, "a").waits_for(), None);
}

#[test]
fn another_workloads_trouble_excuses_no_budget() {
    let mut cluster = with_db(&[100, 100, 100]);
    cluster.run_set("web", bare_pod("web"), 10, &["a", "b"]);
    cluster.mark_replicated("web");
    cluster.set_unready("web-0");
    cluster.put(budget("db", json!({"maxUnavailable": 0})));
    assert_stopped_by(&plan(&cluster, "a"), "disruption budget");
}

#[test]
fn no_broker_is_moved_while_another_run_moves_one() {
    let mut cluster = with_instances("core.strimzi.io");
    begin(&mut cluster, "a", 3);
    assert_leaves(&plan(&cluster, "b"), "Kafka broker");
}
