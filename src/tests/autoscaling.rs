//! Asks for nodes, and marks against scale-down.

use std::time::Duration;

use itertools::Itertools;

use super::kit::autoscalers::{ASK, Autoscaler, INSTANCE_TYPE, node_terms};
use super::*;
use crate::autoscaling::{MAX_FAILED_SCALE_UPS, MAX_OPEN, Round, ScaleUpStep};
use crate::cluster::manifests;

pub const DRIVER_KEY: &str = "topology.topolvm.io/node";
const MARK: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const REFUSED: &str = "berth: not enough free space";

impl Cluster {
    /// Returns how many writes a round has. Only the first so many are made, as before a crash.
    pub(super) fn scale_until(&mut self, most: usize) -> usize {
        let Round { steps, markings, .. } = Round::of(self.state.copy(), self.now);
        let count = steps.len() + markings.len();
        markings
            .iter()
            .take(most)
            .for_each(|it| self.edit(NODES, &it.node, |node| node.with(manifests::node_patch(it))));
        for step in steps.into_iter().take(most.saturating_sub(markings.len())) {
            match step {
                ScaleUpStep::Create(key, note, shape) => {
                    let (metadata, spec) = manifests::ask_pod(&note, &shape);
                    self.put(object("v1", "Pod", &key.to_string()).meta(metadata).spec(spec));
                }
                ScaleUpStep::Update(key, note, version) => {
                    self.edit(PODS, &key.to_string(), |pod| pod.with(manifests::ask_status(&note, version)))
                }
                ScaleUpStep::Delete { key, .. } => self.delete(PODS, &key.to_string()),
            }
        }
        count
    }

    pub(super) fn asks(&self) -> Vec<Json> {
        self.all(PODS).into_iter().filter(|pod| pod.0["metadata"]["labels"][ASK] == "true").collect()
    }

    /// Plays a round, and returns the asks that an autoscaler then sees. A second round must have nothing to do.
    fn scale(&mut self) -> Vec<Json> {
        self.scale_until(usize::MAX);
        assert_eq!(self.scale_until(0), 0);
        self.asks().into_iter().filter(|ask| Autoscaler::ClusterAutoscaler.acts_on(&ask.0)).collect()
    }

    pub(super) fn skip(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
        self.tick();
    }

    pub(super) fn refuse(&mut self, pod: Json, gib: u64) {
        self.submit(pod.unschedulable(REFUSED), "fast", gib);
    }

    fn new_node(&self, pod: &str) -> String {
        self.explain(pod)["newNode"].as_str().unwrap_or_default().into()
    }

    fn is_marked(&self, node: &str) -> bool {
        !Autoscaler::ClusterAutoscaler.may_remove(&self.get(NODES, node).0)
    }
}

fn with_disk(name: &str, gib: u64) -> Json {
    node(name).with_cpus(8).label(DRIVER_KEY, name).reporting("ssd", gib)
}

/// Node `a` has 20Gi of 100Gi left, and is no longer new.
fn full_under(autoscaler: Autoscaler) -> Cluster {
    let mut cluster = Cluster::topolvm(&[]).scaled_by(autoscaler);
    cluster.put(with_disk("a", 100));
    cluster.run(pod("old"), "fast", 80, "a");
    cluster.report("a", 20);
    cluster.skip(3600);
    cluster
}

fn full() -> Cluster {
    full_under(Autoscaler::ClusterAutoscaler)
}

fn terms_of(ask: &Json) -> Value {
    node_terms(&ask.0).map(|term| term["matchExpressions"].clone()).collect()
}

