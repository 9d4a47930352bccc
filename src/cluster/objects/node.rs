//! Reads a Node, a CSINode and a Namespace.

use serde::{Deserialize, Serialize};

use crate::drivers;
use crate::manifest::{Flag, Integer, Manifest, Meta, ResourceList, Text, is_default, or_default};
use crate::placement::model::{
    Autoscalers, Key, MinorVersion, NAMESPACE_NAME, NODE_NAME, Name, Node, NodeDriver, NodeMarks, Object, Shared,
    Taint, Time,
};

/// Lists the marks against scale-down that Berth has set, with commas between them.
pub const KEPT_ANNOTATION: &str = "berth.scheduler/kept";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeManifest {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    status: Status,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[serde(deserialize_with = "or_default")]
    declared_features: Vec<Text>,
    #[serde(deserialize_with = "or_default")]
    allocatable: ResourceList,
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<Condition>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    node_info: NodeInfo,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    kubelet_version: Text,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: Text,
    status: Text,
    last_transition_time: Option<Time>,
}

impl Condition {
    fn is_not_ready(&self) -> bool {
        &*self.r#type == "Ready" && !self.status.eq_ignore_ascii_case("True")
    }

    /// Whether the condition says that the kubelet has stopped reporting.
    fn is_silence(&self) -> bool {
        &*self.r#type == "Ready" && &*self.status == "Unknown"
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(deserialize_with = "or_default")]
    taints: Vec<TaintManifest>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    unschedulable: Flag,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct TaintManifest {
    key: Text,
    value: Text,
    effect: Text,
}

impl NodeManifest {
    /// The autoscalers' marks against scale-down that the node has, and which of them Berth has set.
    fn marks(&self) -> NodeMarks {
        let annotation = |key: &str| self.metadata.annotation(key).map_or("", |value| &**value);
        NodeMarks {
            present: Autoscalers::matching(|it| annotation(it.mark()) == "true"),
            own: Autoscalers::matching(|it| annotation(KEPT_ANNOTATION).split(',').any(|mark| mark == it.mark())),
        }
    }

    /// Whether the control plane has stopped hearing from the node.
    pub fn is_unreachable(&self) -> bool {
        self.status.conditions.iter().any(Condition::is_silence)
            || self.spec.taints.iter().any(|taint| &*taint.key == "node.kubernetes.io/unreachable")
    }
}

impl Manifest for NodeManifest {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, key: &Key) -> Object {
        let labels = self.metadata.labels.iter().map(|(key, value)| (Name::from(key.clone()), Name::from(value)));
        let taints = |effects: &'static [&str]| {
            let with_effect = self.spec.taints.iter().filter(move |taint| effects.contains(&&*taint.effect));
            with_effect.map(|it| Taint {
                key: (&it.key).into(),
                value: (&it.value).into(),
                effect: (&it.effect).into(),
            })
        };
        let not_ready = self.status.conditions.iter().find(|condition| condition.is_not_ready());
        let stated_as_zero = self.status.allocatable.iter().filter(|(_, amount)| *amount == 0);
        let node = Node {
            name: key.name.clone(),
            labels: labels
                .filter(|(key, _)| *key != *NODE_NAME)
                .chain([(NODE_NAME.clone(), key.name.clone())])
                .collect(),
            taints: taints(&["NoSchedule", "NoExecute"]).collect(),
            soft_taints: taints(&["PreferNoSchedule"]).collect(),
            cordoned: self.spec.unschedulable.0,
            unreachable: self.is_unreachable(),
            not_ready_since: not_ready.map(|condition| condition.last_transition_time.unwrap_or(Time::NEVER)),
            created: self.metadata.creation_timestamp.unwrap_or_default(),
            marks: self.marks(),
            allocatable: self.status.allocatable.iter().collect(),
            zero_allocatable: Shared::new(stated_as_zero.map(|(resource, _)| resource.into()).collect()),
            kubelet_version: MinorVersion::parse(&self.status.node_info.kubelet_version),
            features: Shared::new(self.status.declared_features.iter().map(Name::from).collect()),
        };
        Object::Node(node, drivers::ALL.iter().flat_map(|driver| driver.node_reports(&self.metadata)).collect())
    }

    fn redact(&mut self) {
        self.status.conditions.retain(Condition::is_not_ready);
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NamespaceManifest {
    metadata: Meta,
}

impl Manifest for NamespaceManifest {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, key: &Key) -> Object {
        let own = self.metadata.labels.iter().map(|(key, value)| (key.as_str(), &**value));
        Object::Namespace(own.chain([(NAMESPACE_NAME, &*key.name)]).collect())
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CsiNodeManifest {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: Registrations,
}

/// A CSINode's spec: the CSI drivers that have registered on the node.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Registrations {
    #[serde(deserialize_with = "or_default")]
    drivers: Vec<Registration>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Registration {
    name: Text,
    allocatable: Option<VolumeCount>,
    #[serde(deserialize_with = "or_default")]
    topology_keys: Vec<Text>,
}

#[derive(Serialize, Deserialize)]
struct VolumeCount {
    count: Option<Integer<u32>>,
}

impl Manifest for CsiNodeManifest {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, _: &Key) -> Object {
        let drivers = self.spec.drivers.iter().map(|it| NodeDriver {
            name: (&it.name).into(),
            max_volumes: it.allocatable.as_ref().and_then(|allocatable| Some(allocatable.count?.0)),
            topology_keys: it.topology_keys.iter().map(Name::from).collect(),
        });
        Object::Registered(Shared::new(drivers.collect()))
    }
}
