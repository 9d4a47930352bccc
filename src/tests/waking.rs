//! Whatever frees a refused pod, it is tried again within seconds, and otherwise nothing is written.

use super::*;
use crate::placement::index::View;
use crate::placement::model::REASON_PREFIX;

fn refuse(cluster: &mut Cluster, pod: Json, class: &str, gib: u64) -> Json {
    let pod = cluster.submit(pod, class, gib);
    let verdict = cluster.filter(&pod);
    assert!(!verdict.contains("ok"), "{verdict}");
    cluster.put(pod.clone().unschedulable(&format!("{REASON_PREFIX}{verdict}")));
    pod
}

#[test]
fn an_idle_cluster_causes_no_writes() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.run(replica("present"), "fast", 10, "a");
    cluster.run(replica("absent"), "fast", 10, "a");
    cluster.delete(PODS, "absent");
    refuse(&mut cluster, pod("large"), "fast", 500);
    cluster.wait(10);
    cluster.writes.clear();
    cluster.wait(20 * 60);
    assert!(cluster.writes.is_empty(), "{:?}", cluster.writes);
}

#[test]
fn one_write_wakes_all_pods_for_which_space_appears() {
    let mut cluster = Cluster::topolvm(&[10]);
    let pods = ["one", "two"].map(|name| refuse(&mut cluster, pod(name), "fast", 50));
    cluster.report("a", 49);
    assert!(cluster.writes_within(5).is_empty());
    cluster.report("a", 100);
    assert_eq!(cluster.writes_within(2), ["wake one-data"]);
    assert_eq!(pods.map(|pod| cluster.filter(&pod)), ["ok", "ok"]);
    assert!(cluster.writes_within(10).is_empty());
}

#[test]
fn a_pod_that_stays_away_is_nudged_once() {
    let mut cluster = Cluster::topolvm(&[10]);
    refuse(&mut cluster, pod("db"), "fast", 50);
    cluster.report("a", 100);
    assert_eq!(cluster.writes_within(60), ["wake db-data", "wake-pod db"]);
}

#[test]
fn a_closed_offer_wakes() {
    let mut cluster = Cluster::topolvm(&[100]);
    let first = cluster.submit(pod("first"), "fast", 60);
    cluster.filter(&first);
    refuse(&mut cluster, pod("db"), "fast", 60);
    cluster.delete(PODS, "first");
    assert_eq!(cluster.writes_within(3), ["wake db-data"]);
}

#[test]
fn the_end_of_a_hold_wakes() {
    let mut cluster = Cluster::configured("absentPodHold: 1m", &[100]);
    cluster.run(replica("one"), "fast", 10, "a");
    cluster.delete(PODS, "one");
    refuse(&mut cluster, replica("two"), "fast", 10);
    assert!(cluster.writes_within(59).is_empty());
    assert_eq!(cluster.writes_within(3), ["wake two-data"]);
}

#[test]
fn a_view_that_recovers_wakes() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.set_view(NODES, View::Stale);
    refuse(&mut cluster, pod("db"), "fast", 10);
    assert!(cluster.writes_within(10).is_empty());
    cluster.list(NODES);
    assert_eq!(cluster.writes_within(2), ["wake db-data"]);
}

#[test]
fn a_node_that_becomes_known_wakes() {
    let mut cluster = Cluster::topolvm(&[]);
    cluster.put_unseen(node("a").reporting("ssd", 100));
    refuse(&mut cluster, pod("db"), "fast", 10);
    cluster.list(NODES);
    assert_eq!(cluster.writes_within(2), ["wake db-data"]);
}

#[test]
fn a_refused_preemption_wakes_once_it_would_be_of_use() {
    let mut cluster = Cluster::topolvm(&[10]);
    let urgent = cluster.submit(pod("urgent").priority(10), "fast", 50);
    assert!(cluster.preempt(&urgent, &[("a", &["victim"])]).is_empty());
    cluster.report("a", 100);
    assert_eq!(cluster.writes_within(10), ["wake urgent-data", "renominate urgent"]);
}

#[test]
fn a_wake_clears_a_nomination_from_before_the_refusal_but_no_newer_one() {
    for (node, write) in [("a", "renominate urgent"), ("b", "wake-pod urgent")] {
        let mut cluster = Cluster::topolvm(&[10, 10]);
        let urgent = cluster.submit(pod("urgent").priority(10).nominated_to("a"), "fast", 50);
        assert!(cluster.preempt(&urgent, &[("a", &["victim"])]).is_empty());
        cluster.put(urgent.nominated_to(node));
        cluster.report("a", 100);
        assert_eq!(cluster.writes_within(10), ["wake urgent-data", write]);
    }
}

