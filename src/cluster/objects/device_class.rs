//! Reads a DeviceClass, which can provide an extended resource from Kubernetes 1.36 on.

use serde::{Deserialize, Serialize};

use super::claim::non_empty;
use crate::manifest::{Manifest, Meta, Text, or_default};
use crate::placement::model::{Key, Object};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceClassManifest {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    extended_resource_name: Option<Text>,
}

impl Manifest for DeviceClassManifest {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, _: &Key) -> Object {
        Object::DeviceClass(non_empty(self.spec.extended_resource_name.as_ref()))
    }
}
