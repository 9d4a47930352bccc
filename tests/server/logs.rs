//! What reaches logs and metrics, and that it stays text.

use serde_json::{Value, json};

use crate::fixture::{self, binding, by_name, pod};
use crate::server::{Server, Setup};
use support::api::uid_of;
use support::kit::objects::{GI, RECORD, SELECTED_NODE};

/// Would clear a terminal in two ways, ring it, and forge a line in a log or a series in a scrape.
const HOSTILE: &str = "marker\u{1b}[2J\u{9b}2J\u{7}\r\nforged\"} 1\nforged \\";

/// Puts `HOSTILE` into names, labels, a record and requests.
fn server_fed_hostile_text(log_format: &str) -> Server {
    let mut node = fixture::node(HOSTILE, 100);
    node["metadata"]["annotations"][format!("capacity.topolvm.io/{HOSTILE}")] = GI.to_string().into();
    let mut pinned = fixture::claim(&format!("{HOSTILE}pinned"));
    let record = json!({"version": 1, "claimUid": uid_of(&pinned), "node": HOSTILE, "bytes": 1, "pool": HOSTILE});
    pinned["metadata"]["annotations"] = json!({SELECTED_NODE: HOSTILE, RECORD: record.to_string()});
    let objects = [fixture::cluster(), vec![node, pod(HOSTILE), fixture::claim(HOSTILE), pinned]].concat();
    let server = Setup::with_objects(&objects).flag("--log-format", log_format).flag("--log-level", "debug").start();

    assert_eq!(server.ask("/filter", &by_name(&pod(HOSTILE), &[HOSTILE, "full"]))["NodeNames"], json!([HOSTILE]));
    server.ask("/filter", &by_name(&pod(HOSTILE), &["full"]));
    server.as_scheduler().post("/filter", &json!({"Pod": pod("first"), "NodeNames": HOSTILE}));
    server.as_scheduler().post("/preempt", &json!({"Pod": pod("first"), "NodeNameToMetaVictims": {HOSTILE: 7}}));
    for key in ["PodName", "PodUID", "Node"] {
        let mut request = binding();
        request[key] = HOSTILE.into();
        server.as_scheduler().post("/bind", &request);
    }
    server.as_scheduler().get("/v1/explain/default/marker%1b%5b2J%0aforged");
    server
}

#[track_caller]
fn assert_stays_text(output: &str) {
    assert!(output.contains("marker"), "the hostile text never got there:\n{output}");
    for line in output.split('\n') {
        assert!(!line.starts_with("forged") && !line.contains(char::is_control), "{line:?}");
    }
}

#[test]
fn control_characters_stay_text_in_text_logs() {
    assert_stays_text(&server_fed_hostile_text("text").process.log());
}

#[test]
fn control_characters_stay_text_in_an_error_at_start() {
    let mut claim = fixture::claim(HOSTILE);
    claim["spec"]["resources"]["requests"]["storage"] = HOSTILE.into();
    assert_stays_text(&Setup::with_objects(&[claim]).refusal());
}

#[test]
fn control_characters_stay_text_in_metrics() {
    let metrics = server_fed_hostile_text("text").metrics().0;
    assert_stays_text(&metrics);
    let label = r#"[a-z_]+="([^"\\]|\\["\\n])*""#;
    let series = regex::Regex::new(&format!(r"^[a-z_]+(\{{({label},?)*\}})? \S+$")).unwrap();
    for line in metrics.lines().filter(|line| !line.starts_with('#')) {
        assert!(series.is_match(line), "{line:?}");
    }
}

#[test]
fn json_logs_are_one_object_a_line_from_start_to_exit() {
    let mut server = server_fed_hostile_text("json");
    server.process.terminate();
    let log = server.process.log();
    assert_stays_text(&log);
    for line in log.lines() {
        let entry: Value = serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
        assert!(entry["level"].is_string(), "{line}");
        entry["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    }
}

#[test]
fn a_pod_without_claims_leaves_no_line_at_the_default_level() {
    let mut server = Server::start();
    server.assert_still_filters();
    let before = server.process.log();
    let request = by_name(&fixture::pod_without_claims(), &fixture::NODES);
    server.ask("/filter", &request);
    server.ask("/prioritize", &request);
    server.process.kill();
    assert_eq!(server.process.log(), before);
}

#[test]
fn made_up_paths_add_no_series() {
    let server = Server::start();
    for path in ["/made-up", "/v1/explain/made-up/made-up", "/v1/drain-check/made-up"] {
        assert_eq!(server.as_scheduler().get(path).status, 404, "{path}");
    }
    server.assert_still_filters();
    let metrics = server.metrics();
    assert_eq!(metrics.sum("berth_requests_total", &[("verb", "filter"), ("code", "200")]), 1.0);
    assert!(!metrics.0.contains("made-up"), "{}", metrics.0);
}
