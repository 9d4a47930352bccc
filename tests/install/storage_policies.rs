//! The policies that confine what the chart's service account may change in PVCs and PVs.
//!
//! The checks that need a cluster are called from `own_scheduler.rs`, which has one running.

use serde_json::{Value, json};

use crate::rig::cluster::Cluster;
use crate::rig::helm::Manifests;
use crate::rig::policies::{Account, annotate, foreign_metadata};
use support::api::{CLAIMS, CLASSES, VOLUMES, annotation};
use support::kit::objects::{RECORD, SELECTED_NODE, class, volume};
use support::workload::{Pod, node_of};

const RETRY: &str = "berth.scheduler/retry";
const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
const PVC_REFUSAL: &str = "only these annotations of a PersistentVolumeClaim";
const PV_REFUSAL: &str = "only to bind it";
/// The PVC of the pod that [`bind_a_static_volume`] creates.
const STATIC_CLAIM: &str = "static-0";

#[test]
fn each_mode_may_write_only_what_its_programs_write() {
    let secret = json!({"existingSecret": "berth-tls"});
    for (values, runs_berth, runs_scheduler) in [
        (json!({}), true, true),
        (json!({"mode": "bypass"}), false, true),
        (json!({"mode": "service", "tls": secret}), true, false),
        (json!({"mode": "host", "tls": secret}), true, false),
    ] {
        let manifests = Manifests::render(&values, &[]);
        let variables = manifests.policy("berth-pvcs").unwrap()["spec"]["variables"].to_string();
        let writable = [RECORD, RETRY, SELECTED_NODE].map(|key| variables.contains(key));
        assert_eq!(writable, [runs_berth, runs_berth, runs_scheduler], "{values}");
        assert_eq!(manifests.policy("berth-pvs").is_some(), runs_scheduler, "{values}");

        let without_policy_api = Manifests::render(&values, &["--kube-version=1.29.4"]);
        assert!(without_policy_api.find("ValidatingAdmissionPolicy").is_none(), "{values}");
    }
}

/// Has the chart's scheduler bind the PV `static`, on `node-0`, to a new pod's PVC.
pub fn bind_a_static_volume(cluster: &mut Cluster) {
    let api = cluster.api.clone();
    // Unless the class allows expansion, the API server refuses a resize before any policy sees it.
    let expandable = json!({"allowVolumeExpansion": true});
    api.create(CLASSES, &class("static", "kubernetes.io/no-provisioner", json!({})).with(expandable).0);
    api.create(VOLUMES, &local_volume("static", &Value::Null));
    Pod::new("static").claim_of("static", 10).spec("schedulerName", "berth").create(&api);
    cluster.run_until("the static volume to be bound", |_| {
        node_of(&api, "static").is_some() && api.get(&format!("{CLAIMS}/{STATIC_CLAIM}"))["status"]["phase"] == "Bound"
    });
    assert_eq!(annotation(&api.get(&format!("{VOLUMES}/static")), BOUND_BY_CONTROLLER), Some("yes"));
}

/// For the mode sidecar, after [`bind_a_static_volume`].
pub fn assert_claims_are_confined(cluster: &Cluster) {
    let account = Account::of(cluster);
    let claim = format!("{CLAIMS}/{STATIC_CLAIM}");
    account.assert_refused(&claim, &json!({"spec": {"resources": {"requests": {"storage": "20Gi"}}}}), PVC_REFUSAL);
    for patch in foreign_metadata() {
        account.assert_refused(&claim, &patch, PVC_REFUSAL);
    }
    for key in [RECORD, RETRY, SELECTED_NODE] {
        account.assert_admitted(&claim, &annotate(key, "new"));
    }
}

/// For the modes that run a scheduler, after [`bind_a_static_volume`].
pub fn assert_volumes_are_confined(cluster: &Cluster) {
    let account = Account::of(cluster);
    cluster.api.create(VOLUMES, &local_volume("available", &Value::Null));
    cluster.api.create(VOLUMES, &local_volume("pre-bound", &json!({"namespace": "default", "name": "later"})));
    let [bound, available, pre_bound] = ["static", "available", "pre-bound"].map(|name| format!("{VOLUMES}/{name}"));
    let bind_to = |namespace: &str, name: &str| {
        let claim_ref = json!({"namespace": namespace, "name": name, "uid": "new"});
        json!({"spec": {"claimRef": claim_ref}})
    };

    let reclaim = json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}});
    for path in [&bound, &available, &pre_bound] {
        account.assert_refused(path, &reclaim, PV_REFUSAL);
    }
    for patch in foreign_metadata() {
        account.assert_refused(&bound, &patch, PV_REFUSAL);
    }
    // The same name with another UID would release the PV.
    account.assert_refused(&bound, &bind_to("default", STATIC_CLAIM), PV_REFUSAL);
    account.assert_refused(&bound, &json!({"spec": {"claimRef": null}}), PV_REFUSAL);
    account.assert_refused(&pre_bound, &bind_to("default", "other"), PV_REFUSAL);
    account.assert_refused(&pre_bound, &bind_to("other", "later"), PV_REFUSAL);

    let mut binding = bind_to("default", "later");
    account.assert_admitted(&pre_bound, &binding);
    account.assert_admitted(&available, &binding);
    json_patch::merge(&mut binding, &reclaim);
    account.assert_refused(&available, &binding, PV_REFUSAL);
}

/// A PV of 10Gi on `node-0`. Its reclaim policy is the API server's default, Retain.
fn local_volume(name: &str, claim_ref: &Value) -> Value {
    volume(name, "static", 10, "node-0").spec(json!({"local": {"path": "/mnt/disk"}, "claimRef": claim_ref})).0
}
