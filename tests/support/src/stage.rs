//! A whole cluster in one call: control plane, simulated driver, nodes, Berth and kube-scheduler.

use std::{fs, thread};

use serde_json::{Value, json};

use super::api::{Api, CLAIMS, PODS, items, name_of};
use super::berth::Berth;
use super::control_plane::{ControlPlane, default_version};
use super::driver::{self, Driver};
use super::kit::objects::{Json, RECORD, SELECTED_NODE};
use super::process::Process;
use super::proxy::Proxy;
use super::rights::{Account, HOLD_FLAGS};
use super::scheduler;
use super::wait::{wait_for, wait_until};
use super::workload::{claim_annotation, node_of, ready_node, why_pending};

/// A priority class that may preempt.
pub const URGENT: &str = "urgent";
/// A priority class that is scheduled before plain pods, but never preempts.
pub const EARLY: &str = "early";

pub struct Setup {
    release: String,
    driver: driver::Settings,
    nodes: Vec<(Json, Vec<u64>)>,
    flags: Vec<String>,
    api_server_flags: &'static [&'static str],
    config: Option<String>,
    is_proxied: bool,
}

impl Setup {
    /// Takes the driver's `Source` or `Settings`.
    pub fn new(driver: impl Into<driver::Settings>) -> Self {
        let (release, driver) = (default_version(), driver.into());
        Self {
            release,
            driver,
            nodes: Vec::new(),
            flags: Vec::new(),
            api_server_flags: &[],
            config: None,
            is_proxied: false,
        }
    }

    pub fn kubernetes(self, release: &str) -> Self {
        Self { release: release.to_owned(), ..self }
    }

    /// Adds the plain nodes `n0`, `n1` and so on, with disks of these sizes in gibibytes.
    pub fn disks(self, sizes: &[u64]) -> Self {
        sizes
            .iter()
            .enumerate()
            .fold(self, |setup, (index, size)| setup.node(ready_node(&format!("n{index}")), &[*size]))
    }

    pub fn node(mut self, node: Json, groups: &[u64]) -> Self {
        self.nodes.push((node, groups.to_vec()));
        self
    }

    /// Adds a flag of `berth serve`.
    pub fn flag(mut self, name: &str, value: &str) -> Self {
        self.flags.extend([name.to_owned(), value.to_owned()]);
        self
    }

    pub fn api_server_flags(self, api_server_flags: &'static [&'static str]) -> Self {
        Self { api_server_flags, ..self }
    }

    pub fn with_reservation_pods(mut self) -> Self {
        self.flags.extend(HOLD_FLAGS.map(str::to_owned));
        self
    }

    /// The text of Berth's configuration file.
    pub fn config(self, yaml: &str) -> Self {
        Self { config: Some(yaml.to_owned()), ..self }
    }

    /// Puts the fault proxy between Berth and the API server.
    pub fn proxied(self) -> Self {
        Self { is_proxied: true, ..self }
    }

    pub fn start(self) -> Stage {
        let mut stage = self.start_without_scheduler();
        stage.start_scheduler();
        stage
    }

    pub fn start_without_scheduler(mut self) -> Stage {
        let plane = ControlPlane::start_with(&self.release, self.api_server_flags);
        let api = plane.api.clone();
        for (name, value, policy) in [(URGENT, 1000, "PreemptLowerPriority"), (EARLY, 10, "Never")] {
            let class = json!({"metadata": {"name": name}, "value": value, "preemptionPolicy": policy});
            api.create("/apis/scheduling.k8s.io/v1/priorityclasses", &class);
        }
        let driver = Driver::start(&api, self.driver);
        for (node, groups) in self.nodes {
            driver.add(node, &groups);
        }
        if let Some(yaml) = self.config {
            let path = plane.folder().join("berth.yaml");
            fs::write(&path, yaml).unwrap();
            self.flags.push(format!("--config={}", path.display()));
        }
        let account = Account::create(&plane);
        let proxy = self.is_proxied.then(|| Proxy::start(&plane));
        let kubeconfig = account.kubeconfig(&plane, &proxy.as_ref().map_or_else(|| plane.url(), Proxy::url));
        let berth = Berth::start(&plane, &kubeconfig, &self.flags.iter().map(String::as_str).collect::<Vec<_>>());
        Stage { api, berth, scheduler: None, proxy, driver, account, plane }
    }
}

pub struct Stage {
    pub api: Api,
    pub berth: Berth,
    scheduler: Option<Process>,
    proxy: Option<Proxy>,
    pub driver: Driver,
    pub account: Account,
    pub plane: ControlPlane,
}

impl Stage {
    /// Starts a scheduler that calls Berth, after killing any that runs.
    pub fn start_scheduler(&mut self) {
        self.start_scheduler_with(self.berth.extender());
    }

    pub fn start_scheduler_with(&mut self, extender: Value) {
        self.kill_scheduler();
        let settings = json!({"extenders": [extender], "podMaxBackoffSeconds": scheduler::BACKOFF_SECONDS});
        self.scheduler = Some(scheduler::start(&self.plane, &settings));
    }

    pub fn kill_scheduler(&mut self) {
        self.scheduler = None;
    }

    pub fn scheduler(&mut self) -> &mut Process {
        self.scheduler.as_mut().expect("a scheduler was started")
    }

    pub fn proxy(&self) -> &Proxy {
        self.proxy.as_ref().expect("the setup was proxied")
    }

    /// Waits until the pod is bound, and returns its node.
    #[track_caller]
    pub fn placed(&self, pod: &str) -> String {
        wait_for(&format!("{pod} to be placed"), || node_of(&self.api, pod))
    }

    /// Waits until the scheduler has chosen a node for the claim, and returns it.
    #[track_caller]
    pub fn pinned(&self, claim: &str) -> String {
        wait_for(&format!("{claim} to get a node"), || claim_annotation(&self.api, claim, SELECTED_NODE))
    }

    /// Waits until the pod's condition shows a refusal whose text contains `reason`.
    #[track_caller]
    pub fn refused(&self, pod: &str, reason: &str) {
        wait_until(&format!("{pod} to be refused with \"{reason}\""), || {
            let stored = self.api.get(&format!("{PODS}/{pod}"));
            assert_eq!(stored["spec"]["nodeName"], Value::Null, "{pod} was placed");
            why_pending(&stored).is_some_and(|message| message.contains(reason))
        });
    }

    /// Waits until the claim has a record, and returns it.
    #[track_caller]
    pub fn record(&self, claim: &str) -> Value {
        let text = wait_for(&format!("a record on {claim}"), || claim_annotation(&self.api, claim, RECORD));
        serde_json::from_str(&text).unwrap()
    }

    fn print_state(&self) {
        let list = |path| self.api.call("GET", path, None).map(items).unwrap_or_default();
        eprintln!("---- true free space in Gi: {:?} ----", self.driver.free());
        for pod in list(PODS).iter().filter(|pod| pod["spec"]["nodeName"].is_null()).take(20) {
            eprintln!("pod {} waits: {}", name_of(pod), why_pending(pod).unwrap_or("(no reason yet)"));
        }
        for claim in list(CLAIMS).iter().filter(|claim| claim["spec"]["volumeName"].is_null()).take(20) {
            eprintln!("claim {} is unbound: {}", name_of(claim), claim["metadata"]["annotations"]);
        }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if thread::panicking() {
            self.print_state();
        }
    }
}
