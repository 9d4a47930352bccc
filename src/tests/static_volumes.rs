//! Static local PVs and local-path volumes have no report, but rules follow them.

use super::*;

#[test]
fn rules_follow_a_static_volume_from_the_moment_it_is_chosen() {
    let disks = ["a", "b"].map(|host| volume(host, "disks", 10, host).spec(json!({"local": {"path": "/mnt/disk"}})));
    let others = [node("a"), node("b"), class("disks", "kubernetes.io/no-provisioner", json!({}))];
    let mut cluster = Cluster::new("", disks.into_iter().chain(others));
    let [one, two] = ["one", "two"].map(|name| cluster.submit(replica(name), "disks", 10));
    assert_eq!(cluster.filter(&one), "ok ok");
    cluster.edit(VOLUMES, "a", |it| it.spec(json!({"claimRef": {"name": "one-data"}})));
    assert_eq!(cluster.open_offers(), 0);
    assert_eq!(cluster.verdict(&two), "anti-affinity ok");
    cluster.edit(CLAIMS, "one-data", |it| it.spec(json!({"volumeName": "a"})));
    cluster.delete(PODS, "one");
    cluster.wait(5);
    cluster.restart();
    assert_eq!(cluster.verdict(&two), "anti-affinity ok");
}

#[test]
fn rules_follow_a_local_path_claim_of_any_size_from_its_pin() {
    for provisioner in ["rancher.io/local-path", "cluster.local/my-local-path-provisioner", "openebs.io/local"] {
        let mut cluster = Cluster::new("", [node("a"), node("b"), class("path", provisioner, json!({}))]);
        cluster.place(replica("one"), "path", 30000, "a");
        let two = cluster.submit(replica("two"), "path", 30000);
        assert_eq!(cluster.verdict(&two), "anti-affinity ok", "{provisioner}");
    }
}

#[test]
fn an_unknown_provisioner_is_local_once_a_volume_of_it_is_tied_to_a_node() {
    let mut cluster = Cluster::new("", [node("a"), node("b"), class("odd", "csi.example.com", json!({}))]);
    cluster.place(replica("one"), "odd", 10, "a");
    let two = cluster.submit(replica("two"), "odd", 10);
    assert_eq!(cluster.verdict(&two), "ok ok");
    cluster.run(pod("other"), "odd", 10, "b");
    assert_eq!(cluster.verdict(&two), "anti-affinity ok");
}

#[test]
fn a_path_in_a_metered_class_takes_nothing_from_the_pool() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.place(pod("db"), "fast", 40, "a");
    cluster.provision_as("db-data", |it| it.spec(json!({"csi": null, "hostPath": {"path": "/data"}})));
    assert_eq!(cluster.room("fast", "a"), 100);
}

#[test]
fn a_volume_that_is_kept_for_a_claim_by_name_is_its_own_if_it_suits() {
    let (own, new) = ("ok volume-elsewhere", "no-space ok");
    for (change, expected) in [
        (json!({}), own),
        (json!({"storageClassName": "another"}), own),
        (json!({"capacity": {"storage": "79Gi"}}), new),
        (json!({"volumeMode": "Block"}), new),
        (json!({"accessModes": ["ReadOnlyMany"]}), new),
        (json!({"claimRef": {"uid": "an-earlier-claim"}}), new),
        (json!({"claimRef": {"namespace": "shop"}}), new),
    ] {
        let kept = volume("kept", "fast", 80, "a").spec(json!({"claimRef": {"name": "db-data"}})).spec(change.clone());
        let objects = [kept, claim("db-data", "fast", 80).meta(json!({"uid": "new"}))];
        for order in [[0, 1], [1, 0]] {
            let mut cluster = Cluster::topolvm(&[5, 200]);
            order.into_iter().for_each(|index| cluster.put(objects[index].clone()));
            assert_eq!(cluster.verdict(&pod("db")), expected, "{change}");
        }
    }
}

#[test]
fn a_volume_that_is_kept_for_a_claim_yet_to_come_is_neither_free_nor_being_freed() {
    let mut cluster = Cluster::topolvm(&[5]);
    let spec = json!({"claimRef": {"name": "later"}, "persistentVolumeReclaimPolicy": "Delete"});
    cluster.put(volume("kept", "fast", 80, "a").spec(spec));
    assert_eq!(cluster.verdict(&asking(&[("fast", 50)])), "no-space");
}

#[test]
fn a_volume_that_a_claim_names_is_available_to_no_other() {
    let mut cluster = Cluster::topolvm(&[5, 5]);
    cluster.put(claim("db-data", "fast", 80).spec(json!({"volumeName": "spare"})));
    cluster.put(volume("spare", "fast", 80, "a"));
    assert_eq!(cluster.verdict(&pod("db")), "ok volume-elsewhere");
    assert_eq!(cluster.verdict(&asking(&[("fast", 50)])), "no-space no-space");
    cluster.delete(CLAIMS, "db-data");
    assert_eq!(cluster.verdict(&asking(&[("fast", 50)])), "ok no-space");
}

#[test]
fn the_closest_static_volume_scores_best() {
    let disks = [("a", 900), ("b", 20), ("c", 50)].map(|(name, gib)| [node(name), volume(name, "disks", gib, name)]);
    let class = class("disks", "kubernetes.io/no-provisioner", json!({}));
    let mut cluster = Cluster::new("", disks.into_iter().flatten().chain([class]));
    let db = cluster.submit(pod("db"), "disks", 10);
    assert_eq!(cluster.scores(&db), [0, 10, 3]);
}
