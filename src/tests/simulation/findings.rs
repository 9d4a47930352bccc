//! One problem is one finding, also when the problem is Berth's own.

use super::*;

fn doctor(cluster: &Cluster, options: Value) -> Vec<Value> {
    from(cluster.answer(&from::<Doctor>(options))["findings"].take())
}

fn own_pod(name: &str, waiting: Option<&str>) -> Json {
    let pod = bare_pod(&format!("berth-system/{name}")).label("app.kubernetes.io/name", "berth").bound_to("a");
    match waiting {
        Some(reason) => {
            pod.with(json!({"status": {"initContainerStatuses": [{"state": {"waiting": {"reason": reason}}}]}}))
        }
        None => pod.ready(),
    }
}

/// A pod that no scheduler has looked at for five minutes.
fn overlooked(cluster: &mut Cluster, name: &str, scheduler: &str) {
    let pod = pod(name).spec(json!({"schedulerName": scheduler})).meta(json!({"creationTimestamp": cluster.now}));
    cluster.submit(pod, "fast", 10);
    cluster.wait(300);
}

#[test]
fn a_lost_node_is_one_finding_with_all_that_follows_beneath_it() {
    let mut cluster = cluster(&[100, 100, 100]);
    for set in ["db", "queue"] {
        cluster.run_set(set, bare_pod("template"), 10, &["a", "b"]);
        cluster
            .edit(PODS, &format!("{set}-0"), |pod| pod.spec(json!({"nodeName": null})).with(json!({"status": null})));
    }
    cluster.delete(NODES, "a");
    assert_eq!(cluster.findings(), ["NodeGone/node/a"]);
    let finding = &doctor(&cluster, json!({}))[0];
    assert_eq!(finding["command"], "berth release a");
    let subjects = ["claim default/data-db-0", "claim default/data-queue-0", "pod default/db-0", "pod default/queue-0"];
    assert_eq!(column(&finding["consequences"], "subject"), subjects);

    let others = doctor(&cluster, json!({"ignore": ["NodeGone/claim/default/data-db-0"]}));
    assert_eq!(column(&others[0]["consequences"], "subject"), [subjects[1], subjects[3]]);
}

#[test]
fn data_that_is_out_of_reach_comes_before_a_pod_that_waits() {
    let mut cluster = cluster(&[100, 100]);
    cluster.run_set("db", bare_pod("template"), 10, &["b"]);
    cluster.put(bare_pod("a-large-pod").needing_cpus(64));
    cluster.set_unreachable("b");
    assert_eq!(cluster.findings(), ["NodeUnreachable/node/b", "PodCannotRun/pod/default/a-large-pod"]);
}

#[test]
fn berths_own_pods_are_checked() {
    let mut cluster = cluster(&[100]);
    cluster.put(own_pod("one", None));
    assert_eq!(cluster.findings(), [""; 0]);
    cluster.put(own_pod("two", Some("ImagePullBackOff")));
    assert_eq!(cluster.findings(), ["BerthPodNotRunning/namespace/berth-system"]);

    cluster.put(own_pod("one", Some("CrashLoopBackOff")));
    overlooked(&mut cluster, "db", "berth");
    assert_eq!(cluster.findings(), ["BerthNotRunning/namespace/berth-system"]);
    assert_eq!(column(&doctor(&cluster, json!({}))[0]["consequences"], "id"), ["SchedulerAbsent/scheduler/berth"]);
}

#[test]
fn a_scheduler_is_absent_unless_it_has_said_something() {
    let mut cluster = cluster(&[100]);
    overlooked(&mut cluster, "db", "berth");
    assert_eq!(cluster.findings(), ["SchedulerAbsent/scheduler/berth"]);
    cluster.edit(PODS, "db", |pod| pod.unschedulable("0/1 nodes are available"));
    assert_eq!(cluster.findings(), [""; 0]);
}

#[test]
fn a_client_certificate_is_reported_a_month_before_it_expires() {
    let cluster = cluster(&[100]);
    let is_healthy_with = |days_left: i64| {
        let served = crate::cluster::Cluster::of(cluster.state.copy(), cluster.now);
        let now: jiff::Timestamp = cluster.now.to_string().parse().unwrap();
        served.metrics.called_with_certificate(now.as_second() + days_left * 24 * 3600);
        Doctor::default().answer(&served).ok().unwrap().healthy
    };
    assert_eq!([31, 29, -1].map(is_healthy_with), [true, false, false]);
}

