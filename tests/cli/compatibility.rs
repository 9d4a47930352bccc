//! Whatever was written against a release keeps working, with the steps of CHANGELOG.md: see `tests/fixtures`.

use std::collections::BTreeSet;

use regex::Regex;
use serde_json::{Value, json};

use crate::run::{assert_has, berth, read};
use crate::served::Served;
use support::http::{self, Reply};
use support::ports::Port;

const FOLDERS: [&str; 2] = ["tests/fixtures/0.1.0", "tests/fixtures/0.2.0"];
/// These are for people, and may be reworded.
const PROSE: [&str; 9] =
    ["advice", "because", "description", "error", "fix", "problem", "reason", "summary", "version"];

fn source(folder: &str) -> String {
    format!("{folder}/snapshot.json --config {folder}/config.yaml")
}

fn entries(folder: &str, file: &str) -> Vec<Value> {
    serde_json::from_str(&read(&format!("{folder}/{file}"))).unwrap()
}

/// Up to 0.2.0, such a command or route asked only whether the pods would run again.
fn asks_about_a_loss(question: &str) -> bool {
    question.contains("drain-check") || question.contains("lose")
}

/// Leaves out what depends, since 0.3.0, on which pods are Ready, which the snapshots of those releases do not say.
/// The finding `PodFitsNowhere` has gone too, and one that follows from another has no severity or fix of its own.
/// CHANGELOG.md has these changes.
fn without_breaking_changes(mut answer: Value) -> Value {
    if let Some(findings) = answer.get_mut("findings").and_then(Value::as_array_mut) {
        findings.retain(|finding| finding["code"] != "PodFitsNowhere");
        for finding in findings.iter_mut().filter_map(Value::as_object_mut) {
            finding.retain(|field, _| field != "severity" && field != "fix");
        }
    }
    let is_report = answer.get("zones").is_some();
    let changed =
        if is_report { &[("nodes", "verdict"), ("zones", "verdict")][..] } else { &[("replicas", "lastCopy")] };
    for (list, field) in changed {
        for item in answer.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            item.as_object_mut().unwrap().remove(*field);
        }
    }
    answer
}

/// Lists each finding's consequences beside it, where releases up to 0.2.0 had them.
fn with_consequences_as_findings(mut answer: Value) -> Value {
    if let Some(findings) = answer.get_mut("findings").and_then(Value::as_array_mut) {
        let consequences = findings.iter().flat_map(|finding| finding["consequences"].as_array().unwrap().clone());
        findings.extend(Vec::from_iter(consequences));
    }
    answer
}

/// Up to 0.2.0, a pod that waited already failed every plan. If `new` has left such pods out, this checks that it names
/// each, takes what they decided out of `old`, and returns true.
fn excuse_bystanders(old: &mut Value, new: &Value) -> bool {
    let Some(waiting) = new["alreadyWaiting"].as_array().filter(|pods| !pods.is_empty()) else { return false };
    assert!(waiting.iter().all(|pod| old["stuck"].to_string().contains(&pod.to_string())), "{old}");
    for field in ["fits", "verdict", "stuck", "addition", "placements", "left"] {
        old.as_object_mut().unwrap().remove(field);
    }
    true
}

/// The path of something in `old` that `new` has lost or changed. Fields and items may be added.
fn breach(old: &Value, new: &Value) -> Option<String> {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => old.iter().find_map(|(key, old)| {
            let inside = match new.get(key) {
                None => Some(" is gone".into()),
                Some(new) if PROSE.contains(&&**key) && old.is_string() && new.is_string() => None,
                Some(new) if PROSE.contains(&&**key) && old.is_array() && new.is_array() => None,
                Some(new) if key == "NodeNames" && old != new => Some(format!(" is {new}, not {old}")),
                Some(new) => breach(old, new),
            };
            inside.map(|inside| format!(".{key}{inside}"))
        }),
        (Value::Array(old), Value::Array(new)) => {
            let lost = old.iter().find(|old| new.iter().all(|new| breach(old, new).is_some()));
            lost.map(|item| format!(" no longer has {item}"))
        }
        _ => (old != new).then(|| format!(" is {new}, not {old}")),
    }
}

