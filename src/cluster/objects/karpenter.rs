//! Karpenter's NodePool and NodeClaim, as `pkg/apis/v1` defines them.

use std::time::Duration;

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::claim::non_empty;
use crate::manifest::{Integer, Manifest, Meta, Text, or_default};
use crate::placement::model::{KarpenterObject, Key, Object};

/// What the CRDs give an object that has no `expireAfter`.
const DEFAULT_EXPIRY: Duration = Duration::from_hours(720);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeClaimManifest {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: NodeClaimSpec,
    #[serde(deserialize_with = "or_default")]
    status: NodeClaimStatus,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeClaimSpec {
    expire_after: Option<Text>,
}

impl NodeClaimSpec {
    /// `None` for `Never`.
    fn expire_after(&self) -> Option<Duration> {
        match self.expire_after.as_deref() {
            Some("Never") => None,
            Some(text) => Some(text.parse().map_or(DEFAULT_EXPIRY, SignedDuration::unsigned_abs)),
            None => Some(DEFAULT_EXPIRY),
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeClaimStatus {
    node_name: Option<Text>,
}

impl Manifest for NodeClaimManifest {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, _: &Key) -> Object {
        let created = self.metadata.creation_timestamp.unwrap_or_default();
        Object::Karpenter(KarpenterObject::NodeClaim {
            node: non_empty(self.status.node_name.as_ref()),
            expires: self.spec.expire_after().map(|lifetime| created + lifetime),
        })
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodePoolManifest {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: NodePoolSpec,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct NodePoolSpec {
    replicas: Option<Integer<i64>>,
    #[serde(deserialize_with = "or_default")]
    template: NodeClaimTemplate,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct NodeClaimTemplate {
    #[serde(deserialize_with = "or_default")]
    spec: NodeClaimSpec,
}

impl Manifest for NodePoolManifest {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, _: &Key) -> Object {
        Object::Karpenter(KarpenterObject::NodePool {
            is_static: self.spec.replicas.is_some(),
            expire_after: self.spec.template.spec.expire_after(),
        })
    }
}
