//! The limits on requests: what is just inside works, and what is outside is refused within the cap on memory.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::fixture::{MI, nested_arrays, padded, pod, usual_request};
use crate::server::{Server, Setup, assert_refused};
use crate::socket::Socket;
use support::kit::objects::{self, GI};
use support::workload::Pod;

const BODY_BYTES: usize = 128 * MI;
const NESTING: usize = 128;
const NODES_A_REQUEST: usize = 50_000;
const POD_BYTES: usize = 4 * MI;
const CLAIMS_A_POD: usize = 256;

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
fn bodies_that_others_announce_and_never_send_do_not_crowd_out_the_scheduler() {
    let server = Server::start();
    let announce = |earlier| {
        let mut socket = Socket::open(&server, None).unwrap();
        socket.begin_filter(&[&format!("Content-Length: {BODY_BYTES}"), "Expect: 100-continue"]);
        assert_eq!(socket.reply().unwrap().status, if earlier == 0 { 100 } else { 503 });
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
