//! Berth as a kubectl plugin. kubectl runs `kubectl-berth` for `kubectl berth`, and `kubectl_complete-berth` to complete
//! its arguments. Both are links to this program, which goes by the name that it was started with.

use std::ffi::OsString;
use std::path::Path;

/// Cobra's directives, which end a list of completions.
const ALSO_FILES: &str = ":0";
const NO_FILES: &str = ":4";

#[derive(PartialEq)]
pub enum Invocation {
    Direct,
    Plugin,
    Completion,
}

pub fn invocation() -> Invocation {
    let program = std::env::args_os().next().unwrap_or_default();
    match Path::new(&program).file_name().and_then(|name| name.to_str()) {
        Some("kubectl-berth") => Invocation::Plugin,
        Some("kubectl_complete-berth") => Invocation::Completion,
        _ => Invocation::Direct,
    }
}

/// Spells the commands that an answer suggests as its reader runs them, who may have no `berth` on the path.
pub fn with_own_commands(text: String) -> String {
    if invocation() != Invocation::Plugin {
        return text;
    }
    text.replace("`berth ", "`kubectl berth ").replace("Run: berth ", "Run: kubectl berth ")
}

/// What the last argument could become, as kubectl wants to be told.
pub fn completions(mut command: clap::Command) -> String {
    let mut words = Vec::from_iter(std::env::args_os());
    if words.len() == 1 {
        words.push(OsString::new());
    }
    let last = words.len().saturating_sub(1);
    // Without a folder no path is offered. The shell completes those better.
    let candidates = clap_complete::engine::complete(&mut command, words, last, None).unwrap_or_default();
    let mut lines = Vec::new();
    for candidate in candidates.iter().filter(|candidate| !candidate.is_hide_set()) {
        let help = candidate.get_help().map(ToString::to_string).unwrap_or_default();
        lines.push(format!("{}\t{}", candidate.get_value().display(), help.lines().next().unwrap_or_default()));
    }
    lines.push(if lines.is_empty() { ALSO_FILES } else { NO_FILES }.into());
    lines.join("\n") + "\n"
}
