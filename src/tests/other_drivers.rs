//! Drivers that publish capacity objects, and differ from the rest in one thing.

use super::*;
use crate::answers::config::Config;
use crate::answers::drain::DrainCheck;

fn cluster(provisioner: &str) -> Cluster {
    let of_node = |name| [node(name), capacity(name, "disks", (HOSTNAME, name), 500)];
    Cluster::new("", ["a", "b"].into_iter().flat_map(of_node).chain([class("disks", provisioner, json!({}))]))
}

#[test]
fn an_azure_volume_keeps_its_pod_on_the_node_that_has_its_data() {
    let mut cluster = cluster("localdisk.csi.acstor.io");
    cluster.place(pod("db"), "disks", 300, "a");
    let attributes = json!({"localdisk.csi.acstor.io/selected-initial-node": "a"});
    cluster
        .provision_as("db-data", |it| it.spec(json!({"nodeAffinity": null, "csi": {"volumeAttributes": attributes}})));
    cluster.edit(CLAIMS, "db-data", |claim| claim.annotation(SELECTED_NODE, Value::Null));
    assert_eq!((cluster.verdict(&pod("db")), cluster.room("disks", "a")), ("ok volume-elsewhere".into(), 200));
    cluster.edit(VOLUMES, "pv-db-data", |volume| volume.annotation("localdisk.csi.acstor.io/selected-node", "b"));
    assert_eq!(cluster.verdict(&pod("db")), "volume-elsewhere ok");
}

#[test]
fn a_kubevirt_volume_counts_by_its_request_until_the_report_has_had_its_say() {
    let mut cluster = cluster("kubevirt.io.hostpath-provisioner");
    cluster.place(pod("vm"), "disks", 100, "a");
    cluster.provision_as("vm-data", |volume| volume.spec(json!({"capacity": {"storage": "500Gi"}})));
    assert_eq!(cluster.room("disks", "a"), 400);
    cluster.put(capacity("a", "disks", (HOSTNAME, "a"), 490));
    cluster.wait(200);
    assert_eq!(cluster.room("disks", "a"), 490);
}

#[test]
fn equal_reports_of_groups_with_different_names_are_two_pools() {
    for (second, verdict) in [("one", "no-space"), ("two", "ok")] {
        let of_class = |(name, group)| {
            [
                class(name, "local.csi.openebs.io", json!({"volgroup": group})),
                capacity(name, name, (HOSTNAME, "a"), 100),
            ]
        };
        let mut cluster =
            Cluster::new("", [("x", "one"), ("y", second)].into_iter().flat_map(of_class).chain([node("a")]));
        assert_eq!(cluster.verdict(&asking(&[("x", 60), ("y", 60)])), verdict);
    }
}

#[test]
fn a_node_whose_kubelet_does_not_know_the_driver_gets_no_volume() {
    let mut cluster = Cluster::topolvm(&[100, 100, 100]);
    let registered = |name, drivers| global("storage.k8s.io/v1", "CSINode", name).spec(json!({"drivers": drivers}));
    cluster.put(registered("a", json!([{"name": "other"}])));
    cluster.put(registered("b", json!([{"name": "topolvm.io"}])));
    assert_eq!(cluster.verdict(&asking(&[("fast", 10)])), "no-driver ok ok");
    assert_eq!(cluster.findings(), ["DriverNotRegistered/driver/topolvm.io"]);
    cluster.put(class("paths", "rancher.io/local-path", json!({})));
    assert_eq!(cluster.verdict(&asking(&[("paths", 10)])), "ok ok ok");
}

#[test]
fn a_claim_of_a_mode_that_its_driver_refuses_can_never_run_and_holds_nothing() {
    let shared = |class| claim("db-data", class, 60).spec(json!({"accessModes": ["ReadWriteMany"]}));
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.put(shared("fast").pinned_to("a"));
    assert_eq!((cluster.judge(pod("db")), cluster.room("fast", "a")), ("no claim".into(), 100));

    for (config, expected) in [("", "no claim"), ("classes: {paths: {local: false}}", "yes")] {
        let mut cluster =
            Cluster::new(config, [node("a"), class("paths", "rancher.io/local-path", json!({})), shared("paths")]);
        assert_eq!(cluster.judge(pod("db")), expected);
    }
}

#[test]
fn a_local_volume_ties_its_pod_although_its_class_has_no_object() {
    let mut cluster = Cluster::topolvm(&[100, 100]);
    cluster.put(volume("disk", "manual", 20, "a").spec(json!({"local": {}, "claimRef": {"name": "db-0-data"}})));
    cluster.put(claim("db-0-data", "manual", 20).spec(json!({"volumeName": "disk"})));
    cluster.put(replica("db-0"));
    let sibling = cluster.submit(replica("db-1"), "fast", 10);
    assert_eq!(cluster.verdict(&sibling), "anti-affinity ok");
    let drain: DrainCheck = serde_json::from_value(json!({"node": "a"})).unwrap();
    assert_eq!(cluster.answer(&drain)["fits"], false);
}

#[test]
fn config_says_what_is_checked_and_why() {
    let mut cluster = cluster("linstor.csi.linbit.com");
    cluster.put(class("paths", "rancher.io/local-path", json!({})));
    cluster.put(class("early", "topolvm.io", json!({})).with(json!({"volumeBindingMode": "Immediate"})));
    let read = |class: &str, about: &str| {
        let answer = cluster.answer(&serde_json::from_value::<Config>(json!({"class": class})).unwrap());
        let conclusions = answer["classes"][0]["conclusions"].as_array().unwrap_or_else(|| panic!("{answer}"));
        let found = conclusions.iter().find(|it| it["about"] == about).unwrap();
        format!("{}, as {}", found["is"].as_str().unwrap(), found["because"].as_str().unwrap())
    };
    assert_eq!(read("paths", "space"), "not checked, as no capacity is reported, and no poolSize is set");
    assert!(read("early", "space").starts_with("not checked, as it binds immediately"));
    assert!(read("disks", "replicas").starts_with("1, in one sum for the cluster"));
}
