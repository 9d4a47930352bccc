//! One case's turn on the shared cluster.

use std::thread::{self, sleep};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;

use super::pod::Pod;
use super::release::{CHART, Release};
use super::tools::Tools;
use super::workloads::{self, DB, STARTS_FILE, VOLUME_LABEL, WEB};
use super::{BERTH_NAMESPACE, WORKLOAD_NAMESPACE};
use support::kit::autoscalers::Autoscaler;
use support::kit::objects::{Json, RECORD, namespace};
use support::wait::{wait_for, wait_until};

/// The cases fill every node, so their number is fixed.
pub const WORKERS: u32 = 3;
/// How many pods [`Cluster::queue_backlog`] queues.
pub const BACKLOG: u32 = 4;

const WORKER_SELECTOR: &str = "--selector=!node-role.kubernetes.io/control-plane";

/// What one case hands on to the next.
struct Shared {
    /// Whether the last case passed and left this checkout's chart installed.
    has_current_release: bool,
}

static SHARED: Mutex<Shared> = Mutex::new(Shared { has_current_release: false });

pub struct Cluster {
    pub tools: Tools,
    /// The names of the worker nodes.
    pub nodes: Vec<String>,
    shared: MutexGuard<'static, Shared>,
}

impl Cluster {
    /// Waits for this case's turn. The cluster then has this checkout's chart, a free PV on each node and no workload.
    pub fn with_berth() -> Self {
        let mut cluster = Self::take_turn();
        if !cluster.shared.has_current_release {
            cluster.remove_berth();
            cluster.release().install(CHART);
            cluster.shared.has_current_release = true;
        }
        cluster.reset_workloads();
        cluster.release().wait_until_ready();
        cluster
    }

    /// Like [`Self::with_berth`], for a case that installs the chart itself.
    pub fn without_berth() -> Self {
        let mut cluster = Self::take_turn();
        cluster.remove_berth();
        cluster.reset_workloads();
        cluster
    }

    fn take_turn() -> Self {
        let shared = SHARED.lock();
        let tools = Tools::from_environment();
        let workers = tools.list(&format!("nodes {WORKER_SELECTOR}"));
        let nodes: Vec<String> = workers.iter().map(|node| name_of(node).to_owned()).collect();
        assert_eq!(nodes.len(), WORKERS as usize, "the cases need {WORKERS} worker nodes, and found {nodes:?}");

        let restricted = namespace(BERTH_NAMESPACE).label("pod-security.kubernetes.io/enforce", "restricted");
        tools.apply([restricted, namespace(WORKLOAD_NAMESPACE)]);
        tools.kubectl(&format!("uncordon {WORKER_SELECTOR}"));
        Self { tools, nodes, shared }
    }

