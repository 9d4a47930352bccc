//! A pod keeps its room, against Berth's scheduler and a second one. Each has a backlog that waits for that room.

use serde_json::{Value, json};

use support::api::{PODS, annotation};
use support::berth::{self, ROOM_HELD};
use support::control_plane::KUBERNETES_1_29;
use support::driver::Source;
use support::kit::objects::{HOLD, claim};
use support::process::Process;
use support::rights::{HOLD_NAMESPACE, OTHER_SCHEDULER, RESERVATION_PODS};
use support::scheduler::{self, LAST_RETRY};
use support::stage::{EARLY, Setup, Stage, URGENT};
use support::wait::{assert_stays, wait_for, wait_until};
use support::workload::{CLASS, Pod, placements, ready_node, reservation_pods};

const BACKLOG: [&str; 2] = ["ours", "theirs"];

fn small_nodes(count: usize) -> Setup {
    let add = |setup: Setup, index| setup.node(ready_node(&format!("n{index}")).with_cpus(4), &[100]);
    (0..count).fold(Setup::new(Source::TopoLvm).with_reservation_pods(), add)
}

fn start(setup: Setup) -> (Stage, Process) {
    let stage = setup.start();
    let other = scheduler::start_other(&stage.plane);
    (stage, other)
}

fn replica(name: &str) -> Pod {
    Pod::new(name).cpu("3").claim(10).slow_to_stop()
}

fn theirs(name: &str) -> Pod {
    Pod::new(name).spec("schedulerName", OTHER_SCHEDULER)
}

fn queue_backlog(stage: &Stage) {
    for pod in [Pod::new("ours"), theirs("theirs")] {
        pod.clone().cpu("2").create(&stage.api);
        stage.refused(pod.name(), "");
    }
}

fn reserved(stage: &Stage) -> Value {
    wait_for("a reservation pod", || reservation_pods(&stage.api, RESERVATION_PODS).pop())
}

fn released(stage: &Stage) {
    wait_until("the reservation pods to go", || stage.api.list(RESERVATION_PODS).is_empty());
}

/// Plays the kubelet, which takes a moment to stop a pod.
fn stop(stage: &Stage, pod: &Pod) {
    pod.begin_to_stop(&stage.api);
    reserved(stage);
    pod.delete_pod(&stage.api);
}

fn assert_waiting(stage: &Stage, pods: &[&str]) {
    let waits = |pod: &&str| stage.api.get(&format!("{PODS}/{pod}"))["spec"]["nodeName"].is_null();
    assert_stays("the pods wait", LAST_RETRY, || pods.iter().all(waits));
}

#[test]
fn every_replica_comes_back_from_a_roll_whatever_restarts_meanwhile() {
    let (mut stage, mut other) = start(small_nodes(3));
    let replicas = ["db-0", "db-1", "db-2"].map(replica);
    replicas.iter().for_each(|pod| drop(pod.create(&stage.api)));
    let homes = replicas.each_ref().map(|pod| stage.placed(pod.name()));
    queue_backlog(&stage);

    for (index, (pod, home)) in replicas.iter().zip(homes).enumerate() {
        released(&stage);
        stop(&stage, pod);
        stage.refused("ours", ROOM_HELD);
        if index == 1 {
            stage.berth.restart();
            stage.start_scheduler();
        } else if index == 2 {
            // A new scheduler counts the reservation pod only once that is renewed.
            theirs("theirs").delete_pod(&stage.api);
            other.restart();
            theirs("sign-of-life").create(&stage.api);
            stage.placed("sign-of-life");
            let note = annotation(&reserved(&stage), HOLD).map(str::to_owned);
            wait_until("a renewal", || annotation(&reserved(&stage), HOLD) != note.as_deref());
            theirs("theirs").cpu("2").create(&stage.api);
        }
        assert_waiting(&stage, &BACKLOG);
        pod.create_pod(&stage.api);
        assert_eq!(stage.placed(pod.name()), home);
    }
    released(&stage);
}

#[test]
fn without_holds_the_backlog_takes_a_replicas_room() {
    let (stage, _other) = start(small_nodes(1).config("roomHold: 0"));
    replica("db").create(&stage.api);
    stage.placed("db");
    queue_backlog(&stage);
    replica("db").delete_pod(&stage.api);
    wait_until("the backlog to move", || !placements(&stage.api).is_empty());
    assert_eq!(stage.berth.metrics().total("berth_writes_total", &[("kind", "hold")]), 0.0);
}

