//! KubeVirt's hostpath provisioner publishes CSIStorageCapacity, and gives each PV the size of the whole file system.
//!
//! This describes release 0.25 of the provisioner.

use super::driver::{Driver, Parameters};
use crate::placement::model::{Profile, Refusals};

pub struct Source;

impl Driver for Source {
    fn is_local(&self, provisioner: &str) -> bool {
        provisioner == "kubevirt.io.hostpath-provisioner"
    }

    fn profile(&self, provisioner: &str, _: &Parameters<'_>) -> Option<Profile> {
        if !self.is_local(provisioner) {
            return None;
        }
        let refuses = Refusals { block: true, ..Refusals::default() };
        Some(Profile { charges_request: true, may_report_real_space: true, refuses, ..Profile::default() })
    }
}
