//! Berth marks nodes that hold local data against scale-down, and may change nothing else of them.
//!
//! `own_scheduler.rs` sees the marks arrive with the chart's default values.

use serde_json::{Value, json};

use crate::rig::cluster::Cluster;
use crate::rig::helm::Manifests;
use crate::rig::kubelet::path_of;
use crate::rig::policies::{Account, annotate, foreign_metadata};
use crate::rig::{each, text};
use support::api::NODES;
use support::kit::autoscalers::Autoscaler;
use support::workload::Pod;

const LABEL: &str = "berth.scheduler/node-marks";
const REFUSAL: &str = "may change only the marks";

/// What the chart renders for the marks. The default is nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Rendered<'a> {
    /// The value of `--node-marks`.
    flag: Option<&'a str>,
    may_patch_nodes: bool,
    has_policy: bool,
    /// The value of [`LABEL`] on Berth's pods.
    label: Option<&'a str>,
}

impl<'a> Rendered<'a> {
    fn of(manifests: &'a Manifests) -> Self {
        Self {
            flag: flag_value(manifests, "--node-marks="),
            may_patch_nodes: manifests.grants("", "nodes", "patch"),
            has_policy: manifests.policy("berth-node-marks").is_some(),
            label: manifests.pod_template()["metadata"]["labels"][LABEL].as_str(),
        }
    }
}

fn flag_value<'a>(manifests: &'a Manifests, prefix: &str) -> Option<&'a str> {
    let pod = &manifests.pod_template()["spec"];
    let containers = each(&pod["initContainers"]).chain(each(&pod["containers"]));
    containers.flat_map(|container| each(&container["args"])).find_map(|flag| text(flag).strip_prefix(prefix))
}

#[test]
fn nodes_are_marked_by_default_wherever_a_policy_confines_the_right() {
    let nothing = Rendered::default();
    let all = Rendered { flag: Some("all"), may_patch_nodes: true, has_policy: true, label: None };
    let none = Rendered { flag: Some("none"), ..nothing };
    let unconfined = Rendered { may_patch_nodes: true, ..nothing };
    let labelled = Rendered { label: Some("no-admission-policy"), ..nothing };
    let secret = json!({"existingSecret": "berth-tls"});

    for (values, on_1_34, on_1_29) in [
        (json!({}), all, labelled),
        (json!({"mode": "service", "tls": secret}), all, labelled),
        (json!({"mode": "host", "tls": secret}), all, labelled),
        (json!({"nodeAutoscaler": "karpenter"}), all, unconfined),
        (json!({"markNodes": false}), none, none),
        (json!({"markNodes": false, "nodeAutoscaler": "karpenter"}), none, none),
        (json!({"mode": "bypass"}), nothing, nothing),
    ] {
        for (version, expected) in [("1.34.3", on_1_34), ("1.29.4", on_1_29)] {
            let manifests = Manifests::render(&values, &["--kube-version", version]);
            assert_eq!(Rendered::of(&manifests), expected, "{values} on {version}");
            assert_eq!(flag_value(&manifests, "--node-autoscaler="), values["nodeAutoscaler"].as_str());
            // A selector cannot change, and the label goes away when the cluster is upgraded.
            let has_label = |object: &Value| object["spec"]["selector"].to_string().contains(LABEL);
            assert!(!manifests.0.iter().any(has_label), "{values} on {version}");
        }
    }

    let beta = "--api-versions=admissionregistration.k8s.io/v1beta1/ValidatingAdmissionPolicy";
    let manifests = Manifests::render(&json!({}), &["--kube-version=1.29.4", beta]);
    assert_eq!(Rendered::of(&manifests), all);
}

#[test]
fn the_policies_admit_marks_and_asks_and_no_other_change_to_a_node() {
    let autoscaler = Autoscaler::ClusterAutoscaler;
    let mut cluster = Cluster::start(&[100]);
    let (api, node) = (cluster.api.clone(), format!("{NODES}/node-0"));
    cluster.roll_out(&json!({"nodeAutoscaler": autoscaler.name()}), 2);
    for name in ["db-0", "db-1"] {
        Pod::new(name).claim(80).spec("schedulerName", "berth").create(&api);
    }
    cluster.run_until("both marks, and one ask from both Berths", |_| {
        Autoscaler::ALL.iter().all(|it| !it.may_remove(&api.get(&node)))
            && api.list(&path_of("pods")).iter().filter(|pod| autoscaler.acts_on(pod)).count() == 1
    });
    cluster.assert_no_call_was_forbidden();

    let account = Account::of(&cluster);
    for key in Autoscaler::ALL.map(Autoscaler::mark).into_iter().chain(["berth.scheduler/kept"]) {
        account.assert_admitted(&node, &json!({"metadata": {"annotations": {key: null}}}));
    }
    for patch in foreign_metadata() {
        account.assert_refused(&node, &patch, REFUSAL);
    }
    account.assert_refused(&node, &annotate("capacity.topolvm.io/ssd", "1"), REFUSAL);
    account.assert_refused(&node, &json!({"spec": {"unschedulable": true}}), REFUSAL);

    cluster.helm(&["uninstall", "berth"], "");
    cluster.run_until("the ask to go with the release", |_| api.list(&path_of("pods")).is_empty());
}
