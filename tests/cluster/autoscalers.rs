//! Both autoscalers' rules are played, and a real scheduler decides what fits on the nodes that they imagine.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};

use support::api::{NODES, PODS, name_of, uid_of};
use support::berth::NO_ROOM;
use support::control_plane::ControlPlane;
use support::driver::Source;
use support::kit::autoscalers::{ASK, Autoscaler, INSTANCE_TYPE};
use support::kit::objects::Json;
use support::rights::RESERVATION_PODS;
use support::scheduler;
use support::stage::{Setup, Stage};
use support::wait::{assert_stays, wait_for, wait_until};
use support::workload::{Pod, node_of, ready_node};

/// Two of Berth's rounds, and the start of a third.
const ROUNDS: Duration = Duration::from_secs(5);

fn disk_node(name: &str) -> Json {
    ready_node(name).label(INSTANCE_TYPE, "disks").tainted("dedicated", "NoSchedule")
}

fn database(name: &str, gibibytes: u64) -> Pod {
    Pod::new(name).cpu("1").claim(gibibytes).spec("tolerations", json!([{"key": "dedicated", "operator": "Exists"}]))
}

fn asks(stage: &Stage) -> Vec<Value> {
    stage.api.list(&format!("{RESERVATION_PODS}?labelSelector={ASK}"))
}

/// The nodes that the autoscaler would add. As it does, this schedules the pods on a copy of the cluster, with templates.
fn scale_up(stage: &Stage, autoscaler: Autoscaler, pods: &[Value]) -> BTreeSet<String> {
    let sandbox = ControlPlane::start();
    for node in stage.api.list(NODES) {
        let node = Json(node).meta(json!({"resourceVersion": null, "uid": null}));
        let template = |number| {
            autoscaler.template(&node, Source::TopoLvm.topology_key(), &format!("like-{}-{number}", name_of(&node.0)))
        };
        (0..3).map(template).chain([node.clone()]).for_each(|node| _ = sandbox.api.create(NODES, &node.0));
    }
    for pod in pods {
        let runnable = json!({"schedulingGates": null, "schedulerName": null});
        let copy =
            json!({"metadata": {"name": name_of(pod), "labels": pod["metadata"]["labels"]}, "spec": pod["spec"]});
        // An autoscaler takes a node that exists if it can.
        let existing =
            json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["n0", "web"]}]});
        let preference =
            json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": existing}]});
        sandbox.api.create(PODS, &Json(copy).spec(runnable).spec(json!({"affinity": {"nodeAffinity": preference}})).0);
    }
    let _scheduler = scheduler::start(&sandbox, &json!({}));
    pods.iter().map(|pod| wait_for("an ask to fit", || node_of(&sandbox.api, name_of(pod)))).collect()
}

fn play(autoscaler: Autoscaler) {
    let setup = Setup::new(Source::TopoLvm).with_reservation_pods().flag("--node-autoscaler", autoscaler.name());
    let mut stage = setup.node(disk_node("n0"), &[100]).start();
    stage.account.allow_marks();
    stage.api.create(NODES, &ready_node("web").label(INSTANCE_TYPE, "small").annotation(autoscaler.mark(), "true").0);
    let first = database("first", 80);
    first.create(&stage.api);
    stage.placed("first");
    for (name, size) in [("typo", 60_000), ("db-0", 60), ("db-1", 60), ("small", 30)] {
        database(name, size).create(&stage.api);
        stage.refused(name, NO_ROOM);
    }
    let open = |stage: &Stage| Vec::from_iter(asks(stage).into_iter().filter(|pod| autoscaler.acts_on(pod)));
    let says = |stage: &Stage, pod: &str, text: &str| {
        wait_until(&format!("an event on {pod}"), || {
            json!(stage.api.list(&format!("/api/v1/events?fieldSelector=involvedObject.name={pod}")))
                .to_string()
                .contains(text)
        });
        assert!(stage.berth.get(&format!("/v1/explain/default/{pod}")).body.contains(text));
    };
    says(&stage, "small", "A node like n0 has been asked for");
    says(&stage, "typo", "no empty node");
    wait_until("two asks, one with the small pod", || {
        open(&stage).len() == 2 && json!(open(&stage)).to_string().contains(r#""cpu":"2""#)
    });
    let added = scale_up(&stage, autoscaler, &open(&stage));
    assert!(added.len() == 2 && added.iter().all(|node| node.starts_with("like-n0")), "{added:?}");
    assert_eq!(stage.berth.metrics().sum("berth_node_asks_open", &[]), 2.0);

    let uids = |stage: &Stage| Vec::from_iter(open(stage).iter().map(|pod| uid_of(pod).to_owned()));
    let before = uids(&stage);
    stage.berth.restart();
    assert_stays("the asks are the same", ROUNDS, || uids(&stage) == before);

    ["n1", "n2"].into_iter().for_each(|name| _ = stage.api.create(NODES, &disk_node(name).0));
    wait_until("the asks to be closed", || open(&stage).is_empty());
    assert_stays("nothing is asked for while the drivers start", ROUNDS, || open(&stage).is_empty());
    ["n1", "n2"].into_iter().for_each(|name| stage.driver.attach(name, &[100]));
    ["db-0", "db-1", "small"].into_iter().for_each(|name| _ = stage.placed(name));
    wait_until("the asks to go", || asks(&stage).is_empty());

    let removable = |stage: &Stage| {
        Vec::from_iter(
            stage
                .api
                .list(NODES)
                .iter()
                .filter(|node| autoscaler.may_remove(node))
                .map(|node| name_of(node).to_owned()),
        )
    };
    first.delete_pod(&stage.api);
    wait_until("every node to be kept", || removable(&stage).is_empty());
    stage.api.delete("/api/v1/namespaces/default/persistentvolumeclaims/first-0");
    wait_until("the node without data to be let go", || removable(&stage) == ["n0"]);
    stage.driver.assert_no_try_on_a_full_disk();
}

#[test]
fn cluster_autoscaler_adds_what_the_disks_need_and_keeps_data() {
    play(Autoscaler::ClusterAutoscaler);
}

#[test]
fn karpenter_adds_what_the_disks_need_and_keeps_data() {
    play(Autoscaler::Karpenter);
}
