//! Who may bind, take an offer or look.

use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, SanType, date_time_ymd};
use serde_json::json;

use crate::fixture::{NODES, binding, by_name, pod, preemption, usual_request};
use crate::server::{Caller, Server, Setup, assert_refused};
use crate::socket::Socket;
use support::certificates::{Authority, Identity};
use support::wait::wait_until;

#[track_caller]
fn assert_forbidden_everything(server: &Server, identity: Option<&Identity>) {
    let requests = [
        ("/filter", usual_request()),
        ("/prioritize", usual_request()),
        ("/preempt", preemption()),
        ("/bind", binding()),
    ];
    for (path, request) in requests {
        assert_refused(&server.caller(identity).post(path, &request), 403, "certificate");
    }
    for path in ["/v1", "/v1/pools", "/v1/snapshot"] {
        assert_refused(&server.caller(identity).get(path), 403, "certificate");
    }
    server.assert_unchanged();
}

/// In TLS 1.3 the client learns the verdict on its certificate only when it next reads.
#[track_caller]
fn assert_fails_the_handshake(server: &Server, identity: &Identity, alert: &str) {
    let error = Socket::open(server, Some(identity)).and_then(|mut socket| socket.reply()).unwrap_err();
    assert!(error.to_string().contains(alert), "{error}");
    for (path, request) in [("/filter", usual_request()), ("/bind", binding())] {
        server.caller(Some(identity)).try_post(path, request.to_string()).unwrap_err();
    }
    server.assert_unchanged();
}

#[test]
fn a_verified_certificate_takes_offers_and_binds() {
    let server = Server::start();
    server.assert_still_filters();
    assert_eq!(server.open_offers(), 1.0);
    assert_eq!(server.ask("/filter", &by_name(&pod("second"), &NODES))["NodeNames"], json!(["roomy"]));
    server.ask("/bind", &binding());
    assert_eq!(server.nodes_with_claims(), ["roomy"]);
}

#[test]
fn without_a_certificate_loopback_is_read_only() {
    let server = Server::start();
    let anonymous = server.caller(None);
    assert_eq!(anonymous.get("/v1/pools").status, 200);
    let candidates = anonymous.post("/preempt", &preemption()).json();
    assert_eq!(candidates["NodeNameToMetaVictims"], preemption()["NodeNameToMetaVictims"]);
    assert_eq!(anonymous.post("/prioritize", &usual_request()).json(), server.ask("/prioritize", &usual_request()));
    assert_eq!(anonymous.post("/filter", &usual_request()).json()["NodeNames"], json!(["roomy", "snug"]));
    assert_refused(&anonymous.post("/bind", &binding()), 403, "certificate");
    server.assert_unchanged();
    assert_eq!(server.ask("/filter", &by_name(&pod("second"), &NODES))["NodeNames"], json!(["roomy", "snug"]));
}

#[test]
fn a_dry_run_does_not_close_the_schedulers_offer() {
    let server = Server::start();
    server.assert_still_filters();
    assert_eq!(server.caller(None).post("/filter", &by_name(&pod("first"), &["full"])).status, 200);
    assert_eq!(server.ask("/filter", &by_name(&pod("second"), &NODES))["NodeNames"], json!(["roomy"]));
}

#[test]
fn without_a_certificate_any_other_listener_serves_nothing() {
    let server = Setup::new().listening_on_every_address().start();
    assert_forbidden_everything(&server, None);
    server.assert_still_filters();
}

#[test]
fn another_authoritys_certificate_fails_the_handshake() {
    let server = Server::start();
    let elsewhere = tempfile::tempdir().unwrap();
    assert_fails_the_handshake(
        &server,
        &Authority::new(elsewhere.path(), "other").issue("kube-scheduler"),
        "UnknownCA",
    );
    wait_until("the refusal to be logged", || server.process.log().contains("UnknownIssuer"));
    let namesake = Authority::new(elsewhere.path(), "authority");
    assert_fails_the_handshake(&server, &namesake.issue("kube-scheduler"), "fatal alert");
}

#[test]
fn a_certificate_outside_its_dates_or_purpose_fails_the_handshake() {
    let server = Server::start();
    let expired = server.authority.issue_with("expired", |params| params.not_after = date_time_ymd(2020, 1, 1));
    assert_fails_the_handshake(&server, &expired, "CertificateExpired");
    let early = server.authority.issue_with("early", |params| params.not_before = date_time_ymd(3000, 1, 1));
    assert_fails_the_handshake(&server, &early, "CertificateExpired");
    let for_servers =
        |params: &mut CertificateParams| params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    assert_fails_the_handshake(
        &server,
        &server.authority.issue_with("a-server", for_servers),
        "UnsupportedCertificate",
    );
}

#[test]
fn client_names_admit_exactly_those_common_or_dns_names() {
    let server = Setup::new().flag("--client-name", "kube-scheduler").flag("--client-name", "second.example").start();
    let with_dns_name = |name: &str| {
        let name = SanType::DnsName(name.try_into().unwrap());
        server.authority.issue_with("someone", |params| params.subject_alt_names = vec![name])
    };
    for name in ["kubelet", "kube-scheduler-2", "kube"] {
        assert_forbidden_everything(&server, Some(&server.authority.issue(name)));
    }
    assert_forbidden_everything(&server, Some(&with_dns_name("not.second.example")));
    let log = server.process.log();
    assert!(log.contains("none of the names in --client-name"), "{log}");

    assert_eq!(server.caller(Some(&with_dns_name("second.example"))).post("/bind", &binding()).status, 200);
    assert_eq!(server.nodes_with_claims(), ["roomy"]);
}

#[test]
fn plain_http_reaches_neither_verbs_nor_cluster_data() {
    let server = Server::start();
    Caller::plain(server.address()).try_post("/bind", binding().to_string()).unwrap_err();
    assert_eq!(server.ops().get("/healthz").status, 200);
    assert_eq!(server.ops().post("/filter", &usual_request()).status, 404);
    assert_eq!(server.ops().post("/bind", &binding()).status, 404);
    assert_eq!(server.ops().get("/v1/snapshot").status, 404);
    server.assert_unchanged();
}
