//! The harness can see the fault that the other tests rule out.

use serde_json::json;

use crate::support::control_plane::ControlPlane;
use crate::support::driver::{Driver, Source};
use crate::support::scheduler;
use crate::support::wait::{wait_for, wait_until};
use crate::support::workload::{Pod, node_of};

#[test]
fn without_berth_the_scheduler_sends_a_claim_to_a_full_disk() {
    let plane = ControlPlane::start();
    let driver = Driver::start(&plane.api, Source::TopoLvm);
    driver.add_node("n0", 100);
    let _scheduler = scheduler::start(&plane, &json!({}));

    Pod::new("first").claim(60).create(&plane.api);
    wait_for("the first pod to be placed", || node_of(&plane.api, "first"));
    driver.assert_no_try_on_a_full_disk();

    Pod::new("second").claim(60).create(&plane.api);
    wait_until("a try on the full disk", || !driver.tries_on_full_disks().is_empty());
    assert_eq!(driver.free()["n0"], [40]);
}