#[test]
fn an_ask_has_the_pods_needs_and_fits_only_a_new_node() {
    let mut cluster = full();
    cluster.edit(NODES, "a", |node| node.tainted("dedicated", "NoSchedule").label("disk", "nvme"));
    let needs = json!({"cpu": 2, "topolvm.io/capacity": 1});
    cluster
        .refuse(pod("db").needing(needs).tolerating("dedicated").spec(json!({"nodeSelector": {"disk": "nvme"}})), 50);
    let ask = cluster.scale().into_iter().exactly_one().unwrap();
    assert_eq!(ask.0["spec"]["containers"][0]["resources"]["requests"], json!({"cpu": "2000m", "memory": "0"}));
    assert_eq!(
        (&ask.0["spec"]["tolerations"][0]["key"], &ask.0["spec"]["nodeSelector"]["disk"]),
        (&json!("dedicated"), &json!("nvme"))
    );
    assert_eq!(terms_of(&ask)[0][1], json!({"key": HOSTNAME, "operator": "NotIn", "values": ["a"]}));
    assert_eq!(cluster.new_node("db"), "A node like a has been asked for.");
    assert!(!cluster.findings().concat().contains("ask-"));

    cluster.delete(PODS, "db");
    cluster.scale();
    assert_eq!(cluster.asks().len(), 0);
}

#[test]
fn karpenter_is_asked_by_the_drivers_label_and_for_its_own_pools() {
    let mut cluster = full_under(Autoscaler::Karpenter);
    cluster.put(with_disk("b", 60).label("karpenter.sh/nodepool", "disks"));
    cluster.run(pod("other"), "fast", 60, "b");
    cluster.report("b", 0);
    cluster.skip(3600);
    cluster.refuse(pod("db"), 50);
    cluster.refuse(pod("large"), 90);
    let ask = cluster.scale().into_iter().exactly_one().unwrap();
    let pool = json!({"key": "karpenter.sh/nodepool", "operator": "In", "values": ["disks"]});
    assert_eq!(terms_of(&ask), json!([[pool, {"key": DRIVER_KEY, "operator": "DoesNotExist"}]]));
    assert!(Autoscaler::Karpenter.acts_on(&ask.0));
}

#[test]
fn only_the_kinds_and_zones_that_would_do_are_asked_for() {
    let mut cluster = full();
    for (name, gib, kind, zone) in [("a", 20, "large", "one"), ("b", 40, "small", "two"), ("c", 100, "large", "two")] {
        cluster.put(with_disk(name, gib).label(INSTANCE_TYPE, kind).label(ZONE, zone));
    }
    cluster.run(pod("filler"), "fast", 90, "c");
    cluster.report("c", 10);
    cluster.edit(PODS, "old", |pod| pod.label("app", "db"));
    cluster.skip(3600);
    cluster.refuse(pod("db").avoiding(term(ZONE, "db")), 50);
    let wanted = terms_of(&cluster.scale().into_iter().exactly_one().unwrap());
    let values = wanted.as_array().unwrap().iter().flat_map(|term| term.as_array().unwrap()).map(|it| &it["values"]);
    assert_eq!(json!(values.collect_vec()), json!([["c"], ["large"], ["two"]]));
}

#[test]
fn pods_ask_for_as_many_nodes_as_their_disks_need() {
    for (sizes, nodes) in
        [(&[30, 30, 30][..], 1), (&[60, 60, 30, 30], 2), (&[60; 12], MAX_OPEN), (&[10, 10], 0), (&[15, 15], 1)]
    {
        let mut cluster = full();
        sizes.iter().enumerate().for_each(|(at, gib)| cluster.refuse(pod(&format!("db-{at:02}")), *gib));
        assert_eq!(cluster.scale().len(), nodes, "{sizes:?}");
    }
    let mut cluster = full();
    ["db-0", "db-1"].into_iter().for_each(|name| cluster.refuse(replica(name), 30));
    assert_eq!(cluster.scale().len(), 2);
}

#[test]
fn nothing_is_asked_for_in_vain() {
    let tied = pod("db").using(&["db-data", "old-data"]);
    for (pod, gib, why) in [
        (pod("db"), 101, "no empty node"),
        (tied, 50, "tied to a node"),
        (pod("db").needing_cpus(9), 50, "more than local space"),
    ] {
        let mut cluster = full();
        cluster.refuse(pod, gib);
        assert_eq!(cluster.scale().len(), 0);
        assert!(cluster.new_node("db").contains(why), "{}", cluster.new_node("db"));
    }
}

