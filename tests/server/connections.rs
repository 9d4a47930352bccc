//! The limits on connections and slow clients.

use std::io::{Read, Write};
use std::thread;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::server::{Server, assert_refused};
use crate::socket::{self, Socket};
use support::certificates::Identity;
use support::wait::{PATIENCE, wait_for};

const CONNECTIONS: usize = 1024;
const ANONYMOUS_CONNECTIONS: usize = 64;

/// A connection that has been served once, and so may stay idle. `None` if it was turned away.
fn admitted(server: &Server, identity: Option<&Identity>) -> Option<Socket> {
    let mut socket = Socket::open(server, identity).ok()?;
    (socket.get("/v1").ok()?.status == 200).then_some(socket)
}

/// Sends a byte now and then, which must not renew a deadline, until the server hangs up.
fn trickle_until_closed(mut socket: Socket) {
    let pause = Duration::from_millis(250);
    for _ in 0..PATIENCE.div_duration_f64(pause) as usize {
        if socket.send(" ").is_err() {
            return;
        }
        thread::sleep(pause);
    }
    panic!("the connection stays open");
}

/// The usual soft limit of 1,024 files is too low for both ends.
fn with_many_files() -> Server {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.map(|files| files.max(4 * CONNECTIONS as u64));
    setrlimit(Resource::Nofile, Rlimit { current, maximum }).expect("this test needs 4,096 open files");
    Server::start()
}

#[test]
fn idle_connections_give_way_to_probes_and_to_the_scheduler() {
    let server = with_many_files();
    let mut kept = admitted(&server, Some(&server.scheduler)).unwrap();
    let served_once = |_| {
        let mut stream = socket::connect(server.ops_address()).unwrap();
        stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: berth\r\n\r\n").unwrap();
        assert!(stream.read(&mut [0; 1024]).unwrap() > 0, "a connection was turned away");
        stream
    };
    let mut on_ops: Vec<_> = (0..CONNECTIONS + 100).map(served_once).collect();
    let _silent: Vec<_> = (0..CONNECTIONS + 100).map(|_| socket::connect(server.address()).unwrap()).collect();
    assert_eq!(server.ops().get("/healthz").status, 200);
    assert!(admitted(&server, Some(&server.scheduler)).is_some());
    assert_eq!(kept.get("/v1").unwrap().status, 200);
    socket::wait_until_closed(on_ops.remove(0));
}

#[test]
fn callers_without_a_certificate_cannot_crowd_out_the_scheduler() {
    let server = Server::start();
    let mut crowd: Vec<_> = (0..ANONYMOUS_CONNECTIONS).map(|_| admitted(&server, None).unwrap()).collect();
    assert_refused(&server.caller(None).get("/v1"), 503, "64");
    server.assert_still_filters();
    crowd.pop();
    wait_for("a freed place to be used", || admitted(&server, None));
}

/// All in one test, so that the deadlines pass at the same time.
#[test]
fn a_client_that_is_slow_at_any_stage_is_dropped_but_an_idle_one_is_not() {
    let server = Server::start();
    let mut idle = admitted(&server, Some(&server.scheduler)).unwrap();
    let no_handshake = socket::connect(server.address()).unwrap();
    let silent_on_ops = socket::connect(server.ops_address()).unwrap();
    let [silent, mut slow_head, mut slow_body, mut no_body] = [(); 4].map(|()| Socket::as_scheduler(&server));
    slow_head.send("POST /filter HTTP/1.1\r\nX-Slow: a").unwrap();
    slow_body.begin_filter(&["Content-Length: 100000"]);
    no_body.begin_filter(&["Content-Length: 100000"]);

    thread::scope(|scope| {
        scope.spawn(|| trickle_until_closed(slow_head));
        scope.spawn(|| trickle_until_closed(slow_body));
        server.assert_still_filters();
        socket::wait_until_closed(no_handshake);
        socket::wait_until_closed(silent_on_ops);
        silent.wait_until_closed();
        assert_refused(&no_body.reply().unwrap(), 408, "body");
    });
    // Go's client reuses a connection for 90 s, and a request on one that has just been closed fails.
    assert_eq!(idle.get("/v1").unwrap().status, 200);
}

#[test]
fn the_key_exchange_is_the_quick_one() {
    assert_eq!(Socket::as_scheduler(&Server::start()).key_exchange(), rustls::NamedGroup::X25519);
}
