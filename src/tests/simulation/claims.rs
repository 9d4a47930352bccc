//! Claims that can never get a volume, and those that take an existing one.

use super::*;
use crate::tests::kit::drivers::lvmd_config;

/// What is wrong with the claim, or the verdict if nothing is.
fn fault(cluster: &mut Cluster, claim: Json) -> String {
    cluster.put(claim.meta(json!({"name": "new-data"})));
    cluster.put(pod("new"));
    let answer = cluster.explain("new");
    [(PODS, "new"), (CLAIMS, "new-data")].into_iter().for_each(|(kind, name)| cluster.delete(kind, name));
    let reason = answer["obstacles"][0]["reason"].as_str();
    reason.unwrap_or(answer["verdict"].as_str().unwrap()).trim_start_matches("claim new-data ").into()
}

fn with_static_class(cluster: &mut Cluster) {
    cluster.put(class("disks", "kubernetes.io/no-provisioner", json!({})));
    for (name, gib) in [("small", 10), ("large", 100)] {
        cluster.put(volume(name, "disks", gib, "a").spec(json!({"local": {}})).phase("Available"));
    }
}

#[test]
fn what_the_pv_controller_and_the_provisioner_refuse() {
    let mut cluster = cluster(&[100]);
    with_static_class(&mut cluster);
    cluster.put(volume("theirs", "disks", 50, "a").spec(json!({"claimRef": {"namespace": "other", "name": "data"}})));
    let (fast, disks) = (|| claim("any", "fast", 20), || claim("any", "disks", 20));
    for (claim, expected) in [
        (fast(), "yes"),
        (fast().terminating(), "is being deleted"),
        (fast().spec(json!({"volumeName": "gone"})).phase("Lost"), "is Lost: it no longer has volume gone"),
        (fast().spec(json!({"volumeName": "typo"})), "names volume typo, which does not exist"),
        (disks().spec(json!({"volumeName": "large"})), "yes"),
        (disks().spec(json!({"volumeName": "small"})), "names volume small, which has only 10Gi"),
        (disks().spec(json!({"volumeName": "theirs"})), "names volume theirs, which belongs to claim other/data"),
        (fast().spec(json!({"volumeName": "large"})), "names volume large, which is of another class"),
        (
            disks().spec(json!({"volumeName": "large", "volumeMode": "Block"})),
            "names volume large, which has other modes or attributes",
        ),
        (fast().pinned_to("z"), "was to get its volume on node z, which is gone"),
        (claim("any", "typo", 1), "is of class typo, which does not exist"),
        (claim("any", "", 1), "has no class, and no Available volume matches it"),
        (
            fast().spec(json!({"storageClassName": null})),
            "has no class, and none is the default, and no Available volume matches it",
        ),
        (
            fast().spec(json!({"selector": {}})),
            "matches no Available volume, and provisioners refuse a claim with a selector",
        ),
        (disks(), "yes"),
        (claim("any", "disks", 101), "matches no Available volume, and class disks has no provisioner"),
    ] {
        assert_eq!(fault(&mut cluster, claim), expected);
    }
}

#[test]
fn a_clone_or_a_restore_needs_a_source_that_the_provisioner_takes() {
    let mut cluster = cluster(&[100, 100]);
    cluster.settle(pod("db"), 30, "a");
    cluster.put(lvmd_config("thin"));
    cluster.put(claim("unbound", "fast", 1));
    let snapshot = |name| {
        object("snapshot.storage.k8s.io/v1", "VolumeSnapshot", name)
            .spec(json!({"source": {"persistentVolumeClaimName": "db-data"}}))
    };
    cluster.put(snapshot("good").with(json!({"status": {"readyToUse": true, "restoreSize": "30Gi"}})));
    cluster.put(snapshot("failed").with(json!({"status": {"readyToUse": false, "error": {"message": "full"}}})));
    let (clone, restore) = ("PersistentVolumeClaim", "VolumeSnapshot");
    for (kind, source, gib, mode, expected) in [
        (clone, "db-data", 30, "Filesystem", "yes"),
        (clone, "db-data", 20, "Filesystem", "is to be filled from claim db-data, which is larger, at 30Gi"),
        (clone, "db-data", 30, "Block", "is to be filled from claim db-data, which has another volumeMode"),
        (clone, "unbound", 30, "Filesystem", "is to be filled from claim unbound, which has no volume"),
        (clone, "typo", 30, "Filesystem", "is to be filled from claim typo, which does not exist"),
        (clone, "db-data", 80, "Filesystem", "must be made on node a, which holds its source"),
        (restore, "good", 30, "Filesystem", "yes"),
        (restore, "good", 20, "Filesystem", "is to be filled from snapshot good, which is larger, at 30Gi"),
        (
            restore,
            "failed",
            30,
            "Filesystem",
            "is to be filled from snapshot failed, which has failed or is being deleted",
        ),
        (restore, "typo", 30, "Filesystem", "is to be filled from snapshot typo, which does not exist"),
        ("Backup", "nightly", 30, "Filesystem", "unknown"),
    ] {
        let claim = claim("any", "fast", gib)
            .spec(json!({"volumeMode": mode, "dataSourceRef": {"kind": kind, "name": source}}));
        assert_eq!(fault(&mut cluster, claim), expected);
    }
}

