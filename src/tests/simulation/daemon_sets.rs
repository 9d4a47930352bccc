//! DaemonSets, CronJobs and autoscalers in manifests.

use super::*;

fn agent(pod: Json) -> Json {
    controller("DaemonSet", "agent", 1, pod).spec(json!({"replicas": null}))
}

#[test]
fn a_daemon_set_needs_room_on_each_node_that_it_selects_and_tolerates() {
    let mut cluster = cluster(&[100, 100, 100]);
    cluster.occupy("busy", 7, "b");
    cluster.edit(NODES, "c", |node| node.tainted("dedicated", "NoSchedule"));
    let nodes_of = |pod| column(&cluster.plan(&[agent(pod)], json!({}))["placements"], "node");
    assert_eq!(nodes_of(bare_pod("agent").needing_cpus(1)), ["a", "b"]);
    assert_eq!(nodes_of(bare_pod("agent").tolerating("dedicated")), ["a", "b", "c"]);
    let large = bare_pod("agent").needing_cpus(2);
    assert_eq!(stuck(&cluster.plan(&[agent(large.clone())], json!({}))), "default/agent#b");
    assert_eq!(nodes_of(large.spec(json!({"nodeSelector": {HOSTNAME: "a"}}))), ["a"]);
}

#[test]
fn a_daemons_new_pod_gets_the_old_ones_room_unless_it_surges() {
    let mut cluster = cluster(&[100]);
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "controller": true});
    cluster.put(
        bare_pod("agent-x")
            .label("app", "agent")
            .needing_cpus(4)
            .meta(json!({"ownerReferences": [owner]}))
            .bound_to("a"),
    );
    let update = |surge| {
        agent(bare_pod("agent").needing_cpus(5)).spec(json!({"updateStrategy": {"rollingUpdate": {"maxSurge": surge}}}))
    };
    assert_eq!([0, 1].map(|surge| cluster.outlook(&[update(surge)], json!({}))), ["yes", "no"]);
}

#[test]
fn one_run_of_a_cron_job_must_fit() {
    let cluster = cluster(&[100]);
    let nightly = |gib, suspend| {
        let Json(job) = controller("Job", "dump", 1, asking(&[("fast", gib)]).running_once());
        object("batch/v1", "CronJob", "dump").spec(json!({"suspend": suspend, "jobTemplate": {"spec": job["spec"]}}))
    };
    let outlook = |(gib, suspend)| cluster.outlook(&[nightly(gib, suspend)], json!({}));
    assert_eq!([(100, false), (101, false), (101, true)].map(outlook), ["yes", "no", "yes"]);
}

#[test]
fn an_autoscalers_minimum_raises_the_count() {
    let cluster = cluster(&[100]);
    let scaled = |least| {
        let spec = json!({"minReplicas": least, "scaleTargetRef": {"kind": "Deployment", "name": "web"}});
        let autoscaler = object("autoscaling/v2", "HorizontalPodAutoscaler", "web").spec(spec);
        cluster.outlook(&[controller("Deployment", "web", 1, bare_pod("web").needing_cpus(4)), autoscaler], json!({}))
    };
    assert_eq!([2, 3].map(scaled), ["yes", "no"]);
}

#[test]
fn an_autoscaler_without_its_workload_scales_a_set_and_is_unknown_for_any_other() {
    let mut cluster = cluster(&[100]);
    cluster.put(stateful_set("db", 1, bare_pod("db").needing_cpus(4), &[]));
    let scaled = |(kind, least)| {
        let spec = json!({"minReplicas": least, "scaleTargetRef": {"kind": kind, "name": "db"}});
        cluster.admission(&[object("autoscaling/v2", "HorizontalPodAutoscaler", "db").spec(spec)])
    };
    assert_eq!([("StatefulSet", 2), ("StatefulSet", 3), ("Deployment", 2)].map(scaled), ["yes", "no", "unknown"]);
}

#[test]
fn a_cron_job_competes_with_its_last_run_only_if_runs_may_overlap() {
    let mut cluster = cluster(&[100]);
    let pod = bare_pod("dump-123-x").needing_cpus(5).running_once();
    cluster.put(pod.clone().controlled_by("Job", "dump-123").bound_to("a"));
    let nightly = |policy| {
        let Json(job) = controller("Job", "dump", 1, pod.clone());
        let spec = json!({"concurrencyPolicy": policy, "jobTemplate": {"spec": job["spec"]}});
        cluster.admission(&[object("batch/v1", "CronJob", "dump").spec(spec)])
    };
    assert_eq!(["Forbid", "Allow"].map(nightly), ["yes", "no"]);
}
