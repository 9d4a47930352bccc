//! What the README and the docs tell people to type works, and prints what they show.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde_json::json;

use crate::run::{EXAMPLE, assert_has, berth, from_dump, in_project, read, shell};
use crate::served::Served;

const PAGE: &str = "docs/debugging.md";
const PLANNING: &str = "docs/planning.md";
const RECOVERY: &str = "docs/operations.md";

fn blocks(page: &str, language: &str) -> Vec<String> {
    let (text, fence) = (read(page), format!("```{language}\n"));
    text.split(&fence).skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

/// Runs each `$ berth ... --from examples/...` line of the page's console blocks, and returns those lines.
fn check_transcripts(page: &str) -> Vec<String> {
    let mut checked = Vec::new();
    for block in blocks(page, "console") {
        for entry in format!("\n{block}").split("\n$ ").skip(1) {
            let (line, shown) = entry.split_once('\n').unwrap_or((entry, ""));
            let is_a_question = |line: &&str| line.contains("--from examples/") && !line.starts_with("serve");
            if let Some(arguments) = line.strip_prefix("berth ").filter(is_a_question) {
                assert_eq!(berth(arguments).stdout.trim_end(), shown.trim_end(), "{page}: {line}");
                checked.push(line.to_owned());
            }
        }
    }
    checked
}

#[test]
fn the_readme_shows_real_output() {
    let shown = check_transcripts("README.md");
    assert_eq!(
        shown,
        ["explain db-1", "plan -f examples/kafka.yaml"].map(|line| format!("berth {line} --from {EXAMPLE}"))
    );
}

#[test]
fn the_pages_show_real_output() {
    for page in
        [PAGE, PLANNING, RECOVERY, "docs/accounting.md", "docs/configuration.md", "docs/drivers.md", "docs/room.md"]
    {
        assert!(!check_transcripts(page).is_empty(), "{page}");
    }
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
fn the_page_names_every_flag() {
    let page = read(PAGE) + &read(PLANNING) + &read(RECOVERY);
    for command in
        ["explain", "pools", "fit", "drain-check", "plan", "doctor", "config", "report", "release", "snapshot"]
    {
        let help = berth(&format!("{command} --help")).exits(0);
        assert_eq!(flags_in(&help).difference(&flags_in(&page)).collect_vec(), [&""; 0], "{command}");
    }
}

fn flags_in(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_lowercase() && c != '-').filter(|word| word.starts_with("--")).collect()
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
