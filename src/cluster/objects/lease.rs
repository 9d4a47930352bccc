//! The Lease that a kubelet renews. It goes on doing so after its Node object has been deleted.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::manifest::{Integer, Manifest, Meta, or_default};
use crate::placement::model::{Key, NODE_LEASE_NAMESPACE, Object, SignOfLife, Time};

/// The kubelet's `nodeLeaseDurationSeconds`, unless it is configured.
const DEFAULT_SECONDS: u32 = 40;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LeaseManifest {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    renew_time: Option<Time>,
    lease_duration_seconds: Option<Integer<u32>>,
}

impl LeaseManifest {
    pub fn sign_of_life(&self) -> SignOfLife {
        let renewed = self.spec.renew_time.unwrap_or(Time::LONG_AGO);
        let seconds = self.spec.lease_duration_seconds.map_or(DEFAULT_SECONDS, |seconds| seconds.0);
        SignOfLife::Lease { renewed, expires: renewed + Duration::from_secs(seconds.into()) }
    }
}

impl Manifest for LeaseManifest {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, key: &Key) -> Object {
        if *key.namespace != *NODE_LEASE_NAMESPACE {
            return Object::Reports(Vec::new()); // A dump may have the Leases of leader elections too.
        }
        Object::SignOfLife(self.sign_of_life())
    }
}
