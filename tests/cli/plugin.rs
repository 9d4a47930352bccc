//! The real kubectl, with Berth as its plugin.

use std::os::unix::fs::symlink;
use std::process::Command;

use crate::run::{EXAMPLE, Outcome, assert_has, berth, finish, in_project};
use support::programs::program;

fn kubectl(arguments: &[&str]) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    for name in ["kubectl-berth", "kubectl_complete-berth"] {
        symlink(support::berth::command().get_program(), folder.path().join(name)).unwrap();
    }
    let mut command = Command::new(program("kubernetes-client", "1.34.3", "kubectl"));
    finish(command.env_clear().env("PATH", folder.path()).args(arguments).current_dir(in_project("")))
}

#[test]
fn it_answers_as_berth_does_and_names_itself_as_it_is_typed() {
    assert_eq!(kubectl(&["berth", "pools", "--from", EXAMPLE]), berth(&format!("pools --from {EXAMPLE}")));
    assert_has(&kubectl(&["berth", "fit", "--help"]).exits(0), "Usage: kubectl berth fit");
    let findings = kubectl(&["berth", "doctor", "--from", "examples/zones.yaml"]).exits(1);
    assert_has(&findings, "Run: kubectl berth release node-c3");
}

#[test]
fn kubectl_completes_its_commands_flags_and_values() {
    let offered = |words: &[&str]| {
        let lines = kubectl(&[&["__complete", "berth"], words].concat()).exits(0);
        Vec::from_iter(lines.lines().map(|line| line.split('\t').next().unwrap().to_owned()))
    };
    assert_eq!(offered(&["dr"]), ["drain-check", ":4"]);
    assert_eq!(offered(&["fit", "--ap"]), ["--apart", ":4"]);
    assert_eq!(offered(&["pools", "-o", ""]), ["table", "json", ":4"]);
    assert_eq!(offered(&["pools", "--from", "exa"]), [":0"], "the shell completes files");
}
