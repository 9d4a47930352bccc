//! No eviction is useless, and a nominated pod keeps its place.

use super::*;

fn scratch(name: &str, gib: u64) -> Json {
    pod_with(name, &[claim("template", "fast", gib)])
}

/// Each node holds 100Gi. `job` has 80Gi of `a` as an ephemeral volume, and `db` 80Gi of `b` for good.
fn crowded(wanted: u64) -> (Cluster, Json) {
    let mut cluster = Cluster::topolvm(&[100, 100]);
    cluster.run(scratch("job", 80), "fast", 80, "a");
    cluster.run(pod("db"), "fast", 80, "b");
    ["a", "b"].into_iter().for_each(|node| cluster.report(node, 20));
    cluster.wait(60);
    let urgent = cluster.submit(replica("urgent").priority(10), "fast", wanted);
    (cluster, urgent)
}

#[test]
fn eviction_frees_ephemeral_volumes_only() {
    let (mut cluster, urgent) = crowded(100);
    assert_eq!(cluster.preempt(&urgent, &[("a", &["job"]), ("b", &["db"])]), ["a"]);
    let (mut cluster, urgent) = crowded(101);
    assert!(cluster.preempt(&urgent, &[("a", &["job"]), ("b", &["db"])]).is_empty());
}

#[test]
fn an_ephemeral_volume_that_would_outlive_the_victim_frees_nothing() {
    let reasons: [Step; 2] = [
        |it| it.edit(VOLUMES, "pv-job-data", |it| it.spec(json!({"persistentVolumeReclaimPolicy": "Retain"}))),
        |it| it.put(pod("reader").using(&["job-data"]).bound_to("a")),
    ];
    for reason in reasons {
        let (mut cluster, urgent) = crowded(50);
        reason(&mut cluster);
        assert!(cluster.preempt(&urgent, &[("a", &["job"])]).is_empty());
    }
}

#[test]
fn an_unknown_victim_frees_nothing_and_spoils_nothing() {
    let (mut cluster, urgent) = crowded(50);
    assert!(cluster.preempt(&urgent, &[("a", &["stranger"])]).is_empty());
    assert_eq!(cluster.preempt(&urgent, &[("a", &["stranger", "job"])]), ["a"]);
}

#[test]
fn a_candidate_needs_victims_and_a_known_node() {
    let (mut cluster, urgent) = crowded(10);
    let candidates: [(_, &[_]); 3] = [("a", &[]), ("b", &["db"]), ("nowhere", &["db"])];
    assert_eq!(cluster.preempt(&urgent, &candidates), ["b"]);
    assert_eq!(cluster.preempt(&pod("bare").using(&[]), &candidates), ["b", "nowhere"]);
}

#[test]
fn a_stand_in_that_would_stay_makes_eviction_useless() {
    let (mut cluster, urgent) = crowded(10);
    cluster.place(replica("peer").priority(10), "fast", 1, "a");
    assert_eq!(cluster.preempt(&urgent, &[("a", &["job"]), ("b", &["db"])]), ["b"]);
}

#[test]
fn a_provisional_refusal_anywhere_evicts_nobody() {
    let causes: [(Step, &str); 3] = [
        (|it| drop(it.filter(&scratch("other", 15))), "on-offer on-offer"),
        (|it| it.set_view(VOLUMES, crate::placement::index::View::Stale), "undecided undecided"),
        (
            |it| {
                it.place(pod("brief"), "fast", 15, "b");
                it.place(pod("lasting"), "fast", 15, "a");
                it.delete(CLAIMS, "brief-data");
            },
            "no-space being-freed",
        ),
    ];
    for (cause, verdict) in causes {
        let (mut cluster, urgent) = crowded(10);
        cause(&mut cluster);
        assert_eq!(cluster.filter(&urgent), verdict);
        assert!(cluster.preempt(&urgent, &[("a", &["job"])]).is_empty(), "{verdict}");
    }
}

#[test]
fn a_nominated_pod_holds_its_bytes_and_rules_against_equal_or_lower_priority() {
    let mut cluster = Cluster::topolvm(&[100, 100]);
    cluster.submit(replica("urgent").priority(10).nominated_to("a"), "fast", 60);
    for (priority, space, rules) in
        [(0, "reserved", "anti-affinity"), (10, "reserved", "anti-affinity"), (11, "ok", "ok")]
    {
        assert_eq!(cluster.verdict(&scratch("next", 50).priority(priority)), format!("{space} ok"));
        assert_eq!(cluster.verdict(&scratch("next", 1).label("app", "db").priority(priority)), format!("{rules} ok"));
    }
    assert_eq!(cluster.room("fast", "a"), 40);
}

#[test]
fn a_nomination_that_can_never_be_met_holds_nothing() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.submit(pod("urgent").priority(10).nominated_to("a"), "fast", 30000);
    assert_eq!(cluster.room("fast", "a"), 100);
}

