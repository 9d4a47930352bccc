//! `berth release` deletes a lost node's claims and no other, and erases no volume, whatever interrupts it.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use support::api::{CLAIMS, NODES, PODS, STATEFUL_SETS, VOLUMES, annotation, name_of, uid_of};
use support::berth;
use support::control_plane::default_version;
use support::driver::Source;
use support::kit::objects::{HOSTNAME, Json, RELEASED, SELECTED_NODE, budget, node_lease, stateful_set, term};
use support::process::Process;
use support::programs::program;
use support::proxy::{Call, Fault, Proxy};
use support::stage::{Setup, Stage};
use support::wait::wait_until;
use support::workload::{CLASS, Pod, node_of, ready_node, set_ready};

const SETS: [&str; 2] = ["db", "log"];

/// Each set has a Ready replica with two claims on `n0`, and one on `n1`. Then `n0` goes, and an empty `n2` comes.
fn after_losing_a_node() -> (Stage, Proxy) {
    let stage = Setup::new(Source::TopoLvm).disks(&[100, 100]).start();
    for name in SETS {
        let pod = Json(Pod::new(name).manifest).avoiding(term(HOSTNAME, name));
        let set = stateful_set(name, 2, pod, &[(CLASS, 10), (CLASS, 5)]);
        stage.api.create(STATEFUL_SETS, &set.0);
    }
    for pod in SETS.iter().flat_map(|set| [0, 1].map(|ordinal| format!("{set}-{ordinal}"))) {
        stage.placed(&pod);
        set_ready(&stage.api, &pod, true);
    }
    stage.api.delete(&format!("{NODES}/n0"));
    stage.driver.add_node("n2", 100);
    let proxy = Proxy::start(&stage.plane);
    (stage, proxy)
}

/// The name of the set's replica that is not on `n1`.
fn lost_replica_of(stage: &Stage, set: &str) -> String {
    let is_first_safe = node_of(&stage.api, &format!("{set}-0")).as_deref() == Some("n1");
    format!("{set}-{}", u8::from(is_first_safe))
}

/// The PVs that `release` has noted.
fn kept_volumes(stage: &Stage) -> Vec<Value> {
    stage.api.list(VOLUMES).into_iter().filter(|volume| annotation(volume, RELEASED).is_some()).collect()
}

fn register_n0() -> Json {
    ready_node("n0").label(Source::TopoLvm.topology_key(), "n0")
}

fn release(stage: &Stage, proxy: &Proxy, words: &[&str]) -> Command {
    let kubeconfig = stage.plane.write_kubeconfig("operator", &proxy.url(), &json!({"token": stage.api.token()}));
    let mut command = berth::command();
    command.arg("release").args(words).arg("--kubeconfig").arg(kubeconfig).stdout(Stdio::null());
    command
}

fn status(mut command: Command) -> i32 {
    command.status().unwrap().code().unwrap()
}

/// The UIDs of those that have this node, and are not being deleted.
fn claims_on(stage: &Stage, node: &str) -> BTreeSet<String> {
    let claims = stage.api.list(CLAIMS).into_iter().filter(|it| it["metadata"]["deletionTimestamp"].is_null());
    let here = claims.filter(|it| it["metadata"]["annotations"][SELECTED_NODE] == node);
    here.map(|it| uid_of(&it).to_owned()).collect()
}

fn is_delete(call: &Call) -> bool {
    call.method == "DELETE"
}

