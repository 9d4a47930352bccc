//! No pod is forgotten. The scheduler does not watch LVMNodes, so here it retries a refused pod only if Berth wakes it.

use support::berth::NO_ROOM;
use support::driver::{Settings, Source};
use support::scheduler::LAST_RETRY;
use support::stage::{Setup, Stage};
use support::wait::{assert_stays, wait_until};
use support::workload::{Pod, node_of};

fn submit_and_see_it_wait(stage: &Stage, pod: &Pod) {
    pod.create(&stage.api);
    stage.refused(pod.name(), NO_ROOM);
    assert_stays("the pod waits", LAST_RETRY, || node_of(&stage.api, pod.name()).is_none());
}

#[test]
fn a_refused_pod_is_woken_by_freed_space() {
    let stage = Setup::new(Settings { report_delay: LAST_RETRY, ..Source::OpenEbsLvm.into() }).disks(&[100]).start();
    let first = Pod::new("first").claim(70);
    first.create(&stage.api);
    stage.placed("first");
    wait_until("the driver to report", || stage.driver.is_idle());
    Pod::new("second").claim(70).create(&stage.api);
    stage.refused("second", NO_ROOM);

    // The deletions do make the scheduler retry, but too early: the report follows later.
    first.delete(&stage.api);
    stage.placed("second");
    stage.driver.assert_no_try_on_a_full_disk();
}

#[test]
fn a_refused_pod_is_woken_by_a_grown_disk_even_if_berth_was_down() {
    let mut stage = Setup::new(Source::OpenEbsLvm).disks(&[100, 100]).start();
    submit_and_see_it_wait(&stage, &Pod::new("first").claim(150));
    stage.driver.grow("n0", 100);
    assert_eq!(stage.placed("first"), "n0");

    submit_and_see_it_wait(&stage, &Pod::new("second").claim(150));
    stage.berth.process.kill();
    stage.driver.grow("n1", 100);
    wait_until("the driver to report", || stage.driver.is_idle());
    stage.berth.restart();
    assert_eq!(stage.placed("second"), "n1");
    stage.driver.assert_no_try_on_a_full_disk();
}
