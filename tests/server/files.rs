//! The limits on what Berth reads by itself: records, `--from` and `--config`.

use std::fs::{self, File};

use itertools::Itertools;
use serde_json::{Value, json};

use crate::fixture::{self, MI, NODES, by_name, nested_arrays, padded, pod, usual_request};
use crate::server::Setup;
use support::api::uid_of;
use support::kit::objects::{GI, RECORD, SELECTED_NODE};

const RECORD_BYTES: usize = 16 << 10;
const FROM_BYTES: u64 = GI;
const CONFIG_BYTES: usize = MI;

/// What filter passes for `first`, when a claim on `roomy` has a record that keeps its absent twin's place.
fn passed_beside_record(write: impl FnOnce(&Value) -> String) -> Value {
    let mut claim = fixture::claim("twin");
    let twin = json!({"name": "twin", "uid": uid_of(&pod("twin")), "labels": {"app": "first"}, "priority": 10});
    let now = jiff::Timestamp::now();
    let record = json!({"version": 1, "claimUid": uid_of(&claim), "node": "roomy", "bytes": 10 * GI, "pod": twin,
        "absentSince": now, "time": now});
    claim["metadata"]["annotations"] = json!({SELECTED_NODE: "roomy", RECORD: write(&record)});
    let server = Setup::with_objects(&[fixture::cluster(), vec![claim]].concat()).start();
    server.ask("/filter", &by_name(&pod("first"), &NODES))["NodeNames"].take()
}

#[test]
fn a_record_over_the_limit_is_ignored() {
    assert_eq!(passed_beside_record(|record| padded(record, RECORD_BYTES)), json!(["snug"]));
    assert_eq!(passed_beside_record(|record| padded(record, RECORD_BYTES + 1)), json!(["roomy", "snug"]));
    assert_eq!(passed_beside_record(|_| nested_arrays(RECORD_BYTES / 2)), json!(["roomy", "snug"]));
}

#[test]
fn a_from_file_over_the_limit_is_refused_unread() {
    let setup = Setup::new();
    // Sparse, so it takes no disk.
    File::options().append(true).open(setup.path("cluster.json")).unwrap().set_len(FROM_BYTES + 1).unwrap();
    let said = setup.refusal();
    assert!(said.contains("cluster.json") && said.replace(' ', "").contains("1Gi"), "{said}");
}

#[test]
fn a_configuration_is_limited_in_size() {
    let with_configuration_of = |length: usize| {
        let (setup, setting) = (Setup::new(), "\nheadroom: 10Gi\n");
        let file = setup.path("berth.yaml");
        fs::write(&file, "#".repeat(length - setting.len()) + setting).unwrap();
        setup.flag("--config", file)
    };
    assert_eq!(
        with_configuration_of(CONFIG_BYTES).start().ask("/filter", &usual_request())["NodeNames"],
        json!(["roomy"])
    );
    let said = with_configuration_of(CONFIG_BYTES + 1).refusal();
    assert!(said.contains("berth.yaml") && said.replace(' ', "").contains("1Mi"), "{said}");
}

#[test]
fn an_endless_configuration_is_refused() {
    let said = Setup::new().flag("--config", "/dev/zero").refusal();
    assert!(said.replace(' ', "").contains("1Mi"), "{said}");
}

/// Small files that would fill the memory or the stack.
fn explosive_yaml() -> [String; 4] {
    let level = |level: usize| format!("  a{level}: &a{level} [{}]\n", vec![format!("*a{}", level - 1); 10].join(", "));
    let aliases = format!("classes:\n  a0: &a0 {{}}\n{}", (1..12).map(level).join(""));
    let of_text = |times: usize| {
        let list = |alias| vec![alias; times].join(",");
        format!("classes:\n  a: &a {}\n  b: &b [{}]\n  c: [{}]\n", "x".repeat(60_000), list("*a"), list("*b"))
    };
    let in_many_documents = vec![of_text(12); 16].join("---\n");
    [aliases, of_text(120), in_many_documents, format!("classes: {}", nested_arrays(100_000))]
}

#[test]
fn a_configuration_that_expands_without_end_is_refused() {
    for text in explosive_yaml() {
        let setup = Setup::new();
        let file = setup.path("berth.yaml");
        fs::write(&file, text).unwrap();
        let said = setup.flag("--config", file).refusal();
        assert!(said.contains("berth.yaml") && said.contains("limit"), "{said:.500}");
    }
}

#[test]
fn a_from_file_that_expands_without_end_is_refused() {
    for text in explosive_yaml() {
        let setup = Setup::new();
        fs::write(setup.path("cluster.json"), text).unwrap();
        let said = setup.refusal();
        assert!(said.contains("cluster.json") && said.contains("limit"), "{said:.500}");
    }
}

#[test]
fn ordinary_anchors_work() {
    let setup = Setup::with_objects(&[]);
    let first =
        "- &node {kind: Node, metadata: {name: n0, annotations: &disk {capacity.topolvm.io/ssd: '1073741824'}}}\n";
    let others =
        (1..500).map(|at| format!("- {{<<: *node, metadata: {{name: n{at}, annotations: *disk}}}}\n")).join("");
    let class = "- {kind: StorageClass, metadata: {name: ssd}, provisioner: topolvm.io}\n";
    fs::write(setup.path("cluster.json"), format!("kind: List\nitems:\n{class}{first}{others}")).unwrap();
    assert_eq!(setup.start().as_scheduler().get("/v1/pools").json()["pools"].as_array().unwrap().len(), 500);
}
