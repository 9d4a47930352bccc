//! `berth evacuate` erases no volume and leaves no workload two replicas short, whatever interrupts it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use support::api::{CLAIMS, NODES, PODS, STATEFUL_SETS, VOLUMES, annotation, name_of, uid_of};
use support::berth;
use support::driver::Source;
use support::kit::autoscalers::each;
use support::kit::objects::{HOSTNAME, Json, RELEASED, REPLICATED, budget, claim, stateful_set, term};
use support::process::Process;
use support::proxy::{Call, Fault, Proxy};
use support::stage::{Setup, Stage};
use support::wait::{assert_stays, wait_until};
use support::workload::{CLASS, Pod, node_of, set_ready};

const REPLICAS: usize = 3;
/// Long enough for the test to see two replicas down together.
const START_UP: Duration = Duration::from_millis(600);
const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";

/// A workload of three replicas on `n0` to `n2`, with the part of their kubelets. `n3` and `n4` are empty.
struct Fleet {
    stage: Stage,
    proxy: Proxy,
    /// By UID, when each pod was first seen on its node.
    bound_at: BTreeMap<String, Instant>,
    starts_pods: bool,
    is_whole_once: bool,
    volumes: BTreeSet<String>,
    runs: usize,
}

fn template() -> Json {
    let pod = Json(Pod::new("db").manifest).label("app", "db").avoiding(term(HOSTNAME, "db"));
    pod.spec(json!({"terminationGracePeriodSeconds": 0}))
}

fn is_write(call: &Call) -> bool {
    call.is_write() && !call.query.contains("dryRun")
}

impl Fleet {
    fn of_stateful_set() -> Self {
        Self::start(|stage| {
            let set = stateful_set("db", REPLICAS as u32, template(), &[(CLASS, 2), (CLASS, 1)]);
            stage.api.create(STATEFUL_SETS, &set.annotation(REPLICATED, "true").0);
        })
    }

    fn start(create: impl FnOnce(&Stage)) -> Self {
        let stage = Setup::new(Source::TopoLvm).disks(&[100; REPLICAS]).start();
        create(&stage);
        let mut fleet = Self {
            proxy: Proxy::start(&stage.plane),
            stage,
            bound_at: BTreeMap::new(),
            starts_pods: true,
            is_whole_once: false,
            volumes: BTreeSet::new(),
            runs: 0,
        };
        wait_until("the replicas to be Ready", || fleet.tick() == REPLICAS);
        for node in ["n3", "n4"] {
            fleet.stage.driver.add_node(node, 100);
        }
        fleet
    }

    /// Starts the pods that are due, checks both promises, and returns how many replicas are Ready.
    fn tick(&mut self) -> usize {
        let api = &self.stage.api;
        let mut ready = 0;
        for pod in api.list(PODS).iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()) {
            if each(&pod["status"]["conditions"]).any(|it| it["type"] == "Ready" && it["status"] == "True") {
                ready += 1;
            } else if self.starts_pods && pod["spec"]["nodeName"].is_string() {
                let since = self.bound_at.entry(uid_of(pod).into()).or_insert_with(Instant::now);
                if since.elapsed() >= START_UP {
                    set_ready(api, name_of(pod), true);
                }
            }
        }
        assert!(ready >= REPLICAS - 1 || !self.is_whole_once, "only {ready} replicas are Ready");
        self.is_whole_once |= ready == REPLICAS;
        let volumes = BTreeSet::from_iter(api.list(VOLUMES).iter().map(|volume| name_of(volume).to_owned()));
        assert!(volumes.is_superset(&self.volumes), "a volume was erased");
        self.volumes = volumes;
        ready
    }

    fn evacuate(&mut self, words: &str) -> Process {
        let Stage { plane, api, .. } = &self.stage;
        self.runs += 1;
        let name = format!("evacuate-{}", self.runs);
        let kubeconfig = plane.write_kubeconfig(&name, &self.proxy.url(), &json!({"token": api.token()}));
        let mut command = berth::command();
        command.arg("evacuate").args(words.split(' ')).arg("--kubeconfig").arg(kubeconfig);
        Process::spawn(&name, plane.folder(), command)
    }

    fn status_of(&mut self, run: &mut Process) -> i32 {
        wait_until("the command to end", || {
            self.tick();
            run.exit_status().is_some()
        });
        run.exit_status().unwrap().code().unwrap()
    }

    /// Runs the command to its end, and returns all that it printed.
    #[track_caller]
    fn exits(&mut self, status: i32, words: &str) -> String {
        let mut run = self.evacuate(words);
        assert_eq!(self.status_of(&mut run), status, "{}", run.log());
        run.log()
    }

    fn node_of(&self, pod: &str) -> String {
        node_of(&self.stage.api, pod).unwrap()
    }

    fn cordoned(&self) -> Vec<String> {
        let nodes = self.stage.api.list(NODES);
        nodes.iter().filter(|node| node["spec"]["unschedulable"] == true).map(|node| name_of(node).into()).collect()
    }

    /// The note of each volume that is kept.
    fn notes(&self) -> Vec<Value> {
        let volumes = self.stage.api.list(VOLUMES);
        volumes.iter().filter_map(|volume| annotation(volume, RELEASED)).map(|note| note.parse().unwrap()).collect()
    }

    #[track_caller]
    fn assert_at_rest_with(&mut self, kept_volumes: usize) {
        let notes = self.notes();
        assert!(notes.len() == kept_volumes && notes.iter().all(|note| note["move"].is_null()), "{notes:?}");
        assert_eq!((self.tick(), self.stage.api.list(LEASES).len()), (REPLICAS, 0));
    }
}

