//! Strimzi's `KafkaNodePool`, and the `Kafka` that its pools belong to.
//!
//! It mirrors `KafkaPool.fromCrd`, `KafkaCluster.generatePodSets` and `PersistentVolumeClaimUtils`, Strimzi 1.2. Releases
//! up to 0.45 may also have ZooKeeper, and brokers without a pool.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{merge, require_of_node, spec_of};
use crate::answers::plan::manifests::{Document, Manifests};
use crate::manifest::{Flag, Integer, Text};
use crate::placement::model::{Instances, Key, Name, Unknown, Workload};

const CLUSTER_LABEL: &str = "strimzi.io/cluster";
const FIELDS: [&str; 4] = ["replicas", "resources", "storage", "template"];

/// The Kafkas and the pools of all manifests.
#[derive(Default)]
pub struct KafkaResources {
    kafkas: BTreeMap<Key, Kafka>,
    /// By their Kafka, and then by name.
    pools: BTreeMap<Key, BTreeMap<Name, Nodes>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Kafka {
    kafka: Nodes,
    zookeeper: Option<Nodes>,
    entity_operator: Option<Component>,
    cruise_control: Option<Component>,
    kafka_exporter: Option<Component>,
    /// The manifests have only its pools.
    #[serde(skip)]
    is_missing: bool,
}

/// A pool's spec, or the part of a Kafka's that has the same fields.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Nodes {
    replicas: Option<Integer<u32>>,
    roles: Vec<Text>,
    storage: Option<Storage>,
    resources: Value,
    template: Value,
    rack: Value,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Storage {
    r#type: Text,
    id: Option<Integer<u32>>,
    size: Value,
    class: Value,
    selector: Option<Value>,
    volume_attributes_class: Value,
    delete_claim: Flag,
    overrides: Vec<Value>,
    volumes: Vec<Storage>,
    storage_class: Option<Value>,
}

/// A Deployment of one pod beside the brokers.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Component {
    resources: Value,
    template: Value,
    topic_operator: Option<Value>,
    user_operator: Option<Value>,
}

pub fn read_kafka(all: &mut Manifests, document: &Document<'_>) -> Result<(), String> {
    all.kafka.kafkas.insert(document.key.clone(), spec_of(document, &FIELDS)?);
    Ok(())
}

pub fn read_node_pool(all: &mut Manifests, document: &Document<'_>) -> Result<(), String> {
    let Document { key, metadata, .. } = document;
    let kafka = metadata.labels.get(CLUSTER_LABEL).ok_or(format!("the label {CLUSTER_LABEL} is missing"))?;
    let pool: Nodes = spec_of(document, &FIELDS)?;
    if pool.replicas.is_none() || pool.storage.is_none() {
        return Err("spec.replicas or spec.storage is missing".into());
    }
    all.kafka.pools.entry(key.sibling(&kafka.into())).or_default().insert(key.name.clone(), pool);
    Ok(())
}

impl KafkaResources {
    pub fn add_to(mut self, all: &mut Manifests) -> Result<(), String> {
        for key in self.pools.keys().filter(|key| !self.kafkas.contains_key(key)).cloned().collect_vec() {
            all.notes
                .insert(format!("Kafka {key} is not in the manifests, so its pools get no rack or template from it."));
            self.kafkas.insert(key, Kafka { is_missing: true, ..Kafka::default() });
        }
        for (key, kafka) in self.kafkas {
            let pools = self.pools.remove(&key).unwrap_or_default();
            kafka.add_to(all, &key, pools).map_err(|error| format!("in Kafka {key} or its pools, {error}"))?;
        }
        Ok(())
    }
}

impl Kafka {
    fn add_to(&self, all: &mut Manifests, key: &Key, mut pools: BTreeMap<Name, Nodes>) -> Result<(), String> {
        if pools.is_empty() && self.kafka.replicas.is_some() {
            pools.insert("kafka".into(), self.kafka.clone());
        }
        let has_rules = !self.kafka.rack.is_null() || self.kafka.template.get("pod").is_some();
        if pools.is_empty() && has_rules {
            let reason = format!("Kafka {key} has rules for the pods of its pools, which are not in the manifests.");
            all.unknowns.insert(Unknown::new("Incomplete", key, reason));
        }
        // The nodes of all pools are numbered together.
        let mut first_number = 0;
        for (name, pool) in &pools {
            let stem = key.sibling(&format!("{}-{name}", key.name).as_str().into());
            let pod = self.pod_of_pool(&key.name, name, pool);
            first_number += u64::from(pool.add_to(all, &stem, &pod, first_number, self.is_missing.then_some(key))?);
        }
        if let Some(zookeeper) = &self.zookeeper {
            let stem = key.sibling(&format!("{}-zookeeper", key.name).as_str().into());
            let pod = pod_with(&[&zookeeper.resources], zookeeper.template.get("pod"), labels(&key.name, &stem.name));
            zookeeper.add_to(all, &stem, &pod, 0, None)?;
        }
        let components = [
            ("entity-operator", &self.entity_operator),
            ("cruise-control", &self.cruise_control),
            ("kafka-exporter", &self.kafka_exporter),
        ];
        for (suffix, component) in components {
            let Some(Component { resources, template, topic_operator, user_operator }) = component else { continue };
            let operators =
                topic_operator.iter().chain(user_operator).map(|it| it.get("resources").unwrap_or(&Value::Null));
            let containers = if suffix == "entity-operator" { operators.collect() } else { vec![resources] };
            let name = key.sibling(&format!("{}-{suffix}", key.name).as_str().into());
            let own = labels(&key.name, &name.name);
            if !containers.is_empty() {
                all.add_deployment(&name, 1, &own, pod_with(&containers, template.get("pod"), own.clone()))?;
            }
        }
        Ok(())
    }

