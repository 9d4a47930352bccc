//! Room that another scheduler's pods have taken is won back, and by no more evictions than that takes.

use itertools::Itertools;

use super::room::{daemon, db, small_nodes, stop, successor, web};
use super::*;
use crate::placement::model::{Key, Set, Uid};
use crate::repair::repairs;

const OTHER: &str = "default-scheduler";

fn ordinary(name: &str, cpus: u32) -> Json {
    web(name, cpus).controlled_by("ReplicaSet", "web").bound_to("a")
}

fn refused(pod: Json) -> Json {
    let condition = json!({"type": "PodScheduled", "status": "False", "message": "Insufficient cpu"});
    pod.with(json!({"status": {"conditions": [condition]}}))
}

/// `db` runs on node `a`, and takes 3 of its 4 CPUs.
fn running(config: &str) -> Cluster {
    let mut cluster = small_nodes(config).holding_against(&[OTHER]);
    cluster.run(db(), "fast", 10, "a");
    cluster.wait(1);
    cluster
}

/// It restarts as `next`, and these pods get in meanwhile.
fn lose_race(cluster: &mut Cluster, intruders: &[Json], next: Json) {
    stop(cluster, "db");
    intruders.iter().for_each(|pod| cluster.put(pod.clone()));
    cluster.put(refused(successor(next)));
    cluster.wait(2);
}

fn after_race(intruders: &[Json]) -> Cluster {
    let mut cluster = running("");
    lose_race(&mut cluster, intruders, db());
    cluster
}

fn victims_sparing(cluster: &Cluster, spared: &Set<Uid>) -> String {
    let due = repairs(cluster.state.copy(), cluster.now, spared);
    due.iter().flat_map(|repair| &repair.victims).map(|victim| &victim.key.name).sorted().join(" ")
}

fn victims(cluster: &Cluster) -> String {
    victims_sparing(cluster, &Set::default())
}

/// Evicts the victims, which stop at once.
fn carry_out(cluster: &mut Cluster) {
    for repair in repairs(cluster.state.copy(), cluster.now, &Set::default()) {
        cluster.state.room_repaired(&repair.node, repair.entitled, cluster.now);
        repair.victims.iter().for_each(|victim| stop(cluster, &victim.key.name));
    }
}

#[test]
fn the_fewest_intruders_go_and_only_once() {
    assert_eq!(victims(&after_race(&[ordinary("small", 1)])), "");
    assert_eq!(victims(&after_race(&[ordinary("small", 1), ordinary("large", 3)])), "large");
    let mut cluster = after_race(&[ordinary("one", 2), ordinary("two", 2)]);
    assert_eq!(victims(&cluster), "one two");
    cluster.edit(PODS, "one", Json::terminating);
    assert_eq!(victims(&cluster), "two");
    cluster.edit(PODS, "two", Json::terminating);
    assert_eq!(victims(&cluster), "");
}

#[test]
fn a_pod_that_was_there_before_stays() {
    let mut cluster = running("");
    cluster.put(ordinary("bystander", 1).spec(json!({"priority": -1})));
    cluster.tick();
    lose_race(&mut cluster, &[ordinary("intruder", 1)], db());
    assert_eq!(victims(&cluster), "intruder");
}

#[test]
fn only_ordinary_pods_are_evicted() {
    let owner = json!({"ownerReferences": [{"kind": "ReplicaSet", "name": "web"}]});
    for (intruder, why) in [
        (web("web", 2).bound_to("a"), "no controller"),
        (web("web", 2).meta(owner).bound_to("a"), "no controller"),
        (web("web", 2).controlled_by("DaemonSet", "web").bound_to("a"), "belongs to its node"),
        (ordinary("web", 2).spec(json!({"priority": 1})), "priority"),
        (ordinary("web", 2).using(&["unknown"]), "local claim"),
    ] {
        let cluster = after_race(&[intruder]);
        assert_eq!(victims(&cluster), "", "{why}");
        // Beside a daemon the pod could never run, so it has no hold to speak of.
        let outcome = cluster.explain("db")["intrusions"].get(0).map_or(Value::Null, |it| it["outcome"].clone());
        assert!(outcome.as_str().map_or(why.contains("node"), |it| it.contains(why)), "{why}: {outcome}");
    }
}

