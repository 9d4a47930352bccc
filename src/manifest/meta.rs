//! Reads an object's `metadata`.

use std::fmt;

use compact_str::CompactString;
use itertools::Itertools;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::{Flag, Integer, Text, TextMap, is_default, or_default};
use crate::placement::model::{
    Controller, ControllerRef, Key, Labels, Name, Owner, REPLICATED_ANNOTATION, Shared, Time, Uid,
};

/// Four times what Kubernetes allows for most kinds. A name is copied into those of claims, and into messages.
const MAX_NAME: usize = 1024;
/// The prefixes of the annotations that Berth reads. Others can be large or confidential, and are never kept.
const READ_ANNOTATIONS: [&str; 21] = [
    "berth.scheduler/ask",
    "berth.scheduler/hold",
    "berth.scheduler/kept",
    "berth.scheduler/node-gone-since",
    "berth.scheduler/placement",
    "berth.scheduler/released",
    REPLICATED_ANNOTATION,
    "berth.scheduler/retry",
    "capacity.",
    "cas.openebs.io/config",
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
    "localdisk.csi.acstor.io/selected-node",
    "longhorn.io/volume-scheduling-error",
    "size.berth.scheduler/",
    "storageclass.beta.kubernetes.io/is-default-class",
    "storageclass.kubernetes.io/is-default-class",
    "volume.beta.kubernetes.io/storage-class",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/selected-node",
    "volume.kubernetes.io/storage-provisioner",
];

/// The fields of `metadata` that Berth reads.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    #[serde(skip_serializing_if = "is_default")]
    pub name: Text,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: Text,
    pub uid: Option<Text>,
    #[serde(skip_serializing)]
    pub resource_version: Option<Text>,
    #[serde(skip_serializing)]
    pub generation: Option<Integer<i64>>,
    pub creation_timestamp: Option<Time>,
    pub deletion_timestamp: Option<Time>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub labels: TextMap,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    annotations: Annotations,
    #[serde(deserialize_with = "or_default")]
    owner_references: Vec<OwnerReference>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OwnerReference {
    api_version: Option<Text>,
    kind: Text,
    name: Text,
    uid: Option<Text>,
    controller: Option<Flag>,
}

impl Meta {
    /// Reads the metadata from a whole object's JSON.
    pub fn of(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Whole {
            metadata: Meta,
        }
        serde_json::from_str::<Whole>(json).map(|whole| whole.metadata)
    }

    pub fn key(&self, namespaced: bool) -> Result<Key, String> {
        let namespace = if self.namespace.is_empty() { "default" } else { &self.namespace };
        checked_key(if namespaced { namespace } else { "" }, &self.name)
    }

    pub fn uid(&self, key: &Key) -> Uid {
        uid_or_derived(self.uid.as_ref(), key)
    }

    /// The resource version as a number, or 0 if there is none.
    pub fn version(&self) -> u64 {
        self.resource_version.as_ref().and_then(|version| version.parse().ok()).unwrap_or(0)
    }

    pub fn labels(&self) -> Labels {
        self.labels.iter().map(|(key, value)| (key.clone(), value)).collect()
    }

    pub fn annotation(&self, key: &str) -> Option<&Text> {
        self.annotations.0.get(key)
    }

    pub fn annotations(&self) -> &TextMap {
        &self.annotations.0
    }

    pub fn is_replicated(&self) -> bool {
        self.annotation(REPLICATED_ANNOTATION).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
    }

    /// Whether an owner is a StatefulSet, or holds the pod to its node as a DaemonSet or a Node does.
    pub fn controller(&self) -> Controller {
        let known = self.owner_references.iter().find_map(|owner| match (&*owner.kind, owner.api_version.as_deref()) {
            // Other projects have kinds of this name.
            ("StatefulSet", None | Some("apps/v1")) => Some(Controller::StatefulSet),
            ("DaemonSet" | "Node", _) => Some(Controller::Node),
            _ => None,
        });
        known.unwrap_or_default()
    }

    pub fn is_controlled(&self) -> bool {
        self.owner_references.iter().any(|owner| owner.controller == Some(Flag(true)))
    }

    /// Some operators, and hand-written objects, do not say which owner is the controller. The first is then taken for it.
    pub fn controller_ref(&self) -> Option<Shared<ControllerRef>> {
        let candidates = self.owner_references.iter().filter(|owner| owner.controller != Some(Flag(false)));
        let owner = candidates.find_or_first(|owner| owner.controller.is_some())?;
        let group = match owner.api_version.as_deref().and_then(|version| version.split_once('/')) {
            Some(("apps" | "batch", _)) | None => "",
            Some((group, _)) => group,
        };
        Some(Shared::new(ControllerRef { group: group.into(), kind: (&owner.kind).into(), name: (&owner.name).into() }))
    }

    /// An object with several owners stays until the last has gone, so it goes with none in particular.
    pub fn owning_pod(&self, key: &Key) -> Option<Owner> {
        let [owner] = &self.owner_references[..] else { return None };
        if &*owner.kind != "Pod" {
            return None;
        }
        let name = Name::from(&owner.name);
        Some(Owner { uid: uid_or_derived(owner.uid.as_ref(), &key.sibling(&name)), name })
    }
}

/// A hand-written object without a UID is identified by its name.
fn uid_or_derived(uid: Option<&Text>, key: &Key) -> Uid {
    uid.filter(|uid| !uid.is_empty()).map_or_else(|| Uid::derived(key), |uid| Uid::from(&**uid))
}

/// The annotations that match [`READ_ANNOTATIONS`].
#[derive(Default, PartialEq, Serialize)]
struct Annotations(TextMap);

impl<'de> Deserialize<'de> for Annotations {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Annotations {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(key) = map.next_key::<CompactString>()? {
            if READ_ANNOTATIONS.iter().any(|prefix| key.starts_with(prefix)) {
                self.0.insert(key, map.next_value()?);
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}

/// An object's key, unless its name is empty, or its name or namespace is too long.
pub fn checked_key(namespace: &str, name: &str) -> Result<Key, String> {
    match name.len().max(namespace.len()) {
        _ if name.is_empty() => Err("metadata.name is missing".into()),
        0..=MAX_NAME => Ok(Key::new(namespace, name)),
        _ => Err(format!("its name or namespace is longer than the limit of {MAX_NAME} bytes")),
    }
}