    pub fn release(&self) -> Release<'_> {
        Release(&self.tools)
    }

    pub fn uninstall(&mut self) {
        self.shared.has_current_release = false;
        self.release().uninstall();
    }

    /// Also removes what an uninstall leaves: the Lease, which the next release would have to wait out, and the marks
    /// on the nodes, which the next case would take for new ones.
    fn remove_berth(&mut self) {
        self.uninstall();
        self.tools.kubectl(&format!("delete lease berth --namespace={BERTH_NAMESPACE} --ignore-not-found"));
        let marks = Autoscaler::ALL.map(Autoscaler::mark).join("- ");
        self.tools.kubectl(&format!("annotate nodes {WORKER_SELECTOR} berth.scheduler/kept- {marks}-"));
    }

    /// Deletes the workloads with their PVCs and events, and makes the PVs anew.
    pub fn reset_workloads(&self) {
        let tools = &self.tools;
        tools.kubectl("delete statefulsets,deployments,replicasets --all");
        tools.kubectl("delete pods --all --grace-period=1 --timeout=90s");
        tools.kubectl("delete persistentvolumeclaims --all --timeout=90s");
        tools.kubectl(&format!("delete persistentvolumes --selector={VOLUME_LABEL} --timeout=90s"));
        tools.kubectl(&format!("delete --raw=/api/v1/namespaces/{WORKLOAD_NAMESPACE}/events"));
        tools.apply(workloads::storage(&self.nodes));
        wait_until("the PVs to be available", || {
            let volumes = tools.list(&format!("persistentvolumes --selector={VOLUME_LABEL}"));
            volumes.iter().all(|volume| volume["status"]["phase"] == "Available")
        });
        wait_until("the last workloads' reservation pods to go", || self.release().reservation_pods().is_empty());
    }

    /// A CPU request for this share of a node. The nodes are taken to be alike.
    pub fn cpu_percent(&self, percent: u32) -> String {
        let node = self.tools.get(&format!("node {}", self.nodes[0]));
        let cpus: u32 = node["status"]["capacity"]["cpu"].as_str().unwrap().parse().unwrap();
        format!("{}m", cpus * 1000 * percent / 100)
    }

    /// The pods of the workload `app`, in the order of their names.
    pub fn pods(&self, app: &str) -> Vec<Pod> {
        Pod::list(&self.tools, &format!("--selector=app={app}"))
    }

    pub fn ready_pods(&self, app: &str) -> Vec<Pod> {
        self.pods(app).into_iter().filter(|pod| pod.is_ready).collect()
    }

    /// Applies a StatefulSet from [`workloads::db`], and gives its replicas once they run.
    pub fn start_db(&self, db: Json) -> Vec<Pod> {
        let replicas = db.0["spec"]["replicas"].as_u64().unwrap();
        self.tools.apply([db]);
        wait_for("db's replicas to run", || {
            let pods = self.ready_pods(DB);
            (pods.len() == replicas as usize).then_some(pods)
        })
    }

    /// Queues pods of `web` that need half a node. Every node must already have a replica that takes more than half.
    pub fn queue_backlog(&self) {
        self.tools.apply([workloads::web(BACKLOG, &self.cpu_percent(50))]);
        wait_until("the default scheduler to refuse web's pods", || {
            let line = format!("get pods --selector=app={WEB} --output=jsonpath={{..conditions[*].reason}}");
            self.tools.kubectl(&line).matches("Unschedulable").count() == BACKLOG as usize
        });
        // Pods in a real backlog are past their backoff, so the scheduler tries them as soon as room is free.
        sleep(Duration::from_secs(2));
    }

    /// Waits until a new pod runs in place of `replica`, and checks that it has the same node and data.
    #[track_caller]
    pub fn assert_returns(&self, replica: &Pod) {
        let successor = wait_for(&format!("{} to return to {}", replica.name, replica.node()), || {
            self.ready_pods(DB).into_iter().find(|pod| pod.name == replica.name && pod.uid != replica.uid)
        });
        assert_eq!(successor.node, replica.node);
        // A pod without probes is ready before its script has run.
        let starts = wait_for(&format!("{} to write to its volume", replica.name), || {
            let starts = self.tools.kubectl(&format!("exec {} -- cat {STARTS_FILE}", replica.name));
            starts.contains(&successor.uid).then_some(starts)
        });
        assert_eq!(Vec::from_iter(starts.lines()), [&replica.uid, &successor.uid], "the starts on its volume");
    }

    /// The record on the PVC of `replica`, once it names that pod.
    pub fn wait_for_record(&self, replica: &Pod) -> Value {
        wait_for(&format!("the record of {}", replica.name), || {
            let claim = self.tools.get(&format!("persistentvolumeclaim data-{}", replica.name));
            let record: Value = serde_json::from_str(claim["metadata"]["annotations"][RECORD].as_str()?).unwrap();
            (record["pod"]["uid"] == replica.uid).then_some(record)
        })
    }

    /// Waits until the nodes of `replicas` have both autoscalers' marks, and the other nodes have neither.
    #[track_caller]
    pub fn wait_for_marks(&self, replicas: &[Pod]) {
        wait_until("both marks on the nodes with data, and on no other", || {
            self.tools.list("nodes").iter().all(|node| {
                let has_data = replicas.iter().any(|replica| replica.node() == name_of(node));
                Autoscaler::ALL.iter().all(|autoscaler| autoscaler.may_remove(node) != has_data)
            })
        });
    }

    /// The workloads' events with this reason.
    pub fn events(&self, reason: &str) -> Vec<Value> {
        self.tools.list(&format!("events --field-selector=reason={reason}"))
    }

    fn print_state(&self) {
        for line in [
            "get nodes".to_owned(),
            "get pods --all-namespaces --output=wide".to_owned(),
            "events".to_owned(),
            format!("events --namespace={BERTH_NAMESPACE} --types=Warning"),
            format!("logs --namespace={BERTH_NAMESPACE} deployment/berth --all-pods --container=berth --tail=25"),
        ] {
            eprintln!("---- kubectl {line} ----\n{}", self.tools.try_kubectl(&line).unwrap_or_else(|error| error));
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            self.shared.has_current_release = false;
            self.print_state();
        }
    }
}

fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}
