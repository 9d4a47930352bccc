//! A burst fills the disks and never overfills one, whichever way the driver publishes its free space.

use std::time::Duration;

use serde_json::json;

use crate::burst::{Burst, DISKS, VOLUME_GI};
use crate::support::berth::RECORD;
use crate::support::driver::{Driver, Settings, Source};
use crate::support::kit::objects::GI;
use crate::support::ports::Port;
use crate::support::stage::{Setup, Stage};
use crate::support::wait::wait_until;
use crate::support::workload::{Pod, claim_annotation, ready_node};

/// Sources that refresh on a timer show nothing of a burst until it is over.
fn reporting_late(source: Source) -> Settings {
    Settings { report_delay: Duration::from_secs(4), ..source.into() }
}

/// The pods are queued before the scheduler starts, so that it takes them at its full speed.
fn play_burst(setup: Setup) {
    let mut stage = setup.start_without_scheduler();
    let burst = Burst::submit(&stage, "pod");
    stage.start_scheduler();
    burst.assert_fills_the_disks(&stage);
}

#[test]
fn burst_on_topolvm() {
    play_burst(Setup::new(Source::TopoLvm).disks(&DISKS));
}

#[test]
fn burst_on_openebs_lvm_never_adds_groups_up() {
    // Every group ends with 10Gi to spare, so each node's sum would promise one more volume.
    let add_node =
        |setup: Setup, index: u64| setup.node(ready_node(&format!("n{index}")), &[30, (index + 2) * VOLUME_GI + 10]);
    play_burst((0..6).fold(Setup::new(reporting_late(Source::OpenEbsLvm)), add_node));
}

#[test]
fn burst_on_openebs_zfs() {
    play_burst(Setup::new(reporting_late(Source::OpenEbsZfs)).disks(&DISKS));
}

#[test]
fn burst_on_storage_capacity_objects() {
    play_burst(Setup::new(reporting_late(Source::StorageCapacity { scheduler_checks: false })).disks(&DISKS));
}

#[test]
fn burst_through_the_topolvm_listener() {
    const RESOURCE: &str = "topolvm.io/capacity";
    let port = Port::reserve();
    let setup = Setup::new(Source::TopoLvm).disks(&DISKS).flag("--topolvm-listen", &port.to_string());
    let mut stage = setup.start_without_scheduler();

    let as_topolvms_webhook_leaves_it = |mut pod: Pod| {
        pod.manifest["metadata"]["annotations"]["capacity.topolvm.io/ssd"] = (VOLUME_GI * GI).to_string().into();
        pod.manifest["spec"]["containers"][0]["resources"] =
            json!({"requests": {RESOURCE: "1"}, "limits": {RESOURCE: "1"}});
        pod
    };
    let burst = Burst::submit_with(&stage, "pod", as_topolvms_webhook_leaves_it);
    // The entry in TopoLVM's deploy/scheduler-config/scheduler-config.yaml, but for the port.
    stage.start_scheduler_with(json!({
        "urlPrefix": format!("http://{port}"),
        "filterVerb": "predicate",
        "prioritizeVerb": "prioritize",
        "nodeCacheCapable": false,
        "weight": 1,
        "managedResources": [{"name": RESOURCE, "ignoredByScheduler": true}],
    }));
    burst.assert_fills_the_disks(&stage);
    assert_eq!(stage.berth.metrics().sum("berth_writes_total", &[("kind", "bind")]), 0.0);
}

#[test]
fn a_source_comes_and_goes_with_its_crd() {
    let mut stage = Setup::new(Source::TopoLvm).disks(&[100, 100]).start();
    let late_free = |stage: &Stage| {
        let metrics = stage.berth.metrics();
        metrics.value("berth_pool_reported_free_bytes", &[("node", "n1"), ("pool", "data0")])
    };

    let late = Driver::start(&stage.api, Settings { class: "late", ..Source::OpenEbsLvm.into() });
    late.attach("n0", &[10]);
    late.attach("n1", &[50]);
    wait_until("the new source's pool to show", || late_free(&stage) == Some((50 * GI) as f64));
    Pod::new("both").claim(30).claim_of("late", 30).prefer("n0").create(&stage.api);
    assert_eq!(stage.placed("both"), "n1");
    assert!(claim_annotation(&stage.api, "both-1", RECORD).is_some());
    wait_until("the driver to report", || late.is_idle());

    Source::OpenEbsLvm.undefine(&stage.api);
    wait_until("the removed source's figure to go", || late_free(&stage).is_none());
    stage.berth.wait_until_ready();
    Pod::new("orphan").claim_of("late", 10).create(&stage.api);
    Pod::new("unaffected").claim(30).create(&stage.api);
    stage.placed("unaffected");

    Source::OpenEbsLvm.define(&stage.api);
    late.report("n0");
    late.report("n1");
    stage.placed("orphan");
    late.assert_no_try_on_a_full_disk();
    stage.driver.assert_no_try_on_a_full_disk();
}
