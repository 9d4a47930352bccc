//! Reads a StorageClass and a CSIDriver.

use serde::{Deserialize, Serialize};

use crate::drivers::{self, Parameters};
use crate::manifest::{Flag, Manifest, Meta, Text, TextMap, is_default, keep_what_matters, or_default};
use crate::placement::model::{Class, CsiDriver, Key, Name, Object, Operator, Profile, Requirement};

const DEFAULT_MARKS: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];

/// A StorageClass.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClassManifest {
    metadata: Meta,
    provisioner: Text,
    volume_binding_mode: Option<Text>,
    allow_volume_expansion: Option<Flag>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    parameters: TextMap,
    #[serde(deserialize_with = "or_default")]
    allowed_topologies: Vec<Topology>,
}

/// One term of `allowedTopologies`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Topology {
    #[serde(deserialize_with = "or_default")]
    match_label_expressions: Vec<AnyOf>,
}

/// A node label, and the values that it may have.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct AnyOf {
    key: Text,
    #[serde(deserialize_with = "or_default")]
    values: Vec<Text>,
}

impl ClassManifest {
    /// How the class's driver would allocate with these parameters.
    fn profile(&self, parameters: &TextMap) -> Profile {
        let parameters = Parameters { values: parameters, class: &self.metadata };
        let profile = drivers::ALL.iter().find_map(|driver| driver.profile(&self.provisioner, &parameters));
        let profile = profile.unwrap_or_default();
        Profile { known_local: profile.known_local || drivers::locality_of(&self.provisioner) == Some(true), ..profile }
    }
}

impl Manifest for ClassManifest {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, key: &Key) -> Object {
        let requirement = |it: &AnyOf| Requirement {
            key: (&it.key).into(),
            operator: Operator::In,
            values: it.values.iter().map(Name::from).collect(),
        };
        let terms =
            self.allowed_topologies.iter().map(|term| term.match_label_expressions.iter().map(requirement).collect());
        Object::Class(Class {
            name: key.name.clone(),
            provisioner: (&self.provisioner).into(),
            waits_for_pod: self.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"),
            is_default: DEFAULT_MARKS
                .iter()
                .any(|mark| self.metadata.annotation(mark).is_some_and(|it| &**it == "true")),
            expands: self.allow_volume_expansion.is_some_and(|flag| flag.0),
            created: self.metadata.creation_timestamp.unwrap_or_default(),
            topologies: if self.allowed_topologies.is_empty() { None } else { Some(terms.collect()) },
            profile: self.profile(&self.parameters),
        })
    }

    /// Some provisioners take credentials as parameters, so only those that make a difference to Berth stay.
    fn redact(&mut self) {
        let mut parameters = std::mem::take(&mut self.parameters);
        keep_what_matters(&mut parameters, |parameters| self.profile(parameters));
        self.parameters = parameters;
    }
}

/// A CSIDriver.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DriverManifest {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: DriverSpec,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DriverSpec {
    attach_required: Option<Flag>,
    storage_capacity: Option<Flag>,
    prevent_pod_scheduling_if_missing: Option<Flag>,
}

impl Manifest for DriverManifest {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, _: &Key) -> Object {
        Object::Driver(CsiDriver {
            attaches: self.spec.attach_required.is_none_or(|flag| flag.0),
            checks_capacity: self.spec.storage_capacity.is_some_and(|flag| flag.0),
            is_required_on_node: self.spec.prevent_pod_scheduling_if_missing.is_some_and(|flag| flag.0),
        })
    }
}
