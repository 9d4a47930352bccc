//! A pod keeps its CPU, memory and ports on the node that has its data. These are Berth's own filter's part.

use super::*;
use crate::placement::index::View;
use crate::placement::verbs::Request;

const HELD: &str = "room-held ok";

pub fn db() -> Json {
    pod("db").needing_cpus(3).spec(json!({"schedulerName": "berth"}))
}

pub fn successor(pod: Json) -> Json {
    pod.meta(json!({"uid": "successor"}))
}

pub fn web(name: &str, cpus: u32) -> Json {
    object("v1", "Pod", name).needing_cpus(cpus)
}

/// Nodes `a` and `b` have 4 CPUs each.
pub fn small_nodes(config: &str) -> Cluster {
    let mut cluster = Cluster::configured(config, &[100, 100]);
    ["a", "b"].into_iter().for_each(|name| cluster.edit(NODES, name, |node| node.with_cpus(4)));
    cluster
}

pub fn stop(cluster: &mut Cluster, pod: &str) {
    cluster.edit(PODS, pod, Json::terminating);
    cluster.delete(PODS, pod);
}

/// The pod has run on node `a`, and is gone.
fn left_by(pod: Json, config: &str) -> Cluster {
    let mut cluster = small_nodes(config);
    cluster.run(pod, "fast", 10, "a");
    stop(&mut cluster, "db");
    cluster
}

fn is_held(cluster: &mut Cluster) -> bool {
    cluster.verdict(&web("web", 2)) == HELD
}

fn stateful_set(spec: Value) -> Json {
    object("apps/v1", "StatefulSet", "db").spec(spec)
}

#[test]
fn room_is_held_until_the_successor_is_bound() {
    let mut cluster = left_by(db(), "");
    assert_eq!([1, 2].map(|cpus| cluster.verdict(&web("web", cpus))), ["ok ok", HELD]);
    assert_eq!(cluster.verdict(&asking(&[("fast", 1)]).needing_cpus(2)), HELD);
    assert_eq!(cluster.verdict(&successor(db())), "ok volume-elsewhere");
    cluster.put(successor(db()));
    assert_eq!([1, 2].map(|cpus| cluster.verdict(&web("web", cpus))), ["ok ok", HELD]);
    cluster.put(successor(db()).bound_to("a"));
    assert!(!is_held(&mut cluster));
}

#[test]
fn a_pod_that_is_stopping_is_counted_once() {
    let mut cluster = small_nodes("roomHold: 1m");
    cluster.run(db(), "fast", 10, "a");
    cluster.edit(PODS, "db", Json::terminating);
    cluster.wait(120);
    assert_eq!(cluster.verdict(&web("web", 1)), "ok ok");
    cluster.delete(PODS, "db");
    assert!(is_held(&mut cluster), "the time runs only once it has stopped");
}

#[test]
fn every_way_of_leaving_starts_a_hold() {
    let ways: [Step; 4] = [
        |it| it.delete(PODS, "db"),
        |it| it.edit(PODS, "db", |pod| pod.phase("Failed")),
        |it| {
            it.delete_unseen(PODS, "db");
            it.list(PODS);
        },
        |it| {
            it.edit(PODS, "db", Json::terminating);
            it.restart();
            it.delete(PODS, "db");
        },
    ];
    for (index, leave) in ways.into_iter().enumerate() {
        let mut cluster = small_nodes("");
        cluster.run(db(), "fast", 10, "a");
        leave(&mut cluster);
        assert!(is_held(&mut cluster), "way {index}");
    }
}

#[test]
fn a_pod_that_leaves_before_its_pin_is_heard_of_keeps_its_room() {
    let mut cluster = small_nodes("");
    cluster.submit(db().bound_to("a"), "fast", 10);
    stop(&mut cluster, "db");
    cluster.pin("db-data", "a");
    assert!(is_held(&mut cluster));
}

