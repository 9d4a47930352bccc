//! The record that Berth keeps on each claim.

use serde_json::json;

use support::api::{CLAIMS, uid_of};
use support::berth::NO_ROOM;
use support::driver::Source;
use support::kit::objects::{GI, RECORD};
use support::stage::Setup;
use support::wait::wait_until;
use support::workload::{Pod, claim_annotation};

#[test]
fn a_claim_gets_its_record_once_it_has_a_node_and_berth_reads_it_back() {
    let mut stage = Setup::new(Source::TopoLvm).disks(&[100]).start();
    let pod = Pod::new("db").claim(10).claim(30).label("app", "db").create(&stage.api);
    Pod::new("too-big").claim(500).create(&stage.api);
    stage.placed("db");
    stage.refused("too-big", NO_ROOM);

    for (name, gibibytes) in [("db-0", 10), ("db-1", 30)] {
        let (record, claim) = (stage.record(name), stage.api.get(&format!("{CLAIMS}/{name}")));
        assert_eq!(record["version"], 1);
        assert_eq!(record["claimUid"], uid_of(&claim));
        assert_eq!(record["node"], "n0");
        assert_eq!(record["bytes"], gibibytes * GI);
        assert_eq!(record["pod"]["uid"], uid_of(&pod));
        assert_eq!(record["pod"]["labels"], json!({"app": "db"}));
    }
    assert_eq!(claim_annotation(&stage.api, "too-big-0", RECORD), None);

    // The volumes are too young to be surely in the report, so without the records the pool would seem to hold 60Gi.
    wait_until("the driver to report", || stage.driver.is_idle());
    stage.berth.restart();
    let metrics = stage.berth.metrics();
    let pool = [("node", "n0"), ("pool", "ssd")];
    assert_eq!(metrics.value("berth_pool_size_bytes", &pool), Some((100 * GI) as f64));
    assert_eq!(metrics.value("berth_pool_available_bytes", &pool), Some((60 * GI) as f64));
}

#[test]
fn a_berth_that_is_stopped_first_writes_the_records_that_it_had_put_off() {
    let mut stage = Setup::new(Source::TopoLvm).disks(&[1000]).start();
    stage.driver.pause();
    Pod::new("db").claim(1).create(&stage.api);
    wait_until("the record to be due, or written", || {
        stage.berth.metrics().value("berth_records_due", &[]) == Some(1.0)
            || claim_annotation(&stage.api, "db-0", RECORD).is_some()
    });

    assert!(stage.berth.process.terminate().success());
    assert!(claim_annotation(&stage.api, "db-0", RECORD).is_some());
}

#[test]
fn a_berth_that_is_stopped_first_writes_a_record_that_was_due_at_a_fixed_time() {
    let mut stage = Setup::new(Source::TopoLvm).disks(&[100]).start();
    let pod = Pod::new("db").claim(1);
    pod.create(&stage.api);
    stage.placed("db");
    let records_due = || stage.berth.metrics().value("berth_records_due", &[]);
    wait_until("the first record", || stage.record("db-0")["pod"].is_object() && records_due() == Some(0.0));
    pod.delete_pod(&stage.api);
    wait_until("the record to be due, or written", || {
        records_due() == Some(1.0) || stage.record("db-0")["absentSince"].is_string()
    });

    assert!(stage.berth.process.terminate().success());
    assert!(stage.record("db-0")["absentSince"].is_string());
}