#[test]
fn a_release_that_is_killed_halfway_is_finished_by_another() {
    let (stage, proxy) = after_losing_a_node();
    let (lost, intact) = (claims_on(&stage, "n0"), claims_on(&stage, "n1"));
    assert_eq!((status(release(&stage, &proxy, &["n0"])), status(release(&stage, &proxy, &["n1", "--yes"]))), (0, 1));
    assert!(proxy.calls(Call::is_write).is_empty());

    // One replica is released, and the other has lost one of its two claims.
    let second = |call: &Call| is_delete(call) && call.path.contains("/data1-");
    let seen = AtomicUsize::new(0);
    proxy.intercept(move |call| (second(call) && seen.fetch_add(1, Ordering::Relaxed) == 1).then_some(Fault::Silence));
    let mut first = Process::spawn("release", stage.plane.folder(), release(&stage, &proxy, &["n0", "--yes"]));
    wait_until("the release to hang", || proxy.calls(second).len() == 2);
    first.kill();
    assert_eq!((lost.len(), claims_on(&stage, "n0").len()), (4, 1));

    assert_eq!(status(release(&stage, &proxy, &["n0", "--yes"])), 0);
    wait_until("both replicas to be rebuilt", || {
        stage.api.list(PODS).iter().filter(|pod| node_of(&stage.api, name_of(pod)).as_deref() == Some("n2")).count()
            == 2
    });
    let rebuilt = claims_on(&stage, "n2");
    assert_eq!(status(release(&stage, &proxy, &["n0", "--yes"])), 0);
    assert_eq!((claims_on(&stage, "n1"), claims_on(&stage, "n2")), (intact, rebuilt));
    wait_until("four volumes to be Released", || {
        kept_volumes(&stage).iter().filter(|volume| volume["status"]["phase"] == "Released").count() == 4
    });
    assert_eq!(stage.driver.free()["n0"], [70], "nothing was erased");
}

#[test]
fn a_node_that_comes_back_just_before_the_deletes_keeps_its_claims() {
    let (stage, proxy) = after_losing_a_node();
    let (before, api) = (claims_on(&stage, "n0"), stage.api.clone());
    let (node, lists) = (register_n0(), AtomicUsize::new(0));
    // The first list of nodes is the one that the plan is made from.
    proxy.intercept(move |call| {
        if call.follows("nodes") && call.path.starts_with("/api/") && lists.fetch_add(1, Ordering::Relaxed) == 1 {
            api.create(NODES, &node.0);
        }
        None
    });
    assert_eq!(status(release(&stage, &proxy, &["n0", "--yes"])), 1);
    assert!(stage.api.find(&format!("{NODES}/n0")).is_some() && proxy.calls(Call::is_write).is_empty());
    assert_eq!(claims_on(&stage, "n0"), before);
}

#[test]
fn nothing_is_deleted_under_a_live_kubelet_or_if_a_volume_cannot_be_kept_and_no_last_copy() {
    let (stage, proxy) = after_losing_a_node();
    let before = claims_on(&stage, "n0");
    let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
    let in_an_hour = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1);
    stage.api.create(leases, &node_lease("n0", format!("{in_an_hour:.6}")).0);
    assert_eq!(status(release(&stage, &proxy, &["n0", "--yes", "--allow-data-loss"])), 1);
    assert!(proxy.calls(Call::is_write).is_empty());
    stage.api.delete(&format!("{leases}/n0"));

    let patches = AtomicUsize::new(0);
    proxy.intercept(move |call| {
        (call.method == "PATCH" && patches.fetch_add(1, Ordering::Relaxed) == 3).then_some(Fault::Status(403))
    });
    assert_eq!(status(release(&stage, &proxy, &["n0", "--yes"])), 2);
    assert!(proxy.calls(is_delete).is_empty());

    let lost = lost_replica_of(&stage, "db");
    set_ready(&stage.api, if lost == "db-0" { "db-1" } else { "db-0" }, false);
    assert_eq!(status(release(&stage, &proxy, &["n0", "--yes"])), 1);
    assert_eq!((before.len(), claims_on(&stage, "n0").len()), (4, 2));
    assert!(stage.api.get(&format!("{CLAIMS}/data-{lost}"))["metadata"]["deletionTimestamp"].is_null());
    assert_eq!(status(release(&stage, &proxy, &["n0", "--yes", "--allow-data-loss"])), 0);
    assert_eq!(claims_on(&stage, "n0").len(), 0);
}

