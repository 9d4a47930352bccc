//! Answers about whole pods, asked as the commands ask them.

mod admission;
mod budgets;
mod bystanders;
mod causes;
mod claims;
mod daemon_sets;
mod degraded;
mod drivers;
mod evacuation;
mod evictions;
mod findings;
mod last_copies;
mod lost_nodes;
mod operators;
mod orders;
mod plans;
mod pools;
mod report;
mod rollouts;
mod unattended;
mod unknowns;
mod volume_filters;

use itertools::Itertools;
use serde::de::DeserializeOwned;

use super::*;
use crate::answers::Question;
use crate::answers::doctor::Doctor;
use crate::answers::drain::DrainCheck;
use crate::answers::explain::Explain;
use crate::answers::plan::Plan;

/// Nodes `a`, `b` and so on, each with 8 CPUs and a zone of its own unless it is given.
fn cluster(free: &[u64]) -> Cluster {
    let mut cluster = Cluster::topolvm(free);
    for name in &NODE_NAMES[..free.len()] {
        cluster.edit(NODES, name, |node| node.with_cpus(8).label(ZONE, &format!("zone-{name}")));
    }
    cluster.edit(CLASSES, "fast", |class| class.with(json!({"allowVolumeExpansion": true})));
    cluster
}

impl Cluster {
    pub(super) fn answer(&self, question: &impl Question) -> Value {
        let answer = question.answer(&crate::cluster::Cluster::of(self.state.copy(), self.now));
        answer.map_or_else(|error| json!({"error": error.to_string()}), |answer| json!(answer))
    }

    pub(super) fn explain(&self, pod: &str) -> Value {
        self.answer(&Explain { namespace: "default".into(), pod: pod.into() })
    }

    /// The verdict on a new pod, and the code of each of its obstacles.
    pub(super) fn judge(&mut self, pod: Json) -> String {
        let name = pod.0["metadata"]["name"].as_str().unwrap().to_owned();
        self.put(pod);
        let answer = self.explain(&name);
        self.delete(PODS, &name);
        let codes = column(&answer["obstacles"], "code").into_iter().sorted();
        [answer["verdict"].as_str().unwrap().to_owned()].into_iter().chain(codes).join(" ")
    }

    pub(super) fn findings(&self) -> Vec<String> {
        column(&self.answer(&from::<Doctor>(json!({"scheduler": "default-scheduler"})))["findings"], "id")
    }

    pub(super) fn plan(&self, manifests: &[Json], options: Value) -> Value {
        let mut plan: Plan = from(options);
        plan.manifests = manifests.iter().map(|json| ("file".into(), json.0.to_string())).collect();
        self.answer(&plan)
    }

    pub(super) fn outlook(&self, manifests: &[Json], options: Value) -> String {
        let answer = self.plan(manifests, options);
        answer["verdict"].as_str().unwrap_or_else(|| panic!("{answer}")).into()
    }

    /// Why the API server would refuse a part of the manifests, or else the verdict.
    fn admission(&self, manifests: &[Json]) -> String {
        let answer = self.plan(manifests, json!({}));
        let refusal = answer["refused"][0]["reason"].as_str();
        refusal.or(answer["verdict"].as_str()).unwrap_or_else(|| panic!("{answer}")).into()
    }

    fn drain_check(&self, node: &str, allowances: Value) -> Value {
        self.answer(&DrainCheck { node: node.into(), options: from(allowances) })
    }

    /// Runs a StatefulSet with a Ready replica on each of the nodes, and a volume that the driver has reported.
    fn run_set(&mut self, name: &str, template: Json, gib: u64, nodes: &[&str]) {
        self.put(stateful_set(name, nodes.len() as u32, template.clone(), &[("fast", gib)]));
        for (ordinal, node) in nodes.iter().enumerate() {
            let (pod, left) = (format!("{name}-{ordinal}"), self.room("fast", node) - gib);
            let data = format!("data-{pod}");
            self.put(claim(&data, "fast", gib).pinned_to(node));
            self.provision(&data);
            let replica = template.clone().meta(json!({"name": pod})).label("app", name).using(&[&data]);
            self.put(replica.controlled_by("StatefulSet", name).bound_to(node).ready());
            self.report(node, left);
        }
    }

    fn mark_replicated(&mut self, set: &str) {
        self.edit(STATEFUL_SETS, set, |set| set.annotation(REPLICATED, "true"));
    }

    fn set_unready(&mut self, pod: &str) {
        self.edit(PODS, pod, |pod| pod.with(json!({"status": {"conditions": null}})));
    }

    fn set_unreachable(&mut self, node: &str) {
        self.edit(NODES, node, |node| node.tainted("node.kubernetes.io/unreachable", "NoExecute"));
    }

    /// A pod without claims that takes some of a node's CPU.
    fn occupy(&mut self, name: &str, cpus: u32, node: &str) {
        self.put(bare_pod(name).needing_cpus(cpus).bound_to(node));
    }

    /// Runs a pod with a volume that the driver has reported.
    fn settle(&mut self, pod: Json, gib: u64, node: &str) {
        let free = self.room("fast", node);
        self.run(pod.phase("Running"), "fast", gib, node);
        self.report(node, free - gib);
    }
}

fn from<T: DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}

fn column(rows: &Value, field: &str) -> Vec<String> {
    rows.as_array().unwrap().iter().map(|row| row[field].as_str().unwrap().to_owned()).collect()
}

fn stuck(answer: &Value) -> String {
    answer["stuck"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|it| it["pods"].as_array().unwrap())
        .map(|it| it.as_str().unwrap())
        .join(" ")
}
