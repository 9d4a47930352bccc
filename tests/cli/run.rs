//! Runs the binary, or a line of shell, in the project's root.

use std::fs;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use support::berth;

pub const EXAMPLE: &str = "examples/cluster.yaml";
pub const KAFKA: &str = "examples/kafka.yaml";
pub const TROUBLED: &str = "tests/cli/fixtures/troubled.yaml";

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("not JSON ({error}): {self:#?}"))
    }

    /// The output, once the exit status is seen to be `status`.
    #[track_caller]
    pub fn exits(self, status: i32) -> String {
        assert_eq!(self.status, status, "{self:#?}");
        self.stdout
    }

    /// The message of a failure, which must have printed nothing else.
    #[track_caller]
    pub fn error(self) -> String {
        assert_eq!((self.status, self.stdout.as_str()), (2, ""), "{self:#?}");
        self.stderr
    }
}

pub fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn read(path: &str) -> String {
    fs::read_to_string(in_project(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

/// `berth` with the words of `line`. Unless they name a kubeconfig, it finds no cluster.
pub fn command(line: &str) -> Command {
    let mut command = berth::command();
    command.args(line.split_whitespace()).current_dir(in_project(""));
    command.env("KUBECONFIG", "/nonexistent").env_remove("KUBERNETES_SERVICE_HOST");
    command
}

pub fn berth(line: &str) -> Outcome {
    finish(&mut command(line))
}

pub fn berth_with_input(line: &str, input: impl AsRef<[u8]>) -> Outcome {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_ref()).unwrap();
    file.rewind().unwrap();
    finish(command(line).stdin(file))
}

pub fn from_dump(line: &str, dump: impl AsRef<[u8]>) -> Outcome {
    berth_with_input(&format!("{line} --from -"), dump)
}

pub fn shell(script: &str, folder: &Path) -> Outcome {
    finish(Command::new("bash").args(["-euo", "pipefail", "-c", script]).current_dir(folder).env("no_proxy", "*"))
}

pub fn finish(command: &mut Command) -> Outcome {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { status: output.status.code().expect("no signal ends it"), stdout, stderr }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Each line with its output and exit status, when it is asked of the dump.
pub fn transcript(dump: &str, lines: &[&str]) -> String {
    let entry = |line: &&str| {
        let outcome = berth(&format!("{line} --from {dump}"));
        format!("$ berth {line}\n{}{}[exit status {}]\n\n", outcome.stdout, outcome.stderr, outcome.status)
    };
    lines.iter().map(entry).collect()
}
