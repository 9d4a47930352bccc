//! Without Berth, the harness sees the faults that the other tests and the soak rule out.

use serde_json::json;

use support::audit::Audit;
use support::control_plane::ControlPlane;
use support::driver::{Driver, Source};
use support::kit::objects::HOSTNAME;
use support::scheduler;
use support::wait::{wait_for, wait_until};
use support::workload::{Pod, node_of};

#[test]
fn the_harness_sees_a_broken_rule_a_forgotten_pod_and_a_try_on_a_full_disk() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    let driver = Driver::start(api, Source::TopoLvm);
    driver.add_node("n0", 100);
    let _scheduler = scheduler::start(&plane, &json!({}));

    let replicas = ["db-0", "db-1"].map(|name| Pod::new(name).claim(30).apart("db", HOSTNAME));
    for replica in &replicas {
        replica.create(api);
        wait_for("the replica to be placed", || node_of(api, replica.name()));
        replica.delete_pod(api);
    }
    assert_eq!(Audit::take(api, &driver, &replicas).broken_rules()[0], "db-0 and db-1 both have a volume on n0");

    let ignored = [("fitting", 40), ("too-big", 50)];
    let ignored = ignored.map(|(name, size)| Pod::new(name).claim(size).spec("schedulerName", "nobody"));
    for pod in &ignored {
        pod.create(api);
    }
    assert_eq!(Audit::take(api, &driver, &ignored).waiting_although_they_fit(), [("fitting".into(), "n0".into())]);

    driver.assert_no_try_on_a_full_disk();
    Pod::new("blind").claim(50).create(api);
    wait_until("a try on the full disk", || !driver.tries_on_full_disks().is_empty());
    assert_eq!(driver.free()["n0"], [40]);
}
