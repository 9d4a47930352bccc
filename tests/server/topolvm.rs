//! The plain HTTP listener for TopoLVM's protocol.

use serde_json::json;

use crate::fixture::{NODES, binding, by_name, pod, preemption, usual_request};
use crate::server::{Caller, Server, Setup};
use support::ports::Port;

fn start(port: &Port) -> (Server, Caller) {
    (Setup::new().flag("--topolvm-listen", port.to_string()).start(), Caller::plain(port.address()))
}

#[test]
fn it_filters_scores_and_takes_offers() {
    let port = Port::reserve();
    let (server, topolvm) = start(&port);
    assert_eq!(topolvm.get("/status").status, 200);
    assert_eq!(topolvm.post("/prioritize", &usual_request()).json()[0]["Host"], "roomy");
    assert_eq!(topolvm.post("/predicate", &usual_request()).json()["NodeNames"], json!(["roomy", "snug"]));
    assert_eq!(server.ask("/filter", &by_name(&pod("second"), &NODES))["NodeNames"], json!(["roomy"]));
}

#[test]
fn it_never_binds_or_shows_the_cluster() {
    let port = Port::reserve();
    let (server, topolvm) = start(&port);
    assert_eq!(topolvm.post("/bind", &binding()).status, 404);
    assert_eq!(topolvm.post("/preempt", &preemption()).status, 404);
    assert_eq!(topolvm.post("/predicate", &binding()).status, 400);
    assert_eq!(topolvm.get("/v1/snapshot").status, 404);
    server.assert_unchanged();
}
