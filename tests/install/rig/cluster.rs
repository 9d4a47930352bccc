//! A control plane with a scheduler, a simulated TopoLVM and a kubelet, ready for `helm install`.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::helm::{self, CHART, HELM_4, NAMESPACE};
use super::kubelet::{Kubelet, RunningPod};
use super::{run, text};
use support::api::Api;
use support::control_plane::{ControlPlane, default_version};
use support::driver::{Driver, Source};
use support::process::Process;
use support::scheduler;
use support::wait::wait_until;
use support::workload::ready_node;

const ACCOUNT: &str = "system:serviceaccount:berth-system:berth";

pub struct Cluster {
    pub kubelet: Kubelet,
    /// The cluster's own. It places the chart's pods.
    pub scheduler: Process,
    pub driver: Driver,
    pub api: Api,
    pub plane: ControlPlane,
    audit_folder: TempDir,
}

impl Cluster {
    /// Makes `node-0`, `node-1` and so on, with disks of these gibibytes. The chart's namespace enforces the
    /// restricted pod security profile.
    pub fn start(disks: &[u64]) -> Self {
        let audit_folder = tempfile::tempdir().unwrap();
        let (policy_file, log_file) = (audit_folder.path().join("policy.json"), audit_folder.path().join("log"));
        let rules = json!([{"level": "Metadata", "users": [ACCOUNT], "omitStages": ["RequestReceived"]}]);
        fs::write(&policy_file, json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}).to_string())
            .unwrap();
        let flags =
            ["--audit-policy-file", policy_file.to_str().unwrap(), "--audit-log-path", log_file.to_str().unwrap()];
        let plane = ControlPlane::start_with(&default_version(), &flags);

        let api = plane.api.clone();
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        api.create("/api/v1/namespaces", &json!({"metadata": {"name": NAMESPACE, "labels": labels}}));
        let driver = Driver::start(&api, Source::TopoLvm);
        for (index, size) in disks.iter().enumerate() {
            driver.add(ready_node(&format!("node-{index}")).label("kubernetes.io/os", "linux"), &[*size]);
        }
        let scheduler = scheduler::start(&plane, &json!({}));
        Self { kubelet: Kubelet::default(), scheduler, driver, api, plane, audit_folder }
    }

    #[track_caller]
    pub fn helm(&self, arguments: &[&str], input: &str) -> String {
        run(helm::command(HELM_4, Some(&self.plane.kubeconfig)).args(arguments), input).unwrap()
    }

    /// Installs or upgrades the release, and waits until its `replicas` pods are ready and no other is left.
    #[track_caller]
    pub fn roll_out(&mut self, values: &Value, replicas: usize) {
        let old: Vec<_> = self.kubelet.pods.keys().cloned().collect();
        self.helm(&["upgrade", "--install", "berth", CHART, "--create-namespace", "--values=-"], &values.to_string());
        self.run_until("the rollout", |cluster| {
            let pods = &cluster.kubelet.pods;
            pods.len() == replicas && pods.iter().all(|(name, pod)| pod.was_ready && !old.contains(name))
        });
    }

    /// Waits for something while the kubelet works.
    #[track_caller]
    pub fn run_until(&mut self, what: &str, mut holds: impl FnMut(&Self) -> bool) {
        wait_until(what, || {
            self.kubelet.sync(&self.plane);
            holds(self)
        });
    }

    /// The pod whose scheduler holds the lease.
    pub fn leader(&self) -> Option<String> {
        let lease = self.api.find(&format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/berth"))?;
        Some(lease["spec"]["holderIdentity"].as_str()?.split_once('_')?.0.to_owned())
    }

    pub fn leading_pod(&mut self) -> &mut RunningPod {
        self.run_until("a leader", |cluster| cluster.leader().is_some());
        let leader = self.leader().unwrap();
        self.kubelet.pods.get_mut(&leader).unwrap()
    }

    /// The API server's record of the calls made with the chart's service account.
    pub fn calls(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.audit_folder.path().join("log")).unwrap();
        log.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(|line| line.parse().unwrap()).collect()
    }

    #[track_caller]
    pub fn assert_no_call_was_forbidden(&self) {
        let calls = self.calls();
        assert!(!calls.is_empty(), "the chart's service account made no call");
        let forbidden: Vec<_> = calls
            .iter()
            .filter(|call| call["responseStatus"]["code"] == 403)
            .map(|call| (text(&call["verb"]), text(&call["requestURI"])))
            .collect();
        assert!(forbidden.is_empty(), "{forbidden:#?}");
    }

    #[track_caller]
    pub fn assert_every_probe_answers(&self) {
        for container in self.kubelet.pods.values().flat_map(|pod| &pod.containers) {
            for probe in container.spec.as_object().unwrap().keys().filter(|key| key.ends_with("Probe")) {
                assert!(container.passes(probe), "{probe} of {}", container.spec["name"]);
            }
        }
    }
}