#[test]
fn the_victims_space_goes_to_the_preemptor_even_if_its_nomination_is_dropped() {
    let (mut cluster, urgent) = crowded(90);
    assert_eq!(cluster.preempt(&urgent, &[("a", &["job"])]), ["a"]);
    assert_eq!(cluster.room("fast", "a"), 0);
    cluster.put(urgent.clone().nominated_to("a"));
    cluster.delete(PODS, "job");
    cluster.delete(CLAIMS, "job-data");
    assert_eq!(cluster.filter(&urgent.clone().nominated_to("a")), "being-freed no-space");
    cluster.put(urgent.clone());
    cluster.delete(VOLUMES, "pv-job-data");
    cluster.report("a", 100);
    cluster.wait(5);
    assert_eq!(cluster.room("fast", "a"), 10);
    assert_eq!(cluster.filter(&urgent), "ok no-space");
}

#[test]
fn eviction_frees_a_pool_for_every_class_that_shares_it() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.put(class("plain", "topolvm.io", json!({})));
    cluster.edit(NODES, "a", |it| it.reporting("00default", 100));
    cluster.run(scratch("job", 80), "fast", 80, "a");
    let urgent = cluster.submit(pod("urgent").priority(10), "plain", 100);
    assert_eq!(cluster.preempt(&urgent, &[("a", &["job"])]), ["a"]);
}

#[test]
fn nobody_is_evicted_while_a_terminating_pods_volume_is_about_to_make_room() {
    let (mut cluster, urgent) = crowded(50);
    cluster.edit(PODS, "job", Json::terminating);
    assert_eq!(cluster.verdict(&urgent), "being-freed no-space");
    assert_eq!(cluster.verdict(&scratch("larger", 101)), "no-space no-space");
    cluster.wait(31);
    assert_eq!(cluster.verdict(&urgent), "no-space no-space");
    cluster.delete(PODS, "job");
    assert_eq!(cluster.verdict(&urgent), "being-freed no-space");
}

#[test]
fn a_tied_pod_is_spared_if_one_that_can_move_is_no_more_important() {
    for (web_priority, useful) in [(0, &["b"][..]), (5, &["a", "b"])] {
        let mut cluster = Cluster::topolvm(&[100, 100]);
        cluster.run(pod("db"), "fast", 10, "a");
        cluster.put(bare_pod("web").priority(web_priority).bound_to("b"));
        let urgent = bare_pod("urgent").priority(10);
        assert_eq!(cluster.preempt(&urgent, &[("a", &["db"]), ("b", &["web"])]), useful);
        assert_eq!(cluster.preempt(&urgent, &[("a", &["db"])]), ["a"]);
    }
}

#[test]
fn a_pod_that_has_just_preempted_does_not_empty_a_second_node() {
    let both: [(&str, &[&str]); 2] = [("a", &["one"]), ("b", &["two"])];
    for (has_claim, is_seen_by_berth_first) in [(true, false), (true, true), (false, false), (false, true)] {
        let mut cluster = Cluster::topolvm(&[100, 100]);
        cluster.put(bare_pod("one").bound_to("a"));
        cluster.put(bare_pod("two").bound_to("b"));
        let urgent = if has_claim { cluster.submit(pod("db"), "fast", 10) } else { bare_pod("web") }.priority(10);
        assert_eq!(cluster.preempt(&urgent, &both), ["a", "b"]);

        let nominated = urgent.clone().nominated_to("a");
        let asked = if is_seen_by_berth_first {
            cluster.put(nominated);
            urgent.clone()
        } else {
            nominated
        };
        assert_eq!(cluster.preempt(&asked, &both), ["a"]);
        assert!(cluster.preempt(&asked, &both[1..]).is_empty());

        // That refusal takes the nomination off.
        cluster.put(urgent.clone());
        assert_eq!([(); 2].map(|()| cluster.preempt(&urgent, &both)), [["a"]; 2]);
        cluster.wait(3);
        assert_eq!(cluster.preempt(&urgent, &both[1..]), ["b"]);
    }
}

#[test]
fn a_retry_stays_with_the_latest_nomination_even_where_its_victim_is_tied() {
    let mut cluster = Cluster::topolvm(&[100, 100, 100]);
    cluster.run(pod("one"), "fast", 10, "a");
    cluster.run(pod("two"), "fast", 10, "b");
    cluster.put(bare_pod("web").bound_to("c"));
    let candidates: [(&str, &[&str]); 3] = [("a", &["one"]), ("b", &["two"]), ("c", &["web"])];
    let db = cluster.submit(pod("db").priority(10).nominated_to("a"), "fast", 60);
    assert_eq!(cluster.preempt(&db, &candidates[..2]), ["a", "b"]);
    cluster.edit(PODS, "db", |db| db.nominated_to("b"));
    assert_eq!(cluster.preempt(&db, &candidates), ["b"]);

    let other = cluster.submit(pod("other"), "fast", 60);
    assert!(cluster.verdict(&other).ends_with(" ok"), "nothing is offered on c");
}
