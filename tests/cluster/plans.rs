//! `plan` is asked about random workloads, which are then applied behind the real scheduler.
//!
//!     BERTH_WORKLOADS=200 cargo test --test cluster plans:: -- --nocapture

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};

use support::api::{Api, name_of};
use support::driver::Source;
use support::kit::objects::{HOSTNAME, Json, ZONE, asking, bare_pod, controller, node, object, stateful_set, term};
use support::stage::{Setup, Stage};
use support::wait::{poll, wait_until};
use support::workload::{CLASS, Pod, why_pending};

const IN_CI: u64 = 12;
/// More would only make the control plane slow.
const ON_ONE_CLUSTER: usize = 25;
/// Several times the scheduler's longest backoff here.
const STILLNESS: Duration = Duration::from_secs(8);
const CSI_NODES: &str = "/apis/storage.k8s.io/v1/csinodes";
const TAINT: &str = "dedicated";

/// Some controllers, in a namespace and on nodes of their own.
struct Workload {
    name: String,
    /// With its disk, and the CPUs that are in use.
    nodes: Vec<(Json, u64, u32)>,
    controllers: Vec<Json>,
    /// The quota and the limit range of its namespace, if it has them.
    policies: Vec<Json>,
    /// How many volumes each of its nodes takes.
    volume_limit: Option<u32>,
}

impl Workload {
    fn random(seed: u64) -> Self {
        let (mut dice, name) = (Rng::with_seed(seed), format!("w{seed}"));
        let nodes = (0..dice.usize(3..=6)).map(|index| {
            let plain = node(&format!("{name}-n{index}"))
                .with_cpus(8)
                .label("workload", &name)
                .label(ZONE, &format!("z{}", index % 3));
            let node = if dice.f64() < 0.15 { plain.tainted(TAINT, "NoSchedule") } else { plain };
            (node, dice.choice([60, 200, 400, 400]).unwrap(), dice.choice([0, 0, 0, 4, 7]).unwrap())
        });
        let nodes = nodes.collect();
        let apps = (0..dice.choice([1, 1, 2, 2, 3]).unwrap()).map(|index| format!("{name}-a{index}")).collect_vec();
        let controllers = apps.iter().map(|app| random_controller(&mut dice, &name, app, &apps)).collect();
        let policies = random_policies(&mut dice, &name);
        let volume_limit = dice.choice([None, None, None, Some(1), Some(2)]).unwrap();
        Self { name, nodes, controllers, policies, volume_limit }
    }

    fn size(&self) -> usize {
        self.controllers.iter().map(|it| it.0["spec"]["replicas"].as_u64().unwrap() as usize).sum()
    }

    /// Makes all but the controllers.
    fn prepare(&self, api: &Api) {
        api.create("/api/v1/namespaces", &json!({"metadata": {"name": self.name}}));
        self.create(api, "/api/v1", &self.policies);
        for (Json(node), ..) in &self.nodes {
            let allocatable = self.volume_limit.map(|count| json!({"count": count}));
            let driver = json!({"name": "topolvm.io", "nodeID": name_of(node), "allocatable": allocatable});
            api.create(CSI_NODES, &json!({"metadata": {"name": name_of(node)}, "spec": {"drivers": [driver]}}));
        }
        let quotas = format!("/api/v1/namespaces/{}/resourcequotas", self.name);
        wait_until("the quota's status", || api.list(&quotas).iter().all(|it| it["status"]["used"].is_object()));
    }

    fn create(&self, api: &Api, group: &str, objects: &[Json]) {
        for Json(object) in objects {
            let resource = object["kind"].as_str().unwrap().to_lowercase();
            api.create(&format!("{group}/namespaces/{}/{resource}s", self.name), object);
        }
    }
}

fn random_policies(dice: &mut Rng, namespace: &str) -> Vec<Json> {
    let hard = [
        json!({"pods": dice.u32(2..=8)}),
        json!({"requests.cpu": dice.u32(4..=16)}),
        json!({"limits.cpu": dice.u32(6..=24)}),
        json!({"persistentvolumeclaims": dice.u32(2..=8)}),
        json!({format!("{CLASS}.storageclass.storage.k8s.io/requests.storage"): format!("{}Gi", dice.u32(100..=600))}),
    ];
    let items = [
        json!({"type": "Container", "default": {"cpu": dice.u32(2..=3)}}),
        json!({"type": "Container", "max": {"cpu": 3}, "defaultRequest": {"cpu": dice.u32(1..=3)}}),
        json!({"type": "Container", "min": {"cpu": 2}}),
        json!({"type": "PersistentVolumeClaim", "max": {"storage": "100Gi"}}),
    ];
    let name = format!("{namespace}/policy");
    let policies = [
        object("v1", "ResourceQuota", &name).spec(json!({"hard": dice.choice(hard)})),
        object("v1", "LimitRange", &name).spec(json!({"limits": [dice.choice(items)]})),
    ];
    policies.into_iter().filter(|_| dice.f64() < 0.35).collect()
}

