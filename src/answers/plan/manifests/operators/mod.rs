//! Operators' resources. Each file writes out the pods and claims that one operator would make, as their JSON.

pub mod cloudnative_pg;
pub mod eck;
pub mod strimzi;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::strimzi::KafkaResources;
use super::schema::{UnknownField, schema_of};
use super::{Document, Manifests};
use crate::cluster::{ClaimManifest, PodManifest, ReplicatedWorkloadManifest};
use crate::manifest::from_json;
use crate::placement::model::{ClaimPattern, ControllerRef, Key, Name, Shared, Template};

/// Reads a resource's `spec`. It has many more fields than are read, and a release may add any. So a field is refused only
/// if it is nearly one of `read`, or is one that belongs further down.
fn spec_of<T: DeserializeOwned>(document: &Document<'_>, read: &[&str]) -> Result<T, String> {
    let mut object: Value = from_json(document.json)?;
    prune_nulls(&mut object);
    let spec = object.get("spec").ok_or("spec is missing")?;
    let is_root = |path: &serde_ignored::Path<'_>| matches!(path, serde_ignored::Path::Root);
    let mut mistyped = None;
    let mut note = |skipped: serde_ignored::Path<'_>| {
        if let serde_ignored::Path::Map { parent, key } = skipped
            && read.iter().any(|field| resembles(&key, field) || (is_root(parent) && key == *field))
        {
            let parent = format!("spec.{parent}").replace(".?", "");
            mistyped.get_or_insert(UnknownField::new(parent.trim_end_matches('.'), &key, read.iter().copied()));
        }
    };
    let spec = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(spec, &mut note));
    match mistyped {
        Some(field) => Err(field.to_string()),
        None => spec.map_err(|error| crate::text::truncate(&format!("spec.{error}"), 400)),
    }
}

/// Removes the fields that are `null`, as the API server does. Helm renders many.
fn prune_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(prune_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(prune_nulls),
        _ => {}
    }
}

/// Whether `typed` looks like a typo of `known`, without being it.
fn resembles(typed: &str, known: &str) -> bool {
    let is_near = typed.len().abs_diff(known.len()) <= 2
        && strsim::damerau_levenshtein(&typed.to_lowercase(), &known.to_lowercase()) <= known.len().div_ceil(8);
    is_near && typed != known
}

impl Manifests {
    /// The template of the pods named after `stem`, whose controller is of this `group` and `kind`.
    fn template(&self, pod: &Value, (group, kind): (&str, &str), stem: &Key) -> Result<Template, String> {
        let json = pod.to_string();
        self.check_fields(schema_of::<k8s_openapi::api::core::v1::PodTemplateSpec>, &json)?;
        let mut template = from_json::<PodManifest>(&json)?.template(kind, stem, &[]);
        let controller = ControllerRef { group: group.into(), kind: kind.into(), name: stem.name.clone() };
        template.prototype.controller_ref = Some(Shared::new(controller));
        Ok(template)
    }

    /// The claim named `PREFIX` + pod + `SUFFIX`, from the JSON of its spec.
    fn claim_pattern(
        &self,
        prefix: String,
        suffix: String,
        spec: &Value,
        namespace: &Name,
    ) -> Result<ClaimPattern, String> {
        let json = json!({"spec": spec}).to_string();
        self.check_fields(schema_of::<k8s_openapi::api::core::v1::PersistentVolumeClaim>, &json)?;
        let spec = from_json::<ClaimManifest>(&json)?.spec(namespace);
        if spec.bytes == 0 {
            return Err("a volume has no size".into());
        }
        Ok(ClaimPattern { prefix, suffix, spec, first_origin: None })
    }

    /// Adds a Deployment that an operator makes. `labels` are those by which it finds its pods.
    fn add_deployment(&mut self, key: &Key, replicas: u32, labels: &Value, mut pod: Value) -> Result<(), String> {
        merge(&mut pod, json!({"metadata": {"labels": labels}}));
        let json = json!({"spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": pod}});
        let workload = from_json::<ReplicatedWorkloadManifest>(&json.to_string())?.deployment(key);
        self.add_workload("Deployment", key, workload);
        Ok(())
    }
}

/// Sets each field that `patch` has, at every depth. A `null` there changes nothing.
fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (_, Value::Null) => {}
        (Value::Object(fields), Value::Object(patch)) => {
            for (name, value) in patch {
                merge(fields.entry(name).or_insert(Value::Null), value);
            }
        }
        (target, patch) => *target = patch,
    }
}

/// Adds an item to the list at this JSON pointer, and makes whatever is missing on the way.
fn push(target: &mut Value, pointer: &str, item: Value) {
    if let Some(items) = target.pointer_mut(pointer).and_then(Value::as_array_mut) {
        return items.push(item);
    }
    let mut patch = json!([item]);
    for name in pointer.rsplit('/').filter(|name| !name.is_empty()) {
        patch = json!({name: patch});
    }
    merge(target, patch);
}

/// Adds a requirement to each term of a pod's required node affinity, or makes it the only term.
fn require_of_node(pod: &mut Value, requirement: &Value) {
    const TERMS: &str = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms";
    match pod.pointer_mut(TERMS).and_then(Value::as_array_mut).filter(|terms| !terms.is_empty()) {
        Some(terms) => terms.iter_mut().for_each(|term| push(term, "/matchExpressions", requirement.clone())),
        None => push(pod, TERMS, json!({"matchExpressions": [requirement]})),
    }
}

/// Adds an anti-affinity term against the pods that match the selector.
fn keep_apart(pod: &mut Value, selector: &Value, topology_key: &str, is_required: bool) {
    let term = json!({"labelSelector": selector, "topologyKey": topology_key});
    if is_required {
        push(pod, "/spec/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution", term);
    } else {
        let weighted = json!({"weight": 100, "podAffinityTerm": term});
        push(pod, "/spec/affinity/podAntiAffinity/preferredDuringSchedulingIgnoredDuringExecution", weighted);
    }
}
