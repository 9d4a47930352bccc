//! Holds reach other schedulers, and outlive Berth, through pods that never run.

use std::time::Duration;

use super::room::{db, small_nodes, stop, successor, web};
use super::*;
use crate::placement::index::View;
use crate::placement::model::ReservationNote;

const OTHER: &str = "default-scheduler";
const RESERVE: &str = "reserve db against default-scheduler";

fn running(config: &str, schedulers: &[&str]) -> Cluster {
    let mut cluster = small_nodes(config).holding_against(schedulers);
    cluster.run(db(), "fast", 10, "a");
    assert!(cluster.writes_within(40).is_empty());
    cluster
}

fn reservation_pods(cluster: &Cluster) -> Vec<String> {
    let pods = cluster.state.index().pods().values().filter(|pod| pod.note().is_some());
    pods.map(|pod| pod.key.to_string()).collect()
}

#[test]
fn one_pod_holds_the_room_from_the_deletion_until_the_successor_is_bound() {
    let mut cluster = running("", &[OTHER]);
    cluster.edit(PODS, "db", Json::terminating);
    assert!(cluster.state.has_urgent_effects(cluster.now));
    assert_eq!(cluster.writes_within(3), [RESERVE]);
    cluster.delete(PODS, "db");
    assert_eq!(cluster.writes_within(3), ["renew db"], "it now has an end");
    cluster.put(successor(db()));
    assert_eq!(cluster.writes_within(30), ["renew db"; 3]);
    cluster.put(successor(db()).bound_to("a"));
    (0..5).for_each(|_| cluster.tick());
    assert_eq!(reservation_pods(&cluster).len(), 1, "another scheduler may not count the bound pod yet");
    assert_eq!(cluster.writes_within(30), ["release db"]);
}

#[test]
fn a_berth_on_standby_writes_only_what_its_peer_leaves_undone() {
    let mut cluster = running("", &[OTHER]);
    let mut note = ReservationNote::new("b".into(), &key(PODS, "other"), None, cluster.now);
    note.writer_active = Some(cluster.now);
    cluster.put(object("v1", "Pod", "berth/of-the-peer").annotation(HOLD, note.to_json()));
    cluster.delete(PODS, "berth/of-the-peer");
    cluster.edit(PODS, "db", Json::terminating);
    assert!(cluster.writes_within(1).is_empty());
    assert_eq!(cluster.writes_within(3), [RESERVE]);

    cluster.filter(&web("web", 1));
    cluster.delete(PODS, "db");
    assert_eq!(cluster.writes_within(1), ["renew db"], "the scheduler has called it since");
}

#[test]
fn a_successor_of_another_size_gets_its_pod_before_the_old_one_goes() {
    let mut cluster = running("", &[OTHER]);
    stop(&mut cluster, "db");
    cluster.wait(5);
    cluster.put(successor(db()).needing_cpus(4));
    assert_eq!(cluster.writes_within(3), [RESERVE, "release db"]);
}

#[test]
fn a_pod_is_never_held_against_its_own_scheduler() {
    for (schedulers, expected) in [
        (&[][..], &["nobody.invalid"][..]),
        (&["berth"], &["nobody.invalid"]),
        (&["berth", OTHER, "batch"], &[OTHER, "batch"]),
    ] {
        let mut cluster = running("", schedulers);
        stop(&mut cluster, "db");
        assert_eq!(
            cluster.writes_within(3),
            Vec::from_iter(expected.iter().map(|it| format!("reserve db against {it}")))
        );
    }
}

#[test]
fn a_hold_survives_a_restart_and_is_not_renewed_by_it() {
    let mut cluster = running("roomHold: 1m", &[OTHER]);
    stop(&mut cluster, "db");
    cluster.wait(58);
    cluster.restart();
    assert_eq!(cluster.verdict(&web("web", 2)), "room-held ok");
    assert_eq!(cluster.verdict(&successor(db())), "ok volume-elsewhere");
    assert_eq!(cluster.writes_within(4).last().unwrap(), "release db");
    assert_eq!(cluster.verdict(&web("web", 2)), "ok ok");
}

