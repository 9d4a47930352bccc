use serde::{Deserialize, Serialize};

use super::claim::{ClaimManifest, non_empty};
use super::requests::{Container, ContainerStatus, Resources, Sources};
use crate::manifest::{
    Flag, Integer, LabelSelector, Manifest, Meta, NodeSelector, ResourceList, Text, TextMap, is_default, or_default,
};
use crate::placement::model::{
    ClaimUse, HoldNote, Key, Mark, NO_SUCH_NODE, Name, Object, Operator, Pending, Pod, Requests, Requirement, Rules,
    Selector, Shared, Spread, Term, Toleration,
};

pub const HOLD_ANNOTATION: &str = "berth.scheduler/hold";
pub const RETRY_ANNOTATION: &str = "berth.scheduler/retry";
const GANG_LABELS: [&str; 2] = ["scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io"];
const MAX_MESSAGE: usize = 2048;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PodManifest {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
    #[serde(deserialize_with = "or_default")]
    status: Status,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<Text>,
    scheduler_name: Option<Text>,
    priority: Option<Integer<i32>>,
    priority_class_name: Option<Text>,
    preemption_policy: Option<Text>,
    #[serde(deserialize_with = "or_default")]
    scheduling_gates: Vec<Gate>,
    scheduling_group: Option<SchedulingGroup>,
    restart_policy: Option<Text>,
    #[serde(deserialize_with = "or_default")]
    containers: Vec<Container>,
    #[serde(deserialize_with = "or_default")]
    init_containers: Vec<Container>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    resources: Resources,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    overhead: ResourceList,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    host_network: Flag,
    #[serde(deserialize_with = "or_default")]
    volumes: Vec<PodVolume>,
    affinity: Option<Affinity>,
    #[serde(deserialize_with = "or_default")]
    topology_spread_constraints: Vec<Constraint>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    node_selector: TextMap,
    #[serde(deserialize_with = "or_default")]
    tolerations: Vec<TolerationManifest>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Gate {
    name: Text,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SchedulingGroup {
    pod_group_name: Option<Text>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodVolume {
    name: Text,
    persistent_volume_claim: Option<ByName>,
    ephemeral: Option<Ephemeral>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ByName {
    claim_name: Text,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Ephemeral {
    volume_claim_template: Box<ClaimManifest>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Affinity {
    node_affinity: Option<NodeAffinity>,
    pod_anti_affinity: Option<AntiAffinity>,
}

#[derive(Serialize, Deserialize)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeSelector>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct AntiAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution", deserialize_with = "or_default")]
    required: Vec<TermManifest>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution", deserialize_with = "or_default")]
    preferred: Vec<Weighted>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Weighted {
    weight: Integer<u8>,
    pod_affinity_term: TermManifest,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TermManifest {
    topology_key: Text,
    label_selector: Option<LabelSelector>,
    #[serde(deserialize_with = "or_default")]
    namespaces: Vec<Text>,
    namespace_selector: Option<LabelSelector>,
    #[serde(deserialize_with = "or_default")]
    match_label_keys: Vec<Text>,
    #[serde(deserialize_with = "or_default")]
    mismatch_label_keys: Vec<Text>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Constraint {
    topology_key: Text,
    max_skew: Option<Integer<i32>>,
    min_domains: Option<Integer<u32>>,
    when_unsatisfiable: Option<Text>,
    label_selector: Option<LabelSelector>,
    #[serde(deserialize_with = "or_default")]
    match_label_keys: Vec<Text>,
    node_affinity_policy: Option<Text>,
    node_taints_policy: Option<Text>,
}

#[derive(Serialize, Deserialize)]
struct TolerationManifest {
    key: Option<Text>,
    operator: Option<Text>,
    value: Option<Text>,
    effect: Option<Text>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: Option<Text>,
    nominated_node_name: Option<Text>,
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<Condition>,
    #[serde(deserialize_with = "or_default")]
    container_statuses: Vec<ContainerStatus>,
    #[serde(deserialize_with = "or_default")]
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: Text,
    status: Text,
    #[serde(skip_serializing_if = "is_default")]
    reason: Text,
    message: Text,
}

impl Condition {
    fn is_failed_scheduling(&self) -> bool {
        &*self.r#type == "PodScheduled" && self.status.eq_ignore_ascii_case("False")
    }

    fn is_infeasible_resize(&self) -> bool {
        &*self.r#type == "PodResizePending" && &*self.reason == "Infeasible"
    }
}

impl PodManifest {
    pub fn pod(&self, key: &Key) -> Pod {
        let (meta, spec, status) = (&self.metadata, &self.spec, &self.status);
        let claim_of = |volume: &PodVolume| match (&volume.persistent_volume_claim, &volume.ephemeral) {
            (Some(claim), _) => Some(ClaimUse { name: (&claim.claim_name).into(), template: None }),
            (None, Some(ephemeral)) => Some(ClaimUse {
                name: format!("{}-{}", key.name, &*volume.name).as_str().into(),
                template: Some(ephemeral.volume_claim_template.spec(&key.namespace)),
            }),
            (None, None) => None,
        };
        let claims: Box<[ClaimUse]> = spec.volumes.iter().filter_map(claim_of).collect();
        let node = non_empty(spec.node_name.as_ref());
        let pending = node.is_none().then(|| Pending {
            version: meta.version(),
            nominated: non_empty(status.nominated_node_name.as_ref()),
            failure: (status.conditions.iter().find(|it| it.is_failed_scheduling()))
                .map(|condition| crate::text::abridge(&condition.message, MAX_MESSAGE).into()),
            gang: self.gang(),
            gated: !spec.scheduling_gates.is_empty(),
            note: meta.annotation(HOLD_ANNOTATION).and_then(|text| HoldNote::parse(text)).map(Box::new),
        });
        Pod {
            key: key.clone(),
            uid: meta.uid(key),
            labels: meta.labels(),
            node,
            priority: spec.priority.map_or(0, |it| it.0),
            priority_class: non_empty(spec.priority_class_name.as_ref()),
            may_preempt: spec.preemption_policy.as_deref() != Some("Never"),
            terminating: meta.deletion_timestamp.is_some(),
            finished: matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")),
            runs_once: matches!(spec.restart_policy.as_deref(), Some("Never" | "OnFailure")),
            controller: meta.controller(),
            mark: self.mark().map(Box::new),
            scheduler: spec.scheduler_name.as_deref().unwrap_or("default-scheduler").into(),
            requests: Shared::new(self.requests()),
            rules: if claims.is_empty() { Shared::default() } else { Shared::new(self.rules()) },
            claims,
            pending: pending.map(Box::new),
        }
    }

    fn gang(&self) -> Option<Name> {
        let of_spec = self.spec.scheduling_group.as_ref().and_then(|group| group.pod_group_name.as_ref());
        [of_spec].into_iter().chain(GANG_LABELS.map(|label| self.metadata.labels.get(label))).find_map(non_empty)
    }

    fn mark(&self) -> Option<Mark> {
        let is_nominated = self.status.nominated_node_name.as_deref() == Some(NO_SUCH_NODE);
        let mark = Mark { nominated_at: is_nominated.then(|| self.metadata.version()) };
        (is_nominated || self.metadata.annotation(RETRY_ANNOTATION).is_some()).then_some(mark)
    }

    fn requests(&self) -> Requests {
        let (spec, status) = (&self.spec, &self.status);
        let statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
        let sources = Sources {
            containers: &spec.containers,
            init_containers: &spec.init_containers,
            statuses: statuses.map(|it| (&*it.name, it)).collect(),
            pod_level: &spec.resources,
            overhead: &spec.overhead,
            host_network: spec.host_network.0,
            resize_is_infeasible: status.conditions.iter().any(Condition::is_infeasible_resize),
        };
        sources.requests()
    }

    fn rules(&self) -> Rules {
        let spec = &self.spec;
        let anti = spec.affinity.as_ref().and_then(|affinity| affinity.pod_anti_affinity.as_ref());
        let required = anti.into_iter().flat_map(|anti| &anti.required).map(|term| (term, None));
        let preferred =
            anti.into_iter().flat_map(|anti| &anti.preferred).map(|it| (&it.pod_affinity_term, Some(it.weight.0)));
        let term = |(term, weight): (&TermManifest, _)| {
            Some(Term {
                topology_key: (&term.topology_key).into(),
                selector: self.selector(
                    term.label_selector.as_ref()?,
                    &term.match_label_keys,
                    &term.mismatch_label_keys,
                ),
                namespaces: term.namespaces.iter().map(Name::from).collect(),
                namespace_selector: term.namespace_selector.as_ref().map(LabelSelector::reduce),
                weight,
            })
        };
        let spread = |it: &Constraint| Spread {
            topology_key: (&it.topology_key).into(),
            selector: it.label_selector.as_ref().map(|selector| self.selector(selector, &it.match_label_keys, &[])),
            max_skew: it.max_skew.map_or(1, |it| it.0).into(),
            min_domains: it.min_domains.map_or(1, |it| it.0) as usize,
            required: it.when_unsatisfiable.as_deref() != Some("ScheduleAnyway"),
            honours_affinity: it.node_affinity_policy.as_deref() != Some("Ignore"),
            honours_taints: it.node_taints_policy.as_deref() == Some("Honor"),
        };
        let toleration = |it: &TolerationManifest| Toleration {
            key: non_empty(it.key.as_ref()),
            operator: match it.operator.as_deref() {
                Some("Exists") => Operator::Exists,
                Some("Gt") => Operator::Gt,
                Some("Lt") => Operator::Lt,
                _ => Operator::In,
            },
            value: it.value.as_deref().unwrap_or("").into(),
            effect: non_empty(it.effect.as_ref()),
        };
        Rules {
            anti_affinity: Shared::new(required.chain(preferred).filter_map(term).collect()),
            spread: spec.topology_spread_constraints.iter().map(spread).collect(),
            node_selector: spec
                .node_selector
                .iter()
                .map(|(key, value)| Requirement::equals(key.clone(), value))
                .collect(),
            node_affinity: spec
                .affinity
                .as_ref()
                .and_then(|it| it.node_affinity.as_ref()?.required.as_ref())
                .map(NodeSelector::reduce),
            tolerations: spec.tolerations.iter().map(toleration).collect(),
        }
    }

    /// Adds the pod's own values of `matchLabelKeys` and `mismatchLabelKeys`. Newer API servers do that when the pod
    /// is created; their value stands, even if the pod has been relabelled since.
    fn selector(&self, selector: &LabelSelector, same: &[Text], different: &[Text]) -> Selector {
        let stated: Vec<Requirement> = selector.requirements().collect();
        let keys = same.iter().map(|key| (key, Operator::In)).chain(different.iter().map(|key| (key, Operator::NotIn)));
        let merged = |key: &Text, operator| {
            stated.iter().any(|it| *it.key == **key && it.operator == operator && it.values.len() == 1)
        };
        let added = keys.filter(|(key, operator)| !merged(key, *operator)).filter_map(|(key, operator)| {
            Some(Requirement { operator, ..Requirement::equals(key, self.metadata.labels.get(&**key)?) })
        });
        added.chain(stated.iter().cloned()).collect()
    }
}

impl Manifest for PodManifest {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, key: &Key) -> Object {
        Object::Pod(self.pod(key))
    }

    fn redact(&mut self) {
        self.spec.volumes.retain(|volume| volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some());
        self.status.conditions.retain(|it| it.is_failed_scheduling() || it.is_infeasible_resize());
    }
}
