//! ECK's `Elasticsearch` and `Kibana`.
//!
//! It mirrors `BuildPodTemplateSpec`, `AppendDefaultPVCs` and `zoneAwarenessSchedulingDirectives`, ECK 3.5.

use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{keep_apart, merge, push, require_of_node, spec_of};
use crate::answers::plan::manifests::{Document, Manifests};
use crate::manifest::{Integer, Meta, Text};
use crate::placement::index::HOSTNAME;
use crate::placement::model::{Controller, ControllerRef, Instances, Workload};

const CLUSTER_LABEL: &str = "elasticsearch.k8s.elastic.co/cluster-name";
const SET_LABEL: &str = "elasticsearch.k8s.elastic.co/statefulset-name";
const DATA_VOLUME: &str = "elasticsearch-data";
/// What the main container of both kinds requests, unless it states anything.
const DEFAULT_MEMORY: &str = "2Gi";
const FIELDS: [&str; 5] = ["count", "nodeSets", "podTemplate", "volumeClaimTemplates", "zoneAwareness"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Elasticsearch {
    node_sets: Vec<NodeSet>,
    secure_settings: Vec<Value>,
}

/// One node set, or the whole spec of a Kibana.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeSet {
    name: Text,
    count: Integer<u32>,
    pod_template: Value,
    resources: Value,
    volume_claim_templates: Vec<ClaimTemplate>,
    zone_awareness: Option<ZoneAwareness>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimTemplate {
    metadata: Meta,
    spec: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ZoneAwareness {
    topology_key: Option<Text>,
    zones: Vec<Text>,
}

pub fn read_elasticsearch(all: &mut Manifests, document: &Document<'_>) -> Result<(), String> {
    let Document { key, .. } = document;
    let cluster: Elasticsearch = spec_of(document, &FIELDS)?;
    for set in &cluster.node_sets {
        let stem = key.sibling(&format!("{}-es-{}", key.name, &*set.name).as_str().into());
        let pod = cluster.pod_of(set, &key.name, &stem.name);
        let mut template = all.template(&pod, ("", ControllerRef::STATEFUL_SET), &stem)?;
        template.prototype.controller = Controller::StatefulSet;
        let pattern = |name: &str, spec| all.claim_pattern(format!("{name}-"), String::new(), spec, &key.namespace);
        let mut claims: Vec<_> =
            set.volume_claim_templates.iter().map(|it| pattern(&it.metadata.name, &it.spec)).try_collect()?;
        let default_spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        if claims.is_empty() && named(&pod, "/spec/volumes", DATA_VOLUME).is_none() {
            claims.push(pattern(DATA_VOLUME, &default_spec)?);
        }
        let instances = Instances {
            template,
            count: set.count.0,
            first_number: 0,
            claims,
            erases_scaled: true,
            refuses_shrinking: true,
            refuses_other_class: true,
            lacks_rules_of: None,
        };
        all.add_workload("Elasticsearch", &stem, Workload::Instances(instances));
    }
    Ok(())
}

pub fn read_kibana(all: &mut Manifests, document: &Document<'_>) -> Result<(), String> {
    let Document { key, .. } = document;
    let kibana: NodeSet = spec_of(document, &FIELDS)?;
    let labels = json!({"kibana.k8s.elastic.co/name": key.name});
    let deployment = key.sibling(&format!("{}-kb", key.name).as_str().into());
    all.add_deployment(&deployment, kibana.count.0, &labels, kibana.pod_with_container("kibana"))
}

impl Elasticsearch {
    fn pod_of(&self, set: &NodeSet, cluster: &str, set_name: &str) -> Value {
        let selector = json!({CLUSTER_LABEL: cluster, SET_LABEL: set_name});
        let mut pod = json!({"metadata": {"labels": selector}});
        merge(&mut pod, json!({"metadata": {"labels": {"common.k8s.elastic.co/type": "elasticsearch"}}}));
        merge(&mut pod, set.pod_with_container("elasticsearch"));
        add_init_container(&mut pod, "elastic-internal-init-filesystem", "100m", "50Mi");
        if !self.secure_settings.is_empty() {
            add_init_container(&mut pod, "elastic-internal-init-keystore", "500m", "196Mi");
        }
        // An init container without resources gets those of the main container.
        let main = named(&pod, "/spec/containers", "elasticsearch")
            .and_then(|at| pod.pointer(&format!("{at}/resources")).cloned());
        for container in pod.pointer_mut("/spec/initContainers").and_then(Value::as_array_mut).into_iter().flatten() {
            if container.get("resources").is_none() {
                merge(container, json!({"resources": main}));
            }
        }
        if pod.pointer("/spec/affinity").is_none_or(Value::is_null) {
            keep_apart(&mut pod, &json!({"matchLabels": {CLUSTER_LABEL: cluster}}), &HOSTNAME, false);
        }
        match &set.zone_awareness {
            Some(awareness) => awareness.apply(&mut pod, &selector),
            None => {
                if let Some(of_another) = self.node_sets.iter().find_map(|other| other.zone_awareness.as_ref()) {
                    require_of_node(&mut pod, &json!({"key": of_another.key(), "operator": "Exists"}));
                }
            }
        }
        pod
    }
}

impl NodeSet {
    /// The pod template, with the main container and its resources.
    fn pod_with_container(&self, name: &str) -> Value {
        let mut pod = json!({});
        merge(&mut pod, self.pod_template.clone());
        if named(&pod, "/spec/containers", name).is_none() {
            push(&mut pod, "/spec/containers", json!({"name": name}));
        }
        if let Some(container) = named(&pod, "/spec/containers", name).and_then(|at| pod.pointer_mut(&at)) {
            merge(container, json!({"resources": self.resources}));
            if ["/resources/requests", "/resources/limits"].iter().all(|side| container.pointer(side).is_none()) {
                let memory = json!({"memory": DEFAULT_MEMORY});
                merge(container, json!({"resources": {"requests": memory, "limits": memory}}));
            }
        }
        pod
    }
}

impl ZoneAwareness {
    fn key(&self) -> &str {
        self.topology_key.as_deref().unwrap_or("topology.kubernetes.io/zone")
    }

    /// Spreads the node set's pods over the zones, unless the template spreads them over that key already.
    fn apply(&self, pod: &mut Value, selector: &Value) {
        const CONSTRAINTS: &str = "/spec/topologySpreadConstraints";
        let key = self.key();
        let own = json!({"labelSelector": {"matchLabels": selector}});
        let mut stated = pod.pointer_mut(CONSTRAINTS).and_then(Value::as_array_mut).into_iter().flatten();
        match stated.find(|constraint| constraint.get("topologyKey").is_some_and(|it| it == key)) {
            Some(constraint) if constraint.get("labelSelector").is_none() => merge(constraint, own),
            Some(_) => {}
            None => {
                let mut constraint = json!({"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"});
                merge(&mut constraint, own);
                push(pod, CONSTRAINTS, constraint);
            }
        }
        let operator = if self.zones.is_empty() { "Exists" } else { "In" };
        require_of_node(pod, &json!({"key": key, "operator": operator, "values": self.zones}));
    }
}

/// Adds one of the operator's own init containers. If the template has it, resources that are stated there win.
fn add_init_container(pod: &mut Value, name: &str, cpu: &str, memory: &str) {
    let amounts = json!({"cpu": cpu, "memory": memory});
    let own = json!({"name": name, "resources": {"requests": amounts, "limits": amounts}});
    match named(pod, "/spec/initContainers", name).and_then(|at| pod.pointer_mut(&at)) {
        Some(stated) if stated.get("resources").is_none() => merge(stated, own),
        Some(_) => {}
        None => push(pod, "/spec/initContainers", own),
    }
}

/// The JSON pointer of the item with this name, in the list at `list`.
fn named(pod: &Value, list: &str, name: &str) -> Option<String> {
    let items = pod.pointer(list)?.as_array()?;
    let position = items.iter().position(|item| item.get("name").is_some_and(|it| it == name))?;
    Some(format!("{list}/{position}"))
}