#[test]
fn a_pod_whose_cause_ended_while_berth_was_down_is_deleted() {
    let endings: [Step; 3] = [
        |it| _ = it.put_unseen(successor(db()).bound_to("a")),
        |it| it.delete_unseen(CLAIMS, "db-data"),
        |it| it.delete_unseen(NODES, "a"),
    ];
    for end in endings {
        let mut cluster = running("", &[OTHER]);
        stop(&mut cluster, "db");
        cluster.wait(2);
        end(&mut cluster);
        cluster.restart();
        assert_eq!(cluster.writes_within(2), ["release db"]);
    }
}

#[test]
fn a_new_berth_lets_no_pod_pass_until_it_knows_what_is_held_or_has_tried_for_long() {
    let mut cluster = running("", &[OTHER]);
    cluster.restart_without(Some(CLAIMS));
    assert_eq!(cluster.verdict(&web("web", 1)), "undecided undecided");
    cluster.wait(31);
    assert_eq!(cluster.verdict(&web("web", 1)), "ok ok");
}

#[test]
fn a_new_berth_waits_for_a_long_list_while_that_advances_but_not_for_ever() {
    let mut cluster = running("", &[OTHER]);
    cluster.restart_without(Some(PODS));
    for page in 1..=15 {
        assert_eq!(cluster.verdict(&web("web", 1)), "undecided undecided", "before page {page}");
        cluster.wait(20);
        cluster.put(web(&format!("listed-{page}"), 0).bound_to("b"));
    }
    assert_eq!(cluster.verdict(&web("web", 1)), "ok ok");
}

#[test]
fn changes_to_other_kinds_do_not_prolong_the_wait_for_a_list_that_has_stalled() {
    let mut cluster = running("", &[OTHER]);
    cluster.restart_without(Some(CLAIMS));
    cluster.wait(31);
    cluster.put(web("news", 0).bound_to("b"));
    assert_eq!(cluster.verdict(&web("web", 1)), "ok ok");
}

#[test]
fn a_tenants_copy_of_a_reservation_pod_holds_nothing() {
    let mut cluster = running("", &[OTHER]);
    stop(&mut cluster, "db");
    cluster.wait(2);
    let own = reservation_pods(&cluster).remove(0);
    cluster.put_unseen(cluster.get(PODS, &own).meta(json!({"namespace": "default"})));
    cluster.delete_unseen(PODS, &own);
    cluster.restart();
    assert!(cluster.writes_within(5).is_empty());
    assert_eq!(cluster.verdict(&web("web", 2)), "ok ok");
}

#[test]
fn a_pod_that_is_deleted_or_loses_its_nomination_is_put_back() {
    let mut cluster = running("", &[OTHER]);
    stop(&mut cluster, "db");
    cluster.wait(2);
    let own = reservation_pods(&cluster).remove(0);
    cluster.edit(PODS, &own, |pod| pod.nominated_to(""));
    assert_eq!(cluster.writes_within(2), ["renew db"]);
    cluster.delete(PODS, &own);
    assert_eq!(cluster.writes_within(2), [RESERVE]);
}

#[test]
fn a_refusal_is_reported_and_tried_again_slowly_while_filter_still_holds() {
    let mut cluster = running("", &[OTHER]);
    cluster.rejects = |key| &*key.namespace == "berth";
    stop(&mut cluster, "db");
    assert_eq!(cluster.writes_within(20), [RESERVE; 2]);
    assert_eq!(cluster.problems(), ["RoomNotHeld db-data"]);
    assert_eq!(cluster.verdict(&web("web", 2)), "room-held ok");
    cluster.rejects = |_| false;
    assert_eq!(cluster.writes_within(15), [RESERVE]);
    assert!(cluster.problems().is_empty());
}