#[test]
fn nobody_is_evicted_unless_the_pod_would_then_run() {
    let faults: [Step; 5] = [
        |cluster| cluster.edit(NODES, "a", |node| node.spec(json!({"unschedulable": true}))),
        |cluster| cluster.edit(NODES, "a", |node| node.tainted("node.kubernetes.io/memory-pressure", "NoSchedule")),
        |cluster| cluster.put(web("bare", 2).bound_to("a")),
        |cluster| cluster.put(bare_pod("foe").avoiding(term(HOSTNAME, "db")).bound_to("a")),
        |cluster| cluster.put(web("urgent", 2).spec(json!({"priority": 1})).nominated_to("a")),
    ];
    for (number, fault) in faults.into_iter().enumerate() {
        let mut cluster = running("");
        lose_race(&mut cluster, &[ordinary("web", 2)], db().label("app", "db"));
        assert_eq!(victims(&cluster), "web");
        fault(&mut cluster);
        assert_eq!(victims(&cluster), "", "fault {number}");
    }
}

#[test]
fn nobody_is_evicted_before_the_hold_stands_or_without_holds() {
    let mut cluster = running("");
    cluster.rejects = |_| true;
    lose_race(&mut cluster, &[ordinary("web", 2)], db());
    assert_eq!(victims(&cluster), "");

    let mut cluster = running("roomHold: 0s");
    lose_race(&mut cluster, &[ordinary("web", 2)], db());
    assert_eq!(victims(&cluster), "");
}

#[test]
fn asking_for_more_evicts_nobody() {
    let mut cluster = running("");
    lose_race(&mut cluster, &[ordinary("web", 1)], db().needing_cpus(4));
    assert_eq!(victims(&cluster), "");
    cluster.wait(301);
    assert_eq!(cluster.verdict(&web("next", 2)), "ok ok", "the hold cannot be used");

    let mut cluster = running("");
    lose_race(&mut cluster, &[ordinary("web", 2)], db().needing_cpus(4));
    assert_eq!(victims(&cluster), "web", "it is in the room that the pod had");
}

#[test]
fn a_pod_that_never_had_the_room_evicts_nobody() {
    let mut cluster = small_nodes("").holding_against(&[OTHER]);
    cluster.put(ordinary("web", 2));
    cluster.tick();
    // It names its node, and the kubelet rejects it.
    cluster.run(db(), "fast", 10, "a");
    cluster.edit(PODS, "db", |pod| pod.phase("Failed"));
    lose_race(&mut cluster, &[], db());
    assert_eq!(victims(&cluster), "");
}

#[test]
fn pods_that_came_while_nothing_was_held_stay() {
    let mut cluster = running("roomHold: 10s");
    stop(&mut cluster, "db");
    cluster.put(successor(db()).spec(json!({"schedulingGates": [{"name": "wait"}]})));
    cluster.wait(15);
    cluster.put(ordinary("web", 2));
    cluster.put(refused(successor(db())));
    cluster.wait(2);
    assert_eq!(victims(&cluster), "");
}

/// Filter has passed `db`, and its volume was made on `a` while the other scheduler bound `web` there.
fn applied_together() -> Cluster {
    let mut cluster = small_nodes("").holding_against(&[OTHER]);
    let pod = cluster.submit(db(), "fast", 10);
    assert_eq!(cluster.filter(&pod), "ok ok");
    cluster.put(ordinary("web", 2));
    cluster.pin("db-data", "a");
    cluster.provision("db-data");
    cluster
}

#[test]
fn room_that_was_offered_is_not_bound_into_and_is_won_back() {
    let mut cluster = applied_together();
    let key = Key::new("default", "db");
    assert!(cluster.state.has_lost_room(&key, Uid::derived(&key), "a", cluster.now));
    assert!(!cluster.state.has_lost_room(&key, Uid::derived(&key), "b", cluster.now));
    cluster.edit(PODS, "db", refused);
    cluster.wait(2);
    assert_eq!(victims(&cluster), "web");
}

