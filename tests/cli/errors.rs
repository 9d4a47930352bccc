//! A question that cannot be answered exits with 2, and says what to do instead.

use crate::run::{self, EXAMPLE, assert_has, berth, berth_with_input};
use crate::served::Served;
use support::certificates::Authority;
use support::ports::Port;

#[test]
fn a_mistaken_question_is_corrected() {
    for (line, expected) in [
        ("explain db1", r#"pod "db1" was not found; did you mean "db-1"?"#),
        ("explain db-1 -n shop", r#"not found in namespace "shop", but there is one in "default""#),
        ("pools --node nodeb", r#"did you mean "node-b"?"#),
        ("drain-check elsewhere", r#"node "elsewhere" was not found"#),
        ("fit --class local-sdd --size 1Gi", r#"did you mean "local-ssd"?"#),
        ("fit --class local-ssd --size 10GB", "is not a size such as 10Gi"),
        ("fit --class local-ssd --size 1Gi --replicas 0", "replicas from 1 to 256"),
        ("fit --class local-ssd --size 1Gi --apart kubernetes.io/host", r#"did you mean "kubernetes.io/hostname"?"#),
        ("fit --class local-ssd", "--size"),
        ("pools -o yaml", "table, json"),
        ("pools --config missing.yaml", "cannot read missing.yaml"),
        ("pools --server https://127.0.0.1:1", "give either --server or --from"),
    ] {
        assert_has(&berth(&format!("{line} --from {EXAMPLE}")).error(), expected);
    }
}

#[test]
fn without_a_cluster_the_alternatives_are_named() {
    assert_has(&berth("pools").error(), "give --kubeconfig, or --from for a file");
    assert_has(&berth("pools --kubeconfig missing").error(), "cannot use the kubeconfig missing");
    assert_has(&berth_with_input("pools --from - --config -", "").error(), "cannot both read standard input");
}

#[test]
fn a_server_is_verified_unless_that_is_turned_off() {
    let served = Served::start(EXAMPLE);
    let line = format!("pools --server {}", served.port);
    assert_has(&berth(&line).error(), "give --certificate-authority or --insecure-skip-tls-verify");
    assert_has(&berth(&format!("{line} --insecure-skip-tls-verify")).exits(0), "node-a");

    let folder = tempfile::tempdir().unwrap();
    let foreign = Authority::new(folder.path(), "foreign");
    let refused = run::finish(run::command(&line).arg("--certificate-authority").arg(&foreign.certificate));
    assert_has(&refused.error(), "check --certificate-authority");
}

#[test]
fn a_server_that_is_not_there_is_named() {
    let port = Port::reserve();
    let message = berth(&format!("pools --server {port} --insecure-skip-tls-verify")).error();
    assert_has(&message, &format!("cannot ask https://{port}"));
    assert_has(&message, "kubectl port-forward");
    assert_has(&berth(&format!("pools --server http://{port}")).error(), "must be an https:// URL");
}
