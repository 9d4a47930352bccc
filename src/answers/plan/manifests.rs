//! Reads what `helm template` or `kustomize build` writes.

use std::collections::BTreeSet;

use serde::Deserialize;

use crate::cluster::{ClaimManifest, PodManifest, ReplicatedWorkloadManifest, StatefulSetManifest, resource_of};
use crate::input::{self, Item};
use crate::manifest::{Decoded, Integer, Text, TextMap, check_breadth, checked_key, from_json, group_of, or_default};
use crate::placement::model::{Key, Map, Workload};
use crate::simulation::{MAX_PODS, Proposal};
use crate::text::truncate;

/// A kind of object whose pods a plan simulates.
struct WorkloadKind {
    group: &'static str,
    kind: &'static str,
    /// Decodes the JSON of an object that has this key.
    read: fn(&str, &Key) -> Result<Workload, String>,
}

const CLAIM: &str = "PersistentVolumeClaim";
const WORKLOADS: [WorkloadKind; 5] = [
    WorkloadKind {
        group: "apps",
        kind: "StatefulSet",
        read: |json, key| Ok(from_json::<StatefulSetManifest>(json)?.workload(key)),
    },
    WorkloadKind {
        group: "apps",
        kind: "Deployment",
        read: |json, key| Ok(from_json::<ReplicatedWorkloadManifest>(json)?.deployment(key)),
    },
    WorkloadKind {
        group: "apps",
        kind: "ReplicaSet",
        read: |json, key| Ok(from_json::<ReplicatedWorkloadManifest>(json)?.replica_set(key)),
    },
    WorkloadKind {
        group: "batch",
        kind: "Job",
        read: |json, key| Ok(from_json::<ReplicatedWorkloadManifest>(json)?.job(key)),
    },
    WorkloadKind {
        group: "",
        kind: "Pod",
        read: |json, key| Ok(Workload::Pod(from_json::<PodManifest>(json)?.pod(key))),
    },
];
/// The kinds that make or limit pods in ways that a plan does not simulate.
const NOT_SIMULATED: [&str; 5] = ["CronJob", "DaemonSet", "LimitRange", "ReplicationController", "ResourceQuota"];

/// The fields that every manifest has, which decide how the rest is read.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Head {
    api_version: Text,
    kind: Text,
    #[serde(deserialize_with = "or_default")]
    metadata: Meta,
}

/// What a plan reads of `metadata`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta {
    name: Text,
    generate_name: Text,
    namespace: Text,
    #[serde(deserialize_with = "or_default")]
    annotations: TextMap,
}

/// What a plan reads of a PriorityClass.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PriorityClass {
    value: Integer<i32>,
    preemption_policy: Option<Text>,
}

/// The objects of all files that have been read so far.
#[derive(Default)]
pub struct Manifests {
    pub proposal: Proposal,
    /// The kinds that may make or limit pods, and that were skipped.
    pub skipped: BTreeSet<String>,
    /// How many objects have had each `generateName`.
    generated: Map<Key, usize>,
}

impl Manifests {
    /// Adds the objects of one file. `namespace` is for those that name none.
    pub fn read(&mut self, text: &str, namespace: &str) -> Result<(), input::Error> {
        let mut is_empty = true;
        for document in input::documents(text) {
            let document = document?;
            let items = document.items.unwrap_or_else(|| vec![document.head]);
            for Item { line, json } in items.into_iter().filter(|item| item.json != "{}") {
                let at_line =
                    |message: String| input::Error { line, message: input::without_position(&message).into() };
                let head: Head = check_breadth(&json).and_then(|()| from_json(&json)).map_err(at_line)?;
                let what = if head.kind.is_empty() { "object".into() } else { truncate(&head.kind, 64) };
                self.add(&head, &json, namespace)
                    .map_err(|error| at_line(format!("in the {what} that starts here, {error}")))?;
                is_empty = false;
            }
        }
        // A command that failed earlier in a pipe leaves an empty input, and a yes would be taken for a promise.
        if is_empty { Err(input::Error { line: 1, message: "there is no object here".into() }) } else { Ok(()) }
    }