#[test]
fn room_that_was_offered_is_won_back_if_the_failure_is_seen_before_the_pin() {
    let mut cluster = small_nodes("").holding_against(&[OTHER]);
    let pod = cluster.submit(db(), "fast", 10);
    assert_eq!(cluster.filter(&pod), "ok ok");
    cluster.put(ordinary("web", 2));
    cluster.edit(PODS, "db", refused);
    cluster.wait(1);
    cluster.pin("db-data", "a");
    cluster.provision("db-data");
    cluster.wait(2);
    assert_eq!(victims(&cluster), "web");
}

#[test]
fn room_that_preemption_freed_for_a_tied_pod_is_won_back() {
    let mut cluster = small_nodes("").holding_against(&[OTHER]);
    cluster.put(ordinary("batch", 3).spec(json!({"priority": -1})));
    cluster.wait(10);
    let pod = cluster.submit(db(), "fast", 10);
    cluster.pin("db-data", "a");
    cluster.provision("db-data");
    assert_eq!(cluster.preempt(&pod, &[("a", &["batch"])]), ["a"]);
    stop(&mut cluster, "batch");
    cluster.put(ordinary("web", 2));
    cluster.edit(PODS, "db", refused);
    cluster.wait(2);
    assert_eq!(victims(&cluster), "web");
}

#[test]
fn a_replica_that_the_kubelet_rejects_is_still_due_what_it_was_offered() {
    let mut cluster = applied_together();
    cluster.edit(PODS, "db", |pod| pod.bound_to("a"));
    cluster.wait(3);
    cluster.edit(PODS, "db", |pod| pod.phase("Failed"));
    lose_race(&mut cluster, &[], db());
    assert_eq!(victims(&cluster), "web");
}

#[test]
fn the_last_replica_to_return_wins_back_the_first_ones_room() {
    let mut cluster = small_nodes("").holding_against(&[OTHER]);
    let replica = |name| pod(name).needing_cpus(2).spec(json!({"schedulerName": "berth"}));
    ["first", "last"].into_iter().for_each(|name| cluster.run(replica(name), "fast", 10, "a"));
    stop(&mut cluster, "first");
    cluster.put(ordinary("web", 2));
    cluster.wait(2);
    stop(&mut cluster, "last");
    cluster.put(successor(replica("first")).bound_to("a"));
    cluster.put(refused(replica("last").meta(json!({"uid": "another"}))));
    cluster.wait(3);
    assert_eq!(victims(&cluster), "web");
}

#[test]
fn a_pod_that_keeps_getting_in_is_evicted_twice_even_across_a_restart() {
    let mut cluster = after_race(&[ordinary("web-1", 2)]);
    carry_out(&mut cluster);
    cluster.put(ordinary("web-2", 2));
    cluster.wait(2);
    assert_eq!(victims(&cluster), "");
    cluster.wait(12);
    assert_eq!(victims(&cluster), "web-2");
    carry_out(&mut cluster);
    cluster.put(scheduled_at(ordinary("web-3", 2), &cluster));
    cluster.wait(60);
    assert_eq!(victims(&cluster), "");
    cluster.restart();
    cluster.wait(15);
    assert_eq!(victims(&cluster), "");
}

fn scheduled_at(pod: Json, cluster: &Cluster) -> Json {
    let condition = json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": cluster.now.to_string()});
    pod.with(json!({"status": {"conditions": [condition]}}))
}

#[test]
fn a_new_berth_takes_the_repair_over() {
    let mut cluster = running("");
    cluster.put(scheduled_at(ordinary("bystander", 1).spec(json!({"priority": -1})), &cluster));
    cluster.wait(2);
    let intruder = scheduled_at(ordinary("web", 1), &cluster);
    lose_race(&mut cluster, &[intruder], db());
    cluster.restart();
    cluster.wait(2);
    assert_eq!(victims(&cluster), "web");
}