#[test]
fn a_run_that_is_killed_after_any_of_its_writes_is_finished_by_the_next() {
    let mut fleet = Fleet::of_stateful_set();
    for writes in 1.. {
        let pod = format!("db-{}", writes % REPLICAS);
        let node = fleet.node_of(&pod);
        let seen = Arc::new(AtomicUsize::new(0));
        let counter = seen.clone();
        fleet.proxy.intercept(move |call| {
            (is_write(call) && counter.fetch_add(1, Ordering::Relaxed) >= writes).then_some(Fault::Silence)
        });
        let mut first = fleet.evacuate(&format!("{node} --yes"));
        wait_until("the first run to hang or end", || {
            fleet.tick();
            seen.load(Ordering::Relaxed) > writes || first.exit_status().is_some()
        });
        let has_ended = first.exit_status().is_some();
        first.kill();
        fleet.proxy.intercept(|_| None);

        fleet.exits(0, &format!("{node} --yes"));
        assert_ne!(fleet.node_of(&pod), node);
        fleet.assert_at_rest_with(2 * writes);
        assert_eq!(fleet.cordoned(), [node.as_str()]);
        fleet.stage.api.patch(&format!("{NODES}/{node}"), &json!({"spec": {"unschedulable": false}}));
        if has_ended {
            // The cordon, the Lease and its end, the eviction, and for each claim its note, its delete and its close.
            assert!(writes >= 10, "only {writes} writes");
            break;
        }
    }
}

#[test]
fn runs_at_once_take_turns() {
    let mut fleet = Fleet::of_stateful_set();
    let old = ["db-0", "db-1"].map(|pod| fleet.node_of(pod));
    // Neither replica may take the node that the other leaves.
    for node in &old {
        fleet.stage.api.patch(&format!("{NODES}/{node}"), &json!({"spec": {"unschedulable": true}}));
    }
    // Each has checked its peers before any deletes a claim.
    fleet.proxy.intercept(|call| {
        if call.method == "PATCH" && call.path.contains("persistentvolumes") {
            std::thread::sleep(Duration::from_millis(300));
        }
        None
    });
    let runs = [&old[0], &old[1], &old[1]].map(|node| fleet.evacuate(&format!("{node} --yes")));
    for mut run in runs {
        assert_eq!(fleet.status_of(&mut run), 0, "{}", run.log());
    }
    assert!(["db-0", "db-1"].iter().all(|pod| !old.contains(&fleet.node_of(pod))));
    fleet.assert_at_rest_with(4);
}

