//! Something outside Kubernetes takes space, and the report shows it late, or not for what it is.

use super::*;
use crate::placement::model::{Key, Kind, Object};

fn unpin(cluster: &mut Cluster, claim: &str) {
    cluster.edit(CLAIMS, claim, |it| it.annotation(SELECTED_NODE, Value::Null));
}

/// Node `a` reports 100Gi, and the driver has refused `db` its 40Gi there.
fn refused() -> Cluster {
    let mut cluster = Cluster::topolvm(&[100, 10]);
    cluster.run(pod("old"), "fast", 0, "a");
    cluster.wait(60);
    cluster.place(pod("db"), "fast", 40, "a");
    unpin(&mut cluster, "db-data");
    cluster
}

#[test]
fn a_lower_report_that_lasts_is_believed() {
    let in_flight: [Step; 2] = [
        |it| it.place(pod("stuck"), "fast", 30, "a"),
        |it| it.edit(CLAIMS, "db-data", |claim| claim.requesting("40Gi")),
    ];
    for step in in_flight {
        let mut cluster = Cluster::topolvm(&[110]);
        cluster.run(pod("db"), "fast", 10, "a");
        cluster.report("a", 100);
        step(&mut cluster);
        cluster.report("a", 70);
        cluster.wait(29);
        assert_eq!(cluster.room("fast", "a"), 70, "the fall may be for the 30Gi that are in flight");
        cluster.wait(1);
        assert_eq!(cluster.room("fast", "a"), 40);
        assert_eq!(cluster.pools(), ["ssd 80 fast"]);
    }
}

#[test]
fn a_refusal_is_not_repeated_while_nothing_changes() {
    let mut cluster = refused();
    cluster.wait(14 * 60);
    assert_eq!(cluster.verdict(&pod("db")), "driver-refused no-space");
    assert_eq!(cluster.problems(), ["DriverRefused db-data"]);
    assert_eq!(cluster.room("fast", "a"), 39);
    assert_eq!(cluster.verdict(&asking(&[("fast", 20), ("fast", 20)])), "driver-refused no-space");
}

#[test]
fn a_refusal_ends_with_a_new_report_an_erased_volume_or_in_the_end_by_itself() {
    let changes: [Step; 3] = [|it| it.report("a", 99), |it| it.delete(VOLUMES, "pv-old-data"), |it| it.wait(15 * 60)];
    for change in changes {
        let mut cluster = refused();
        cluster.wait(6);
        assert_eq!(cluster.filter(&pod("db")), "driver-refused no-space");
        change(&mut cluster);
        cluster.wait(2);
        assert!(cluster.writes.contains(&"wake db-data".into()), "{:?}", cluster.writes);
        assert_eq!(cluster.verdict(&pod("db")), "ok no-space");
    }
}

#[test]
fn a_refusal_that_may_be_older_than_the_report_lasts_only_seconds() {
    let mut cluster = Cluster::topolvm(&[50]);
    cluster.place(pod("db"), "fast", 40, "a");
    cluster.wait(1);
    cluster.report("a", 100);
    unpin(&mut cluster, "db-data");
    assert_eq!(cluster.verdict(&pod("db")), "driver-refused");
    cluster.wait(5);
    assert_eq!(cluster.verdict(&pod("db")), "ok");
}

#[test]
fn a_tenant_who_unpins_a_claim_closes_the_pool_to_no_other_namespace() {
    let mut cluster = refused();
    assert_eq!(cluster.verdict(&pod_with("shop/db", &[claim("template", "fast", 40)])), "ok no-space");
}

#[test]
fn a_drivers_refusal_drops_the_size_to_its_lower_bound() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.place(pod("one"), "fast", 30, "a");
    cluster.place(pod("two"), "fast", 60, "a");
    // Foreign use, which looks just like the first claim's volume.
    cluster.report("a", 70);
    unpin(&mut cluster, "two-data");
    assert_eq!(cluster.room("fast", "a"), 40);
}

/// The driver has refused the pod on `a`, and its offer has been read. Returns what the watch has yet to show.
fn refused_unseen(cluster: &mut Cluster) -> [(Kind, Key, Object); 2] {
    cluster.wait(1);
    let pod = cluster.submit(pod("db"), "fast", 60);
    let unpinned = cluster.get(CLAIMS, "db-data");
    cluster.filter(&pod);
    let unseen = [unpinned.clone().pinned_to("a"), unpinned].map(|claim| cluster.put_unseen(claim));
    cluster.edit(PODS, "db", |pod| pod.unschedulable("provisioning failed"));
    cluster.wait(2);
    unseen
}

#[test]
fn a_refusal_that_is_heard_of_late_yields_to_a_change_since_its_offer() {
    let mut cluster = Cluster::topolvm(&[100]);
    let unseen = refused_unseen(&mut cluster);
    cluster.report("a", 90);
    cluster.wait(1);
    unseen.into_iter().for_each(|(kind, key, claim)| cluster.state.put(kind, key, claim, cluster.now));
    assert_eq!(cluster.verdict(&cluster.get(PODS, "db")), "driver-refused");
    cluster.wait(6);
    assert_eq!(cluster.verdict(&cluster.get(PODS, "db")), "ok");
}

#[test]
fn a_refused_pin_that_is_heard_of_late_leaves_the_next_offer_open() {
    let mut cluster = Cluster::topolvm(&[100, 100]);
    let unseen = refused_unseen(&mut cluster);
    assert_eq!(cluster.filter(&cluster.get(PODS, "db")), "ok ok");
    unseen.into_iter().for_each(|(kind, key, claim)| cluster.state.put(kind, key, claim, cluster.now));
    assert_eq!(cluster.room("fast", "b"), 40);
}