#[test]
fn a_scheduler_that_places_a_volume_without_berth_is_reported_until_it_calls_again() {
    let mut cluster = cluster(&[100, 100]);
    let place = |cluster: &mut Cluster, name: &str, calls_berth: bool| {
        let pod = cluster.submit(pod(name), "fast", 10);
        let (data, now) = (format!("{name}-data"), cluster.now);
        cluster.edit(CLAIMS, &data, |claim| claim.meta(json!({"creationTimestamp": now})));
        if calls_berth {
            cluster.filter(&pod);
        }
        cluster.pin(&data, "a");
        cluster.provision(&data);
        cluster.edit(PODS, name, |pod| pod.bound_to("a"));
        cluster.wait(10);
        cluster.findings()
    };
    assert_eq!(place(&mut cluster, "one", true), [""; 0]);
    assert_eq!(place(&mut cluster, "two", false), ["SchedulerSkipsBerth/scheduler/default-scheduler"]);
    assert_eq!(place(&mut cluster, "three", true), [""; 0]);
}

#[test]
fn a_node_that_takes_no_pod_is_one_finding_for_all_that_wait_for_it() {
    let not_ready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    let taint = json!({"spec": {"taints": [{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]}});
    let cordon = json!({"spec": {"unschedulable": true}});
    for (change, id, without_pods) in
        [(merged(not_ready, taint), "NodeNotReady/node/a", 1), (cordon, "NodeCordoned/node/a", 0)]
    {
        let mut cluster = cluster(&[100, 100]);
        for (set, cpus) in [("db", 1), ("queue", 2)] {
            cluster.run_set(set, bare_pod("template").needing_cpus(cpus), 10, &["a"]);
        }
        cluster.edit(NODES, "a", |node| node.with(change));
        assert_eq!(cluster.findings().len(), without_pods, "{id}");
        for pod in ["db-0", "queue-0"] {
            cluster.edit(PODS, pod, |pod| pod.spec(json!({"nodeName": null})).with(json!({"status": null})));
        }
        assert_eq!(cluster.findings(), [id]);
    }
}

#[test]
fn a_driver_that_runs_nowhere_is_one_finding() {
    let mut cluster = cluster(&[100, 100]);
    for name in ["a", "b"] {
        cluster.put(node(name).with_cpus(8));
        cluster.put(global("storage.k8s.io/v1", "CSINode", name));
    }
    cluster.submit(pod("small"), "fast", 1);
    cluster.submit(pod("large").needing_cpus(2), "fast", 20);
    assert_eq!(cluster.findings(), ["DriverNotRegistered/driver/topolvm.io"]);
}

#[test]
fn full_disks_are_one_finding_for_all_pods_that_lack_space() {
    let mut cluster = cluster(&[100]);
    cluster.settle(pod("big"), 70, "a");
    cluster.submit(pod("one"), "fast", 40);
    cluster.submit(pod("two").needing_cpus(2), "fast", 50);
    assert_eq!(cluster.findings(), ["PodCannotRun/pod/default/one"]);
}

#[test]
fn a_node_that_is_set_apart_by_a_taint_need_not_have_the_driver() {
    let mut cluster = cluster(&[100]);
    cluster.put(node("gpu").with_cpus(8));
    assert_eq!(cluster.findings(), ["NoFigure/class/fast"]);
    cluster.edit(NODES, "gpu", |node| node.tainted("gpu", "NoSchedule"));
    assert_eq!(cluster.findings(), [""; 0]);
}

#[test]
fn a_resize_that_takes_ten_minutes_is_stuck() {
    let mut cluster = cluster(&[100]);
    cluster.settle(pod("db"), 10, "a");
    let resizing = json!({"status": {"conditions": [{"type": "Resizing", "lastTransitionTime": cluster.now}]}});
    cluster.edit(CLAIMS, "db-data", |claim| claim.requesting("20Gi").with(resizing));
    cluster.wait(590);
    assert_eq!(cluster.findings(), [""; 0]);
    cluster.wait(20);
    assert_eq!(cluster.findings(), ["ResizeCannotFinish/claim/default/db-data"]);
    assert!(cluster.explain("db")["problems"].to_string().contains("trying to grow it"));
}

#[test]
fn a_mistyped_scheduler_is_not_blamed_on_berth_and_explain_suspects_it() {
    let mut cluster = cluster(&[100]);
    cluster.put(own_pod("one", Some("CrashLoopBackOff")));
    overlooked(&mut cluster, "db", "breth");
    assert_eq!(cluster.findings(), ["BerthNotRunning/namespace/berth-system", "SchedulerAbsent/scheduler/breth"]);
    assert!(cluster.explain("db")["problems"].to_string().contains("may not be running"));
}
