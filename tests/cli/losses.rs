//! Losses through the commands and the routes, and the nodes that a dump merely leaves out.

use serde_json::{Value, json};

use crate::run::{EXAMPLE, assert_has, berth, from_dump, read};
use crate::served::Served;
use support::kit::objects::{Json, bare_pod, global, node_lease};

/// Its node `node-c3` is gone.
const ZONES: &str = "examples/zones.yaml";

fn fate_with(objects: &[Json]) -> Value {
    let dump = objects.iter().fold(read(ZONES), |dump, object| format!("{dump}\n---\n{}", object.0));
    let outcome = from_dump("release node-c3 -o json", dump);
    assert_eq!(outcome.status == 0, outcome.json()["fate"] == "gone", "{outcome:?}");
    outcome.json()["fate"].take()
}

#[test]
fn a_node_with_a_csinode_or_a_running_pod_in_the_dump_is_not_gone() {
    let running = json!({"status": {"phase": "Running", "containerStatuses": [{"state": {"running": {}}}]}});
    let replica = bare_pod("pg-1").using(&["data-pg-1"]).bound_to("node-c3");
    for (object, fate) in [
        (global("storage.k8s.io/v1", "CSINode", "node-c3"), "unregistered"),
        (bare_pod("agent").bound_to("node-c3").phase("Running"), "unregistered"),
        (replica.clone().with(running.clone()), "unregistered"),
        (replica.clone().with(running).terminating(), "gone"),
        (replica.phase("Running"), "gone"),
    ] {
        assert_eq!(fate_with(std::slice::from_ref(&object)), fate, "{object:?}");
    }
}

#[test]
fn a_lease_in_a_dump_is_fresh_if_it_was_when_the_others_were_renewed() {
    let of_live_node = node_lease("node-a1", "2020-01-01T12:00:00.000000Z");
    for (renewed, fate) in [("2020-01-01T11:59:51.000000Z", "unregistered"), ("2020-01-01T11:55:00.000000Z", "gone")] {
        assert_eq!(fate_with(&[of_live_node.clone(), node_lease("node-c3", renewed)]), fate);
    }
    let of_election = node_lease("node-c3", "2999-01-01T00:00:00.000000Z").meta(json!({"namespace": "kube-system"}));
    assert_eq!(fate_with(&[of_election]), "gone");
}

#[test]
fn the_flags_reach_a_running_berth() {
    let served = Served::start(EXAMPLE);
    let server = format!("--server https://{} --certificate-authority {}", served.port, served.ca().display());
    for question in ["drain-check node-a", "plan --lose node-a --add 1:node-c"] {
        assert_has(&berth(&format!("{question} {server}")).exits(1), "last copy of default/data-db-0");
        berth(&format!("{question} --allow-data-loss --allow-degraded {server}")).exits(0);
    }
    assert_eq!(served.get("/v1/drain-check/node-a?allow-dataloss=true").status, 400);
}
