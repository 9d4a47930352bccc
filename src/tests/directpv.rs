//! DirectPV: a pool for each drive, and exact reports.

use super::kit::drivers::{DIRECTPV_NODE, drive};
use super::*;

const UID: &str = "00000000-0000-4000-8000-000000000001";

fn cluster(parameters: Value, drives: &[u64]) -> Cluster {
    let drives = drives.iter().enumerate().map(|(at, gib)| drive("a", &format!("sd{at}"), gib * GI, &[]));
    let others = [node("a").label(DIRECTPV_NODE, "a"), class("direct", "directpv-min-io", parameters)];
    Cluster::new("", drives.chain(others))
}

fn verdict(cluster: &mut Cluster, sizes: &[u64]) -> String {
    cluster.verdict(&asking(&Vec::from_iter(sizes.iter().map(|gib| ("direct", *gib)))))
}

#[test]
fn one_drive_must_hold_a_volume_and_the_driver_takes_the_roomiest_in_any_order() {
    assert_eq!(cluster(json!({}), &[300, 300]).room("direct", "a"), 300);
    assert_eq!(verdict(&mut cluster(json!({}), &[100, 60]), &[50, 90]), "no-space");
    assert_eq!(verdict(&mut cluster(json!({}), &[100, 95]), &[50, 90]), "ok");
    assert_eq!(
        [16, 17].map(|count| verdict(&mut cluster(json!({}), &[100; 16]), &vec![90; count])),
        ["ok", "no-space"]
    );
}

#[test]
fn only_a_ready_drive_with_the_classs_labels_takes_a_volume() {
    let large = || drive("a", "large", 900 * GI, &[]).label("directpv.min.io/access-tier", "Hot");
    let variants = [
        (large(), 900, 0),
        (large().label("directpv.min.io/access-tier", "Cold"), 0, 0),
        (large().spec(json!({"unschedulable": true})), 0, 0),
        (large().terminating(), 0, 0),
        (large().with(json!({"status": {"status": "Lost"}})), 0, 1),
    ];
    for (drive, room, broken) in variants {
        let mut cluster = cluster(json!({"directpv.min.io/access-tier": "Hot"}), &[100]);
        cluster.put(drive.clone());
        let findings = cluster.findings().iter().filter(|it| it.starts_with("PoolBroken")).count();
        assert_eq!((cluster.room("direct", "a"), findings), (room, broken), "{drive:?}");
    }
}

#[test]
fn a_volume_counts_once_whether_its_drive_or_its_pv_is_heard_of_first() {
    let name = format!("pvc-{UID}");
    let carve: &dyn Fn(&mut Cluster) = &|it| it.put(drive("a", "sd0", 100 * GI, &[(&name, 70 * GI)]));
    let provision: &dyn Fn(&mut Cluster) = &|it| it.provision_as("data", |pv| pv.meta(json!({"name": name})));
    for steps in [[carve, provision], [provision, carve]] {
        let mut cluster = cluster(json!({}), &[100]);
        cluster.put(claim("data", "direct", 70).meta(json!({"uid": UID})).pinned_to("a"));
        for step in steps {
            step(&mut cluster);
            assert_eq!(cluster.room("direct", "a"), 30);
        }
        cluster.restart();
        assert_eq!((cluster.room("direct", "a"), cluster.pools()), (30, vec!["a-sd0 100 direct".into()]));
    }
}

#[test]
fn a_claim_id_allows_one_volume_to_a_drive() {
    let mut cluster = cluster(json!({"directpv.min.io/volume-claim-id": "minio"}), &[100; 4]);
    assert_eq!([4, 5].map(|count| verdict(&mut cluster, &vec![1; count])), ["ok", "no-space"]);
    let outlook = |replicas| {
        cluster.outlook(&[stateful_set("minio", replicas, bare_pod("minio"), &[("direct", 1); 2])], json!({}))
    };
    assert_eq!([2, 3].map(outlook), ["yes", "no"]);
    cluster.put(drive("a", "sd0", 100 * GI, &[]).label("directpv.min.io/volume-claim-id-minio", "true"));
    cluster.place(pod("db"), "direct", 1, "a");
    assert_eq!([2, 3].map(|count| verdict(&mut cluster, &vec![1; count])), ["ok", "no-space"]);
}
