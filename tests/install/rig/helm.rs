//! The real Helm, run on the chart in this repository.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::{each, run, text, yaml};
use support::programs::program;

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/charts/berth");
pub const NAMESPACE: &str = "berth-system";
pub const HELM_4: &str = "4.2.0";
pub const HELM_3: &str = "3.14.4";

/// Without a kubeconfig, Helm is kept away from the developer's own.
pub fn command(version: &str, kubeconfig: Option<&Path>) -> Command {
    let mut command = Command::new(program("kubernetes-helm", version, "helm"));
    command.env_clear().env("KUBECONFIG", kubeconfig.unwrap_or(Path::new("/dev/null")));
    command.env("HOME", env!("CARGO_TARGET_TMPDIR")).args(["--namespace", NAMESPACE]);
    command
}

/// `helm template` for Kubernetes 1.34, unless `flags` name another release.
pub fn template(values: &Value, flags: &[&str]) -> Result<String, String> {
    template_of(Path::new(CHART), values, flags)
}

pub fn template_of(chart: &Path, values: &Value, flags: &[&str]) -> Result<String, String> {
    let mut helm = command(HELM_4, None);
    helm.args(["template", "berth"]).arg(chart).args(["--values=-", "--kube-version=1.34.3"]).args(flags);
    run(&mut helm, &values.to_string())
}

pub struct Manifests(pub Vec<Value>);

impl Manifests {
    #[track_caller]
    pub fn render(values: &Value, flags: &[&str]) -> Self {
        Self::parse(&template(values, flags).unwrap())
    }

    pub fn parse(documents: &str) -> Self {
        Self(documents.split("\n---\n").map(yaml).collect())
    }

    pub fn find(&self, kind: &str) -> Option<&Value> {
        self.0.iter().find(|object| object["kind"] == kind)
    }

    #[track_caller]
    pub fn get(&self, kind: &str) -> &Value {
        self.find(kind).unwrap_or_else(|| panic!("the chart made no {kind}"))
    }

    /// The ValidatingAdmissionPolicy `name`, if it has a binding too. Without one it would do nothing.
    pub fn policy(&self, name: &str) -> Option<&Value> {
        let named = |kind: &str| self.0.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name);
        named("ValidatingAdmissionPolicyBinding").and(named("ValidatingAdmissionPolicy"))
    }

    /// Whether one of the chart's own roles has this right. The built-in roles that it binds are not looked at.
    pub fn grants(&self, group: &str, resource: &str, verb: &str) -> bool {
        let has = |list: &Value, word: &str| each(list).any(|it| it == word || it == "*");
        let mut rules = self.0.iter().flat_map(|object| each(&object["rules"]));
        rules.any(|rule| {
            has(&rule["apiGroups"], group) && has(&rule["resources"], resource) && has(&rule["verbs"], verb)
        })
    }

    pub fn pod_template(&self) -> &Value {
        &self.find("DaemonSet").unwrap_or_else(|| self.get("Deployment"))["spec"]["template"]
    }

    /// The text of the file `name` in whichever ConfigMap has it.
    #[track_caller]
    pub fn file(&self, name: &str) -> &str {
        text(self.0.iter().find_map(|object| object["data"].get(name)).unwrap_or_else(|| panic!("no file {name}")))
    }
}
