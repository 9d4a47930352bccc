//! What a pool has left while volumes come, grow and go, and its report trails behind.

use super::*;

/// Node `a` holds 100Gi, of which `db` has had 40Gi for a long time.
fn settled(db: Json) -> Cluster {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.run(db, "fast", 40, "a");
    cluster.report("a", 60);
    cluster.wait(60);
    cluster
}

fn release(cluster: &mut Cluster, policy: &str) {
    cluster.delete(PODS, "db");
    cluster.delete(CLAIMS, "db-data");
    cluster
        .edit(VOLUMES, "pv-db-data", |it| it.phase("Released").spec(json!({"persistentVolumeReclaimPolicy": policy})));
}

#[test]
fn a_pods_claims_must_fit_together() {
    let mut cluster = Cluster::topolvm(&[100, 99]);
    let pod = asking(&[("fast", 60), ("fast", 40)]);
    assert_eq!(cluster.verdict(&pod), "ok no-space");
    let needs = "40Gi of class fast (claim asking-data1) plus 60Gi of class fast (claim asking-data)";
    assert_eq!(cluster.reasons(&pod), [format!("not enough free space for {needs}")]);
}

#[test]
fn a_volume_counts_once_whether_the_report_or_the_pv_comes_first() {
    let (reported, volume): (Step, Step) = (|it| it.report("a", 30), |it| it.provision("db-data"));
    for steps in [[reported, volume], [volume, reported]] {
        let mut cluster = Cluster::topolvm(&[100]);
        cluster.place(pod("db"), "fast", 70, "a");
        assert_eq!(cluster.room("fast", "a"), 30);
        for step in steps {
            step(&mut cluster);
            assert_eq!(cluster.room("fast", "a"), 30);
        }
        cluster.wait(60);
        assert_eq!(cluster.room("fast", "a"), 30);
    }
}

#[test]
fn a_silent_driver_frees_nothing() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.wait(1);
    cluster.run(pod("db"), "fast", 40, "a");
    cluster.wait(600);
    assert_eq!(cluster.room("fast", "a"), 60);
}

#[test]
fn a_deleted_volume_is_usable_once_the_driver_reports_it_free() {
    let mut cluster = settled(pod("db"));
    release(&mut cluster, "Delete");
    assert_eq!(cluster.verdict(&asking(&[("fast", 100)])), "being-freed");
    cluster.delete(VOLUMES, "pv-db-data");
    assert_eq!(cluster.room("fast", "a"), 60);
    cluster.report("a", 100);
    assert_eq!(cluster.room("fast", "a"), 100);
}

#[test]
fn a_report_that_rises_before_the_deletion_is_seen_is_no_grown_disk() {
    let mut cluster = settled(pod("db"));
    cluster.place(pod("next"), "fast", 30, "a");
    cluster.report("a", 100);
    release(&mut cluster, "Delete");
    cluster.delete(VOLUMES, "pv-db-data");
    assert_eq!(cluster.room("fast", "a"), 70);
}

#[test]
fn churn_leaves_no_space_idle() {
    let mut cluster = settled(pod("db"));
    release(&mut cluster, "Delete");
    cluster.delete(VOLUMES, "pv-db-data");
    cluster.run(pod("next"), "fast", 40, "a");
    // One volume has replaced the other, so the report never moves.
    assert_eq!(cluster.room("fast", "a"), 60);
    cluster.wait(60);
    assert_eq!(cluster.room("fast", "a"), 60);
}

#[test]
fn a_retained_volume_keeps_its_bytes_even_without_its_pv() {
    let mut cluster = settled(pod("db"));
    cluster.place(pod("next"), "fast", 10, "a");
    release(&mut cluster, "Retain");
    assert_eq!(cluster.verdict(&asking(&[("fast", 51)])), "no-space");
    cluster.delete(VOLUMES, "pv-db-data");
    assert_eq!(cluster.verdict(&asking(&[("fast", 51)])), "no-space");
    assert_eq!(cluster.room("fast", "a"), 50);
}

#[test]
fn a_deletion_that_never_ends_stops_being_provisional() {
    let mut cluster = settled(pod("db"));
    release(&mut cluster, "Delete");
    cluster.wait(31);
    assert_eq!(cluster.verdict(&asking(&[("fast", 61)])), "no-space");
}

