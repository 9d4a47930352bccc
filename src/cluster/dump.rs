//! A cluster read from files, as `kubectl get` writes them or as people do.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, anyhow};
use serde::Deserialize;

use super::coverage::Contents;
use super::snapshot::Header;
use super::{Clock, Cluster, Installations, Store, resources, signs_of_life};
use crate::input::{self, Item};
use crate::manifest::{Decoded, Meta, Resource, Text, group_of};
use crate::placement::index::View;
use crate::placement::model::{Key, Kind, Labels, NAMESPACE_NAME, Object, Policies, Time, kinds};

/// The objects of the kinds that Berth reads.
#[derive(Default)]
pub struct Dump {
    pub(super) objects: Vec<Box<str>>,
    /// Kinds that the dump is known to cover, even if it has none of them.
    pub covered: BTreeSet<Kind>,
    pub installations: Installations,
    /// When the clock starts, if not now.
    pub taken: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TypeMeta {
    api_version: Text,
    kind: Text,
}

/// The resource of an object, if Berth reads it. An empty `api_version` matches any group.
pub fn resource_of(api_version: &str, kind: &str, name: &str) -> Option<&'static Resource> {
    let group = group_of(api_version);
    let mut of_kind =
        resources().filter(|it| it.object_kind == kind && (api_version.is_empty() || it.group() == group));
    of_kind.find(|resource| resource.name.is_none_or(|only| only == name))
}

/// Collects a dump's objects, from any number of files.
#[derive(Default)]
pub struct Loader {
    dump: Dump,
    decoded: Vec<(Kind, Decoded)>,
    has_empty_list: bool,
}

impl Loader {
    /// Adds the objects in one file's text.
    pub fn add(&mut self, text: &str) -> Result<(), input::Error> {
        for document in input::documents(text) {
            let document = document?;
            let at_head = |message: String| input::Error { line: document.head.line, message };
            let outer: TypeMeta = serde_json::from_str(&document.head.json).unwrap_or_default();
            if let Some(header) = Header::read(&outer.kind, &document.head.json).map_err(at_head)? {
                self.dump.taken = Some(header.taken);
                self.dump
                    .covered
                    .extend(resources().map(|it| it.kind).filter(|kind| header.kinds.iter().any(|own| own == kind)));
            }
            // A typed list, as the API server sends it, leaves the kind off its items.
            let listed = outer.kind.strip_suffix("List").and_then(|kind| resource_of(&outer.api_version, kind, ""));
            self.dump.covered.extend(listed.map(|resource| resource.kind));
            self.has_empty_list |= &*outer.kind == "List" && document.items.as_ref().is_some_and(Vec::is_empty);
            for item in document.items.unwrap_or_else(|| vec![document.head]) {
                self.add_item(item, listed)?;
            }
        }
        Ok(())
    }

    /// Adds one object, unless Berth does not read its kind. `listed` is the resource of the typed list that it is in.
    fn add_item(&mut self, Item { line, json }: Item, listed: Option<&'static Resource>) -> Result<(), input::Error> {
        let own: TypeMeta = serde_json::from_str(&json).unwrap_or_default();
        let mut name = Text::default();
        if &*own.kind == "ConfigMap" {
            self.dump.installations.consider(&json);
            name = Meta::of(&json).unwrap_or_default().name;
        }
        let resource = if own.kind.is_empty() { listed } else { resource_of(&own.api_version, &own.kind, &name) };
        let Some(resource) = resource else { return Ok(()) };
        let decoded = resource.decode(&json).map_err(|error| {
            let error = input::without_position(&error);
            input::Error { line, message: format!("in the {} that starts here, {error}", resource.object_kind) }
        })?;
        self.decoded.push((resource.kind, decoded));
        self.dump.covered.insert(resource.kind);
        self.dump.objects.extend(resource.slim(&json).map(|slim| slim.to_string().into()));
        Ok(())
    }

