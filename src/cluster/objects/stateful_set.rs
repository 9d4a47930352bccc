//! Reads a StatefulSet.

use serde::{Deserialize, Serialize};

use super::claim::{ClaimManifest, non_empty};
use super::pod::PodManifest;
use crate::manifest::{Integer, LabelSelector, Manifest, Meta, Text, or_default};
use crate::placement::model::{
    ControllerRef, FixedFields, Key, Name, Object, SetUpdate, Shared, StatefulSet, Workload,
};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StatefulSetManifest {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: Option<Integer<u32>>,
    ordinals: Option<Numbering>,
    selector: Option<LabelSelector>,
    service_name: Option<Text>,
    pod_management_policy: Option<Text>,
    #[serde(deserialize_with = "or_default")]
    template: PodManifest,
    #[serde(deserialize_with = "or_default")]
    volume_claim_templates: Vec<ClaimManifest>,
    update_strategy: Option<Strategy>,
    #[serde(skip_serializing)]
    persistent_volume_claim_retention_policy: Option<Retention>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Strategy {
    rolling_update: Option<RollingUpdate>,
}

#[derive(Serialize, Deserialize)]
struct RollingUpdate {
    partition: Option<Integer<u32>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Retention {
    when_scaled: Option<Text>,
}

/// A StatefulSet's `spec.ordinals`.
#[derive(Serialize, Deserialize)]
struct Numbering {
    start: Option<Integer<u32>>,
}

impl StatefulSetManifest {
    /// The set with how it is updated, for the manifests of a plan.
    pub fn workload(&self, key: &Key) -> Workload {
        let retention = self.spec.persistent_volume_claim_retention_policy.as_ref();
        let update = SetUpdate {
            keeps_count: self.spec.replicas.is_none(),
            erases_scaled: retention.is_some_and(|it| it.when_scaled.as_deref() == Some("Delete")),
        };
        Workload::Set(self.set(key), update)
    }

    fn set(&self, key: &Key) -> StatefulSet {
        let start = self.spec.ordinals.as_ref().and_then(|it| it.start).map_or(0, |it| it.0.into());
        let replicas = self.spec.replicas.map_or(1, |it| it.0.into());
        let partition = self.spec.update_strategy.as_ref().and_then(|it| it.rolling_update.as_ref()?.partition);
        let claims = || self.spec.volume_claim_templates.iter();
        StatefulSet {
            ordinals: start..start + if self.metadata.deletion_timestamp.is_some() { 0 } else { replicas },
            template: self.spec.template.template(
                ControllerRef::STATEFUL_SET,
                key,
                &Vec::from_iter(claims().map(|it| &it.meta().name)),
            ),
            claims: claims().map(|it| ((&it.meta().name).into(), it.spec(&key.namespace))).collect(),
            partition: partition.map_or(0, |it| it.0),
            is_replicated: self.metadata.is_replicated(),
            fixed: Shared::new(FixedFields {
                selector: self.spec.selector.as_ref().map(LabelSelector::reduce),
                service_name: self.spec.service_name.as_ref().map(Name::from),
                pod_management_policy: non_empty(self.spec.pod_management_policy.as_ref()),
                claim_labels: claims().map(|it| it.meta().labels()).collect(),
            }),
        }
    }
}

impl Manifest for StatefulSetManifest {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, key: &Key) -> Object {
        Object::StatefulSet(self.set(key))
    }

    fn redact(&mut self) {
        self.spec.template.redact();
    }
}
