//! CloudNativePG's `Cluster` and `Pooler`.
//!
//! It mirrors `createClusterPodSpec`, `CreateAffinitySection` and `getExpectedPVCsFromCluster`, CloudNativePG 1.30.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{keep_apart, merge, push, spec_of};
use crate::answers::plan::manifests::{Document, Manifests};
use crate::manifest::{Flag, Integer, Text};
use crate::placement::index::HOSTNAME;
use crate::placement::model::{ClaimPattern, Instances, Key, Origin, Unknown, Workload};

const FIELDS: [&str; 10] = [
    "affinity",
    "instances",
    "nodeSelector",
    "podAntiAffinityType",
    "resources",
    "schedulerName",
    "storage",
    "tablespaces",
    "topologyKey",
    "walStorage",
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Cluster {
    instances: Option<Integer<u32>>,
    storage: Storage,
    wal_storage: Option<Storage>,
    tablespaces: Vec<Tablespace>,
    ephemeral_volume_source: Option<Value>,
    resources: Value,
    affinity: Affinity,
    topology_spread_constraints: Value,
    priority_class_name: Value,
    scheduler_name: Value,
    inherited_metadata: Value,
    bootstrap: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Storage {
    size: Value,
    storage_class: Value,
    pvc_template: Value,
    #[serde(rename = "resizeInUseVolumes")]
    _resizes: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tablespace {
    name: Text,
    storage: Storage,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    enable_pod_anti_affinity: Option<Flag>,
    pod_anti_affinity_type: Text,
    topology_key: Text,
    node_selector: Value,
    node_affinity: Value,
    tolerations: Value,
    additional_pod_affinity: Value,
    additional_pod_anti_affinity: Value,
}

/// Where the first instance of a recovered cluster gets each of its volumes from.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Snapshots {
    storage: Option<Snapshot>,
    wal_storage: Option<Snapshot>,
    tablespace_storage: BTreeMap<Text, Snapshot>,
}

#[derive(Deserialize)]
struct Snapshot {
    name: Text,
}

pub fn read_cluster(all: &mut Manifests, document: &Document<'_>) -> Result<(), String> {
    let Document { key, metadata, .. } = document;
    let cluster: Cluster = spec_of(document, &FIELDS)?;
    if metadata.annotations.get("cnpg.io/hibernation").is_some_and(|it| &**it == "on") {
        return Ok(());
    }
    if metadata.annotations.contains_key("cnpg.io/podPatch") {
        let reason =
            format!("Cluster {key} has the annotation cnpg.io/podPatch, which may change anything in its pods.");
        all.unknowns.insert(Unknown::new("UnjudgedField", "Cluster/podPatch", reason));
    }
    let instances = Instances {
        template: all.template(&cluster.pod(&key.name), ("postgresql.cnpg.io", "Cluster"), key)?,
        count: cluster.instances.map_or(1, |count| count.0),
        first_number: 1,
        claims: cluster.claims(all, key)?,
        erases_scaled: true,
        refuses_shrinking: true,
        refuses_other_class: false,
        lacks_rules_of: None,
    };
    all.add_workload(document.kind, key, Workload::Instances(instances));
    Ok(())
}

impl Cluster {
    fn pod(&self, name: &str) -> Value {
        let Self { affinity, resources, .. } = self;
        let mut pod = json!({
            "metadata": {"labels": self.inherited_metadata.get("labels")},
            "spec": {
                "containers": [{"name": "postgres", "resources": resources}],
                "initContainers": [{"name": "bootstrap-controller", "resources": resources}],
                "nodeSelector": affinity.node_selector,
                "tolerations": affinity.tolerations,
                "affinity": {
                    "nodeAffinity": affinity.node_affinity,
                    "podAffinity": affinity.additional_pod_affinity,
                    "podAntiAffinity": affinity.additional_pod_anti_affinity,
                },
                "topologySpreadConstraints": self.topology_spread_constraints,
                "priorityClassName": self.priority_class_name,
                "schedulerName": self.scheduler_name,
            },
        });
        let labels = json!({
            "cnpg.io/cluster": name,
            "cnpg.io/podRole": "instance",
            "app.kubernetes.io/name": "postgresql",
            "app.kubernetes.io/instance": name,
        });
        merge(&mut pod, json!({"metadata": {"labels": labels}}));
        if affinity.enable_pod_anti_affinity != Some(Flag(false)) {
            let instances = json!({"matchLabels": {"cnpg.io/cluster": name, "cnpg.io/podRole": "instance"}});
            let topology_key = if affinity.topology_key.is_empty() { &**HOSTNAME } else { &*affinity.topology_key };
            keep_apart(&mut pod, &instances, topology_key, &*affinity.pod_anti_affinity_type == "required");
        }
        if let Some(source) = &self.ephemeral_volume_source {
            push(&mut pod, "/spec/volumes", json!({"name": "scratch-data", "ephemeral": source}));
        }
        pod
    }

    fn claims(&self, all: &Manifests, cluster: &Key) -> Result<Vec<ClaimPattern>, String> {
        let snapshots = self.bootstrap.pointer("/recovery/volumeSnapshots").map(Snapshots::deserialize).transpose();
        let snapshots = snapshots.map_err(|error| format!("spec.bootstrap: {error}"))?.unwrap_or_default();
        let mut volumes = vec![(String::new(), &self.storage, snapshots.storage.as_ref())];
        volumes.extend(self.wal_storage.iter().map(|storage| ("-wal".into(), storage, snapshots.wal_storage.as_ref())));
        for Tablespace { name, storage } in &self.tablespaces {
            let stem = name.strip_prefix('_').map_or_else(|| name.to_string(), |rest| format!("1{rest}"));
            let suffix = format!("-tbs-{}", stem.replace(['_', '$'], "-").to_lowercase());
            volumes.push((suffix, storage, snapshots.tablespace_storage.get(name)));
        }
        let pattern = |(suffix, storage, snapshot): (String, &Storage, Option<&Snapshot>)| {
            let mut spec = json!({"accessModes": ["ReadWriteOnce"]});
            merge(&mut spec, storage.pvc_template.clone());
            merge(&mut spec, json!({"storageClassName": storage.storage_class}));
            if !storage.size.is_null() {
                merge(&mut spec, json!({"resources": {"requests": {"storage": storage.size}}}));
            }
            let first_origin = snapshot.map(|snapshot| Origin::Snapshot(cluster.sibling(&(&snapshot.name).into())));
            Ok(ClaimPattern { first_origin, ..all.claim_pattern(String::new(), suffix, &spec, &cluster.namespace)? })
        };
        volumes.into_iter().map(pattern).collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pooler {
    instances: Option<Integer<u32>>,
    template: Value,
}

pub fn read_pooler(all: &mut Manifests, document: &Document<'_>) -> Result<(), String> {
    let Pooler { instances, template } = spec_of(document, &["instances", "template"])?;
    let labels = json!({"cnpg.io/poolerName": document.key.name});
    let mut pod = json!({"spec": {"containers": []}});
    merge(&mut pod, template);
    if pod.pointer("/spec/containers/0").is_none() {
        push(&mut pod, "/spec/containers", json!({"name": "pgbouncer"}));
    }
    all.add_deployment(&document.key, instances.map_or(1, |count| count.0), &labels, pod)
}
