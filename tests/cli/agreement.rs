//! A dump, `--server`, `/v1` and `/filter` all give one answer, as a table or as JSON.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::run::{TROUBLED, berth};
use crate::served::Served;

/// None is about a placed claim, to which a running Berth adds its record.
const QUESTIONS: [(&str, &str); 9] = [
    ("explain db-2", "/v1/explain/default/db-2"),
    ("explain pod/queue-1", "/v1/explain/default/queue-1"),
    ("explain default/large", "/v1/explain/default/large"),
    ("pools", "/v1/pools"),
    ("pools --node b2 --claims", "/v1/pools?node=b2&claims=true"),
    ("fit --class ssd --size 1e+11", "/v1/fit?class=ssd&size=100G"),
    ("fit --class ssd --size 150Gi --replicas 2 --apart zone", "/v1/fit?class=ssd&size=150Gi&replicas=2&apart=zone"),
    ("drain-check a1", "/v1/drain-check/a1"),
    ("doctor --scheduler default-scheduler", "/v1/doctor?scheduler=default-scheduler"),
];

#[test]
fn a_dump_a_server_and_its_routes_agree() {
    let served = Served::start(TROUBLED);
    for (line, route) in QUESTIONS {
        let table = berth(&format!("{line} --from {TROUBLED}"));
        let json = berth(&format!("{line} --from {TROUBLED} -o json"));
        assert_eq!(served.ask(line), table, "{line}");
        assert_eq!(served.ask(&format!("{line} -o json")), json, "{line}");
        assert_eq!(served.get(route).body, json.stdout, "{route}");

        let answer = json.json();
        let is_no = answer["fits"] == false || answer["healthy"] == false;
        assert_eq!([table.status, json.status], [i32::from(is_no); 2], "{line}");
    }
    for line in ["explain nobody", "explain db-2 -n other", "pools --node a3", "fit --class ssd --size 1GB"] {
        assert_eq!(served.ask(line).error(), berth(&format!("{line} --from {TROUBLED}")).error());
    }
}

#[test]
fn explain_passes_the_nodes_that_filter_passes_and_asking_changes_nothing() {
    let served = Served::start(TROUBLED);
    let before = served.get("/v1/pools?claims=true").body;
    let snapshot = served.get("/v1/snapshot").json();
    for name in ["db-2", "large", "queue-0", "queue-1", "twin-1", "stranded", "typo", "outsider", "hungry"] {
        let is_it = |item: &&Value| item["kind"] == "Pod" && item["metadata"]["name"] == name;
        let pod = snapshot["items"].as_array().unwrap().iter().find(is_it).unwrap();
        let request = json!({"Pod": pod, "NodeNames": ["a1", "a2", "b1", "b2", "c1"]}).to_string();
        let filtered = served.post("/filter", &request).json();
        let passed: BTreeSet<String> = serde_json::from_value(filtered["NodeNames"].clone()).unwrap();

        let explained = served.get(&format!("/v1/explain/default/{name}")).json();
        let fitting = explained["nodes"].as_array().unwrap().iter().filter(|node| node["fits"] == true);
        assert_eq!(passed, fitting.map(|node| node["node"].as_str().unwrap().to_owned()).collect(), "{name}");
    }
    assert_eq!(served.get("/v1/pools?claims=true").body, before);
}
