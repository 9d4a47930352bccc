//! The report against the commands that it sums up.

use super::*;
use crate::answers::report::Report;

/// Three or four nodes in two zones, with sets, ordinary pods and pods that wait.
fn random_cluster(seed: u64) -> Cluster {
    let mut random = fastrand::Rng::with_seed(seed);
    let names = &NODE_NAMES[..random.usize(3..=4)];
    let mut cluster = cluster(&names.iter().map(|_| random.u64(60..120)).collect_vec());
    for name in names {
        cluster.edit(NODES, name, |node| node.label(ZONE, if random.bool() { "east" } else { "west" }));
        cluster.occupy(&format!("web-{name}"), random.u32(0..5), name);
    }
    for set in &["db", "queue"][..random.usize(0..=2)] {
        let template = bare_pod("template").needing_cpus(random.u32(1..3));
        let template = if random.bool() { template.avoiding(term(HOSTNAME, set)) } else { template };
        let replicas = random.usize(1..=3);
        let nodes = random.choose_multiple(names.iter().copied(), replicas);
        cluster.run_set(set, template, random.u64(10..30), &nodes);
    }
    for number in 0..random.usize(0..3) {
        cluster.submit(pod(&format!("waiting-{number}")).needing_cpus(random.u32(1..9)), "fast", random.u64(10..100));
    }
    cluster
}

#[test]
fn each_loss_has_the_verdict_of_plan() {
    let mut seen = std::collections::BTreeSet::new();
    for seed in 0..60 {
        let cluster = random_cluster(seed);
        let report = cluster.answer(&Report {});
        for (list, prefix) in [("nodes", String::new()), ("zones", format!("{ZONE}="))] {
            for (value, verdict) in column(&report[list], "value").into_iter().zip(column(&report[list], "verdict")) {
                assert_eq!(
                    verdict,
                    cluster.outlook(&[], json!({"lose": [format!("{prefix}{value}")]})),
                    "seed {seed}, {value}"
                );
                seen.insert(verdict);
            }
        }
    }
    assert!(seen.len() >= 3, "{seen:?}");
}

#[test]
fn volumes_are_summed_by_namespace_and_unused_ones_apart() {
    let mut cluster = cluster(&[100, 100]);
    cluster.run_set("db", bare_pod("template"), 10, &["a", "b"]);
    cluster.settle(pod("gone"), 30, "a");
    cluster.delete(PODS, "gone");
    let total = |unused| json!([{"namespace": "default", "volumes": 3, "bytes": 50 * GI, "unusedBytes": unused}]);
    assert_eq!(cluster.answer(&Report {})["namespaces"], total(0));
    cluster.wait(3600);
    assert_eq!(cluster.answer(&Report {})["namespaces"], total(30 * GI));
}
