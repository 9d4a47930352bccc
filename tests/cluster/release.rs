//! `berth release` deletes a lost node's claims and no other, whatever interrupts it.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use crate::support::api::{CLAIMS, NODES, PODS, name_of, uid_of};
use crate::support::berth;
use crate::support::driver::Source;
use crate::support::kit::objects::{HOSTNAME, Json, SELECTED_NODE, stateful_set, term};
use crate::support::process::Process;
use crate::support::proxy::{Call, Fault, Proxy};
use crate::support::stage::{Setup, Stage};
use crate::support::wait::wait_until;
use crate::support::workload::{CLASS, Pod, node_of, ready_node};

const SETS: [&str; 2] = ["db", "log"];

/// Each set has a replica with two claims on `n0` and one on `n1`. Then `n0` goes, and an empty `n2` comes.
fn after_losing_a_node() -> (Stage, Proxy) {
    let stage = Setup::new(Source::TopoLvm).disks(&[100, 100]).start();
    for name in SETS {
        let pod = Json(Pod::new(name).manifest).avoiding(term(HOSTNAME, name));
        let set = stateful_set(name, 2, pod, &[(CLASS, 10), (CLASS, 5)]);
        stage.api.create("/apis/apps/v1/namespaces/default/statefulsets", &set.0);
    }
    SETS.iter().flat_map(|set| [0, 1].map(|ordinal| format!("{set}-{ordinal}"))).for_each(|pod| _ = stage.placed(&pod));
    stage.api.delete(&format!("{NODES}/n0"));
    stage.driver.add_node("n2", 100);
    let proxy = Proxy::start(&stage.plane);
    (stage, proxy)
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
}

#[test]
fn a_node_that_comes_back_just_before_the_deletes_keeps_its_claims() {
    let (stage, proxy) = after_losing_a_node();
    let (before, api) = (claims_on(&stage, "n0"), stage.api.clone());
    let (node, lists) = (ready_node("n0").label(Source::TopoLvm.topology_key(), "n0"), AtomicUsize::new(0));
    // The first list of nodes is the one that the plan is made from.
    proxy.intercept(move |call| {
        if call.follows("nodes") && call.path.starts_with("/api/") && lists.fetch_add(1, Ordering::Relaxed) == 1 {
            api.create(NODES, &node.0);
        }
        None
    });
    assert_eq!(status(release(&stage, &proxy, &["n0", "--yes"])), 1);
    assert!(stage.api.find(&format!("{NODES}/n0")).is_some() && proxy.calls(is_delete).is_empty());
    assert_eq!(claims_on(&stage, "n0"), before);
}
