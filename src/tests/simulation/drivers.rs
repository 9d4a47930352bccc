//! What drivers refuse, and what their settings change.

use super::*;
use crate::tests::kit::drivers::{longhorn_node, longhorn_setting, lvmd_config};

fn with_spec(class: &str, spec: Value) -> Json {
    pod_with("new", &[claim("template", class, 10).spec(spec)])
}

fn local_path_config(config: Value) -> Json {
    object("v1", "ConfigMap", "local-path-storage/local-path-config")
        .with(json!({"data": {"config.json": config.to_string()}}))
}

#[test]
fn topolvm_clones_only_thin_volumes() {
    let mut cluster = cluster(&[100]);
    cluster.settle(pod("db"), 10, "a");
    let clone = with_spec("fast", json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": "db-data"}}));
    assert_eq!(cluster.judge(clone.clone()), "unknown");
    for (provisioning, expected) in [("thin", "yes"), ("thick", "no claim")] {
        cluster.put(lvmd_config(provisioning));
        assert_eq!(cluster.judge(clone.clone()), expected);
    }
}

#[test]
fn a_logical_volume_that_nothing_refers_to_is_leaked_once_it_is_no_longer_young() {
    let mut cluster = cluster(&[100]);
    cluster.settle(pod("db"), 10, "a");
    for name in ["pv-db-data", "pvc-left"] {
        cluster.put(global("topolvm.io/v1", "LogicalVolume", name).spec(json!({"nodeName": "a", "size": "10Gi"})));
    }
    assert_eq!(cluster.findings(), [""; 0]);
    cluster.wait(600);
    assert_eq!(cluster.findings(), ["VolumeLeaked/logicalvolumes/pvc-left"]);
}

#[test]
fn local_path_serves_only_the_nodes_that_have_a_path() {
    let mut cluster = Cluster::configured("classes: {paths: {poolSize: 100Gi}}", &[0, 0]);
    cluster.put(class("paths", "rancher.io/local-path", json!({})));
    let paths = json!([{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": ["/data"]}, {"node": "b", "paths": []}]);
    let config = local_path_config(json!({"nodePathMap": paths}));
    cluster.put(config.clone().meta(json!({"namespace": "tenant"})));
    assert_eq!(cluster.verdict(&asking(&[("paths", 10)])), "ok ok");
    cluster.put(config);
    assert_eq!(cluster.verdict(&asking(&[("paths", 10)])), "ok not-served");
}

#[test]
fn local_path_makes_a_volume_for_many_nodes_only_on_a_shared_file_system() {
    let mut cluster = cluster(&[100]);
    cluster.put(class("paths", "rancher.io/local-path", json!({})));
    let shared = with_spec("paths", json!({"accessModes": ["ReadWriteMany"]}));
    assert_eq!(cluster.judge(shared.clone()), "no claim");
    cluster.put(local_path_config(json!({"sharedFileSystemPath": "/nfs"})));
    assert_ne!(cluster.judge(shared), "no claim");
}

#[test]
fn openebs_lvm_mounts_a_volume_for_one_pod_unless_it_is_shared() {
    for (shared, expected) in [("no", "no claim-in-use"), ("yes", "yes")] {
        let lvm = class("lvm", "local.csi.openebs.io", json!({"volgroup": "vg", "shared": shared}));
        let mut cluster = Cluster::new("", [node("a"), lvm_node("a", &[group("vg", 100, 100)]), lvm]);
        cluster.run(pod("db"), "lvm", 10, "a");
        assert_eq!(cluster.judge(pod("backup").using(&["db-data"])), expected);
    }
}

#[test]
fn longhorns_settings_say_how_many_nodes_and_zones_a_volume_needs() {
    const DEGRADED: &str = "allow-volume-creation-with-degraded-availability";
    let verdict = |settings: &[(&str, &str)]| {
        let nodes = ["a", "b"].map(|name| [node(name), longhorn_node(name).with_disk("disk", 100 * GI, &[])]);
        let settings = settings.iter().map(|(name, value)| longhorn_setting(name, value));
        let class = class("longhorn", "driver.longhorn.io", json!({}));
        Cluster::new("", nodes.into_iter().flatten().chain(settings).chain([class]))
            .admission(&[asking(&[("longhorn", 10)])])
    };
    let (whole, two) = ((DEGRADED, "false"), ("default-replica-count", r#"{"v1":"2","v2":"3"}"#));
    assert_eq!(verdict(&[]), "yes");
    assert_eq!(verdict(&[whole]), "no");
    assert_eq!(verdict(&[whole, ("replica-soft-anti-affinity", "true")]), "yes");
    assert_eq!(verdict(&[whole, two]), "yes");
    assert_eq!(verdict(&[whole, two, ("replica-zone-soft-anti-affinity", "false")]), "no");
}

#[test]
fn a_volume_of_azures_that_fails_over_needs_space_on_its_new_node() {
    const DRIVER: &str = "localdisk.csi.acstor.io";
    for (mode, expected) in [("availability", "no-space ok"), ("durability", "volume-elsewhere volume-elsewhere")] {
        let nodes = [("a", 100), ("b", 10), ("c", 100)];
        let nodes = nodes.map(|(name, gib)| [node(name), capacity(name, "nvme", (HOSTNAME, name), gib)]);
        let mut cluster = Cluster::new("", nodes.into_iter().flatten().chain([class("nvme", DRIVER, json!({}))]));
        cluster.place(pod("db"), "nvme", 50, "a");
        let attributes =
            json!({format!("{DRIVER}/selected-initial-node"): "a", format!("{DRIVER}/failover-mode"): mode});
        cluster.provision_as("db-data", |it| {
            it.spec(json!({"nodeAffinity": null, "csi": {"volumeAttributes": attributes}}))
        });
        cluster.delete(NODES, "a");
        cluster.wait(600);
        assert_eq!(cluster.filter(&pod("db")), expected);
        cluster.edit(PODS, "db", |pod| pod.bound_to("c"));
        cluster.wait(60);
        assert_eq!(cluster.open_offers(), 0);
    }
}
