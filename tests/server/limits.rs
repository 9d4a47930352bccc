//! The limits on sizes: what is just inside works, and what is outside is refused within the cap on memory.

use std::fs::{self, File};

use itertools::Itertools;
use serde_json::{Value, json};

use crate::fixture::{self, NODES, by_name, pod, uid, usual_request};
use crate::server::{Server, Setup, assert_refused};
use crate::socket::Socket;
use crate::support::berth::RECORD;
use crate::support::kit::objects::{self, GI, SELECTED_NODE};
use crate::support::workload::Pod;

const MI: usize = 1 << 20;
const BODY_BYTES: usize = 128 * MI;
const NESTING: usize = 128;
const NODES_A_REQUEST: usize = 50_000;
const POD_BYTES: usize = 4 * MI;
const CLAIMS_A_POD: usize = 256;
const RECORD_BYTES: usize = 16 << 10;
const FROM_BYTES: u64 = GI;
const CONFIG_BYTES: usize = MI;

/// The object with one more field, which brings it to exactly `length` bytes.
fn padded(object: &Value, length: usize) -> String {
    let text = object.to_string();
    let start = format!(r#"{},"padding":""#, text.strip_suffix('}').unwrap());
    [&start, &"x".repeat(length - start.len() - 2), r#""}"#].concat()
}

fn nested_arrays(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

#[test]
fn the_largest_body_is_served() {
    let server = Server::start();
    let reply = server.as_scheduler().try_post("/filter", padded(&usual_request(), BODY_BYTES)).unwrap();
    assert_eq!(reply.json()["NodeNames"], json!(["roomy", "snug"]), "{reply:?}");
}

#[test]
fn a_larger_body_is_refused_before_it_is_sent() {
    let server = Server::start();
    for length in [BODY_BYTES + 1, 1 << 50] {
        let mut socket = Socket::as_scheduler(&server);
        socket.begin_filter(&[&format!("Content-Length: {length}")]);
        assert_refused(&socket.reply().unwrap(), 413, "128");
    }
    server.assert_still_filters();
}

#[test]
fn a_larger_body_of_unstated_length_is_refused_at_the_limit() {
    let server = Server::start();
    let mut socket = Socket::as_scheduler(&server);
    socket.begin_filter(&["Transfer-Encoding: chunked"]);
    let chunk = format!("{MI:x}\r\n{}\r\n", " ".repeat(MI));
    (0..BODY_BYTES / MI).for_each(|_| socket.send(&chunk).unwrap());
    socket.send("1\r\n ").unwrap();
    assert_refused(&socket.reply().unwrap(), 413, "128");
    server.assert_still_filters();
}

#[test]
fn bodies_that_are_announced_but_not_sent_take_no_memory() {
    let server = Server::start();
    let announce = |_| {
        let mut socket = Socket::open(&server, None).unwrap();
        socket.begin_filter(&[&format!("Content-Length: {BODY_BYTES}"), "Expect: 100-continue"]);
        socket.reply().unwrap();
        socket
    };
    let _waiting: Vec<_> = (0..16).map(announce).collect();
    server.assert_still_filters();
}

#[test]
fn nesting_is_limited_wherever_it_is() {
    let server = Server::start();
    let mut in_pod = usual_request();
    in_pod["Pod"]["spec"]["unknown"] = "HERE".into();
    let in_node = json!({"Pod": pod("first"), "Nodes": {"items": [{"metadata": {"name": "roomy"}, "status": "HERE"}]}});
    let at_the_top = json!({"Pod": pod("first"), "NodeNames": ["roomy"], "unknown": "HERE"});
    for (request, levels_above) in [(in_pod, 3), (in_node, 4), (at_the_top, 1)] {
        let post = |depth: usize| {
            let body = request.to_string().replace(r#""HERE""#, &nested_arrays(depth - levels_above));
            server.as_scheduler().try_post("/filter", body).unwrap()
        };
        assert_eq!(post(NESTING).status, 200);
        assert_refused(&post(NESTING + 1), 400, "nest");
        assert_refused(&post(1_000_000), 400, "nest");
    }
}

#[test]
fn nodes_are_limited_in_every_form() {
    let server = Server::start();
    let forms = [
        ("/filter", r#""NodeNames":[ALL]"#, r#""NAME""#),
        ("/prioritize", r#""NodeNames":[ALL]"#, r#""NAME""#),
        ("/filter", r#""Nodes":{"items":[ALL]}"#, r#"{"metadata":{"name":"NAME"}}"#),
        ("/preempt", r#""NodeNameToMetaVictims":{ALL}"#, r#""NAME":{}"#),
        ("/preempt", r#""NodeNameToVictims":{ALL}"#, r#""NAME":{}"#),
    ];
    for (path, field, node) in forms {
        let post = |count: usize| {
            let nodes = (0..count).map(|index| node.replace("NAME", &index.to_string())).join(",");
            let body = format!(r#"{{"Pod":{},{}}}"#, pod("first"), field.replace("ALL", &nodes));
            server.as_scheduler().try_post(path, body).unwrap()
        };
        assert_eq!(post(NODES_A_REQUEST).status, 200, "{field}");
        assert_refused(&post(NODES_A_REQUEST + 1), 400, "50000");
    }
}

/// Thirty million names would take several times the cap, if they were read before they were counted.
#[test]
fn a_body_full_of_names_is_refused_without_keeping_them() {
    let server = Server::start();
    let body = format!(r#"{{"Pod":{},"NodeNames":[{}"roomy"]}}"#, pod("first"), r#""a","#.repeat(30_000_000));
    assert_refused(&server.as_scheduler().try_post("/filter", body).unwrap(), 400, "50000");
    server.assert_unchanged();
}

/// Each node's list is within the limit, but together they would take more than the cap.
#[test]
fn a_body_full_of_victims_is_refused_without_keeping_them() {
    let server = Server::start();
    let victims = format!(r#"{{"Pods":[{}{{"UID":"a"}}]}}"#, r#"{"UID":"a"},"#.repeat(40_000));
    let nodes = (0..250).map(|node| format!(r#""{node}":{victims}"#)).join(",");
    let body = format!(r#"{{"Pod":{},"NodeNameToMetaVictims":{{{nodes}}}}}"#, pod("first"));
    assert_refused(&server.as_scheduler().try_post("/preempt", body).unwrap(), 400, "limit");
    server.assert_unchanged();
}

#[test]
fn a_pod_is_limited_in_size_and_claims() {
    let server = Server::start();
    let post = |pod: String| {
        server.caller(None).try_post("/filter", format!(r#"{{"Pod":{pod},"NodeNames":["roomy"]}}"#)).unwrap()
    };
    assert_eq!(post(padded(&pod("first"), POD_BYTES)).status, 200);
    assert_refused(&post(padded(&pod("first"), POD_BYTES + 1)), 400, "limit");
    let with_claims = |count| (0..count).fold(Pod::new("many"), |pod, _| pod.claim(1)).manifest.to_string();
    assert_eq!(post(with_claims(CLAIMS_A_POD)).status, 200);
    assert_refused(&post(with_claims(CLAIMS_A_POD + 1)), 400, "claims");
}

#[test]
fn a_body_that_would_grow_in_memory_is_refused() {
    let server = Server::start();
    let filter = |pod: Value| format!(r#"{{"Pod":{pod},"NodeNames":["roomy"]}}"#);
    let with_spec = |field: &str, item: &str, count: usize| {
        filter(json!({"metadata": {"name": "many"}, "spec": {field: "HERE"}}))
            .replace(r#""HERE""#, &format!("[{}]", vec![item; count].join(",")))
    };
    let long_named = (0..1000).fold(Pod::new(&"a".repeat(MI)), |pod, _| pod.ephemeral(1));
    for (body, why) in [
        (vec![0xff; BODY_BYTES], "UTF-8"),
        ([&b"{"[..], &vec![0xff; BODY_BYTES - 1]].concat(), "UTF-8"),
        ([&b"\xff\xfe"[..], &vec![0x21; BODY_BYTES - 2]].concat(), "byte-order mark"),
        (vec![0xff; MI], "JSON"),
        (filter(long_named.manifest).into(), "1024"),
        (with_spec("topologySpreadConstraints", "{}", 1_300_000).into(), "maps and lists"),
        (with_spec("containers", "[]", 1_300_000).into(), "maps and lists"),
    ] {
        assert_refused(&server.as_scheduler().try_post("/filter", body).unwrap(), 400, why);
    }
    let within = with_spec("topologySpreadConstraints", "{}", 199_000);
    assert_eq!(server.caller(None).try_post("/filter", within).unwrap().status, 200);
    let manifest = format!(r#"{{"kind":"Pod","spec":{{"containers":[{}{{}}]}}}}"#, "{},".repeat(1_300_000));
    assert_refused(&server.as_scheduler().try_post("/v1/plan", manifest).unwrap(), 400, "maps and lists");
    server.assert_still_filters();
}

#[test]
fn a_shared_pools_largest_holders_are_listed_once() {
    let nodes = (0..50).map(|at| objects::node(&format!("n{at:02}")).label("rack", "one"));
    let claims = (0..200).map(|at| objects::claim(&format!("c{at}"), "shared", 1 + at % 7).pinned_to("n07"));
    let rest = [
        objects::class("shared", "example.com", json!({})),
        objects::capacity("pool", "shared", ("rack", "one"), 5000),
    ];
    let all = nodes.chain(claims).chain(rest).chain([objects::asking(&[("shared", 1)])]);
    let server = Setup::with_objects(&all.map(|it| it.0).collect_vec()).start();
    let answer = server.as_scheduler().get("/v1/explain/default/asking").json();
    let [first, last] = [0, 49].map(|at| &answer["nodes"][at]["pools"][0]);
    assert_eq!(
        (first["heldBy"].as_array().unwrap().len(), &first["heldBy"][19]["bytes"], &first["notListed"]),
        (20, &json!(7 * GI), &json!(180))
    );
    assert_eq!((&last["heldBy"], &last["listedUnder"]), (&json!([]), &json!("n00")));
}

/// What filter passes for `first`, when a claim on `roomy` has a record that keeps its absent twin's place.
fn passed_beside_record(write: impl FnOnce(&Value) -> String) -> Value {
    let mut claim = fixture::claim("twin");
    let twin = json!({"name": "twin", "uid": uid(&pod("twin")), "labels": {"app": "first"}, "priority": 10});
    let now = jiff::Timestamp::now();
    let record = json!({"version": 1, "claimUid": uid(&claim), "node": "roomy", "bytes": 10 * GI, "pod": twin,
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
