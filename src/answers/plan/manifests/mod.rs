//! Reads what `helm template` or `kustomize build` writes.
//!
//! An object is read, or known to make no pods and claims, or else makes the verdict unknown.

mod counts;
mod kinds;
mod operators;
mod readers;
mod schema;

use std::collections::BTreeSet;

use serde::Deserialize;

use self::counts::ObjectCounts;
use self::kinds::Unread;
use self::operators::KafkaResources;
use self::readers::reader_of;
use crate::input::{self, Item};
use crate::manifest::{Text, TextMap, check_breadth, checked_key, from_json, group_of, or_default};
use crate::placement::model::{Ignored, Key, Map, Unknown, Workload};
use crate::simulation::{MAX_PODS, Proposal};
use crate::text::truncate;

const HELM_HOOK: &str = "helm.sh/hook";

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
    labels: TextMap,
    #[serde(deserialize_with = "or_default")]
    annotations: TextMap,
}

/// One object of the manifests.
pub struct Document<'a> {
    kind: &'a str,
    key: Key,
    metadata: &'a Meta,
    json: &'a str,
}

/// The objects of all files that have been read so far.
#[derive(Default)]
pub struct Manifests {
    pub proposal: Proposal,
    pub unknowns: BTreeSet<Unknown>,
    pub notes: BTreeSet<String>,
    pub counts: ObjectCounts,
    ignored: Ignored,
    /// These make pods only together, so they wait for [`Self::finish`].
    kafka: KafkaResources,
    /// How many objects have had each `generateName`.
    generated: Map<Key, usize>,
}

impl Manifests {
    pub fn new(ignored: Ignored) -> Self {
        Self { ignored, ..Self::default() }
    }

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

    /// Ends the reading. Fails if the workloads have more pods than a simulation takes.
    pub fn finish(&mut self) -> Result<(), String> {
        std::mem::take(&mut self.kafka).add_to(self)?;
        let least = |id| u64::from(self.proposal.min_replicas.get(id).copied().unwrap_or(0));
        let pods: u64 = self.proposal.workloads.iter().map(|(id, workload)| workload.size().max(least(id))).sum();
        if pods > MAX_PODS as u64 {
            return Err(format!("the manifests have {pods} pods, and the limit is {MAX_PODS}"));
        }
        Ok(())
    }

    /// Adds one object to the proposal. Helm hooks that run on neither install nor upgrade are left out.
    fn add(&mut self, Head { api_version, kind, metadata }: &Head, json: &str, namespace: &str) -> Result<(), String> {
        let hooks = metadata.annotations.get(HELM_HOOK);
        if hooks.is_some_and(|hooks| !hooks.contains("install") && !hooks.contains("upgrade")) {
            return Ok(());
        }
        let group = group_of(api_version);
        if group == "kustomize.config.k8s.io" {
            return Err(
                "kustomize has yet to render this: pipe `kubectl kustomize FOLDER` into `berth plan -f -`".into()
            );
        }
        if kind.is_empty() {
            return Err("kind is missing".into());
        }
        if &**kind == "List" {
            return self.read(json, namespace).map_err(|error| error.message);
        }
        let Some(reader) = reader_of(api_version, kind) else {
            if let Unread::MayMakePods = kinds::of_unread(group, kind)? {
                let kind = truncate(format!("{group}/{}", &**kind).trim_start_matches('/'), 300);
                let reason =
                    format!("The manifests have a {kind}, which may make pods or claims, and which Berth cannot read.");
                self.unknowns.insert(Unknown::new("UnreadKind", kind, reason));
            }
            self.counts.add(group, kind, namespace_of(metadata, namespace), &metadata.name, json);
            return Ok(());
        };
        if let Some(served) = reader.api_version.filter(|served| !api_version.is_empty() && **served != **api_version) {
            // `helm template` does not know what the cluster serves, and some charts then fall back on a beta.
            if !api_version.contains("/v1beta") {
                return Err(format!("apiVersion must be {served}"));
            }
            self.notes.insert(format!("A {} has a beta apiVersion, and was read as {served}.", reader.kind));
        }
        let key = self.key_for(metadata, namespace)?;
        self.counts.add(reader.group, kind, &key.namespace, &key.name, json);
        if let Some(schema) = reader.schema {
            self.check_fields(schema, json)?;
        }
        (reader.read)(self, &Document { kind, key, metadata, json })
    }

    /// A field that the schema lacks is an error, unless it is ignored. It may be of a newer Kubernetes.
    fn check_fields(&self, schema: schema::Schema, json: &str) -> Result<(), String> {
        let mut unknown = schema::unknown_fields(schema, &from_json(json)?).into_iter();
        match unknown.find(|field| !self.ignored.covers(&field.id())) {
            Some(field) => Err(field.to_string()),
            None => Ok(()),
        }
    }

    fn add_workload(&mut self, kind: &str, key: &Key, workload: Workload) {
        self.proposal.workloads.insert((kind.into(), key.clone()), workload);
    }

    /// Each manifest with a `generateName` makes another object, so all but the first get a number.
    fn key_for(&mut self, metadata: &Meta, namespace: &str) -> Result<Key, String> {
        let namespace = namespace_of(metadata, namespace);
        if !metadata.name.is_empty() {
            return checked_key(namespace, &metadata.name);
        }
        let stem = checked_key(namespace, &metadata.generate_name)?;
        let count = *self.generated.entry(stem.clone()).and_modify(|count| *count += 1).or_insert(1);
        Ok(if count == 1 { stem } else { Key::new(namespace, &*format!("{}({count})", stem.name)) })
    }
}

fn namespace_of<'a>(metadata: &'a Meta, default: &'a str) -> &'a str {
    if metadata.namespace.is_empty() { default } else { &metadata.namespace }
}
