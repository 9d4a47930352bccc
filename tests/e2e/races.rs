//! The default scheduler can take a replica's room before a reservation pod holds it.
//!
//! Berth may win such a race, or lose it and evict the pod that got in. The cases accept both: the replica must run.

use std::time::Duration;

use crate::rig::cluster::{BACKLOG, Cluster, WORKERS};
use crate::rig::workloads::{self, DB, SCRATCH_FOLDER, WEB};
use support::wait::{poll, wait_until};

/// The schedulers can choose different nodes by chance, so one round could pass without a race.
const ROUNDS: u32 = 3;
/// By default, a kubelet can take two minutes to measure an emptyDir.
const EVICTION_PATIENCE: Duration = Duration::from_secs(240);

#[test]
fn a_replica_and_a_deployment_that_are_applied_together_all_run() {
    let cluster = Cluster::with_berth();
    // No two of the pods fit on one node, and there are as many as nodes.
    let cpu = cluster.cpu_percent(60);
    let web_pods = WORKERS - 1;

    for round in 1..=ROUNDS {
        if round > 1 {
            cluster.reset_workloads();
        }
        cluster.tools.apply([workloads::db(1, &cpu), workloads::web(web_pods, &cpu)]);
        wait_until(&format!("the replica and web's pods to run, in round {round}"), || {
            cluster.ready_pods(DB).len() == 1 && cluster.ready_pods(WEB).len() == web_pods as usize
        });
    }
    cluster.release().assert_no_restarts();
}

#[test]
fn replicas_that_the_kubelet_evicts_return_despite_a_backlog() {
    let cluster = Cluster::with_berth();
    let replicas = cluster.start_db(workloads::with_scratch(workloads::db(WORKERS, &cluster.cpu_percent(60))));
    cluster.queue_backlog();

    for replica in &replicas {
        let overfill = format!("dd if=/dev/zero of={SCRATCH_FOLDER}/filler bs=1M count=2");
        cluster.tools.kubectl(&format!("exec {} -- {overfill}", replica.name));
    }
    // Only an event tells: the container exits with 0, and the StatefulSet replaces the pod at once.
    let evicted = poll(EVICTION_PATIENCE, || {
        let events = cluster.events("Evicted");
        let is_evicted = |uid: &str| events.iter().any(|event| event["involvedObject"]["uid"] == uid);
        replicas.iter().all(|replica| is_evicted(&replica.uid)).then_some(())
    });
    assert!(evicted.is_some(), "the kubelets did not evict every replica");

    for replica in &replicas {
        cluster.assert_returns(replica);
    }
    // No node has room for a pod of web beside its replica. Any that got in has been made again, and waits.
    wait_until("all of web's pods to wait", || {
        let pods = cluster.pods(WEB);
        pods.iter().filter(|pod| pod.node.is_none()).count() == BACKLOG as usize
    });
    cluster.release().assert_no_restarts();
}
