//! The scripts that make a release's files, in the order of its workflow.

use std::process::Command;

use serde_json::{Value, json};

use crate::rig::helm::{HELM_4, Manifests, template_of};
use crate::rig::{each, run, text, yaml};
use support::programs::program;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const REPOSITORY: &str = "https://example.com/owner/berth";
const IMAGE: &str = "registry.example.com:5000/owner/berth";

#[test]
fn the_files_of_a_release_point_at_each_other() {
    let dist = tempfile::tempdir().unwrap();
    let tools = [program("kubernetes-helm", HELM_4, "helm"), program("syft", "1.44.0", "syft")];
    let folders = tools.iter().map(|tool| tool.parent().unwrap().to_owned());
    let path = std::env::join_paths(folders.chain(std::env::split_paths(&std::env::var_os("PATH").unwrap()))).unwrap();
    let script = |name: &str, arguments: &[&str]| {
        let mut command = Command::new(format!("{}/release/{name}", env!("CARGO_MANIFEST_DIR")));
        run(command.args(arguments).env("DIST", dist.path()).env("PATH", &path), "")
    };
    let in_dist = |line: &str| run(Command::new("sh").args(["-c", line]).current_dir(dist.path()), "").unwrap();

    assert_eq!(script("check", &[&format!("v{VERSION}")]).unwrap().trim(), VERSION);
    assert!(script("check", &["v9.9.9"]).unwrap_err().contains("the tag is v9.9.9"));
    assert!(script("krew", &[REPOSITORY]).unwrap_err().contains("has no archive"));
    assert!(script("chart", &["berth:latest"]).unwrap_err().contains("without a tag"));

    // A stand-in, as the real binary would take a minute to compress.
    let binary = dist.path().join("stand-in");
    in_dist(&format!("printf '#!/bin/sh\\necho berth {VERSION}' > stand-in && chmod +x stand-in"));
    script("archive", &[binary.to_str().unwrap()]).unwrap();
    script("chart", &[IMAGE]).unwrap();
    script("krew", &[REPOSITORY]).unwrap();
    script("bill", &[]).unwrap();
    script("checksums", &[]).unwrap();
    assert_eq!(in_dist("sha256sum --check SHA256SUMS").lines().count(), 4);

    let chart = template_of(&dist.path().join(format!("berth-{VERSION}.tgz")), &json!({}), &[]).unwrap();
    assert_eq!(
        Manifests::parse(&chart).pod_template()["spec"]["initContainers"][0]["image"],
        format!("{IMAGE}:{VERSION}")
    );

    let krew = yaml(&in_dist("cat berth.yaml"));
    let platform = &krew["spec"]["platforms"][0];
    let archive = text(&platform["uri"]).strip_prefix(&format!("{REPOSITORY}/releases/download/v{VERSION}/")).unwrap();
    assert_eq!(platform["selector"]["matchLabels"]["os"], "linux");
    assert!(in_dist(&format!("sha256sum {archive}")).starts_with(text(&platform["sha256"])));
    assert!(in_dist(&format!("tar -tzf {archive}")).lines().any(|file| file == platform["bin"]));

    let bill: Value = serde_json::from_str(&in_dist(&format!("cat berth-{VERSION}.spdx.json"))).unwrap();
    assert!(each(&bill["packages"]).any(|package| package["name"] == "rustls"));

    let notes = script("notes", &[REPOSITORY, "oci://registry.example.com/owner/charts/berth"]).unwrap();
    assert!(
        notes.contains("--repo owner/berth") && notes.contains("### Upgrading") && !notes.contains("](docs/"),
        "{notes}"
    );
}
