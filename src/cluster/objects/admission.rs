//! Reads a ResourceQuota, a LimitRange, a RuntimeClass and a PriorityClass.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::rules::{TolerationManifest, node_selector};
use crate::manifest::{Flag, Integer, Manifest, Meta, ResourceList, Text, TextMap, is_default, or_default};
use crate::placement::model::{
    Key, LimitRangeItem, Name, Object, Operator, PriorityClass, Requirement, ResourceQuota, RuntimeClass,
};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct QuotaManifest {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: QuotaSpec,
    #[serde(deserialize_with = "or_default")]
    status: QuotaStatus,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct QuotaSpec {
    hard: Option<ResourceList>,
    #[serde(deserialize_with = "or_default")]
    scopes: Vec<Text>,
    scope_selector: Option<ScopeSelector>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct QuotaStatus {
    hard: Option<ResourceList>,
    #[serde(deserialize_with = "or_default")]
    used: ResourceList,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    #[serde(deserialize_with = "or_default")]
    match_expressions: Vec<ScopeExpression>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ScopeExpression {
    scope_name: Text,
    operator: Operator,
    #[serde(default, deserialize_with = "or_default")]
    values: Vec<Text>,
}

impl Manifest for QuotaManifest {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, _: &Key) -> Object {
        let Self { spec, status, .. } = self;
        let named = |scope: &Text| Requirement { key: scope.into(), operator: Operator::Exists, values: Vec::new() };
        let selected = spec.scope_selector.iter().flat_map(|it| &it.match_expressions).map(|it| Requirement {
            key: (&it.scope_name).into(),
            operator: it.operator,
            values: it.values.iter().map(Name::from).collect(),
        });
        Object::ResourceQuota(ResourceQuota {
            // Admission goes by the status, which follows the spec in a moment.
            hard: spec.hard.as_ref().or(status.hard.as_ref()).map(ResourceList::to_map).unwrap_or_default(),
            used: status.used.to_map(),
            scopes: spec.scopes.iter().map(named).chain(selected).collect(),
        })
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LimitRangeManifest {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: LimitRangeSpec,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct LimitRangeSpec {
    #[serde(deserialize_with = "or_default")]
    limits: Vec<Item>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Item {
    r#type: Text,
    min: Option<ResourceList>,
    max: Option<ResourceList>,
    default: Option<ResourceList>,
    default_request: Option<ResourceList>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    max_limit_request_ratio: TextMap,
}

impl Item {
    fn reduce(&self) -> LimitRangeItem {
        // Of each resource, the last list that has it counts.
        let merged = |lists: &[&Option<ResourceList>]| -> BTreeMap<Name, u64> {
            lists.iter().copied().flatten().flat_map(ResourceList::to_map).collect()
        };
        let ratios = self.max_limit_request_ratio.iter();
        LimitRangeItem {
            applies_to: (&self.r#type).into(),
            min: merged(&[&self.min]),
            max: merged(&[&self.max]),
            default_limits: merged(&[&self.max, &self.default]),
            default_requests: merged(&[&self.min, &self.max, &self.default, &self.default_request]),
            max_ratio: ratios
                .filter_map(|(name, ratio)| {
                    Some((name.clone().into(), crate::quantity::parse_thousandths(ratio).ok()?))
                })
                .collect(),
        }
    }
}

impl Manifest for LimitRangeManifest {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, _: &Key) -> Object {
        Object::LimitRange(self.spec.limits.iter().map(Item::reduce).collect())
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RuntimeClassManifest {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    overhead: Overhead,
    #[serde(deserialize_with = "or_default")]
    scheduling: Scheduling,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Overhead {
    #[serde(deserialize_with = "or_default")]
    pod_fixed: ResourceList,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Scheduling {
    #[serde(deserialize_with = "or_default")]
    node_selector: TextMap,
    #[serde(deserialize_with = "or_default")]
    tolerations: Vec<TolerationManifest>,
}

impl Manifest for RuntimeClassManifest {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, _: &Key) -> Object {
        Object::RuntimeClass(RuntimeClass {
            overhead: self.overhead.pod_fixed.iter().collect(),
            node_selector: node_selector(&self.scheduling.node_selector),
            tolerations: self.scheduling.tolerations.iter().map(TolerationManifest::reduce).collect(),
        })
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PriorityClassManifest {
    metadata: Meta,
    value: Integer<i32>,
    preemption_policy: Option<Text>,
    global_default: Option<Flag>,
}

impl Manifest for PriorityClassManifest {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, _: &Key) -> Object {
        Object::PriorityClass(PriorityClass {
            value: self.value.0,
            may_preempt: self.preemption_policy.as_deref() != Some("Never"),
            is_default: self.global_default == Some(Flag(true)),
        })
    }
}
