//! Placement rules follow the volume. Every replica here prefers n0, so only Berth keeps the second one off it.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use support::api::CLAIMS;
use support::berth::KEPT_APART;
use support::driver::Source;
use support::kit::objects::{HOSTNAME, RECORD, ZONE};
use support::stage::{EARLY, Setup, Stage};
use support::wait::{wait_for, wait_until};
use support::workload::{Pod, ready_node};

fn replica(name: &str) -> Pod {
    Pod::new(name).apart("db", HOSTNAME).prefer("n0")
}

fn wait_until_recorded_absent(stage: &Stage, claim: &str) {
    wait_until("the record to say that the pod is absent", || !stage.record(claim)["absentSince"].is_null());
}

#[test]
fn replicas_stay_apart_when_the_scheduler_dies_during_provisioning() {
    let mut stage = Setup::new(Source::TopoLvm).disks(&[100, 100]).start();
    stage.driver.pause();
    replica("db-0").ephemeral(10).create(&stage.api);
    assert_eq!(stage.pinned("db-0-0"), "n0");

    // The new scheduler knows nothing of the first choice, and takes the sibling first.
    stage.kill_scheduler();
    replica("db-1").ephemeral(10).spec("priorityClassName", EARLY).create(&stage.api);
    wait_for("the sibling's claim", || stage.api.find(&format!("{CLAIMS}/db-1-0")));
    stage.start_scheduler();
    assert_eq!(stage.pinned("db-1-0"), "n1");

    stage.driver.resume();
    assert_eq!([stage.placed("db-0"), stage.placed("db-1")], ["n0", "n1"]);
}

#[test]
fn an_absent_replica_keeps_its_node_across_a_restart_of_berth() {
    let mut stage = Setup::new(Source::TopoLvm).disks(&[100, 100]).start();
    let absent = replica("db-0").claim(10);
    absent.create(&stage.api);
    assert_eq!(stage.placed("db-0"), "n0");
    absent.delete_pod(&stage.api);
    stage.berth.restart();

    replica("db-1").claim(10).create(&stage.api);
    assert_eq!(stage.placed("db-1"), "n1");
    replica("db-2").claim(10).create(&stage.api);
    stage.refused("db-2", KEPT_APART);

    absent.create_pod(&stage.api);
    assert_eq!(stage.placed("db-0"), "n0");
}

#[test]
fn an_absent_replica_still_counts_for_topology_spread() {
    let in_zone = |name, zone| ready_node(name).label(ZONE, zone);
    let setup = Setup::new(Source::TopoLvm).node(in_zone("n0", "a"), &[100]).node(in_zone("n1", "a"), &[100]);
    let stage = setup.node(in_zone("n2", "b"), &[100]).start();
    let shard = |name| Pod::new(name).claim(10).spread("shards", ZONE).prefer("n0");
    shard("shard-0").create(&stage.api);
    assert_eq!(stage.placed("shard-0"), "n0");
    shard("shard-0").delete_pod(&stage.api);

    shard("shard-1").create(&stage.api);
    assert_eq!(stage.placed("shard-1"), "n2");
    shard("shard-0").create_pod(&stage.api);
    assert_eq!(stage.placed("shard-0"), "n0");
}

#[test]
fn a_claim_takes_the_rules_of_its_new_pod_even_after_its_record_is_wiped() {
    let mut stage = Setup::new(Source::TopoLvm).disks(&[100, 100]).start();
    let set_up = Pod::new("set-up").claim(10).prefer("n0");
    set_up.create(&stage.api);
    assert_eq!(stage.placed("set-up"), "n0");
    set_up.delete_pod(&stage.api);

    let heir = replica("db-0").existing_claim("set-up-0");
    heir.create(&stage.api);
    assert_eq!(stage.placed("db-0"), "n0");
    let names_the_heir = |stage: &Stage| stage.record("set-up-0")["pod"]["name"] == "db-0";
    wait_until("the record to name the new pod", || names_the_heir(&stage));
    stage.api.patch(&format!("{CLAIMS}/set-up-0"), &json!({"metadata": {"annotations": {RECORD: null}}}));
    assert!(names_the_heir(&stage));

    // After this, the rewritten record is all that is left of the replica.
    heir.delete_pod(&stage.api);
    stage.berth.restart();
    replica("db-1").claim(10).create(&stage.api);
    assert_eq!(stage.placed("db-1"), "n1");
}

#[test]
fn the_hold_for_an_absent_pod_ends_also_across_a_restart() {
    const HOLD: Duration = Duration::from_secs(10);
    let config = format!("absentPodHold: {}s", HOLD.as_secs());
    let mut stage = Setup::new(Source::TopoLvm).disks(&[100]).config(&config).start();
    let [first, second] = ["db-0", "db-1"].map(|name| replica(name).claim(10));
    first.create(&stage.api);
    stage.placed("db-0");

    // Nothing that the scheduler watches changes when the hold ends, so Berth has to wake the sibling.
    second.create(&stage.api);
    stage.refused("db-1", "anti-affinity");
    first.delete_pod(&stage.api);
    stage.refused("db-1", KEPT_APART);
    stage.placed("db-1");

    // The next hold runs out while Berth is down. A Berth that counted from its own start would refuse again.
    let third = replica("db-2").claim(10).spec("schedulerName", "nobody").create(&stage.api);
    second.delete_pod(&stage.api);
    wait_until_recorded_absent(&stage, "db-1-0");
    stage.berth.process.kill();
    sleep(HOLD + Duration::from_secs(1));
    stage.berth.restart();
    let decided = || Some(stage.berth.filter(&third, &["n0"])).filter(|verdict| !verdict.is_undecided());
    let verdict = wait_for("a decision", decided);
    assert_eq!(verdict.passed, ["n0"], "{verdict:?}");
}
