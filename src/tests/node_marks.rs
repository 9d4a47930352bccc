//! Both autoscalers' marks by default, and what `doctor` says of nodes that an autoscaler may take.

use super::kit::autoscalers::Autoscaler;
use super::kit::drivers::longhorn_replica;
use super::*;
use crate::placement::State;
use crate::placement::model::{Autoscalers, Policies};

const KEPT: &str = "berth.scheduler/kept";
const KARPENTER: &str = "karpenter.sh/v1";

/// Of the nodes `a` and `b`, the first has data.
fn with_marks(node_marks: Autoscalers) -> Cluster {
    let mut cluster = Cluster::topolvm(&[100, 100]);
    let removes_node_marks = !node_marks.is_empty();
    cluster.state = State::new(Policies { node_marks, removes_node_marks, ..Policies::default() });
    cluster.restart();
    cluster.run(pod("db"), "fast", 10, "a");
    cluster
}

fn may_be_removed(cluster: &mut Cluster, node: &str) -> [bool; 2] {
    cluster.scale_until(usize::MAX);
    assert_eq!(cluster.scale_until(0), 0);
    Autoscaler::ALL.map(|autoscaler| autoscaler.may_remove(&cluster.get(NODES, node).0))
}

#[test]
fn a_node_with_data_gets_both_marks_and_loses_only_berths_own() {
    let mut cluster = with_marks(Autoscalers::ALL);
    cluster.edit(NODES, "a", |node| node.annotation(Autoscaler::Karpenter.mark(), "true"));
    assert_eq!([may_be_removed(&mut cluster, "a"), may_be_removed(&mut cluster, "b")], [[false; 2], [true; 2]]);
    cluster.delete(CLAIMS, "db-data");
    assert_eq!(may_be_removed(&mut cluster, "a"), [true, false]);
}

#[test]
fn the_lone_mark_of_an_earlier_release_stays_berths_own() {
    let mut cluster = with_marks(Autoscalers::ALL);
    let mark = Autoscaler::ClusterAutoscaler.mark();
    cluster.edit(NODES, "a", |node| node.annotation(mark, "true").annotation(KEPT, mark));
    assert_eq!(may_be_removed(&mut cluster, "a"), [false; 2]);
    cluster.delete(CLAIMS, "db-data");
    assert_eq!(may_be_removed(&mut cluster, "a"), [true; 2]);
}

#[test]
fn a_berth_without_any_such_flag_leaves_an_installs_marks_alone() {
    let mut cluster = with_marks(Autoscalers::NONE);
    let mark = Autoscaler::ClusterAutoscaler.mark();
    cluster.edit(NODES, "b", |node| node.annotation(mark, "true").annotation(KEPT, mark));
    assert_eq!(cluster.scale_until(0), 0);
}

#[test]
fn marks_go_with_their_setting() {
    let mut cluster = with_marks(Autoscalers::ALL);
    assert_eq!(may_be_removed(&mut cluster, "a"), [false; 2]);
    cluster.state = State::new(Policies { removes_node_marks: true, ..Policies::default() });
    cluster.restart();
    assert_eq!(may_be_removed(&mut cluster, "a"), [true; 2]);
}

#[test]
fn a_node_with_a_drivers_replica_is_marked() {
    let mut cluster = with_marks(Autoscalers::ALL);
    cluster.put(class("single", "driver.longhorn.io", json!({"numberOfReplicas": "1"})));
    cluster.place(pod("remote"), "single", 10, "a");
    cluster.provision_as("remote-data", |volume| volume.spec(json!({"nodeAffinity": null})));
    cluster.put(longhorn_replica("pv-remote-data", "b", "d", 10 * GI));
    assert_eq!(may_be_removed(&mut cluster, "b"), [false; 2]);
}

#[test]
fn doctor_misses_a_mark_only_where_an_autoscaler_may_run() {
    let autoscaler_pod = bare_pod("ca").label("app.kubernetes.io/name", "aws-cluster-autoscaler").bound_to("b");
    for (object, expected) in [
        (node("a").label("karpenter.sh/nodepool", "disks"), "NodeNotMarked/autoscaler/karpenter"),
        (node("a").label("cloud.google.com/gke-nodepool", "disks"), "NodeNotMarked/autoscaler/cluster-autoscaler"),
        (autoscaler_pod, "NodeNotMarked/autoscaler/cluster-autoscaler"),
    ] {
        let mut cluster = with_marks(Autoscalers::ALL);
        assert_eq!(cluster.findings(), [""; 0]);
        cluster.put(object.reporting("ssd", 90));
        assert_eq!(cluster.findings(), [expected]);
        cluster.scale_until(usize::MAX);
        assert_eq!(cluster.findings(), [""; 0]);
    }
}

#[test]
fn doctor_says_when_the_chart_could_not_turn_the_marks_on() {
    let mut cluster = with_marks(Autoscalers::NONE);
    cluster.put(bare_pod("berth").label("berth.scheduler/node-marks", "no-admission-policy").bound_to("b"));
    assert_eq!(cluster.findings(), ["NodeMarksOff/chart"]);
}

#[test]
fn doctor_knows_what_karpenters_mark_does_not_prevent() {
    let never = json!({"template": {"spec": {"expireAfter": "Never"}}});
    let node_claim = |expire_after: &str| {
        let claim = global(KARPENTER, "NodeClaim", "disks-x").spec(json!({"expireAfter": expire_after}));
        Some(claim.with(json!({"status": {"nodeName": "a"}})))
    };
    for (pool, node_claim, expected) in [
        (json!({}), None, &["NodeExpires/nodepool/disks"][..]),
        (never.clone(), None, &[]),
        (never.clone(), node_claim("48h30m"), &["NodeExpires/nodepool/disks"]),
        (json!({}), node_claim("Never"), &[]),
        (merged(never.clone(), json!({"replicas": 3})), None, &["StaticNodePool/nodepool/disks"]),
    ] {
        let mut cluster = with_marks(Autoscalers::ALL);
        cluster.edit(NODES, "a", |node| node.label("karpenter.sh/nodepool", "disks"));
        cluster.put(global(KARPENTER, "NodePool", "disks").spec(pool.clone()));
        node_claim.into_iter().for_each(|claim| cluster.put(claim));
        cluster.scale_until(usize::MAX);
        assert_eq!(cluster.findings(), expected, "{pool}");
    }
}