#[test]
fn in_a_burst_a_new_pod_on_a_roomy_node_waits_for_a_lull_unless_the_other_scheduler_has_work() {
    for (cpus, has_rival, is_prompt) in [(2, false, false), (3, false, true), (2, true, true)] {
        let mut cluster = small_nodes("").holding_against(&[OTHER]);
        cluster.place(db().needing_cpus(cpus), "fast", 10, "a");
        if has_rival {
            cluster.put(web("web", 1));
        }
        cluster.tick();
        assert_eq!(reservation_pods(&cluster).len(), usize::from(is_prompt));
        cluster.wait(1);
        assert_eq!(reservation_pods(&cluster).len(), 1);
    }
}

#[test]
fn of_many_jobs_on_one_claim_only_those_that_could_run_next_hold_room() {
    let mut cluster = small_nodes("").holding_against(&["batch"]);
    cluster.place(pod("first").running_once().needing_cpus(2), "fast", 10, "a");
    (0..50).for_each(|index| cluster.put(web(&format!("job-{index}"), 2).running_once().using(&["first-data"])));
    cluster.wait(3);
    assert_eq!(reservation_pods(&cluster).len(), 2);
}

#[test]
fn the_other_scheduler_is_nudged_only_if_it_has_not_noticed_a_release() {
    for (cpus, expected) in [(2, &["release db", "nudge"][..]), (5, &["release db"])] {
        let mut cluster = running("roomHold: 5s", &[OTHER]);
        stop(&mut cluster, "db");
        cluster.put(web("web", cpus).unschedulable("1 Insufficient cpu"));
        cluster.wait(2);
        assert_eq!(cluster.writes_within(20), expected);
    }
}

#[test]
fn a_pod_stays_while_its_replacement_is_refused() {
    let mut cluster = running("", &[OTHER]);
    stop(&mut cluster, "db");
    cluster.wait(5);
    cluster.rejects = |key| &*key.namespace == "berth";
    cluster.put(successor(db()).needing_cpus(4));
    assert_eq!(cluster.writes_within(10), [RESERVE]);
    cluster.rejects = |_| false;
    assert_eq!(cluster.writes_within(10), [RESERVE, "release db"]);
}

/// As another Berth would.
fn edit_note(cluster: &mut Cluster, edit: impl FnOnce(&mut ReservationNote)) {
    let own = cluster.state.index().pods().values().find_map(|pod| Some((pod.key.to_string(), pod.note()?.clone())));
    let (key, mut note) = own.unwrap();
    edit(&mut note);
    cluster.edit(PODS, &key, |pod| pod.annotation("berth.scheduler/hold", note.to_json()));
}

#[test]
fn a_peer_that_saw_the_pod_stop_later_is_not_corrected() {
    let mut cluster = running("roomHold: 1m", &[OTHER]);
    stop(&mut cluster, "db");
    cluster.wait(20);
    let (now, until) = (cluster.now, cluster.now + Duration::from_secs(60));
    edit_note(&mut cluster, |note| (note.renewed, note.previous.as_mut().unwrap().until) = (now, Some(until)));
    assert!(cluster.writes_within(5).is_empty());
    cluster.wait(50);
    assert_eq!(cluster.verdict(&web("web", 2)), "room-held ok");
}

#[test]
fn a_nominee_keeps_its_pod_while_its_drivers_reports_are_stale() {
    let mut cluster = small_nodes("").holding_against(&[OTHER]);
    cluster.put(class("lvm", "local.csi.openebs.io", json!({})));
    cluster.put(lvm_node("a", &[json!({"name": "data", "free": 100 * GI})]));
    cluster.submit(db().nominated_to("a"), "lvm", 10);
    assert_eq!(cluster.writes_within(1), [RESERVE]);
    cluster.set_view("lvmnodes", View::Stale);
    assert_eq!(cluster.writes_within(8), [""; 0]);
}

#[test]
fn a_pod_for_a_nomination_that_a_peer_has_ended_stays_while_it_is_renewed() {
    let mut cluster = small_nodes("").holding_against(&[OTHER]);
    let db = cluster.submit(db().nominated_to("a"), "fast", 10);
    assert_eq!(cluster.writes_within(1), [RESERVE]);
    cluster.put(db.nominated_to("").unschedulable("berth: cannot decide yet"));
    assert!(cluster.writes_within(10).is_empty());
    assert_eq!(cluster.writes_within(5), ["release db"]);
}
