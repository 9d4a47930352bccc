//! local-path and OpenEBS hostpath make a directory of any size, and report no capacity.

use super::driver::{Driver, Parameters};
use crate::placement::model::{Profile, Refusals};

const OPENEBS: &str = "openebs.io/local";

pub struct Source;

impl Driver for Source {
    fn is_local(&self, provisioner: &str) -> bool {
        // Rancher's chart names its provisioner after the release.
        matches!(provisioner, OPENEBS | "rancher.io/local-path") || provisioner.ends_with("local-path-provisioner")
    }

    fn profile(&self, provisioner: &str, _: &Parameters<'_>) -> Option<Profile> {
        if !self.is_local(provisioner) {
            return None;
        }
        // OpenEBS has classes of whole devices under the same name.
        let refuses = Refusals { block: provisioner != OPENEBS, ..Refusals::SEVERAL_NODES };
        Some(Profile { refuses, ..Profile::default() })
    }
}