#[test]
fn every_kind_of_room_is_held() {
    let listening = |port| json!({"containers": [{"ports": [port]}]});
    let asking = |requests| json!({"containers": [{"resources": {"requests": requests}}]});
    let (any, one, other) = (json!({"hostPort": 80}), json!({"hostIP": "192.0.2.1"}), json!({"hostIP": "192.0.2.2"}));
    let on = |address: &Value| listening(merged(any.clone(), address.clone()));
    for (held, other, expected) in [
        (asking(json!({"memory": "200Gi"})), asking(json!({"memory": "57Gi"})), HELD),
        (asking(json!({"memory": "200Gi"})), asking(json!({"memory": "56Gi"})), "ok ok"),
        (asking(json!({"example.com/gpu": 1})), asking(json!({"example.com/gpu": 1})), HELD),
        (asking(json!({"topolvm.io/capacity": 1})), asking(json!({"topolvm.io/capacity": 1})), "ok ok"),
        (on(&json!({})), on(&one), HELD),
        (on(&one), on(&json!({})), HELD),
        (on(&one), on(&one), HELD),
        (on(&one), on(&other), "ok ok"),
        (on(&one), on(&json!({"protocol": "UDP"})), "ok ok"),
    ] {
        let mut cluster = left_by(pod("db").spec(held.clone()), "");
        cluster.edit(NODES, "a", |it| it.with(json!({"status": {"allocatable": {"example.com/gpu": 1}}})));
        assert_eq!(cluster.verdict(&web("web", 0).spec(other.clone())), expected, "{held} against {other}");
    }
    let mut cluster = left_by(pod("db"), "");
    cluster.edit(NODES, "a", |it| it.with(json!({"status": {"allocatable": {"pods": 2}}})));
    cluster.put(web("first", 0).bound_to("a"));
    assert_eq!(cluster.verdict(&web("second", 0)), HELD);
}

#[test]
fn a_hold_yields_to_higher_priority_alone() {
    let mut cluster = left_by(db().priority(5), "");
    assert_eq!([4, 5, 6].map(|it| cluster.verdict(&web("web", 2).priority(it))), [HELD, HELD, "ok ok"]);
}

#[test]
fn a_hold_lasts_its_time_and_its_end_wakes_the_pod_that_it_kept_out() {
    for (config, seconds) in [("", 300), ("classes: {fast: {roomHold: 20s}}", 20)] {
        let mut cluster = left_by(db(), config);
        cluster.delete(NODES, "b");
        cluster.put(web("web", 2));
        assert_eq!(cluster.filter(&web("web", 2)), "room-held");
        assert!(cluster.writes_within(seconds - 1).is_empty());
        assert_eq!(cluster.writes_within(3), ["wake-pod web"]);
        assert_eq!(cluster.filter(&web("web", 2)), "ok");
    }
}

#[test]
fn nothing_is_held_when_that_is_turned_off() {
    for config in ["roomHold: 0", "classes: {fast: {roomHold: 0}}"] {
        let mut cluster = left_by(db(), config);
        assert!(!is_held(&mut cluster));
        cluster.put(successor(db()));
        assert!(!is_held(&mut cluster));
    }
}

