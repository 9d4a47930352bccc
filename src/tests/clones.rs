//! A clone or a restore goes to its source's node where the driver needs that.

use super::*;

const AT_SOURCE: &str = "volume-elsewhere ok";
const SNAPSHOT_API: &str = "snapshot.storage.k8s.io/v1";

fn copy_of(kind: &str, name: &str, gib: u64) -> Json {
    pod_with("copy", &[claim("it", "fast", gib).spec(json!({"dataSource": {"kind": kind, "name": name}}))])
}

/// `db` has 40Gi on node `b`, and the snapshot `nightly`.
fn with_source(config: &str) -> Cluster {
    let mut cluster = Cluster::configured(config, &[100, 100]);
    cluster.run(pod("db"), "fast", 40, "b");
    let snapshot = object(SNAPSHOT_API, "VolumeSnapshot", "nightly")
        .spec(json!({"source": {"persistentVolumeClaimName": "db-data"}}))
        .with(json!({"status": {"boundVolumeSnapshotContentName": "content"}}));
    cluster.put(snapshot);
    cluster
}

fn content(source: Value) -> Json {
    object(SNAPSHOT_API, "VolumeSnapshotContent", "content").spec(json!({"source": source}))
}

#[test]
fn a_clone_goes_to_its_source_and_the_reason_says_if_that_is_full() {
    let mut cluster = with_source("");
    assert_eq!(cluster.verdict(&copy_of("PersistentVolumeClaim", "db-data", 60)), AT_SOURCE);
    assert_eq!(
        cluster.reasons(&copy_of("PersistentVolumeClaim", "db-data", 61)),
        [
            "claim copy-data must be made on node b, which holds its source",
            "not enough free space for 61Gi of class fast (claim copy-data) on the node that holds the source"
        ]
    );
}

#[test]
fn a_restore_follows_the_volumes_handle_and_not_a_new_claim_of_its_name() {
    for source in [json!({"volumeHandle": "pv-db-data"}), json!({"snapshotHandle": "pv-db-data@nightly"})] {
        let mut cluster = with_source("");
        assert_eq!(cluster.verdict(&copy_of("VolumeSnapshot", "nightly", 40)), AT_SOURCE);
        cluster.put(content(source));
        cluster.put(claim("db-data", "fast", 1).meta(json!({"uid": "second"})).pinned_to("a"));
        assert_eq!(cluster.verdict(&copy_of("VolumeSnapshot", "nightly", 40)), AT_SOURCE);
    }
}

#[test]
fn a_logical_volume_leads_to_a_snapshot_whose_source_is_gone() {
    let mut cluster = with_source("");
    cluster.put(content(json!({"volumeHandle": "pv-db-data"})).with(json!({"status": {"snapshotHandle": "snap"}})));
    let logical = object("topolvm.io/v1", "LogicalVolume", "snap");
    cluster.put(logical.spec(json!({"nodeName": "b"})).with(json!({"status": {"volumeID": "snap"}})));
    cluster.delete(CLAIMS, "db-data");
    cluster.delete(VOLUMES, "pv-db-data");
    assert_eq!(cluster.verdict(&copy_of("VolumeSnapshot", "nightly", 40)), AT_SOURCE);
    cluster.delete(NODES, "b");
    let reasons = cluster.reasons(&copy_of("VolumeSnapshot", "nightly", 40));
    assert_eq!(reasons, ["claim copy-data has its source on a node that is gone"]);
}

#[test]
fn a_missing_source_is_undecided_and_a_populator_is_none() {
    let mut cluster = with_source("");
    for kind in ["PersistentVolumeClaim", "VolumeSnapshot"] {
        assert_eq!(cluster.verdict(&copy_of(kind, "missing", 1)), "undecided undecided");
    }
    assert_eq!(cluster.verdict(&copy_of("VolumeImportSource", "missing", 1)), "ok ok");
}

#[test]
fn the_configuration_overrides_what_is_known_of_the_driver() {
    let clone = copy_of("PersistentVolumeClaim", "db-data", 1);
    assert_eq!(with_source("restoreOnSourceNode: false").verdict(&clone), "ok ok");
}

#[test]
fn an_unknown_driver_of_local_volumes_clones_in_place_unless_it_is_configured_not_to() {
    for (config, expected) in [("", AT_SOURCE), ("restoreOnSourceNode: false", "ok ok")] {
        let mut cluster = with_source(config);
        cluster.put(class("fast", "csi.example.com", json!({})));
        assert_eq!(cluster.verdict(&copy_of("PersistentVolumeClaim", "db-data", 1)), expected);
    }
}
