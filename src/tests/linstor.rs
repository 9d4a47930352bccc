//! LINSTOR: replicas, and capacity objects that are sums.

use super::*;

fn drbd(name: &str, count: u32, remote: &str) -> Json {
    let parameters = json!({"linstor.csi.linbit.com/PlacementCount": count.to_string(), "storagePool": "thick", "allowRemoteVolumeAccess": remote});
    class(name, "linstor.csi.linbit.com", parameters)
}

/// Nodes `a` and `b` are in one zone, and the others in another.
fn cluster(classes: &[Json], reports: &[u64]) -> Cluster {
    let mut cluster = Cluster::new("", []);
    for (at, (name, gib)) in NODE_NAMES.iter().zip(reports).enumerate() {
        cluster.put(node(name).label(ZONE, &format!("z{}", at / 2)));
        for class in classes.iter().map(|class| class.0["metadata"]["name"].as_str().unwrap()) {
            cluster.put(capacity(&format!("{class}-{name}"), class, (HOSTNAME, name), *gib));
        }
    }
    classes.iter().for_each(|class| cluster.put(class.clone()));
    cluster
}

#[test]
fn with_remote_access_all_reports_are_one_sum_that_pays_for_each_replica() {
    let mut cluster = cluster(&[drbd("single", 1, "true"), drbd("double", 2, "true")], &[300, 300, 300]);
    assert_eq!((cluster.pools(), cluster.room("double", "c")), (vec!["double 300 double,single".into()], 150));
    cluster.place(pod("db"), "double", 100, "a");
    assert_eq!(cluster.room("single", "b"), 100);
    cluster.provision_as("db-data", |volume| volume.spec(json!({"nodeAffinity": null})));
    assert_eq!((cluster.room("single", "b"), cluster.verdict(&pod("db"))), (100, "ok ok ok".into()));
}

#[test]
fn a_sum_may_be_over_a_zone_and_follows_the_class_and_the_nodes_labels() {
    let mut cluster = cluster(&[drbd("drbd", 1, &format!("- fromSame:\n  - {ZONE}"))], &[300, 300, 100]);
    cluster.place(pod("db"), "drbd", 60, "a");
    let rooms = |cluster: &mut Cluster| ["a", "b", "c"].map(|node| cluster.room("drbd", node));
    assert_eq!(rooms(&mut cluster), [240, 240, 100]);
    cluster.edit(NODES, "b", |node| node.label(ZONE, "z2"));
    assert_eq!(rooms(&mut cluster), [240, 300, 100]);
    cluster.edit(NODES, "b", |node| node.label(ZONE, "z0"));
    cluster.put(drbd("drbd", 1, "false"));
    assert_eq!(rooms(&mut cluster), [240, 300, 100]);
}

#[test]
fn without_remote_access_the_pods_node_and_enough_others_must_have_room() {
    let mut cluster = cluster(&[drbd("drbd", 2, "false")], &[500, 100, 50]);
    assert_eq!(["a", "b", "c"].map(|node| cluster.room("drbd", node)), [100, 100, 50]);
}

#[test]
fn a_pods_own_replicas_must_fit_in_any_order() {
    let verdict = |third| {
        cluster(&[drbd("drbd", 2, "false")], &[500, 100, third]).verdict(&asking(&[("drbd", 50), ("drbd", 90)]))
    };
    assert_eq!([60, 95].map(verdict), ["no-space-for-replicas no-space no-space", "ok no-space no-space"]);
}

#[test]
fn a_replica_counts_on_every_other_node_until_the_pv_names_its_own() {
    let mut cluster = cluster(&[drbd("double", 2, "false"), drbd("single", 1, "false")], &[100, 100, 100]);
    let rooms = |cluster: &mut Cluster| ["a", "b", "c"].map(|node| cluster.room("single", node));
    let db = cluster.submit(pod("db"), "double", 60);
    cluster.filter(&db);
    assert_eq!(rooms(&mut cluster), [40, 40, 40]);
    cluster.pin("db-data", "a");
    assert_eq!(rooms(&mut cluster), [40, 40, 40]);
    let terms =
        ["a", "c"].map(|node| json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node]}]}));
    cluster.provision_as("db-data", |it| it.spec(json!({"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}})));
    assert_eq!(rooms(&mut cluster), [40, 100, 40]);
    cluster.edit(CLAIMS, "db-data", |claim| claim.requesting("90Gi"));
    assert_eq!(rooms(&mut cluster), [10, 100, 10]);
}

#[test]
fn a_replica_that_could_take_the_room_of_a_pinned_claim_waits_until_that_has_landed() {
    let verdicts = |third| {
        let mut cluster = cluster(&[drbd("double", 2, "false"), drbd("single", 1, "false")], &[200, 100, third]);
        cluster.place(pod("db"), "single", 60, "b");
        cluster.verdict(&asking(&[("double", 50)]))
    };
    // From `a`, the driver would send the replica to `b`, unless `c` looks roomier.
    assert_eq!([90, 110].map(verdicts), ["on-offer no-space ok", "ok no-space ok"]);
}

#[test]
fn a_replica_waits_if_it_could_take_the_last_node_for_an_earlier_one() {
    let mut cluster = cluster(&[drbd("double", 2, "false")], &[50, 40, 30]);
    cluster.place(pod("db"), "double", 40, "a");
    assert_eq!(cluster.verdict(&asking(&[("double", 10)])), "on-offer on-offer on-offer");
}

#[test]
fn a_volume_with_another_replica_is_not_lost_with_a_node() {
    for (count, problems) in [(1, 1), (2, 0)] {
        let mut cluster = cluster(&[drbd("drbd", count, "false")], &[100, 100]);
        cluster.place(pod("db"), "drbd", 10, "a");
        let term = |node: &&str| json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node]}]});
        let terms = Vec::from_iter(NODE_NAMES[..count as usize].iter().map(term));
        cluster
            .provision_as("db-data", |it| it.spec(json!({"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}})));
        cluster.delete(NODES, "a");
        assert_eq!(cluster.problems().len(), problems);
    }
}
