//! The certificates that Berth makes, and the rotation of those that it is given.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rcgen::date_time_ymd;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::server::{Server, Setup};
use crate::socket::Socket;
use support::certificates::{Authority, Identity};
use support::wait::wait_until;

const FAILURES: &str = "berth_certificate_reload_failures_total";

fn certificate(file: &Path) -> CertificateDer<'static> {
    CertificateDer::from_pem_file(file).unwrap()
}

/// Makes a request on a new connection, which must succeed, and returns the certificate that it was served with.
#[track_caller]
fn served_certificate(server: &Server) -> CertificateDer<'static> {
    let mut socket = Socket::as_scheduler(server);
    assert_eq!(socket.get("/v1/pools").unwrap().status, 200);
    socket.server_certificate()
}

/// Moves the files into place one after the other, as a person or a simple tool would.
fn rotate_to(server: &Server, pair: &Identity) {
    let new = certificate(&pair.certificate);
    fs::rename(&pair.certificate, server.path("berth.crt")).unwrap();
    fs::rename(&pair.key, server.path("berth.key")).unwrap();
    wait_until("the new certificate to be served", || served_certificate(server) == new);
}

#[test]
fn its_own_certificates_work_keep_their_keys_private_and_are_reused() {
    let mut server = Setup::new().making_certificates().flag("--client-name", "kube-scheduler").start();
    server.assert_still_filters();
    let folder = server.path("tls");
    let mut keys = Vec::new();
    for file in fs::read_dir(&folder).unwrap().map(Result::unwrap) {
        if fs::read_to_string(file.path()).unwrap().contains("PRIVATE KEY") {
            assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{file:?}");
            keys.push(file.file_name());
        }
    }
    keys.sort();
    assert_eq!(keys, ["client.key", "server.key"]);
    assert!(!server.process.log().contains("PRIVATE KEY"));

    let contents = || {
        ["ca.crt", "server.crt", "server.key", "client.crt", "client.key"]
            .map(|name| fs::read(folder.join(name)).unwrap())
    };
    let before = contents();
    server.process.restart();
    server.wait_until_ready();
    assert!(contents() == before, "the certificates were made anew");
    server.assert_still_filters();
}

#[test]
fn rotation_fails_no_request_and_keeps_open_connections() {
    let server = Server::start();
    let mut kept_open = Socket::as_scheduler(&server);
    assert_eq!(kept_open.get("/v1/pools").unwrap().status, 200);

    rotate_to(&server, &server.authority.issue_with("renewed", |params| params.not_after = date_time_ymd(2100, 1, 1)));

    assert_eq!(kept_open.get("/v1/pools").unwrap().status, 200);
    let expiry = date_time_ymd(2100, 1, 1).unix_timestamp() as f64;
    wait_until("the new expiry to be reported", || {
        server.metrics().value("berth_certificate_expiry_timestamp_seconds", &[]) == Some(expiry)
    });
}

#[test]
fn a_broken_pair_leaves_the_old_one_in_use_until_it_is_mended() {
    let server = Server::start();
    let old = served_certificate(&server);
    let renewed = server.authority.issue("renewed");
    let of_another_key = fs::read(&renewed.certificate).unwrap();
    for broken in [&of_another_key[..], &of_another_key[..of_another_key.len() / 2]] {
        let failures = server.metrics().sum(FAILURES, &[]);
        fs::write(server.path("berth.crt"), broken).unwrap();
        wait_until("the broken pair to be noticed", || server.metrics().sum(FAILURES, &[]) > failures);
        assert_eq!(served_certificate(&server), old);
        assert_eq!(server.ops().get("/healthz").status, 200);
    }
    rotate_to(&server, &renewed);
}

#[test]
fn a_new_client_authority_replaces_the_old() {
    let mut server = Server::start();
    let client_ca = server.authority.certificate.clone();
    server.ca = server.path("server-ca.crt");
    fs::copy(&client_ca, &server.ca).unwrap();
    // It keeps TLS sessions, and resuming one must not get round the new authority.
    let old_client = server.as_scheduler();
    let reconnect = || old_client.agent.get(format!("{}/v1", old_client.root)).header("Connection", "close").call();
    assert_eq!(reconnect().unwrap().status(), 200);

    let successor = Authority::new(&server.path(""), "successor");
    let newcomer = successor.issue("newcomer");
    fs::rename(&successor.certificate, &client_ca).unwrap();

    wait_until("the new authority to be trusted", || server.caller(Some(&newcomer)).try_get("/v1").is_ok());
    reconnect().unwrap_err();
}

#[test]
fn a_client_authority_without_certificates_stops_the_start() {
    let setup = Setup::new();
    fs::write(&setup.authority.certificate, "").unwrap();
    let said = setup.refusal();
    assert!(said.contains("authority.crt"), "{said}");
}
