//! What the README and the docs tell people to type works, and prints what they show.

use std::fs;
use std::path::PathBuf;

use itertools::Itertools;
use regex::{Captures, Regex};
use serde_json::json;

use crate::run::{EXAMPLE, assert_has, berth, from_dump, in_project, read, shell};
use crate::served::Served;

const PAGE: &str = "docs/troubleshooting.md";

fn pages() -> Vec<PathBuf> {
    let files = ["", "docs", "tests"].into_iter().flat_map(|folder| fs::read_dir(in_project(folder)).unwrap());
    files.map(|entry| entry.unwrap().path()).filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

fn blocks(page: &str, language: &str) -> Vec<String> {
    let (text, fence) = (read(page), format!("```{language}\n"));
    text.split(&fence).skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

/// `BERTH_UPDATE=1` rewrites the pages.
#[test]
fn the_pages_show_real_output() {
    let transcript = Regex::new(r"(?ms)^```console\n\$ berth ([^\n]*)\n.*?^```").unwrap();
    let mut count = 0;
    for page in pages() {
        let shown = fs::read_to_string(&page).unwrap();
        let real = transcript.replace_all(&shown, |found: &Captures<'_>| {
            count += 1;
            format!("```console\n$ berth {}\n{}```", &found[1], berth(&found[1]).stdout)
        });
        if std::env::var_os("BERTH_UPDATE").is_some() {
            fs::write(&page, real.as_bytes()).unwrap();
        }
        assert_eq!(fs::read_to_string(&page).unwrap(), real, "{page:?}");
    }
    assert!(count > 5);
}

#[test]
fn every_link_leads_to_a_file_and_its_heading() {
    let link = Regex::new(r"\]\(([^)#:]*)(?:#([^)]*))?\)").unwrap();
    let anchor_of = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    let mut broken = Vec::new();
    for page in pages() {
        for found in link.captures_iter(&fs::read_to_string(&page).unwrap()) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let text = fs::read_to_string(&target).unwrap_or_default();
            let mut anchors = text.lines().filter(|line| line.starts_with('#')).map(anchor_of);
            if !target.exists() || found.get(2).is_some_and(|anchor| !anchors.contains(anchor.as_str())) {
                broken.push(format!("{page:?}: {}", &found[0]));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_curl_lines_work() {
    let served = Served::start(EXAMPLE);
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(in_project("examples"), folder.path().join("examples")).unwrap();
    let script = blocks(PAGE, "sh").concat().replace("localhost:8443", &format!("localhost:{}", served.port.number()));
    let mut printed = String::new();
    for line in script.lines().filter(|line| line.starts_with("curl ")) {
        let line = line.replacen("curl ", "curl --fail-with-body ", 1);
        printed += &shell(&line, folder.path()).exits(0);
    }
    // One sign of each route.
    for part in [
        "routes",
        "openapi",
        "barredBy",
        "committedBytes",
        "placements",
        "rebuildOn",
        "lossesTried",
        "healthy",
        "NodeNames",
    ] {
        assert_has(&printed, &format!("\"{part}\""));
    }
    from_dump("explain db-1", std::fs::read(folder.path().join("snapshot.json")).unwrap()).exits(0);
}

#[test]
fn the_line_that_serve_prints_passes_one_node_and_refuses_two() {
    let served = Served::start(EXAMPLE);
    let reply = shell(&served.curl_line, &in_project("")).json();
    assert_eq!(reply["NodeNames"], json!(["node-c"]));
    let refused = &reply["FailedAndUnresolvableNodes"];
    assert_has(refused["node-a"].as_str().unwrap(), "anti-affinity");
    assert_has(refused["node-b"].as_str().unwrap(), "not enough free space for 100Gi");
}
