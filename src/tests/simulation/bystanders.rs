//! Pods that a change does not concern, and pods whose scheduler does not call Berth.

use super::*;

#[test]
fn another_teams_pending_pod_fails_only_a_plan_without_a_change() {
    let mut cluster = cluster(&[100]);
    cluster.put(bare_pod("other/hungry").needing_cpus(9));
    assert_eq!(cluster.outlook(&[], json!({})), "no");
    let answer = cluster.plan(&[asking(&[("fast", 10)])], json!({}));
    assert_eq!((&answer["verdict"], &answer["alreadyWaiting"]), (&json!("yes"), &json!(["other/hungry"])));
}

#[test]
fn a_pending_pod_that_the_manifests_concern_is_judged() {
    let mut cluster = cluster(&[100]);
    let set = |cpus| stateful_set("db", 1, bare_pod("db").needing_cpus(cpus), &[]);
    cluster.put(set(9));
    assert_eq!([9, 8].map(|cpus| cluster.outlook(&[set(cpus)], json!({}))), ["no", "yes"]);
}

#[test]
fn a_pending_pod_may_take_the_node_that_is_added_for_the_change() {
    let mut cluster = cluster(&[100]);
    cluster.occupy("busy", 8, "a");
    cluster.put(bare_pod("other/waiting").needing_cpus(5));
    let outlook = |add| cluster.outlook(&[bare_pod("new").needing_cpus(5)], json!({"add": [add]}));
    assert_eq!(["1:a", "2:a"].map(outlook), ["depends", "yes"]);
}

#[test]
fn a_pod_that_bypasses_berth_depends_if_it_could_be_sent_to_a_full_disk() {
    let mut cluster = cluster(&[100, 50]);
    let outlook = |cluster: &Cluster, scheduler, replicas, gib| {
        let pod = bare_pod("db").spec(json!({"schedulerName": scheduler}));
        cluster.outlook(&[stateful_set("db", replicas, pod, &[("fast", gib)])], json!({}))
    };
    assert_eq!(outlook(&cluster, "default-scheduler", 1, 60), "yes", "nothing shows a Berth");
    cluster.put(bare_pod("old").spec(json!({"schedulerName": "berth"})).bound_to("a"));
    assert_eq!(outlook(&cluster, "berth", 1, 60), "yes");
    let by_default = |(replicas, gib)| outlook(&cluster, "default-scheduler", replicas, gib);
    assert_eq!([(1, 50), (1, 60), (2, 25), (2, 30)].map(by_default), ["yes", "depends", "yes", "depends"]);
}
