//! Replicas that are stopped on purpose come back to their nodes.

use crate::rig::cluster::{Cluster, WORKERS};
use crate::rig::workloads::{self, DB, WEB};
use support::wait::wait_until;

#[test]
fn a_roll_loses_no_room_to_the_default_schedulers_backlog() {
    let cluster = Cluster::with_berth();
    let replicas = cluster.start_db(workloads::db(WORKERS, &cluster.cpu_percent(60)));
    cluster.queue_backlog();
    let backlog = cluster.pods(WEB);

    cluster.tools.kubectl("rollout restart statefulset/db");
    // A StatefulSet rolls from its last replica to its first.
    for replica in replicas.iter().rev() {
        cluster.assert_returns(replica);
    }

    // The same pods still wait, so the room was held, and not won back by an eviction.
    assert_eq!(cluster.pods(WEB), backlog);
    assert_eq!(cluster.events("OutOfcpu").len(), 0, "a kubelet rejected a pod");
    cluster.release().assert_no_restarts();
}

#[test]
fn a_node_with_berths_leader_and_a_replica_drains_and_gets_the_replica_back() {
    let cluster = Cluster::with_berth();
    let release = cluster.release();
    let leader = release.leader();
    let node = leader.node();
    let (drained, others): (Vec<_>, Vec<_>) =
        cluster.start_db(workloads::db(WORKERS, "100m")).into_iter().partition(|replica| replica.node() == node);
    let replica = &drained[0];

    cluster.tools.kubectl(&format!("drain {node} --ignore-daemonsets --delete-emptydir-data --timeout=90s"));
    let berths = release.wait_until_ready();
    assert!(berths.iter().all(|pod| pod.node() != node), "{berths:?}");
    wait_until("the replica's successor to wait for its node", || {
        cluster.pods(DB).iter().any(|pod| pod.name == replica.name && pod.node.is_none())
    });

    cluster.tools.kubectl(&format!("uncordon {node}"));
    cluster.assert_returns(replica);
    let pods = cluster.pods(DB);
    assert!(others.iter().all(|other| pods.contains(other)), "{others:?} became {pods:?}");
    release.assert_no_restarts();
}