#[test]
fn a_pod_that_waits_for_its_volume_keeps_its_room_from_all_but_a_more_important_one() {
    let (stage, _other) = start(small_nodes(1));
    stage.driver.pause();
    replica("db").spec("priorityClassName", EARLY).create(&stage.api);
    reserved(&stage);
    theirs("equal").cpu("2").spec("priorityClassName", EARLY).create(&stage.api);
    stage.refused("equal", "Insufficient cpu");
    theirs("small").cpu("1").create(&stage.api);
    stage.placed("small");
    assert_eq!(stage.berth.metrics().value("berth_room_holds", &[("state", "waiting")]), Some(1.0));
    theirs("urgent").cpu("2").spec("priorityClassName", URGENT).create(&stage.api);
    stage.placed("urgent");
}

/// This release retries no pod when a nominated one is deleted.
#[test]
fn a_scale_down_gives_the_room_to_a_pod_that_waits_on_kubernetes_1_29() {
    let (stage, _other) = start(small_nodes(1).kubernetes(KUBERNETES_1_29));
    let mut template = Pod::new("db").cpu("3").slow_to_stop().manifest;
    template["metadata"] = json!({"labels": {"app": "db"}});
    let spec = json!({
        "serviceName": "db", "selector": {"matchLabels": {"app": "db"}}, "template": template,
        "volumeClaimTemplates": [claim("data", CLASS, 10).0],
    });
    let sets = "/apis/apps/v1/namespaces/default/statefulsets";
    stage.api.create(sets, &json!({"metadata": {"name": "db"}, "spec": spec}));
    stage.placed("db-0");
    released(&stage);
    theirs("theirs").cpu("2").spec("tolerations", json!([{"operator": "Exists"}])).create(&stage.api);

    // The successor cannot come back yet, so the hold outlasts the other scheduler's own retries.
    stage.api.patch("/api/v1/nodes/n0", &json!({"spec": {"unschedulable": true}}));
    stop(&stage, &Pod::new("db-0"));
    stage.refused("theirs", "Insufficient cpu");
    assert_waiting(&stage, &["theirs"]);

    stage.api.patch(&format!("{sets}/db"), &json!({"spec": {"replicas": 0}}));
    assert_eq!(stage.placed("theirs"), "n0");
    released(&stage);
}

#[test]
fn a_pod_that_a_hold_kept_out_is_told_why_and_woken_when_it_ends() {
    let stage = small_nodes(1).config("roomHold: 12s").start();
    replica("db").create(&stage.api);
    stage.placed("db");
    released(&stage);
    // The time does not run while the replica is stopping.
    replica("db").begin_to_stop(&stage.api);
    let own = wait_for("the hold", || stage.berth.get("/v1/explain/default/db").json()["holds"].get(0).cloned());
    assert_eq!([&own["podState"], &own["requests"]], ["stopping", "cpu 3, pods 1"]);
    Pod::new("web").cpu("2").create(&stage.api);
    stop(&stage, &replica("db"));
    stage.refused("web", ROOM_HELD);
    assert_eq!(stage.placed("web"), "n0");
    released(&stage);
}

#[test]
fn what_a_policy_refuses_is_reported_and_the_rest_is_held() {
    let (stage, _other) = start(small_nodes(1));
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    stage.api.patch(&format!("/api/v1/namespaces/{HOLD_NAMESPACE}"), &json!({"metadata": {"labels": labels}}));
    let db = replica("db").host_port(5432);
    db.create(&stage.api);
    stage.placed("db");
    released(&stage);
    queue_backlog(&stage);
    stop(&stage, &db);
    Pod::new("listener").host_port(5432).create(&stage.api);
    stage.refused("listener", ROOM_HELD);
    assert_waiting(&stage, &BACKLOG);

    // A command that reads the cluster by itself knows of the hold from the reservation pod.
    let mut explain = berth::command();
    let output =
        explain.args(["explain", "theirs", "-o", "json", "--kubeconfig"]).arg(&stage.plane.kubeconfig).output();
    let hold = &serde_json::from_slice::<Value>(&output.unwrap().stdout).unwrap()["holds"][0];
    assert_eq!([&hold["pod"], &hold["podState"]], ["default/db", "absent"]);
    assert!(hold["shortfall"].as_str().unwrap().contains("without its host ports"), "{hold}");
    wait_until("an event", || {
        stage.api.list("/api/v1/namespaces/default/events").iter().any(|event| event["reason"] == "RoomNotHeld")
    });
}
