//! Longhorn: a pool for each disk, put together from nodes, replicas and settings.

use super::kit::drivers::{longhorn_node, longhorn_replica, longhorn_setting};
use super::*;

const LONGHORN: &str = "driver.longhorn.io";
const DEGRADED: &str = "allow-volume-creation-with-degraded-availability";

/// Nodes `a`, `b` and so on, each with a disk `d` unless its size is 0.
fn cluster(disks: &[u64]) -> Cluster {
    let of_node = |(name, gib): (&&str, &u64)| {
        [node(name), if *gib == 0 { longhorn_node(name) } else { longhorn_node(name).with_disk("d", gib * GI, &[]) }]
    };
    let classes = [
        class("local", LONGHORN, json!({"dataLocality": "strict-local", "numberOfReplicas": "1"})),
        class("double", LONGHORN, json!({"numberOfReplicas": "2"})),
    ];
    Cluster::new("", NODE_NAMES.iter().zip(disks).flat_map(of_node).chain(classes))
}

fn without_affinity(volume: Json) -> Json {
    volume.spec(json!({"nodeAffinity": null}))
}

#[test]
fn a_disks_room_follows_its_reserve_its_replicas_and_the_settings() {
    let mut cluster = cluster(&[100]);
    let host = longhorn_node("a").with_disk("d", 100 * GI, &[("old", 30 * GI)]).with_disk("e", 20 * GI, &[]);
    let host = host.spec(json!({"disks": {"d": {"storageReserved": 10 * GI}}}));
    let with_available =
        |gib: u64| host.clone().with(json!({"status": {"diskStatus": {"d": {"storageAvailable": gib * GI}}}}));
    for (object, room) in [
        (host.clone(), 60),
        (longhorn_replica("old", "a", "d", 30 * GI), 60),
        (longhorn_replica("new", "a", "d", 25 * GI), 35),
        (longhorn_setting("storage-over-provisioning-percentage", "200"), 125),
        (longhorn_setting("storage-over-provisioning-percentage", "900").meta(json!({"namespace": "tenant"})), 125),
        (with_available(26), 125),
        (with_available(25), 40),
        (longhorn_setting("storage-minimal-available-percentage", "10"), 125),
    ] {
        cluster.put(object.clone());
        assert_eq!(cluster.room("local", "a"), room, "{object:?}");
    }
    cluster.delete("replicas.longhorn.io", "new-r-a");
    cluster.delete_unseen("settings.longhorn.io", "storage-over-provisioning-percentage");
    cluster.list("settings.longhorn.io");
    assert_eq!(cluster.room("local", "a"), 60);
}

#[test]
fn a_disk_must_be_open_and_have_the_classs_tags_and_engine() {
    let denied = |condition| json!([{"type": condition, "status": "False"}]);
    let tagged = json!({"spec": {"tags": ["storage"], "disks": {"d": {"tags": ["ssd", "fast"]}}}});
    for (parameters, patch, room) in [
        (json!({}), json!({"spec": {"allowScheduling": false}}), 0),
        (json!({}), json!({"spec": {"disks": {"d": {"evictionRequested": true}}}}), 0),
        (json!({}), json!({"status": {"conditions": denied("Ready")}}), 0),
        (json!({}), json!({"status": {"diskStatus": {"d": {"conditions": denied("Schedulable")}}}}), 0),
        (json!({}), tagged.clone(), 100),
        (json!({"diskSelector": "ssd,fast", "nodeSelector": "storage"}), tagged.clone(), 100),
        (json!({"diskSelector": "ssd,nvme"}), tagged.clone(), 0),
        (json!({"nodeSelector": "ssd"}), tagged.clone(), 0),
        (json!({"dataEngine": "v2"}), json!({}), 0),
        (json!({"dataEngine": "v2"}), json!({"spec": {"disks": {"d": {"diskType": "block"}}}}), 100),
    ] {
        let mut cluster = cluster(&[100]);
        cluster.edit(CLASSES, "local", |class| class.with(json!({"parameters": parameters})));
        cluster.edit("nodes.longhorn.io", "a", |node| node.with(patch.clone()));
        assert_eq!(cluster.room("local", "a"), room, "{parameters} {patch}");
    }
}