fn random_controller(dice: &mut Rng, workload: &str, app: &str, apps: &[String]) -> Json {
    let disks = dice
        .choice([&[][..], &[20], &[50], &[100], &[150], &[100, 20]])
        .unwrap()
        .iter()
        .map(|gib| (CLASS, *gib))
        .collect_vec();
    let (is_set, replicas, other) = (dice.f64() < 0.7, dice.u32(1..=4), dice.choice(apps).unwrap());
    let mut requests = json!({"memory": dice.choice(["1Gi", "1Gi", "100Gi"])});
    if dice.f64() < 0.8 {
        requests["cpu"] = json!(dice.u32(1..=3));
    }
    let container = json!({"name": "main", "image": "none", "resources": {"requests": requests}});
    let mut pod = if is_set { bare_pod(app) } else { asking(&disks) };
    pod = pod.spec(json!({"containers": [container], "nodeSelector": {"workload": workload}}));
    let rules: [(f64, &dyn Fn(Json) -> Json); 7] = [
        (0.4, &|pod| pod.tolerating(TAINT)),
        (0.15, &|pod| pod.on_host_port(9094)),
        (0.35, &|pod| pod.avoiding(term(HOSTNAME, app))),
        (0.1, &|pod| pod.avoiding(term(ZONE, other))),
        (0.1, &|pod| pod.seeking(term(ZONE, other))),
        (0.35, &|pod| pod.spreading(term(ZONE, app))),
        (0.1, &|pod| pod.spreading(term(HOSTNAME, app))),
    ];
    pod = rules.into_iter().filter(|(chance, _)| dice.f64() < *chance).fold(pod, |pod, (_, add)| add(pod));
    let made =
        if is_set { stateful_set(app, replicas, pod, &disks) } else { controller("Deployment", app, replicas, pod) };
    made.meta(json!({"namespace": workload}))
}

/// What has become of one workload's pods.
#[derive(Clone, Copy, Default, PartialEq)]
struct Progress {
    bound: usize,
    unschedulable: usize,
    /// Admission has refused a pod or a claim, so some may never exist.
    is_refused: bool,
}

/// By workload.
fn progress(stage: &Stage) -> BTreeMap<String, Progress> {
    let namespace_of = |object: &Value| object["metadata"]["namespace"].as_str().unwrap().to_owned();
    let mut all = BTreeMap::<String, Progress>::new();
    for pod in stage.api.list("/api/v1/pods?labelSelector=app") {
        let progress = all.entry(namespace_of(&pod)).or_default();
        progress.bound += usize::from(pod["spec"]["nodeName"].is_string());
        progress.unschedulable += usize::from(why_pending(&pod).is_some());
    }
    for event in stage.api.list("/api/v1/events?fieldSelector=reason%3DFailedCreate") {
        all.entry(namespace_of(&event)).or_default().is_refused = true;
    }
    all
}

/// For each workload, the verdict and whether all of it then ran.
fn ask_and_apply(workloads: &[Workload]) -> Vec<(String, bool)> {
    let nodes = || workloads.iter().flat_map(|workload| &workload.nodes);
    let stage =
        nodes().fold(Setup::new(Source::TopoLvm), |setup, (node, disk, _)| setup.node(node.clone(), &[*disk])).start();
    workloads.iter().for_each(|workload| workload.prepare(&stage.api));
    for (node, _, cpus) in nodes().filter(|(.., cpus)| *cpus > 0) {
        let name = name_of(&node.0);
        Pod::new(&format!("busy-{name}")).cpu(&cpus.to_string()).spec("nodeName", name).create(&stage.api);
    }
    let ask = |items: Vec<&Value>| {
        stage.berth.post("/v1/plan", &json!({"apiVersion": "v1", "kind": "List", "items": items})).json()
    };
    let last = nodes()
        .rfind(|(.., cpus)| *cpus > 0)
        .map(|(node, ..)| format!("/v1/explain/default/busy-{}", name_of(&node.0)));
    wait_until("Berth to see the last pod", || last.as_ref().is_none_or(|route| stage.berth.get(route).status == 200));
    let verdict = |workload: &Workload| {
        ask(workload.controllers.iter().map(|it| &it.0).collect())["verdict"].as_str().unwrap().to_owned()
    };
    let verdicts = workloads.iter().map(verdict).collect_vec();

    workloads.iter().for_each(|workload| workload.create(&stage.api, "/apis/apps/v1", &workload.controllers));
    let (mut seen, mut since) = (BTreeMap::new(), Instant::now());
    let is_still = || {
        let now = progress(&stage);
        let all_tried = workloads.iter().all(|workload| {
            now.get(&workload.name).is_some_and(|it| it.is_refused || it.bound + it.unschedulable == workload.size())
        });
        if now != seen || !all_tried || !stage.driver.is_idle() {
            (seen, since) = (now, Instant::now());
        }
        (since.elapsed() > STILLNESS).then_some(())
    };
    poll(Duration::from_secs(300), is_still).expect("the scheduler comes to rest");
    stage.driver.assert_no_try_on_a_full_disk();
    verdicts.into_iter().zip(workloads).map(|(verdict, it)| (verdict, seen[&it.name].bound == it.size())).collect()
}

#[test]
fn definite_verdicts_match_the_scheduler() {
    let number = |name, default| std::env::var(name).map_or(default, |it| it.parse::<u64>().unwrap());
    let first = number("BERTH_SEED", 0);
    let workloads = (first..first + number("BERTH_WORKLOADS", IN_CI)).map(Workload::random).collect_vec();
    let results = workloads.chunks(ON_ONE_CLUSTER).flat_map(ask_and_apply).collect_vec();
    for (count, (verdict, ran)) in results.iter().sorted().dedup_with_count() {
        println!("{count} said {verdict}, and {}", if *ran { "ran" } else { "did not run" });
    }
    let is_wrong = |(_, (verdict, ran)): &(_, &(String, bool))| verdict == if *ran { "no" } else { "yes" };
    let wrong =
        workloads.iter().zip(&results).filter(is_wrong).map(|(workload, (verdict, _))| (&workload.name, verdict));
    assert_eq!(wrong.collect_vec(), []);
    let decided = results.iter().filter(|(verdict, _)| verdict == "yes" || verdict == "no").count();
    assert!(decided * 2 >= results.len(), "most verdicts say nothing");
}
