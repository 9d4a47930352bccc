//! A claim with a node stands in for its pod, but never becomes a lock.

use super::*;

const BARRED: &str = "anti-affinity ok";

/// The replica `one` runs on node `a`, and `two` wants a node.
fn pair(config: &str) -> (Cluster, Json) {
    beside(replica("one"), config)
}

fn beside(one: Json, config: &str) -> (Cluster, Json) {
    let mut cluster = Cluster::configured(config, &[100, 100]);
    cluster.run(one, "fast", 10, "a");
    cluster.wait(5);
    let two = cluster.submit(replica("two"), "fast", 10);
    (cluster, two)
}

#[test]
fn rules_hold_while_the_pod_is_bound_leaving_or_gone() {
    let (mut cluster, two) = pair("");
    assert_eq!(cluster.verdict(&two), BARRED);
    // The kubelet marks a pod as finished just before it goes.
    cluster.edit(PODS, "one", |it| it.terminating().phase("Failed"));
    assert_eq!(cluster.verdict(&two), BARRED);
    cluster.delete(PODS, "one");
    assert_eq!(cluster.verdict(&two), BARRED);
    let unwary = cluster.submit(pod("three").label("app", "db"), "fast", 1);
    assert_eq!(cluster.verdict(&unwary), BARRED);
}

#[test]
fn it_never_bars_a_pod_that_uses_its_claim() {
    let (mut cluster, _) = pair("");
    cluster.delete(PODS, "one");
    assert_eq!(cluster.verdict(&replica("heir").using(&["one-data", "two-data"])), "ok volume-elsewhere");
}

#[test]
fn it_never_bars_a_pod_from_its_own_volumes() {
    let (mut cluster, two) = pair("");
    cluster.pin("two-data", "a");
    assert_eq!(cluster.verdict(&two), "ok volume-elsewhere");
}

#[test]
fn it_yields_to_a_pod_that_could_preempt_it() {
    let (mut cluster, two) = pair("");
    cluster.delete(PODS, "one");
    assert_eq!(cluster.verdict(&two.clone().priority(1)), "ok ok");
    assert_eq!(cluster.verdict(&two.priority(1).spec(json!({"preemptionPolicy": "Never"}))), BARRED);
}

#[test]
fn a_terminating_claim_leaves_none() {
    let (mut cluster, two) = pair("");
    cluster.edit(CLAIMS, "one-data", Json::terminating);
    assert_eq!(cluster.verdict(&two), "ok ok");
}

#[test]
fn a_deleted_node_leaves_none() {
    let mut cluster = Cluster::topolvm(&[100, 100]);
    let zonal = |name| replica(name).avoiding(term(ZONE, "db"));
    ["a", "b"].into_iter().for_each(|name| cluster.edit(NODES, name, |it| it.label(ZONE, "east")));
    cluster.run(zonal("one"), "fast", 10, "a");
    let two = cluster.submit(zonal("two"), "fast", 10);
    assert_eq!(cluster.verdict(&two), "anti-affinity anti-affinity");
    cluster.delete(NODES, "a");
    cluster.put(node("c").label(ZONE, "east").reporting("ssd", 100));
    assert_eq!(cluster.verdict(&two), "ok ok");
}

#[test]
fn an_evicted_replica_has_not_finished() {
    for phase in ["Succeeded", "Failed"] {
        let (mut cluster, two) = pair("");
        cluster.edit(PODS, "one", |it| it.phase(phase));
        assert_eq!(cluster.verdict(&two), BARRED);
        cluster.restart();
        assert_eq!(cluster.verdict(&two), BARRED);
        cluster.delete(PODS, "one");
        assert_eq!(cluster.verdict(&two), BARRED);
    }
}

