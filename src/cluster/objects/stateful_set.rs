use serde::{Deserialize, Serialize};

use crate::manifest::{Integer, Manifest, Meta, or_default};
use crate::placement::model::{Key, Object};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StatefulSetManifest {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
}

#[derive(Default, Serialize, Deserialize)]
struct Spec {
    replicas: Option<Integer<u32>>,
    ordinals: Option<Numbering>,
}

#[derive(Serialize, Deserialize)]
struct Numbering {
    start: Option<Integer<u32>>,
}

impl Manifest for StatefulSetManifest {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, _: &Key) -> Object {
        let start = self.spec.ordinals.as_ref().and_then(|it| it.start).map_or(0, |it| it.0.into());
        let replicas = self.spec.replicas.map_or(1, |it| it.0.into());
        Object::StatefulSet(start..start + if self.metadata.deletion_timestamp.is_some() { 0 } else { replicas })
    }
}