#[test]
fn each_claim_needs_an_available_volume_of_its_own_on_the_node() {
    let mut cluster = cluster(&[100, 100]);
    with_static_class(&mut cluster);
    assert_eq!(cluster.judge(asking(&[("disks", 100), ("disks", 10)])), "yes");
    assert_eq!(cluster.judge(asking(&[("disks", 20), ("disks", 20)])), "no no-volume no-volume");
    cluster.occupy("busy", 8, "a");
    assert_eq!(cluster.judge(asking(&[("disks", 10)]).needing_cpus(1)), "no no-volume resources");
}

#[test]
fn an_immediate_claim_is_stuck_once_it_is_no_longer_young() {
    let mut cluster = cluster(&[100]);
    cluster.edit(CLASSES, "fast", |class| class.with(json!({"volumeBindingMode": "Immediate"})));
    let made_at = |time: &str, gib| claim("any", "fast", gib).meta(json!({"creationTimestamp": time}));
    assert_eq!(fault(&mut cluster, made_at("2029-12-31T23:59:00Z", 20)), "unknown");
    assert!(fault(&mut cluster, made_at("2029-12-31T23:59:00Z", 200)).starts_with("not enough free space"));
    assert!(
        fault(&mut cluster, made_at("2029-12-31T23:00:00Z", 20)).starts_with("binds immediately but has no volume")
    );
}

#[test]
fn a_claim_for_one_pod_is_not_shared() {
    let mut cluster = cluster(&[100]);
    cluster.settle(pod("db"), 10, "a");
    assert_eq!(cluster.judge(pod("backup").using(&["db-data"])), "yes");
    cluster.edit(CLAIMS, "db-data", |claim| claim.spec(json!({"accessModes": ["ReadWriteOncePod"]})));
    assert_eq!(cluster.judge(pod("backup").using(&["db-data"])), "no claim-in-use");
}

#[test]
fn a_pod_that_names_its_node_needs_claims_that_have_a_volume_there() {
    let mut cluster = cluster(&[100, 100]);
    cluster.settle(pod("db"), 10, "a");
    assert_eq!(
        ["a", "b"].map(|node| cluster.judge(pod("backup").using(&["db-data"]).bound_to(node))),
        ["yes", "no volume-elsewhere"]
    );
    assert_eq!(cluster.judge(asking(&[("fast", 20)]).bound_to("a")), "no claim");
    assert_eq!(cluster.judge(pod("backup").using(&["db-data"]).bound_to("b").phase("Running")), "yes");
}

#[test]
fn a_pin_is_overdue_after_ten_minutes() {
    let mut cluster = cluster(&[100]);
    cluster.place(pod("db"), "fast", 10, "a");
    cluster.wait(590);
    assert_eq!(cluster.findings(), [""; 0]);
    cluster.wait(20);
    assert_eq!(cluster.findings(), ["VolumeNeverMade/node/a"]);
    let following = cluster.answer(&Doctor::default())["findings"][0]["consequences"].take();
    assert_eq!(column(&following, "id"), ["VolumeNeverMade/claim/default/db-data", "PodCannotRun/pod/default/db"]);
}

#[test]
fn a_resize_cannot_finish_if_the_pool_lacks_the_difference() {
    let mut cluster = cluster(&[100]);
    cluster.settle(pod("db"), 30, "a");
    cluster.settle(pod("other"), 40, "a");
    for (size, is_blocked) in [("60Gi", false), ("61Gi", true)] {
        cluster.edit(CLAIMS, "db-data", |claim| claim.requesting(size));
        assert_eq!(cluster.findings().contains(&"ResizeCannotFinish/claim/default/db-data".into()), is_blocked);
    }
}

#[test]
fn giving_up_a_lost_volume_is_advised_only_if_the_pod_would_then_run() {
    for (free, expected) in [(50, "delete claim default/db-data"), (49, "no node could take the pod")] {
        let mut cluster = cluster(&[100, free]);
        cluster.settle(pod("db"), 50, "a");
        [(NODES, "a"), (PODS, "db")].into_iter().for_each(|(kind, name)| cluster.delete(kind, name));
        cluster.put(pod("db"));
        let advice = cluster.explain("db")["advice"].to_string();
        assert!(advice.contains(expected), "{advice}");
    }
}
