//! A burst fills the disks and never overfills one, whichever way the driver publishes its free space.

use std::time::Duration;

use serde_json::json;

use crate::burst::{Burst, DISKS, VOLUME_GI};
use support::api::PODS;
use support::berth::NO_ROOM;
use support::driver::{Driver, Settings, Source};
use support::kit::objects::{GI, RECORD};
use support::ports::Port;
use support::stage::{Setup, Stage};
use support::wait::wait_until;
use support::workload::{Pod, claim_annotation, placements, ready_node, why_pending};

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

/// Every group ends with 10Gi to spare, so each node's sum would promise one more volume.
fn play_burst_on_groups(driver: Settings) {
    let add_node =
        |setup: Setup, index: u64| setup.node(ready_node(&format!("n{index}")), &[30, (index + 2) * VOLUME_GI + 10]);
    play_burst((0..6).fold(Setup::new(driver), add_node));
}

/// How many volumes fit depends on where the driver puts their replicas, so it is asked at the end.
fn play_burst_with_replicas(source: Source, disks: &[u64]) {
    let mut stage = Setup::new(reporting_late(source)).disks(disks).start_without_scheduler();
    let count = disks.iter().sum::<u64>() / VOLUME_GI;
    (0..count).for_each(|index| _ = Pod::new(&format!("pod-{index}")).claim(VOLUME_GI).create(&stage.api));
    stage.start_scheduler();
    wait_until("the disks to be full and the surplus refused", || {
        stage.driver.assert_no_try_on_a_full_disk();
        let waiting = stage.api.list(&format!("{PODS}?fieldSelector=spec.nodeName%3D"));
        let is_refused =
            |pod| why_pending(pod).is_some_and(|why| why.contains(NO_ROOM) || why.contains("too few nodes"));
        waiting.iter().all(is_refused) && stage.driver.is_idle() && !stage.driver.has_room_for(VOLUME_GI)
    });
    assert_eq!(placements(&stage.api).len(), stage.driver.volume_count());
    stage.driver.assert_no_try_on_a_full_disk();
}

#[test]
fn burst_on_openebs_lvm_never_adds_groups_up() {
    play_burst_on_groups(reporting_late(Source::OpenEbsLvm));
}

#[test]
fn burst_on_directpv() {
    play_burst_on_groups(Source::DirectPv.into());
}

#[test]
fn burst_on_longhorn_with_strict_local_volumes() {
    play_burst_on_groups(reporting_late(Source::Longhorn { replicas: 1 }));
}

#[test]
fn burst_on_longhorn_with_replicas() {
    play_burst_with_replicas(Source::Longhorn { replicas: 2 }, &DISKS[..6]);
}

#[test]
fn burst_on_linstor_with_replicas_beside_the_pod() {
    play_burst_with_replicas(Source::Linstor { replicas: 2, remote: false }, &DISKS[..6]);
}

#[test]
fn burst_on_linstor_with_one_sum_for_equal_disks() {
    play_burst_with_replicas(Source::Linstor { replicas: 2, remote: true }, &[100; 4]);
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
    assert_eq!(stage.berth.metrics().total("berth_writes_total", &[("kind", "bind")]), 0.0);
}

#[test]
fn longhorn_is_found_when_its_crds_come_after_berth() {
    let stage = Setup::new(Source::TopoLvm).disks(&[100, 100]).start();
    let late = Driver::start(&stage.api, Settings { class: "late", ..Source::Longhorn { replicas: 1 }.into() });
    late.attach("n0", &[20, 20]);
    late.attach("n1", &[50]);
    wait_until("its disks to show", || stage.berth.get("/v1/config?class=late").body.contains("checked exactly"));
    Pod::new("db").claim_of("late", 30).prefer("n0").create(&stage.api);
    assert_eq!(stage.placed("db"), "n1");
    late.assert_no_try_on_a_full_disk();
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
    wait_until("the removed source's report to go", || late_free(&stage).is_none());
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
