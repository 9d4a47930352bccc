//! Mayastor keeps `repl` replicas of a volume on nodes that no Kubernetes object names, and reports no capacity.

use super::driver::{Driver, Parameters};
use crate::placement::model::{Profile, Replication};

pub struct Source;

impl Driver for Source {
    fn profile(&self, provisioner: &str, parameters: &Parameters<'_>) -> Option<Profile> {
        if provisioner != "io.openebs.csi-mayastor" {
            return None;
        }
        let count = parameters.get("repl").and_then(|count| count.parse().ok()).unwrap_or(1);
        Some(Profile { replication: Replication::Anywhere(count.max(1)), ..Profile::default() })
    }
}