#[test]
fn a_refused_preemption_is_remembered_after_a_refusal_by_filter_and_across_a_restart() {
    for restarts in [false, true] {
        let mut cluster = Cluster::topolvm(&[10]);
        let urgent = refuse(&mut cluster, pod("urgent").priority(10), "fast", 50);
        assert!(cluster.preempt(&urgent, &[("a", &["victim"])]).is_empty());
        cluster.put(urgent.unschedulable("1 Insufficient cpu. preemption: no candidate node for preemption"));
        if restarts {
            cluster.restart();
        }
        cluster.report("a", 100);
        assert_eq!(cluster.writes_within(10), ["wake urgent-data", "renominate urgent"]);
    }
}

#[test]
fn a_restart_remembers_refused_pods_whichever_list_ends_last() {
    for slow in [PODS, CAPACITIES] {
        let objects =
            [node("a"), class("csi", "csi.example.com", json!({})), capacity("a", "csi", (HOSTNAME, "a"), 10)];
        let mut cluster = Cluster::new("", objects);
        refuse(&mut cluster, pod("db"), "csi", 50);
        cluster.put_unseen(capacity("a", "csi", (HOSTNAME, "a"), 100));
        cluster.restart_without(Some(slow));
        cluster.list(slow);
        assert_eq!(cluster.writes_within(2), ["wake db-data"], "{slow} were listed last");
    }
}

#[test]
fn a_claim_that_cannot_be_written_keeps_no_other_pod_waiting() {
    let mut cluster = Cluster::topolvm(&[10]);
    cluster.rejects = |claim| &*claim.name == "locked-data";
    refuse(&mut cluster, pod("locked"), "fast", 50);
    refuse(&mut cluster, pod("other"), "fast", 50);
    cluster.report("a", 100);
    let writes = cluster.writes_within(15);
    assert!(writes.iter().any(|write| write.contains("other")), "{writes:?}");
}

#[test]
fn a_deleted_pod_is_forgotten() {
    let mut cluster = Cluster::topolvm(&[10]);
    refuse(&mut cluster, pod("db"), "fast", 50);
    assert_eq!(cluster.state.waiting_pods(), 1);
    cluster.delete(PODS, "db");
    assert_eq!(cluster.state.waiting_pods(), 0);
}

#[test]
fn a_wake_spares_a_claim_that_the_pv_controller_is_about_to_update() {
    let mut cluster = Cluster::topolvm(&[10]);
    cluster.put(claim("log", "fast", 1).annotation(SELECTED_NODE, "a"));
    refuse(&mut cluster, pod("db").using(&["log", "db-data"]), "fast", 50);
    cluster.report("a", 100);
    assert_eq!(cluster.writes_within(2), ["wake db-data"]);
}

#[test]
fn a_pod_that_ignores_its_nomination_too_gets_a_nudge_if_berth_may_make_pods() {
    let mut cluster = Cluster::topolvm(&[10]).holding_against(&[]);
    let urgent = cluster.submit(pod("urgent").priority(10), "fast", 50);
    assert!(cluster.preempt(&urgent, &[("a", &["victim"])]).is_empty());
    cluster.report("a", 100);
    assert_eq!(cluster.writes_within(60), ["wake urgent-data", "renominate urgent", "nudge"]);
}

#[test]
fn what_a_wake_has_left_on_any_pod_is_taken_off_and_tried_again_if_that_fails() {
    let (annotated, nominated) = (("berth.scheduler/retry", "then"), "berth-retry.invalid");
    for (pod, write) in [
        (pod("db").annotation(annotated.0, annotated.1).nominated_to("a"), "unmark db"),
        (pod("db").nominated_to(nominated), "unmark db and its nomination"),
        (pod("db").using(&[]).bound_to("a").nominated_to(nominated), "unmark db and its nomination"),
    ] {
        let mut cluster = Cluster::topolvm(&[10]);
        cluster.put_unseen(pod);
        cluster.restart();
        assert_eq!(cluster.writes_within(15), [write; 2]);
        cluster.edit(PODS, "db", |it| it.annotation(annotated.0, Value::Null).nominated_to(""));
        assert!(cluster.writes_within(15).is_empty());
    }
}

#[test]
fn a_pod_with_intricate_rules_is_woken_for_space_at_once_and_for_its_rules_only_now_and_then() {
    let terms = Vec::from_iter((0..40).map(|at| term(HOSTNAME, &format!("app-{at}"))));
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
    for (app, refusal, quiet_seconds) in [("other", "no-space", 0), ("app-39", "anti-affinity", 55)] {
        let mut cluster = Cluster::topolvm(&[20]);
        cluster.place(pod("first").label("app", app), "fast", 10, "a");
        let pod = cluster.submit(pod("db").spec(json!({"affinity": affinity})), "fast", 50);
        assert_eq!(cluster.filter(&pod), refusal);
        cluster.report("a", 200);
        assert_eq!(cluster.writes_within(quiet_seconds), [""; 0]);
        assert_eq!(cluster.writes_within(10).first().unwrap(), "wake db-data");
    }
}