#[test]
fn a_budget_or_a_refusal_moves_the_choice_to_another_pod() {
    let intruders = [ordinary("api", 1).label("app", "api").ready(), ordinary("web", 1).label("app", "web").ready()];
    for (spared, other) in [("api", "web"), ("web", "api")] {
        let mut cluster = after_race(&intruders);
        assert_eq!(victims_sparing(&cluster, &Set::from_iter([Uid::derived(&key(PODS, spared))])), other);
        cluster.put(budget(spared, json!({"maxUnavailable": 0})));
        assert_eq!(victims(&cluster), other);
    }
}

#[test]
fn explain_tells_both_pods() {
    let cluster = after_race(&[ordinary("web", 2)]);
    let expected = json!([{"pod": "default/web", "node": "a", "roomOf": "default/db", "leaves": true, "outcome": "is being evicted"}]);
    assert_eq!(cluster.explain("db")["intrusions"], expected);
    assert_eq!(cluster.explain("web")["intrusions"], expected);
}

#[test]
fn a_daemon_that_goes_first_does_not_end_what_is_due() {
    let mut cluster = after_race(&[ordinary("web", 2)]);
    cluster.put(daemon(1));
    assert_eq!(cluster.verdict(&daemon(1)), "ok ok");
    cluster.wait(3);
    cluster.put(daemon(1).bound_to("a"));
    cluster.wait(3);
    assert_eq!(victims(&cluster), "web");
}

#[test]
fn a_pod_that_is_resized_or_names_its_node_gains_nothing_from_a_replica_that_is_away() {
    let small = || db().needing_cpus(1);
    let with_db_away = || {
        let mut cluster = small_nodes("").holding_against(&[OTHER]);
        cluster.run(small(), "fast", 10, "a");
        cluster.put(web("own", 1).bound_to("a"));
        cluster.wait(1);
        stop(&mut cluster, "db");
        cluster.put(ordinary("web", 2));
        cluster.wait(2);
        cluster
    };
    let mut cluster = with_db_away();
    cluster.put(web("own", 2).bound_to("a"));
    cluster.put(refused(successor(small())));
    cluster.wait(2);
    assert_eq!(victims(&cluster), "");

    for cpus in [1, 2] {
        let greedy = || pod("greedy").needing_cpus(cpus).spec(json!({"schedulerName": "berth"}));
        let mut cluster = with_db_away();
        cluster.run(greedy(), "fast", 10, "a");
        stop(&mut cluster, "greedy");
        cluster.put(successor(small()).bound_to("a"));
        cluster.put(refused(greedy().meta(json!({"uid": "another"}))));
        cluster.wait(3);
        assert_eq!(victims(&cluster), "", "{cpus} CPUs");
    }
}

#[test]
fn without_reservation_pods_another_schedulers_pod_stays() {
    for (scheduler, expected) in [(OTHER, ""), ("berth", "web")] {
        let mut cluster = small_nodes("");
        cluster.run(db(), "fast", 10, "a");
        lose_race(&mut cluster, &[ordinary("web", 2).spec(json!({"schedulerName": scheduler}))], db());
        assert_eq!(victims(&cluster), expected);
    }
}

fn nominee(name: &str, cpus: u32) -> Json {
    refused(web(name, cpus)).with(json!({"status": {"nominatedNodeName": "a"}}))
}

#[test]
fn an_intruder_goes_if_it_and_a_nominated_pod_together_take_the_room() {
    let mut cluster = after_race(&[ordinary("small", 1)]);
    cluster.put(nominee("preemptor", 1));
    assert_eq!(victims(&cluster), "small");
}

#[test]
fn nobody_is_evicted_for_a_nomination_that_a_claim_on_another_node_has_overtaken() {
    let mut cluster = after_race(&[ordinary("small", 1)]);
    cluster.put(claim("elsewhere", "fast", 1).pinned_to("b"));
    cluster.put(nominee("preemptor", 1).using(&["elsewhere"]));
    assert_eq!(victims(&cluster), "");
}