#[test]
fn a_job_that_went_while_nobody_watched_leaves_none() {
    let returns: [Step; 2] = [Cluster::restart, |it| it.list(PODS)];
    for come_back in returns {
        let (mut cluster, two) = beside(replica("one").running_once(), "");
        cluster.delete_unseen(PODS, "one");
        come_back(&mut cluster);
        assert_eq!(cluster.verdict(&two), "ok ok");
    }
}

#[test]
fn a_job_that_is_deleted_before_it_has_finished_keeps_its_place() {
    let (mut cluster, two) = beside(replica("one").running_once(), "");
    cluster.edit(PODS, "one", Json::terminating);
    cluster.edit(PODS, "one", |it| it.phase("Failed"));
    cluster.delete(PODS, "one");
    cluster.wait(5);
    assert_eq!(cluster.verdict(&two), BARRED);
    cluster.restart();
    assert_eq!(cluster.verdict(&two), BARRED);
}

#[test]
fn a_finished_job_leaves_none_even_after_it_is_deleted() {
    for phase in ["Succeeded", "Failed"] {
        let (mut cluster, two) = beside(replica("one").running_once(), "");
        cluster.edit(PODS, "one", |it| it.phase(phase));
        assert_eq!(cluster.verdict(&two), "ok ok");
        cluster.edit(PODS, "one", Json::terminating);
        cluster.delete(PODS, "one");
        cluster.wait(5);
        assert_eq!(cluster.verdict(&two), "ok ok");
        cluster.restart();
        assert_eq!(cluster.verdict(&two), "ok ok");
    }
}

#[test]
fn an_ephemeral_claim_leaves_none_once_its_pod_is_gone() {
    let mut cluster = Cluster::topolvm(&[100, 100]);
    cluster.run(pod_with("one", &[claim("template", "fast", 10)]).label("app", "db"), "fast", 10, "a");
    let two = cluster.submit(replica("two"), "fast", 10);
    assert_eq!(cluster.verdict(&two), BARRED);
    cluster.delete(PODS, "one");
    assert_eq!(cluster.verdict(&two), "ok ok");
}

#[test]
fn after_the_hold_its_rules_are_a_preference_and_a_restart_does_not_renew_them() {
    for (config, hold) in [("", 15 * 60), ("absentPodHold: 1m", 60)] {
        let (mut cluster, two) = pair(config);
        cluster.delete(PODS, "one");
        cluster.wait(hold - 1);
        cluster.restart();
        assert_eq!(cluster.verdict(&two), BARRED);
        cluster.wait(1);
        assert_eq!(cluster.verdict(&two), "ok ok");
        assert!(cluster.scores(&two)[0] + 5 < cluster.scores(&two)[1]);
    }
}

#[test]
fn a_pod_that_returns_and_leaves_again_starts_a_new_hold() {
    let (mut cluster, two) = pair("absentPodHold: 1m");
    cluster.delete(PODS, "one");
    cluster.wait(120);
    cluster.put(replica("one").meta(json!({"uid": "second"})));
    cluster.delete(PODS, "one");
    assert_eq!(cluster.verdict(&two), BARRED);
}

#[test]
fn an_old_claim_has_its_pods_rules_before_that_pod_is_seen() {
    let mut cluster = Cluster::configured("absentPodHold: 1m", &[100, 100]);
    cluster.put(claim("one-data", "fast", 10));
    cluster.wait(120);
    cluster.filter(&replica("one"));
    cluster.pin("one-data", "a");
    let two = cluster.submit(replica("two"), "fast", 10);
    assert_eq!(cluster.verdict(&two), BARRED);
}

#[test]
fn a_pod_that_is_leaving_at_start_up_is_derived_in_one_pass() {
    let (mut cluster, two) = pair("");
    cluster.wait(5);
    cluster.put_unseen(cluster.get(PODS, "one").terminating().phase("Failed"));
    cluster.restart();
    assert_eq!(cluster.state.audit(usize::MAX, cluster.now), 0);
    assert_eq!(cluster.verdict(&two), BARRED);
}
