//! Views that are late, have gaps or hold nonsense are never taken for free space.

use std::time::Duration;

use serde_json::json;

use crate::burst::{Burst, VOLUME_GI};
use support::api::{CLAIMS, uid_of};
use support::driver::Source;
use support::kit::objects::{GI, HOSTNAME};
use support::proxy::{Call, Fault};
use support::stage::{Setup, Stage};
use support::wait::wait_until;
use support::workload::Pod;

#[test]
fn one_kinds_watch_lags_behind_the_others() {
    let stage = Setup::new(Source::TopoLvm).proxied().start();
    for resource in ["persistentvolumeclaims", "persistentvolumes", "pods", "nodes"] {
        stage.proxy().inject(Fault::Lag(Duration::from_secs(2)), move |call| call.follows(resource));
        stage.driver.add_node(&format!("{resource}-small"), VOLUME_GI);
        stage.driver.add_node(&format!("{resource}-large"), 3 * VOLUME_GI);
        Burst::submit(&stage, resource).assert_fills_the_disks(&stage);
    }
}

#[test]
fn a_pod_and_its_claim_are_replaced_while_their_watches_are_down() {
    let mut stage = Setup::new(Source::TopoLvm).disks(&[100]).proxied().start();
    let replica = |gibibytes| Pod::new("db").claim(gibibytes).apart("db", HOSTNAME);
    replica(90).create(&stage.api);
    stage.placed("db");

    const RESOURCES: [&str; 3] = ["pods", "persistentvolumeclaims", "persistentvolumes"];
    let follows_them = |call: &Call| RESOURCES.iter().any(|resource| call.follows(resource));
    stage.proxy().inject(Fault::Status(500), follows_them);
    replica(90).delete(&stage.api);
    wait_until("the volume to be erased", || stage.driver.volume_count() == 0 && stage.driver.is_idle());
    let pod = replica(80).create(&stage.api);

    // The missed events have expired by now, so only a new list can tell what happened.
    let relists = |stage: &Stage| {
        let metrics = stage.berth.metrics();
        RESOURCES.map(|resource| metrics.sum("berth_relists_total", &[("kind", resource)]))
    };
    let before = relists(&stage);
    stage.proxy().inject(Fault::Expired, move |call| call.is_watch && follows_them(call));
    wait_until("new lists", || relists(&stage).iter().zip(before).all(|(now, before)| *now > before));
    stage.proxy().heal();
    stage.berth.wait_until_ready();

    assert_eq!(stage.placed("db"), "n0");
    let record = stage.record("db-0");
    assert_eq!(record["claimUid"], uid_of(&stage.api.get(&format!("{CLAIMS}/db-0"))));
    assert_eq!(record["pod"]["uid"], uid_of(&pod));
    let committed = stage.berth.metrics().value("berth_pool_committed_bytes", &[("node", "n0"), ("pool", "ssd")]);
    assert_eq!(committed, Some((80 * GI) as f64));
    stage.driver.assert_no_try_on_a_full_disk();
}

#[test]
fn an_object_that_cannot_be_decoded_spoils_nothing_else() {
    const SECRET: &str = "a-password-in-the-environment";
    let mut stage = Setup::new(Source::OpenEbsLvm).disks(&[100, 100]).proxied().start();
    let unreadable = |stage: &Stage| {
        let metrics = stage.berth.metrics();
        ["lvmnodes", "pods"].map(|resource| metrics.sum("berth_unreadable_objects", &[("kind", resource)]))
    };

    // The API server stores anything in this custom resource. For a pod it takes the proxy.
    stage
        .api
        .patch("/apis/local.openebs.io/v1alpha1/namespaces/default/lvmnodes/n0", &json!({"volumeGroups": "nonsense"}));
    stage.proxy().inject(Fault::Garble(r#""nodeName":"garbled""#, r#""nodeName":[7]"#), |call| call.follows("pods"));
    let mut garbled = Pod::new("garbled").claim_of("other", 1).spec("nodeName", "garbled");
    garbled.manifest["spec"]["containers"][0]["env"] = json!([{"name": "PASSWORD", "value": SECRET}]);
    garbled.create(&stage.api);

    for (pod, arrival) in [("first", "a watch"), ("second", "a list")] {
        wait_until(&format!("both objects to count as unreadable in {arrival}"), || unreadable(&stage) == [1.0, 1.0]);
        Pod::new(pod).claim(50).prefer("n0").create(&stage.api);
        assert_eq!(stage.placed(pod), "n1");
        stage.berth.restart();
    }
    assert!(!stage.berth.process.log().contains(SECRET));

    stage.driver.report("n0");
    garbled.delete(&stage.api);
    wait_until("no object to count as unreadable", || unreadable(&stage) == [0.0, 0.0]);
    Pod::new("third").claim(50).create(&stage.api);
    assert_eq!(stage.placed("third"), "n0");
    stage.driver.assert_no_try_on_a_full_disk();
}