#[test]
fn a_new_node_answers_one_ask_and_none_is_added_until_it_reports() {
    let mut cluster = full();
    ["db-0", "db-1"].into_iter().for_each(|name| cluster.refuse(pod(name), 60));
    assert_eq!(cluster.scale().len(), 2);
    cluster.put(node("b").with_cpus(8));
    cluster.refuse(pod("db-2"), 60);
    assert_eq!(cluster.scale().len(), 1);
    assert!(cluster.new_node("db-2").contains("until the new node b has started"));

    cluster.edit(NODES, "b", |node| node.reporting("ssd", 100));
    let asks = cluster.scale();
    assert_eq!(
        asks.iter().map(|ask| terms_of(ask)[0][0]["values"].clone()).collect_vec(),
        [json!(["a", "b"]), json!(["a", "b"])]
    );
}

#[test]
fn nodes_that_are_of_no_use_end_the_asks_also_if_they_are_removed_again() {
    for (disk, is_removed) in [None, Some(30)].into_iter().cartesian_product([false, true]) {
        let mut cluster = full();
        cluster.refuse(pod("db"), 60);
        let mut bought = 0;
        while !cluster.scale().is_empty() && bought < 10 {
            let name = format!("new-{bought}");
            cluster.skip(60);
            cluster.put(disk.map_or(node(&name), |gib| with_disk(&name, gib)));
            cluster.scale();
            cluster.skip(601);
            is_removed.then(|| cluster.delete(NODES, &name));
            cluster.restart();
            bought += 1;
        }
        assert_eq!(bought, MAX_FAILED_SCALE_UPS, "{disk:?} {is_removed}");
        assert!(cluster.new_node("db").contains("To try again, delete the pods"));
        cluster.delete(PODS, &cluster.asks()[0].name());
        assert_eq!(cluster.scale().len(), 1);
    }
}

#[test]
fn pods_under_new_names_do_not_start_the_series_again() {
    let (mut cluster, mut bought) = (full(), 0);
    for run in 0..8 {
        let name = format!("job-{run}");
        cluster.refuse(pod(&name), 60);
        if !cluster.scale().is_empty() {
            cluster.skip(60);
            cluster.put(node(&format!("new-{run}")));
            bought += 1;
        }
        cluster.scale();
        cluster.delete(PODS, &name);
        cluster.skip(601);
        cluster.scale();
    }
    assert_eq!(bought, MAX_FAILED_SCALE_UPS);
    cluster.skip(6 * 3600);
    cluster.scale();
    assert_eq!(cluster.asks().len(), 0);
}

#[test]
fn a_node_that_the_pod_does_not_select_is_no_answer() {
    let mut cluster = full();
    cluster.edit(NODES, "a", |node| node.label("disk", "nvme"));
    cluster.refuse(pod("db").spec(json!({"nodeSelector": {"disk": "nvme"}})), 60);
    for web in 0..5 {
        assert_eq!(cluster.scale().len(), 1);
        cluster.skip(60);
        cluster.put(node(&format!("web-{web}")));
    }
}

#[test]
fn a_young_node_with_a_pool_of_no_size_is_starting_and_no_model() {
    let mut cluster = full();
    cluster.edit(NODES, "a", |node| node.label(INSTANCE_TYPE, "large"));
    cluster.put(with_disk("b", 0).label(INSTANCE_TYPE, "large"));
    cluster.refuse(pod("db"), 60);
    assert_eq!(cluster.scale().len(), 0);
    cluster.skip(601);
    assert_eq!(cluster.scale().len(), 1);
}

#[test]
fn a_refusal_by_the_schedulers_own_capacity_check_counts() {
    let mut cluster = full();
    cluster.submit(pod("db").unschedulable("1 node(s) did not have enough free storage."), "fast", 60);
    assert_eq!(cluster.scale().len(), 1);
}

#[test]
fn a_crash_at_any_write_neither_repeats_nor_loses_an_ask() {
    for writes in 0..4 {
        let mut cluster = full();
        cluster.refuse(pod("db"), 60);
        cluster.scale();
        cluster.refuse(pod("more").needing_cpus(1), 30);
        assert_eq!(cluster.scale_until(writes), 3);
        cluster.restart();
        assert_eq!((cluster.scale().len(), cluster.asks().len()), (1, 1));
    }
}

