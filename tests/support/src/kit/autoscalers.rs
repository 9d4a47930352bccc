//! The rules of cluster-autoscaler 1.36.1 and Karpenter 1.14.1, as their source has them.

use serde_json::{Value, json};

use super::objects::{HOSTNAME, Json};

pub const ASK: &str = "berth.scheduler/ask";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Autoscaler {
    ClusterAutoscaler,
    Karpenter,
}

impl Autoscaler {
    pub const ALL: [Self; 2] = [Self::ClusterAutoscaler, Self::Karpenter];

    pub fn name(self) -> &'static str {
        match self {
            Self::ClusterAutoscaler => "cluster-autoscaler",
            Self::Karpenter => "karpenter",
        }
    }

    pub fn mark(self) -> &'static str {
        match self {
            Self::ClusterAutoscaler => "cluster-autoscaler.kubernetes.io/scale-down-disabled",
            Self::Karpenter => "karpenter.sh/do-not-disrupt",
        }
    }

    /// Neither minds the pod's scheduler or its gates.
    pub fn acts_on(self, pod: &Value) -> bool {
        let is_refusal = |it: &Value| it["type"] == "PodScheduled" && it["reason"] == "Unschedulable";
        let is_waiting = pod["spec"]["nodeName"].is_null() && pod["status"]["nominatedNodeName"].is_null();
        let names_a_host = |term: &Value| {
            term.get("matchFields").is_some() || each(&term["matchExpressions"]).any(|it| it["key"] == HOSTNAME)
        };
        let is_supported = match self {
            Self::ClusterAutoscaler => pod["spec"]["priority"].as_i64().unwrap_or(0) >= -10,
            Self::Karpenter => !node_terms(pod).any(names_a_host),
        };
        is_waiting && is_supported && each(&pod["status"]["conditions"]).any(is_refusal)
    }

    /// How it imagines a node of this one's group that does not exist yet.
    pub fn template(self, sample: &Json, driver_key: &str, name: &str) -> Json {
        let copy = sample.clone().meta(json!({"name": name, "annotations": null})).label(HOSTNAME, name);
        match self {
            Self::ClusterAutoscaler => copy,
            Self::Karpenter => copy.meta(json!({"labels": {driver_key: null}})),
        }
    }

    /// For a node that has no pods.
    pub fn may_remove(self, node: &Value) -> bool {
        node["metadata"]["annotations"][self.mark()] != "true"
    }
}

pub fn each(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

pub fn node_terms(pod: &Value) -> impl Iterator<Item = &Value> {
    each(
        &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"],
    )
}
