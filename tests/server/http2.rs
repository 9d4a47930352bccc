//! HTTP/2, which kube-scheduler and curl both take. The other topics speak HTTP/1.1.

use std::fs::{self, File};
use std::process::Command;

use serde_json::{Value, json};

use crate::fixture::usual_request;
use crate::server::{Server, Setup};
use support::certificates::Identity;

/// One line for each transfer: its protocol, its status and how many connections it opened.
fn curl(server: &Server, identity: Option<&Identity>, arguments: &[&str], paths: &[&str]) -> Vec<String> {
    let mut command = Command::new("curl");
    command.current_dir(server.path("")).args(["--silent", "--noproxy", "*", "--cacert"]).arg(&server.ca);
    command.args(["--write-out", "%{http_version} %{http_code} %{num_connects}\n"]).args(arguments);
    if let Some(Identity { certificate, key }) = identity {
        command.arg("--cert").arg(certificate).arg("--key").arg(key);
    }
    for (position, path) in paths.iter().enumerate() {
        command.args(["--output", &format!("reply-{position}"), &format!("https://{}{path}", server.address())]);
    }
    let output = command.output().expect("this test needs curl");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect()
}

fn first_reply(server: &Server) -> Value {
    serde_json::from_slice(&fs::read(server.path("reply-0")).unwrap()).unwrap()
}

#[test]
fn calls_at_once_share_one_connection() {
    let server = Server::start();
    let arguments = ["--parallel", "--data", &usual_request().to_string()];
    let mut transfers = curl(&server, Some(&server.scheduler), &arguments, &["/filter"; 4]);
    transfers.sort();
    assert_eq!(transfers, ["2 200 0", "2 200 0", "2 200 0", "2 200 1"]);
    assert_eq!(first_reply(&server)["NodeNames"], json!(["roomy", "snug"]));
}

#[test]
fn a_caller_without_a_certificate_may_ask_but_not_bind() {
    let server = Server::start();
    let arguments = ["--data", &usual_request().to_string()];
    assert_eq!(curl(&server, None, &arguments, &["/bind", "/filter"]), ["2 403 1", "2 200 0"]);
    server.assert_unchanged();
}

/// Or a scheduler would go on with it after its certificate has been replaced.
#[test]
fn a_refused_caller_loses_its_connection() {
    let server = Setup::new().flag("--client-name", "somebody-else").start();
    assert_eq!(curl(&server, Some(&server.scheduler), &["--rate", "4/s"], &["/v1"; 2]), ["2 403 1"; 2]);
}

/// No length is declared: curl 7.88 would end the body short of it, which is an error that can overtake the reply.
#[test]
fn a_body_past_the_limit_is_refused_with_its_cause() {
    let server = Server::start();
    File::create(server.path("large")).unwrap().set_len(129 << 20).unwrap();
    let arguments = ["--data-binary", "@large", "--header", "Content-Length:"];
    assert_eq!(curl(&server, Some(&server.scheduler), &arguments, &["/v1/plan"]), ["2 413 1"]);
    assert!(first_reply(&server)["error"].as_str().unwrap().contains("4 MiB"));
}
