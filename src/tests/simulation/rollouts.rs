//! Deployments that replace those that run.

use super::*;

const REVISION: &str = "pod-template-hash";

fn deployment(name: &str, replicas: u32, pod: Json) -> Json {
    controller("Deployment", name, replicas, pod)
}

/// Runs a pod of the Deployment on each of the nodes.
fn run(cluster: &mut Cluster, deployment: &Json, nodes: &[&str]) {
    for (number, node) in nodes.iter().enumerate() {
        let pod =
            bare_pod(&format!("{}-5d9-{number}", deployment.name())).with(deployment.0["spec"]["template"].clone());
        cluster.put(pod.label(REVISION, "5d9").bound_to(node));
    }
}

#[test]
fn a_rollout_that_takes_no_pod_down_first_needs_room_for_one_more() {
    let mut cluster = cluster(&[100]);
    cluster.put(bare_pod("web-5d9-x").label("app", "web").needing_cpus(5).bound_to("a"));
    let web = |cpus| controller("Deployment", "web", 1, bare_pod("web").needing_cpus(cpus));
    assert_eq!([5, 3, 4].map(|cpus| cluster.outlook(&[web(cpus)], json!({}))), ["yes", "yes", "no"]);
    for strategy in [
        json!({"type": "Recreate"}),
        json!({"rollingUpdate": {"maxUnavailable": 1}}),
        json!({"rollingUpdate": {"maxSurge": "0%"}}),
    ] {
        assert_eq!(cluster.outlook(&[web(8).spec(json!({"strategy": strategy}))], json!({})), "yes");
    }
}

#[test]
fn an_unchanged_deployment_stays_and_is_warned_if_it_could_never_roll() {
    let mut cluster = cluster(&[100, 100]);
    let web = deployment("web", 2, bare_pod("web").avoiding(term(HOSTNAME, "web")));
    run(&mut cluster, &web, &["a", "b"]);
    let warns =
        |options| cluster.plan(std::slice::from_ref(&web), options)["unchecked"].to_string().contains("never roll out");
    assert_eq!([warns(json!({})), warns(json!({"add": ["1:a"]}))], [true, false]);
    assert_eq!(cluster.outlook(&[web], json!({})), "yes");
}

#[test]
fn rules_by_revision_keep_a_new_revision_apart_from_the_old_and_not_a_scale_up() {
    let mut cluster = cluster(&[100, 100]);
    let apart = merged(term(HOSTNAME, "web"), json!({"matchLabelKeys": [REVISION]}));
    let web = |replicas, cpus| deployment("web", replicas, bare_pod("web").needing_cpus(cpus).avoiding(apart.clone()));
    run(&mut cluster, &web(2, 1), &["a", "b"]);
    assert_eq!(cluster.plan(&[web(2, 1)], json!({}))["placements"], json!([]));
    assert_eq!([web(2, 2), web(3, 1)].map(|it| cluster.outlook(&[it], json!({}))), ["yes", "no"]);
}

#[test]
fn the_room_for_a_rollout_is_what_the_rest_of_the_plan_leaves() {
    let mut cluster = cluster(&[100, 100]);
    let sized = |name, replicas, cpus| deployment(name, replicas, bare_pod(name).needing_cpus(cpus));
    run(&mut cluster, &sized("api", 1, 4), &["a"]);
    assert_eq!([json!({}), json!({"lose": ["b"]})].map(|it| cluster.outlook(&[sized("api", 1, 5)], it)), ["yes", "no"]);
    run(&mut cluster, &sized("worker", 2, 3), &["b", "b"]);
    let with_workers = |count| cluster.outlook(&[sized("api", 1, 5), sized("worker", count, 3)], json!({}));
    assert_eq!([2, 1].map(with_workers), ["no", "yes"]);
}

#[test]
fn a_deployment_does_not_take_the_pods_of_one_with_a_longer_name() {
    let mut cluster = cluster(&[100]);
    cluster
        .put(bare_pod("shop-worker-5d9-x").label("app", "shop").label(REVISION, "5d9").needing_cpus(6).bound_to("a"));
    let shop = deployment("shop", 1, bare_pod("shop").needing_cpus(6)).spec(json!({"strategy": {"type": "Recreate"}}));
    assert_eq!(cluster.outlook(&[shop], json!({})), "no");
}
