//! `kubectl` and `helm` from `PATH`, confined to the kubeconfig that the tests were given.

use std::env;
use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{BERTH_NAMESPACE, WORKLOAD_NAMESPACE};
use support::kit::autoscalers::each;
use support::kit::objects::Json;

const KUBECONFIG_VARIABLE: &str = "BERTH_TEST_KUBECONFIG";

/// Command lines are given as one string, and split at spaces.
pub struct Tools {
    kubeconfig: PathBuf,
    home: TempDir,
}

impl Tools {
    pub fn from_environment() -> Self {
        let kubeconfig = setting(KUBECONFIG_VARIABLE).unwrap_or_else(|| {
            panic!("{KUBECONFIG_VARIABLE} must name the kubeconfig of a throwaway cluster; see tests/README.md")
        });
        let tools = Self { kubeconfig: kubeconfig.into(), home: TempDir::new().unwrap() };
        // Given a kubeconfig that is missing or names no cluster, both programs would try localhost:8080.
        let context = run(tools.command("kubectl").args(["config", "view", "--minify"]), "");
        if let Err(error) = context {
            panic!("{KUBECONFIG_VARIABLE} is {:?}, which names no cluster: {error}", tools.kubeconfig);
        }
        tools
    }

    /// A folder that lasts as long as this does.
    pub fn folder(&self) -> &Path {
        self.home.path()
    }

    /// With an empty home and environment, nothing of the user's can select another cluster.
    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", env::var_os("PATH").unwrap_or_default());
        command.env("HOME", self.home.path()).env("KUBECONFIG", &self.kubeconfig);
        command
    }

    /// The binary under test, in place of one on `PATH`.
    pub fn berth_command(&self, line: &str) -> Command {
        let mut command = self.command(support::berth::command().get_program());
        command.args(line.split_whitespace());
        command
    }

    /// A `--namespace` in `line` overrides the default.
    pub fn kubectl_command(&self, line: &str) -> Command {
        let mut command = self.command("kubectl");
        command.args(["--namespace", WORKLOAD_NAMESPACE]).args(line.split_whitespace());
        command
    }

    pub fn try_kubectl(&self, line: &str) -> Result<String, String> {
        run(&mut self.kubectl_command(line), "")
    }

    #[track_caller]
    pub fn kubectl(&self, line: &str) -> String {
        self.kubectl_with_input(line, "")
    }

    #[track_caller]
    pub fn kubectl_with_input(&self, line: &str, input: &str) -> String {
        match run(&mut self.kubectl_command(line), input) {
            Ok(output) => output,
            Err(error) => panic!("kubectl {line} failed:\n{error}"),
        }
    }

    /// `what` is the rest of a `kubectl get` that names one object.
    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} --output=json"))).unwrap()
    }

    /// `what` is the rest of a `kubectl get` that names a kind.
    #[track_caller]
    pub fn list(&self, what: &str) -> Vec<Value> {
        each(&self.get(what)["items"]).cloned().collect()
    }

    /// All in one `kubectl apply`.
    #[track_caller]
    pub fn apply(&self, objects: impl IntoIterator<Item = Json>) {
        let items: Vec<Value> = objects.into_iter().map(|object| object.0).collect();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
        self.kubectl_with_input("apply --filename=-", &list.to_string());
    }

    /// Each of `arguments` is passed whole, since a path may hold a space.
    #[track_caller]
    pub fn helm(&self, arguments: &[&str], input: &str) -> String {
        match run(self.command("helm").args(["--namespace", BERTH_NAMESPACE]).args(arguments), input) {
            Ok(output) => output,
            Err(error) => panic!("helm {} failed:\n{error}", arguments.join(" ")),
        }
    }
}

/// An environment variable, unless it is unset or empty.
pub fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Gives the command's output, or all that it said if it failed.
fn run(command: &mut Command, input: &str) -> Result<String, String> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().map_err(|error| format!("cannot run {:?}: {error}", command.get_program()))?;
    // If the command has already failed, its message says more than the broken pipe would.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    if output.status.success() { Ok(stdout) } else { Err(stdout + &String::from_utf8_lossy(&output.stderr)) }
}