#[test]
fn growth_counts_from_the_request_and_only_once() {
    let mut cluster = settled(pod("db"));
    cluster.edit(CLAIMS, "db-data", |it| it.requesting("70Gi"));
    assert_eq!(cluster.room("fast", "a"), 30);
    cluster.edit(VOLUMES, "pv-db-data", |it| it.spec(json!({"capacity": {"storage": "70Gi"}})));
    assert_eq!(cluster.room("fast", "a"), 30);
    cluster.restart();
    assert!(cluster.room("fast", "a") <= 30);
    cluster.report("a", 30);
    cluster.wait(31);
    assert_eq!(cluster.room("fast", "a"), 30);
}

#[test]
fn requests_that_can_never_fit_count_as_zero_and_are_reported() {
    let mut cluster = settled(pod("db"));
    cluster.edit(CLAIMS, "db-data", |it| it.requesting("60Ti"));
    cluster.place(pod("typo"), "fast", 60 << 10, "a");
    assert_eq!(cluster.room("fast", "a"), 60);
    assert_eq!(cluster.problems(), ["GrowthCanNeverFit db-data", "ClaimCanNeverFit typo-data"]);
}

#[test]
fn the_largest_sizes_do_not_overflow() {
    let mut cluster = Cluster::configured("multiplier: 1000", &[100]);
    let huge = claim("huge", "fast", 0).requesting("99Ei");
    cluster.put(huge.clone().pinned_to("a"));
    assert_eq!(cluster.filter(&pod_with("greedy", &[huge.clone(), huge.clone(), huge])), "no-space");
}

#[test]
fn a_pin_without_a_pod_counts_for_one_lag() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.place(pod("db"), "fast", 40, "a");
    cluster.wait(60);
    cluster.delete(PODS, "db");
    cluster.wait(29);
    assert_eq!(cluster.room("fast", "a"), 60);
    cluster.wait(1);
    assert_eq!(cluster.room("fast", "a"), 100);
    assert_eq!(cluster.problems(), ["PinnedWithoutPod db-data"]);
    cluster.put(pod("db"));
    assert_eq!(cluster.room("fast", "a"), 60);
}

#[test]
fn an_old_claims_pin_counts_before_its_pod_is_seen() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.put(claim("db-data", "fast", 40));
    cluster.wait(60);
    assert_eq!(cluster.filter(&pod("db")), "ok");
    cluster.pin("db-data", "a");
    assert_eq!(cluster.room("fast", "a"), 60);
}

#[test]
fn a_deleted_claim_is_held_for_as_long_as_the_provisioner_may_go_on() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.place(pod("db"), "fast", 40, "a");
    cluster.delete(CLAIMS, "db-data");
    cluster.wait(59);
    assert_eq!(cluster.verdict(&asking(&[("fast", 61)])), "being-freed");
    cluster.wait(1);
    assert_eq!(cluster.room("fast", "a"), 100);
}

#[test]
fn the_late_volume_of_a_deleted_claim_takes_over_its_hold() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.place(pod("db"), "fast", 40, "a");
    let volume = cluster.volume_for(&cluster.get(CLAIMS, "db-data"));
    cluster.delete(CLAIMS, "db-data");
    cluster.wait(23);
    assert_eq!(cluster.room("fast", "a"), 60);
    cluster.put(volume.phase("Released"));
    assert_eq!(cluster.room("fast", "a"), 60);
    cluster.delete(VOLUMES, "pv-db-data");
    assert_eq!(cluster.room("fast", "a"), 100);
}

/// As with the real TopoLVM, whose report showed a volume up to seven seconds before its PV was made.
#[test]
fn reports_that_run_ahead_of_their_volumes_take_nothing_twice() {
    let mut cluster = Cluster::topolvm(&[100]);
    let names = ["one", "two", "three"];
    names.into_iter().for_each(|name| cluster.place(pod(name), "fast", 30, "a"));
    for free in [70, 40, 10] {
        cluster.report("a", free);
        cluster.wait(3);
        assert_eq!(cluster.room("fast", "a"), 10);
    }
    for name in names {
        cluster.provision(&format!("{name}-data"));
        assert_eq!(cluster.room("fast", "a"), 10);
    }
    assert_eq!(cluster.pools(), ["ssd 100 fast"]);
}

#[test]
fn the_size_follows_a_grown_disk_and_foreign_use() {
    let mut cluster = settled(pod("db"));
    for free in [160, 20, 90] {
        cluster.report("a", free);
        assert_eq!(cluster.room("fast", "a"), free);
    }
    cluster.place(pod("next"), "fast", 30, "a");
    assert_eq!(cluster.room("fast", "a"), 60);
}

