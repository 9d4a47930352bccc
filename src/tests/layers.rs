//! A module uses only the modules below it, and the core no library that does I/O or parses a command line.

use std::path::Path;

use regex::Regex;

/// From the bottom up, as ARCHITECTURE.md draws them.
const LAYERS: [&str; 28] = [
    "text",
    "quantity",
    "cancel",
    "placement::model",
    "placement::store",
    "placement::index",
    "placement::reservations",
    "placement::capacity",
    "placement::filters",
    "placement::verbs",
    "placement::effects",
    "placement::state",
    "input",
    "manifest",
    "config",
    "drivers",
    "diagnostics",
    "simulation",
    "autoscaling",
    "repair",
    "background",
    "crypto",
    "metrics",
    "log_rate_limiter",
    "cluster",
    "answers",
    "server",
    "cli",
];
/// These decide, and leave all I/O and the clock to their callers.
const PURE: [&str; 5] = ["placement::", "diagnostics", "simulation", "autoscaling", "repair"];
const IMPURE_LIBRARIES: &str =
    r"\b(clap|tokio|kube|axum|hyper|tracing)::|std::(fs|net|env|process|thread)\b|(Instant|SystemTime|Timestamp)::now";
/// They only declare or exercise the others.
const OUTSIDE: [&str; 5] = ["lib", "main", "fuzzing", "tests", "placement::mod"];

/// Each file's layer, path and code, without its own tests.
fn sources() -> Vec<(String, String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = walkdir::WalkDir::new(&root).into_iter().map(|entry| entry.unwrap().into_path());
    let describe = |file: std::path::PathBuf| {
        let path = file.strip_prefix(&root).unwrap().with_extension("").to_str().unwrap().replace('/', "::");
        let depth = if path.starts_with("placement::") { 2 } else { 1 };
        let layer = Vec::from_iter(path.split("::").take(depth)).join("::");
        let code = std::fs::read_to_string(file).unwrap();
        (layer, path, code.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned())
    };
    let sources = files.filter(|file| file.extension().is_some_and(|it| it == "rs")).map(describe);
    sources.filter(|(layer, ..)| !OUTSIDE.contains(&&**layer)).collect()
}

fn height(layer: &str) -> usize {
    LAYERS.iter().position(|it| *it == layer).unwrap_or_else(|| panic!("{layer} has no place among the layers"))
}

#[test]
fn no_module_uses_one_above_it() {
    let used = Regex::new(r"crate::(placement::[a-z_]+|[a-z_]+)").unwrap();
    let mut uses = 0;
    for (layer, path, code) in sources() {
        for found in used.captures_iter(&code) {
            let other = if &found[1] == "placement" { "placement::state" } else { &found[1] };
            assert!(height(other) <= height(&layer), "{path} uses {other}, which is above it");
            uses += 1;
        }
        assert!(!code.contains("crate::{") && !code.contains("super::super"), "{path} hides what it uses");
    }
    assert!(uses > 500, "the sources were not found");
}

#[test]
fn the_core_does_no_io_and_reads_no_clock() {
    let impure = Regex::new(IMPURE_LIBRARIES).unwrap();
    for (_, path, code) in sources().iter().filter(|(layer, ..)| PURE.iter().any(|it| layer.starts_with(it))) {
        assert_eq!(impure.find(code).map(|found| found.as_str()), None, "in {path}");
    }
}