    /// Builds the cluster. Fails if the dump leaves out a kind that answers depend on.
    pub fn finish(mut self, policies: Policies) -> Result<Cluster> {
        let objects = Vec::from_iter(self.decoded.iter().map(|(_, it)| (&it.key, &it.object)));
        let contents =
            Contents { objects: &objects, is_snapshot: self.dump.taken.is_some(), has_empty_list: self.has_empty_list };
        contents.complete(&mut self.dump.covered).map_err(|lacking| anyhow!(lack_of(&Vec::from_iter(lacking))))?;
        let mut objects = Vec::from_iter(self.decoded.into_iter().map(|(kind, it)| (kind, it.key, it.object)));
        objects.extend(signs_of_life::in_dump(&objects));
        Ok(Cluster::from_objects(self.dump, objects, policies))
    }
}

/// The message that says which kinds a dump lacks, and how to add them.
fn lack_of(kinds: &[Kind]) -> String {
    let said = kinds.join(" or ");
    let listed = kinds.join(",");
    format!("the dump has no {said}; add them with: kubectl get {listed} -A -o yaml >> FILE")
}

impl Cluster {
    pub fn from_objects(dump: Dump, objects: Vec<(Kind, Key, Object)>, policies: Policies) -> Self {
        let clock = Clock::start(dump.taken);
        let covered = dump.covered.clone();
        let cluster = Self::new(policies, Store::Memory(dump), clock);
        let (mut state, now) = cluster.lock();
        // Every namespace that is used exists, even if the dump leaves it out.
        let used: BTreeSet<_> = objects.iter().map(|(_, key, _)| &key.namespace).filter(|it| !it.is_empty()).collect();
        for name in used {
            let labels = Labels::from_iter([(NAMESPACE_NAME, name.clone())]);
            state.put(kinds::NAMESPACES, Key::global(name.clone()), Object::Namespace(labels), now);
        }
        for (kind, key, object) in objects {
            state.put(kind, key, object, now);
        }
        for kind in covered.into_iter().filter(|kind| !kinds::ESSENTIAL.contains(kind)).chain(kinds::ESSENTIAL) {
            state.set_view(kind, View::Current { until: Time::NEVER }, now);
        }
        drop(state);
        cluster
    }

    /// `path` is a file, a folder, or `-` for standard input.
    /// `policies` gives the settings, once it is known which Berth the dump shows to be installed.
    pub fn from_dump(path: &Path, policies: impl FnOnce(&Installations) -> Result<Policies>) -> Result<Self> {
        let mut loader = Loader::default();
        let mut budget = input::Budget::of(input::MAX_DUMP);
        for file in input::files_in(path)? {
            let text = budget.read_text(&file)?;
            loader.add(&text).map_err(|error| error.in_file(&file))?;
        }
        let policies = policies(&loader.dump.installations)?;
        loader.finish(policies).map_err(|error| anyhow!("{}: {error}", input::name_of(path)))
    }

    #[cfg(test)]
    pub fn of(state: crate::placement::State, now: Time) -> Self {
        let dump = Dump { covered: resources().map(|resource| resource.kind).collect(), ..Dump::default() };
        let cluster = Self::new(Policies::default(), Store::Memory(dump), Clock::start(Some(now)));
        *cluster.lock().0 = state;
        cluster
    }

    #[cfg(fuzzing)]
    pub fn from_text(text: &str, policies: Policies) -> Result<Self> {
        let mut loader = Loader::default();
        loader.add(text)?;
        loader.finish(policies)
    }

    pub fn is_snapshot(&self) -> bool {
        matches!(&self.store, Store::Memory(dump) if dump.taken.is_some())
    }

    /// Whether the objects are all of a cluster's. A dump that is no snapshot may be a selection.
    pub fn is_whole(&self) -> bool {
        matches!(self.store, Store::Api(_)) || self.is_snapshot()
    }

    /// How to add a kind, if this is a dump that does not cover it.
    pub fn how_to_add(&self, kind: Kind) -> Option<String> {
        self.how_to_add_all(&[kind])
    }

    /// Like [`Self::how_to_add`], for those of the kinds that are lacking.
    pub fn how_to_add_all(&self, kinds: &[Kind]) -> Option<String> {
        let Store::Memory(dump) = &self.store else { return None };
        let lacking = Vec::from_iter(kinds.iter().copied().filter(|kind| !dump.covered.contains(kind)));
        if lacking.is_empty() { None } else { Some(lack_of(&lacking)) }
    }
}
