//! A snapshot answers as its cluster did, and holds nothing confidential.

use crate::run::{EXAMPLE, TROUBLED, assert_has, berth, from_dump, read};
use crate::served::Served;

/// Written by Berth 0.1.0 from `troubled.yaml`. People keep snapshots in bug reports, so never write this one again.
const VERSION_1: &str = "tests/cli/fixtures/snapshot-v1.json";

const QUESTIONS: [&str; 7] = [
    "explain db-2",
    "explain queue-1",
    "explain hungry",
    "pools --claims",
    "fit --class lvm --size 1Ti",
    "drain-check a1",
    "doctor",
];

#[test]
fn a_snapshot_gives_the_answers_of_its_source() {
    let snapshots = [berth(&format!("snapshot --from {TROUBLED}")), Served::start(TROUBLED).ask("snapshot")];
    let [direct, remote] = snapshots.map(|outcome| outcome.exits(0));
    assert!(direct.lines().skip(1).eq(remote.lines().skip(1)), "only the time in the first line differs");
    for question in QUESTIONS {
        let line = format!("{question} -o json");
        assert_eq!(from_dump(&line, &direct), berth(&format!("{line} --from {TROUBLED}")), "{question}");
    }
}

#[test]
fn a_snapshot_holds_nothing_confidential() {
    let dump = read(EXAMPLE) + "---\n" + &read("tests/cli/fixtures/confidential.yaml");
    let snapshot = from_dump("snapshot", dump).exits(0);
    for kept in ["keeper", "vault-class", "pv-vault"] {
        assert_has(&snapshot, kept);
    }
    assert!(!snapshot.contains("hunter2") && !snapshot.contains("Secret"), "{snapshot}");
}

#[test]
fn version_1_always_opens() {
    let explained = berth(&format!("explain db-2 -o json --from {VERSION_1}")).json();
    let codes: Vec<_> = explained["nodes"].as_array().unwrap().iter().map(|node| node["code"].as_str()).collect();
    assert_eq!(codes, [Some("anti-affinity"), Some("no-space"), Some("anti-affinity"), None, Some("no-figure")]);
    assert_eq!(explained["nodes"][0]["barredBy"]["heldUntil"], "2030-01-01T12:10:00Z");

    let pools = berth(&format!("pools -o json --from {VERSION_1}")).json();
    let sizes = pools["pools"].as_array().unwrap().iter().map(|pool| pool["sizeBytes"].as_u64().unwrap() >> 30);
    assert_eq!(sizes.collect::<Vec<_>>(), [260, 340, 180, 520, 300]);
}

#[test]
fn a_later_version_is_refused() {
    let later = read(VERSION_1).replacen(r#""version":1"#, r#""version":2"#, 1);
    assert_has(&from_dump("pools", later).error(), "a snapshot of version 2, and this Berth reads version 1");
}
