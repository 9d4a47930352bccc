//! Reads what `helm template` or `kustomize build` writes.

use std::collections::BTreeSet;

use serde::Deserialize;

use crate::cluster::{ClaimManifest, PodManifest, ReplicatedWorkloadManifest, StatefulSetManifest, resource_of};
use crate::input::{self, Item};
use crate::manifest::{Decoded, Integer, Text, TextMap, check_breadth, checked_key, from_json, group_of, or_default};
use crate::placement::model::{Key, Map, Workload};
use crate::simulation::{MAX_PODS, Proposal};
use crate::text::truncate;

type Reader = fn(&str, &Key) -> Result<Workload, String>;

const CLAIM: &str = "PersistentVolumeClaim";
/// Each with its API group.
const WORKLOADS: [(&str, &str, Reader); 5] = [
    ("apps", "StatefulSet", |json, key| Ok(from_json::<StatefulSetManifest>(json)?.workload(key))),
    ("apps", "Deployment", |json, key| Ok(from_json::<ReplicatedWorkloadManifest>(json)?.deployment(key))),
    ("apps", "ReplicaSet", |json, key| Ok(from_json::<ReplicatedWorkloadManifest>(json)?.replica_set(key))),
    ("batch", "Job", |json, key| Ok(from_json::<ReplicatedWorkloadManifest>(json)?.job(key))),
    ("", "Pod", |json, key| Ok(Workload::Pod(from_json::<PodManifest>(json)?.pod(key)))),
];
/// These make or limit pods in ways that a plan does not play.
const NOT_JUDGED: [&str; 5] = ["CronJob", "DaemonSet", "LimitRange", "ReplicationController", "ResourceQuota"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Head {
    api_version: Text,
    kind: Text,
    #[serde(deserialize_with = "or_default")]
    metadata: Meta,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta {
    name: Text,
    generate_name: Text,
    namespace: Text,
    #[serde(deserialize_with = "or_default")]
    annotations: TextMap,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PriorityClass {
    value: Integer<i32>,
    preemption_policy: Option<Text>,
}

#[derive(Default)]
pub struct Manifests {
    pub proposal: Proposal,
    /// The kinds that may make or limit pods, and that were skipped.
    pub skipped: BTreeSet<String>,
    generated: Map<Key, usize>,
}

impl Manifests {
    /// `namespace` is for the objects that name none.
    pub fn read(&mut self, text: &str, namespace: &str) -> Result<(), input::Error> {
        let mut is_empty = true;
        for document in input::documents(text) {
            let document = document?;
            for Item { line, json } in
                document.items.unwrap_or_else(|| vec![document.head]).into_iter().filter(|it| it.json != "{}")
            {
                let at_line =
                    |message: String| input::Error { line, message: input::without_position(&message).into() };
                let head: Head = check_breadth(&json).and_then(|()| from_json(&json)).map_err(at_line)?;
                let what = if head.kind.is_empty() { "object".into() } else { truncate(&head.kind, 64) };
                self.add(&head, &json, namespace)
                    .map_err(|error| at_line(format!("in the {what} that starts here, {error}")))?;
                is_empty = false;
            }
        }
        // A command that failed earlier in a pipe leaves this, and a yes would be taken for a promise.
        if is_empty { Err(input::Error { line: 1, message: "there is no object here".into() }) } else { Ok(()) }
    }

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

    fn add(&mut self, Head { api_version, kind, metadata }: &Head, json: &str, namespace: &str) -> Result<(), String> {
        let hooks = metadata.annotations.get("helm.sh/hook");
        if hooks.is_some_and(|hooks| !hooks.contains("install") && !hooks.contains("upgrade")) {
            return Ok(());
        }
        let group = group_of(api_version);
        let workload = WORKLOADS.iter().find(|(own, name, _)| **name == **kind && [*own, ""].contains(&group));
        match (group, &**kind) {
            (_, "") => return Err("kind is missing".into()),
            _ if let Some((.., read)) = workload => {
                let key = self.key_for(metadata, namespace)?;
                self.proposal.workloads.insert((kind.into(), key.clone()), read(json, &key)?);
            }
            ("", CLAIM) => {
                let claim = from_json::<ClaimManifest>(json)?.claim(&self.key_for(metadata, namespace)?);
                (claim.spec.bytes > 0).then_some(()).ok_or("spec.resources.requests.storage is missing")?;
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
                let mut judged = WORKLOADS.iter().map(|(_, name, _)| *name).chain([CLAIM]);
                if let Some(meant) = judged.find(|known| !is_custom && resembles(kind, known)) {
                    return Err(format!("the kind or the apiVersion is mistyped, if a {meant} is meant"));
                }
                self.skipped.extend((is_custom || NOT_JUDGED.contains(&kind)).then(|| truncate(kind, 64)));
            }
        }
        Ok(())
    }

    /// Each manifest with a `generateName` makes another object, so all but the first get a number.
    fn key_for(&mut self, metadata: &Meta, namespace: &str) -> Result<Key, String> {
        let namespace = Some(&*metadata.namespace).filter(|own| !own.is_empty()).unwrap_or(namespace);
        if !metadata.name.is_empty() {
            return checked_key(namespace, &metadata.name);
        }
        let stem = checked_key(namespace, &metadata.generate_name)?;
        let count = *self.generated.entry(stem.clone()).and_modify(|count| *count += 1).or_insert(1);
        Ok(if count == 1 { stem } else { Key::new(namespace, &*format!("{}({count})", stem.name)) })
    }
}

/// To skip such a kind would give a yes for pods that were never judged.
fn resembles(typed: &str, known: &str) -> bool {
    let [typed, known] = [&truncate(typed, 64), known].map(str::to_lowercase);
    strsim::damerau_levenshtein(&typed, &known) <= known.len() / 5
}
