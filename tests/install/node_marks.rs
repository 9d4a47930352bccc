//! `nodeAutoscaler` lets Berth mark nodes, and change nothing else of them.

use serde_json::{Value, json};

use crate::rig::cluster::Cluster;
use crate::rig::each;
use crate::rig::helm::{Manifests, NAMESPACE};
use crate::rig::kubelet::path_of;
use crate::support::api::NODES;
use crate::support::kit::autoscalers::Autoscaler;
use crate::support::workload::Pod;

#[test]
fn by_default_berth_may_not_patch_nodes() {
    for (values, expected) in [(json!({}), false), (json!({"nodeAutoscaler": "karpenter"}), true)] {
        let manifests = Manifests::render(&values, &[]);
        let mut rules = manifests.0.iter().flat_map(|object| each(&object["rules"]));
        let has = |list: &Value, word: &str| each(list).any(|it| it == word || it == "*");
        assert_eq!(rules.any(|rule| has(&rule["resources"], "nodes") && has(&rule["verbs"], "patch")), expected);
    }
}

#[test]
fn the_policies_admit_marks_and_asks_and_no_other_change_to_a_node() {
    let autoscaler = Autoscaler::ClusterAutoscaler;
    let mut cluster = Cluster::start(&[100]);
    let (api, node) = (cluster.api.clone(), format!("{NODES}/node-0"));
    cluster.roll_out(&json!({"nodeAutoscaler": autoscaler.name()}), 2);
    ["db-0", "db-1"]
        .into_iter()
        .for_each(|name| _ = Pod::new(name).claim(80).spec("schedulerName", "berth").create(&api));
    cluster.run_until("a mark, and one ask from both Berths", |_| {
        !autoscaler.may_remove(&api.get(&node))
            && api.list(&path_of("pods")).iter().filter(|pod| autoscaler.acts_on(pod)).count() == 1
    });
    cluster.assert_no_call_was_forbidden();

    let as_berth = api.with_token(&cluster.plane.token(NAMESPACE, "berth"));
    let send = |patch: &Value| as_berth.call("PATCH", &format!("{node}?dryRun=All"), Some(patch));
    send(&json!({"metadata": {"annotations": {autoscaler.mark(): null}}})).unwrap();
    for patch in [
        json!({"metadata": {"annotations": {"other": "new"}}}),
        json!({"metadata": {"annotations": {"capacity.topolvm.io/ssd": "1"}}}),
        json!({"metadata": {"annotations": null}}),
        json!({"metadata": {"labels": {"other": "new"}}}),
        json!({"metadata": {"finalizers": ["example.com/stay"]}}),
        json!({"metadata": {"ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "gone"}]}}),
        json!({"spec": {"unschedulable": true}}),
    ] {
        let refusal = send(&patch).unwrap_err().to_string();
        assert!(refusal.contains("may change only the marks"), "{patch}: {refusal}");
    }
    cluster.helm(&["uninstall", "berth"], "");
    cluster.run_until("the ask to go with the release", |_| api.list(&path_of("pods")).is_empty());
}
