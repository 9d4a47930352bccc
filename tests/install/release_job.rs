//! The CronJob for lost nodes, run with its own arguments and account.

use serde_json::json;

use crate::rig::cluster::Cluster;
use crate::rig::helm::{CHART, Manifests, NAMESPACE};
use crate::rig::{each, run, text};
use support::api::{CLAIMS, NODES, PODS, STATEFUL_SETS, VOLUMES, annotation, uid_of};
use support::kit::objects::{HOSTNAME, Json, RELEASED, REPLICATED, stateful_set, term};
use support::wait::{wait_for, wait_until};
use support::workload::{CLASS, Pod, node_of, set_ready};

#[test]
fn only_the_jobs_account_may_delete_a_claim() {
    assert!(!Manifests::render(&json!({}), &[]).grants("", "persistentvolumeclaims", "delete"));
}

#[test]
fn a_replica_of_a_node_that_stays_gone_is_rebuilt_and_other_data_is_left() {
    let cluster = Cluster::start(&[100, 100]);
    let api = &cluster.api;
    let values = json!({"releaseLostNodes": {"enabled": true, "goneFor": "3s"}});
    cluster.helm(&["install", "berth", CHART, "--values=-"], &values.to_string());
    for (name, is_replicated) in [("db", "true"), ("shards", "false")] {
        let pod = Json(Pod::new(name).manifest).avoiding(term(HOSTNAME, name));
        api.create(STATEFUL_SETS, &stateful_set(name, 2, pod, &[(CLASS, 10)]).annotation(REPLICATED, is_replicated).0);
    }
    let mut lost = Vec::new();
    for pod in ["db-0", "db-1", "shards-0", "shards-1"] {
        if wait_for("a replica's node", || node_of(api, pod)) == "node-0" {
            lost.push(pod);
        }
        set_ready(api, pod, true);
    }
    let claim_of = |pod: &str| api.find(&format!("{CLAIMS}/data-{pod}")).map(|claim| uid_of(&claim).to_owned());
    let before = [claim_of(lost[0]), claim_of(lost[1])];
    api.delete(&format!("{NODES}/node-0"));
    cluster.driver.add_node("node-2", 100);
    for pod in &lost {
        api.delete(&format!("{PODS}/{pod}"));
        wait_until("its successor", || api.find(&format!("{PODS}/{pod}")).is_some() && node_of(api, pod).is_none());
    }

    let job = api.get(&format!("/apis/batch/v1/namespaces/{NAMESPACE}/cronjobs/berth-release"));
    let pod = &job["spec"]["jobTemplate"]["spec"]["template"]["spec"];
    let admitted = json!({"metadata": {"name": "job"}, "spec": pod});
    api.create(&format!("/api/v1/namespaces/{NAMESPACE}/pods?dryRun=All"), &admitted);
    let kubeconfig = cluster.plane.kubeconfig_of(NAMESPACE, text(&pod["serviceAccountName"]));
    let run_job = || {
        let arguments =
            each(&pod["containers"][0]["args"]).map(|it| text(it).replace("/etc/berth/berth.yaml", "/dev/null"));
        run(support::berth::command().args(arguments).arg("--kubeconfig").arg(&kubeconfig), "").unwrap()
    };
    assert!(run_job().contains("not due before"));
    assert_eq!(claim_of(lost[0]), before[0]);
    wait_until("a run to release it", || run_job().contains("Released 1 replica"));
    wait_until("the replica to be rebuilt", || node_of(api, lost[0]).as_deref() == Some("node-2"));
    assert_eq!(claim_of(lost[1]), before[1]);

    let kept = api.list(VOLUMES).into_iter().find(|volume| annotation(volume, RELEASED).is_some()).unwrap();
    assert_eq!(kept["spec"]["persistentVolumeReclaimPolicy"], "Retain");
    let token = api
        .create(&format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/berth-release/token"), &json!({"spec": {}}));
    let erase = json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}});
    let path = format!("{VOLUMES}/{}?dryRun=All", text(&kept["metadata"]["name"]));
    let refusal = api.with_token(text(&token["status"]["token"])).call("PATCH", &path, Some(&erase)).unwrap_err();
    assert!(refusal.to_string().contains("only to keep it"), "{refusal}");
}
