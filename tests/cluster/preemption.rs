//! No useless eviction.

use itertools::Itertools;

use support::api::PODS;
use support::berth::{NO_ROOM, RESERVED};
use support::control_plane::{KUBERNETES_1_21, KUBERNETES_1_32};
use support::driver::Source;
use support::kit::objects::{Json, SELECTED_NODE};
use support::scheduler::LAST_RETRY;
use support::stage::{EARLY, Setup, Stage, URGENT};
use support::wait::{assert_stays, wait_until};
use support::workload::{Pod, claim_annotation, node_of, placements, ready_node};

/// A node with room for one `hog` or one `urgent` pod, but not both.
fn small_node(name: &str) -> Json {
    ready_node(name).with_cpus(4)
}

fn hog(node: &str) -> Pod {
    Pod::new(&format!("hog-{node}")).cpu("3").spec("nodeName", node)
}

fn urgent() -> Pod {
    Pod::new("urgent").cpu("3").spec("priorityClassName", URGENT)
}

fn bound_pods(stage: &Stage) -> Vec<String> {
    placements(&stage.api).into_keys().collect_vec()
}

/// This release panics on a preemption candidate without victims.
#[test]
fn a_pod_that_fits_no_disk_evicts_nobody_on_kubernetes_1_21() {
    let mut stage = Setup::new(Source::TopoLvm).kubernetes(KUBERNETES_1_21).disks(&[100; 3]).start();
    for node in ["n0", "n1", "n2"] {
        hog(node).create(&stage.api);
    }
    urgent().claim(30_000).create(&stage.api);
    stage.refused("urgent", NO_ROOM);

    Pod::new("next").claim(10).create(&stage.api);
    stage.placed("next");
    stage.scheduler().assert_running();
    assert_eq!(bound_pods(&stage), ["hog-n0", "hog-n1", "hog-n2", "next"]);
    stage.driver.assert_no_try_on_a_full_disk();
}

#[test]
fn preemption_evicts_one_pod_on_the_only_node_with_the_disk() {
    let disks = [("n0", 70), ("n1", 70), ("n2", 70), ("n3", 200)];
    let add_node = |setup: Setup, (name, disk)| setup.node(small_node(name), &[disk]);
    let mut stage = disks.into_iter().fold(Setup::new(Source::TopoLvm), add_node).start_without_scheduler();
    for node in ["n0", "n1", "n2"] {
        hog(node).create(&stage.api);
    }
    // The dearest victim, which the scheduler by itself would take last.
    hog("n3").spec("priorityClassName", EARLY).create(&stage.api);
    urgent().claim(50).claim(50).create(&stage.api);
    stage.start_scheduler();

    assert_eq!(stage.placed("urgent"), "n3");
    assert_eq!(bound_pods(&stage), ["hog-n0", "hog-n1", "hog-n2", "urgent"]);
    stage.driver.assert_no_try_on_a_full_disk();
}

#[test]
fn a_nominated_pod_keeps_its_space_while_its_victim_shuts_down() {
    let stage = Setup::new(Source::TopoLvm).node(small_node("n0"), &[100]).start();
    // Without a kubelet, a pod with a grace period stays until it is deleted by force.
    let victim = hog("n0").slow_to_stop();
    victim.create(&stage.api);
    urgent().claim(60).create(&stage.api);
    wait_until("the nomination", || stage.api.get(&format!("{PODS}/urgent"))["status"]["nominatedNodeName"] == "n0");

    Pod::new("lesser").claim(60).create(&stage.api);
    stage.refused("lesser", RESERVED);
    Pod::new("modest").claim(40).create(&stage.api);
    stage.placed("modest");

    victim.delete_pod(&stage.api);
    assert_eq!(stage.placed("urgent"), "n0");
    assert_eq!(claim_annotation(&stage.api, "lesser-0", SELECTED_NODE), None);
    stage.driver.assert_no_try_on_a_full_disk();
}

/// The scheduler does not watch LVMNodes, and it blames the victim, so only Berth can make it try again.
fn preempts_once_the_disk_has_grown(setup: Setup, clash: fn(Pod) -> Pod, reason: &str) {
    let mut stage = setup.node(small_node("n0"), &[100]).start_without_scheduler();
    clash(Pod::new("hog").spec("nodeName", "n0")).create(&stage.api);
    clash(Pod::new("urgent").spec("priorityClassName", URGENT)).claim(150).create(&stage.api);
    stage.start_scheduler();
    stage.refused("urgent", reason);
    assert!(stage.berth.metrics().sum("berth_requests_total", &[("verb", "preempt")]) > 0.0);
    assert_stays("nobody is evicted", LAST_RETRY, || node_of(&stage.api, "hog").is_some());

    stage.driver.grow("n0", 100);
    assert_eq!(stage.placed("urgent"), "n0");
    assert_eq!(bound_pods(&stage), ["urgent"]);
    wait_until("the wake's marks to be taken off", || {
        let pod = stage.api.get(&format!("{PODS}/urgent")).to_string();
        !pod.contains("berth-retry.invalid") && !pod.contains("\"berth.scheduler/retry")
    });
}

#[test]
fn a_preemption_for_cpu_that_was_refused_for_disk_happens_once_the_disk_has_grown() {
    let setup = Setup::new(Source::OpenEbsLvm).with_reservation_pods();
    preempts_once_the_disk_has_grown(setup, |pod| pod.cpu("3"), "Insufficient cpu");
}

#[test]
fn a_preemption_for_a_port_that_was_refused_for_disk_happens_once_the_disk_has_grown() {
    let setup = Setup::new(Source::OpenEbsLvm).with_reservation_pods();
    preempts_once_the_disk_has_grown(setup, |pod| pod.host_port(5432), "free ports");
}

/// This release retries no such pod for any change to the pod itself.
#[test]
fn a_refused_preemption_is_woken_on_kubernetes_1_32() {
    let setup = Setup::new(Source::OpenEbsLvm).kubernetes(KUBERNETES_1_32).with_reservation_pods();
    preempts_once_the_disk_has_grown(setup, |pod| pod.cpu("3"), "Insufficient cpu");
}
