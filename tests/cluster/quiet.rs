//! Berth leaves the cluster alone unless it has work.

use std::time::Duration;

use serde_json::json;

use support::api::CLASSES;
use support::berth::NO_ROOM;
use support::driver::Source;
use support::kit::objects::HOSTNAME;
use support::proxy::Call;
use support::stage::{Setup, Stage};
use support::wait::{poll, wait_until};
use support::workload::Pod;

/// Returns once Berth has seen every earlier change to the resource.
fn wait_until_caught_up(stage: &Stage, resource: &str) {
    let watches = || stage.proxy().calls(|call| call.is_watch && call.follows(resource)).len();
    // The first new watch delivers whatever is left, and the second starts only after that one has ended.
    let before = watches();
    wait_until(&format!("two more watches of {resource}"), || watches() >= before + 2);
}

#[test]
fn an_idle_cluster_causes_no_writes() {
    // Longer than any of Berth's retries and renewals, and than the lag after which it takes in new volumes.
    const QUIET: Duration = Duration::from_secs(17);
    let stage = Setup::new(Source::TopoLvm).disks(&[100, 100]).config("lag: 5s").proxied().start();
    let [running, absent] = ["running", "absent"].map(|name| Pod::new(name).claim(60).apart("db", HOSTNAME));
    for pod in [&running, &absent] {
        pod.create(&stage.api);
        stage.placed(pod.name());
    }
    absent.delete_pod(&stage.api);
    Pod::new("waiting").claim(60).create(&stage.api);
    stage.refused("waiting", NO_ROOM);

    let writes = || stage.proxy().calls(Call::is_write).len();
    assert!(writes() > 0, "the proxy does not see Berth's writes");
    wait_until("a long stretch without a write", || {
        let before = writes();
        poll(QUIET, || (writes() > before).then_some(())).is_none()
    });
    assert_eq!(stage.berth.metrics().value("berth_records_due", &[]), Some(0.0));
}

#[test]
fn unrelated_pods_and_claims_cause_no_log_line_no_write_and_little_memory() {
    const FAT_PODS: u64 = 600;
    const FAT_BYTES: u64 = 30_000;
    let stage = Setup::new(Source::TopoLvm).disks(&[100]).proxied().start();
    stage.api.create(CLASSES, &json!({"metadata": {"name": "network"}, "provisioner": "nfs.example.com"}));
    Pod::new("warm-up").create(&stage.api);
    stage.placed("warm-up");
    let process = &stage.berth.process;
    let (log, memory) = (process.log(), process.resident_bytes());

    let environment = json!([{"name": "BLOB", "value": "x".repeat(FAT_BYTES as usize)}]);
    for index in 0..FAT_PODS {
        let mut pod = Pod::new(&format!("fat-{index}")).spec("nodeName", "elsewhere");
        pod.manifest["spec"]["containers"][0]["env"] = environment.clone();
        pod.create(&stage.api);
    }
    for index in 0..20 {
        let pod = Pod::new(&format!("network-{index}")).claim_of("network", 500);
        pod.create(&stage.api);
        if index % 2 == 0 {
            pod.delete(&stage.api);
        }
    }
    Pod::new("web").create(&stage.api);
    stage.placed("web");
    wait_until_caught_up(&stage, "pods");

    assert_eq!(process.log(), log);
    let writes = stage.proxy().calls(|call| call.is_write() && !call.is_binding());
    assert!(writes.is_empty(), "{writes:?}");
    let growth = process.resident_bytes().saturating_sub(memory);
    assert!(growth < FAT_PODS * FAT_BYTES / 3, "memory grew by {growth} bytes");
}
