//! Reads a PodDisruptionBudget.

use serde::{Deserialize, Serialize};

use crate::manifest::{Integer, LabelSelector, Manifest, Meta, Share, Text, or_default};
use crate::placement::model::{BudgetStatus, DisruptionBudget, Key, Object, Selector};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DisruptionBudgetManifest {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
    #[serde(deserialize_with = "or_default")]
    status: Status,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    selector: Option<LabelSelector>,
    min_available: Option<Share>,
    max_unavailable: Option<Share>,
    unhealthy_pod_eviction_policy: Option<Text>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[serde(skip_serializing)]
    observed_generation: Option<Integer<i64>>,
    disruptions_allowed: Option<Integer<i32>>,
    current_healthy: Option<Integer<i32>>,
    desired_healthy: Option<Integer<i32>>,
}

impl DisruptionBudgetManifest {
    /// The disruption controller has yet to count for the latest spec.
    fn has_outdated_status(&self) -> bool {
        let generations = self.status.observed_generation.zip(self.metadata.generation);
        generations.is_some_and(|(observed, latest)| observed.0 < latest.0)
    }
}

impl Manifest for DisruptionBudgetManifest {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, _: &Key) -> Object {
        let Self { spec, status, .. } = self;
        let count = |field: Option<Integer<i32>>| field.and_then(|it| u64::try_from(it.0).ok()).unwrap_or(0);
        let budget_status = if status.disruptions_allowed.is_none() || self.has_outdated_status() {
            None
        } else {
            Some(BudgetStatus {
                disruptions_allowed: count(status.disruptions_allowed),
                current_healthy: count(status.current_healthy),
                desired_healthy: count(status.desired_healthy),
            })
        };
        Object::DisruptionBudget(DisruptionBudget {
            // In policy/v1 an empty selector matches every pod, and an absent one matches none.
            selector: spec.selector.as_ref().map_or_else(Selector::nothing, LabelSelector::reduce),
            min_available: spec.min_available.map(|share| share.0),
            max_unavailable: spec.max_unavailable.map(|share| share.0),
            always_evicts_unhealthy: spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow"),
            status: budget_status,
        })
    }

    fn redact(&mut self) {
        if self.has_outdated_status() {
            self.status = Status::default();
        }
    }
}