/// Runs the shell block under a heading of the manual, with these variables set.
fn follow_the_manual(stage: &Stage, heading: &str, variables: &[(&str, &str)]) {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/operations.md")).unwrap();
    let section = page.split_once(heading).unwrap().1;
    let script = section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    let kubectl = program("kubernetes-client", &default_version(), "kubectl");
    let path = format!("{}:{}", kubectl.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let kubeconfig = stage.plane.write_kubeconfig("manual", &stage.plane.url(), &json!({"token": stage.api.token()}));
    let mut shell = Command::new("bash");
    shell.args(["-euo", "pipefail", "-c", script]).envs(variables.iter().copied());
    let output = shell.env("PATH", path).env("KUBECONFIG", kubeconfig).env("no_proxy", "*").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn the_manual_puts_one_kept_volume_back_and_erases_another() {
    let stage = Setup::new(Source::TopoLvm).disks(&[100]).start();
    for name in SETS {
        let pod = Json(Pod::new(name).manifest).spec(json!({"terminationGracePeriodSeconds": 0}));
        stage.api.create(STATEFUL_SETS, &stateful_set(name, 1, pod, &[(CLASS, 10)]).0);
        stage.placed(&format!("{name}-0"));
    }
    let volume_of =
        |claim: &str| stage.api.get(&format!("{CLAIMS}/{claim}"))["spec"]["volumeName"].as_str().map(String::from);
    let [of_db, of_log] = ["data-db-0", "data-log-0"].map(|claim| volume_of(claim).unwrap());
    stage.api.delete(&format!("{NODES}/n0"));
    stage.driver.add_node("n1", 100);
    let proxy = Proxy::start(&stage.plane);
    assert_eq!(status(release(&stage, &proxy, &["n0", "--yes", "--allow-data-loss"])), 0);
    wait_until("both to be rebuilt", || {
        ["db-0", "log-0"].iter().all(|pod| node_of(&stage.api, pod).as_deref() == Some("n1"))
    });
    let replacement = volume_of("data-db-0").unwrap();

    stage.api.create(NODES, &register_n0().0);
    wait_until("doctor to see the node back", || stage.berth.get("/v1/doctor").body.matches("n0 is back").count() == 2);
    follow_the_manual(&stage, "### Put it back", &[("pv", &of_db), ("namespace", "default"), ("pod", "db-0")]);
    wait_until("db-0 to return to its old volume", || node_of(&stage.api, "db-0").as_deref() == Some("n0"));
    assert_eq!(volume_of("data-db-0"), Some(of_db));
    assert_eq!(stage.driver.free()["n0"], [80]);

    follow_the_manual(&stage, "### Erase it", &[("pv", &of_log)]);
    wait_until("the other volume to be erased", || stage.api.find(&format!("{VOLUMES}/{of_log}")).is_none());
    assert_eq!(stage.driver.free()["n0"], [90]);
    assert!(stage.api.find(&format!("{VOLUMES}/{replacement}")).is_some(), "putting one back erases none");
}

#[test]
fn a_budget_stops_a_drain_and_a_silent_node_is_released_only_as_dead() {
    let stage = Setup::new(Source::TopoLvm).disks(&[100, 100, 100]).start();
    let pod = Json(Pod::new("db").manifest).avoiding(term(HOSTNAME, "db"));
    stage.api.create(STATEFUL_SETS, &stateful_set("db", 2, pod, &[(CLASS, 10)]).0);
    let [home, _] = ["db-0", "db-1"].map(|pod| stage.placed(pod));
    ["db-0", "db-1"].into_iter().for_each(|pod| set_ready(&stage.api, pod, true));
    let verdict = || stage.berth.get(&format!("/v1/drain-check/{home}")).json()["verdict"].take();
    wait_until("the drain to be possible", || verdict() == "yes");
    stage
        .api
        .create("/apis/policy/v1/namespaces/default/poddisruptionbudgets", &budget("db", json!({"minAvailable": 2})).0);
    wait_until("the budget to stop it", || verdict() == "no");

    let silence = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    stage.api.patch(&format!("{NODES}/{home}/status"), &silence);
    stage.api.patch(&format!("{NODES}/{home}"), &json!({"spec": {"unschedulable": true}}));
    let proxy = Proxy::start(&stage.plane);
    assert_eq!(status(release(&stage, &proxy, &[&home, "--yes"])), 1);
    assert_eq!(status(release(&stage, &proxy, &[&home, "--yes", "--dead"])), 0);
    wait_until("db-0 to be rebuilt", || node_of(&stage.api, "db-0").is_some_and(|node| node != home));
    assert_eq!((kept_volumes(&stage).len(), &stage.driver.free()[&home][..]), (1, &[90][..]));
}
