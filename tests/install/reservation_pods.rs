//! The chart's defaults hold a replica's room against the cluster's scheduler, with no right to run anything.

use serde_json::{Value, json};

use crate::rig::cluster::Cluster;
use crate::rig::helm::{Manifests, NAMESPACE};
use crate::rig::kubelet::path_of;
use support::api::PODS;
use support::wait::wait_until;
use support::workload::{Pod, node_of, reservation_pods, why_pending};

#[test]
fn a_hold_outlives_an_upgrade_and_goes_with_the_release() {
    let mut cluster = Cluster::start(&[100]);
    let (api, pods) = (cluster.api.clone(), path_of("pods"));
    cluster.roll_out(&json!({}), 2);
    let db = Pod::new("db").cpu("40").claim(10).slow_to_stop().spec("schedulerName", "berth");
    let stop = |cluster: &mut Cluster| {
        cluster.run_until("the replica alone", |_| {
            node_of(&api, "db").is_some() && reservation_pods(&api, &pods).is_empty()
        });
        db.begin_to_stop(&api);
        cluster.run_until("a reservation pod", |_| reservation_pods(&api, &pods).len() == 1);
        db.delete_pod(&api);
    };
    db.create(&api);
    stop(&mut cluster);

    // No Berth that saw the replica leave is left after this.
    cluster.roll_out(&json!({"log": {"level": "debug"}}), 2);
    for (name, scheduler) in [("ours", "berth"), ("theirs", "default-scheduler")] {
        Pod::new(name).cpu("30").spec("schedulerName", scheduler).create(&api);
        cluster.run_until("a refusal", |_| why_pending(&api.get(&format!("{PODS}/{name}"))).is_some());
    }
    db.create_pod(&api);
    stop(&mut cluster);
    cluster.assert_no_call_was_forbidden();

    let as_berth = api.with_token(&cluster.plane.token(NAMESPACE, "berth"));
    let send = |path: &str, change: Value| {
        let mut pod = reservation_pods(&api, &pods).remove(0);
        json_patch::merge(&mut pod["spec"], &change);
        let copy = json!({"metadata": {"name": "copy"}, "spec": pod["spec"]});
        as_berth.call("POST", &format!("{path}?dryRun=All"), Some(&copy))
    };
    send(&pods, json!({})).unwrap();
    assert_eq!(send(PODS, json!({})).unwrap_err().status(), Some(403));
    send(&pods, json!({"schedulingGates": null, "nodeName": "berth-retry.invalid"})).unwrap();
    for runnable in [json!({"schedulingGates": null}), json!({"schedulingGates": null, "nodeName": "node-0"})] {
        wait_until("the policy to refuse a pod that could run", || {
            send(&pods, runnable.clone()).is_err_and(|it| it.to_string().contains("only pods that can never run"))
        });
    }

    cluster.helm(&["uninstall", "berth"], "");
    cluster.run_until("every pod to go", |_| api.list(&pods).is_empty());
}

#[test]
fn the_right_to_create_pods_comes_with_its_policy_wherever_there_is_one() {
    let beta = "--api-versions=admissionregistration.k8s.io/v1beta1/ValidatingAdmissionPolicy";
    for (values, flags, has_right, has_policy) in [
        (json!({}), &[][..], true, true),
        (json!({}), &["--kube-version=1.29.4"], true, false),
        (json!({}), &["--kube-version=1.29.4", beta], true, true),
        (json!({"reservationPods": {"enabled": false}}), &[], false, false),
        (json!({"mode": "bypass"}), &[], false, false),
    ] {
        let manifests = Manifests::render(&values, flags);
        let role = manifests.0.iter().any(|it| it["kind"] == "Role" && it["metadata"]["name"] == "berth:reservations");
        let flag = manifests.pod_template().to_string().contains("--hold-namespace");
        let policy = manifests.policy("berth-reservations").is_some();
        assert_eq!((role, flag, policy), (has_right, has_right, has_policy), "{values} {flags:?}");
    }
}

#[test]
fn room_is_held_against_the_schedulers_that_do_not_call_berth() {
    let named = json!({"otherSchedulers": ["batch"]});
    let host = json!({"mode": "host", "tls": {"existingSecret": "berth-tls"}, "reservationPods": named});
    for (values, expected) in [(json!({"reservationPods": named}), [true, true]), (host, [false, true])] {
        let pod = Manifests::render(&values, &[]).pod_template().to_string();
        assert_eq!(["default-scheduler", "batch"].map(|it| pod.contains(&format!("--hold-against={it}"))), expected);
    }
}
