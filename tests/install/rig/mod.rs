//! What these tests add to the shared harness: Helm, and a stand-in for the kubelet that runs the chart's pods.

pub mod cluster;
pub mod container;
pub mod helm;
pub mod kubelet;
pub mod policies;
pub mod values;

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

pub use support::kit::autoscalers::each;

/// Runs `command` with `input` on its standard input. Gives its output, or all that it said if it failed.
pub fn run(command: &mut Command, input: &str) -> Result<String, String> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    // A command that fails early does not read its input, and its own message says more than the broken pipe.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    if output.status.success() { Ok(stdout) } else { Err(stdout + &String::from_utf8_lossy(&output.stderr)) }
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("not a string: {value}"))
}

#[track_caller]
pub fn yaml(document: &str) -> Value {
    serde_saphyr::from_str(document).unwrap_or_else(|error| panic!("{error} in:\n{document}"))
}