#[test]
fn a_successor_keeps_the_room_through_a_drain_and_a_reboot_and_its_own_replacement() {
    let mut cluster = left_by(db(), "roomHold: 1m");
    let taints = json!([{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]);
    cluster.edit(NODES, "a", |node| node.spec(json!({"unschedulable": true, "taints": taints})));
    cluster.put(successor(db()));
    cluster.wait(600);
    assert!(is_held(&mut cluster));
    cluster.delete(PODS, "db");
    cluster.wait(59);
    assert!(is_held(&mut cluster));
    cluster.wait(2);
    assert!(!is_held(&mut cluster));
}

#[test]
fn the_hold_has_no_gap_while_a_successor_that_has_waited_long_is_deleted() {
    let mut cluster = left_by(db(), "roomHold: 1m");
    cluster.put(successor(db()));
    cluster.wait(600);
    cluster.edit(PODS, "db", Json::terminating);
    assert!(is_held(&mut cluster));
    cluster.wait(61);
    assert!(!is_held(&mut cluster), "a finalizer must not hold the room for ever");
}

#[test]
fn a_successor_that_could_not_run_there_prolongs_nothing() {
    let obstacles: [Step; 8] = [
        |it| it.edit(PODS, "db", |pod| pod.needing_cpus(5)),
        |it| it.edit(PODS, "db", |pod| pod.spec(json!({"nodeSelector": {HOSTNAME: "b"}}))),
        |it| it.edit(PODS, "db", |pod| pod.spec(json!({"schedulingGates": [{"name": "later"}]}))),
        |it| it.edit(PODS, "db", |pod| pod.using(&["db-data", "missing"])),
        |it| it.edit(NODES, "a", |node| node.spec(json!({"taints": [{"key": "dedicated", "effect": "NoSchedule"}]}))),
        |it| {
            it.run(replica("other"), "fast", 1, "a");
            it.edit(PODS, "db", |pod| pod.label("app", "db"));
        },
        |it| it.put(web("agent", 2).owned_by("DaemonSet").bound_to("a")),
        |it| {
            it.put(claim("huge", "fast", 500));
            it.edit(PODS, "db", |pod| pod.using(&["db-data", "huge"]));
        },
    ];
    for (index, obstruct) in obstacles.into_iter().enumerate() {
        let mut cluster = left_by(db(), "roomHold: 1m");
        cluster.put(successor(db()));
        obstruct(&mut cluster);
        cluster.wait(59);
        assert!(is_held(&mut cluster), "obstacle {index}");
        cluster.wait(2);
        assert!(!is_held(&mut cluster), "obstacle {index}");
    }
}

#[test]
fn a_successor_whose_room_was_taken_gets_what_becomes_free() {
    let mut cluster = left_by(db(), "roomHold: 1m");
    cluster.put(web("batch", 2).priority(9).bound_to("a"));
    cluster.put(successor(db()));
    cluster.wait(50);
    assert!(is_held(&mut cluster));
}

#[test]
fn a_hold_ends_with_its_claim_or_its_node() {
    let endings: [Step; 3] = [
        |it| it.edit(CLAIMS, "db-data", Json::terminating),
        |it| it.delete(CLAIMS, "db-data"),
        |it| {
            let node = it.get(NODES, "a");
            it.delete(NODES, "a");
            it.put(node);
        },
    ];
    for end in endings {
        let mut cluster = left_by(db(), "");
        end(&mut cluster);
        assert!(!is_held(&mut cluster));
    }
}

#[test]
fn a_pod_that_will_not_return_holds_nothing() {
    let mut finished = small_nodes("");
    finished.run(db().running_once(), "fast", 10, "a");
    finished.edit(PODS, "db", |pod| pod.phase("Succeeded"));
    stop(&mut finished, "db");
    assert!(!is_held(&mut finished));
    assert!(!is_held(&mut left_by(pod_with("db", &[claim("template", "fast", 10)]).needing_cpus(3), "")));
    assert!(is_held(&mut left_by(db().running_once(), "")), "a job that is interrupted is run again");
}

#[test]
fn a_replica_that_is_scaled_away_holds_nothing_whichever_watch_is_first() {
    let shrinkings: [Step; 4] = [
        |it| it.put(stateful_set(json!({"replicas": 2}))),
        |it| it.put(stateful_set(json!({"replicas": 3, "ordinals": {"start": 3}}))),
        |it| it.edit(STATEFUL_SETS, "db", Json::terminating),
        |it| it.delete(STATEFUL_SETS, "db"),
    ];
    for (shrink, set_is_first) in itertools::iproduct!(shrinkings, [true, false]) {
        let mut cluster = small_nodes("");
        cluster.put(stateful_set(json!({"replicas": 3})));
        cluster.run(pod("db-2").needing_cpus(3).owned_by("StatefulSet"), "fast", 10, "a");
        if set_is_first {
            shrink(&mut cluster);
        }
        stop(&mut cluster, "db-2");
        if !set_is_first {
            assert!(is_held(&mut cluster));
            shrink(&mut cluster);
        }
        assert!(!is_held(&mut cluster));
    }
}

#[test]
fn a_record_holds_no_room() {
    let mut cluster = left_by(db(), "");
    cluster.wait(5);
    assert!(cluster.record("db-data")["absentSince"].is_string());
    cluster.restart();
    assert!(!is_held(&mut cluster));
}

#[test]
fn a_pod_with_another_name_succeeds_and_a_backup_does_not() {
    let mut cluster = left_by(db(), "");
    let sharing = |name, cpus| web(name, cpus).using(&["db-data"]);
    assert_eq!(cluster.verdict(&sharing("backup", 2).running_once()), "room-held volume-elsewhere");
    cluster.put(sharing("backup", 1).running_once().bound_to("a"));
    assert_eq!(cluster.verdict(&web("web", 1)), HELD);
    assert_eq!(cluster.verdict(&sharing("db-x7k2p", 3)), "ok volume-elsewhere");
    cluster.put(sharing("db-x7k2p", 1).bound_to("a"));
    assert!(!is_held(&mut cluster));
}

#[test]
fn a_replica_that_has_grown_cannot_take_its_neighbours_room_and_neither_waits_for_ever() {
    let mut cluster = left_by(db(), "roomHold: 1m");
    cluster.run(pod("cache").needing_cpus(1), "fast", 10, "a");
    stop(&mut cluster, "cache");
    let (db, cache) = (successor(db()).needing_cpus(4), pod("cache").meta(json!({"uid": "next"})));
    cluster.put(db.clone());
    assert_eq!(cluster.verdict(&db), "room-held volume-elsewhere");
    assert_eq!(cluster.verdict(&cache.clone().needing_cpus(1)), "ok volume-elsewhere");
    cluster.put(cache.clone().needing_cpus(2));
    cluster.wait(61);
    assert_eq!([db, cache.needing_cpus(2)].map(|it| cluster.verdict(&it)), ["ok volume-elsewhere"; 2]);
}

#[test]
fn room_is_held_from_the_pin_or_the_nomination() {
    let mut pinned = small_nodes("");
    pinned.place(db(), "fast", 10, "a");
    assert!(is_held(&mut pinned));

    let mut nominated = small_nodes("");
    nominated.put(web("without-claims", 3).nominated_to("a"));
    assert!(!is_held(&mut nominated));
    nominated.submit(db().nominated_to("a"), "fast", 10);
    assert!(is_held(&mut nominated));
}

#[test]
fn a_nomination_that_filter_ended_holds_only_while_the_scheduler_keeps_asking() {
    let mut cluster = small_nodes("");
    let db = cluster.submit(db().nominated_to("a"), "fast", 10);
    cluster.set_view(NODES, View::Stale);
    cluster.filter(&db);
    cluster.list(NODES);
    cluster.put(db.nominated_to("").unschedulable("berth: cannot decide yet"));
    assert!(is_held(&mut cluster));
    cluster.edit(PODS, "db", |pod| pod.unschedulable("2 Insufficient cpu"));
    assert!(!is_held(&mut cluster));
}

#[test]
fn pods_in_flight_share_what_is_not_held() {
    let endings: [(Step, &str); 4] = [
        (|it| it.put(web("first", 1).bound_to("a")), HELD),
        (|it| it.put(web("first", 1).bound_to("b")), "ok ok"),
        (|it| it.edit(PODS, "first", |pod| pod.unschedulable("another extender refused")), "ok ok"),
        (|it| it.wait(31), "ok ok"),
    ];
    for (end, expected) in endings {
        let mut cluster = left_by(db(), "");
        cluster.put(web("first", 1));
        let (first, start) = (cluster.get(PODS, "first"), cluster.now);
        assert_eq!([first, web("second", 1)].map(|it| cluster.filter(&it)), ["ok ok", "on-offer ok"]);
        assert_eq!(cluster.now, start, "the scheduler is not kept waiting");
        end(&mut cluster);
        assert_eq!(cluster.verdict(&web("second", 1)), expected);
    }
}

fn waits_for_news(cluster: &mut Cluster, pod: &Json, node: &str) -> bool {
    let request = Request { pod: &as_pod(pod), arrived: cluster.now, dry_run: false };
    cluster.state.filter(request, &[node], cluster.now).is_none()
}

#[test]
fn filter_waits_for_the_watch_when_the_scheduler_knows_of_room_that_a_replica_had() {
    let mut cluster = small_nodes("");
    cluster.run(db(), "fast", 10, "a");
    cluster.put(web("stateless", 4).bound_to("b"));
    assert_eq!(["a", "b"].map(|node| waits_for_news(&mut cluster, &web("web", 2), node)), [true, false]);
    assert_eq!(cluster.filter(&web("web", 2)), "ok ok", "without news, the scheduler's count stands");
}

#[test]
fn a_pod_that_the_scheduler_has_sent_to_a_node_counts_in_what_it_should_know() {
    let mut cluster = small_nodes("");
    cluster.run(db(), "fast", 10, "a");
    assert!(!waits_for_news(&mut cluster, &web("takes-the-last-cpu", 1), "a"));
    assert_eq!(["a", "b"].map(|node| waits_for_news(&mut cluster, &web("web", 1), node)), [true, false]);
}

#[test]
fn nobody_is_evicted_for_room_that_is_held() {
    let mut cluster = left_by(db().needing_cpus(2).priority(9), "");
    cluster.put(web("victim", 2).bound_to("a"));
    let candidates: [(&str, &[&str]); 2] = [("a", &["victim"]), ("unknown", &["other"])];
    assert_eq!(cluster.preempt(&web("web", 3).priority(5), &candidates), ["unknown"]);
    assert_eq!(cluster.preempt(&web("web", 2).priority(5), &candidates), ["a", "unknown"]);
}

#[test]
fn a_pod_that_shares_only_a_network_claim_is_no_successor() {
    let mut cluster = small_nodes("");
    cluster.put(class("network", "nfs.example.com", json!({})));
    cluster.put(claim("backups", "network", 1));
    cluster.run(db().using(&["db-data", "backups"]), "fast", 10, "a");
    stop(&mut cluster, "db");
    assert_eq!(cluster.verdict(&web("web", 2).using(&["backups"])), HELD);
}

#[test]
fn a_more_important_pod_that_cannot_start_does_not_strand_a_replica() {
    for (stateless, expected) in [(0, "room-held volume-elsewhere"), (2, "ok volume-elsewhere")] {
        let mut cluster = left_by(db().needing_cpus(2), "");
        cluster.put(web("stateless", stateless).priority(9).bound_to("a"));
        cluster.place(pod("important").needing_cpus(3).priority(9), "fast", 10, "a");
        assert_eq!(cluster.verdict(&successor(db().needing_cpus(2))), expected);
    }
}

#[test]
fn a_hold_counts_together_with_a_more_important_nominee() {
    let mut cluster = left_by(db().needing_cpus(2), "");
    assert_eq!(cluster.verdict(&web("web", 2)), "ok ok");
    cluster.put(web("urgent", 1).priority(10).nominated_to("a"));
    assert_eq!([1, 2].map(|cpus| cluster.verdict(&web("web", cpus))), ["ok ok", HELD]);
}

/// `db` had 1 CPU and now asks for 3, on a node where `stays` has 2 of 4.
fn outgrown() -> Cluster {
    let mut cluster = small_nodes("roomHold: 1m");
    cluster.put(web("stays", 2).bound_to("a"));
    cluster.run(db().needing_cpus(1), "fast", 10, "a");
    stop(&mut cluster, "db");
    cluster.put(successor(db()));
    cluster
}

#[test]
fn a_hold_that_cannot_be_used_ends_until_it_can() {
    let mut cluster = outgrown();
    cluster.wait(59);
    assert!(is_held(&mut cluster));
    cluster.wait(2);
    assert!(!is_held(&mut cluster));
    cluster.delete(PODS, "stays");
    assert!(is_held(&mut cluster));
}

/// A DaemonSet's pod for node `a`.
pub fn daemon(cpus: u32) -> Json {
    let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]});
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    web("agent", cpus).controlled_by("DaemonSet", "agent").spec(json!({"affinity": {"nodeAffinity": required}}))
}

#[test]
fn a_daemon_goes_before_what_a_replica_has_grown_by() {
    let mut cluster = left_by(db(), "");
    cluster.put(successor(db()).needing_cpus(4));
    cluster.put(daemon(1));
    assert_eq!(cluster.verdict(&daemon(1)), "ok ok");
}

#[test]
fn a_hold_that_cannot_be_used_lets_a_daemon_in() {
    for (cpus, expected) in [(1, "ok ok"), (2, HELD)] {
        let mut cluster = outgrown();
        cluster.put(daemon(cpus));
        assert_eq!(cluster.verdict(&daemon(cpus)), expected, "the 1 CPU that the replica had is still held");
    }
}

#[test]
fn a_jobs_room_is_held_only_for_as_long_as_a_job_takes_to_try_again() {
    let mut cluster = left_by(db().controlled_by("Job", "nightly").spec(json!({"restartPolicy": "Never"})), "");
    cluster.wait(15);
    assert!(is_held(&mut cluster));
    cluster.wait(6);
    assert!(!is_held(&mut cluster));
}
