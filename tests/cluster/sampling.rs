//! The scheduler shows Berth 100 of 400 nodes, and Berth steers pods to the others.

use serde_json::json;

use support::api::PODS;
use support::driver::Source;
use support::kit::objects::HOSTNAME;
use support::stage::{Setup, URGENT};
use support::workload::{Pod, node_of};

const NODES: usize = 400;

/// One test, because so many nodes take a while to make.
#[test]
fn pods_reach_the_few_nodes_that_suit_them() {
    let mut disks = [20; NODES];
    for (node, gib) in [(50, 900), (150, 800), (250, 700), (350, 600), (120, 500), (220, 500), (320, 500)] {
        disks[node] = gib;
    }
    let stage = Setup::new(Source::TopoLvm).disks(&disks).start();
    let api = &stage.api;
    for (gib, node) in [(900, "n50"), (800, "n150"), (700, "n250"), (600, "n350")] {
        Pod::new(&format!("db-{gib}")).claim(gib).create(api);
        assert_eq!(stage.placed(&format!("db-{gib}")), node);
    }

    for node in ["n7", "n107", "n207", "n307"] {
        let preference = json!({"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [node]}]});
        let terms =
            json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": preference}]});
        Pod::new(&format!("near-{node}")).claim(10).spec("affinity", json!({"nodeAffinity": terms})).create(api);
        assert_eq!(stage.placed(&format!("near-{node}")), node);
    }

    let all_cpus = api.get("/api/v1/nodes/n0")["status"]["allocatable"]["cpu"].as_str().unwrap().to_owned();
    for node in ["n120", "n220"] {
        Pod::new(&format!("cheap-{node}"))
            .cpu(&all_cpus)
            .spec("nodeName", node)
            .spec("terminationGracePeriodSeconds", 0)
            .create(api);
    }
    let cheap_pods = || api.list(PODS).iter().filter(|pod| pod.to_string().contains("\"cheap-")).count();
    let urgent = |name| Pod::new(name).claim(400).cpu("1").spec("priorityClassName", URGENT).create(api);
    urgent("first");
    assert_eq!((stage.placed("first").as_str(), cheap_pods()), ("n320", 2));
    urgent("second");
    let node = stage.placed("second");
    assert_eq!((node_of(api, &format!("cheap-{node}")), cheap_pods()), (None, 1));

    assert!(stage.berth.metrics().value("berth_writes_total", &[("kind", "steer"), ("outcome", "ok")]) > Some(0.0));
    stage.driver.assert_no_try_on_a_full_disk();
}
