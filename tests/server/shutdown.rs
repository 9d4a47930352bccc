//! SIGTERM.

use serde_json::json;

use crate::fixture::usual_request;
use crate::server::Server;
use crate::socket::{self, Socket};
use support::process::Signal;
use support::wait::{wait_for, wait_until};

#[test]
fn sigterm_finishes_an_open_request_closes_idle_connections_and_exits_cleanly() {
    let mut server = Server::start();
    let mut idle = Socket::as_scheduler(&server);
    assert_eq!(idle.get("/v1").unwrap().status, 200);
    let (mut busy, body) = (Socket::as_scheduler(&server), usual_request().to_string());
    busy.begin_filter(&[&format!("Content-Length: {}", body.len()), "Expect: 100-continue"]);
    // This proves that the request is being handled before the signal is sent.
    assert_eq!(busy.reply().unwrap().status, 100);

    server.process.signal(Signal::TERM);
    idle.wait_until_closed();
    wait_until("new connections to be refused", || socket::connect(server.address()).is_err());

    busy.send(body).unwrap();
    assert_eq!(busy.reply().unwrap().json()["NodeNames"], json!(["roomy", "snug"]));
    assert_eq!(wait_for("Berth to exit", || server.process.exit_status()).code(), Some(0));
}