    /// A pool has the Kafka's pod template unless it has its own. The same goes for resources, which a Kafka can state
    /// only up to 0.51.
    fn pod_of_pool(&self, kafka: &str, name: &str, pool: &Nodes) -> Value {
        let resources = if pool.resources.is_null() { &self.kafka.resources } else { &pool.resources };
        let has_role = |role: &str| pool.roles.iter().any(|own| **own == *role);
        let is_broker = pool.roles.is_empty() || has_role("broker");
        let mut own = labels(kafka, &format!("{kafka}-kafka"));
        let of_pool = json!({
            "strimzi.io/pool-name": name,
            "strimzi.io/component-type": "kafka",
            "strimzi.io/broker-role": is_broker.to_string(),
            "strimzi.io/controller-role": has_role("controller").to_string(),
            "app.kubernetes.io/name": "kafka",
            "app.kubernetes.io/instance": kafka,
        });
        merge(&mut own, of_pool);
        let mut pod = pod_with(&[resources], pool.template.get("pod").or(self.kafka.template.get("pod")), own);
        if is_broker && let Some(key) = self.kafka.rack.get("topologyKey") {
            require_of_node(&mut pod, &json!({"key": key, "operator": "Exists"}));
        }
        pod
    }
}

impl Nodes {
    /// Adds the pods `STEM-NUMBER` with their claims, and returns how many they are.
    fn add_to(
        &self,
        all: &mut Manifests,
        stem: &Key,
        pod: &Value,
        first_number: u64,
        lacks_rules_of: Option<&Key>,
    ) -> Result<u32, String> {
        let storage = self.storage.clone().unwrap_or_default();
        let is_jbod = &*storage.r#type == "jbod";
        let volumes = if is_jbod { storage.volumes } else { vec![storage] };
        let mut claims = Vec::new();
        for volume in &volumes {
            match &*volume.r#type {
                "ephemeral" => continue,
                "persistent-claim" if volume.storage_class.is_none() => {}
                "persistent-claim" => {
                    return Err("storage.storageClass is an unknown field; did you mean \"class\"?".into());
                }
                _ => return Err("storage.type is not ephemeral, persistent-claim or jbod".into()),
            }
            if !volume.overrides.is_empty() {
                let reason = format!("The storage of {stem} has overrides, which only Strimzi up to 0.45 follows.");
                all.unknowns.insert(Unknown::new("UnjudgedField", "KafkaNodePool/overrides", reason));
            }
            let spec = json!({
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": volume.class,
                "volumeAttributesClassName": volume.volume_attributes_class,
                "selector": volume.selector.as_ref().map(|labels| json!({"matchLabels": labels})),
                "resources": {"requests": {"storage": volume.size}},
            });
            let prefix = if is_jbod { format!("data-{}-", volume.id.unwrap_or_default().0) } else { "data-".into() };
            claims.push(all.claim_pattern(prefix, String::new(), &spec, &stem.namespace)?);
        }
        let count = self.replicas.map_or(0, |count| count.0);
        let instances = Instances {
            template: all.template(pod, ("core.strimzi.io", "StrimziPodSet"), stem)?,
            count,
            first_number,
            claims,
            erases_scaled: volumes.iter().all(|volume| volume.delete_claim.0),
            refuses_shrinking: false,
            refuses_other_class: false,
            lacks_rules_of: lacks_rules_of.cloned(),
        };
        all.add_workload("KafkaNodePool", stem, Workload::Instances(instances));
        Ok(count)
    }
}

fn labels(kafka: &str, name: &str) -> Value {
    json!({CLUSTER_LABEL: kafka, "strimzi.io/name": name, "strimzi.io/kind": "Kafka"})
}

/// A pod with one container for each of `resources`. `template` is a `template.pod` of Strimzi's.
fn pod_with(resources: &[&Value], template: Option<&Value>, labels: Value) -> Value {
    let containers = resources
        .iter()
        .enumerate()
        .map(|(number, it)| json!({"name": format!("container-{number}"), "resources": it}));
    let mut pod = json!({"metadata": {"labels": template.and_then(|it| it.pointer("/metadata/labels"))}});
    merge(&mut pod, json!({"metadata": {"labels": labels}, "spec": {"containers": containers.collect_vec()}}));
    for field in
        ["affinity", "tolerations", "topologySpreadConstraints", "priorityClassName", "schedulerName", "volumes"]
    {
        merge(&mut pod, json!({"spec": {field: template.and_then(|it| it.get(field))}}));
    }
    pod
}