#[test]
fn an_ask_outside_berths_namespace_is_left_alone() {
    let mut cluster = full();
    cluster.refuse(pod("db"), 60);
    let forged = cluster.scale().remove(0).meta(json!({"namespace": "default"}));
    cluster.put(forged);
    cluster.delete(PODS, "db");
    assert_eq!(cluster.scale().iter().map(|ask| ask.0["metadata"]["namespace"].clone()).collect_vec(), ["default"]);
}

#[test]
fn a_node_is_marked_from_the_pin_until_its_last_claim_has_gone() {
    let mut cluster = full();
    cluster.put(with_disk("b", 100));
    cluster.run(pod_with("scratch", &[claim("template", "fast", 1)]), "fast", 1, "b");
    cluster.scale();
    assert_eq!(["a", "b"].map(|node| cluster.is_marked(node)), [true, false]);

    cluster.place(pod("db"), "fast", 1, "b");
    cluster.delete(PODS, "old");
    cluster.edit(CLAIMS, "old-data", Json::terminating);
    cluster.scale();
    assert_eq!(["a", "b"].map(|node| cluster.is_marked(node)), [true, true]);
    cluster.delete(CLAIMS, "old-data");
    cluster.scale();
    assert!(!cluster.get(NODES, "a").0.to_string().contains("kept") && !cluster.is_marked("a"));
}

#[test]
fn berth_removes_only_its_own_marks() {
    let mut cluster = full();
    cluster.edit(NODES, "a", |node| node.annotation(MARK, "true"));
    cluster.scale();
    cluster.delete(CLAIMS, "old-data");
    cluster.scale();
    assert!(cluster.is_marked("a"));

    let mut cluster = full();
    cluster.scale();
    let mut cluster = cluster.scaled_by(Autoscaler::Karpenter);
    cluster.scale();
    assert_eq!(Autoscaler::ALL.map(|it| it.may_remove(&cluster.get(NODES, "a").0)), [true, false]);
}

#[test]
fn asks_go_with_their_setting() {
    let mut cluster = Cluster::topolvm(&[100]).scaled_by(Autoscaler::Karpenter);
    let note = json!({
        "version": 1, "autoscaler": "karpenter", "namespace": "default", "pod": "db", "kind": "0", "digest": "0",
        "generation": 0, "open": true, "newestNode": cluster.now, "inVain": 0,
    });
    cluster.put(pod("db"));
    cluster.put(object("v1", "Pod", "berth/ask").annotation("berth.scheduler/ask", note.to_string()));
    assert_eq!(crate::autoscaling::scale_up_requests_in(cluster.state.index()).count(), 1);
    let policies = crate::placement::model::Policies { autoscaler: None, ..cluster.state.index().policies().clone() };
    cluster.state = crate::placement::State::new(policies);
    cluster.restart();
    cluster.scale_until(usize::MAX);
    assert_eq!(crate::autoscaling::scale_up_requests_in(cluster.state.index()).count(), 0);
}

#[test]
fn a_node_is_asked_for_when_static_volumes_run_out() {
    for spare_gib in [None, Some(10)] {
        let mut cluster = full();
        cluster.put(class("disks", "kubernetes.io/no-provisioner", json!({})));
        cluster.put(volume("taken", "disks", 500, "a").spec(json!({"local": {}, "claimRef": {"name": "first-data"}})));
        cluster.put(claim("first-data", "disks", 400).spec(json!({"volumeName": "taken"})));
        spare_gib
            .into_iter()
            .for_each(|gib| cluster.put(volume("small", "disks", gib, "a").spec(json!({"local": {}}))));
        cluster.submit(pod("huge").unschedulable("no volume"), "disks", 501);
        assert_eq!(cluster.scale().len(), 0);
        cluster.submit(pod("second").unschedulable("no volume"), "disks", 400);
        assert_eq!(cluster.scale().len(), 1);
    }
}
