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
