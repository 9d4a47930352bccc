//! Pools before they hurt: their totals, those that are full, and space that nothing uses.

use super::*;
use crate::answers::pools::Pools;

fn listed(cluster: &Cluster, options: Value) -> String {
    column(&cluster.answer(&from::<Pools>(options))["pools"], "node").join(" ")
}

#[test]
fn pools_are_sorted_and_filtered() {
    let mut cluster = cluster(&[100, 400, 200]);
    cluster.settle(pod("half"), 100, "c");
    cluster.settle(pod("most"), 350, "b");
    for (options, expected) in [
        (json!({}), "a b c"),
        (json!({"sort": "usage"}), "b c a"),
        (json!({"sort": "size"}), "b c a"),
        (json!({"sort": "available"}), "a c b"),
        (json!({"min-usage": 50}), "b c"),
        (json!({"min-usage": 51}), "b"),
        (json!({"zone": "zone-c", "class": "fast"}), "c"),
    ] {
        assert_eq!(listed(&cluster, options.clone()), expected, "{options}");
    }
    assert!(cluster.answer(&from::<Pools>(json!({"zone": "zone-x"})))["error"].is_string());
}

#[test]
fn totals_are_by_class_and_by_zone() {
    let mut cluster = cluster(&[100, 400, 200]);
    cluster.edit(NODES, "c", |node| node.label(ZONE, "zone-a"));
    cluster.settle(pod("db"), 50, "c");
    let answer = cluster.answer(&Pools::default());
    let reports =
        |it: &Value| ["sizeBytes", "availableBytes", "mostAvailableBytes"].map(|key| it[key].as_u64().unwrap() / GI);
    let totals = answer["totals"].as_array().unwrap().iter().map(|it| (it["zone"].as_str(), reports(it)));
    let expected = [(None, [700, 650, 400]), (Some("zone-a"), [300, 250, 150]), (Some("zone-b"), [400, 400, 400])];
    assert_eq!(totals.collect_vec(), expected);
}

#[test]
fn a_pool_is_full_when_its_largest_volume_could_not_grow_by_a_tenth() {
    for (disk, expands, expected) in [(110, true, &[][..]), (109, true, &["PoolFull/pool/a/ssd"]), (100, false, &[])] {
        let mut cluster = cluster(&[disk]);
        cluster.edit(CLASSES, "fast", |class| class.with(json!({"allowVolumeExpansion": expands})));
        cluster.settle(pod("db"), 100, "a");
        assert_eq!(cluster.findings(), expected, "{disk}Gi");
    }
}

#[test]
fn unused_space_is_named_only_where_a_pod_waits() {
    let mut cluster = cluster(&[200]);
    cluster.put(stateful_set("db", 0, bare_pod("db"), &[("fast", 60)]));
    for name in ["data-db-0", "old"] {
        cluster.put(claim(name, "fast", 60).pinned_to("a"));
        cluster.provision_as(name, |volume| volume.spec(json!({"persistentVolumeReclaimPolicy": "Retain"})));
    }
    cluster.delete(CLAIMS, "old");
    cluster.edit(VOLUMES, "pv-old", |volume| volume.phase("Released"));
    cluster.report("a", 80);
    assert_eq!(cluster.findings(), [""; 0]);

    cluster.submit(pod("new"), "fast", 100);
    let answer = cluster.answer(&from::<Doctor>(json!({"scheduler": "default-scheduler"})));
    let finding =
        answer["findings"].as_array().unwrap().iter().find(|it| it["code"] == "UnusedSpace").unwrap().to_string();
    for part in ["120Gi", "data-db-0 (60Gi on a, left by a scale-down)", "pv-old (60Gi on a, Released)"] {
        assert!(finding.contains(part), "{finding}");
    }
    assert!(!finding.contains("delete") && !finding.contains("erase"), "{finding}");
}