#[test]
fn a_lost_or_changed_field_is_a_breach_and_a_new_one_is_not() {
    let old = json!({"rows": [{"bytes": 1, "reason": "full"}]});
    assert_eq!(breach(&old, &json!({"new": 1, "rows": [{}, {"bytes": 1, "reason": "no room"}]})), None);
    for new in [json!({}), json!({"rows": [{"bytes": 2, "reason": "full"}]}), json!({"rows": [{"bytes": 1}]})] {
        assert!(breach(&old, &new).is_some(), "{new}");
    }
}

#[test]
fn its_snapshot_and_configuration_get_the_same_answers() {
    for folder in FOLDERS {
        for entry in entries(folder, "commands.json") {
            let mut command = entry["command"].as_str().unwrap().to_owned();
            if asks_about_a_loss(&command) {
                command += " --allow-data-loss";
            }
            let outcome = berth(&format!("{command} -o json --from {}", source(folder)));
            let answer =
                if outcome.stdout.is_empty() { Value::Null } else { with_consequences_as_findings(outcome.json()) };
            let mut old = without_breaking_changes(entry["answer"].clone());
            if command.contains("--ignore NodeGone") {
                // Since 0.3.0, what follows from a finding is ignored with it.
                old["findings"]
                    .as_array_mut()
                    .unwrap()
                    .retain(|it| !it["problem"].to_string().contains("node that is gone"));
                old.as_object_mut().unwrap().remove("ignored");
            }
            if !excuse_bystanders(&mut old, &answer) {
                assert_eq!(outcome.status, entry["status"], "{command}: {outcome:?}");
            }
            assert_eq!(breach(&old, &answer), None, "{command}: {answer}");
        }
    }
}

#[test]
fn its_routes_and_metrics_hold() {
    let values = Regex::new(r#"(?m)="[^"]*"| [-+.\deE]+$"#).unwrap();
    for folder in FOLDERS {
        let topolvm = Port::reserve();
        let served = Served::start(&format!("{} --topolvm-listen {topolvm}", source(folder)));
        for entry in entries(folder, "routes.json") {
            let (caller, path) = (entry["caller"].as_str().unwrap(), entry["path"].as_str().unwrap());
            let joint = if path.contains('?') { '&' } else { '?' };
            let path = if asks_about_a_loss(path) { format!("{path}{joint}allow-data-loss=true") } else { path.into() };
            let agent = http::client(&served.ca(), Some(&served.scheduler()).filter(|_| caller == "scheduler"));
            let url = if caller == "topolvm" {
                format!("http://{topolvm}{path}")
            } else {
                format!("https://{}{path}", served.port)
            };
            let outcome = match &entry["request"] {
                Value::Null => agent.get(url).call(),
                body => agent.post(url).send(body.to_string()),
            };
            let reply = Reply::read(outcome).unwrap();
            assert_eq!(reply.status, entry["status"], "{path}: {reply:?}");
            let mut old = without_breaking_changes(entry["reply"].clone());
            excuse_bystanders(&mut old, &reply.json());
            assert_eq!(breach(&old, &with_consequences_as_findings(reply.json())), None, "{path}: {reply:?}");
        }

        assert_eq!(["/healthz", "/readyz"].map(|path| served.get_ops(path).status), [200, 200]);
        let metrics = values.replace_all(&served.get_ops("/metrics").body, "").into_owned();
        let series: BTreeSet<_> = metrics.lines().collect();
        for line in read(&format!("{folder}/metrics.txt")).lines() {
            assert!(series.contains(line), "{line} is not in:\n{metrics}");
        }
    }
}

#[test]
fn its_flags_and_variables_are_still_there() {
    for folder in FOLDERS {
        for entry in entries(folder, "flags.json") {
            let help = berth(&format!("{} --help", entry["command"].as_str().unwrap())).exits(0);
            let words: BTreeSet<_> = help.split(|c: char| !c.is_alphanumeric() && !"-_".contains(c)).collect();
            let named = ["flags", "variables"].into_iter().flat_map(|field| entry[field].as_array().unwrap());
            for name in named.flat_map(|name| name.as_str().unwrap().split(", ")) {
                assert!(words.contains(name), "{name} is not in:\n{help}");
            }
        }
    }
}

#[test]
fn its_scheduler_configuration_is_still_taken_for_berths_own() {
    for folder in FOLDERS {
        let merged = berth(&format!("scheduler-config --required --merge {folder}/scheduler-config.yaml")).exits(0);
        assert_has(&merged, "bindVerb: bind");
        assert_eq!(merged.matches("urlPrefix").count(), 1, "{merged}");
    }
}