#[test]
fn a_restart_in_a_burst_keeps_the_size() {
    for carved in [30, 60] {
        let mut cluster = Cluster::topolvm(&[100]);
        cluster.place(pod("carved"), "fast", carved, "a");
        cluster.place(pod("waiting"), "fast", 30, "a");
        cluster.wait(4);
        cluster.report("a", 100 - carved);
        cluster.restart();
        assert_eq!(cluster.room("fast", "a"), 70 - carved);
    }
}

#[test]
fn a_pin_from_before_the_start_is_counted_twice_for_a_lag_at_most() {
    for slow in [NODES, CLAIMS, PODS] {
        let mut cluster = Cluster::topolvm(&[70]);
        cluster.put_unseen(claim("db-data", "fast", 30).pinned_to("a"));
        cluster.put_unseen(pod("db"));
        cluster.restart_without(Some(slow));
        cluster.list(slow);
        cluster.provision("db-data");
        assert_eq!(cluster.room("fast", "a"), 40);
        cluster.wait(31);
        assert_eq!(cluster.room("fast", "a"), 70, "{slow} were listed last");
    }
}

#[test]
fn a_node_that_registers_again_has_its_space_at_once() {
    let mut cluster = settled(pod("db"));
    cluster.delete(NODES, "a");
    cluster.put(node("a"));
    assert_eq!(cluster.verdict(&asking(&[("fast", 1)])), "no-figure");
    cluster.report("a", 60);
    assert_eq!(cluster.room("fast", "a"), 60);
}

#[test]
fn a_node_that_registers_again_with_a_larger_disk_has_all_of_it() {
    let mut cluster = settled(pod("db"));
    cluster.delete(NODES, "a");
    cluster.put(node("a").reporting("ssd", 160));
    cluster.wait(31);
    assert_eq!(cluster.room("fast", "a"), 160);
}

#[test]
fn a_size_of_very_many_digits_is_only_too_large() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.put(claim("huge", "fast", 0).requesting("1".repeat(200)).pinned_to("a"));
    assert_eq!(cluster.room("fast", "a"), 100);
}

#[test]
fn a_volume_whose_deletion_is_stuck_does_not_count_twice_for_good() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.run(pod("db"), "fast", 40, "a");
    cluster.report("a", 60);
    release(&mut cluster, "Delete");
    cluster.restart();
    cluster.wait(31);
    assert_eq!(cluster.room("fast", "a"), 60);
    // The driver has erased it at last, and the PV stays a while longer.
    cluster.report("a", 100);
    cluster.wait(20);
    cluster.delete(VOLUMES, "pv-db-data");
    cluster.place(pod("next"), "fast", 70, "a");
    assert_eq!(cluster.room("fast", "a"), 30);
}

#[test]
fn an_erased_volume_whose_pv_lingers_is_not_in_the_recorded_size() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.run(pod("db"), "fast", 40, "a");
    cluster.report("a", 60);
    release(&mut cluster, "Delete");
    cluster.report("a", 100);
    cluster.wait(31);
    cluster.place(pod("next"), "fast", 60, "a");
    cluster.wait(4);
    cluster.delete(VOLUMES, "pv-db-data");
    cluster.restart();
    assert_eq!(cluster.room("fast", "a"), 40);
}

#[test]
fn a_retained_volume_that_is_deleted_before_its_report_still_counts() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.run(pod("db"), "fast", 40, "a");
    release(&mut cluster, "Retain");
    cluster.delete(VOLUMES, "pv-db-data");
    assert_eq!(cluster.room("fast", "a"), 60);
    cluster.report("a", 60);
    assert_eq!(cluster.room("fast", "a"), 60);
    cluster.wait(60);
    assert_eq!(cluster.room("fast", "a"), 60);
}

#[test]
fn a_node_is_answered_as_often_as_it_is_listed_and_in_that_order() {
    use crate::placement::verbs::Request;
    let mut cluster = Cluster::topolvm(&[100, 10]);
    let request = Request { pod: &as_pod(&asking(&[("fast", 50)])), arrived: cluster.now, dry_run: true };
    let refusals = cluster.state.filter(request, &["b", "z", "a", "b", "a"], cluster.now).unwrap().refusals;
    let codes = Vec::from_iter(refusals.iter().map(|refusal| refusal.map_or("ok", |it| it.code())));
    assert_eq!(codes, ["no-space", "unknown-node", "ok", "no-space", "ok"]);
}