    /// Fails if the workloads have more pods than a simulation takes.
    pub fn check_size(&self) -> Result<(), String> {
        let count = |workload: &Workload| match workload {
            Workload::Set(set, _) => set.ordinals.end - set.ordinals.start,
            Workload::ReplicatedWorkload(workload) => workload.count.unwrap_or(1).into(),
            Workload::Pod(_) => 1,
        };
        let pods: u64 = self.proposal.workloads.values().map(count).sum();
        if pods <= MAX_PODS as u64 {
            Ok(())
        } else {
            Err(format!("the manifests have {pods} pods, and the limit is {MAX_PODS}"))
        }
    }

    /// Adds one object to the proposal. Helm hooks that run on neither install nor upgrade are left out.
    fn add(&mut self, Head { api_version, kind, metadata }: &Head, json: &str, namespace: &str) -> Result<(), String> {
        let hooks = metadata.annotations.get("helm.sh/hook");
        if hooks.is_some_and(|hooks| !hooks.contains("install") && !hooks.contains("upgrade")) {
            return Ok(());
        }
        let group = group_of(api_version);
        let workload = WORKLOADS.iter().find(|known| *known.kind == **kind && [known.group, ""].contains(&group));
        match (group, &**kind) {
            (_, "") => return Err("kind is missing".into()),
            _ if let Some(WorkloadKind { read, .. }) = workload => {
                let key = self.key_for(metadata, namespace)?;
                self.proposal.workloads.insert((kind.into(), key.clone()), read(json, &key)?);
            }
            ("", CLAIM) => {
                let claim = from_json::<ClaimManifest>(json)?.claim(&self.key_for(metadata, namespace)?);
                if claim.spec.bytes == 0 {
                    return Err("spec.resources.requests.storage is missing".into());
                }
                self.proposal.claims.insert(claim.key.clone(), claim);
            }
            (_, "PriorityClass") => {
                let PriorityClass { value, preemption_policy } = from_json(json)?;
                let name = self.key_for(metadata, namespace)?.name;
                self.proposal.priorities.insert(name, (value.0, preemption_policy.as_deref() != Some("Never")));
            }
            (_, "Namespace" | "PersistentVolume" | "StorageClass")
                if let Some(resource) = resource_of(api_version, kind) =>
            {
                let Decoded { key, object, .. } = resource.decode(json)?;
                self.proposal.objects.push((resource.kind, key, object));
            }
            (group, kind) => {
                // An operator may turn its resource into pods.
                let is_custom = group.contains('.') && !group.ends_with(".k8s.io");
                let mut simulated_kinds = WORKLOADS.iter().map(|known| known.kind).chain([CLAIM]);
                if !is_custom && let Some(meant) = simulated_kinds.find(|known| resembles(kind, known)) {
                    return Err(format!("the kind or the apiVersion is mistyped, if a {meant} is meant"));
                }
                if is_custom || NOT_SIMULATED.contains(&kind) {
                    self.skipped.insert(truncate(kind, 64));
                }
            }
        }
        Ok(())
    }

    /// Each manifest with a `generateName` makes another object, so all but the first get a number.
    fn key_for(&mut self, metadata: &Meta, namespace: &str) -> Result<Key, String> {
        let namespace = if metadata.namespace.is_empty() { namespace } else { &*metadata.namespace };
        if !metadata.name.is_empty() {
            return checked_key(namespace, &metadata.name);
        }
        let stem = checked_key(namespace, &metadata.generate_name)?;
        let count = *self.generated.entry(stem.clone()).and_modify(|count| *count += 1).or_insert(1);
        Ok(if count == 1 { stem } else { Key::new(namespace, &*format!("{}({count})", stem.name)) })
    }
}

/// Whether `typed` looks like a typo of `known`. To skip such a kind would give a yes for pods that were never checked.
fn resembles(typed: &str, known: &str) -> bool {
    let [typed, known] = [&truncate(typed, 64), known].map(str::to_lowercase);
    strsim::damerau_levenshtein(&typed, &known) <= known.len() / 5
}
