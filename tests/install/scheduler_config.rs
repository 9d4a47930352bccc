//! `berth scheduler-config`, against the chart and against real schedulers.

use std::fs;

use serde_json::{Value, json};

use crate::rig::helm::Manifests;
use crate::rig::{each, run, yaml};
use support::berth;
use support::certificates::Authority;
use support::control_plane::{KUBERNETES_1_29, KUBERNETES_1_34, kubernetes_command};
use support::ports::Port;

/// With strings that would be a boolean or a number without their quotes, and with YAML 1.1's own spellings of those.
const USERS_FILE: &str = r#"
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
parallelism: 007
enableProfiling: n
enableContentionProfiling: Off
podMaxBackoffSeconds: 020
leaderElection: {leaderElect: no, resourceName: "1e3", resourceNamespace: "0755"}
profiles:
  - schedulerName: default-scheduler
  - schedulerName: "no"
    percentageOfNodesToScore: 20
    pluginConfig:
      - name: NodeResourcesFit
        args:
          scoringStrategy: {type: MostAllocated}
extenders:
  - urlPrefix: http://127.0.0.1:9000
    filterVerb: filter
    managedResources: [{name: example.com/gpu, ignoredByScheduler: true}]
"#;

pub fn scheduler_config(flags: &[&str], input: &str) -> Result<String, String> {
    run(berth::command().arg("scheduler-config").args(flags), input)
}

#[test]
fn the_command_and_the_chart_agree() {
    let chart = |mode| yaml(Manifests::render(&json!({"mode": mode}), &[]).file("scheduler.yaml"));
    let (mut with_berth, mut without_berth) = (chart("sidecar"), chart("bypass"));
    let mut printed = yaml(&scheduler_config(&["--required", "--tls-dir=/var/run/berth"], "").unwrap());

    // A second scheduler also needs a name and a lease of its own.
    printed["profiles"][0]["schedulerName"] = "berth".into();
    for config in [&mut with_berth, &mut without_berth] {
        config.as_object_mut().unwrap().remove("leaderElection").unwrap();
    }
    // Only a scheduler that Berth steers takes the smallest sample. A cluster's own keeps its owner's.
    assert_eq!(with_berth.as_object_mut().unwrap().remove("percentageOfNodesToScore"), Some(1.into()));
    assert_eq!(with_berth, printed);
    printed.as_object_mut().unwrap().remove("extenders");
    assert_eq!(without_berth, printed);
}

#[test]
fn old_and_new_schedulers_accept_the_output() {
    let folder = tempfile::tempdir().unwrap();
    Authority::new(folder.path(), "ca").issue("client");
    let tls_dir = format!("--tls-dir={}", folder.path().display());
    let fresh = scheduler_config(&[&tls_dir], "").unwrap();
    let required = scheduler_config(&[&tls_dir, "--required"], "").unwrap();
    let merged = scheduler_config(&[&tls_dir, "--merge=-"], USERS_FILE).unwrap();

    for version in [KUBERNETES_1_29, KUBERNETES_1_34] {
        for (printed, is_ignorable) in [(&fresh, true), (&required, false), (&merged, true)] {
            let config = as_understood_by(version, printed);
            let berth = each(&config["extenders"]).last().unwrap();
            assert_eq!(berth["preemptVerb"], "preempt");
            assert_eq!(berth["ignorable"] == true, is_ignorable);
            assert_eq!(config["percentageOfNodesToScore"], 0);
            assert_eq!(config["clientConnection"]["qps"], 200);
            for profile in each(&config["profiles"]) {
                assert_eq!(plugin_args(profile, "DefaultPreemption")["minCandidateNodesPercentage"], 100);
                assert_eq!(plugin_args(profile, "NodeResourcesFit")["ignoredResourceGroups"][0], "topolvm.io");
            }
        }

        let config = as_understood_by(version, &merged);
        assert_eq!([&config["parallelism"], &config["podMaxBackoffSeconds"]], [7, 16]);
        assert_eq!([&config["leaderElection"]["leaderElect"], &config["enableProfiling"]], [false, false]);
        assert_eq!(config["leaderElection"]["resourceName"], "1e3");
        assert_eq!(config["leaderElection"]["resourceNamespace"], "0755");
        assert_eq!(config["extenders"][0]["urlPrefix"], "http://127.0.0.1:9000");
        let packing = each(&config["profiles"]).find(|profile| profile["schedulerName"] == "no").unwrap();
        assert_eq!(packing["percentageOfNodesToScore"], 20);
        assert_eq!(plugin_args(packing, "NodeResourcesFit")["scoringStrategy"]["type"], "MostAllocated");
    }
}

#[test]
fn merging_its_own_output_changes_nothing() {
    let once = scheduler_config(&["--merge=-"], USERS_FILE).unwrap();
    assert_eq!(scheduler_config(&["--merge=-"], &once).unwrap(), once);
}

#[test]
fn a_file_of_another_kind_is_refused_by_name() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "apiVersion: v1\nkind: Pod\n").unwrap();
    let path = file.path().to_str().unwrap();
    let error = scheduler_config(&["--merge", path], "").unwrap_err();
    assert!(error.contains(path) && error.contains("kubescheduler.config.k8s.io/v1"), "{error}");
}

/// Has the scheduler validate the configuration, build its plugins and extenders, and write back what it understood.
fn as_understood_by(version: &str, config: &str) -> Value {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("in.yaml"), config).unwrap();
    let never_called = Port::reserve();
    let mut command = kubernetes_command(version, "kube-scheduler");
    command.current_dir(&folder).arg(format!("--master=http://{never_called}"));
    run(command.args(["--config=in.yaml", "--write-config-to=out.yaml", "--secure-port=0"]), "").unwrap();
    yaml(&fs::read_to_string(folder.path().join("out.yaml")).unwrap())
}

fn plugin_args<'a>(profile: &'a Value, plugin: &str) -> &'a Value {
    &each(&profile["pluginConfig"]).find(|entry| entry["name"] == plugin).unwrap()["args"]
}
