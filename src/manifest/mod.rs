//! The parts that all Kubernetes objects share, read leniently: unknown fields are skipped and `null` is absence.
//!
//! A manifest type holds only the fields that Berth reads, so serializing one gives an object fit for a bug report.

mod bounds;
mod int_or_percent;
mod meta;
mod resource_list;
mod scalar;
mod selector;
mod unjudged;

pub use bounds::{check_breadth, check_depth};
pub use int_or_percent::Share;
pub use meta::{Meta, checked_key};
pub use resource_list::ResourceList;
pub use scalar::{Flag, Integer, Present, Quantity, Text, TextMap, is_default, or_default};
pub use selector::{LabelSelector, NodeSelectorManifest, NodeTerm};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use unjudged::{ListedFields, WithUnjudged};

use crate::placement::model::{Key, Kind, Object};

/// The fields that Berth reads of one kind of object.
pub trait Manifest: DeserializeOwned + Serialize {
    fn meta(&self) -> &Meta;

    /// Converts the manifest to the decision core's object.
    fn reduce(&self, key: &Key) -> Object;

    /// Drops whatever was needed to read the object but may be confidential.
    fn redact(&mut self) {}
}

/// One kind of object that Berth reads.
#[derive(Debug)]
pub struct Resource {
    /// The plural name, followed by the group where that is needed to tell two apart.
    pub kind: Kind,
    pub api_version: &'static str,
    pub object_kind: &'static str,
    pub namespaced: bool,
    /// Pods can be placed without it, so it counts as absent where it cannot be had.
    pub is_optional: bool,
    /// False for a kind that changes too often to follow. Only a command reads it, once.
    pub is_watched: bool,
    /// The one namespace that is read, if the others do not matter.
    namespace: Option<&'static str>,
    /// The one name that is read, in any namespace. A right can be confined to a name.
    pub name: Option<&'static str>,
    decode: fn(&str, bool) -> Result<Decoded, String>,
    slim: fn(&str) -> Option<Value>,
}

/// A reduced object, with its key and its resource version.
pub struct Decoded {
    pub key: Key,
    pub version: Option<Text>,
    pub object: Object,
}

/// The API group of an `apiVersion`. Empty for the core group.
pub fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

impl Resource {
    pub const fn global<T: Manifest>(kind: Kind, api_version: &'static str, object_kind: &'static str) -> Self {
        Self {
            kind,
            api_version,
            object_kind,
            namespaced: false,
            is_optional: false,
            is_watched: true,
            namespace: None,
            name: None,
            decode: decode::<T>,
            slim: slim::<T>,
        }
    }

    pub const fn namespaced<T: Manifest>(kind: Kind, api_version: &'static str, object_kind: &'static str) -> Self {
        Self { namespaced: true, ..Self::global::<T>(kind, api_version, object_kind) }
    }

    pub const fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    pub const fn unwatched(self) -> Self {
        Self { is_watched: false, ..self }
    }

    pub const fn only_in(self, namespace: &'static str) -> Self {
        Self { namespace: Some(namespace), ..self }
    }

    pub const fn only_named(self, name: &'static str) -> Self {
        Self { name: Some(name), ..self }
    }

    pub fn plural(&self) -> &'static str {
        self.kind.split('.').next().unwrap_or(self.kind)
    }

    pub fn group(&self) -> &'static str {
        group_of(self.api_version)
    }

    /// The URL of the collection, ready for one more query parameter: it ends in `?` or `&`.
    pub fn url(&self) -> String {
        let root = if self.group().is_empty() { "api" } else { "apis" };
        let namespace = self.namespace.map(|namespace| format!("/namespaces/{namespace}")).unwrap_or_default();
        let selector = self.name.map(|name| format!("fieldSelector=metadata.name%3D{name}&")).unwrap_or_default();
        format!("/{root}/{}{namespace}/{}?{selector}", self.api_version, self.plural())
    }

    pub fn decode(&self, json: &str) -> Result<Decoded, String> {
        (self.decode)(json, self.namespaced)
    }

    /// The object with only the fields that Berth reads.
    pub fn slim(&self, json: &str) -> Option<Value> {
        let mut object = serde_json::Map::new();
        object.insert("apiVersion".into(), self.api_version.into());
        object.insert("kind".into(), self.object_kind.into());
        object.append((self.slim)(json)?.as_object_mut()?);
        Some(object.into())
    }
}

/// An error names the field at fault. Tracking the path is slow, so that is done only on a second try.
pub fn from_json<'a, T: serde::Deserialize<'a>>(json: &'a str) -> Result<T, String> {
    serde_json::from_str(json).map_err(|error| {
        let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(json)).err();
        let path = tracked.map(|it| it.path().to_string()).filter(|path| path != "." && path != "?");
        crate::text::truncate(&path.map_or_else(|| error.to_string(), |path| format!("{path}: {error}")), 400)
    })
}

fn decode<T: Manifest>(json: &str, namespaced: bool) -> Result<Decoded, String> {
    check_breadth(json)?;
    let manifest: T = from_json(json)?;
    let key = manifest.meta().key(namespaced)?;
    Ok(Decoded { object: manifest.reduce(&key), version: manifest.meta().resource_version.clone(), key })
}

fn slim<T: Manifest>(json: &str) -> Option<Value> {
    let mut manifest: T = serde_json::from_str(json).ok()?;
    manifest.redact();
    let mut value = serde_json::to_value(manifest).ok()?;
    drop_absent(&mut value);
    Some(value)
}

/// Removes each entry without which `read` gives the same. What is left is fit for a snapshot.
pub fn keep_what_matters<T: PartialEq>(entries: &mut TextMap, read: impl Fn(&TextMap) -> T) {
    let whole = read(entries);
    for key in Vec::from_iter(entries.keys().cloned()) {
        if let Some(value) = entries.remove(&key)
            && read(entries) != whole
        {
            entries.insert(key, value);
        }
    }
}

/// Removes the fields that are `null` or an empty list, at every depth.
fn drop_absent(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null() && field.as_array().is_none_or(|items| !items.is_empty()));
            fields.values_mut().for_each(drop_absent);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_absent),
        _ => {}
    }
}
