//! What `release --gone-for` does with nobody watching.

use std::time::Duration;

use super::*;
use crate::answers::release::unattended::{Unattended, unattended_release_of};
use crate::cluster::ReleaseStep;
use crate::diagnostics::Replicated;

/// `db` has a replica on each of `a`, `b` and `c`.
fn with_db() -> Cluster {
    let mut cluster = cluster(&[100, 100, 100, 100]);
    cluster.rejects = |_| true;
    cluster.run_set("db", bare_pod("db"), 10, &["a", "b", "c"]);
    cluster.mark_replicated("db");
    cluster
}

/// The node goes, and the StatefulSet makes its pod again.
fn lose(cluster: &mut Cluster, node: &str, pod: &str) {
    cluster.delete(NODES, node);
    cluster.delete(PODS, pod);
    cluster.put(bare_pod(pod).using(&[&format!("data-{pod}")]).controlled_by("StatefulSet", "db"));
}

/// Writes the times that a run with `--gone-for 10m` would, and returns the claims that it would delete.
fn run(cluster: &mut Cluster, max_gone_percent: u8) -> Vec<String> {
    let options =
        Unattended { gone_for: Duration::from_secs(600), max_gone_percent, replicated: Replicated::default() };
    let release = unattended_release_of(&crate::cluster::Cluster::of(cluster.state.copy(), cluster.now), &options);
    let mut deleted = Vec::new();
    for step in release.unwrap().steps {
        match step {
            ReleaseStep::NoteNodeGone { pod, since, .. } => cluster.edit(PODS, &pod.name, |pod| {
                pod.annotation("berth.scheduler/node-gone-since", since.map(|time| time.to_string()))
            }),
            ReleaseStep::DeleteClaim { claim, .. } => deleted.push(claim.name.to_string()),
            _ => {}
        }
    }
    deleted
}

fn run_twice(cluster: &mut Cluster, max_gone_percent: u8) -> Vec<String> {
    assert_eq!(run(cluster, max_gone_percent), [""; 0]);
    cluster.wait(601);
    run(cluster, max_gone_percent)
}

#[test]
fn the_time_counts_from_the_first_run_that_misses_the_node() {
    let mut cluster = with_db();
    let node = cluster.get(NODES, "a");
    lose(&mut cluster, "a", "db-0");
    cluster.wait(700);
    assert_eq!(run_twice(&mut cluster, 20), ["data-db-0"]);

    cluster.put(node);
    assert_eq!(run(&mut cluster, 20), [""; 0]);
    cluster.delete(NODES, "a");
    assert_eq!(run_twice(&mut cluster, 20), ["data-db-0"]);
}

#[test]
fn a_last_copy_and_unmarked_data_stay() {
    let changes: [Step; 2] = [
        |cluster| ["db-1", "db-2"].into_iter().for_each(|pod| cluster.set_unready(pod)),
        |cluster| cluster.edit(STATEFUL_SETS, "db", |set| set.annotation(REPLICATED, Value::Null)),
    ];
    for change in changes {
        let mut cluster = with_db();
        lose(&mut cluster, "a", "db-0");
        change(&mut cluster);
        assert_eq!(run_twice(&mut cluster, 20), [""; 0]);
    }
}

#[test]
fn nothing_is_released_while_many_nodes_are_gone_or_silent() {
    let mut cluster = with_db();
    lose(&mut cluster, "a", "db-0");
    cluster.set_unreachable("b");
    assert_eq!(run_twice(&mut cluster, 20), [""; 0]);
    lose(&mut cluster, "b", "db-1");
    assert_eq!(run_twice(&mut cluster, 66), [""; 0]);
    assert_eq!(run_twice(&mut cluster, 67), ["data-db-0"], "one replica at a time");
}

#[test]
fn a_node_counts_as_gone_although_its_pod_has_yet_to_be_made_again() {
    let mut cluster = with_db();
    lose(&mut cluster, "a", "db-0");
    cluster.delete(NODES, "b");
    cluster.delete(PODS, "db-1");
    assert_eq!(run_twice(&mut cluster, 20), [""; 0]);
}

#[test]
fn a_replica_stays_while_a_peer_is_being_rebuilt() {
    let mut cluster = with_db();
    lose(&mut cluster, "a", "db-0");
    cluster.set_unready("db-1");
    assert_eq!(run_twice(&mut cluster, 20), [""; 0]);
    cluster.edit(PODS, "db-1", Json::ready);
    assert_eq!(run(&mut cluster, 20), ["data-db-0"]);
}