#[test]
fn a_strict_local_volume_counts_on_its_claims_node_until_it_is_first_attached() {
    let mut cluster = cluster(&[100, 100]);
    cluster.place(pod("db"), "local", 70, "a");
    cluster.provision_as("db-data", without_affinity);
    cluster.wait(120);
    assert_eq!((cluster.room("local", "a"), cluster.verdict(&pod("db"))), (30, "ok volume-elsewhere".into()));
    cluster.put(longhorn_replica("pv-db-data", "a", "d", 70 * GI));
    assert_eq!(cluster.room("local", "a"), 30);
    cluster.put(longhorn_node("a").with_disk("d", 100 * GI, &[("pv-db-data", 70 * GI)]));
    assert_eq!(cluster.room("local", "a"), 30);
}

#[test]
fn any_node_attaches_a_replicated_volume_if_enough_nodes_have_a_disk_for_it() {
    let mut cluster = cluster(&[300, 100, 0]);
    assert_eq!(["a", "c"].map(|node| cluster.room("double", node)), [300, 300]);
    cluster.put(longhorn_setting(DEGRADED, "false"));
    assert_eq!(["a", "c"].map(|node| cluster.room("double", node)), [100, 100]);
    assert!(cluster.reasons(&asking(&[("double", 101)]))[0].starts_with("too few nodes"));
}

#[test]
fn replicas_count_on_every_disk_until_their_own_are_known() {
    let mut cluster = cluster(&[100, 100, 100]);
    let verdicts = |cluster: &mut Cluster| ["local", "double"].map(|class| cluster.verdict(&asking(&[(class, 50)])));
    cluster.place(pod("db"), "double", 70, "a");
    assert_eq!(verdicts(&mut cluster), ["on-offer on-offer on-offer", "ok ok ok"]);
    cluster.provision_as("db-data", without_affinity);
    assert_eq!(verdicts(&mut cluster)[0], "on-offer on-offer on-offer");
    ["b", "c"].into_iter().for_each(|node| cluster.put(longhorn_replica("pv-db-data", node, "d", 70 * GI)));
    assert_eq!(verdicts(&mut cluster), ["ok no-space no-space", "ok ok ok"]);
    assert_eq!(cluster.verdict(&pod("db")), "ok ok ok");
}

#[test]
fn a_plan_charges_each_replica_and_puts_none_on_a_lost_node() {
    let mut cluster = cluster(&[100, 100, 100]);
    cluster.put(longhorn_setting(DEGRADED, "false"));
    let outlook = |replicas, options| {
        cluster.outlook(&[stateful_set("db", replicas, bare_pod("db"), &[("double", 50)])], options)
    };
    assert_eq!([outlook(3, json!({})), outlook(4, json!({}))], ["yes", "no"]);
    assert_eq!([2, 3].map(|replicas| outlook(replicas, json!({"lose": ["a"]}))), ["yes", "no"]);
    assert_eq!(outlook(4, json!({"add": ["1:a"]})), "yes");
}

#[test]
fn strict_local_with_two_replicas_is_refused() {
    let mut cluster = cluster(&[100, 100]);
    cluster.edit(CLASSES, "local", |class| class.with(json!({"parameters": {"numberOfReplicas": "2"}})));
    assert_eq!(cluster.judge(asking(&[("local", 1)])), "no claim");
}

#[test]
fn a_growth_that_the_disk_shows_already_counts_once_and_a_volume_is_known_by_its_handle() {
    let mut cluster = cluster(&[100]);
    cluster.place(pod("db"), "local", 20, "a");
    cluster.provision_as("db-data", |volume| volume.spec(json!({"csi": {"volumeHandle": "restored"}})));
    cluster.edit(CLAIMS, "db-data", |claim| claim.requesting("80Gi"));
    for gib in [20, 80] {
        cluster.put(longhorn_node("a").with_disk("d", 100 * GI, &[("restored", gib * GI)]));
        assert_eq!((cluster.room("local", "a"), cluster.problems()), (20, vec![]));
    }
}

#[test]
fn a_volume_starts_afresh_in_a_plan_once_all_of_its_replicas_are_lost() {
    let mut cluster = cluster(&[100, 100, 10]);
    cluster.place(pod("db").bound_to("a"), "double", 60, "a");
    cluster.provision_as("db-data", without_affinity);
    ["a", "b"].into_iter().for_each(|node| cluster.put(longhorn_replica("pv-db-data", node, "d", 60 * GI)));
    assert_eq!(
        [json!(["a"]), json!(["a", "b"])].map(|lost| cluster.outlook(&[], json!({"lose": lost}))),
        ["yes", "no"]
    );
}