#[test]
fn it_waits_for_peers_and_budgets_and_stops_at_a_successor_that_stays_down() {
    let mut fleet = Fleet::of_stateful_set();
    let api = fleet.stage.api.clone();
    let node = fleet.node_of("db-0");
    assert!(fleet.exits(0, &node).contains("1 replica can move"));
    api.create(BUDGETS, &budget("db", json!({"minAvailable": REPLICAS})).0);
    let healthy = || api.get(&format!("{BUDGETS}/db"))["status"]["currentHealthy"].take();
    wait_until("the budget's status", || healthy() == REPLICAS);
    assert!(fleet.exits(1, &format!("{node} --yes")).contains("Nothing was changed"));

    fleet.starts_pods = false;
    set_ready(&api, "db-1", false);
    assert!(fleet.exits(1, &format!("{node} --yes --timeout=2s")).contains("pod default/db-1 is not Ready"));
    assert!(fleet.proxy.calls(is_write).is_empty());

    let mut run = fleet.evacuate(&format!("{node} --yes --timeout=12s"));
    wait_until("it to wait for the peer", || run.log().contains("db-1 is not Ready"));
    set_ready(&api, "db-1", true);
    wait_until("it to wait for the budget", || run.log().contains("budget"));
    assert_stays("the claims", Duration::from_secs(1), || fleet.notes().is_empty());
    api.patch(&format!("{BUDGETS}/db"), &json!({"spec": {"minAvailable": REPLICAS - 1}}));
    assert_eq!(fleet.status_of(&mut run), 1);
    assert!(run.log().contains("Stopped, because pod default/db-0 is not Ready on"), "{}", run.log());

    let other = fleet.node_of("db-1");
    assert!(fleet.exits(1, &format!("{other} --yes --timeout=1s")).contains("db-0 is being moved"));
    fleet.starts_pods = true;
    fleet.exits(0, &format!("{node} --yes"));
    fleet.assert_at_rest_with(2);
}

/// An instance of an operator, which would rather be on `n0`.
fn create_instance(stage: &Stage, owner: &Value, number: usize) {
    let name = format!("orders-{number}");
    let reference = json!({
        "apiVersion": "example.com/v1", "kind": "Database", "name": "orders", "uid": uid_of(owner), "controller": true,
    });
    let owned = |object: Json| object.meta(json!({"name": name, "ownerReferences": [reference]})).0;
    let preference = Pod::new("db").prefer("n0").manifest["spec"]["affinity"].take();
    stage.api.create(CLAIMS, &owned(claim(&name, CLASS, 1)));
    stage.api.create(PODS, &owned(template().using(&[&name]).spec(json!({"affinity": preference}))));
}

#[test]
fn one_pod_of_an_operator_leaves_its_node_under_a_new_name() {
    const DATABASES: &str = "/apis/example.com/v1/namespaces/default/databases";
    let mut fleet = Fleet::start(|stage| {
        stage.api.define("example.com", "v1", "Database", "Namespaced");
        let database = json!({"apiVersion": "example.com/v1", "kind": "Database", "metadata": {"name": "orders"}});
        wait_until("the kind to be served", || stage.api.call("POST", DATABASES, Some(&database)).is_ok());
        let owner = stage.api.get(&format!("{DATABASES}/orders"));
        for number in 1..=REPLICAS {
            create_instance(stage, &owner, number);
            stage.placed(&format!("orders-{number}"));
        }
    });
    let api = fleet.stage.api.clone();
    assert_eq!(fleet.node_of("orders-1"), "n0");
    assert!(fleet.exits(1, "pod/orders-1 --yes").contains("--replicated default/orders"));
    fleet.exits(0, "pod/orders-1 --replicated default/orders");
    let owner = api.patch(&format!("{DATABASES}/orders"), &json!({"metadata": {"annotations": {REPLICATED: "true"}}}));

    let mut first = fleet.evacuate("pod/orders-1 --yes");
    wait_until("the old claim to go", || api.find(&format!("{CLAIMS}/orders-1")).is_none());
    first.kill();
    let mut second = fleet.evacuate("pod/orders-1 --yes");
    wait_until("it to wait for the operator", || second.log().contains("has made no successor"));
    create_instance(&fleet.stage, &owner, 4);
    assert_eq!(fleet.status_of(&mut second), 0, "{}", second.log());
    assert_ne!(fleet.node_of("orders-4"), "n0");
    assert_eq!(fleet.cordoned(), [""; 0]);
    fleet.assert_at_rest_with(1);
}
